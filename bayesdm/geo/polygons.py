"""Reading polygons, and finding the one that holds each point."""

import copy
import os
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import shapely

from bayesdm.geo.crs import parse_crs, transform_points
from bayesdm.geo.geometry import chord_km, to_cartesian_km
from bayesdm.support.labels import listing
from bayesdm.support.tables import read_features
from bayesdm.support.warning import warn


def read_polygons(source: Any) -> Any:
    """A GeoDataFrame of polygons from a file, a GeoDataFrame, a GeoSeries or a shapely geometry."""
    import geopandas

    if isinstance(source, str | os.PathLike):
        source = read_features(source)
    elif isinstance(source, shapely.Geometry):
        source = geopandas.GeoSeries([source])
    if isinstance(source, geopandas.GeoSeries):
        source = geopandas.GeoDataFrame(geometry=source)
    if not isinstance(source, geopandas.GeoDataFrame):
        raise TypeError(f"Polygons are a GIS file or GeoDataFrame, not a {type(source).__name__}.")
    is_blank = source.geometry.isna() | source.geometry.is_empty
    if is_blank.any() and not is_blank.all():
        warn(f"Left out the polygons with no shape, at index {listing(source.index[is_blank])}.")
    source = source[~is_blank]
    if source.empty or (shapely.get_dimensions(source.geometry.values) < 2).any():
        kinds = listing(source.geom_type.unique()) or "nothing"
        raise ValueError(f"Polygons are needed, and these geometries are {kinds}.")
    corners, owners = shapely.get_coordinates(source.geometry.values, return_index=True)
    if len(broken := np.unique(owners[~np.isfinite(corners).all(axis=1)])):
        raise ValueError(
            f"The polygons at index {listing(source.index[broken])} have corners that are NaN or "
            "infinite, as a failed reprojection leaves them. Mend or drop those polygons."
        )
    return source


@dataclass(frozen=True, eq=False)
class Polygons:
    """Polygons to look points up in. Points move to the polygons' CRS, so that no edge bends."""

    shapes: np.ndarray
    crs: Any
    nearest_km: float
    outline: Any  # a KDTree of points along the shapes, or None
    outline_owners: np.ndarray

    @classmethod
    def of(cls, frame: Any, nearest_km: float = 0) -> Self:
        shapes = np.asarray(frame.geometry.values)
        if not nearest_km >= 0:
            raise ValueError(f"nearest_km must be 0 or more, not {nearest_km}.")
        if not nearest_km:
            return cls(shapes, frame.crs, 0, None, np.empty(0, int))
        from scipy.spatial import KDTree

        # The distance to an outline is that to the nearest of about a million points along it.
        dense = shapely.segmentize(shapes, shapely.length(shapes).sum() / 1e6)
        points, owners = shapely.get_coordinates(dense, return_index=True)
        outline = KDTree(
            to_cartesian_km(points[:, 0], points[:, 1], frame.crs), balanced_tree=False
        )
        return cls(shapes, frame.crs, nearest_km, outline, owners)

    def is_in_degrees(self, points_crs: Any) -> bool:
        """Polygons with no CRS are taken to be in that of the points."""
        crs = self.crs or points_crs
        return crs is not None and parse_crs(crs).is_geographic

    def find(self, x: np.ndarray, y: np.ndarray, crs: Any) -> np.ndarray:
        """The position of the polygon that holds each point, or -1."""
        x, y = transform_points(x, y, crs, self.crs)
        if self.is_in_degrees(crs):
            west, _, east, _ = shapely.total_bounds(self.shapes)
            x = np.where(x > east, x - 360, np.where(x < west, x + 360, x))
        found, order = np.full(len(x), -1), np.argsort(x)
        bounds = shapely.bounds(self.shapes)
        starts = np.searchsorted(x[order], bounds[:, 0])
        ends = np.searchsorted(x[order], bounds[:, 2], side="right")
        for position in np.flatnonzero(ends > starts):
            near = order[starts[position] : ends[position]]
            _, south, _, north = bounds[position]
            near = near[(found[near] < 0) & (y[near] >= south) & (y[near] <= north)]
            if len(near):
                shape = copy.copy(self.shapes[position])  # threads cannot share a prepared shape
                shapely.prepare(shape)
                found[near[shapely.intersects_xy(shape, x[near], y[near])]] = position
        if self.outline is not None:
            lost = np.flatnonzero((found < 0) & np.isfinite(x + y))
            points = to_cartesian_km(x[lost], y[lost], self.crs)
            _, nearest = self.outline.query(points, distance_upper_bound=chord_km(self.nearest_km))
            found[lost] = np.append(self.outline_owners, -1)[nearest]
        return found
