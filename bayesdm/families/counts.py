"""What the families of counts share."""

from collections.abc import Callable
from typing import Any

import numpy as np


def count_faults(y: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "is negative, and a count cannot be. Correct it, or set it to NaN": y < 0,
        "is a fraction, not a count. For a rate, give the count and add offset(log(effort))": (
            y % 1 != 0
        ),
    }


def at_counts(function: Callable[[Any], np.ndarray], y: Any) -> np.ndarray:
    """A costly `function(y)`, computed once for each count if there are fewer counts than rows."""
    y = np.asarray(y)
    if y.size and y.min() >= 0 and y.max() < y.size:
        counts = y.astype(np.intp)
        if (counts == y).all():
            return function(np.arange(y.max() + 1))[counts]
    return function(y)


def log_factorial(y: Any) -> np.ndarray:
    from scipy.special import gammaln

    return at_counts(lambda counts: gammaln(counts + 1), y)
