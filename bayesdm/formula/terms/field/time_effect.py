"""Draws of a field anywhere at any time, given its draws at the knots at the fitted times."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.field.effect import FieldEffect
from bayesdm.formula.terms.term import Effect
from bayesdm.formula.terms.varying import Varying, by_time
from bayesdm.formula.variables import Draws, Variables
from bayesdm.numeric.matern import WAVES
from bayesdm.numeric.processes import Path
from bayesdm.support.streams import Stream

_MOST_REMEMBERED = 32
# The sd, in radians, of a phase that has nothing in common with any other.
_LOST_PHASE = 10.0


@dataclass(frozen=True)
class FieldInTimeEffect(Effect):
    """The process gives the knots' values at a time, and those are interpolated as any field's are.

    The waves that fill in between the knots change too: their phases diffuse, at the rate that
    gives them the process's correlation. Draws are in the order of `space`.
    """

    term: Varying
    design: Variables
    space: FieldEffect
    at_knots: Path
    phases: Path
    _drawn: dict[float, FieldEffect] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, term: Varying, process: str, space: FieldEffect, fit: Draws) -> Self:
        assert term.timeline is not None
        order, stream = np.argsort(space.places), fit.stream(term.label)
        values = np.ascontiguousarray(np.moveaxis(fit.parameter(term.label)[order], 0, -1), "f4")
        rho = fit.parameter(f"{term.label}_rho")[order] if process == "ar1" else None
        innovations = partial(_innovations, space, stream, order) if term.drifts else np.zeros_like
        phases = Path(
            "iid" if process == "iid" else "walk",
            np.zeros(1),
            np.zeros((1, WAVES, len(order))),
            None,
            partial(_normals, stream, order, WAVES),
        )
        at_knots = Path(process, term.timeline.steps, values, rho, innovations)
        return cls(term, fit.design, space, at_knots, phases)

    def __call__(self, rows: Rows) -> np.ndarray:
        return self._at_times(rows, lambda time, own: self._drawn_at(time)(own))

    def expected(self, rows: Rows) -> np.ndarray:
        def at(time: float, own: Rows) -> np.ndarray:
            return replace(self.space, at_knots=self.at_knots.expected(time)[0]).expected(own)

        return self._at_times(rows, at)

    def unseen_variance(self, rows: Rows) -> np.ndarray:
        def at(time: float, own: Rows) -> np.ndarray:
            return self.space.variances(own)[1] * self._prior_variance(time)

        return self._at_times(rows, at)

    def drift_variance(self, rows: Rows) -> np.ndarray:
        def at(time: float, own: Rows) -> np.ndarray | float:
            if time in self.at_knots.times:
                return 0.0
            share = np.broadcast_to(self.at_knots.expected(time)[1], self.space.sd.shape)
            return self.space.variances(own)[0] * share[self.space.places]

        return self._at_times(rows, at)

    def _at_times(self, rows: Rows, at: Callable[[float, Rows], np.ndarray | float]) -> np.ndarray:
        values = np.empty((len(rows), len(self.space.sd)), np.float32)
        for time, index in by_time(self.term.steps(self.design, rows)):
            values[index] = at(time, rows[index])
        return values

    def _prior_variance(self, time: float) -> float:
        return 1 + abs(time) if self.at_knots.process == "walk" else 1.0

    def _drawn_at(self, time: float) -> FieldEffect:
        if (effect := self._drawn.get(time)) is None:
            waves = self.space.waves.copy()
            waves[:, 3] = (waves[:, 3] + self._phase_change(time) / math.tau) % 1
            sd = self.space.sd * math.sqrt(self._prior_variance(time))
            effect = replace(self.space, at_knots=self.at_knots.drawn(time), waves=waves, sd=sd)
            if len(self._drawn) >= _MOST_REMEMBERED:
                self._drawn.clear()
            self._drawn[time] = effect
        return effect

    def _phase_change(self, time: float) -> np.ndarray:
        """(wave, draw) in radians. A change of variance v leaves a correlation of exp(-v / 2)."""
        if self.at_knots.rho is not None:
            return np.sqrt(-2 * np.log(self.at_knots.rho)) * self.phases.drawn(time)
        if self.at_knots.process == "walk":
            return self.phases.drawn(math.copysign(math.log1p(abs(time)), time))
        return _LOST_PHASE * self.phases.drawn(time)


def _normals(stream: Stream, order: np.ndarray, count: int, time: float) -> np.ndarray:
    return stream.normals_at(time, count)[order].T


def _innovations(space: FieldEffect, stream: Stream, order: np.ndarray, time: float) -> np.ndarray:
    # With one to spare or not, the count differs from the phases', and so the numbers do.
    count = space.knots.n + (space.knots.n == WAVES)
    return space.from_prior(_normals(stream, order, count, time)[: space.knots.n])
