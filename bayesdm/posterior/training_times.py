"""When the training data end, which a formula need not mention."""

import json
import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.support.times import as_times

_TIME_NAME = re.compile(r"year|time|date|day|week|month|season|period|step|^(t|yr)$", re.IGNORECASE)
_ROW_TIME_NAMES = ("year", "yr", "date", "time")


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


def row_times(table: pd.DataFrame) -> dict[str, xr.Variable]:
    """The variable of the training group that lets residuals be set against time, if any can."""
    name = time_column(table)
    return {"row_time": xr.Variable("obs", as_numbers(table[name]), {"name": name})} if name else {}


def time_column(table: pd.DataFrame) -> str | None:
    """The column of years if there is one, and otherwise of dates or times."""
    likely = [str(name) for name, dtype in table.dtypes.items() if _holds_times(name, dtype)]
    named = (name for usual in _ROW_TIME_NAMES for name in likely if name.lower() == usual)
    dated = (name for name in likely if table[name].dtype.kind not in "iuf")
    return next(named, None) or next(dated, None)


def as_numbers(times: pd.Series) -> np.ndarray:
    """Dates as years with a fraction. A missing time is NaN."""
    numbers, is_known = np.full(len(times), np.nan), times.notna().to_numpy()
    known = (
        as_times(np.asarray(times[is_known]), str(times.name)) if is_known.any() else numbers[:0]
    )
    if known.dtype.kind == "M":
        known = 1970 + (known - np.datetime64("1970-01-01")) / np.timedelta64(1, "D") / 365.2425
    numbers[is_known] = known
    return numbers


def _holds_times(name: Any, dtype: Any) -> bool:
    is_date = dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype)
    return is_date or (dtype.kind in "iuf" and bool(_TIME_NAME.search(str(name))))
