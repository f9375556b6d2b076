"""`DynamicOccupancy` against enumeration, a chain that is run by hand, and unmarked."""

import itertools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import bayesdm as bd
from bayesdm.families import family_named
from bayesdm.observation.dynamic_occupancy import SeveralSeasons
from bayesdm.observation.values import NUMPY, ComponentValues

QUIET = {"progressbar": False, "cores": 1}
SHORT = {"chains": 1, "tune": 30, "draws": 60, "thin": 1}
YEARS = range(2001, 2006)
PARTS = ("initial", "colonisation", "extinction", "detection")
FORMULAS = ("seen ~ bio12", "seen ~ bio12", "seen ~ bio1", "seen ~ wind")
MODEL = bd.DynamicOccupancy(*map(bd.Logistic, FORMULAS), site="plot", season="year")

pytestmark = pytest.mark.filterwarnings("ignore:.*(too few|beyond the training|R-hat)")


def simulated(sites, rng):
    """Wet plots are colonised, and a warm year empties a plot by the next. Some miss years."""
    plots = pd.DataFrame({"plot": range(sites), "bio12": rng.normal(1000, 200, sites)})
    wet, occupied, seasons = (plots["bio12"] - 1000) / 200, rng.random(sites) < 0.5, []
    for year in YEARS:
        season = plots.assign(year=year, bio1=rng.normal(12, 3, sites))
        is_made = rng.random(sites) > 0.1 if year > YEARS[0] else True
        for wind in rng.random((3, sites)):
            seen = occupied & (rng.random(sites) < expit(1 - wind))
            seasons.append(season.assign(wind=wind, seen=np.where(is_made, seen, np.nan)))
        stays = expit(1 - (season["bio1"] - 12) / 2)
        occupied = rng.random(sites) < np.where(occupied, stays, expit(wet - 1))
    return pd.concat(seasons, ignore_index=True).sample(frac=1, random_state=rng)


@pytest.fixture(scope="module")
def visits():
    return simulated(150, np.random.default_rng(1))


@pytest.fixture(scope="module")
def fit(visits):
    return MODEL.fit(visits, random_seed=1, **SHORT, **QUIET)


def chance(fit, part, **values):
    """(..., draw), from the coefficients alone."""
    [x] = values.values()
    posterior = fit["posterior"]
    intercept, slope = (
        posterior[f"{part}_{each}"].values.ravel() for each in ("intercept", "beta")
    )
    return expit(intercept + np.asarray(x, float)[..., None] * slope)


def by_hand(fit, bio12, bio1):
    """(season, ..., draw), from each predictor's value in every season."""
    found = [chance(fit, "initial", bio12=bio12[0])]
    for wet, warm in zip(bio12[:-1], bio1[:-1], strict=True):
        arrives, leaves = (
            chance(fit, "colonisation", bio12=wet),
            chance(fit, "extinction", bio1=warm),
        )
        found.append(found[-1] * (1 - leaves) + (1 - found[-1]) * arrives)
    return np.array(found)


def every_history(initial, arrives, leaves, seasons, detection, seen):
    """Each sequence of states, and its joint chance with what one site's visits found."""
    states = np.array(list(itertools.product((0, 1), repeat=len(arrives) + 1)))
    next_is = np.where(states[:, :-1], 1 - leaves, arrives)
    occupied = np.column_stack([np.full(len(states), initial), next_is])
    found = states[:, seasons] * detection
    prior = np.where(states, occupied, 1 - occupied).prod(axis=1)
    return states, prior * np.where(seen, found, 1 - found).prod(axis=1)


def one_site(seed, seasons, draws=1):
    rng, family = np.random.default_rng(seed), family_named("bernoulli")
    table = pd.DataFrame({"plot": 0, "year": seasons, "seen": rng.random(len(seasons)) < 0.25})
    model = SeveralSeasons(("plot",), season="year")
    sizes = zip(PARTS, (1, max(seasons), max(seasons), len(seasons)), strict=True)
    etas = {name: rng.normal(size=(size, 1)).repeat(draws, axis=1) for name, size in sizes}
    values = {name: ComponentValues(family, eta) for name, eta in etas.items()}
    initial, arrives, leaves, detection = (values[name].mean[:, 0] for name in PARTS)
    exact = every_history(initial[0], arrives, leaves, seasons, detection, table["seen"])
    return model, model.survey(table, "seen"), values, exact


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.lists(st.integers(0, 4), min_size=1, max_size=8).filter(any))
def test_likelihood_and_states_match_enumeration(seed, seasons):
    model, survey, values, (states, joint) = one_site(seed, seasons)
    assert model.log_likelihood(survey, values, NUMPY).item() == pytest.approx(np.log(joint.sum()))
    smoothed = model.state_given_data(survey, values).ravel()
    np.testing.assert_allclose(smoothed, joint @ states / joint.sum())


