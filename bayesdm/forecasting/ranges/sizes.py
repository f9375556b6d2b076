"""The area of occupancy and the extent of occurrence, as the IUCN Red List defines them."""

from itertools import product
from typing import Any

import numpy as np
import pyproj
import shapely
import xarray as xr

from bayesdm.forecasting.ranges.bits import Cutter, bit_of, sums_by_bit
from bayesdm.forecasting.ranges.centring import Centring
from bayesdm.forecasting.ranges.futures import longest_side_km
from bayesdm.geo.crs import LONLAT, transform_points
from bayesdm.geo.dimensions import extra_dims
from bayesdm.geo.geometry import EARTH_RADIUS_KM, to_cartesian_km
from bayesdm.geo.grid import Grid
from bayesdm.geo.standard_form import layers_and_settings
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import for_each_level
from bayesdm.posterior.new_data import over_region
from bayesdm.posterior.options import Options
from bayesdm.posterior.region import cell_areas
from bayesdm.posterior.summary import check_probability, summarise
from bayesdm.posterior.tally import warn_of_extrapolation
from bayesdm.records.occurrences import read_occurrences
from bayesdm.support.parallel import stop_if_abandoned
from bayesdm.validate.thresholds import Threshold

MEASURES = ["aoo", "eoo"]
SQUARE_KM = 2
# The grid of squares is tried at so many places along each axis.
_ORIGINS = 10
_EARTH_KM2 = 4 * np.pi * EARTH_RADIUS_KM**2


def recorded_range_size(records: Any, crs: Any = None) -> xr.DataArray:
    """The area of occupancy (AOO) and the extent of occurrence (EOO) of records, in km².

    The AOO is the area of the 2 km squares that hold a presence, with the grid placed so as to give
    the least. The EOO is that of the minimum convex polygon, or the AOO if that is larger. Both
    are measured in an equal-area projection about the records' centre.

    Parameters
    ----------
    records, crs
        As for `read_occurrences`, or what that returns. Absences do not count.

    Returns
    -------
    xarray.DataArray
        Over `measure`: "aoo" and "eoo".

    References
    ----------
    IUCN Standards and Petitions Committee, Guidelines for Using the IUCN Red List Categories and
    Criteria, sections 4.9 and 4.10.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> found = pd.DataFrame({"lon": [10.1, 11.1, 10.1], "lat": [45.1, 45.1, 46.1]})
    >>> bd.recorded_range_size(found).round().values.tolist()
    [12.0, 4374.0]
    """
    found = read_occurrences(records, crs=crs)
    own_crs = found.attrs["crs"]
    if "presence" in found:
        found = found[found["presence"] == 1]
    if found.empty:
        raise ValueError("The records have no presence, so there is no range to measure.")
    points = _on_a_plane(found["x"].to_numpy(), found["y"].to_numpy(), own_crs)
    origins = product(np.arange(_ORIGINS) * SQUARE_KM / _ORIGINS, repeat=2)
    aoo = SQUARE_KM**2 * min(len(np.unique(_squares(points + origin))) for origin in origins)
    sizes = np.array([aoo, max(_hull_km2(points), aoo)], float)
    return xr.DataArray(sizes, {"measure": MEASURES}, name="size", attrs={"units": "km²"})


