"""Which scores suit which response."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from bayesdm.formula.columns import level_positions
from bayesdm.formula.design import Design
from bayesdm.formula.encoding import encode_response
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.observations import observed
from bayesdm.validate import metrics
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
        log_density = cls._of(with_bias, table, 0, whole).predicted.log_density
        return replace(pairs, predicted=pairs.predicted._replace(log_density=log_density))

    @classmethod
    def _of(cls, fit: Fit, table: pd.DataFrame, most_draws: int, whole: Design | None) -> Self:
        held_out = HeldOut.of(fit, with_known_classes(fit, table), bridges_gaps=whole is not None)
        found, design = held_out.observed, fit.design
        # If a row's class is all there is to observe, its mean prediction is also its density.
        is_one_class = design.classes is not None and design.unit is None
        has_density = found.has_density and fit.has_posterior and not is_one_class
        y, predicted = found.observed_mean, held_out.predict(most_draws, has_density)
        if fit.family.is_multiclass:
            y = encode_response(whole or design, table)
            predicted = predicted._replace(mean=_over_classes(whole or design, fit, predicted.mean))
        if is_one_class:
            loss = fit.family.loss(np.nan_to_num(y), calibrated(fit, predicted.mean))
            predicted = predicted._replace(log_density=-loss)
        weights, is_scored = found.weights, found.is_scored
        return cls(fit, held_out.table, y, weights, is_scored, predicted, held_out.unseen_rows)

    def __getitem__(self, kept: np.ndarray) -> Self:
        return replace(
            self,
            table=self.table[kept],
            y=self.y[kept],
            weights=None if self.weights is None else self.weights[kept],
            is_scored=self.is_scored[kept],
            predicted=self.predicted.at(kept),
        )

    @property
    def is_complete(self) -> np.ndarray:
        """Whether each has an observation, a prediction and any weight."""
        mean = self.predicted.mean
        total = self.y + mean.sum(axis=tuple(range(1, mean.ndim)))
        return ~np.isnan(total if self.weights is None else total + self.weights)

    @property
    def probability(self) -> np.ndarray:
        return calibrated(self.fit, self.predicted.mean)

    def average(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weights))


def with_sampling_bias(fit: Fit, table: pd.DataFrame) -> Fit:
    """The fit with its terms for sampling effort, if it has any and the table has their columns."""
    biased = fit.with_options(include_bias=True)
    if biased.design == fit.design or not set(biased.design.needed_columns) <= set(table.columns):
        return fit
    return biased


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
        if not fit.family.is_binary and threshold == "tss":
            return cls(fit, None)
        return cls(fit, choose_threshold(fit, threshold, observed(fit)))

    def __call__(self, pairs: Pairs, predicted: np.ndarray) -> dict[str, np.ndarray]:
        """(draw,) for each score of `predicted` (row, [class,] draw). The first ranks models."""
        y, weights = pairs.y, pairs.weights
        if self.fit.family.is_binary:
            return self._binary(y, predicted, weights)
        if self.fit.family.is_multiclass:
            return {
                "auc": metrics.class_auc(y, predicted, weights),
                "accuracy": metrics.class_accuracy(y, predicted, weights),
                "log_loss": metrics.class_log_loss(y, predicted, weights),
                "brier": metrics.class_brier(y, predicted, weights),
            }
        scores = (metrics.rmse, metrics.mae, metrics.r2, metrics.correlation)
        return {score.__name__: score(y, predicted, weights) for score in scores}

    def of_posterior(self, pairs: Pairs, ci_prob: float) -> dict[str, float]:
        """The scores of the posterior mean, and those that need the whole posterior."""
        of_mean = self(pairs, pairs.predicted.mean[..., None])
        scores = {name: values.item() for name, values in of_mean.items()}
        if self.fit.design.classes is None:
            below, at_most = pairs.predicted.tail_chances.T
            is_inside = (at_most >= (1 - ci_prob) / 2) & (below < (1 + ci_prob) / 2)
            scores["coverage"] = pairs.average(np.where(np.isnan(below), np.nan, is_inside))
        return scores | {"log_score": pairs.average(pairs.predicted.log_density)}

    def _binary(
        self, y: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None
    ) -> dict[str, np.ndarray]:
        draws, probability = np.ascontiguousarray(predicted.T), calibrated(self.fit, predicted)
        by_draw = [self._by_rank(ByClass.of(y, draw, weights)) for draw in draws]
        return {name: np.array([scores[name] for scores in by_draw]) for name in by_draw[0]} | {
            "log_loss": metrics.log_loss(y, probability, weights),
            "brier": metrics.brier(y, probability, weights),
            "correlation": metrics.correlation(y, predicted, weights),
        }

    def _by_rank(self, classes: ByClass) -> dict[str, float]:
        ranked = classes.is_scorable
        sensitivity = classes.sensitivity(self.threshold)
        specificity = classes.specificity(self.threshold)
        return {
            "auc": classes.auc() if ranked else np.nan,
            "tss": sensitivity + specificity - 1,
            "sensitivity": sensitivity,
            "specificity": specificity,
            "max_tss": classes.tss(classes.present.values).max() if ranked else np.nan,
            "boyce": classes.boyce() if ranked else np.nan,
        }
