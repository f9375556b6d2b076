"""Six species on shared plots, from rare to common. A rich plot is rich in all of them."""

import nature
import numpy as np
import pandas as pd
from published import QUIET, InPython, Truth, richness

import bayesdm as bd

SIZES = {"sparse": 60, "usual": 300, "dense": 1200}  # plots
RESULTS = {"richness": richness}
FORMULA = "present ~ temperature + rain + slope"
STUDY = f"""
interpretation.curves = false
interpretation.range_map = false
table = {{ source = "plots.csv", species_column = "species" }}
layers.source = "layers/*.tif"
models.main = {{ model = "BART", formula = "{FORMULA}" }}
"""
PLANTS = np.geomspace(0.1, 20, 6)  # in an ideal plot, by species
CLUMPING = 2  # the shape of the gamma distribution of the plots' fertility


def simulate(size, rng):
    cells, names = nature.landscape(rng), ["temperature", "rain", "slope"]
    niches = [nature.niche(cells, rng) for _ in PLANTS]

    def plants(rows):
        return PLANTS * np.column_stack([niche(rows) for niche in niches])

    plots = nature.visit(cells, size, rng, nature.near_roads(cells))[names]
    found = rng.poisson(plants(plots) * rng.gamma(CLUMPING, 1 / CLUMPING, (size, 1))) > 0
    lists = [plots.assign(species=f"plant {k}", present=1 * own) for k, own in enumerate(found.T)]
    pd.concat(lists).to_csv("plots.csv", index=False)
    nature.write_layers(cells, names)
    return Truth(cells, lambda rows: (1 - (1 + plants(rows) / CLUMPING) ** -CLUMPING).sum(axis=1))


def analyse(seed):
    fits = bd.BART(FORMULA).fit(pd.read_csv("plots.csv"), by="species", random_seed=seed, **QUIET)
    return InPython(fits, bd.open_layers("layers/*.tif"))
