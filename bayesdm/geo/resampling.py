"""Putting layers on another grid: choosing the method, and noting what was done."""

import re
from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from bayesdm.geo.class_codes import ClassCodeGuard
from bayesdm.geo.crs import crs_coords, transform_points
from bayesdm.geo.footprints import Box, sample_cells, windows_under
from bayesdm.geo.geometry import same_crs
from bayesdm.geo.grid import Grid
from bayesdm.geo.lazy import lazy_map
from bayesdm.geo.warping import Warp
from bayesdm.support.labels import layer_levels, suggestion
from bayesdm.support.nodata import ends_in_large_code, refuse_nodata_codes

#: Each way to resample, and how a report puts it.
METHODS = {
    "average": "the mean of the valid cells",
    "bilinear": "bilinear interpolation",
    "cubic": "cubic interpolation",
    "nearest": "the nearest cell",
    "mode": "the commonest value",
    "min": "the least value",
    "max": "the greatest value",
    "median": "the median",
    "sum": "the sum, shared out by area",
}
METHODS_FOR_CLASSES = ("nearest", "mode")
# The mean of 359° and 1° would face south.
_BEARING = re.compile(r"(.*[_. ])?(?<!sin.)(?<!cos.)aspect([_. ]?deg(rees)?)?", re.IGNORECASE)
_COARSER = 1.05  # by area: cells of much the same size are interpolated


class NoOverlapError(ValueError):
    """Layers lie wholly outside the grid or the area that they are to be put on."""


def class_layers(layers: xr.Dataset) -> set[str]:
    """The names of the layers that are categorical."""
    return {str(name) for name, layer in layers.items() if layer_levels(layer)}


def check_method(method: object) -> None:
    if not isinstance(method, str) or method not in METHODS:
        hint = "Did you mean 'average'?" if method == "mean" else suggestion(str(method), METHODS)
        raise ValueError(f"There is no resampling method {method!r}. {hint}")


def resampled(
    layers: xr.Dataset,
    target: Grid,
    origin: str,
    classes: Collection[str] = (),
    methods: Mapping[str, str] | None = None,
    doubtful: Collection[str] = (),
) -> xr.Dataset:
    """North-up layers on a north-up grid, lazily.

    `classes` names further categorical layers, and `doubtful` those that may or may not be.
    """
    source = Grid.of(layers)
    if (source.crs is None) != (target.crs is None) and not source.has_cells_of(target):
        raise ValueError(
            f"{origin if source.crs is None else 'The grid of like='} has no CRS, so the layers "
            "cannot be put on one grid. Name it with crs=."
        )
    source_text = f"cells of {source.width:.4g} by {source.height:.4g}"
    if same_crs(source, target):
        source = replace(source, crs=target.crs)
        if source.holds_cells_like(target):
            return cut(layers, target, origin)
    elif source.crs:
        source_text += f" in {source.crs.name}"
    ratios = _cell_ratios(source, target, origin)
    is_coarser = ratios[0] * ratios[1] > _COARSER
    variables = {}
    for name, layer in layers.items():
        is_class = name in classes or bool(layer_levels(layer))
        by_size = ("average", "bilinear")
        if is_class or layer.encoding.get("has_legend"):
            by_size = ("mode", "nearest")
        elif _BEARING.fullmatch(str(name)):
            by_size = ("nearest", "nearest")
        method = (methods or {}).get(str(name), by_size[0] if is_coarser else by_size[1])
        if is_class and method not in METHODS_FOR_CLASSES:
            raise ValueError(
                f"Layer {name!r} is categorical, and {method!r} would mix its codes. Resample it "
                "by 'mode' or 'nearest'."
            )
        cells = layer.variable
        if method not in METHODS_FOR_CLASSES and not layer.encoding.get("codes_are_data"):
            cells = lazy_map(partial(_free_of_codes, name), cells, cells.dtype)
        if method not in METHODS_FOR_CLASSES and name in doubtful:
            cells = lazy_map(ClassCodeGuard(name, layer.variable), cells, cells.dtype)
        variable = variables[name] = Warp(source, target, method, ratios).apply(cells)
        variable.attrs["resampling"] = method
        variable.attrs["alignment"] = f"Resampled from {source_text} by {METHODS[method]}."
    return _placed(layers, variables, target)


