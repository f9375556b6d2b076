"""The dimensions that layers have besides y and x, such as time and scenario."""

import re
from collections.abc import Hashable

import xarray as xr


def extra_dims(layers: xr.Dataset | xr.DataArray) -> list[Hashable]:
    """The dimensions besides y and x, such as time or scenario."""
    return [dim for dim in layers.dims if dim not in ("y", "x")]


def step_labels(layers: xr.Dataset | xr.DataArray, dim: Hashable) -> list[str]:
    """The values of a further dimension as text, with no time of day unless it tells them apart."""
    labels = list(layers.get_index(dim).astype(str))
    days = [re.sub(r" \d\d:\d\d:\d\d$", "", label) for label in labels]
    return days if len(set(days)) == len(days) else labels


def years_of(time: xr.DataArray) -> xr.DataArray:
    """The year of each date in any calendar, or the numbers themselves."""
    return time.dt.year if time.dtype.kind in "MO" else time


def years_as_time(layers: xr.Dataset) -> xr.Dataset:
    """A path such as "sst/{year}.tif", or xarray's groupby, calls the layers' times `year`."""
    is_yearly = "year" in layers.dims and "time" not in layers.variables
    return layers.rename(year="time") if is_yearly else layers
