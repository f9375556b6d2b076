"""Whether the default model of records is honest, on simulations where the truth is known.

python benchmarks/point_process.py [null] [seeds] [survey] [--repeats 20]
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import bayesdm as bd

NICHE = "presence ~ bio1 + bio4 + bio12 + bio17 + soil"
QUIET = {"progressbar": False}


def landscape(seed):
    """With a distance to roads, and a predictor that is noise from cell to cell."""
    layers = bd.datasets.virtual_landscape((200, 250), random_seed=seed)
    south = (layers["bio1"] - layers["bio1"].mean()) / layers["bio1"].std()
    layers["road_km"] = 5 * np.abs(layers["noise2"] + 0.4 * south)
    layers["nothing"] = 0 * south + np.random.default_rng(seed).normal(size=south.shape)
    return layers


def cells_of(layers):
    """A table of every cell, with the true chance that a survey finds the species."""
    truth = bd.datasets.virtual_suitability(layers)
    cells = layers.assign(truth=truth).to_dataframe().dropna().reset_index()
    return cells.assign(soil=cells["soil"].map({1: "clay", 5: "loam", 14: "sand"}))


def draw_records(cells, intensity, count, rng):
    weights = intensity * np.cos(np.radians(cells["y"]))
    return cells.iloc[rng.choice(len(cells), count, p=weights / weights.sum())][["x", "y"]]


def null(seed):
    """The curve, on the link scale, of a predictor that does nothing."""
    layers = landscape(seed)
    table = bd.training_table(bd.datasets.virtual_occurrences(layers, 60, seed), layers)
    fit = bd.BART(f"{NICHE} + nothing").refit(table, seed)
    grid = [-2.3, -1.3, 0, 1.3, 2.3]
    curve = bd.partial_dependence(fit, "nothing", grid=grid, scale="link", **QUIET)["mean"]
    return dict(zip(grid, curve.to_numpy().ravel() - float(curve.mean()), strict=True))


def seeds(seed):
    """The change in range under warming, for one set of records and a new background and chain."""
    layers = landscape(0)
    records = bd.datasets.virtual_occurrences(layers, 100)
    fit = bd.BART(NICHE).refit(bd.training_table(records, layers, random_seed=seed), seed)
    change = bd.range_change(fit, layers, layers.assign(bio1=layers["bio1"] + 2), **QUIET)
    net = change.sel(change="net")
    return {"change": float(net["mean"]), "posterior sd": float(net["sd"])}


def survey(seed):
    """The error of 300 biased records, of a survey of 150 sites, and of the two together."""
    layers, rng = landscape(seed), np.random.default_rng(seed)
    cells = cells_of(layers)
    records = draw_records(
        cells, -np.log1p(-cells["truth"]) * np.exp(-cells["road_km"] / 4), 300, rng
    )
    sites, new = cells.sample(150, random_state=rng), cells.sample(3000, random_state=rng)
    sites = sites[["x", "y"]].assign(presence=rng.random(150) < sites["truth"])
    fits = {
        "records": (f"{NICHE} + bias(road_km)", bd.training_table(records, layers)),
        "survey": (NICHE, bd.training_table(sites, layers)),
        "both": (f"{NICHE} + bias(road_km)", bd.training_table(records, layers, survey=sites)),
    }
    result = {}
    for name, (formula, table) in fits.items():
        mean = bd.predict(bd.BART(formula).refit(table, seed), new, **QUIET)["mean"].to_numpy()
        result[f"RMSE, {name}"] = np.sqrt(np.mean(np.square(mean - new["truth"])))
        result[f"rank correlation, {name}"] = (
            new["truth"].rank().corr(pd.Series(mean, new.index).rank())
        )
    return result


def main():
    checks = {check.__name__: check for check in (null, seeds, survey)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", choices=checks)
    parser.add_argument("--repeats", type=int, default=20)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    for name in arguments.checks or checks:
        results = pd.DataFrame(map(checks[name], range(arguments.repeats)))
        summary = results.agg(["mean", "std", "sem"]).T.round(3)
        print(f"{checks[name].__doc__}\n{summary.to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
