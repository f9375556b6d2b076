"""Finding each record's cell and year in the layers, and leaving out those that have none."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.geo.dimensions import extra_dims, years_as_time, years_of
from bayesdm.geo.extraction import cell_values, points_on_grid, values_at
from bayesdm.geo.geometry import to_cartesian_km
from bayesdm.geo.grid import Grid
from bayesdm.geo.polygons import Polygons, read_polygons
from bayesdm.records.background import Background
from bayesdm.records.drawing import Cells
from bayesdm.records.meaning import THINNED_ORDER_COLUMN
from bayesdm.records.occurrences import SWAPPED, leave_out, refuse_swapped
from bayesdm.records.quality import UNCERTAINTY_COLUMN
from bayesdm.support.labels import listing

# A record that may lie this many cells away is in its own cell with a chance of one in thirty.
_MOST_CELLS_OF_UNCERTAINTY = 3


def unwanted_records(
    records: pd.DataFrame, grid: Grid, design: Background, max_uncertainty_km: float | None
) -> dict[str, np.ndarray]:
    """The records that the study area or their own uncertainty rules out, by reason."""
    if max_uncertainty_km is not None and not max_uncertainty_km > 0:
        raise ValueError(f"max_uncertainty_km must be above 0, not {max_uncertainty_km!r}.")
    reasons, crs = {}, grid.crs or records.attrs["crs"]
    x, y = points_on_grid(records["x"], records["y"], records.attrs["crs"], grid)
    if design.polygon is not None:
        area = Polygons.of(read_polygons(design.polygon))
        reasons["outside the study area"] = area.find(x, y, crs) < 0
    if UNCERTAINTY_COLUMN in records and (max_uncertainty_km or crs):
        most = max_uncertainty_km or _MOST_CELLS_OF_UNCERTAINTY * cell_side_km(grid, crs)
        reasons["uncertain coordinates"] = (records[UNCERTAINTY_COLUMN] > most).to_numpy()
    return reasons


def cell_side_km(grid: Grid, crs: Any) -> float:
    """The longer side of the middle cell."""
    x, y = np.median(grid.x), np.median(grid.y)
    corners = to_cartesian_km([x, x + grid.width, x], [y, y, y - grid.height], crs)
    return float(np.linalg.norm(corners[1:] - corners[0], axis=1).max())


def layers_by_year(layers: xr.Dataset, records: pd.DataFrame) -> tuple[xr.Dataset, pd.Index | None]:
    """The layers with no further dimension but time, and the year of each time if they keep it."""
    if not len(layers):
        raise ValueError("There are no layers to take values from.")
    layers = years_as_time(layers) if "year" in records else layers
    dated = "time" in layers.dims and "year" in records
    dims = [dim for dim in extra_dims(layers) if not (dated and dim == "time")]
    if several := [dim for dim in dims if layers.sizes[dim] > 1]:
        hint = "Give the records a column 'year', or choose" if "time" in several else "Choose"
        raise ValueError(
            f"The layers have several values of {several[0]!r}. {hint} one with "
            f"layers.sel({several[0]}=...), or average with layers.mean({several[0]!r})."
        )
    layers = layers.squeeze(dims, drop=True)
    if not dated:
        return layers, None
    if isinstance(layers["time"].values[0], str):
        raise ValueError(
            f"The layers' times are {listing(layers['time'].values)}, which are not all years or "
            "dates. Open only the files of single years."
        )
    years = pd.Index(years_of(layers["time"]).values // 1)
    if years.has_duplicates:
        raise ValueError(
            "The layers have several times in one year. Reduce them to one, as with "
            "layers.groupby('time.year').mean()."
        )
    if len(years) == 1 and (records["year"] != years[0]).mean() > 0.5:
        raise ValueError(
            f"The layers are dated {years[0]} alone, and most records are not of that year. If "
            "the layers are a long-term average, pass year=False; if not, pass only that year's "
            "records."
        )
    return layers, years


def record_rows(
    records: pd.DataFrame,
    layers: xr.Dataset,
    years: pd.Index | None,
    one_per_cell: bool,
    unwanted: dict[str, np.ndarray],
    by: str | None,
) -> tuple[pd.DataFrame, Cells]:
    """The records that can be used, in the layers' CRS and with their values, and their cells."""
    grid = Grid.of(layers)
    x, y = points_on_grid(records["x"], records["y"], records.attrs["crs"], grid)
    rows, columns = grid.locate(x, y)
    times = np.zeros(len(x), int) if years is None else years.get_indexer(records["year"])
    values = cell_values(layers, np.where(times < 0, -1, rows), columns, times)
    lost = values.isna().any(axis=1).to_numpy()
    reasons = {
        SWAPPED: _swapped(records, layers, lost & (times >= 0), rows < 0),
        "off the grid": rows < 0,
        **unwanted,
    }
    if years is not None:
        reasons["no year"] = records["year"].isna().to_numpy()
        reasons["year without layers"] = times < 0
    reasons["on nodata"] = lost
    if (rows < 0).all():
        raise ValueError(
            f"All {len(x):,} records are off the grid. They lie near ({np.median(x):.6g}, "
            f"{np.median(y):.6g}), and the layers have {grid}. Check their CRS (crs=) and signs."
        )
    if one_per_cell:
        places = pd.DataFrame({"row": rows, "column": columns, "time": times})
        if by is not None:
            places["species"] = records[by]
        # A record that is left out anyway must not take its cell from one that is not.
        is_unwanted = np.any(list(reasons.values()), axis=0)
        order = records.get(THINNED_ORDER_COLUMN, np.zeros(len(x)))
        best_first = np.lexsort((order, -records["presence"], is_unwanted))
        reasons["duplicate"] = places.iloc[best_first].duplicated().sort_index().to_numpy()
    table = records.assign(x=x, y=y).join(values)
    table.attrs = records.attrs
    kept = ~np.any(list(reasons.values()), axis=0)
    table = leave_out(table, reasons)
    if years is not None:
        table["year"] = table["year"].astype(int)
    return table, Cells(rows[kept], columns[kept], times[kept])


def _swapped(
    records: pd.DataFrame, layers: xr.Dataset, lost: np.ndarray, off_grid: np.ndarray
) -> np.ndarray:
    """The records off the grid that would have data with x and y exchanged."""
    # On a world map swapped points stay on the grid, and show only by how many fall in the sea.
    suspects = lost if lost.mean() > 0.5 else off_grid
    x, y = (records[axis].to_numpy()[suspects] for axis in "xy")
    first = layers.isel(time=0, missing_dims="ignore")
    mended = np.zeros(len(records), bool)
    mended[suspects] = values_at(first, y, x, records.attrs["crs"]).notna().all(axis=1)
    refuse_swapped(mended.sum(), len(records), "have data only with the two exchanged")
    return mended & off_grid
