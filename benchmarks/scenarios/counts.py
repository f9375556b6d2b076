"""Counts on longlines of unequal length, of patchy fish, in years that differ."""

from functools import partial

import nature
import published
from published import QUIET, InPython, Truth, layers_by_year, study_layers_by_year

import bayesdm as bd

SIZES = {"sparse": 100, "usual": 500, "dense": 3000}  # lines
HOOKS = 100  # the effort that is mapped
RESULTS = {
    "map": published.the_map,
    "curve": partial(published.curve, predictor="depth"),
    "total": published.total,
    "contrast": published.contrast,
    "trend": partial(published.trend, hooks=HOOKS),
}
FORMULA = "catch ~ depth + temperature + offset(log(hooks)) + (1|year)"
STUDY = f"""
interpretation.total = true
occurrences = {{ source = "records.csv", presence = "catch", keep = ["catch", "hooks"] }}
layers = {{ source = {study_layers_by_year()}, fixed.hooks = {HOOKS} }}
models.main = {{ model = "BART", formula = "{FORMULA}", family = "negative_binomial" }}
"""


def simulate(size, rng):
    cells = nature.landscape(rng)
    niche, years = nature.niche(cells, rng, "depth", "temperature"), nature.good_and_bad_years(rng)

    def expected(rows):
        year = years[rows["year"].astype(int)].to_numpy()
        return 0.08 * rows["hooks"].to_numpy() * niche(rows) * year

    lines = nature.visit(cells, size, rng, nature.near_roads(cells))
    lines["year"] = rng.choice(nature.YEARS, size)
    # Lines grew longer over the years, which would hide the decline from a model without effort.
    lines["hooks"] = 25 * (rng.integers(1, 6, size) + lines["year"] - nature.YEARS[0])
    lines["catch"] = rng.poisson(expected(lines) * nature.patchiness(rng, size, 0.8))
    nature.write_records(lines, ["year", "hooks", "catch"])
    nature.write_layers(cells, ["depth", "temperature"])
    return Truth(nature.every_year(cells).assign(hooks=HOOKS), expected)


def analyse(seed):
    layers = layers_by_year()
    table = bd.training_table("records.csv", layers, presence="catch", keep=["catch", "hooks"])
    fit = bd.BART(FORMULA, family="negative_binomial").fit(table, random_seed=seed, **QUIET)
    return InPython(fit, layers.assign(hooks=HOOKS))
