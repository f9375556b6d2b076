"""Analyses of fits that are made of fits, and of fits with groups."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesdm as bd

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@cache
def hurdle():
    table, rng = bd.datasets.virtual_survey(300), np.random.default_rng(0)
    table["site"] = np.arange(300) % 12
    level = np.linspace(-1.5, 1.5, 12)[table["site"]]
    table["count"] = (rng.random(300) < stats.norm.cdf(level)) * (1 + rng.poisson(np.exp(level)))
    formula = "count ~ bio1 + bio12 + (1|site)"
    model = bd.Hurdle(bd.Logistic(formula), bd.GLM(formula, family="poisson"))
    return model.refit(table, 0, chains=1, draws=300, tune=50), table


def test_the_parts_of_a_hurdle_draw_a_new_group_independently():
    fit, table = hurdle()
    new = table[:1].assign(site=99)
    presence, amount = (
        bd.predict_draws(fit, new, component=name).values.ravel() for name in ("presence", "amount")
    )
    assert abs(stats.spearmanr(presence, amount).statistic) < 0.25
    np.testing.assert_allclose(bd.predict_draws(fit, new).values.ravel(), presence * amount, 1e-6)


def test_the_total_of_a_table_is_that_of_the_group_asked_for():
    fit, table = hurdle()
    expected = 2 * bd.predict_draws(fit, table[:5].assign(site=11)).sum("obs")
    np.testing.assert_allclose(bd.total(fit, table[:5], 2, group=11)["draws"], expected)


def test_a_total_by_the_column_of_the_levels_has_it_once():
    table = hurdle()[1].assign(year=np.arange(300) % 2)
    fit = bd.GLM("count ~ bio1", family="poisson").fit(table, by="year", chains=1, draws=100)
    expected = bd.predict(fit, table)["mean"].to_series().groupby(table["year"]).sum()
    np.testing.assert_allclose(bd.total(fit, table, 1, by="year")["mean"], expected, 1e-5)


def test_a_total_warns_of_whole_lines_that_it_leaves_out():
    layers = bd.datasets.virtual_landscape((6, 8)).fillna(10)
    layers["bio12"][:2] = np.nan
    with pytest.warns(UserWarning, match="16 cells lack"):
        assert bd.total(hurdle()[0], layers, 1, group=0)["area"] == 32


def test_a_hurdle_of_counts_adds_its_chance_of_presence_to_richness():
    fit, table = hurdle()
    expected = bd.predict(fit, table[:5], component="presence")["mean"]
    np.testing.assert_allclose(bd.richness({"a": fit}, table[:5])["mean"], expected, 1e-5)


def test_detection_alone_has_a_likelihood_at_the_sites_known_to_be_occupied():
    visits = pd.DataFrame({"site": np.repeat(range(30), 2), "seen": [1, 1, 1, 0, 0, 0] * 10})
    model = bd.Occupancy(bd.Logistic("seen ~ 1"), bd.Logistic("seen ~ 1"))
    fit = model.refit(visits, 0, chains=1, draws=10, tune=10, thin=1)
    chance = bd.predict_draws(fit, visits[:1], component="detection").values
    found = bd.log_likelihood(fit, component="detection")["log_likelihood"]["response"]
    # A visit counts if another visit to its site had a detection.
    np.testing.assert_allclose(found, stats.bernoulli(chance).logpmf([1, 1, 0] * 10), 1e-5)


@cache
def occupancy():
    rng = np.random.default_rng(0)
    visits = pd.DataFrame({"site": np.repeat(range(60), 3), "wind": rng.normal(size=180)})
    visits["seen"] = (visits["site"] % 3 > 0) & (rng.normal(size=180) > visits["wind"])
    model = bd.Occupancy(bd.Logistic("seen ~ 1"), bd.Logistic("seen ~ wind"))
    return model.refit(visits, 0, chains=1, draws=40, tune=10, thin=1), visits


def test_detection_is_scored_on_each_visit_that_another_shows_to_be_at_an_occupied_site():
    fit, visits = occupancy()
    fair = visits[visits.groupby("site")["seen"].transform("sum") > visits["seen"]]
    errors = bd.predict(fit, fair, component="detection")["mean"].values - fair["seen"]
    brier = bd.evaluate(fit, component="detection").loc["brier", "estimate"]
    assert brier == pytest.approx(np.mean(errors**2), rel=1e-5)


def test_sites_with_gaps_are_not_simulated_as_never_detected():
    fit, visits = occupancy()
    gappy = visits.assign(wind=visits["wind"].mask(visits.index < 58))
    with pytest.warns(UserWarning, match="Left out 20 of 60 sites"):
        assert bd.check_histories(fit, gappy).equals(bd.check_histories(fit, visits[60:]))


def test_diagnose_lists_the_coefficients_of_components():
    fit = occupancy()[0]
    found = bd.diagnose(fit, quiet=True).sel(quantity="detection_beta[wind]", drop=True)
    alone = bd.diagnose(fit, quiet=True, component="detection").sel(quantity="beta[wind]")
    assert found["ess_bulk"] == alone["ess_bulk"]


def test_an_ensemble_of_like_hurdles_has_their_variance_of_groups():
    table = hurdle()[1]
    member = bd.Hurdle(bd.Logistic("count ~ 1"), bd.GLM("count ~ (1|site)", family="poisson"))
    fit = bd.Ensemble([member, member], folds=2).refit(table, 0, chains=1, draws=30, tune=20)
    whole, one = (
        bd.variance_partition(fit, component=name)["mean"].sel(measure="variance", source="group")
        for name in (None, "Hurdle 1")
    )
    assert float(whole) == pytest.approx(float(one), rel=0.3)


def test_each_part_of_a_hurdle_is_scored_on_what_it_was_fitted_to():
    fit, table = hurdle()
    chance, amount = (bd.predict(fit, table, component=c)["mean"] for c in ("presence", "amount"))
    is_caught = table["count"] > 0
    brier = bd.evaluate(fit, table, component="presence").loc["brier", "estimate"]
    assert brier == pytest.approx(np.mean((chance.values - is_caught) ** 2), rel=1e-4)
    mae = bd.evaluate(fit, table, component="amount").loc["mae", "estimate"]
    assert mae == pytest.approx(abs(amount.values - table["count"])[is_caught].mean(), rel=1e-4)


def test_scores_take_a_code_as_missing_and_refuse_an_impossible_response():
    fit, table = hurdle()
    coded = table[:40].assign(count=table["count"].mask(table.index < 2, -9999))
    assert bd.evaluate(fit, coded).attrs["rows"] == 38
    assert bd.evaluate(fit, coded, component="amount").attrs["rows"] == (coded["count"] > 0).sum()
    with pytest.raises(ValueError, match="'count' has -1 in row 0"):
        bd.evaluate(fit, coded.replace(-9999, -1))


@pytest.mark.parametrize(("column", "rows"), [("kg", [2, 3]), ("length", [0, 1])])
def test_gaps_that_follow_the_catch_do_not_bias_the_presence(column, rows):
    tows = pd.DataFrame({"kg": [0, 0, 1.5, 2.5] * 50, "length": np.arange(200.0) % 7})
    tows["caught"] = tows["kg"] > 0
    tows.loc[np.isin(tows.index % 4, rows) & (tows.index < 150), column] = np.nan
    model = bd.Hurdle(bd.Logistic("caught ~ 1"), bd.GLM("kg ~ length"))
    fit = model.refit(tows, 0, chains=1, draws=50, tune=20)
    assert bd.predict(fit, tows[:1], component="presence")["mean"] == pytest.approx(0.5, abs=0.05)
