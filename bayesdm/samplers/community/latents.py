"""The normal latent value of each species at each site, given what was recorded there."""

from typing import Protocol

import numpy as np

from bayesdm.numeric.jit import kernel
from bayesdm.numeric.random_numbers import fill_normals
from bayesdm.samplers.backfit.latents import draw_normals

_COUNTER = np.dtype([("counter", np.uint64)])


def new_counter(rng: np.random.Generator) -> np.ndarray:
    """The state of the kernels' random numbers."""
    return np.array([(rng.integers(2**64, dtype=np.uint64),)], _COUNTER)


class Latents(Protocol):
    """One chain's. A species that was not sought at a site has an unconstrained value there."""

    # Whether the records would be the same if a species' values were all multiplied by a factor.
    is_scale_free: bool

    @property
    def sd(self) -> np.ndarray:
        """(species,): of a latent value about its mean."""

    def draw(self, means: np.ndarray) -> np.ndarray:
        """(species, site) float32. It may overwrite `means`."""

    def parameters(self) -> dict[str, np.ndarray]:
        """Those of the response's distribution, with species first."""


class Presences:
    """A species is present where its value is above zero (Albert and Chib 1993)."""

    is_scale_free = True

    def __init__(self, y: np.ndarray, rng: np.random.Generator) -> None:
        self._y, self._counter, self.sd = y, new_counter(rng), np.ones(len(y))

    def draw(self, means: np.ndarray) -> np.ndarray:
        _add_probit_errors(self._counter, self._y, means)
        return means

    def parameters(self) -> dict[str, np.ndarray]:
        return {}


@kernel
def _add_probit_errors(counter: np.ndarray, y: np.ndarray, values: np.ndarray) -> None:
    sites = y.shape[1]
    errors, scratch = np.empty(sites, np.float32), np.empty(sites, np.float32)
    signs = np.empty(sites, np.float32)
    for species in range(len(y)):
        found, own, gaps = y[species], values[species], 0
        for i in range(sites):
            errors[i] = scratch[i] = 0
            signs[i] = 1 if found[i] > 0 else -1
            gaps += np.isnan(found[i])
        draw_normals(counter, errors, scratch, own, signs)
        if gaps:
            fill_normals(counter, scratch, sites)
        for i in range(sites):
            own[i] += scratch[i] if np.isnan(found[i]) else errors[i]
