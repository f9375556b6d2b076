"""Point counts. Birds are heard less far on slopes, and not quite as a half-normal."""

import nature
import numpy as np
import pandas as pd
from published import QUIET, InPython, Truth, curve, the_map, total

import bayesdm as bd

SIZES = {"sparse": 80, "usual": 300, "dense": 1500}  # points
RESULTS = {"map": the_map, "curve": curve, "total": total}
FORMULA = "count ~ temperature + rain + slope"
EDGES = [0, 50, 100, 150, 200]
STUDY = f"""
interpretation.total = true
table.source = "birds.csv"
layers.source = "layers/*.tif"

[models.main]
model = "DistanceSampling"
site = "point"
distance = "metres"
bands = {EDGES}
density = {{ model = "BART", formula = "{FORMULA}" }}
scale = {{ model = "GLM", formula = "count ~ slope" }}
"""


def simulate(size, rng):
    cells, names = nature.landscape(rng), ["temperature", "rain", "slope"]
    niche = nature.niche(cells, rng)
    points = nature.visit(cells, size, rng, nature.near_roads(cells)).reset_index(names="point")
    birds = points.loc[points.index.repeat(rng.poisson(25 * niche(points) * np.pi * 0.2**2))]
    metres = 200 * np.sqrt(rng.random(len(birds)))
    # On average, a count finds from 0.15 to 0.7 of the birds.
    steepness = (birds["slope"] - cells["slope"].mean()) / cells["slope"].std()
    reach = rng.uniform(80, 230) * np.exp(-0.15 * steepness)
    is_heard = rng.random(len(birds)) < np.exp(-((metres / reach) ** 2.2))
    heard = birds.assign(metres=metres.round(), count=1)[is_heard]
    silent = points[~points["point"].isin(heard["point"])].assign(count=0)
    pd.concat([heard, silent])[["point", "metres", "count", *names]].to_csv(
        "birds.csv", index=False
    )
    nature.write_layers(cells, names)
    return Truth(cells, lambda rows: 25 * niche(rows))


def analyse(seed):
    parts = bd.BART(FORMULA), bd.GLM("count ~ slope")
    model = bd.DistanceSampling(*parts, site="point", distance="metres", bands=EDGES)
    fit = model.fit(pd.read_csv("birds.csv"), random_seed=seed, **QUIET)
    return InPython(fit, bd.open_layers("layers/*.tif"))
