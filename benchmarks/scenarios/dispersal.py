"""Presences only, of a species whose niche is a plateau, and which moves two cells as it warms."""

import nature
import numpy as np
from published import QUIET, InPython, Truth, gain, loss, the_range
from scenarios import presences
from scipy import special

import bayesdm as bd

DISPERSAL_KM = 12
SIZES, RESULTS = presences.SIZES, {"range": the_range, "loss": loss, "gain": gain}
STUDY = f"{presences.STUDY}\nprojections.warmer.dispersal_km = {DISPERSAL_KM}"


def simulate(size, rng):
    cells = nature.landscape(rng)
    niche = nature.niche(cells, rng)
    edge = np.quantile(niche(cells), 0.6)

    def density(rows):
        return special.expit(8 * np.log(niche(rows) / edge))

    records = presences.collect(cells, density(cells), size, rng)
    nature.write_records(nature.with_repeats(records, rng))
    names = ["temperature", "rain", "slope", "road_km"]
    nature.write_layers(cells, names)
    nature.write_layers(nature.warmer(cells), names, "warmer")
    return Truth(cells, density, threshold=density(cells).mean(), dispersal_km=DISPERSAL_KM)


def analyse(seed):
    layers = bd.open_layers("layers/*.tif")
    table = bd.training_table("records.csv", layers, random_seed=seed)
    fit = bd.BART(presences.FORMULA).fit(table, random_seed=seed, **QUIET)
    return InPython(fit, layers, dispersal_km=DISPERSAL_KM)
