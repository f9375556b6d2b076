"""Amounts that are often zero."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from bayesdm.families.family import Family
from bayesdm.families.gamma import Gamma
from bayesdm.families.links import Log
from bayesdm.families.tweedie import Tweedie
from bayesdm.families.with_zeros import WithZeros


@dataclass(frozen=True)
class HurdleFamily(Family):
    """Its mean counts the zeros. It has two linear predictors, so only `Hurdle` can fit it."""

    above_zero: Family = field(default_factory=lambda: Gamma(Log()))

    name = "hurdle"
    links = ("log",)
    # None has a prior, since the parts give them for each row: the chance of any amount; the
    # amount family's own mean, for each unit of the hurdle's; and that family's parameters.
    parameters = dict.fromkeys(["chance", "factor", "amount"])
    has_extra_zeros = True
    faults = Tweedie.faults
    loss, loss_name = Tweedie.loss, Tweedie.loss_name

    def __post_init__(self) -> None:
        object.__setattr__(self, "is_discrete", self.above_zero.is_discrete)

    def __str__(self) -> str:
        return f"hurdle_{self.above_zero.name.removeprefix('truncated_')}"

    @classmethod
    def of(cls, above_zero: Family) -> Self:
        return cls(Log(), above_zero)

    @staticmethod
    def row_parameters(chance: np.ndarray, factor: np.ndarray, amount: Any) -> np.ndarray:
        amount = np.asarray(0.0 if amount is None else amount)
        fields = [("chance", float), ("factor", float), ("amount", amount.dtype)]
        parameters = np.empty(chance.shape, fields)
        parameters["chance"], parameters["factor"], parameters["amount"] = chance, factor, amount
        return parameters

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        amount = self.above_zero
        positive = amount.distribution(mean * parameters["factor"], parameters["amount"])
        return WithZeros(parameters["chance"], positive)

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        positive = self.above_zero.log_density(
            eta + np.log(parameters["factor"]), np.where(y == 0, 1, y), parameters["amount"]
        )
        chance = parameters["chance"]
        return np.where(y == 0, np.log1p(-chance), np.log(chance) + positive)

    def variance(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> np.ndarray:
        amount, chance = self.above_zero, parameters["chance"]
        positive = amount.variance(mean * parameters["factor"], parameters["amount"])
        return chance * positive + mean**2 * (1 - chance) / chance