def test_whole_sequences_of_states_are_drawn_as_often_as_enumeration_says():
    model, survey, values, (states, joint) = one_site(4, [0, 0, 1, 3, 3], draws=40_000)
    drawn = model.sample_states(survey, values, np.random.default_rng(0))[0].T
    shares = [(drawn == sequence).all(axis=1).mean() for sequence in states]
    np.testing.assert_allclose(shares, joint / joint.sum(), atol=0.008)


def test_simulated_histories_are_as_likely_as_the_likelihood_says():
    model, survey, values, (_, joint) = one_site(2, [0, 1, 1, 3], draws=40_000)
    surveys = model.simulate(survey, values, np.random.default_rng(0))
    assert (survey.y == surveys.T).all(axis=1).mean() == pytest.approx(joint.sum(), abs=0.008)
    ever = model.expected_statistic(survey, values)[0, 0]
    assert surveys.any(axis=0).mean() == pytest.approx(ever, abs=0.008)


def enumerated(fit, visits, draw):
    """For each plot in order of appearance, at one draw."""
    for _, own in visits.groupby("plot", sort=False):
        yearly, made = own.groupby("year").first(), own.dropna(subset="seen")
        yield every_history(
            chance(fit, "initial", bio12=yearly["bio12"].iloc[0])[draw],
            chance(fit, "colonisation", bio12=yearly["bio12"][:-1])[:, draw],
            chance(fit, "extinction", bio1=yearly["bio1"][:-1])[:, draw],
            made["year"].to_numpy() - YEARS[0],
            chance(fit, "detection", wind=made["wind"])[:, draw],
            made["seen"],
        )


def test_a_saved_fit_gives_each_sites_states_and_their_turnover(fit, visits, tmp_path):
    bd.save(fit, tmp_path / "fit.nc")
    loaded = bd.load(tmp_path / "fit.nc")
    sites = bd.conditional_occupancy(loaded, keep_draws=True).sel(plot=visits["plot"].unique())
    exact = list(enumerated(fit, visits, 7))
    expected = [joint @ states / joint.sum() for states, joint in exact]
    np.testing.assert_allclose(sites["draws"].isel(chain=0, draw=7), expected, atol=1e-5)
    assert sites["visits"].sum() == visits["seen"].count()
    assert (sites["states"].where(sites["detections"] > 0).min() == 1).all()
    assert float(sites["states"].mean()) == pytest.approx(float(sites["mean"].mean()), abs=0.004)
    gains = [j @ (s[:, 1:] > s[:, :-1]) / j.sum() for s, j in exact]
    shares = bd.turnover(loaded)
    colonised = shares["mean"].sel(share="colonised")
    np.testing.assert_allclose(colonised[1:], np.mean(gains, axis=0), atol=0.012)
    occupied, gained, lost, turnover = shares["draws"].transpose("share", "year", ...).values
    np.testing.assert_allclose(np.diff(occupied, axis=0), (gained - lost)[1:], atol=1e-12)
    np.testing.assert_allclose(turnover[1:], (gained / occupied)[1:])
    assert 0.05 < bd.check_histories(loaded)["p_value"] < 0.99


def test_the_graph_has_the_likelihood_of_enumeration(visits):
    few = visits[visits["plot"] < 25]
    model = bd.DynamicOccupancy(*[bd.Logistic("seen ~ 1")] * 4, site="plot", season="year")
    graph = model.build(few.dropna())
    point = {name: np.zeros_like(value) for name, value in graph.initial_point().items()}
    # At zero, every chance is a half.
    halves = 0.5, np.full(4, 0.5), np.full(4, 0.5)
    expected = sum(
        np.log(every_history(*halves, own["year"] - YEARS[0], 0.5, own["seen"])[1].sum())
        for _, own in few.dropna().groupby("plot")
    )
    found = graph.compile_fn(graph.datalogp, mode="FAST_COMPILE")(point)
    assert found == pytest.approx(expected)


