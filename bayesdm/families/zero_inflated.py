"""Counts with more zeros than their distribution gives (Lambert 1992, doi:10.2307/1269547)."""

import math
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from bayesdm.families.counts import count_faults
from bayesdm.families.family import Family, ParameterDensity
from bayesdm.families.forms import Form
from bayesdm.families.negative_binomial import NegativeBinomial
from bayesdm.families.poisson import Poisson
from bayesdm.families.priors import DISPERSION_PRIOR, Uniform
from bayesdm.families.truncated import TruncatedCount, TruncatedNegativeBinomial, TruncatedPoisson
from bayesdm.families.with_zeros import WithZeros
from bayesdm.numeric.condensing import condensed

_SHARE = "zero_inflation"


class ZeroInflated(Family):
    """A share of the rows, `zero_inflation`, are zero whatever their predictors.

    The mean counts those zeros, so the other rows have the mean / (1 - zero_inflation).
    """

    above_zero: ClassVar[type[TruncatedCount]]

    links = ("log",)
    scatter = "count"
    is_discrete = True
    has_extra_zeros = True
    loss, loss_name = Poisson.loss, Poisson.loss_name

    @property
    def _count(self) -> Family:
        return self.above_zero.uncut(self.link)

    def _split(self, parameters: Any) -> tuple[Any, Any]:
        """The chance that a row is an ordinary count, and that count's own parameter."""
        values = self.unpacked(parameters)
        return 1 - values[_SHARE], values["alpha"][()] if "alpha" in values else None

    def level(self, parameters: Any) -> float:
        return math.log(self._split(parameters)[0])

    def faults(self, y: np.ndarray, size: Any = None) -> dict[str, np.ndarray]:
        return count_faults(y)

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        chance, own = self._split(parameters)
        return WithZeros(chance, self._count.distribution(mean / chance, own))

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        chance, own = self._split(parameters)
        ordinary = np.log(chance) + self._count.log_density(eta - np.log(chance), y, own)
        return np.where(y == 0, np.log(1 - chance + np.exp(ordinary)), ordinary)

    def derivatives(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        chance, own = self._split(parameters)
        slope, curvature = self._count.derivatives(eta - np.log(chance), y, own)
        share = np.where(y == 0, self._ordinary_share(eta, chance, own), 1)
        return share * slope, np.maximum(share * (curvature - (1 - share) * slope**2), 0)

    def parameter_density(
        self, eta: np.ndarray, y: np.ndarray, size: Any, weights: np.ndarray
    ) -> ParameterDensity:
        is_seen = y > 0
        zeros, repeats = condensed(eta, weights * ~is_seen)
        seen = self._density_above_zero(eta[is_seen], y[is_seen], weights[is_seen])
        rows_seen, log_zero = weights @ is_seen, self.above_zero(self.link).log_zero

        def log_density(parameters: Any, shift: float = 0) -> float:
            chance, own = self._split(parameters)
            shift -= math.log(chance)
            unseen = np.log(1 - chance + chance * np.exp(log_zero(np.exp(zeros + shift), own)))
            return repeats @ unseen + rows_seen * math.log(chance) + seen(shift, own)

        return log_density

    @abstractmethod
    def _density_above_zero(self, eta: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Any:
        """That of ordinary counts, as a function of a shift in eta and of their parameter."""

    def latent_form(
        self,
        known: np.ndarray,
        forest: np.ndarray,
        y: np.ndarray,
        parameters: Any,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> Form | None:
        """Given which zeros are extra, the other rows are ordinary counts."""
        (chance, own), zeros = self._split(parameters), np.flatnonzero(y == 0)
        if ((copies := weights[zeros].astype(int)) != weights[zeros]).any():
            return None
        ordinary = weights.copy()
        share = self._ordinary_share(known[zeros] + forest[zeros], chance, own)
        ordinary[zeros] = rng.binomial(copies, share)
        return self._count.form(known - math.log(chance), y, own, None, ordinary)

    def error_quantile(self, chance: np.ndarray, parameters: Any) -> np.ndarray:
        ordinary, own = self._split(parameters)
        within = (chance - 1 + ordinary).clip(0) / ordinary
        return (
            (within > 0)
            / ordinary
            * (1 if own is None else self._count.error_quantile(within, own))
        )

    def variance(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> np.ndarray:
        chance, own = self._split(parameters)
        return chance * self._count.variance(mean / chance, own) + mean**2 * (1 - chance) / chance

    def _ordinary_share(self, eta: np.ndarray, chance: Any, own: Any) -> np.ndarray:
        """The chance that a zero is an ordinary count."""
        ordinary = chance * np.exp(self.above_zero(self.link).log_zero(np.exp(eta) / chance, own))
        return ordinary / (ordinary + 1 - chance)


class ZeroInflatedPoisson(ZeroInflated):
    name = "zero_inflated_poisson"
    above_zero = TruncatedPoisson
    parameters: ClassVar = {_SHARE: Uniform(0.0, 1.0)}

    def in_pymc(self, mean: Any, parameters: Any, size: Any) -> tuple[str, dict[str, Any]]:
        return "ZeroInflatedPoisson", {"psi": 1 - parameters, "mu": mean / (1 - parameters)}

    def _density_above_zero(self, eta: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Any:
        counted, expected = weights @ y, weights @ np.exp(eta)
        return lambda shift, own: counted * shift - expected * np.exp(shift)


class ZeroInflatedNegativeBinomial(ZeroInflated):
    name = "zero_inflated_negative_binomial"
    above_zero = TruncatedNegativeBinomial
    parameters: ClassVar = {_SHARE: Uniform(0.0, 1.0), "alpha": DISPERSION_PRIOR}

    def in_pymc(self, mean: Any, parameters: Any, size: Any) -> tuple[str, dict[str, Any]]:
        chance = 1 - parameters[_SHARE]
        given = {"psi": chance, "mu": mean / chance, "alpha": parameters["alpha"]}
        return "ZeroInflatedNegativeBinomial", given

    def _density_above_zero(self, eta: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Any:
        density: Any = NegativeBinomial(self.link).parameter_density(eta, y, None, weights)
        return lambda shift, alpha: density(alpha, shift)
