"""The moves of one block's hyperparameters, which carry its coefficients along."""

import math
from typing import Any, NamedTuple

import numpy as np

from bayesdm.numeric.blocks import Block
from bayesdm.samplers.additive.joint import JointMoves, Trial, chance
from bayesdm.samplers.additive.tuning import HyperparameterProposal
from bayesdm.samplers.likelihood import Likelihood

# Beyond this, the squares of hyperparameters would overflow.
_FARTHEST = 100
_CHEAP_OPERATIONS = 3e6


class _Setting(NamedTuple):
    free: np.ndarray
    values: np.ndarray
    parameters: Any
    log_prior: float  # of `free`


class HyperparameterMoves:
    """Works on a block's free coordinates, and then the log dispersion if that joins in."""

    def __init__(
        self, joint: JointMoves, block: Block, likelihood: Likelihood, with_dispersion: bool
    ) -> None:
        self.block, self._joint, self._likelihood = block, joint, likelihood
        self._dispersion_prior = likelihood.dispersion_prior if with_dispersion else None
        self._size = len(block.hyperparameters)
        is_cheap = joint.system.layout.operations + 500 * len(likelihood.y) < _CHEAP_OPERATIONS
        # Most of a small problem's time is overhead, which a second attempt does not repeat.
        self.attempts = 2 if is_cheap and self._size > 1 else 1
        self._now = self._setting_at(np.array([*block.hyperparameters.values()]))
        self._proposal = HyperparameterProposal(len(self._now.free))

    @property
    def values(self) -> np.ndarray:
        return self._now.values

    def start_from(self, values: np.ndarray) -> None:
        """Call before any moves, since others may have changed these or the dispersion."""
        if values is not self.values or self._likelihood.parameters != self._now.parameters:
            self._now = self._setting_at(values)

    def draw(self, rng: np.random.Generator, is_warming_up: bool) -> None:
        free, log_ratio = self._proposal.propose(self._now.free, rng)
        setting, trial = self._trial(free)
        acceptance = chance(trial.gain + log_ratio)
        if rng.random() < acceptance:
            self._accept(setting, trial)
        if is_warming_up:
            self._proposal.learn(self._now.free, acceptance)

    def refit(self, climbs: bool) -> None:
        """During warm-up: reshape the proposal, and if asked go to the mode."""
        mode = self._proposal.refit(self._now.free, lambda free: self._trial(free)[1].gain)
        if climbs:
            setting, trial = self._trial(mode)
            if trial.gain > 0:
                self._accept(setting, trial)

    def _setting_at(self, values: np.ndarray) -> _Setting:
        parameters, free = self._likelihood.parameters, self.block.to_free(values)
        if self._dispersion_prior:
            free = np.append(free, self._dispersion_prior.unconstrain(parameters))
        return _Setting(free, values, parameters, self._read(free).log_prior)

    def _read(self, free: np.ndarray) -> _Setting:
        values, density = self.block.from_free(free[: self._size])
        if not math.isnan(density):
            density += self.block.log_prior(values)
        parameters = self._likelihood.parameters
        if self._dispersion_prior:
            parameters, log_jacobian = self._dispersion_prior.constrain(free[-1])
            density += self._dispersion_prior.log_density(parameters) + log_jacobian
        return _Setting(free, values, parameters, density)

    def _trial(self, free: np.ndarray) -> tuple[_Setting, Trial]:
        refused = self._now, Trial(self._joint.point, -math.inf)
        if not all(abs(value) < _FARTHEST for value in free.tolist()):
            return refused
        new = self._read(free)
        if not math.isfinite(new.log_prior):
            return refused
        trial = self._joint.trial(self.block, self.block.precision_root(new.values), new.parameters)
        trial.gain += new.log_prior - self._now.log_prior
        return new, trial

    def _accept(self, setting: _Setting, trial: Trial) -> None:
        self._now, self._likelihood.parameters = setting, setting.parameters
        self._joint.point = trial.point
