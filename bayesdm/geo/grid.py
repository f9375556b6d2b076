"""The regular grid beneath layers: its cells, and the cell under a point."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyproj
import xarray as xr
from numpy.typing import ArrayLike

from bayesdm.geo.crs import layers_crs

# The share of a cell by which coordinates may stray, as files round them to float32 or to text.
SLACK = 0.05


@dataclass(frozen=True, eq=False)
class Grid:
    """Evenly spaced cell centres `x` and `y`, in either direction, and the size of a cell."""

    x: np.ndarray
    y: np.ndarray
    width: float
    height: float
    crs: pyproj.CRS | None

    @classmethod
    def of(cls, layers: xr.Dataset | xr.DataArray) -> Self:
        """Read the grid from the coordinates: a stored transform goes stale when they are cut."""
        x, y = (layers[axis].values.astype(float) for axis in "xy")
        width, height = _spacing(x, "x"), _spacing(y, "y")
        if not (width and height):
            # A lone row or column has the size that its file gave, or else square cells.
            stored_width, stored_height = _stored_cell_size(layers) or (height, width)
            width, height = width or stored_width, height or stored_height
        if not width:
            raise ValueError("A single cell does not show its size. Keep at least two cells.")
        return cls(x, y, width, height, layers_crs(layers))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.y), len(self.x)

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        """The outer edges: west, south, east, north."""
        dx, dy = self.width / 2, self.height / 2
        return self.x.min() - dx, self.y.min() - dy, self.x.max() + dx, self.y.max() + dy

    @property
    def geotransform(self) -> tuple[float, ...]:
        """The six numbers by which GDAL places the grid, once it is north up."""
        west, _, _, north = self.bounds
        return west, self.width, 0, north, 0, -self.height

    @property
    def crs_name(self) -> str:
        return f"{self.crs.name!r}, {self.crs.to_string()[:40]}" if self.crs else "no CRS"

    @property
    def is_geographic(self) -> bool:
        return self.crs is not None and self.crs.is_geographic

    def wrap(self, x: ArrayLike) -> np.ndarray:
        """Longitudes as this grid counts them, be that from -180 or from 0."""
        x = np.asarray(x, float)
        if not self.is_geographic:
            return x
        west, _, east, _ = self.bounds
        turned = np.where(x < west, x + 360, np.where(x > east, x - 360, x))
        return np.where((np.abs(x) <= 360) & (turned >= west) & (turned <= east), turned, x)

    def locate(self, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The row and column of the cell under each point; both are -1 off the grid."""
        west, _, _, north = self.bounds
        rows = _cell_index((north - np.asarray(y, float)) / self.height, len(self.y))
        columns = _cell_index((self.wrap(x) - west) / self.width, len(self.x))
        inside = (rows >= 0) & (columns >= 0)
        if self.y[0] < self.y[-1]:
            rows = len(self.y) - 1 - rows
        if self.x[0] > self.x[-1]:
            columns = len(self.x) - 1 - columns
        return np.where(inside, rows, -1), np.where(inside, columns, -1)

    def has_cells_of(self, other: "Grid") -> bool:
        """Whether two grids have the same coordinates, in the same order."""
        return (
            self.shape == other.shape
            and np.allclose(self.x, other.x, rtol=0, atol=SLACK * self.width)
            and np.allclose(self.y, other.y, rtol=0, atol=SLACK * self.height)
        )

    def holds_cells_like(self, other: "Grid") -> bool:
        """Whether another grid has cells of this size and in line with these, wherever it ends."""
        columns = (self.wrap(other.x) - self.x[0]) / self.width
        steps = np.append(columns, (other.y - self.y[0]) / self.height)
        sizes = np.allclose(
            [self.width, self.height], [other.width, other.height], rtol=0.01, atol=0
        )
        return sizes and bool(np.abs(steps - steps.round()).max() <= SLACK)

    def __str__(self) -> str:
        west, south, east, north = self.bounds
        return (
            f"{len(self.y):,} rows by {len(self.x):,} columns, "
            f"x from {west:.8g} to {east:.8g}, y from {south:.8g} to {north:.8g}"
        )


def _stored_cell_size(layers: xr.Dataset | xr.DataArray) -> tuple[float, float] | None:
    if "spatial_ref" not in layers.coords or "GeoTransform" not in layers["spatial_ref"].attrs:
        return None
    _, width, _, _, _, height = map(float, layers["spatial_ref"].attrs["GeoTransform"].split())
    return abs(width), abs(height)


def _cell_index(position: np.ndarray, size: int) -> np.ndarray:
    rounding = 1e-7  # keeps a point that is on a line between cells to one side of it
    inside = (position >= -rounding) & (position <= size + rounding)
    return np.where(inside, np.clip(np.floor(position + rounding), 0, size - 1), -1).astype(int)


def _spacing(centres: np.ndarray, axis: str) -> float:
    """The distance between centres, or 0 if there is only one."""
    if len(centres) == 0:
        raise ValueError(
            f"The layers have no cells along {axis}. A slice must run the same way as the "
            "coordinate: for y that is usually north to south, as in y=slice(40, 30)."
        )
    if len(centres) == 1:
        return 0.0
    even, step = np.linspace(centres[0], centres[-1], len(centres), retstep=True)
    if not np.abs(centres - even).max() < SLACK * abs(step):
        raise ValueError(
            f"The {axis} coordinates are not evenly spaced, so the cells form no regular grid. "
            "Mask cells with .where() in place of dropping them, or regrid with .interp()."
        )
    return abs(float(step))
