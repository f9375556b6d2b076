"""Several candidate models, of repeated records that were sought evenly."""

import nature
from scenarios import presences

import bayesdm as bd

SIZES, RESULTS = presences.SIZES, presences.RESULTS
FORMULA = "presence ~ temperature + rain + slope"
STUDY = f"""{presences.FILES}
[models.main]
model = "Ensemble"
members.bart = {{ model = "BART", formula = "{FORMULA}" }}
members.maxent = {{ model = "MaxEnt", formula = "{FORMULA}" }}
"""


def collect(cells, density, size, rng):
    return nature.visit(cells, size, rng, density)


def simulate(size, rng):
    return presences.simulate(size, rng, collect)


def analyse(seed):
    members = {"bart": bd.BART(FORMULA), "maxent": bd.MaxEnt(FORMULA)}
    return presences.analyse(seed, bd.Ensemble(members))
