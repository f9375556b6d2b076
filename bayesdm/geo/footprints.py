"""Which cells of a grid lie under a box or under another grid, also across the antimeridian."""

import math
from typing import Any, NamedTuple

import numpy as np

from bayesdm.geo.crs import transform_points
from bayesdm.geo.grid import Grid

_LATTICE_SIDE = 33
_NEARLY_GLOBAL_DEGREES = 300
_ROUNDING_CELLS = 1e-3  # a box that ends on a line between cells does not take the next one


class Box(NamedTuple):
    """Across the antimeridian, `east` runs on past 180."""

    west: float
    south: float
    east: float
    north: float


class Window(NamedTuple):
    """Cells of a north-up grid, counted on past its edges, and degrees to add to their x."""

    rows: range
    columns: range
    turn: float = 0

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.columns)

    def on(self, grid: Grid) -> Grid:
        x = _centres_at(grid.x, grid.width, self.columns) + self.turn
        y = _centres_at(grid.y, -grid.height, self.rows)
        return Grid(x, y, grid.width, grid.height, grid.crs)


def _centres_at(centres: np.ndarray, step: float, cells: range) -> np.ndarray:
    """The grid's own coordinates, to the last bit, continued past its edges."""
    wanted = np.arange(cells.start, cells.stop)
    nearest = wanted.clip(0, len(centres) - 1)
    return centres[nearest] + step * (wanted - nearest)


def columns_round_the_globe(grid: Grid) -> int | None:
    """The number of columns after which a global grid repeats itself."""
    period = round(360 / grid.width)
    return period if grid.is_geographic and len(grid.x) >= period else None


def windows_under(grid: Grid, box: Box, margin: int = 0) -> list[Window]:
    """The cells that a box touches. There are two windows if it holds both ends of a grid."""
    west, _, east, north = grid.bounds
    nearest = round((box.west + box.east - west - east) / 720) * 360
    is_global = columns_round_the_globe(grid) is not None
    turns = [nearest - 360, nearest, nearest + 360] if grid.is_geographic else [0]
    top, bottom = ((north - y) / grid.height for y in (box.north, box.south))
    rows = _cells_between(top, bottom, margin, len(grid.y))
    found = []
    for turn in [nearest] if is_global else turns:
        left, right = ((x - turn - west) / grid.width for x in (box.west, box.east))
        columns = _cells_between(left, right, margin, None if is_global else len(grid.x))
        found.append(Window(rows, columns, turn))
    return [window for window in found if window.size]


def _cells_between(start: float, stop: float, margin: int, size: int | None) -> range:
    first, end = math.floor(start + _ROUNDING_CELLS), math.ceil(stop - _ROUNDING_CELLS)
    if size is not None:
        first, end = max(first, 0), min(end, size)
    return range(first - margin, end + margin) if first < end else range(0)


def box_around(x: np.ndarray, y: np.ndarray, is_geographic: bool) -> Box | None:
    """The smallest box that holds the finite points, be it across the antimeridian."""
    finite = np.isfinite(x) & np.isfinite(y)
    if not finite.any():
        return None
    x, y = np.sort(x[finite]), y[finite]
    west, east = x[0], x[-1]
    if is_geographic and east - west > 180:
        widest = np.diff(x).argmax()
        if x[widest] + 360 - x[widest + 1] < east - west:
            west, east = x[widest + 1], x[widest] + 360
        if east - west > _NEARLY_GLOBAL_DEGREES:
            west, east = -180, 180
    return Box(west, y.min(), east, y.max())


def footprint(grid: Grid, crs: Any) -> Box | None:
    """A box in `crs` that holds all of a grid, or None if none of it has a place there."""
    if crs is None or crs is grid.crs:
        return Box(*grid.bounds)
    x, y = _points_across(grid, _LATTICE_SIDE, _LATTICE_SIDE)
    x, y = transform_points(x, y, grid.crs, crs)
    if not np.isfinite([x, y]).all():  # the rim of the world lies between two of these points
        rows, columns = grid.shape
        x, y = _points_across(grid, rows + 1, columns + 1)
        x, y = transform_points(x, y, grid.crs, crs)
    if (box := box_around(x, y, crs.is_geographic)) is None:
        return None
    if crs.is_geographic and not grid.is_geographic:
        poles = np.array([-90.0, 90.0])
        rows_of_poles, _ = grid.locate(*transform_points([0, 0], poles, crs, grid.crs))
        for pole in poles[rows_of_poles >= 0]:
            box = Box(-180, min(box.south, pole), 180, max(box.north, pole))
    # Edges bulge between the points by less than half a step, and far less on a small part of the
    # globe.
    spans = np.subtract(box[2:], box[:2])
    bend = np.clip(spans.max() / 120, 1 / 8, 1) if crs.is_geographic else 1
    dx, dy = bend * spans / (2 * (_LATTICE_SIDE - 1))
    if crs.is_geographic and box.east - box.west > _NEARLY_GLOBAL_DEGREES:
        dx = 0
    return Box(box.west - dx, box.south - dy, box.east + dx, box.north + dy)


def _points_across(grid: Grid, rows: int, columns: int) -> tuple[np.ndarray, ...]:
    west, south, east, north = grid.bounds
    return np.meshgrid(np.linspace(west, east, columns), np.linspace(south, north, rows))


def sample_cells(grid: Grid, side: int = _LATTICE_SIDE) -> tuple[np.ndarray, np.ndarray]:
    """The centres of cells spread evenly over a grid, from edge to edge."""
    x, y = np.meshgrid(
        *(
            axis[np.linspace(0, len(axis) - 1, side).round().astype(int)]
            for axis in (grid.x, grid.y)
        )
    )
    return x.ravel(), y.ravel()
