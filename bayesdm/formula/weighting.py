"""How many rows a table's weights stand for, which sets the width of every interval."""

import re
from dataclasses import replace

import numpy as np

from bayesdm.formula.preparation import Training

WEIGHTINGS = (None, "frequency", "relative")
# Whole numbers that average more than this are as likely to be areas or efforts as copies.
_MOST_MEAN_COPIES = 5
_AREA_OR_EFFORT = re.compile(
    r"area|effort|hectare|(?<![a-z])(k?m[2²]|sqkm|km|ha|acres?|hours?|minutes?)(?![a-z])", re.I
)


def with_weighting(training: Training, weighting: str | None) -> Training:
    """Frequencies count as they are. Relative weights count as Kish's effective number of rows."""
    if (weights := training.weights) is None:
        return training
    if (weighting or _evident_weighting(weights, training.design.weights)) == "frequency":
        return training
    scale = float(weights.sum() / np.square(weights).sum())
    return replace(training, design=replace(training.design, weight_scale=scale))


def _evident_weighting(weights: np.ndarray, name: str | None) -> str:
    if not np.allclose(weights, weights.round(), rtol=1e-9, atol=0):
        return "relative"
    is_measure = _AREA_OR_EFFORT.search(name or "") and weights.max() > 1
    if is_measure or weights.mean() > _MOST_MEAN_COPIES:
        raise ValueError(
            f"The weights in {name!r} average {weights.mean():,.1f}. If each is a number of "
            "identical observations, give weighting='frequency'. If they only say how much rows "
            "matter beside each other, as areas or sampling weights do, give weighting='relative'."
        )
    return "frequency"
