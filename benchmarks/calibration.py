"""Simulation-based calibration of backfitting, and of fields in time (Talts et al. 2018).

Parameters come from the prior and data from the parameters. If the sampler is right, each true
value has a uniform rank among the posterior draws. The tests run a short version.

python benchmarks/calibration.py [replicates] [case ...]
"""

import sys
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import stats
from scipy.spatial.distance import cdist
from scipy.special import gamma, gammainc, gammaincinv, kv

import bayesdm as bd
from bayesdm.families import family_named
from bayesdm.families.priors import InverseGamma, NoisePrior
from bayesdm.samplers.additive import layout
from bayesdm.samplers.additive.sampler import AdditiveSampler
from bayesdm.samplers.backfit.chain import ForestPrior, TreeChain
from bayesdm.samplers.backfit.cuts import MISSING, code_predictors
from bayesdm.samplers.backfit.learned_prior import (
    LARGEST_LEAF_SD,
    LEAF_SD_SHAPE,
    LEAST_CONCENTRATION,
)
from bayesdm.samplers.likelihood import Likelihood

ROWS, DRAWS = 40, 19
PRIOR = ForestPrior(trees=5, alpha=0.8, beta=1.5, center=0.4, leaf_sd=0.5)
NOISE, SHAPE = NoisePrior(df=6, scale=0.7), InverseGamma(4, 6)
# A family, and any link. The last has no kernel, and takes the Metropolis-corrected route.
CASES = (
    *("gaussian", "bernoulli probit", "bernoulli logit", "bernoulli cloglog", "binomial"),
    *("poisson", "negative_binomial", "gamma", "truncated_poisson", "truncated_negative_binomial"),
    "binomial probit",
)
# Counts under a fixed field and one that follows this process.
FIELD_CASES = ("field ar1", "field iid", "field walk")
# With this few sites, each is conditioned on all before it, so the field's prior is exact.
SITES, YEARS = 10, np.array([0, 1, 3, 4])


def rules_of(choices, is_category):
    """Each rule that splits these cuts or levels: (goes right, left choices, right choices)."""
    if not is_category:
        return [
            (range(c + 1, MISSING), choices[:i], choices[i + 1 :]) for i, c in enumerate(choices)
        ]
    subsets = [
        tuple(level for i, level in enumerate(choices) if bits >> i & 1)
        for bits in range(1, 2 ** len(choices) - 1)
    ]
    return [(right, tuple(c for c in choices if c not in right), right) for right in subsets]


def open_rules(coded, choices):
    """For each predictor that has any, the rules that `choices` leave."""
    rules = {}
    for j, own in enumerate(choices):
        gap_sides = ([], [MISSING]) if coded.has_gaps[j] else ([],)
        rules[j] = [
            ([*right, *gaps], *sides)
            for right, *sides in rules_of(own, coded.level_count[j] > 0)
            for gaps in gap_sides
        ]
    return {j: found for j, found in rules.items() if found}


def all_choices(coded):
    return [tuple(range(count)) for count in np.maximum(coded.cut_count, coded.level_count)]


def draw_leaves(coded, prior, rng, shares=None):
    """The rows of each leaf of one tree from the prior, written apart from the sampler."""
    shares = np.ones(len(coded.codes)) if shares is None else shares

    def grow(rows, choices, depth):
        if rng.random() > prior.alpha * (1 + depth) ** -prior.beta:
            return [rows]
        if not (rules := open_rules(coded, choices)):
            return [rows]
        j = rng.choice(list(rules), p=shares[list(rules)] / shares[list(rules)].sum())
        codes_right, *sides = rules[j][rng.integers(len(rules[j]))]
        right = np.isin(coded.codes[j, rows], codes_right)
        return [
            leaf
            for part, side in zip((rows[~right], rows[right]), sides, strict=True)
            for leaf in grow(part, [*choices[:j], side, *choices[j + 1 :]], depth + 1)
        ]

    return grow(np.arange(coded.rows), all_choices(coded), 0)


