"""The spatial field: coverage, calibration, the cod beside sdmTMB's figures, mixing and scale."""

import resource
import time
import warnings
from functools import partial

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr
from composites import survey
from peers import main, show, timed
from scipy import special, stats
from scipy.spatial.distance import cdist

import bayesdm as bd
from bayesdm.numeric.matern import Shape

QUIET = {"cores": 1, "progressbar": False}
SIDE, RANGE, NEW_SITES = 100, 20, 500
# Each falls to about 0.13 at the range. Only the first is at the middle of the model's prior.
CORRELATIONS = {
    "Matérn 1": lambda apart: Shape(RANGE, 1).correlation(apart.clip(1e-9)),
    "exponential": lambda apart: np.exp(-2 * apart / RANGE),
    "Gaussian": lambda apart: np.exp(-2 * (apart / RANGE) ** 2),
}


def dense_draw(correlation, points, rng):
    matrix = correlation(cdist(points, points)) + 1e-6 * np.eye(len(points))
    return np.linalg.cholesky(matrix) @ rng.normal(size=len(points))


def simulated_survey(residual, seed, sites=2000):
    """Training rows and new ones; `truth` is on the probit scale."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.random((sites + NEW_SITES, 5)), columns=[*"xyabc"])
    table[["x", "y"]] *= SIDE
    table["truth"] = 0.8 * np.sin(6 * table["a"]) + 1.5 * (table["b"] - 0.5)
    if residual in CORRELATIONS:
        table["truth"] += dense_draw(CORRELATIONS[residual], table[["x", "y"]].to_numpy(), rng)
    table["present"] = table["truth"] + rng.normal(size=len(table)) > 0
    return table[:sites], table[sites:]


def coverage(seeds=3):
    """BART's 90% intervals at new sites, with and without a field."""
    for residual in [*CORRELATIONS, "none"]:
        rows = []
        for seed in range(seeds):
            train, new = simulated_survey(residual, seed)
            for terms in ("a + b + c", "a + b + c + field()"):
                fit = bd.BART(f"present ~ {terms}").fit(train, chains=3, random_seed=seed, **QUIET)
                found, truth = bd.predict(fit, new, **QUIET), special.ndtr(new["truth"].to_numpy())
                covered = (found["lower"] < truth) & (truth < found["upper"])
                error = np.sqrt(np.square(found["mean"] - truth).mean())
                rows.append((terms, float(covered.mean()), float(error)))
        scores = pd.DataFrame(rows, columns=["terms", "coverage", "rmse"])
        show(scores.groupby("terms").mean().reset_index().assign(residual=residual))


def calibration(repeats=100, sites=60):
    """Ranks of values drawn from the prior, with an exact Matérn field, among posterior draws."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(SIDE * rng.random((sites + 1, 2)), columns=["x", "y"])
    model = bd.GLM(
        "hits ~ field()", family="binomial", trials="n", priors={"Intercept": bd.Prior(sigma=1)}
    )
    table = table.assign(n=20, hits=rng.integers(20, size=sites + 1))
    prior, ranks = model.plan(model.prepare(table[:sites])).blocks[-1], []
    for repeat in range(repeats):
        tail = -np.log(0.05)
        truth = {
            "intercept": rng.normal(),
            "field_sd": rng.exponential(prior.highest_sd / tail),
            "field_range": 1
            / (1 / prior.longest_range + rng.exponential() / tail / prior.lowest_ranges[0]),
            "field_smoothness": rng.lognormal(0, 0.5),
        }
        shape = Shape(truth["field_range"], truth["field_smoothness"])
        field = dense_draw(lambda d, s=shape: s.correlation(d.clip(1e-9)), table[["x", "y"]], rng)
        eta = truth["intercept"] + truth["field_sd"] * field
        table["hits"] = rng.binomial(20, special.expit(eta))
        fit = model.refit(table[:sites], repeat, chains=1, draws=99, thin=3, tune=25)
        row = {name: float((fit["posterior"][name] < v).mean()) for name, v in truth.items()}
        draws = bd.predict_draws(fit, table[sites:], "link", random_seed=repeat, **QUIET)
        ranks.append(row | {"new site": float((draws < eta[-1]).mean())})
    show(
        {"quantity": name, "mean rank": values.mean(), "p": stats.kstest(values, "uniform").pvalue}
        for name, values in pd.DataFrame(ranks).items()
    )


def cod_tables():
    tows, grid = survey("pcod.csv"), survey("pcod_grid.csv")
    tows.attrs["crs"] = "EPSG:32609"
    logs = np.log(tows["depth"])
    return [t.assign(d=(np.log(t["depth"]) - logs.mean()) / logs.std()) for t in (tows, grid)]


COD = bd.GLM("present ~ d + I(d**2) + field()")


def cod():
    """sdmTMB's model, which takes it 1.3 s to fit and 4.8 s to map 1,000 times."""
    tows, grid = cod_tables()
    bd.predict_draws(COD.refit(tows, 0, chains=1, draws=5), grid[:5], **QUIET)
    fit, fitting = timed(lambda: COD.fit(tows, random_seed=1, **QUIET))
    maps, mapping = timed(lambda: bd.predict_draws(fit, grid, **QUIET))
    print(az.summary(fit, var_names=["intercept", "beta", "field_sd", "field_range"]))
    print(f"{fitting:.2f} s to fit, and {mapping:.2f} s for {maps.size // len(grid)} maps")


