import _thread
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest
import rasterio
import rioxarray  # noqa: F401 (gives DataArrays their .rio)
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import bayesdm as bd
from bayesdm.geo.crs import layers_crs, transform_points, with_crs
from bayesdm.support.files import atomic_path
from bayesdm.support.labels import layer_levels

LANDSCAPE = bd.datasets.virtual_landscape((24, 32))


def counted_summary(log):
    """Three variables from one task for each of twelve blocks, which notes that it ran."""

    def summarise(block):
        with open(log, "a") as file:
            file.write("x")
        return np.stack([block, block - 1, block + 1], axis=-1)

    summary = xr.apply_ufunc(
        summarise,
        LANDSCAPE["bio1"].chunk(y=8, x=8),
        dask="parallelized",
        output_core_dims=[["statistic"]],
        output_dtypes=["float32"],
        dask_gufunc_kwargs={"output_sizes": {"statistic": 3}},
    )
    return summary.assign_coords(statistic=["mean", "lower", "upper"]).to_dataset("statistic")


def test_geotiff_has_crs_nodata_names_and_compression(tmp_path):
    path = bd.write_raster(LANDSCAPE.assign_attrs(ci_prob=0.9), tmp_path / "new" / "all.tif")
    with rasterio.open(path) as file:
        assert file.crs.to_epsg() == 4326
        assert np.isnan(file.nodata)
        assert file.descriptions == tuple(LANDSCAPE)
        assert file.compression.name == "deflate"
        assert file.tags()["ci_prob"] == "0.9"
        np.testing.assert_allclose(file.bounds, (0, 38, 16, 50), atol=1e-9)


@pytest.mark.parametrize("suffix", ["tif", "zarr"])
@pytest.mark.parametrize("chunks", [{}, {"y": 7, "x": 9}, {"y": 5}])
def test_round_trip_keeps_values_labels_and_units(tmp_path, suffix, chunks):
    layers = LANDSCAPE[["bio1", "soil"]]
    path = bd.write_raster(layers * 0, tmp_path / f"a.{suffix}")
    bd.write_raster(layers.chunk(chunks) if chunks else layers, path, progressbar=False)
    again = bd.open_layers(path)
    xr.testing.assert_allclose(again, layers)
    assert layer_levels(again["soil"]) == {1: "clay", 5: "loam", 14: "sand"}
    assert again["bio1"].attrs["units"] == "°C"
    assert layers_crs(again).to_epsg() == 4326
    assert list(tmp_path.iterdir()) == [path]


@given(
    st.integers(0, 9), st.sampled_from([1, 2, -1, -3]), st.sampled_from([1, 3, -1]), st.booleans()
)
def test_cut_flipped_or_shuffled_grids_stay_in_place(tmp_path_factory, start, dy, dx, shuffle):
    # rioxarray stores the transform of the whole grid, which is wrong for the part.
    whole = LANDSCAPE["bio1"].rio.write_transform()
    part = whole[start:, start:][::dy, ::dx].T
    if shuffle:
        part = part.isel(y=np.random.default_rng(0).permutation(part.sizes["y"]))
    with rasterio.open(bd.write_raster(part, tmp_path_factory.mktemp("cut") / "a.tif")) as file:
        assert file.transform.e < 0
        x, y = file.xy(*np.indices(file.shape).reshape(2, -1))
        written = file.read(1).ravel()
    there = whole.sel(x=xr.DataArray(x), y=xr.DataArray(y), method="nearest", tolerance=1e-6)
    np.testing.assert_array_equal(written, there)
    assert written.size == part.size


@pytest.mark.parametrize("chunks", [None, {"time": 2, "x": 10}])
def test_further_dimensions_become_named_bands(tmp_path, chunks):
    layers = bd.datasets.virtual_landscape((12, 16), years=[2030, 2040, 2050])[["bio1", "bio4"]]
    again = bd.open_layers(
        bd.write_raster(layers.chunk(chunks) if chunks else layers, tmp_path / "a.tif")
    )
    assert list(again) == ["bio1_2030", "bio1_2040", "bio1_2050", "bio4"]
    np.testing.assert_array_equal(again["bio1_2050"], layers["bio1"].sel(time=2050))


@pytest.mark.parametrize(
    "crs", ["EPSG:21781", "ESRI:54009", "+proj=eqearth +lon_0=20 +datum=WGS84"]
)
def test_projected_crs_survives(tmp_path, crs):
    layer = with_crs(
        LANDSCAPE["bio1"].assign_coords(x=np.arange(32) * 1e3, y=np.arange(24) * 1e3), crs
    )
    again = bd.open_layers(bd.write_raster(layer, tmp_path / "a.tif"))
    assert transform_points(5e3, 5e3, crs, layers_crs(again)) == pytest.approx((5e3, 5e3))
    assert layers_crs(again).is_projected


def test_what_cannot_be_written_is_refused(tmp_path):
    (tmp_path / "notes.zarr").mkdir()
    with pytest.raises(FileExistsError, match="not a Zarr store"):
        bd.write_raster(LANDSCAPE, tmp_path / "notes.zarr")
    with pytest.raises(ValueError, match=r"\.tif or \.zarr"):
        bd.write_raster(LANDSCAPE, tmp_path / "a.png")
    with pytest.raises(ValueError, match="not evenly spaced"):
        bd.write_raster(LANDSCAPE.isel(x=[0, 1, 5]), tmp_path / "a.tif")
    with pytest.raises(ValueError, match="no cells along y"):
        bd.write_raster(LANDSCAPE.sel(y=slice(40, 45)), tmp_path / "a.tif")