def draw_forest(coded, prior, rng):
    """The values at the rows, the leaves' sd and the number of splits, with no empty leaf."""
    while True:
        shares = None
        if prior.sparse:
            # Beta(0.5, 1) is the square of a uniform.
            odds = rng.uniform(np.sqrt(LEAST_CONCENTRATION / (1 + LEAST_CONCENTRATION)), 1) ** 2
            shares = rng.dirichlet(np.full(len(coded.codes), odds / (1 - odds))) + 1e-300
        leaves = [
            leaf for _ in range(prior.trees) for leaf in draw_leaves(coded, prior, rng, shares)
        ]
        if all(len(leaf) for leaf in leaves):
            break
    values, leaf_sd = np.full(coded.rows, prior.center, float), prior.leaf_sd
    if prior.learns_leaf_sd:
        values += rng.normal(0, prior.intercept_sd)
        below = rng.random() * gammainc(LEAF_SD_SHAPE, LEAF_SD_SHAPE * LARGEST_LEAF_SD)
        leaf_sd *= gammaincinv(LEAF_SD_SHAPE, below) / LEAF_SD_SHAPE
    for leaf in leaves:
        values[leaf] += rng.normal(0, leaf_sd)
    return values, leaf_sd, len(leaves) - prior.trees


def draw_parameters(family, rng):
    """A prior, and a value from it."""
    if family.name == "gaussian":
        return NOISE, NOISE.scale * np.sqrt(NOISE.df / rng.chisquare(NOISE.df))
    return (SHAPE, SHAPE.beta / rng.gamma(SHAPE.alpha)) if family.parameters else (None, None)


def ranks(case, replicates, thin, learned=True, random_seed=0):
    """The rank of each quantity's true value, from 0 to DRAWS, in each replicate."""
    rng, family = np.random.default_rng(random_seed), family_named(*case.split())
    x = np.array([rng.random(ROWS), rng.integers(2, size=ROWS), rng.integers(3, size=ROWS)])
    x[0, ::7] = np.nan
    coded = code_predictors(x, np.array([0, 0, 3]), max_cuts=6)
    prior = replace(PRIOR, sparse=learned, learns_leaf_sd=learned)
    offset, size = np.linspace(-0.5, 0.5, ROWS), np.full(ROWS, 3.0) if family.needs_size else None

    def quantities(values, leaf_sd, splits, dispersion):
        found = {"row": values[1], "gap": values[0], "mean": values.mean(), "spread": values.std()}
        found |= {"splits": splits} | ({"leaf sd": leaf_sd} if learned else {})
        found |= {"dispersion": dispersion} if dispersion else {}
        # Jitter breaks ties at random.
        return {name: value + 1e-4 * rng.random() for name, value in found.items()}

    results = []
    for _ in range(replicates):
        forest = draw_forest(coded, prior, rng)
        dispersion_prior, dispersion = draw_parameters(family, rng)
        y = family.simulate(family.mean(forest[0] + offset).astype(float), dispersion, size, rng)
        truth = quantities(*forest, dispersion)
        priors = dict.fromkeys(family.parameters, dispersion_prior)
        likelihood = Likelihood(family, y * 1.0, size, None, dispersion and 1.0, priors)
        chain = TreeChain(coded, prior, likelihood, rng, warmup=5 * thin)
        chain.run(5 * thin, offset)
        rank = dict.fromkeys(truth, 0)
        for _ in range(DRAWS):
            chain.run(thin)
            leaf_sd = chain.parameters().get("forest_sd", 0) / np.sqrt(prior.trees)
            splits = (len(chain.snapshot().value) - prior.trees) / 2
            drawn = quantities(chain.values(), leaf_sd, splits, likelihood.parameters)
            for name, value in drawn.items():
                rank[name] += value < truth[name]
        results.append(rank)
    return {name: np.array([rank[name] for rank in results]) for name in results[0]}