def test_the_sampler_matches_the_posterior_on_a_grid(visits, either_sampler):
    few = visits[(visits["plot"] < 30) & (visits["year"] < 2004)].dropna()
    few = few.groupby(["plot", "year"]).head(2)
    model = bd.DynamicOccupancy(*[bd.Logistic("seen ~ 1")] * 4, site="plot", season="year")
    fit = model.fit(few, chains=1, draws=1200, thin=1, random_seed=1, **QUIET)
    grid = np.array(list(itertools.product(np.linspace(-4.5, 4.5, 19), repeat=4))).T
    log_posterior = -0.5 * np.square(grid.T / (1.81 * np.array([1, 1, 1, 0.75]))).sum(axis=1)
    initial, arrives, leaves, found = expit(grid)
    for _, own in few.groupby("plot"):
        empty, occupied = 1 - initial, initial
        for year in (2001, 2002, 2003):
            seen = own.loc[own["year"] == year, "seen"]
            occupied = occupied * found ** seen.sum() * (1 - found) ** (1 - seen).sum()
            empty = empty * (seen.sum() == 0)
            moved = empty * arrives - occupied * leaves
            empty, occupied = empty - moved, occupied + moved
        log_posterior += np.log(empty + occupied)
    weights = np.exp(log_posterior - log_posterior.max())
    for name, values in zip(PARTS, grid, strict=True):
        mean = np.average(values, weights=weights)
        sd = np.sqrt(np.average((values - mean) ** 2, weights=weights))
        draws = fit["posterior"][f"{name}_intercept"].values
        assert draws.mean() == pytest.approx(mean, abs=0.25 * sd)
        assert draws.std() == pytest.approx(sd, rel=0.2)


def test_each_row_of_a_table_follows_the_earlier_rows_of_its_plot(fit, visits):
    yearly = visits.groupby(["year", "plot"]).first()
    expected = by_hand(fit, *(yearly[name].unstack().to_numpy() for name in ("bio12", "bio1")))
    draws = bd.predict_draws(fit, visits, **QUIET)[0].T
    np.testing.assert_allclose(draws, expected[visits["year"] - 2001, visits["plot"]], atol=1e-5)
    total = bd.total(fit, yearly.reset_index(), 2, by="year", **QUIET)
    np.testing.assert_allclose(total["mean"], 2 * expected.sum(axis=1).mean(axis=1), rtol=1e-5)


@pytest.fixture(scope="module")
def layers():
    return bd.datasets.virtual_landscape((4, 5), years=range(2001, 2013), warming=0.4)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_maps_and_totals_follow_each_cell_through_time(fit, layers, is_lazy):
    expected = by_hand(fit, layers["bio12"].values, layers["bio1"].values)
    new = layers.chunk(time=5, x=3) if is_lazy else layers.isel(time=slice(None, None, -1))
    maps = bd.predict(fit, new, **QUIET)["mean"].sortby("time")
    assert maps.dims == ("time", "y", "x")
    np.testing.assert_allclose(maps, expected.mean(axis=-1), atol=1e-5)
    total = bd.total(fit, new, 1, **QUIET)["mean"].sortby("time")
    np.testing.assert_allclose(total, np.nansum(expected, axis=(1, 2)).mean(axis=1), rtol=1e-5)


def test_future_seasons_between_the_given_ones_are_interpolated(fit, layers):
    some = layers.sel(time=[*YEARS, 2008, 2012])
    full = some[["bio1", "bio12"]].interp(time=layers["time"])
    expected = by_hand(fit, full["bio12"].values, full["bio1"].values).mean(axis=-1)
    np.testing.assert_allclose(bd.predict(fit, some, **QUIET)["mean"][-1], expected[-1], atol=1e-5)
    table = some[["bio1", "bio12"]].to_dataframe().reset_index().rename(columns={"time": "year"})
    last = bd.predict(fit, table, **QUIET)["mean"][(table["year"] == 2012).to_numpy()]
    np.testing.assert_allclose(last, expected[-1].ravel(), atol=1e-5)


