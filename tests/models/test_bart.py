"""The BART specification, fitted by backfitting as a user would."""

import json
import logging
import subprocess
import sys
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesdm as bd
from bayesdm.models.bart.priors import forest_prior, least_squares_sigma, parameter_priors
from bayesdm.models.sampling import Sampling
from bayesdm.support.parallel import run_threads

pytestmark = pytest.mark.filterwarnings("ignore:.*bayesdm.diagnose")
REFERENCE = Path(__file__).parents[1] / "reference" / "bart"
QUICK = {"draws": 15, "tune": 10, "chains": 3, "thin": 2}
QUIET = {"cores": 1, "progressbar": False, "random_seed": 1}
INTERCEPTS = {"$west$": 2.0, "east": -2.0, "north": 0.0, "south": 1.0}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.random(400), "b": rng.integers(0, 5, 400)})
    table["soil"] = rng.choice(["clay", "loam", "sand"], 400)
    table["site"] = rng.choice(list(INTERCEPTS), 400)
    table["f"] = 2 * (table["a"] > 0.5) + (table["soil"] == "loam")
    table["y"] = table["f"] + table["site"].map(INTERCEPTS) + rng.normal(0, 0.3, 400)
    table["present"] = table["y"] > 1.5
    return table


@pytest.fixture(scope="module")
def grouped(table):
    return bd.BART("y ~ a + b + soil + (1|site)", trees=50).fit(table, chains=2, **QUIET)


@pytest.mark.parametrize("response", ["y", "present"])
def test_posterior_matches_dbarts(response):
    train, test = (pd.read_csv(REFERENCE / f"{name}.csv") for name in ("train", "test"))
    expected = json.loads((REFERENCE / "expected.json").read_text())
    center = 0 if response == "present" else None
    prior = {"cuts": "uniform", "center": center, "k": 2, "sparse": False}
    model = bd.BART(f"{response} ~ x1 + x2 + x3 + x4 + x5", **prior)
    idata = model.fit(train, chains=4, tune=100, draws=500, thin=30, **QUIET)
    result, sd = bd.predict(idata, test), test[f"{response}_sd"].to_numpy()
    distance = (result["mean"].to_numpy() - test[f"{response}_mean"]) / sd
    assert np.sqrt(np.mean(distance**2)) < 0.12
    assert np.mean(result["sd"].to_numpy() / sd) == pytest.approx(1, abs=0.05)
    splits = idata.posterior["splits_per_tree"].mean()
    assert splits == pytest.approx(expected["splits_per_tree"][response], abs=0.02)
    if response == "y":
        assert idata.posterior["sigma"].mean() == pytest.approx(expected["sigma_mean"], abs=0.03)


def test_intercepts_noise_and_function_are_recovered(grouped, table):
    means = grouped.posterior["group_intercept"].mean(("chain", "draw")).to_series()
    truth = pd.Series(INTERCEPTS)[means.index]
    np.testing.assert_allclose(means - means.mean(), truth - truth.mean(), atol=0.1)
    assert grouped.posterior["sigma"].mean() == pytest.approx(0.3, abs=0.05)
    error = bd.predict(grouped, table)["mean"] - table["f"] - table["site"].map(INTERCEPTS)
    assert np.sqrt(np.mean(error**2)) < 0.15


def test_posterior_is_small_and_agrees_with_the_trees(grouped, table):
    posterior = grouped.posterior
    names = {"forest_sd", "sigma", "tau", "group_intercept", "splits_per_tree", "linear_predictor"}
    assert set(posterior.data_vars) == names
    assert len(az.summary(grouped)) == 12
    draws = bd.predict_draws(grouped, table.iloc[posterior["row"].to_numpy()])
    np.testing.assert_allclose(posterior["linear_predictor"], draws, atol=1e-4)


@pytest.mark.parametrize("formula", ["y ~ a + soil + (1|site)", "present ~ a + b"])
def test_one_seed_gives_one_result_on_any_cores_and_without_a_graph(table, formula):
    model = bd.BART(formula, trees=20)
    first = model.fit(table, **QUICK, **QUIET)
    seed = Sampling(random_seed=1).for_data(model.prepare(table)).random_seed
    for other in (
        model.fit(table, **QUICK, **QUIET | {"cores": 2}),
        model.refit(table, seed, **QUICK),
    ):
        for group in ("posterior", "forest"):
            xr.testing.assert_equal(first[group].dataset, other[group].dataset)
    values = first.posterior["linear_predictor"]
    assert len(np.unique(values.isel(draw=-1, row=0))) == 3
    assert (values != model.refit(table, 2, **QUICK).posterior["linear_predictor"]).all()