def _free_of_codes(name: Hashable, values: np.ndarray) -> np.ndarray:
    """Once it is averaged with its neighbours, a code such as -9999 can no longer be noticed."""
    if ends_in_large_code(values):
        refuse_nodata_codes(values, name)
    return values


def cut(layers: xr.Dataset, target: Grid, origin: str) -> xr.Dataset:
    """The layers on a grid of the same cells but another extent. No value changes."""
    source = Grid.of(layers)
    source = replace(source, crs=target.crs)
    windows = windows_under(source, _box_of_centres(target))
    if not windows:
        raise _no_overlap(source, target, origin)
    rows, columns, _ = windows[0]
    if (len(rows), len(columns)) == target.shape and 0 <= columns[0] <= columns[-1] < len(source.x):
        part = (..., slice(rows.start, rows.stop), slice(columns.start, columns.stop))
        variables = {name: layer.variable[part] for name, layer in layers.items()}
    else:
        warp = Warp(source, target)
        variables = {name: warp.apply(layer.variable) for name, layer in layers.items()}
    return _placed(layers, variables, target)


def _box_of_centres(grid: Grid) -> Box:
    dx, dy = grid.width / 4, grid.height / 4
    return Box(grid.x[0] - dx, grid.y[-1] - dy, grid.x[-1] + dx, grid.y[0] + dy)


def _placed(layers: xr.Dataset, variables: dict, target: Grid) -> xr.Dataset:
    for name, variable in variables.items():
        variable.encoding = dict(layers[name].encoding)
        stored = variable.encoding.pop("preferred_chunks", {})
        if stored.get("x") == layers.sizes["x"]:  # still best read in whole rows
            variable.encoding["preferred_chunks"] = {"x": len(target.x)}
    kept = {
        name: coordinate.variable
        for name, coordinate in layers.coords.items()
        if not {"x", "y"} & set(coordinate.dims)
    }
    crs = crs_coords(target.crs)
    if crs and 1 in target.shape:  # one centre does not show the size of a cell
        crs["spatial_ref"].attrs["GeoTransform"] = " ".join(map(str, target.geotransform))
    return xr.Dataset(variables, kept | {"y": target.y, "x": target.x} | crs, layers.attrs)


def _cell_ratios(source: Grid, target: Grid, origin: str) -> tuple[float, float]:
    """How many source cells a target cell spans along its x and its y, where they overlap."""
    x, y = _shared_points(source, target)
    if not len(x):
        raise _no_overlap(source, target, origin)
    step = 0.01
    east, north = transform_points(
        [x, x + step * target.width, x], [y, y, y + step * target.height], target.crs, source.crs
    )
    spans = np.hypot((east[1:] - east[0]) / source.width, (north[1:] - north[0]) / source.height)
    along_x, along_y = np.nanmedian(spans, axis=1) / step
    return float(f"{along_x:.6g}"), float(f"{along_y:.6g}")


def _shared_points(source: Grid, target: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Points that lie on both grids, in the target's CRS."""
    x, y = sample_cells(target)
    shared = source.locate(*transform_points(x, y, target.crs, source.crs))[0] >= 0
    if not shared.any():  # a small source may lie between the target's points
        x, y = transform_points(*sample_cells(source), source.crs, target.crs)
        shared = target.locate(x, y)[0] >= 0
    return x[shared], y[shared]


def _no_overlap(source: Grid, target: Grid, origin: str) -> NoOverlapError:
    return NoOverlapError(
        f"{origin} does not overlap the grid that it is to be put on. It has {source} "
        f"({source.crs_name}), and that grid has {target} ({target.crs_name}). Check the CRS of "
        "both. Layers of another region are opened without like=."
    )