def test_a_change_of_range_compares_the_last_seasons_of_two_histories(fit, layers):
    inside = by_hand(fit, layers["bio12"].values, layers["bio1"].values) >= 0.3
    change = bd.range_change(fit, layers.sel(time=YEARS), layers, threshold=0.3, **QUIET)
    is_mapped = change["lost"].notnull().values
    expected = (inside[4] & ~inside[-1]).mean(axis=-1)
    assert expected[is_mapped].max() > 0.5
    np.testing.assert_allclose(change["lost"].values[is_mapped], expected[is_mapped], atol=0.02)


def test_a_forecast_lags_behind_its_climate_and_carries_lasting_noise(fit):
    years = np.arange(2001, 2021)
    series = pd.DataFrame({"year": years, "bio12": 1000.0, "bio1": np.where(years < 2010, 8, 16)})
    sds = 2.0 * (years > 2005)
    nodes, weights = np.polynomial.hermite_e.hermegauss(21)
    warmth = series["bio1"].to_numpy()[:, None] + sds[:, None] * nodes
    expected = by_hand(fit, np.full(warmth.shape, 1000), warmth)
    means = np.average(expected, axis=1, weights=weights)
    drivers = np.average(np.square(expected - means[:, None]), axis=1, weights=weights)
    forecast = bd.forecast(fit, series, env_noise={"bio1": sds}, **QUIET)
    np.testing.assert_allclose(forecast["mean"], means.mean(axis=1), atol=0.003)
    np.testing.assert_allclose(forecast["env_var"], drivers.mean(axis=1), rtol=0.1, atol=1e-9)
    assert forecast["mean"].sel(year=2010) > forecast["mean"].sel(year=2011) + 0.2
    life = bd.shelf_life(forecast, threshold=0.01)
    assert life["origin"] == life["horizon"] == 2005
    members = pd.concat([series.assign(gcm="a"), series.assign(gcm="b", bio1=8)])
    both = by_hand(fit, np.full((20, 2), 1000), members["bio1"].to_numpy().reshape(2, -1).T)
    pooled = bd.forecast(fit, members, ensemble="gcm", **QUIET)
    np.testing.assert_allclose(pooled["mean"], both.mean(axis=(1, 2)), atol=1e-5)


def test_a_curve_holds_its_predictor_at_one_value_in_every_season(fit, visits):
    wet = np.tile(visits.groupby("plot")["bio12"].first(), (5, 1))
    expected = [by_hand(fit, wet, np.full(wet.shape, value))[-1].mean() for value in (8, 16)]
    curve = bd.partial_dependence(fit, "bio1", grid=[8, 16], **QUIET)
    np.testing.assert_allclose(curve["mean"], expected, atol=1e-5)
    change = bd.contrast(fit, {"bio1": 8}, {"bio1": 16})["mean"].sel(quantity=["before", "after"])
    np.testing.assert_allclose(change, expected, atol=1e-5)
    yearly = bd.predict(fit, visits, **QUIET)["mean"].to_series().groupby(visits["year"]).mean()
    trend = bd.contrast(fit, {"year": 2001}, {"year": 2004})["mean"].sel(quantity="difference")
    assert trend.item() == pytest.approx(yearly[2004] - yearly[2001], abs=1e-5)


def test_a_slope_is_taken_along_each_sites_own_history(fit, visits):
    seasons = visits.drop_duplicates(["plot", "year"])
    wet, warm = (
        seasons.pivot(index="year", columns="plot", values=name).to_numpy()
        for name in ("bio12", "bio1")
    )
    slopes = (by_hand(fit, wet, warm + 0.001) - by_hand(fit, wet, warm - 0.001)) / 0.002
    for table, expected in ((None, slopes[-1]), (seasons, slopes)):
        found = bd.contrast(fit, "bio1", table=table)["mean"].item()
        assert found == pytest.approx(expected.mean(), rel=1e-3)


