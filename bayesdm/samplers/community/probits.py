"""Updates of the species' columns with their latent values integrated out.

Where a species is nearly sure to be absent, or present, its latent values say far more than its
records do. Gibbs updates alone then move its predictions there very slowly.
"""

import numpy as np

from bayesdm.numeric.jit import kernel
from bayesdm.numeric.special import exp, f32, log, normal_tail
from bayesdm.samplers.community.chain import CommunityChain, CommunityInputs
from bayesdm.samplers.community.latents import Presences
from bayesdm.samplers.community.regressions import Regressions

_ROUNDS_PER_UPDATE = 5
# Beyond this many standard deviations the tail's probability nears the smallest float32.
_FAR = f32(11)


class ProbitChain(CommunityChain):
    def __init__(
        self, inputs: CommunityInputs, y: np.ndarray, rng: np.random.Generator, warmup: int
    ) -> None:
        super().__init__(inputs, Presences(y, rng), rng, warmup)
        self._y, self._rounds, self._warmup = y, 0, warmup
        self._regressions = Regressions(len(y), rng, warmup // _ROUNDS_PER_UPDATE)
        # (species, site): working weights, which are averaged over the end of warm-up.
        self._weights = np.zeros_like(y)

    def _draw_latents(self, predictors: np.ndarray) -> np.ndarray:
        if self._rounds % _ROUNDS_PER_UPDATE == 0:
            if self._rounds <= self._warmup:
                self._track_weights(self._columns.astype(np.float32) @ predictors)
            information = np.array([(predictors * own) @ predictors.T for own in self._weights])
            self._columns = self._regressions.draw(
                self._columns, predictors, self._log_likelihood, information, self._prior
            )
        self._rounds += 1
        return super()._draw_latents(predictors)

    def _log_likelihood(self, means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _log_likelihood(self._y, means), means

    def _track_weights(self, means: np.ndarray) -> None:
        gradient = self._log_likelihood(means.copy())[1]
        share = min(4 * _ROUNDS_PER_UPDATE / (1 + self._rounds), 1)
        self._weights += share * ((gradient * (gradient + means)).clip(0, 1) - self._weights)


@kernel(fastmath={"contract", "nsz", "reassoc"})
def _log_likelihood(y: np.ndarray, means: np.ndarray) -> np.ndarray:
    """(species,). It overwrites `means` with the gradient."""
    totals, one, zero = np.zeros(len(y)), f32(1), f32(0)
    for species in range(len(y)):
        found, own, total = y[species], means[species], np.float64(0)
        for i in range(len(own)):
            sign = one if found[i] > 0 else -one
            z = sign * own[i]
            near = min(max(z, -_FAR), _FAR)
            tail = normal_tail(near)
            chance = one - tail if z > 0 else tail
            hazard = f32(0.39894228) * exp(f32(-0.5) * near * near) / chance
            density = log(chance) - ((z * z - near * near) / f32(2) if z < 0 else zero)
            is_sought = found[i] >= 0
            total += density if is_sought else zero
            own[i] = sign * hazard if is_sought else zero
        totals[species] = total
    return totals
