"""Plots that are visited up to three times a year, of a species that is spreading or retreating."""

import nature
import numpy as np
import pandas as pd
from published import (
    QUIET,
    InPython,
    Truth,
    curve,
    layers_by_year,
    the_map,
    total,
    trend,
)

import bayesdm as bd

SIZES = {"sparse": 60, "usual": 250, "dense": 1000}  # plots
RESULTS = {"map": the_map, "curve": curve, "total": total, "trend": trend}
FORMULA = "seen ~ temperature + rain"
STUDY = f"""
table.source = "visits.csv"
layers.source = "layers/*.tif"

[models.main]
model = "DynamicOccupancy"
site = "plot"
season = "year"
initial = {{ model = "BART", formula = "{FORMULA}" }}
colonisation = {{ model = "BART", formula = "{FORMULA}" }}
extinction = {{ model = "BART", formula = "{FORMULA}" }}
detection = {{ model = "Logistic", formula = "seen ~ day" }}
"""


def simulate(size, rng):
    cells, names = nature.landscape(rng), ["temperature", "rain"]
    niche, start, detection = nature.niche(cells, rng), rng.uniform(0.4, 1), rng.uniform(0.15, 0.7)

    def chances(rows):
        """Of being occupied at first, of being colonised, and of staying occupied."""
        suitability = niche(rows)
        return start * suitability, 0.02 + 0.4 * suitability, 0.4 + 0.55 * suitability

    def occupancy(rows):
        initial, arrives, stays = chances(rows)
        settled = arrives / (1 - stays + arrives)
        steps = rows["year"].to_numpy() - nature.YEARS[0]
        return settled + (initial - settled) * (stays - arrives) ** steps

    plots = nature.visit(cells, size, rng, nature.near_roads(cells)).reset_index(names="plot")
    initial, arrives, stays = chances(plots)
    is_occupied, visits = rng.random(size) < initial, []
    for year in nature.YEARS:
        is_surveyed = rng.random(size) > 0.15
        for day in rng.integers(60, size=(3, size)):
            seen = is_occupied & (rng.random(size) < detection * (1.2 - day / 150))
            visits.append(plots.assign(year=year, day=day, seen=1 * seen)[is_surveyed])
        is_occupied = rng.random(size) < np.where(is_occupied, stays, arrives)
    pd.concat(visits)[["plot", "year", "day", "seen", *names]].to_csv("visits.csv", index=False)
    nature.write_layers(cells, names)
    return Truth(nature.every_year(cells), occupancy)


def analyse(seed):
    parts = [*[bd.BART(FORMULA)] * 3, bd.Logistic("seen ~ day")]
    model = bd.DynamicOccupancy(*parts, site="plot", season="year")
    return InPython(
        model.fit(pd.read_csv("visits.csv"), random_seed=seed, **QUIET), layers_by_year()
    )
