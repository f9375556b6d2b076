"""For each kind of response, its latent values and what it is like over the noise of sites."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from bayesdm.formula.preparation import Training
from bayesdm.samplers.community.latents import Latents, Presences
from bayesdm.support.labels import Label

type Parameters = dict[str, np.ndarray]


@dataclass(frozen=True)
class Responses:
    """Presences and absences, unless a subclass says otherwise."""

    species: tuple[Label, ...]
    # (species, site) float32, encoded. NaN is where a species was not sought.
    y: np.ndarray
    training: Training

    @property
    def intercepts(self) -> np.ndarray:
        """(species,): roughly."""
        return ndtri(((self.y > 0).sum(axis=1) + 0.5) / ((~np.isnan(self.y)).sum(axis=1) + 1))

    def latents(self, rng: np.random.Generator) -> Latents:
        return Presences(self.y, rng)

    def marginal(
        self, columns: np.ndarray, parameters: Parameters, variance: np.ndarray
    ) -> tuple[np.ndarray, Parameters]:
        """The coefficients, loadings and parameters, with the noise of sites integrated out.

        `variance` (chain, draw, species) is that of the noise and the error together. A probit
        with a wider error is the same probit with everything else divided by its sd.
        """
        sd = np.sqrt(variance, dtype=np.float32)[..., None]
        return columns / sd, {name: values / sd for name, values in parameters.items()}


# By the name of the family.
RESPONSES: dict[str, type[Responses]] = {"bernoulli": Responses}
