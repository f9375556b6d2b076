"""When the training data end, which a formula need not mention."""

import json
import re
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.posterior.autoregression import as_times

if TYPE_CHECKING:
    from bayesdm.posterior.fit import Fit

_TIME_NAME = re.compile(r"year|time|date|day|week|month|season|period|step|^(t|yr)$", re.IGNORECASE)
# The names that can stand for each other, as when a table has years and layers have a time axis.
_CALENDAR_NAMES = ("year", "date", "time")
_EARLIEST_YEAR = 1000


def last_times(table: pd.DataFrame) -> str:
    """JSON: the last value of each column or index level that has dates, or a time's name."""
    levels = {name: table.index.get_level_values(name) for name in table.index.names if name}
    last: dict[str, Any] = {}
    # Taking a column is slow, so only the likely ones are taken.
    likely = table.loc[:, [_holds_times(*column) for column in table.dtypes.items()]]
    for name, values in (*levels.items(), *likely.items()):
        if _holds_times(name, values.dtype) and values.notna().any():
            end = as_times([values.max()], str(name))[0]
            last[str(name)] = str(end) if end.dtype.kind == "M" else end.item()
    return json.dumps(last)


def _holds_times(name: Any, dtype: Any) -> bool:
    is_date = dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype)
    return is_date or (dtype.kind in "iuf" and bool(_TIME_NAME.search(str(name))))


def training_end(fit: "Fit", name: str, times: xr.DataArray) -> Any:
    """The last training time, on the scale of the new `times`; None if the fit does not know it."""
    stored = fit.idata["training"]
    ends = json.loads(stored.attrs.get("last_times", "{}"))
    ends = {key: np.datetime64(end) if isinstance(end, str) else end for key, end in ends.items()}
    is_number = name in fit.table and fit.table[name].dtype.kind in "iuf"
    if is_number and name not in fit.design.reserved:
        ends.setdefault(name, fit.table[name].max())
    if fit.error_time is not None:
        ends[name] = stored["time"].to_numpy().max()
    are_dates = times.dtype.kind in "MO"
    if name in ends and isinstance(ends[name], np.datetime64) == are_dates:
        return ends[name]
    by_lower_case = {key.lower(): end for key, end in ends.items()}
    end = next((by_lower_case[key] for key in _CALENDAR_NAMES if key in by_lower_case), None)
    if end is None or name.lower() not in _CALENDAR_NAMES:
        return None
    is_date = isinstance(end, np.datetime64)
    year = pd.Timestamp(end).year if is_date else end
    if not _EARLIEST_YEAR < year < 10 * _EARLIEST_YEAR:
        return None
    if are_dates:
        return end if is_date else np.datetime64(f"{int(year)}-01-01", "s")
    return year if times.dtype.kind in "iuf" and times.min() > _EARLIEST_YEAR else None
