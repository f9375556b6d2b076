"""Communities: held-out accuracy, effective draws a second against Hmsc, and a large survey.

    BAYESDM_DATA=folder RSCRIPT=path python benchmarks/communities.py [accuracy] [records] ...

The folder `communities` has the butterflies of sjSDM and the fungi of gllvm as CSV files: the
predictors, a column `test` that marks the rows to hold out, and then a column for each species.
"""

import os
import resource
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from nceas_data import CATEGORICAL, CRS, all_species
from peers import main, run_r, show, timed

import bayesdm as bd
from bayesdm.families.bernoulli import log_loss
from bayesdm.posterior.fit import Fit
from bayesdm.validate import metrics
from bayesdm.validate.held_out import predict_held_out

PREDICTORS = {
    "butterflies": ["climate", "blwood", "conwood", "chalk_limestone"],
    "fungi": ["diameter", "decay", "connectivity", "temp_range", "rain", "log_area"],
}
QUIET = {"cores": 1, "progressbar": False}
# Lines and squares, and up to six factors. Its predictions are averaged over a site's factors.
HMSC = """
suppressMessages(library(Hmsc))
columns <- function(x) cbind(1, as.matrix(x), as.matrix(x)^2)
units <- data.frame(site = factor(seq_len(nrow(y))))
level <- setPriors(HmscRandomLevel(units = levels(units$site)), nfMax = 6)
model <- Hmsc(as.matrix(y), X = columns(x), XScale = FALSE, distr = "probit",
              studyDesign = units, ranLevels = list(site = level))
seconds <- cpu(model <- sampleMcmc(model, 100, 200, 3, nChains = 2, verbose = 0))
chances <- function(one)
  as.vector(pnorm(t(columns(new) %*% one$Beta) / sqrt(1 + colSums(one$Lambda[[1]]^2))))
result <- list(seconds = seconds, draws = lapply(model$postList, sapply, chances))
"""


def community(name):
    """The formula, the training and held-out rows, and the species."""
    table = pd.read_csv(Path(os.environ["BAYESDM_DATA"], "communities", f"{name}.csv"))
    species = list(table.loc[:, "test":].columns[1:])
    rows = table[table["test"] == 0], table[table["test"] == 1]
    return f"present ~ {' + '.join(PREDICTORS[name])}", *rows, species


def accuracy():
    """Means over species. A common one is at over a fifth of the sites."""
    for name in PREDICTORS:
        formula, training, held_out, species = community(name)
        models = {"Community": bd.Community(bd.BART(formula)), "separate": bd.BART(formula)}
        if "reserve" in training:
            models["with reserves"] = bd.Community(bd.BART(f"{formula} + (1|reserve)"))
        for label, model in models.items():
            fit, seconds = timed(
                partial(model.fit, training, species=species, random_seed=1, **QUIET)
            )
            chances = bd.predict(fit, held_out, **QUIET)["mean"].to_pandas().T
            found = held_out[chances.columns]
            aucs = {
                k: metrics.auc(y.values, chances[k].values) for k, y in found.items() if y.std()
            }
            losses = log_loss(found.values, chances.values).mean(axis=0)
            scores = {"auc": np.mean([*aucs.values()]), "log loss": losses.mean()}
            scores["of common"] = losses[found.mean() > 0.2].mean()
            show([{"data": name, "model": label, **scores, "seconds": seconds}])


def hmsc():
    """The median bulk ESS of every species' chance at ten held-out sites, for a second of CPU."""
    for name, names in PREDICTORS.items():
        formula, training, held_out, species = community(name)
        new = held_out[:: len(held_out) // 10][:10]
        species = [one for one in species if training[one].std()]
        model = bd.Community(bd.BART(formula))
        model.fit(training[:200], species=species, chains=1, tune=1, draws=2, **QUIET)
        fit, seconds = timed(partial(model.fit, training, species=species, random_seed=1, **QUIET))
        draws = bd.predict_draws(fit, new, **QUIET).transpose(..., "chain", "draw").to_numpy()
        x, at = (
            (rows[names] - training[names].mean()) / training[names].std()
            for rows in (training, new)
        )
        peer = run_r(HMSC, y=training[species], x=x, new=at)
        runs = {"Community": (draws, seconds)}
        runs["Hmsc"] = np.swapaxes(peer["draws"], 0, 1), peer["seconds"]
        for label, (values, spent) in runs.items():
            ess = np.nanmedian(array_stats.ess(values))
            show(
                [{"data": name, "model": label, "ess": ess, "seconds": spent, "rate": ess / spent}]
            )


def records(regions=("AWT", "NSW", "SWI")):
    """NCEAS, with one chain for each target group. nceas.py scores the separate fits."""
    groups, scores = defaultdict(list), []
    for one in (one for one in all_species() if one.region in regions):
        groups[one.region, len(one.backgrounds["target group"]), len(one.survey)].append(one)
    for first, *others in groups.values():
        parts = [one.records.assign(presence=1, species=one.name) for one in (first, *others)]
        table = pd.concat([*parts, first.backgrounds["target group"].assign(presence=0)])
        table = table.astype(dict.fromkeys(CATEGORICAL.intersection(table), "category"))
        table.attrs = {"background": {}, "crs": CRS[first.region]}
        model = bd.Community(bd.BART("presence ~ . + field(x, y)"))
        fit = partial(model.fit, table, by="species", chains=1, random_seed=1, **QUIET)
        fit, seconds = timed(fit)
        fits = bd.level_fits(fit)
        for one in (first, *others):
            predicted = predict_held_out(Fit(fits[one.name]), one.survey).mean
            scores.append(one.scores(predicted) | {"seconds": seconds / len(parts)})
    scores = pd.DataFrame(scores)
    both = pd.concat([scores, scores.assign(region="all")])
    show(both.groupby("region", as_index=False).mean(numeric_only=True))


def scale(sites=10_000, species=1000):
    """One chain of a hundred rounds, of which the default run has 5,600."""
    plots, traits = bd.datasets.virtual_community(sites, species)
    plots = plots.assign(**{f"noise{k}": plots["bio1"].sample(frac=1).values for k in range(4)})
    model = bd.Community(bd.BART("present ~ ."), traits=traits)
    fit = partial(model.fit, plots, species=traits.index, chains=1, tune=0, draws=2, **QUIET)
    fit(thin=1)
    (_, overhead), (_, seconds) = timed(partial(fit, thin=1)), timed(partial(fit, thin=51))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    show([{"set-up": overhead, "seconds a round": (seconds - overhead) / 100, "peak GB": peak}])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(accuracy, records, hmsc, scale)
