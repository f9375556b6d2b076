"""The schools of `biomass`, in tows that grew longer over the years."""

from functools import partial

import nature
import numpy as np
import pandas as pd
import published
from published import QUIET, InPython, Truth, layers_by_year, study_layers_by_year
from scenarios.biomass import SCHOOL_KG, SCHOOLS, SIZES  # noqa: F401

import bayesdm as bd

RESULTS = {
    "map": published.the_map,
    "total": published.total,
    "trend": partial(published.trend, km2=1),
}
PRESENCE = "kg ~ depth + temperature + (1|year) + offset(log(km2))"
AMOUNT = "kg ~ s(depth) + s(temperature)"
STUDY = f"""
table.source = "tows.csv"
layers = {{ source = {study_layers_by_year()}, fixed.km2 = 1 }}

[models.main]
model = "Hurdle"
link = "poisson"
presence = {{ model = "BART", formula = "{PRESENCE}" }}
amount = {{ model = "GLM", formula = "{AMOUNT}" }}
"""


def simulate(size, rng):
    cells, names = nature.landscape(rng), ["depth", "temperature"]
    niche, years = nature.niche(cells, rng, *names), nature.good_and_bad_years(rng)

    def schools(rows):
        return SCHOOLS * rows["km2"] * niche(rows) * years[rows["year"].astype(int)].to_numpy()

    tows = nature.visit(cells, size, rng).assign(year=rng.choice(nature.YEARS, size))
    tows["km2"] = 0.2 * (rng.integers(1, 6, size) + tows["year"] - nature.YEARS[0])
    tow_of_school = np.repeat(tows.index, rng.poisson(schools(tows)))
    weights = SCHOOL_KG * nature.patchiness(rng, len(tow_of_school), 1.3)
    tows["kg"] = np.bincount(tow_of_school, weights, size)
    tows[["year", "km2", "kg", *names]].to_csv("tows.csv", index=False)
    nature.write_layers(cells, names)
    return Truth(nature.every_year(cells).assign(km2=1), lambda rows: SCHOOL_KG * schools(rows))


def analyse(seed):
    model = bd.Hurdle(bd.BART(PRESENCE), bd.GLM(AMOUNT), link="poisson")
    fit = model.fit(pd.read_csv("tows.csv"), random_seed=seed, **QUIET)
    return InPython(fit, layers_by_year().assign(km2=1))
