"""Writing layers and predictions as GeoTIFF or Zarr, one block at a time."""

import errno
import math
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rasterio
import xarray as xr
from rasterio.windows import Window

from bayesdm.geo.centres import write_centres
from bayesdm.geo.chunks import dask_chunks
from bayesdm.geo.dimensions import extra_dims, step_labels
from bayesdm.geo.grid import Grid
from bayesdm.geo.netcdf import is_zarr_store
from bayesdm.geo.raster_files import cap_gdal_cache, close_raster
from bayesdm.geo.standard_form import as_layers, in_order
from bayesdm.geo.streaming import Region, Write, stream_blocks
from bayesdm.support.files import atomic_path
from bayesdm.support.labels import listing
from bayesdm.support.warning import warn

MOST_BANDS = 65_535  # TIFF's own limit
_TILE_SIDE = 256
_OPEN_FILES_ARE_LOCKED = os.name == "nt"  # Windows cannot replace a file that is open
# GDAL trusts what lies beside a file, so an earlier map's mask, overviews and legend must go.
_SIDECARS = (".aux.xml", ".aux", ".ovr", ".OVR", ".msk", ".MSK", ".msk.ovr", ".vat.dbf")
_ASIDE = "\0aside"  # a name that no layer has


class Aside(NamedTuple):
    """A map that is computed in the same pass as those written, but whose blocks go to `take`."""

    layer: xr.DataArray
    take: Callable[[np.ndarray], None]


def write_raster(
    result: xr.Dataset | xr.DataArray, path: str | os.PathLike[str], *, progressbar: bool = True
) -> Path:
    """Write maps to a compressed GeoTIFF (``.tif``) or to Zarr (``.zarr``).

    The file is north up and placed by the coordinates themselves, however the data were cut or
    sorted. It appears whole or not at all. A lazy result is computed block by block, on the
    ``dask.distributed`` client if there is one.

    Parameters
    ----------
    result
        Anything over (..., y, x). In a GeoTIFF each variable is a band, with NaN as nodata, and
        further dimensions give bands such as ``mean_2050``. Zarr keeps the dimensions.
    path
        Where to write. An existing file is replaced. GDAL's block cache is held to 256 MB
        meanwhile, unless ``GDAL_CACHEMAX`` is set.
    progressbar
        Show the progress of a lazy result.

    Returns
    -------
    pathlib.Path
        The file written.

    Examples
    --------
    >>> import tempfile
    >>> import bayesdm as bd
    >>> layers = bd.datasets.virtual_landscape((12, 16))[["bio1", "soil"]]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = bd.write_raster(layers, f"{folder}/layers.zarr")
    ...     sorted(bd.open_layers(path))
    ['bio1', 'soil']
    """
    return write_maps(result, Path(path).expanduser(), progressbar)


def write_maps(
    result: xr.Dataset | xr.DataArray, path: Path, progressbar: bool, aside: Aside | None = None
) -> Path:
    formats = {".tif": _geotiff, ".tiff": _geotiff, ".zarr": _zarr}
    if path.suffix.lower() not in formats:
        raise ValueError(f"{path.name} must end in .tif or .zarr, which chooses the format.")
    if path.is_dir() and not is_zarr_store(path):
        raise FileExistsError(f"{path} is a folder and not a Zarr store, so it is not replaced.")
    layers = in_order(as_layers(result))
    grid = Grid.of(layers)
    if grid.crs is None:
        warn(f"The layers have no CRS, so {path.name} will have none.")
    with atomic_path(path) as scratch:
        with formats[path.suffix.lower()](layers, grid, scratch) as write:
            copying = _with_aside(layers, write, aside) if aside else (layers, write)
            stream_blocks(*copying, progressbar)
        if _OPEN_FILES_ARE_LOCKED:
            close_raster(path)
        fresh = [suffix for suffix in _SIDECARS if Path(f"{scratch}{suffix}").exists()]
        for suffix in fresh:  # GDAL puts a CRS that TIFF cannot hold in a sidecar
            os.replace(f"{scratch}{suffix}", f"{path}{suffix}")
    for suffix in set(_SIDECARS).difference(fresh):
        Path(f"{path}{suffix}").unlink(missing_ok=True)
    return path


