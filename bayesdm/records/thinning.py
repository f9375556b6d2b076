"""Thinning records that crowd where people happened to look."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from bayesdm.geo.coordinates import point_coordinates
from bayesdm.geo.extraction import points_on_grid
from bayesdm.geo.geometry import chord_km, to_cartesian_km
from bayesdm.geo.grid import Grid
from bayesdm.geo.layers import ensure_layers
from bayesdm.records.meaning import (
    THINNED_BY_YEAR_COLUMN,
    THINNED_CELL_COLUMN,
    THINNED_KM_COLUMN,
    THINNED_ORDER_COLUMN,
    with_bookkeeping,
)
from bayesdm.records.occurrences import leave_out, read_occurrences
from bayesdm.records.placing import cell_side_km
from bayesdm.records.quality import not_wild, uncertainty_km
from bayesdm.records.status import background_points
from bayesdm.records.taxa import species_column, species_names


def thin_records(
    records: Any,
    *,
    distance_km: float | None = None,
    layers: Any = None,
    by_year: bool = False,
    random_seed: int | None = 0,
) -> pd.DataFrame:
    """Keep records that are at least a distance apart, or one in each cell.

    Records are visited in random order, and each is kept unless one already kept is too near.
    Each species is thinned apart from the others. A survey's presences and absences are thinned
    alike, and background points are not thinned.

    Parameters
    ----------
    records
        A table with coordinates, or a file that `read_occurrences` reads.
    distance_km
        The least distance over the ground between two records.
    layers
        Without `distance_km`, keep one record in each of their cells. They also lend their CRS to
        records that have none.
    by_year
        Thin each year's records apart from the others.
    random_seed
        Chooses the order.

    Returns
    -------
    pandas.DataFrame
        The rows kept, in their order. ``attrs["left_out"]["thinned"]`` counts the rest. Columns
        named ``thinned_...`` tell `training_table` what was done, so that models allow for it.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> records = pd.DataFrame({"lon": [7.80, 7.81, 9.00], "lat": [48.0, 48.0, 47.0]})
    >>> bd.thin_records(records, distance_km=5).attrs["left_out"]
    {'thinned': 1}
    """
    if distance_km is None and layers is None:
        raise ValueError("Give distance_km= to thin by distance, or layers= to thin by cell.")
    if distance_km is not None and not distance_km > 0:
        raise ValueError(f"distance_km must be above 0, not {distance_km!r}.")
    if not isinstance(records, pd.DataFrame):
        records = read_occurrences(records)
    if by_year and "year" not in records:
        raise ValueError("by_year needs a column 'year'.")
    if THINNED_KM_COLUMN in records:
        raise ValueError("These records are thinned by distance already. Thin the originals once.")
    x, y, crs = point_coordinates(records)
    if layers is not None:
        grid = Grid.of(ensure_layers(layers))
        (x, y), crs = points_on_grid(x, y, crs, grid), grid.crs or crs
    located = np.isfinite(x + y)
    is_background = background_points(records, records.get("presence"))
    order = np.random.default_rng(random_seed).permutation(np.flatnonzero(located & ~is_background))
    order = order[np.argsort(_is_doubtful(records, distance_km or 1)[order], kind="stable")]
    groups = _groups(records, by_year)[order]
    crowded = np.zeros(len(records), bool)
    if distance_km is None:
        rows, columns = grid.locate(x[order], y[order])
        cells = pd.DataFrame({"group": groups, "row": rows, "column": columns})
        crowded[order] = cells.duplicated() & (rows >= 0)
        marks: dict[str, Any] = {THINNED_CELL_COLUMN: cell_side_km(grid, crs)} if crs else {}
    else:
        points = to_cartesian_km(x, y, crs)
        for _, group in pd.Series(order).groupby(groups):
            crowded[group] = _crowded(points[group], chord_km(distance_km))
        reached = np.ones(len(records))
        reached[order] = _when_reached(points[order], groups)
        marks = {THINNED_KM_COLUMN: distance_km, THINNED_ORDER_COLUMN: reached}
        marks |= {THINNED_BY_YEAR_COLUMN: 1} if by_year else {}
    records = with_bookkeeping(records.assign(**marks), marks)
    return leave_out(records, {"no coordinates": ~located, "thinned": crowded})


def _when_reached(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The share of its group's distinct places that had been visited with each point."""
    is_new = (~pd.DataFrame(points).assign(group=groups).duplicated()).groupby(groups)
    return (is_new.cumsum() / (is_new.transform("sum") + 1)).to_numpy()


def _is_doubtful(records: pd.DataFrame, most_km: float) -> np.ndarray:
    """Records that may be left out later, and so must not oust one that will be used."""
    doubtful = np.zeros(len(records), bool)
    for flagged in not_wild(records, records.attrs.get("include", ())).values():
        doubtful |= flagged
    if (radius := uncertainty_km(records, None)) is not None:
        doubtful |= (radius > most_km).to_numpy()
    return doubtful


def _groups(records: pd.DataFrame, by_year: bool) -> np.ndarray:
    """A number for each species, or each species in each year."""
    keys = pd.DataFrame({"species": 0, "year": 0}, records.index)
    if (column := species_column(records)) is not None:
        keys["species"] = species_names(records[column])
    if by_year:
        keys["year"] = records["year"]
    return keys.groupby(["species", "year"], dropna=False).ngroup().to_numpy()


def _crowded(points: np.ndarray, radius: float) -> np.ndarray:
    """Whether each point is within the radius of an earlier one that was not crowded itself."""
    # A tree cannot divide the thousands of records that share a birding spot or a town's centre.
    crowded = pd.DataFrame(points).duplicated().to_numpy(copy=True)
    distinct = np.flatnonzero(~crowded)
    tree = KDTree(points[distinct], balanced_tree=False)
    nearest = tree.query(tree.data, k=2, distance_upper_bound=radius)[0][:, 1]
    for position in distinct[np.isfinite(nearest)]:
        if not crowded[position]:
            crowded[distinct[tree.query_ball_point(points[position], radius)]] = True
            crowded[position] = False
    return crowded
