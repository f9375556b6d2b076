"""Save one small fit of each kind in the current format, with its predictions.

Run this once when the format's number rises. The folders of earlier formats must never change.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import bayesdm as bd
from bayesdm.posterior.formats import FORMAT_VERSION

FIELD = "field(east, north)"
SEEN = bd.Logistic("seen ~ warmth")
TRAITS = pd.DataFrame({"height": [30, 50]}, ["oak", "fir"])
MODELS = {
    "bart": (bd.BART("seen ~ warmth + gappy + soil + (1|site)", trees=3), {}),
    "terms": (
        bd.BART(f"size ~ soil + linear(year) + (warmth|site) + (1|plot) + {FIELD}", trees=3),
        {},
    ),
    "pgbart": (
        bd.BART("count ~ warmth + offset(log(hours))", trees=3, family="poisson", sampler="pgbart"),
        {},
    ),
    "point_process": (bd.BART("seen ~ warmth + bias(east)", trees=3, family="point_process"), {}),
    "glm": (
        bd.GLM(
            "seen ~ poly(year, 2) + s(warmth)",
            trials="hours",
            weights="hours",
            weighting="frequency",
        ),
        {},
    ),
    "time": (
        bd.GLM(
            "catch ~ walk(year) + field(east, north, time=round) + field(east, north, slope=hours)",
            family="tweedie",
        ),
        {},
    ),
    "ordinal": (bd.BART("hours ~ warmth", trees=3, family="ordinal"), {}),
    "zero_inflated": (bd.GLM("count ~ 0 + C(site)", family="zero_inflated_negative_binomial"), {}),
    "poisson_link": (
        bd.Hurdle(*[bd.GLM("catch ~ scale(year)")] * 2, link="poisson"),
        {},
    ),
    "linear": (bd.Linear("size ~ warmth*soil + I(warmth**2)", ar1="year"), {}),
    "logistic_by": (SEEN, {"by": "site"}),
    "cart": (bd.CART("soil ~ warmth + gappy", prune="none", minsplit=10), {}),
    "forest": (bd.RandomForest("seen ~ warmth + soil", trees=3), {}),
    "maxent": (bd.MaxEnt("seen ~ warmth + soil"), {}),
    "occupancy": (bd.Occupancy(bd.BART("seen ~ site", trees=3), SEEN, site="plot"), {}),
    "community": (
        bd.Community(bd.BART("found ~ warmth + (1|plot)", trees=8), traits=TRAITS),
        {"species": ["oak", "fir"]},
    ),
    "hurdle": (bd.Hurdle(bd.BART("count ~ warmth", trees=3), bd.GLM("count ~ year")), {}),
    "dynamic_occupancy": (
        bd.DynamicOccupancy(*[bd.BART("seen ~ site", trees=3)] * 3, SEEN, "plot", "round"),
        {},
    ),
    "n_mixture": (
        bd.NMixture(bd.BART("count ~ site", trees=3), bd.Logistic("count ~ warmth"), "plot", 0.5),
        {},
    ),
    "distance_sampling": (
        bd.DistanceSampling(
            *[bd.GLM("count ~ site")] * 2,
            "plot",
            key="hazard_rate",
            distance="east",
            truncation=1,
            distance_unit="km",
            group_size="hours",
        ),
        {},
    ),
    "ensemble": (bd.Ensemble([SEEN, bd.RandomForest("seen ~ year", trees=3)], folds=2), {}),
}

if __name__ == "__main__":
    folder = Path(__file__).parent / f"format_{FORMAT_VERSION}"
    folder.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    warmth = rng.normal(size=60).round(2)
    table = pd.DataFrame(
        {
            "year": 1960 + np.arange(60),
            "warmth": warmth,
            "gappy": np.where(np.arange(60) % 5, warmth + rng.normal(0, 0.3, 60), np.nan).round(2),
            "soil": np.array(["clay", "loam", "sand"])[np.digitize(warmth, [-0.5, 0.5]) - 1],
            "site": ["east", "west"] * 30,
            "plot": np.arange(60) % 20,
            "round": np.arange(60) // 40,
            "east": rng.random(60).round(2),
            "north": rng.random(60).round(2),
            "hours": rng.integers(1, 4, 60),
            "seen": warmth + rng.normal(size=60) > 0,
            "size": (2 * warmth + rng.normal(size=60)).round(2),
            "count": rng.poisson(np.exp(warmth)),
        }
    )
    table["catch"] = table["count"] * (0.5 + table["east"])
    table["oak"] = (1.0 * table["seen"]).where(table.index < 30)
    table["fir"] = np.sign(table["count"]).where(table.index >= 30)
    new = (
        table[:8]
        .drop(columns=["oak", "fir"])
        .assign(warmth=lambda rows: rows["warmth"].mask(rows.index == 1))
    )
    for name, (model, options) in MODELS.items():
        idata = model.fit(table, draws=3, tune=50, chains=2, cores=1, random_seed=0, **options)
        bd.save(idata, folder / f"{name}.nc")
        np.save(folder / f"{name}.npy", bd.predict_draws(idata, new))
    new.to_csv(folder / "new.csv", index=False)
