"""Cutting layers to a study area: a box, or polygons."""

import numbers
import os
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import shapely
import xarray as xr

from bayesdm.geo.crs import LONLAT, is_lonlat, transform_points
from bayesdm.geo.footprints import (
    Box,
    box_around,
    columns_round_the_globe,
    sample_cells,
    windows_under,
)
from bayesdm.geo.grid import Grid
from bayesdm.geo.lazy import lazy_map
from bayesdm.geo.polygon_cells import cells_in_polygons
from bayesdm.geo.polygons import Polygons, read_polygons
from bayesdm.geo.resampling import NoOverlapError

_OUTLINE_STEPS = 1000


@dataclass(frozen=True)
class Area:
    """The part of a grid that an area needs, and the polygons outside which it is blank."""

    grid: Grid
    polygons: Polygons | None
    description: str

    @classmethod
    def on(cls, grid: Grid, area: Any) -> Self:
        if _is_numbers(area):
            box = _checked_box(area, grid)
            description = "Cut to the box {:g}, {:g}, {:g}, {:g}".format(*area)
            if not _is_in_degrees(box, grid):
                return cls(_part_under(grid, box), None, f"{description}.")
            description += " (degrees)."
            frame = read_polygons(shapely.box(*box))
        else:
            named = f" of {os.path.basename(area)}" if isinstance(area, str | os.PathLike) else ""
            description = f"Cut to the polygons{named}."
            frame = read_polygons(area)
        if frame.crs is None and _is_in_degrees(Box(*frame.total_bounds), grid):
            frame = frame.set_crs(LONLAT)
        if frame.crs is not None and grid.crs is None:
            raise ValueError("The area has a CRS and the layers have none. Name it with crs=.")
        polygons = Polygons.of(frame)
        return cls(_part_under(grid, _box_of(polygons, grid)), polygons, description)

    def mask(self, layers: xr.Dataset) -> xr.Dataset:
        """Layers on this grid, with NaN in each cell whose centre is outside the polygons."""
        layers = layers.assign_attrs(area=self.description)
        if self.polygons is None:
            return layers
        is_inside = np.append(np.ones(len(self.polygons.shapes), bool), False)
        inside = cells_in_polygons(self.polygons, layers, is_inside)
        if not inside.chunks and not inside.load().values.any():
            raise NoOverlapError(
                "No cell of the layers has its centre in the area. Check the CRS of both, or "
                "give a larger area."
            )
        masked = {}
        for name, layer in layers.data_vars.variables.items():
            masked[name] = lazy_map(_blank_outside, layer, layer.dtype, inside)
            masked[name].encoding = layer.encoding
        return layers.assign(masked)


def _blank_outside(values: np.ndarray, inside: np.ndarray) -> np.ndarray:
    return np.where(inside, values, np.nan)


def _is_numbers(area: Any) -> bool:
    is_list = isinstance(area, list | tuple | np.ndarray)
    return is_list and all(isinstance(edge, numbers.Real) for edge in area)


def _is_in_degrees(box: Box, grid: Grid) -> bool:
    """Whether a box on a projected grid is in degrees. As metres it would lie at the origin."""
    fits = max(abs(box.west), abs(box.east)) <= 360 and max(abs(box.south), abs(box.north)) <= 90
    return fits and grid.crs is not None and not is_lonlat(grid.crs)


def _checked_box(edges: Any, grid: Grid) -> Box:
    order = f"area= is (west, south, east, north), which {tuple(map(float, edges))} cannot be"
    if len(edges) != 4 or not np.isfinite(edges).all():
        raise ValueError(f"{order}: give four numbers.")
    box = Box(*map(float, edges))
    in_degrees = grid.is_geographic or _is_in_degrees(box, grid)
    if in_degrees and box.east < box.west:
        box = box._replace(east=box.east + 360)
    if box.east <= box.west or box.north <= box.south:
        raise ValueError(f"{order}. R's extents have another order: xmin, xmax, ymin, ymax.")
    _, south, _, north = grid.bounds
    if in_degrees and (box.south < min(south, -90) - 1e-6 or box.north > max(north, 90) + 1e-6):
        raise ValueError(f"{order}: the layers are in degrees, and latitudes end at 90.")
    return box


def _box_of(polygons: Polygons, grid: Grid) -> Box | None:
    west, south, east, north = shapely.total_bounds(polygons.shapes)
    # Straight edges bend in another CRS.
    dense = shapely.segmentize(polygons.shapes, max(east - west, north - south) / _OUTLINE_STEPS)
    x, y = shapely.get_coordinates(dense).T
    outline = transform_points(x, y, polygons.crs, grid.crs)
    # Near a pole or a projection's edge the interior reaches beyond the outline, so add cells.
    x, y = sample_cells(grid, 65)
    held = polygons.find(x, y, grid.crs) >= 0
    x, y = np.append(outline[0], x[held]), np.append(outline[1], y[held])
    if grid.is_geographic:  # the grid and the polygons may count longitudes differently
        x = np.where(x > 180, x - 360, x)
    return box_around(x, y, grid.is_geographic)


def _part_under(grid: Grid, box: Box | None) -> Grid:
    west, _, east, _ = grid.bounds
    period = columns_round_the_globe(grid)
    if box and grid.is_geographic:
        if box.east - box.west >= 360 and not period:
            box = box._replace(west=west, east=east)
        elif box.west >= 180 and west < 0:
            box = box._replace(west=box.west - 360, east=box.east - 360)
    if not (windows := windows_under(grid, box) if box else []):
        edges = ", ".join(f"{edge:.8g}" for edge in box) if box else "nowhere"
        raise NoOverlapError(
            f"The area does not overlap the layers. They have {grid}, and in their CRS its west, "
            f"south, east and north are {edges}. Check that order, and the CRS of both."
        )
    first, last = windows[0], windows[-1]
    end = last.columns.stop + round((last.turn - first.turn) / grid.width)
    return first._replace(columns=range(first.columns.start, end)[:period]).on(grid)
