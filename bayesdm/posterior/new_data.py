"""The table or layers that an analysis is given, with its times and groups as columns."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.formula.design import Design
from bayesdm.geo.dimensions import years_of
from bayesdm.support.labels import listing, require_names

type NewData = pd.DataFrame | xr.Dataset

# Names such as years_since_fire or year_planted are not the year of the observation.
_YEAR_NAME = re.compile(r"((survey|sampl(e|ing)|obs|observation)[_. ]?|f)?(years?|yr)", re.I)


def as_new_data(new: Any) -> NewData:
    """A table as it is, or layers with true values in place of packed ones and nodata."""
    if isinstance(new, pd.DataFrame):
        return new
    if isinstance(new, xr.DataArray) and new.name is not None:
        new = new.to_dataset()
    if isinstance(new, xr.Dataset):
        from bayesdm.geo.standard_form import unpacked_layers

        return unpacked_layers(new)
    raise TypeError(
        f"New data must be a pandas DataFrame or layers from bayesdm.open_layers, not "
        f"{type(new).__name__}, so that predictors can be matched by name."
    )


def with_times[D: NewData](design: Design, new: D) -> D:
    """Layers over time, with each time's year or month if the model reads it and they lack it."""
    if not isinstance(new, xr.Dataset) or "time" not in new.coords:
        return new
    time = new["time"]
    if time.dtype.kind not in "MOiuf" or any(isinstance(t, str) for t in time.to_numpy().flat):
        return new
    times = {}
    for name in (*design.needed_columns, *design.optional_columns):
        if name in new.variables:
            continue
        if _YEAR_NAME.fullmatch(name):
            times[name] = years_of(time).variable.to_base_variable() // 1
        elif name.lower() == "month" and time.dtype.kind in "MO":
            times[name] = time.dt.month.variable.to_base_variable()
    return new.assign(times)


def with_group[D: NewData](design: Design, new: D, group: Any) -> D:
    """`new` with `group` as its group column or layer; or with each in a mapping by column."""
    columns = design.group_columns
    if group is not None and not columns:
        raise ValueError("This model has no random intercept, so it takes no group.")
    if not isinstance(group, Mapping | None) and len(columns) > 1:
        raise ValueError(
            f"This model has groups by {listing(columns)}. Say which is meant, as in "
            f"group={{{columns[0]!r}: ...}}."
        )
    given = group if isinstance(group, Mapping) else {} if group is None else {columns[0]: group}
    require_names(given, columns, "group column")
    for column in columns:
        if column in given:
            new = _with_group_column(new, column, given[column])
        # Another letter case is a slip, and would pass for an absent group.
        elif column.lower() in (str(name).lower() for name in new):
            require_names([column], new, "column or layer")
    return new


def _with_group_column(new: NewData, column: str, group: Any) -> Any:
    if isinstance(new, xr.Dataset) and isinstance(group, xr.DataArray):
        xr.align(new, group, join="exact")
    elif isinstance(new, xr.Dataset):
        group = xr.DataArray(np.array(group, object))
    elif isinstance(group, pd.Series) and not new.index.isin(group.index).all():
        # pandas would match by index, and take the rows left over for a new group.
        raise ValueError(
            "group lacks some labels of the table's index. Give it that index, or pass "
            "group.to_numpy() to match by position."
        )
    assign: Any = new.assign
    return assign(**{column: group})


def with_index_columns(new: NewData) -> NewData:
    """A table with each named level of its index as a column, unless it has such a column."""
    if isinstance(new, xr.Dataset):
        return new
    names = [name for name in new.index.names if isinstance(name, str) and name not in new]
    columns = {name: new.index.get_level_values(name) for name in names}
    # pandas refuses a name that is both a level and a column.
    return new.assign(**columns).rename_axis([None] * new.index.nlevels)
