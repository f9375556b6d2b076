"""The one form that layers take inside the library, whatever form they come in."""

import re
from collections.abc import Hashable

import numpy as np
import xarray as xr

from bayesdm.geo.bounds import centred_in_bounds
from bayesdm.geo.crs import LONLAT, layers_crs, with_crs
from bayesdm.geo.grid_mapping import grid_mapping
from bayesdm.support.columns import names_axis, names_degrees
from bayesdm.support.labels import listing

_PACKING = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")


def as_layers(source: xr.Dataset | xr.DataArray) -> xr.Dataset:
    """Give gridded data the dimensions (..., y, x), true values, and its CRS on `spatial_ref`.

    Cells keep their order. Variables that are not maps are dropped, packed values are unpacked
    and nodata becomes NaN. Nothing is read from disk.
    """
    if isinstance(source, xr.DataArray):
        source = _bands_as_variables(source)
    x, y = _find_axis(source, "x"), _find_axis(source, "y")
    names = [name for name, layer in source.data_vars.items() if {x, y} <= set(layer.dims)]
    if not names:
        raise ValueError(f"No variable lies on both {x!r} and {y!r}, so there are no layers.")
    crs = grid_mapping(source, names, (x, y), _in_degrees(source[x]))
    layers = centred_in_bounds(source, (x, y))[names]
    if crs is None:
        layers = layers.drop_vars("spatial_ref", errors="ignore")
        layers = with_crs(layers, LONLAT) if _in_degrees(source[x]) else layers
    else:
        if "spatial_ref" not in layers.coords or not crs.identical(source.variables["spatial_ref"]):
            layers = layers.assign_coords(spatial_ref=crs)
        layers = _in_crs_units(layers, (x, y))
    if (x, y) != ("x", "y"):
        layers = layers.rename({old: new for old, new in ((x, "x"), (y, "y")) if old != new})
    return unpacked_layers(layers).transpose(..., "y", "x")


def layers_and_settings(source: xr.Dataset | xr.DataArray) -> xr.Dataset:
    """`as_layers`, keeping what is the same in every cell, such as a year that a model reads."""
    layers = as_layers(source)
    if isinstance(source, xr.DataArray):
        return layers
    axes = {_find_axis(source, axis) for axis in "xy"}
    settings = {
        name: setting.reset_coords(drop=True)
        for name, setting in centred_in_bounds(source).items()
        if setting.ndim < 2 and axes.isdisjoint(setting.dims) and name not in layers
    }
    return layers.assign(settings)


def unpacked_layers(layers: xr.Dataset) -> xr.Dataset:
    """Apply any scale, offset and nodata value that the variables still carry as attributes."""
    packed = {
        name: _unpacked(variable)
        for name, variable in layers.data_vars.variables.items()
        if {*_PACKING, "nodata", "grid_mapping"} & variable.attrs.keys()
        or "grid_mapping" in variable.encoding
    }
    return layers.assign(packed) if packed else layers.copy()


def in_order(layers: xr.Dataset) -> xr.Dataset:
    """The layers with x running east and y running south, as in an image."""
    layers = _across_antimeridian(layers)
    for axis, sign in (("x", 1), ("y", -1)):
        steps = sign * np.diff(layers[axis].values.astype(float))
        if (steps > 0).all():
            continue
        reverse = slice(None, None, -1)
        order = reverse if (steps < 0).all() else np.argsort(layers[axis].values)[::sign]
        layers = layers.isel({axis: order})
    return layers


def _across_antimeridian(layers: xr.Dataset) -> xr.Dataset:
    """A regional grid that runs 179, -180, -179 runs on to 181, and one of 359, 0 starts at -1."""
    x = layers["x"].values
    gaps = np.diff(np.sort(x))
    if len(x) < 3 or np.ptp(x) > 360 or gaps.max() < 1.5 * gaps.min():
        return layers
    if not ((crs := layers_crs(layers)) and crs.is_geographic):
        return layers
    turned = np.where(x <= np.sort(x)[gaps.argmax()], x + 360.0, x)
    if np.ptp(turned) > np.ptp(x):
        return layers
    return layers.assign_coords(x=turned - 360 * (turned.max() > 360))


