"""Which scores suit which response."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from bayesdm.formula.columns import level_positions
from bayesdm.formula.design import Design
from bayesdm.formula.encoding import encode_response
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.members import with_odds_times
from bayesdm.posterior.observations import observed
from bayesdm.validate import metrics
from bayesdm.validate.effort import EffortWeights, with_sampling_bias
from bayesdm.validate.held_out import HeldOut, Predicted, calibrated
from bayesdm.validate.metrics import ByClass
from bayesdm.validate.thresholds import Threshold, choose_threshold

LOWER_IS_BETTER = {"log_loss", "brier", "rmse", "mae"}


@dataclass(frozen=True)
class Pairs:
    """Observations, each with its prediction."""

    fit: Fit
    table: pd.DataFrame  # a row for each observation
    y: np.ndarray  # on the scale of the prediction, such as the share of successes
    weights: np.ndarray | None
    is_scored: np.ndarray
    predicted: Predicted
    unseen_rows: int
    # The same as `predicted`, but at each row's own sampling effort.
    recorded: Predicted
    # Of records whose effort the fit can tell: `EffortWeights` at each, and their `level`.
    effort_weights: np.ndarray | None = None
    effort_level: float = 1.0

    @classmethod
    def of(
        cls, fit: Fit, table: pd.DataFrame, most_draws: int = 0, whole: Design | None = None
    ) -> Self:
        """For one fold, `whole` is the design of all the folds, which may have more classes."""
        pairs = cls._of(fit, table, most_draws, whole)
        with_bias = with_sampling_bias(fit, table)
        if with_bias is fit:
            return pairs
        # Where people looked is no part of a prediction, but it is part of how likely a record is.
        pairs = replace(pairs, recorded=cls._of(with_bias, table, most_draws, whole).predicted)
        if (weigh := EffortWeights.of(fit, table)) is None:
            return pairs
        return replace(pairs, effort_weights=weigh(pairs.table, pairs.y), effort_level=weigh.level)

    @classmethod
    def _of(cls, fit: Fit, table: pd.DataFrame, most_draws: int, whole: Design | None) -> Self:
        held_out = HeldOut.of(fit, with_known_classes(fit, table), bridges_gaps=whole is not None)
        found, design = held_out.observed, fit.design
        # If a row's class is all there is to observe, its mean prediction is also its density.
        is_one_class = found.is_one_class
        has_density = found.has_density and fit.has_posterior and not is_one_class
        y, predicted = found.observed_mean, held_out.predict(most_draws, has_density)
        if fit.family.is_multiclass:
            y = encode_response(whole or design, table)
            predicted = predicted._replace(mean=_over_classes(whole or design, fit, predicted.mean))
        if is_one_class:
            loss = fit.family.loss(np.nan_to_num(y), calibrated(fit, predicted.mean))
            predicted = predicted._replace(log_density=-loss)
        weights, is_scored, unseen = found.weights, found.is_scored, held_out.unseen_rows
        return cls(fit, held_out.table, y, weights, is_scored, predicted, unseen, predicted)

    def __getitem__(self, kept: np.ndarray) -> Self:
        return replace(
            self,
            table=self.table[kept],
            y=self.y[kept],
            weights=None if self.weights is None else self.weights[kept],
            is_scored=self.is_scored[kept],
            predicted=self.predicted.at(kept),
            recorded=self.recorded.at(kept),
            effort_weights=None if self.effort_weights is None else self.effort_weights[kept],
        )

    @property
    def is_complete(self) -> np.ndarray:
        """Whether each has an observation, a prediction and any weight."""
        mean = self.recorded.mean
        total = self.y + mean.sum(axis=tuple(range(1, mean.ndim)))
        return ~np.isnan(total if self.weights is None else total + self.weights)

    @property
    def counts(self) -> np.ndarray | None:
        """How much each counts in a score of the predictions."""
        if self.effort_weights is None:
            return self.weights
        return self.effort_weights * (1 if self.weights is None else self.weights)

    @property
    def probability(self) -> np.ndarray:
        return self.calibrated(self.predicted.mean)

    def calibrated(self, predicted: np.ndarray) -> np.ndarray:
        return with_odds_times(calibrated(self.fit, predicted), 1 / self.effort_level)

    def average(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weights))


def with_known_classes(fit: Fit, table: pd.DataFrame) -> pd.DataFrame:
    """The table, with NaN for any of three or more classes that the training folds lacked."""
    name = fit.design.response
    if not (fit.family.is_multiclass and name in table):
        return table
    is_new = np.isnan(level_positions(table[name], fit.design.classes or ()))
    return table.assign(**{name: table[name].astype(object).mask(is_new)})


def _over_classes(design: Design, fit: Fit, predicted: np.ndarray) -> np.ndarray:
    """Predictions in which a class that the training folds lacked has probability 0."""
    classes = design.classes or ()
    widened = np.zeros((len(predicted), len(classes)))
    widened[:, level_positions(fit.design.classes or (), classes).astype(int)] = predicted
    return widened


@dataclass(frozen=True)
class Scorer:
    """Scores one fit's predictions. What it must learn, it learns from the training rows."""

    fit: Fit
    threshold: float | None

    @classmethod
    def of(cls, fit: Fit, threshold: Threshold) -> Self:
        if not fit.family.has_likelihood:
            raise ValueError(
                "This fit is one term of your own PyMC model, so bayesdm cannot predict the "
                "response. Score that model with ArviZ."
            )
        if not fit.family.is_binary and threshold in ("auto", "tss"):
            return cls(fit, None)
        return cls(fit, choose_threshold(fit, threshold, observed(fit)))

    def __call__(self, pairs: Pairs, predicted: np.ndarray) -> dict[str, np.ndarray]:
        """(draw,) for each score of `predicted` (row, [class,] draw)."""
        y, weights = pairs.y, pairs.counts
        if self.fit.family.is_binary:
            return binary_scores(y, predicted, pairs.calibrated(predicted), weights, self.threshold)
        if self.fit.family.is_multiclass:
            return {
                "auc": metrics.class_auc(y, predicted, weights),
                "accuracy": metrics.class_accuracy(y, predicted, weights),
                "log_loss": metrics.class_log_loss(y, predicted, weights),
                "brier": metrics.class_brier(y, predicted, weights),
            }
        scores = (metrics.rmse, metrics.mae, metrics.r2, metrics.correlation)
        bias = np.average(predicted - y[:, None], axis=0, weights=weights)
        return {score.__name__: score(y, predicted, weights) for score in scores} | {"bias": bias}

    def of_posterior(self, pairs: Pairs, ci_prob: float) -> dict[str, float]:
        """The scores of the posterior mean, and those that need the whole posterior."""
        of_mean = self(pairs, pairs.predicted.mean[..., None])
        scores = {name: values.item() for name, values in of_mean.items()}
        if self.fit.design.classes is None:
            scores["coverage"] = pairs.average(_share_inside(pairs.predicted.tail_chances, ci_prob))
        return scores | {"log_score": pairs.average(pairs.recorded.log_density)}


