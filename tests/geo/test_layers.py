import os
import pickle
import zipfile

import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import rioxarray
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import bayesdm as bd
from bayesdm.geo.crs import layers_crs
from bayesdm.geo.grid import Grid
from bayesdm.geo.standard_form import as_layers
from bayesdm.support.labels import layer_levels

VALUES = np.arange(48, dtype="float32").reshape(6, 8)
NORTH_UP = rasterio.Affine(0.5, 0, 10, 0, -0.5, 50)
X, Y = 10.25 + 0.5 * np.arange(8), 49.75 - 0.5 * np.arange(6)


def save(path, values=VALUES, crs="EPSG:4326", transform=NORTH_UP, set_up=None, **profile):
    bands = values.reshape(-1, *values.shape[-2:])
    count, height, width = bands.shape
    profile = {"driver": "GTiff", "dtype": bands.dtype, **profile}
    with rasterio.open(
        path, "w", count=count, height=height, width=width, crs=crs, transform=transform, **profile
    ) as file:
        for name, value in (set_up or {}).items():
            setattr(file, name, value)
        file.write(bands)
    return path


def test_files_are_named_after_themselves_and_sidecars_are_skipped(tmp_path):
    for number in (10, 2, 1):
        save(tmp_path / f"bio{number}.tif", VALUES + number)
    (tmp_path / "bio1.tif.aux.xml").write_text("<PAMDataset/>")
    for source in (tmp_path, str(tmp_path / "bio*")):
        layers = bd.open_layers(source)
        assert list(layers) == ["bio1", "bio2", "bio10"]
    np.testing.assert_array_equal(layers["bio10"], VALUES + 10)
    np.testing.assert_array_equal(layers["x"], X)
    np.testing.assert_array_equal(layers["y"], Y)
    assert layers.rio.crs.to_epsg() == 4326


def test_opening_reads_no_cells(tmp_path, monkeypatch):
    paths = {year: save(tmp_path / f"bio1_{year}.tif") for year in (2018, 2019)}
    monkeypatch.setattr("bayesdm.geo.raster_files._BandReader.__call__", None)
    assert bd.open_layers(paths)["bio1"].shape == (2, 6, 8)


def test_bands_in_another_order_are_matched_by_name(tmp_path):
    now = save(tmp_path / "a.tif", np.stack([VALUES, -VALUES]), set_up={"descriptions": ("t", "p")})
    then = save(
        tmp_path / "b.tif", np.stack([-VALUES, VALUES]), set_up={"descriptions": ("p", "t")}
    )
    layers = bd.open_layers({"now": now, "ssp5": then})
    np.testing.assert_array_equal(layers["t"].sel(scenario="ssp5"), VALUES)


def test_unnamed_bands_are_never_matched_by_position(tmp_path):
    now, then = (save(tmp_path / f"{name}.tif", np.stack([VALUES] * 2)) for name in "ab")
    with pytest.raises(ValueError, match="must hold the same layers"):
        bd.open_layers({2000: now, 2050: then})
    assert list(bd.open_layers(now, rename={"a_1": "t", "a_2": "p"})) == ["t", "p"]


def test_years_scenarios_and_static_layers_combine(tmp_path):
    def years(shift):
        files = {y: tmp_path / f"bio1_{shift}" / f"bio1_{y}.tif" for y in ("2019", "2018")}
        files["2018"].parent.mkdir()
        return {y: save(path, VALUES + int(y) + shift) for y, path in files.items()}

    layers = bd.open_layers([{"low": years(0), "high": years(5)}, save(tmp_path / "elevation.tif")])
    assert layers["bio1"].dims == ("scenario", "time", "y", "x")
    assert layers["elevation"].dims == ("y", "x")
    assert layers["time"].values.tolist() == [2018, 2019]
    np.testing.assert_array_equal(layers["bio1"].sel(scenario="high", time=2018), VALUES + 2023)


