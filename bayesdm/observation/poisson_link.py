"""The Poisson-link delta model (Thorson 2018, doi:10.1139/cjfas-2017-0266)."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesdm.families.family import Family
from bayesdm.formula.variables import Variables
from bayesdm.observation.hurdle import ZerosAndAmounts
from bayesdm.observation.model import Component, Conditional
from bayesdm.observation.survey import Survey
from bayesdm.observation.values import NUMPY, ArrayFunctions, Values, normal_average


@dataclass(frozen=True)
class GroupsAndWeights(ZerosAndAmounts):
    """The components are the logs of a Poisson number of groups, and of the amount in one.

    The chance of any is that of at least one group, and the mean is the number times the amount.
    So an amount above zero depends on both, and they are sampled together.
    """

    kind = "poisson_link_hurdle"
    components = (
        Component("presence", link="cloglog"),
        Component("amount", subject="{} in one group"),
    )

    def mapped_mean(self, values: Values) -> np.ndarray:
        presence = values["presence"]
        groups = normal_average(np.exp, presence.eta.astype(float), presence.spread)
        return groups * values["amount"].mean

    def mapped_parameters(self, values: Values) -> np.ndarray:
        parameters = super().mapped_parameters(values)
        parameters["factor"] = 1 / parameters["chance"]
        return parameters

    def log_likelihood(self, survey: Survey, values: Values, xp: ArrayFunctions) -> Any:
        amount, groups = values["amount"], _log_groups_where_any(values["presence"].eta, xp)
        where_any = replace(amount, eta=amount.eta + groups)
        return super().log_likelihood(survey, {**values, "amount": where_any}, xp)

    def draw_states(
        self, survey: Survey, values: Values, rng: np.random.Generator
    ) -> dict[str, Conditional]:
        """There are no latent states. The amount component has only the rows above zero."""
        amount, is_weighed = values["amount"], survey.y > 0
        groups = _log_groups_where_any(values["presence"].eta[is_weighed, 0], NUMPY)
        in_groups = survey.y.copy()
        in_groups[is_weighed] /= np.exp(amount.eta[:, 0])
        family = _GivenAmountOfAGroup(
            values["presence"].family.link, amount.family, amount.parameters
        )
        return {
            "presence": Conditional(in_groups, family=family),
            "amount": Conditional(survey.y[is_weighed], offset=groups),
        }

    def sample_of(self, name: str, table: pd.DataFrame, variables: Variables) -> pd.DataFrame:
        if name == "amount":
            raise ValueError("The amount in one group is never observed. Score the whole model.")
        return super().sample_of(name, table, variables)


def _log_groups_where_any(eta: Any, xp: ArrayFunctions) -> Any:
    return eta - xp.log(-xp.expm1(-xp.exp(eta)))


@dataclass(frozen=True, eq=False)
class _GivenAmountOfAGroup(Family):
    """What the groups' component sees: `y` is in units of one group, or NaN if only "some"."""

    link: Any
    above_zero: Family
    its_parameters: Any

    name, links = "groups", ("cloglog",)

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        raise NotImplementedError

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        density, rows = self.link.log_chance(eta, y != 0), np.flatnonzero(y > 0)
        groups = eta[rows] - density[rows]
        density[rows] += self.above_zero.log_kernel(groups, y[rows], self.its_parameters)
        return density

    def derivatives(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The amounts' curvature leaves out a term whose expected value is zero."""
        (slope, curvature), rows = self.link.derivatives(eta, y != 0), np.flatnonzero(y > 0)
        groups, rise = _log_groups_where_any(eta[rows], NUMPY), 1 - slope[rows]
        own_slope, own_curvature = self.above_zero.derivatives(groups, y[rows], self.its_parameters)
        slope[rows] += own_slope * rise
        curvature[rows] += own_curvature * rise**2
        return slope, curvature