@pytest.mark.parametrize("suffix", ["tif", "zarr"])
def test_each_block_is_computed_once(tmp_path, suffix):
    path = bd.write_raster(counted_summary(tmp_path / "log"), tmp_path / f"a.{suffix}")
    assert len((tmp_path / "log").read_text()) == 12
    np.testing.assert_array_equal(bd.open_layers(path)["upper"], LANDSCAPE["bio1"] + 1)


def test_a_cluster_computes_each_block_once_and_reads_files(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr("bayesdm.geo.streaming._WAVE_BYTES", 4000)
    source = bd.open_layers(bd.write_raster(LANDSCAPE, tmp_path / "in.tif"), chunks=16)
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with distributed.Client(host="127.0.0.1", **options):
        path = bd.write_raster(counted_summary(tmp_path / "log"), tmp_path / "a.tif")
        copy = bd.write_raster(source.assign(twin=source["bio1"]), tmp_path / "b.zarr")
    assert len((tmp_path / "log").read_text()) == 12
    np.testing.assert_array_equal(bd.open_layers(path)["lower"], LANDSCAPE["bio1"] - 1)
    xr.testing.assert_allclose(bd.open_layers(copy), LANDSCAPE.assign(twin=LANDSCAPE["bio1"]))


@pytest.mark.parametrize("suffix", ["tif", "zarr"])
def test_ctrl_c_leaves_the_earlier_file_and_nothing_else(tmp_path, suffix):
    def interrupt(block, block_id=None):
        if block_id == (1, 1):
            _thread.interrupt_main()
        time.sleep(0.02)
        return block

    path = bd.write_raster(LANDSCAPE["bio1"], tmp_path / f"bio1.{suffix}")
    layer = (LANDSCAPE["bio1"] + 1).chunk(y=4, x=8)
    with pytest.raises(KeyboardInterrupt):
        bd.write_raster(layer.copy(data=layer.data.map_blocks(interrupt, dtype="float32")), path)
    time.sleep(0.1)  # lets the threads that were at work finish
    assert list(tmp_path.iterdir()) == [path]
    np.testing.assert_array_equal(bd.open_layers(path)["bio1"], LANDSCAPE["bio1"])


@contextmanager
def room_for(size):
    """No file of this process can grow beyond this many bytes, as on a full disk."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("suffix", ["tif", "zarr"])
@pytest.mark.parametrize("chunks", [{}, {"y": 40}, {"y": 50, "x": 70}])
def test_a_full_disk_raises_and_leaves_the_earlier_map(tmp_path, suffix, chunks):
    layers = bd.datasets.virtual_landscape((100, 140))[["bio1", "bio12"]]
    layers = layers.chunk(chunks) if chunks else layers
    path = bd.write_raster(layers, tmp_path / f"map.{suffix}", progressbar=False)
    before = contents(tmp_path)
    needed = max(map(len, before.values()))
    for room in (0, 300, needed // 2, needed - 500):
        with pytest.raises(OSError, match=rf"no room for .*map\.{suffix}"), room_for(room):
            bd.write_raster(layers, path, progressbar=False)
        assert contents(tmp_path) == before and list(tmp_path.iterdir()) == [path]


def test_what_lay_beside_an_earlier_map_does_not_describe_the_new_one(tmp_path):
    path = bd.write_raster(LANDSCAPE["bio1"], tmp_path / "bio1.tif")
    beside = rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False, TIFF_USE_OVR=True)
    with beside, rasterio.open(path, "r+") as file:
        file.write_mask(np.zeros(file.shape, bool))
        file.build_overviews([2])
    bd.write_raster(LANDSCAPE["bio1"], path)
    assert list(tmp_path.iterdir()) == [path]


def test_a_store_that_cannot_be_moved_into_place_leaves_the_earlier_one(tmp_path, monkeypatch):
    path = bd.write_raster(LANDSCAPE["bio1"], tmp_path / "map.zarr")
    before, rename = contents(tmp_path), Path.rename

    def refuse_the_new_store(source, target):
        if source.name == path.name and source != path:
            raise PermissionError
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", refuse_the_new_store)
    with pytest.raises(PermissionError):
        bd.write_raster(LANDSCAPE["bio4"], path)
    assert contents(tmp_path) == before


def test_the_scratch_folder_is_no_more_private_than_any_new_folder(tmp_path):
    """On Windows a file keeps the permissions of the folder that it was made in."""
    (tmp_path / "plain").mkdir()
    with atomic_path(tmp_path / "out.txt") as scratch:
        assert scratch.parent.stat().st_mode == (tmp_path / "plain").stat().st_mode
        scratch.write_text("whole")


def test_a_file_is_closed_before_it_is_replaced_where_open_files_are_locked(tmp_path, monkeypatch):
    monkeypatch.setattr("bayesdm.geo.writing._OPEN_FILES_ARE_LOCKED", True)
    path = bd.write_raster(LANDSCAPE["bio1"], tmp_path / "bio1.tif")
    lazy, replace = bd.open_layers(path, chunks=5), Path.replace

    def as_on_windows(source, target):
        if any(Path(file.path) == target for file in psutil.Process().open_files()):
            raise PermissionError
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    bd.write_raster(lazy + 2, path, progressbar=False)
    np.testing.assert_array_equal(bd.open_layers(path)["bio1"], LANDSCAPE["bio1"] + 2)
    with pytest.raises(ValueError, match="replaced after it was opened"):
        lazy.load()
