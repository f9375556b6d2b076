"""Coasts and borders, by which to find oneself on a map."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

from bayesdm.geo.crs import transform_points
from bayesdm.geo.grid import Grid
from bayesdm.geo.standard_form import as_layers, in_order

_STEPS_ACROSS = 200  # straight edges bend in another CRS


def outlines(ax: Any, layers: xr.Dataset | xr.DataArray, polygons: Any = ()) -> None:
    """Draw on maps the edge of their cells with data, and the outlines of polygons.

    Parameters
    ----------
    ax
        The Axes that a plot of maps returned.
    layers
        What was mapped, or any layers on that grid.
    polygons
        A GIS file or a GeoDataFrame in any CRS, or a list of them.

    Examples
    --------
    >>> import bayesdm as bd
    >>> layers = bd.datasets.virtual_landscape((30, 40))
    >>> ax = bd.plot.map(layers["bio1"])
    >>> bd.plot.outlines(ax, layers, bd.datasets.virtual_regions())
    >>> len(ax.lines)
    1
    """
    grid = Grid.of(in_order(as_layers(layers)))
    sources = polygons if isinstance(polygons, list | tuple) else [polygons]
    lines = [_boundaries(source, grid) for source in sources]
    halo = [withStroke(linewidth=1.4, foreground="white", alpha=0.6)]
    for panel in np.ravel(ax):
        panel.autoscale(False)
        _draw_coast(panel)
        for x, y in lines:
            panel.plot(x, y, color="0.1", linewidth=0.6, path_effects=halo)


def _draw_coast(ax: Axes) -> None:
    image: Any = ax.images[-1]
    is_empty = np.ma.getmaskarray(image.get_array())
    if is_empty.any() and not is_empty.all() and min(is_empty.shape) > 1:
        placing = {"extent": image.get_extent(), "origin": image.origin}
        ax.contour(is_empty, [0.5], colors="0.25", linewidths=0.4, **placing)


def _boundaries(source: Any, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """One line through every ring, with NaN where the pen lifts."""
    import shapely

    from bayesdm.geo.polygons import read_polygons

    frame = read_polygons(source)
    west, south, east, north = frame.total_bounds
    rings = shapely.get_rings(shapely.get_parts(np.asarray(frame.geometry.values)))
    rings = shapely.segmentize(rings, max(east - west, north - south) / _STEPS_ACROSS)
    points, owners = shapely.get_coordinates(rings, return_index=True)
    x, y = transform_points(points[:, 0], points[:, 1], frame.crs, grid.crs)
    x = grid.wrap(x)
    is_break = np.diff(owners) != 0
    if grid.is_geographic:
        is_break |= np.abs(np.diff(x)) > 180
    breaks = np.flatnonzero(is_break) + 1
    return np.insert(x, breaks, np.nan), np.insert(y, breaks, np.nan)
