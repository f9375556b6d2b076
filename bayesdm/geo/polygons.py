"""Labelling points and cells by the polygon that they lie in."""

import copy
import os
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import shapely
import xarray as xr

from bayesdm.geo.chunks import dask_chunks
from bayesdm.geo.coordinates import point_coordinates
from bayesdm.geo.crs import transform_points
from bayesdm.geo.geometry import chord_km, to_cartesian_km
from bayesdm.geo.grid import Grid
from bayesdm.geo.layers import ensure_layers
from bayesdm.geo.lazy import Key, lazy_variable
from bayesdm.support.labels import listing, plain_label, require_names, with_levels
from bayesdm.support.tables import read_features
from bayesdm.support.warning import warn


def label_points(
    table: pd.DataFrame,
    polygons: Any,
    column: str | None = None,
    *,
    name: str | None = None,
    nearest_km: float = 0,
) -> pd.DataFrame:
    """Add to a table the label of the polygon that each row lies in, to group by.

    Parameters
    ----------
    table
        Rows with coordinates, such as a training table.
    polygons
        A GeoDataFrame or a GIS file, in any CRS. Where polygons overlap, the first wins.
    column
        The polygons' column of labels. Not needed if they have only one.
    name
        The new column's name; `column` by default.
    nearest_km
        A point outside every polygon takes the nearest within this distance, as on a coast.
        Others get a missing label, and a warning counts them.

    Returns
    -------
    pandas.DataFrame
        A copy of the table with a categorical column. A formula's ``.`` skips it.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> points = pd.DataFrame({"lon": [1.0], "lat": [39.0]})
    >>> bd.label_points(points, bd.datasets.virtual_regions())["region"].tolist()
    ['southwest']
    """
    regions = read_polygons(polygons)
    column, codes, labels = _labels(regions, column)
    found = Polygons.of(regions, nearest_km).find(*point_coordinates(table))
    if len(found) and (found < 0).all():
        raise ValueError("No row lies in any polygon. Check the CRS of the points and polygons.")
    if outside := int((found < 0).sum()):
        warn(
            f"{outside:,} of {len(table):,} rows lie in no polygon and have no {name or column}. "
            "Set nearest_km to give them the nearest."
        )
    labelled = table.copy()
    values = pd.Categorical.from_codes(np.append(codes, -1)[found], labels)
    labelled[name or column] = values.remove_unused_categories()
    skipped = [*table.attrs.get("bookkeeping", ()), name or column]
    labelled.attrs["bookkeeping"] = list(dict.fromkeys(skipped))
    return labelled


def label_cells(
    layers: Any,
    polygons: Any,
    column: str | None = None,
    *,
    name: str | None = None,
    nearest_km: float = 0,
) -> xr.Dataset:
    """Add a categorical layer of the polygon that each cell's centre lies in.

    The arguments are those of `label_points`. Cells in no polygon are NaN. The new layer is
    lazy, and is worked out block by block.

    Examples
    --------
    >>> import bayesdm as bd
    >>> layers = bd.datasets.virtual_landscape((30, 40))
    >>> bd.label_cells(layers, bd.datasets.virtual_regions(), name="zone")["zone"].dims
    ('y', 'x')
    """
    layers, regions = ensure_layers(layers), read_polygons(polygons)
    column, codes, labels = _labels(regions, column)
    values = np.append(np.where(codes < 0, np.nan, codes + 1), np.nan)
    read = partial(_label_window, Polygons.of(regions, nearest_km), Grid.of(layers), values)
    layer = lazy_variable(read, {dim: layers.sizes[dim] for dim in "yx"}, np.float32, {})
    if chunks := dask_chunks(layers):
        layer = layer.chunk({dim: chunks[dim] for dim in "yx"})
    return layers.assign(
        {name or column: with_levels(xr.DataArray(layer), dict(enumerate(labels, 1)))}
    )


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
    source = source[~(source.geometry.isna() | source.geometry.is_empty)]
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

    def find(self, x: np.ndarray, y: np.ndarray, crs: Any) -> np.ndarray:
        """The position of the polygon that holds each point, or -1."""
        x, y = transform_points(x, y, crs, self.crs)
        if (shared := self.crs or crs) is not None and shared.is_geographic:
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


def _labels(regions: Any, column: str | None) -> tuple[str, np.ndarray, list[Any]]:
    """The column of labels, each polygon's place among the labels, and the sorted labels."""
    columns = [name for name in regions.columns if name != regions.geometry.name]
    if column is None:
        if len(columns) != 1:
            choices = listing(columns, most=30) or "none"
            raise ValueError(f"Name the polygons' column of labels. They have {choices}.")
        column = columns[0]
    require_names([column], columns)
    codes, labels = pd.factorize(regions[column].to_numpy(), sort=True)
    return column, codes, [plain_label(label) for label in labels]


def _label_window(polygons: Polygons, grid: Grid, values: np.ndarray, key: Key) -> np.ndarray:
    y, x = grid.y[key[0]], grid.x[key[1]]
    east, north = np.meshgrid(x, y)
    found = polygons.find(east.ravel(), north.ravel(), grid.crs)
    return values[found].reshape(np.shape(y) + np.shape(x))
