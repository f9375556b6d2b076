"""Predictions at the observations of a table that is about to be scored."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from bayesdm.families.bernoulli import LEAST_CHANCE
from bayesdm.families.point_process import PointProcess
from bayesdm.formula.columns import has_unseen_label, require_columns
from bayesdm.formula.design import Design
from bayesdm.formula.encoding import encode_table
from bayesdm.formula.rows import Rows
from bayesdm.posterior.blocks import row_blocks
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.observations import observed, observed_kind
from bayesdm.posterior.observed import Observed
from bayesdm.posterior.spacing import evenly_spaced
from bayesdm.support.parallel import run_threads
from bayesdm.validate.metrics import at_prevalence

# The most training values over which an unknown predictor is averaged.
_MOST_STAND_INS = 64
DRAWS_FOR_TAILS = 100
# The coefficient of variation below which cells count as alike in area.
_MOST_AREA_VARIATION = 0.5


class Predicted(NamedTuple):
    """`mean` and `draws` gain a second axis, of classes, if there are three or more."""

    mean: np.ndarray  # (observation,) over all draws
    draws: np.ndarray  # (observation, kept draw)
    # Under the posterior predictive distribution; NaN unless asked for, and known to the fit.
    log_density: np.ndarray  # (observation,)
    tail_chances: np.ndarray  # (observation, 2): of less than was observed, and of no more

    def at(self, index: np.ndarray) -> "Predicted":
        return Predicted(*(values[index] for values in self))


@dataclass(frozen=True)
class HeldOut:
    """Observations, some of whose predictors the fit may be unable to read.

    A category that the fit never saw is as good as unknown, so such a row gets the average
    prediction over the training rows' categories.
    """

    observed: Observed
    table: pd.DataFrame  # a row for each observation
    unseen: np.ndarray  # (predictor, observation): categories that the training data lacked
    unknown: np.ndarray  # those, and any gaps that are treated alike

    @classmethod
    def of(cls, fit: Fit, table: pd.DataFrame, bridges_gaps: bool = False) -> Self:
        """With `bridges_gaps`, missing values that the fit cannot take are unknown too."""
        found = observed(fit, table, _encode_leniently)
        table = observed_kind(fit).one_row_each(fit, table)
        unknown = unseen = _unseen(fit.design, table)
        if bridges_gaps:
            is_missing = np.isnan(found.rows.x)
            is_vital = np.array([not p.may_be_missing for p in fit.design.predictors], bool)
            unknown = unseen | is_missing & (is_vital[:, None] | is_missing.all(axis=0))
        return cls(found, table, unseen, unknown)

    @classmethod
    def of_training(cls, training: Observed) -> Self:
        nothing = np.zeros(training.rows.x.shape, bool)
        return cls(training, training.fit.table, nothing, nothing)

    @property
    def unseen_rows(self) -> int:
        return int(self.unseen.any(axis=0).sum())

    def imputed(self, rng: np.random.Generator) -> Observed:
        """The observations with values from a random training row in place of unknown ones."""
        rows, training = self.observed.rows, self.observed.fit.rows.x
        stand_ins = training[:, rng.integers(training.shape[1], size=len(rows))]
        return self.observed.with_rows(replace(rows, x=np.where(self.unknown, stand_ins, rows.x)))

    def predict(self, most_draws: int = 0, densities: bool = False) -> Predicted:
        """With up to `most_draws` of the draws, spread evenly."""
        fit, count = self.observed.fit, len(self.observed)
        kept = evenly_spaced(fit.n_draws, most_draws)
        shape = (count, *map(len, fit.class_coords.values()))
        result = Predicted(
            np.zeros(shape),
            np.empty((*shape, len(kept)), np.float32 if fit.link.is_bounded else np.float64),
            np.full(count, -np.inf if densities else np.nan),
            np.full((count, 2), 0 if densities else np.nan, float),
        )

        def fill(index: np.ndarray) -> None:
            # Each kept draw stands for one set of values, so that together they are the mixture.
            turns, reached = (np.arange(len(kept)) + 0.5) / len(kept), 0.0
            for share, block in self._stand_ins(index):
                draws, own = block.mean(), np.flatnonzero(turns >= reached)
                result.mean[index] += share * draws.mean(axis=-1, dtype=float)
                result.draws[index, ..., len(kept) - len(own) :] = draws[..., kept[own]]
                reached += share
                if densities:
                    density = logsumexp(block.log_density(), axis=1) + np.log(share / fit.n_draws)
                    with np.errstate(invalid="ignore"):
                        result.log_density[index] = np.logaddexp(result.log_density[index], density)
                    result.tail_chances[index] += share * self._tail_chances(block)

        run_threads(fill, list(self._blocks()), fit.options.cores)
        return result

    def _blocks(self) -> Iterator[np.ndarray]:
        """Positions of observations that lack the same predictors."""
        is_affected = self.unknown.any(axis=0)
        patterns = np.unique(self.unknown[:, is_affected].T, axis=0)
        alike = [~is_affected, *((pattern == self.unknown.T).all(axis=1) for pattern in patterns)]
        for index in map(np.flatnonzero, alike):
            yield from (index[span] for span in row_blocks(len(index), self.observed.fit.n_draws))

    def _stand_ins(self, index: np.ndarray) -> Iterator[tuple[float, Observed]]:
        """The block under each set of training values of its unknown predictors, and its share."""
        block, positions = self.observed[index], np.flatnonzero(self.unknown[:, index[0]])
        if len(positions) == 0:
            yield 1.0, block
            return
        known = np.nan_to_num(block.fit.rows.x[positions], nan=np.inf)
        values, counts = np.unique(known, axis=1, return_counts=True)
        if len(counts) > _MOST_STAND_INS:
            ranks = (np.arange(_MOST_STAND_INS) + 0.5) / _MOST_STAND_INS * counts.sum()
            chosen, counts = np.unique(counts.cumsum().searchsorted(ranks), return_counts=True)
            values = values[:, chosen]
        for stand_in, count in zip(values.T, counts, strict=True):
            x = block.rows.x.copy()
            x[positions] = np.where(np.isinf(stand_in), np.nan, stand_in)[:, None]
            yield count / counts.sum(), block.with_rows(replace(block.rows, x=x))

    def _tail_chances(self, block: Observed) -> Any:
        if block.fit.design.classes:
            return np.nan
        return np.mean(replace(block, fit=self._thinned).tail_chances(), axis=-1).T

    @cached_property
    def _thinned(self) -> Fit:
        return self.observed.fit.thinned(DRAWS_FOR_TAILS)


def predict_held_out(fit: Fit, table: pd.DataFrame, most_draws: int = 0) -> Predicted:
    """Predictions for a table, which needs no response, with up to `most_draws` of their draws."""
    return HeldOut.of(fit, table.assign(**{fit.design.response: np.nan})).predict(most_draws)


def calibrated(fit: Fit, predicted: np.ndarray) -> np.ndarray:
    """Relative suitability as a probability at the prevalence of the fit's own training table.

    The predictions of any other fit stay as they are.
    """
    if fit.trained_prevalence is None:
        return predicted
    if has_one_record_per_like_cell(fit):
        return _chance_of_being_a_record(fit, predicted)
    return at_prevalence(predicted, fit.trained_prevalence, np.average(fit.y, weights=fit.weights))


def has_one_record_per_like_cell(fit: Fit) -> bool:
    """Where areas differ widely, as a target group's do, suitability cannot say which are full."""
    if not (isinstance(fit.family, PointProcess) and fit.family.one_per_cell):
        return False
    areas = np.asarray(fit.size)[fit.y == 1]
    return bool(areas.std() < _MOST_AREA_VARIATION * areas.mean())


