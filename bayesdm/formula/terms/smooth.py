"""A smooth curve of one predictor, whose wiggliness is learned."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesdm.families.priors import HalfStudentT
from bayesdm.formula.factors import Factor
from bayesdm.formula.terms.basis import BasisEffect, BasisTerm
from bayesdm.formula.terms.linear import COEFFICIENT_SD
from bayesdm.formula.terms.term import Effect
from bayesdm.formula.variables import Draws, TrainingRows, Variables
from bayesdm.numeric.blocks import Block

KNOTS, FEWEST_KNOTS, MOST_KNOTS = 20, 3, 100


@dataclass(frozen=True)
class Smooth(BasisTerm):
    """`s(x)`, or `s(x, k=knots)`: a natural cubic spline with a penalty on its second derivative.

    It is a straight line plus curves whose coefficients share one learned sd. All average zero
    over the training rows, and go on straight beyond them, or stay level under a log link.
    """

    count: int = KNOTS
    knots: tuple[float, ...] = ()
    # (knot, coefficient): the height of the line and then of each curve.
    heights: tuple[tuple[float, ...], ...] = ()
    # The slope at each end is poorly known, and a log link would turn it into explosive growth.
    has_level_ends: bool = False

    kind = "s"

    @classmethod
    def parse(cls, arguments: Sequence[Factor | float], k: Any = None) -> Self:
        match [*arguments, *([] if k is None else [k])]:
            case [Factor() as factor]:
                return cls((factor,))
            case [Factor() as factor, int(count)] if count in range(FEWEST_KNOTS, MOST_KNOTS + 1):
                return cls((factor,), count)
        raise ValueError(
            f"s() takes one column, and may take from {FEWEST_KNOTS} to {MOST_KNOTS} knots, as in "
            "s(depth) or s(depth, k=30)"
        )

    @property
    def label(self) -> str:
        return f"s({self.factors[0]})"

    def __str__(self) -> str:
        return self.label if self.count == KNOTS else f"s({self.factors[0]}, k={self.count})"

    def learn(self, design: Variables, table: pd.DataFrame, x: np.ndarray) -> Self:
        [values] = self.arguments(design, x)
        distinct = np.unique(values)
        if len(distinct) < FEWEST_KNOTS:
            raise ValueError(
                f"{self} needs {FEWEST_KNOTS} or more different values, and has {len(distinct)}. "
                f"Write {self.factors[0]} instead."
            )
        knots = np.quantile(distinct, np.linspace(0, 1, min(self.count, len(distinct))))
        lines = np.column_stack([np.ones(len(knots)), (knots - values.mean()) / values.std()])
        curves, spline = _curves_of_unit_penalty(knots), _natural_spline(knots, values)
        curves -= lines @ np.linalg.lstsq(spline @ lines, spline @ curves)[0]
        curves /= np.sqrt(np.square(spline @ curves).sum(axis=1).mean())
        heights = np.column_stack([lines[:, 1], curves])
        return replace(
            self,
            knots=tuple(knots.tolist()),
            heights=tuple(map(tuple, heights.tolist())),
            has_level_ends=design.family.link.is_log,
        )

    def basis(self, *values: np.ndarray) -> np.ndarray:
        [x] = values
        if self.has_level_ends:
            x = x.clip(self.knots[0], self.knots[-1])
        return _natural_spline(np.array(self.knots), x) @ np.array(self.heights)

    def blocks(self, training: TrainingRows, scale: float) -> list[Block]:
        basis = self.basis(*self.arguments(training.design, training.rows.x))
        return [
            Block(f"{self.name}_line", basis[:, :1], sd=COEFFICIENT_SD * scale),
            Block(self.name, basis[:, 1:], sd=scale, sd_prior=HalfStudentT(scale)),
        ]

    def effect(self, fit: Draws) -> Effect:
        coefficients = np.hstack([fit.parameter(f"{self.name}_line"), fit.parameter(self.name)])
        return BasisEffect(self, fit.design, coefficients.T)


def _natural_spline(knots: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(value, knot): the spline that is 1 at each knot and 0 at the others."""
    from scipy.interpolate import CubicSpline

    spline = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    inside = values.clip(knots[0], knots[-1])
    return spline(inside) + (values - inside)[:, None] * spline(inside, 1)


def _curves_of_unit_penalty(knots: np.ndarray) -> np.ndarray:
    """(knot, curve): heights such that the integral of f''^2 is the sum of squared coefficients.

    Green and Silverman's Q and R: the second derivatives at inner knots are R^-1 Q' heights.
    """
    gaps = np.diff(knots) / np.ptp(knots)
    q = np.diff(np.diff(np.eye(len(knots)), axis=0) / gaps[:, None], axis=0)
    r = np.diag(gaps[:-1] + gaps[1:]) / 3 + (np.diag(gaps[1:-1], 1) + np.diag(gaps[1:-1], -1)) / 6
    return np.linalg.pinv(q) @ np.linalg.cholesky(r)
