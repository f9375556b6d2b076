from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from calibration import all_choices, draw_forest, open_rules, ranks, uniformity
from scipy import stats
from scipy.special import softmax

from bayesdm.families import family_named
from bayesdm.families.links import LINKS
from bayesdm.families.point_process import PointProcess
from bayesdm.forest.traversal import traverse
from bayesdm.samplers.backfit.chain import ForestPrior, TreeChain, forest_from_prior
from bayesdm.samplers.backfit.cuts import MISSING, code_predictors
from bayesdm.samplers.backfit.learned_prior import (
    LARGEST_LEAF_SD,
    LEAF_SD_SHAPE,
    LEAST_CONCENTRATION,
)
from bayesdm.samplers.backfit.snapshots import CUT, FEATURE, LEFT_CHILD, MISSING_SIDE
from bayesdm.samplers.likelihood import Likelihood

# One combination of the number and the category is absent, so some trees have an empty leaf.
TINY_X = np.array([[0, 0, 0, 1, 1, 1, 2, 2, 2, 2], [0, 1, 2, 0, 1, 2, 0, 1, 1, 0]], float)
TINY = code_predictors(TINY_X, np.array([0, 3]))
GAPPY_X = np.array([[0, 0, np.nan, 1, 1, 1, 2, np.nan, 2, 2], [0, 1, 1, 0, np.nan, 1, 0, 1, 1, 0]])
GAPPY = code_predictors(GAPPY_X, np.array([0, 2]))
ONE_TREE = ForestPrior(trees=1, alpha=0.9, beta=1.2, center=0.2, leaf_sd=0.8)
OFFSET = np.linspace(-0.4, 0.3, 10)

MEASURED = np.array([-1.2, 0.3, -0.8, 0.1, 1.4, -0.2, 0.9, 2.0, 1.6, 0.7])
SEEN = np.array([0.0, 1, 0, 0, 1, 0, 1, 1, 1, 1])
COUNTS = np.array([0.0, 1, 0, 2, 4, 0, 3, 6, 2, 1])
TRIALS = np.array([1.0, 3, 2, 5, 4, 1, 6, 6, 2, 3])
WEIGHTS = np.array([0.5, 2, 0, 1, 0.3, 1.5, 1, 0, 0.7, 3])
SWITCHES = np.sign(WEIGHTS)
AREAS = np.array([1, 0, 2, np.nan, np.nan, 0.5, 0, 0.3, np.nan, 0])


def likelihood(name, y, **given):
    return Likelihood(family_named(*name.split()), y, **given)


WITH_KERNELS = {
    "no data": likelihood("gaussian", MEASURED, parameters=np.inf),
    "gaussian": likelihood("gaussian", MEASURED, parameters=0.6),
    "an sd for each row": likelihood("gaussian", MEASURED, weights=WEIGHTS, parameters=TRIALS / 3),
    "probit": likelihood("bernoulli probit", SEEN, weights=SWITCHES),
    "logit": likelihood("bernoulli logit", SEEN),
    "weighted logit": likelihood("bernoulli logit", 1 - SEEN, weights=WEIGHTS),
    "cloglog": likelihood("bernoulli cloglog", SEEN, weights=SWITCHES),
    "binomial": likelihood("binomial", COUNTS, size=TRIALS),
    "poisson": likelihood("poisson", COUNTS, weights=WEIGHTS),
    "large counts": likelihood(
        "poisson", np.round(np.exp(OFFSET + 0.2 + MEASURED / 8), 1), weights=SWITCHES * 20
    ),
    "negative binomial": likelihood("negative_binomial", COUNTS, weights=WEIGHTS, parameters=4.0),
    "clumped counts": likelihood("negative_binomial", COUNTS, parameters=0.7),
    "gamma": likelihood("gamma", np.exp(MEASURED), weights=WEIGHTS, parameters=1.7),
    "truncated poisson": likelihood("truncated_poisson", TRIALS, weights=SWITCHES),
    "truncated": likelihood("truncated_negative_binomial", TRIALS, parameters=5.0),
    "truncated and clumped": likelihood(
        "truncated_negative_binomial", TRIALS, weights=SWITCHES, parameters=0.7
    ),
    "records and a survey": Likelihood(PointProcess(LINKS["cloglog"]), SEEN, AREAS),
    "weighted cells with records": Likelihood(
        PointProcess(LINKS["cloglog"], one_per_cell=True),
        SEEN,
        AREAS + 0.5,
        np.linspace(0.3, 1.6, len(SEEN)),
    ),
}


