import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bayesdm.families import family_named
from bayesdm.families.family import Family
from bayesdm.samplers.likelihood import Likelihood

LINKS = ("logit", "probit", "cloglog")
FAMILIES = [family_named(name, link) for name in ("bernoulli", "binomial") for link in LINKS]
FAMILIES += map(family_named, ("gaussian", "poisson", "negative_binomial", "gamma"))


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: f"{family}-{family.link}")
@given(seed=st.integers(0, 1000), parameters=st.floats(0.3, 30))
def test_written_out_formulas_equal_scipy_and_finite_differences(family, seed, parameters):
    rng = np.random.default_rng(seed)
    eta, size = rng.uniform(-3, 1.5, 20), rng.integers(1, 9, 20)
    mean = family.mean(eta)
    y = family.simulate(mean, parameters, size, rng).astype(float)
    given = (eta, y, parameters, size)
    np.testing.assert_allclose(family.link(mean), eta, atol=1e-4)
    np.testing.assert_allclose(
        family.log_density(*given), Family.log_density(family, *given), atol=1e-4
    )
    np.testing.assert_allclose(
        family.derivatives(*given), Family.derivatives(family, *given), rtol=1e-3, atol=1e-4
    )
    np.testing.assert_allclose(
        family.variance(mean, parameters, size),
        Family.variance(family, mean, parameters, size),
        1e-3,
    )


@pytest.mark.parametrize("link", LINKS)
def test_a_binary_likelihood_is_finite_far_into_its_tails(link):
    family, eta = family_named("bernoulli", link), np.array([-60.0, 60.0, -60.0, 60.0])
    y = np.array([1, 0, 0, 1])
    assert np.isfinite([family.log_density(eta, y), *family.derivatives(eta, y)]).all()
    assert (family.log_density(eta, y)[:2] <= -59).all()


@pytest.mark.parametrize("name", ["truncated_poisson", "truncated_negative_binomial"])
@given(eta=st.floats(-6, 2), alpha=st.floats(0.5, 30))
def test_a_truncated_count_agrees_with_sums_over_its_values(name, eta, alpha):
    family, y, mean = family_named(name), np.arange(1.0, 800), np.exp([eta])
    uncut = family.uncut(family.link).distribution(mean, alpha).pmf(y)
    chances = uncut / uncut.sum()
    given = (np.full(5, eta), y[:5], alpha)
    np.testing.assert_allclose(np.exp(family.log_density(*given)), chances[:5], 1e-6)
    np.testing.assert_allclose(
        family.derivatives(*given), Family.derivatives(family, *given), rtol=1e-3, atol=1e-4
    )
    average = chances @ y
    assert family.expected(mean, alpha) == pytest.approx(average)
    assert family.variance(mean, alpha) == pytest.approx(chances @ (y - average) ** 2, 1e-5)
    distribution, below = family.distribution(mean, alpha), chances.cumsum()
    np.testing.assert_allclose(distribution.cdf(y[:5]), below[:5], 1e-6)
    assert distribution.ppf(0.7) == y[np.searchsorted(below, 0.7)]


@pytest.mark.parametrize("name", ["gamma", "negative_binomial", "truncated_negative_binomial"])
@pytest.mark.parametrize("largest", [5, 5000])
def test_the_short_form_of_a_dispersions_density_differs_by_a_constant(name, largest):
    rng, family = np.random.default_rng(0), family_named(name)
    given = rng.normal(size=30), rng.integers(1, largest, 30) * 1.0, None, rng.random(30)
    short, plain = family.parameter_density(*given), Family.parameter_density(family, *given)
    assert short(7.0) - short(0.4) == pytest.approx(plain(7.0) - plain(0.4))


def test_the_dispersion_is_drawn_from_its_posterior():
    rng = np.random.default_rng(0)
    y, weights = rng.normal(0, 2, 8), np.array([0.0, 1, 2, 1, 1, 3, 1, 1])
    likelihood = Likelihood.with_defaults(family_named("gaussian"), y, weights=weights)
    draws = []
    for _ in range(3000):
        likelihood.draw_parameters(np.zeros(8), rng)
        draws.append(likelihood.parameters)
    grid = np.linspace(0.01, 30, 6000)
    copies = np.repeat(y, weights.astype(int))[:, None]
    density = stats.norm.pdf(copies, 0, grid).prod(axis=0) * stats.t.pdf(grid / y.std(ddof=1), 3)
    assert np.mean(draws) == pytest.approx(np.average(grid, weights=density), rel=0.02)


@pytest.mark.parametrize("name", ["poisson", "negative_binomial", "binomial"])
@pytest.mark.parametrize("largest", [5, 5000])
def test_counts_that_are_looked_up_have_scipys_density(name, largest):
    rng, family = np.random.default_rng(0), family_named(name)
    eta, y = rng.normal(size=50), rng.integers(0, largest, 50).astype(float)
    expected = family.distribution(family.mean(eta), 2.5, y + 3).logpmf(y)
    np.testing.assert_allclose(family.log_density(eta, y, 2.5, y + 3), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "prior",
    [stats.norm([1, -2], 0.5), stats.gamma(3, 1), stats.beta(2, 5, 1, 3), stats.weibull_max(2)],
    ids=["vector", "above", "between", "below"],
)
def test_without_data_a_parameter_follows_its_prior_on_any_support(prior):
    class Ignoring(Family):
        name, links, parameters = "ignoring", ("log",), {"idle": prior}

        def distribution(self, mean, parameters=None, size=None):
            return stats.expon(scale=mean)

        def log_density(self, eta, y, parameters=None, size=None):
            return 0 * y

    rng, draws = np.random.default_rng(0), []
    likelihood = Likelihood.with_defaults(Ignoring(FAMILIES[-1].link), np.ones(1))
    for _ in range(1200):
        likelihood.draw_parameters(np.zeros(1), rng)
        draws.append(likelihood.drawn["idle"])
    np.testing.assert_allclose((np.mean(draws, axis=0) - prior.mean()) / prior.std(), 0, atol=0.12)
    np.testing.assert_allclose(np.std(draws, axis=0), prior.std(), rtol=0.12)
