"""Whether the default path, from a user's files to what they would publish, recovers the truth.

    python benchmarks/recovery.py [scenario ...] [--sizes usual] [--replicates 8] [--paths study]

A scenario is a file in `scenarios`, which is run in an empty folder and has:

SIZES
    The amount of data that is sparse, usual and dense.
simulate(size, rng)
    Writes the user's files, and returns a `published.Truth`.
analyse(seed)
    Reads and fits them in Python, and returns a `published.InPython`.
STUDY
    A study file that does the same, with a model called `main`; or None if no study can.
RESULTS
    By name, the functions of `published` that set an estimate beside its truth.
"""

import argparse
import contextlib
import importlib
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from published import InStudy

SCENARIOS = sorted(file.stem for file in Path(__file__).with_name("scenarios").glob("*.py"))
SIZES, PATHS = ("sparse", "usual", "dense"), ("python", "study")
NOMINAL = 0.9


def replicate(name, size, seed, path="python"):
    """A row for each published number: its `result`, `truth`, `mean`, `lower` and `upper`."""
    scenario = importlib.import_module(f"scenarios.{name}")
    if path == "study" and scenario.STUDY is None:
        return pd.DataFrame()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        rng = np.random.default_rng([seed, SIZES.index(size)])
        truth = scenario.simulate(scenario.SIZES[size], rng)
        published = InStudy(scenario.STUDY, seed) if path == "study" else scenario.analyse(seed)
        results = {result: pair(published, truth) for result, pair in scenario.RESULTS.items()}
    if "curve" in results:
        results["mid-curve"] = results["curve"].query("is_middle")
    numbers = pd.concat(results, names=["result"])[["truth", "mean", "lower", "upper"]]
    if numbers.isna().any(axis=None):
        raise ValueError(f"{name} left some of its numbers blank, at size {size} and seed {seed}.")
    return numbers.reset_index("result").assign(scenario=name, size=size, path=path, seed=seed)


def summarise(numbers):
    """Bias and root mean squared error as percentages of the mean truth, and percent coverage.

    The numbers of one fit err together, so standard errors come from the spread between replicates.
    That of a coverage is at least the binomial one, as a few replicates may all cover by chance.
    """
    error = numbers["mean"] - numbers["truth"]
    covered = numbers["truth"].between(numbers["lower"], numbers["upper"])
    numbers = numbers.assign(error=error, square=error**2, covered=covered)
    keys = ["scenario", "result", "size", "path"]
    fits = numbers.groupby([*keys, "seed"], sort=False).mean()
    fits["bias"] = fits["error"] / fits["truth"]
    fits["rmse"] = np.sqrt(fits["square"]) / fits["truth"]
    cases = fits.groupby(keys, sort=False)
    binomial = np.sqrt(NOMINAL * (1 - NOMINAL) / numbers.groupby(keys, sort=False).size())
    shares = {
        "bias": cases["bias"].mean(),
        "bias_se": cases["bias"].sem(),
        "rmse": cases["rmse"].mean(),
        "coverage": cases["covered"].mean(),
        "coverage_se": np.maximum(cases["covered"].sem(), binomial),
    }
    return (100 * pd.DataFrame(shares)).assign(replicates=cases.size())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenarios", nargs="*", choices=SCENARIOS)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    parser.add_argument("--paths", nargs="+", choices=PATHS, default=["python"])
    parser.add_argument("--replicates", type=int, default=8)
    parser.add_argument("--first-seed", type=int, default=100, help="Tune on seeds below 100.")
    parser.add_argument("--save", type=Path, help="A folder for every number, as CSV files.")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    seeds = range(options.first_seed, options.first_seed + options.replicates)
    for name in options.scenarios or SCENARIOS:
        numbers = pd.concat(
            replicate(name, size, seed, path)
            for size in options.sizes
            for path in options.paths
            for seed in seeds
        )
        if numbers.empty:
            continue
        if options.save:
            options.save.mkdir(parents=True, exist_ok=True)
            numbers.to_csv(options.save / f"{name}.csv", index=False)
        print(summarise(numbers).reset_index().round(1).to_string(index=False), "\n", flush=True)


if __name__ == "__main__":
    main()
