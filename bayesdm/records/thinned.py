"""What earlier thinning means for a training table."""

import numpy as np
import pandas as pd

from bayesdm.geo.extraction import points_on_grid
from bayesdm.geo.geometry import chord_km, to_cartesian_km
from bayesdm.geo.grid import Grid
from bayesdm.records.meaning import (
    AREA_COLUMN,
    ONE_PER_CELL_COLUMN,
    THINNED_BY_YEAR_COLUMN,
    THINNED_CELL_COLUMN,
    THINNED_KM_COLUMN,
    THINNED_ORDER_COLUMN,
)
from bayesdm.records.placing import cell_side_km

# No disc holds more points that are all at least its radius apart.
_MOST_NEIGHBOURS = 7


def keeps_one_per_cell(
    records: pd.DataFrame, asked: bool | None, grid: Grid, has_zeros: bool
) -> bool:
    """Whether to keep one record in each cell. Raises if no model could allow for that."""
    if has_zeros:
        if asked and AREA_COLUMN in records:
            raise ValueError(
                "Beside background points of your own, the share of the region that one cell "
                "covers is unknown, so one record in each cell would flatten the niche. Leave out "
                "one_per_cell, or pass the presences alone."
            )
        return bool(asked)
    if THINNED_CELL_COLUMN in records and (crs := grid.crs or records.attrs["crs"]):
        if records[THINNED_CELL_COLUMN].max() > 1.01 * cell_side_km(grid, crs):
            raise ValueError(
                "These records were thinned on larger cells than the layers have, which would "
                "flatten the niche. Pass them unthinned, or thin them with distance_km=."
            )
        return True
    return asked is not False or ONE_PER_CELL_COLUMN in records


def check_thinning_by_distance(records: pd.DataFrame, by: str | None, is_dated: bool) -> None:
    """Raise unless `unthinned_shares` can be worked out for these records."""
    settings = records.filter([THINNED_KM_COLUMN, THINNED_BY_YEAR_COLUMN]).drop_duplicates()
    if by is not None or len(settings) > 1 or AREA_COLUMN in records:
        raise ValueError(
            "Thinning by distance is allowed for in the background, so these records need one "
            "that is drawn for them alone. Thin one species' records together and make a table of "
            "those, or pass the records unthinned."
        )
    if THINNED_BY_YEAR_COLUMN in records and not is_dated:
        raise ValueError(
            "These records were thinned year by year, but the layers have no years. Thin them "
            "without by_year."
        )


def unthinned_shares(
    records: pd.DataFrame, table: pd.DataFrame, grid: Grid, one_per_cell: bool
) -> np.ndarray:
    """For each row of the table, the share of the thinning for which its cell was still open.

    Records were visited in random order, and each one kept closed the ground around it. So those
    kept are a Poisson process in which each place was exposed only until it closed.
    """
    from scipy.spatial import KDTree

    crs = grid.crs or records.attrs["crs"]
    kept = to_cartesian_km(
        *points_on_grid(records["x"], records["y"], records.attrs["crs"], grid), crs
    )
    rows, columns = grid.locate(table["x"].to_numpy(), table["y"].to_numpy())
    centres = to_cartesian_km(grid.x[columns], grid.y[rows], crs)
    radius = chord_km(records[THINNED_KM_COLUMN].iloc[0])
    if THINNED_BY_YEAR_COLUMN in records:  # A fourth coordinate keeps the years apart.
        kept = np.column_stack([kept, 2 * radius * records["year"].to_numpy(float)])
        centres = np.column_stack([centres, 2 * radius * table["year"].to_numpy(float)])
    is_placed = np.isfinite(kept).all(axis=1)
    _, near = KDTree(kept[is_placed]).query(centres, _MOST_NEIGHBOURS, distance_upper_bound=radius)
    shares = np.append(records[THINNED_ORDER_COLUMN].to_numpy()[is_placed], 1)[near].min(axis=1)
    # The first record in a cell then closes all of it.
    return np.fmin(shares, table[THINNED_ORDER_COLUMN].to_numpy()) if one_per_cell else shares
