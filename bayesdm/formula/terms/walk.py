"""A level or a coefficient that changes with time as a random walk."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from bayesdm.families.priors import HalfStudentT
from bayesdm.formula.factors import Factor, quoted
from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.linear import COEFFICIENT_SD, LinearTerm
from bayesdm.formula.terms.term import Effect, Term
from bayesdm.formula.terms.varying import Varying, by_time
from bayesdm.formula.timeline import Timeline
from bayesdm.formula.variables import Draws, TrainingRows, Variables
from bayesdm.numeric.blocks import Block
from bayesdm.numeric.processes import Path, chain_root
from bayesdm.support.streams import Stream

# In typical effects. A walk starts all but at zero if another term gives its start.
_START_SD, _FREE_LEVEL_SD = 0.1, 10
# The scale of the prior on the sd of one step, in typical effects.
_STEP_SD = 0.5


@dataclass(frozen=True)
class Walk(Varying):
    """`walk(year)`, or `walk(year, slope=x)`. Its variance grows in proportion to the gap."""

    # Whether the formula has an intercept, or this slope, from which the walk can start.
    has_start: bool = False

    kind = "walk"
    role = "walk"
    records = (Timeline,)

    @classmethod
    def parse(cls, arguments: Sequence[Factor | float], slope: Any = None) -> Self:
        if len(arguments) != 1:
            raise ValueError("walk() takes a time, as in walk(year) or walk(year, slope=depth)")
        return cls(**cls.parse_time_and_slope(arguments[0], slope))

    @property
    def columns(self) -> tuple[str, ...]:
        return self.time_columns

    def __str__(self) -> str:
        return f"walk({quoted(self.columns[0])}{f', slope={self.slope}' if self.slope else ''})"

    def beside(self, terms: Sequence[Term], rows: Rows) -> Self:
        lines = [term for term in terms if isinstance(term, LinearTerm)]
        if self.slope:
            return replace(self, has_start=any((self.slope,) in term.products for term in lines))
        return replace(self, has_start=all(term.has_intercept for term in lines))

    def _first_sd(self, training: TrainingRows, scale: float) -> float:
        if self.has_start:
            return _START_SD * scale
        if self.slope:
            return COEFFICIENT_SD * scale
        is_measured = training.design.family.link.is_identity
        return _FREE_LEVEL_SD * (scale + is_measured * abs(float(training.net_response.mean())))

    def blocks(self, training: TrainingRows, scale: float) -> list[Block]:
        assert self.timeline is not None
        design, rows = training.design, training.rows
        entries = self.multiplier(design, rows), self.time_positions(design, rows)
        scale = self.value_scale(design, rows, scale)
        shape = len(rows), len(self.timeline.times)
        block = WalkBlock(
            self.label,
            sparse.csr_array((*entries, np.arange(len(rows) + 1)), shape),
            sd=_STEP_SD * scale,
            sd_prior=HalfStudentT(_STEP_SD * scale),
            dim=f"{self.label}_time",
            labels=self.timeline.labels.tolist(),
            timeline=self.timeline,
            first_sd=self._first_sd(training, scale),
        )
        return [block]

    def effect(self, fit: Draws) -> Effect:
        assert self.timeline is not None
        sd = fit.parameter(f"{self.label}_sd")
        noise = partial(_normals, fit.stream(self.label), sd * self.drifts)
        path = Path("walk", self.timeline.steps, fit.parameter(self.label).T, None, noise)
        return self.with_slope(fit.design, WalkEffect(self, fit.design, path, sd))


@dataclass(frozen=True, eq=False, kw_only=True)
class WalkBlock(Block):
    timeline: Timeline
    first_sd: float

    @property
    def priors(self) -> dict[str, str]:
        walk = (
            f"a random walk from Normal(0, {self.first_sd:.3g}), with steps of "
            f"Normal(0, {self.name}_sd) for each {self.timeline.step_text}"
        )
        return super().priors | {self.name: walk}

    @property
    def neighbours(self) -> np.ndarray:
        return (np.arange(self.size)[:, None] - [0, 1]).clip(0)

    def precision_root(self, hyperparameters: np.ndarray) -> np.ndarray:
        root = chain_root("walk", self.timeline.steps) / hyperparameters[0]
        root[0, 0] = 1 / self.first_sd
        return root


@dataclass(frozen=True)
class WalkEffect(Effect):
    term: Walk
    design: Variables
    path: Path
    sd: np.ndarray = field(repr=False)

    def __call__(self, rows: Rows) -> np.ndarray:
        return self._at_times(rows, self.path.drawn)

    def expected(self, rows: Rows) -> np.ndarray:
        return self._at_times(rows, lambda time: self.path.expected(time)[0])

    def drift_variance(self, rows: Rows) -> np.ndarray:
        return self._at_times(rows, lambda time: self.path.expected(time)[1] * self.sd**2)

    def _at_times(self, rows: Rows, draws_at: Any) -> np.ndarray:
        values = np.empty((len(rows), len(self.sd)))
        for time, index in by_time(self.term.steps(self.design, rows)):
            values[index] = draws_at(time)
        return values


def _normals(stream: Stream, sd: np.ndarray, time: float) -> np.ndarray:
    return sd * stream.normals_at(time)
