import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import brentq
from scipy.special import logsumexp

from bayesdm.families import family_named
from bayesdm.families.family import Family
from bayesdm.families.poisson import Poisson
from bayesdm.families.priors import NoisePrior
from bayesdm.forest.traversal import traverse
from bayesdm.samplers.backfit.chain import ForestPrior, TreeChain
from bayesdm.samplers.backfit.cuts import code_predictors
from bayesdm.samplers.backfit.leaves import poisson_marginal
from bayesdm.samplers.backfit.snapshots import to_forest
from bayesdm.samplers.likelihood import Likelihood

GAUSSIAN, POISSON = family_named("gaussian"), family_named("poisson")


class PoissonWithoutKernel(Poisson):
    form = Family.form


def draws_of(chain, count, thin=1):
    found = []
    for _ in range(count):
        chain.run(thin)
        found.append(chain.values())
    return np.array(found)


def leaf_density(count, expected, prior):
    """A grid, and the log of the likelihood times the prior on it."""
    mode = brentq(lambda v: count - expected * math.exp(v) - prior * v, -60, 60)
    reach = 40 / math.sqrt(expected * math.exp(mode) + prior)
    grid = mode + np.linspace(-2 * reach, min(reach, 60), 40_001)
    return grid, count * grid - expected * np.exp(grid) - prior * grid**2 / 2


@given(count=st.floats(-3, 7), ratio=st.floats(-3, 3), prior=st.floats(-1, 3))
def test_the_evidence_of_a_multiplying_leaf_equals_its_integral(count, ratio, prior):
    sums = 10**count, 10 ** (count + ratio), 10**prior
    grid, density = leaf_density(*sums)
    fit, penalty = poisson_marginal(*sums)
    exact = logsumexp(density) + math.log((grid[1] - grid[0]) / math.sqrt(2 * math.pi))
    assert fit / 2 - math.log(penalty) / 2 == pytest.approx(exact, abs=1.5e-4, rel=0)


@pytest.mark.parametrize(("count", "exposure"), [(0, 30), (1, 0.01), (3, 2), (1e6, 1e3)])
def test_a_multiplying_leaf_is_drawn_exactly(count, exposure):
    coded = code_predictors(np.ones((1, 1)), np.zeros(1, int))
    likelihood = Likelihood(POISSON, np.array([count], float))
    chain = TreeChain(coded, ForestPrior(1, 0.9, 2, 0, 2), likelihood, np.random.default_rng(0))
    chain.run(1, np.log([exposure]))
    grid, density = leaf_density(count, exposure, 1 / 4)
    below = np.exp(density - logsumexp(density)).cumsum()
    test = stats.kstest(draws_of(chain, 5000)[:, 0], lambda value: np.interp(value, grid, below))
    assert test.pvalue > 0.001


@pytest.mark.parametrize("family", [GAUSSIAN, POISSON, PoissonWithoutKernel(POISSON.link)], ids=str)
@pytest.mark.parametrize("rows", [1, 257, 17_000])
def test_stored_trees_reproduce_the_sampled_values(family, rows):
    rng = np.random.default_rng(rows)
    x = np.array(
        [rng.random(rows), *rng.integers([[2], [4], [200]], size=(3, rows)), np.ones(rows)]
    )
    truth = np.sin(9 * x[0]) + x[1] * (x[2] == 2) + x[3] % 2
    x[0, 1::9] = x[2, 2::5] = x[4, 3::4] = np.nan
    coded = code_predictors(x, np.array([0, 0, 4, 200, 0]))
    if family is GAUSSIAN:
        center, y = 1e6, 1e6 + truth + rng.normal(0, 0.1, rows)
        likelihood = Likelihood(family, y, parameters=1.0, priors={"sigma": NoisePrior(3, 0.3)})
    else:
        center, likelihood = 1.0, Likelihood(family, rng.poisson(np.exp(truth)) * 1.0)
    prior = ForestPrior(10, 0.95, 1, center, 0.3, sparse=True, learns_leaf_sd=rows != 257)
    chain = TreeChain(coded, prior, likelihood, rng)
    chain.run(120)
    chain.shift(0.3)
    stored = traverse(to_forest([chain.snapshot()], coded), x)[:, 0, 0]
    np.testing.assert_allclose(stored, chain.values(), rtol=0, atol=2e-4)


def test_huge_counts_beside_tiny_exposures_keep_each_level_right():
    """The levels' totals span ten orders of magnitude, and each has a known posterior."""
    rng = np.random.default_rng(0)
    level = np.arange(600) % 6
    exposure = 10.0 ** np.array([-3.5, 6.5, 0, 6, -1, 3])[level]
    rate = np.array([3000, 1, 3, 0.2, 20, 1])[level]
    y = rng.poisson(exposure * rate) * 1.0
    coded = code_predictors(level[None] * 1.0, np.zeros(1, int))
    chain = TreeChain(coded, ForestPrior(200, 0.95, 2, 0, 1.0), Likelihood(POISSON, y), rng)
    chain.run(300, np.log(exposure))
    draws, counts = draws_of(chain, 600, thin=2)[:, :6], np.bincount(level, y)
    errors = (draws - np.log(counts / np.bincount(level, exposure))) * np.sqrt(counts)
    np.testing.assert_allclose(errors.mean(axis=0), 0, atol=0.35)
    np.testing.assert_allclose(errors.std(axis=0), 1, atol=0.15)


@pytest.mark.parametrize("link", ["probit", "logit", "cloglog"])
def test_a_chain_follows_its_likelihood_when_that_changes(link):
    coded = code_predictors(np.ones((1, 2000)), np.zeros(1, int))
    family, y = family_named("bernoulli", link), (np.arange(2000) % 10 < 2) * 1.0
    likelihood = Likelihood(family, y)
    chain = TreeChain(coded, ForestPrior(4, 0.9, 2, 0, 1), likelihood, np.random.default_rng(0))

    def chance():
        return family.mean(draws_of(chain, 200)[50:]).mean()

    assert chance() == pytest.approx(0.2, abs=0.01)
    y[:] = 1 - y
    assert chance() == pytest.approx(0.8, abs=0.01)
    likelihood.weights = (np.arange(2000) % 10 < 4) * 1.0
    assert chance() == pytest.approx(0.5, abs=0.01)
    likelihood.weights = np.where(y, 0.5, 3.0)
    assert chance() == pytest.approx(0.4, abs=0.01)


@pytest.mark.parametrize("learned", [False, True])
def test_shifts_drawn_from_their_prior_keep_the_forests_prior(learned):
    rng = np.random.default_rng(0)
    coded = code_predictors(rng.random((1, 50)), np.zeros(1, int))
    prior = ForestPrior(4, 0.9, 2, center=2, leaf_sd=0.5, learns_leaf_sd=learned)
    chain = TreeChain(coded, prior, Likelihood(GAUSSIAN, np.zeros(50), parameters=np.inf), rng)
    plain, shifted = [], []
    for _ in range(1500):
        chain.run(20)
        plain.append(chain.values()[0])
        chain.shift(rng.normal(*chain.shift_prior()))
        shifted.append(chain.values()[0])
    assert stats.ks_2samp(plain, shifted).pvalue > 0.001
    assert np.corrcoef(plain, shifted)[0, 1] < 0.7
