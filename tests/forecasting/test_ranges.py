"""Range change and range size, against brute force from the draws of a prediction."""

import os

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial import ConvexHull

import bayesdm as bd
from bayesdm.forecasting.ranges import comparing
from bayesdm.forecasting.ranges.centring import Centring
from bayesdm.geo.crs import with_crs
from bayesdm.geo.geometry import cell_area_km2
from bayesdm.geo.path_patterns import by_field

pytestmark = pytest.mark.filterwarnings("ignore:.*beyond the training range")

QUIET = {"cores": 1, "progressbar": False}
GEOD = pyproj.Geod(ellps="WGS84")
PERIODS = ["2041-2060", "2061-2080", "2081-2100"]


def grid(heat, metres=10_000, crs="EPSG:3035"):
    """About the centre of the projection, where its metres are those on the ground."""
    y, x = (np.arange(size) * float(metres) for size in np.shape(heat))
    layers = xr.Dataset({"heat": (("y", "x"), heat)}, {"y": 3_210_000 - y, "x": 4_321_000 + x})
    return with_crs(layers, crs)


@pytest.fixture(scope="module")
def fit():
    """Its range is where the heat is within about 1 of zero. The draws spill into a second word."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"heat": rng.uniform(-4, 4, 300)})
    table["seen"] = rng.random(300) < 1 / (1 + np.exp(2 * table["heat"] ** 2 - 2))
    model = bd.GLM("seen ~ poly(heat, 2)")
    return model.fit(table, chains=2, draws=60, tune=60, random_seed=0, **QUIET)


@pytest.fixture(scope="module")
def now():
    heat = np.linspace(-4, 2, 14)[:, None] + np.random.default_rng(1).normal(0, 0.4, (14, 11))
    heat[3, 4] = np.nan
    return grid(heat).assign(height=lambda layers: 1000 - 200 * layers["heat"])


@pytest.fixture(scope="module")
def futures(now):
    warming = (
        xr.DataArray([0.7, 1, 1.4], {"gcm": ["a", "b", "c"]})
        * xr.DataArray([0.5, 1], {"scenario": ["low", "high"]})
        * xr.DataArray([1, 1.5, 2], {"period": PERIODS})
    )
    return (now[["heat"]] + warming).transpose(..., "y", "x")


def inside(fit, layers, cut=0.5):
    draws = bd.predict_draws(fit, layers, **QUIET).stack(sample=["chain", "draw"])
    return draws.drop_vars(["sample", "chain", "draw"]) >= cut


def lonlat(layers):
    to_degrees = pyproj.Transformer.from_crs(layers["spatial_ref"].crs_wkt, 4326, always_xy=True)
    return [v.ravel() for v in to_degrees.transform(*np.meshgrid(layers["x"], layers["y"]))]


def within(sources, layers, km):
    """Of (y, x, sample), by the geodesic between every two cells."""
    lon, lat = lonlat(layers)
    ends = np.broadcast_arrays(lon[:, None], lat[:, None], lon, lat)
    is_near = GEOD.inv(*ends)[2] <= 1000 * km
    return sources.copy(
        data=(is_near @ sources.values.reshape(len(lon), -1)).reshape(sources.shape)
    )


def test_pooled_futures_agree_with_brute_force(fit, now, futures):
    found = bd.range_change(
        fit, now, futures, 0.5, pool="gcm", dispersal_km=[0, 25, np.inf], elevation="height"
    )
    assert found["mean"].dims == ("scenario", "period", "dispersal_km", "change")
    was, suits, area = inside(fit, now), inside(fit, futures), cell_area_km2(now)
    for km in found["dispersal_km"].values:
        one, will = found.sel(dispersal_km=km), suits & within(was, now, km)
        for name, cells in {"gained": will & ~was, "lost": was & ~will, "kept": was & will}.items():
            draws = (cells * area).sum(["y", "x"]).transpose("scenario", "period", "gcm", "sample")
            assert_allclose(one["draws"].sel(change=name), draws.values.reshape(2, 3, -1))
            chance = cells.mean(["gcm", "sample"]).where(now["heat"].notnull())
            assert_allclose(one[name], chance.transpose(*one[name].dims), atol=1e-6)
        percent = 100 * ((will * area).sum(["y", "x"]) / (was * area).sum(["y", "x"]) - 1)
        net = one.sel(change="net")
        sizes = [(side * area).sum(["y", "x"]).mean("sample") for side in (was, will)]
        assert_allclose(net["percent"], 100 * (sizes[1].mean("gcm") / sizes[0] - 1), atol=1e-9)
        assert_allclose(net["percent_lower"], percent.quantile(0.05, ["gcm", "sample"]))
        assert_allclose(net["decline_50"], (percent <= -50).mean(["gcm", "sample"]))

        def moved(layer, will=will):
            ends = [layer.weighted(side * area).mean(["y", "x"]) for side in (was, will)]
            return (ends[1] - ends[0]).mean(["gcm", "sample"]).transpose("scenario", "period")

        assert_allclose(one["shift_elevation"], moved(now["height"]))
        assert_allclose(one["shift_north_km"], moved(now["y"] + 0 * area) / 1000, atol=0.1)
        assert_allclose(one["shift_east_km"], moved(now["x"] + 0 * area) / 1000, atol=0.7)
    assert 0 < found["decline_50"].sel(dispersal_km=0).mean() < 1
    assert list(found["gcm"][::120]) == ["a", "b", "c"]
    refugia = (was & suits.all("period")).mean(["gcm", "sample"]).where(now["heat"].notnull())
    assert_allclose(found["refugia"], refugia.transpose("scenario", ...), atol=1e-6)
    votes = (bd.predict(fit, futures, **QUIET)["mean"] >= 0.5).where(now["heat"].notnull())
    assert_allclose(found["agreement"].sel(dispersal_km=np.inf), votes.mean("gcm"), atol=1e-6)


def test_the_variance_is_split_by_the_law_of_total_variance(fit, now, futures):
    each = bd.range_change(fit, now, futures, dispersal_km=0).sel(period=PERIODS[0])
    net = 100 * each["draws"].sel(change="net") / each["draws"].sel(change="before")
    pooled = bd.range_change(fit, now, futures, pool="gcm", dispersal_km=0)
    shares = pooled["variance_share"].sel(period=PERIODS[0]).to_series()
    assert_allclose(shares["scenario"], net.mean(["gcm", "draw"]).var() / net.var())
    assert_allclose(shares["gcm"], net.mean("draw").var("gcm").mean() / net.var())
    assert_allclose(shares["fit"] + shares["threshold"], net.var("draw").mean() / net.var())
    assert shares.min() > 0
    given_cut = bd.range_change(fit, now, futures, 0.5, pool="gcm")
    assert not given_cut["variance_share"].sel(source="threshold").any()


def test_strips_and_chunks_change_nothing(fit, now, futures, monkeypatch):
    few = futures.isel(scenario=0, period=[0], drop=True)
    whole = bd.range_change(fit, now, few, pool="gcm", dispersal_km=[0, np.inf])
    monkeypatch.setattr(comparing, "_WORDS_IN_A_STRIP", 2 * 11 * 5)
    monkeypatch.setattr(comparing, "_CELLS_IN_A_BLOCK", 20)
    parts = bd.range_change(fit, now, few.chunk(x=6), pool="gcm", dispersal_km=[0, np.inf])
    xr.testing.assert_allclose(parts, whole, atol=1e-5)


def test_dispersal_crosses_the_antimeridian_and_shrinks_with_the_meridians(fit):
    heat = np.full((4, 36), 4.0)
    heat[[0, 3], 0] = 0
    cells = {"y": [75.0, 65, 55, 45], "x": np.arange(-175.0, 180, 10)}
    world = with_crs(xr.Dataset({"heat": (("y", "x"), heat)}, cells), "EPSG:4326")
    expected = within(inside(fit, world), world, 900).mean("sample")
    assert list(expected[:, -3]) == [1, 0, 0, 0]
    for barriers in (None, world["heat"] > 9):
        found = bd.range_change(fit, world, world * 0, 0.5, dispersal_km=900, barriers=barriers)
        assert_allclose(found["gained"] + found["kept"], expected)


@pytest.mark.parametrize(("km", "gap", "reached"), [(45, 0, 0), (70, 0, 1), (np.inf, None, 0)])
def test_a_species_goes_round_a_barrier(fit, km, gap, reached):
    """The target is 20 km from the source, and 68 km by way of the gap in the wall."""
    heat, wall = np.full((4, 3), 4.0), np.zeros((4, 3))
    heat[2, 0], wall[:, 1] = 0, 1
    if gap is not None:
        wall[gap, 1] = 0
    now = grid(heat).assign(wall=(("y", "x"), wall))
    found = bd.range_change(fit, now, now * 0, 0.5, dispersal_km=km, barriers="wall")
    assert found["gained"][2, 2] == reached
    assert found["gained"][2, 1] == 0 < found["gained"][0, 0]


def test_a_rate_needs_stepping_stones_and_carries_what_is_less_than_a_cell(fit):
    start = np.full((2, 9), 4.0)
    start[:, 0] = 0
    now = grid(start).assign_coords(time=2020)
    later = bd.open_layers(dict.fromkeys([2060, 2030, 2040, 2050], grid(0 * start)), dim="period")
    found = bd.range_change(fit, now, later, 0.5, dispersal_km_per_year=0.7)
    assert list(found["gained"].isel(y=0).sum("x")) == [2, 0, 1, 2]
    later["heat"] = later["heat"].where(later["period"] != 2030, 4)
    found = bd.range_change(fit, now, later, 0.5, dispersal_km_per_year=50)
    assert not found["gained"].any()
    assert list(found["decline_80"]) == [1, 1, 1, 1]
    assert found["shift_km"].isnull().all()
    with pytest.raises(ValueError, match="start_year"):
        bd.range_change(fit, grid(start), later, dispersal_km_per_year=1)


@pytest.mark.parametrize("latitude", [0, 40, 70])
def test_a_rate_in_small_steps_goes_as_far_as_its_total_in_every_direction(fit, latitude):
    heat, steps = np.full((9, 13), 4.0), np.arange(-6, 7) / 10
    heat[4, 6] = 0
    cells = {"y": latitude - steps[2:-2], "x": steps}
    now = with_crs(xr.Dataset({"heat": (("y", "x"), heat)}, cells), "EPSG:4326")
    later = (0 * now).expand_dims(period=range(2022, 2051, 2))
    found = bd.range_change(fit, now, later, 0.5, dispersal_km_per_year=1.2, start_year=2020)
    for year in (2030, 2050):
        expected = within(inside(fit, now), now, 1.2 * (year - 2020)).mean("sample")
        assert_allclose((found["gained"] + found["kept"]).sel(period=year), expected)


def test_a_refugium_lasts_through_periods_that_are_pooled(fit, now, futures):
    few = futures.isel(gcm=0, drop=True)
    apart, pooled = (bd.range_change(fit, now, few, 0.5, pool=dim) for dim in (None, "period"))
    xr.testing.assert_allclose(pooled["refugia"], apart["refugia"])
    assert 0 < apart["refugia"].sum() < pooled["kept"].sum()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pool": "gmc"}, "gcm"),
        ({"dispersal_km": -1}, "must be a distance"),
        ({"dispersal_km": np.nan}, "must be a distance"),
        ({"dispersal_km": 5, "dispersal_km_per_year": 1}, "not both"),
        ({"dispersal_km_per_year": 1, "start_year": 2070}, "2070 or later"),
        ({"barriers": "sea"}, "no layer 'sea'"),
        ({"elevation": grid(np.ones((3, 3)))}, "elevation lie on different grids"),
    ],
)
def test_bad_options_are_refused(fit, now, futures, options, message):
    with pytest.raises(ValueError, match=message):
        bd.range_change(fit, now, futures, **options)


def test_the_table_is_the_map_and_rough_draws_are_not_loss():
    """The chance rises with heat alone, so new values of the other layers truly change nothing."""
    rng, names = np.random.default_rng(2), ["heat", "a", "b", "c"]
    table = pd.DataFrame(rng.uniform(-3, 3, (600, 4)), columns=names)
    table["seen"] = rng.random(600) < 1 / (1 + np.exp(-table["heat"]))
    bart = bd.BART("seen ~ heat + a + b + c").fit(table, chains=1, random_seed=0, **QUIET)
    now = xr.Dataset({name: grid(rng.uniform(-3, 3, (30, 30)))["heat"] for name in names})
    later = now.assign({name: now[name] + 0.3 for name in "abc"})
    found, plain = (bd.range_change(bart, now, later, center=on) for on in (None, False))
    area, means = cell_area_km2(now), found["mean"].to_series()
    for code, name in enumerate(["kept", "gained", "lost"]):
        on_map = area.where(found["fate"] == code).sum()
        assert_allclose([found["mapped"].sel(change=name), means[name]], on_map.item())
    assert_allclose(means["before"], (bd.range_map(bart, now)["in_range"] * area).sum())
    moved = [one["mean"].sel(change=["gained", "lost"]).sum() for one in (found, plain)]
    assert moved[0] < 0.7 * moved[1]
    size = found.sel(change="before") / area.sum()
    assert (
        0.35 < size["lower"] < area.where(now["heat"] > 0).sum() / area.sum() < size["upper"] < 0.65
    )


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(0.05, 0.95), st.floats(0.05, 0.95), st.integers(0, 99))
def test_centring_keeps_a_part_within_its_whole(mapped, typical, seed):
    rng = np.random.default_rng(seed)
    shares = rng.beta(50 * typical, 50 * (1 - typical), 200)
    found = Centring(rng.normal(size=200)).part(7 * np.append(mapped, shares), 7, 7)
    assert 0 <= found.min() <= found.max() <= 7
    assert (
        min(mapped, shares.mean()) - 1e-6 <= found.mean() / 7 <= max(mapped, shares.mean()) + 1e-6
    )
    if abs(mapped - typical) < 0.3:
        assert_allclose(found.mean(), 7 * mapped)


def test_the_sizes_of_records_follow_the_guidelines():
    corners = pd.DataFrame({"lon": [179.0, -179, -179, 179, 180], "lat": [-1.0, -1, 1, 1, 0]})
    polygon = abs(GEOD.polygon_area_perimeter(corners["lon"][:4], corners["lat"][:4])[0]) / 1e6
    absent = pd.DataFrame({"lon": [170.0], "lat": [5.0], "presence": [0]})
    found = bd.recorded_range_size(pd.concat([corners.assign(presence=1), absent]))
    assert_allclose(found, [20, polygon], rtol=1e-3)
    # One square can hold these, though a grid through their centre would take four.
    close = pd.DataFrame({"lon": [10.001, 10.011] * 2, "lat": [5.001, 5.001, 5.011, 5.011]})
    assert list(bd.recorded_range_size(close)) == [4, 4]


def test_the_sizes_of_draws_agree_with_brute_force(fit, now, futures):
    layers = futures.isel(gcm=0, scenario=1, drop=True)
    found, cells = bd.range_size(fit, layers, 0.5)["draws"], inside(fit, layers)
    assert_allclose(found.sel(measure="aoo"), (cells * cell_area_km2(now)).sum(["y", "x"]))
    points = np.stack(np.meshgrid(now["x"], now["y"]), axis=-1) / 1000
    hulls = [ConvexHull(points[one]).volume for one in cells[1].transpose("sample", ...).values]
    assert_allclose(found[1, 1], np.maximum(hulls, found[1, 0].values), rtol=1e-4)
    heat = np.full((40, 40), 4.0)
    heat[2::12, 2::12] = 0
    specks = bd.range_size(fit, grid(heat, 250), 0.5)["mean"]
    assert_allclose(specks, [16 * 4, 9 * 9], rtol=1e-4)


def test_a_path_with_fields_gives_dimensions(futures, tmp_path):
    few = futures.isel(period=[0, 1]).assign_coords(gcm=["a_1", "b-2", "c"])
    for at in np.ndindex(3, 2, 2):
        one = few[dict(zip(["gcm", "scenario", "period"], at, strict=True))]
        name = f"{one.gcm.item()}_as_{one.scenario.item()}/{one.period.item()}/heat.tif"
        bd.write_raster(one.drop_vars(["gcm", "scenario", "period"]), tmp_path / name)
    pattern = tmp_path / "{gcm}_as_{scenario}" / "{period}" / "*.tif"
    found = bd.open_layers(pattern)["heat"]
    assert_allclose(found.sel(scenario=["low", "high"]), few["heat"], rtol=1e-6)
    assert list(found["gcm"]) == ["a_1", "b-2", "c"]
    with pytest.raises(ValueError, match="can be read as"):
        bd.open_layers(tmp_path / "{gcm}_{scenario}" / "{period}")
    (tmp_path / name).unlink()
    with pytest.raises(ValueError, match="gcm c.*scenario high.*period 2061-2080"):
        bd.open_layers(pattern)
    nested = {"a": {"low": one["heat"].reset_coords(["gcm", "scenario", "period"], drop=True)}}
    assert bd.open_layers(nested, dim=["gcm", "ssp"])["heat"].dims == ("gcm", "ssp", "y", "x")


@pytest.mark.parametrize("period", ["2041-2060", "2041_2060"])
def test_a_wildcard_takes_the_underscores_of_a_name(period):
    files = [os.path.abspath(f"EC-Earth3_ssp245_{period}_bio_{n}.tif") for n in (1, 12)]
    found = by_field("{gcm}_{scenario}_{period}_*.tif", files)
    assert found == {"EC-Earth3": {"ssp245": {period: files}}}


def test_the_plots_show_the_result(fit, now, futures):
    found = bd.range_change(fit, now, futures, pool="gcm", dispersal_km=[0, np.inf])
    line = bd.plot.range_trend(found).lines[2]
    assert line.get_label() == "high, no dispersal"
    assert_allclose(line.get_ydata(), found["percent"].sel(change="net")[1, :, 0])
    last = found.sel(period=PERIODS[-1], dispersal_km=np.inf)
    panels = bd.plot.range_change(last)
    assert_allclose(panels[1].images[0].get_array().astype(float).filled(np.nan), last["fate"][1])
    plt.close("all")


def test_long_narrow_cells_are_occupied_throughout(fit):
    """A fortieth of a degree at 60° north is 2.8 km by 1.4."""
    axes = {"y": 60.5 - np.arange(30) / 40, "x": 10 + np.arange(30) / 40}
    layers = with_crs(xr.Dataset({"heat": (("y", "x"), np.zeros((30, 30)))}, axes), 4326)
    found = bd.range_size(fit, layers, 0.5, **QUIET)["mean"].sel(measure="aoo")
    assert_allclose(found, cell_area_km2(layers).sum())


def test_a_code_for_nodata_is_no_elevation(fit, now):
    height, later = now["height"].where(now["y"] > now["y"][6]), now + 1
    shifts = [
        bd.range_change(fit, now, later, 0.5, elevation=layer, **QUIET)["shift_elevation"]
        for layer in (height, height.fillna(-9999))
    ]
    assert shifts[0] == shifts[1] > 0


@pytest.mark.filterwarnings("ignore:.*on one side only")
def test_pooled_models_leave_out_each_others_gaps(fit, now):
    whole = now + 0.7
    patchy = whole.where(now["x"] > now["x"][4])
    found, expected = (
        bd.range_change(fit, now, xr.concat([one, patchy], "gcm"), pool="gcm", **QUIET)
        for one in (whole, patchy)
    )
    xr.testing.assert_allclose(found[["mean", "lost"]], expected[["mean", "lost"]])
    assert found["mean"].sel(change="lost") > 0
