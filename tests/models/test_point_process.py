"""Records and background as a Poisson process, against answers that are known."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

import bayesdm as bd

QUICK = {"chains": 2, "tune": 100, "draws": 200}


def region(cells=3000, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "heat": rng.normal(size=cells),
            "road": rng.exponential(size=cells),
            "quadrature_area": 2.0,
        }
    )


def with_records(cells, log_intensity, expected, seed=0):
    rate = np.exp(log_intensity)
    counts = np.random.default_rng(seed).poisson(expected * rate / rate.sum())
    records = cells.loc[cells.index.repeat(counts)].assign(presence=1, quadrature_area=0.0)
    return pd.concat([records, cells.assign(presence=0)], ignore_index=True)


@pytest.fixture(scope="module")
def table():
    cells = region()
    return with_records(cells, cells["heat"], 400)


@pytest.fixture(scope="module")
def fit(table):
    return bd.GLM("presence ~ heat").refit(table, 0, **QUICK)


def test_a_regression_agrees_with_the_poisson_fit_of_the_counts(table, fit):
    counts = table.groupby("heat")["presence"].sum()
    matrix, exposure = sm.add_constant(counts.index.to_numpy()), np.full(len(counts), 2.0)
    exact = sm.GLM(counts.to_numpy(), matrix, sm.families.Poisson(), exposure=exposure).fit()
    slopes = fit["posterior"]["beta"]
    assert fit.attrs["family"] == "point_process"
    assert slopes.mean() == pytest.approx(exact.params[1], abs=0.25 * exact.bse[1])
    assert slopes.std() == pytest.approx(exact.bse[1], rel=0.2)
    assert fit["posterior"]["intercept"].mean() == pytest.approx(exact.params[0], abs=0.02)


def test_the_intensity_adds_up_to_the_records(table, fit):
    intensity = bd.predict(fit, region(), scale="intensity")["mean"]
    assert 2 * intensity.sum() == pytest.approx(table["presence"].sum(), rel=0.02)


@pytest.mark.parametrize("points", [1500, 3000])
def test_suitability_does_not_depend_on_the_number_of_background_points(table, points):
    fewer = table.iloc[: len(table) - 3000 + points].drop(columns="quadrature_area")
    fit = bd.GLM("presence ~ heat", family="point_process").refit(fewer, 0, **QUICK)
    new = pd.DataFrame({"heat": [-1, 0.5, 2]})
    predicted = bd.predict(fit, new)
    np.testing.assert_allclose(predicted["mean"], expit(new["heat"] - 0.5), atol=0.03)
    assert predicted.attrs["long_name"] == "relative suitability"


def test_bias_is_fitted_and_left_out(tmp_path):
    cells = region()
    cells["road"] += 0.6 * np.maximum(cells["heat"], -1.5)
    table = with_records(cells, cells["heat"] - cells["road"], 600)
    naive, corrected = (
        bd.GLM(f"presence ~ heat{more}").refit(table, 0, **QUICK) for more in ("", " + bias(road)")
    )
    assert naive["posterior"]["beta"].mean() < 0.6
    assert corrected["posterior"]["beta"].mean() == pytest.approx(1, abs=0.15)
    assert corrected["posterior"]["bias_road"].mean() == pytest.approx(-1, abs=0.2)
    bd.save(corrected, tmp_path / "fit.nc")
    loaded = bd.load(tmp_path / "fit.nc")
    assert bd.predict(loaded, cells[["heat"]]).equals(bd.predict(corrected, cells))
    total = bd.log_likelihood(loaded)["log_likelihood"]["response"].sum("obs").mean()
    assert total > bd.log_likelihood(naive)["log_likelihood"]["response"].sum("obs").mean() + 50


def test_a_summary_gives_the_slopes_and_levels_of_effort():
    cells = region()
    cells["access"] = np.resize(["open", "shut"], len(cells))
    table = with_records(cells, (cells["access"] == "open") - cells["road"] - 1, 600)
    fit = bd.GLM("presence ~ heat + bias(road, access)").refit(table, 0, **QUICK)
    found = bd.summary(fit).parameters.loc[["bias_road", "bias_access[open]", "bias_access[shut]"]]
    np.testing.assert_allclose(found["mean"], [-1, 0.5, -0.5], atol=0.15)
    assert found["sd"].max() < 0.2


def test_a_survey_turns_suitability_into_a_probability():
    cells, sites = region(), region(300, seed=1)[["heat"]]
    chance = -np.expm1(-np.exp(sites["heat"] - 1))
    survey = sites.assign(presence=(np.random.default_rng(2).random(300) < chance).astype(int))
    both = pd.concat([with_records(cells, cells["heat"] - cells["road"], 600), survey])
    together = bd.GLM("presence ~ heat + bias(road)").refit(both, 0, **QUICK)
    alone = bd.GLM("presence ~ heat", link="cloglog").refit(survey, 0, **QUICK)
    predicted = bd.predict(together, sites)
    assert predicted.attrs["long_name"] == "probability of presence"
    assert np.abs(predicted["mean"] - chance.to_numpy()).mean() < 0.04
    assert together["posterior"]["beta"].std() < alone["posterior"]["beta"].std() / 2


def test_records_beyond_all_background_give_a_finite_answer():
    heat = np.linspace(-2, 2, 64)
    table = pd.DataFrame({"heat": heat, "presence": (heat > 0).astype(int)})
    with pytest.warns(UserWarning, match="misses the conditions"):
        fit = bd.BART("presence ~ heat", family="point_process").refit(table, 0)
    intensity = bd.predict(fit, table, scale="intensity")["mean"]
    # Each record's own area is all that limits the intensity there.
    assert intensity[40:].mean() == pytest.approx(32 / 0.005, rel=0.3)


def test_five_records_give_a_wide_answer():
    cells = region(1000)
    table = pd.concat([cells[:5].assign(presence=1), cells.assign(presence=0)])
    predicted = bd.predict(bd.BART("presence ~ heat + road").refit(table, 0), cells)
    assert (predicted["upper"] - predicted["lower"]).mean() > 0.4


def test_rows_without_an_area_must_be_a_survey(table):
    with pytest.raises(ValueError, match="all presences"):
        bd.GLM("presence ~ heat").prepare(pd.concat([table, table[["heat", "presence"]].head(3)]))


def test_a_background_that_cannot_serve_is_named(table):
    model = bd.GLM("presence ~ heat")
    with pytest.warns(UserWarning, match="background misses the conditions .* 'heat'"):
        model.prepare(table.query("presence == 1 or heat < 1"))
    few = table.iloc[np.r_[:3, -20:0]].assign(heat=lambda t: t["heat"] * (1 - t["presence"]))
    few.attrs["background"] = {"target_group": True}
    with pytest.warns(UserWarning, match="target group has too few points"):
        model.prepare(few)
    with pytest.warns(UserWarning, match="'road' is nearly collinear .* 'heat'"):
        bd.GLM("presence ~ heat + bias(road)").prepare(table.assign(road=np.exp(table["heat"])))


@pytest.mark.parametrize(
    "model", [bd.CART("presence ~ heat"), bd.BRT("presence ~ heat", trees=300)]
)
def test_trees_weight_a_large_background_down_by_default(table, model):
    fit = model.refit(table, 0, chains=1, draws=20)
    low, high = bd.predict(fit, pd.DataFrame({"heat": [-1.0, 2.0]}))["mean"]
    assert low < 0.35 and high > 0.65
