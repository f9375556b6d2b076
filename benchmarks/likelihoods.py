"""BART's other likelihoods on one core: beside its probit, beside dbarts 1.0, and at scale.

python benchmarks/likelihoods.py [families] [further] [forecasts] [tails] [logit] [million]
"""

import resource
import warnings
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from peers import main, run_r, show, timed
from samplers import R_SETUP, THIN, fit, predict
from simulated import FIRST_SEED, LIKELIHOODS, PARAMETERS, effective_draws, simulate

import bayesdm as bd

NEW_ROWS = 2000


def case(likelihood, rows):
    """A compiled model, its table, and new rows. Of 15 predictors, 5 matter."""
    table, _ = simulate(likelihood, rows + NEW_ROWS, 15, 5, FIRST_SEED)
    model = bd.BART("y ~ .", **LIKELIHOODS[likelihood])
    fit(table[:100], model, draws=2, tune=0, chains=1)
    return model, table[:rows], table[rows:]


def families():
    """Processor seconds and effective draws of four chains of the default length."""
    rows = []
    for count in (1000, 8000):
        for name in (name for name in LIKELIHOODS if name not in PARAMETERS):
            model, table, new = case(name, count)
            idata, seconds = timed(partial(fit, table, model, chains=4))
            draws = effective_draws(bd.predict_draws(idata, new, scale="link").to_numpy())
            rows.append({"rows": count, "family": name, "seconds": seconds, "draws": draws})
    show(rows)


def further():
    """The processor time of the other families, over the probit's: one chain of 900 sweeps."""
    seconds = {}
    for count, name in product((1000, 8000), ("probit", *PARAMETERS)):
        model, table, _ = case(name, count)
        _, seconds[count, name] = timed(partial(fit, table, model, chains=1, tune=25, draws=35))
    by_rows = pd.Series(seconds).unstack(0)
    show((by_rows / by_rows.loc["probit"]).reset_index().to_dict("records"))


def forecasts():
    """Milliseconds for each row of a forecast from 1,000 draws."""
    rows = []
    for name in ("negative_binomial", *PARAMETERS):
        model, table, new = case(name, 300)
        idata = fit(table, model, chains=1, tune=50, draws=1000, thin=1)
        bd.forecast(idata, new[:5], cores=1, progressbar=False)
        _, seconds = timed(partial(bd.forecast, idata, new, cores=1, progressbar=False))
        rows.append({"family": name, "ms a row": 1000 * seconds / len(new)})
    show(rows)


def tails(surveys=100, tows=400):
    """How often the 90% interval of a default hurdle's total covers."""
    scatter = {
        "gamma, shape 0.7": lambda rng: rng.gamma(0.7, 1 / 0.7, tows),
        "lognormal, sd 1.5": lambda rng: rng.lognormal(-(1.5**2) / 2, 1.5, tows),
    }
    run = {"chains": 1, "tune": 40, "draws": 200}
    model, rows = bd.Hurdle(bd.GLM("kg ~ x"), bd.GLM("kg ~ x")), []
    for catches, errors in scatter.items():
        is_covered = []
        for rng in map(np.random.default_rng, range(FIRST_SEED, FIRST_SEED + surveys)):
            table = pd.DataFrame({"x": rng.normal(size=tows)})
            chance, mean = 1 / (1 + np.exp(-table["x"])), np.exp(2 + table["x"] / 2)
            table["kg"] = (rng.random(tows) < chance) * mean * errors(rng)
            total = bd.total(model.refit(table, rng, **run), table, 1, cores=1)
            is_covered.append(total["lower"] <= chance @ mean <= total["upper"])
        rows.append({"catches": catches, "%": 100 * np.mean(is_covered)})
    show(rows)


def logit():
    """Milliseconds for a sweep, and the log loss on new rows, from equally long chains."""
    rows = []
    for count, sweeps in ((8000, 1200), (100_000, 120)):
        model, table, new = case("logit", count)
        half = sweeps // 2 // THIN
        idata, seconds = timed(partial(fit, table, model, chains=1, tune=half, draws=half))
        script = f"""
        seconds <- cpu(fit <- quiet(t, family = "logistic", keeptrees = TRUE, keepevery = {THIN},
            nskip = {sweeps // 2}, ndpost = {sweeps // 2}))
        result <- list(seconds = seconds, mean = colMeans(expected(fit, new)))"""
        peer = run_r(R_SETUP + script, t=table, new=new)
        ours, theirs = 1000 * seconds / sweeps, 1000 * peer["seconds"] / sweeps
        row = {"rows": count, "bayesdm": ours, "dbarts": theirs, "x": theirs / ours}
        means = {"loss": predict(idata, new)["mean"], "its loss": np.array(peer["mean"])}
        rows.append(row | {k: -np.log(np.where(new.y, p, 1 - p)).mean() for k, p in means.items()})
    show(rows)


def million():
    """A million Poisson rows: two chains side by side, of 90 sweeps each. Run it alone."""
    model, table, _ = case("poisson", 10**6)
    run = {"chains": 2, "cores": 2, "tune": 3, "draws": 3, "progressbar": False}
    _, seconds = timed(partial(model.fit, table, **run))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    show([{"ms a sweep": 1000 * seconds / (2 * 6 * THIN), "peak GB": peak}])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(million, families, further, forecasts, tails, logit, one_core=True)
