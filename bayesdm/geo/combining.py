"""Joining layers that share a grid: side by side, or along years and scenarios."""

import datetime
import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.geo.dimensions import extra_dims, years_of
from bayesdm.geo.geometry import same_crs
from bayesdm.geo.grid import Grid
from bayesdm.geo.lazy import lazy_stack
from bayesdm.geo.time_axes import dates_in_digits, holds_dates
from bayesdm.support.labels import layer_levels, listing, with_levels


def merged(parts: list[tuple[str, xr.Dataset]]) -> xr.Dataset:
    """The layers of all parts, each of which comes with the name of its origin."""
    if len(parts) == 1:
        return parts[0][1]
    origins: dict[Any, str] = {}
    variables = {}
    # A layer with one date of its own, such as terrain dated 1970, holds at every date.
    for dim in _disputed_dims([part for _, part in parts]):
        parts = [(origin, _without_lone_step(part, dim)) for origin, part in parts]
    common = _common_coords(parts)
    for origin, part in parts:
        for name, layer in part.items():
            if name in origins:
                raise ValueError(
                    f"Both {origins[name]} and {origin} have a layer {name!r}. If they are years "
                    "or scenarios, give a mapping such as {2018: path, 2019: path}."
                )
            origins[name], variables[name] = origin, layer.variable
    return common.assign(variables)


def stacked(parts: dict[Any, xr.Dataset], dim: str | None, rename: dict[str, str]) -> xr.Dataset:
    """The parts of a mapping along a new dimension of its keys."""
    keys: list[Any] = [int(key) if str(key).isdecimal() else key for key in parts]
    numbered = all(isinstance(key, int) for key in keys)
    if (
        numbered
        and dim in (None, "time")
        and (dates := dates_in_digits(np.array(keys))) is not None
    ):
        keys = list(dates)
    dated = all(isinstance(key, datetime.date | np.datetime64) for key in keys)
    dim = dim or ("time" if dated or numbered else "scenario")
    # Where each file has one date of its own, the keys take the place of those dates.
    for own in {dim, *_disputed_dims(list(parts.values()))}:
        if all(part.sizes.get(own, 1) == 1 for part in parts.values()):
            parts = {key: _without_lone_step(part, own) for key, part in parts.items()}
    stack = _common_coords([(repr(key), part) for key, part in parts.items()])
    if dim in stack.dims:
        raise ValueError(f"The layers already have a dimension {dim!r}. Name another with dim=.")
    first, *others = _named_alike(parts, rename)
    stack = stack.drop_vars(dim, errors="ignore")
    variables = {}
    for name, layer in first.items():
        slices = [layer, *(other[name].transpose(*layer.dims) for other in others)]
        variable = lazy_stack([piece.variable for piece in slices], dim)
        variable.encoding = layer.encoding
        for note, separator in (("resampling", ", "), ("alignment", " ")):
            if said := dict.fromkeys(piece.attrs[note] for piece in slices if note in piece.attrs):
                variable.attrs[note] = separator.join(said)
        if levels := _joint_levels(slices):
            variable.attrs = with_levels(xr.DataArray(variable), levels).attrs
        variables[name] = variable
    stack = stack.assign(variables).assign_coords({dim: pd.to_datetime(keys) if dated else keys})
    return stack.sortby(dim) if dim == "time" else stack


def _disputed_dims(parts: list[xr.Dataset]) -> set[Any]:
    """The further dimensions whose steps differ between the parts."""
    first: dict[Any, xr.DataArray] = {}
    return {
        dim
        for part in parts
        for dim in extra_dims(part)
        if not _same_steps(first.setdefault(dim, part[dim]), part[dim])
    }


def _without_lone_step(part: xr.Dataset, dim: Any) -> xr.Dataset:
    return part.squeeze(dim, drop=True) if part.sizes.get(dim) == 1 else part