def test_fits_in_several_threads_leave_pymc_logging_as_it_was(table, caplog):
    model = bd.BART("y ~ a", trees=10)
    with caplog.at_level(logging.INFO, "pymc"):
        fits = run_threads(lambda _: model.fit(table, **QUICK, **QUIET | {"cores": 2}), "abc", 3)
        assert not caplog.messages
        logging.getLogger("pymc.sampling.mcmc").info("heard")
    assert caplog.messages == ["heard"]
    xr.testing.assert_equal(fits[0]["forest"].dataset, fits[2]["forest"].dataset)


def test_spread_of_flowering_between_years_matches_dbarts(shared, monkeypatch):
    monkeypatch.setenv("BAYESDM_DATA", str(shared / "data"))
    weather = "pptY1Y2 + pptY0Y1 + vpdmaxY0 + vpdminY0Y1 + tminY0 + tmaxY0Y1"
    model = bd.BART(f"flr ~ {weather} + (1|year)")
    tau = model.fit(bd.datasets.joshua_tree_flowering(), chains=4, **QUIET).posterior["tau"]
    assert tau.mean() == pytest.approx(0.53, abs=0.06)
    assert tau.std() == pytest.approx(0.12, abs=0.04)


def test_thin_is_sweeps_for_each_iteration(table):
    model = bd.BART("y ~ a", trees=10)
    every = model.fit(table, chains=1, tune=6, draws=12, thin=1, **QUIET).posterior["sigma"]
    third = model.fit(table, chains=1, tune=2, draws=4, thin=3, **QUIET).posterior["sigma"]
    np.testing.assert_allclose(third, every[:, 2::3], rtol=1e-5)


def test_bulk_refits_do_not_import_pymc():
    code = (
        "import sys, pandas, bayesdm\n"
        "table = pandas.DataFrame({'x': range(9), 'y': range(9)})\n"
        "bayesdm.BART('y ~ x', trees=2).refit(table, 0, draws=2, tune=0, chains=1)\n"
        "sys.exit('pytensor' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_an_offset_is_taken_out_of_the_response(table):
    table = table.assign(known=100 * table["b"], total=table["y"] + 100 * table["b"])
    plain = bd.BART("y ~ a", trees=10).fit(table, chains=4, **QUIET)
    shifted = bd.BART("total ~ a + offset(known)", trees=10).fit(table, chains=4, **QUIET)
    difference = bd.predict(shifted, table)["mean"] - bd.predict(plain, table)["mean"]
    np.testing.assert_allclose(difference, table["known"], atol=0.3)


def test_sparse_prior_finds_the_one_predictor_that_matters():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((150, 60))).add_prefix("x")
    table["y"] = np.sin(6 * table["x0"]) + rng.normal(0, 0.2, 150)

    def share(sparse):
        idata = bd.BART("y ~ .", trees=20, sparse=sparse).refit(table, 1, chains=2, draws=40)
        feature = idata["forest"]["feature"].to_numpy()
        return np.mean(feature[feature >= 0] == 0)

    assert share(True) > 0.7 > 0.5 > share(False)


def test_constant_and_binary_predictors_and_a_single_new_row():
    table = pd.DataFrame({"flat": 1.0, "flag": [0, 1] * 40})
    table["y"] = 3.0 * table["flag"] + np.random.default_rng(0).normal(0, 0.1, 80)
    idata = bd.BART("y ~ flat + flag", trees=20).refit(table, 1, chains=2, draws=30)
    assert bd.predict(idata, table[1:2])["mean"].item() == pytest.approx(3, abs=0.1)


