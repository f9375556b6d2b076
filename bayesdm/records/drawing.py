"""Drawing background points without holding the grid in memory."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.geo.crs import layers_crs
from bayesdm.geo.dimensions import extra_dims
from bayesdm.geo.extraction import points_on_grid, values_at
from bayesdm.geo.geometry import chord_km, to_cartesian_km, window_area_km2
from bayesdm.geo.grid import Grid
from bayesdm.geo.layers import ensure_layers
from bayesdm.geo.lazy import windows
from bayesdm.geo.polygons import Polygons, read_polygons
from bayesdm.records.background import Background
from bayesdm.records.even_sampling import Reservoir
from bayesdm.records.meaning import EXCLUDED_COLUMN, NEEDED_BUFFER_COLUMN
from bayesdm.records.occurrences import read_occurrences
from bayesdm.support.labels import listing, require_names
from bayesdm.support.warning import warn

# The share of the points that may go elsewhere than the weights ask, as no cell takes two.
_MOST_SHORTFALL = 0.25
# The share of the records that may have no other within their buffer.
_MOST_ISOLATED = 0.1


class Cells(NamedTuple):
    """Cells by row, column and position along time (0 if the layers have none)."""

    rows: np.ndarray
    columns: np.ndarray
    times: np.ndarray


def split_bias(design: Background, layers: xr.Dataset) -> tuple[xr.Dataset, xr.Dataset | None]:
    """The predictors, and the design's layer of effort if it has one."""
    if design.bias is None:
        return layers, None
    if isinstance(design.bias, str) and (design.bias in layers or not os.path.exists(design.bias)):
        require_names([design.bias], layers, "bias file or layer")
        layers, bias = layers.drop_vars(design.bias), layers[[design.bias]]
    else:
        bias = ensure_layers(design.bias, layers_crs(layers))
    bias = bias.squeeze([dim for dim in extra_dims(bias) if bias.sizes[dim] == 1], drop=True)
    if len(bias) != 1 or extra_dims(bias):
        raise ValueError(f"bias must be one map, not {listing(bias)} over {listing(bias.dims)}.")
    return layers, bias


def draw_background(
    design: Background,
    layers: xr.Dataset,
    bias: xr.Dataset | None,
    records: pd.DataFrame,
    occupied: Cells,
    rng: np.random.Generator,
    by: str | None,
) -> tuple[Cells, np.ndarray]:
    """Draw cells for each year in proportion to its records, in one pass over the layers.

    Also returns the area that each record, and then each cell drawn, stands for. A cell's records
    share it, and the cells drawn share the rest of the region. A background that is shared by
    the species in the column `by` covers the records' cells too, and a fit leaves those out.
    """
    grid = Grid.of(layers)
    taken = np.ravel_multi_index((occupied.rows, occupied.columns), grid.shape)
    region = _Region(design, grid, bias, records, taken)
    times, counts = np.unique(occupied.times, return_counts=True)
    species = np.zeros(len(taken)) if by is None else pd.factorize(records[by])[0]
    is_default = design.ratio is None and by is not None
    presences = int(records[by].value_counts().max()) if is_default else len(records)
    sizes = shares(design.size(presences), counts)
    reservoirs = {
        time: Reservoir(size, len(grid.x), rng)
        for time, size in zip(times, sizes, strict=True)
        if size
    }
    record_weights = np.zeros(len(taken))
    for window, cells, weights in region.weighted_windows(layers):
        here = np.isin(taken, cells, kind="table")
        record_weights[here] = weights[np.searchsorted(cells, taken[here])]
        for time, reservoir in reservoirs.items():
            barred = taken[:0] if by is not None else taken[occupied.times == time]
            reservoir.offer(cells, weights, _FreeCells(region, layers, window, time, barred))
    _settle_size(design, list(reservoirs.values()))
    drawn = pd.concat(reservoir.drawn().assign(time=t) for t, reservoir in reservoirs.items())
    in_same_cell = pd.Series(taken).groupby([taken, occupied.times, species]).transform("size")
    # A year counts by its share of the records, or more looking would pass for a better climate.
    effort = np.bincount(occupied.times)[np.r_[occupied.times, drawn["time"]]] / len(taken)
    rows, columns = np.unravel_index(drawn["cell"], grid.shape)
    areas = np.r_[record_weights / in_same_cell.to_numpy(), drawn["area"]] * effort
    return Cells(rows, columns, drawn["time"].to_numpy()), areas


