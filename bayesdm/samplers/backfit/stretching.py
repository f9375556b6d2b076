"""A Metropolis update that rescales the forest about its mean, together with the leaves' sd.

There are many weakly identified leaves, so a Gibbs update of their sd hardly moves. Interweaving
that centred update with this non-centred one mixes much faster (Yu and Meng 2011).
"""

import math

import numpy as np

from bayesdm.numeric.jit import inner, reduction
from bayesdm.numeric.random_numbers import normal, uniform
from bayesdm.numeric.special import expm1, f32, log
from bayesdm.samplers.backfit.learned_prior import (
    LEAF_SD_SHAPE,
    SWEEPS_PER_SD_UPDATE,
    leaf_sd_log_ratio,
    move_leaves,
)
from bayesdm.samplers.backfit.state import MULTIPLIED, State

# In sds of the posterior, which is about the best step for a random walk on one number.
_STEP = 2.4


@inner
def stretch_forest(state: State) -> None:
    scalars = state.scalars[0]
    if not scalars.leaf_sd_mean or scalars.sweeps % SWEEPS_PER_SD_UPDATE:
        return
    mean, squares = _center_values(state)
    sd = 1 / math.sqrt(scalars.leaf_precision)
    # The update does not change squares / sd^2, so the proposal is symmetric.
    step = _STEP / math.sqrt(
        scalars.precision * squares / sd**2 + LEAF_SD_SHAPE / scalars.leaf_sd_mean**2
    )
    growth = step * normal(state.scalars) / sd
    if growth <= -1:
        return
    if scalars.kernel == MULTIPLIED:
        log_ratio = scalars.precision * _poisson_log_ratio(state, f32(growth))
    else:
        log_ratio = scalars.precision * growth * (_weighted_product(state) - growth * squares / 2)
    intercept = scalars.intercept + growth * (scalars.intercept - mean)
    log_ratio += scalars.intercept_precision * (scalars.intercept**2 - intercept**2) / 2
    log_ratio += leaf_sd_log_ratio(state, sd, sd * (1 + growth)) - math.log1p(growth)
    if math.log(uniform(state.scalars)) < log_ratio:
        move_leaves(state.nodes, state.trees, 1 + growth, 0.0)
        scalars.intercept = intercept
        scalars.leaf_precision /= (1 + growth) ** 2
        _stretch_rows(state, f32(growth))


@reduction
def _center_values(state: State) -> tuple[float, float]:
    """Fill `deviation` with the forest less its mean; return that, and the sum of squares."""
    running, target, weight, deviation = state.running, state.target, state.weight, state.deviation
    rows, total, squares = state.scalars[0].rows, 0.0, 0.0
    if state.scalars[0].kernel == MULTIPLIED:
        for i in range(rows):
            deviation[i] = log(running[i])
    else:
        for i in range(rows):
            deviation[i] = target[i] - running[i]
    for i in range(rows):
        total += weight[i] * deviation[i]
    mean = f32(total / state.scalars[0].total_weight if state.scalars[0].total_weight else 0)
    for i in range(rows):
        deviation[i] -= mean
        squares += weight[i] * deviation[i] * deviation[i]
    return np.float64(mean), squares


@reduction
def _weighted_product(state: State) -> float:
    running, weight, deviation, total = state.running, state.weight, state.deviation, 0.0
    for i in range(state.scalars[0].rows):
        total += weight[i] * deviation[i] * running[i]
    return total


@reduction
def _poisson_log_ratio(state: State, growth: np.float32) -> float:
    running, exposure, counts = state.running, state.multiplier, state.weight
    deviation, log_ratio = state.deviation, 0.0
    for i in range(state.scalars[0].rows):
        rise = growth * deviation[i]
        log_ratio += counts[i] * rise - exposure[i] * running[i] * expm1(rise)
    return log_ratio


@inner
def _stretch_rows(state: State, growth: np.float32) -> None:
    running, deviation = state.running, state.deviation
    if state.scalars[0].kernel == MULTIPLIED:
        for i in range(state.scalars[0].rows):
            running[i] += running[i] * expm1(growth * deviation[i])
    else:
        for i in range(state.scalars[0].rows):
            running[i] -= growth * deviation[i]
