"""A leaf's marginal likelihood and a draw of its value, under a normal prior.

If leaves add, both are Gaussian. If they multiply, a leaf with count R and expected count S has
the log likelihood R v - S exp(v) at the value v (Murray 2021). That is not conjugate, but it is
one concave function of one number. Keeping the normal prior lets every kernel share one model.
"""

import math

import numpy as np

from bayesdm.numeric.jit import inner, subroutine
from bayesdm.numeric.random_numbers import uniform

# From this posterior precision up, the series for the log marginal likelihood is right to 5e-5.
_LEAST_PRECISION_FOR_SERIES = 4.0
_MOST_NEWTON_STEPS = 200
_LARGEST_EXPONENT = 700


@inner
def gaussian_marginal(
    weight: float, weighted_sum: float, prior_precision: float
) -> tuple[float, float]:
    """(fit, penalty): the marginal likelihood is proportional to exp(fit / 2) / sqrt(penalty)."""
    return weighted_sum * weighted_sum / (prior_precision + weight), prior_precision + weight


@inner
def _small_exp(x: float) -> float:
    if abs(x) > 0.03:
        return math.exp(x)
    return 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))


@inner
def _mode(count: float, expected: float, prior_precision: float) -> tuple[float, float]:
    """The most probable value, and the count that is expected there."""
    # The mode under the nearest gamma prior is so close that one step nearly always suffices.
    ratio = (count + prior_precision) / (expected + prior_precision)
    value, expected = math.log(ratio), expected * ratio
    for _ in range(_MOST_NEWTON_STEPS):
        gradient = count - expected - prior_precision * value
        step = gradient / (expected + prior_precision)
        step = min(step, 2.0) if expected else step
        value += step
        expected *= _small_exp(min(step, 2.0))
        # The remaining gradient is about expected * step^2 / 2.
        if expected * step**4 < 1e-6 and abs(step) < 0.1:
            break
    return value, expected


@inner
def _log_density_drop(distance: float, expected: float, prior_precision: float) -> float:
    """How far the log density has fallen at this distance from the mode."""
    return expected * (math.exp(distance) - 1 - distance) + prior_precision * distance**2 / 2


@subroutine
def poisson_marginal(count: float, expected: float, prior_precision: float) -> tuple[float, float]:
    """As `gaussian_marginal`: by Laplace's method with two correction terms, or by quadrature."""
    value, expected = _mode(count, expected, prior_precision)
    precision = expected + prior_precision
    fit = 2 * (count * value - expected) - prior_precision * value**2
    if precision >= _LEAST_PRECISION_FOR_SERIES:
        share = expected / precision
        first = share * (5 * share - 3) / 12
        second = share * (((15 * share - 25) * share + 11) * share - 1) / 24
        return fit + (first + second / precision) / precision, precision
    area, step = 1.0, min(0.7 / math.sqrt(precision), 0.5)
    for direction in (-step, step):
        distance, height = 0.0, 1.0
        while height > 1e-9:
            distance += direction
            height = math.exp(-_log_density_drop(distance, expected, prior_precision))
            area += height
    return fit, 2 * math.pi / (area * step) ** 2


@inner
def draw_poisson_leaf(
    scalars: np.ndarray, count: float, expected: float, prior_precision: float
) -> float:
    """An exact draw, by the ratio of uniforms (Kinderman and Monahan 1977)."""
    value, expected = _mode(count, expected, prior_precision)
    # Bounds on distance * sqrt(density). The right tail is lighter than a normal's, and the left
    # falls by at least precision * d^2 / (2 + d) at the distance d.
    variance = 1 / (expected + prior_precision)
    right = math.sqrt(2 / math.e * variance)
    left = right + 2 / math.e * variance
    while True:
        height = uniform(scalars)
        distance = ((left + right) * uniform(scalars) - left) / height
        if distance > _LARGEST_EXPONENT:
            continue
        # Not "<=", so that a NaN ends the loop and is reported.
        if not _log_density_drop(distance, expected, prior_precision) > -2 * math.log(height):
            return value + distance