def test_importance_reaches_every_mapped_part_and_folds_hold_out_sites(fit, visits):
    rises = bd.importance(fit, **QUIET)["mean"].to_series()
    # Only extinction reads bio1, and only colonisation truly depends on bio12.
    assert 0.03 < rises["bio12"] < rises["bio1"] < 1
    flat = bd.DynamicOccupancy(*[bd.Logistic("seen ~ 1")] * 4, site="plot", season="year")
    scores = bd.cross_validate({"flat": flat, "true": MODEL}, visits, folds=2, **SHORT, **QUIET)
    assert 0.15 < scores.loc["true", "log_score"] - scores.loc["flat", "log_score"] < 1


def test_year_effects_and_plot_effects_enter_each_step(visits):
    parts = ("seen ~ 1", "seen ~ C(year)", "seen ~ (1|plot)", "seen ~ 1")
    model = bd.DynamicOccupancy(*map(bd.Logistic, parts), site="plot", season="year")
    fit = model.fit(visits.dropna(), random_seed=1, **SHORT, **QUIET)
    rows = pd.DataFrame({"year": YEARS, "plot": 3})
    initial, arrives, leaves = (
        bd.predict_draws(fit, rows[:4], component=name, **QUIET).values[0].T for name in PARTS[:3]
    )
    expected = [initial[0]]
    for step in range(4):
        expected.append(expected[-1] * (1 - leaves[step]) + (1 - expected[-1]) * arrives[step])
    np.testing.assert_allclose(bd.predict_draws(fit, rows, **QUIET)[0].T, expected, atol=1e-5)
    strangers = pd.DataFrame({"year": 2005, "plot": range(1000, 3000)})
    total = bd.total(fit, pd.DataFrame({"year": [2005]}), 1, **QUIET)["mean"].item()
    assert total == pytest.approx(
        bd.predict(fit, strangers, **QUIET)["mean"].values.mean(), abs=0.002
    )
    with pytest.raises(ValueError, match=r"what follows 2005.*\(1\|year\)"):
        bd.predict(fit, rows.assign(year=2006), **QUIET)


def test_predictors_that_never_changed_need_no_history(visits, layers):
    model = MODEL.replace(extinction=bd.Logistic("seen ~ bio12"))
    fit = model.fit(visits.dropna(), random_seed=1, **SHORT, **QUIET)
    wet = np.tile([800, 1200], (9, 1))
    alone = bd.predict(fit, pd.DataFrame({"year": 2009, "bio12": wet[0]}), **QUIET)
    np.testing.assert_allclose(alone["mean"], by_hand(fit, wet, wet)[-1].mean(axis=1), atol=1e-5)
    totals = bd.total(fit, pd.DataFrame({"bio12": wet[0]}), 1, by="year", **QUIET)["mean"]
    np.testing.assert_allclose(totals, by_hand(fit, wet, wet)[:5].sum(1).mean(1), atol=1e-5)
    held = layers["bio12"].sel(time=np.maximum(layers["time"], 2006)).values
    later = bd.predict(fit, layers.sel(time=slice(2006, None)), **QUIET)["mean"]
    np.testing.assert_allclose(later, by_hand(fit, held, held)[5:].mean(axis=-1), atol=1e-5)
    with pytest.raises(ValueError, match="Add its values for 2005"):
        bd.predict(fit, layers.sel(time=[2010, 2012]), **QUIET)


def test_a_year_that_no_site_had_is_a_step_and_a_shared_index_fills_gaps(visits):
    table = visits[visits["year"] != 2003].dropna()
    prepared = MODEL.replace(extinction=bd.Logistic("seen ~ 1")).prepared(table)
    assert sorted(set(prepared.parts["extinction"].training.table["year"])) == list(YEARS[:-1])
    rows = (
        MODEL.prepared(visits.dropna().eval("bio1 = year % 3")).parts["extinction"].training.table
    )
    assert len(rows) == 4 * 150
    assert (rows["bio1"] == rows["year"] % 3).all()


def test_new_data_without_a_history_are_refused(fit, visits, layers):
    refusals = {
        "lack 2001, 2002": layers.sel(time=2005),
        "lack 2003": layers.drop_sel(time=2003),
        "have no time": layers.sel(time=2001, drop=True),
        "such as 2001 at plot": visits[visits["year"] == 2004],
        "name each row's place": visits.drop(columns="plot"),
        "2000 is none of them": visits.assign(year=visits["year"] - 1),
    }
    for message, new in refusals.items():
        with pytest.raises(ValueError, match=message):
            bd.predict(fit, new, **QUIET)


