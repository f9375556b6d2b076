"""Fields in time: the dogfish's held-out score, mixing, the cost where nothing moves, and scale.

python benchmarks/fields_in_time.py dogfish | mixing [process] | steady [replicates]
python benchmarks/fields_in_time.py scale [rows years chains draws]

The folder BAYESDM_DATA holds surveys/pcod.csv and surveys/dogfish.csv, with their grids and folds.
"""

import contextlib
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import arviz_stats
import numpy as np
import pandas as pd
import published
from scenarios import moving_stock

import bayesdm as bd

QUIET = published.QUIET


def read(name):
    table = pd.read_csv(Path(os.environ["BAYESDM_DATA"], f"surveys/{name}.csv"))
    table = table.drop(columns=["lon", "lat"], errors="ignore")
    table.attrs["crs"] = "EPSG:32609"
    return table


def models(process):
    """sdmTMB's, by the name of the survey."""
    fields = f"C(year) + field() + field(time=year, process={process!r})"
    catch = f"catch_weight ~ poly(log(depth), 2) + {fields}"
    parts = bd.GLM(f"{catch} + offset(log(area_swept))"), bd.GLM(catch, family="lognormal")
    cod = bd.GLM(f"density ~ {fields}", family="tweedie")
    return {"pcod": cod, "dogfish": bd.Hurdle(*parts, link="poisson")}


def dogfish(process="iid"):
    model = models(process)["dogfish"]
    print(bd.cross_validate(model, read("dogfish"), column="fold", chains=1, **QUIET).T)


def describe(fit):
    for posterior in (node for node in fit.subtree if node.name == "posterior"):
        for name, draws in posterior.data_vars.items():
            if draws.ndim == 2 and "field" in name:
                size = arviz_stats.ess(draws.to_numpy(), chain_axis=0, draw_axis=1)
                print(f"  {name}: {float(draws.mean()):.3g}, {size:.0f} effective draws")


def mixing(process="iid"):
    """Processor seconds for the fit, and for the index and the centre."""
    for name, model in models(process).items():
        tows, grid = read(name), read(f"{name}_grid").assign(area_swept=1.0)
        start = time.process_time()
        fit = model.fit(tows, random_seed=1, **QUIET)
        fitted = time.process_time()
        result = bd.indices(fit, grid, 4, by="year", **QUIET)
        print(f"{name}: {fitted - start:.1f} s and {time.process_time() - fitted:.1f} s")
        print("  tonnes:", (result["total"]["mean"].to_numpy() / 1000).round())
        north = result["center_of_gravity"]["mean"].sel(axis="north").to_numpy()
        print("  km north:", (north / 1000).round())
        describe(fit)


def steady(replicates=4):
    """The error of the maps and totals with a yearly field, as a share of that without."""
    squares = []
    for seed in range(100, 100 + int(replicates)):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            truth = moving_stock.simulate(1000, np.random.default_rng(seed), movement=0)
            for formula in (moving_stock.FORMULA, moving_stock.STEADY):
                found = moving_stock.analyse(seed, formula)
                pairs = published.the_map(found, truth), published.total(found, truth)
                squares.append([((rows["mean"] - rows["truth"]) ** 2).mean() for rows in pairs])
    with_it, without = np.sqrt(np.reshape(squares, (-1, 2, 2)).mean(axis=0))
    print("Maps {:.3f}, totals {:.3f}".format(*(with_it / without)))


def scale(rows=50_000, years=30, chains=4, draws=250):
    rng, rows, years = np.random.default_rng(0), int(rows), int(years)
    table = pd.DataFrame(rng.uniform(0, 1000, (rows, 3)), columns=["x", "y", "depth"])
    table["year"] = rng.integers(years, size=rows)
    eta = np.zeros(rows)
    for _ in range(200):  # Waves of many lengths. Half stand still, and half drift.
        frequency = rng.standard_t(2, 2) / 100
        phases = rng.uniform(0, 7) + rng.integers(2) * rng.normal(0, 0.6, years).cumsum()
        eta += np.cos(table[["x", "y"]].to_numpy() @ frequency + phases[table["year"]]) / 10
    table["count"] = rng.poisson(np.exp(eta + table["depth"] / 1000))
    model = bd.GLM("count ~ depth + walk(year) + field() + field(time=year)", family="poisson")
    start = time.process_time()
    fit = model.fit(table, chains=int(chains), draws=int(draws), random_seed=0, **QUIET)
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{seconds:.0f} s, {peak / 1e6:.2f} GB, {fit['posterior'].sizes['knot']} knots")
    describe(fit)


if __name__ == "__main__":
    name, *arguments = sys.argv[1:] or ["mixing"]
    {"dogfish": dogfish, "mixing": mixing, "steady": steady, "scale": scale}[name](*arguments)
