import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special, stats
from sklearn.metrics import mean_tweedie_deviance

import bayesdm as bd
from bayesdm.families import family_named
from bayesdm.formula.terms.field.term import FIRST_KNOTS
from bayesdm.geo.crs import with_crs

QUIET = {"progressbar": False}
SHORT = {"chains": 2, "draws": 50, "tune": 40}
MODEL = bd.Hurdle(bd.Logistic("kg ~ depth + (1|year)"), bd.GLM("kg ~ heat + depth", family="gamma"))


@pytest.fixture(scope="module")
def tows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"depth": rng.normal(size=400), "heat": rng.normal(size=400)})
    is_caught = rng.random(400) < special.expit(table["depth"])
    mean = np.exp(0.3 + 0.5 * table["heat"])
    counts = stats.poisson(mean).ppf(rng.uniform(np.exp(-mean), 1))
    year = rng.integers(2000, 2004, 400)
    return table.assign(kg=is_caught * rng.gamma(3, mean / 3), fish=is_caught * counts, year=year)


@pytest.fixture(scope="module")
def fit(tows):
    return MODEL.refit(tows, 0, **SHORT)


def draws(fit, new, **options):
    return bd.predict_draws(fit, new, **options, **QUIET).to_numpy()


@pytest.mark.parametrize("options", [{}, {"include_group": False}, {"group": 1999}])
def test_a_prediction_is_the_product_of_the_parts_in_each_draw(fit, tows, options):
    chance = draws(fit, tows, component="presence", **options)
    expected = chance * draws(fit, tows, component="amount")
    np.testing.assert_allclose(draws(fit, tows, **options), expected, rtol=1e-6)


def test_the_likelihood_is_the_delta_gamma(fit, tows):
    chance, mean = (draws(fit, tows, component=part) for part in ("presence", "amount"))
    shape = fit["posterior"]["amount_shape"].to_numpy()[..., None]
    positive = chance * stats.gamma.pdf(tows["kg"], shape, scale=mean / shape)
    expected = np.log(np.where(tows["kg"] > 0, positive, 1 - chance))
    np.testing.assert_allclose(bd.log_likelihood(fit)["log_likelihood"]["response"], expected, 1e-5)


def test_simulated_catches_have_the_zeros_and_spread_of_the_real_ones(fit, tows):
    simulated = bd.posterior_predictive(fit)["posterior_predictive"]["response"].to_numpy()
    assert (simulated == 0).mean() == pytest.approx((tows["kg"] == 0).mean(), abs=0.02)
    assert simulated.std() == pytest.approx(tows["kg"].std(), rel=0.15)


@pytest.mark.parametrize("family", ["poisson", None])
def test_counts_are_cut_off_at_zero(tows, family):
    model = bd.Hurdle(bd.Logistic("fish ~ depth"), bd.GLM("fish ~ heat", family=family))
    fit = model.refit(tows, 0, **SHORT)
    assert fit["posterior"]["amount_intercept"].mean() == pytest.approx(0.3, abs=0.2)
    caught = tows[tows["fish"] > 0]
    assert draws(fit, caught, component="amount").mean() == pytest.approx(
        caught["fish"].mean(), 0.03
    )
    assert draws(fit, tows).mean() == pytest.approx(tows["fish"].mean(), rel=0.05)


def test_a_category_without_any_catch_is_still_predicted(tows):
    table = tows.assign(floor=np.where((tows["kg"] == 0) & (tows["heat"] > 0), "rock", "mud"))
    model = bd.Hurdle(bd.BART("kg ~ floor", trees=10), bd.BART("kg ~ floor + heat", trees=10))
    found = bd.predict(model.refit(table, 0, **SHORT), table, **QUIET)["mean"].to_series()
    assert found.notna().all() and found[table["floor"] == "rock"].mean() < 0.2


