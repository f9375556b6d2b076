"""A leaf's value given its sums, under a normal prior: the evidence, and a draw.

If leaves add, both are Gaussian. If they multiply, a leaf with count R and expected count S has
the log likelihood R v - S exp(v) at the value v (Murray 2021). That is not conjugate, but it is
one concave function of one number. Keeping the normal prior lets every kernel share one model.
"""

import math

import numpy as np

from bayesdm.numeric.jit import inner, subroutine
from bayesdm.numeric.random_numbers import uniform

# From this curvature up, the series for the log evidence is right to 5e-5.
_LEAST_CURVATURE_FOR_SERIES = 4.0
_MOST_NEWTON_STEPS = 200
_LARGEST_EXPONENT = 700


@inner
def added_evidence(weight: float, total: float, prior: float) -> tuple[float, float]:
    """(fit, penalty), where the evidence is exp(fit / 2) / sqrt(penalty) times a constant."""
    return total * total / (prior + weight), prior + weight


@inner
def _small_exp(x: float) -> float:
    if abs(x) > 0.03:
        return math.exp(x)
    return 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))


@inner
def _mode(count: float, expected: float, prior: float) -> tuple[float, float]:
    """The most probable value, and the count that is expected there."""
    # The mode under the nearest gamma prior is so close that one step nearly always suffices.
    ratio = (count + prior) / (expected + prior)
    value, expected = math.log(ratio), expected * ratio
    for _ in range(_MOST_NEWTON_STEPS):
        slope = count - expected - prior * value
        step = slope / (expected + prior)
        step = min(step, 2.0) if expected else step
        value += step
        expected *= _small_exp(min(step, 2.0))
        # What is left of the slope is about expected * step^2 / 2.
        if expected * step**4 < 1e-6 and abs(step) < 0.1:
            break
    return value, expected


@inner
def _below_mode(distance: float, expected: float, prior: float) -> float:
    """How far the log density has fallen at this distance from the mode."""
    return expected * (math.exp(distance) - 1 - distance) + prior * distance**2 / 2


@subroutine
def multiplied_evidence(count: float, expected: float, prior: float) -> tuple[float, float]:
    """As `added_evidence`: by Laplace's method with its next two terms, or else by quadrature."""
    value, expected = _mode(count, expected, prior)
    curvature = expected + prior
    fit = 2 * (count * value - expected) - prior * value**2
    if curvature >= _LEAST_CURVATURE_FOR_SERIES:
        share = expected / curvature
        first = share * (5 * share - 3) / 12
        second = share * (((15 * share - 25) * share + 11) * share - 1) / 24
        return fit + (first + second / curvature) / curvature, curvature
    area, step = 1.0, min(0.7 / math.sqrt(curvature), 0.5)
    for direction in (-step, step):
        distance, height = 0.0, 1.0
        while height > 1e-9:
            distance += direction
            height = math.exp(-_below_mode(distance, expected, prior))
            area += height
    return fit, 2 * math.pi / (area * step) ** 2


@inner
def draw_multiplied(scalars: np.ndarray, count: float, expected: float, prior: float) -> float:
    """An exact draw, by the ratio of uniforms (Kinderman and Monahan 1977)."""
    value, expected = _mode(count, expected, prior)
    # Bounds on distance * sqrt(density). The right tail is lighter than a normal's, and the left
    # falls by at least curvature * d^2 / (2 + d) at the distance d.
    variance = 1 / (expected + prior)
    right = math.sqrt(2 / math.e * variance)
    left = right + 2 / math.e * variance
    while True:
        height = uniform(scalars)
        distance = ((left + right) * uniform(scalars) - left) / height
        if distance > _LARGEST_EXPONENT:
            continue
        # Not "<=", so that a NaN ends the loop and is reported.
        if not _below_mode(distance, expected, prior) > -2 * math.log(height):
            return value + distance
