"""Priors of a family's parameters, which both our samplers and PyMC can read."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np


class ParameterPrior(ABC):
    """The prior of a positive number, unless a subclass has another support or shape."""

    shape: tuple[int, ...] = ()
    # Whether a user's prior of any positive number may take its place.
    is_replaceable = True

    @abstractmethod
    def log_density(self, value: Any) -> float:
        """Up to a constant."""

    def in_pymc(self) -> tuple[str, dict[str, Any]]:
        """The name of the PyMC distribution, and its parameters."""
        raise ValueError(f"The prior {self} has no PyMC graph. Call fit instead.")

    @property
    def start(self) -> Any:
        """Where a chain starts."""
        return 1.0

    def unconstrain(self, value: Any) -> Any:
        """The value on a scale without bounds, on which samplers move."""
        return math.log(value)

    def constrain(self, unconstrained: Any) -> tuple[Any, float]:
        """The inverse of `unconstrain`, and the log of its Jacobian."""
        return math.exp(unconstrained), unconstrained


@dataclass(frozen=True)
class InverseGamma(ParameterPrior):
    alpha: float
    beta: float

    def log_density(self, value: float) -> float:
        return -(self.alpha + 1) * math.log(value) - self.beta / value

    def in_pymc(self) -> tuple[str, dict[str, Any]]:
        return "InverseGamma", {"alpha": self.alpha, "beta": self.beta}


# Wide on both sides of 1.
DISPERSION_PRIOR = InverseGamma(0.4, 0.3)


@dataclass(frozen=True)
class HalfStudentT(ParameterPrior):
    sigma: float
    nu: float = 3

    def log_density(self, value: float) -> float:
        return -(self.nu + 1) / 2 * math.log1p((value / self.sigma) ** 2 / self.nu)

    def in_pymc(self) -> tuple[str, dict[str, Any]]:
        return "HalfStudentT", {"nu": self.nu, "sigma": self.sigma}

    @property
    def start(self) -> float:
        return self.sigma


@dataclass(frozen=True)
class NoisePrior(ParameterPrior):
    """On an sd whose square is InverseGamma(df / 2, df * scale^2 / 2), which is conjugate."""

    df: float
    scale: float

    def __str__(self) -> str:
        return f"scaled inverse chi, with {self.df:g} df and scale {self.scale:.3g}"

    def log_density(self, value: float) -> float:
        return -(self.df + 1) * math.log(value) - self.df * (self.scale / value) ** 2 / 2

    def in_pymc(self) -> tuple[str, dict[str, Any]]:
        """Of the variance: PyMC has no distribution for its root."""
        return "InverseGamma", {"alpha": self.df / 2, "beta": self.df * self.scale**2 / 2}


@dataclass(frozen=True)
class LogNormal(ParameterPrior):
    mu: float
    sigma: float

    def __str__(self) -> str:
        return f"LogNormal({self.mu:.3g}, {self.sigma:.3g})"

    def log_density(self, value: float) -> float:
        return -math.log(value) - ((math.log(value) - self.mu) / self.sigma) ** 2 / 2

    def in_pymc(self) -> tuple[str, dict[str, Any]]:
        return "LogNormal", {"mu": self.mu, "sigma": self.sigma}

    @property
    def start(self) -> float:
        return math.exp(self.mu)


@dataclass(frozen=True)
class Pareto(ParameterPrior):
    """Of a number above `least`, whose inverse is uniform."""

    least: float

    is_replaceable = False

    def log_density(self, value: float) -> float:
        return -2 * math.log(value)

    def in_pymc(self) -> tuple[str, dict[str, Any]]:
        return "Pareto", {"alpha": 1, "m": self.least}

    @property
    def start(self) -> float:
        return 2 * self.least

    def unconstrain(self, value: Any) -> Any:
        return math.log(value - self.least)

    def constrain(self, unconstrained: Any) -> tuple[Any, float]:
        return self.least + math.exp(unconstrained), unconstrained


class _Untransformed(ParameterPrior):
    """Samplers move the value itself, and a density of zero keeps it within any bounds."""

    is_replaceable = False

    def unconstrain(self, value: Any) -> Any:
        return value

    def constrain(self, unconstrained: Any) -> tuple[Any, float]:
        return unconstrained, 0.0


@dataclass(frozen=True)
class Uniform(_Untransformed):
    lower: float
    upper: float

    def log_density(self, value: float) -> float:
        return 0.0 if self.lower < value < self.upper else -math.inf

    def in_pymc(self) -> tuple[str, dict[str, Any]]:
        return "Uniform", {"lower": self.lower, "upper": self.upper}

    @property
    def start(self) -> float:
        return (self.lower + self.upper) / 2


@dataclass(frozen=True)
class Normal(_Untransformed):
    """About zero."""

    sigma: float

    def log_density(self, value: float) -> float:
        return -((value / self.sigma) ** 2) / 2

    def in_pymc(self) -> tuple[str, dict[str, Any]]:
        return "Normal", {"sigma": self.sigma}

    @property
    def start(self) -> float:
        return 0.0


class Increasing(ParameterPrior):
    """Of a vector: normals about `mu`, or their sizes, in order. Samplers move the log gaps."""

    is_replaceable = False

    def __init__(
        self, start: tuple[float, ...], sigma: float, is_positive: bool = False, mu: Any = 0.0
    ) -> None:
        self._start, self.sigma, self.is_positive, self.mu = start, sigma, is_positive, mu
        self.shape = (len(start),)

    def __str__(self) -> str:
        given = f"mu={self.mu}, " * bool(np.any(self.mu)) + f"sigma={self.sigma:.3g}"
        return f"{'Half' * self.is_positive}Normal({given}), in increasing order"

    def log_density(self, value: np.ndarray) -> float:
        return -float(np.square(value - self.mu).sum()) / self.sigma**2 / 2

    def in_pymc(self) -> tuple[str, dict[str, Any]]:
        given = {"mu": np.array(self.mu), "sigma": self.sigma, "is_positive": self.is_positive}
        return "Increasing", {"start": self.start, **given}

    @property
    def start(self) -> np.ndarray:
        return np.array(self._start)

    def unconstrain(self, value: np.ndarray) -> np.ndarray:
        first = math.log(value[0]) if self.is_positive else value[0]
        return np.append(first, np.log(np.diff(value)))

    def constrain(self, unconstrained: np.ndarray) -> tuple[np.ndarray, float]:
        gaps, log_jacobian = np.exp(unconstrained), sum(unconstrained.tolist())
        if not self.is_positive:
            gaps[0], log_jacobian = unconstrained[0], log_jacobian - unconstrained[0]
        return gaps.cumsum(), log_jacobian


class SciPyPrior(ParameterPrior):
    """A frozen SciPy distribution. With arrays for arguments, it is the prior of a vector."""

    def __init__(self, distribution: Any) -> None:
        self._distribution = distribution
        self._low, self._high = (np.ravel(end)[0] for end in distribution.support())
        self.shape = np.shape(self.start)

    def __str__(self) -> str:
        frozen = self._distribution
        arguments = [*map(str, frozen.args), *(f"{k}={v}" for k, v in frozen.kwds.items())]
        return f"{frozen.dist.name}({', '.join(arguments)})"

    def log_density(self, value: Any) -> float:
        return float(np.sum(self._distribution.logpdf(value)))

    @property
    def start(self) -> Any:
        return self._distribution.median()

    def unconstrain(self, value: Any) -> Any:
        if np.isinf([self._low, self._high]).all():
            return value
        gaps = value - self._low, self._high - value
        above, below = (np.log(gap) if np.isfinite(gap).all() else 0 for gap in gaps)
        return above - below

    def constrain(self, unconstrained: Any) -> tuple[Any, float]:
        low, high, log_gap = self._low, self._high, float(np.sum(unconstrained))
        if np.isinf(low):
            return (
                (unconstrained, 0.0)
                if np.isinf(high)
                else (high - np.exp(-unconstrained), -log_gap)
            )
        if np.isinf(high):
            return low + np.exp(unconstrained), log_gap
        softplus = np.logaddexp(0, unconstrained)
        share = np.exp(unconstrained - softplus)
        return low + (high - low) * share, log_gap - 2 * float(np.sum(softplus))
