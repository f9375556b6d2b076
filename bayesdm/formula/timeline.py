"""The times at which a term has values, and any row's time in steps from the first."""

import re
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesdm.formula.rows import Rows
from bayesdm.formula.sources import Source, TableSource
from bayesdm.formula.variables import Variables
from bayesdm.numeric.processes import rounded_steps
from bayesdm.support.labels import label_key
from bayesdm.support.times import YEAR, as_times, from_text

# Where times are typically from one to this many units apart, as years are, a step is one unit.
_MOST_UNIT_STEPS = 10
# A number this near to a fitted time, as a share of its size, is that time in float32.
_FLOAT32_ERROR = 1.2e-7
# A time beyond both of these is on another scale, as 2020 is for years that were counted from 1.
_MOST_UNITS_AWAY, _MOST_SPANS_AWAY = 1000, 20


@dataclass(frozen=True)
class Timeline:
    """Dates count as years since 1970."""

    column: str
    times: tuple[float, ...] = ()
    # The length of time for which a correlation or a walk's sd is stated.
    step: float = 1.0
    are_dates: bool = False
    # Whether another term has the column as a predictor, so that analyses may vary it.
    is_predictor: bool = False

    @property
    def steps(self) -> np.ndarray:
        """Of the fitted times."""
        return rounded_steps((np.array(self.times) - self.times[0]) / self.step)

    @property
    def labels(self) -> np.ndarray:
        """The fitted times as numbers, with a date as a year and a fraction."""
        times = np.array(self.times) + (1970 if self.are_dates else 0)
        return times if (times % 1).any() else times.astype(np.int64)

    @property
    def last(self) -> Any:
        """The last fitted time, as a number or a date."""
        if not self.are_dates:
            return self.labels[-1].item()
        return np.datetime64(round(self.times[-1] * YEAR.astype(int)), "s")

    @property
    def step_text(self) -> str:
        return f"{self.step:.3g} {'years' if self.are_dates else f'of {self.column}'}"

    def learn(self, design: Variables, table: pd.DataFrame) -> Self:
        numbers, are_dates = self._read(TableSource(table))
        times = np.unique(numbers)
        gap = float(np.median(np.diff(times))) if len(times) > 1 else 1.0
        return replace(
            self,
            times=tuple(times.tolist()),
            step=1.0 if 0.9 < gap <= _MOST_UNIT_STEPS else gap,
            are_dates=bool(are_dates),
            is_predictor=self.column in design.names,
        )

    def encode(self, source: Source) -> np.ndarray:
        """(row,) in steps, with NaN where a time is missing."""
        numbers, are_dates = self._read(source)
        if are_dates not in (None, self.are_dates):
            fitted, remedy = ("dates", "dates") if self.are_dates else ("numbers", "years or such")
            raise ValueError(
                f"{self.column!r} held {fitted} in the fit, but not in the new data. Convert it to "
                f"{remedy}."
            )
        first, last = self.times[0], self.times[-1]
        farthest = max(_MOST_UNITS_AWAY, _MOST_SPANS_AWAY * (last - first))
        if (is_far := np.abs(numbers - last) > farthest).any():
            raise ValueError(
                f"{self.column!r} ran from {first:g} to {last:g} in the fit, so "
                f"{numbers[is_far][0]:g} seems to be in other units. Convert it, or fit a model "
                "without this term."
            )
        return self._in_steps(numbers)

    def of_rows(self, design: Variables, rows: Rows, encoded: np.ndarray) -> np.ndarray:
        """(row,) in steps: the predictor's values if it is one, or else those that were encoded."""
        if not self.is_predictor:
            return encoded
        position = design.position(self.column)
        values, levels = rows.x[position], design.predictors[position].levels
        if levels is not None:
            # A level keeps only seven digits of a time such as 2020.41667.
            exact = {} if self.are_dates else {label_key(time): time for time in self.times}
            times = [exact.get(label_key(time), time) for time in self._numbers(list(levels))[0]]
            numbers = np.array([*times, np.nan], float)
            values = numbers[np.nan_to_num(values, nan=-1).astype(int)]
        return self._in_steps(values)

    def _in_steps(self, numbers: np.ndarray) -> np.ndarray:
        times = np.array(self.times)
        nearest = times[np.searchsorted((times[1:] + times[:-1]) / 2, numbers)]
        error = np.minimum(_FLOAT32_ERROR * np.abs(nearest), self.step / 100)
        numbers = np.where(np.abs(numbers - nearest) <= error, nearest, numbers)
        return rounded_steps((numbers - times[0]) / self.step)

    def _read(self, source: Source) -> tuple[np.ndarray, bool | None]:
        codes, labels = source.labels(self.column, ())
        numbers, are_dates = self._numbers(labels)
        return np.append(numbers, np.nan)[codes], are_dates if labels else None

    def _numbers(self, labels: list[Any]) -> tuple[np.ndarray, bool]:
        if labels and isinstance(labels[0], pd.Period):
            # A fit keeps periods as their text, so they must be read as that is.
            labels = list(map(str, labels))
            if not re.fullmatch(r"\d{4}(-\d\d-\d\d)?", labels[0]):
                raise ValueError(
                    f"{self.column!r} holds periods such as {labels[0]}, which are neither years "
                    "nor days. Convert them to dates with .dt.to_timestamp()."
                )
        times = as_times(from_text(labels) if labels else np.zeros(0), self.column)
        if times.dtype.kind == "M":
            return (times - np.datetime64("1970-01-01")) / YEAR, True
        if np.isinf(times).any():
            raise ValueError(f"{self.column!r} has infinite values. Correct them.")
        return times.astype(float), False
