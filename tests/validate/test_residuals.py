"""Quantile residuals, and a small version of `benchmarks/residual_checks.py`."""

import numpy as np
import pandas as pd
import pytest
import residual_checks
from residual_checks import CASES, RUN, survey
from scipy import stats

import bayesdm as bd

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUIET = {"quiet": True, "cores": 1, "progressbar": False}


@pytest.fixture(scope="module")
def table():
    return survey(np.random.default_rng(0), 200)


@pytest.mark.parametrize(
    "name",
    ["glm_clumped", "glm_inflated", "bart_lognormal", "glm_humped", "bart_patchy", "glm_yearly"],
)
def test_each_test_fires_on_its_own_fault(name):
    assert residual_checks.firing_rates(name, 2)[CASES[name].fault] == 1


@pytest.mark.parametrize(
    ("model", "remedy"),
    [
        (bd.GLM("kg ~ 1", family="tweedie"), "Use a Hurdle"),
        (bd.Hurdle(bd.GLM("kg ~ 1"), bd.GLM("kg ~ 1", family="lognormal")), "'generalised_gamma'."),
    ],
)
def test_the_remedy_for_a_tail_is_one_that_the_model_lacks(model, remedy):
    catches = pd.DataFrame({"kg": [0, 1.5, 2.5, 2.1] * 100 + [900.0] * 4})
    fit = model.refit(catches, 0, chains=1, tune=50, draws=100)
    assert remedy in bd.residuals(fit, **QUIET)["advice"].sel(test="tail").item()


def test_right_models_seldom_fail():
    names = ("bart_poisson", "bart_gaussian", "glm_field", "hurdle", "occupancy", "point_process")
    rates = pd.concat(residual_checks.firing_rates(name, 1) for name in names).dropna()
    assert len(rates) == 29
    assert rates.sum() <= 1


def test_residuals_of_a_line_are_the_studentised_ones(table):
    rows = table[:30]
    fit = bd.Linear("height ~ rain").fit(rows, random_seed=0, **RUN | {"draws": 200})
    x, y = np.column_stack([np.ones(30), rows["rain"]]), rows["height"].to_numpy()
    hat = x @ np.linalg.pinv(x)
    errors, room = y - hat @ y, 1 - hat.diagonal()
    studentised = errors / np.sqrt((errors @ errors - errors**2 / room) / 26 * room)
    result = bd.residuals(fit, **QUIET)
    np.testing.assert_allclose(result["quantile"], stats.t.cdf(studentised, 26), atol=0.025)
    np.testing.assert_allclose(result["fitted"], y - errors / room, atol=0.04)


def test_a_term_that_can_match_every_row_does_not_shrink_the_residuals(table):
    rows = table.assign(row=range(200))
    fit = bd.GLM("clumped ~ rain + (1|row)", family="poisson").fit(rows, random_seed=0, **RUN)
    mean = bd.predict_draws(fit, rows).stack(sample=["chain", "draw"]).to_numpy()
    y, chance = rows[["clumped"]].to_numpy(), np.random.default_rng(0).random((200, 1))
    naive = (stats.poisson.cdf(y - 1, mean) + chance * stats.poisson.pmf(y, mean)).mean(axis=1)
    assert stats.norm.ppf(naive).std() < 0.7
    assert bd.residuals(fit, **QUIET)["residual"].std() == pytest.approx(1, abs=0.12)


def test_times_come_from_the_table_or_by_label(table, tmp_path):
    dated = table.drop(columns="year").assign(
        on=pd.to_datetime(table["year"].astype(str), format="%Y")
    )
    dated.loc[3, "rain"] = np.nan
    fit = CASES["glm_yearly"].model.fit(dated, random_seed=0, **RUN)
    bd.save(fit, tmp_path / "fit.nc")
    years = table["year"].drop(3)
    found = bd.residuals(bd.load(tmp_path / "fit.nc"), **QUIET)["time"]
    np.testing.assert_allclose(found, years, atol=0.01)
    np.testing.assert_array_equal(bd.residuals(fit, table["year"][::-1], **QUIET)["time"], years)
    with pytest.raises(ValueError, match="one value for each label"):
        bd.residuals(fit, table["year"][:50])


def test_each_species_has_its_own_verdict_and_plot(table, capsys):
    model = bd.GLM("birds ~ rain", family="poisson")
    result = bd.residuals(model.fit(table, species=["count", "clumped"], random_seed=0, **RUN))
    first, second, *_ = capsys.readouterr().out.splitlines()
    assert first.startswith("species count: The residuals show no fault")
    assert second.startswith("species clumped: The observations scatter more")
    panels = bd.plot.residuals(result.sel(species="count"))
    assert [panel.get_xlabel() for panel in panels[2:]] == ["rain", "year", "x"]
    with pytest.raises(ValueError, match="one species"):
        bd.plot.residuals(result)


def test_counts_on_several_visits_are_checked_and_scored_by_site():
    rng = np.random.default_rng(0)
    visits = pd.DataFrame({"site": np.repeat(range(150), 3)})
    model = bd.NMixture(bd.GLM("count ~ 1", family="poisson"), bd.Logistic("count ~ 1"))
    for shape, has_fault in ((1000, False), (1, True)):
        animals = rng.poisson(4 * rng.gamma(shape, 1 / shape, 150))
        visits["count"] = rng.binomial(animals[visits["site"]], 0.6)
        fit = model.fit(visits, random_seed=0, **RUN)
        result = bd.residuals(fit, **QUIET)
        assert result.sizes["obs"] == 150
        assert bool(result["advice"].sel(test="dispersion").item()) == has_fault
    # An N-mixture model can have neither a Hurdle nor an intercept for each row.
    for test in ("dispersion", "zeros", "tail"):
        assert result["advice"].sel(test=test).item().endswith("Use family='negative_binomial'.")
    # `evaluate` must see every visit, as the likelihood does.
    density = np.exp(bd.log_likelihood(fit)["log_likelihood"]["response"]).mean(["chain", "draw"])
    assert bd.evaluate(fit).loc["log_score", "estimate"] == pytest.approx(
        np.log(density).mean().item()
    )
