"""Metropolis-Hastings updates of one block's hyperparameters, jointly with its coefficients.

This is the one-block update of Knorr-Held and Rue (2002).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayesdm.numeric.blocks import Block
from bayesdm.samplers.additive.joint import JointMoves, Proposal, acceptance_probability
from bayesdm.samplers.additive.tuning import HyperparameterProposal
from bayesdm.samplers.likelihood import Likelihood

# Beyond this, the squares of hyperparameters would overflow.
_LARGEST_UNCONSTRAINED = 100
# An update that takes fewer arithmetic operations than this is mostly Python's overhead.
_CHEAP_OPERATIONS = 3e6


class _Hyperparameters(NamedTuple):
    unconstrained: np.ndarray
    values: np.ndarray
    parameters: Any
    log_prior: float  # of `unconstrained`


class HyperparameterMoves:
    """Proposes unconstrained hyperparameters, followed by the log dispersion if included."""

    def __init__(
        self,
        joint: JointMoves,
        block: Block,
        likelihood: Likelihood,
        with_dispersion: bool,
        has_times: bool,
    ) -> None:
        self.block, self._joint, self._likelihood = block, joint, likelihood
        self._dispersion_prior = likelihood.dispersion_prior if with_dispersion else None
        self._size = len(block.hyperparameters)
        is_cheap = joint.system.layout.operations + 500 * len(likelihood.y) < _CHEAP_OPERATIONS
        # On a small problem most of the time is overhead, so a second proposal costs little.
        # Beside a field in time, it is needed.
        self.attempts = 2 if (is_cheap or has_times) and self._size > 1 else 1
        self._now = self._unconstrain(np.array([*block.hyperparameters.values()]))
        self._proposer = HyperparameterProposal(len(self._now.unconstrained))

    @property
    def values(self) -> np.ndarray:
        return self._now.values

    def start_from(self, values: np.ndarray) -> None:
        """Call before `draw`, since other updates may have changed these or the dispersion."""
        if values is not self.values or self._likelihood.parameters != self._now.parameters:
            self._now = self._unconstrain(values)

    def draw(self, rng: np.random.Generator, is_warming_up: bool) -> None:
        unconstrained, log_hastings = self._proposer.propose(self._now.unconstrained, rng)
        proposed, proposal = self._propose_at(unconstrained)
        acceptance = acceptance_probability(proposal.log_ratio + log_hastings)
        if rng.random() < acceptance:
            self._accept(proposed, proposal)
        if is_warming_up:
            self._proposer.learn(self._now.unconstrained, acceptance)

    def refit(self, goes_to_mode: bool) -> None:
        """During warm-up, adapt the proposal's covariance, and move to the mode if asked."""
        mode = self._proposer.refit(
            self._now.unconstrained,
            lambda unconstrained: self._propose_at(unconstrained)[1].log_ratio,
        )
        if goes_to_mode:
            proposed, proposal = self._propose_at(mode)
            if proposal.log_ratio > 0:
                self._accept(proposed, proposal)

    def _unconstrain(self, values: np.ndarray) -> _Hyperparameters:
        parameters, unconstrained = self._likelihood.parameters, self.block.unconstrain(values)
        if self._dispersion_prior:
            unconstrained = np.append(unconstrained, self._dispersion_prior.unconstrain(parameters))
        return _Hyperparameters(
            unconstrained, values, parameters, self._constrain(unconstrained).log_prior
        )

    def _constrain(self, unconstrained: np.ndarray) -> _Hyperparameters:
        values, density = self.block.constrain(unconstrained[: self._size])
        if not math.isnan(density):
            density += self.block.log_prior(values)
        parameters = self._likelihood.parameters
        if self._dispersion_prior:
            parameters, log_jacobian = self._dispersion_prior.constrain(unconstrained[-1])
            density += self._dispersion_prior.log_density(parameters) + log_jacobian
        return _Hyperparameters(unconstrained, values, parameters, density)

    def _propose_at(self, unconstrained: np.ndarray) -> tuple[_Hyperparameters, Proposal]:
        refused = self._now, Proposal(self._joint.point, -math.inf)
        if not all(abs(value) < _LARGEST_UNCONSTRAINED for value in unconstrained.tolist()):
            return refused
        new = self._constrain(unconstrained)
        if not math.isfinite(new.log_prior):
            return refused
        proposal = self._joint.propose_prior(
            self.block, self.block.precision_root(new.values), new.parameters
        )
        proposal.log_ratio += new.log_prior - self._now.log_prior
        return new, proposal

    def _accept(self, proposed: _Hyperparameters, proposal: Proposal) -> None:
        self._now, self._likelihood.parameters = proposed, proposed.parameters
        self._joint.point = proposal.point
