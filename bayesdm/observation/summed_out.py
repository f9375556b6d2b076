"""One component's likelihood given the others, taken from its observation model's own."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesdm.families.family import Family
from bayesdm.observation.model import Conditional, ObservationModel
from bayesdm.observation.survey import Survey
from bayesdm.observation.values import NUMPY, ComponentValues, Values


def given_the_others(
    model: ObservationModel, name: str, survey: Survey, values: Values
) -> Conditional:
    """For a component of sites that no family describes. It is general, and so slower."""
    family = _OfSites(values[name].family.link, model, name, survey, dict(values))
    others = [each for key, each in values.items() if key != name]
    # Samplers notice a new likelihood by its arrays, so `size` holds all that it depends on.
    state = [
        np.ravel(a)
        for each in others
        for a in (each.eta, *each.family.unpacked(each.parameters).values())
    ]
    return Conditional(np.zeros(len(survey)), np.concatenate(state), family=family)


@dataclass(frozen=True)
class _OfSites(Family):
    model: ObservationModel
    component: str
    survey: Survey = field(compare=False)
    values: Values = field(compare=False)

    name, links = "summed_out", ("log",)

    def __post_init__(self) -> None:
        object.__setattr__(self, "parameters", self.values[self.component].family.parameters)

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        raise NotImplementedError

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        return self._at(eta[:, None], parameters)[:, 0]

    def derivatives(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """By finite differences, in one pass."""
        step = 1e-3
        below, at, above = self._at(eta[:, None] + [-step, 0, step], parameters).T
        return (above - below) / (2 * step), np.maximum(2 * at - above - below, 0) / step**2

    def _at(self, eta: np.ndarray, parameters: Any) -> np.ndarray:
        own = ComponentValues(self.values[self.component].family, eta, parameters)
        return self.model.log_likelihood(self.survey, {**self.values, self.component: own}, NUMPY)
