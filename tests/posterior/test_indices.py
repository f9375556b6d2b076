"""The total, centre, area and edges of a stock, against sums over every draw of every cell."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesdm as bd
from bayesdm.geo.crs import with_crs
from bayesdm.posterior import region_parts
from bayesdm.posterior.profiles import MOST_BANDS, Bands
from bayesdm.support.labels import with_levels

QUIET = {"cores": 1, "progressbar": False}
SHORT = {"chains": 2, "draws": 15, "tune": 30, "random_seed": 1} | QUIET
YEARS = [2001, 2002, 2004]
pytestmark = pytest.mark.filterwarnings("ignore")


def tows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"heat": rng.uniform(-1, 1, 300), "year": YEARS * 100})
    return table.assign(n=rng.poisson(np.exp(2 + table["heat"] * (table["year"] - 2002))))


@cache
def moving():
    """The stock moves from the cold cells to the warm ones."""
    return bd.GLM("n ~ C(year) * heat", family="poisson").fit(tows(), **SHORT)


def sea(x=(0.0, 1, 2, 3, 4, 5), crs=32609):
    heat = np.add.outer(np.linspace(0.3, -0.3, 5), np.linspace(-0.6, 0.6, len(x)))
    heat[0, 0] = np.nan
    maps = {"heat": heat, "km2": 1 + heat**2, "zone": 1.0 + (heat > 0.1)}
    axes = {"y": [54.0, 53, 52, 51, 50], "x": np.array(x)}
    layers = with_crs(xr.Dataset({k: (("y", "x"), v) for k, v in maps.items()}, axes), crs)
    return layers.assign(zone=with_levels(layers["zone"], {1: "cold", 2: "warm"}))


def as_table(layers):
    table = layers.drop_vars("spatial_ref").to_dataframe().dropna().reset_index()
    return table.assign(zone=table["zone"].map({1: "cold", 2: "warm"}))


def brute_force(fit, cells):
    """Each index by its definition, as (draw,). Edges come from cells cut into 400 strips."""
    density = bd.predict_draws(fit, cells, **QUIET).values.reshape(-1, len(cells))
    amounts = density * cells["km2"].to_numpy()
    total, strips = amounts.sum(axis=1), (np.arange(400) + 0.5) / 400 - 0.5
    edges = [
        [
            np.quantile(
                np.add.outer(cells[axis].to_numpy(), strips).ravel(),
                [0.05, 0.95],
                weights=draw.repeat(400),
                method="inverted_cdf",
            )
            for draw in amounts
        ]
        for axis in "xy"
    ]
    return {
        "total": total,
        "area_occupied": total / np.average(density, axis=1, weights=amounts),
        "center_of_gravity": (amounts @ cells[["x", "y"]].to_numpy()).T / total,
        "range_edges": np.swapaxes(edges, 1, 2),
    }


def assert_matches(found, expected, **part):
    for name, values in expected.items():
        draws = found[name]["draws"].sel(part).values.reshape(values.shape)
        np.testing.assert_allclose(draws, values, 1e-5, 0.003 if name == "range_edges" else 0)


@pytest.mark.parametrize("form", ["table", "stacked", "layers", "lazy", "dated"])
def test_every_index_matches_its_definition_in_each_year_and_stratum(form, monkeypatch):
    monkeypatch.setattr(region_parts, "_CELLS_PER_PIECE", 7)
    layers, table = sea(), as_table(sea())
    new = {
        "table": table,
        "stacked": pd.concat(table.assign(year=y) for y in YEARS).sample(frac=1, random_state=0),
        "layers": layers,
        "lazy": layers.chunk(y=2, x=4),
        "dated": layers.expand_dims(time=pd.to_datetime([f"{y}-06-01" for y in YEARS])),
    }[form]
    found = bd.indices(moving(), new, "km2", ["year", "zone"], cores=2, progressbar=False)
    assert found["range_edges"]["mean"].dims == ("year", "zone", "axis", "quantile")
    for year, zone in ((2001, "cold"), (2001, "warm"), (2004, "cold")):
        cells = table[table["zone"] == zone].assign(year=year)
        assert_matches(found, brute_force(moving(), cells), year=year, zone=zone)
    draws = found["total"]["draws"].stack(sample=["chain", "draw"])
    cv = draws.std("sample", ddof=1) / draws.mean("sample")
    np.testing.assert_allclose(found["total"]["cv"], cv)
    whole = bd.total(moving(), new, "km2", "year", **QUIET)
    np.testing.assert_allclose(whole["draws"], found["total"]["draws"].sum("zone"))


def test_each_function_gives_its_part_of_the_indices():
    together = bd.indices(moving(), sea(), "km2", "year", cores=2, progressbar=False)
    for name, part in together.children.items():
        alone = getattr(bd, name)(moving(), sea(), "km2", "year", **QUIET)
        xr.testing.assert_identical(alone, part.to_dataset())


@pytest.mark.parametrize("form", ["table", "layers"])
@pytest.mark.parametrize("west", [177.5, -2.5])
@pytest.mark.parametrize("least", [-180, 0])
def test_longitudes_run_on_where_their_numbers_jump(form, west, least):
    layers = sea((west + np.arange(6) - least) % 360 + least, 4326)
    new = layers if form == "layers" else as_table(layers).rename(columns={"x": "lon", "y": "lat"})
    found = bd.indices(moving(), new, "km2", "year", **QUIET)
    plain = bd.indices(moving(), sea(), "km2", "year", **QUIET)
    assert plain["center_of_gravity"]["mean"][0, 0] < 2.5 < plain["center_of_gravity"]["mean"][2, 0]
    for name in ("center_of_gravity", "range_edges"):
        moved = found[name]["draws"] - plain[name]["draws"]
        np.testing.assert_allclose(moved.sel(axis="north"), 0, atol=1e-9)
        east = moved.sel(axis="east").values
        assert np.ptp(east) < 1e-9 and round(east.mean() - west, 6) in (-360, 0, 360)


def test_a_pacific_stock_on_a_world_map_is_not_placed_at_greenwich():
    lon = np.arange(-175.0, 180, 10)
    world = pd.DataFrame({"lon": lon, "lat": 0, "heat": 4 * np.cos(np.radians(lon - 170))})
    found = bd.indices(moving(), world.assign(year=2004), 1, **QUIET).sel(axis="east")
    np.testing.assert_allclose(found["center_of_gravity"]["draws"], 170, atol=1e-3)
    low, high = found["range_edges"]["mean"].values
    assert 125 < low < 145 and high - 170 == pytest.approx(170 - low)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(2, 4 * MOST_BANDS), st.floats(-400, 400), st.floats(0.01, 0.99))
def test_an_even_stock_has_its_edges_at_that_share_of_the_way(cells, start, share):
    x = start + 100 * (np.arange(cells) + 0.5) / cells
    for is_longitude in (False, True):
        given_x = (x + 180) % 360 - 180 if is_longitude else x
        bands = Bands.of(given_x, is_longitude)
        profile = np.bincount(bands.locate(given_x)[1])[:, None].astype(float)
        error = bands.quantiles(profile, np.array([share])).item() - start - 100 * share
        assert abs((error + 180) % 360 - 180) < 1e-6


def test_strata_may_differ_in_their_gaps_but_years_may_not():
    table = as_table(sea())
    stacked = pd.concat([table.assign(year=year) for year in YEARS], ignore_index=True)
    always = stacked.assign(heat=stacked["heat"].mask(stacked["heat"] > 0.8))
    assert bd.total(moving(), always, 1, ["zone", "year"], **QUIET)["area"].sum() == 3 * 28
    once = stacked.assign(heat=stacked["heat"].mask(stacked.index == 0))
    for cells in (once, stacked[1:]):
        with pytest.raises(ValueError, match="read as a change"):
            bd.total(moving(), cells, 1, ["zone", "year"], **QUIET)
    with pytest.raises(ValueError, match="Put 'year' in by="):
        bd.total(moving(), stacked, 1, "zone", **QUIET)


def test_copies_of_a_grid_are_never_added_up():
    table = as_table(sea())
    stacked = pd.concat([table.assign(year=year) for year in YEARS], ignore_index=True)
    expected = bd.total(moving(), table, 1, "year", **QUIET)["mean"]
    indexed = bd.total(moving(), stacked.set_index("year"), 1, "year", **QUIET)["mean"]
    np.testing.assert_allclose(indexed, expected)
    for name, message in {"Year": "Call it 'year'", "leg": "repeats its cells"}.items():
        with pytest.raises(ValueError, match=message):
            bd.total(moving(), stacked.rename(columns={"year": name}), 1, "year", **QUIET)
    shares = pd.concat([table.assign(km2=share) for share in (0.3, 0.7)])
    found = bd.total(moving(), shares, "km2", "year", **QUIET)["mean"]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_what_has_no_index_is_refused():
    table, months = as_table(sea()), pd.to_datetime(["2001-01-01", "2001-07-01"])
    for new, options, message in (
        (table.drop(columns="x"), {}, "where each cell is"),
        (table.assign(x=np.where(table["x"] > 2, -179, 179)), {}, "both sides of 180"),
        (table, {"quantiles": [5, 95]}, "between 0 and 1"),
        (sea(), {"by": ["year", "heat"]}, "does not name strata"),
        (sea().expand_dims(time=months), {}, "have the same 'year'"),
    ):
        with pytest.raises(ValueError, match=message):
            bd.indices(moving(), new, 1, **{"by": "year"} | options, **QUIET)
    line = bd.Linear("n ~ heat").fit(tows(), **SHORT)
    with pytest.raises(ValueError, match="below zero"):
        bd.center_of_gravity(line, table.assign(heat=-50), 1, **QUIET)


def test_fits_by_level_keep_their_own_dimension():
    table, grid = tows().assign(kind=["a", "a", "b", "b"] * 75), as_table(sea())
    fits = bd.GLM("n ~ C(year) * heat", family="poisson").fit(table, by="kind", **SHORT)
    found = bd.indices(fits, grid, "km2", ["kind", "year"], **QUIET)
    expected = brute_force(bd.level_fits(fits)["b"], grid.assign(year=2002))
    assert_matches(found, expected, kind="b", year=2002)


def test_plots_put_time_along_the_foot_and_metres_in_km():
    found = bd.indices(moving(), sea(), "km2", ["year", "zone"], **QUIET)
    panels = bd.plot.indices(found)
    assert {panel.get_xlabel() for panel in panels} == {"year"}
    assert [len(panel.lines) for panel in panels] == [2, 2, 2, 2, 4, 4]
    north = found["center_of_gravity"]["mean"].sel(axis="north", zone="warm")
    np.testing.assert_allclose(panels[3].lines[1].get_ydata(), north / 1000)
    assert panels[3].get_ylabel().endswith("(km)")
    plt.close("all")


def test_a_grid_is_taken_at_each_date_of_a_walk_and_each_season_of_a_dynamic_fit():
    table, grid = tows(), as_table(sea()).assign(km2=1)
    table = table.assign(date=pd.to_datetime(table["year"].astype(str)), site=table.index // 6)
    walking = bd.GLM("n ~ heat + walk(date)", family="poisson").fit(table, **SHORT)
    visits = table.assign(n=(table["n"] > 8) * 1, season=table.index % 3, heat=table["site"] / 50)
    parts = [bd.Logistic("n ~ heat"), *[bd.Logistic("n ~ 1")] * 3]
    dynamic = bd.DynamicOccupancy(*parts, site="site", season="season").fit(visits, thin=1, **SHORT)
    for fit, times in ((walking, table["date"][:3]), (dynamic, visits["season"][:3])):
        each = [brute_force(fit, grid.assign(**{times.name: time}))["total"] for time in times]
        for new in (grid, sea()):
            found = bd.total(fit, new, 1, times.name, **QUIET)
            np.testing.assert_array_equal(found[times.name], times)
            np.testing.assert_allclose(found["mean"], np.mean(each, axis=1), 1e-5)


@pytest.mark.parametrize(
    "spelt", [lambda y: y + 5 / 12, lambda y: pd.PeriodIndex(y.astype(str), freq="Y")]
)
def test_a_time_that_is_also_a_category_keeps_its_own_step(spelt):
    table = tows()
    model = bd.GLM("n ~ C(when) + walk(when, slope=heat)", family="poisson")
    training = model.prepare(table.assign(when=spelt(table["year"])))
    walk = next(term for term in training.design.terms if term.kind == "walk")
    assert walk.time_positions(training.design, training.rows).tolist() == [0, 1, 2] * 100


def test_a_yearly_group_is_known_as_a_number_as_text_and_as_a_date():
    table, grid = tows(), pd.DataFrame({"km2": 1, "year": YEARS})
    table = table.assign(n=table["n"] * (table["year"] - 2000))
    truth, days = table.groupby("year")["n"].mean(), [f"{year}-07-01" for year in YEARS]
    model = bd.GLM("n ~ (1|year)", family="poisson")
    by_year = model.fit(table, **SHORT)
    by_day = model.fit(table.assign(year=days * 100), **SHORT)
    for fit in (by_year, by_day):
        for year in (days, pd.to_datetime(days), pd.to_datetime(days).tz_localize("CET")):
            found = bd.total(fit, grid.assign(year=year), "km2", "year", **QUIET)
            np.testing.assert_allclose(found["mean"], truth, 0.03)
    layers = sea().expand_dims(time=list(map(str, YEARS)))
    found = bd.predict(by_year, layers, **QUIET)["mean"].mean(["y", "x"])
    np.testing.assert_allclose(found, truth, 0.03)
    with pytest.raises(ValueError, match="held dates in the fit"):
        bd.total(by_day, grid, "km2", "year", **QUIET)


@pytest.mark.parametrize("day", ["", "-07-01"])
def test_a_shelf_life_starts_from_the_last_time_of_a_walk_that_was_text(day):
    table = tows().assign(year=[f"{year}{day}" for year in YEARS] * 100)
    fit = bd.GLM("n ~ walk(year)", family="poisson").fit(table, **SHORT)
    later = pd.to_datetime(["2010-07-01", "2011-07-01"]) if day else [2010, 2011]
    life = bd.shelf_life(bd.forecast(fit, pd.DataFrame({"year": later}), "year", **QUIET))
    assert str(life.attrs["origin"]).startswith(f"2004{day}")
