"""Some species given others, which reveal part of a site's noise.

In each draw, the noise gets a normal posterior by expectation propagation (Minka 2001; Rasmussen
and Williams 2006, section 3.6). Loops run over the draws last, so that they vectorise.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesdm.formula.rows import Rows
from bayesdm.numeric.jit import kernel, reduction
from bayesdm.numeric.special import exp, f32, normal_tail
from bayesdm.posterior.community.joint import CommunityFit, JointPredictor
from bayesdm.support.labels import require_names

_PASSES = 3
# Beyond this many standard deviations the tail's probability nears the smallest float32.
_FAR = f32(11)


@dataclass(frozen=True)
class Conditioned:
    predictor: JointPredictor
    noise_loadings: np.ndarray  # (species, factor, draw) float32
    # Of the species that are given, and the names of their columns.
    positions: np.ndarray
    columns: tuple[str, ...]

    @classmethod
    def of(cls, community: CommunityFit, given: Sequence[str]) -> Self:
        community.require_noise("given=")
        if community.sites.observation_model:
            raise ValueError(
                "given= takes a 0 as an absence, which in Occupancy it is not. Drop it."
            )
        if not community.sites.family.is_binary:
            raise ValueError("given= is for a Community of presences. Recode the response.")
        names = list(dict.fromkeys([given] if isinstance(given, str) else given))
        require_names(names, community.species, "fitted species")
        if len(names) == len(community.species):
            raise ValueError("Every species is given, so none is left to predict. Give fewer.")
        positions = np.array([community.species.index(name) for name in names], np.int64)
        loadings = community.noise_loadings.astype(np.float32)
        return cls(community.predictor, loadings, positions, tuple(map(str, names)))

    @property
    def others(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.noise_loadings)), self.positions)

    def __call__(self, rows: Rows) -> np.ndarray:
        """(row, other species, draw): the probit of each one's chance."""
        found = np.reshape([rows.extra[name] for name in self.columns], (-1, len(rows))).T
        if (is_wrong := ~(np.isin(found, (0, 1)) | np.isnan(found))).any():
            raise ValueError(
                f"{self.columns[is_wrong.any(axis=0).argmax()]!r} has {found[is_wrong][0]:g}. A "
                "species that is given must be 1 or 0, or missing where it is unknown."
            )
        etas = np.stack(list(self.predictor.etas(rows)), axis=1)
        signs = np.ascontiguousarray(np.nan_to_num(2 * found - 1), np.float32)
        _condition(etas, self.noise_loadings, self.positions, signs, self.others)
        return etas[:, self.others]


@reduction
def _project(
    mean: np.ndarray,
    covariance: np.ndarray,
    loadings: np.ndarray,
    leaning: np.ndarray,
    moments: np.ndarray,
) -> None:
    """The mean and variance of a species' share of the noise, and that of its own error.

    `leaning` is that share's covariance with the noise.
    """
    factors, draws = loadings.shape
    for d in range(draws):
        moments[0, d], moments[1, d], moments[2, d] = 0, 0, 1
    for k in range(factors):
        own, loading = leaning[k], loadings[k]
        for d in range(draws):
            own[d] = 0
        for other in range(factors):
            row, weight = covariance[k, other], loadings[other]
            for d in range(draws):
                own[d] += row[d] * weight[d]
        for d in range(draws):
            moments[0, d] += loading[d] * mean[k, d]
            moments[1, d] += loading[d] * own[d]
            moments[2, d] -= loading[d] * loading[d]


@reduction
def _match_moments(
    eta: np.ndarray, sign: np.float32, moments: np.ndarray, natural: np.ndarray
) -> None:
    """Renew one observation's `natural` parameters. `moments` become the steps that follow."""
    one = f32(1)
    for d in range(len(eta)):
        mean, variance, precision, pull = moments[0, d], moments[1, d], natural[0, d], natural[1, d]
        # The cavity distribution leaves this observation out.
        widening = one / (one - variance * precision)
        cavity_mean, cavity_variance = (mean - variance * pull) * widening, variance * widening
        sd = np.sqrt(cavity_variance + moments[2, d])
        z = max(sign * (eta[d] + cavity_mean) / sd, -_FAR)
        tail = normal_tail(z)
        hazard = f32(0.39894228) * exp(f32(-0.5) * z * z) / (one - tail if z > 0 else tail)
        gradient, curvature = sign * hazard / sd, min(hazard * (hazard + z), one) / (sd * sd)
        growth = one / (one - cavity_variance * curvature)
        natural[0, d] = curvature * growth
        natural[1, d] = (gradient + cavity_mean * curvature) * growth
        change = natural[0, d] - precision
        moments[0, d] = (natural[1, d] - pull - change * mean) / (one + change * variance)
        moments[1, d] = change / (one + change * variance)


@kernel(fastmath={"contract", "nsz"})
def _condition(
    etas: np.ndarray, loadings: np.ndarray, given: np.ndarray, signs: np.ndarray, others: np.ndarray
) -> None:
    """Overwrite the `others` in `etas` (row, species, draw). A sign of 0 means unknown."""
    _, factors, draws = loadings.shape
    leaning, moments = np.empty((factors, draws), np.float32), np.empty((3, draws), np.float32)
    for row in range(len(etas)):
        mean = np.zeros((factors, draws), np.float32)
        covariance = np.zeros((factors, factors, draws), np.float32)
        natural = np.zeros((len(given), 2, draws), np.float32)
        for k in range(factors):
            covariance[k, k] = 1
        for step in range(_PASSES * len(given)):
            g = step % len(given)
            if signs[row, g] == 0:
                continue
            _project(mean, covariance, loadings[given[g]], leaning, moments)
            _match_moments(etas[row, given[g]], signs[row, g], moments, natural[g])
            for k in range(factors):
                for d in range(draws):
                    mean[k, d] += leaning[k, d] * moments[0, d]
                for other in range(factors):
                    entries, left, right = covariance[k, other], leaning[k], leaning[other]
                    for d in range(draws):
                        entries[d] -= left[d] * right[d] * moments[1, d]
        for species in others:
            _project(mean, covariance, loadings[species], leaning, moments)
            eta = etas[row, species]
            for d in range(draws):
                eta[d] = (eta[d] + moments[0, d]) / np.sqrt(moments[1, d] + moments[2, d])