def every_tree(coded, rows, choices, depth=0):
    """(description, prior probability, rows of each leaf) of every tree with no empty leaf."""
    rules = open_rules(coded, choices)
    split = ONE_TREE.alpha * (1 + depth) ** -ONE_TREE.beta * bool(rules)
    trees = [((), 1 - split, [tuple(rows)])] if len(rows) else []
    for j, options in rules.items() if len(rows) > 1 else ():
        for codes_right, *sides in options:
            right = np.isin(coded.codes[j, rows], codes_right)
            lefts, rights = (
                every_tree(coded, part, [*choices[:j], side, *choices[j + 1 :]], depth + 1)
                for part, side in zip((rows[~right], rows[right]), sides, strict=True)
            )
            levels = sum(1 << code for code in codes_right if code != MISSING)
            rule = levels if coded.level_count[j] else codes_right[0] - 1
            chance = split / len(rules) / len(options)
            trees += [
                ((j, rule, MISSING in codes_right, a, b), chance * p * q, first + second)
                for a, p, first in lefts
                for b, q, second in rights
            ]
    return trees


@cache
def tiny_trees(has_gaps):
    coded = GAPPY if has_gaps else TINY
    return every_tree(coded, np.arange(10), all_choices(coded))


def describe(snapshot, coded):
    shape = snapshot.shape.T.tolist()
    masks = iter(snapshot.right_levels[:, 0].tolist())
    rules = [
        next(masks) if n[FEATURE] >= 0 and coded.level_count[n[FEATURE]] else n[CUT] for n in shape
    ]

    def below(i):
        left, node = i + shape[i][LEFT_CHILD], shape[i]
        if left == i:
            return ()
        return node[FEATURE], rules[i], bool(node[MISSING_SIDE]), below(left), below(left + 1)

    return below(0)


def enumerate_posterior(given, has_gaps=False):
    """The chance of each tree, and the mean and sd at each row, by quadrature over each leaf."""
    grid = ONE_TREE.center + ONE_TREE.leaf_sd * np.linspace(-7, 7, 1401)[:, None]
    prior = stats.norm.pdf(grid[:, 0], ONE_TREE.center, ONE_TREE.leaf_sd)
    rows = np.zeros((len(grid), 10))
    if np.all(given.parameters != np.inf):
        rows = given.family.log_density(grid + OFFSET, given.y, given.parameters, given.size)
    rows = rows * (1 if given.weights is None else given.weights)

    @cache
    def moments(leaf):
        return prior / prior.sum() * np.exp(rows[:, leaf].sum(axis=1)) @ grid ** np.arange(3)

    chances, sums = {}, np.zeros((10, 3))
    for name, chance, leaves in tiny_trees(has_gaps):
        chances[name] = chance * np.prod([moments(leaf)[0] for leaf in leaves])
        for leaf in leaves:
            sums[list(leaf)] += chances[name] * moments(leaf) / moments(leaf)[0]
    total, mean, square = (sums / sums[0, 0]).T
    assert total == pytest.approx(1)
    return {name: c / sums[0, 0] for name, c in chances.items()}, mean, np.sqrt(square - mean**2)


def sample(given, coded, draws, thin):
    chain = TreeChain(coded, ONE_TREE, given, np.random.default_rng(0))
    chain.run(100, OFFSET)
    seen, values = Counter(), []
    for _ in range(draws):
        chain.run(thin)
        seen[describe(chain.snapshot(), coded)] += 1
        values.append(chain.values())
    return seen, np.array(values)


def assert_spread(values, mean, sd):
    """Within the error of ten batches, since a rare tree can carry much of a row's variance."""
    ratios = np.square((values - mean) / sd).reshape(10, -1, len(mean)).mean(axis=1)
    assert (np.abs(ratios.mean(axis=0) - 1) < 5 * stats.sem(ratios)).all()
    assert ratios.mean() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize(
    ("case", "has_gaps"),
    [*((case, False) for case in WITH_KERNELS), ("gaussian", True), ("poisson", True)],
)
def test_trees_and_values_match_enumeration(case, has_gaps):
    given, draws = WITH_KERNELS[case], 2000
    chances, mean, sd = enumerate_posterior(given, has_gaps)
    seen, values = sample(given, GAPPY if has_gaps else TINY, draws, thin=120)

    assert set(seen) <= set(chances)
    common = [name for name in chances if chances[name] * draws > 10]
    observed, expected = [seen[name] for name in common], [chances[name] * draws for name in common]
    assert len(common) > 10
    test = stats.chisquare([*observed, draws - sum(observed)], [*expected, draws - sum(expected)])
    assert test.pvalue > 0.0005
    np.testing.assert_array_less(np.abs(values.mean(axis=0) - mean), 4 * sd / np.sqrt(draws))
    assert_spread(values, mean, sd)


