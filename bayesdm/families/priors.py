"""Priors of a family's parameters, which both our samplers and PyMC can read."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np


class ParameterPrior(ABC):
    """The prior of a positive number, unless a subclass has another support or shape."""

    shape: tuple[int, ...] = ()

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
