"""The polygon that holds each cell's centre, worked out lazily.

Cells are tested one by one only in the tiles that an outline may cross, which takes about an eighth
of the time. Rasterising would need the polygons in the grid's CRS, where they may be torn apart.
"""

from functools import partial

import numpy as np
import shapely
import xarray as xr

from bayesdm.geo.chunks import dask_chunks
from bayesdm.geo.crs import transform_points
from bayesdm.geo.grid import Grid
from bayesdm.geo.lazy import Key, lazy_variable, span_of, within_spans
from bayesdm.geo.polygons import Polygons

_TILE_SIDE = 16


def cells_in_polygons(polygons: Polygons, layers: xr.Dataset, values: np.ndarray) -> xr.Variable:
    """A map in the layers' chunks. `values` has one for each polygon, and a last for outside."""
    read = partial(_read_block, polygons, Grid.of(layers), values)
    variable = lazy_variable(read, {dim: layers.sizes[dim] for dim in "yx"}, values.dtype, {})
    if chunks := dask_chunks(layers):
        return variable.chunk({dim: chunks[dim] for dim in "yx"})
    return variable


def _read_block(polygons: Polygons, grid: Grid, values: np.ndarray, key: Key) -> np.ndarray:
    rows, columns = map(span_of, key, grid.shape)
    x, y = grid.x[columns], grid.y[rows]
    corner_x, corner_y = np.meshgrid(_tile_edges(x), _tile_edges(y))
    is_mixed = _crossed_tiles(polygons, corner_x, corner_y, grid)
    found = polygons.find(corner_x[:-1, :-1].ravel(), corner_y[:-1, :-1].ravel(), grid.crs)
    if polygons.nearest_km:  # the nearest polygon can change where no outline runs
        is_mixed[:] = True
    tile_of = np.ix_(np.arange(len(y)) // _TILE_SIDE, np.arange(len(x)) // _TILE_SIDE)
    found = found.reshape(is_mixed.shape)[tile_of]
    row, column = np.nonzero(is_mixed[tile_of])
    found[row, column] = polygons.find(x[column], y[row], grid.crs)
    return within_spans(values[found], key)


def _tile_edges(centres: np.ndarray) -> np.ndarray:
    return np.append(centres[::_TILE_SIDE], centres[-1])


def _crossed_tiles(polygons: Polygons, x: np.ndarray, y: np.ndarray, grid: Grid) -> np.ndarray:
    """For the tiles between these corners, whether they may lie on both sides of an outline."""
    x, y = transform_points(x, y, grid.crs, polygons.crs)
    corners = np.lib.stride_tricks.sliding_window_view(np.stack([x, y]), (2, 2), axis=(1, 2))
    low, high = corners.min(axis=(3, 4)), corners.max(axis=(3, 4))
    crossed = ~np.isfinite([low, high]).all(axis=(0, 1))
    low, high = np.where(crossed, 0, low), np.where(crossed, 0, high)
    bulge = (high - low).max(axis=0) / 4
    (west, south), (east, north) = low - bulge, high + bulge
    in_degrees = polygons.is_in_degrees(grid.crs)
    if in_degrees:
        crossed |= east - west > 90  # round a pole, or across the antimeridian
    outlines = shapely.boundary(shapely.get_parts(polygons.shapes))
    left, _, right, _ = shapely.total_bounds(outlines)
    for turn in (-360, 0, 360) if in_degrees else (0,):
        if west.min() + turn <= right and east.max() + turn >= left:
            tiles = shapely.STRtree(shapely.box(west + turn, south, east + turn, north).ravel())
            crossed.flat[tiles.query(outlines, predicate="intersects")[1]] = True
    return crossed
