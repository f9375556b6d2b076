"""The table or layers that an analysis is given, with its times and groups as columns."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.formula.design import Design
from bayesdm.formula.terms.grouped import EVERY_GROUP, Grouped
from bayesdm.geo.dimensions import years_of
from bayesdm.posterior.dynamics import with_history
from bayesdm.posterior.options import Options
from bayesdm.support.labels import label_key, listing, require_names

type NewData = pd.DataFrame | xr.Dataset

# Names such as years_since_fire or year_planted are not the year of the observation.
YEAR_NAME = re.compile(r"((survey|sampl(e|ing)|obs|observation)[_. ]?|f)?(years?|yr)", re.I)
_TIME_WORD = re.compile(
    r"(?<![a-z])(f?year|yr|month|week|day|doy|date|time|season|period|cruise)s?(?![a-z])", re.I
)
_YEARLY_WORD = re.compile(r"(?<![a-z])(f?year|yr|period|cruise)", re.I)
_PLACE_WORD = re.compile("plot|site|station|cell|route|transect", re.I)
_CALENDAR_YEAR = re.compile(r"(1[89]|2[01])\d\d")
_WITH_YEAR = re.compile(r"(.*\D)?(19|20)\d\d(\D.*)?")
_DATE = re.compile(r"(1[89]|2[01])\d\d[-/]\d\d.*")


def as_new_data(new: Any) -> NewData:
    """A table as it is, or layers with true values in place of packed ones and nodata."""
    if isinstance(new, pd.DataFrame):
        return new
    if isinstance(new, xr.DataArray) and new.name is not None:
        new = new.to_dataset()
    if isinstance(new, xr.Dataset):
        from bayesdm.geo.bounds import centred_in_bounds
        from bayesdm.geo.standard_form import unpacked_layers

        return unpacked_layers(centred_in_bounds(new))
    raise TypeError(
        f"New data must be a pandas DataFrame or layers from bayesdm.open_layers, not "
        f"{type(new).__name__}, so that predictors can be matched by name."
    )


def time_gives(layers: xr.Dataset, name: str) -> bool:
    """Whether a column of this name is the year or the month of the layers' times."""
    if name.lower() == "month":
        return _has_times(layers) and layers["time"].dtype.kind in "MO"
    return _has_times(layers) and YEAR_NAME.fullmatch(name) is not None


def _has_times(layers: xr.Dataset) -> bool:
    """Labels such as "2041-2060" are no times."""
    if "time" not in layers.coords:
        return False
    return not any(isinstance(time, str) for time in layers["time"].to_numpy().flat)


def with_times[D: NewData](design: Design, new: D, **history: Any) -> D:
    """`new` with what a model reads of time: its year or month, and any earlier seasons."""
    return with_history(design, _with_calendar(design, new), **history)


def _with_calendar[D: NewData](design: Design, new: D) -> D:
    """Layers over time, with each time's year or month if the model reads it and they lack it."""
    if not isinstance(new, xr.Dataset) or not _has_times(dated := _with_numeric_years(new)):
        return new
    time = dated["time"]
    parts: dict[str, xr.Variable] = {}
    timelines = {line.column: line for line in design.timelines}
    for name in (*design.needed_columns, *design.optional_columns):
        has_years = _has_labels_like(design, name, _CALENDAR_YEAR)
        if line := timelines.get(name):
            has_years = all(_CALENDAR_YEAR.fullmatch(str(int(label))) for label in line.labels)
            # Dates, and times with fractions of a year, must not be rounded down to the year.
            if line.are_dates or (has_years and line.labels.dtype.kind == "f"):
                exact = (
                    time if line.are_dates or time.dtype.kind not in "MO" else time.dt.decimal_year
                )
                parts |= {} if name in new.variables else {name: exact.variable.to_base_variable()}
                continue
            if name.lower() == "month" and line.labels.max() > 12:  # A count of months.
                continue
        if name == "time" and has_years and time.dtype.kind in "MO":
            raise ValueError(
                "The model's 'time' holds years, but the layers' times are dates. Give the layers "
                "years, with layers.assign_coords(time=layers['time'].dt.year)."
            )
        if name not in new.variables and (has_years or time_gives(dated, name)):
            part = time.dt.month if name.lower() == "month" else years_of(time) // 1
            parts[name] = part.variable.to_base_variable()
            _require_like_years(design, name, part.to_numpy())
    return new.assign(parts)