def _same_steps(one: xr.DataArray, other: xr.DataArray) -> bool:
    """Whether two axes agree. Dates need only name the same periods, in whatever calendars."""
    if holds_dates(one) and holds_dates(other):
        return _periods(one) == _periods(other)
    if holds_dates(one) or holds_dates(other):
        one, other = (years_of(axis) if holds_dates(axis) else axis for axis in (one, other))
    return np.array_equal(one, other)


def _periods(time: xr.DataArray) -> list[str]:
    """Each date as its year, month, day or second: the longest that tells the dates apart."""
    for form in ("%Y", "%Y-%m", "%Y-%m-%d", "%Y-%m-%d %H:%M:%S"):
        labels = time.dt.strftime(form).values.tolist()
        if len(set(labels)) == len(labels):
            break
    return labels


def _named_alike(parts: dict[Any, xr.Dataset], rename: dict[str, str]) -> list[xr.Dataset]:
    """The parts of a mapping, with its keys cut from names such as bio1_2018, then renamed."""
    if len({frozenset(part) for part in parts.values()}) > 1:
        parts = {key: _named_without(str(key), part, rename) for key, part in parts.items()}
    (first_key, first), *others = parts.items()
    for key, part in others:
        if differing := set(first) ^ set(part):
            raise ValueError(
                f"{first_key!r} and {key!r} must hold the same layers, but only one of them has "
                f"{listing(sorted(map(str, differing)))}. A mapping adds a time or scenario "
                "dimension; to name layers, use rename={old: new}."
            )
    return list(parts.values())


def _named_without(key: str, part: xr.Dataset, rename: dict[str, str]) -> xr.Dataset:
    cut = {name: without_key(key, str(name)) for name in part}
    return part.rename({old: rename.get(new, new) for old, new in cut.items() if new != old})


def without_key(key: str, name: str) -> str:
    """A layer's name without the key of its mapping, as bio1 for bio1_2018."""
    key = re.escape(key)
    return re.sub(f"^{key}[_. -]|[_. -]?{key}", "", name, count=1) or "layer"


def _joint_levels(slices: list[xr.DataArray]) -> dict[int, Any]:
    joint: dict[int, Any] = {}
    for layer in slices:
        for code, label in (layer_levels(layer) or {}).items():
            if joint.setdefault(code, label) != label:
                raise ValueError(
                    f"Code {code} of layer {layer.name!r} means {joint[code]!r} in one file and "
                    f"{label!r} in another. Recode them alike."
                )
    return joint


def _common_coords(parts: list[tuple[str, xr.Dataset]]) -> xr.Dataset:
    """An empty Dataset on the coordinates that all parts must share."""
    if not parts:
        raise ValueError("No layers were given.")
    # A part with a CRS goes first, and lends it to those with none.
    parts = sorted(parts, key=lambda part: "spatial_ref" not in part[1].coords)
    (first_origin, first), grid = parts[0], Grid.of(parts[0][1])
    common = xr.Dataset(coords=first.coords, attrs=first.attrs if len(parts) == 1 else {})
    for origin, part in parts[1:]:
        _require_same_grid(first_origin, grid, origin, Grid.of(part))
        for dim in extra_dims(part):
            if dim not in common.dims:
                common.coords[dim] = part[dim].variable
            elif not _same_steps(common[dim], part[dim]):
                raise ValueError(
                    f"{origin} has other values of {dim!r} than the layers before it. "
                    "Select the same ones in each."
                )
    return common


def _require_same_grid(first_origin: str, first: Grid, origin: str, grid: Grid) -> None:
    remedy = "Name the file whose grid they should share with like=, and they are resampled."
    if not same_crs(first, grid):
        raise ValueError(
            f"The layers are on different grids: the CRS of {first_origin} is {first.crs_name}, "
            f"and that of {origin} is {grid.crs_name}. {remedy}"
        )
    if not first.has_cells_of(grid):
        raise ValueError(
            f"The layers are on different grids: {first_origin} has {first}, and {origin} has "
            f"{grid}. {remedy}"
        )
