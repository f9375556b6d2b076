"""Whether there is any, and how much where there is (Cragg 1971)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from bayesdm.families.hurdle import HurdleFamily
from bayesdm.formula.columns import encode_numbers
from bayesdm.formula.variables import Variables
from bayesdm.observation.model import Component, Conditional, ObservationModel
from bayesdm.observation.survey import Survey
from bayesdm.observation.values import ArrayFunctions, Values

# Keeps the logs of a chance and of its complement finite.
_LEAST_CHANCE = 1e-15


@dataclass(frozen=True)
class ZerosAndAmounts(ObservationModel):
    """The parts share no latent state, so each is fitted alone. `y` is NaN if only "some"."""

    kind = "hurdle"
    components = (Component("presence"), Component("amount", subject="{} where present"))
    maps_the_response = True

    @property
    def mapped(self) -> tuple[str, ...]:
        return "presence", "amount"

    def mapped_mean(self, values: Values) -> np.ndarray:
        return _chance(values) * values["amount"].expected

    def mapped_parameters(self, values: Values) -> np.ndarray:
        amount = values["amount"]
        factor = amount.mean / self.mapped_mean(values)
        return HurdleFamily.row_parameters(_chance(values), factor, amount.parameters)

    def expected_statistic(self, survey: Survey, values: Values) -> np.ndarray:
        return self.mapped_mean(values)

    def log_likelihood(self, survey: Survey, values: Values, xp: ArrayFunctions) -> Any:
        y = survey.y[:, None]
        amounts = xp.log_density(values["amount"], np.where(y > 0, y, 1))
        return xp.log_density(values["presence"], 1.0 * (y != 0)) + xp.where(y > 0, amounts, 0)

    def simulate(self, survey: Survey, values: Values, rng: np.random.Generator) -> np.ndarray:
        family = HurdleFamily.of(values["amount"].family)
        return family.simulate(self.mapped_mean(values), self.mapped_parameters(values), None, rng)

    def draw_states(
        self, survey: Survey, values: Values, rng: np.random.Generator
    ) -> dict[str, Conditional]:
        return {}

    def sample_of(self, name: str, table: pd.DataFrame, variables: Variables) -> pd.DataFrame:
        response = variables.response
        if name == "amount":
            return table[self.encoded(table, response) != 0]
        if variables.classes == (0, 1) and response in table and is_numeric_dtype(table[response]):
            return table.assign(**{response: np.sign(encode_numbers(table[response]))})
        return table


def _chance(values: Values) -> np.ndarray:
    return values["presence"].mean.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
