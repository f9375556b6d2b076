"""A fit on one screen, and in ArviZ."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesdm as bd

RUN = {"chains": 2, "draws": 100, "tune": 50, "random_seed": 1, "progressbar": False}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    depth = rng.uniform(100, 500, 200)
    table = pd.DataFrame({"depth": depth, "soil": rng.choice(["<b>mud", "sand"], 200)})
    return table.assign(
        length=rng.normal(3 + 0.01 * depth), kg=rng.gamma(2, size=200) * (rng.random(200) < 0.6)
    )


def test_it_gives_the_data_and_the_coefficients_in_their_own_units(table):
    gappy = table.assign(
        depth=table["depth"].mask(table.index < 3), soil=table["soil"].replace("sand", "#")
    )
    with pytest.warns(UserWarning, match="Left out"):
        fit = bd.Linear("length ~ depth + soil").fit(gappy, **RUN)
    summary = bd.summary(fit, 0.5)
    slope = fit["posterior"]["beta"].sel(term="depth")
    expected = [slope.mean(), *slope.quantile([0.25, 0.75])]
    np.testing.assert_allclose(
        summary.parameters.loc["depth", ["mean", "lower", "upper"]], expected
    )
    for words in ("197 rows of length", "3 (missing values)", "No need to run longer", "50%"):
        assert words in str(summary)
    assert len(str(summary).splitlines()) < 20
    assert "soil[&lt;b&gt;mud]" in summary._repr_html_()
    assert bd.summary(fit.isel(draw=slice(10))).run_longer


def test_it_counts_ordered_classes_by_their_labels():
    classes = pd.Categorical(["absent", "1", "absent", "r"] * 5, ["absent", "r", "+", "1"], True)
    model = bd.GLM("class ~ 1", family="ordinal")
    fit = model.refit(pd.DataFrame({"class": classes}), 0, chains=1, tune=10, draws=20)
    assert "10 are absent, 5 are r, 0 are +, 5 are 1." in bd.summary(fit).facts["Data"]


def test_a_model_without_a_posterior_says_so(table):
    fit = bd.RandomForest("length ~ depth", trees=5).fit(table, progressbar=False)
    assert "single estimate" in str(bd.summary(fit))


def test_arviz_takes_a_hurdle_and_fits_by_species(table):
    hurdle = bd.Hurdle(bd.BART("kg ~ depth", trees=10), bd.GLM("kg ~ depth + soil", family="gamma"))
    flat = bd.to_arviz(hurdle.fit(table, **RUN))
    assert az.plot_trace(flat).viz["plot"].keys() == flat["posterior"].data_vars.keys()
    fits = bd.Linear("size ~ depth").fit(table, species=["length", "kg"], **RUN)
    found = az.summary(bd.to_arviz(fits), round_to="none")["mean"]
    assert len(found) == 6
    assert found["depth[kg]"] == pytest.approx(
        bd.summary(fits).parameters.loc[("kg", "depth"), "mean"]
    )


def test_the_log_prior_is_that_of_the_stated_priors(table):
    priors = {
        "Intercept": bd.Prior("student_t", mu=1, sigma=4, nu=3),
        "depth": bd.Prior(sigma=0.0005),
        "sigma": bd.Prior("half_normal", sigma=2),
    }
    fit = bd.Linear("length ~ depth", priors=priors).fit(table, **RUN | {"draws": 400})
    draws = fit["posterior"]
    expected = stats.t.logpdf(draws["intercept"], 3, 1, 4) + stats.norm.logpdf(draws["sigma"], 0, 2)
    expected += stats.norm.logpdf(draws["beta"][..., 0], 0, 0.0005)
    assert np.ptp(sum(fit["log_prior"].data_vars.values()).to_numpy() - expected) < 1e-4
    assert az.psense(bd.log_likelihood(fit), var_names="beta")["beta"].item() > 0.5
