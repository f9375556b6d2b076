"""Scores of predictions against observations, in plain NumPy.

`y` is (row,), with 1 for a presence. `predicted` is (row,), which gives one number, or (row, draw),
which gives one for each draw. The `class_` scores take (row, class) or (row, class, draw), and `y`
is then each row's class. A score that the data do not define, such as AUC without absences, is NaN.
`weights` (row,) are case weights: a row of weight 2 counts as two rows.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from bayesdm.families import bernoulli
from bayesdm.posterior.members import with_odds_times

_BOYCE_WINDOWS, _BOYCE_WIDTH = 101, 0.1

type Weights = np.ndarray | None


class Sorted(NamedTuple):
    """Predictions in increasing order, and the weight of the first 0, 1, 2... of them."""

    values: np.ndarray
    reached: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, weights: Weights) -> "Sorted":
        if weights is None:
            return cls(np.sort(values), np.arange(len(values) + 1))
        order = np.argsort(values)
        return cls(values[order], np.append(0, weights[order].cumsum()))

    def weight_below(self, threshold: Any, side: Literal["left", "right"] = "left") -> Any:
        """With `side="right"`, values at the threshold count too."""
        return self.reached[self.values.searchsorted(threshold, side)]

    def share_below(self, threshold: Any) -> Any:
        return self.weight_below(threshold) / (self.reached[-1] or np.nan)


class ByClass(NamedTuple):
    """One set of predictions, sorted within each observed class."""

    absent: Sorted
    present: Sorted

    @classmethod
    def of(cls, y: np.ndarray, predicted: np.ndarray, weights: Weights = None) -> "ByClass":
        classes = (y == 0, y == 1)
        return cls(
            *(Sorted.of(predicted[c], None if weights is None else weights[c]) for c in classes)
        )

    @property
    def is_scorable(self) -> bool:
        # NaN sorts last.
        return all(len(values) and not np.isnan(values[-1]) for values, _ in self)

    def sensitivity(self, threshold: Any) -> Any:
        """The share of presences at or above the threshold."""
        return 1 - self.present.share_below(threshold)

    def specificity(self, threshold: Any) -> Any:
        """The share of absences below the threshold."""
        return self.absent.share_below(threshold)

    def tss(self, threshold: Any) -> Any:
        """The true skill statistic (Allouche et al. 2006, Journal of Applied Ecology 43)."""
        return self.sensitivity(threshold) + self.specificity(threshold) - 1

    def auc(self) -> float:
        """The chance that a presence outranks an absence; a tie counts as half."""
        absent, present = self
        below = absent.weight_below(present.values)
        tied_or_below = absent.weight_below(present.values, "right")
        pairs = present.reached[-1] * absent.reached[-1]
        return (below + tied_or_below) @ np.diff(present.reached) / (2 * pairs)

    def best_threshold(self) -> float:
        """The lowest threshold with the highest TSS.

        It lies midway between two predictions, so that rounding cannot move a row across it.
        """
        lowest_inside = self.present.values[self.tss(self.present.values).round(12).argmax()]
        outside = [v[count - 1] for v, _ in self if (count := v.searchsorted(lowest_inside))]
        return (float(lowest_inside) + float(max(outside, default=lowest_inside))) / 2

    def boyce(self) -> float:
        """The continuous Boyce index (Hirzel et al. 2006, Ecological Modelling 199).

        The rank correlation between suitability and the presences' share of the rows, in moving
        windows. Empty windows are skipped, as are those that repeat the share of the one before.
        """
        low, high = float(min(v[0] for v, _ in self)), float(max(v[-1] for v, _ in self))
        width = _BOYCE_WIDTH * (high - low)
        starts = np.linspace(low, high - width, _BOYCE_WINDOWS)
        # Rounding must not cost the last window the best rows.
        ends = np.append(starts[:-1] + width, np.inf)
        absent, present = (c.weight_below(ends, "right") - c.weight_below(starts) for c in self)
        rows = absent + present
        share = (present[rows > 0] / rows[rows > 0]).round(12)
        share = share[np.diff(share, prepend=-1) != 0]
        ordered = np.sort(share)
        ranks = ordered.searchsorted(share) + ordered.searchsorted(share, "right")
        order, ranks = np.arange(len(share)) - (len(share) - 1) / 2, ranks - ranks.mean()
        return order @ ranks / (np.sqrt((order @ order) * (ranks @ ranks)) or np.nan)


def rank_score(
    score: Callable[[ByClass], float], y: np.ndarray, predicted: np.ndarray, weights: Weights = None
) -> Any:
    """A method of `ByClass`, applied to the predictions or to each draw of them."""
    draws = np.ascontiguousarray(predicted.reshape(len(y), -1).T)
    classes = (ByClass.of(y, draw, weights) for draw in draws)
    scores = [score(draw) if draw.is_scorable else np.nan for draw in classes]
    return np.reshape(scores, predicted.shape[1:])[()]


def auc(y: np.ndarray, predicted: np.ndarray, weights: Weights = None) -> Any:
    """The area under the ROC curve."""
    return rank_score(ByClass.auc, y, predicted, weights)


def best_threshold(y: np.ndarray, predicted: np.ndarray, weights: Weights = None) -> Any:
    """The threshold that maximises the true skill statistic."""
    return rank_score(ByClass.best_threshold, y, predicted, weights)


def log_loss(y: np.ndarray, predicted: np.ndarray, weights: Weights = None) -> Any:
    """Minus the mean log of the probability given to what was observed."""
    return _mean(bernoulli.log_loss(_as_column(y, predicted), predicted), weights)


def brier(y: np.ndarray, predicted: np.ndarray, weights: Weights = None) -> Any:
    """The mean squared error, which for probabilities is the Brier score."""
    return _mean(np.square(predicted - _as_column(y, predicted)), weights)


def rmse(y: np.ndarray, predicted: np.ndarray, weights: Weights = None) -> Any:
    """The root of the mean squared error."""
    return np.sqrt(brier(y, predicted, weights))


def mae(y: np.ndarray, predicted: np.ndarray, weights: Weights = None) -> Any:
    """The mean absolute error."""
    return _mean(np.abs(predicted - _as_column(y, predicted)), weights)


def r2(y: np.ndarray, predicted: np.ndarray, weights: Weights = None) -> Any:
    """One less the squared error as a share of the variance; negative if the mean does better."""
    variance = _mean(np.square(y - _mean(y, weights)), weights) if np.ptp(y) else np.nan
    return 1 - brier(y, predicted, weights) / variance


def correlation(y: np.ndarray, predicted: np.ndarray, weights: Weights = None) -> Any:
    """Pearson's correlation, which for presences is the point-biserial one."""
    observed, centred = (a - _mean(a, weights) for a in (_as_column(y, predicted), predicted))
    spread = np.sqrt(_mean(observed**2, weights) * _mean(centred**2, weights))
    varies = (np.ptp(predicted, axis=0) > 0) & (np.ptp(y) > 0)
    return (_mean(observed * centred, weights) / np.where(varies, spread, np.nan))[()]


