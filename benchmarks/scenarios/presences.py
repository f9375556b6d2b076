"""Presences only: most are near roads, many are repeated, and cloud hides part of one layer."""

import nature
from published import QUIET, InPython, Truth, curve, gain, loss, the_map, the_range

import bayesdm as bd

SIZES = {"sparse": 50, "usual": 300, "dense": 3000}  # records, before repeats
RESULTS = {"map": the_map, "curve": curve, "range": the_range, "loss": loss, "gain": gain}
FORMULA = "presence ~ temperature + rain + slope + bias(road_km)"
FILES = """
occurrences.source = "records.csv"
layers.source = "layers/*.tif"
projections.warmer.source = "warmer/*.tif"
"""
STUDY = f'{FILES}models.main = {{ model = "BART", formula = "{FORMULA}" }}'


def collect(cells, density, size, rng):
    return nature.visit(cells, size, rng, density * nature.near_roads(cells))


def simulate(size, rng, collect=collect):
    cells = nature.landscape(rng)
    niche = nature.niche(cells, rng)
    nature.write_records(nature.with_repeats(collect(cells, niche(cells), size, rng), rng))
    cells["rain"] = cells["rain"].where(nature.hills(rng, 2)[cells.index] < 2)
    names = ["temperature", "rain", "slope", "road_km"]
    nature.write_layers(cells, names)
    nature.write_layers(nature.warmer(cells), names, "warmer")
    cells = cells.dropna()
    average = niche(cells).mean()
    # The TSS against background is highest where the density equals its average.
    return Truth(cells, lambda rows: niche(rows) / (niche(rows) + average), threshold=0.5)


def analyse(seed, model=None):
    layers = bd.open_layers("layers/*.tif")
    table = bd.training_table("records.csv", layers, random_seed=seed)
    return InPython((model or bd.BART(FORMULA)).fit(table, random_seed=seed, **QUIET), layers)
