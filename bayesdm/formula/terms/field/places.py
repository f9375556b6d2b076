"""Where rows are, as points among which straight lines are true distances."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesdm.formula.sources import Source, TableSource
from bayesdm.geo.coordinates import coordinate_columns
from bayesdm.geo.crs import LONLAT, parse_crs, transform_points
from bayesdm.geo.geometry import to_cartesian_km
from bayesdm.support.columns import names_axis
from bayesdm.support.labels import listing
from bayesdm.support.warning import warn

# Rows this many widths of the data away are more likely in another CRS than meant.
_SUSPICIOUS_WIDTHS = 20
# Coordinates as large as this are taken to be metres.
_LEAST_METRES = 10_000


@dataclass(frozen=True)
class Places:
    """With a CRS, points are in km from the Earth's centre. Without, they are x, y and 0."""

    columns: tuple[str, ...]
    # Whether the columns are coordinates, so that the axes of layers can stand for them.
    is_on_map: bool
    crs: str | None = None
    # The middle of the training rows and their width, in the columns' own units.
    centre: tuple[float, ...] = ()
    width: float = 0.0

    @classmethod
    def of(cls, table: pd.DataFrame, named: Sequence[str], response: str) -> Self:
        own = coordinate_columns(table, exclude=response)
        columns = tuple(named or own)
        if not columns:
            raise ValueError(
                f"field() found no numeric coordinates among {listing(table.columns, most=30)}. "
                "Name them, as in field(east, north). Put a geometry's points in columns x and y, "
                "and its CRS in attrs['crs']."
            )
        if names_axis(columns[0], "y") and names_axis(columns[1], "x"):
            columns = columns[::-1]
        return cls(columns, columns == own or all(map(names_axis, columns, "xy")))

    def learn(self, table: pd.DataFrame) -> tuple[Self, np.ndarray]:
        """With the CRS and the spread of the training rows; and their points."""
        x, y, crs = self._coordinates(TableSource(table))
        low, centre, high = np.quantile([x, y], [0.05, 0.5, 0.95], axis=1)
        learned = replace(
            self,
            crs=None if crs is None else parse_crs(crs).srs,
            centre=tuple(centre.tolist()),
            width=float(np.hypot(*(high - low))),
        )
        points = learned.points(TableSource(table))
        if (is_lost := np.isnan(points).any(axis=1)).any():
            row = int(is_lost.argmax())
            raise ValueError(
                f"Row {table.index[row]!r} is at ({x[row]:g}, {y[row]:g}), which is nowhere on "
                f"Earth in {parse_crs(crs).name}. Correct {listing(self.columns)}, or the CRS."
            )
        return learned, points

    def points(self, source: Source) -> np.ndarray:
        """(row, 3), with NaN for a row that is nowhere."""
        x, y, crs = self._coordinates(source)
        if self.is_on_map and (crs is None or self.crs is None):
            self._check_units(x, y, crs)
        elif self.is_on_map:
            self._refuse_fit_in_km(x, y, crs)
        if self.crs is None:
            return np.column_stack([x, y, np.zeros(len(x))])
        return to_cartesian_km(x, y, crs or self.crs)

    def _coordinates(self, source: Source) -> tuple[np.ndarray, np.ndarray, Any]:
        if not self.is_on_map:
            return source.numbers(self.columns[0]), source.numbers(self.columns[1]), None
        x, y, crs = source.coordinates(self.columns)
        if _is_geographic(crs) and (np.abs(y) > 90).any():
            raise ValueError(
                f"A latitude of {y[np.abs(y) > 90][0]:g} is beyond the pole. Correct it, or check "
                "that the columns are not swapped. If they are in another CRS, call them x and y, "
                "and name it in attrs['crs']."
            )
        if isinstance(source, TableSource) and _are_km_under_metres(x, y, crs):
            raise ValueError(self._km_problem(crs))
        return x, y, crs

    def _refuse_fit_in_km(self, x: np.ndarray, y: np.ndarray, crs: Any) -> None:
        """Refuse new rows that are far from the training rows, but among them once in km."""
        if _is_geographic(self.crs) or np.abs(self.centre).max() > _LEAST_METRES or not self.width:
            return
        moved = np.column_stack(transform_points(x, y, crs, self.crs))
        if not len(moved := moved[np.isfinite(moved).all(axis=1)]):
            return
        as_given, in_km = (np.hypot(*(moved / unit - self.centre).T).min() for unit in (1, 1000))
        if as_given > _SUSPICIOUS_WIDTHS * self.width and in_km < self.width / 2:
            raise ValueError(self._km_problem(self.crs))

    def _km_problem(self, crs: Any) -> str:
        return (
            f"The columns {listing(self.columns)} seem to be in km, but their CRS "
            f"({parse_crs(crs).name}) is in metres. Multiply them by 1000, or give them a CRS in "
            "km, such as '+proj=utm +zone=10 +units=km'."
        )

    def _check_units(self, x: np.ndarray, y: np.ndarray, crs: Any) -> None:
        """Where either CRS is unknown, only the numbers can show that the two differ."""
        gaps = np.hypot(x - self.centre[0], y - self.centre[1])
        if not (np.isfinite(gaps).any() and self.width > 0):
            return
        row = np.nanargmin(gaps)
        widths_away = gaps[row] / self.width
        if _is_geographic(crs):
            is_other_crs = not _could_be_degrees(*self.centre)
        elif _could_be_degrees(x, y):
            is_other_crs = widths_away > 1 and np.abs(self.centre).max() > _LEAST_METRES
        else:
            is_known = crs is not None or _is_geographic(self.crs)
            is_other_crs = widths_away > _SUSPICIOUS_WIDTHS and is_known
        problem = (
            f"The new rows are around ({x[row]:g}, {y[row]:g}), and the field was fitted around "
            f"({self.centre[0]:g}, {self.centre[1]:g})."
        )
        remedy = "give both the training table and the new rows their CRS, as in attrs['crs']."
        if is_other_crs:
            raise ValueError(
                f"{problem} They seem to be in another CRS: {remedy} Or name columns that both "
                "have, as in field(x, y)."
            )
        if widths_away > _SUSPICIOUS_WIDTHS:
            warn(
                f"{problem} So far away it is only its prior. If they are in another CRS, {remedy}"
            )


def _is_geographic(crs: Any) -> bool:
    return crs is not None and parse_crs(crs).is_geographic


def _are_km_under_metres(x: np.ndarray, y: np.ndarray, crs: Any) -> bool:
    """Whether points huddle at a CRS's origin, outside its area of use, and fit that area as km."""
    places = np.column_stack([x, y])
    places = places[np.isfinite(places).all(axis=1)]
    if crs is None or not len(places) or np.abs(places).max() > _LEAST_METRES:
        return False
    crs = parse_crs(crs)
    if crs.axis_info[0].unit_name != "metre" or (area := crs.area_of_use) is None:
        return False
    east, north = np.outer(np.median(places, axis=0), [1, 1000])
    lon, lat = transform_points(east, north, crs, LONLAT)
    span = (area.east - area.west) % 360 or 360
    with np.errstate(invalid="ignore"):  # a point beyond the projection's domain is infinite
        inside = ((lon - area.west) % 360 <= span) & (lat >= area.south) & (lat <= area.north)
    return inside.tolist() == [False, True]


def _could_be_degrees(x: Any, y: Any) -> bool:
    return bool(np.nanmax(np.abs(x)) <= 360 and np.nanmax(np.abs(y)) <= 90)
