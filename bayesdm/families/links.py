"""Links. All increase, so a quantile on the link scale maps to the same quantile of the mean."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bayesdm.numeric.logistic import logistic
from bayesdm.numeric.special import normal_cdf
from bayesdm.numeric.tabulated import Tabulated


@dataclass(frozen=True)
class Link(ABC):
    """Calling it takes a mean to the scale of the linear predictor."""

    name: ClassVar[str]
    is_identity: ClassVar[bool] = False
    is_log: ClassVar[bool] = False
    # Whether the mean lies between 0 and 1, which float32 holds well enough.
    is_bounded: ClassVar[bool] = False

    def __str__(self) -> str:
        return self.name

    @abstractmethod
    def __call__(self, mean: Any) -> np.ndarray: ...

    @abstractmethod
    def inverse(self, eta: np.ndarray) -> np.ndarray: ...

    def exact_inverse(self, eta: np.ndarray) -> np.ndarray:
        """In float64, for a value whose complement or log is taken."""
        return self.inverse(np.asarray(eta, float))


class Identity(Link):
    name = "identity"
    is_identity = True

    def __call__(self, mean: Any) -> np.ndarray:
        return np.asarray(mean)

    def inverse(self, eta: np.ndarray) -> np.ndarray:
        return np.asarray(eta)


class Log(Link):
    name = "log"
    is_log = True

    def __call__(self, mean: Any) -> np.ndarray:
        return np.log(mean)

    def inverse(self, eta: np.ndarray) -> np.ndarray:
        return np.exp(eta)


class ProbabilityLink(Link):
    """The quantile function of a latent error."""

    is_bounded = True
    latent_variance: ClassVar[float]

    @abstractmethod
    def log_chance(self, eta: np.ndarray, success: Any) -> np.ndarray:
        """The log probability of a success or else a failure, accurate far into the tails."""

    @abstractmethod
    def derivatives(self, eta: np.ndarray, success: Any) -> tuple[np.ndarray, np.ndarray]:
        """The slope of `log_chance`, and minus its second derivative."""


def _sign(success: Any) -> Any:
    return 2.0 * success - 1


@Tabulated
def _log_logistic(x: np.ndarray) -> np.ndarray:
    return -np.logaddexp(0, -x)


@Tabulated
def _log_normal_cdf(x: np.ndarray) -> np.ndarray:
    from scipy.special import log_ndtr

    return log_ndtr(x)


@Tabulated
def _normal_hazard(x: np.ndarray) -> np.ndarray:
    """The density over the distribution function."""
    from scipy.special import erfcx

    return np.sqrt(2 / np.pi) / erfcx(-x / np.sqrt(2))


class Logit(ProbabilityLink):
    name = "logit"
    latent_variance = np.pi**2 / 3

    def __call__(self, mean: Any) -> np.ndarray:
        return np.log(mean) - np.log1p(-mean)

    def inverse(self, eta: np.ndarray) -> np.ndarray:
        return logistic(eta)

    def log_chance(self, eta: np.ndarray, success: Any) -> np.ndarray:
        return _log_logistic(_sign(success) * eta)

    def derivatives(self, eta: np.ndarray, success: Any) -> tuple[np.ndarray, np.ndarray]:
        chance = self.inverse(eta)
        return success - chance, chance * (1 - chance)


class Probit(ProbabilityLink):
    name = "probit"
    latent_variance = 1.0

    def __call__(self, mean: Any) -> np.ndarray:
        from scipy.special import ndtri

        return ndtri(mean)

    def inverse(self, eta: np.ndarray) -> np.ndarray:
        return normal_cdf(eta)

    def exact_inverse(self, eta: np.ndarray) -> np.ndarray:
        from scipy.special import ndtr

        return ndtr(np.asarray(eta, float))

    def log_chance(self, eta: np.ndarray, success: Any) -> np.ndarray:
        return _log_normal_cdf(_sign(success) * eta)

    def derivatives(self, eta: np.ndarray, success: Any) -> tuple[np.ndarray, np.ndarray]:
        sign = _sign(success)
        hazard = _normal_hazard(sign * eta)
        return sign * hazard, np.clip(hazard * (hazard + sign * eta), 0, 1)


class Cloglog(ProbabilityLink):
    """The chance of at least one event, when exp(eta) are expected."""

    name = "cloglog"
    latent_variance = np.pi**2 / 6

    def __call__(self, mean: Any) -> np.ndarray:
        return np.log(-np.log1p(-mean))

    def inverse(self, eta: np.ndarray) -> np.ndarray:
        return -np.expm1(-np.exp(np.minimum(eta, 50)))

    def log_chance(self, eta: np.ndarray, success: Any) -> np.ndarray:
        rate = np.exp(np.clip(eta, -700, 700))
        return np.where(success, np.log(-np.expm1(-rate)), -rate)

    def derivatives(self, eta: np.ndarray, success: Any) -> tuple[np.ndarray, np.ndarray]:
        rate = np.exp(np.clip(eta, -700, 700))
        slope = rate * np.exp(-rate) / -np.expm1(-rate)
        curvature = np.maximum(slope * (slope + rate - 1), 0)
        return np.where(success, slope, -rate), np.where(success, curvature, rate)


@dataclass(frozen=True)
class LogIntensity(Link):
    """eta is the log of an intensity, and the mean is intensity / (intensity + its average).

    That is the chance that a point is a record, if records and background were equally many.
    """

    average: float = 1.0

    name = "log_intensity"
    is_bounded = True

    def __call__(self, mean: Any) -> np.ndarray:
        return Logit()(mean) + math.log(self.average)

    def inverse(self, eta: np.ndarray) -> np.ndarray:
        return logistic(eta, math.log(self.average))


LINKS: dict[str, Link] = {
    link.name: link for link in (Identity(), Log(), Logit(), Probit(), Cloglog(), LogIntensity())
}
