"""Known functions of a few predictors among many, and responses of each family drawn from them.

BART's defaults were chosen on seeds below 100. The benchmarks report on seeds from 100 up.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesdm.families import family_named

FIRST_SEED = 100
TRIALS, NOISE_SD, DISPERSION = 10, 0.7, 2.0
# The settings of BART, by a short name.
LIKELIHOODS = {
    "gaussian": {"family": "gaussian"},
    "probit": {"family": "bernoulli", "link": "probit"},
    "logit": {"family": "bernoulli", "link": "logit"},
    "cloglog": {"family": "bernoulli", "link": "cloglog"},
    "binomial": {"family": "binomial", "trials": "trials"},
    "poisson": {"family": "poisson"},
    "negative_binomial": {"family": "negative_binomial"},
    "gamma": {"family": "gamma"},
}
# The true parameters of the other families.
PARAMETERS = {
    "tweedie": {"phi": 2.0, "power": 1.5},
    "lognormal": {"sigma": NOISE_SD},
    "generalised_gamma": {"sigma": NOISE_SD, "Q": -0.4},
    "student_t": {"sigma": NOISE_SD, "nu": 4.0},
    "beta": {"precision": 8.0},
    "ordered_beta": {"precision": 8.0, "cutpoints": [-1.5, 2.5]},
    "ordinal": {"cutpoints": [0.5, 1.0, 1.6]},
    "zero_inflated_poisson": {"zero_inflation": 0.3},
    "zero_inflated_negative_binomial": {"zero_inflation": 0.3, "alpha": DISPERSION},
}
LIKELIHOODS |= {name: {"family": name} for name in PARAMETERS}
_SHAPES = (
    lambda x, at: np.exp(-((x - at) ** 2) / 1.5),
    lambda x, at: np.tanh(2 * (x - at)),
    lambda x, at: x,
    lambda x, at: np.sin(1.5 * x + at),
    lambda x, at: 1.0 * (x > at),
)


def standardised(values):
    return (values - values.mean()) / values.std()


def simulate(likelihood, rows, predictors, used, seed):
    """A table of `y` and `x0`, `x1`, ..., and the true mean of each row.

    The linear predictor has an sd of 1 on the probit's scale. It is a sum of humps, ramps, lines,
    waves and steps, with one interaction. For odd seeds the predictors are correlated.
    """
    rng, settings = np.random.default_rng(seed), LIKELIHOODS[likelihood]
    x = standardised(rng.normal(size=(predictors, rows)) + 0.6 * (seed % 2) * rng.normal(size=rows))
    parts = [
        standardised(_SHAPES[rng.integers(len(_SHAPES))](values, rng.normal(0, 0.6)))
        * rng.uniform(0.5, 1)
        * rng.choice([-1, 1])
        for values in x[:used]
    ]
    eta = standardised(sum(parts) + 1.2 * np.tanh(parts[0]) * np.tanh(parts[1]))
    family = family_named(settings["family"], settings.get("link"))
    if likelihood == "ordinal":
        family = replace(family, classes=tuple(range(5)))
    mean = family.mean({"logit": 1.7 * eta, "log": 1 + eta}.get(family.link.name, eta))
    parameters = NOISE_SD if likelihood == "gaussian" else DISPERSION
    if likelihood in PARAMETERS:
        parameters = family.packed(PARAMETERS[likelihood])
    table = pd.DataFrame(x.T).add_prefix("x")
    table["y"] = family.simulate(mean.astype(float), parameters, TRIALS, rng)
    table = table.assign(trials=TRIALS) if family.needs_size else table
    return table, family.expected(mean, parameters)


def effective_draws(draws):
    """Of (chain, draw, row): the posterior variance over the variance of the chains' means."""
    between = draws.mean(axis=1).var(axis=0, ddof=1).mean()
    return len(draws) * draws.var(axis=(0, 1)).mean() / between
