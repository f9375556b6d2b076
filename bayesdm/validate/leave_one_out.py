"""What a fit would have predicted for each training observation, had it not seen that one."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_softmax, logsumexp

from bayesdm.formula.design import Design
from bayesdm.models.specification import Specification
from bayesdm.posterior.blocks import row_blocks
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.observations import observed
from bayesdm.posterior.observed import Observed
from bayesdm.posterior.pointwise import is_one_posterior
from bayesdm.posterior.serial import given_the_others
from bayesdm.support.parallel import run_tasks, run_threads
from bayesdm.support.warning import held_warnings
from bayesdm.validate.held_out import HeldOut, calibrated
from bayesdm.validate.refitting import fit_fold, rows_to_refit, run_length, specification_of
from bayesdm.validate.scoring import Pairs, with_known_classes

# Smoothing needs five weights in the tail, which is a fifth of the draws.
_FEWEST_DRAWS = 25
_HIGHEST_K = 0.7
# Log weights that span less than this are safe, whatever the shape of their tail.
_SAFE_SPAN = 0.2
_MOST_CHAINS_IN_A_SHORT_REFIT = 2


class Predictive(NamedTuple):
    """The predictive distribution of each observation, at what was observed."""

    mean: np.ndarray  # (observation, [class])
    log_density: np.ndarray  # (observation,)
    # (observation, 3): of less than was observed, of no more, and of zero. NaN unless asked for.
    chances: np.ndarray


class LeftOut(NamedTuple):
    predictive: Predictive
    pareto_k: np.ndarray  # infinite where importance sampling does not apply
    is_refitted: np.ndarray
    refits: int


def require_density(fit: Fit, analysis: str) -> None:
    fit.require_posterior(analysis)
    if not fit.family.has_likelihood:
        raise ValueError(
            f"{analysis} needs the whole model, and this fit is one term of yours. Use ArviZ on "
            "the trace."
        )
    if not observed(fit).has_density:
        raise ValueError(
            f"{analysis} needs one distribution for an observation, which an ensemble lacks if it "
            "mixes counts with amounts, or a baseline with cover or classes. Choose a member with "
            "component=."
        )


def leave_one_out(
    fit: Fit,
    refits: int,
    with_chances: bool = False,
    most_draws: int | None = None,
    tolerated_share: float = 0.0,
) -> LeftOut:
    """By Pareto-smoothed importance sampling, and by refits where that is unreliable.

    If there are more unreliable observations than `refits`, each refit leaves out several. None is
    made while they are within `tolerated_share` of all. See Vehtari et al. (2024), JMLR 25(72).
    """
    sampled = fit.thinned(most_draws or fit.n_draws)
    found = _training_observations(sampled, fit)
    if _can_reweight(sampled):
        blocks = row_blocks(len(found), sampled.n_draws)
        parts = run_threads(
            lambda b: _reweighted(found[b], with_chances), blocks, fit.options.cores
        )
        *columns, pareto_k = map(np.concatenate, zip(*parts, strict=True))
    else:
        shapes = (tuple(map(len, fit.class_coords.values())), (), (3,))
        columns = [np.full((len(found), *shape), np.nan) for shape in shapes]
        pareto_k = np.full(len(found), np.inf)
    is_unreliable = pareto_k > min(1 - 1 / np.log10(max(sampled.n_draws, 2)), _HIGHEST_K)
    # Every refit for every species would be a fit of its whole community.
    if is_unreliable.mean() <= tolerated_share or fit.is_in_community:
        return LeftOut(Predictive(*columns), pareto_k, np.zeros(len(found), bool), 0)
    rng = np.random.default_rng(fit.random_seed)
    # Dealt in the order of the response, so that every refit keeps most of each class.
    unreliable = rng.permutation(np.flatnonzero(is_unreliable))
    unreliable = unreliable[np.argsort(found.y[unreliable], kind="stable")]
    folds = [np.sort(unreliable[i::refits]) for i in range(min(refits, len(unreliable)))]
    tasks = list(zip(folds, rng.integers(2**63, size=len(folds)).tolist(), strict=True))
    refit, options = _Refit(fit, with_chances, most_draws), fit.options
    results = run_tasks(refit, tasks, options.cores, options.progressbar, "Refitting")
    for fold, result in zip(folds, results, strict=True):
        for column, values in zip(columns, result, strict=True):
            column[fold] = values
    return LeftOut(Predictive(*columns), pareto_k, is_unreliable, len(folds))


def _can_reweight(fit: Fit) -> bool:
    # Every row helped to choose the splits of a single tree, which no weights on its draws undo.
    is_one_tree = Specification.from_dict(fit.specification).is_one_tree
    return is_one_posterior(fit) and not is_one_tree and fit.n_draws >= _FEWEST_DRAWS


def _training_observations(fit: Fit, whole: Fit) -> Observed:
    """Those of `whole`, under the draws of `fit`."""
    if whole.error_time is None:
        return observed(fit)
    return given_the_others(observed(fit, None if fit is whole else whole.table), whole)


def _reweighted(block: Observed, with_chances: bool) -> tuple[np.ndarray, ...]:
    """The fields of `Predictive`, and Pareto's k."""
    log_density = block.log_density()
    powers = block.fit.family.fitting_weights(block.size, block.weights)
    log_likelihood = log_density if powers is None else log_density * powers[:, None]
    log_weights, pareto_k = _smoothed(log_likelihood)
    return *_mixture(block, log_density, log_weights, with_chances), pareto_k


