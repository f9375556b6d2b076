"""The prediction above which a species is taken to be present."""

import numbers
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesdm.posterior.fit import Fit
from bayesdm.posterior.members import Members
from bayesdm.posterior.observations import observed
from bayesdm.posterior.observed import Observed
from bayesdm.posterior.spacing import evenly_spaced
from bayesdm.support.parallel import run_threads, stop_if_abandoned
from bayesdm.validate.effort import EffortWeights, is_presence_only, odds
from bayesdm.validate.folds import make_folds
from bayesdm.validate.held_out import HeldOut, calibrated, predict_held_out
from bayesdm.validate.metrics import at_prevalence, best_threshold
from bayesdm.validate.refitting import specification_of

type Threshold = float | str

_FOLDS = 5
_RULES = ("auto", "tss", "p10")
# Of each class. Every draw is held at these rows.
_MOST_ROWS = 10_000
# Keeps rounding from leaving out the row that sets a threshold.
_JUST_BELOW = 1 - 1e-6
# Enough for each member of an ensemble that matters to have a draw.
_DRAWS_TO_COMPARE = 20


def check_threshold(threshold: Threshold) -> None:
    is_number = isinstance(threshold, numbers.Real) and not isinstance(threshold, bool)
    if not (0 <= float(threshold) <= 1 if is_number else str(threshold) in _RULES):
        raise ValueError(
            f"threshold must be 'auto', 'tss', 'p10' or a number from 0 to 1; got {threshold!r}."
        )


def choose_threshold(
    fit: Fit, threshold: Threshold = "auto", training: Observed | None = None
) -> float:
    """The number that a rule gives for the mean prediction at a fit's training rows.

    It is on the scale of `predict`, or of the means of `training` if that is given.
    """
    _check(fit, threshold)
    if not isinstance(threshold, str):
        return float(threshold)
    rule = _ThresholdRule.of(fit, threshold, training)
    held_out = rule.held_out_mean()
    mean = HeldOut.of_training(rule.rows).predict().mean if held_out is None else held_out
    return rule.cut(mean, rule.weights)


def threshold_draws(fit: Fit, threshold: Threshold) -> np.ndarray:
    """(draw,): the threshold that goes with each draw of `predict`.

    A rule is applied to that draw's own predictions, under a Bayesian bootstrap of the training
    rows (Rubin 1981, Annals of Statistics 9). A number is on the response's scale, in any family.
    """
    if not (isinstance(threshold, str) or fit.design.classes):
        if not np.isfinite(threshold):
            raise ValueError(
                f"threshold must be a value that the response can take; got {threshold!r}."
            )
        return np.full(fit.n_draws, float(threshold))
    if not (isinstance(threshold, str) and fit.has_posterior):
        return np.full(fit.n_draws, choose_threshold(fit, threshold))
    _check(fit, threshold)
    rule = _ThresholdRule.of(fit, threshold)
    kept, weights = _stratified_sample(rule.rows.y, rule.weights)
    if (held_out := rule.held_out_mean()) is None:
        draws = HeldOut.of_training(rule.rows[kept]).predict(fit.n_draws).draws.T
        if rule.is_by_area:
            # A baseline's borrowed spread may reach 1, where one row's odds outweigh all the rest.
            draws = np.where(_is_borrowed(fit)[:, None], draws.mean(axis=0), draws)
    else:
        draws = np.broadcast_to(held_out[kept], (fit.n_draws, len(kept)))
    rule, cuts = replace(rule, rows=rule.rows[kept]), np.empty(fit.n_draws)
    # A stream of its own, since the seed itself also draws the intercepts of new groups.
    [rng] = np.random.default_rng(fit.random_seed).spawn(1)
    for position, draw in enumerate(draws):
        stop_if_abandoned()
        cuts[position] = rule.cut(draw.astype(float), weights * rng.exponential(size=len(kept)))
    return cuts


def describe_threshold(fit: Fit, threshold: Threshold, training: Observed | None = None) -> str:
    return (
        _ThresholdRule.of(fit, threshold, training).description
        if isinstance(threshold, str)
        else "given"
    )


def _check(fit: Fit, threshold: Threshold) -> None:
    if not fit.family.is_binary:
        raise ValueError(
            f"A threshold divides presence from absence, but {fit.design.response!r} was fitted "
            f"with the {fit.family} family. Use a fit of a two-valued response."
        )
    check_threshold(threshold)


