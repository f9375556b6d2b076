"""The families with several parameters, against importance sampling, glmmTMB and mgcv."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from simulated import PARAMETERS

import bayesdm as bd
from bayesdm.families import family_named
from bayesdm.posterior.fit import Fit

REFERENCE = Path(__file__).parents[1] / "reference/families"
EXPECTED = json.loads((REFERENCE / "expected.json").read_text())
PRIOR_DRAWS, CENTER, SD = 60_000, 0.5, 0.4


def from_prior(prior, rng):
    distribution, given = prior.in_pymc()
    match distribution:
        case "Increasing":
            draws = rng.normal(0, prior.sigma, (PRIOR_DRAWS, *prior.shape))
            return np.sort(np.abs(draws) if prior.is_positive else draws)
        case "HalfStudentT":
            return prior.sigma * np.abs(rng.standard_t(prior.nu, PRIOR_DRAWS))
        case "InverseGamma":
            return prior.beta / rng.standard_gamma(prior.alpha, PRIOR_DRAWS)
        case "LogNormal":
            return rng.lognormal(prior.mu, prior.sigma, PRIOR_DRAWS)
        case "Normal":
            return rng.normal(0, prior.sigma, PRIOR_DRAWS)
        case "Pareto":
            return given["m"] / rng.random(PRIOR_DRAWS)
    return rng.uniform(given["lower"], given["upper"], PRIOR_DRAWS)


def assert_follows(draws, prior_draws, log_weights):
    """Each quartile of the sampler's draws has that share of the weighted draws below it."""
    weights = special.softmax(np.nan_to_num(log_weights, nan=-np.inf, neginf=-np.inf))
    assert 1 / (weights @ weights) > 300
    shares = [weights @ (prior_draws < cut) for cut in np.quantile(draws, [0.25, 0.5, 0.75])]
    np.testing.assert_allclose(shares, [0.25, 0.5, 0.75], atol=0.06)


@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, "trees") for name in PARAMETERS if "beta" not in name]
    + [(name, "regression") for name in ("generalised_gamma", "zero_inflated_poisson")],
)
def test_a_small_posterior_equals_importance_sampling(name, kind):
    """With so few rows, a wrong prior, Jacobian, latent or shift of the intercept would show."""
    rng, family = np.random.default_rng(3), family_named(name)
    table = pd.DataFrame({"a": np.arange(10.0), "w": [1, 1, 2, 1, 1, 1, 1, 1, 1, 1]})
    if name == "ordinal":
        table = table.assign(y=[0, 1, 1, 2, 1, 2, 3, 2, 2, 3], w=1)
    else:
        mean = family.mean(np.full(10, 1.0))
        table["y"] = family.simulate(mean, family.packed(PARAMETERS[name]), None, rng)
    model = bd.GLM("y ~ 1", priors={"Intercept": bd.Prior(mu=CENTER, sigma=SD)})
    if kind == "trees":
        model = bd.BART("y ~ a", trees=3, alpha=1e-9, center=CENTER, scale=SD, k=1)
    model = model.replace(family=name, weights="w")
    fit = Fit(model.refit(table, 0, chains=1, tune=100, draws=1500, thin=1))

    family, y = fit.family, fit.y
    drawn = {key: from_prior(prior, rng) for key, prior in family.priors(y).items()}
    eta = rng.normal(CENTER, SD, PRIOR_DRAWS)
    with np.errstate(all="ignore"):
        log_weights = table["w"] @ family.log_density(eta, y[:, None], family.packed(drawn, 1))
    if name == "generalised_gamma":
        log_weights[drawn["sigma"] * drawn["Q"] < -0.9] = -np.inf
    assert_follows(fit.linear_predictor(fit.rows[:1])[0], eta, log_weights)
    for key, values in drawn.items():
        last = fit.parameter(key).reshape(fit.n_draws, -1)[:, -1]
        assert_follows(last, values.reshape(PRIOR_DRAWS, -1)[:, -1], log_weights)


