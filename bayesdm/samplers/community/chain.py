"""One Gibbs chain of a community.

A species' latent value at a site is its coefficients times the site's predictors, plus its
loadings times the site's factors, plus an error of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg

from bayesdm.numeric.blocks import Block
from bayesdm.samplers.community.factors import Factors
from bayesdm.samplers.community.latents import Latents
from bayesdm.samplers.community.pooling import LOADING_SCALE, PooledPrior, Pooling
from bayesdm.samplers.component import Draw, TreeInputs
from bayesdm.support.parallel import stop_if_abandoned

# Latent values hold a rare species' columns far more tightly than its records do. Stepping past
# their conditional mean nearly doubles each step of the walk that results (Adler 1981).
_OVERRELAXATION = -0.9


@dataclass(frozen=True)
class CommunityInputs:
    """What the chains share."""

    # (coefficient, site): standardised, with ones first.
    matrix: np.ndarray
    # (species,): where the intercepts start.
    intercepts: np.ndarray
    pooling: Pooling
    factors: int
    trees: TreeInputs | None
    blocks: Sequence[Block]


class CommunityDraw(NamedTuple):
    # (species, column) and (trait, column), where the coefficients come before the loadings.
    columns: np.ndarray
    trait_effects: np.ndarray
    error_sd: np.ndarray  # (species,)
    parameters: dict[str, np.ndarray]
    noise_sd: np.ndarray  # (factor,)
    noise: np.ndarray  # (factor, site), in sds
    # (factor,): of the covariance that the factors give the species, over the sites.
    eigenvalues: np.ndarray
    terms: list[Draw]
    bias: Draw | None = None


def factor_variances(factors: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """The `eigenvalues` of a draw, from (factor, site) and (species, factor)."""
    return np.linalg.eigvals(np.atleast_2d(np.cov(factors)) @ loadings.T @ loadings).real


class CommunityChain:
    """The first `warmup` rounds are not from the posterior."""

    def __init__(
        self, inputs: CommunityInputs, latents: Latents, rng: np.random.Generator, warmup: int
    ) -> None:
        self._matrix, self._rng, self._own = inputs.matrix, rng, len(inputs.matrix)
        self._cross = inputs.matrix @ inputs.matrix.T
        shape = inputs.factors, inputs.matrix.shape[1]
        self._factors = Factors(shape, inputs.trees, inputs.blocks, rng, warmup)
        self._prior = PooledPrior(inputs.pooling, inputs.factors, rng)
        self._latents = latents
        self._columns = np.zeros((len(inputs.intercepts), self._own + inputs.factors))
        self._columns[:, 0] = inputs.intercepts
        self._loadings[:] = rng.normal(0, LOADING_SCALE / 2, self._loadings.shape)

    @property
    def _coefficients(self) -> np.ndarray:
        return self._columns[:, : self._own]

    @property
    def _loadings(self) -> np.ndarray:
        return self._columns[:, self._own :]

    def run(self, rounds: int) -> None:
        for _ in range(rounds):
            stop_if_abandoned()
            predictors = np.vstack([self._matrix, self._factors.values])
            narrow = predictors.astype(np.float32)
            latents = self._draw_latents(narrow)
            stretch = self._draw_columns(predictors @ predictors.T, latents, narrow)
            weighted = self._loadings.T / self._latents.sd**2
            explained = (weighted @ self._coefficients) @ self._matrix
            scores = (weighted * stretch).astype(np.float32) @ latents - explained
            self._factors.update(weighted @ self._loadings, scores)
            self._trade_noise_with_coefficients()
            self._prior.update(self._columns)

    def draw(self) -> CommunityDraw:
        factors, loadings = self._factors, self._loadings / self._latents.sd[:, None]
        return CommunityDraw(
            self._columns.astype(np.float32),
            self._prior.effects[1:].copy(),
            self._latents.sd.copy(),
            self._latents.parameters(),
            factors.noise_sd.copy(),
            factors.noise.astype(np.float32),
            factor_variances(factors.values, loadings),
            factors.draw(),
        )

    def _draw_latents(self, predictors: np.ndarray) -> np.ndarray:
        return self._latents.draw(self._columns.astype(np.float32) @ predictors)

    def _draw_columns(
        self, cross: np.ndarray, latents: np.ndarray, narrow: np.ndarray
    ) -> np.ndarray:
        """One regression for each species. In one basis, all their precisions are diagonal.

        Returns the factor by which each species' latent values were multiplied first.
        """
        prior, weights = self._prior, self._latents.sd[:, None] ** -2.0
        information, basis = linalg.eigh(cross, prior.precision)
        precision, stretch = 1 + weights * information, np.ones(len(latents))
        scores, of_prior = (
            (weights * (latents @ narrow.T)) @ basis,
            prior.means @ prior.precision @ basis,
        )
        # The present columns in sds from their mean, which no stretch of the latent values alters.
        old = (
            self._columns @ prior.precision @ basis - (scores + of_prior) / precision
        ) * precision**0.5
        if self._latents.is_scale_free:
            squares = np.vecdot(latents, latents) - np.vecdot(scores, scores / precision)
            stretch = self._stretch(
                squares, np.vecdot(scores, of_prior / precision), narrow.shape[1]
            )
        mean = (stretch[:, None] * scores + of_prior) / precision
        new = _OVERRELAXATION * old + (1 - _OVERRELAXATION**2) ** 0.5 * self._rng.normal(
            size=old.shape
        )
        self._columns = (mean + new / precision**0.5) @ basis.T
        return stretch

    def _stretch(self, squares: np.ndarray, gradient: np.ndarray, sites: int) -> np.ndarray:
        """A scale move with the coefficients integrated out (Liu and Wu 1999).

        It hastens rare species and those that are well predicted. The log density of a factor g is
        (sites - 1) log g - squares g^2 / 2 + gradient g. The proposal matches its mode.
        """
        rng = self._rng
        mode = (gradient + np.sqrt(gradient**2 + 4 * sites * squares)) / (2 * squares)
        proposed = mode * np.sqrt(rng.chisquare(sites, len(squares)) / sites)
        ratio = gradient * (proposed - 1) * (1 - (proposed + 1) / (2 * mode))
        return np.where(ratio > -rng.standard_exponential(len(squares)), proposed, 1.0)

    def _trade_noise_with_coefficients(self) -> None:
        """Move a trend in the predictors from the noise to the coefficients, or back.

        No latent mean changes, so only the priors judge the move. Without it, coefficients mix
        slowly where many species fix each site's noise.
        """
        factors, own = self._factors, self._own
        loadings, precision = self._loadings * factors.noise_sd, self._prior.precision[:own, :own]
        deviations = self._coefficients - self._prior.means[:, :own]
        gradient = self._matrix @ factors.noise.T - precision @ deviations.T @ loadings
        information, left = linalg.eigh(self._cross, precision)
        strength, right = np.linalg.eigh(loadings.T @ loadings)
        # Collinear predictors and idle factors leave directions that change nothing.
        diagonal = np.add.outer(information, strength).clip(1e-8)
        normals = self._rng.standard_normal(diagonal.shape)
        trend = left @ (left.T @ gradient @ right / diagonal + normals / diagonal**0.5) @ right.T
        factors.noise -= trend.T @ self._matrix
        self._coefficients[:] += loadings @ trend.T
