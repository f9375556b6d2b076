"""Coordinate reference systems: parsing one, recording it on layers, and moving points."""

from functools import lru_cache
from typing import Any

import numpy as np
import pyproj
import xarray as xr
from numpy.typing import ArrayLike

LONLAT = "EPSG:4326"


def parse_crs(crs: Any) -> pyproj.CRS:
    """A CRS from any of its spellings."""
    try:
        return pyproj.CRS.from_user_input(crs)
    except pyproj.exceptions.CRSError as error:
        raise ValueError(
            f"{crs!r} is not a coordinate reference system. Give a code such as 'EPSG:4326', "
            "a PROJ string or WKT."
        ) from error


def is_lonlat(crs: pyproj.CRS) -> bool:
    """Whether it gives longitude and latitude, as the degrees about a rotated pole do not."""
    return crs.is_geographic and not crs.is_derived


def with_crs[T: (xr.Dataset, xr.DataArray)](layers: T, crs: Any) -> T:
    """Record the CRS where rioxarray and GDAL look for it. No coordinate is changed."""
    return layers.assign_coords(crs_coords(parse_crs(crs)))


def crs_coords(crs: pyproj.CRS | None) -> dict[str, xr.Variable]:
    """The coordinate that records a CRS, or none."""
    if not crs:
        return {}
    wkt = crs.to_wkt()
    return {"spatial_ref": xr.Variable((), 0, {"crs_wkt": wkt, "spatial_ref": wkt})}


def layers_crs(layers: xr.Dataset | xr.DataArray) -> pyproj.CRS | None:
    """The CRS of layers or of a result made from them, or None if they have none."""
    attrs = layers.coords["spatial_ref"].attrs if "spatial_ref" in layers.coords else {}
    if "crs_wkt" in attrs:
        return _crs_from_wkt(str(attrs["crs_wkt"]))
    return pyproj.CRS.from_cf(attrs) if describes_crs(attrs) else None


def describes_crs(attrs: dict[Any, Any]) -> bool:
    return bool({"crs_wkt", "spatial_ref", "grid_mapping_name"} & attrs.keys())


@lru_cache(maxsize=16)
def _crs_from_wkt(wkt: str) -> pyproj.CRS:
    return pyproj.CRS(wkt)


def transform_points(
    x: ArrayLike, y: ArrayLike, source: Any, target: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Move points between CRSs, easting or longitude first. With either CRS None, they stay."""
    x, y = np.asarray(x, float), np.asarray(y, float)
    if source is None or target is None:
        return x, y
    transformer = _transformer(parse_crs(source).srs, parse_crs(target).srs)
    # pyproj takes an array of one element for a scalar, so a lone point goes as a list.
    east, north = (v.ravel().tolist() if v.size == 1 else v for v in (x, y))
    moved = transformer.transform(east, north)
    return np.reshape(moved[0], x.shape), np.reshape(moved[1], y.shape)


@lru_cache(maxsize=16)
def _transformer(source: str, target: str) -> pyproj.Transformer:
    return pyproj.Transformer.from_crs(source, target, always_xy=True)
