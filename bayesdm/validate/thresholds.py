"""The prediction above which a species is taken to be present."""

import numbers

import numpy as np

from bayesdm.formula.encoding import encode_table
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.observed import Observed
from bayesdm.support.parallel import run_threads
from bayesdm.validate.folds import make_folds
from bayesdm.validate.held_out import HeldOut, predict_held_out
from bayesdm.validate.metrics import best_threshold
from bayesdm.validate.refitting import specification_of

type Threshold = float | str

_FOLDS = 5
_RULES = {
    "tss": "the highest TSS on the training data",
    "p10": "the 10th percentile of the training presences",
}


def check_threshold(threshold: Threshold) -> None:
    is_number = isinstance(threshold, numbers.Real) and not isinstance(threshold, bool)
    if not (0 <= float(threshold) <= 1 if is_number else str(threshold) in _RULES):
        raise ValueError(
            f"threshold must be 'tss', 'p10' or a number from 0 to 1; got {threshold!r}."
        )


def choose_threshold(
    fit: Fit, threshold: Threshold = "tss", training: Observed | None = None
) -> float:
    """The number that a rule gives on a fit's training rows.

    It is on the scale of `predict`, or of the means of `training` if that is given.
    """
    if not fit.family.is_binary:
        raise ValueError(
            f"A threshold divides presence from absence, but {fit.design.response!r} was fitted "
            f"with the {fit.family} family. Use a fit of a two-valued response."
        )
    check_threshold(threshold)
    if not isinstance(threshold, str):
        return float(threshold)
    training = training or Observed.of(fit, None, encode_table)
    fitted, scored = _fitted_values(training)[training.is_scored], training[training.is_scored]
    if threshold == "tss":
        return float(best_threshold(scored.y, fitted, scored.weights))
    presences = fitted[scored.y == 1]
    if scored.weights is None:
        tenth = np.quantile(presences, 0.1, method="lower")
    else:
        weights = scored.weights[scored.y == 1]
        tenth = np.quantile(presences, 0.1, method="inverted_cdf", weights=weights)
    # A hair lower, so that rounding cannot leave out the presence that sets it.
    return float(tenth * (1 - 1e-6))


def describe_threshold(fit: Fit, threshold: Threshold) -> str:
    if not isinstance(threshold, str):
        return "given"
    is_held_out = _needs_folds(fit) or "held_out_mean" in fit.idata["training"]
    return _RULES[threshold] + (", from cross-validated predictions" if is_held_out else "")


def _fitted_values(training: Observed) -> np.ndarray:
    stored = training.fit.idata["training"]
    if "held_out_mean" in stored:
        return stored["held_out_mean"].to_numpy()
    if _needs_folds(training.fit):
        return _out_of_fold(training.fit)
    return HeldOut.of_training(training).predict().mean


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
