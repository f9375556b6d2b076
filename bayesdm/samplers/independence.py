"""Metropolis-Hastings with proposals that ignore the chain's state (Tierney 1994).

All proposals are known in advance, so their densities are computed in batches, and the chain is
then a loop over numbers. It suits a posterior of few parameters that is not far from normal.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

# From (parameter, point) to (point,).
type LogDensity = Callable[[np.ndarray], np.ndarray]

_DEGREES = 5
_PILOT, _MOST_PILOTS, _WARMUP = 400, 4, 30
# Effective sizes of the importance weights, as shares of the proposals.
_GOOD, _USABLE = 0.5, 0.3


@dataclass(frozen=True)
class _StudentT:
    centre: np.ndarray
    # The Cholesky factor of the scale matrix.
    root: np.ndarray

    def weighted(self, target: LogDensity, count: int, rng: np.random.Generator) -> "_Proposals":
        size = len(self.centre)
        standard = rng.normal(size=(size, count)) / np.sqrt(rng.chisquare(_DEGREES, count))
        points = self.centre[:, None] + _DEGREES**0.5 * self.root @ standard
        own = -(_DEGREES + size) / 2 * np.log1p(np.square(standard).sum(axis=0))
        return _Proposals(points, target(points) - own)

    def adapted(self, pilot: "_Proposals") -> Self:
        """Towards the pilot's weighted moments, by as much as its effective size deserves."""
        weights, effective = pilot.weights, pilot.efficiency * len(pilot.weights)
        trust, mean = effective / (effective + 3 * len(self.centre)), pilot.points @ weights
        gaps = pilot.points - mean[:, None]
        scale = trust * (gaps * weights) @ gaps.T + (1 - trust) * self.root @ self.root.T
        return type(self)(self.centre + trust * (mean - self.centre), np.linalg.cholesky(scale))


@dataclass(frozen=True)
class _Proposals:
    points: np.ndarray
    log_weights: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        weights = np.exp(self.log_weights - self.log_weights.max())
        return weights / weights.sum()

    @property
    def efficiency(self) -> float:
        return float(1 / np.square(self.weights).sum() / len(self.log_weights))


@np.errstate(all="ignore")  # Points far out overflow, and have no weight.
def sample_independently(
    target: LogDensity, start: np.ndarray, options: Mapping[str, Any]
) -> np.ndarray | None:
    """(parameter, chain, draw), or None if a Student-t is too unlike the posterior to propose.

    `options` are those that `Sampling.settled` gives. Pilot batches take the place of tuning.
    """
    rng = np.random.default_rng(options["random_seed"])
    if (proposal := _at_the_mode(target, start)) is None:
        return None
    for _ in range(_MOST_PILOTS):
        pilot = proposal.weighted(target, _PILOT, rng)
        if not pilot.efficiency > 0:
            return None
        proposal = proposal.adapted(pilot)
        if pilot.efficiency > _GOOD:
            break
    if pilot.efficiency < _USABLE:
        return None
    chains, thin = options["chains"], options["thin"]
    steps = _WARMUP + options["draws"] * thin
    proposals = proposal.weighted(target, chains * steps, rng)
    # A tail that the pilots missed shows as a few huge weights, at which a chain would stick.
    if not proposals.efficiency > _USABLE:
        return None
    by_chain = enumerate(proposals.log_weights.reshape(chains, steps))
    visited = np.array([chain * steps + _walk(own, rng) for chain, own in by_chain])
    return proposals.points[:, visited[:, _WARMUP + thin - 1 :: thin]]


def _walk(log_weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The proposal at which the chain stands after each step."""
    weights, slacks = log_weights.tolist(), rng.exponential(size=len(log_weights)).tolist()
    visited = [0]
    for step in range(1, len(weights)):
        is_accepted = weights[step] + slacks[step] > weights[visited[-1]]
        visited.append(step if is_accepted else visited[-1])
    return np.array(visited)


def _at_the_mode(target: LogDensity, start: np.ndarray) -> _StudentT | None:
    """The Laplace approximation with heavier tails. Derivatives are by finite differences."""
    from scipy.optimize import minimize

    size = len(start)
    steps = np.column_stack([np.zeros(size), np.eye(size)])

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        at, *beside = -target(point[:, None] + 1e-6 * steps)
        return at, np.nan_to_num((np.array(beside) - at) / 1e-6)

    mode = minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-7}).x
    pairs = (steps[:, :, None] + steps[:, None]).reshape(size, -1)
    around = target(mode[:, None] + 1e-3 * pairs).reshape(size + 1, size + 1)
    precision = (around[:1, 1:] + around[1:, :1] - around[1:, 1:] - around[0, 0]) / 1e-6
    if not np.isfinite(precision).all() or np.linalg.eigvalsh(precision)[0] < 1e-6:
        return None
    return _StudentT(mode, np.linalg.cholesky(np.linalg.inv(precision)))
