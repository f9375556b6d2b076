"""Distances and areas on the ground, in kilometres, whatever the CRS."""

from typing import Any

import numpy as np
import pyproj
import xarray as xr
from numpy.typing import ArrayLike

from bayesdm.geo.chunks import dask_chunks
from bayesdm.geo.crs import LONLAT, parse_crs, transform_points
from bayesdm.geo.grid import Grid
from bayesdm.geo.standard_form import as_layers

EARTH_RADIUS_KM = 6371.0088
_WGS84 = pyproj.Geod(ellps="WGS84")
# A projection's distortion is taken as constant over squares of this side.
_DISTORTION_STEP_KM = 10
# Changes of datum and approximate inverses bring a point back to well within this distance.
_MOST_ROUND_TRIP_KM = 10


def same_crs(grid: Grid, other: Grid) -> bool:
    """Whether the two CRSs put the grid's cells in the same places, however they are spelt."""
    if grid.crs is None or other.crs is None or grid.crs == other.crs:
        return True
    x, y = np.meshgrid(*(np.quantile(axis, [0.25, 0.5, 0.75]) for axis in (grid.x, grid.y)))
    moved_x, moved_y = transform_points(x, y, grid.crs, other.crs)
    shift = np.hypot((grid.wrap(moved_x) - x) / grid.width, (moved_y - y) / grid.height)
    return bool(shift.max() < 0.05)


def to_cartesian_km(x: ArrayLike, y: ArrayLike, crs: Any) -> np.ndarray:
    """Points as rows of three kilometre coordinates from the Earth's centre, for a KD-tree.

    Straight lines between them are chords: `chord_km` gives the chord of a distance
    over the ground. The two differ by 0.1% at 1,000 km.
    """
    lon, lat = np.radians(transform_points(x, y, _required(crs), LONLAT))
    with np.errstate(invalid="ignore"):  # points outside a projection's domain become NaN
        normal = _WGS84.a / 1000 / np.sqrt(1 - _WGS84.es * np.sin(lat) ** 2)
        ring, height = normal * np.cos(lat), normal * (1 - _WGS84.es) * np.sin(lat)
        return np.stack([ring * np.cos(lon), ring * np.sin(lon), height], axis=-1)


def chord_km(distance_km: ArrayLike) -> Any:
    """The straight line through the Earth between points this far apart over the ground."""
    half_angle = np.minimum(np.asarray(distance_km) / (2 * EARTH_RADIUS_KM), np.pi / 2)
    return 2 * EARTH_RADIUS_KM * np.sin(half_angle)


def cell_area_km2(layers: xr.Dataset | xr.DataArray) -> xr.DataArray:
    """The area on the ground of each cell, over (y, x). It is lazy if the layers use Dask."""
    layers = as_layers(layers)
    grid = Grid.of(layers)
    _required(grid.crs)
    rows, columns = (xr.DataArray(np.arange(layers.sizes[dim]), dims=dim) for dim in "yx")
    chunks = dask_chunks(layers)
    if chunks:
        rows, columns = rows.chunk(y=chunks["y"]), columns.chunk(x=chunks["x"])
    area = xr.apply_ufunc(
        lambda rows, columns: window_area_km2(grid, rows.ravel(), columns.ravel()),
        rows,
        columns,
        dask="parallelized",
        output_dtypes=[float],
    )
    coords = {name: layers[name] for name in ("y", "x", "spatial_ref")}
    return area.assign_coords(coords).rename("area").assign_attrs(long_name="Area", units="km²")


def window_area_km2(grid: Grid, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The areas of the cells where these rows and columns cross."""
    crs = _required(grid.crs)
    if crs.is_geographic:
        north, south = (_area_to_equator(grid.y[rows] + side * grid.height / 2) for side in (1, -1))
        by_row = (north - south) * grid.width / 360
        return np.broadcast_to(by_row[:, None], (len(rows), len(columns)))
    stride = max(1, int(_DISTORTION_STEP_KM / (max(grid.width, grid.height) * _unit_km(grid))))
    y, row_of = _thinned(grid.y, rows, stride)
    x, column_of = _thinned(grid.x, columns, stride)
    return _projected_area(grid, *np.meshgrid(x, y))[np.ix_(row_of, column_of)]


def _thinned(centres: np.ndarray, index: np.ndarray, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """The middle of each run of `stride` cells, and the run that each index is in."""
    runs, run_of = np.unique(index // stride, return_inverse=True)
    last = np.minimum((runs + 1) * stride, len(centres)) - 1
    return (centres[runs * stride] + centres[last]) / 2, run_of


def _projected_area(grid: Grid, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The parallelogram that a small step along each axis spans on the ground, scaled to a cell."""
    step = 0.01
    origin = to_cartesian_km(x, y, grid.crs)
    east = to_cartesian_km(x + step * grid.width, y, grid.crs) - origin
    north = to_cartesian_km(x, y + step * grid.height, grid.crs) - origin
    area = np.linalg.norm(np.cross(east, north), axis=-1) / step**2
    return np.where(shown_elsewhere(grid, x, y) | ~np.isfinite(area), 0, area)


def shown_elsewhere(grid: Grid, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """True in the corners of a world map, which PROJ takes round to places that the grid shows."""
    lon, lat = transform_points(x, y, grid.crs, LONLAT)
    back_x, back_y = transform_points(lon, lat, LONLAT, grid.crs)
    moved_km = np.hypot(back_x - x, back_y - y) * _unit_km(grid)
    return (moved_km > _MOST_ROUND_TRIP_KM) & (grid.locate(back_x, back_y)[0] >= 0)


def _unit_km(grid: Grid) -> float:
    return _required(grid.crs).axis_info[0].unit_conversion_factor / 1000


def _area_to_equator(latitude: np.ndarray) -> np.ndarray:
    """The signed area of the belt between a parallel and the equator of the ellipsoid."""
    sine, e = np.sin(np.radians(np.clip(latitude, -90, 90))), np.sqrt(_WGS84.es)
    return (
        np.pi * (_WGS84.b / 1000) ** 2 * (sine / (1 - (e * sine) ** 2) + np.arctanh(e * sine) / e)
    )


def _required(crs: Any) -> pyproj.CRS:
    if crs is None:
        raise ValueError(
            "Kilometres need a coordinate reference system, and these data have none. "
            "Name it with crs=, as in open_layers(..., crs='EPSG:4326')."
        )
    return parse_crs(crs)
