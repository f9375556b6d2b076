"""Two sets of layers as one, so that a cell's rows before and after come together."""

import xarray as xr

from bayesdm.formula.design import Design
from bayesdm.geo.dimensions import extra_dims
from bayesdm.geo.grid import Grid
from bayesdm.geo.standard_form import in_order, layers_and_settings
from bayesdm.observation.seasons import history_owners
from bayesdm.posterior.dynamics import in_last_season
from bayesdm.posterior.new_data import with_times
from bayesdm.support.labels import layer_levels, listing, require_names

WHEN = "before or after"
# Among rows that alternate between before and after.
AFTER = slice(1, None, 2)


def paired_layers(design: Design, before: xr.Dataset, after: xr.Dataset) -> xr.Dataset:
    """The layers that a model reads, along one more dimension."""
    # If only one side has a time, the year's intercept is no part of the change.
    are_dated = "time" in before.coords and "time" in after.coords
    reader = design if are_dated else design.without({"group"})
    before, after = (in_last_season(design, with_times(reader, side)) for side in (before, after))
    before, after = layers_and_settings(before), layers_and_settings(after)
    after = on_cells_of(before, after)
    # A group may be a coordinate, as it is after layers.sel(year=2020).
    given = {*before.variables, *after.variables} - {"y", "x"}
    names = [*design.needed_columns, *(name for name in design.optional_columns if name in given)]
    owners, sides = history_owners(given, names), []
    for when, layers in {"before": before, "after": after}.items():
        require_names(names, layers.variables, "layer")
        side = xr.Dataset({name: layers[name].variable for name in names})
        # A side that lacks a history never changed, or ends before that season.
        side = side.assign({k: layers.get(k, layers[name]).variable for k, name in owners.items()})
        if dims := [dim for dim in extra_dims(side) if side.sizes[dim] > 1]:
            raise ValueError(
                f"before and after are one map each. Choose {listing(dims)} with .sel()."
            )
        # An empty layer would read as no change, or be bridged by a model that takes gaps.
        if empty := [name for name in design.needed_columns if not side[name].notnull().any()]:
            raise ValueError(
                f"The layer {listing(empty)} of {when} has no values. Check its file, its nodata "
                "value and its extent."
            )
        sides.append(side.squeeze(extra_dims(side)))
    if recoded := [n for n in names if layer_levels(before[n]) != layer_levels(after[n])]:
        raise ValueError(f"{listing(recoded)} has other codes in before than in after. Recode one.")
    grid = {name: before[name].variable for name in ("y", "x", "spatial_ref") if name in before}
    return xr.concat(sides, WHEN, data_vars="all").assign_coords(grid)


def on_cells_of(before: xr.Dataset, after: xr.Dataset) -> xr.Dataset:
    """Files of one grid may still differ in the order of its cells, or by rounding."""
    if all(before.indexes[axis].equals(after.indexes[axis]) for axis in "yx"):
        return after
    if not Grid.of(in_order(before)).has_cells_of(Grid.of(in_order(after))):
        raise ValueError("before and after lie on different grids. Resample one to the other.")
    cells = {axis: before.indexes[axis] for axis in "yx"}
    return after.sortby(["y", "x"]).sel(cells, method="nearest").assign_coords(cells)
