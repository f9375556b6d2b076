import json

import geopandas
import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
import xarray as xr

import bayesdm as bd
from bayesdm.geo.crs import with_crs
from bayesdm.geo.geometry import EARTH_RADIUS_KM, cell_area_km2, to_cartesian_km
from bayesdm.support.labels import with_levels

GEOD = pyproj.Geod(ellps="WGS84")
LANDSCAPE = bd.datasets.virtual_landscape((60, 80))
RECORDS = bd.datasets.virtual_occurrences(LANDSCAPE, 100)


def ruler(x, y, crs="EPSG:4326"):
    """Layers whose values are their own cell's coordinates."""
    east, north = np.meshgrid(x, y)
    layers = xr.Dataset({"e": (("y", "x"), east), "n": (("y", "x"), north)}, {"x": x, "y": y})
    return with_crs(layers, crs)


def degrees(*points):
    return pd.DataFrame(points, columns=["lon", "lat"])


def split(table):
    return table[table["presence"] == 1], table[table["presence"] == 0]


def km_between(first, second, crs="EPSG:4326"):
    to_degrees = pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform
    (x1, y1), (x2, y2) = (to_degrees(t["x"].to_numpy(), t["y"].to_numpy()) for t in (first, second))
    return GEOD.inv(*map(np.array, np.broadcast_arrays(x1[:, None], y1[:, None], x2, y2)))[2] / 1000


WORLD = ruler(np.arange(-179.5, 180), np.arange(89.5, -90, -1))
UTM = ruler(np.arange(401e3, 600e3, 2e3), np.arange(3801e3, 4000e3, 2e3), "EPSG:32611")


def test_default_table():
    table = bd.training_table(RECORDS, LANDSCAPE)
    presences, background = split(table)
    assert list(table) == [
        "presence",
        "x",
        "y",
        "quadrature_area",
        "one_per_cell",
        "crs",
        *LANDSCAPE,
    ]
    assert len(presences) == 100 - table.attrs["left_out"].get("duplicate", 0)
    assert len(presences) + len(background) == LANDSCAPE["bio1"].count()
    there = LANDSCAPE.sel(x=table["x"].to_xarray(), y=table["y"].to_xarray(), method="nearest")
    np.testing.assert_array_equal(table["bio12"], there["bio12"])
    assert not table.isna().any(axis=None)
    assert len(set(zip(there["x"].values, there["y"].values, strict=True))) == len(table)
    codes = table["soil"].map({"clay": 1, "loam": 5, "sand": 14})
    np.testing.assert_array_equal(codes, there["soil"])
    assert json.loads(json.dumps(table.attrs))["labels"]["bio12"]["units"] == "mm"


def test_only_the_seed_changes_the_table(monkeypatch):
    design = bd.Background(n=200, buffer_km=60, exclude_km=10)
    table = bd.training_table(RECORDS, LANDSCAPE, background=design)
    assert not table.equals(bd.training_table(RECORDS, LANDSCAPE, background=design, random_seed=1))
    monkeypatch.setattr("bayesdm.geo.lazy.WINDOW_CELLS", 1000)
    turned = LANDSCAPE[list(LANDSCAPE)[::-1]].sortby("y").transpose().rename(x="lon", y="lat")
    for layers in (turned, LANDSCAPE.chunk(y=20, x=40)):
        other = bd.training_table(RECORDS, layers, background=design)
        pd.testing.assert_frame_equal(other[table.columns], table)


def test_every_record_is_counted():
    layers = ruler(np.arange(0.5, 10), np.arange(40.5, 50)).where(lambda grid: grid["e"] < 9)
    used = [(1.2, 41.2), (2.2, 41.2), (0, 40), (3.3, 50)]
    records = degrees(*used, (1.3, 41.3), (np.nan, 1), (-0.01, 45), (9.5, 45), (45, 5), (5, 400))
    with pytest.warns(UserWarning, match=r"off the grid \(1\)"):
        table = bd.training_table(records, layers)
    assert table.attrs["left_out"] == {
        "no coordinates": 1,
        "impossible coordinates": 1,
        "longitude and latitude swapped": 1,
        "off the grid": 1,
        "on nodata": 1,
        "duplicate": 1,
    }
    assert split(table)[0]["e"].tolist() == [1.5, 2.5, 0.5, 3.5]


