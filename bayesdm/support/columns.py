"""Finding a column by the ways that people spell its name."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import pandas as pd

from bayesdm.support.labels import listing

# The names of coordinates, for the whole package, as `column_key` spells them. Each entry pairs
# names of x with names of y, and the first pair that a table has is used.
DEGREE_NAMES = [
    (["decimallongitude"], ["decimallatitude"]),
    (
        ["longitude", "lon", "long", "lng", "longitud", "lonwgs", "gpslongitude"],
        ["latitude", "lat", "latitud", "latwgs", "gpslatitude"],
    ),
    (["declon", "declong", "ddlon", "ddlong", "locationlong"], ["declat", "ddlat", "locationlat"]),
    (["shootlong", "shootlon", "shootlongitude"], ["shootlat", "shootlatitude"]),  # DATRAS
]
PLANE_NAMES = [
    (
        ["x", "xcoord", "coordx", "pointx", "xcoordinate", "projectionxcoordinate", "utmx", "xutm"],
        ["y", "ycoord", "coordy", "pointy", "ycoordinate", "projectionycoordinate", "utmy", "yutm"],
    ),
    (["easting", "east", "utme", "utmeasting"], ["northing", "north", "utmn", "utmnorthing"]),
]


def column_key(name: Any) -> str:
    """A column's name without case, punctuation, or a unit as in 'Longitude (deg)' or lat_dd."""
    bare = re.sub(r"^dwc[:._]|\(.*\)|\[.*\]|[\W_]", "", str(name).lower())
    return re.sub(r"(?<=...)(dd|deg|degrees|dec|decimal|wgs84)$", "", bare)


def names_degrees(name: Any) -> bool:
    """Whether this is a name for longitude or latitude."""
    return any(column_key(name) in x + y for x, y in DEGREE_NAMES)


def names_axis(name: Any, axis: str) -> bool:
    """Whether this is a name for the axis "x" or "y", in degrees or not."""
    return any(column_key(name) in pair["xy".index(axis)] for pair in DEGREE_NAMES + PLANE_NAMES)


def find_column(columns: Iterable[Any], keys: Sequence[str]) -> Any:
    """The name among `columns`, or a table's, that matches the earliest of `keys`, or None."""
    key_of = {name: column_key(name) for name in columns}
    for key in keys:
        if matches := [name for name in key_of if key_of[name] == key]:
            # R's write.csv and read.csv leave row numbers in a column X, beside the real x.
            exact = [name for name in matches if name == key]
            if len(exact or matches) > 1:
                raise ValueError(f"Columns {listing(matches)} mean the same. Name the one to use.")
            return (exact or matches)[0]
    return None


def columns_called(table: pd.DataFrame, keys: Collection[str]) -> list[Any]:
    """The names of all the columns that match any of `keys`."""
    return [name for name in table.columns if column_key(name) in keys]