def _with_aside(layers: xr.Dataset, write: Write, aside: Aside) -> tuple[xr.Dataset, Write]:
    def route(name: str, region: Region, block: np.ndarray) -> None:
        return aside.take(block) if name == _ASIDE else write(name, region, block)

    return layers.assign(in_order(as_layers(aside.layer.rename(_ASIDE)))), route


@contextmanager
def _geotiff(layers: xr.Dataset, grid: Grid, path: Path) -> Iterator[Write]:
    bands = _band_names(layers)
    numbers = {key: number for number, key in enumerate(bands, 1)}
    dtype = np.result_type(np.float32, *(layer.dtype for layer in layers.values()))

    def write(name: str, region: Region, block: np.ndarray) -> None:
        window = Window.from_slices(*region[-2:], height=len(grid.y), width=len(grid.x))
        for position in np.ndindex(block.shape[:-2]):
            at = tuple((part.start or 0) + i for part, i in zip(region, position, strict=False))
            values = block[position].astype(dtype, copy=False)
            with _failing_as_full_disk():
                file.write(values, numbers[name, at], window=window)

    cap_gdal_cache()
    with rasterio.open(
        path,
        "w",
        driver="GTiff",
        height=len(grid.y),
        width=len(grid.x),
        count=len(bands),
        dtype=dtype,
        nodata=np.nan,
        crs=grid.crs and grid.crs.to_wkt(),
        transform=rasterio.Affine.from_gdal(*grid.geotransform),
        compress="deflate",
        zlevel=1,
        predictor=3,
        interleave="band",
        bigtiff="if_safer",
        **_tiff_blocks(layers),
    ) as file:
        file.update_tags(**_tags(layers.attrs))
        write_centres(file, grid)
        for number, ((name, _), description) in enumerate(bands.items(), 1):
            file.set_band_description(number, description)
            file.set_band_unit(number, str(layers[name].attrs.get("units", "")))
            described = {"long_name", "levels"} & layers[name].attrs.keys()
            file.update_tags(number, **{key: layers[name].attrs[key] for key in described})
        yield write
    with _failing_as_full_disk():
        _require_whole(path, grid)


@contextmanager
def _failing_as_full_disk() -> Iterator[None]:
    """GDAL does not pass on the system's reason for a failed write."""
    try:
        yield
    except rasterio.errors.RasterioError as error:
        raise OSError(errno.ENOSPC, f"GDAL says: {error.__cause__ or error}") from error


def _require_whole(path: Path, grid: Grid) -> None:
    """GDAL raises no error if a write fails while it closes a file, so check every block."""
    with rasterio.open(path) as file:
        height, width = file.block_shapes[0]
        rows, columns = math.ceil(file.height / height), math.ceil(file.width / width)
        extents = sorted(
            (
                int(file.get_tag_item(f"BLOCK_OFFSET_{column}_{row}", "TIFF", band) or 0),
                file.block_size(band, row, column),
            )
            for band, row, column in product(file.indexes, range(rows), range(columns))
        )
        has_lost_crs = grid.crs and not file.crs
    starts, sizes = np.transpose(extents)
    if has_lost_crs or (starts + sizes > np.append(starts[1:], path.stat().st_size)).any():
        raise OSError(errno.ENOSPC, "it was cut short")


