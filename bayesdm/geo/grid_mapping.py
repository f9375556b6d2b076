"""Finding the CRS of netCDF or xarray data: in CF's grid mapping, or else in an attribute."""

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import pyproj
import xarray as xr

from bayesdm.geo.crs import crs_coords, describes_crs, parse_crs
from bayesdm.support.labels import listing

_CRS_ATTRIBUTE = re.compile(
    r"proj[._]?4.*|proj(ection|_?string)?|crs|srs|epsg(_code)?|wkt|esri_pe.*"
)
_CRS_TEXT = re.compile(r"\+(proj|init)=|^(EPSG|ESRI):\d+$|^[A-Z]+(CS|CRS)\[", re.I)


def grid_mapping(
    source: xr.Dataset, names: list[Hashable], axes: tuple[Hashable, Hashable], in_degrees: bool
) -> xr.Variable | None:
    """A scalar whose attributes give the CRS of the axes of the layers `names`, if any does."""
    layers = [source.variables[name] for name in names]
    listed = {key: on for layer in layers for key, on in _mappings_named_by(layer).items()}
    # A mapping may be listed for other coordinates, such as the latitude of each cell.
    of_others = {key for key, on in listed.items() if on and not set(axes) <= set(on)}
    scalars = {
        name: variable.attrs
        for name, variable in source.variables.items()
        if variable.size == 1 and name not in of_others
    }
    for candidates in (listed, ["spatial_ref"], scalars):
        found = {key: scalars[key] for key in candidates if describes_crs(scalars.get(key, {}))}
        if found:
            return xr.Variable((), 0, _only_mapping(found))
    notes = [scalars[key] for key in listed if key in scalars]
    notes += [*(layer.attrs for layer in layers), *scalars.values(), source.attrs]
    for crs in _crs_in_attributes(notes):
        if crs.is_geographic or not in_degrees:  # regridding leaves the old projection behind
            return crs_coords(crs)["spatial_ref"]
    return None


def _mappings_named_by(layer: xr.Variable) -> dict[str, list[str]]:
    """Each mapping with its coordinates, from "osgb" or from "osgb: x y wgs84: lat lon"."""
    text = str(layer.attrs.get("grid_mapping", layer.encoding.get("grid_mapping", "")))
    if ":" not in text:
        return {name: [] for name in text.split()}
    _, *parts = re.split(r"([^\s:]+)\s*:", text)
    return {name: on.split() for name, on in zip(parts[::2], parts[1::2], strict=True)}


def _only_mapping(found: Mapping[Any, dict[Any, Any]]) -> dict[Any, Any]:
    first, *others = found.values()
    if any(pyproj.CRS.from_cf(other) != pyproj.CRS.from_cf(first) for other in others):
        raise ValueError(
            f"The grid mappings {listing(found)} give different CRSs for one grid. Open the file "
            "with xarray.open_dataset, drop the wrong one with drop_vars, and pass that."
        )
    return first


def _crs_in_attributes(notes: list[dict[Any, Any]]) -> Iterable[pyproj.CRS]:
    for attrs in notes:
        for key, note in attrs.items():
            key, text = str(key).lower(), str(note).strip()
            if key.startswith("epsg") and text.isdecimal():
                text = f"EPSG:{text}"
            if _CRS_ATTRIBUTE.fullmatch(key) and _CRS_TEXT.search(text):
                yield parse_crs(text)
