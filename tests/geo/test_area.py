"""Cutting layers to boxes and polygons, against a test of every cell's centre."""

import geopandas
import numpy as np
import pytest
import shapely
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import bayesdm as bd
from bayesdm.geo.crs import transform_points, with_crs
from bayesdm.geo.raster_files import _BandReader
from bayesdm.geo.resampling import NoOverlapError


def world(west):
    """Cells of one degree that hold their own longitude, from 0 to 360."""
    x, y = west + np.arange(360) + 0.5, 89.5 - np.arange(180)
    values = np.broadcast_to(x % 360, (180, 360))
    return with_crs(xr.Dataset({"a": (("y", "x"), values)}, {"y": y, "x": x}), 4326)


@given(st.sampled_from([-180, 0]), st.integers(-180, 359), st.integers(2, 359), st.booleans())
def test_a_box_gives_its_longitudes_in_order_on_any_global_grid(origin, west, width, wrapped):
    east = (west + width + 180) % 360 - 180 if wrapped and west < 180 else (west + width) % 360
    east -= 360 * (east - west > 360)
    layer = bd.open_layers(world(origin), area=(west, -10, east, 5))["a"]
    np.testing.assert_array_equal(layer[0], (west + 0.5 + np.arange(width)) % 360)
    np.testing.assert_array_equal(layer[0], layer["x"] % 360)
    np.testing.assert_array_equal(layer["y"], np.arange(4.5, -10, -1))


@pytest.mark.parametrize("origin", [-180, 0])
@pytest.mark.parametrize(
    ("shapes", "first"),
    [
        ([shapely.box(176, -20, 180, -15), shapely.box(-180, -20, -177, -15)], 176),
        ([shapely.box(176, -20, 183, -15)], 176),
        ([shapely.box(-4, 50, 3, 55)], 356),
    ],
)
def test_polygons_across_a_grids_edge_give_one_small_window(origin, shapes, first):
    layers = bd.open_layers(world(origin), area=geopandas.GeoSeries(shapes, crs=4326))
    np.testing.assert_array_equal(
        layers["a"], np.tile((first + np.arange(7.0) + 0.5) % 360, (5, 1))
    )


@pytest.mark.parametrize("chunks", [None, 37])
@pytest.mark.parametrize("crs", ["EPSG:4326", "EPSG:3035"])
def test_cells_are_kept_by_their_centres(raster, tmp_path, chunks, crs):
    ring = shapely.Point(10, 47).buffer(1.5).difference(shapely.Point(10.3, 47).buffer(0.6))
    area = geopandas.GeoSeries([ring, shapely.Point(12, 48).buffer(0.05)], crs=4326).to_crs(crs)
    area.to_file(tmp_path / "area.gpkg")
    path = raster("a", np.ones((300, 300), "float32"), 7, 50, 0.02)
    layers = bd.open_layers(path, area=tmp_path / "area.gpkg", chunks=chunks)
    whole = bd.open_layers(path)
    centres = transform_points(*np.meshgrid(whole["x"], whole["y"]), "EPSG:4326", crs)
    inside = shapely.contains_xy(area.union_all(), *centres)
    kept = layers["a"].reindex_like(whole, method="nearest", tolerance=1e-6).notnull()
    np.testing.assert_array_equal(kept, inside)
    assert layers.sizes["y"] <= 152 and "area.gpkg" in layers.attrs["area"]


def test_a_polygon_round_the_pole_takes_every_longitude():
    cap = geopandas.GeoSeries([shapely.Point(0, 0).buffer(1_090_000)], crs=3413)
    layer = bd.open_layers(world(-180), area=cap)["a"]
    assert layer.count() == layer.sel(y=slice(90, 80)).size == 3600


def test_only_the_window_is_read(raster, monkeypatch):
    path, read, sizes = raster("a", np.ones((180, 360)), 0, 90, 1), _BandReader.__call__, []

    def counted(reader, key):
        values = read(reader, key)
        sizes.append(values.size)
        return values

    monkeypatch.setattr(_BandReader, "__call__", counted)
    like = raster("like", np.ones((90, 180)), -180, 90, 2)
    assert bd.open_layers(path, like=like, area=(-10, 40, 10, 60))["a"].sum() == 100
    assert sum(sizes) < 700


def test_a_box_on_a_projected_grid_is_in_its_units_or_in_degrees(raster):
    path = raster("a", np.ones((100, 100)), 4e6, 3e6, 5000, "EPSG:3035")
    assert bd.open_layers(path, area=(4.1e6, 2.8e6, 4.2e6, 2.85e6))["a"].shape == (10, 20)
    cells = bd.open_layers(path, area=(8, 47, 10, 48))["a"].to_series().dropna().reset_index()
    x, y = transform_points(cells["x"], cells["y"], "EPSG:3035", "EPSG:4326")
    np.testing.assert_allclose([x.min(), y.min(), x.max(), y.max()], [8, 47, 10, 48], atol=0.05)


def test_a_map_across_the_antimeridian_is_written_and_found_by_records(tmp_path):
    layers = bd.open_layers(world(-180), area=(170, -20, -170, 0))
    again = bd.open_layers(bd.write_raster(layers, tmp_path / "a.tif"))
    records = geopandas.GeoDataFrame(geometry=shapely.points([175.5, -175.5], -5.5), crs=4326)
    table = bd.training_table(records, again)
    assert table.loc[table["presence"] == 1, "a"].tolist() == [175.5, 184.5]


@pytest.mark.parametrize(
    ("area", "error", "message"),
    [
        ((40, 10, 50, 20), NoOverlapError, "does not overlap"),
        (shapely.box(40, 10, 50, 20), NoOverlapError, "does not overlap"),
        (shapely.box(10.1, 47.1, 10.2, 47.2), NoOverlapError, "No cell"),
        ((7, 13, 47, 10), ValueError, "R's extents"),
        ((7, 44, 13), ValueError, "four numbers"),
        ((4e6, 2e6, 5e6, 3e6), ValueError, "latitudes end at 90"),
    ],
)
def test_mistakes_are_named(raster, area, error, message):
    with pytest.raises(error, match=message):
        bd.open_layers(raster("a", np.ones((6, 6)), 7, 50, 1), area=area)
