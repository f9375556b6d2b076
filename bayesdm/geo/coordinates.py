"""Where the rows of a table lie: its coordinate columns, their signs and their CRS."""

import re
from typing import Any

import numpy as np
import pandas as pd

from bayesdm.geo.crs import LONLAT, is_lonlat, parse_crs, transform_points
from bayesdm.support.columns import (
    DEGREE_NAMES,
    PLANE_NAMES,
    column_key,
    columns_called,
    find_column,
    names_degrees,
)
from bayesdm.support.labels import listing, require_names
from bayesdm.support.numbers import coordinate_numbers

# Holds the CRS of x and y in every row, because merge, concat and CSV files drop attributes.
CRS_COLUMN = "crs"
# The names of a column that gives each row's hemisphere, and the letter that makes it negative.
_HEMISPHERES = [
    (["londir", "longdir", "lonhemisphere", "gpslongituderef", "ew", "eastwest"], "W"),
    (["latdir", "lathemisphere", "hemisphere", "gpslatituderef", "ns", "northsouth"], "S"),
]
_WEST_OR_SOUTH = re.compile(r"([(\[]\s*(deg\w*)?|[°º])\s*(W|S|west|south)\s*([)\]]|$)", re.I)
_COMPASS_NAMES = ["ew", "eastwest", "ns", "northsouth"]


def point_coordinates(
    table: pd.DataFrame,
    x: str | None = None,
    y: str | None = None,
    crs: Any = None,
    decimal: str | None = None,
) -> tuple[np.ndarray, np.ndarray, Any]:
    """Every row's x and y, and their CRS or None, from a geometry or the coordinate columns."""
    if (x is None) != (y is None):
        raise ValueError("Name both coordinate columns, x= and y=, or neither.")
    crs = None if crs is None else parse_crs(crs)
    if x is None and getattr(table, "active_geometry_name", None):
        return _geometry_coordinates(table.geometry, crs)
    declared = table.attrs.get("coordinates", ())
    columns: list[Any] = [x, y] if x else _found_pair(table, list(table.columns), crs)
    if not columns:
        raise ValueError(
            f"No coordinate columns were found among {listing(table.columns, most=30)}. "
            "Name them with x= (longitude or easting) and y= (latitude or northing)."
        )
    require_names(columns, table.columns)
    if crs is None and len(_listed_crs(table)) > 1 and not names_degrees(columns[0]):
        return _from_several_crs(table, columns, decimal)
    crs = crs or _crs_of_columns(table, columns)
    # Degrees have no thousands, so a comma among them is a decimal mark.
    if crs is not None and crs.is_geographic and _has_comma(table[columns]):
        decimal = ","
    east, north = coordinate_numbers(table, columns, decimal)
    if crs is not None and crs.is_geographic:
        east = _with_minutes(east, table, columns[0], decimal)
        north = _with_minutes(north, table, columns[1], decimal)
        east, north = (
            _in_hemispheres(values, table, *hemisphere)
            for values, hemisphere in zip((east, north), _HEMISPHERES, strict=True)
        )
    elif not declared:
        _refuse_several_zones(table, columns[0])
    return _signed(table[columns[0]], east), _signed(table[columns[1]], north), crs


def with_epsg_codes(table: pd.DataFrame) -> pd.DataFrame:
    """The table with a column of each row's CRS, if it has one of their EPSG codes."""
    name = find_column(table, ["epsg", "epsgcode", "srid"])
    if name is None or CRS_COLUMN in table or any(map(names_degrees, table)):
        return table
    codes = table[name].astype("str").str.extract(r"(\d{4,})")[0]
    return table.assign(**{CRS_COLUMN: "EPSG:" + codes})


def coordinate_columns(
    table: pd.DataFrame, exclude: str | None = None, crs: Any = None
) -> tuple[str, ...]:
    """The names of a table's numeric x and y columns, or nothing if it has none.

    A `crs` chooses between degrees and a plane, if the table has both.
    """
    numeric = [name for name, dtype in table.dtypes.items() if dtype.kind in "iuf"]
    try:
        return tuple(_found_pair(table, [name for name in numeric if name != exclude], crs))
    except ValueError:  # two columns of one meaning must not stop a model that needs neither
        return ()


def table_crs(table: pd.DataFrame) -> Any:
    """The CRS in which `point_coordinates` gives the table's `coordinate_columns`, or None."""
    columns = list(coordinate_columns(table))
    if not columns:
        return None
    if len(_listed_crs(table)) > 1:
        return parse_crs(LONLAT)
    if names_degrees(columns[0]) and (table[columns[1]].abs() > 90).any():  # metres, misnamed
        return _stated_crs(table)
    return _crs_of_columns(table, columns)


def crs_column(crs: Any, rows: int) -> pd.Categorical:
    """The shortest text that names the CRS exactly, in every row."""
    crs = parse_crs(crs)
    code = crs.to_authority(min_confidence=100)
    return pd.Categorical.from_codes(np.zeros(rows, int), [":".join(code or ()) or crs.to_wkt()])


def _found_pair(table: pd.DataFrame, names: list[Any], crs: Any) -> list[Any]:
    declared = list(table.attrs.get("coordinates", ()))
    if declared and set(declared) <= set(names):
        return declared
    # Where a table states its CRS, that is the CRS of x and y, whatever was joined to it since.
    plane_first = not is_lonlat(parse_crs(crs)) if crs else _stated_crs(table) is not None
    for pair in PLANE_NAMES + DEGREE_NAMES if plane_first else DEGREE_NAMES + PLANE_NAMES:
        found = [find_column(names, keys) for keys in pair]
        if None not in found:
            return found
    return []


