"""The series in the Tweedie density (Dunn and Smyth 2005, doi:10.1007/s11222-005-4070-y)."""

import math
from typing import Any

import numpy as np

from bayesdm.numeric.jit import kernel

_NEGLIGIBLE = -25.0
_TABLED_TERMS = 256
_LARGEST_LOG_PEAK = 30


def log_series(log_z: Any, shape: Any) -> np.ndarray:
    """The log of the sum over j = 1, 2, ... of z^j / (j! gamma(j * shape))."""
    log_z, shape = np.broadcast_arrays(log_z, shape)
    return _log_series(log_z.astype(float).ravel(), shape.astype(float).ravel()).reshape(
        log_z.shape
    )


@kernel
def _log_series(log_z: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    sums = np.full(len(log_z), np.nan)
    # Rows often share a shape, and then the denominators of their first terms.
    denominators, their_shapes = np.empty(_TABLED_TERMS), np.zeros(_TABLED_TERMS)
    for row in range(len(log_z)):
        shape = shapes[row]
        log_peak = (log_z[row] - shape * np.log(shape)) / (1 + shape)
        if not -np.inf < log_peak < _LARGEST_LOG_PEAK:
            continue
        peak = max(round(math.exp(log_peak)), 1)
        # The terms form a smooth hump, so a wide one can be summed in long strides.
        stride = max(int(math.sqrt(peak / (1 + shape)) / 2), 1)
        top, total = 0.0, 0.0
        for step in (stride, -stride):
            j = peak if step > 0 else peak + step
            while j >= 1:
                if j < _TABLED_TERMS and their_shapes[j] == shape:
                    denominator = denominators[j]
                else:
                    denominator = math.lgamma(j + 1) + math.lgamma(j * shape)
                    if j < _TABLED_TERMS:
                        denominators[j], their_shapes[j] = denominator, shape
                term = j * log_z[row] - denominator
                top = term if j == peak else top
                if not term - top > _NEGLIGIBLE:
                    break
                total += math.exp(term - top)
                j += step
        sums[row] = top + math.log(total * stride)
    return sums
