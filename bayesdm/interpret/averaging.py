"""The average prediction over a set of rows, as one predictor is set to each of some values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from bayesdm.families.links import LogIntensity, Logit
from bayesdm.forest.format import Forest
from bayesdm.forest.staircase import (
    TILE_ROWS,
    Staircase,
    make_staircase,
    row_heights,
    total_heights,
)
from bayesdm.formula.encoding import encode_optional, encode_table
from bayesdm.formula.rows import Rows
from bayesdm.numeric.jit import FAST_MATH, kernel
from bayesdm.posterior.blocks import rows_per_block
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.linear_predictor import LinearPredictor
from bayesdm.posterior.options import Options
from bayesdm.posterior.prediction import check_scale_of, class_coords_of
from bayesdm.support.parallel import core_count, progress, run_threads

# Beyond this, a product of odds could overflow.
_LARGEST_LOG_ODDS = 300


def rows_of(fit: Fit, table: pd.DataFrame | None) -> Rows:
    """The training rows, or those of `table`, all of which must be fit to predict."""
    if table is None:
        return fit.rows
    check_table(table)
    rows = encode_table(fit.design, table)
    require_usable(fit, rows)
    return rows


def weights_of(fit: Fit, table: pd.DataFrame | None) -> np.ndarray:
    """The case weights of `rows_of`. They are 1 if the model or the table has none."""
    if table is None:
        return np.ones(len(fit.rows)) if fit.weights is None else fit.weights
    column = fit.design.weights
    weights = encode_optional(table, column if column in table else None)
    if weights is None:
        return np.ones(len(table))
    if not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
        raise ValueError(
            f"The weights in {column!r} must be 0 or more, not all 0, and not missing. Correct "
            "them, or drop that column to count the rows equally."
        )
    return weights


def check_table(table: pd.DataFrame) -> None:
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"table must be a pandas DataFrame, not {type(table).__name__}.")
    if table.empty:
        raise ValueError("The table is empty. Check the file or the filter that it came from.")


def require_usable(fit: Fit, rows: Rows) -> None:
    if lacking := np.count_nonzero(~fit.design.usable(rows)):
        raise ValueError(
            f"{lacking:,} of the table's {len(rows):,} rows have missing values and cannot be "
            "predicted. Fill them in, or leave them out with table.dropna()."
        )


def sum_blocks(
    work: Callable[[slice], np.ndarray], count: int, size: int, options: Options
) -> np.ndarray:
    """The sum of `work` over blocks of `count` rows: the same on any cores, in bounded memory."""
    blocks = [slice(start, start + size) for start in range(0, count, size)]
    wave = 4 * core_count(options.cores)
    starts = range(0, len(blocks), wave)
    total = np.zeros(())
    with progress("Averaging", len(starts), options.progressbar) as advance:
        for start in starts:
            total = sum(run_threads(work, blocks[start : start + wave], options.cores), total)
            advance()
    return total


@dataclass(frozen=True)
class Averager:
    """Draws of the partial dependence. It holds no fit, so it can go to another process."""

    predictor: LinearPredictor
    forest: Forest | None
    rows: Rows
    weights: np.ndarray
    shape: tuple[int, ...]  # of one row's prediction: (draw,) or (class, draw)
    scale: str
    options: Options

    @classmethod
    def of(cls, fit: Fit, table: pd.DataFrame | None, scale: str) -> Self:
        """Over the training rows, or those of `table`."""
        check_scale_of(fit, scale)
        rows, weights = rows_of(fit, table), weights_of(fit, table)
        shape = (*map(len, class_coords_of(fit, scale).values()), fit.n_draws)
        return cls(fit.linear_predictor, fit.forest, rows, weights, shape, scale, fit.options)

    @property
    def is_additive(self) -> bool:
        """Whether the scale is the one on which trees and terms add up."""
        return self.scale == "link" or self.predictor.link.is_identity

    @property
    def follows_link(self) -> bool:
        """Whether the scale is the link's or the response's, for which there are quicker routes."""
        return self.scale in ("link", "response")

    def holding(self, position: int, value: float) -> Self:
        """The averager for the same rows with one predictor fixed."""
        return replace(self, rows=self.rows.with_predictor(position, value))

    def of_rows(self, index: np.ndarray) -> Self:
        return replace(self, rows=self.rows[index], weights=self.weights[index])

    def mean(self, work: Callable[[slice], np.ndarray], size: int | None = None) -> np.ndarray:
        """The mean over the rows, from `work`, which gives the weighted sum over a block."""
        size = size or rows_per_block(int(np.prod(self.shape)))
        return sum_blocks(work, len(self.rows), size, self.options) / self.weights.sum()

    def is_staircase(self, position: int) -> bool:
        """Whether a predictor is a number that the fit's own trees read, and no other term."""
        column = self.predictor.design.predictors[position]
        terms = self.predictor.reading([column.name])
        is_stepwise = [term.is_stepwise for term in terms] == [True]
        return column.levels is None and is_stepwise and self.forest is not None

    def __call__(self, position: int, values: np.ndarray) -> np.ndarray:
        """(value, [class,] draw): the mean over the rows with the predictor set to each value."""
        if not self.follows_link:
            return self.by_predicting(position, values)
        if self.is_staircase(position):
            grid, points = np.unique(values, return_inverse=True)
            return self.along_steps(position, grid)(points)
        name = self.predictor.design.names[position]
        terms = self.predictor.reading([name])
        # Under other links, the inverse link costs so much that shifting saves nothing.
        is_logistic = isinstance(self.predictor.link, Logit | LogIntensity)
        family = self.predictor.design.family
        can_shift = self.is_additive or (is_logistic and family.expects_its_mean)
        if can_shift and all(term.shifts_all_rows_alike(name) for term in terms):
            return self._by_shifting(position, values)
        if self.is_additive and len(terms) > 1:
            parts = (replace(self, predictor=part) for part in self.predictor.split(terms[1:]))
            return np.add(*(part(position, values) for part in parts))
        return self.by_predicting(position, values)

    def by_predicting(self, position: int, values: np.ndarray) -> np.ndarray:
        """Predict every row at every value. This works for any terms."""
        varying, fixed = self._split(position)

        def block_total(block: slice) -> np.ndarray:
            rows = self.rows[block].with_predictor(position, values[0])
            if not self.follows_link:
                draws = (
                    self.predictor(rows.with_predictor(position, v), self.scale) for v in values
                )
                return np.array([np.tensordot(self.weights[block], each, 1) for each in draws])
            rest = fixed(rows) if fixed.effects else 0
            etas = (varying(rows.with_predictor(position, value)) + rest for value in values)
            return np.array([self._sum_on_scale(eta, block) for eta in etas])

        return self.mean(block_total)

    def _by_shifting(self, position: int, values: np.ndarray) -> np.ndarray:
        """Predict the rows once, where a value adds the same amount to every linear predictor."""
        varying, link = self._split(position)[0], self.predictor.link
        shifts = varying(self.rows[np.zeros(len(values), int)].with_predictor(position, values))
        shifts = shifts - shifts[0].astype(float)
        if not (self.is_additive or np.abs(shifts).max() < _LARGEST_LOG_ODDS):
            return self.by_predicting(position, values)

        def block_total(block: slice) -> np.ndarray:
            base = self.predictor(self.rows[block].with_predictor(position, values[0]))
            if self.is_additive:
                return self._sum_on_scale(base, block) + self.weights[block].sum() * shifts
            log_odds = (base.astype(float) - link(0.5)).clip(-700, 700)
            factors = np.exp(-shifts) * np.ones(self.shape)
            return _total_probability(np.exp(-log_odds), factors, self.weights[block])

        return self.mean(block_total)

    def _split(self, position: int) -> tuple[LinearPredictor, LinearPredictor]:
        """The terms that read a predictor, and the others."""
        return self.predictor.split(self.predictor.reading([self.predictor.design.names[position]]))

    def _sum_on_scale(self, eta: np.ndarray, block: slice) -> np.ndarray:
        values = eta if self.is_additive else self.predictor.mean(eta)
        return np.einsum("i,i...", self.weights[block], values)

    def along_steps(self, position: int, grid: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """For a staircase: a function from points of a sorted grid to (point, [class,] draw)."""
        assert self.forest is not None
        forest, stairs = self.forest, make_staircase(self.forest, position, grid)
        means = self.mean(lambda block: self._step_totals(forest, stairs, block), TILE_ROWS)
        family = self.predictor.design.family
        if family.response_kind != "numeric" and family.link.is_identity:
            means = means.clip(0, 1)  # rises and falls that cancel can leave a rounding error

        def at(points: np.ndarray) -> np.ndarray:
            return means[stairs.steps_at(points)].swapaxes(1, 2).reshape(-1, *self.shape)

        return at

    def _step_totals(self, forest: Forest, stairs: Staircase, block: slice) -> np.ndarray:
        rows = self.rows[block].with_predictor(stairs.position, stairs.grid[0])
        base = np.ascontiguousarray(self.predictor(rows), float)
        base = base.reshape(len(rows), -1, self.shape[-1])
        weights = self.weights[block]
        if self.is_additive and (weights == 1).all():
            return total_heights(forest, stairs, rows.x, base)
        draws, sums = stairs.key[:, None, None] // len(stairs.grid), []
        for heights in row_heights(forest, stairs, rows.x, base):
            own, draws = np.split(draws, [len(heights)])
            if not self.is_additive:
                # A probability needs no more digits, and float32 is several times as fast.
                eta = heights.astype(np.float32) if self.predictor.link.is_bounded else heights
                heights = self.predictor.mean(eta, own)
            sums.append(np.vecdot(heights, weights.astype(heights.dtype)))
        return np.concatenate(sums, dtype=float)


@kernel(fastmath=FAST_MATH)
def _total_probability(
    odds_against: np.ndarray, factors: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """(value, draw): the sum over rows of weight / (1 + odds * factor), with no exponential."""
    totals = np.zeros(factors.shape)
    for row in range(len(weights)):
        odds, weight = odds_against[row], weights[row]
        for value in range(len(factors)):
            total, factor = totals[value], factors[value]
            for draw in range(len(odds)):
                total[draw] += weight / (1 + odds[draw] * factor[draw])
    return totals
