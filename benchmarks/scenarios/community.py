"""Twenty species, from rare to common. Twelve share two hidden gradients, and eight share none."""

from dataclasses import dataclass

import nature
import numpy as np
import pandas as pd
from published import INTERVAL, QUIET, InPython, Truth, richness
from scipy import special

import bayesdm as bd

SIZES = {"sparse": 100, "usual": 400, "dense": 1600}  # plots
FORMULA = "present ~ temperature + rain + slope"
STUDY = f"""
interpretation.curves = false
interpretation.range_map = false
table = {{ source = "plots.csv", species_column = "species" }}
layers.source = "layers/*.tif"
models.main = {{ model = "Community", each = {{ model = "BART", formula = "{FORMULA}" }} }}
"""
PLANTS = np.geomspace(0.2, 6, 20)  # in an ideal plot, by species
NAMES = [f"plant {k:02}" for k in range(len(PLANTS))]


@dataclass(frozen=True, kw_only=True)
class CommunityTruth(Truth):
    chances: pd.DataFrame  # by cell and species
    correlations: pd.DataFrame


def simulate(size, rng):
    cells, names = nature.landscape(rng), ["temperature", "rain", "slope"]
    niches = [nature.niche(cells, rng, *rng.permutation(names[:2])) for _ in PLANTS]

    def chances(rows):
        return -np.expm1(-PLANTS * np.column_stack([niche(rows) for niche in niches]))

    loadings = rng.normal(0.3, 0.6, (len(PLANTS), 2)) * (np.arange(len(PLANTS)) % 5 < 3)[:, None]
    covariance = loadings @ loadings.T + np.eye(len(PLANTS))
    correlations = covariance / np.sqrt(np.outer(*[covariance.diagonal()] * 2))
    plots = nature.visit(cells, size, rng, nature.near_roads(cells))[names]
    latents = rng.multivariate_normal(np.zeros(len(PLANTS)), correlations, size)
    found = pd.DataFrame(1 * (special.ndtr(latents) < chances(plots)), columns=NAMES)
    long = plots.reset_index(names="plot").join(found).melt(["plot", *names], NAMES, "species")
    long.rename(columns={"value": "present"}).to_csv("plots.csv", index=False)
    nature.write_layers(cells, names)
    return CommunityTruth(
        cells,
        lambda rows: chances(rows).sum(axis=1),
        chances=pd.DataFrame(chances(cells), cells.index, NAMES),
        correlations=pd.DataFrame(correlations, NAMES, NAMES),
    )


def analyse(seed):
    model = bd.Community(bd.BART(FORMULA))
    fit = model.fit(pd.read_csv("plots.csv"), by="species", random_seed=seed, **QUIET)
    return InPython(fit, bd.open_layers("layers/*.tif"))


def probabilities(published, truth):
    found = bd.predict(published.fit, truth.cells[::10], **QUIET)[INTERVAL].to_dataframe()
    return found.assign(truth=truth.chances.unstack().loc[found.index]).reset_index()


def associations(published, truth):
    found = bd.associations(published.fit)[INTERVAL].to_dataframe().query("species < partner")
    return found.assign(truth=truth.correlations.unstack().loc[found.index]).reset_index()


def independent_pairs(published, truth):
    """Those that are not covered are called associated. A bias in percent means nothing here."""
    return associations(published, truth).query("truth == 0")


def associated_pairs(published, truth):
    return associations(published, truth).query("truth != 0")


RESULTS = {
    "probabilities": probabilities,
    "richness": richness,
    "associations": associations,
    "associated pairs": associated_pairs,
    "independent pairs": independent_pairs,
}