def _chance_of_being_a_record(fit: Fit, suitability: np.ndarray) -> np.ndarray:
    """For a row of a table that has one record in each cell, and samples the cells without any.

    A cell that expects m records has odds exp(m) - 1 of having some. Only where records are sparse
    is that proportional to their intensity.
    """
    areas = np.asarray(fit.size)
    cells_per_point = areas[fit.y == 0].mean() / areas[fit.y == 1].mean()
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / (1 + 1 / (cells_per_point * np.expm1(records_per_cell(fit, suitability))))


def records_per_cell(fit: Fit, suitability: np.ndarray) -> np.ndarray:
    """The number that a point process expects, before one is kept of each cell's."""
    chance = np.asarray(suitability, float).clip(np.finfo(np.float32).tiny, 1 - LEAST_CHANCE)
    return np.asarray(fit.size)[fit.y == 1].mean() * np.exp(fit.link(chance))


def _unseen(design: Design, table: pd.DataFrame) -> np.ndarray:
    unseen = np.zeros((len(design.predictors), len(table)), bool)
    for flags, predictor in zip(unseen, design.predictors, strict=True):
        if predictor.levels is not None and predictor.name in table:
            flags[:] = has_unseen_label(table[predictor.name], predictor.levels)
    return unseen


def _encode_leniently(design: Design, table: pd.DataFrame) -> Rows:
    """The rows, with NaN for unseen categories."""
    require_columns(table, design.needed_columns)
    table = table.copy(deep=False)
    for flags, name in zip(_unseen(design, table), design.names, strict=True):
        if flags.any():
            table[name] = table[name].astype(object).mask(flags)
    return encode_table(design, table)
