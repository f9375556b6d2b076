"""Layers on different grids, against closed forms and against GDAL on whole arrays."""

import numpy as np
import pytest
import rasterio
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from rasterio.warp import Resampling, reproject

import bayesdm as bd
from bayesdm.geo.crs import layers_crs, transform_points, with_crs
from bayesdm.geo.resampling import NoOverlapError
from bayesdm.support.labels import layer_levels

NOISE = np.random.default_rng(0).random((24, 36), "float32")


def layer_of(function, west, north, size, shape, crs="EPSG:4326"):
    """A layer `a` whose value is a function of each cell's longitude and latitude."""
    x, y = west + size * (np.arange(shape[1]) + 0.5), north - size * (np.arange(shape[0]) + 0.5)
    values = function(*transform_points(*np.meshgrid(x, y), crs, "EPSG:4326"))
    return with_crs(xr.Dataset({"a": (("y", "x"), values)}, {"y": y, "x": x}), crs)


def on_the_sphere(longitude, latitude):
    return np.sin(np.radians(longitude + 30)) * np.cos(np.radians(latitude)) + latitude / 90


@pytest.mark.parametrize(
    ("method", "reduce"),
    [(None, np.nanmean), ("min", np.nanmin), ("max", np.nanmax), ("sum", np.nansum)],
)
def test_larger_cells_summarise_the_valid_cells_within_them(raster, method, reduce):
    stored = np.where(NOISE < 0.3, -9999, NOISE)
    stored[:3, :3] = -9999
    fine = raster("fine", stored, 10, 50, 0.1, nodata=-9999)
    like = raster("coarse", np.zeros((8, 12)), 10, 50, 0.3)
    layer = bd.open_layers(fine, like=like, resampling=method)["fine"]
    blocks = np.where(stored < 0, np.nan, stored).reshape(8, 3, 12, 3).swapaxes(1, 2)
    assert np.isnan(layer[0, 0])
    expected = reduce(blocks.reshape(96, 9)[1:], axis=1)
    np.testing.assert_allclose(layer.values.ravel()[1:], expected, rtol=1e-5)
    assert layer.attrs["resampling"] == (method or "average")


def test_smaller_cells_are_interpolated_and_end_where_the_source_ends():
    coarse = layer_of(lambda x, y: 2 * x - y, 10, 50, 1, (6, 6))
    fine = layer_of(lambda x, y: 2 * x - y, 9, 51, 0.25, (32, 32))
    layer = bd.open_layers(coarse, like=fine)["a"]
    np.testing.assert_allclose(layer[6:-6, 6:-6], fine["a"][6:-6, 6:-6])
    assert layer.count() == layer[4:-4, 4:-4].count() == 24 * 24
    assert "bilinear" in layer.attrs["alignment"]


def test_classes_take_the_commonest_or_the_nearest_and_never_a_mean(raster):
    codes = np.tile(np.array([[1, 9, 9], [9, 1, 9], [9, 9, 1]], "uint8"), (2, 2))
    cover = raster("cover", codes, 10, 50, 1)
    options = {"categorical": {"cover": {1: "bog", 9: "wood"}}, "resampling": "average"}
    coarse = bd.open_layers(cover, like=raster("a", np.ones((2, 2)), 10, 50, 3), **options)
    fine = bd.open_layers(cover, like=raster("b", np.ones((12, 12)), 10, 50, 0.5), **options)
    np.testing.assert_array_equal(coarse["cover"], 9)
    np.testing.assert_array_equal(fine["cover"], np.kron(codes, np.ones((2, 2))))
    assert layer_levels(fine["cover"]) == {1: "bog", 9: "wood"}
    with pytest.raises(ValueError, match="would mix its codes"):
        bd.open_layers(cover, like=fine * 1, categorical="cover", resampling={"cover": "cubic"})


