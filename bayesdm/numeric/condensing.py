"""A sum of a smooth function over many rows, as a sum over a few points."""

import numpy as np

from bayesdm.numeric.jit import kernel

_STEP = 0.05


def condensed(x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points and weights that give the same `weights @ f(x)`, for any f that is smooth in x.

    Each row shares its weight among the four nearest points of a grid, as cubic interpolation
    does. Its error is at most 1.5e-7 times the fourth derivative of f.
    """
    if not weights.all():
        x, weights = x[weights != 0], weights[weights != 0]
    if not len(x) or not (span := np.ptp(x) / _STEP) < len(x):
        return x, weights
    start, points = x.min() - _STEP, int(span) + 5
    return start + _STEP * np.arange(points), _shared((x - start) / _STEP, weights, points)


@kernel
def _shared(positions: np.ndarray, weights: np.ndarray, points: int) -> np.ndarray:
    shares = np.zeros(points)
    for row in range(len(positions)):
        point = max(int(positions[row]), 1)
        t, weight = positions[row] - point, weights[row]
        shares[point - 1] -= weight * t * (t - 1) * (t - 2) / 6
        shares[point] += weight * (t + 1) * (t - 1) * (t - 2) / 2
        shares[point + 1] -= weight * (t + 1) * t * (t - 2) / 2
        shares[point + 2] += weight * (t + 1) * t * (t - 1) / 6
    return shares
