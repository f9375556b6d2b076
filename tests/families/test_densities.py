"""The families with several parameters, against SciPy, series and their own simulations."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate, special, stats
from simulated import PARAMETERS

from bayesdm.families import family_named
from bayesdm.families.family import Family
from bayesdm.numeric.condensing import condensed
from bayesdm.numeric.truncated_normal import truncated_normals

each_family = pytest.mark.parametrize("name", PARAMETERS)


def family_of(name, link=None):
    family = family_named(name, link)
    family = replace(family, classes=(0, 1, 2, 3, 4), middle=2) if name == "ordinal" else family
    return family, family.packed(PARAMETERS[name])


def sample(name, rows=50, seed=0):
    (family, parameters), rng = family_of(name), np.random.default_rng(seed)
    eta = rng.uniform(-1.5, 2, rows)
    return eta, family.simulate(family.mean(eta), parameters, None, rng).astype(float)


def tweedie_by_lumps(y, mean, phi, power):
    lumps, rate = np.arange(1, 3000)[:, None], mean ** (2 - power) / (phi * (2 - power))
    size = stats.gamma(
        lumps * (2 - power) / (power - 1), 0, phi * (power - 1) * mean ** (power - 1)
    )
    terms = stats.poisson.logpmf(lumps, rate) + size.logpdf(np.where(y > 0, y, 1))
    return np.where(y > 0, special.logsumexp(terms, axis=0), -rate)


def generalised_gamma(mean, sigma, q):
    shapes = q**-2, q / sigma
    return stats.gengamma(*shapes, scale=mean / stats.gengamma.mean(*shapes))


def independent_log_density(name, eta, y):
    mean, share, given = np.exp(eta), special.expit(eta), PARAMETERS[name]
    beta = stats.beta(8 * share, 8 * (1 - share))
    match name:
        case "tweedie":
            return tweedie_by_lumps(y, mean, **given)
        case "lognormal":
            return stats.norm.logpdf(np.log(y), eta - 0.7**2 / 2, 0.7) - np.log(y)
        case "generalised_gamma":
            return generalised_gamma(mean, *given.values()).logpdf(y)
        case "student_t":
            return stats.t.logpdf(y, 4, eta, 0.7)
        case "beta":
            return beta.logpdf(y)
        case "ordered_beta":
            some, full = (special.expit(eta - cut) for cut in given["cutpoints"])
            between = (some - full) * beta.pdf(y.clip(1e-99, 1 - 1e-9))
            return np.log(np.select([y == 0, y == 1], [1 - some, full], between))
        case "ordinal":
            cuts, k = np.array([-np.inf, 0, *given["cutpoints"], np.inf]), y.astype(int)
            return np.log(stats.norm.cdf(cuts[k + 1] - eta) - stats.norm.cdf(cuts[k] - eta))
    count = stats.nbinom(2, 2 / (2 + mean / 0.7)) if "alpha" in given else stats.poisson(mean / 0.7)
    return np.log(0.3 * (y == 0) + 0.7 * count.pmf(y))


@each_family
def test_the_density_and_its_slope_equal_an_independent_formula(name):
    (family, parameters), (eta, y) = family_of(name), sample(name)
    below, at, above = (independent_log_density(name, eta + h, y) for h in (-1e-4, 0, 1e-4))
    assert_allclose(family.log_density(eta, y, parameters), at, atol=1e-6)
    assert_allclose(family.derivatives(eta, y, parameters)[0], (above - below) / 2e-4, atol=1e-3)
    by_draw = family.packed({k: [v, v] for k, v in PARAMETERS[name].items()}, 1)
    both = family.log_density(np.column_stack([eta, eta]), y[:, None], by_draw)
    assert_allclose(both, np.column_stack([at, at]), atol=1e-6)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(-3, 3), st.floats(0.05, 20), st.floats(1.06, 1.97), st.integers(0, 99))
def test_the_tweedie_is_its_sum_over_lumps(eta, phi, power, seed):
    family, mean = family_named("tweedie"), np.full(8, np.exp(eta))
    parameters = family.packed({"phi": phi, "power": power})
    y = family.simulate(mean, parameters, None, np.random.default_rng(seed))
    expected = tweedie_by_lumps(y, mean, phi, power)
    assert_allclose(family.log_density(np.log(mean), y, parameters), expected, atol=1e-6)
    lumps, own = np.arange(1, 3000)[:, None], family.distribution(mean, parameters)
    below = stats.poisson.pmf(lumps, own.count) * stats.gamma.cdf(
        y, lumps * own.shape, 0, own.scale
    )
    assert_allclose(own.cdf(y), below.sum(axis=0) + np.exp(-own.count), atol=1e-6)


@each_family
def test_simulations_have_the_stated_mean_variance_and_distribution(name):
    (family, parameters), rng = family_of(name), np.random.default_rng(1)
    mean = family.mean(np.array([0.4]))
    y = family.simulate(np.repeat(mean, 300_000), parameters, None, rng)
    assert y.mean() == pytest.approx(family.expected(mean, parameters).item(), abs=0.015)
    assert y.var() == pytest.approx(family.variance(mean, parameters).item(), rel=0.08)
    points = np.quantile(y, [0.05, 0.4, 0.9], method="lower")
    below = (y[:, None] <= points).mean(axis=0)
    assert_allclose(family.distribution(mean, parameters).cdf(points), below, atol=0.004)
    if family.has_zeros:
        chance = family.chance_above_zero(np.array([0.4]), parameters).item()
        assert (y > 0).mean() == pytest.approx(chance, abs=0.004)
    if family.link.is_log:
        assert family.expected(mean, parameters) == pytest.approx(np.exp(0.4))


@pytest.mark.parametrize("q", [-1.2, -0.001, 0.0, 0.7, 2.0])
def test_the_generalised_gamma_integrates_to_one_and_to_its_mean(q):
    family = family_named("generalised_gamma")
    parameters, log_y = family.packed({"sigma": 0.7, "Q": q}), np.linspace(-60, 130, 20_001)
    density = np.exp(family.log_density(1.0, np.exp(log_y), parameters) + log_y)
    moments = integrate.trapezoid([density, density * np.exp(log_y)], log_y)
    assert_allclose(moments, [1, np.e], 1e-6)
    mean_log = integrate.trapezoid(density * log_y, log_y)
    assert family.level(parameters) == pytest.approx(1 - mean_log, abs=1e-6)


@each_family
def test_the_short_form_of_the_parameters_density_differs_by_a_constant(name):
    (family, first), (eta, y) = family_of(name), sample(name, 600)
    second = family.packed({k: np.multiply(v, 0.85) for k, v in PARAMETERS[name].items()})
    weights = np.random.default_rng(0).integers(0, 3, 600) * 0.7
    short = family.parameter_density(eta, y, None, weights)
    shift = [0.2] if family.has_level else []
    moved = weights @ family.log_density(eta + sum(shift), y, second)
    expected = moved - Family.parameter_density(family, eta, y, None, weights)(first)
    assert short(second, *shift) - short(first) == pytest.approx(expected, abs=2e-3)


@given(st.integers(0, 99), st.integers(1, 400), st.floats(0, 20))
def test_condensed_rows_have_the_same_sums(seed, rows, spread):
    rng = np.random.default_rng(seed)
    x, weights = spread * rng.random(rows), rng.integers(0, 3, rows) * 1.0
    points, shares = condensed(x, weights)
    assert shares @ np.sin(points) == pytest.approx(weights @ np.sin(x), abs=3e-7 * rows)


@pytest.mark.parametrize(
    "bounds", [(-np.inf, 0.3), (-1, 2), (4, 4.5), (-7, -6), (-np.inf, 9), (15, np.inf), (-21, -20)]
)
def test_truncated_normals_follow_scipy(bounds):
    low, high = (np.full(20_000, float(bound)) for bound in bounds)
    draws = truncated_normals(low, high, np.random.default_rng(0))
    assert stats.kstest(draws, stats.truncnorm(*bounds).cdf).statistic < 0.015


@pytest.mark.parametrize("link", ["probit", "logit"])
def test_the_classes_chances_add_to_one_far_into_the_tails(link):
    (family, parameters), eta = family_of("ordinal", link), np.array([[-30.0], [0.3], [30]])
    assert_allclose(family.class_chances(eta, parameters).sum(axis=1), 1, 1e-7)
    assert np.isfinite(family.log_density(eta, np.arange(5.0), parameters)).all()


def test_a_tweedie_has_no_chance_just_below_zero_however_large_its_amounts():
    """Residuals and coverage take the chance of a zero as the step of the CDF there."""
    mean, phi, power = 40.0, 15.0, 1.6
    amounts = family_named("tweedie").distribution(np.array([mean]), {"phi": phi, "power": power})
    assert amounts.cdf(np.nextafter([0.0], -1)) == 0
    assert amounts.cdf(np.zeros(1)) == pytest.approx(np.exp(-(mean**0.4) / (phi * 0.4)))
