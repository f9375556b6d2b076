"""The logistic function of many values."""

import numpy as np

from bayesdm.numeric.jit import kernel
from bayesdm.numeric.special import exp, f32


def logistic(x: np.ndarray, midpoint: float = 0) -> np.ndarray:
    """1 / (1 + exp(midpoint - x)), in the precision of `x`."""
    if np.asarray(x).dtype == f32:
        values = np.require(x, requirements=["C", "W"])
        out = np.empty_like(values)
        _float32_logistic(values.reshape(-1), f32(midpoint), out.reshape(-1))
        return out
    values = np.asarray(np.subtract(midpoint, x, dtype=float))
    with np.errstate(over="ignore"):
        np.exp(values, out=values)
    values += 1
    return np.reciprocal(values, out=values)


@kernel(fastmath={"contract", "nsz"})
def _float32_logistic(x: np.ndarray, midpoint: np.float32, out: np.ndarray) -> None:
    for i in range(len(x)):
        chance = f32(1) / (f32(1) + exp(min(midpoint - x[i], f32(87))))
        out[i] = x[i] if np.isnan(x[i]) else chance
