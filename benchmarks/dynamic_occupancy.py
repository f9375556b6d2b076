"""`DynamicOccupancy` with regressions: its coverage at each chance of detection, and its speed.

python benchmarks/dynamic_occupancy.py coverage|scale|crossbill.csv
"""

import sys
import time
import warnings

import arviz as az
import numpy as np
import pandas as pd
from scipy.special import expit

import bayesdm as bd

QUIET = {"progressbar": False, "cores": 1}
MODEL = bd.DynamicOccupancy(*[bd.Logistic("seen ~ forest")] * 3, bd.Logistic("seen ~ 1"))


def simulate(sites, seasons, detection, rng):
    """Three visits a season; and by season, the expected and the actual share that is occupied."""
    table = pd.DataFrame({"site": range(sites), "forest": rng.normal(size=sites)})
    intercepts, slopes = rng.normal([-0.5, -1.5, -1], 0.5), rng.normal([1, 0.5, -0.5], 0.3)
    chance, arrives, leaves = expit(intercepts + slopes * table[["forest"]].to_numpy()).T
    is_occupied, visits, shares = rng.random(sites) < chance, [], []
    for season in range(seasons):
        shares.append((chance.mean(), is_occupied.mean()))
        for found in rng.random((3, sites)) < detection:
            visits.append(table.assign(season=season, seen=is_occupied & found))
        chance = chance * (1 - leaves) + (1 - chance) * arrives
        is_occupied = rng.random(sites) < np.where(is_occupied, 1 - leaves, arrives)
    return pd.concat(visits, ignore_index=True), *np.transpose(shares)


def covers(draws, truth):
    low, high = np.quantile(np.reshape(draws, (len(truth), -1)), [0.05, 0.95], axis=1)
    return np.mean((low <= truth) & (truth <= high))


def coverage(replicates=30):
    for detection in (0.15, 0.4, 0.7):
        found = []
        for seed in range(replicates):
            visits, expected, actual = simulate(200, 6, detection, np.random.default_rng(seed))
            thin = 6 if detection < 0.3 else 1
            fit = MODEL.fit(visits, chains=1, thin=thin, random_seed=seed, **QUIET)
            cells = visits.drop_duplicates(["site", "season"])
            totals = bd.total(fit, cells, 1 / 200, by="season", **QUIET)["draws"].to_numpy()
            states = bd.turnover(fit)["draws"].sel(share="occupied").transpose("season", ...)
            trend = covers(totals[-1:] / totals[0], expected[-1:] / expected[0])
            found.append((covers(totals, expected), covers(states.to_numpy(), actual), trend))
        shares = pd.DataFrame(found, columns=["expected", "actual", "trend"])
        print(f"Detection {detection}", shares.agg(["mean", "sem"]).round(2), sep="\n", flush=True)


def timed(model, visits, **run):
    started = time.process_time()
    fit = model.fit(visits, random_seed=1, **run, **QUIET)
    return fit, time.process_time() - started


def scale():
    """Extrapolated from two short runs to the default 4,800 rounds."""
    visits = simulate(5000, 20, 0.4, np.random.default_rng(0))[0]
    timed(MODEL, visits[visits["site"] < 50], chains=1, draws=5, tune=5)
    short, long = (timed(MODEL, visits, chains=1, tune=20, draws=n, thin=2)[1] for n in (20, 100))
    each = (long - short) / 160
    print(f"{1000 * each:.0f} ms a round; {short + (4800 - 80) * each:.0f} processor seconds")


def crossbill(path):
    formulas = ("seen ~ elevation + forest", "seen ~ forest", "seen ~ forest", "seen ~ day")
    model = bd.DynamicOccupancy(*map(bd.Logistic, formulas), season="year")
    timed(model, pd.read_csv(path), chains=1, draws=5, tune=5)
    fit, seconds = timed(model, pd.read_csv(path))
    print(az.summary(fit), f"{seconds:.1f} processor seconds", sep="\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    {"coverage": coverage, "scale": scale}.get(sys.argv[1], lambda: crossbill(sys.argv[1]))()