def _smoothed(log_likelihood: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log weights of the draws that take each observation out, and Pareto's k."""
    from arviz_stats.base import array_stats

    is_finite = np.isfinite(log_likelihood).all(axis=1)
    log_likelihood = np.where(is_finite[:, None], log_likelihood, 0).astype(float)
    log_weights = log_softmax(-log_likelihood, axis=1)
    is_even = is_finite & (np.ptp(log_likelihood, axis=1) < _SAFE_SPAN)
    pareto_k = np.where(is_even, 0.0, np.inf)
    for row in np.flatnonzero(is_finite & ~is_even):
        # It fails where the largest weights are tied, so that no tail can be fitted.
        with suppress(ValueError), np.errstate(all="ignore"):
            smoothed, k = array_stats.psislw(log_likelihood[row])
            if np.isfinite(k):
                log_weights[row], pareto_k[row] = smoothed, k
    return log_weights, pareto_k


def _mixture(
    block: Observed, log_density: np.ndarray, log_weights: np.ndarray, with_chances: bool
) -> Predictive:
    def average(draws: np.ndarray) -> np.ndarray:
        return np.einsum("o...d,od->o...", draws, np.exp(log_weights))

    mean, chances = average(block.mean()), np.full((len(block), 3), np.nan)
    if with_chances:
        chances = _chances(block, mean, lambda one: average(one.tail_chances().swapaxes(0, 1)))
    return Predictive(mean, logsumexp(log_density + log_weights, axis=1), chances)


def _chances(
    found: Observed, mean: np.ndarray, tails: Callable[[Observed], np.ndarray]
) -> np.ndarray:
    """`Predictive.chances`. `tails` gives the first two, for these or other responses."""
    fit, zero = found.fit, np.full(len(found), np.nan)
    if fit.design.classes:
        return np.column_stack([_class_tails(calibrated(fit, mean), found.y), zero])
    if found.family.has_zeros or fit.family.needs_size:
        zero = np.diff(tails(replace(found, y=np.zeros(len(found))))).ravel()
    return np.column_stack([tails(found), zero])


def _class_tails(chances: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Any order of the classes gives uniform residuals, so theirs is used."""
    chances = np.column_stack([1 - chances, chances]) if chances.ndim == 1 else chances
    steps = np.arange(chances.shape[1]) - y[:, None]
    return np.column_stack([(chances * is_in).sum(axis=1) for is_in in (steps < 0, steps <= 0)])


def _of_new_rows(fit: Fit, table: pd.DataFrame, whole: Design, with_chances: bool) -> Predictive:
    """Under a refit, which may lack some of the classes and categories of the `whole` design."""
    held_out = HeldOut.of(fit, with_known_classes(fit, table), bridges_gaps=True)
    found = held_out.observed
    if found.is_one_class and not fit.family.is_intensity:
        pairs = Pairs.of(fit, table, whole=whole)
        found, predicted = replace(found, y=pairs.y), pairs.recorded
    else:
        predicted = held_out.predict(densities=True)

    def tails(one: Observed) -> np.ndarray:
        if one is found:
            return predicted.tail_chances
        with np.errstate(
            all="ignore"
        ):  # Only the chances are wanted, and zero may have no density.
            return replace(held_out, observed=one).predict(densities=True).tail_chances

    chances = np.full((len(found), 3), np.nan)
    if with_chances:
        chances = _chances(found, predicted.mean, tails)
    return Predictive(predicted.mean, predicted.log_density, chances)


@dataclass(frozen=True)
class _Refit:
    """Called with some observations and a seed, it fits without those and predicts them."""

    fit: Fit
    with_chances: bool
    most_draws: int | None

    def __call__(self, task: tuple[np.ndarray, int]) -> Predictive:
        (fold, seed), whole, table = task, self.fit, self._table
        is_out = np.isin(self._observation_of_row, fold)
        model, options = specification_of(whole), whole.options.replace(cores=1, progressbar=False)
        try:
            with held_warnings():  # The fit itself has given any that matter.
                fit = fit_fold(model, whole.design, table[~is_out], seed, self._sampling, options)
        except ValueError as error:
            raise ValueError(f"Refitting without {len(fold):,} observations: {error}") from error
        if whole.error_time is not None:
            block = _training_observations(fit, whole)[fold]
            even = np.full((len(fold), fit.n_draws), -np.log(fit.n_draws))
            return _mixture(block, block.log_density(), even, self.with_chances)
        return _of_new_rows(fit, table[is_out], whole.design, self.with_chances)

    @cached_property
    def _table(self) -> pd.DataFrame:
        return rows_to_refit(self.fit)

    @property
    def _observation_of_row(self) -> np.ndarray:
        if len(observed(self.fit)) == len(self._table):
            return np.arange(len(self._table))
        return pd.factorize(self._table[self.fit.design.unit])[0]

    @property
    def _sampling(self) -> dict[str, Any]:
        """As long a run as the fit's own, or as that of an ensemble's members."""
        lengths = run_length(next(part for part in self.fit.simple_fits if part.has_posterior))
        if self.most_draws is not None:
            lengths["draws"] = min(lengths["draws"], -(-self.most_draws // lengths["chains"]))
            # A residual needs few draws, and each further chain would have to be tuned.
            lengths["chains"] = min(lengths["chains"], _MOST_CHAINS_IN_A_SHORT_REFIT)
        return lengths