def _listed_crs(table: pd.DataFrame) -> list[str]:
    """The CRSs that the rows name. A column of that name may also hold something else."""
    if CRS_COLUMN not in table or table[CRS_COLUMN].dtype.kind != "O":
        return []
    texts = [str(text) for text in table[CRS_COLUMN].dropna().unique()]
    return texts if all(re.match(r"\w+(:\w+$|\[)|\+proj", text) for text in texts) else []


def _stated_crs(table: pd.DataFrame) -> Any:
    stated = table.attrs.get("crs") or next(iter(_listed_crs(table)), None)
    return stated and parse_crs(stated)


def _crs_of_columns(table: pd.DataFrame, columns: list[Any]) -> Any:
    stated, declared = _stated_crs(table), list(table.attrs.get("coordinates", ()))
    if columns == declared and stated:
        return stated
    if names_degrees(columns[0]):
        return stated if stated and is_lonlat(stated) else parse_crs(LONLAT)
    return None if declared and set(declared) <= set(table.columns) else stated


def _from_several_crs(
    table: pd.DataFrame, columns: list[Any], decimal: str | None
) -> tuple[np.ndarray, np.ndarray, Any]:
    """Longitude and latitude, for tables that were joined although their CRSs differ."""
    given, moved = coordinate_numbers(table, columns, decimal), np.full((2, len(table)), np.nan)
    for crs in _listed_crs(table):
        rows = (table[CRS_COLUMN] == crs).to_numpy(bool, na_value=False)
        moved[:, rows] = transform_points(given[0, rows], given[1, rows], crs, LONLAT)
    return moved[0], moved[1], parse_crs(LONLAT)


def _has_comma(table: pd.DataFrame) -> bool:
    texts = table.select_dtypes(exclude="number").astype(str)
    return any("," in column.str.cat() for _, column in texts.items())


def _with_minutes(
    degrees: np.ndarray, table: pd.DataFrame, column: Any, decimal: str | None
) -> np.ndarray:
    """Add the minutes and seconds that whole degrees have in columns such as lat_min."""
    stem = column_key(column)
    minutes, seconds, maximum = (
        find_column(table, [stem + unit for unit in units])
        for units in (["min", "mins", "minutes"], ["sec", "secs", "seconds"], ["max"])
    )
    if minutes is None or maximum is not None or (degrees % 1 > 0).any():
        return degrees
    if (degrees == 0).any() and (degrees < 0).any():
        raise ValueError(
            f"Where {column!r} is 0, the minutes in {minutes!r} could lie on either side of it. "
            "Give decimal degrees in one column."
        )
    parts = np.abs(coordinate_numbers(table, [minutes, *filter(None, [seconds])], decimal))
    fraction = parts[0] / 60 + np.nansum(parts[1:], axis=0) / 3600
    return degrees + np.copysign(fraction, degrees)


def _signed(column: pd.Series, values: np.ndarray) -> np.ndarray:
    """A heading such as 'Longitude (°W)', or a row of units, gives the sign that numbers lack."""
    heading = str(column.name)
    if np.isnan(values[:1]).any():
        heading += f" ({column.iloc[0]})"
    return -values if _WEST_OR_SOUTH.search(heading) and not (values < 0).any() else values


def _in_hemispheres(
    values: np.ndarray, table: pd.DataFrame, names: list[str], negative: str
) -> np.ndarray:
    if (name := find_column(table, names)) is None:
        return values
    is_negative = table[name].astype(str).str.strip().str.upper().str[:1] == negative
    # Alone, such a column may as well give the aspect of a slope, or a part of the study area.
    is_alone = len(columns_called(table, _COMPASS_NAMES)) == 1
    if column_key(name) in _COMPASS_NAMES and is_alone:
        if (values < 0).any():
            return values
        if is_negative.any() and not is_negative.all():
            raise ValueError(
                f"Column {name!r} may or may not give the hemisphere of each row. If it does, call "
                f"it {names[0]!r}. If not, give it another name, such as 'side'."
            )
    return np.where(is_negative, -np.abs(values), values)


def _refuse_several_zones(table: pd.DataFrame, easting: Any) -> None:
    """Read in one CRS, the rows of another zone would land hundreds of kilometres away."""
    is_utm = re.search("utm|east", column_key(easting))
    if (name := find_column(table, ["utmzone", "zone"] if is_utm else ["utmzone"])) is None:
        return
    zones = table[name].astype(str).str.extract(r"^\s*0?(\d\d?)(?:\.0| ?[A-Za-z])?\s*$")[0].dropna()
    if zones.nunique() > 1:
        raise ValueError(
            f"Column {name!r} gives the UTM zones {listing(zones.unique())}, and a table has one "
            "CRS. Convert the rows to longitude and latitude, or rename that column if it holds "
            "other zones."
        )


def _geometry_coordinates(geometry: Any, crs: Any) -> tuple[np.ndarray, np.ndarray, Any]:
    import shapely

    shapes = np.asarray(geometry.values)
    points, owners = shapely.get_coordinates(shapes, return_index=True)
    if len(np.unique(owners)) < len(owners):
        raise ValueError(
            f"Records must be single points, and these include {listing(set(geometry.geom_type))}. "
            "Use .explode() on multipoints, or .representative_point() on other shapes."
        )
    x, y = np.full((2, len(shapes)), np.nan)
    x[owners], y[owners] = points.T
    if not np.allclose(transform_points(x, y, geometry.crs, crs), (x, y), equal_nan=True):
        raise ValueError(f"crs= contradicts the CRS that the points record, {geometry.crs.name}.")
    return x, y, geometry.crs or crs
