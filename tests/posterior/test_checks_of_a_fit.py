import warnings

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesdm as bd
from bayesdm.posterior.diagnostics import warn_if_unreliable


@pytest.fixture(scope="module")
def grouped():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=1500), "site": rng.integers(60, size=1500)})
    effects = stats.zscore(rng.normal(size=60))
    table["z"] = 50 + 2 * np.sign(table["a"]) + effects[table["site"]] + rng.normal(size=1500)
    return table, bd.BART("z ~ a + (1|site)", trees=20).refit(table, 0, chains=4, draws=100)


def test_variance_partition_recovers_the_true_parts(grouped):
    table, idata = grouped
    parts = bd.variance_partition(idata)["mean"]
    np.testing.assert_allclose(parts.sel(measure="share"), [4 / 6, 1 / 6, 1 / 6], atol=0.025)
    brute = bd.predict_draws(idata, table, include_group=False).var("obs").mean()
    assert parts.sel(measure="variance", source="environment") == pytest.approx(float(brute))


def test_log_likelihood_equals_scipy_and_feeds_loo(grouped, idata, table):
    rows, gaussian = grouped
    sigma = gaussian.posterior["sigma"].to_numpy()[..., None]
    expected = stats.norm(bd.predict_draws(gaussian, rows), sigma).logpdf(rows["z"])
    np.testing.assert_allclose(bd.log_likelihood(gaussian).log_likelihood["response"], expected)
    assert "log_likelihood" not in gaussian.children

    binary = bd.log_likelihood(idata)
    expected = stats.bernoulli(bd.predict_draws(idata, table)).logpmf(table["presence"])
    np.testing.assert_allclose(binary.log_likelihood["response"], expected, atol=1e-4)
    noise = bd.BART("presence ~ noise1", trees=30).refit(table, 1, chains=4, draws=50)
    ranking = az.compare({"noise": bd.log_likelihood(noise), "climate": binary})
    assert ranking.index[0] == "climate"


def test_posterior_predictive_scatters_about_each_draw(grouped, idata):
    table, gaussian = grouped
    simulated = bd.posterior_predictive(gaussian).posterior_predictive["response"]
    scores = (simulated - bd.predict_draws(gaussian, table)) / gaussian.posterior["sigma"]
    assert stats.kstest(scores.values.ravel(), "norm").pvalue > 0.001
    assert az.plot_ppc_pava(bd.posterior_predictive(idata)).viz["figure"].item().axes


def test_draws_that_are_not_one_posterior_give_no_log_likelihood(table):
    forest = bd.RandomForest("presence ~ bio1", trees=5).fit(table, random_seed=0)
    with pytest.raises(ValueError, match="cross_validate"):
        bd.log_likelihood(forest)


def test_reported_monte_carlo_error_matches_the_scatter_between_seeds(table):
    model = bd.BART("presence ~ bio1 + bio4 + bio12", trees=30)
    fits = [model.refit(table, seed, chains=4, draws=30, tune=100, thin=2) for seed in range(12)]
    summaries = [bd.predict(fit, table) for fit in fits]
    scatter = np.var([s["mean"] for s in summaries], axis=0, ddof=1).mean()
    actual = np.sqrt(scatter / np.mean([s["sd"] ** 2 for s in summaries]))
    reported = np.mean([bd.diagnose(fit, quiet=True).attrs["mc_error"] for fit in fits[:4]])
    assert reported == pytest.approx(actual, rel=0.25)


def test_diagnose_agrees_with_arviz_and_says_when_to_run_longer(grouped, capsys):
    table, idata = grouped
    report = bd.diagnose(idata)
    assert capsys.readouterr().out.startswith("No need to run longer")
    assert report["r_hat"].sel(quantity="tau") == pytest.approx(float(az.rhat(idata)["tau"]))
    assert report["ess_bulk"].sel(quantity="sigma") == pytest.approx(float(az.ess(idata)["sigma"]))
    with warnings.catch_warnings(action="error"):
        warn_if_unreliable(idata)

    table = table.assign(z=np.sin(4 * table["a"]))
    unburnt = bd.BART("z ~ a", trees=20).refit(table, 0, chains=8, draws=14, tune=0, thin=1)
    assert bd.diagnose(unburnt, quiet=True).attrs["run_longer"]
    with pytest.warns(UserWarning, match="still settling.*raise tune"):
        warn_if_unreliable(unburnt)


def test_log_likelihood_of_three_classes_is_the_log_share_of_the_class_seen():
    rng = np.random.default_rng(0)
    a = rng.normal(size=200)
    table = pd.DataFrame({"a": a, "k": pd.cut(a + rng.normal(0, 0.5, 200), 3, labels=list("lmh"))})
    fit = bd.CART("k ~ a", structure="fixed").refit(table, 0, draws=5)
    shares = bd.predict_draws(fit, table)
    expected = [np.log(shares.sel({"obs": i, "class": k})) for i, k in table["k"].items()]
    found = bd.log_likelihood(fit).log_likelihood["response"].transpose("obs", ...)
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("weighting", [{"prevalence": 0.3}, {"weights": "effort"}])
def test_a_weighted_tree_gives_no_log_likelihood(table, weighting):
    model = bd.CART("presence ~ bio1", structure="fixed", prune="none", **weighting)
    fit = model.refit(table.assign(effort=1 + np.arange(len(table)) % 3), 0, draws=5)
    with pytest.raises(ValueError, match="cross_validate"):
        bd.log_likelihood(fit)


def test_the_verdict_names_a_parameter_that_is_too_slow_for_its_own_interval(grouped):
    idata = grouped[1].copy()
    tau = idata["posterior"]["tau"]
    wave = np.sin(np.arange(100) * 2 * np.pi / 50 + np.arange(4)[:, None])
    idata["posterior"]["tau"] = tau.copy(data=1 + 0.1 * wave)
    report = bd.diagnose(idata, quiet=True)
    assert f"tau ({float(az.ess(idata)['tau']):.0f})" in report.attrs["verdict"]
    assert not report.attrs["run_longer"]


@pytest.mark.parametrize("term", ["field(east, north)", "(1|east)"])
@pytest.mark.parametrize("family", ["gaussian", "gamma"])
def test_copies_that_a_term_would_match_exactly_are_refused(term, family):
    plots = pd.DataFrame(np.random.default_rng(0).random((30, 3)), columns=["kg", "east", "north"])
    model = bd.GLM(f"kg ~ {term}", family=family)
    with pytest.raises(ValueError, match="count several times"):
        model.fit(pd.concat([plots, plots]))
    with pytest.raises(ValueError, match="count several times"):
        model.replace(weights="w").fit(plots.assign(w=2))


def test_the_variance_of_slopes_counts_a_row_as_often_as_its_weight():
    plots = pd.DataFrame({"rain": [1, 3] * 20, "w": [3, 1] * 20, "site": np.arange(40) // 10})
    model = bd.GLM("n ~ (0 + rain|site)", family="poisson", weights="w")
    fit = model.refit(plots.assign(n=np.arange(40) % 7), 0, chains=1, draws=10, tune=10)
    found = bd.variance_partition(fit)["mean"].sel(measure="variance", source="group_slope_rain")
    assert float(found) == pytest.approx(
        3 * float((fit["posterior"]["tau_slope_rain"] ** 2).mean())
    )
