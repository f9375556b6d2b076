"""Arrays that are read only where they are indexed, and windows to walk a large grid by."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from bayesdm.geo.chunks import dask_chunks

type Key = tuple[Any, ...]  # an integer or a rising slice for each dimension

WINDOW_CELLS = 2**20


def lazy_variable(
    read: Callable[[Key], np.ndarray],
    sizes: Mapping[Any, int],
    dtype: Any,
    attrs: Mapping[Any, Any],
) -> xr.Variable:
    """A variable that calls `read` for the part that is asked of it, as those of a file do."""
    array: Any = indexing.LazilyIndexedArray(
        _OnDemand(read, tuple(sizes.values()), np.dtype(dtype))
    )
    cached = indexing.MemoryCachedArray(indexing.CopyOnWriteArray(array))
    return xr.Variable(tuple(sizes), cached, dict(attrs))


def lazy_map(
    function: Callable[..., np.ndarray], variable: xr.Variable, dtype: Any, *maps: xr.Variable
) -> xr.Variable:
    """Apply a cell-by-cell function to each part of a variable, and of maps beside it, as read."""
    if variable.chunks:
        others = (one.chunk({dim: variable.chunksizes[dim] for dim in one.dims}) for one in maps)
        meta = np.empty((0,) * variable.ndim, dtype)
        data = variable.data.map_blocks(function, *(one.data for one in others), meta=meta)
        return xr.Variable(variable.dims, data, variable.attrs)
    read = partial(_read_mapped, function, (variable, *maps))
    return lazy_variable(read, variable.sizes, dtype, variable.attrs)


def lazy_stack(variables: Sequence[xr.Variable], dim: str) -> xr.Variable:
    """Stack variables along a new first dimension, which `xarray.concat` would do in memory."""
    if any(variable.chunks for variable in variables):
        return xr.Variable.concat(variables, dim)
    first, dtype = variables[0], np.result_type(*(variable.dtype for variable in variables))
    sizes = {dim: len(variables), **first.sizes}
    return lazy_variable(partial(_read_stacked, variables, dtype), sizes, dtype, first.attrs)


def span_of(part: int | slice, size: int) -> range:
    """Every position from the first to the last that one part of a key takes."""
    chosen = range(size)[part]
    return (
        range(chosen[0], chosen[-1] + 1) if isinstance(chosen, range) else range(chosen, chosen + 1)
    )


def within_spans(values: np.ndarray, key: Key) -> np.ndarray:
    """What a key takes from the values of its spans, which are the last axes."""
    return values[..., *(np.s_[:: part.step] if isinstance(part, slice) else 0 for part in key)]


def window_shape(layers: xr.Dataset, cells: int | None = None) -> tuple[int, int]:
    """Rows and columns of about a million cells, or `cells`, made of whole Dask chunks if any."""
    cells = cells or WINDOW_CELLS
    chunks = dask_chunks(layers)
    height, width = (max(chunks["y"]), max(chunks["x"])) if chunks else (1, 1024)
    width = min(width * max(1, math.isqrt(cells) // width), layers.sizes["x"])
    return height * max(1, cells // (height * width)), width


def windows(layers: xr.Dataset, cells: int | None = None) -> Iterator[dict[str, slice]]:
    """Indexers that cover the grid, each small enough to load."""
    height, width = window_shape(layers, cells)
    rows, columns = layers.sizes["y"], layers.sizes["x"]
    for top in range(0, rows, height):
        for left in range(0, columns, width):
            bottom, right = min(top + height, rows), min(left + width, columns)
            yield {"y": slice(top, bottom), "x": slice(left, right)}


class _OnDemand(BackendArray):
    def __init__(self, read: Callable[[Key], np.ndarray], shape: tuple[int, ...], dtype: np.dtype):
        self.read, self.shape, self.dtype = read, shape, dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: Key) -> np.ndarray:
        nothing = np.broadcast_to(np.empty((), self.dtype), self.shape)[key]
        return np.asarray(self.read(key) if nothing.size else nothing, self.dtype)


def _read_mapped(function: Callable, variables: Sequence[xr.Variable], key: Key) -> np.ndarray:
    return function(*(variable[key[len(key) - variable.ndim :]].values for variable in variables))


def _read_stacked(variables: Sequence[xr.Variable], dtype: np.dtype, key: Key) -> np.ndarray:
    if isinstance(key[0], slice):
        return np.stack([variable[key[1:]].values for variable in variables[key[0]]], dtype=dtype)
    return variables[key[0]][key[1:]].values
