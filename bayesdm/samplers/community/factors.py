"""The factors of a community: each is a sum of the formula's terms, plus noise at each site.

With the noise integrated out, a factor's terms see one Gaussian response at each site, however
many species there are.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from bayesdm.families import family_named
from bayesdm.numeric.blocks import Block
from bayesdm.samplers.component import ComponentChain, Draw, TreeInputs
from bayesdm.samplers.likelihood import Likelihood, slice_draw

# Of the half-normal prior on the sd of a factor's noise.
NOISE_SCALE = 1.0
# A field or a grouping costs far more than a round's other steps, so the factors take turns.
_ROUNDS_PER_BLOCK_UPDATE = 4
# Up to about this many, a sweep costs less than setting it up.
_SWEEPS_PER_ROUND = 4


def rounds_per_turn(blocks: Sequence[Block]) -> int:
    return _ROUNDS_PER_BLOCK_UPDATE if blocks else 1


class Factors:
    """One chain's state. Arrays are (factor, site)."""

    def __init__(
        self,
        shape: tuple[int, int],
        trees: TreeInputs | None,
        blocks: Sequence[Block],
        rng: np.random.Generator,
        warmup: int,
    ) -> None:
        self._rng, self._warmup, self._rounds = rng, warmup, 0
        self._period = rounds_per_turn(blocks)
        self._sweeps = _SWEEPS_PER_ROUND * self._period if trees else 1
        self.terms, self.noise = np.zeros(shape), rng.standard_normal(shape)
        self.noise_sd = np.full(shape[0], NOISE_SCALE)
        gaussian, runs = family_named("gaussian"), warmup // self._period
        self._chains = [
            ComponentChain(trees, blocks, None, Likelihood(gaussian, start), rng, runs)
            for start in (self.noise.copy() if trees or blocks else ())
        ]

    @property
    def values(self) -> np.ndarray:
        return self.terms + self.noise_sd[:, None] * self.noise

    def update(self, precision: np.ndarray, scores: np.ndarray) -> None:
        """Draw everything. The log likelihood of a site's factors, f, is s'f - f'Pf / 2.

        P is `precision`, and s is the site's column of `scores`.
        """
        # Noise that came before the trees had grown would take the main gradients, and keep them.
        if 2 * self._rounds >= self._warmup:
            self._draw_noise_sd(precision, scores - precision @ self.terms)
        self._draw_terms(precision, scores)
        self._draw_noise(precision, scores - precision @ self.terms)
        self._rounds += 1

    def draw(self) -> list[Draw]:
        return [chain.draw() for chain in self._chains]

    def _without_noise(self, precision: np.ndarray) -> np.ndarray:
        """The matrix that takes a precision and scores to those with the noise integrated out."""
        return np.linalg.inv(np.eye(len(precision)) + precision * self.noise_sd**2)

    def _draw_terms(self, precision: np.ndarray, scores: np.ndarray) -> None:
        shrink = self._without_noise(precision)
        precision, scores = shrink @ precision, shrink @ scores
        for k, chain in enumerate(self._chains):
            if self._rounds and (self._rounds + k) % self._period:
                continue
            residual = (scores[k] - precision[k] @ self.terms) / precision[k, k]
            chain.likelihood.y = self.terms[k] + residual
            chain.likelihood.parameters = float(precision[k, k] ** -0.5)
            chain.run(self._sweeps)
            self.terms[k] = chain.eta

    def _draw_noise_sd(self, precision: np.ndarray, scores: np.ndarray) -> None:
        """A factor of the environment alone then loses its noise, and implies no association."""
        squares, sites = scores @ scores.T, scores.shape[1]
        for k, sd in enumerate(self.noise_sd.tolist()):
            row = self._without_noise(precision)[k]
            given = sd, float(row @ precision[k]), float(row @ squares @ row), sites
            density = partial(_noise_log_density, *given)
            self.noise_sd[k] = abs(slice_draw(density, sd, NOISE_SCALE / 2, self._rng))

    def _draw_noise(self, precision: np.ndarray, scores: np.ndarray) -> None:
        sd = self.noise_sd[:, None]
        inverse_root = np.linalg.inv(np.linalg.cholesky(np.eye(len(sd)) + sd * precision * sd.T))
        whitened = (inverse_root * sd.T) @ scores + self._rng.standard_normal(scores.shape)
        self.noise = inverse_root.T @ whitened


def _noise_log_density(old: float, precision: float, square: float, sites: int, sd: float) -> float:
    """A new sd changes the covariance of a site's species by a matrix of rank one."""
    change = sd * sd - old * old
    ratio = 1 + change * precision
    return (change * square / ratio - sites * math.log(ratio) - (sd / NOISE_SCALE) ** 2) / 2
