"""Which cells, times and groups are summed, and which random numbers a fit has."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayesdm as bd
from bayesdm.geo.crs import with_crs

QUIET = {"cores": 1, "progressbar": False}
SHORT = {"chains": 1, "draws": 200, "tune": 50, "random_seed": 3} | QUIET
YEARS = [2001, 2002, 2003]
pytestmark = pytest.mark.filterwarnings("ignore")


def survey(seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"depth": rng.uniform(1, 2, 240), "heat": rng.uniform(1, 2, 240)})
    table = table.assign(year=YEARS * 80, plot=np.repeat(range(40), 6))
    plots = rng.normal(0, 0.7, 40)[table["plot"]]
    return table.assign(n=rng.poisson(np.exp(plots + 0.6 * (table["year"] - 2001))))


@cache
def counts(terms, seed=0):
    table = survey(seed).assign(campagne=lambda rows: rows["year"])
    return bd.GLM(f"n ~ {terms}", family="poisson").fit(table, **SHORT)


def coast(times=None):
    """Twelve cells of sea and twelve of land. Only the depth tells them apart."""
    values = np.linspace(1, 2, 24).reshape(4, 6)
    maps = {"depth": np.where(np.arange(6) < 3, values, np.nan), "heat": values}
    axes = {"y": [3.0, 2, 1, 0], "x": np.arange(6.0)}
    layers = with_crs(xr.Dataset({k: (("y", "x"), v) for k, v in maps.items()}, axes), 4326)
    return layers if times is None else layers.expand_dims(time=times).copy(deep=True)


@pytest.mark.parametrize("terms", ["year", "C(year)", "(1|year)", "(1|campagne)"])
@pytest.mark.parametrize("times", [YEARS, pd.to_datetime([f"{y}-07-01" for y in YEARS])])
def test_each_time_of_the_layers_is_its_own_year_over_the_sea_alone(terms, times):
    fit, layers = counts(terms), coast(times)[["depth"]]
    each = bd.predict(fit, pd.DataFrame({"year": YEARS, "campagne": YEARS}), **QUIET)["mean"]
    np.testing.assert_allclose(bd.total(fit, layers, 1, **QUIET)["mean"], 12 * each, 1e-5)
    last = bd.predict(fit, layers.isel(time=-1), **QUIET)["mean"]
    np.testing.assert_allclose(last, each[-1].item() + 0 * coast()["depth"], 1e-5)
    cut = each[[0, -1]].mean().item()
    change = bd.range_change(fit, layers.isel(time=0), layers.isel(time=-1), cut, **QUIET)
    np.testing.assert_allclose(change["gained"], 1 + 0 * coast()["depth"], atol=0.02)


def test_layers_that_disagree_on_the_region_are_refused_unless_the_areas_state_it():
    fit, layers = counts("year"), coast(YEARS)
    with pytest.raises(ValueError, match="'depth' covers fewer cells"):
        bd.total(fit, layers, 1, **QUIET)
    stated = layers.assign(km2=2 + 0 * coast()["depth"])
    assert (bd.total(fit, stated, "km2", **QUIET)["area"] == 24).all()


def test_gaps_at_one_time_are_refused_in_layers_and_in_a_table():
    fit, layers = counts("depth"), coast(YEARS)
    layers["depth"][1, 0] = np.nan
    with pytest.raises(ValueError, match="'depth' leave 75.0% of the area"):
        bd.total(fit, layers, 1, **QUIET)
    with pytest.raises(ValueError, match="read as a change"):
        bd.total(fit, layers.to_dataframe().reset_index(), 1, "time", **QUIET)
    stated = layers.assign(km2=1 + 0 * layers["depth"].max("time", skipna=False))
    result = bd.total(fit, stated, "km2", **QUIET)
    np.testing.assert_allclose(result["mean"], result["mean"][0].item())


@pytest.mark.parametrize(("gaps", "cells"), [(2, 12), (24, None), (100, 24)])
def test_a_layers_gaps_are_predicted_only_if_training_had_as_many(gaps, cells):
    table = survey().assign(depth=lambda rows: rows["depth"].mask(rows.index < gaps))
    model = bd.BART("n ~ depth + heat", trees=3, family="gaussian")
    fit = model.refit(table, 0, chains=1, draws=5, tune=5)
    if cells is None:
        with pytest.raises(ValueError, match="missing in 50% of the cells, but in 10%"):
            bd.total(fit, coast(), 1, **QUIET)
    else:
        assert bd.total(fit, coast(), 1, **QUIET)["area"] == cells
        assert bd.predict(fit, coast(), **QUIET)["mean"].count() == cells


def test_cells_average_over_plots_and_share_a_new_year():
    fit, cells = counts("depth + (1|plot) + (1|year)"), survey()[["depth"]]
    typical = bd.predict_draws(fit, cells, include_group=False, **QUIET).sum("obs")
    in_year = bd.predict_draws(fit, cells.assign(plot=0), **QUIET).sum("obs")
    posterior = fit["posterior"]
    one_plot = posterior["group_intercept_plot"].isel(group_plot=0, drop=True)
    expected = in_year * np.exp(posterior["tau_plot"] ** 2 / 2 - one_plot)
    for table in (cells, cells.assign(plot=None)):
        np.testing.assert_allclose(bd.total(fit, table, 1, **QUIET)["draws"], expected, 1e-5)
    assert np.log(expected / typical).std() > 0.4


def test_a_hurdle_averages_both_parts_over_plots():
    table = survey().assign(kg=lambda rows: rows["n"] * rows["heat"])
    model = bd.Hurdle(bd.GLM("kg ~ (1|plot)", link="probit"), bd.GLM("kg ~ (1|plot)"))
    fit, cell = model.fit(table, **SHORT), survey()[["depth"]][:1]
    plots = pd.DataFrame({"plot": np.arange(100, 2100)})
    ratio = bd.total(fit, cell, 1, **QUIET)["draws"] / bd.predict_draws(fit, plots).mean("obs")
    assert abs(ratio.mean() - 1) < 0.005 and abs(ratio - 1).max() < 0.1


def test_a_new_year_is_drawn_in_only_where_tau_is_far_beyond_the_known_years():
    fit, new = counts("(1|year)").copy(deep=True), pd.DataFrame({"year": [2050]})
    centre = bd.predict_draws(fit, pd.DataFrame({"year": YEARS}), "link").mean("obs")
    level = bd.predict_draws(fit, new, "link", include_group=False).squeeze("obs")
    for tau, mean, sd in ((0.5, level, 0.5), (1e6, centre, 1.5)):
        fit["posterior"]["tau"] = xr.full_like(fit["posterior"]["tau"], tau)
        drawn = bd.predict_draws(fit, new, "link").squeeze("obs") - mean
        assert stats.kstest(drawn.values.ravel(), stats.norm(0, sd).cdf).statistic < 0.12
    assert bd.forecast(fit, new, "year", **QUIET)["mean"].item() < 10 * survey()["n"].mean()


def test_species_fitted_under_one_seed_share_no_random_numbers():
    first, second = (counts("depth + (1|year)", seed) for seed in (0, 1))
    rows = pd.DataFrame({"depth": 1.5, "year": [2002, 2050]})
    a, b = (bd.predict_draws(fit, rows, "link").values[0].T for fit in (first, second))
    assert max(abs(stats.spearmanr(x, y).statistic) for x, y in zip(a, b, strict=True)) < 0.25


@pytest.mark.parametrize(("grouping", "lacking"), [("year:half", "half"), ("trip", "trip")])
def test_years_that_differ_only_by_absent_groups_give_no_flat_index(grouping, lacking):
    table = survey().assign(
        half=lambda t: t["plot"] % 2, trip=lambda t: t["year"].map("Q{}".format)
    )
    fit = bd.GLM(f"n ~ (1|{grouping})", family="poisson").fit(table, **SHORT)
    with pytest.raises(ValueError, match=f"the cells have no '{lacking}'"):
        bd.total(fit, coast(YEARS)[["depth"]], 1, **QUIET)
    cells = table.drop_duplicates(["year", "half"])
    index = bd.total(fit, cells, 0.5, by="year", **QUIET)["mean"]
    np.testing.assert_allclose(index, table.groupby("year")["n"].mean(), 0.1)


def test_a_year_that_lacks_rows_of_the_table_is_no_decline():
    cells = pd.DataFrame({"year": YEARS * 10, "x": np.repeat(range(10), 3), "y": 0})
    with pytest.raises(ValueError, match="area of 9 at one time and 10 at another"):
        bd.total(counts("C(year)"), cells[:-1], 1, by="year", **QUIET)


@pytest.mark.parametrize("area", ["km2", 4])
def test_a_cells_area_is_not_counted_again_as_its_effort(area):
    table = survey().assign(km2=0.5)
    fit = bd.GLM("n ~ depth + offset(log(km2))", family="poisson").fit(table, **SHORT)
    with pytest.raises(ValueError, match="would count twice"):
        bd.total(fit, table.assign(km2=4), area)
    found = bd.total(fit, table.assign(km2=1), 4)["mean"]
    assert found == pytest.approx(table["n"].sum() * 4 / 0.5, rel=0.03)


@pytest.mark.parametrize("terms", ["year", "C(year)", "(1|year)"])
def test_years_that_were_fitted_in_another_form_are_refused(terms):
    table, layers = survey().assign(year=lambda rows: rows["year"] - 2000), coast(YEARS)[["depth"]]
    fit = bd.GLM(f"n ~ {terms}", family="poisson").fit(table, **SHORT)
    for analysis in (bd.total, bd.predict):
        with pytest.raises(ValueError, match="the layers' times give 2001"):
            analysis(fit, layers, **QUIET)
    index = bd.total(fit, layers.assign(year=("time", [1, 2, 3])), 1 / 12, **QUIET)["mean"]
    np.testing.assert_allclose(index, table.groupby("year")["n"].mean(), 0.15)


def test_a_series_needs_its_years_whatever_they_are_called():
    table, layers = (
        survey().assign(year_c=lambda rows: rows["year"] - 2002),
        coast(YEARS)[["depth"]],
    )
    centred = bd.GLM("n ~ (1|year_c)", family="poisson").fit(table, **SHORT)
    for fit, new in ((centred, layers), (counts("(1|year)"), layers.rename(time="step"))):
        with pytest.raises(ValueError, match="the cells have no 'year"):
            bd.total(fit, new, 1, **QUIET)


def test_years_of_a_grid_without_coordinates_are_not_added_up():
    cells = pd.DataFrame({"depth": [1.2, 1.2, 1.7] * 3, "year": np.repeat(YEARS, 3)})
    with pytest.raises(ValueError, match="Put 'year' in by="):
        bd.total(counts("C(year)"), cells, 1, **QUIET)


def test_land_in_a_mask_or_in_a_table_is_not_summed():
    fit, sea = counts("C(year)"), coast()["depth"].notnull().to_dataset(name="sea")
    with pytest.raises(ValueError, match="'sea' looks like a mask"):
        bd.total(fit, sea, 1, "year", **QUIET)
    assert (bd.total(fit, 1 * sea, 1, ["year", "sea"], **QUIET)["area"] == 12).all()
    with pytest.raises(ValueError, match="'depth' is missing in 50%"):
        bd.total(fit, coast().to_dataframe(), 1, "year", **QUIET)


def test_nor_is_the_area_counted_twice_on_layers_or_as_a_log():
    table, sea = survey().assign(km2=0.5, log_km2=np.log(0.5)), coast()[["depth"]]
    sea = sea.assign(km2=12_300, log_km2=np.log(12_300))
    for offset in ("log(km2)", "log_km2"):
        fit = bd.GLM(f"n ~ offset({offset})", family="poisson").fit(table, **SHORT)
        with pytest.raises(ValueError, match="would count twice"):
            bd.total(fit, sea, **QUIET)


def test_a_known_group_is_not_new_for_being_written_otherwise():
    table = survey().assign(
        zone=["North", "South"] * 120, plot=lambda t: t["plot"].map("{:03}".format)
    )
    fit = bd.GLM("n ~ (1|plot) + (1|zone)", family="poisson").fit(table, **SHORT)
    rewritten = table.assign(plot=table["plot"].astype(int), zone=table["zone"].str.lower())
    xr.testing.assert_equal(*(bd.predict(fit, new, **QUIET) for new in (table, rewritten)))
    with pytest.raises(ValueError, match="'zone' holds bare codes"):
        bd.total(fit, coast()[["depth"]].assign(zone=coast()["depth"].round()), 1, **QUIET)
