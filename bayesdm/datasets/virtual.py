"""A simulated landscape, and a species on it whose niche is known."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage, special

from bayesdm.geo.centres import regular_centres
from bayesdm.geo.crs import LONLAT, with_crs
from bayesdm.geo.dimensions import extra_dims
from bayesdm.geo.geometry import cell_area_km2
from bayesdm.support.labels import layer_levels, with_levels

if TYPE_CHECKING:
    import geopandas

#: Where suitability peaks in mean temperature (°C) and in annual precipitation (mm).
VIRTUAL_OPTIMUM = {"bio1": 14.0, "bio12": 900.0}

_WEST, _SOUTH, _EAST, _NORTH = 0.0, 38.0, 16.0, 50.0
_SOILS = {1: "clay", 5: "loam", 14: "sand"}
_SOIL_EFFECTS = {1: -1.5, 5: 1.0, 14: 0.0}
_REGIONS = [["northwest", "north", "northeast"], ["southwest", "south", "southeast"]]
_DESCRIPTIONS = {
    "bio1": {"long_name": "Annual mean temperature", "units": "°C"},
    "bio4": {"long_name": "Temperature seasonality", "units": "°C x 100"},
    "bio12": {"long_name": "Annual precipitation", "units": "mm"},
    "bio17": {"long_name": "Precipitation of the driest quarter", "units": "mm"},
    "noise1": {"long_name": "Noise 1"},
    "noise2": {"long_name": "Noise 2"},
    "soil": {"long_name": "Soil"},
    "region": {"long_name": "Region"},
}


def virtual_landscape(
    shape: tuple[int, int] = (120, 160),
    years: Iterable[int] | None = None,
    warming: float = 0.04,
    random_seed: int | None = 0,
) -> xr.Dataset:
    """Simulate smooth climate layers, soils and regions, with a sea to the west.

    Parameters
    ----------
    shape
        Rows and columns. The extent is always 0-16°E and 38-50°N.
    years
        Give ``bio1`` and ``bio12`` a ``time`` dimension of these years, with weather that varies
        from year to year. The other layers do not change.
    warming
        The trend of ``bio1`` from the first year on, in °C a year.
    random_seed
        Chooses the landscape.

    Returns
    -------
    xarray.Dataset
        ``bio1``, ``bio4``, ``bio12``, ``bio17``, ``noise1``, ``noise2``, and the categorical
        ``soil`` and ``region``.

    Examples
    --------
    >>> import bayesdm as bd
    >>> bd.datasets.virtual_landscape((12, 16), years=[2030, 2050])["bio1"].shape
    (2, 12, 16)
    """
    rng = np.random.default_rng(random_seed)
    south, east = np.meshgrid(*((np.arange(size) + 0.5) / size for size in shape), indexing="ij")
    coast, relief, season, wet, summer, soil, noise1, noise2 = (
        _smooth_field(rng, south, east) for _ in range(8)
    )
    values = {
        "bio1": 8 + 10 * south - 2.2 * relief,
        "bio4": 560 + 180 * east + 90 * season,
        "bio12": 850 * np.exp(0.3 * wet + 0.08 * relief),
        "bio17": 110 * np.exp(0.15 * wet + 0.35 * summer),
        "noise1": noise1,
        "noise2": noise2,
        "soil": np.array(list(_SOILS))[np.digitize(soil, [-0.45, 0.45])],
        "region": 1 + 3 * np.floor(2 * south) + np.floor(3 * east),
    }
    land = east + 0.04 * coast > 0.05 + 0.15 * south**2
    layers = xr.Dataset(
        {name: (("y", "x"), np.where(land, layer, np.nan)) for name, layer in values.items()},
        {
            "y": regular_centres(_NORTH, (_SOUTH - _NORTH) / shape[0], shape[0]),
            "x": regular_centres(_WEST, (_EAST - _WEST) / shape[1], shape[1]),
        },
    )
    if years is not None:
        layers = _through_time(layers, np.array(list(years)), warming, rng)
    layers = layers.astype("float32")
    for name, description in _DESCRIPTIONS.items():
        layers[name].attrs = dict(description)
    layers["soil"] = with_levels(layers["soil"], _SOILS)
    layers["region"] = with_levels(layers["region"], dict(enumerate(np.ravel(_REGIONS), 1)))
    return with_crs(layers, LONLAT)


def virtual_suitability(layers: xr.Dataset) -> xr.DataArray:
    """The true probability that the virtual species is present in each cell.

    It peaks at `VIRTUAL_OPTIMUM` in ``bio1`` and ``bio12``, falls with ``bio4``, steps up as
    ``bio17`` passes 90 mm, and is highest on loam and lowest on clay. Its log-odds are::

        0.5 - ((bio1 - 14) / 2.2)² - (log(bio12 / 900) / 0.27)² - (bio4 - 650) / 80
        + 1.5 tanh((bio17 - 90) / 20) + (-1.5 on clay, 1 on loam, 0 on sand)

    The other layers play no part. They are as smooth as the climate, so they can match a part of
    the range by chance, as irrelevant layers do in real studies.

    Examples
    --------
    >>> import bayesdm as bd
    >>> layers = bd.datasets.virtual_landscape((12, 16))
    >>> bd.datasets.virtual_suitability(layers).shape
    (12, 16)
    """
    logit = (
        0.5
        - ((layers["bio1"] - VIRTUAL_OPTIMUM["bio1"]) / 2.2) ** 2
        - (np.log(layers["bio12"] / VIRTUAL_OPTIMUM["bio12"]) / 0.27) ** 2
        - (layers["bio4"] - 650) / 80
        + 1.5 * np.tanh((layers["bio17"] - 90) / 20)
        + sum(effect * (layers["soil"] == code) for code, effect in _SOIL_EFFECTS.items())
    )
    suitability = special.expit(logit).transpose(..., "y", "x").rename("suitability")
    suitability.attrs = {"long_name": "True probability of presence"}
    return suitability


def virtual_occurrences(
    layers: xr.Dataset, n: int = 500, random_seed: int | None = 0
) -> pd.DataFrame:
    """Draw `n` records of the virtual species, as dense on the ground as it is suitable.

    The columns are ``x`` and ``y``, and ``year`` if the layers have a ``time`` dimension.
    Records can share a cell, as real ones do.

    Examples
    --------
    >>> import bayesdm as bd
    >>> layers = bd.datasets.virtual_landscape((12, 16))
    >>> len(bd.datasets.virtual_occurrences(layers, n=20))
    20
    """
    rng = np.random.default_rng(random_seed)
    density = (virtual_suitability(layers) * cell_area_km2(layers)).fillna(0)
    weights = density.values.ravel()
    cells = np.unravel_index(rng.choice(weights.size, n, p=weights / weights.sum()), density.shape)
    drawn = {dim: density[dim].values[i] for dim, i in zip(density.dims, cells, strict=True)}
    records = pd.DataFrame({axis: drawn[axis] for axis in "xy"})
    for axis in "xy":
        records[axis] += rng.uniform(-0.49, 0.49, n) * np.diff(layers[axis])[0]
    if "time" in extra_dims(density):
        records["year"] = drawn["time"]
    return records


def virtual_survey(n: int = 300, random_seed: int | None = 0) -> pd.DataFrame:
    """Visit `n` cells of the default landscape, and note whether the virtual species is there.

    Examples
    --------
    >>> import bayesdm as bd
    >>> list(bd.datasets.virtual_survey(50))[:4]
    ['presence', 'x', 'y', 'bio1']
    """
    layers, rng = virtual_landscape(), np.random.default_rng(random_seed)
    cells = layers.assign(presence=virtual_suitability(layers)).to_dataframe().dropna()
    table = cells.reset_index().sample(n, random_state=rng, ignore_index=True)
    table["presence"] = rng.binomial(1, table["presence"])
    for name in ("soil", "region"):
        table[name] = table[name].map(layer_levels(layers[name]))
    table.attrs = {"crs": "EPSG:4326", "coordinates": ["x", "y"]}
    return table[["presence", "x", "y", *layers]]


def virtual_regions() -> "geopandas.GeoDataFrame":
    """The six regions of the virtual landscape as polygons, named in the column ``region``.

    Examples
    --------
    >>> import bayesdm as bd
    >>> len(bd.datasets.virtual_regions())
    6
    """
    import geopandas
    import shapely

    x, y = np.linspace(_WEST, _EAST, 4), np.linspace(_NORTH, _SOUTH, 3)
    boxes = [shapely.box(x[j], y[i + 1], x[j + 1], y[i]) for i, j in np.ndindex(2, 3)]
    return geopandas.GeoDataFrame({"region": np.ravel(_REGIONS)}, geometry=boxes, crs=LONLAT)


def _smooth_field(rng: np.random.Generator, south: np.ndarray, east: np.ndarray) -> np.ndarray:
    """Hills of three sizes, with unit variance. One seed gives one field at any resolution."""
    field = np.zeros(south.shape)
    for knots, weight in ((8, 0.8), (18, 0.7), (40, 0.3)):
        heights = rng.standard_normal((knots + 1, knots + 1))
        field += weight * ndimage.map_coordinates(heights, [south * knots, east * knots])
    return (field - field.mean()) / field.std()


def _through_time(
    layers: xr.Dataset, years: np.ndarray, warming: float, rng: np.random.Generator
) -> xr.Dataset:
    time = xr.DataArray(years, coords={"time": years})
    heat, rain = (time.copy(data=rng.standard_normal(len(years))) for _ in range(2))
    return layers.assign(
        bio1=warming * (time - years.min()) + 0.15 * heat + layers["bio1"],
        bio12=np.exp(0.03 * rain) * layers["bio12"],
    )
