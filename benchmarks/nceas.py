"""Accuracy and time on presence-only records: the default BART against the usual methods.

    BAYESDM_DATA=folder RSCRIPT=path python benchmarks/nceas.py [--cache folder] [--methods ...]

maxnet is skipped where R lacks it.
"""

import argparse
import subprocess
import warnings
from pathlib import Path

import pandas as pd
from nceas_data import CATEGORICAL, all_species
from peers import run_r, timed

import bayesdm as bd
from bayesdm.posterior.fit import Fit
from bayesdm.support.files import atomic_path
from bayesdm.validate.held_out import predict_held_out

EVERYTHING = "presence ~ ."
MAXNET = """
suppressMessages({library(maxnet); library(glmnet)})
seconds <- cpu({
  model <- suppressWarnings(maxnet(training$presence, training[names(sites)]))
  predicted <- predict(model, sites, type = "cloglog")
})
result <- list(predicted = as.vector(predicted), seconds = seconds)
"""


def ours(model):
    def predict(training, sites):
        return predict_held_out(Fit(model.refit(training, 0)), sites).mean

    return lambda species, training: timed(lambda: predict(training, species.survey))


def maxnet(species, training):
    def for_r(table):
        labels = CATEGORICAL.intersection(table)
        return table.assign(**{name: "level" + table[name].astype(str) for name in labels})

    sites, training = species.survey[species.predictors], training.drop(columns=["x", "y"])
    result = run_r(MAXNET, training=for_r(training), sites=for_r(sites))
    return result["predicted"], result["seconds"]


# Under each background, the first is the yardstick.
METHODS = {
    "target group": {
        "maxnet": maxnet,
        "MaxEnt": ours(bd.MaxEnt(EVERYTHING)),
        "BART": ours(bd.BART(EVERYTHING)),
        "BART with a field": ours(bd.BART(f"{EVERYTHING} + field(x, y)")),
    },
    "random": {
        "RandomForest": ours(bd.RandomForest(EVERYTHING)),
        "MaxEnt": ours(bd.MaxEnt(EVERYTHING)),
        "BART": ours(bd.BART(EVERYTHING)),
    },
}


def scores(background, name, cache):
    """A row for each species."""
    path = cache and cache / f"{background}, {name}.csv"
    if path and path.exists():
        return pd.read_csv(path)
    rows = []
    for species in all_species():
        predicted, seconds = METHODS[background][name](species, species.training(background))
        rows.append(species.scores(pd.Series(predicted).to_numpy()) | {"seconds": seconds})
    if path:
        with atomic_path(path) as temporary:
            pd.DataFrame(rows).to_csv(temporary, index=False)
    return pd.DataFrame(rows)


def summary(own, yardstick):
    """Means over species, and their gain on the yardstick with its paired standard error."""
    gain = own["auc"] - yardstick["auc"]
    return {
        "auc": own["auc"].mean(),
        "gain": gain.mean(),
        "se": gain.sem(),
        **own.groupby("region")["auc"].mean(),
        "correlation": own["correlation"].mean(),
        "seconds": own["seconds"].mean(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, help="a folder of scores, to resume from")
    parser.add_argument("--methods", nargs="+", help="by default all")
    arguments = parser.parse_args()
    if arguments.cache:
        arguments.cache.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", UserWarning)
    for background, methods in METHODS.items():
        results = {}
        for name in (name for name in methods if name in (arguments.methods or methods)):
            try:
                results[name] = scores(background, name, arguments.cache)
            except (SystemExit, subprocess.CalledProcessError) as error:
                print(f"{name} is skipped: {error}")
        if results:
            yardstick = next(iter(results.values()))
            table = pd.DataFrame({name: summary(own, yardstick) for name, own in results.items()})
            print(f"Background: {background}\n{table.T.round(4).to_string()}\n", flush=True)


if __name__ == "__main__":
    main()
