"""What a table means, held in columns, since merge, concat and CSV files drop its attributes."""

from collections.abc import Iterable
from itertools import pairwise

import pandas as pd

from bayesdm.geo.coordinates import CRS_COLUMN, coordinate_columns, point_coordinates, table_crs
from bayesdm.support.labels import distinct_words, means_background
from bayesdm.support.warning import warn

# The ground that each row of a presence-background table stands for. A survey's rows have none.
AREA_COLUMN = "quadrature_area"
# 1 where a record stands for all those in its cell, and so says only that the cell has some.
ONE_PER_CELL_COLUMN = "one_per_cell"
# The number of a row's cell, where species share a background that may lie in their own cells.
CELL_COLUMN = "grid_cell"
# The share of a row's area that thinning by distance left open to records.
UNTHINNED_COLUMN = "unthinned_share"
# The distance from the records within which there is no background.
EXCLUDED_COLUMN = "excluded_km"
# Where the background's buffer leaves many records each in a disc of its own: one that would not.
NEEDED_BUFFER_COLUMN = "needed_buffer_km"
QUADRATURE_COLUMNS = (
    AREA_COLUMN,
    ONE_PER_CELL_COLUMN,
    CELL_COLUMN,
    UNTHINNED_COLUMN,
    EXCLUDED_COLUMN,
    NEEDED_BUFFER_COLUMN,
)

# What `thin_records` did: the side of its cells; or its distance, when it reached each record
# (from 0 to 1), and whether it kept the years apart.
THINNING_COLUMNS = ("thinned_cell_km", "thinned_km", "thinned_order", "thinned_by_year")
THINNED_CELL_COLUMN, THINNED_KM_COLUMN, THINNED_ORDER_COLUMN, THINNED_BY_YEAR_COLUMN = (
    THINNING_COLUMNS
)


def with_meaning(table: pd.DataFrame, response: str | None = "presence") -> pd.DataFrame:
    """The table, with the attributes that its columns imply wherever it has lost them.

    They are ``coordinates``, ``crs``, ``background``, and ``bookkeeping``: the columns that are no
    predictors, which in a training table are those from ``x`` to ``crs``.
    """
    if f"{AREA_COLUMN}_x" in table or f"{CRS_COLUMN}_x" in table:
        raise ValueError(
            f"A merge of two of bayesdm's tables has left columns such as '{CRS_COLUMN}_x', and "
            "what the rows mean is lost. Merge on all the columns that they share, or take only "
            "the new columns from the second table."
        )
    own = _own_columns(table)
    table = with_bookkeeping(table, own) if own else table.copy(deep=False)
    attrs = table.attrs
    if (crs := table_crs(table)) and not attrs.get("crs"):
        located_by, attrs["crs"] = coordinate_columns(table), crs.to_wkt()
        # Beside a longitude and latitude, x and y are in some other CRS, and must not take theirs.
        if coordinate_columns(table) != located_by:
            del attrs["crs"]
    if CRS_COLUMN in own and coordinate_columns(table) == ("x", "y"):
        attrs["coordinates"] = ["x", "y"]
        if table[CRS_COLUMN].nunique() > 1:
            warn("The rows have several CRSs, so x and y are converted to longitude and latitude.")
            table["x"], table["y"], _ = point_coordinates(table)
            table[CRS_COLUMN] = crs.to_string()
    if "background" not in attrs and has_background(table, response):
        attrs["background"] = {}
    return table


def with_bookkeeping(table: pd.DataFrame, columns: Iterable[str]) -> pd.DataFrame:
    """The table, with more columns that `.` in a formula must skip."""
    marked = table.copy(deep=False)
    skipped = [*table.attrs.get("bookkeeping", ()), *columns]
    marked.attrs["bookkeeping"] = list(dict.fromkeys(skipped))
    return marked


def _own_columns(table: pd.DataFrame) -> list[str]:
    """The columns that are no predictors, going by their names and their order alone."""
    names = list(table.columns)
    ends = [name for name in (AREA_COLUMN, CRS_COLUMN) if name in names]
    own = [name for name in (*QUADRATURE_COLUMNS, *THINNING_COLUMNS, CRS_COLUMN) if name in names]
    if not ends or "bookkeeping" in table.attrs:
        return own
    # In a training table y follows x, and the layers come last; so does a column added by hand.
    if ("x", "y") not in pairwise(names) or ends[-1] == names[-1]:
        return own
    return own + names[names.index("y") + 1 : names.index(ends[-1])]


def has_background(table: pd.DataFrame, response: str | None) -> bool:
    """Whether the zeros of the response are background points rather than absences."""
    if "background" in table.attrs:
        return True
    if AREA_COLUMN in table:
        return bool(table[AREA_COLUMN].notna().any())
    if response not in table or table[response].dtype.kind != "O":
        return False
    return any(map(means_background, distinct_words(table[response])))