def test_swapped_columns_are_named_even_on_a_world_map():
    swapped = RECORDS.rename(columns={"x": "y", "y": "x"})
    for layers in (LANDSCAPE, WORLD.where(WORLD["n"] > 30)):
        with pytest.raises(ValueError, match="look swapped"):
            bd.training_table(swapped, layers)


@pytest.mark.parametrize("west", [-180, 0])
def test_longitudes_from_0_to_360(west):
    layers = ruler(west + np.arange(0.5, 360), np.arange(0.5, 20))
    table = bd.training_table(degrees((-117.3, 5), (242.7, 6), (10.2, 7)), layers)
    np.testing.assert_array_equal(split(table)[0]["e"] % 360, [242.5, 242.5, 10.5])


def test_points_are_moved_to_the_layers_crs():
    east, north = pyproj.Proj(32611)(-117.3, 35.2)
    mercator = pd.DataFrame([pyproj.Proj(3857)(-117.3, 35.2)], columns=["x", "y"])
    for records, options in ((degrees((-117.3, 35.2)), {}), (mercator, {"crs": 3857})):
        row = bd.training_table(records, UTM, **options).iloc[0]
        assert (row["x"], row["y"]) == pytest.approx((east, north))
        assert max(abs(row["e"] - east), abs(row["n"] - north)) <= 1000
    with pytest.raises(ValueError, match="off the grid"):
        bd.training_table(mercator, UTM)


def test_degrees_are_not_read_as_metres_at_the_origin():
    albers = ruler(np.arange(-5e4, 5e4, 1e3), np.arange(-5e4, 5e4, 1e3), "EPSG:3310")
    with pytest.raises(ValueError, match="look like degrees"):
        bd.training_table(pd.DataFrame({"x": [-120.1], "y": [38.1]}), albers)


def test_nodata_codes_and_unlabelled_codes_are_refused():
    with pytest.raises(ValueError, match="nodata=-9999"):
        bd.training_table(RECORDS, LANDSCAPE[["bio1"]].fillna(-9999))
    with pytest.raises(ValueError, match="codes 14, which have no label"):
        bd.training_table(RECORDS, with_levels(LANDSCAPE["soil"], {1: "clay", 5: "loam"}))


@pytest.mark.parametrize("as_dates", [False, True])
def test_records_take_their_own_year(as_dates):
    years = xr.DataArray([2002, 2000, 2001], coords={"time": [2002, 2000, 2001]})
    layers = WORLD.assign(when=(years + 0 * WORLD["e"]).where((years != 2001) | (WORLD["e"] > 0)))
    if as_dates:
        layers["time"] = pd.to_datetime(years.values.astype(str))
    records = degrees(*[(5, 5)] * 5, (6, 6)).assign(year=[2000, 2001, 2001, 1990, None, 2001])
    with pytest.warns(UserWarning, match="year without layers"):
        table = bd.training_table(records, layers, background={"ratio": 10})
    assert table.attrs["left_out"] == {"no year": 1, "year without layers": 1, "duplicate": 1}
    np.testing.assert_array_equal(table["when"], table["year"])
    assert split(table)[1]["year"].value_counts().to_dict() == {2001: 20, 2000: 10}
    assert table.attrs["bookkeeping"] == ["year", "quadrature_area", "one_per_cell", "crs"]
    with pytest.raises(ValueError, match="Give the records a column 'year'"):
        bd.training_table(records, layers, year=False)


def test_surveys_get_no_background_and_keep_their_rows():
    survey = degrees((5.1, 5.1), (5.2, 5.2), (9, 9)).assign(pa=[0, 1, 0], team=list("abc"))
    table = bd.training_table(survey, WORLD, keep=["team"])
    assert table["presence"].tolist() == [0, 1, 0]
    assert "background" not in table.attrs
    assert table.attrs["bookkeeping"] == ["team", "crs"]
    assert bd.training_table(survey, WORLD, one_per_cell=True)["presence"].tolist() == [1, 0]
    with pytest.raises(ValueError, match="need no background"):
        bd.training_table(survey, WORLD, background=bd.Background(n=5))


