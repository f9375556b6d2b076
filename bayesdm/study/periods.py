"""The years or scenarios of a set of layers, each of which is one map."""

import itertools
from collections.abc import Hashable

import numpy as np
import xarray as xr

from bayesdm.forecasting.ranges.futures import middle_years, period_dim, period_order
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


def dated_dim(layers: xr.Dataset) -> Hashable | None:
    """The dimension of periods, if each names its years. Labels such as "far" have no order."""
    period = period_dim(layers)
    return period if period and np.isfinite(middle_years(layers[period])).all() else None


def in_order_of_time(layers: xr.Dataset) -> xr.Dataset:
    period, order = dated_dim(layers), period_order(layers)
    return layers.isel({period: order}) if period and (np.diff(order) < 0).any() else layers


def final_labels(layers: xr.Dataset) -> list[str]:
    """Those of every scenario in the last period."""
    period = dated_dim(layers)
    return period_labels(layers.isel({period: [-1]}) if period else layers, extra_dims(layers))


def along_time(layers: xr.Dataset) -> xr.Dataset:
    """With periods such as "2041-2060" as a `time` of their middle years, which forecasts need."""
    period = dated_dim(layers)
    if period is None:
        raise ValueError(
            "A shelf life needs layers for several years, as in "
            'source = { 2030 = "2030/*.tif", 2050 = "2050/*.tif" }.'
        )
    if period == "time" and not isinstance(layers["time"].values[0], str):
        return layers
    years = middle_years(layers[period]).astype(int)
    return layers.assign_coords({period: years}).rename({period: "time"})


def file_suffixes(earlier: list[str], layers: xr.Dataset) -> dict[str, str]:
    """By label, for these periods and then the last, whose files have no suffix."""
    suffixes = {label: f"-{file}" for label, file in file_names(earlier).items()}
    return suffixes | {last_label(layers): ""}


def spread_positions(count: int, most: int) -> np.ndarray:
    """At most so many, from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
