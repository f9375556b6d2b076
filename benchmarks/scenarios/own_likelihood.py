"""A likelihood of your own: tree heights with Student's t errors, as a few are mismeasured."""

import nature
import numpy as np
import pandas as pd
from published import QUIET, InPython, Truth, curve, the_map

import bayesdm as bd

SIZES = {"sparse": 60, "usual": 300, "dense": 1200}  # trees
RESULTS = {"map": the_map, "curve": curve}
STUDY = None


def simulate(size, rng):
    cells, names = nature.landscape(rng), ["temperature", "rain", "slope"]
    niche = nature.niche(cells, rng)

    def height(rows):
        return 10 + 20 * niche(rows)

    trees = nature.visit(cells, size, rng, nature.near_roads(cells))
    trees["height"] = height(trees) + rng.normal(0, np.where(rng.random(size) < 0.05, 10, 2))
    trees[["height", *names]].to_csv("trees.csv", index=False)
    nature.write_layers(cells, names)
    return Truth(cells, height)


def analyse(seed):
    import pymc as pm

    table, model = pd.read_csv("trees.csv"), bd.BART("height ~ temperature + rain + slope")
    with pm.Model():
        height, sigma = model.term("f", table), pm.HalfNormal("sigma", 5)
        pm.StudentT("height", nu=4, mu=height, sigma=sigma, observed=table["height"])
        short = {"tune": 200, "draws": 200, "chains": 2, "compute_convergence_checks": False}
        trace = pm.sample(**short, random_seed=seed, **QUIET)
    return InPython(model.from_trace(trace, table, term="f"), bd.open_layers("layers/*.tif"))