@dataclass(frozen=True)
class _ThresholdRule:
    """A rule, and the training rows that it is applied to."""

    name: str
    rows: Observed
    is_scored: np.ndarray  # which of all the training rows those are
    # Whether presences are counted as the fit expects them, and not as they were recorded.
    is_expected: bool
    # Whether the odds of a prediction say how many are expected in a unit of area.
    is_by_area: bool
    # Whether the rows tell what share of sites is occupied.
    knows_prevalence: bool

    @classmethod
    def of(cls, fit: Fit, name: str, training: Observed | None = None) -> Self:
        if training is None:
            found = observed(fit)
            training = Observed(fit, found.rows, found.y, found.size, found.weights)
        is_distorted = fit.has_posterior and _records_distort(training)
        is_expected = is_distorted or (fit.has_posterior and name == "auto")
        is_relative, is_scored = is_presence_only(fit.design, fit.table), training.is_scored
        is_by_area = is_expected and is_relative and _point_process_in(fit) is not None
        return cls(name, training[is_scored], is_scored, is_expected, is_by_area, not is_relative)

    @property
    def weights(self) -> np.ndarray:
        rows, fit = self.rows, self.rows.fit
        if self.is_by_area and (process := _point_process_in(fit)):
            return rows.counts * np.asarray(process.size)[self.is_scored]
        weigh = EffortWeights.of(fit, fit.table)
        return rows.counts * (weigh(fit.table, fit.y)[self.is_scored] if weigh else 1)

    @property
    def description(self) -> str:
        if self.name == "p10":
            whose = "presences that the fit expects" if self.is_expected else "training presences"
            text = f"the 10th percentile of the {whose}"
        else:
            where = "that the fit expects" if self.is_expected else "on the training data"
            text = f"the highest TSS {where}"
        if self.name == "auto" and self.knows_prevalence:
            text += ", in a range no smaller than the share of sites occupied"
        fit = self.rows.fit
        if not self.is_expected and ("held_out_mean" in fit.idata["training"] or _needs_folds(fit)):
            text += ", from cross-validated predictions"
        return text

    def held_out_mean(self) -> np.ndarray | None:
        """For a fit whose own values at its training presences would flatter it."""
        fit = self.rows.fit
        if self.is_expected:
            return None
        if "held_out_mean" in fit.idata["training"]:
            return fit.idata["training"]["held_out_mean"].to_numpy()[self.is_scored]
        return _out_of_fold(fit)[self.is_scored] if _needs_folds(fit) else None

    def cut(self, predicted: np.ndarray, weights: np.ndarray) -> float:
        present = self._presences(predicted)
        if self.name == "p10":
            return _quantile(predicted, 0.1, weights * present)
        prevalence = float(np.average(present, weights=weights))
        if self.is_expected:
            # A row raises the expected TSS if it has more than the average of the presences.
            cut = self._prediction_of(prevalence) * _JUST_BELOW
        else:
            cut = float(best_threshold(self.rows.y, predicted, weights))
        # TSS leaves out about half of the sites even where a species is nearly everywhere.
        has_floor = self.name == "auto" and self.knows_prevalence
        if has_floor and np.average(predicted >= cut, weights=weights) < prevalence:
            return _quantile(predicted, 1 - prevalence, weights)
        return cut

    def _presences(self, predicted: np.ndarray) -> np.ndarray:
        if not self.is_expected:
            return self.rows.y
        return odds(predicted) if self.is_by_area else calibrated(self.rows.fit, predicted)

    def _prediction_of(self, presences: float) -> float:
        fit = self.rows.fit
        if self.is_by_area:
            return presences / (1 + presences)
        if fit.trained_prevalence is None:
            return presences
        actual = np.average(fit.y, weights=fit.weights)
        return float(at_prevalence(np.array(presences), actual, fit.trained_prevalence))


def _point_process_in(fit: Fit) -> Fit | None:
    """The fit itself, or a member on whose scale an ensemble's odds are."""
    return next((f for f in fit.simple_fits if f.family.is_intensity and f.has_posterior), None)


def _is_borrowed(fit: Fit) -> np.ndarray:
    """(draw,): whether it is from a member of an ensemble that has only a single estimate."""
    for members in fit.design.terms_of(Members):
        is_single = [not fit.component(name).has_posterior for name in members.names]
        return np.array(is_single)[fit.parameter("member")]
    return np.zeros(fit.n_draws, bool)


def _records_distort(training: Observed) -> bool:
    """Whether what was recorded is not what is predicted, for uneven effort or missed presences."""
    few, is_scored = training.fit.thinned(_DRAWS_TO_COMPARE), training.is_scored
    predicted = replace(training, fit=few)[is_scored].mean()
    recorded = observed(few.with_options(include_bias=True))[is_scored].mean()
    return not np.allclose(predicted, recorded, equal_nan=True)


def _quantile(values: np.ndarray, share: float, weights: np.ndarray) -> float:
    counts = weights > 0
    found = np.quantile(values[counts], share, method="inverted_cdf", weights=weights[counts])
    return float(found * _JUST_BELOW)


def _stratified_sample(y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some rows of each class, and weights that make up for the others."""
    classes = [np.flatnonzero(y == value) for value in (0, 1)]
    kept = np.concatenate([rows[evenly_spaced(len(rows), _MOST_ROWS)] for rows in classes])
    factors = np.maximum([len(rows) / _MOST_ROWS for rows in classes], 1)
    return kept, weights[kept] * factors[y[kept].astype(int)]


def _needs_folds(fit: Fit) -> bool:
    """A forest memorises its presences, so its fitted values would set a threshold far too high."""
    rarer = int(np.bincount(fit.y.astype(int)).min())
    return not fit.has_posterior and rarer > 1 and specification_of(fit).recalls_its_rows


def _out_of_fold(fit: Fit) -> np.ndarray:
    """Each training row's prediction from a small forest that did not see it."""
    model, table = specification_of(fit).with_fewer_averaged_trees(), fit.table
    folds = make_folds(table, "random", min(_FOLDS, len(table)), fit.design.response)
    predicted = np.empty(len(table))

    def fill(fold: int) -> None:
        without = Fit(model.refit(table[folds != fold], fold))
        predicted[folds == fold] = predict_held_out(without, table[folds == fold]).mean

    run_threads(fill, np.unique(folds).tolist(), fit.options.cores)
    return predicted
