"""BART beside its peers on one core, with 200 trees: sweeps, prediction, accuracy and mixing.

python benchmarks/samplers.py [sweeps] [prediction] [accuracy] [mixing] [stability]

The peer is dbarts 1.0; bartz and stochtree join in if they are installed.
"""

import warnings
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
from peers import friedman, joshua_tree_rows, main, run_r, show, timed
from simulated import effective_draws

import bayesdm as bd
from bayesdm.models.bart.specification import SAMPLING_DEFAULTS

DEFAULTS = SAMPLING_DEFAULTS["backfit"]
THIN = DEFAULTS["thin"]
MODEL = bd.BART("y ~ .")
FIXED_PRIOR = "with the prior of dbarts"
R_SETUP = """
library(dbarts)
x <- function(t) t[setdiff(names(t), c("y", "g"))]
quiet <- function(t, ...) bart(x(t), t$y, ntree = 200, verbose = FALSE, keeptrainfits = FALSE, ...)
expected <- function(fit, t) predict(fit, x(t), type = "ev")
"""


def fit(table, model=MODEL, random_seed=1, **sampling):
    return model.fit(table, cores=1, random_seed=random_seed, progressbar=False, **sampling)


def predict(idata, new):
    return bd.predict(idata, new, cores=1, progressbar=False)


def gaussian(rows, predictors=10, random_seed=0):
    return friedman(rows, predictors, random_seed).drop(columns="f")


def joshua_tree():
    return joshua_tree_rows().rename(columns={"presence": "y"}).drop(columns="cell")


def shapes():
    rng = np.random.default_rng(0)
    base, labels = gaussian(8000), rng.integers(1000, size=8000)
    effects = rng.normal(size=1000)
    yield "Joshua tree, 8,000 rows", joshua_tree()[:8000]
    yield f"Joshua tree, {FIXED_PRIOR}", joshua_tree()[:8000]
    for rows in (100, 1000, 8000, 100_000):
        yield f"Friedman, {rows:,} rows", gaussian(rows)
    yield "200 predictors, 1,000 rows", gaussian(1000, 200)
    soil = pd.Categorical([f"s{label}" for label in labels % 50])
    yield "50-level category, 8,000 rows", base.assign(soil=soil, y=base.y + effects[labels % 50])
    yield "1,000 groups, 8,000 rows", base.assign(g=labels, y=base.y + effects[labels])
    yield "1% prevalence, 8,000 rows", base.assign(y=1 * (base.y > base.y.quantile(0.99)))


def dbarts_seconds(table, sweeps):
    run = f"nskip = {sweeps // 2}, ndpost = {sweeps // 2}, keepevery = {THIN}, keeptrees = TRUE"
    call = f"quiet(t, {run})"
    if "g" in table:
        call = f"""rbart_vi(y ~ . - g, t, group.by = t$g, n.trees = 200, n.burn = {sweeps // 2},
            n.samples = {sweeps // 2}, n.thin = {THIN}, n.chains = 1, n.threads = 1,
            verbose = FALSE, keepTrainingFits = FALSE)"""
    return run_r(f"{R_SETUP}\nresult <- cpu({call})", t=table)


def matrix(table):
    return pd.get_dummies(table.drop(columns=["y", "g"], errors="ignore")).to_numpy(float)


