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
    before, after = layers_read(design, *comparable_layers(design, before, after))
    return xr.concat([before, _one_map(after, "after")], WHEN, data_vars="all")


def comparable_layers(
    design: Design, before: xr.Dataset, after: xr.Dataset
) -> tuple[xr.Dataset, xr.Dataset]:
    """Both on the same cells, with what the model reads of their times."""
    # If only one side has a time, the year's intercept is no part of the change.
    are_dated = "time" in before.coords and "time" in after.coords
    reader = design if are_dated else design.without({"group"})
    before, after = (in_last_season(design, with_times(reader, side)) for side in (before, after))
    before, after = layers_and_settings(before), layers_and_settings(after)
    return before, on_cells_of(before, after)


def layers_read(
    design: Design, before: xr.Dataset, after: xr.Dataset
) -> tuple[xr.Dataset, xr.Dataset]:
    """What a model reads of `comparable_layers`. Only `after` may have further dimensions."""
    # A group may be a coordinate, as it is after layers.sel(year=2020).
    given = {*before.variables, *after.variables} - {"y", "x"}
    names = [*design.needed_columns, *(name for name in design.optional_columns if name in given)]
    grid = {name: before[name].variable for name in ("y", "x", "spatial_ref") if name in before}
    owners, sides = history_owners(given, names), []
    for when, layers in {"before": before, "after": after}.items():
        require_names(names, layers.variables, "layer")
        side = xr.Dataset({name: layers[name].variable for name in names})
        # A side that lacks a history never changed, or ends before that season.
        side = side.assign({k: layers.get(k, layers[name]).variable for k, name in owners.items()})
        # An empty layer would read as no change, or be bridged by a model that takes gaps.
        if empty := [name for name in design.needed_columns if _has_an_empty_map(side[name])]:
            raise ValueError(
                f"The layer {listing(empty)} of {when} has no values in at least one map. Check "
                "its file, its nodata value and its extent."
            )
        sides.append(side.assign_coords(grid))
    if recoded := [n for n in names if layer_levels(before[n]) != layer_levels(after[n])]:
        raise ValueError(f"{listing(recoded)} has other codes in before than in after. Recode one.")
    return _one_map(sides[0], "before"), sides[1]


def _has_an_empty_map(layer: xr.DataArray) -> bool:
    return not layer.notnull().any([axis for axis in "yx" if axis in layer.dims]).all()


def _one_map(side: xr.Dataset, when: str) -> xr.Dataset:
    if dims := [dim for dim in extra_dims(side) if side.sizes[dim] > 1]:
        raise ValueError(
            f"{when} has several values of {listing(dims)}, and the layers to compare are one map "
            "each. Choose one with .sel()."
        )
    return side.squeeze(extra_dims(side))


def on_cells_of(before: xr.Dataset, after: xr.Dataset, name: str = "after") -> xr.Dataset:
    """Files of one grid may still differ in the order of its cells, or by rounding."""
    if all(before.indexes[axis].equals(after.indexes[axis]) for axis in "yx"):
        return after
    if not Grid.of(in_order(before)).has_cells_of(Grid.of(in_order(after))):
        raise ValueError(f"before and {name} lie on different grids. Resample one to the other.")
    cells = {axis: before.indexes[axis] for axis in "yx"}
    return after.sortby(["y", "x"]).sel(cells, method="nearest").assign_coords(cells)