@pytest.mark.parametrize("n", [3000, 20_000])
def test_rows_at_0_and_60_degrees_are_drawn_two_to_one(n):
    layers = ruler(np.arange(0.01, 360, 0.02), np.arange(60.0, -1, -10))
    layers = layers.where(layers["y"].isin([0, 60]))
    _, background = split(bd.training_table(degrees((5, 0)), layers, background={"n": n}))
    counts = background["y"].value_counts()
    assert set(counts.index) == {0, 60}
    assert counts[60] / n == pytest.approx(0.3356, abs=3 * np.sqrt(2 / 9 / n))


def test_mercator_cells_are_weighted_by_their_area_on_the_ground():
    layers = ruler(np.arange(0, 4e6, 2e4), np.arange(1e4, 8.4e6, 2e4), "EPSG:3857")
    _, background = split(bd.training_table(degrees((5, 5)), layers, background={"n": 5000}))
    share = np.sin(np.radians(30)) / np.sin(np.radians(60))
    assert (background["y"] < pyproj.Proj(3857)(0, 30)[1]).mean() == pytest.approx(share, abs=0.02)


@pytest.mark.filterwarnings("ignore:Only")
@pytest.mark.parametrize(
    ("layers", "points", "crs", "ring"),
    [
        (WORLD, [(179.6, 65), (20, -5)], 4326, (200, 700)),
        (UTM, [(-117.3, 35.2), (-116.9, 35.4)], 32611, (11, 30)),
        (
            UTM.assign_coords(x=UTM["x"] + 6e6, y=UTM["y"] - 2e6).pipe(with_crs, 2229),
            [(-118.4, 34)],
            2229,
            (3, 9),
        ),
    ],
)
def test_buffer_and_exclusion_select_exactly_the_ring(layers, points, crs, ring, monkeypatch):
    monkeypatch.setattr("bayesdm.geo.lazy.WINDOW_CELLS", 2000)
    design = bd.Background(n=10**6, exclude_km=ring[0], buffer_km=ring[1])
    presences, background = split(bd.training_table(degrees(*points), layers, background=design))
    cells = layers.to_dataframe().reset_index()
    cells["km"] = km_between(cells, presences, crs).min(axis=1)
    drawn = cells.merge(background[["x", "y"]])
    assert drawn["km"].between(ring[0] * 0.999, ring[1] * 1.001).all()
    assert len(drawn) >= cells["km"].between(ring[0] * 1.001, ring[1] * 0.999).sum() > 50


def test_polygon_in_another_crs(tmp_path):
    box = geopandas.GeoSeries([shapely.box(8, 40, 12, 44).segmentize(0.05)], crs=4326)
    box.to_crs(3035).to_file(tmp_path / "area.gpkg")
    design = bd.Background(n=300, polygon=tmp_path / "area.gpkg")
    _, background = split(bd.training_table(RECORDS, LANDSCAPE, background=design))
    assert background["x"].agg(["min", "max"]).tolist() == pytest.approx([8.1, 11.9])
    assert background["y"].agg(["min", "max"]).tolist() == pytest.approx([40.1, 43.9])
    assert bd.Background(**json.loads(json.dumps(design.to_dict()))).n == 300


def test_bias_weights_the_draw_from_any_grid():
    effort = xr.where(WORLD["e"] > 0, 3.0, 1.0).where(WORLD["n"] > 0, 0).rename("effort")
    coarse = effort.coarsen(x=10, y=10).mean()
    coarse = coarse.assign_coords(x=coarse["x"] % 360)
    for layers, bias in ((WORLD.assign(effort=effort), "effort"), (WORLD, coarse)):
        table = bd.training_table(degrees((5, 5)), layers, background={"n": 3000, "bias": bias})
        assert "effort" not in table
        assert (table["y"] > 0).all()
        assert (table["x"] > 0).mean() == pytest.approx(0.75, abs=0.025)
    with pytest.raises(ValueError, match="negative"):
        bd.training_table(degrees((5, 5)), WORLD, background={"bias": -effort})
    with pytest.warns(UserWarning, match="use up the cells of greatest weight"):
        bd.training_table(degrees((5, 5)), WORLD, background={"n": 20_000, "bias": effort**9})