def test_surveys_that_cannot_be_fitted_are_refused_by_row(visits):
    table = visits.sort_index()
    refusals = {
        "'bio1' varies within plot 0, year 2001 .* row 0 .* row 150": table.eval("bio1 = wind"),
        "one visit in a season, as in rows 0, 1": table.drop_duplicates(["plot", "year"]),
        "Rows .* lack a season of their place": table.dropna(),
        "one season": table[table["year"] == 2001],
        "whole number": table.assign(year=table["year"] / 2),
    }
    for message, bad in refusals.items():
        with pytest.raises(ValueError, match=message):
            MODEL.prepare(bad)


def test_a_site_that_lacks_a_predictor_in_one_season_is_left_out_whole(visits):
    gappy = visits.assign(bio1=visits["bio1"].mask(visits.eval("plot == 5 and year == 2002")))
    with pytest.warns(UserWarning, match="Left out") as caught:
        kept = MODEL.prepare(gappy).table
    assert set(visits["plot"]) - set(kept["plot"]) == {5}
    assert "1 of 150 sites" in str(caught[-1].message)
    assert kept.attrs["left_out"] == {"missing values": len(visits.query("plot == 5").dropna())}


def test_a_yearly_period_is_its_year(visits):
    dates = pd.to_datetime(visits["year"].astype(str))
    for periods in (dates.dt.to_period("Y"), dates.dt.to_period("Y").astype("category")):
        assert set(MODEL.prepare(visits.assign(year=periods)).table["year"]) == set(YEARS)
    for other in (dates.dt.to_period("M"), dates.astype("category")):
        with pytest.raises(ValueError, match="as a whole number"):
            MODEL.prepare(visits.assign(year=other))


def test_single_season_occupancy_keeps_its_draws(visits):
    table = visits[visits["year"] == 2001]
    model = bd.Occupancy(bd.Logistic("seen ~ bio12"), bd.Logistic("seen ~ wind"), site="plot")
    fit = model.fit(table, random_seed=1, **SHORT, **QUIET)
    sites = bd.conditional_occupancy(fit, keep_draws=True)
    xr.testing.assert_allclose(sites["draws"].mean(["chain", "draw"]), sites["mean"])
    assert float(sites["states"].mean()) == pytest.approx(float(sites["mean"].mean()), abs=0.006)


def test_the_crossbill_agrees_with_unmarked(shared):
    table = pd.read_csv(shared / "data/surveys/crossbill.csv")
    table[["elevation", "forest", "day"]] /= [1000, 100, 100]
    parts = ("seen ~ elevation + forest", "seen ~ forest", "seen ~ forest", "seen ~ day")
    model = bd.DynamicOccupancy(*map(bd.Logistic, parts), season="year")
    fit = model.fit(table, chains=1, draws=600, thin=1, random_seed=1, **QUIET)
    names = (f"{part}_{each}" for part in PARTS for each in ("intercept", "beta"))
    means = np.hstack([fit["posterior"][name].mean(["chain", "draw"]) for name in names])
    estimates = [-3.52, 1.18, 3.08, -2.43, 1.88, -0.14, -2.75, -0.45, 1.04]
    errors = np.array([0.57, 0.29, 0.65, 0.17, 0.35, 0.32, 0.69, 0.13, 0.21])
    assert (np.abs(means - estimates) < errors / 2).all()
    shares = [0.300, 0.378, 0.322, 0.375, 0.431, 0.380, 0.391, 0.353, 0.391]
    np.testing.assert_allclose(bd.turnover(fit)["mean"].sel(share="occupied"), shares, atol=0.005)


def test_richness_follows_each_species_through_time(fit, layers):
    richness = bd.richness({"a": fit, "b": fit}, layers, **QUIET)["mean"]
    np.testing.assert_allclose(richness, 2 * bd.predict(fit, layers, **QUIET)["mean"], atol=1e-5)
    first = bd.predict(fit, layers.sel(time=2001), **QUIET)["mean"]
    np.testing.assert_allclose(first, richness[0] / 2, atol=1e-5)