@pytest.mark.parametrize("name", EXPECTED)
def test_a_regression_agrees_with_glmmtmb_or_mgcv(name):
    plots, expected = pd.read_csv(REFERENCE / "plots.csv"), EXPECTED[name]
    model = bd.GLM(f"{name} ~ x", family=name, link="logit" if name == "ordinal" else None)
    fit = Fit(model.refit(plots, 0, chains=1, tune=100, draws=400))
    best = {
        key: np.squeeze([value for each, value in expected.items() if each.rstrip("123") == key])
        for key in fit.family.parameters
    }
    eta = expected["intercept"] + expected["slope"] * plots["x"].to_numpy()
    found = fit.family.log_density(eta, fit.y, fit.family.packed(best)).sum()
    assert found == pytest.approx(expected["log_likelihood"], abs=0.01)
    for key, value in (
        best | {"intercept": expected["intercept"], "beta": expected["slope"]}
    ).items():
        draws = fit.parameter(key)
        assert (np.abs(np.median(draws, axis=0) - value) < 0.4 * draws.std(axis=0)).all()
    assert fit.parameter("beta").std() == pytest.approx(expected["se"], rel=0.15)


@pytest.mark.parametrize("q", [-0.6, 0.0, 1.2])
def test_trees_find_the_tail_and_the_means_of_a_generalised_gamma(q):
    rng, family = np.random.default_rng(0), family_named("generalised_gamma")
    table = pd.DataFrame({"is_deep": np.arange(3000) % 2})
    mean = 50.0 + 150 * table["is_deep"].to_numpy()
    table["kg"] = family.simulate(mean, family.packed({"sigma": 0.7, "Q": q}), None, rng)
    model = bd.BART("kg ~ is_deep", family="generalised_gamma", trees=20)
    fit = model.refit(table, 0, chains=1, tune=30, draws=150, thin=3)
    assert fit["posterior"]["Q"].mean() == pytest.approx(q, abs=0.12)
    draws = bd.predict_draws(fit, table[:2], "link", progressbar=False).to_numpy()[0]
    np.testing.assert_allclose(draws.mean(axis=0), np.log(mean[:2]), atol=0.08)
    # The information about a location is 1 / sigma^2 in each row, whatever Q.
    assert np.diff(draws).std() == pytest.approx(0.7 * (2 / 1500) ** 0.5, rel=0.2)


def test_large_zero_inflated_counts_mix():
    """The counts fix the mean without its zeros, so the share can move only with the intercept."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"a": rng.random(200), "y": rng.poisson(5000, 200) * (np.arange(200) < 140)}
    )
    for model in (bd.GLM("y ~ a"), bd.BART("y ~ a", trees=10)):
        fit = model.replace(family="zero_inflated_poisson").refit(
            table, 0, chains=1, tune=100, draws=400, thin=1
        )
        share = fit["posterior"]["zero_inflation"].to_numpy()
        assert share.mean() == pytest.approx(stats.beta.mean(61, 141), abs=0.01)
        assert share.std() == pytest.approx(stats.beta.std(61, 141), rel=0.15)


def test_the_poisson_link_posterior_equals_importance_sampling():
    rng = np.random.default_rng(0)
    kg = np.array([0, 0, 1.2, 0, 4.0, 2.5, 0.7, 0, 9.0, 3.1])
    tows = pd.DataFrame({"kg": kg, "a": kg.argsort(), "km2": np.tile([0.3, 3], 5), "w": 1})
    tows.loc[[0, 4], "w"] = 2
    groups = bd.GLM("kg ~ offset(log(km2))", priors={"Intercept": bd.Prior(mu=0, sigma=SD)})
    amount = bd.BART("kg ~ a", family="lognormal", trees=3, alpha=1e-9, center=0, scale=SD, k=1)
    model = bd.Hurdle(groups.replace(weights="w"), amount.replace(weights="w"), link="poisson")
    fit = model.refit(tows, 0, chains=1, tune=100, draws=1200, thin=1)

    density, weight = np.exp(rng.normal(0, SD, (2, PRIOR_DRAWS)))
    sigma = from_prior(family_named("lognormal").priors(kg)["sigma"], rng)
    groups, y = tows[["km2"]].to_numpy() * density, kg[:, None]
    chance = 1 - np.exp(-groups)
    median = groups * weight / chance * np.exp(-(sigma**2) / 2)
    with np.errstate(all="ignore"):
        positive = np.log(chance) + stats.lognorm.logpdf(y, sigma, 0, median)
    log_weights = tows["w"].to_numpy() @ np.where(y > 0, positive, -groups)
    new = tows[:1].assign(km2=2.0)
    mean, some = (
        bd.predict_draws(fit, new, component=name, progressbar=False) for name in (None, "presence")
    )
    assert_follows(mean, 2 * density * weight, log_weights)
    assert_follows(some, 1 - np.exp(-2 * density), log_weights)
    assert_follows(fit["posterior"]["amount_sigma"], sigma, log_weights)
