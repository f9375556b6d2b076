"""The cover of a plant in quadrats. It is often absent, and now and then fills one."""

import nature
import numpy as np
import pandas as pd
import published
from published import QUIET, InPython, Truth

import bayesdm as bd

SIZES = {"sparse": 100, "usual": 500, "dense": 2500}  # quadrats
RESULTS = {"map": published.the_map, "curve": published.curve, "total": published.total}
FORMULA = "cover ~ temperature + rain"
STUDY = f"""
interpretation.total = true
table.source = "quadrats.csv"
layers.source = "layers/*.tif"
models.main = {{ model = "BART", formula = "{FORMULA}" }}
"""
# A quadrat has this many points, and a clump of the plant covers each with a chance of its own.
POINTS, CLUMPING = 100, 4


def simulate(size, rng):
    cells, names = nature.landscape(rng), ["temperature", "rain"]
    niche = nature.niche(cells, rng)

    def expected(rows):
        return 0.001 + 0.7 * niche(rows)

    quadrats = nature.visit(cells, size, rng)
    mean = np.asarray(expected(quadrats))
    chance = rng.beta(CLUMPING * mean, CLUMPING * (1 - mean))
    quadrats["cover"] = rng.binomial(POINTS, chance) / POINTS
    quadrats[["cover", *names]].to_csv("quadrats.csv", index=False)
    nature.write_layers(cells, names)
    return Truth(cells, expected)


def analyse(seed):
    fit = bd.BART(FORMULA).fit(pd.read_csv("quadrats.csv"), random_seed=seed, **QUIET)
    return InPython(fit, bd.open_layers("layers/*.tif"))