def distortion_columns(design: Background, grid: Grid, occupied: Cells) -> dict[str, float]:
    """The columns that tell a point process that its records have shaped their own background.

    A record with no other within `buffer_km` brings its own surroundings into the background, and
    so looks typical of it. The other records lie where there would be background without them.
    """
    from scipy.spatial import KDTree

    found = {EXCLUDED_COLUMN: design.exclude_km} if design.exclude_km else {}
    rows, columns = np.unique([occupied.rows, occupied.columns], axis=1)
    if design.buffer_km and len(rows) > 1:
        centres = to_cartesian_km(grid.x[columns], grid.y[rows], grid.crs)
        nearest = KDTree(centres).query(centres, 2)[0][:, 1]
        needed = np.quantile(nearest, 1 - _MOST_ISOLATED, method="inverted_cdf")
        if needed > design.buffer_km:
            found[NEEDED_BUFFER_COLUMN] = float(np.ceil(needed))
    return found


def shares(total: int, counts: np.ndarray) -> np.ndarray:
    """Whole numbers that add up to `total`, in proportion to `counts`."""
    return np.diff(np.round(np.cumsum(counts) / counts.sum() * total), prepend=0).astype(int)


class _Region:
    """The limits and weights of a design, on one grid. Cells go by their flat index."""

    def __init__(
        self,
        design: Background,
        grid: Grid,
        bias: xr.Dataset | None,
        records: pd.DataFrame,
        taken: np.ndarray,
    ):
        self.design, self.grid, self.bias = design, grid, bias
        self.records = self.polygons = self.visited = None
        if design.buffer_km or design.exclude_km:
            from scipy.spatial import KDTree

            self.records = KDTree(to_cartesian_km(records["x"], records["y"], grid.crs))
        if design.polygon is not None:
            self.polygons = Polygons.of(read_polygons(design.polygon))
        if design.target_group is not None:
            group = read_occurrences(design.target_group, species="all", presence=False, year=False)
            points = points_on_grid(group["x"], group["y"], group.attrs["crs"], grid)
            rows, columns = grid.locate(*points)
            visits = (rows * len(grid.x) + columns)[rows >= 0]
            # A record is a visit too, if the group does not include it.
            own = pd.MultiIndex.from_frame(records[["x", "y"]])
            is_listed = own.isin(pd.MultiIndex.from_arrays(points))
            self.visited, self.visits = np.unique(
                np.r_[visits, taken[~is_listed]], return_counts=True
            )

    def weighted_windows(
        self, layers: xr.Dataset
    ) -> Iterator[tuple[dict[str, slice], np.ndarray, np.ndarray]]:
        """Each window with those of its cells that have any weight, and their weights."""
        for window in windows(layers):
            rows, columns = np.r_[window["y"]], np.r_[window["x"]]
            if self._beyond_buffer(rows, columns):
                continue
            cells = (rows[:, None] * len(self.grid.x) + columns).ravel()
            if self.visited is not None:
                first, last = np.searchsorted(self.visited, [cells[0], cells[-1] + 1])
                here = first + np.flatnonzero(np.isin(self.visited[first:last], cells))
                weights = np.zeros(len(cells))
                weights[np.searchsorted(cells, self.visited[here])] = self.visits[here]
            elif self.grid.crs is None:
                weights = np.ones(len(cells))
            else:
                weights = window_area_km2(self.grid, rows, columns).ravel()
            if self.bias is not None:
                weights = weights * self._effort(self.bias, window, cells)
            yield window, cells[weights > 0], weights[weights > 0]

    def allows(self, cells: np.ndarray) -> np.ndarray:
        x, y = self._centres(cells)
        allowed = np.ones(len(cells), bool)
        if self.records is not None:
            points = to_cartesian_km(x, y, self.grid.crs)
            for km, wanted in ((self.design.buffer_km, True), (self.design.exclude_km, False)):
                if km:
                    distance, _ = self.records.query(points, distance_upper_bound=chord_km(km))
                    allowed &= np.isfinite(distance) == wanted
        if self.polygons is not None:
            allowed[allowed] = self.polygons.find(x[allowed], y[allowed], self.grid.crs) >= 0
        return allowed

    def _centres(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = np.unravel_index(cells, self.grid.shape)
        return self.grid.x[columns], self.grid.y[rows]

    def _beyond_buffer(self, rows: np.ndarray, columns: np.ndarray) -> bool:
        """Whether a coarse lattice over the window shows that no cell can be near a record."""
        if self.records is None or not self.design.buffer_km:
            return False
        sides = (self.grid.x[columns], self.grid.y[rows])
        x, y = np.meshgrid(*(np.linspace(side[0], side[-1], 17) for side in sides))
        lattice = to_cartesian_km(x, y, self.grid.crs)
        mesh = sum(np.linalg.norm(np.diff(lattice, axis=axis), axis=-1).max() for axis in (0, 1))
        if not np.isfinite(mesh):
            return False
        return bool(self.records.query(lattice)[0].min() > self.design.buffer_km + mesh)

    def _effort(self, bias: xr.Dataset, window: dict[str, slice], cells: np.ndarray) -> np.ndarray:
        own = Grid.of(bias)
        if own.crs == self.grid.crs and own.has_cells_of(self.grid):
            effort = next(iter(bias.isel(window).values())).values.ravel()
        else:
            effort = values_at(bias, *self._centres(cells), self.grid.crs).iloc[:, 0].to_numpy()
        if (effort < 0).any() or np.isinf(effort).any():
            raise ValueError("The bias layer is a weight, so it cannot be negative or infinite.")
        return effort


@dataclass
class _FreeCells:
    """Tells which cells of one window, at one time, may be background."""

    region: _Region
    layers: xr.Dataset
    window: dict[str, slice]
    time: int
    taken: np.ndarray

    @cached_property
    def _has_data(self) -> np.ndarray:
        part = self.layers.isel({**self.window, "time": self.time}, missing_dims="ignore").compute()
        has_data = np.ones((part.sizes["y"], part.sizes["x"]), bool)
        for layer in part.data_vars.variables.values():
            has_data &= ~np.isnan(layer.values)
        return has_data

    def __call__(self, cells: np.ndarray) -> np.ndarray:
        rows, columns = np.divmod(cells, self.layers.sizes["x"])
        is_free = self._has_data[rows - self.window["y"].start, columns - self.window["x"].start]
        is_free &= ~np.isin(cells, self.taken)
        is_free[is_free] = self.region.allows(cells[is_free])
        return is_free


def _settle_size(design: Background, reservoirs: list[Reservoir]) -> None:
    """A size that was asked for and cannot be met gets a warning; the default gives way."""
    found = sum(len(reservoir.cells) for reservoir in reservoirs)
    wanted = sum(reservoir.size for reservoir in reservoirs)
    if not found:
        raise ValueError(
            "No cell is left for the background: each one lacks data, holds a record, or is ruled "
            "out by the design. Loosen the design, and check that it overlaps the layers."
        )
    if design.n is None and design.ratio is None:
        # Models that do not read the areas see the bias only in where the points lie.
        for reservoir in reservoirs if design.bias is not None else ():
            while reservoir.shortfall > _MOST_SHORTFALL * len(reservoir.cells):
                reservoir.shrink(int(0.9 * len(reservoir.cells)) or 1)
    elif found < wanted:
        warn(f"Only {found:,} cells are free for {wanted:,} background points, so all are used.")
    elif sum(reservoir.shortfall for reservoir in reservoirs) > _MOST_SHORTFALL * wanted:
        warn(
            f"{wanted:,} background points use up the cells of greatest weight, so the sample is "
            "more even than area and bias ask. Draw fewer points."
        )
