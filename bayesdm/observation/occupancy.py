"""Whether a site is occupied, when a visit may miss the species (MacKenzie et al. 2002)."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesdm.families.bernoulli import Bernoulli
from bayesdm.families.links import ProbabilityLink
from bayesdm.formula.variables import Variables
from bayesdm.observation.model import Component, Conditional, ObservationModel
from bayesdm.observation.survey import Survey
from bayesdm.observation.values import NUMPY, ArrayFunctions, Values
from bayesdm.support.labels import listing

# A few detections fix only the product of the two chances, so the priors must decide between "rare"
# and "everywhere, but hardly ever found". Occupancy is about uniform, and detection avoids 0 and 1.
OCCUPANCY_SPREAD = 1.0
DETECTION = Component("detection", prior_spread=0.75)


@dataclass(frozen=True)
class SingleSeason(ObservationModel):
    """A site is scored by whether it had any detection."""

    kind = "occupancy"
    components = (
        Component("occupancy", is_of_sites=True, prior_spread=OCCUPANCY_SPREAD),
        DETECTION,
    )

    def learn(self, survey: Survey) -> Self:
        require_repeat_visits(survey, str(self.unit))
        return self

    def statistic(self, survey: Survey, y: np.ndarray) -> np.ndarray:
        return np.sign(survey.sums(y))

    def expected_statistic(self, survey: Survey, values: Values) -> np.ndarray:
        return values["occupancy"].mean * -np.expm1(_log_chance_of_missing(survey, values))

    def log_likelihood(self, survey: Survey, values: Values, xp: ArrayFunctions) -> Any:
        return xp.logaddexp(*_joint_log_chances(survey, values, xp))

    def state_given_data(self, survey: Survey, values: Values) -> np.ndarray:
        """(site, draw): the chance that it is occupied, given its history."""
        occupied, empty = _joint_log_chances(survey, values, NUMPY)
        return np.exp(occupied - np.logaddexp(occupied, empty))

    def simulate(self, survey: Survey, values: Values, rng: np.random.Generator) -> np.ndarray:
        occupancy, detection = values["occupancy"].mean, values["detection"].mean
        is_occupied = rng.random(occupancy.shape) < occupancy
        return is_occupied[survey.unit_of_row] & (rng.random(detection.shape) < detection)

    def sample_states(self, survey: Survey, values: Values, rng: np.random.Generator) -> np.ndarray:
        chance = self.state_given_data(survey, values)
        return rng.random(chance.shape) < chance

    def draw_states(
        self, survey: Survey, values: Values, rng: np.random.Generator
    ) -> dict[str, Conditional]:
        is_occupied = self.sample_states(survey, values, rng)[:, 0].astype(float)
        return {
            "occupancy": Conditional(is_occupied),
            "detection": Conditional(survey.y, weights=is_occupied[survey.unit_of_row]),
        }

    def summed_out(self, name: str, survey: Survey, values: Values) -> Conditional | None:
        if name != "occupancy":
            return None
        missed = np.exp(_log_chance_of_missing(survey, values))[:, 0]
        family = EverDetected(values[name].family.link)
        return Conditional(self.statistic(survey, survey.y), missed, family=family)

    def sample_of(self, name: str, table: pd.DataFrame, variables: Variables) -> pd.DataFrame:
        return confirmed_visits(self.survey(table, variables.response))


def confirmed_visits(survey: Survey) -> pd.DataFrame:
    """Those whose unit another visit shows to be occupied: a fair sample of detection."""
    return survey.table[survey.sums(survey.y)[survey.unit_of_row] > survey.y]


def require_repeat_visits(survey: Survey, unit: str) -> None:
    if len(survey) == len(survey.y):
        raise ValueError(
            f"Every site in {unit!r} has one visit. A miss then cannot be told from an absence, "
            f"in rows {listing(survey.table.index, 3)}, since only repeated visits show how often "
            "the species is missed. Fit the first part alone, and read it as what one visit finds."
        )


def _log_chance_of_missing(survey: Survey, values: Values) -> np.ndarray:
    return survey.sums(NUMPY.log(1 - values["detection"].mean))


def _joint_log_chances(survey: Survey, values: Values, xp: ArrayFunctions) -> tuple[Any, Any]:
    """Of each history with its site occupied, and with it empty."""
    occupancy, detection = values["occupancy"].mean, values["detection"].mean
    history = xp.sums(survey, xp.log(xp.where(survey.y[:, None] == 1, detection, 1 - detection)))
    never_seen = survey.sums(survey.y)[:, None] == 0
    return xp.log(occupancy) + history, xp.log(never_seen * (1 - occupancy))


class EverDetected(Bernoulli):
    """Whether a site had a detection. Its size is the chance of missing it, were it occupied."""

    saturates = True

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        chance = self.link.exact_inverse(eta)
        return np.log(np.where(y == 1, chance, 1 - chance * (1 - size)) + 1e-300)

    def derivatives(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and Fisher information; the observed information could be negative."""
        assert isinstance(self.link, ProbabilityLink)
        chance = self.link.exact_inverse(eta)
        rise = self.link.derivatives(eta, True)[0]
        odds = chance * (1 - size) / np.maximum(1 - chance * (1 - size), 1e-12)
        return np.where(y == 1, rise, -rise * odds), rise**2 * odds