@pytest.mark.parametrize(("size", "method"), [(30_000, "average"), (4_000, "bilinear")])
def test_a_reprojection_equals_gdal_on_the_whole_array(raster, size, method):
    source = raster("a", NOISE, 8, 50, 0.1)
    shape = (200_000 // size, 200_000 // size)
    like = raster("like", np.ones(shape), 4_200_000, 2_950_000, size, "EPSG:3035")
    with rasterio.open(source) as file, rasterio.open(like) as grid:
        expected = np.empty(shape, "float32")
        placing = {"dst_transform": grid.transform, "dst_crs": grid.crs, "dst_nodata": np.nan}
        reproject(rasterio.band(file, 1), expected, resampling=Resampling[method], **placing)
    for chunks in (None, 5):
        layers = bd.open_layers(source, like=like, chunks=chunks)
        np.testing.assert_allclose(layers["a"], expected, atol=1e-4)
    assert layers_crs(layers).to_epsg() == 3035


@pytest.mark.parametrize("west", [-180, 0])
@pytest.mark.parametrize(
    "target",
    [
        (170, 10, 0.3, (20, 70)),  # across the antimeridian
        (-12, 60, 0.3, (20, 70)),  # across Greenwich
        (-180, 80, 4, (40, 90)),
        (0, 80, 4, (40, 90)),
        (3e6, -1e6, 3e4, (30, 50), "EPSG:3832"),  # the Pacific
        (-1e6, 1e6, 5e4, (40, 40), "EPSG:3413"),  # round the North Pole
        (-1e6, 1e6, 2e5, (10, 10), "EPSG:3031"),  # round the South Pole
    ],
)
def test_a_global_layer_has_no_edge(west, target):
    world, expected = (
        layer_of(on_the_sphere, west, 90, 1, (180, 360)),
        layer_of(on_the_sphere, *target),
    )
    layers = bd.open_layers(world, like=expected, chunks=None if west else 25)
    np.testing.assert_allclose(layers["a"], expected["a"], atol=0.035)


def test_a_projected_source_fills_only_its_part_of_a_global_grid():
    source = layer_of(on_the_sphere, 2.5e6, -1e6, 2e4, (100, 100), "EPSG:3832")
    world = layer_of(on_the_sphere, -180, 90, 2, (90, 180))
    layer = bd.open_layers(source, like=world)["a"]
    filled = layer.x[layer.notnull().any("y")]
    assert abs(filled).min() > 165 and filled.min() == -179 and filled.max() == 179
    assert abs(layer - world["a"]).max() < 0.03


@given(st.integers(0, 39), st.integers(0, 599), st.integers(1, 30))
def test_a_cell_has_one_value_however_it_is_read(top, left, side):
    source = layer_of(lambda x, y: np.sin(40 * x * y), 8, 50, 0.1, (24, 36))
    like = layer_of(np.add, 4_200_000, 2_950_000, 300, (40, 600), "EPSG:3035")
    window = {"y": slice(top, top + side), "x": slice(left, left + side)}
    part = bd.open_layers(source, like=like)["a"][window].values
    np.testing.assert_allclose(
        part, bd.open_layers(source, like=like)["a"].load()[window], atol=1e-6
    )


def test_a_large_source_is_read_in_pieces_and_not_on_opening(raster, monkeypatch):
    source, like = raster("a", NOISE, 10, 50, 0.1), raster("b", np.ones((4, 6)), 10, 50, 0.6)
    with monkeypatch.context() as patch:
        patch.setattr("bayesdm.geo.raster_files._BandReader.__call__", None)
        layers = bd.open_layers(source, like=like)
    monkeypatch.setattr("bayesdm.geo.warping.MOST_CELLS_READ", 150)
    np.testing.assert_allclose(layers["a"], NOISE.reshape(4, 6, 6, 6).mean((1, 3)), rtol=1e-5)


def test_years_on_different_grids_are_stacked(raster):
    files = {
        2000: raster("t_2000", np.full((4, 4), 1.0), 10, 50, 1),
        2050: raster("t_2050", np.full((2, 2), 3.0), 10, 50, 2),
    }
    layers = bd.open_layers(files, like=files[2000], resampling={"t": "nearest"})
    assert layers["t"].mean(["y", "x"], skipna=False).values.tolist() == [1, 3]
    assert layers["t"].attrs["resampling"] == "nearest"


def test_cells_in_line_with_the_grid_are_not_changed(raster):
    like = raster("b", np.ones((10, 40)), 10.5, 49.8, 0.1)
    layer = bd.open_layers(raster("a", NOISE, 10, 50, 0.1), like=like)["a"]
    np.testing.assert_array_equal(layer[:, :31], NOISE[2:12, 5:])
    assert layer[:, 31:].isnull().all() and "resampling" not in layer.attrs


def test_mistakes_are_named(raster):
    here, finer = raster("a", NOISE, 10, 50, 0.1), raster("b", NOISE, 10, 50, 0.05)
    for elsewhere in ((-70, 50, 0.1), (-70, 50, 0.07), (0, 1e5, 1000, "EPSG:32633")):
        with pytest.raises(NoOverlapError, match=r"far\.tif does not overlap"):
            bd.open_layers([here, raster("far", NOISE, *elsewhere)], like=here)
    for source, options, message in [
        ([here, finer], {}, "different grids.*like="),
        (here, {"resampling": "mode"}, "needs like="),
        (here, {"like": finer, "resampling": "mean"}, "Did you mean 'average'"),
        (here, {"like": finer, "resampling": {"aa": "mode"}}, "Did you mean 'a'"),
        (raster("c", NOISE, 5e5, 5e6, 100, crs=None), {"like": here}, "has no CRS"),
    ]:
        with pytest.raises(ValueError, match=message):
            bd.open_layers(source, **options)