def draw_field(block, sites, in_time, rng):
    """The sd, the range and the (time, site) values of a field, written apart from the sampler."""
    rate = -np.log(0.05)
    sd, field_range = rng.exponential(block.highest_sd / rate), np.inf
    while field_range > block.longest_range:
        field_range = rate * rng.choice(block.lowest_ranges) / rng.exponential()
    smoothness = np.clip(rng.lognormal(0, 0.5), 0.3, 3)
    x = np.sqrt(8 * smoothness) * cdist(sites, sites).clip(1e-9) / field_range
    in_space = 2 ** (1 - smoothness) / gamma(smoothness) * x**smoothness * kv(smoothness, x)
    root = np.linalg.cholesky(np.kron(in_time, in_space + 1e-5 * np.eye(len(sites))))
    return sd, field_range, sd * (root @ rng.standard_normal(len(root))).reshape(len(in_time), -1)


def field_ranks(case, replicates, thin, random_seed=0):
    """As `ranks`. The two fields are drawn apart and then exchanged, as they are in a large fit."""
    rng, process = np.random.default_rng(random_seed), case.split()[1]
    sites = rng.uniform(0, 10, (SITES, 2))
    x, y = np.tile(sites.T, len(YEARS))
    table = pd.DataFrame({"x": x, "y": y, "year": YEARS.repeat(SITES), "n": rng.poisson(2, len(x))})
    formula = f"n ~ field() + field(time=year, process={process!r})"
    model = bd.GLM(formula, family="poisson", priors={"Intercept": bd.Prior(mu=1, sigma=0.5)})
    plan = model.plan(model.prepare(table))
    _, fixed, changing = plan.blocks
    results = []
    for _ in range(replicates):
        rho = rng.random()
        in_time = {
            "ar1": rho ** np.abs(YEARS - YEARS[:, None]),
            "iid": np.eye(len(YEARS)),
            "walk": 1 + np.minimum(YEARS, YEARS[:, None]),
        }[process]
        *own, first = draw_field(fixed, sites, np.ones((1, 1)), rng)
        *yearly, second = draw_field(changing.space, sites, in_time, rng)
        eta = (rng.normal(1, 0.5) + first + second).ravel()
        names = "field_sd", "field_range", "field_year_sd", "field_year_range"
        truth = dict(zip(names, [*own, *yearly], strict=True))
        truth |= {"field_year_rho": rho} if process == "ar1" else {}
        truth |= {"fixed": first[0, 0], "row": eta[3], "change": eta[-SITES] - eta[0]}
        likelihood = replace(plan.likelihood(), y=1.0 * rng.poisson(np.exp(eta)))
        with patch.multiple(layout, _CHEAP_OPERATIONS=0, _WORTH_WITH_TIMES=0):
            chain = AdditiveSampler(plan.blocks, likelihood, rng, warmup=10 * thin)
        rank = dict.fromkeys(truth, 0)
        for draw in range(-10, DRAWS):
            for _ in range(thin):
                chain.run()
            drawn, eta = chain.parameters(), chain.values()
            drawn |= {"fixed": (fixed.basis @ drawn["field"])[0], "row": eta[3]}
            drawn["change"] = eta[-SITES] - eta[0]
            for name in rank:
                rank[name] += draw >= 0 and drawn[name] < truth[name]
        results.append(rank)
    return {name: np.array([rank[name] for rank in results]) for name in results[0]}


def uniformity(ranks_found):
    """The p-value of a chi-squared test over ten bins."""
    return stats.chisquare(np.bincount(ranks_found * 10 // (DRAWS + 1), minlength=10)).pvalue


if __name__ == "__main__":
    replicates = int(sys.argv[1]) if sys.argv[1:] else 1000
    for case in sys.argv[2:] or (*CASES, *FIELD_CASES):
        is_field = case in FIELD_CASES
        found = field_ranks(case, replicates, 25) if is_field else ranks(case, replicates, thin=60)
        chances = ", ".join(f"{name} p={uniformity(own):.3f}" for name, own in found.items())
        print(f"{case}: {chances}", flush=True)
