"""Repeat visits to plots. Birds sing less late in the season, and some visits are rained off."""

import nature
import numpy as np
import pandas as pd
from published import QUIET, InPython, Truth, curve, the_map, total

import bayesdm as bd

SIZES = {"sparse": 60, "usual": 300, "dense": 1500}  # plots, each with up to four visits
RESULTS = {"map": the_map, "curve": curve, "total": total}
FORMULA = "seen ~ temperature + rain + slope"
STUDY = f"""
interpretation.total = true
table.source = "visits.csv"
layers.source = "layers/*.tif"

[models.main]
model = "Occupancy"
site = "plot"
occupancy = {{ model = "BART", formula = "{FORMULA}" }}
detection = {{ model = "Logistic", formula = "seen ~ day" }}
"""


def simulate(size, rng):
    cells, names = nature.landscape(rng), ["temperature", "rain", "slope"]
    niche = nature.niche(cells, rng)
    plots = nature.visit(cells, size, rng, nature.near_roads(cells)).reset_index(names="plot")
    # Plots with more birds are easier to find them in, which the model does not know.
    plots["birds"] = rng.poisson(1.5 * niche(plots))
    visits = pd.concat(plots.assign(day=rng.integers(15, size=size) + 15 * k) for k in range(4))
    sings = 0.55 * np.exp(-((visits["day"] / 50) ** 2))
    visits["seen"] = np.minimum(rng.binomial(visits["birds"], sings), 1)
    visits = visits[rng.random(len(visits)) > 0.15]
    visits[["plot", "day", "seen", *names]].to_csv("visits.csv", index=False)
    nature.write_layers(cells, names)
    return Truth(cells, lambda rows: -np.expm1(-1.5 * niche(rows)))


def analyse(seed):
    model = bd.Occupancy(bd.BART(FORMULA), bd.Logistic("seen ~ day"), site="plot")
    fit = model.fit(pd.read_csv("visits.csv"), random_seed=seed, **QUIET)
    return InPython(fit, bd.open_layers("layers/*.tif"))
