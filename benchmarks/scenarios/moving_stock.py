"""A stock of constant size that moves, counted with more effort on a different side each year."""

import nature
import numpy as np
import pandas as pd
import published
from published import INTERVAL, QUIET, InPython, Truth, layers_by_year

import bayesdm as bd

SIZES = {"sparse": 300, "usual": 1000, "dense": 3000}  # counts
STEADY = "count ~ s(depth) + (1|year) + field()"
FORMULA = f"{STEADY} + field(time=year)"
STUDY = None
LATER_YEARS = range(nature.YEARS.stop, nature.YEARS.stop + 5)
MEAN_COUNT, MEMORY = 4, 0.8


def simulate(size, rng, movement=1.0):
    """Good patches come and go, and the stock's lean to the north or south wanders."""
    cells = nature.landscape(rng)
    steady = (0.1 + nature.niche(cells, rng, "depth", "depth")(cells)) * np.exp(
        0.5 * cells["habitat"]
    )
    east, north = ((cells[axis] - cells[axis].mean()) / cells[axis].std() for axis in "xy")
    patches, lean, densities, samples = nature.hills(rng, 6), 0.0, {}, []
    for year in (*nature.YEARS, *LATER_YEARS):
        patches = MEMORY * patches + np.sqrt(1 - MEMORY**2) * nature.hills(rng, 6)
        lean += rng.normal(0, 0.2)
        density = steady * np.exp(movement * (0.7 * patches[cells.index] + lean * north))
        densities[year] = MEAN_COUNT * density / density.mean()
    for year, share in zip(nature.YEARS, rng.dirichlet(np.full(len(nature.YEARS), 8)), strict=True):
        side = rng.uniform(0, 2 * np.pi)
        effort = np.exp(np.cos(side) * east + np.sin(side) * north)
        samples.append(nature.visit(cells, round(share * size), rng, effort).assign(year=year))
    by_year_and_cell = pd.concat(densities)

    def animals(rows):
        keys = pd.MultiIndex.from_arrays([rows["year"].astype(int), nature.cell_of(rows)])
        return by_year_and_cell[keys].to_numpy()

    sites = pd.concat(samples, ignore_index=True)
    sites["count"] = rng.poisson(animals(sites) * nature.patchiness(rng, len(sites), 0.4))
    nature.write_records(sites, ["year", "count"])
    nature.write_layers(cells, ["depth"])
    return Truth(nature.every_year(cells), animals)


def analyse(seed, formula=FORMULA):
    layers = layers_by_year()
    table = bd.training_table("records.csv", layers, presence="count", keep=["count"])
    model = bd.GLM(formula, family="negative_binomial")
    return InPython(model.fit(table, chains=1, random_seed=seed, **QUIET), layers)


def centre(found, truth):
    """In km east and north of the grid's corner."""
    cells = truth.cells.assign(animals=truth.expected(truth.cells))
    true = [np.average(own[["x", "y"]], 0, own["animals"]) for _, own in cells.groupby("year")]
    centres = bd.center_of_gravity(found.fit, found.layers, **QUIET).transpose("time", "axis", ...)
    numbers = {name: centres[name].to_numpy() for name in INTERVAL} | {"truth": np.array(true)}
    corner = nature.WEST, nature.NORTH - nature.CELL_M * nature.SHAPE[0]
    return pd.DataFrame({name: (xy - corner).ravel() / 1000 for name, xy in numbers.items()})


def forecast(found, truth):
    """The map of each of the five years after the last count."""
    later = InPython(found.fit, bd.open_layers(dict.fromkeys(LATER_YEARS, "layers/*.tif")))
    cells = truth.cells[truth.cells["year"] == nature.YEARS[0]]
    later_cells = pd.concat(cells.assign(year=year) for year in LATER_YEARS)
    return published.the_map(later, Truth(later_cells, truth.expected))


RESULTS = {
    "map": published.the_map,
    "total": published.total,
    "centre": centre,
    "forecast": forecast,
}
