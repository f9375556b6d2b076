"""A grid that is given as a table, laid out as layers so that it can be drawn."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.formula.columns import is_text, levels_of, require_columns
from bayesdm.geo.coordinates import CRS_COLUMN, coordinate_columns, point_coordinates
from bayesdm.geo.crs import crs_coords
from bayesdm.geo.grid import SLACK
from bayesdm.numeric.knots import search_tree
from bayesdm.posterior.new_data import names_a_time
from bayesdm.posterior.profiles import continuous_longitudes, western_end
from bayesdm.support.labels import listing, with_levels

_MOST_PIXELS_PER_CELL = 400
# For cells that are in no rows and columns: the pixels across one, and across the whole map.
_PIXELS_ACROSS_A_CELL, _MOST_PIXELS_ACROSS = 3, 600


def gridded(result: Any, grid: pd.DataFrame | None, by: str | Sequence[str] | None) -> xr.Dataset:
    """`result` is a table with coordinates, or has an `obs` for each row of `grid`."""
    grid = result if grid is None else grid
    if not isinstance(grid, pd.DataFrame):
        raise ValueError("This result is for the rows of a table. Pass that table as grid=.")
    x, y, crs = point_coordinates(grid)
    if not len(x) or np.isnan(x + y).any():
        raise ValueError("The grid is empty, or a row lacks its coordinates. Fill or drop it.")
    if crs is not None and crs.is_geographic:
        x = continuous_longitudes(x, western_end(np.unique(x)))
    place, places = pd.factorize(x + 1j * y)
    if by is None:
        times = [str(name) for name in grid if names_a_time(str(name))]
        by = times[:1] if len(places) < len(grid) else []
    names = [by] if isinstance(by, str) else list(by)
    require_columns(grid, names)
    keys = pd.MultiIndex.from_arrays(
        [*(grid[n].to_numpy() for n in names), place], names=[*names, "_"]
    )
    if keys.has_duplicates:
        raise ValueError(
            f"Several rows are at one place. Name what tells them apart with by=, among "
            f"{listing(grid)}."
        )
    rows = pd.Series(np.arange(len(grid)), keys if names else keys.get_level_values(0)).to_xarray()
    axes, nearest = _pixels(places.real, places.imag)
    rows = rows.isel(_=xr.DataArray(nearest, dims=("y", "x"))).drop_vars("_").where(nearest >= 0)
    values = _by_row(result, grid, names).isel(obs=rows.fillna(0).astype(int)).where(rows.notnull())
    return values.drop_vars("obs", errors="ignore").assign_coords(axes | crs_coords(crs))


def _by_row(result: Any, grid: pd.DataFrame, by: list[str]) -> xr.Dataset:
    if isinstance(result, pd.DataFrame):
        geometry = getattr(result, "active_geometry_name", None)
        skipped = {*coordinate_columns(grid), *by, CRS_COLUMN, geometry}
        result = xr.Dataset({n: _layer(result[n]) for n in result if n not in skipped})
    elif isinstance(result, xr.DataArray):
        result = result.to_dataset(name=result.name or "value")
    labels = result.indexes.get("obs", grid.index.to_flat_index())
    if result.sizes.get("obs") != len(grid) or not labels.equals(grid.index.to_flat_index()):
        raise ValueError("grid= must be the table that was predicted, with the same rows in order.")
    return result.drop_vars([name for name in result.coords if "obs" in result[name].dims])


def _layer(column: pd.Series) -> xr.DataArray:
    if not is_text(column):
        return xr.DataArray(column.to_numpy(float, na_value=np.nan), dims="obs")
    levels = dict(enumerate(levels_of(column)))
    codes = column.astype(object).map({label: code for code, label in levels.items()})
    return with_levels(xr.DataArray(codes.to_numpy(float), dims="obs"), levels)


def _pixels(x: np.ndarray, y: np.ndarray) -> tuple[dict[str, Any], np.ndarray]:
    """The axes of an image, and (y, x): the cell that each pixel shows, or -1."""
    if len(x) < 2:
        raise ValueError("A single cell does not show its size. Keep at least two cells.")
    lines = [_even_lines(values) for values in (x, y)]
    if lines[0] and lines[1]:
        (east, column), (north, row) = lines[0], lines[1]
        if len(east) * len(north) <= _MOST_PIXELS_PER_CELL * len(x):
            nearest = np.full((len(north), len(east)), -1)
            nearest[row, column] = np.arange(len(x))
            return {"x": east, "y": north}, nearest
    # Such as a grid that was made in another CRS. Each cell covers the pixels that it is nearest.
    points = np.column_stack([x, y])
    tree = search_tree(points)
    spacing = np.median(tree.query(points, min(5, len(x)))[0][:, -1])
    step = max(spacing / _PIXELS_ACROSS_A_CELL, np.ptp(points, axis=0).max() / _MOST_PIXELS_ACROSS)
    east, north = (np.arange(v.min() - spacing, v.max() + spacing, step) for v in (x, y))
    distance, nearest = tree.query(np.dstack(np.meshgrid(east, north)))
    return {"x": east, "y": north}, np.where(distance <= max(0.75 * spacing, step), nearest, -1)


def _even_lines(values: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Evenly spaced lines on which all the values lie, and the line of each; None if none do."""
    distinct = np.unique(values)
    if len(distinct) == 1:
        return distinct, np.zeros(len(values), int)
    gaps = np.diff(distinct)
    steps = np.round(gaps / gaps.min()).sum()
    position = (values - distinct[0]) / np.ptp(distinct) * steps
    if (
        steps > _MOST_PIXELS_PER_CELL * len(values)
        or abs(position - position.round()).max() > SLACK
    ):
        return None
    return np.linspace(distinct[0], distinct[-1], int(steps) + 1), position.round().astype(int)
