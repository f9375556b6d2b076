"""Observations whose errors are AR(1), each given all the others."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr

from bayesdm.posterior.autoregression import Lags, carried_share, series_lags, series_of
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.observed import Observed


@dataclass(frozen=True)
class GivenTheOthers(Observed):
    """Each is normal. Its `error` about its mean, and its `sd`, are (observation, draw)."""

    error: np.ndarray
    sd: np.ndarray

    def __getitem__(self, index: slice | np.ndarray) -> Self:
        return replace(super().__getitem__(index), error=self.error[index], sd=self.sd[index])

    def mean(self) -> np.ndarray:
        return self.y[:, None] - self.error

    def log_density(self) -> np.ndarray:
        return -((self.error / self.sd) ** 2 + np.log(2 * np.pi * self.sd**2)) / 2

    def _tail_chances(self) -> tuple[np.ndarray, np.ndarray]:
        chance = ndtr(self.error / self.sd)
        return chance, chance


def training_lags(fit: Fit) -> Lags | None:
    """How the training rows follow each other, if their errors are AR(1)."""
    if fit.error_time is None:
        return None
    return series_lags(fit.idata["training"]["time"].to_numpy(), series_of(fit.design, fit.rows))


def given_the_others(found: Observed, whole: Fit) -> GivenTheOthers:
    """`found` holds all the training rows of `whole`, under the draws of that fit or a refit.

    Bürkner, Gabry and Vehtari (2021), Computational Statistics 36:1243-1261.
    """
    fit, lags = found.fit, training_lags(whole)
    assert lags is not None
    errors = found.y[:, None] - found.mean()
    carried = carried_share(fit.parameter("rho"), lags.gap[:, None])
    precision = 1 / (fit.parameter("sigma") ** 2 * (1 - carried**2))
    pull = precision * (errors - carried * errors[lags.previous])
    # Each error also bears on the next of its series.
    np.add.at(pull, lags.previous, -carried * pull)
    np.add.at(precision, lags.previous, carried**2 * precision)
    error, sd = pull / precision, precision**-0.5
    return GivenTheOthers(fit, found.rows, found.y, found.size, found.weights, error, sd)