def test_a_saved_fit_and_a_selection_of_its_draws_predict_alike(fit, tows, tmp_path):
    bd.save(fit, tmp_path / "fit.nc")
    loaded = bd.load(tmp_path / "fit.nc")
    loaded["posterior"] = loaded["posterior"].to_dataset().sel(draw=[3, 7])
    np.testing.assert_allclose(draws(loaded, tows), draws(fit, tows)[:, [3, 7]])


def test_a_total_sums_each_draw_over_true_areas(fit):
    rng = np.random.default_rng(1)
    values = {k: (("time", "y", "x"), rng.normal(0, 0.5, (2, 3, 4))) for k in ("depth", "heat")}
    coords = {"time": [2000, 2001], "y": [60.0, 50, 40], "x": [0.0, 10, 20, 30]}
    layers = with_crs(xr.Dataset(values, coords), "EPSG:4326").where(lambda ds: ds["x"] > 0)
    edges = np.sin(np.radians([65, 55, 45, 35]))
    area = xr.DataArray(6371**2 * np.radians(10) * -np.diff(edges), dims="y")
    expected = (bd.predict_draws(fit, layers, group=2000, **QUIET) * area).sum(["y", "x"])
    for given in (layers, layers.chunk(y=2)):
        found = bd.total(fit, given.assign(year=2000), **QUIET)
        np.testing.assert_allclose(found["draws"].transpose(*expected.dims), expected, rtol=0.01)
        np.testing.assert_allclose(found["upper"], expected.quantile(0.95, ["chain", "draw"]), 0.01)


def test_a_change_of_range_reads_a_year_that_is_no_map(fit):
    values = {k: (("y", "x"), np.linspace(-1, 1, 12).reshape(3, 4)) for k in ("depth", "heat")}
    layers = with_crs(xr.Dataset(values, {"y": [2.0, 1, 0], "x": [0.0, 1, 2, 3]}), "EPSG:4326")
    given = layers.assign(year=2001)
    expected = bd.range_change(fit, layers, layers, 0.7, group=2001, **QUIET)
    xr.testing.assert_equal(bd.range_change(fit, given, given, 0.7, **QUIET), expected)


def test_a_total_over_a_table_is_by_year_and_reports_gaps(fit, tows):
    cells = tows.assign(depth=tows["depth"].mask(tows.index < 5))
    with pytest.warns(UserWarning, match="cells lack"):
        found = bd.total(fit, cells, 4, "year", **QUIET)
    expected = 4 * bd.predict(fit, cells, **QUIET)["mean"].to_series().groupby(cells["year"]).sum()
    np.testing.assert_allclose(found["mean"], expected)
    assert found["area"].sum() == 4 * 395


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        (MODEL, lambda t: t.assign(kg=t["kg"] + 1), "needs zeros"),
        (MODEL, lambda t: t.assign(kg=t["kg"].mask(t.index == 7, -2)), "-2 in row 7.*negative"),
        (
            MODEL.replace(presence=bd.Logistic("any ~ depth")),
            lambda t: t.assign(any=t["heat"] > 0),
            "'any' and 'kg' disagree in row",
        ),
    ],
)
def test_tables_that_cannot_serve_are_refused(tows, model, change, message):
    with pytest.raises(ValueError, match=message):
        model.fit(change(tows))


def test_amounts_must_be_positive():
    with pytest.raises(ValueError, match="family='generalised_gamma', 'gamma'"):
        bd.Hurdle(bd.Logistic("kg ~ depth"), bd.Linear("kg ~ depth"))


def test_a_total_that_a_few_draws_dominate_says_so(fit):
    with pytest.warns(UserWarning, match="Report the median"):
        found = bd.total(fit, pd.DataFrame({"depth": [0.0], "heat": 200.0}), 1, **QUIET)
    assert found["median"] == found["draws"].median() < found["mean"] / 10


def test_the_loss_is_the_tweedie_deviance(tows):
    y, predicted = tows["kg"].to_numpy(), np.exp(tows["heat"].to_numpy())
    expected = mean_tweedie_deviance(y, predicted, power=1.5)
    assert family_named("hurdle").loss(y, predicted).mean() == pytest.approx(expected)


