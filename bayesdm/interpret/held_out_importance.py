"""Permutation importance on rows that the model was fitted without."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesdm.formula.design import Design
from bayesdm.interpret.permutation import Shuffler, loss_increases
from bayesdm.models.community.specification import Community
from bayesdm.models.specification import Specification
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.observed import Observed
from bayesdm.posterior.options import Options
from bayesdm.posterior.species.effects import once
from bayesdm.support.parallel import run_tasks
from bayesdm.support.warning import held_warnings
from bayesdm.validate import refitting
from bayesdm.validate.communities import FittedSpecies, FoldFits, StoredCommunity, fit_without_folds
from bayesdm.validate.effort import with_sampling_bias
from bayesdm.validate.folding import planned_folds
from bayesdm.validate.folds import Folds
from bayesdm.validate.held_out import HeldOut
from bayesdm.validate.scoring import with_known_classes

FOLDS = 5
# Across small blocks, any smooth layer can stand in for the place, and so for what a model misses.
_BLOCKS_PER_FOLD = 3
# Each fold has one chain. The luck of the rows far outweighs that of the five chains together.
MOST_DRAWS = 50
# Fewer draws are repeated up to about this many, each time with another sampling error.
_DRAWS_FOR_AN_INTERVAL = 200
# A chance pattern that two folds share is learnt from each and rewarded in the other. So it counts
# twice, and the variance for a useless predictor is twice that of independent rows.
_VARIANCE_FOR_SHARED_ROWS = 2


class HeldOutImportance(NamedTuple):
    draws: np.ndarray  # (predictor, draw)
    sample_coords: dict[str, np.ndarray]
    description: str


def held_out_importance(fit: Fit, shuffles: int) -> HeldOutImportance:
    """The rise in the mean loss, in draws that carry the luck of the rows as well."""
    table, rng = refitting.rows_to_refit(fit), np.random.default_rng(fit.random_seed)
    model = refitting.specification_of(fit).with_fewer_averaged_trees()
    sampling = refitting.run_length(fit)
    sampling |= {"chains": 1, "draws": min(fit.n_draws, MOST_DRAWS)}
    try:
        options, cores = fit.options.replace(cores=1, progressbar=False), fit.options.cores
        if isinstance(model, Community):
            # On one thread, the species share the preparation of each fold's factors.
            (model, folds), cores = _in_community(fit, model, sampling), 1
        else:
            folds = _folds(fit, table, rng)
        trial = _Refitter(
            model, fit.design, fit.predictor_names, table, folds, sampling, options, shuffles
        )
        tasks = list(enumerate(rng.spawn(folds.number)))
        results = run_tasks(trial, tasks, cores, fit.options.progressbar)
    except ValueError as error:
        raise ValueError(
            f"Importance is measured on held-out folds, and these rows gave none. {error} To "
            "measure it on other rows without refitting, pass table=."
        ) from error
    parts = [part for part in results if part is not None]
    weights = np.concatenate([part.weights for part in parts])
    draws = np.sum([part.by_draw for part in parts], axis=0) / weights.sum()
    draws = draws.repeat(max(_DRAWS_FOR_AN_INTERVAL // draws.shape[1], 1), axis=1)
    coords = {"chain": np.arange(1), "draw": np.arange(draws.shape[1])}
    rises = np.concatenate([part.by_observation for part in parts])
    clusters = folds.cluster[np.concatenate([part.rows for part in parts])]
    errors = _sampling_errors(rises, weights, clusters, draws.shape[1], rng)
    if not fit.has_posterior:
        # With no draws to show how the fit itself might differ, that is taken to matter as much.
        errors *= np.sqrt(2)
    length = f", each refitted by 1 chain of {sampling['draws']} draws" if fit.has_posterior else ""
    return HeldOutImportance(draws + errors, coords, folds.description + length)


def _in_community(
    fit: Fit, model: Community, sampling: Mapping[str, Any]
) -> tuple[Specification, Folds]:
    """One species' fits without each fold of the sites, and the folds of its own rows."""
    stored, position = StoredCommunity.of(fit), fit.idata.attrs["position_in_community"]
    is_sought = ~np.isnan(stored.responses[position])

    def refit() -> tuple[Folds, FoldFits]:
        folds = _folds(fit, stored.rows, np.random.default_rng(fit.random_seed))
        table, levels, rows = stored.for_fitting()
        of_row = folds.of_row[rows]
        return folds, fit_without_folds(model, table, levels, of_row, sampling, fit.options)

    folds, fits = once(fit, "folds", refit)
    own = Folds(folds.of_row[is_sought], folds.description, folds.cluster[is_sought])
    return FittedSpecies.of(model, fits, stored.names[position], own.of_row), own


