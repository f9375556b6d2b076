"""Where a table's rows lie, and the square blocks of ground that hold them."""

import numbers
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesdm.formula.columns import encode_numbers
from bayesdm.geo.coordinates import coordinate_columns, point_coordinates, table_crs
from bayesdm.geo.crs import LONLAT, transform_points
from bayesdm.geo.geometry import EARTH_RADIUS_KM
from bayesdm.support.nodata import is_nodata_code

_BLOCKS_PER_FOLD_AND_CLASS = 2
_SHRINKAGE, _MOST_SHRINKINGS = 0.8, 40


class Points(NamedTuple):
    """Where rows lie: longitude and latitude, or else plane coordinates of unknown units."""

    x: np.ndarray
    y: np.ndarray
    on_earth: bool


def locate_rows(table: pd.DataFrame, response: str | None = None) -> Points | None:
    """Where a table's rows lie, or None if it has no coordinates."""
    names = coordinate_columns(table, exclude=response)
    crs = table_crs(table.drop(columns=response or [], errors="ignore"))
    if crs or (not names and getattr(table, "active_geometry_name", None)):
        x, y, crs = point_coordinates(table, *names)
    elif names:
        x, y = (encode_numbers(table[name]) for name in names)
    else:
        return None
    x = np.where(is_nodata_code(x) & is_nodata_code(y), np.nan, x)
    return Points(*transform_points(x, y, crs, LONLAT), on_earth=crs is not None)


def plane_points(table: pd.DataFrame, response: str | None, block_km: float | None) -> Points:
    """Every row's place, in kilometres if the CRS is known."""
    points = locate_rows(table, response)
    if points is None:
        raise ValueError(
            "Spatial folds need coordinates, in columns such as x and y, or lon and lat. Add them, "
            "or use method='random'."
        )
    if lost := np.count_nonzero(~np.isfinite(points.x + points.y)):
        raise ValueError(
            f"{lost:,} rows have no coordinates, and so lie in no block. Drop them, or use "
            "method='random'."
        )
    if block_km is not None and not (isinstance(block_km, numbers.Real) and 0 < block_km < np.inf):
        raise ValueError(f"block_km must be a positive number of kilometres; got {block_km!r}.")
    if block_km is not None and not points.on_earth:
        raise ValueError(
            "block_km needs to know the table's coordinate reference system. Name it, as in "
            "table.attrs['crs'] = 'EPSG:4326'."
        )
    return _in_km(points) if points.on_earth else points


def _in_km(points: Points) -> Points:
    """Kilometres along the equator and the meridian, cut open where the widest gap lies."""
    longitudes = np.unique(points.x % 360)
    gaps = np.diff(longitudes, prepend=longitudes[-1] - 360)
    east = (points.x % 360 - longitudes[gaps.argmax()]) % 360
    return Points(np.radians(east) * EARTH_RADIUS_KM, np.radians(points.y) * EARTH_RADIUS_KM, True)


def square_blocks(points: Points, side: float) -> np.ndarray:
    """Each row's block. On the Earth, each belt of latitude is cut into its own squares."""
    south = points.y.min()
    belt, east = (points.y - south) // side, points.x - points.x.min()
    if points.on_earth:
        middle = (south + (belt + 0.5) * side).clip(max=points.y.max())
        east = east * np.cos(middle / EARTH_RADIUS_KM)
    return pd.factorize(belt + 1j * (east // side), sort=True)[0]


def default_sides(points: Points, classes: np.ndarray, folds: int, per_fold: int) -> list[float]:
    """Ever smaller blocks, from the largest that are numerous enough."""
    extent = max(np.ptp(points.x), np.ptp(points.y)) or 1.0
    sides = list(extent / 2 * _SHRINKAGE ** np.arange(_MOST_SHRINKINGS))
    finest = square_blocks(points, sides[-1])
    in_all = min(per_fold * folds, finest.max() + 1)
    per_class = min(_BLOCKS_PER_FOLD_AND_CLASS * folds, fewest_per_class(finest, classes))
    while True:
        blocks = square_blocks(points, sides[0])
        if blocks.max() + 1 >= in_all and fewest_per_class(blocks, classes) >= per_class:
            return sides
        sides.pop(0)


def fewest_per_class(parts: np.ndarray, classes: np.ndarray) -> int:
    """The number of blocks or folds that the most confined class occurs in."""
    return int(pd.Series(parts).groupby(classes).nunique().min())