def _with_numeric_years(layers: xr.Dataset) -> xr.Dataset:
    """Times such as "2050" are years."""
    if "time" not in layers.coords or _has_times(layers):
        return layers
    time = layers["time"].variable.to_base_variable()
    is_yearly = are_years("time", time.to_numpy().flat)
    return layers.assign_coords(time=time.astype(int)) if is_yearly else layers


def _require_like_years(design: Design, name: str, times: np.ndarray) -> None:
    """Years that were fitted as 18, 1 or "2018/19" would all pass for new ones."""
    predictor = next((p for p in design.predictors if p.name == name), None)
    fitted: Sequence[Any] = _group_labels(design, name)
    if predictor:
        fitted = predictor.levels or [int(predictor.low), int(predictor.high)]
        if not predictor.levels and ((predictor.low <= times) & (times <= predictor.high)).any():
            return
    if len(fitted) and _has_year(fitted) != _has_year(times.flat):
        raise ValueError(
            f"The model's {name!r} has values such as {listing(fitted, 3)}, but the layers' times "
            f"give {listing(times.flat, 3)}. Fit it as the layers have it, or give them a "
            f"variable {name!r} with its value at each time."
        )


def _has_year(labels: Iterable[Any]) -> bool:
    return any(re.fullmatch(r"-?\d{4,}", label_key(label)) for label in labels)


def are_years(name: str, labels: Iterable[Any]) -> bool:
    """Whether these are all calendar years. Places may have numbers like them."""
    return _are_like(name, labels, _CALENDAR_YEAR)


def over_region[D: NewData](design: Design, new: D, options: Options) -> D:
    """`new` for a sum over its cells, in which a cell with no plot or site stands for them all.

    One new year is shared by every cell, so its uncertainty stays whole in a sum. Plots, sites and
    observers differ from cell to cell, so they average out.
    """
    if options.include_group:
        new = with_group(design, new, options.group)
    new = with_history(design, new)  # Its places may be named by the column of a group.
    for name in design.group_columns:
        if is_time(design, name) or name in design.needed_columns:
            continue
        labels: Any = EVERY_GROUP
        if name in new:
            if not (given := new[name]).isnull().any():
                continue
            labels = given.astype(object) if isinstance(new, pd.DataFrame) else given
            labels = labels.where(given.notnull(), EVERY_GROUP)
        assign: Any = new.assign
        new = assign(**{name: labels})
    return new


def names_a_time(name: str) -> bool:
    return _TIME_WORD.search(name) is not None


def is_time(design: Design, name: str) -> bool:
    """Whether a column holds times, going by its name, its terms or its groups' labels."""
    has_times = (_has_labels_like(design, name, pattern) for pattern in (_CALENDAR_YEAR, _DATE))
    return names_a_time(name) or any(t.column == name for t in design.timelines) or any(has_times)


def require_yearly_groups(design: Design, new: NewData) -> None:
    """Refuse a series if the years differ only by groups that `new` does not give."""
    dated = {name for name in design.group_columns if _has_labels_like(design, name, _WITH_YEAR)}
    dated |= set(filter(_YEARLY_WORD.search, design.group_columns))
    terms = [t for t in design.all_terms if isinstance(t, Grouped) and dated & set(t.columns)]
    lacking = [[name for name in term.columns if name not in new] for term in terms]
    if terms and all(lacking) and not any(is_time(design, name) for name in design.needed_columns):
        raise ValueError(
            f"Years differ by {terms[0]}, but the cells have no {listing(lacking[0])}, so the "
            "totals would hide those differences. Add that layer or column, or fit (1|year) too."
        )


def _has_labels_like(design: Design, column: str, pattern: re.Pattern[str]) -> bool:
    """Whether a column is a grouping whose labels all match."""
    return _are_like(column, _group_labels(design, column), pattern)


def _group_labels(design: Design, column: str) -> list[Any]:
    terms = (t for t in design.all_terms if isinstance(t, Grouped) and column in t.columns)
    return [label for term in terms for label in term.labels_in(column)]


def _are_like(name: str, labels: Iterable[Any], pattern: re.Pattern[str]) -> bool:
    keys = list(map(label_key, labels))
    return bool(keys) and not _PLACE_WORD.search(name) and all(map(pattern.fullmatch, keys))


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
