"""Reading environmental layers from files or xarray data, as one Dataset on one grid."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.geo.centres import unrounded_centres
from bayesdm.geo.chunks import chunked
from bayesdm.geo.combining import merged, stacked, without_key
from bayesdm.geo.crs import LONLAT, is_lonlat, with_crs
from bayesdm.geo.geometry import same_crs
from bayesdm.geo.grid import Grid
from bayesdm.geo.nodata import masked
from bayesdm.geo.path_patterns import by_field, fields_of
from bayesdm.geo.raster_files import find_rasters, open_raster
from bayesdm.geo.standard_form import as_layers, in_order
from bayesdm.geo.time_axes import with_dates, with_time_named
from bayesdm.support.warning import warn

_LENGTH = re.compile(r"k?m|(kilo)?met(er|re)s?|f(ee|oo)?t", re.I)
_DEGREES = re.compile(r"(?:^|_)[xtuv]?(lat|lon)(?:itude|gitude|g)?(?:$|_)", re.I)


@dataclass(frozen=True)
class Reading:
    """How each file is read. `align` is called with its layers, its name and this object."""

    rename: dict[str, str] = field(default_factory=dict)
    crs: Any = None
    nodata: tuple[float, ...] | None = None
    align: Callable[[xr.Dataset, str, "Reading"], xr.Dataset] | None = None
    keys: tuple[str, ...] = ()  # the file's key in each nested mapping, innermost first

    def names_of(self, name: str) -> list[str]:
        """The names that a layer may end with, once keys are cut from it as from bio1_2018."""
        names = [name]
        for key in self.keys:
            cut = [without_key(key, one) for one in names]
            names += [self.rename.get(one, one) for one in cut]
        return names


def ensure_layers(source: Any, crs: Any = None) -> xr.Dataset:
    """Layers north up, from files or from xarray data, whose values are taken as they are.

    `crs` is for layers that have none.
    """
    if isinstance(source, xr.Dataset | xr.DataArray):
        layers = in_order(_dated_layers(source, "the xarray data"))
    else:
        layers = chunked(read_layers(source, Reading()))
    if crs is not None and "spatial_ref" not in layers.coords:
        layers = with_crs(layers, crs)
    return with_likely_crs(layers)


def read_layers(source: Any, reading: Reading, dims: Sequence[str] = ()) -> xr.Dataset:
    """Any source that `open_layers` takes. `dims` names those of its nested mappings."""
    if isinstance(source, xr.Dataset | xr.DataArray):
        return _prepared(source, "The xarray data", reading)
    if isinstance(source, str | os.PathLike):
        if fields := fields_of(source):
            return read_layers(by_field(source, find_rasters(source)), reading, fields)
        return merged([(p, _prepared(open_raster(p), p, reading)) for p in find_rasters(source)])
    if isinstance(source, pd.DataFrame) or not isinstance(source, Iterable):
        raise TypeError(
            f"Layers come from raster files or xarray data, not from a {type(source).__name__}."
        )
    if isinstance(source, Mapping):
        parts = {
            key: read_layers(part, replace(reading, keys=(str(key), *reading.keys)), dims[1:])
            for key, part in source.items()
        }
        return stacked(parts, dims[0] if dims else None, reading.rename)
    listed = []
    for number, part in enumerate(source, 1):
        origin = str(part) if isinstance(part, str | os.PathLike) else f"item {number}"
        listed.append((origin, read_layers(part, reading, dims)))
    return merged(listed)


def _dated_layers(source: xr.Dataset | xr.DataArray, origin: str) -> xr.Dataset:
    return with_time_named(with_dates(as_layers(source), origin))


def _prepared(source: xr.Dataset | xr.DataArray, origin: str, reading: Reading) -> xr.Dataset:
    layers = _dated_layers(source, origin)
    for axis in (axis for axis in "xy" if layers[axis].dtype == np.float32):
        centres = unrounded_centres(layers[axis].values)
        layers = layers.assign_coords({axis: (axis, centres, layers[axis].attrs)})
    if renamed := {old: new for old, new in reading.rename.items() if old in layers}:
        layers = layers.rename(renamed)
    layers = layers.assign({name: masked(layer, reading.nodata) for name, layer in layers.items()})
    # Files that are to be aligned may each have a CRS of their own.
    if reading.crs is not None and not (reading.align and "spatial_ref" in layers.coords):
        named = with_crs(layers, reading.crs)
        if not same_crs(own := Grid.of(in_order(layers)), Grid.of(in_order(named))):
            raise ValueError(
                f"crs={reading.crs!r} contradicts the CRS that the layers record "
                f"({own.crs_name}). It does not reproject: use like= for that."
            )
        layers = named
    layers = in_order(layers)
    return reading.align(layers, origin, reading) if reading.align else layers


def with_likely_crs(layers: xr.Dataset) -> xr.Dataset:
    """Give WGS 84 to layers with no CRS whose coordinates fit degrees, as in most ASCII grids."""
    grid = Grid.of(layers)
    if _is_curvilinear(layers, grid):
        raise ValueError(
            "The layers' axes are not longitude and latitude, and they record no CRS that fits "
            "them. Name their projection with crs=, or regrid them onto longitude and latitude, as "
            "with cdo remapbil."
        )
    in_range = np.abs(grid.y).max() <= 90 and grid.x.min() >= -180 and grid.x.max() <= 360
    in_lengths = _LENGTH.fullmatch(str(layers["x"].attrs.get("units")))
    if grid.crs is not None or in_lengths or not in_range:
        return layers
    warn(
        "The layers record no CRS. Their coordinates fit longitude and latitude, so WGS 84 is "
        "assumed. Name the CRS with open_layers(..., crs=)."
    )
    return with_crs(layers, LONLAT)


def _is_curvilinear(layers: xr.Dataset, grid: Grid) -> bool:
    """Whether the cells have longitudes or latitudes that their axes and CRS do not give."""
    if grid.crs is not None and not is_lonlat(grid.crs):
        return False
    if layers["y"].attrs.get("standard_name") == "grid_latitude":
        return True
    sample = layers.isel({axis: slice(None, None, layers.sizes[axis] // 4 + 1) for axis in "xy"})
    strays = {}
    for name, cells in sample.variables.items():
        match = _DEGREES.search(str(cells.attrs.get("standard_name", name)))
        # On a grid with a CRS, a layer called latitude is a predictor and may be rescaled.
        if match and {"y", "x"} <= set(cells.dims) and (name in layers.coords or not grid.crs):
            axis, size = ("y", grid.height) if match[1].lower() == "lat" else ("x", grid.width)
            gaps = abs((cells - sample[axis].variable + 180) % 360 - 180)
            if (gaps > min(size / 2, 0.5)).any():
                strays[axis] = name
    return len(strays) == 2 or any(name in layers.coords for name in strays.values())
