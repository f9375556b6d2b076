"""Records of a species from a file or a table, with their coordinates, years and absences."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesdm.geo.coordinates import CRS_COLUMN, crs_column, point_coordinates, with_epsg_codes
from bayesdm.records import status
from bayesdm.records.meaning import AREA_COLUMN, with_meaning
from bayesdm.records.quality import UNCERTAINTY_COLUMN, not_wild, uncertainty_km
from bayesdm.records.taxa import other_species
from bayesdm.records.years import years_in
from bayesdm.support.columns import find_column
from bayesdm.support.labels import require_names
from bayesdm.support.nodata import is_nodata_code
from bayesdm.support.numbers import with_numbers
from bayesdm.support.tables import read_cells
from bayesdm.support.warning import warn

SWAPPED = "longitude and latitude swapped"
# Reasons that are asked for, or lose no information, and so are counted without a warning.
_ROUTINE = {"duplicate", "thinned", "another species"}


def read_occurrences(
    source: Any,
    *,
    x: str | None = None,
    y: str | None = None,
    crs: Any = None,
    presence: str | bool | None = None,
    year: str | bool | None = None,
    species: str | Sequence[str] | None = None,
    keep: Iterable[str] = (),
    include: Iterable[str] = (),
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    """Read presences, or a presence-absence survey, and count what cannot be used.

    Parameters
    ----------
    source
        A CSV, TSV or xlsx file, a download's zip, a Darwin Core archive, a GIS file of points, a
        DataFrame or a GeoDataFrame.
    x, y
        The coordinate columns, if they have none of the usual names, such as ``lon``, ``lng``,
        ``decimalLongitude``, ``ShootLong``, ``x`` or ``easting``. A hemisphere may stand in the
        value, in the heading as in ``Longitude (W)``, or in a column such as ``E/W``.
    crs
        The CRS of the coordinates. By default that of a GIS file, WGS 84 for columns named as
        longitude and latitude, and otherwise that of the layers they are used with.
    presence
        The column that tells presences from absences: 0/1, counts, true/false, yes/no or
        present/absent. Found by its usual names or words; ``False`` makes every row a presence.
        Rows that any column calls pseudo-absences are background points, and never presences.
    year
        The column of years or ISO dates; by default ``year``, if there is one. ``False`` for none.
    species
        One or several values of the column ``species`` to keep, or ``"all"`` to pool them.
        A species includes its subspecies.
    keep
        Further columns to carry along.
    include
        ``"fossil"``, ``"captive"`` (also for cultivated plants) or both, to keep such records.
    sheet, decimal, encoding
        As in `read_table`.

    Returns
    -------
    pandas.DataFrame
        ``x`` and ``y``, with ``presence``, ``year``, ``uncertainty_km`` and ``crs`` where they are
        known. ``attrs["left_out"]`` counts the other rows by reason.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> names = ["Abies alba", "Abies alba subsp. apennina", "Picea abies"]
    >>> found = pd.DataFrame({"species": names, "lon": [7.8, 13.6, 9.1], "lat": [48.0, 42.4, 47.2]})
    >>> records = bd.read_occurrences(found, species="Abies alba")
    >>> len(records), records.attrs["left_out"]
    (2, {'another species': 1})
    """
    keep, include = ([one] if isinstance(one, str) else list(one) for one in (keep, include))
    if isinstance(source, str | os.PathLike):
        source = read_cells(source, sheet, decimal, encoding, keep)
    if not isinstance(source, pd.DataFrame):
        raise TypeError(f"Records come from a file or a DataFrame, not a {type(source).__name__}.")
    if source.empty:
        raise ValueError("The table of records is empty.")
    table = source.reset_index(drop=True)
    east, north, crs = point_coordinates(with_epsg_codes(table), x, y, crs, decimal)
    records = pd.DataFrame({"x": east, "y": north})
    reasons, is_background = _read_status(table, records, presence, keep, decimal)
    year_column = find_column(table, ["year"]) if year in (None, True) else _named(table, year)
    if year_column:
        records["year"] = years_in(table[year_column])
    if (radius := uncertainty_km(table, decimal)) is not None:
        records[UNCERTAINTY_COLUMN] = radius
    carried = [name for name in with_meaning(table).attrs.get("bookkeeping", ()) if name in table]
    own = [*records.columns, AREA_COLUMN, CRS_COLUMN]
    carried = [name for name in dict.fromkeys([*carried, *keep]) if name not in own]
    require_names(carried, table.columns)
    records[carried] = with_numbers(table[carried], carried, decimal, labels=carried)
    if crs is not None:
        records[CRS_COLUMN] = crs_column(crs, len(records))
    include = sorted({*include, *source.attrs.get("include", ())})
    records.attrs = {
        "coordinates": ["x", "y"],
        "crs": crs and crs.to_wkt(),
        "left_out": dict(source.attrs.get("left_out", {})),
        "bookkeeping": [name for name in records if name not in ("x", "y", "presence", "year")],
        "include": include,
    }
    reasons = other_species(table, species, is_background) | reasons | not_wild(table, include)
    records = leave_out(records, reasons | _coordinate_faults(east, north, crs))
    whole = [name for name in ("presence", "year") if name in records]
    return records.astype({name: int for name in whole if records[name].notna().all()})


def _read_status(
    table: pd.DataFrame,
    records: pd.DataFrame,
    choice: str | bool | None,
    keep: list[str],
    decimal: str | None,
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Add presences to `records`. Returns the rows to leave out, and the background points."""
    carried = [*keep, *table.attrs.get("bookkeeping", ())]
    name = status.presence_column(table) if choice in (None, True) else _named(table, choice)
    # A training table's background stays background, even if its zeros are not to be read.
    read = name or ("presence" if {AREA_COLUMN, "presence"} <= set(table.columns) else None)
    found: Any = None
    if read:
        cells = with_numbers(table[[read]], [read], decimal, labels=[read])  # words are expected
        found = status.presences(cells[read]).rename(read)
    is_background = status.background_points(table, found)
    if name:
        records["presence"] = found.mask(is_background, 0)
        reasons = {"neither present nor absent": records["presence"].isna().to_numpy()}
    else:
        reasons = {"recorded as absent": status.recorded_absent(table) & ~is_background}
    reasons["doubtful"] = status.unconfirmed(table)
    if choice is False:
        reasons["pseudo-absence"] = is_background
    elif is_background.any():
        records["presence"] = records.get("presence", 1 - is_background.astype(int))
        is_absent = (records["presence"] == 0).to_numpy() & ~is_background
        reasons["absence among background points"] = is_absent
        records[AREA_COLUMN] = is_background.astype(float)
        if AREA_COLUMN in table:
            records[AREA_COLUMN] = with_numbers(table[[AREA_COLUMN]], [AREA_COLUMN], decimal)[
                AREA_COLUMN
            ]
    elif not name:
        others = table.drop(columns=[*carried, "x", "y"], errors="ignore")
        status.check_for_unread_survey(others[~reasons["recorded as absent"]])
        unread = table.drop(columns=list(table.attrs.get("bookkeeping", ())), errors="ignore")
        status.refuse_amounts_of_zero(unread)
    return reasons, is_background


