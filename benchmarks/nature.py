"""Landscapes, species and surveyors for `recovery.py`. Nothing here uses bayesdm."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyproj
import rasterio
from scipy import ndimage, special

SHAPE, CELL_M, CRS = (48, 60), 5000, "EPSG:3035"
CELL_KM2 = (CELL_M / 1000) ** 2  # The CRS is equal-area.
WEST, NORTH = 4_200_000, 3_000_000
YEARS = range(2016, 2022)
WARMING = 1.5
NODATA = -9999


def hills(rng, width=4):
    """A standardised surface, with hills about `width` cells across and smaller ones on them."""
    surface = sum(
        side**1.5 * ndimage.gaussian_filter(rng.normal(size=SHAPE), side)
        for side in (width, width / 3)
    )
    return ((surface - surface.mean()) / surface.std()).ravel()


def landscape(rng):
    """A row for each cell of a region that fills five sixths of its raster.

    The predictors are correlated, `slope` affects no species, and roads favour the warm lowlands.
    No layer shows `habitat`.
    """
    row, column = np.indices(SHAPE).reshape(2, -1)
    relief = hills(rng)
    is_town = rng.random(row.size) < 0.012 * special.expit(-relief)
    cells = pd.DataFrame(
        {
            "x": WEST + CELL_M * (column + 0.5),
            "y": NORTH - CELL_M * (row + 0.5),
            "temperature": 10 + 4 * row / SHAPE[0] - 2 * relief,
            "rain": 800 * np.exp(0.1 * relief + 0.25 * hills(rng)),
            "slope": 5 * np.exp(0.2 * relief + 0.4 * hills(rng, 2)),
            "depth": 120 * np.exp(0.15 * relief + 0.4 * hills(rng)),
            "road_km": CELL_M
            / 1000
            * ndimage.distance_transform_edt(~is_town.reshape(SHAPE)).flat[:],
            "habitat": hills(rng, 5),
        }
    )
    inland = column + 4 * hills(rng)
    return cells[inland > np.quantile(inland, 1 / 6)]


def cell_of(rows):
    """The number of the cell that holds each row, as in the index of a landscape."""
    row, column = (NORTH - rows["y"]) // CELL_M, (rows["x"] - WEST) // CELL_M
    return (row * SHAPE[1] + column).to_numpy(int)


def niche(cells, rng, gradient="temperature", resource="rain"):
    """A function from rows to a suitability of at most 1, which the scarcer of two needs limits.

    The response to `gradient` is a skewed hump (Huisman, Olff and Fresco 1993, model V), and that
    to `resource` saturates.
    """
    optimum, enough = rng.uniform(-0.7, 0.7), rng.uniform(-1, 0)
    rise, fall, saturation = rng.uniform(1.5, 3.5, 3)

    def standardised(rows, name):
        return (rows[name].to_numpy(float) - cells[name].mean()) / cells[name].std()

    def suitability(rows):
        along = standardised(rows, gradient) - optimum
        hump = special.expit(rise * (along + 0.8)) * special.expit(fall * (0.8 - along))
        return np.minimum(hump, special.expit(saturation * (standardised(rows, resource) - enough)))

    return suitability


def good_and_bad_years(rng):
    """A factor on abundance for each year: a decline of 8% a year, and weather."""
    steps = np.arange(len(YEARS))
    return pd.Series(np.exp(-0.08 * (steps - steps.mean()) + rng.normal(0, 0.2, len(YEARS))), YEARS)


def every_year(cells):
    return pd.concat(cells.assign(year=year) for year in YEARS)


def patchiness(rng, size, sd):
    """Lognormal factors with a mean of 1."""
    return rng.lognormal(-(sd**2) / 2, sd, size)


def visit(cells, count, rng, weights=None):
    """Points anywhere within cells that are drawn with replacement."""
    sites = cells.sample(count, replace=True, weights=weights, random_state=rng, ignore_index=True)
    sites[["x", "y"]] += CELL_M * rng.uniform(-0.49, 0.49, (count, 2))
    return sites


def near_roads(cells):
    """Effort, which falls with the distance from a road but never to nothing."""
    return 0.1 + np.exp(-cells["road_km"] / 15)


def with_repeats(records, rng):
    """A fifth of the records are entered again, and a few of those dozens of times."""
    copies = np.where(rng.random(len(records)) < 0.2, 1 + rng.zipf(2, len(records)).clip(max=50), 1)
    return records.loc[records.index.repeat(copies)]


def write_layers(cells, names, folder="layers"):
    """A GeoTIFF for each name, with a nodata code outside the region and in gaps."""
    Path(folder).mkdir()
    transform = rasterio.Affine(CELL_M, 0, WEST, 0, -CELL_M, NORTH)
    grid = {"height": SHAPE[0], "width": SHAPE[1], "crs": CRS, "transform": transform}
    for name in names:
        values = cells[name].reindex(range(np.prod(SHAPE))).fillna(NODATA).to_numpy("float32")
        path = f"{folder}/{name}.tif"
        with rasterio.open(path, "w", count=1, dtype="float32", nodata=NODATA, **grid) as file:
            file.write(values.reshape(SHAPE), 1)


def warmer(cells):
    return cells.assign(temperature=cells["temperature"] + WARMING)


def write_records(rows, columns=()):
    """`records.csv`, with places as a GPS gives them."""
    to_degrees = pyproj.Transformer.from_crs(CRS, "EPSG:4326", always_xy=True)
    longitude, latitude = np.round(to_degrees.transform(rows["x"], rows["y"]), 5)
    table = rows[list(columns)].assign(longitude=longitude, latitude=latitude)
    table.to_csv("records.csv", index=False)