def _find_axis(source: xr.Dataset, axis: str) -> Hashable:
    for dim in source.dims:
        if dim in source.coords:
            attrs = source[dim].attrs
            said = (dim, attrs.get("axis"), attrs.get("standard_name"))
            if any(names_axis(name, axis) for name in said):
                return dim
    in_degrees = "lon" if axis == "x" else "lat"
    raise ValueError(
        f"Layers need a dimension {axis!r} (or {in_degrees!r}) with the coordinates "
        f"of the cell centres. These have the dimensions {listing(source.dims) or 'none'}."
    )


def _in_degrees(x: xr.DataArray) -> bool:
    named = names_degrees(x.name) or names_degrees(x.attrs.get("standard_name"))
    return bool(named or x.attrs.get("units") == "degrees_east") and bool((abs(x) <= 360).all())


def _in_crs_units(layers: xr.Dataset, axes: tuple[Hashable, Hashable]) -> xr.Dataset:
    """Subsets of Daymet and the like give kilometres along the axes of a CRS in metres."""
    if not all(
        re.fullmatch(r"km|kilomet(er|re)s?", str(layers[a].attrs.get("units"))) for a in axes
    ):
        return layers
    crs, attrs = layers_crs(layers), layers["spatial_ref"].attrs
    if crs is None or crs.axis_info[0].unit_name != "metre":
        return layers
    if "crs_wkt" not in attrs and (attrs.get("false_easting") or attrs.get("false_northing")):
        raise ValueError(
            "The layers' coordinates are in km, and their false easting and northing could be in "
            "km or in m. Give all of them in metres."
        )
    return layers.assign_coords(
        {axis: (axis, layers[axis].values * 1000.0, {"units": "m"}) for axis in axes}
    )


def _bands_as_variables(array: xr.DataArray) -> xr.Dataset:
    """Undo the stacking of `rioxarray.open_rasterio`, which keeps band names in `long_name`."""
    if "band" not in array.dims:
        return array.to_dataset(name=array.name or "layer")
    labels = array["band"].values
    described = np.atleast_1d(array.attrs.get("long_name", ()))
    if labels.dtype.kind in "OUT":
        names = list(labels)
    elif len(described) == len(labels) and (np.diff(labels) > 0).all():
        names = list(described)
    else:
        names = [array.name] if array.name and len(labels) == 1 else [f"band_{n}" for n in labels]
    bands = {str(name): array.isel(band=n, drop=True) for n, name in enumerate(names)}
    for (name, band), label in zip(bands.items(), labels, strict=True):
        band.attrs = {**array.attrs, "long_name": name}
        # Where bands are packed differently, rioxarray lists the numbers by band and applies none.
        for listed, single in (("scales", "scale_factor"), ("offsets", "add_offset")):
            if listed in band.attrs:
                band.attrs[single] = band.attrs.pop(listed)[label - 1]
    return xr.Dataset(bands)


def _unpacked(layer: xr.Variable) -> xr.Variable:
    variable = layer.copy(deep=False)
    for notes in (variable.attrs, variable.encoding):
        notes.pop("grid_mapping", None)
    if (nodata := variable.attrs.pop("nodata", None)) is not None:
        variable.attrs.setdefault("_FillValue", nodata)
    if not any(key in variable.attrs for key in _PACKING):
        return variable
    # Keep the declared nodata value: where there is one, -9999 is not guessed to be nodata.
    kept = {"_FillValue", "preferred_chunks", "dtype", "has_legend"} - variable.attrs.keys()
    variable.encoding = {key: value for key, value in variable.encoding.items() if key in kept}
    alone = xr.Dataset({"layer": variable})
    return xr.decode_cf(alone, decode_times=False, decode_timedelta=False)["layer"].variable
