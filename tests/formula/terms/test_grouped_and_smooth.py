"""Several grouped terms against lme4, and lines and smooths against known curves."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesdm as bd

REFERENCE = Path(__file__).parents[2] / "reference" / "groups"
QUIET = {"progressbar": False, "cores": 1}


@pytest.fixture(scope="module")
def plots():
    return pd.read_csv(REFERENCE / "plots.csv")


@pytest.fixture(scope="module")
def fit(plots):
    model = bd.GLM("growth ~ rain + (rain|year) + (1|region/plot)")
    return model.refit(plots, 0, chains=1, tune=60, draws=400)


def test_crossed_and_nested_groups_and_slopes_match_lme4(fit):
    expected, posterior = json.loads((REFERENCE / "expected.json").read_text()), fit["posterior"]
    for name, sd in expected["sds"].items():
        assert float(posterior[name].median()) == pytest.approx(sd, rel=0.12), name
    assert float(posterior["beta"].mean()) == pytest.approx(expected["slope"], abs=0.03)
    assert float(posterior["beta"].std()) == pytest.approx(expected["slope_error"], rel=0.2)
    slopes = posterior["group_slope_rain_year"].mean(["chain", "draw"])
    np.testing.assert_allclose(slopes, expected["year_slopes"], atol=0.06)


def test_each_new_group_adds_its_own_variance(fit, plots):
    row, sds = plots[:1].assign(rain=2.0), fit["posterior"].to_dataset()
    alone = bd.predict_draws(fit, row, include_group=False, **QUIET)
    new = bd.predict_draws(fit, row, group={"year": "new", "region": "new"}, **QUIET)
    variance = (
        sds.tau_year**2 + 4 * sds.tau_slope_rain_year**2 + sds.tau_region**2 + sds.tau_plot**2
    )
    assert float(((new - alone) / variance**0.5).std()) == pytest.approx(1, abs=0.11)
    with pytest.raises(ValueError, match="Say which is meant"):
        bd.predict(fit, row, group="new", **QUIET)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("(a|g)", "(1|g) + (0 + a|g)"),
        ("(1 + a||g) + (1|g)", "(1|g) + (0 + a|g)"),
        ("(1|g/h/k)", "(1|g) + (1|g:h) + (1|g:h:k)"),
    ],
)
def test_bars_are_written_out(written, meant):
    assert str(bd.GLM(f"y ~ {written}").parsed_formula) == f"y ~ {meant}"


def test_a_slope_turns_about_the_mean_only_where_zero_is_far_away(plots):
    model = bd.GLM("growth ~ (rain|year)")
    for shift, pivot in ((1, 0), (2000, 2000 + plots["rain"].mean())):
        design = model.prepare(plots.assign(rain=plots["rain"] + shift)).design
        assert design.terms[-1].pivot == pytest.approx(pivot)


def test_a_line_and_a_smooth_beside_trees_find_their_curves_and_the_line_goes_on():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((400, 3)), columns=["a", "b", "year"])
    table["year"] += 2000

    def truth(rows):
        return (rows["a"] > 0.5) + np.sin(9 * rows["b"]) + 2 * (rows["year"] - 2000)

    table["y"] = truth(table) + rng.normal(0, 0.2, 400)
    fit = bd.BART("y ~ a + s(b) + linear(year)", trees=20).refit(table, 0, chains=1, thin=3)
    new = pd.DataFrame({"a": 0.8, "b": np.linspace(0.05, 0.95, 12), "year": 2003.0})
    np.testing.assert_allclose(bd.predict(fit, new, **QUIET)["mean"], truth(new), atol=0.35)


def test_a_smooth_under_a_log_link_does_not_explode_beyond_the_data(tmp_path):
    rng = np.random.default_rng(0)
    tows = pd.DataFrame({"depth": rng.uniform(50, 150, 150)})
    tows["kg"] = rng.gamma(2, 10 * np.exp(-(((tows["depth"] - 100) / 40) ** 2)))
    fit = bd.GLM("kg ~ s(depth)", family="gamma").refit(tows, 0, chains=1, tune=50, draws=200)
    bd.save(fit, tmp_path / "fit.nc")
    new = pd.DataFrame({"depth": [100, tows["depth"].max(), 600]})
    peak, end, beyond = bd.predict(bd.load(tmp_path / "fit.nc"), new, **QUIET)["mean"].values
    assert 15 < peak < 25 and 2 < end < 8
    assert beyond == pytest.approx(end)


def test_a_smooth_of_amounts_ends_where_the_catches_do():
    rng = np.random.default_rng(0)
    tows = pd.DataFrame({"depth": rng.uniform(50, 600, 400)})
    tows["kg"] = (tows["depth"] < 150) * rng.gamma(1, 20, 400)
    model = bd.Hurdle(bd.Logistic("kg ~ depth"), bd.GLM("kg ~ s(depth)", family="gamma"))
    fit = model.refit(tows, 0, chains=1, tune=50, draws=200)
    amounts = bd.predict(fit, tows, component="amount", **QUIET)["mean"]
    assert 10 < amounts.min() < amounts.max() < 40


def test_a_smooth_has_the_penalty_of_a_smoothing_spline_and_straight_ends(plots):
    smooth = bd.GLM("growth ~ s(rain, 7)").prepare(plots).design.terms[-1]
    x = np.linspace(smooth.knots[0] - 1, smooth.knots[-1] + 1, 5000)
    bends = np.diff(smooth.basis(x), 2, axis=0)
    penalty = bends.T @ bends
    np.testing.assert_allclose(penalty / penalty[1, 1], np.diag([0, 1, 1, 1, 1, 1]), atol=1e-3)
    np.testing.assert_allclose(bends[[0, -1]], 0, atol=1e-12)
    np.testing.assert_allclose(smooth.basis(plots["rain"].to_numpy()).mean(axis=0), 0, atol=1e-9)