def class_accuracy(y: np.ndarray, predicted: np.ndarray, weights: Weights = None) -> Any:
    """The share of rows whose most probable class is the observed one."""
    chosen = predicted.argmax(axis=1)
    return _mean(chosen == _as_column(y, chosen), weights)


def class_auc(y: np.ndarray, predicted: np.ndarray, weights: Weights = None) -> Any:
    """The mean, over the observed classes, of the AUC of one against the rest."""
    classes = np.unique(y).astype(int)
    return np.mean([auc(y == k, predicted[:, k], weights) for k in classes], axis=0)


def class_log_loss(y: np.ndarray, predicted: np.ndarray, weights: Weights = None) -> Any:
    """Minus the mean log of the probability given to the observed class."""
    return _mean(bernoulli.log_loss(1, predicted[np.arange(len(y)), y.astype(int)]), weights)


def class_brier(y: np.ndarray, predicted: np.ndarray, weights: Weights = None) -> Any:
    """The sum of the classes' Brier scores, from 0 to 2."""
    return sum(brier(y == k, predicted[:, k], weights) for k in range(predicted.shape[1]))


def at_prevalence(predicted: np.ndarray, trained: float, actual: float) -> np.ndarray:
    """Probabilities learnt at one prevalence, moved to another by scaling their odds.

    Elkan (2001), The foundations of cost-sensitive learning, theorem 2.
    """
    return with_odds_times(predicted, float(actual / (1 - actual) * (1 - trained) / trained))


def _mean(values: np.ndarray, weights: Weights) -> Any:
    return np.average(values.astype(float, copy=False), axis=0, weights=weights)


def _as_column(y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return np.asarray(y, float).reshape(-1, *[1] * (predicted.ndim - 1))
