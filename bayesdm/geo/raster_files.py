"""Finding raster files, and opening one of them without reading its cells."""

import atexit
import glob
import json
import os
import re
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import xarray as xr
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.windows import Window
from xarray.backends import CachingFileManager
from xarray.backends.locks import SerializableLock

from bayesdm.geo.centres import read_centres
from bayesdm.geo.crs import crs_coords, parse_crs
from bayesdm.geo.lazy import Key, lazy_variable, span_of, within_spans
from bayesdm.geo.netcdf import is_zarr_store, open_with_xarray
from bayesdm.geo.nodata import VALID_RANGE_NAMES, within_valid_ranges
from bayesdm.geo.path_patterns import as_glob
from bayesdm.geo.raster_checks import check_raster
from bayesdm.geo.raster_classes import MOST_NAMED_CLASSES, class_names
from bayesdm.geo.standard_form import unpacked_layers
from bayesdm.support.labels import listing

GDAL_CACHE_BYTES = 256 * 2**20
_XARRAY_SUFFIXES = {".nc", ".nc4", ".cdf", ".zarr"}
_RASTER_SUFFIXES = _XARRAY_SUFFIXES | {".tif", ".tiff", ".asc", ".grd", ".img", ".vrt", ".sdat"}
_RASTER_SUFFIXES |= {".bil", ".bip", ".bsq", ".flt", ".envi"}
_SIDECAR_SUFFIXES = {".xml", ".gri", ".prj", ".hdr", ".tfw", ".ovr", ".stx", ".dbf", ".cpg", ".msk"}
_SIDECAR_SUFFIXES |= {".aux", ".json", ".sgrd", ".mgrd", ".clr", ".wld", ".qml", ".rrd"}
_OPEN_FILES: weakref.WeakSet[Any] = weakref.WeakSet()


def find_rasters(pattern: str | os.PathLike[str]) -> list[str]:
    """The files that a path, a folder or a glob names, with bio2 before bio10."""
    if str(pattern).startswith("/vsi"):  # GDAL's own paths, such as those into a zip file
        return [str(pattern)]
    path = Path(pattern).expanduser().absolute()
    if path.is_dir() and path.suffix != ".zarr" and not is_zarr_store(path):
        found = [file for file in path.glob("[!.]*") if file.suffix.lower() in _RASTER_SUFFIXES]
    elif path.exists():
        found = [path]
    else:
        names = glob.glob(as_glob(pattern), recursive=True)
        matches = (Path(name).absolute() for name in names)
        found = [file for file in matches if file.suffix.lower() not in _SIDECAR_SUFFIXES]
    if not found:
        raise FileNotFoundError(f"No raster file matches {str(path)!r}.")
    return sorted(map(str, found), key=_with_padded_numbers)


def _with_padded_numbers(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name)


def open_raster(path: str) -> xr.Dataset:
    """One file as a Dataset with a variable for each band."""
    if Path(path).suffix.lower() in _XARRAY_SUFFIXES or is_zarr_store(Path(path)):
        return open_with_xarray(path)
    manager, lock = CachingFileManager(_open_with_gdal, path, mode="r"), SerializableLock()
    with manager.acquire_context() as file:
        check_raster(file)
        classes, alpha, variables = class_names(file), _alpha_band(file), {}
        for name, band in _band_names(file, alpha).items():
            dtype = np.result_type(file.dtypes[band - 1], np.float32)
            reader = _BandReader(manager, lock, band, alpha, dtype, _modified(path))
            sizes = {"y": file.height, "x": file.width}
            variable = lazy_variable(reader, sizes, dtype, _band_attrs(file, band, classes[band]))
            variable.encoding = {
                "dtype": np.dtype(file.dtypes[band - 1]),
                "has_legend": bool(classes[band])
                or file.colorinterp[band - 1] == ColorInterp.palette,
                "_FillValue": file.nodatavals[band - 1],
                "preferred_chunks": dict(zip("yx", file.block_shapes[band - 1], strict=True)),
            }
            variables[name] = variable
        crs = crs_coords(parse_crs(file.crs.to_wkt()) if file.crs else None)
        return within_valid_ranges(unpacked_layers(xr.Dataset(variables, read_centres(file) | crs)))


def cap_gdal_cache() -> None:
    """Keep GDAL from caching up to 5% of the machine's memory, unless the user has set a size."""
    if "GDAL_CACHEMAX" not in os.environ:
        rasterio.env.set_gdal_config("GDAL_CACHEMAX", GDAL_CACHE_BYTES)