def test_a_fixed_prior_follows_chipman_george_and_mcculloch(table):
    model = bd.BART("y ~ a + soil + (1|site)", trees=25, k=2)
    training, y = model.prepare(table), table["y"]
    prior = forest_prior(model, training)
    assert prior.center + 2 * 5 * prior.leaf_sd == pytest.approx(y.max())
    assert prior.center - 2 * 5 * prior.leaf_sd == pytest.approx(y.min())
    matrix = pd.get_dummies(table[["a", "soil"]]).to_numpy(float)
    guess = np.sqrt(np.linalg.lstsq(matrix, y)[1].item() / (len(y) - 4))
    noise = parameter_priors(model, training)["sigma"]
    variance = stats.invgamma(noise.df / 2, scale=noise.df * noise.scale**2 / 2)
    assert variance.cdf(guess**2) == pytest.approx(0.9, abs=1e-5)

    binary = bd.BART("present ~ a", trees=25, k=3)
    prior = forest_prior(binary, binary.prepare(table))
    assert stats.norm.cdf(prior.center) == pytest.approx(table["present"].mean())
    assert prior.leaf_sd == pytest.approx(1 / 5)


@given(rows=st.integers(3, 30), columns=st.integers(1, 40), exact=st.booleans())
def test_sigma_guess_is_positive_and_near_the_spread_for_any_shape(rows, columns, exact):
    rng = np.random.default_rng(rows)
    table = pd.DataFrame(1e8 + rng.random((rows, columns))).add_prefix("x")
    table["y"] = table["x0"] if exact else rng.normal(size=rows)
    guess = least_squares_sigma(bd.BART("y ~ .").prepare(table))
    assert 0.9e-3 < guess / table["y"].std() < 1.5


def test_specification_survives_plain_data():
    model = bd.BART("y ~ a + (1|site)", trees=5, center=0, sparse=True, group_scale=2)
    assert bd.Specification.from_dict(json.loads(json.dumps(model.to_dict()))) == model


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"trees": 0}, "trees must be a whole number"),
        ({"trees": None}, "cannot be None"),
        ({"alpha": 1}, "alpha must be"),
        ({"max_cuts": 256}, "at most 255"),
        ({"cuts": "even"}, "'quantile', 'uniform'"),
        ({"sampler": "pgbart", "sparse": True}, "sparse=True needs backfitting"),
        ({"family": "binomial"}, "needs trials="),
        ({"family": "poisson", "trials": "n"}, "trials= is for the binomial"),
        ({"family": "poison"}, "poisson"),
        ({"weights": [1, 2]}, "weights must be a name"),
        ({"balance": True}, "has been removed. Leave out balance"),
        ({"sampler": "pgbart", "center": 0}, "center=0 needs backfitting"),
        ({"family": "gaussian", "link": "probit"}, "takes the link"),
        ({"family": "poisson", "sigma_df": 5}, "Gaussian response"),
        ({"group_scale": 1}, r"\(1\|group\)"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        bd.BART("y ~ a", **settings)


def test_an_exposure_that_was_not_logged_is_refused():
    table = pd.DataFrame({"fish": [0, 3, 5], "depth": [1, 2, 3], "area": [10, 500, 2000]})
    with pytest.raises(ValueError, match=r"offset\(log\(effort"):
        bd.BART("fish ~ depth + offset(area)", family="poisson").fit(table)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (bd.BART("y ~ a", family="poisson"), "a count cannot be"),
        (bd.BART("y ~ a", link="logit"), "two values"),
        (bd.BART("present ~ a", sigma_guess=1), "this one is bernoulli"),
    ],
)
def test_responses_that_do_not_suit_the_settings_are_refused(table, model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(table)


def test_forest_plot_ranks_and_labels_the_groups(grouped, table):
    ax = bd.plot.group_intercepts(grouped, ci_prob=0.5)
    labels = [label.get_text().split()[0] for label in ax.get_yticklabels()]
    assert labels == [r"\$west\$", "south", "north", "east"]
    east = grouped.posterior["group_intercept"].sel(group="east")
    np.testing.assert_allclose(
        ax.collections[0].get_segments()[3][:, 0], east.quantile([0.25, 0.75])
    )
    reach = ax.patches[0].get_width() / 2
    assert stats.norm.cdf(reach / grouped.posterior["tau"]).mean() == pytest.approx(0.75)
    with pytest.raises(ValueError, match="no random intercept"):
        bd.plot.group_intercepts(bd.BART("y ~ a", trees=2).refit(table, 0, **QUICK))
