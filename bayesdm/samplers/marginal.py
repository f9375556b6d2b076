"""An observation model of plain regressions, sampled whole with its latent states summed out."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from bayesdm.numeric.blocks import Block
from bayesdm.observation.model import ObservationModel
from bayesdm.observation.survey import Survey
from bayesdm.observation.values import NUMPY, ComponentValues
from bayesdm.samplers.component import Draw
from bayesdm.samplers.independence import sample_independently
from bayesdm.samplers.joint_chain import ComponentPlan
from bayesdm.support.parallel import run_threads

# With more, few proposals are accepted.
_MOST_PARAMETERS = 40
# Sites with a detection, for each parameter. Fewer leave tails and modes that no proposal finds.
_LEAST_SITES = 4
# Rows times points. A batch stays within the processor's cache.
_BATCH = 2**17
# On its unconstrained scale, beyond which a family's parameter would overflow.
_FARTHEST = 30


class MarginalPlan(ComponentPlan, Protocol):
    @property
    def blocks(self) -> Sequence[Block]: ...


def sample_marginal(
    model: ObservationModel,
    survey: Survey,
    plans: Mapping[str, MarginalPlan],
    options: Mapping[str, Any],
) -> list[list[dict[str, Draw]]] | None:
    """The draws of each chain, or None if this model or its posterior needs a `JointChain`."""
    if not all(map(_is_plain, plans.values())):
        return None
    parts = {name: _Regression(plan) for name, plan in plans.items()}
    starts = [part.start for part in parts.values()]
    ends = np.cumsum(list(map(len, starts)))
    found = np.count_nonzero(survey.sums(survey.y))
    if not 0 < ends[-1] <= min(_MOST_PARAMETERS, found / _LEAST_SITES):
        return None

    def by_part(points: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(parts, np.split(points, ends[:-1]), strict=True))

    @np.errstate(all="ignore")
    def of_batch(points: np.ndarray) -> np.ndarray:
        values, total = {}, np.zeros(points.shape[1])
        for name, own in by_part(points).items():
            named, log_prior = parts[name].constrain(own)
            values[name], total = parts[name].values(named), total + log_prior
        total += model.log_likelihood(survey, values, NUMPY).sum(axis=0)
        return np.where(np.isfinite(total), total, -np.inf)

    def log_posterior(points: np.ndarray) -> np.ndarray:
        count = points.shape[1]
        batches = np.array_split(points, min(1 + count * len(survey.y) // _BATCH, count), axis=1)
        return np.concatenate(run_threads(of_batch, batches, options["cores"]))

    if (draws := sample_independently(log_posterior, np.concatenate(starts), options)) is None:
        return None
    chains = []
    for points in draws.swapaxes(0, 1):
        each = [parts[name].draws(own) for name, own in by_part(points).items()]
        chains.append([dict(zip(parts, draw, strict=True)) for draw in zip(*each, strict=True)])
    return chains


def _is_plain(plan: MarginalPlan) -> bool:
    """Whether every prior is fixed, and every parameter of its family is one number."""
    return (
        plan.trees is None
        and all(type(b) is Block and not (b.hyperparameters or b.is_positive) for b in plan.blocks)
        and not any(prior.shape for prior in plan.likelihood().priors.values())
    )


class _Regression:
    """One component. A point holds its coefficients, and then its family's parameters."""

    def __init__(self, plan: MarginalPlan) -> None:
        likelihood = plan.likelihood()
        self._blocks, self._offset = plan.blocks, plan.offset[:, None]
        self._family, self._priors = likelihood.family, likelihood.priors
        means = [np.full(block.size, block.mean, float) for block in self._blocks]
        self.start = np.hstack([*means, [p.unconstrain(p.start) for p in self._priors.values()]])

    def constrain(self, points: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Each variable as (point, ...), and the log prior of each point."""
        named, log_prior = {}, np.zeros(points.shape[1])
        for block in self._blocks:
            named[block.name], points = points[: block.size].T, points[block.size :]
            squares, degrees = np.square((named[block.name] - block.mean) / block.sd), block.degrees
            heavy = (degrees + 1) * np.log1p(squares / degrees)
            log_prior -= np.where(np.isfinite(degrees), heavy, squares).sum(axis=1) / 2
        for (name, prior), own in zip(self._priors.items(), points, strict=True):
            pairs = [prior.constrain(value) for value in own.clip(-_FARTHEST, _FARTHEST)]
            named[name] = np.array([value for value, _ in pairs])
            densities = [prior.log_density(value) + jacobian for value, jacobian in pairs]
            log_prior += np.where(abs(own) < _FARTHEST, densities, -np.inf)
        return named, log_prior

    def values(self, named: Mapping[str, np.ndarray]) -> ComponentValues:
        eta = sum((block.basis @ named[block.name].T for block in self._blocks), self._offset)
        return ComponentValues(self._family, eta, self._family.packed(named, 1))

    @np.errstate(invalid="ignore")
    def draws(self, points: np.ndarray) -> list[Draw]:
        named = self.constrain(points)[0]
        return [Draw({k: v[i] for k, v in named.items()}, None) for i in range(points.shape[1])]
