"""For each kind of response, its latent values and what it is like over the noise of sites."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import xarray as xr
from scipy.special import ndtri

from bayesdm.families.ordinal import Ordinal
from bayesdm.formula.preparation import Training
from bayesdm.models.chains import Chain
from bayesdm.samplers.community.chain import CommunityChain, CommunityDraw, CommunityInputs
from bayesdm.samplers.community.classes import Classes
from bayesdm.samplers.community.counts import CountChain
from bayesdm.samplers.community.probits import ProbitChain
from bayesdm.support.labels import Label

type Parameters = dict[str, np.ndarray]
# By chain.
type Draws = Sequence[Sequence[CommunityDraw]]


@dataclass(frozen=True)
class Responses:
    """Presences and absences, unless a subclass says otherwise."""

    species: tuple[Label, ...]
    # (species, site), encoded. NaN is where a species was not sought.
    y: np.ndarray
    training: Training

    run: ClassVar[Mapping[str, int]] = {"chains": 4, "tune": 40, "draws": 100, "thin": 10}
    has_noise: ClassVar[bool] = True

    @property
    def intercepts(self) -> np.ndarray:
        """(species,): roughly."""
        found, sought = (self._for_sampling > 0).sum(axis=1), (~np.isnan(self.y)).sum(axis=1)
        return ndtri((found + 0.5) / (sought + 1))

    def chain(
        self, inputs: CommunityInputs, rng: np.random.Generator, warmup: int
    ) -> Chain[CommunityDraw]:
        return ProbitChain(inputs, self._for_sampling, rng, warmup)

    def completed(self, fit: xr.DataTree, draws: Draws) -> xr.DataTree:
        """The fit, with whatever belongs to this kind of response alone."""
        return fit

    def marginal(
        self, columns: np.ndarray, parameters: Parameters, shared: np.ndarray, own: np.ndarray
    ) -> tuple[np.ndarray, Parameters]:
        """The coefficients, loadings and parameters, with the noise of sites integrated out.

        `shared` and `own` (chain, draw, species) are the variances of the noise and of the error.
        A probit with a wider error is the same probit with everything else divided by its sd.
        """
        sd = np.sqrt(shared + own)[..., None]
        scaled = {name: values / sd for name, values in parameters.items()}
        return columns / sd, scaled | {"site_variance": shared / (shared + own)}

    @cached_property
    def _for_sampling(self) -> np.ndarray:
        return self.y.astype(np.float32, copy=False)


class OrderedClasses(Responses):
    def chain(
        self, inputs: CommunityInputs, rng: np.random.Generator, warmup: int
    ) -> CommunityChain:
        classes = Classes(self._for_sampling, len(self._values), rng)
        return CommunityChain(inputs, classes, rng, warmup)

    @property
    def _values(self) -> np.ndarray:
        family = self.training.design.family
        assert isinstance(family, Ordinal)
        return family.values

    @cached_property
    def _for_sampling(self) -> np.ndarray:
        """The position of each class."""
        return np.where(np.isnan(self.y), np.nan, self._values.searchsorted(self.y)).astype("f4")


class Counted(Responses):
    @property
    def intercepts(self) -> np.ndarray:
        effort = ~np.isnan(self.y) @ np.exp(self.training.offset)
        return np.log((np.nansum(self.y, axis=1) + 0.5) / effort)

    def chain(
        self, inputs: CommunityInputs, rng: np.random.Generator, warmup: int
    ) -> CommunityChain:
        return CountChain(inputs, self._for_sampling, self.training.offset, rng, warmup)

    def marginal(
        self, columns: np.ndarray, parameters: Parameters, shared: np.ndarray, own: np.ndarray
    ) -> tuple[np.ndarray, Parameters]:
        """A lognormal's mean exceeds its median by half its variance, on the log scale."""
        columns[..., 0] += (shared + own) / 2
        return columns, {"sigma": np.sqrt(shared + own), "site_variance": shared}


# By the name of the family.
RESPONSES: dict[str, type[Responses]] = {
    "bernoulli": Responses,
    "ordinal": OrderedClasses,
    "poisson_lognormal": Counted,
}
