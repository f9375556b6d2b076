"""Amounts that are often zero."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bayesdm.families.family import Family
from bayesdm.families.gamma import Gamma
from bayesdm.families.truncated import TruncatedCount, TruncatedNegativeBinomial, TruncatedPoisson

# What a hurdle takes as its dispersion, for each row and draw: the chance of any amount; the
# amount family's own mean, per unit of the hurdle's; and that family's dispersion.
HURDLE_PARAMETERS = np.dtype([("chance", float), ("factor", float), ("dispersion", float)])


class HurdleFamily(Family):
    """Its mean counts the zeros. It has two linear predictors, so only `Hurdle` can fit it."""

    above_zero: ClassVar[type[Family]]

    links = ("log",)
    has_extra_zeros = True
    dispersion = "hurdle"
    part_subjects = ("presence", "{} where present")
    loss_name = "Tweedie deviance"

    @classmethod
    def takes(cls, amounts: type[Family]) -> bool:
        """Whether that is the family of its amounts, before or after zeros are cut off."""
        own = cls.above_zero
        return amounts is own or (issubclass(own, TruncatedCount) and amounts is own.uncut)

    def faults(self, y: np.ndarray, size: Any = None) -> dict[str, np.ndarray]:
        return {"is negative, and an amount cannot be. Correct it, or set it to NaN": y < 0}

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        amount = self.above_zero(self.link)
        positive = amount.distribution(mean * parameters["factor"], parameters["dispersion"])
        return _WithZeros(parameters["chance"], positive)

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        positive = self.above_zero(self.link).log_density(
            eta + np.log(parameters["factor"]), np.where(y == 0, 1, y), parameters["dispersion"]
        )
        chance = parameters["chance"]
        return np.where(y == 0, np.log1p(-chance), np.log(chance) + positive)

    def loss(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Of power 1.5. In a squared error, a few huge catches would drown all the rest."""
        root = np.sqrt(predicted)
        return 4 * (np.sqrt(y) - root) ** 2 / root

    def variance(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> np.ndarray:
        amount, chance = self.above_zero(self.link), parameters["chance"]
        positive = amount.variance(mean * parameters["factor"], parameters["dispersion"])
        return chance * positive + mean**2 * (1 - chance) / chance


class HurdleGamma(HurdleFamily):
    name = "hurdle_gamma"
    above_zero = Gamma


class HurdlePoisson(HurdleFamily):
    name = "hurdle_poisson"
    above_zero = TruncatedPoisson
    is_discrete = True


class HurdleNegativeBinomial(HurdleFamily):
    name = "hurdle_negative_binomial"
    above_zero = TruncatedNegativeBinomial
    is_discrete = True


@dataclass(frozen=True)
class _WithZeros:
    """As much of a frozen SciPy distribution as a family is asked for."""

    chance: np.ndarray
    positive: Any

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) * (1 - self.chance * (1 - self.positive.cdf(y)))

    def rvs(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        return (rng.random(shape) < self.chance) * self.positive.rvs(shape, rng)