def cod_folds():
    """Log loss over the survey's folds; sdmTMB's is 0.475."""
    tows = cod_tables()[0]
    for model in (bd.BART("present ~ depth + field()"), bd.GLM("present ~ s(d) + field()")):
        chance = np.empty(len(tows))
        for fold, held in tows.groupby("fold").indices.items():
            fit = model.fit(tows[tows["fold"] != fold], chains=4, random_seed=1, **QUIET)
            chance[held] = bd.predict(fit, tows.iloc[held], **QUIET)["mean"]
        print(model, f"{-stats.bernoulli.logpmf(tows['present'], chance).mean():.4f}", flush=True)


def mixing():
    """Effective draws a second of the cod's range and sd, beside PyMC's HSGP under NUTS."""
    import pymc as pm

    tows = cod_tables()[0]
    COD.refit(tows, 0, chains=1, draws=5)
    fit, seconds = timed(lambda: COD.fit(tows, random_seed=1, **QUIET))
    with pm.Model():
        sd, length = pm.Exponential("field_sd", 1), pm.InverseGamma("field_range", 1, 25)
        # PyMC has no spectrum for smoothness 1. The basis is about as large as our knots are many.
        covariance = sd**2 * pm.gp.cov.Matern32(2, ls=length / 2)
        field = pm.gp.HSGP([24, 24], c=1.5, cov_func=covariance)
        eta = field.prior("field", tows[["x", "y"]].to_numpy() / 1000)
        eta += np.vander(tows["d"], 3) @ pm.Normal("beta", 0, 2.5, shape=3)
        pm.Bernoulli("present", logit_p=eta, observed=tows["present"])
        peer, peer_seconds = timed(
            partial(pm.sample, 400, tune=400, chains=1, random_seed=1, **QUIET)
        )
    show(
        {"sampler": sampler, "seconds": spent}
        | {
            f"{name} ESS/s": float(az.ess(trace["posterior"][name].to_numpy())) / spent
            for name in ("field_sd", "field_range")
        }
        for sampler, trace, spent in (("bayesdm", fit, seconds), ("HSGP", peer, peer_seconds))
    )


def scale(rows=100_000, side=1000):
    """BART with a field on 100,000 rows, and then a map of a million cells, on all cores."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((rows, 7)), columns=[*"xyabcde"])
    waves = rng.normal(0, 20, (2, 50))
    field = np.cos(table[["x", "y"]].to_numpy() @ waves + rng.uniform(0, 7, 50)).sum(axis=1) / 5
    table["present"] = np.sin(6 * table["a"]) + field + rng.normal(size=rows) > 0
    axis = np.linspace(0, 1, side)
    variables = {name: (("y", "x"), rng.random((side, side))) for name in "abcde"}
    layers = xr.Dataset(variables, {"y": axis[::-1], "x": axis})
    model = bd.BART("present ~ a + b + c + d + e + field()")
    (fit, cpu), wall = timed(lambda: timed(lambda: model.fit(table, random_seed=1)), time.time)
    print(
        f"Fit: {wall:.0f} s ({cpu:.0f} of CPU), {fit['posterior'].sizes['knot']} knots", flush=True
    )
    (_, cpu), wall = timed(lambda: timed(lambda: bd.predict(fit, layers)), time.time)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"Map: {wall:.0f} s ({cpu:.0f} of CPU). Peak memory: {peak:.2f} GB")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", message=".*bayesdm.diagnose")
    main(coverage, calibration, cod, cod_folds, mixing, scale)