@for_each_level
def range_size(
    idata: xr.DataTree,
    layers: xr.Dataset,
    threshold: Threshold = "auto",
    ci_prob: float = 0.9,
    *,
    center: bool | None = None,
    group: Any = None,
    include_group: bool = True,
    include_field: bool = True,
    component: str | None = None,
    random_seed: int = 0,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """The area of occupancy (AOO) and the extent of occurrence (EOO) of each draw's range.

    They are those of `recorded_range_size`, as if every cell in the range were occupied, so they
    tend to be too large. Cells with a side of 2 km or more count with their whole area in the AOO.
    Smaller ones count by the 2 km squares that hold their centres. The EOO's polygon runs through
    the centres.

    Parameters
    ----------
    layers
        Any further dimensions are kept.
    threshold, center, group, include_group, include_field, component, random_seed
        As in `range_change`.

    Returns
    -------
    xarray.Dataset
        `mean`, `sd`, `lower`, `upper` and `draws` in km², over `measure`: "aoo" and "eoo".

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + noise1")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=2, draws=50, tune=50, random_seed=0)
    >>> aoo, eoo = bd.range_size(fit, bd.datasets.virtual_landscape((12, 16)))["mean"]
    >>> bool(0 < aoo < eoo)
    True
    """
    check_probability(ci_prob)
    fit = Fit(idata, Options.among(locals()))
    layers = over_region(fit.design, layers_and_settings(layers), fit.options)
    grid, area = Grid.of(layers), cell_areas(fit.design, layers).transpose("y", "x").values.ravel()
    cutter, centring = Cutter.of(fit, threshold), Centring.of(fit, threshold, center)
    cutter.require_memory(area.size)
    dims = extra_dims(layers)
    draws = np.empty((*(layers.sizes[dim] for dim in dims), len(MEASURES), fit.n_draws))
    counts = np.zeros(2, int)
    for at in np.ndindex(draws.shape[:-2]):
        found = cutter(layers.isel(dict(zip(dims, at, strict=True))))
        if not found.is_known.any():
            raise ValueError("No cell of a map can be predicted. Check the layers' nodata values.")
        found.bits[np.isnan(area)] = 0
        counts += found.is_beyond.sum(), found.is_known.sum()
        sizes = _sizes(found.bits, grid, area, fit.n_draws)
        aoo, eoo = (centring.part(size, _EARTH_KM2, _EARTH_KM2) for size in sizes)
        draws[at] = aoo, np.maximum(eoo, aoo)
    warn_of_extrapolation(*counts)
    axes, units = (*dims, "measure"), {"units": "km²"}
    result = xr.Dataset({k: (axes, v, units) for k, v in summarise(draws, ci_prob).items()})
    result = result.assign(draws=((*axes, "draw"), draws, units)).assign_attrs(ci_prob=ci_prob)
    return result.assign_coords({dim: layers[dim].variable for dim in dims} | {"measure": MEASURES})


def _sizes(bits: np.ndarray, grid: Grid, area: np.ndarray, draws: int) -> np.ndarray:
    """(measure, 1 + draw)."""
    sizes, cells = np.zeros((len(MEASURES), 1 + draws)), np.flatnonzero(bits.any(axis=1))
    if not len(cells):
        return sizes
    row, column = np.unravel_index(cells, grid.shape)
    points = _on_a_plane(grid.x[column], grid.y[row], grid.crs)
    # The centres of long, narrow cells would skip whole rows of squares.
    is_fine = (area[cells] < 0.99 * SQUARE_KM**2) & (longest_side_km(grid) < 1.01 * SQUARE_KM)
    labels, square = np.unique(_squares(points[is_fine]), return_inverse=True)
    occupied = np.zeros((len(labels), bits.shape[1]), np.uint64)
    np.bitwise_or.at(occupied, square, bits[cells[is_fine]])
    sizes[0] = sums_by_bit(occupied, np.full((len(labels), 1), SQUARE_KM**2), draws)
    sizes[0] += sums_by_bit(bits[cells[~is_fine]], area[cells[~is_fine], None], draws)[0]
    edges = _edges(bits.reshape(*grid.shape, -1))[row, column]
    for bit in range(1 + draws):
        sizes[1, bit] = max(_hull_km2(points[bit_of(edges, bit)]), sizes[0, bit])
        stop_if_abandoned()
    return sizes


def _edges(bits: np.ndarray) -> np.ndarray:
    """(y, x, word): without the cells whose four neighbours are in range, which are no corners."""
    edges = bits.copy()
    edges[1:-1, 1:-1] &= ~(bits[2:, 1:-1] & bits[:-2, 1:-1] & bits[1:-1, 2:] & bits[1:-1, :-2])
    return edges


def _on_a_plane(x: np.ndarray, y: np.ndarray, crs: Any) -> np.ndarray:
    """(point, 2): km in Lambert's azimuthal equal-area projection about the points' centre."""
    east, north, up = np.nanmean(to_cartesian_km(x, y, crs), axis=0)
    lon, lat = np.degrees([np.arctan2(north, east), np.arctan2(up, np.hypot(east, north))])
    plane = pyproj.CRS(proj="laea", lon_0=lon, lat_0=lat, datum="WGS84", units="km")
    return np.column_stack(transform_points(*transform_points(x, y, crs, LONLAT), LONLAT, plane))


def _squares(points: np.ndarray) -> np.ndarray:
    """A label for the square that holds each point."""
    column, row = np.floor(points / SQUARE_KM).T
    return column + 1j * row


def _hull_km2(points: np.ndarray) -> float:
    return shapely.LineString(points).convex_hull.area if len(points) > 2 else 0.0
