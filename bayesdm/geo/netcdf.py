"""Opening a netCDF file or a Zarr store without reading its cells."""

import warnings
from pathlib import Path

import xarray as xr

from bayesdm.geo.bounds import centred_in_bounds
from bayesdm.geo.crs import with_crs
from bayesdm.geo.nodata import within_valid_ranges
from bayesdm.geo.time_axes import with_dates, with_time_named


def is_zarr_store(path: Path) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup"))


def open_with_xarray(path: str) -> xr.Dataset:
    engine = "zarr" if is_zarr_store(Path(path)) else None
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Failed to open Zarr store with consolidated")
            warnings.filterwarnings("ignore", ".*has multiple fill values")
            layers = xr.open_dataset(
                path, engine=engine, decode_times=False, decode_timedelta=False
            )
    except (OSError, ValueError) as error:
        raise ValueError(f"{path} cannot be read as netCDF or Zarr: {error}") from error
    # Files often fail to declare the variable that dates an axis as its coordinate.
    layers = layers.set_coords([name for name, one in layers.items() if one.ndim == 1])
    layers = with_time_named(with_dates(centred_in_bounds(layers), path), in_file=True)
    layers = within_valid_ranges(layers)
    for layer in layers.values():
        if isinstance(crs := layer.attrs.get("_CRS"), dict) and "wkt" in crs:  # GDAL's Zarr
            layers = with_crs(layers, crs["wkt"])
    nameless = {"Band1", "__xarray_dataarray_variable__"} & set(layers)
    if len(nameless) == 1 and "Band2" not in layers:
        return layers.rename({nameless.pop(): Path(path).stem})
    return layers
