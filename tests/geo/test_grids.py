"""A cell's value and its coordinates do not depend on how it is read, cut or stored."""

import numpy as np
import pytest
import rasterio
import rasterio.shutil
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesdm as bd
from bayesdm.geo.crs import with_crs


def noise(west, north, size, shape, crs=4326):
    x, y = west + size * (np.arange(shape[1]) + 0.5), north - size * (np.arange(shape[0]) + 0.5)
    values = np.random.default_rng(0).random(shape)
    return with_crs(xr.Dataset({"a": (("y", "x"), values)}, {"y": y, "x": x}), crs)


def shares(new, old):
    """The share of each old cell's side that lies in each new cell, as (new, old)."""
    new, old = new.values[:, None], old.values
    half_new, half_old = abs(new[1, 0] - new[0, 0]) / 2, abs(old[1] - old[0]) / 2
    common = np.minimum(new + half_new, old + half_old) - np.maximum(new - half_new, old - half_old)
    return common.clip(0) / (2 * half_old)


@settings(max_examples=25, deadline=None)
@given(st.integers(60, 2500), st.integers(0, 900), st.integers(0, 9), st.integers(1, 9))
def test_a_sum_shares_each_cell_out_by_area(size, offset, first, side):
    source = noise(4e6, 3e6, 1000, (32, 32), 3035)
    like = noise(4e6 + offset + 0.5, 3e6 - offset, size + 0.25, (12, 12), 3035)
    if abs(size - 1000) < 20:  # such cells count as the source's own
        like = like.isel(x=slice(None, None, 2))
    expected = shares(like.y, source.y) @ source["a"].values @ shares(like.x, source.x).T
    part = slice(first, first + side), slice(first // 2, first // 2 + side)
    summed = bd.open_layers(source, like=like, resampling="sum")["a"][part]
    np.testing.assert_allclose(summed, expected[part], rtol=1e-6)


@pytest.mark.parametrize(
    ("source", "like"),
    [
        ((5e5, 5.5e6, 9000, (10, 12), 32610), (-123.3, 50, 0.03, (50, 70))),
        ((3e6, -1e6, 1e5, (6, 6), 3832), (175, -7, 0.25, (40, 40))),  # across the antimeridian
        ((170, -5, 1, (10, 20)), (2e6, 0, 6e4, (35, 50), 3832)),
        ((-180, 90, 5, (2, 72)), (-1.2e6, 1.2e6, 2e5, (12, 12), 3413)),  # up to the pole
    ],
)
def test_a_reprojected_sum_keeps_its_total(source, like):
    source = noise(*source)
    summed = bd.open_layers(source, like=noise(*like), resampling="sum", chunks=17)
    assert float(summed["a"].sum()) == pytest.approx(float(source["a"].sum()), rel=1e-4)


@pytest.mark.parametrize("method", ["bilinear", "average", "nearest"])
def test_a_source_that_fills_little_of_the_grid_is_the_same_in_chunks(method):
    source, like = noise(4e5, 6e6, 3000, (40, 40), 32633), noise(13, 54.5, 0.015, (170, 260))
    whole, chunked = (
        bd.open_layers(source, like=like, resampling=method, chunks=c)["a"] for c in (None, 45)
    )
    np.testing.assert_allclose(chunked, whole, atol=1e-8)


@settings(max_examples=15, deadline=None)
@given(st.floats(-170, 100), st.floats(1e-3, 0.9), st.sampled_from(["tif", "zarr"]))
def test_written_coordinates_come_back_exactly(tmp_path_factory, west, size, suffix):
    layers = noise(west, 60, size, (9, 31))
    again = bd.open_layers(bd.write_raster(layers, tmp_path_factory.mktemp("a") / f"a.{suffix}"))
    xr.align(layers, again, join="exact")
    assert again["a"].shape == (9, 31)


def test_a_long_axis_comes_back_exactly_until_the_file_is_moved(tmp_path):
    layers = noise(-179.987654321, 1, 0.00712345678, (2, 40_000))
    path = bd.write_raster(layers, tmp_path / "a.tif")
    np.testing.assert_array_equal(bd.open_layers(path)["x"], layers["x"])
    with rasterio.open(path, "r+") as file:
        file.transform = rasterio.Affine.translation(1, 0) @ file.transform
    np.testing.assert_allclose(bd.open_layers(path)["x"], layers["x"] + 1, atol=1e-6)


@pytest.mark.parametrize(
    ("driver", "suffix"), [("AAIGrid", "asc"), ("EHdr", "bil"), ("HFA", "img")]
)
def test_other_formats_crops_and_areas_share_a_grid_exactly(raster, driver, suffix):
    whole = raster("whole", np.ones((60, 90), "float32"), -7.1, 44.3, 1 / 120)
    crop = raster("crop", np.ones((40, 50), "float32"), -7.1 + 7 / 120, 44.3 - 11 / 120, 1 / 120)
    rasterio.shutil.copy(crop, copy := crop.with_suffix(f".{suffix}"), driver=driver)
    layer = bd.open_layers(whole)["whole"]
    assert (layer - bd.open_layers(copy)["crop"]).shape == (40, 50)
    assert (layer - bd.open_layers(whole, area=(-7, 44, -6.5, 44.2))["whole"]).shape == (24, 60)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("size", [0.05, 0.2])
def test_what_may_be_classes_is_not_averaged_until_the_user_says(raster, dtype, size):
    codes = np.random.default_rng(0).choice([3, 7, 41], (20, 20)).astype(dtype)
    cover, like = raster("cover", codes, 10, 50, 0.1), noise(10, 50, size, (10, 10))
    with pytest.raises(ValueError, match="name the layer in categorical="):
        bd.open_layers(cover, like=like).load()
    classes = bd.open_layers(cover, like=like, categorical="cover")["cover"]
    assert set(classes.values.ravel()) == {3, 7, 41}
    for said in ({"categorical": []}, {"resampling": "bilinear"}):
        assert len(np.unique(bd.open_layers(cover, like=like, **said)["cover"])) > 3


def test_shares_and_heights_with_a_flat_corner_are_averaged(raster):
    heights = np.random.default_rng(0).integers(0, 900, (40, 40), "int16")
    heights[:20, :20] %= 3
    for values in (heights, heights % 2):
        path, like = raster("a", values, 10, 50, 0.1), noise(10, 50, 0.2, (20, 20))
        expected = values.reshape(20, 2, 20, 2).mean((1, 3))
        np.testing.assert_allclose(bd.open_layers(path, like=like, chunks=5)["a"], expected, 1e-5)


def test_a_fourth_band_of_bytes_is_a_layer_unless_it_is_a_mask(tmp_path):
    bands = np.arange(64, dtype="uint8").reshape(4, 4, 4) % 16
    placing = {"crs": "EPSG:4326", "transform": rasterio.Affine(1, 0, 5, 0, -1, 50)}
    for name, last in [("data", bands[3]), ("mask", np.where(bands[3], 255, 0))]:
        with rasterio.open(
            tmp_path / f"{name}.tif", "w", "GTiff", 4, 4, 4, dtype="uint8", **placing
        ) as file:
            file.write(np.stack([*bands[:3], last]).astype("uint8"))
    np.testing.assert_array_equal(bd.open_layers(tmp_path / "data.tif").to_dataarray(), bands)
    assert bd.open_layers(tmp_path / "mask.tif").to_dataarray().count() == 3 * 15
