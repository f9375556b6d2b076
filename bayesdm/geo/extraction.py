"""The layers' values under points, read one window at a time."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.geo.crs import transform_points
from bayesdm.geo.grid import Grid
from bayesdm.geo.lazy import window_shape


def points_on_grid(x: Any, y: Any, crs: Any, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Points in the grid's CRS. Those with no CRS of their own are taken to be in it."""
    x, y = transform_points(x, y, crs, grid.crs)
    could_be_degrees = np.nanmax(np.abs(x)) <= 360 and np.nanmax(np.abs(y)) <= 360
    if could_be_degrees and (crs is None or grid.crs is None) and max(map(abs, grid.bounds)) > 1000:
        # Read as metres they would all lie at the projection's origin, which may be on the grid.
        whose = "the records, as in crs='EPSG:4326'."
        if grid.crs is None:
            whose = "the layers: crs= in open_layers or [layers], --layers-crs in `bayesdm init`."
        raise ValueError(
            f"The points look like degrees, but the layers do not ({grid}). "
            f"Name the missing CRS of {whose}"
        )
    return grid.wrap(x), y


def cell_values(
    layers: xr.Dataset, rows: np.ndarray, columns: np.ndarray, times: np.ndarray | None = None
) -> pd.DataFrame:
    """A row of values for each cell, at its position along `time`. A row of -1 gives NaN."""
    values = {
        name: np.full(len(rows), np.nan, np.result_type(layer.dtype, np.float32))
        for name, layer in layers.data_vars.variables.items()
    }
    height, width = window_shape(layers)
    places = pd.DataFrame(
        {"time": 0 if times is None else times, "y": rows // height, "x": columns // width}
    )
    for (time, _, _), group in places[rows >= 0].groupby(["time", "y", "x"]):
        row, column = rows[group.index], columns[group.index]
        window = {"y": slice(row.min(), row.max() + 1), "x": slice(column.min(), column.max() + 1)}
        part = layers.isel({**window, "time": time}, missing_dims="ignore").compute()
        for name, layer in part.data_vars.variables.items():
            values[name][group.index] = layer.values[row - row.min(), column - column.min()]
    return pd.DataFrame(values)


def values_at(layers: xr.Dataset, x: np.ndarray, y: np.ndarray, crs: Any) -> pd.DataFrame:
    """A row of values for each point, NaN off the grid."""
    grid = Grid.of(layers)
    return cell_values(layers, *grid.locate(*transform_points(x, y, crs, grid.crs)))
