"""How often each test of `bayesdm.residuals` fires: on right models, and on its own fault.

python benchmarks/residual_checks.py [case ...] [--replicates 50]
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import bayesdm as bd

ROWS, YEARS = 400, 12
RUN = {"chains": 2, "draws": 150, "tune": 100, "cores": 1, "progressbar": False}


class Case(NamedTuple):
    model: bd.Specification
    # The test that should fire; None for a right model.
    fault: str | None = None


def survey(rng, rows=ROWS):
    """A column for each way in which a response may arise from one gradient."""
    table = pd.DataFrame({name: rng.uniform(-1, 1, rows) for name in ("rain", "noise", "x", "y")})
    table["year"] = 2000 + rng.integers(YEARS, size=rows)
    eta = 1 + 0.8 * table["rain"].to_numpy()
    # Random waves add up to a smooth Gaussian field with sd 1.
    phases = table[["x", "y"]].to_numpy() @ rng.normal(0, 3, (2, 100)) + rng.uniform(0, 7, 100)
    field = np.cos(phases).sum(axis=1) / np.sqrt(50)
    years = rng.normal(0, 0.35, YEARS)[table["year"] - 2000]
    mean, hump = np.exp(eta), 1 - 2 * table["rain"].to_numpy() ** 2
    return table.assign(
        count=rng.poisson(mean),
        clumped=rng.poisson(mean * rng.gamma(2, 1 / 2, rows)),
        inflated=rng.poisson(mean) * (rng.random(rows) > 0.2),
        patchy=rng.poisson(mean * np.exp(0.5 * field)),
        yearly=rng.poisson(mean * np.exp(years)),
        gamma=rng.gamma(2, mean / 2),
        lognormal=rng.lognormal(eta, 1.2),
        catch=rng.gamma(2, mean / 2) * (rng.random(rows) < expit(eta - 1)),
        height=rng.normal(eta + hump, 0.5),
        outlying=eta + 0.5 * rng.standard_t(3, rows),
        seen=1 * (rng.random(rows) < expit(2 * eta - 3)),
        humped=1 * (rng.random(rows) < expit(1.2 * hump)),
        seen_in_patches=1 * (rng.random(rows) < expit(eta - 1 + 1.5 * field)),
    )


def visits(rng):
    sites = survey(rng).rename_axis("site").reset_index()
    table = sites.loc[sites.index.repeat(3)].reset_index(drop=True)
    return table.assign(found=table["seen"] * (rng.random(len(table)) < 0.5))


def records(rng):
    cells = survey(rng, 20 * ROWS)
    presences = cells.sample(ROWS // 4, weights=np.exp(1.5 * cells["rain"]), random_state=rng)
    parts = presences.assign(presence=1), survey(rng, 2 * ROWS).assign(presence=0)
    return pd.concat(parts, ignore_index=True)


def glm(response, family, terms=""):
    return bd.GLM(f"{response} ~ rain + noise{terms}", family=family)


def bart(response, family):
    return bd.BART(f"{response} ~ rain + noise", family=family, trees=50)


CASES = {
    "glm_poisson": Case(glm("count", "poisson")),
    "glm_negative_binomial": Case(glm("clumped", "negative_binomial")),
    "glm_gamma": Case(glm("gamma", "gamma")),
    "glm_presence": Case(glm("seen", "bernoulli")),
    "glm_years": Case(glm("yearly", "poisson", " + (1|year)")),
    "glm_field": Case(glm("patchy", "poisson", " + field(x, y)")),
    "bart_poisson": Case(bart("count", "poisson")),
    "bart_gaussian": Case(bart("height", "gaussian")),
    "bart_presence": Case(bart("humped", "bernoulli")),
    "hurdle": Case(bd.Hurdle(glm("catch", "bernoulli"), glm("catch", "gamma"))),
    "occupancy": Case(bd.Occupancy(glm("found", "bernoulli"), bd.Logistic("found ~ 1"))),
    "point_process": Case(glm("presence", "point_process")),
    "glm_clumped": Case(glm("clumped", "poisson"), "dispersion"),
    "bart_clumped": Case(bart("clumped", "poisson"), "dispersion"),
    "field_clumped": Case(glm("clumped", "poisson", " + field(x, y)"), "dispersion"),
    "glm_inflated": Case(glm("inflated", "poisson"), "zeros"),
    "bart_inflated": Case(bart("inflated", "poisson"), "zeros"),
    "glm_lognormal": Case(glm("lognormal", "gamma"), "tail"),
    "bart_lognormal": Case(bart("lognormal", "gamma"), "tail"),
    "glm_outlying": Case(glm("outlying", "gaussian"), "tail"),
    "glm_humped": Case(glm("humped", "bernoulli"), "curves"),
    "glm_patchy": Case(glm("patchy", "poisson"), "space"),
    "bart_patchy": Case(bart("patchy", "poisson"), "space"),
    "bart_seen_in_patches": Case(bart("seen_in_patches", "bernoulli"), "space"),
    "glm_yearly": Case(glm("yearly", "poisson"), "time"),
    "bart_yearly": Case(bart("yearly", "poisson"), "time"),
}
TABLES = {"occupancy": visits, "point_process": records}


def firing_rates(name, replicates):
    """By test: the share of the simulations in which it fires, or NaN if it does not apply."""
    fired = []
    for seed in range(replicates):
        table = TABLES.get(name, survey)(np.random.default_rng(seed))
        with warnings.catch_warnings(action="ignore"):  # The chains are short.
            fit = CASES[name].model.fit(table, random_seed=seed, **RUN)
        result = bd.residuals(fit, quiet=True, random_seed=seed, cores=1, progressbar=False)
        fired.append((result["advice"] != "").where(result["p_value"].notnull()).to_series())
    return pd.DataFrame(fired).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--replicates", type=int, default=50)
    arguments = parser.parse_args()
    for name in arguments.cases:
        rates = firing_rates(name, arguments.replicates).dropna()
        shown = "  ".join(f"{test} {rate:.0%}" for test, rate in rates.items())
        print(f"{name:22} {CASES[name].fault or 'right':11} {shown}", flush=True)
