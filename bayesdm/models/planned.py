"""A model that is one linear predictor with a posterior, as samplers and graphs see it."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Self

import pandas as pd

from bayesdm.formula.preparation import Training
from bayesdm.models.chains import Plan
from bayesdm.models.specification import FormulaSpecification
from bayesdm.samplers.backfit.cuts import Coded


@dataclass(frozen=True, repr=False)
class PlannedSpecification(FormulaSpecification):
    @abstractmethod
    def plan(self, training: Training) -> Plan:
        """What the samplers need to start chains, and to put their draws together."""

    @abstractmethod
    def plan_of_chance(self, training: Training, spread: float) -> Plan:
        """The plan of a chance that is never observed alone, such as occupancy or detection.

        The usual priors are wide on the link scale, so they pile up at 0 and 1. These centre on
        one half. `spread` is the intercept's sd, in units where 1 makes the chance about uniform.
        """

    def plan_in_graph(self, training: Training) -> Plan:
        """The plan of the linear predictor alone."""
        return self.plan(training)

    @property
    def asked_sampler(self) -> str | None:
        return None

    @property
    def sweeps(self) -> int:
        """In each iteration of `pm.sample`."""
        return 1

    def code_trees(self, training: Training) -> Coded:
        raise NotImplementedError

    def without_response(self) -> Self | None:
        """One with the same priors for any Gaussian response, if they do not need the real one."""
        return None

    def for_own_likelihood(self, responses: pd.Series) -> Self:
        """A term's priors are in a measurement's own units, unless a family says otherwise."""
        is_measured = responses.dtype.kind == "f" and (responses % 1 > 0).any()
        if is_measured and responses.nunique() > 2 and not self.to_dict().get("family"):
            return self.replace(family="gaussian")
        return self