@dataclass(frozen=True)
class _BandReader:
    """Reads windows of one band. Bands share a handle, so a tile of them all is decoded once."""

    manager: CachingFileManager
    lock: SerializableLock
    band: int
    alpha: int | None
    dtype: np.dtype
    modified: int  # tells Dask that a rewritten file is new data

    def __call__(self, key: Key) -> np.ndarray:
        with self.lock, self.manager.acquire_context() as file:
            if file.closed:
                raise ValueError(f"{file.name} was replaced after it was opened. Open it again.")
            rows, columns = map(span_of, key, file.shape)
            window = Window(columns.start, rows.start, len(columns), len(rows))
            try:
                return within_spans(self._read(file, window), key)
            except rasterio.errors.RasterioIOError as error:
                raise ValueError(
                    f"{file.name} is damaged or cut short. Copy or download it again. GDAL says: "
                    f"{error.__cause__ or error}"
                ) from error

    def _read(self, file: Any, window: Window) -> np.ndarray:
        """A mask band, a nodata value and alpha all count, where GDAL would heed just one."""
        values = file.read(self.band, window=window, out_dtype=self.dtype)
        flags = file.mask_flag_enums[self.band - 1]
        if not {MaskFlags.all_valid, MaskFlags.nodata, MaskFlags.alpha}.intersection(flags):
            values[file.read_masks(self.band, window=window) == 0] = np.nan
        if (nodata := file.nodatavals[self.band - 1]) is not None:
            values[values == self.dtype.type(nodata)] = np.nan
        if self.alpha:
            values[~(file.read(self.alpha, window=window) > 0)] = np.nan
        return values


def _modified(path: str) -> int:
    return os.stat(path).st_mtime_ns if os.path.exists(path) else 0


def _open_with_gdal(path: str, mode: str) -> Any:
    cap_gdal_cache()
    try:
        file = rasterio.open(path, mode)
    except rasterio.errors.RasterioIOError as error:
        raise ValueError(f"{path} cannot be read as a raster. GDAL says: {error}") from error
    _OPEN_FILES.add(file)
    return file


def close_raster(path: Path) -> None:
    """Close the handles that lazy layers hold on a file. Those layers can then read no more."""
    for file in list(_OPEN_FILES):
        if Path(file.name).resolve() == path.resolve():
            file.close()


@atexit.register
def _close_files() -> None:
    """GDAL logs as it closes a file, which fails noisily once Python has begun to shut down."""
    for file in list(_OPEN_FILES):
        file.close()


def _alpha_band(file: Any) -> int | None:
    """The band of transparency, if there is one."""
    if file.count == 1 or ColorInterp.alpha not in file.colorinterp:
        return None
    band = file.colorinterp.index(ColorInterp.alpha) + 1
    return None if file.count == 4 and _holds_data(file, band) else band


def _holds_data(file: Any, band: int) -> bool:
    """GDAL marks the last of any four bands of bytes as transparency, whatever it holds."""
    if description := file.descriptions[band - 1]:
        return not re.search("alpha|mask|transp|opac", description, re.I)
    if file.dtypes[band - 1] != "uint8":
        return False
    # True transparency is 0 or 255, except along soft edges.
    sample = file.read(band, out_shape=tuple(min(size, 64) for size in file.shape))
    return bool(np.count_nonzero(sample % 255) > np.count_nonzero(sample == 255))


def _band_names(file: Any, alpha: int | None) -> dict[str, int]:
    """A lone band takes the file's name. Others take their descriptions, or else are numbered."""
    stem = Path(file.name).stem
    bands = [band for band in file.indexes if band != alpha]
    if len(bands) == 1:
        return {stem: bands[0]}
    names = [file.descriptions[band - 1] or f"{stem}_{band}" for band in bands]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise ValueError(
            f"Several bands of {file.name} are called {listing(sorted(repeated))}. Layers are "
            "matched by name, so give each band its own description."
        )
    return dict(zip(names, bands, strict=True))


def _band_attrs(file: Any, band: int, classes: dict[int, str]) -> dict[str, Any]:
    tags = file.tags(band)
    attrs = {key: tags[key] for key in ("long_name", "units", "levels") if key in tags}
    # Files converted from netCDF or HDF keep these as tags, which GDAL does not apply.
    for key in (*VALID_RANGE_NAMES, "missing_value", "_FillValue"):
        if note := tags.get(key, file.tags().get(key)):
            attrs[key if key in VALID_RANGE_NAMES else "fill_value"] = note
    if 0 < len(classes) <= MOST_NAMED_CLASSES:
        attrs.setdefault("levels", json.dumps(classes))
    if unit := file.units[band - 1]:
        attrs["units"] = unit
    scale, offset = file.scales[band - 1], file.offsets[band - 1]
    if (scale, offset) == (1, 0):  # files converted from netCDF may have them as tags only
        scale, offset = float(tags.get("scale_factor", 1)), float(tags.get("add_offset", 0))
    if (scale, offset) != (1, 0):
        attrs |= {"scale_factor": scale, "add_offset": offset}
    return attrs