def _tows() -> pd.DataFrame:
    rng = np.random.default_rng(3)
    tows = pd.DataFrame({"depth": rng.normal(size=150), "bed": ["mud", "rock", "sand"] * 50})
    return tows.assign(kg=rng.integers(0, 2, 150) * rng.gamma(9, 1 + 2 * (tows["bed"] == "sand")))


@pytest.mark.parametrize("formula", ["kg ~ bed + depth", "kg ~ depth + linear(bed)"])
def test_a_level_with_no_catch_is_pooled_and_less_certain(formula):
    tows = _tows().assign(kg=lambda rows: rows["kg"] * (rows["bed"] != "rock"))
    amount = bd.BART(formula, trees=5) if "linear" in formula else bd.GLM(formula)
    with pytest.warns(UserWarning, match="'bed' is 'rock'"):
        fit = bd.Hurdle(bd.Logistic("kg ~ bed"), amount).refit(tows, 0, chains=1, tune=30, draws=60)
    mud, rock, sand = bd.predict_draws(fit, tows[:3].assign(depth=0), component="amount")[0].T
    assert (mud.mean(), sand.mean()) == pytest.approx((9, 27), rel=0.3)
    assert 9 < rock.median() < 27 and np.log(rock).std() > 3 * np.log(mud).std()


def test_codes_for_nodata_are_left_out_and_a_real_999_is_not():
    model, tows = bd.Hurdle(bd.Logistic("kg ~ depth"), bd.GLM("kg ~ depth")), _tows()
    tows.loc[0, "kg"] = 999
    assert len(model.prepare(tows).y) == 150
    tows.loc[:1, "kg"] = 9999, -9999
    with pytest.warns(UserWarning):
        assert list(model.prepare(tows).table.index) == list(range(2, 150))


def test_parts_keep_the_knots_that_their_fields_gained_in_fitting():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(0, 100, (700, 2)), columns=["x", "y"])
    waves = np.sin(table / 3).sum(axis=1)
    table["kg"] = (rng.random(700) < 0.8) * rng.gamma(30, np.exp(waves) / 30)
    model = bd.Hurdle(bd.Logistic("kg ~ 1"), bd.GLM("kg ~ field()"))
    hurdle = model.refit(table, 0, chains=1, draws=20, tune=20)
    assert hurdle["component_1/posterior"].sizes["knot"] > FIRST_KNOTS
    new = table[:20] + 0.5
    presence, amount = (draws(hurdle, new, component=name) for name in ("presence", "amount"))
    np.testing.assert_allclose(draws(hurdle, new), presence * amount, rtol=1e-5)


def test_the_expected_catch_is_proportional_to_the_effort():
    tows = _tows().assign(hours=np.linspace(1, 2, 150))
    timed = "kg ~ depth + offset(log(hours))"
    with pytest.raises(ValueError, match="offset in the amount part alone"):
        bd.Hurdle(bd.Logistic(timed), bd.GLM(timed)).fit(tows)
    fit = bd.Hurdle(bd.Logistic("kg ~ depth"), bd.GLM(timed)).refit(tows, 0, **SHORT)
    short, long = (draws(fit, tows[:2].assign(hours=hours)) for hours in (1, 10))
    np.testing.assert_allclose(long, 10 * short, rtol=1e-5)


def test_a_year_without_a_catch_has_a_small_total():
    rng = np.random.default_rng(0)
    tows = pd.DataFrame({"year": np.repeat(range(6), 40)})
    tows["kg"] = (tows["year"] > 0) * rng.binomial(1, 0.5, 240) * rng.gamma(4, 2.5, 240)
    model = bd.Hurdle(bd.GLM("kg ~ C(year)"), bd.GLM("kg ~ C(year)", family="gamma"))
    with pytest.warns(UserWarning, match="pools its levels"):
        fit = model.refit(tows, 0)
    amount = bd.predict(fit, tows[:1], component="amount")
    assert 8 < amount["mean"].item() < 12.5
    assert 0 < bd.predict(fit, tows[:1])["upper"].item() < 1.5