def run_bartz(table, sweeps):
    import bartz
    import jax

    outcome = "binary" if table.y.nunique() == 2 else "continuous"
    run = {"n_burn": sweeps // 2, "n_save": sweeps // 2 // THIN, "n_skip": THIN, "num_chains": None}
    x, y = matrix(table).T, table.y.to_numpy(np.float32)
    return jax.block_until_ready(
        bartz.Bart(x, y, outcome_type=outcome, num_trees=200, printevery=None, **run)
    )


def run_stochtree(table, sweeps):
    import stochtree

    general = {"keep_every": THIN}
    if table.y.nunique() == 2:
        general["outcome_model"] = stochtree.OutcomeModel(outcome="binary", link="probit")
        general["sample_sigma2_global"] = False
    groups = {"rfx_group_ids_train": table.g.to_numpy()} if "g" in table else {}
    stochtree.BARTModel().sample(
        matrix(table),
        table.y.to_numpy(float),
        num_gfr=0,
        num_burnin=sweeps // 2,
        num_mcmc=sweeps // 2 // THIN,
        general_params=general,
        random_effects_params={"model_spec": "intercept_only"} if groups else None,
        **groups,
    )


def run_pymc_bart(table, sweeps):
    import pymc as pm
    import pymc_bart as pmb
    from bartrs import PGBART

    y = table.y.to_numpy(float)
    with pm.Model():
        forest = pmb.BART("forest", matrix(table), y, m=200)
        if table.y.nunique() == 2:
            pm.Bernoulli("y", pm.math.invprobit(forest), observed=y)
        else:
            pm.Normal("y", forest, 1, observed=y)
        step = PGBART([forest], batch=(1, 1))
        trace = pm.sample(
            sweeps, tune=0, chains=1, step=step, quiet=True, compute_convergence_checks=False
        )
    return trace.posterior.attrs["sampling_time"]


def sweeps():
    """Milliseconds for a sweep over all trees, through each package's fitting function."""
    rows = []
    for name, table in shapes():
        prior = {"k": 2, "sparse": False} if FIXED_PRIOR in name else {}
        model = bd.BART("y ~ . + (1|g)" if "g" in table else "y ~ .", **prior)
        fit(table, model, draws=2, tune=0, chains=1)
        chains = 1 if len(table) > 10_000 else DEFAULTS["chains"]
        count = chains * (DEFAULTS["tune"] + DEFAULTS["draws"]) * THIN
        ms = {"bayesdm": timed(partial(fit, table, model, chains=chains))[1] / count}
        count = 2 * THIN * max(200_000 // (len(table) + 1000), 3)
        ms["dbarts"] = dbarts_seconds(table, count) / count
        if "g" not in table and find_spec("bartz"):
            run_bartz(table, count)
            ms["bartz"] = timed(partial(run_bartz, table, count))[1] / count
        if "g" not in table and len(table) < 10_000:
            ms["pymc-bart"] = run_pymc_bart(table, 4) / 4
        if find_spec("stochtree"):
            count = 2 * THIN * max(count // THIN // 16, 1)
            ms["stochtree"] = timed(partial(run_stochtree, table, count))[1] / count
        ours, *others = ms.values()
        ratios = {"x dbarts": ms["dbarts"] / ours, "x fastest": min(others) / ours}
        rows.append({"shape": name, **{k: 1000 * v for k, v in ms.items()}, **ratios})
    show(rows)
    rows = []
    for name, table in {"Joshua tree": joshua_tree()[:8000], "Friedman": gaussian(1000)}.items():
        ours = timed(partial(fit, table, chains=1, tune=1000, draws=1000, thin=1))[1]
        script = "result <- cpu(quiet(t, nskip = 1000, ndpost = 1000, keeptrees = TRUE))"
        rows.append(
            {"one chain, thin=1": name, "x dbarts": run_r(R_SETUP + script, t=table) / ours}
        )
    show(rows)


def prediction():
    """Nanoseconds for a row and draw, to the mean and interval of 1,000 draws."""
    script = """
    fit <- quiet(t, keeptrees = TRUE)
    result <- cpu({ p <- expected(fit, new); colMeans(p); apply(p, 2, quantile, c(0.05, 0.95)) })"""
    joshua = joshua_tree()
    cells = pd.concat([joshua] * 2, ignore_index=True)[:20_000]
    cases = {"Joshua tree": (joshua[:8000], cells), "Friedman": (gaussian(1000), gaussian(20_000))}
    rows = []
    for name, (table, new) in cases.items():
        idata = fit(table)
        ours = min(timed(partial(predict, idata, new))[1] for _ in range(3))
        peer = run_r(R_SETUP + script, t=table, new=new)
        each = 1e9 / (1000 * len(new))
        rows.append({"data": name, "bayesdm": ours * each, "dbarts": peer * each, "x": peer / ours})
    show(rows)


def accuracy():
    """Each package at its defaults, averaged over three splits or data sets."""
    script = "result <- colMeans(expected(quiet(t, keeptrees = TRUE, seed = 1), new))"
    rows = []
    for seed in range(3):
        table = joshua_tree_rows().rename(columns={"presence": "y"})
        cells = table.pop("cell")
        held = cells.isin(cells.drop_duplicates().sample(frac=0.2, random_state=seed))
        train, new = table[~held], table[held]
        means = predict(fit(train), new)["mean"], run_r(R_SETUP + script, t=train, new=new)
        losses = [-np.log(np.where(new.y, p, 1 - np.array(p))).mean() for p in means]
        rows.append(["Joshua tree, log loss on held-out cells", *losses])
        train, new = gaussian(1000, random_seed=seed), gaussian(2000, random_seed=9 + seed)
        means = predict(fit(train), new)["mean"], run_r(R_SETUP + script, t=train, new=new)
        rows.append(["Friedman, RMSE on new rows", *(rms(np.array(m) - new.y) for m in means)])
    scores = pd.DataFrame(rows, columns=["score", "bayesdm", "dbarts"])
    show(scores.groupby("score", as_index=False).mean())


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def mixing(chains=8):
    """Effective draws of held-out predictions a second, from the scatter of chain means."""
    script = f"""
    seconds <- cpu(fits <- lapply(1:{chains}, function(seed) quiet(t, keeptrees = TRUE, seed = seed,
        nskip = {DEFAULTS["tune"] * THIN}, ndpost = {DEFAULTS["draws"] * THIN},
        keepevery = {THIN})))
    result <- list(seconds = seconds, draws = lapply(fits, expected, new))"""
    joshua, smooth = joshua_tree(), gaussian(1500)
    cases = {"Joshua tree": (joshua[:8000], joshua[8000:8500])}
    cases["Friedman, 1,000 rows"] = smooth[:1000], smooth[1000:]

    rows = []
    for name, (table, new) in cases.items():
        fit(table, draws=2, tune=0, chains=1)
        idata, seconds = timed(partial(fit, table, chains=chains))
        ours = effective_draws(bd.predict_draws(idata, new).to_numpy()) / seconds
        result = run_r(R_SETUP + script, t=table, new=new)
        peer = effective_draws(np.array(result["draws"])) / result["seconds"]
        rows.append({"data": name, "bayesdm": ours, "dbarts": peer, "x": ours / peer})
    show(rows)


def stability():
    """Default fits of the timing table, compared at its other rows."""
    joshua = joshua_tree()
    table, new = joshua[:8000], joshua[8000:]
    other = predict(fit(table, random_seed=2), new)
    idata, seconds = timed(partial(fit, table))
    ours, long = predict(idata, new), predict(fit(table, random_seed=3, thin=20 * THIN), new)
    script = """
    seconds <- cpu(bart(x(t), t$y, verbose = FALSE))
    means <- lapply(1:2, function(seed)
        colMeans(expected(quiet(t, keeptrees = TRUE, seed = seed), new)))
    result <- list(seconds = seconds, gap = sqrt(mean((means[[1]] - means[[2]])^2)))"""
    peer = run_r(R_SETUP + script, t=table, new=new)
    widths = [float((result["upper"] - result["lower"]).mean()) for result in (ours, long)]
    show(
        [
            {"": "seconds", "bayesdm": seconds, "dbarts": peer["seconds"]},
            {"": "RMS, two seeds", "bayesdm": rms((ours - other)["mean"]), "dbarts": peer["gap"]},
            {"": "RMS, against 20 times as long", "bayesdm": rms((ours - long)["mean"])},
            {"": "width, against 20 times as long", "bayesdm": widths[0] / widths[1]},
        ]
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sweeps, prediction, accuracy, mixing, stability, one_core=True)
