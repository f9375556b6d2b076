"""Predictors coded once as bytes, which is all that backfitting sees of them."""

from typing import NamedTuple

import numpy as np

from bayesdm.forest.format import midpoints

MAX_CUTS = 255
# The code of a missing value, in a predictor that has gaps.
MISSING = 255


class Coded(NamedTuple):
    """A number's code is how many thresholds lie below it; a category's is its level."""

    codes: np.ndarray  # (predictor, row) uint8
    thresholds: np.ndarray  # (predictor, MAX_CUTS) float64
    cut_count: np.ndarray  # (predictor,) int64; 0 for a category or a constant
    level_count: np.ndarray  # (predictor,) int64; 0 for a number
    has_gaps: np.ndarray  # (predictor,) bool

    @property
    def rows(self) -> int:
        return self.codes.shape[1]

    def of_rows(self, index: np.ndarray) -> "Coded":
        return self._replace(codes=self.codes[:, index])


def thresholds_for(values: np.ndarray, cuts: str, max_cuts: int) -> np.ndarray:
    """Ascending thresholds: evenly spaced, or between neighbouring values at even quantiles."""
    ordered = np.sort(values)
    steps = np.flatnonzero(ordered[1:] > ordered[:-1])
    if cuts == "uniform" and len(steps) > 1:
        return np.linspace(ordered[0], ordered[-1], max_cuts + 2)[1:-1]
    if len(steps) > max_cuts:
        # Quantiles of the distinct values, so that one common value does not swallow most cuts.
        steps = steps[np.linspace(0, len(steps), max_cuts + 2)[1:-1].astype(int)]
    return midpoints(ordered[steps], ordered[steps + 1])


def code_predictors(
    x: np.ndarray, level_counts: np.ndarray, cuts: str = "quantile", max_cuts: int = 100
) -> Coded:
    """Code `x` (predictor, row), in which a missing value is NaN."""
    predictors, codes = len(x), np.zeros(x.shape, np.uint8)
    thresholds = np.zeros((predictors, MAX_CUTS))
    cut_count, has_gaps = np.zeros(predictors, np.int64), np.zeros(predictors, bool)
    for j, values in enumerate(x):
        is_missing = np.isnan(values)
        has_gaps[j] = is_missing.any()
        if has_gaps[j] and level_counts[j] > MISSING:
            raise ValueError(
                f"A category with missing values can have {MISSING} levels at most. Merge some."
            )
        if not level_counts[j]:
            known = values[~is_missing]
            chosen = thresholds_for(known, cuts, min(max_cuts, MAX_CUTS - int(has_gaps[j])))
            if has_gaps[j] and not len(chosen):
                # A constant with gaps can still part the rows that have it from those that do not.
                chosen = known[:1]
            thresholds[j, : len(chosen)], cut_count[j] = chosen, len(chosen)
            values = np.searchsorted(chosen, values)
        codes[j] = np.where(is_missing, MISSING, values)
    return Coded(codes, thresholds, cut_count, np.asarray(level_counts, np.int64), has_gaps)
