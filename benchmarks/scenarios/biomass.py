"""Biomass in trawls, which meet a few schools or none. A rare school is enormous."""

from functools import partial

import nature
import numpy as np
import pandas as pd
import published
from published import QUIET, InPython, Truth, layers_by_year, study_layers_by_year

import bayesdm as bd

SIZES = {"sparse": 150, "usual": 600, "dense": 2400}  # tows
RESULTS = {
    "map": published.the_map,
    "curve": partial(published.curve, predictor="depth"),
    "total": published.total,
    "trend": published.trend,
}
PRESENCE = "kg ~ depth + temperature + (1|year)"
AMOUNT = "kg ~ s(depth) + s(temperature) + (1|year)"
STUDY = f"""
table.source = "tows.csv"
layers.source = {study_layers_by_year()}

[models.main]
model = "Hurdle"
presence = {{ model = "BART", formula = "{PRESENCE}" }}
amount = {{ model = "GLM", formula = "{AMOUNT}" }}
"""
SCHOOLS, SCHOOL_KG = 3, 20


def simulate(size, rng):
    cells, names = nature.landscape(rng), ["depth", "temperature"]
    niche, years = nature.niche(cells, rng, *names), nature.good_and_bad_years(rng)

    def schools(rows):
        return SCHOOLS * niche(rows) * years[rows["year"].astype(int)].to_numpy()

    tows = nature.visit(cells, size, rng).assign(year=rng.choice(nature.YEARS, size))
    tow_of_school = np.repeat(tows.index, rng.poisson(schools(tows)))
    weights = SCHOOL_KG * nature.patchiness(rng, len(tow_of_school), 1.3)
    tows["kg"] = np.bincount(tow_of_school, weights, size)
    tows[["year", "kg", *names]].to_csv("tows.csv", index=False)
    nature.write_layers(cells, names)
    return Truth(nature.every_year(cells), lambda rows: SCHOOL_KG * schools(rows))


def analyse(seed):
    model = bd.Hurdle(bd.BART(PRESENCE), bd.GLM(AMOUNT))
    return InPython(model.fit(pd.read_csv("tows.csv"), random_seed=seed, **QUIET), layers_by_year())
