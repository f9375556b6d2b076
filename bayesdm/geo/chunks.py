"""When layers are handed to Dask, and in blocks of what shape."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from bayesdm.geo.dimensions import extra_dims

MOST_CELLS_WITHOUT_DASK = 4_000_000
_CHUNK_SIDE = 512
_WARPED_CHUNK_SIDE = 1024  # setting up a warp costs a few milliseconds


def chunked(layers: xr.Dataset, chunks: Any = None) -> xr.Dataset:
    """The layers in these chunks. By default only large ones are, in the shape of their files."""
    variables = layers.data_vars.variables.values()
    small = max(layer.size for layer in variables) <= MOST_CELLS_WITHOUT_DASK
    if chunks is None and (small or all(layer.chunks for layer in variables)):
        return layers
    if chunks is None or isinstance(chunks, int):
        is_warped = any("resampling" in layer.attrs for layer in variables)
        side = chunks or (_WARPED_CHUNK_SIDE if is_warped else _CHUNK_SIDE)
        width = layers.sizes["x"]
        stored = [layer.encoding.get("preferred_chunks", {}).get("x") for layer in variables]
        # Squares cut from a file that is stored in whole rows would decode each row many times.
        in_rows = chunks is None and width > 2 * side and width in stored
        shape = {"y": max(1, side**2 // width), "x": width} if in_rows else {"y": side, "x": side}
        chunks = dict.fromkeys(extra_dims(layers), 1) | shape
    return layers.chunk(chunks)


def dask_chunks(layers: xr.Dataset) -> Mapping[Any, tuple[int, ...]] | None:
    """The chunks of the first layer that uses Dask, if any does."""
    variables = layers.data_vars.variables.values()
    return next((layer.chunksizes for layer in variables if layer.chunks), None)
