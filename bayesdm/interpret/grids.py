"""The values at which a predictor is set, and how a result is labelled with them."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.formula.columns import Predictor, level_positions
from bayesdm.posterior.spacing import evenly_spaced
from bayesdm.posterior.summary import STATISTICS
from bayesdm.support.labels import label_coordinate, listing

MOST_POINTS = 10_000
RUG_MARKS = 300
_RESERVED = {*STATISTICS, "draws", "chain", "draw", "class", "obs", "beyond_range"}

type GridValues = int | Sequence[Any] | np.ndarray
type GridChoice = GridValues | Mapping[str, GridValues] | None


@dataclass(frozen=True)
class Axis:
    """One predictor's grid."""

    position: int
    predictor: Predictor
    values: np.ndarray  # encoded
    by_level: bool

    @property
    def dim(self) -> str:
        return dimension_name(self.predictor.name)

    @property
    def is_beyond_range(self) -> np.ndarray:
        return (self.values < self.predictor.low) | (self.values > self.predictor.high)

    def coordinate(self, observed: np.ndarray, marked: np.ndarray) -> xr.Variable:
        """The labels, with the rows at each level or the values at the rows `marked` for a rug."""
        attrs: dict[str, Any] = {"long_name": self.predictor.name} | self.predictor.attrs
        labels = self.values
        if self.predictor.levels is not None:
            labels = label_coordinate(self.predictor.levels)[self.values.astype(int)]
        if self.by_level:
            attrs["rows"] = np.array([np.count_nonzero(observed == v) for v in self.values])
        else:
            attrs["rug"] = observed[marked]
        return xr.Variable(self.dim, labels, attrs)


def dimension_name(name: str) -> str:
    """A predictor's name, changed only if a DataTree cannot hold it or a result uses it already."""
    return f"{name}_value" if name in _RESERVED else name.replace("/", "_")


def rug_rows(observed: np.ndarray) -> np.ndarray:
    """Rows at evenly spaced ranks, so that a few marks show the density of many rows."""
    order = np.argsort(observed, kind="stable")[: np.count_nonzero(~np.isnan(observed))]
    return order[evenly_spaced(len(order), RUG_MARKS)]


def levels_in(predictor: Predictor, training: np.ndarray) -> np.ndarray | None:
    """The encoded levels of a category or of a number with two values; otherwise None."""
    if predictor.levels is not None:
        return np.arange(len(predictor.levels), dtype=float)
    is_between = (training > predictor.low) & (training < predictor.high)
    return None if is_between.any() else np.unique([predictor.low, predictor.high])


def make_axis(
    position: int,
    predictor: Predictor,
    training: np.ndarray,
    grid: GridValues | None,
    points: int,
    span: tuple[float, float],
) -> Axis:
    """The values asked for; by default the levels, or `points` across `span`."""
    levels = levels_in(predictor, training)
    if grid is not None and not isinstance(grid, numbers.Integral):
        values = encode_values(predictor, grid)
        if not 0 < len(values) <= MOST_POINTS:
            raise ValueError(f"grid must have 1 to {MOST_POINTS:,} values, not {len(values):,}.")
        by_level = levels is not None and bool(np.isin(values, levels).all())
        return Axis(position, predictor, values, by_level)
    points = points if grid is None else int(grid)
    if not 2 <= points <= MOST_POINTS:
        raise ValueError(
            f"A number given as grid is how many values to use, from 2 to {MOST_POINTS:,}; got "
            f"{grid!r}. For one value, pass a list: grid=[{grid!r}]."
        )
    values = np.linspace(*span, points) if levels is None else levels
    return Axis(position, predictor, values, levels is not None)


def encode_values(predictor: Predictor, values: Any) -> np.ndarray:
    """Numbers or labels that a user gave for one predictor, encoded as rows hold them."""
    given = np.atleast_1d(np.asarray(values, object))
    if given.ndim > 1:
        raise ValueError(f"The values of {predictor.name!r} must be a flat list.")
    if predictor.levels is None:
        encoded, wanted = pd.to_numeric(given, errors="coerce").astype(float), "a finite number"
    else:
        # The second reading lets the labels of a result, where True is "True", be passed back.
        encoded = np.fmax(
            level_positions(given, predictor.levels),
            level_positions(given, list(label_coordinate(predictor.levels))),
        )
        wanted = f"one of {listing(predictor.levels)}"
    if not np.isfinite(encoded).all():
        raise ValueError(
            f"{predictor.name!r} cannot be set to {listing(given[~np.isfinite(encoded)])}. "
            f"Use {wanted}."
        )
    return encoded


def encode_value(predictor: Predictor, value: Any) -> float:
    if np.ndim(value) != 0:
        raise ValueError(f"Give {predictor.name!r} a single value, not {np.size(value):,}.")
    return float(encode_values(predictor, value)[0])
