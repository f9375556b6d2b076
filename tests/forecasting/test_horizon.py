"""The rule of shelf life, checks on held-out rows, and range change."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesdm as bd
from bayesdm.geo.geometry import cell_area_km2


def with_widths(widths, times=None, error=0.01):
    width = xr.DataArray(
        np.array(widths, float), {"t": range(len(widths)) if times is None else times}, "t"
    )
    zeros = dict.fromkeys(["mean", "param_var", "obs_lower", "beyond_range"], 0 * width)
    variables = zeros | {
        "obs_upper": width,
        "obs_width_mcse": 0 * width + error,
        "training_range": 1.0,
    }
    return xr.Dataset(variables, attrs={"time": "t", "family": "gaussian", "saturates": 0})


@given(st.lists(st.sampled_from([0.5, 1.5, np.nan]), min_size=1, max_size=9), st.integers(1, 3))
def test_the_horizon_is_the_start_of_the_first_long_run(widths, min_run):
    known = [(t, width) for t, width in enumerate(widths) if not np.isnan(width)]
    runs = (known[i : i + min_run] for i in range(len(known)))
    expected = next((run[0][0] for run in runs if all(w > 1 for _, w in run)), np.nan)
    life = bd.shelf_life(with_widths(widths).isel(t=slice(None, None, -1)), min_run=min_run)
    assert_allclose(life.horizon, expected)
    useful = [t for t, width in known if width < 1 and not t >= expected]
    assert_allclose(life.at_least_until, max(useful, default=np.nan))


def test_the_crossing_and_its_error_are_interpolated():
    life = bd.shelf_life(with_widths(0.52 + 0.1 * np.arange(10), error=0.03))
    assert_allclose([life.horizon, life.crossing, life.horizon_mcse], [5, 4.8, 0.3])
    assert life.cause == "width"


def test_dates_give_dates():
    dates = pd.date_range("2030-06-15", periods=10, freq=pd.DateOffset(years=1))
    life = bd.shelf_life(with_widths(0.52 + 0.1 * np.arange(10), dates).isel(t=[5, 1, 9, 0, 4, 6]))
    assert life.horizon == np.datetime64("2035-06-15")
    assert life.shelf_life == pytest.approx(5, abs=0.01)
    assert "2035-06-15" in life.attrs["summary"]


def test_only_a_real_trend_is_projected():
    rising = bd.shelf_life(with_widths(0.5 + 0.02 * np.arange(20)))
    assert np.isnan(rising.horizon)
    assert rising.attrs["summary"].startswith("Useful at least until 19; the trend points to 25.")
    noisy = 0.9 + np.random.default_rng(0).normal(0, 0.02, 20)
    for widths in (noisy, 0.98 + 0.001 * np.arange(15), 0.1 + 0.005 * np.arange(20), [0.7, 0.9]):
        assert np.isnan(bd.shelf_life(with_widths(widths)).projected_horizon)


def test_binary_models_end_where_drivers_leave_the_range(logistic, linear, future):
    result = bd.forecast(logistic, future, "year")
    life = bd.shelf_life(result)
    assert (life.cause, life.horizon) == ("range", future.year[future.a > 5].min())
    assert bd.shelf_life(result, within_range=False).cause == "not reached"
    assert bd.shelf_life(bd.forecast(logistic, future, "year", {"a": 2})).cause == "width"
    assert bd.shelf_life(bd.forecast(linear, future, "year"), 100).cause == "not reached"
    with pytest.warns(UserWarning, match="Lower threshold"):
        bd.shelf_life(result, threshold=1)


def test_a_shelf_life_needs_one_series_of_times(linear, future):
    with pytest.raises(ValueError, match="no times"):
        bd.shelf_life(bd.forecast(linear, future))
    two = pd.concat([future.assign(plot="p"), future.assign(plot="q", a=3.0)])
    with pytest.raises(ValueError, match="series="):
        bd.shelf_life(bd.forecast(linear, two, "year"))
    life = bd.shelf_life(bd.forecast(linear, two, "year", series="plot"), 5)
    assert list(life.cause) == ["width", "not reached"]
    with pytest.raises(ValueError, match="response_scale"):
        bd.shelf_life(with_widths([1, 2]), (5, 3))


def test_more_noise_shortens_the_horizon(linear, future):
    result = bd.horizon_sensitivity(linear, future, "year", {"a": 0.6}, (0, 1, 2), response_scale=6)
    assert (result.horizon.diff("noise_factor") < 0).all()
    doubled = bd.shelf_life(bd.forecast(linear, future, "year", {"a": 1.2}), 6)
    assert_allclose(result.crossing.sel(noise_factor=2), doubled.crossing)


def test_scores_match_the_closed_form_for_a_normal_forecast(given_draws, series):
    ones = np.ones(400)
    idata = given_draws(bd.Linear("growth ~ a"), series, 0 * ones, [ones], sigma=0.8 * ones)
    result = bd.check_forecast(idata, series, "year", {"a": 0.6})
    z = (series.growth - series.a).to_numpy()
    crps = z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5
    y = series.growth.to_numpy()
    climatology = abs(y - y[:, None]).mean() / 2
    assert_allclose(result.pit, stats.norm.cdf(z), atol=0.002)
    assert_allclose(result.crps, crps, atol=0.015)
    assert_allclose(result.skill, 1 - crps.mean() / climatology, atol=0.005)
    assert result.coverage.sel(level=0.8) == np.mean(abs(z) < 1.2816)


def test_the_randomised_pit_is_uniform_only_for_the_true_model(given_draws, series):
    rng, ones = np.random.default_rng(0), np.ones(40)
    idata = given_draws(bd.Logistic("seen ~ a"), series, -3 * ones, [ones])
    table = pd.DataFrame({"a": rng.uniform(1, 5, 3000)})
    right, wrong = (
        bd.check_forecast(
            idata, table.assign(seen=rng.random(3000) < special.expit(table.a - shift))
        )
        for shift in (3, 2)
    )
    assert stats.kstest(right.pit, "uniform").pvalue > 0.01
    assert stats.kstest(wrong.pit, "uniform").pvalue < 1e-6
    assert_allclose(right.coverage, right.level, atol=0.025)


@pytest.mark.filterwarnings("ignore:.*beyond the training range")
def test_range_change_pairs_its_draws(bart, warming):
    before, after = warming.sel(time=2020), warming.sel(time=2027)
    after = after.assign(bio1=after.bio1.where(after.y < 48))
    p0, p1 = (bd.predict_draws(bart, layers) for layers in (before, after))
    lost = (cell_area_km2(before) * ((p0 >= 0.5) & (p1 < 0.5))).sum(["y", "x"])
    for chunked in (before, before.chunk(x=5)):
        with pytest.warns(UserWarning, match="16% of the area .* gaps in after"):
            result = bd.range_change(bart, chunked, after, 0.5)
        found = result.sel(change="lost")
        assert_allclose([found["mean"], found.upper], [lost.mean(), lost.quantile(0.95)])
        assert (result.kept.isnull() == after.bio1.isnull()).all()
    same = bd.range_change(bart, before, before)
    assert same.upper.sel(change="gained") == 0 < same.lower.sel(change="kept")
    assert same.threshold == bd.range_map(bart, before).attrs["threshold"]
    assert set(same.coords) == {"change", "y", "x", "spatial_ref"}
    with pytest.raises(ValueError, match="one map each"):
        bd.range_change(bart, warming, after)


def test_a_series_of_two_scales_is_not_taken_for_low_and_high(linear, future):
    two = pd.concat([future.assign(plot="p"), future.assign(plot="q")])
    result = bd.forecast(linear, two, "year", series="plot", draws=40)
    ratio = bd.shelf_life(result, pd.Series({"q": 4.0, "p": 8.0})).ratio
    assert_allclose(ratio.sel(plot="q"), 2 * ratio.sel(plot="p"))
    ends = pd.Series({"min": 4.0, "max": 8.0})
    assert_allclose(bd.shelf_life(result, ends).ratio.sel(plot="q"), ratio.sel(plot="q"))


def test_a_balanced_fit_is_scored_at_the_true_prevalence(given_draws, series):
    idata = given_draws(bd.Logistic("seen ~ a"), series, np.zeros(40), [np.zeros(40)])
    idata.attrs["trained_prevalence"] = 0.5
    assert_allclose(bd.check_forecast(idata, series).crps, (series.seen - 0.35) ** 2, rtol=1e-5)


def test_range_change_does_not_ignore_a_group_that_one_side_lacks(given_draws, series, warming):
    ones, layers = np.ones(8), warming.isel(time=0).rename(bio1="a", region="site")
    others = {"tau": ones, "group_intercept": np.ones((8, 2))}
    idata = given_draws(bd.Logistic("seen ~ a + (1|site)"), series, ones, [ones], **others)
    with pytest.raises(ValueError, match="no layer 'site'"):
        bd.range_change(idata, layers.drop_vars("site"), layers, 0.5)


@pytest.mark.filterwarnings("ignore:.*beyond the training range")
def test_range_change_heeds_a_group_that_is_a_coordinate(given_draws, series, warming):
    zeros, layers = np.zeros(8), warming.isel(time=0).rename(bio1="a")
    others = {"tau": zeros + 1, "group_intercept": np.tile([3.0, -3.0], (8, 1))}
    idata = given_draws(bd.Logistic("seen ~ a + (1|site)"), series, zeros, [zeros], **others)
    good, poor = (layers.assign_coords(site=site) for site in sorted(set(series["site"])))
    lost = bd.range_change(idata, good, poor, 0.5)["lower"].sel(change="lost")
    assert_allclose(lost, cell_area_km2(layers).where(layers["a"].notnull()).sum())


@pytest.mark.filterwarnings("ignore:.*beyond the training range")
def test_range_change_matches_cells_whatever_their_order_and_rounding(bart, warming):
    before, after = warming.sel(time=2020), warming.sel(time=2027)
    south_up = after.sortby("y").assign_coords(x=after["x"].astype("float32"))
    assert bd.range_change(bart, before, south_up).equals(bd.range_change(bart, before, after))
    with pytest.raises(ValueError, match="different grids"):
        bd.range_change(bart, before, after.assign_coords(x=after["x"] + 0.3))


def test_a_failure_at_the_last_step_is_a_horizon():
    life = bd.shelf_life(with_widths([0.5, 1.5, 0.5, 1.5, np.nan]))
    assert (life.horizon, life.cause, life.at_least_until) == (3, "width", 2)


def test_a_shelf_life_is_counted_from_the_end_of_the_training_data(linear, future):
    lives = [
        bd.shelf_life(bd.forecast(linear, rows, "year", draws=400), response_scale=6)
        for rows in (future, future[4:])
    ]
    horizon = lives[0].horizon
    assert [life.shelf_life for life in lives] == [horizon - 2020] * 2
    assert "from 2020, the end of the training data" in lives[1].attrs["summary"]
    in_steps = bd.forecast(linear, future.assign(step=range(20)), "step", draws=400)
    assert bd.shelf_life(in_steps, 6).attrs["origin_rule"] == "the first time of the forecast"
    assert bd.shelf_life(in_steps, 6, origin=-5).shelf_life == horizon - 2021 + 5
    with pytest.raises(ValueError, match="such as 2020"):
        bd.shelf_life(in_steps, origin="2020-01-01")


def test_years_of_training_date_the_origin_of_a_forecast_in_dates(linear, future):
    dated = future.assign(time=pd.to_datetime(future.pop("year").astype(str), format="%Y"))
    result = bd.forecast(linear, dated, draws=400)
    life = bd.shelf_life(result, 6)
    assert life.origin == np.datetime64("2020-01-01")
    assert bd.shelf_life(result, 6, origin=2010).shelf_life.item() == pytest.approx(
        life.shelf_life.item() + 10, abs=0.01
    )


def test_a_line_beside_the_trees_may_leave_its_training_range(series, future):
    model = bd.BART("growth ~ b + linear(year)", trees=5)
    fit = model.refit(series, 0, chains=2, draws=20, tune=10)
    result = bd.forecast(fit, future.assign(b=np.where(future.year < 2030, 0, 9)), "year")
    life = bd.shelf_life(result, response_scale=1000)
    assert (life.horizon, life.cause) == (2030, "range")
    assert bd.shelf_life(result, 1000, within_range=True).horizon == 2021


def test_an_empty_future_is_refused(bart, warming):
    now = warming.isel(time=0)
    with pytest.raises(ValueError, match="'bio12' of after has no values"):
        bd.range_change(bart, now, now.assign(bio12=now.bio12 * np.nan))
    east = now.x > now.x.median()
    with pytest.raises(ValueError, match="No cell can be predicted both"):
        bd.range_change(bart, now.where(east), now.where(~east))
