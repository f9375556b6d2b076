"""Refusing to average a layer that may hold class codes, where nobody has said what it holds."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.support.labels import listing

_MOST_CLASSES = 50  # CORINE's land cover has 44
_LEAST_CELLS_IN_A_CLASS = 4  # on average; a tiny layer has few values whatever it holds
_PATCHES, _PATCH_SIDE = 8, 64
_NO_UNITS = {"", "1", "-", "none", "unitless", "dimensionless", "class", "classes", "category"}


def has_units(layer: xr.DataArray) -> bool:
    return str(layer.attrs.get("units", "")).strip().lower() not in _NO_UNITS


@dataclass(frozen=True, eq=False)
class ClassCodeGuard:
    """Passes on each block of a layer as it is read, unless the layer looks like classes."""

    name: Hashable
    layer: xr.Variable

    def __call__(self, block: np.ndarray) -> np.ndarray:
        if not _are_few_integers(_distinct(block.flat[:1000])):  # settles most amounts at once
            return block
        # The mean of zeros and ones is a share, and a constant stays as it is.
        if len(codes := _distinct(block)) < 2 or set(codes) == {0, 1}:
            return block
        # One block of a plain has few heights too, so the rest of the layer has a say.
        sampled, cells = self._sample
        codes = np.union1d(codes, sampled[: _MOST_CLASSES + 1])
        if _are_few_integers(codes) and cells >= _LEAST_CELLS_IN_A_CLASS * len(codes):
            raise ValueError(
                f"Layer {self.name!r} holds only a few whole numbers ({listing(codes)}). If they "
                "are classes, resampling would mix their codes: name the layer in categorical=. "
                "If they are amounts, pass categorical=[] or choose a method with resampling=."
            )
        return block

    @cached_property
    def _sample(self) -> tuple[np.ndarray, int]:
        """The distinct values of patches spread over the first map, and the cells looked at."""
        first = self.layer[(0,) * (self.layer.ndim - 2)]
        # This may be a Dask task already, which must not wait for others.
        patches = [
            first[rows, columns].compute(scheduler="synchronous").values.ravel()
            for rows, columns in product(*map(_patches_along, first.shape))
        ]
        values = np.concatenate(patches)
        return _distinct(values), len(values)


def _patches_along(size: int) -> list[slice]:
    if size <= _PATCHES * _PATCH_SIDE:
        return [slice(None)]
    starts = np.linspace(0, size - _PATCH_SIDE, _PATCHES).astype(int)
    return [slice(start, start + _PATCH_SIDE) for start in starts]


def _distinct(values: np.ndarray) -> np.ndarray:
    return pd.unique(values[np.isfinite(values)])


def _are_few_integers(values: np.ndarray) -> bool:
    return len(values) <= _MOST_CLASSES and bool((values % 1 == 0).all())
