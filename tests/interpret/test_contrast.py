"""Contrasts, against the coefficients of regressions and against predicting by hand."""

import numpy as np
import pandas as pd
import pytest

import bayesdm as bd

RUN = {"chains": 2, "draws": 100, "tune": 50, "random_seed": 1, "progressbar": False}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"rain": rng.normal(size=300), "year": rng.integers(2000, 2006, 300)})
    table["soil"] = rng.choice(["clay", "sand"], 300)
    return table.assign(
        birds=rng.poisson(np.exp(1 + 0.4 * table["rain"] - 0.1 * (table["year"] - 2000))),
        height=rng.normal(2 * table["year"], 0.5),
    )


@pytest.fixture(scope="module")
def fit(table):
    return bd.GLM("birds ~ rain + soil + year", family="poisson").fit(table, **RUN)


def test_ratios_and_slopes_follow_from_the_coefficients(table, fit):
    beta = fit["posterior"]["beta"]
    years = bd.contrast(fit, {"year": 2001}, {"year": 2004})
    draws = years["draws"].to_dataset("quantity")
    np.testing.assert_allclose(draws["ratio"], np.exp(3 * beta.sel(term="year")), rtol=1e-5)
    np.testing.assert_allclose(draws["slope"], (draws["after"] - draws["before"]) / 3)
    assert years["probability_of_increase"] == (beta.sel(term="year") > 0).mean()
    assert years["upper"].sel(quantity="ratio") == pytest.approx(
        draws["ratio"].quantile(0.95).item()
    )
    soils = bd.contrast(fit, {"soil": "clay"}, {"soil": "sand"}, scale="link")["draws"]
    assert list(soils["quantity"].values) == ["before", "after", "difference"]
    np.testing.assert_allclose(soils[2], beta.sel(term="soil[sand]"), atol=1e-6)
    slope = beta.sel(term="rain") * bd.predict_draws(fit, table).mean("obs")
    np.testing.assert_allclose(bd.contrast(fit, "rain")["draws"][0], slope, rtol=1e-3)


def test_a_slope_includes_an_offset_of_the_same_column(table):
    table = table.assign(hours=np.linspace(1, 4, len(table)))
    fit = bd.GLM("birds ~ log(hours) + offset(log(hours))", family="poisson").fit(table, **RUN)
    power = 1 + fit["posterior"]["beta"].squeeze(drop=True)
    slope = bd.contrast(fit, "hours", scale="link")["draws"][0]
    np.testing.assert_allclose(slope, power * np.mean(1 / table["hours"]), atol=1e-4)


def test_a_grouping_is_contrasted_over_the_given_rows(table):
    fit = bd.BART("birds ~ rain + (1|year)", trees=10, family="poisson").fit(table, **RUN)
    region = table[["rain"]][:40]
    first, last = (bd.predict_draws(fit, region.assign(year=y)).mean("obs") for y in (2000, 2005))
    found = bd.contrast(fit, {"year": 2000}, {"year": 2005}, region)["draws"]
    np.testing.assert_allclose(found.sel(quantity="difference"), last - first, atol=1e-4)
    with pytest.raises(ValueError, match="2050"):
        bd.contrast(fit, {"year": 2000}, {"year": 2050})


def test_trees_have_a_slope_in_whole_years(table):
    fit = bd.BART("height ~ year", trees=20, family="gaussian").fit(table, **RUN)
    assert bd.contrast(fit, "year")["mean"].item() == pytest.approx(2, abs=0.1)


def test_settings_that_would_change_nothing_are_refused(fit):
    with pytest.raises(ValueError, match="yaer"):
        bd.contrast(fit, {"yaer": 2000}, {"yaer": 2005})
    with pytest.raises(ValueError, match="no slope"):
        bd.contrast(fit, "soil")
    with pytest.warns(UserWarning, match="beyond the training range"):
        bd.contrast(fit, {"year": 2000}, {"year": 2050})