def test_each_band_is_unpacked_with_its_own_scale_and_offset(tmp_path):
    stored = np.stack([VALUES, VALUES]).astype("uint16")
    stored[:, 0, 0] = 65535
    set_up = {"scales": (0.1, 2), "offsets": (-273.15, 0), "descriptions": ("t", "p")}
    layers = bd.open_layers(save(tmp_path / "packed.tif", stored, nodata=65535, set_up=set_up))
    valid = np.where(VALUES == 0, np.nan, VALUES)
    np.testing.assert_allclose(layers["t"], valid * 0.1 - 273.15, rtol=1e-6)
    np.testing.assert_allclose(layers["p"], valid * 2)
    again = bd.open_layers(bd.write_raster(layers, tmp_path / "again.tif"))
    np.testing.assert_allclose(again["t"], layers["t"])


def test_packed_netcdf_with_ascending_latitude(tmp_path):
    values = np.where(VALUES == 3, np.nan, VALUES / 4)
    source = xr.Dataset({"tas": (("lon", "lat"), values[::-1].T)}, {"lat": Y[::-1], "lon": X})
    packing = {"dtype": "int16", "scale_factor": 0.25, "add_offset": 5, "_FillValue": -1000}
    source.to_netcdf(tmp_path / "tas.nc", encoding={"tas": packing})
    layers = bd.open_layers([tmp_path / "tas.nc", save(tmp_path / "other.tif")])
    np.testing.assert_array_equal(layers["tas"], values)
    assert layers_crs(layers).to_epsg() == 4326


def test_what_rioxarray_leaves_packed_is_unpacked(tmp_path):
    path = save(tmp_path / "t.tif", VALUES.astype("int16"), nodata=5, set_up={"scales": (0.5,)})
    with rioxarray.open_rasterio(path) as raw:
        [layer] = as_layers(raw).values()
        np.testing.assert_array_equal(layer, np.where(VALUES == 5, np.nan, VALUES / 2))


@pytest.mark.filterwarnings("ignore:.*(scales|offsets)")
def test_bands_that_rioxarray_cannot_unpack_alike(tmp_path):
    set_up = {"scales": (0.5, 2), "offsets": (1, 0), "descriptions": ("t", "p")}
    with rioxarray.open_rasterio(
        save(tmp_path / "a.tif", np.stack([VALUES] * 2), set_up=set_up)
    ) as raw:
        np.testing.assert_array_equal(as_layers(raw)["t"], VALUES / 2 + 1)
        np.testing.assert_array_equal(as_layers(raw)["p"], VALUES * 2)


@pytest.mark.parametrize("code", [-9999, -32768])
def test_undeclared_nodata_is_masked_unless_the_user_says_otherwise(tmp_path, code):
    path = save(tmp_path / "t.tif", np.where(VALUES == 7, code, VALUES))
    with pytest.warns(UserWarning, match="declares no nodata"):
        assert np.isnan(bd.open_layers(path)["t"].values[0, 7])
    assert bd.open_layers(path, nodata=[])["t"].values[0, 7] == code
    assert np.isnan(bd.open_layers(path, nodata=3)["t"].values[0, 3])


def test_huge_stand_ins_and_mask_bands_are_nodata(tmp_path):
    path = save(tmp_path / "t.tif", np.where(VALUES == 7, -3.4e38, VALUES), nodata=-9999)
    with rasterio.open(path, "r+") as file:
        file.write_mask(VALUES != 9)
    assert np.flatnonzero(np.isnan(bd.open_layers(path)["t"])).tolist() == [7, 9]


def test_ascii_grid_without_a_crs_is_taken_as_degrees(tmp_path):
    path = save(tmp_path / "t.asc", crs=None, driver="AAIGrid")
    with pytest.warns(UserWarning, match="WGS 84 is assumed"):
        np.testing.assert_array_equal(bd.open_layers(path)["t"], VALUES)
    assert layers_crs(bd.open_layers(path, crs=4283)).to_epsg() == 4283


def test_a_file_inside_a_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(save(tmp_path / "t.tif"), "t.tif")
    np.testing.assert_array_equal(bd.open_layers(f"/vsizip/{tmp_path}/all.zip/t.tif")["t"], VALUES)


