"""What fields and walks share: values that may change with time, and may be a slope."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesdm.formula.factors import Factor, Product, columns_of
from bayesdm.formula.rows import Rows
from bayesdm.formula.sources import Source
from bayesdm.formula.terms.grouped import FARTHEST_PIVOT
from bayesdm.formula.terms.term import DRIFT, Effect, Term, numeric_values, posterior_name
from bayesdm.formula.timeline import Timeline
from bayesdm.formula.variables import Variables


@dataclass(frozen=True, kw_only=True)
class Varying(Term):
    """A level, or with `slope` a coefficient, that differs among places or times."""

    timeline: Timeline | None = None
    slope: Factor | None = None
    # The value of the slope's predictor at which the term adds nothing.
    pivot: float = 0.0
    # Without drift, a time that was not fitted has the mean of the process.
    drifts: bool = True

    @staticmethod
    def parse_time_and_slope(time: Any, slope: Any) -> dict[str, Any]:
        """The fields for these arguments of a formula, either of which may be None."""
        time, slope = (Factor(each) if isinstance(each, str) else each for each in (time, slope))
        if time is not None and not (isinstance(time, Factor) and time.is_bare):
            raise ValueError("the time must be a column, such as year")
        if not isinstance(slope, Factor | None):
            raise ValueError("slope= takes a column, as in slope=depth")
        return {"timeline": time and Timeline(time.column), "slope": slope}

    @property
    def label(self) -> str:
        slope = ("slope", self.slope.name) if self.slope else ()
        return posterior_name(self.kind, *self.time_columns, *slope)

    @property
    def time_columns(self) -> tuple[str, ...]:
        return (self.timeline.column,) if self.timeline else ()

    @property
    def products(self) -> tuple[Product, ...]:
        varies_time = self.timeline and self.timeline.is_predictor
        factors = [self.slope, *(map(Factor, self.time_columns) if varies_time else ())]
        product = tuple(dict.fromkeys(filter(None, factors)))
        return (product,) if product else ()

    @property
    def predictors(self) -> tuple[str, ...]:
        return columns_of(self.products)

    def without(self, roles: Collection[str]) -> Self | None:
        return (
            None if self.role in roles else replace(self, drifts=self.drifts and DRIFT not in roles)
        )

    def without_predictors(self, names: Collection[str]) -> Self | None:
        return None if self.slope and self.slope.column in names else self

    def learn(self, design: Variables, table: pd.DataFrame, x: np.ndarray) -> Self:
        timeline, pivot = self.timeline and self.timeline.learn(design, table), 0.0
        if timeline and len(timeline.times) < 2:
            raise ValueError(
                f"Every row has the same {timeline.column!r}, so {self} has no change to learn. "
                "Take the time out of the formula."
            )
        if self.slope:
            values = numeric_values(self, self.slope, design, x)
            if np.ptp(values) == 0:
                raise ValueError(
                    f"{self.slope.name} never varies, so {self} has no slope. Drop it."
                )
            # A slope about the year 0 would be all intercept.
            if abs(values.mean()) > FARTHEST_PIVOT * values.std():
                pivot = float(values.mean())
        return replace(self, timeline=timeline, pivot=pivot)

    def encode(self, source: Source) -> dict[str, np.ndarray]:
        return {f"{self.label} time": self.timeline.encode(source)} if self.timeline else {}

    def steps(self, design: Variables, rows: Rows) -> np.ndarray:
        """(row,): each time, in steps from the first that was fitted."""
        assert self.timeline is not None
        return self.timeline.of_rows(design, rows, rows.inputs[f"{self.label} time"])

    def time_positions(self, design: Variables, rows: Rows) -> np.ndarray:
        """(row,): the position of each training row among the fitted times."""
        assert self.timeline is not None
        fitted, steps = self.timeline.steps, self.steps(design, rows)
        if not np.isin(steps, fitted).all():
            raise ValueError(
                f"Some values of {self.timeline.column!r} are too close together to tell apart. "
                "Round them, or count them from the first."
            )
        return np.searchsorted(fitted, steps)

    def multiplier(self, design: Variables, rows: Rows) -> np.ndarray:
        """(row,): what multiplies the term's value."""
        if self.slope is None:
            return np.ones(len(rows))
        return numeric_values(self, self.slope, design, rows.x) - self.pivot

    def value_scale(self, design: Variables, rows: Rows, scale: float) -> float:
        """The size of a value that gives an effect of size `scale`."""
        return scale / float(np.sqrt(np.mean(self.multiplier(design, rows) ** 2)))

    def with_slope(self, design: Variables, values: Effect) -> Effect:
        """The term's effect, given that of its values alone."""
        return _TimesPredictor(self, design, values) if self.slope else values


def by_time(steps: np.ndarray) -> Iterator[tuple[float, Any]]:
    """Each distinct time, and an index of its rows. A missing time counts as the first."""
    times, which = np.unique(np.nan_to_num(steps), return_inverse=True)
    for position, time in enumerate(times.tolist()):
        yield time, slice(None) if len(times) == 1 else which == position


@dataclass(frozen=True)
class _TimesPredictor(Effect):
    term: Varying
    design: Variables
    values: Effect

    def __call__(self, rows: Rows) -> np.ndarray:
        return self._times(self.values(rows), rows, 1)

    def expected(self, rows: Rows) -> np.ndarray:
        return self._times(self.values.expected(rows), rows, 1)

    def unseen_variance(self, rows: Rows) -> np.ndarray | None:
        return self._times(self.values.unseen_variance(rows), rows, 2)

    def drift_variance(self, rows: Rows) -> np.ndarray | None:
        return self._times(self.values.drift_variance(rows), rows, 2)

    def _times(self, values: Any, rows: Rows, power: int) -> Any:
        if values is not None:
            values *= self.term.multiplier(self.design, rows)[:, None] ** power
        return values
