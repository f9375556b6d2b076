"""A survey with absences, mostly near roads, in years that differ. No layer shows the habitat."""

import nature
import numpy as np
from published import (
    QUIET,
    InPython,
    Truth,
    curve,
    layers_by_year,
    study_layers_by_year,
    the_map,
    total,
    trend,
)

import bayesdm as bd

SIZES = {"sparse": 100, "usual": 500, "dense": 2000}  # sites
RESULTS = {"map": the_map, "curve": curve, "total": total, "trend": trend}
FORMULA = "presence ~ temperature + rain + slope + field() + (1|year)"
STUDY = f"""
interpretation.total = true
occurrences.source = "records.csv"
layers.source = {study_layers_by_year()}
models.main = {{ model = "BART", formula = "{FORMULA}" }}
"""


def simulate(size, rng):
    cells = nature.landscape(rng)
    niche, years = nature.niche(cells, rng), nature.good_and_bad_years(rng)

    def animals(rows):
        habitat = np.exp(0.6 * cells["habitat"][nature.cell_of(rows)].to_numpy())
        return 2 * niche(rows) * habitat * years[rows["year"].astype(int)].to_numpy()

    sites = nature.visit(cells, size, rng, nature.near_roads(cells))
    sites["year"] = rng.choice(nature.YEARS, size)
    sites["presence"] = np.minimum(rng.poisson(animals(sites)), 1)
    nature.write_records(sites, ["year", "presence"])
    nature.write_layers(cells, ["temperature", "rain", "slope"])
    return Truth(nature.every_year(cells), lambda rows: -np.expm1(-animals(rows)))


def analyse(seed):
    layers = layers_by_year()
    table = bd.training_table("records.csv", layers, random_seed=seed)
    return InPython(bd.BART(FORMULA).fit(table, random_seed=seed, **QUIET), layers)