@pytest.mark.parametrize(
    "spellings",
    [
        ("EPSG:4326", "+proj=longlat +datum=WGS84 +no_defs"),
        ("EPSG:4326", "OGC:CRS84"),
        ("EPSG:32611", "+proj=tmerc +lon_0=-117 +k=0.9996 +x_0=500000 +datum=WGS84"),
        ("EPSG:3035", pyproj.CRS(3035).to_wkt("WKT1_ESRI")),
    ],
)
def test_one_crs_spelt_two_ways_is_accepted(tmp_path, spellings):
    paths = [save(tmp_path / f"{n}.tif", crs=crs) for n, crs in zip("ab", spellings, strict=True)]
    assert list(bd.open_layers(paths)) == ["a", "b"]


@pytest.mark.parametrize(
    "difference",
    [
        {"crs": "EPSG:32612"},
        {"transform": NORTH_UP @ rasterio.Affine.translation(0.5, 0)},
        {"values": VALUES[:5]},
    ],
)
def test_different_grids_are_refused(tmp_path, difference):
    same = {"crs": "EPSG:32611"}
    paths = [save(tmp_path / "a.tif", **same), save(tmp_path / "b.tif", **same | difference)]
    with pytest.raises(ValueError, match=r"different grids.*a\.tif.*b\.tif"):
        bd.open_layers(paths)


def test_mistakes_are_named(tmp_path):
    path = save(tmp_path / "soil.tif", VALUES / 7)
    (tmp_path / "text.tif").write_text("no raster")
    rotated = save(tmp_path / "r.tif", transform=NORTH_UP @ rasterio.Affine.rotation(20))
    for source, options, message in [
        (path, {"categorical": ["soils"]}, "Did you mean 'soil'"),
        (path, {"categorical": ["soil"]}, "whole-number codes"),
        (path, {"rename": {"sol": "s"}}, "Did you mean 'soil'"),
        (path, {"crs": 3857}, "does not reproject"),
        ([path, path], {}, "have a layer 'soil'"),
        (tmp_path / "text.tif", {}, "cannot be read as a raster"),
        (rotated, {}, "rotated"),
        ([], {}, "No layers"),
    ]:
        with pytest.raises(ValueError, match=message):
            bd.open_layers(source, **options)
    with pytest.raises(FileNotFoundError, match="No raster file matches"):
        bd.open_layers(tmp_path / "*.grd")


def test_categories_keep_their_own_codes(tmp_path):
    path = save(tmp_path / "soil.tif", np.array([14, 1, 5], "uint8")[VALUES.astype(int) % 3])
    assert layer_levels(bd.open_layers(path, categorical="soil")["soil"]) == {1: 1, 5: 5, 14: 14}
    labels = {1: "clay", 5: "loam", 14: "sand"}
    assert layer_levels(bd.open_layers(path, categorical={"soil": labels})["soil"]) == labels


def test_large_layers_use_dask_in_the_shape_of_their_storage(tmp_path):
    big, fine = np.zeros((2100, 2100), "uint8"), rasterio.Affine(0.001, 0, 10, 0, -0.001, 50)
    tiled = bd.open_layers(save(tmp_path / "a.tif", big, transform=fine, tiled=True))
    striped = bd.open_layers(save(tmp_path / "b.tif", big, transform=fine))
    assert tiled["a"].data.chunksize == (512, 512)
    assert striped["b"].data.chunksize == (124, 2100)
    assert bd.open_layers(save(tmp_path / "c.tif"))["c"].chunks is None


def test_lazy_layers_can_go_to_a_worker_in_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sent = pickle.dumps(bd.open_layers(save("t.tif"), chunks=4))
    os.chdir("..")
    np.testing.assert_array_equal(pickle.loads(sent)["t"], VALUES)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    return {year: save(folder / f"t_{year}.tif", VALUES + 100 * year) for year in range(3)}


def indexers(size):
    position = st.integers(0, size - 1)
    rising = st.builds(slice, position, st.integers(0, size), st.integers(1, 3))
    falling = st.builds(slice, position, st.none(), st.integers(-3, -1))
    return position | rising | falling | st.lists(position, min_size=1)


@given(time=indexers(3), y=indexers(6), x=indexers(8))
def test_lazy_indexing_equals_indexing_in_memory(stack, time, y, x):
    whole = xr.DataArray(VALUES + 100 * np.arange(3)[:, None, None], dims=("time", "y", "x"))
    np.testing.assert_array_equal(bd.open_layers(stack)["t"][time, y, x], whole[time, y, x])


