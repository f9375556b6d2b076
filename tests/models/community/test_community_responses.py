"""Communities of counts and of cover classes, against the truth that was simulated."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesdm as bd
from bayesdm.families import family_named
from bayesdm.samplers.community.counts import Counts

pytestmark = pytest.mark.filterwarnings("ignore:Run longer")
RUN = {"chains": 1, "tune": 40, "draws": 100, "thin": 5, "random_seed": 1, "progressbar": False}
NAMES, LOADINGS = list("abcd"), np.array([0.9, 0.7, -0.7, 0])
INTERCEPTS, SLOPES = np.array([-0.5, 0.5, 1.0, 0]), np.array([0.6, -0.4, 0.3, 0.8])


def simulated(error_sd, sites=1500):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=sites), "hours": rng.uniform(1, 5, sites)})
    noise = rng.normal(size=(sites, 1)) * LOADINGS + rng.normal(0, error_sd, (sites, 4))
    return table, INTERCEPTS + table[["x"]].to_numpy() * SLOPES + noise, rng


def assert_correlations(fit, error_sd):
    scaled, pairs = LOADINGS / np.hypot(LOADINGS, error_sd), np.triu_indices(4, 1)
    found = bd.associations(fit)["mean"].to_numpy()
    assert_allclose(found[pairs], np.outer(scaled, scaled)[pairs], atol=0.08)


def test_counts_with_effort_give_their_means_and_their_richness():
    table, latents, rng = simulated(0.5)
    table[NAMES] = counts = 1.0 * rng.poisson(table[["hours"]].to_numpy() * np.exp(latents))
    table.loc[:300, "a"] = np.nan
    model = bd.Community(bd.GLM("n ~ x + offset(log(hours))", family="poisson"), factors=2)
    fit, new = model.fit(table, species=NAMES, **RUN), pd.DataFrame({"x": [1.0], "hours": 2.0})
    variances = LOADINGS**2 + 0.25
    expected = 2 * np.exp(INTERCEPTS + SLOPES + variances / 2)
    assert_allclose(bd.predict(fit, new)["mean"][:, 0], expected, 0.1)
    assert_allclose(fit["posterior"]["sigma"].mean(["chain", "draw"]), variances**0.5, atol=0.06)
    assert_correlations(fit, 0.5)
    found, number = bd.richness(fit, table[:60], survey=True), (counts > 0).sum(axis=1)
    assert bd.richness(fit, table[:300], draws=10)["mean"].mean() == pytest.approx(
        number[:300].mean(), abs=0.1
    )
    again = table[["hours"]].to_numpy()[:60] * np.exp(
        INTERCEPTS
        + table[["x"]].to_numpy()[:60] * SLOPES
        + rng.normal(size=(2000, 1, 1)) * LOADINGS
        + rng.normal(0, 0.5, (2000, 1, 4))
    )
    assert_allclose(found["sd"], (rng.poisson(again) > 0).sum(axis=2).std(axis=0), atol=0.06)


def test_rare_counts_are_as_uncertain_as_their_totals_imply():
    rng, names = np.random.default_rng(0), [f"s{j}" for j in range(24)]
    table = pd.DataFrame({"x": rng.normal(size=400)})
    table[names] = rng.poisson(np.geomspace(0.02, 5, 24) * np.exp(table[["x"]].to_numpy() / 2))
    model = bd.Community(bd.GLM("n ~ x", family="poisson"), factors=2)
    fit, rare = model.fit(table, species=names, **RUN), names[:8]
    totals = bd.predict_draws(fit, table).sel(species=rare).sum("obs")
    # Under a weak prior, the expected total of Poisson counts is gamma, with the total as shape.
    found = table[rare].sum().to_numpy()
    assert np.mean(totals.mean(["chain", "draw"]) / found) == pytest.approx(1, abs=0.06)
    assert np.mean(totals.std(["chain", "draw"]) / found**0.5) == pytest.approx(1, abs=0.12)


def test_cover_classes_give_the_chance_of_each():
    table, latents, _ = simulated(1.0)
    cuts, labels = np.array([0, 0.6, 1.8]), ["none", "rare", "some", "much"]
    for name, codes in zip(NAMES, cuts.searchsorted(latents.T), strict=True):
        table[name] = pd.Categorical.from_codes(codes, labels, ordered=True)
    model = bd.Community(bd.GLM("cover ~ x", family="ordinal"), factors=2)
    fit = model.fit(table, species=NAMES, **RUN)
    below = special.ndtr((cuts - INTERCEPTS[:, None]) / np.hypot(LOADINGS, 1)[:, None])
    found = bd.predict(fit, pd.DataFrame({"x": [0.0]}), scale="class")["mean"][:, 0]
    assert list(found["class"]) == labels
    assert_allclose(found, np.diff(below, prepend=0, append=1), atol=0.04)
    assert_correlations(fit, 1.0)


@pytest.mark.parametrize(("count", "mean"), [(0, -2.0), (0, 4.0), (3, 0.0), (5000, 2.0)])
def test_the_latent_value_of_a_count_has_its_exact_distribution(count, mean):
    latents = Counts(np.full((1, 20_000), count, "f4"), np.ones(20_000), np.random.default_rng(0))
    latents._log_sd.update = lambda *_: None
    for _ in range(6):
        values = latents.draw(np.full((1, 20_000), mean, "f4"))
    grid = np.linspace(-8, 12, 40_001)
    density = stats.poisson.logpmf(count, np.exp(grid + 1)) + stats.norm.logpdf(
        grid, mean, latents.sd
    )
    chances = special.softmax(density).cumsum()
    assert stats.kstest(values[0], lambda x: np.interp(x, grid, chances)).statistic < 0.015


@pytest.mark.parametrize("sigma", [0.1, 1.0, 2.5])
@pytest.mark.parametrize("eta", [-5.0, 0.0, 4.0])
def test_the_poisson_lognormal_equals_a_sum_over_a_fine_grid(eta, sigma):
    family, y, z = (
        family_named("poisson_lognormal"),
        np.array([0, 1, 4, 60.0]),
        np.mgrid[-12:25:0.005],
    )
    counts = stats.poisson(np.exp(eta - sigma**2 / 2 + sigma * z[:, None]))
    weights = 0.005 * stats.norm.pdf(z)
    expected = special.logsumexp(counts.logpmf(y), 0, weights[:, None])
    assert_allclose(family.log_density(np.array(eta), y, sigma)[:3], expected[:3], atol=1e-3)
    found = family.distribution(np.exp(eta), sigma).cdf(y)
    assert_allclose(found, weights @ counts.cdf(y), atol=1e-3)
    assert_allclose(family.chance_above_zero(eta, sigma), -np.expm1(expected[0]), 1e-3)
