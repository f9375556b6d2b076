"""The last training time, from which a forecast's lead is counted."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.posterior.dynamics import dynamics_of
from bayesdm.posterior.fit import Fit

# The names that can stand for each other, as when a table has years and layers have a time axis.
_CALENDAR_NAMES = ("year", "date", "time")
_EARLIEST_YEAR = 1000


def training_end(fit: Fit, name: str, times: xr.DataArray) -> Any:
    """The last training time, on the scale of the new `times`; None if the fit does not know it."""
    stored = fit.idata["training"]
    ends = json.loads(stored.attrs.get("last_times", "{}"))
    ends = {key: np.datetime64(end) if isinstance(end, str) else end for key, end in ends.items()}
    is_number = name in fit.table and fit.table[name].dtype.kind in "iuf"
    if is_number and name not in fit.design.reserved:
        ends.setdefault(name, fit.table[name].max())
    for line in fit.design.timelines:  # Their times may have been text or categories.
        ends.setdefault(line.column, line.last)
    if dynamics := dynamics_of(fit.design):
        ends[name] = ends["year"] = dynamics.seasons.last
    if fit.error_time is not None:
        ends[name] = stored["time"].to_numpy().max()
    are_dates = times.dtype.kind in "MO"
    if name in ends and isinstance(ends[name], np.datetime64) == are_dates:
        return ends[name]
    by_lower_case = {key.lower(): end for key, end in ends.items()}
    keys = [*(line.column.lower() for line in fit.design.timelines), *_CALENDAR_NAMES]
    end = next((by_lower_case[key] for key in keys if key in by_lower_case), None)
    if end is None or name.lower() not in _CALENDAR_NAMES:
        return None
    is_date = isinstance(end, np.datetime64)
    year = pd.Timestamp(end).year if is_date else end
    if not _EARLIEST_YEAR < year < 10 * _EARLIEST_YEAR:
        return None
    if are_dates:
        return end if is_date else np.datetime64(f"{int(year)}-01-01", "s")
    return year if times.dtype.kind in "iuf" and times.min() > _EARLIEST_YEAR else None