@given(st.floats(9, 15), st.floats(46, 51), st.booleans(), st.booleans())
def test_points_fall_in_the_cell_that_gdal_gives(x, y, flip_x, flip_y):
    grid = Grid(X[::-1] if flip_x else X, Y[::-1] if flip_y else Y, 0.5, 0.5, None)
    x, y = round(x, 3) + 1e-4, round(y, 3) + 1e-4
    [row], [column] = grid.locate([x], [y])
    gdal_row, gdal_column = rasterio.transform.rowcol(NORTH_UP, x, y)
    if 0 <= gdal_row < 6 and 0 <= gdal_column < 8:
        assert (grid.y[row], grid.x[column]) == (Y[gdal_row], X[gdal_column])
    else:
        assert (row, column) == (-1, -1)


def test_dates_as_keys_make_a_time_dimension(stack):
    dates = pd.to_datetime(["2020-01-01", "2021-01-01"])
    layers = bd.open_layers(dict.fromkeys(dates, stack[0]))
    assert layers["time"].dt.year.values.tolist() == [2020, 2021]


def test_a_packed_file_that_declares_its_nodata_keeps_the_usual_codes(tmp_path):
    stored = np.array([[-9999, -32768], [5, -32767]], "int16")
    path = save(tmp_path / "t.tif", stored, nodata=-32768, set_up={"scales": [0.001]})
    expected = [[-9.999, np.nan], [0.005, -32.767]]
    np.testing.assert_allclose(bd.open_layers(path)["t"], expected, rtol=1e-6)


def test_naming_one_nodata_code_does_not_unmask_the_usual_ones(tmp_path):
    path = save(tmp_path / "a.tif", np.array([[-999, -9999], [1, 2]], "float32"))
    with pytest.warns(UserWarning, match="holds -9999 "):
        values = bd.open_layers(path, nodata=-999)["a"].values
    np.testing.assert_array_equal(values, [[np.nan, np.nan], [1, 2]])


@pytest.mark.parametrize(
    "limits",
    [
        {"valid_range": np.array([0, 250], "uint8")},
        {"valid_max": np.uint8(250)},
        {"valid_range": [0, 1]},
    ],
)
def test_flags_beyond_the_valid_range_of_a_netcdf_file_are_nodata(tmp_path, limits):
    stored = np.array([[0, 251], [254, 250]], "uint8")
    layer = ("lat", "lon"), stored, {"scale_factor": 0.004, "levels": "surface", **limits}
    xr.Dataset({"ndvi": layer}, {"lat": [1.0, 0], "lon": [0.0, 1]}).to_netcdf(tmp_path / "a.nc")
    ndvi = bd.open_layers(tmp_path / "a.nc")["ndvi"]
    with pytest.warns(UserWarning, match="outside the valid range"):
        np.testing.assert_allclose(ndvi, [[0, np.nan], [np.nan, 1]])
    assert layer_levels(ndvi) is None


def test_the_calendars_of_climate_models_give_each_record_its_year(tmp_path):
    time = "time", [180, 540], {"units": "days since 2000-01-01", "calendar": "360_day"}
    tas = ("time", "lat", "lon"), np.stack([VALUES, VALUES + 100])
    xr.Dataset({"tas": tas}, {"time": time, "lat": Y, "lon": X}).to_netcdf(tmp_path / "a.nc")
    records = pd.DataFrame({"lon": X[1], "lat": Y[0], "year": [2001, 2000]})
    assert bd.training_table(records, tmp_path / "a.nc")["tas"][:2].tolist() == [101, 1]


def test_two_stars_match_folders_of_any_depth(tmp_path):
    (tmp_path / "b" / "c").mkdir(parents=True)
    for name in ("top", "b/middle", "b/c/deep"):
        save(tmp_path / f"{name}.tif")
    assert set(bd.open_layers(f"{tmp_path}/**/*.tif")) == {"top", "middle", "deep"}


def test_a_file_that_was_cut_short_is_named(tmp_path):
    path = save(tmp_path / "half.tif", np.ones((200, 200), "float32"))
    path.write_bytes(path.read_bytes()[:50_000])
    with pytest.raises(ValueError, match=r"half\.tif is damaged"):
        bd.open_layers(path).load()