def _folds(fit: Fit, table: pd.DataFrame, rng: np.random.Generator) -> Folds:
    """Rows that resemble each other go together, or a predictor could stand in for their place."""
    count = min(FOLDS, len(fit.y))
    if fit.error_time is not None:
        return planned_folds(table, fit.design, "time", count, fit.error_time, None, rng)
    if column := _group_of_a_predictor(fit, table):
        return planned_folds(table, fit.design, "group", count, column, None, rng)
    try:
        return planned_folds(table, fit.design, "auto", count, None, None, rng, _BLOCKS_PER_FOLD)
    except ValueError:  # The rows lie in too few places, or some lack coordinates.
        return planned_folds(table, fit.design, "random", count, None, None, rng)


def _group_of_a_predictor(fit: Fit, table: pd.DataFrame) -> str | None:
    """A column of many groups, within each of which some predictor is constant."""
    for column in fit.whole_design.group_columns:
        others = [name for name in fit.predictor_names if name != column]
        if column in fit.table and others:
            values = fit.table.groupby(column, observed=True)[others].nunique()
            if len(values) >= 2 * FOLDS and (values <= 1).all().any():
                return column
    return None


class _FoldScores(NamedTuple):
    """One fold."""

    rows: np.ndarray
    weights: np.ndarray
    by_draw: np.ndarray
    by_observation: np.ndarray


@dataclass(frozen=True)
class _Refitter:
    model: Specification
    design: Design
    names: list[str]
    table: pd.DataFrame
    folds: Folds
    sampling: Mapping[str, Any]
    options: Options
    shuffles: int

    def __call__(self, task: tuple[int, np.random.Generator]) -> _FoldScores | None:
        fold, rng = task
        is_held = self.folds.of_row == fold
        training, held = self.table[~is_held], self.table[is_held]
        if not isinstance(self.model, FittedSpecies):
            with held_warnings():  # The fit to all the rows has given them already.
                fit = refitting.fit_fold(
                    self.model, self.design, training, rng, self.sampling, self.options
                )
        elif fold in self.model.fits and is_held.any():
            fit = Fit(self.model.fits[fold], self.options)
        else:
            return None
        rows, found = scorable_fold(fit, held, rng)
        if len(found) == 0:
            return None
        found = _clamped(found)
        # A fold may span little of a predictor's range, so the donors are the training rows.
        shuffler = Shuffler.of(found.fit, self.names, fit.rows, len(found), self.shuffles, rng)
        return _FoldScores(rows, found.counts, *loss_increases(found, shuffler))


def _clamped(found: Observed) -> Observed:
    """Donors lie in the training range, so a shuffle would otherwise cure a wild extrapolation."""
    low, high = np.array([(p.low, p.high) for p in found.fit.design.predictors]).T[..., None]
    return found.with_rows(replace(found.rows, x=found.rows.x.clip(low, high)))


def scorable_fold(
    fit: Fit, table: pd.DataFrame, rng: np.random.Generator
) -> tuple[np.ndarray, Observed]:
    """The labels of the held-out observations that have a loss, and those observations."""
    fit = with_sampling_bias(fit, table)
    held_out = HeldOut.of(fit, with_known_classes(fit, table), bridges_gaps=True)
    found = held_out.imputed(rng)
    kept = found.is_scored & ~np.isnan(found.y) & fit.design.usable(found.rows)
    return held_out.table.index.to_numpy()[kept], found[kept]


def _sampling_errors(
    rises: np.ndarray,
    weights: np.ndarray,
    clusters: np.ndarray,
    draws: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """(predictor, draw): how far the mean rise might be off, had other clusters been sampled."""
    residuals = rises - weights[:, None] * rises.sum(axis=0) / weights.sum()
    totals = pd.DataFrame(residuals).groupby(clusters).sum().to_numpy() / weights.sum()
    degrees = max(len(totals) - 1, 1)
    variance = _VARIANCE_FOR_SHARED_ROWS * np.square(totals).sum(axis=0) * len(totals) / degrees
    # Quantiles average zero, so they leave the estimate where it is.
    quantiles = special.stdtrit(degrees, (np.arange(draws) + 0.5) / draws)
    return np.array([np.sqrt(each) * rng.permutation(quantiles) for each in variance])
