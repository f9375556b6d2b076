"""Every way that a file says "no data", and files that GDAL would misread."""

import h5netcdf
import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray as xr
from rasterio.enums import ColorInterp

import bayesdm as bd

PLACING = {"crs": "EPSG:4326", "transform": rasterio.Affine(1, 0, 10, 0, -1, 50)}
NAN = np.nan
pytestmark = pytest.mark.filterwarnings("ignore:Layer .* valid range")


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
@pytest.mark.parametrize("count", [2, 3, 5])
def test_alpha_masks_every_band_beside_a_nodata_value(tmp_path, dtype, count):
    path = tmp_path / "a.tif"
    with rasterio.open(path, "w", "GTiff", 3, 1, count, dtype=dtype, nodata=7, **PLACING) as file:
        file.colorinterp = [*[ColorInterp.gray] * (count - 1), ColorInterp.alpha]
        file.write(np.array([*[[[5, 7, 5]]] * (count - 1), [[0, 255, 255]]], dtype))
    values = bd.open_layers(path).to_dataarray()
    np.testing.assert_array_equal(values, [[[NAN, NAN, 5]]] * (count - 1))


@pytest.mark.parametrize("internal", [True, False])
def test_a_mask_and_a_nodata_value_both_count_before_resampling(raster, internal):
    path = raster("a", np.array([[-1, 9, 1, 1], [2, 4, 1, 1]], "int16"), 10, 50, 1, nodata=-1)
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal), rasterio.open(path, "r+") as file:
        file.write_mask(file.read(1) != 9)
    like = raster("like", np.ones((2, 2)), 10, 50, 2)
    assert bd.open_layers(path, like=like)["a"][0, 0] == 3


def test_a_valid_range_among_the_tags_of_a_geotiff_is_packed(raster):
    path = raster("lai", np.array([[0, 100], [250, 254]], "uint8"), 10, 50, 1)
    with rasterio.open(path, "r+") as file:
        file.scales = [0.1]
        file.update_tags(1, valid_range="0, 100")
    np.testing.assert_allclose(bd.open_layers(path)["lai"], [[0, 10], [NAN, NAN]])


def netcdf(path, row, attrs, **axes):
    """Two such rows, under any further axes given as (values, units)."""
    axes |= {"lat": ([41.0, 40], "degrees_north"), "lon": (np.arange(4.0), "degrees_east")}
    with h5netcdf.File(path, "w") as file:
        file.dimensions = {name: len(values) for name, (values, _) in axes.items()}
        for name, (values, units) in axes.items():
            file.create_variable(name, (name,), data=np.array(values)).attrs["units"] = units
        cells = np.broadcast_to(row, [len(values) for values, _ in axes.values()])
        file.create_variable("v", tuple(axes), data=cells).attrs.update(attrs)
    return path


SIGNED = np.array([10, 60000, 60001, 65000], "u2").view("i2")
SHORTS = np.array([-100, 100, 101, -101], "i2")


@pytest.mark.parametrize(
    ("row", "attrs", "expected"),
    [
        (SIGNED, {"_Unsigned": "true", "valid_range": SIGNED[:2]}, [10, 60000]),
        (SHORTS, {"scale_factor": 0.5, "add_offset": 200, "valid_range": SHORTS[:2]}, [150, 250]),
        (SHORTS, {"scale_factor": -0.5, "valid_range": SHORTS[:2]}, [50, -50]),
        (SHORTS, {"scale_factor": 0.01, "valid_min": -1.0, "valid_max": 1.0}, [-1, 1]),
        (SHORTS, {"missing_value": SHORTS[2:]}, [-100, 100]),
        (np.array([1, 2, -99.9, -99.9], "f4"), {"missing_value": -99.9}, [1, 2]),
    ],
)
@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_flags_in_packed_files_are_nodata(tmp_path, row, attrs, expected, suffix):
    path = netcdf(tmp_path / "v.nc", row, attrs)
    if suffix == "zarr":
        with xr.open_dataset(path, decode_cf=False) as raw:
            raw.to_zarr(path := tmp_path / "v.zarr", zarr_format=2)
    np.testing.assert_allclose(bd.open_layers(path)["v"][0], [*expected, NAN, NAN], rtol=1e-6)


@pytest.mark.parametrize(
    ("steps", "units"),
    [
        ([0, 1], "years since 2000-01-01"),
        ([0, 12], "months since 2000-1-1 00:00:00"),
        ([0, 366], "Days since 2000-01-01"),
        ([20000101, 20010101], "day as %Y%m%d.%f"),
    ],
)
def test_an_axis_of_dates_is_time_under_any_name_and_units(tmp_path, steps, units):
    layers = bd.open_layers(netcdf(tmp_path / "v.nc", np.ones(4), {}, T=(steps, units)))
    assert list(layers.indexes["time"]) == list(pd.to_datetime(["2000-01-01", "2001-01-01"]))


@pytest.mark.parametrize("cells", ["1 2 3\n4 5 6\n", "1 2\n3\n", "1\n2 3 4\n"])
def test_an_ascii_grid_that_would_be_sheared_is_refused(tmp_path, cells):
    head = "ncols 2\nnrows 2\nxllcorner 10\nyllcorner 40\ncellsize 1\n"
    (tmp_path / "a.asc").write_text(head + cells)
    with pytest.raises(ValueError, match="sheared"):
        bd.open_layers(tmp_path / "a.asc", crs=4326)


def test_the_missing_end_of_a_raw_file_is_not_read_as_zeros(tmp_path):
    path = tmp_path / "a.envi"
    with rasterio.open(path, "w", "ENVI", 4, 4, 1, dtype="float32", **PLACING) as file:
        file.write(np.ones((1, 4, 4), "float32"))
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(ValueError, match="cut short"):
        bd.open_layers(path)


def test_a_code_beside_the_declared_nodata_is_not_averaged_with_the_data(raster):
    fine = raster("rain", np.array([[1, -9999], [3, 5]], "float32"), 0, 4, 1, nodata=-3.4e38)
    coarse = raster("coarse", np.ones((2, 2), "float32"), 0, 4, 2)
    with pytest.raises(ValueError, match="'rain' holds -9999"):
        bd.open_layers(fine, like=coarse).load()
    assert bd.open_layers(fine, like=coarse, nodata=-9999)["rain"][0, 0] == 3
    assert bd.open_layers(fine, like=coarse, nodata=[])["rain"][0, 0] == -2497.5


def test_codes_that_are_said_to_be_data_reach_the_training_table(raster):
    layers = bd.open_layers(raster("depth", [[-9999.0, -10], [-20, -30]], 0, 4, 1), nodata=[])
    table = bd.training_table(pd.DataFrame({"lon": [0.5], "lat": [3.5]}), layers)
    assert table["depth"].tolist() == [-9999, -10, -20, -30]
