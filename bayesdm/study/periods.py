"""The years or scenarios of a set of layers, each of which is one map."""

import itertools
from collections.abc import Hashable

import numpy as np
import xarray as xr

from bayesdm.geo.dimensions import extra_dims, step_labels
from bayesdm.study.names import file_names


def period_labels(
    layers: xr.Dataset | xr.DataArray, dims: list[Hashable] | None = None
) -> list[str]:
    """Such as "2050, ssp370", with the last dimension changing fastest; [""] for a single map."""
    along = (step_labels(layers, dim) for dim in (extra_dims(layers) if dims is None else dims))
    return [", ".join(labels) for labels in itertools.product(*along)]


def each_period[T: (xr.DataArray, xr.Dataset)](
    layers: T, dims: list[Hashable] | None = None
) -> dict[str, T]:
    """The map of each period, by its label. By default `dims` are all but y and x."""
    dims = extra_dims(layers) if dims is None else dims
    positions = np.ndindex(*(layers.sizes[dim] for dim in dims))
    maps = (layers.isel(dict(zip(dims, position, strict=True))) for position in positions)
    return dict(zip(period_labels(layers, dims), maps, strict=True))


def last_period[T: (xr.DataArray, xr.Dataset)](layers: T) -> T:
    return layers.isel(dict.fromkeys(extra_dims(layers), -1))


def last_label(layers: xr.Dataset) -> str:
    return period_labels(layers)[-1]


def file_suffixes(earlier: list[str], layers: xr.Dataset) -> dict[str, str]:
    """By label, for these periods and then the last, whose files have no suffix."""
    suffixes = {label: f"-{file}" for label, file in file_names(earlier).items()}
    return suffixes | {last_label(layers): ""}


def spread_positions(count: int, most: int) -> np.ndarray:
    """At most so many, from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
