"""Repeated counts at plots of one km². Birds fall quiet in the season, and some visits fail."""

import nature
import numpy as np
import pandas as pd
from published import QUIET, InPython, Truth, curve, the_map, total

import bayesdm as bd

SIZES = {"sparse": 80, "usual": 300, "dense": 1500}  # plots, each with up to four visits
RESULTS = {"map": the_map, "curve": curve, "total": total}
FORMULA = "count ~ temperature + rain + slope"
STUDY = f"""
interpretation.total = true
table.source = "visits.csv"
layers.source = "layers/*.tif"

[models.main]
model = "NMixture"
site = "plot"
site_km2 = 1
abundance = {{ model = "BART", formula = "{FORMULA}" }}
detection = {{ model = "Logistic", formula = "count ~ day" }}
"""


def simulate(size, rng):
    cells, names = nature.landscape(rng), ["temperature", "rain", "slope"]
    niche = nature.niche(cells, rng)
    plots = nature.visit(cells, size, rng, nature.near_roads(cells)).reset_index(names="plot")
    plots["birds"] = rng.poisson(3 * niche(plots))
    visits = pd.concat(plots.assign(day=rng.integers(15, size=size) + 15 * k) for k in range(4))
    # On average, a visit finds from 0.15 to 0.7 of the birds.
    sings = rng.uniform(0.2, 0.93) * np.exp(-((visits["day"] / 60) ** 2))
    visits["count"] = rng.binomial(visits["birds"], sings)
    visits = visits[rng.random(len(visits)) > 0.15]
    visits[["plot", "day", "count", *names]].to_csv("visits.csv", index=False)
    nature.write_layers(cells, names)
    return Truth(cells, lambda rows: 3 * niche(rows))


def analyse(seed):
    model = bd.NMixture(bd.BART(FORMULA), bd.Logistic("count ~ day"), site="plot", site_km2=1)
    fit = model.fit(pd.read_csv("visits.csv"), random_seed=seed, **QUIET)
    return InPython(fit, bd.open_layers("layers/*.tif"))
