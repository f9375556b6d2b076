"""Times as numbers or as dates."""

from typing import Any

import numpy as np
import pandas as pd

DAY, YEAR = np.timedelta64(1, "D"), np.timedelta64(31_557_600, "s")


def as_times(values: Any, name: str) -> np.ndarray:
    """Times as numbers or as datetime64."""
    index = pd.Index(values)
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    # A climate model's calendar may have 30 February.
    if len(index) and hasattr(index[0], "calendar"):
        index = pd.Index(
            [pd.Timestamp(t.year, t.month, 1, t.hour) + (t.day - 1) * DAY for t in index]
        )
    if index.inferred_type in ("date", "datetime", "datetime64"):
        index = pd.DatetimeIndex(pd.to_datetime(index, utc=True)).tz_localize(None)
    if index.dtype.kind not in "iufM":
        raise ValueError(
            f"{name!r} must hold years, other numbers or dates, but its type is {index.dtype}. "
            "Convert it with pandas.to_numeric or pandas.to_datetime."
        )
    if index.hasnans:
        raise ValueError(f"{name!r} has missing values. Give every row a time.")
    return np.array(index.to_numpy())


def from_text(values: Any) -> Any:
    """Text may spell numbers or dates, as in a table that was read from a file."""
    index = pd.Index(list(values))
    if index.inferred_type != "string":
        return index
    if not pd.isna(numbers := pd.to_numeric(index, errors="coerce")).any():
        return numbers
    is_iso = index.str.match(r"\d{4}-\d\d-\d\d").all()
    return pd.to_datetime(index, format="ISO8601", utc=True) if is_iso else index
