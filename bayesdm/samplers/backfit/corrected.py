"""Backfitting under any likelihood, by a Metropolis test of what the Gaussian kernel proposes.

Each row's log density is replaced by a parabola, which after warm-up does not depend on the trees.
A block of trees is updated under the parabolas, forwards or backwards at random. That is
reversible, so the block is kept with the chance that the ratio of true to parabolic likelihood
gives.
"""

import math

import numpy as np

from bayesdm.families.forms import GaussianForm
from bayesdm.samplers.backfit.sweeper import Sweeper
from bayesdm.samplers.likelihood import Likelihood

_LEAST_WARMUP = 100
_SWEEPS_PER_FIT = 5
_WANTED_ACCEPTANCE = 0.55
# A parabola's peak is kept within this many of the forest's sds, for float32's sake.
_FURTHEST_PEAK = 30


class CorrectedSweeps:
    """It asks the likelihood only for `log_density` and `derivatives`."""

    def __init__(
        self, sweeper: Sweeper, likelihood: Likelihood, rng: np.random.Generator, warmup: int
    ) -> None:
        self._sweeper, self._likelihood, self._rng = sweeper, likelihood, rng
        self._warmup, self._sweeps = max(warmup, _LEAST_WARMUP), 0
        self._block = min(5.0, sweeper.prior.trees)
        # Moving moments of the linear predictor in warm-up, over which the parabolas are fitted.
        self._mean = self._variance = np.zeros(0)

    def run(self, sweeps: int, known: np.ndarray) -> None:
        """`known` is the rest of the linear predictor."""
        # Wild proposals overflow, and are refused.
        with np.errstate(all="ignore"):
            for sweep in range(sweeps):
                is_warming = self._sweeps < self._warmup
                if is_warming:
                    self._track(known + self._sweeper.values())
                is_early = self._sweeps < _LEAST_WARMUP // 2
                if not sweep or is_early or (is_warming and sweep % _SWEEPS_PER_FIT == 0):
                    form = self._parabolas(known)
                    self._sweeper.load(form)
                self._sweep(form, known)

    def _track(self, eta: np.ndarray) -> None:
        if not self._sweeps:
            self._mean, self._variance = eta, np.zeros_like(eta)
        # It remembers about the last quarter of the sweeps so far.
        share, change = min(4 / (1 + self._sweeps), 1), eta - self._mean
        self._mean = self._mean + share * change
        self._variance = (1 - share) * (self._variance + share * change**2)

    def _parabolas(self, known: np.ndarray) -> GaussianForm:
        slope, curvature = self._likelihood.mean_derivatives(self._mean, np.sqrt(self._variance))
        prior = self._sweeper.prior
        reach = _FURTHEST_PEAK * prior.leaf_sd * math.sqrt(prior.trees)
        curvature = np.maximum(curvature, np.abs(slope) / reach)
        is_usable = np.isfinite(curvature) & (curvature > 0)
        peak = self._mean - known + np.where(is_usable, slope / curvature, 0)
        return GaussianForm(np.where(is_usable, curvature, 0), peak)

    def _sweep(self, form: GaussianForm, known: np.ndarray) -> None:
        def densities() -> tuple[float, float]:
            values = self._sweeper.values()
            parabolic = -(form.weights @ np.square(form.target - values)) / 2
            return self._likelihood.log_density(known + values), parabolic

        trees, (true, parabolic) = self._sweeper.prior.trees, densities()
        if self._sweeps >= self._warmup and not math.isfinite(true):
            raise FloatingPointError("A chain has reached a point of zero density.")
        blocks, kept = math.ceil(trees / self._block), 0
        for block in range(blocks):
            ends = block * trees // blocks, (block + 1) * trees // blocks - 1
            undo = self._sweeper.update_trees(*(ends if self._rng.random() < 0.5 else ends[::-1]))
            new_true, new_parabolic = densities()
            gain = new_true - true - (new_parabolic - parabolic)
            # Far from the posterior the parabolas are poor, and the test would refuse real gains.
            is_climbing = self._sweeps < _LEAST_WARMUP // 2 and new_true > true
            if is_climbing or gain > -self._rng.exponential():
                true, parabolic, kept = new_true, new_parabolic, kept + 1
            else:
                undo()
        self._sweeper.update_prior()
        if self._sweeps < self._warmup:
            step = (kept / blocks - _WANTED_ACCEPTANCE) / math.sqrt(1 + self._sweeps / 10)
            self._block = min(max(self._block * math.exp(step), 1), trees)
        self._sweeps += 1
