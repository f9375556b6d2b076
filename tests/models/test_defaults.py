"""What a model does when it is told no more than a formula and a table."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import bayesdm as bd
from bayesdm.graph.variable import source_of

QUIET = {"progressbar": False}
BRIEF = {"chains": 1, "draws": 20, "tune": 20}
MODELS = [bd.GLM, bd.BART]


def plots(rows=120):
    rng = np.random.default_rng(0)
    rain = rng.normal(size=rows)
    growth, km2 = rain + rng.normal(size=rows), rng.gamma(2, 50, rows)
    return pd.DataFrame({"rain": rain, "growth": growth, "km2": km2})


@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.floats(1e-6, 1e6))
def test_relative_weights_have_no_units(model, unit):
    table = plots()
    weights = (
        model("growth ~ rain", weights="km2").prepare(table.eval(f"km2 = km2 * {unit}")).weights
    )
    assert weights.sum() == pytest.approx(120 / (1 + stats.variation(table["km2"]) ** 2))
    np.testing.assert_allclose(weights / weights.sum(), table["km2"] / table["km2"].sum())


def test_relative_weights_give_the_spread_of_a_weighted_mean(tmp_path):
    table = plots(400)
    fit = bd.Linear("growth ~ 1", weights="km2").refit(table, 0, chains=1, draws=1500, tune=50)
    shares = table["km2"] / table["km2"].sum()
    expected = 2**0.5 * np.linalg.norm(shares)
    assert fit["posterior"]["intercept"].std() == pytest.approx(expected, rel=0.1)
    bd.save(fit, tmp_path / "fit.nc")
    loaded = bd.load(tmp_path / "fit.nc")
    total = bd.log_likelihood(loaded)["log_likelihood"]["response"].mean(["chain", "draw"]).sum()
    assert total == pytest.approx(stats.norm.entropy(0, 2**0.5) / -(shares @ shares), rel=0.05)


@pytest.mark.parametrize("model", MODELS)
def test_large_whole_weights_must_say_what_they_are(model):
    table, spec = plots().assign(km2=100), model("growth ~ rain", weights="km2")
    with pytest.raises(ValueError, match="weighting='frequency'.*weighting='relative'"):
        spec.prepare(table)
    np.testing.assert_allclose(spec.replace(weighting="frequency").prepare(table).weights, 100)
    np.testing.assert_allclose(spec.replace(weighting="relative").prepare(table).weights, 1)
    with pytest.raises(ValueError, match="weighting='relative'"):
        spec.prepare(table.assign(km2=2.0))
    np.testing.assert_allclose(spec.replace(weights="n").prepare(table.assign(n=2.0)).weights, 2)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("zeros", [3, 100])
def test_amounts_with_zeros_are_not_taken_for_gaussian(model, zeros):
    table = plots().assign(kg=lambda rows: rows["km2"].mask(rows.index < zeros, 0))
    with pytest.warns(UserWarning, match="amounts with zeros, so it is fitted as tweedie"):
        assert model("kg ~ rain").prepare(table).design.family.name == "tweedie"
    assert model("kg ~ rain", family="gaussian").prepare(table).design.family.is_gaussian


@pytest.mark.parametrize("model", MODELS)
def test_skewed_amounts_are_never_predicted_below_zero(model):
    table = plots().assign(kg=lambda rows: np.exp(1.5 * rows["rain"]) * rows["km2"])
    with pytest.warns(UserWarning, match="fitted as generalised gamma"):
        fit = model("kg ~ rain").refit(table, 0, **BRIEF)
    dry = table[table["rain"] < -1]
    ratio = bd.predict(fit, dry, **QUIET)["mean"].mean() / (100 * np.exp(1.5 * dry["rain"]).mean())
    assert 0.6 < ratio < 1.6


def test_a_term_of_amounts_keeps_its_priors_in_their_units():
    table = plots().assign(kg=lambda rows: rows["km2"].mask(rows.index < 80, 0))
    with pm.Model() as model:
        bd.BART("kg ~ rain", trees=5).term("curve", table)
    source = source_of(model["curve_draw"])
    assert source.trees.prior.center == pytest.approx(table["kg"].max() / 2)


def test_a_measurement_may_start_at_zero():
    table = plots().assign(growth=lambda rows: rows["growth"] - rows["growth"].min())
    assert bd.GLM("growth ~ rain").prepare(table).design.family.is_gaussian


def survey_by_year():
    rng = np.random.default_rng(1)
    year = np.repeat(np.arange(2000, 2025), 12)
    height = 0.3 * (year - 2000) + rng.normal(size=25)[year - 2000] + rng.normal(0, 0.5, 300)
    return pd.DataFrame({"year": year, "height": height, "rain": rng.normal(size=300)})


@pytest.mark.parametrize(
    "model",
    [
        bd.Linear("height ~ year + (1|year)"),
        bd.BART("height ~ rain + linear(year) + (1|year)", trees=10),
    ],
)
def test_a_trend_is_as_uncertain_as_that_of_the_yearly_means(model, tmp_path):
    table = survey_by_year()
    means = table.groupby("year")["height"].mean()
    line = stats.linregress(means.index, means)
    bd.save(model.refit(table, 0, chains=1, draws=600, tune=100, thin=2), tmp_path / "fit.nc")
    fit = bd.load(tmp_path / "fit.nc")
    slope = fit["posterior"]["beta"]
    assert slope.mean() == pytest.approx(line.slope, abs=0.3 * line.stderr)
    assert 0.95 * line.stderr < slope.std() < 1.25 * line.stderr

    seen = bd.predict(fit, table, **QUIET)["mean"].to_series().groupby(table["year"]).mean()
    np.testing.assert_allclose(seen, means, atol=0.15)
    later = bd.predict(fit, pd.DataFrame({"year": [2030], "rain": 0.0}), **QUIET)
    assert later["mean"].item() == pytest.approx(line.intercept + 2030 * line.slope, abs=0.3)
    assert 1 < later["sd"].item() / fit["posterior"]["tau"].mean() < 1.35


@pytest.mark.parametrize("formula", ["C(year) + (1|year)", "season + (1|season)"])
def test_a_group_cannot_have_fixed_levels_too(formula):
    table = survey_by_year().assign(season=["wet", "dry"] * 150)
    with pytest.raises(ValueError, match="group and also a predictor"):
        bd.GLM(f"height ~ {formula}").prepare(table)
