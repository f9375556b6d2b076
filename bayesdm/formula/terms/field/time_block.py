"""A field's values at its knots at each time, under a separable prior."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from scipy.special import expit, log_expit, logit

from bayesdm.formula.terms.field.block import FieldBlock
from bayesdm.formula.timeline import Timeline
from bayesdm.numeric.blocks import Block
from bayesdm.numeric.processes import chain_root

_IN_WORDS = {"ar1": "AR(1)", "iid": "independent", "walk": "a random walk"}


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldInTimeBlock(Block):
    """The knots of the first time, then of the next. Each time's innovation is a field of `space`.

    So the precision's root is the Kronecker product of the process's and the field's.
    """

    space: FieldBlock
    timeline: Timeline
    process: str
    # Where chains start, for an AR(1) process.
    first_rho: float

    @property
    def repeated_basis(self) -> object:
        return self.space.basis

    @property
    def _has_rho(self) -> bool:
        return self.process == "ar1"

    def _parts(self, values: np.ndarray) -> list[np.ndarray]:
        """The hyperparameters of space, and any of time."""
        count = len(values) - self._has_rho
        return [values[:count], values[count:]]

    @cached_property
    def _typical_gap(self) -> float:
        """The correlation across it has a uniform prior."""
        return float(np.median(np.diff(self.timeline.steps)))

    @property
    def hyperparameters(self) -> dict[str, float]:
        rho = {f"{self.name}_rho": self.first_rho} if self._has_rho else {}
        return self.space.hyperparameters | rho

    @property
    def priors(self) -> dict[str, str]:
        priors, line = self.space.priors, self.timeline
        priors[self.name] += f" at each of {len(line.times)} times; {_IN_WORDS[self.process]}"
        if self.process != "iid":
            priors[self.name] += f", in steps of {line.step_text}"
        if self._has_rho:
            priors[f"{self.name}_rho"] = f"Beta({self._typical_gap:.3g}, 1)"
        return priors

    def log_prior(self, hyperparameters: np.ndarray) -> float:
        density = self.space.log_prior(self._parts(hyperparameters)[0])
        if not self._has_rho:
            return density
        rho = hyperparameters[-1]
        return density + (self._typical_gap - 1) * math.log(rho) if rho < 1 else -math.inf

    def unconstrain(self, hyperparameters: np.ndarray) -> np.ndarray:
        of_space, rho = self._parts(hyperparameters)
        return np.append(self.space.unconstrain(of_space), logit(rho))

    def constrain(self, unconstrained: np.ndarray) -> tuple[np.ndarray, float]:
        of_space, odds = self._parts(unconstrained)
        values, log_jacobian = self.space.constrain(of_space)
        log_jacobian += (log_expit(odds) + log_expit(-odds)).sum()
        return np.append(values, expit(odds)), log_jacobian

    @cached_property
    def neighbours(self) -> np.ndarray:
        """In the same field, and then in the one before; the first has only itself there."""
        starts = self.space.size * np.arange(len(self.timeline.times))[:, None, None]
        own = self.space.neighbours + starts
        if self.process != "iid":
            own = np.concatenate([own, np.concatenate([own[:1], own[:-1]])], axis=2)
        return own.reshape(self.size, -1)

    def precision_root(self, hyperparameters: np.ndarray) -> np.ndarray:
        of_space, rho = self._parts(hyperparameters)
        in_time = chain_root(self.process, self.timeline.steps, *rho)
        in_time = in_time[:, None, : 1 if self.process == "iid" else 2, None]
        in_space = self.space.precision_root(of_space)
        return (in_time * in_space[:, None]).reshape(self.size, -1)

    def reported(self, draws: np.ndarray) -> xr.Dataset:
        time = f"{self.name}_time"
        values = draws.astype(np.float32).reshape(*draws.shape[:2], -1, self.space.size)
        dims = ("chain", "draw", time, self.space.dim)
        return xr.Dataset({self.name: (dims, values)}, {time: self.timeline.labels})