def test_target_group_gives_its_cells_once_each():
    group = degrees((5.2, 5.2), (7.1, 7.1), (7.2, 7.2), (9.1, 9.1)).assign(species=list("abcd"))
    table = bd.training_table(degrees((5.1, 5.1)), WORLD, background={"target_group": group})
    assert sorted(split(table)[1]["x"]) == [7.5, 9.5]


def test_too_few_cells():
    small = ruler(np.arange(3.0), np.arange(1.0, 4))
    with pytest.warns(UserWarning, match="Only 8 cells are free"):
        bd.training_table(degrees((1, 1)), small, background={"n": 20})
    with pytest.raises(ValueError, match="No cell is left"):
        bd.training_table(degrees((1, 1)), small, background={"buffer_km": 1})


@pytest.mark.parametrize(
    "settings",
    [{"n": 5, "ratio": 1}, {"n": 0}, {"n": 2.5}, {"ratio": "2"}, {"buffer_km": 5, "exclude_km": 9}],
)
def test_impossible_designs_are_refused(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        bd.Background(**settings)


def test_thinning_by_distance_keeps_all_that_it_can():
    thinned = bd.thin_records(RECORDS, distance_km=80, layers=LANDSCAPE)
    between = km_between(thinned, thinned)
    assert between[np.triu_indices(len(thinned), 1)].min() > 79.99
    assert km_between(RECORDS, thinned).min(axis=1).max() < 80.01
    left_out = bd.training_table(thinned, LANDSCAPE).attrs["left_out"]
    assert left_out == {"thinned": 100 - len(thinned)}


def test_thinning_by_cell_and_year():
    records = degrees((1.1, 1.1), (1.2, 1.2), (1.3, 1.3), (2.5, 1.1)).assign(year=[1, 1, 2, 1])
    assert len(bd.thin_records(records, layers=WORLD)) == 2
    assert len(bd.thin_records(records, layers=WORLD, by_year=True)) == 3


@pytest.mark.parametrize("by", [{"distance_km": 50}, {"layers": WORLD}])
def test_no_record_is_ousted_by_another_species_or_by_one_that_will_be_left_out(by):
    records = degrees(*[(1.1, 1.1)] * 40).assign(
        species=["Abies alba", "Picea abies"] * 20,
        basisOfRecord=["FOSSIL_SPECIMEN"] * 20 + ["HUMAN_OBSERVATION"] * 20,
        coordinateUncertaintyInMeters=[10] * 22 + [90_000] * 18,
        number=range(40),
    )
    assert bd.thin_records(records, **by)["number"].tolist() == [20, 21]


@pytest.mark.parametrize("crs", ["ESRI:54009", "EPSG:8857"])
def test_the_corners_of_a_world_map_are_no_part_of_the_world(crs):
    grid = ruler(np.arange(-199, 200, 2) * 1e5, np.arange(-99, 100, 2) * 1e5, crs)
    assert float(cell_area_km2(grid).sum()) == pytest.approx(510e6, rel=0.015)
    filled = bd.open_layers(WORLD, like=grid, resampling="nearest")["e"].count()
    assert int(filled) * 200**2 == pytest.approx(510e6, rel=0.015)


def test_cells_beyond_the_antimeridian_have_their_area():
    area = cell_area_km2(ruler(np.arange(195, 205) * 1e5, [-5e4, 5e4], "EPSG:3857"))
    np.testing.assert_allclose(area, 100**2, rtol=0.01)


def test_a_bare_polygon_limits_layers_that_take_their_crs_from_the_records():
    layers = ruler(np.arange(500, 520) * 1e3, np.arange(4000, 4020) * 1e3).drop_vars("spatial_ref")
    design = {"polygon": shapely.box(499_500, 3_999_500, 509_500, 4_009_500)}
    record = pd.DataFrame({"x": [505e3], "y": [4005e3]})
    assert len(bd.training_table(record, layers, crs=32611, background=design)) == 100


@pytest.mark.parametrize("nearest_km", [0, 60])
def test_cells_get_the_labels_of_the_points_at_their_centres(nearest_km):
    rng = np.random.default_rng(0)
    discs = shapely.buffer(shapely.points(rng.uniform([0, 38], [16, 50], (6, 2))), [0.1, 1, 4] * 2)
    zones = geopandas.GeoDataFrame({"zone": range(1, 7)}, geometry=discs, crs=4326)
    layers = ruler(np.linspace(0, 16, 170), np.linspace(50, 38, 130))
    cells = bd.label_cells(layers, zones, nearest_km=nearest_km).to_dataframe().reset_index()
    with pytest.warns(UserWarning, match="in no polygon"):
        points = bd.label_points(cells, zones, nearest_km=nearest_km)
    np.testing.assert_array_equal(cells["zone"], points["zone"].astype(float))


def test_a_polygon_with_no_shape_is_not_dropped_in_silence():
    zones = bd.datasets.virtual_regions()
    zones.loc[2, "geometry"] = None
    with pytest.warns(UserWarning, match="no shape, at index 2"):
        bd.label_cells(LANDSCAPE, zones)


def test_areas_and_distances_agree_with_geodesy():
    assert float(cell_area_km2(WORLD).sum()) == pytest.approx(510_065_622, rel=1e-7)
    equal_area = ruler(np.arange(4e6, 4.1e6, 1e3), np.arange(3e6, 3.1e6, 1e3), "EPSG:3035")
    np.testing.assert_allclose(cell_area_km2(equal_area.chunk(x=33)), 1, rtol=1e-5)
    ends = to_cartesian_km([179, -170], [60, 65], 4326)
    half_chord = np.linalg.norm(ends[0] - ends[1]) / 2
    distance = 2 * EARTH_RADIUS_KM * np.arcsin(min(half_chord / EARTH_RADIUS_KM, 1))
    assert distance == pytest.approx(GEOD.inv(179, 60, -170, 65)[2] / 1000, rel=1e-4)


def test_points_and_cells_get_the_labels_of_their_polygons():
    regions = bd.datasets.virtual_regions()
    regions = regions.set_geometry(regions.segmentize(0.05)).to_crs(3035)
    for layers in (LANDSCAPE, LANDSCAPE.chunk(x=30)):
        labelled = bd.label_cells(layers, regions, name="zone")
        table = bd.label_points(split(bd.training_table(RECORDS, labelled))[1], regions, name="z")
        assert table["zone"].tolist() == table["z"].tolist() == table["region"].tolist()


def test_points_outside_the_polygons():
    regions, points = bd.datasets.virtual_regions(), degrees((1, 49), (-0.1, 39), (359, 39))
    with pytest.warns(UserWarning, match="2 of 3 rows lie in no polygon"):
        assert bd.label_points(points, regions)["region"].isna().tolist() == [False, True, True]
    with pytest.warns(UserWarning, match="1 of 3"):
        assert bd.label_points(points, regions, nearest_km=10)["region"][1] == "southwest"
    assert list(points) == ["lon", "lat"]


def test_collinearity_agrees_with_regression():
    from statsmodels.stats.outliers_influence import variance_inflation_factor

    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(200, 4)) @ rng.normal(size=(4, 4)), columns=list("abcd"))
    result = bd.collinearity(table.assign(presence=1, x=1.0, y=2.0, soil="clay", flat=3.0))
    matrix = np.c_[table, np.ones(200)]
    expected = [variance_inflation_factor(matrix, position) for position in range(4)]
    np.testing.assert_allclose(result.loc[list("abcd"), "vif"], expected)
    assert result.loc["a", "b"] == pytest.approx(table["a"].corr(table["b"]))
    assert result.loc["a", "closest"] == table.corr()["a"].drop("a").abs().idxmax()
    assert np.isnan(result.loc["flat", "vif"])
    dependent = bd.collinearity(table.assign(e=table["a"] - table["b"]).astype("float32"))["vif"]
    assert set(dependent.index[np.isinf(dependent)]) == {"a", "b", "e"}
