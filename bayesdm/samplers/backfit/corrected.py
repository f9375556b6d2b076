"""Backfitting under any likelihood, with Gaussian backfitting as a Metropolis-Hastings proposal.

The likelihood is replaced by a Gaussian approximation, which is fixed after warm-up. A batch of
trees is updated under it, forwards or backwards at random so that the update is reversible. The
batch is accepted by the ratio of the exact likelihood to the approximate one. This is the surrogate
transition method of Liu (2001), Monte Carlo Strategies in Scientific Computing.
"""

import math

import numpy as np

from bayesdm.families.forms import GaussianForm
from bayesdm.samplers.backfit.sweeper import Sweeper
from bayesdm.samplers.likelihood import Likelihood

_LEAST_WARMUP = 100
_SWEEPS_PER_FIT = 5
_WANTED_ACCEPTANCE = 0.55
# In sds of the forest. A larger working residual would lose precision in float32.
_LARGEST_WORKING_RESIDUAL = 30


class CorrectedSweeps:
    """It asks the likelihood only for `log_density` and `derivatives`."""

    def __init__(
        self, sweeper: Sweeper, likelihood: Likelihood, rng: np.random.Generator, warmup: int
    ) -> None:
        self._sweeper, self._likelihood, self._rng = sweeper, likelihood, rng
        self._warmup, self._sweeps = max(warmup, _LEAST_WARMUP), 0
        self._batch_size = min(5.0, sweeper.prior.trees)
        # Moving moments of the linear predictor in warm-up, where the approximation is fitted.
        self._mean = self._variance = np.zeros(0)

    def run(self, sweeps: int, offset: np.ndarray) -> None:
        """`offset` is the rest of the linear predictor."""
        # Extreme proposals overflow, and are rejected.
        with np.errstate(all="ignore"):
            for sweep in range(sweeps):
                is_warming = self._sweeps < self._warmup
                if is_warming:
                    self._track(offset + self._sweeper.values())
                is_early = self._sweeps < _LEAST_WARMUP // 2
                if not sweep or is_early or (is_warming and sweep % _SWEEPS_PER_FIT == 0):
                    form = self._approximation(offset)
                    self._sweeper.load(form)
                    densities = self._densities(form, offset)
                densities = self._sweep(form, offset, *densities)

    def _track(self, eta: np.ndarray) -> None:
        if not self._sweeps:
            self._mean, self._variance = eta, np.zeros_like(eta)
        # The moving average covers about the last quarter of the sweeps so far.
        share, change = min(4 / (1 + self._sweeps), 1), eta - self._mean
        self._mean = self._mean + share * change
        self._variance = (1 - share) * (self._variance + share * change**2)

    def _approximation(self, offset: np.ndarray) -> GaussianForm:
        gradient, working_weights = self._likelihood.mean_derivatives(
            self._mean, np.sqrt(self._variance)
        )
        prior = self._sweeper.prior
        reach = _LARGEST_WORKING_RESIDUAL * prior.leaf_sd * math.sqrt(prior.trees)
        working_weights = np.maximum(working_weights, np.abs(gradient) / reach)
        is_usable = np.isfinite(working_weights) & (working_weights > 0)
        working_response = self._mean - offset + np.where(is_usable, gradient / working_weights, 0)
        return GaussianForm(np.where(is_usable, working_weights, 0), working_response)

    def _densities(self, form: GaussianForm, offset: np.ndarray) -> tuple[float, float]:
        """The exact log likelihood, and the approximate one."""
        values = self._sweeper.values()
        approximate = -(form.weights @ np.square(form.target - values)) / 2
        return self._likelihood.log_density(offset + values), approximate

    def _sweep(
        self, form: GaussianForm, offset: np.ndarray, exact: float, approximate: float
    ) -> tuple[float, float]:
        """It takes the `_densities` before the sweep, and returns those after."""
        trees = self._sweeper.prior.trees
        if self._sweeps >= self._warmup and not math.isfinite(exact):
            raise FloatingPointError("A chain has reached a point of zero density.")
        batches, accepted = math.ceil(trees / self._batch_size), 0
        for batch in range(batches):
            ends = batch * trees // batches, (batch + 1) * trees // batches - 1
            undo = self._sweeper.update_trees(*(ends if self._rng.random() < 0.5 else ends[::-1]))
            new_exact, new_approximate = self._densities(form, offset)
            log_ratio = new_exact - exact - (new_approximate - approximate)
            # Far from the posterior the approximation is poor, so accept any improvement.
            is_early_ascent = self._sweeps < _LEAST_WARMUP // 2 and new_exact > exact
            if is_early_ascent or log_ratio > -self._rng.exponential():
                exact, approximate, accepted = new_exact, new_approximate, accepted + 1
            else:
                undo()
        self._sweeper.update_prior()
        if self._sweeps < self._warmup:
            step = (accepted / batches - _WANTED_ACCEPTANCE) / math.sqrt(1 + self._sweeps / 10)
            self._batch_size = min(max(self._batch_size * math.exp(step), 1), trees)
        self._sweeps += 1
        return exact, approximate
