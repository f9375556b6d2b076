"""Noticing layers that are in other units than those a model was trained on."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.geo.grid import Grid
from bayesdm.study.periods import each_period, last_period
from bayesdm.support.labels import layer_levels

ALMOST_WHOLLY = 0.9
# A layer that follows the training layer this closely, but varies this many times as much or as
# little, has been rescaled. Its values may still lie within the training range.
RESCALED_CORRELATION, RESCALED_RATIO = 0.9, 6
_SAMPLE_SIDE = 200  # cells


class Range(NamedTuple):
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:.6g} to {self.high:.6g}"


def range_of(*samples: np.ndarray | pd.Series) -> Range | None:
    values = np.concatenate([np.asarray(sample, float).ravel() for sample in samples])
    values = values[np.isfinite(values)]
    return Range(values.min(), values.max()) if values.size else None


def sample_of[T: (xr.DataArray, xr.Dataset)](layer: T, side: int = _SAMPLE_SIDE) -> T:
    """Cells spread evenly over a layer of any size."""
    every = {axis: slice(None, None, -(-layer.sizes[axis] // side)) for axis in "yx"}
    return layer.isel(every).compute()


def numeric_layers(layers: xr.Dataset, names: Collection[str]) -> list[str]:
    """Those of `names` that have units. The years of a projection are meant to be new."""
    return [n for n in names if n in layers and n != "year" and not layer_levels(layers[n])]


def unit_mismatches(
    layers: xr.Dataset, trained: Mapping[str, Range | None], training: xr.Dataset | None = None
) -> Iterator[tuple[str, str]]:
    """Each layer that seems to be in other units than its `trained` range, and why."""
    for name in numeric_layers(layers, trained):
        if (known := trained[name]) is None:
            continue
        before = None
        if training is not None and Grid.of(training).has_cells_of(Grid.of(layers)):
            before = sample_of(last_period(training[name])).values
        # Each year or scenario apart, as one file of several may come from another source.
        for label, layer in each_period(sample_of(layers[name])).items():
            values, when = layer.values, f" for {label}" if label else ""
            if how := _wholly_outside(values, known) or _rescaled(values, before):
                own = f"Layer {name!r}{when} runs from {range_of(values)}"
                yield name, f"{own}, and in training from {known}: {how}. Is it in other units?"
                break


def _wholly_outside(values: np.ndarray, known: Range) -> str:
    values = values[np.isfinite(values)].astype(float)
    rounding = 1e-6 * max(abs(known.low), abs(known.high))
    is_outside = (values < known.low - rounding) | (values > known.high + rounding)
    share = is_outside.mean() if values.size else 0
    return f"{share:.0%} of its cells lie outside that range" if share >= ALMOST_WHOLLY else ""


def _rescaled(values: np.ndarray, before: np.ndarray | None) -> str:
    if before is None:
        return ""
    pairs = np.array([values.ravel(), before.ravel()], float)
    pairs = pairs[:, np.isfinite(pairs).all(axis=0)]
    if pairs.size == 0 or not (spread := pairs.std(axis=1)).all():
        return ""
    ratio = spread[0] / spread[1]
    if max(ratio, 1 / ratio) < RESCALED_RATIO or np.corrcoef(pairs)[0, 1] < RESCALED_CORRELATION:
        return ""
    return f"it has the same pattern, but varies {ratio:.2g} times as much"