def test_the_corrected_route_matches_enumeration():
    given = likelihood("bernoulli cloglog", SEEN, weights=WEIGHTS)
    _, mean, sd = enumerate_posterior(given)
    _, values = sample(given, TINY, draws=3000, thin=3)
    np.testing.assert_allclose(values.mean(axis=0), mean, atol=0.07)
    assert_spread(values, mean, sd)


@pytest.mark.parametrize("case", ["gaussian", "poisson"])
def test_simulation_based_calibration(case):
    for name, found in ranks(case, replicates=120, thin=30).items():
        assert uniformity(found) > 0.001, name


@pytest.mark.parametrize(
    "given",
    [
        likelihood("gaussian", np.repeat([-0.4, 0.5], 20), parameters=1.0),
        likelihood("poisson", np.repeat([1.0, 3.0], 20)),
    ],
    ids=["added", "multiplied"],
)
def test_the_learned_scale_matches_integration(given):
    """Every tree splits the one binary predictor, so each side's sum is Normal(0, forest_sd)."""
    trees, mean_sd, side = 50, 0.8, np.repeat([0, 1], 20)
    prior = ForestPrior(trees, 1 - 1e-9, 2, 0, mean_sd / trees**0.5, learns_leaf_sd=True)
    chain = TreeChain(
        code_predictors(side[None] * 1.0, np.zeros(1, int)), prior, given, np.random.default_rng(0)
    )
    chain.run(200)
    draws = []
    for _ in range(4000):
        chain.run(20)
        draws.append([chain.parameters()["forest_sd"], chain.values()[-1]])

    levels = np.linspace(-1.6, 1.8, 61)
    pairs = np.stack(np.meshgrid(levels, levels), axis=-1).reshape(-1, 2)
    fit = np.array([given.log_density(pair[side]) for pair in pairs])
    sds = (np.arange(100) + 0.5) / 100 * LARGEST_LEAF_SD * mean_sd
    shared = (2 * mean_sd) ** 2
    density = np.array(
        [stats.multivariate_normal([0, 0], shared + sd**2 * np.eye(2)).logpdf(pairs) for sd in sds]
    )
    density += fit + stats.gamma(LEAF_SD_SHAPE, scale=mean_sd / LEAF_SD_SHAPE).logpdf(sds)[:, None]
    chance = softmax(density)
    expected = [chance.sum(axis=1) @ sds, chance.sum(axis=0) @ pairs[:, 1]]
    np.testing.assert_allclose(np.mean(draws, axis=0), expected, atol=0.025)


def chain_without_data(coded, prior, rng):
    return TreeChain(
        coded, prior, likelihood("gaussian", np.zeros(coded.rows), parameters=np.inf), rng
    )


@pytest.mark.parametrize("learned", [False, True])
def test_a_chain_without_data_and_direct_draws_both_give_the_prior(learned):
    rng = np.random.default_rng(1)
    x = rng.random((3, 300))
    coded = code_predictors(x, np.zeros(3, int), max_cuts=3)
    prior = ForestPrior(8, 0.95, 2, center=3, leaf_sd=0.1, sparse=learned, learns_leaf_sd=learned)
    chain, sampled, direct, apart = chain_without_data(coded, prior, rng), [], [], []
    for _ in range(400):
        chain.run(100)
        sampled.append([*chain.values()[:2], len(chain.snapshot().value)])
        forest = forest_from_prior(coded, prior, rng)
        direct.append([*traverse(forest, x[:, :2].copy())[:, 0, 0], len(forest.feature)])
        values, _, splits = draw_forest(coded, prior, rng)
        apart.append([*values[:2], prior.trees + 2 * splits])
    # The first row, the difference between two rows, and the number of nodes.
    summaries = np.array([sampled, direct, apart]) @ [[1, 1, 0], [0, -1, 0], [0, 0, 1]]
    for found in summaries[:2]:
        assert stats.ks_2samp(found, summaries[2], method="asymp").pvalue.min() > 0.001


def test_the_shares_of_the_predictors_keep_their_prior_without_data():
    """With one split at most in a tree, the share on one predictor is beta-binomial."""
    rng = np.random.default_rng(3)
    coded = code_predictors(rng.random((3, 50)), np.zeros(3, int), max_cuts=5)
    prior = replace(ONE_TREE, trees=2, alpha=0.999, beta=30, sparse=True)
    chain, same = chain_without_data(coded, prior, rng), []
    for _ in range(3000):
        chain.run(60)
        features = chain.snapshot().shape[FEATURE]
        same.append(len(set(features[features >= 0])) == 1)
    share = rng.beta(0.5, 1, 200_000)
    each = share / (1 - share)
    each = each[each >= LEAST_CONCENTRATION]
    assert np.mean(same) == pytest.approx(np.mean((each + 1) / (3 * each + 1)), abs=0.035)