def _band_names(layers: xr.Dataset) -> dict[tuple[Any, tuple[int, ...]], str]:
    """The description of the band of each variable and position along its further dimensions."""
    count = sum(math.prod(layer.shape[:-2]) for layer in layers.values())
    if count > MOST_BANDS:
        raise ValueError(f"A GeoTIFF holds {MOST_BANDS:,} bands, not {count:,}. Write a .zarr.")
    names = {}
    for name, layer in layers.items():
        if layer.dtype.kind not in "biuf":
            raise ValueError(f"A GeoTIFF holds numbers, and {name!r} holds {layer.dtype}.")
        labels = [step_labels(layer, dim) for dim in extra_dims(layer)]
        for position in np.ndindex(layer.shape[:-2]):
            parts = (values[i] for values, i in zip(labels, position, strict=True))
            names[name, position] = "_".join([str(name), *parts])
    return names


def _tiff_blocks(layers: xr.Dataset) -> dict[str, Any]:
    """Tiles, or strips where the data come as whole rows and would leave tiles half filled."""
    chunks = dask_chunks(layers)
    if chunks and len(chunks["x"]) == 1:
        return {"blockysize": 1}
    return {"tiled": True, "blockxsize": _TILE_SIDE, "blockysize": _TILE_SIDE}


def _tags(attrs: dict[Any, Any]) -> dict[str, str]:
    """Notes such as the interval's probability, without those that steer GDAL or rasterio."""
    plain = (str, int, float, np.number)
    steering = {"AREA_OR_POINT", "bidx", "ns"}
    return {str(k): str(v) for k, v in attrs.items() if isinstance(v, plain) and k not in steering}


@contextmanager
def _zarr(layers: xr.Dataset, grid: Grid, path: Path) -> Iterator[Write]:
    import dask.array
    import zarr

    if bad := [name for name in layers if "/" in str(name) or str(name).strip(".") == ""]:
        raise ValueError(f"Zarr keeps each layer in a folder, so rename {listing(bad)}.")
    template = layers.drop_encoding()
    for name, layer in layers.items():
        tiles = (1,) * (layer.ndim - 2) + (2 * _TILE_SIDE,) * 2
        chunks = tuple(map(max, layer.chunks)) if layer.chunks else tiles
        empty = dask.array.empty(layer.shape, dtype=layer.dtype, chunks=chunks)
        attrs = layer.attrs | ({"grid_mapping": "spatial_ref"} if grid.crs else {})
        template[name] = xr.Variable(layer.dims, empty, attrs)
    if grid.crs:
        placing = " ".join(map(str, grid.geotransform))
        template["spatial_ref"] = layers["spatial_ref"].assign_attrs(GeoTransform=placing)
    # Zarr writes files concurrently and goes on after one fails, which would race with the removal
    # of the unfinished store. So it is given one file at a time, and the metadata none.
    files: dict[str, Any] = {}
    # Format 2 is the one that GDAL and R also read.
    template.to_zarr(zarr.storage.MemoryStore(files), compute=False, zarr_format=2)
    for key, content in files.items():
        (path / key).parent.mkdir(parents=True, exist_ok=True)
        (path / key).write_bytes(content.to_bytes())
    store: Any = zarr.open_group(path, mode="r+")
    arrays = {str(name): store[name] for name in layers}

    def write(name: str, region: Region, block: np.ndarray) -> None:
        array = arrays[name]
        for parts in product(*map(_split_at_chunks, region, block.shape, array.chunks)):
            in_array, in_block = zip(*parts, strict=True)
            writer.submit(array.__setitem__, in_array, block[in_block]).result()

    with ThreadPoolExecutor(1) as writer:  # after Ctrl-C, leaving this waits for the last write
        yield write


def _split_at_chunks(part: slice, length: int, chunk: int) -> list[tuple[slice, slice]]:
    """A block's share of each chunk along one axis, as slices of the array and of the block."""
    start = part.start or 0
    cuts = [start, *range(start - start % chunk + chunk, start + length, chunk), start + length]
    return [(slice(a, b), slice(a - start, b - start)) for a, b in pairwise(cuts)]
