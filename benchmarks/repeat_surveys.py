"""`DynamicOccupancy`, `NMixture` and `DistanceSampling`: coverage, speed and held-out scores.

The real surveys are unmarked's crossbill, mallard and issj, as CSV files with a row for each visit
or band, in $BAYESDM_DATA/surveys.
"""

import os
import warnings
from functools import partial
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
from peers import main, run_r, show, timed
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
    """Of `DynamicOccupancy`'s 90% intervals."""
    for detection in (0.15, 0.4, 0.7):
        found = []
        for seed in range(replicates):
            visits, expected, actual = simulate(200, 6, detection, np.random.default_rng(seed))
            fit = MODEL.fit(visits, chains=1, random_seed=seed, **QUIET)
            cells = visits.drop_duplicates(["site", "season"])
            totals = bd.total(fit, cells, 1 / 200, by="season", **QUIET)["draws"].to_numpy()
            states = bd.turnover(fit)["draws"].sel(share="occupied").transpose("season", ...)
            trend = covers(totals[-1:] / totals[0], expected[-1:] / expected[0])
            found.append((covers(totals, expected), covers(states.to_numpy(), actual), trend))
        shares = pd.DataFrame(found, columns=["expected", "actual", "trend"])
        print(f"Detection {detection}", shares.agg(["mean", "sem"]).round(2), sep="\n", flush=True)


def abundance(replicates=60):
    """Coverage of the mean abundance at 200 sites: Poisson for counts, clumped for distances."""
    parts, edges = (bd.GLM("count ~ forest"), bd.GLM("count ~ 1")), np.array([0, 50, 100, 150, 200])
    distances = bd.DistanceSampling(*parts, bands=("near", "far"))
    poisson = distances.replace(density=parts[0].replace(family="poisson"))
    for detection, scale in {0.15: 55, 0.4: 95, 0.7: 163}.items():
        found = []
        for seed in range(replicates):
            rng = np.random.default_rng(seed)
            sites = pd.DataFrame({"site": range(200), "forest": rng.normal(size=200)})
            mean = 3 * np.exp(0.5 * sites["forest"].to_numpy())
            visits = sites.loc[sites.index.repeat(3)].reset_index(drop=True)
            visits["count"] = rng.binomial(rng.poisson(mean).repeat(3), detection)
            bands = sites.merge(pd.DataFrame({"near": edges[:-1], "far": edges[1:]}), how="cross")
            shares = -np.diff(np.exp(-((edges / scale) ** 2) / 2)) * 2 * (scale / 200) ** 2
            bands["count"] = rng.poisson(np.outer(rng.gamma(0.5, 2 * mean), shares).ravel())
            cases = {
                "NMixture": (bd.NMixture(*parts), visits, 1),
                "DistanceSampling": (distances, bands, np.pi * 0.2**2),
                "as Poisson": (poisson, bands, np.pi * 0.2**2),
            }
            found.append({})
            for name, (model, table, area) in cases.items():
                fit = model.refit(table, seed, chains=2)
                draws = area * bd.predict_draws(fit, sites).to_numpy().mean(axis=-1)
                found[-1][name] = covers(draws, mean.mean(keepdims=True))
        print(f"Detection {detection}", pd.DataFrame(found).mean().round(2).to_dict(), flush=True)


def scale():
    """Processor seconds for a default fit of 5,000 sites, 20 seasons and three visits."""
    visits = simulate(5000, 20, 0.4, np.random.default_rng(0))[0]
    print(timed(lambda: MODEL.fit(visits, random_seed=1, **QUIET))[1])


def surveys():
    """Each table, with a function from the kind of its mapped parts to the model."""
    folder = Path(os.environ["BAYESDM_DATA"], "surveys")
    crossbill, mallard, jay = (
        pd.read_csv(folder / f"{name}.csv") for name in ("crossbill", "mallard", "scrub_jay")
    )

    def seasons(part):
        parts = part("seen ~ elevation + forest"), part("seen ~ forest"), part("seen ~ forest")
        return bd.DynamicOccupancy(*parts, bd.Logistic("seen ~ day"), season="year")

    def counts(part):
        detection = bd.Logistic("count ~ intensity + date")
        return bd.NMixture(part("count ~ length + elevation + forest"), detection)

    def distances(part):
        parts = part("count ~ chaparral + elevation"), bd.GLM("count ~ chaparral")
        return bd.DistanceSampling(*parts, bands=("near", "far"))

    return {
        "crossbill": (crossbill, seasons),
        "mallard": (mallard, counts),
        "jay": (jay, distances),
    }


IN_R = """
z <- function(v) as.vector(scale(v))
site <- as.integer(factor(d$site)); first <- d[!duplicated(site), ]
season <- if (is.null(d$year)) 0 * site + 1 else as.integer(factor(d$year))
at <- cbind(site, season, ave(site, site, season, FUN = seq_along))
wide <- function(v) drop(replace(array(NA, apply(at, 2, max)), at, v))
covs <- Filter(Negate(anyNA), as.data.frame(lapply(first, z)))
loaded <- suppressWarnings(lapply(c("spOccupancy", "spAbundance"), loadNamespace))
seconds <- cpu(fit <- CALL, n.batch = 400, batch.length = 25, n.burn = 1000, verbose = FALSE))
result <- list(seconds = seconds, draws = unclass(cbind(fit$beta.samples, fit$alpha.samples)))
"""
PEERS = {
    "crossbill": """spOccupancy::tPGOcc(~ elevation + forest, ~ day, list(y = wide(d$seen),
        occ.covs = as.list(covs[c("elevation", "forest")]),
        det.covs = list(day = wide(z(d$day))))""",
    "mallard": """spAbundance::NMix(~ length + elevation + forest, ~ intensity + date,
        list(y = wide(d$count), abund.covs = covs,
        det.covs = list(intensity = wide(d$intensity), date = wide(d$date)))""",
    "jay": """spAbundance::DS(~ chaparral + elevation, ~ chaparral, list(y = wide(d$count),
        covs = covs, dist.breaks = 0:3 / 10, offset = pi * 0.3^2), family = "NB",
        transect = 'point'""",
}


def speed():
    """The fewest effective draws a second of any coefficient. A peer runs 10,000 iterations."""
    rows = []
    for name, (table, model) in surveys().items():
        fit = partial(model(bd.GLM).fit, table, random_seed=1, **QUIET)
        fit(chains=1)
        row = {"survey": name}
        for label, run in {"default": {}, "as long": {"draws": 2500, "thin": 1}}.items():
            ours, seconds = timed(partial(fit, **run))
            sizes = az.ess(ours, var_names=["intercept", "beta"], filter_vars="like")
            ess = min(float(each.min()) for each in sizes.data_vars.values())
            row |= {label: ess / seconds, f"{label}, seconds": seconds}
        peer = run_r(IN_R.replace("CALL", PEERS[name]), d=table)
        ess = min(float(az.ess(draws[None])) for draws in np.transpose(peer["draws"]))
        rows.append(row | {"peer": ess / peer["seconds"]})
    show(rows)


def held_out():
    """The log score of sites in five folds, from one chain each."""
    for name, (table, model) in surveys().items():
        models = {"regression": model(bd.GLM), "trees": model(bd.BART)}
        if "x" in table:
            models["field"] = model(lambda formula: bd.GLM(f"{formula} + field(x, y)"))
        scores = bd.cross_validate(models, table, "random", chains=1, draws=150, **QUIET)
        print(name, scores[["log_score", "behind_best", "behind_best_se"]], sep="\n", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    main(coverage, abundance, scale, speed, held_out)
