"""Time as whole steps, and the AR(1) errors that are laid out along it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesdm.formula.design import Design
from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.grouped import Grouped
from bayesdm.support.times import DAY

# Over more steps than this, all but a sliver of rho's prior leaves no correlation.
_LONGEST_SHORTEST_GAP = 12


@dataclass(frozen=True)
class Clock:
    """Counts steps from the first of the training times, in the longest step that fits them."""

    times: np.ndarray

    def steps(self, times: np.ndarray) -> np.ndarray:
        if (times.dtype.kind == "M") != (self.times.dtype.kind == "M"):
            raise ValueError("Times must be dates in both the fit and the new rows, or in neither.")
        known = np.unique(self._numbers(self.times))
        step = np.diff(known).min() if len(known) > 1 else 1
        if (known % 1 == 0).all() and len(known) > 1:
            step = np.gcd.reduce(np.diff(known).astype(np.int64))
        steps = (self._numbers(times) - known[0]) / step
        if (uneven := np.abs(steps - steps.round()) > 0.02).any():
            raise ValueError(
                f"AR(1) errors need times that are whole steps apart, unlike {times[uneven][0]}. "
                "Gaps are allowed. Round the times, for example to years."
            )
        return steps.round().astype(np.int64)

    def _numbers(self, times: np.ndarray) -> np.ndarray:
        """Dates as days, or as months if the series is monthly or yearly, since those vary."""
        if times.dtype.kind != "M":
            return times.astype(float)
        known = pd.DatetimeIndex(np.unique(self.times))
        if known.is_month_end.all() or (np.ptp(known.day) <= 2 and np.ptp(known) >= 28 * DAY):
            return times.astype("datetime64[M]").astype(float)
        return (times - self.times.min()) / DAY


class Lags(NamedTuple):
    """For each row, the row before it in its series (or itself), and the steps between (or 0)."""

    previous: np.ndarray
    gap: np.ndarray


def carried_share(rho: Any, gap: Any) -> Any:
    """The share of an error that remains `gap` steps on, or 0 for no gap. Tensors serve too."""
    return (gap > 0) * rho ** (gap + (gap < 1))


def series_of(design: Design, rows: Rows) -> np.ndarray | None:
    """Each row's series, which is its group; negative for a new one. None if there is one only."""
    return next((term.ids(rows) for term in design.terms_of(Grouped)), None)


def series_lags(times: np.ndarray, group: np.ndarray | None) -> Lags:
    """Lags within each group, or within the one series that all rows form."""
    steps = Clock(times).steps(times)
    series = np.zeros(len(times), int) if group is None else group
    order = np.lexsort((steps, series))
    follows = np.diff(series[order]) == 0
    previous = np.arange(len(times))
    previous[order[1:][follows]] = order[:-1][follows]
    gap = steps - steps[previous]
    if (repeated := (gap == 0) & (previous != np.arange(len(times)))).any():
        raise ValueError(
            f"AR(1) errors need one row for each time, but {times[repeated][0]} is repeated. For "
            "several series, add (1|series) to the formula or use fit(..., by='series')."
        )
    if gap.any() and (shortest := gap[gap > 0].min()) > _LONGEST_SHORTEST_GAP:
        raise ValueError(
            f"These times are uneven, so a step is tiny: the closest in a series are {shortest} "
            "steps apart, too far for AR(1) errors to link. Round the times, for example to years."
        )
    return Lags(previous, gap)


def correlate(errors: Any, lags: Lags, rho: Any) -> Any:
    """Turn independent errors (row, draw) into AR(1) series of the same sd. Tensors serve too."""
    carried, earlier = carried_share(rho, lags.gap[:, None]), lags.previous
    series = errors * (1 - carried**2) ** 0.5
    # Each pass doubles how far back a row's sum reaches.
    for _ in range(len(earlier).bit_length()):
        series = series + carried * series[earlier]
        carried, earlier = carried * carried[earlier], earlier[earlier]
    return series