def leave_out(records: pd.DataFrame, reasons: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Drop the flagged rows, and count each in ``attrs["left_out"]`` under its first reason."""
    fresh, dropped = {}, np.zeros(len(records), bool)
    for reason, flagged in reasons.items():
        if count := int((flagged & ~dropped).sum()):
            fresh[reason] = count
        dropped |= flagged
    counts = dict(Counter(records.attrs.get("left_out", {})) + Counter(fresh))
    if dropped.all():
        raise ValueError(f"No record is left: {describe_counts(counts)}.")
    if fresh.keys() - _ROUTINE:
        warn(f"Records left out: {describe_counts(fresh)}.")
    kept = records[~dropped].reset_index(drop=True)
    kept.attrs = {**records.attrs, "left_out": counts}
    return kept


def describe_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{reason} ({count:,})" for reason, count in counts.items())


def _named(table: pd.DataFrame, choice: Any) -> Any:
    """The column that the user named, or None for False."""
    require_names([choice] if choice else [], table.columns)
    return choice or None


def _coordinate_faults(x: np.ndarray, y: np.ndarray, crs: Any) -> dict[str, np.ndarray]:
    # Off Ireland -9 is a real longitude, but not beside a latitude of -9.
    is_code_x, is_code_y = is_nodata_code(x), is_nodata_code(y)
    missing = ~np.isfinite(x + y) | np.where(x == y, is_code_x | is_code_y, is_code_x & is_code_y)
    if crs is None or not crs.is_geographic:
        return {"no coordinates": missing}
    impossible = ~missing & ((np.abs(y) > 90) | (np.abs(x) > 360))
    swapped = impossible & (np.abs(x) <= 90) & (np.abs(y) <= 360)
    refuse_swapped(int(swapped.sum()), int((~missing).sum()), "have a latitude beyond 90°")
    if impossible.sum() > (~missing).sum() / 2:
        raise ValueError(
            f"Coordinates such as ({x[impossible][0]:g}, {y[impossible][0]:g}) are not degrees. "
            "Name their CRS with crs=, such as crs='EPSG:32611' for UTM zone 11N."
        )
    return {
        "no coordinates": missing,
        "at (0, 0)": (x == 0) & (y == 0),  # what databases write for a place they do not know
        SWAPPED: swapped,
        "impossible coordinates": impossible,
    }


def refuse_swapped(count: int, total: int, evidence: str) -> None:
    """Raise if most records make sense only with their coordinates exchanged."""
    if count > total / 2:
        raise ValueError(
            f"Longitude and latitude look swapped: {count:,} of {total:,} records {evidence}. "
            "Exchange the columns, or name them: x= is longitude or easting, y= is latitude or "
            "northing."
        )
