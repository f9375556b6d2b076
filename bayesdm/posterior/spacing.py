"""Choosing a few of many rows or draws."""

import numpy as np


def evenly_spaced(count: int, most: int) -> np.ndarray:
    """At most `most` of the positions below `count`, spread from the first to the last."""
    return np.linspace(0, count - 1, min(most, count)).round().astype(int)