def _share_inside(tail_chances: np.ndarray, ci_prob: float) -> np.ndarray:
    """How much of each observation's probability lies within the central interval.

    A count at an end of the interval is only partly inside (Czado, Gneiting and Held 2009,
    Biometrics 65). Counted whole, it would let intervals that are too narrow pass.
    """
    below, at_most = tail_chances.T
    low, high = (1 - ci_prob) / 2, (1 + ci_prob) / 2
    overlap, mass = at_most.clip(low, high) - below.clip(low, high), at_most - below
    is_inside = ((at_most >= low) & (below < high)).astype(float)
    return np.divide(overlap, mass, out=is_inside, where=mass != 0)


def binary_scores(
    y: np.ndarray,
    predicted: np.ndarray,
    probability: np.ndarray,
    weights: np.ndarray | None,
    threshold: float | None,
) -> dict[str, np.ndarray]:
    """(draw,) for each score of `predicted` (row, draw), which `probability` has calibrated."""
    draws = np.ascontiguousarray(predicted.T)
    by_draw = [_by_rank(ByClass.of(y, draw, weights), threshold) for draw in draws]
    return {name: np.array([scores[name] for scores in by_draw]) for name in by_draw[0]} | {
        "log_loss": metrics.log_loss(y, probability, weights),
        "brier": metrics.brier(y, probability, weights),
        "correlation": metrics.correlation(y, predicted, weights),
    }


def _by_rank(classes: ByClass, threshold: float | None) -> dict[str, float]:
    ranked = classes.is_scorable
    sensitivity, specificity = classes.sensitivity(threshold), classes.specificity(threshold)
    return {
        "auc": classes.auc() if ranked else np.nan,
        "tss": sensitivity + specificity - 1,
        "sensitivity": sensitivity,
        "specificity": specificity,
        "max_tss": classes.tss(classes.present.values).max() if ranked else np.nan,
        "boyce": classes.boyce() if ranked else np.nan,
    }
