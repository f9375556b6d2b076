"""CF's bounds, which say what cell or period a coordinate stands for."""

import os
from collections.abc import Hashable

import numpy as np
import xarray as xr

from bayesdm.geo.grid import SLACK
from bayesdm.geo.time_axes import holds_dates


def centred_in_bounds(layers: xr.Dataset, axes: tuple[Hashable, ...] = ()) -> xr.Dataset:
    """Move these spatial axes, and dates that end their periods, to the middle of their bounds.

    Some files give the corner of each cell, and some date the mean of 2000 at 1 January 2001.
    """
    centred = {}
    for name, axis in layers.coords.variables.items():
        is_time = holds_dates(axis) or " since " in str(axis.attrs.get("units")).lower()
        if not (name in axes or is_time) or (bounds := _bounds_of(layers, name)) is None:
            continue
        middles = _middle_of_periods if is_time else _middle_of_cells
        centred[name] = axis.to_base_variable().copy(data=middles(axis.values, *bounds.T))
        for notes in (centred[name].attrs, centred[name].encoding):
            notes.pop("bounds", None)
    return layers.assign_coords(centred) if centred else layers


def _middle_of_periods(dates: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return starts + (ends - starts) / 2 if np.array_equal(dates, ends) else dates


def _middle_of_cells(places: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    # Medians ignore the cells whose bounds are cut off at a pole or wrap round the globe.
    shift, size = np.median((first + second) / 2 - places), np.median(abs(second - first))
    return places + shift if SLACK * size < abs(shift) < (0.5 + SLACK) * size else places


def _bounds_of(layers: xr.Dataset, name: Hashable) -> np.ndarray | None:
    """(step, 2), or None if the coordinate has no bounds."""
    axis = layers.variables[name]
    key = axis.attrs.get("bounds", axis.encoding.get("bounds"))
    if axis.ndim != 1 or not isinstance(key, str):
        return None
    bounds = layers.variables.get(key)
    if bounds is None:
        bounds = _left_in_file(axis, name, key)
    if bounds is None or bounds.ndim != 2 or axis.dims[0] not in bounds.dims:
        return None
    values = bounds.transpose(axis.dims[0], ...).values
    return values if values.shape[1] == 2 else None


def _left_in_file(axis: xr.Variable, name: Hashable, key: str) -> xr.Variable | None:
    """Picking one variable from a Dataset drops the bounds, but xarray remembers the file."""
    if not os.path.isfile(path := axis.encoding.get("source", "")):
        return None
    with xr.open_dataset(path, decode_times=holds_dates(axis), decode_timedelta=False) as file:
        if key not in file or name not in file.indexes:
            return None
        steps = file.indexes[name].get_indexer(axis.values)
        return file[key].isel({name: steps}).variable.load() if (steps >= 0).all() else None
