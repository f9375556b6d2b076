"""A move that stretches the forest about its mean, together with the leaves' sd.

The leaves far outnumber what the data can tell, and they hold their sd nearly still. Drawing it
both given the leaves and given the leaves divided by it mixes much faster (Yu and Meng 2011).
"""

import math

import numpy as np

from bayesdm.numeric.jit import inner, reduction
from bayesdm.numeric.random_numbers import normal, uniform
from bayesdm.numeric.special import expm1, f32, log
from bayesdm.samplers.backfit.learned_prior import (
    LEAF_SD_SHAPE,
    SWEEPS_PER_SD_UPDATE,
    leaf_sd_gain,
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
    # The move leaves squares / sd^2 as it is, so the way back is as likely.
    step = _STEP / math.sqrt(
        scalars.precision * squares / sd**2 + LEAF_SD_SHAPE / scalars.leaf_sd_mean**2
    )
    growth = step * normal(state.scalars) / sd
    if growth <= -1:
        return
    if scalars.kernel == MULTIPLIED:
        gain = scalars.precision * _multiplied_gain(state, f32(growth))
    else:
        gain = scalars.precision * growth * (_weighted_product(state) - growth * squares / 2)
    intercept = scalars.intercept + growth * (scalars.intercept - mean)
    gain += scalars.intercept_precision * (scalars.intercept**2 - intercept**2) / 2
    gain += leaf_sd_gain(state, sd, sd * (1 + growth)) - math.log1p(growth)
    if math.log(uniform(state.scalars)) < gain:
        move_leaves(state.nodes, state.trees, 1 + growth, 0.0)
        scalars.intercept = intercept
        scalars.leaf_precision /= (1 + growth) ** 2
        _stretch_rows(state, f32(growth))


@reduction
def _center_values(state: State) -> tuple[float, float]:
    """Fill `deviation` with the forest less its mean; return that, and the sum of squares."""
    running, target, mass, deviation = state.running, state.target, state.mass, state.deviation
    rows, total, squares = state.scalars[0].rows, 0.0, 0.0
    if state.scalars[0].kernel == MULTIPLIED:
        for i in range(rows):
            deviation[i] = log(running[i])
    else:
        for i in range(rows):
            deviation[i] = target[i] - running[i]
    for i in range(rows):
        total += mass[i] * deviation[i]
    mean = f32(total / state.scalars[0].total_mass if state.scalars[0].total_mass else 0)
    for i in range(rows):
        deviation[i] -= mean
        squares += mass[i] * deviation[i] * deviation[i]
    return np.float64(mean), squares


@reduction
def _weighted_product(state: State) -> float:
    running, mass, deviation, total = state.running, state.mass, state.deviation, 0.0
    for i in range(state.scalars[0].rows):
        total += mass[i] * deviation[i] * running[i]
    return total


@reduction
def _multiplied_gain(state: State, growth: np.float32) -> float:
    running, exposure, counts = state.running, state.multiplier, state.mass
    deviation, gain = state.deviation, 0.0
    for i in range(state.scalars[0].rows):
        rise = growth * deviation[i]
        gain += counts[i] * rise - exposure[i] * running[i] * expm1(rise)
    return gain


@inner
def _stretch_rows(state: State, growth: np.float32) -> None:
    running, deviation = state.running, state.deviation
    if state.scalars[0].kernel == MULTIPLIED:
        for i in range(state.scalars[0].rows):
            running[i] += running[i] * expm1(growth * deviation[i])
    else:
        for i in range(state.scalars[0].rows):
            running[i] -= growth * deviation[i]
