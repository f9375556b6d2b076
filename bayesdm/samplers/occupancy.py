"""One chain of an occupancy model: two linear predictors, and whether each site is occupied."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesdm.families.bernoulli import Bernoulli
from bayesdm.families.family import Family
from bayesdm.families.links import ProbabilityLink
from bayesdm.samplers.component import ComponentChain, Draw
from bayesdm.samplers.likelihood import Likelihood


def log_chance(family: Family, eta: np.ndarray, success: Any) -> np.ndarray:
    assert isinstance(family.link, ProbabilityLink)
    return family.link.log_chance(eta, success)


class EverDetected(Bernoulli):
    """Whether a site had a detection. Its size is the chance of missing it, were it occupied."""

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        chance = self.link.exact_inverse(eta)
        return np.log(np.where(y == 1, chance, 1 - chance * (1 - size)) + 1e-300)

    def derivatives(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The curvature is the expected one, since the density is not log-concave."""
        assert isinstance(self.link, ProbabilityLink)
        chance = self.link.exact_inverse(eta)
        rise = self.link.derivatives(eta, True)[0]
        odds = chance * (1 - size) / np.maximum(1 - chance * (1 - size), 1e-12)
        return np.where(y == 1, rise, -rise * odds), rise**2 * odds


@dataclass(frozen=True)
class Side:
    chain: ComponentChain
    likelihood: Likelihood
    sweeps: int  # in a round


@dataclass(frozen=True)
class OccupancyChain:
    """Trees need each site's state, and blocks mix better with it summed out.

    So a round draws the detection and the occupancy's trees given the states, then the
    occupancy's blocks without them, and then the states (van Dyk and Park 2008).
    """

    occupancy: Side
    detection: Side
    # What the occupancy's blocks are drawn under.
    summed_out: Likelihood
    site_of_visit: np.ndarray
    rng: np.random.Generator

    def run(self, rounds: int) -> None:
        occupancy, detection, detected = self.occupancy, self.detection, self.summed_out.y
        for _ in range(rounds):
            detection.chain.run(detection.sweeps)
            misses = log_chance(detection.likelihood.family, detection.chain.eta, False)
            missed = np.bincount(self.site_of_visit, misses, len(detected))
            self.summed_out.size = np.exp(missed)
            occupancy.chain.run(occupancy.sweeps)
            family, eta = occupancy.likelihood.family, occupancy.chain.eta
            log_odds = log_chance(family, eta, True) + missed - log_chance(family, eta, False)
            is_occupied = np.maximum(detected, self.rng.logistic(size=len(eta)) < log_odds)
            occupancy.likelihood.y = is_occupied
            detection.likelihood.weights = is_occupied[self.site_of_visit]

    def draw(self) -> tuple[Draw, Draw]:
        return self.occupancy.chain.draw(), self.detection.chain.draw()
