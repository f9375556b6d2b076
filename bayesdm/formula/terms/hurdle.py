"""The log of an expected amount: the chance of any, times the amount given some."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesdm.families.hurdle import HURDLE_PARAMETERS
from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.combined import Combined, Part
from bayesdm.formula.terms.term import Effect

if TYPE_CHECKING:
    pass

# Keeps the logs of a chance and of its complement finite.
_LEAST_CHANCE = 1e-15


@dataclass(frozen=True)
class HurdleProduct(Combined):
    kind = "hurdle"

    @property
    def columns(self) -> tuple[str, ...]:
        """A refit needs the presence's response too, if it has its own."""
        presence, amount = (design.response for design in self.designs)
        return super().columns + (() if presence == amount else (presence,))

    def effect(self, fit: Any) -> "HurdleEffect":
        parts = (self.part(i, fit, fit.component(name)) for i, name in enumerate(self.names))
        return HurdleEffect(*parts)


@dataclass(frozen=True)
class HurdleEffect(Effect):
    presence: Part
    amount: Part

    def __call__(self, rows: Rows) -> np.ndarray:
        return np.log(self._chance(rows) * self.amount(rows))

    def parameters(self, rows: Rows) -> np.ndarray:
        chance, amount = self._chance(rows), self.amount.predictor
        eta = self.amount(rows, "link")
        parameters = np.empty(chance.shape, HURDLE_PARAMETERS)
        parameters["chance"] = chance
        parameters["factor"] = amount.link.inverse(eta) / (chance * amount.mean(eta))
        parameters["dispersion"] = (
            0 if amount.common_parameters is None else amount.common_parameters
        )
        return parameters

    def _chance(self, rows: Rows) -> np.ndarray:
        presence = self.presence.predictor
        chance = presence.averaged(presence.link.exact_inverse, self.presence.own_rows(rows))
        return chance.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
