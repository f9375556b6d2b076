"""Presences only, from outings: each one records the species in several cells close together."""

import nature
import numpy as np
import pandas as pd
from scenarios import presences

SIZES, RESULTS, STUDY = presences.SIZES, presences.RESULTS, presences.STUDY
analyse = presences.analyse
RECORDS_PER_OUTING, OUTING_M = 5, 6000


def collect(cells, density, size, rng):
    """Outings start near roads, wherever the species is, and find it as far as it is there."""
    starts = nature.visit(cells, size // RECORDS_PER_OUTING, rng, nature.near_roads(cells))
    effort = np.zeros(len(cells))
    for x, y, days in zip(starts["x"], starts["y"], rng.exponential(size=len(starts)), strict=True):
        effort += days * np.exp(-0.5 * (np.hypot(cells["x"] - x, cells["y"] - y) / OUTING_M) ** 2)
    return nature.visit(cells, size, rng, pd.Series(effort * density, cells.index))


def simulate(size, rng):
    return presences.simulate(size, rng, collect)
