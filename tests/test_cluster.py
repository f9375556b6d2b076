import os

import pandas as pd
import psutil
import pytest
import xarray as xr
from distributed import Client, LocalCluster, get_task_stream
from distributed.protocol import pickle

import bayesdm as bd

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MODEL = bd.BART("presence ~ bio1 + bio12 + noise1", trees=10)
SHORT = {"chains": 2, "draws": 20, "tune": 10, "thin": 2}


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as running:
        yield running


@pytest.fixture(scope="module")
def layers():
    return bd.datasets.virtual_landscape(shape=(40, 48))


@pytest.fixture(scope="module")
def table(layers):
    return bd.training_table(bd.datasets.virtual_occurrences(layers, 150), layers)


@pytest.fixture(scope="module")
def idata(table):
    return MODEL.fit(table, random_seed=1, progressbar=False, **SHORT)


def test_lazy_maps_equal_local_ones(cluster, idata, layers):
    future = bd.datasets.virtual_landscape(shape=(8, 10), years=range(2030, 2034))

    def maps(now, later):
        forecast = bd.forecast(idata, later, time="time", env_noise={"bio1": 0.3})
        partial = bd.spatial_partial(idata, now, "bio1")
        return [bd.predict(idata, now), partial, bd.novelty(idata, now), bd.shelf_life(forecast)]

    local = [result.compute() for result in maps(layers, future)]
    with Client(cluster):
        for lazy, expected in zip(maps(layers.chunk(x=16), future.chunk(x=5)), local, strict=True):
            assert lazy.chunks
            # A kernel read from the cache may round its last digit otherwise than a fresh one.
            xr.testing.assert_allclose(lazy.compute(), expected, rtol=1e-12, atol=0)


def test_range_change_runs_on_the_workers(cluster, idata, layers):
    warmer = layers.assign(bio1=layers["bio1"] + 2)
    expected = bd.range_change(idata, layers, warmer)
    with Client(cluster), get_task_stream() as stream:
        found = bd.range_change(idata, layers.chunk(x=16, y=10), warmer)
    assert stream.data
    xr.testing.assert_allclose(found, expected, rtol=1e-12)


def test_the_model_is_one_task_however_many_blocks(idata, layers):
    tasks = dict(bd.predict(idata, layers.chunk(x=4)).__dask_graph__()).values()
    assert sum(b"ForestEvaluator" in pickle.dumps(task) for task in tasks) == 1


def test_folds_and_selection_run_on_the_workers(cluster, table):
    def analyses():
        scores = bd.cross_validate([MODEL], table, folds=3, **SHORT)
        return scores, bd.select_predictors(MODEL, table, repeats=1, **SHORT)

    scores, selection = analyses()
    with Client(cluster) as client:
        before = sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
        remote_scores, remote_selection = analyses()
        after = sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
    assert after >= before + 6
    pd.testing.assert_frame_equal(remote_scores, scores)
    assert str(remote_selection) == str(selection)


def test_fitting_works_inside_a_worker(cluster, table, idata):
    with Client(cluster) as client:
        remote = client.submit(MODEL.fit, table, cores=2, random_seed=1, progressbar=False, **SHORT)
        xr.testing.assert_equal(bd.predict(remote.result(), table), bd.predict(idata, table))


def test_a_worker_killed_midway_changes_nothing(cluster, idata, layers, tmp_path):
    marker = tmp_path / "killed"

    def die_once(block, block_id=None):
        if block_id == (2, 1) and not marker.exists():
            marker.touch()
            psutil.Process(os.getpid()).kill()
        return block

    chunked = layers.chunk(x=16, y=10)
    chunked["bio1"].data = chunked["bio1"].data.map_blocks(die_once, dtype=chunked["bio1"].dtype)
    bd.write_raster(bd.predict(idata, layers), tmp_path / "local.tif")
    with Client(cluster):
        bd.write_raster(bd.predict(idata, chunked), tmp_path / "remote.tif")
    assert marker.exists()
    maps = (bd.open_layers(tmp_path / f"{name}.tif") for name in ("local", "remote"))
    xr.testing.assert_allclose(*maps, rtol=1e-12, atol=0)


def test_many_species_are_fitted_and_added_up_on_the_workers(cluster, table, layers):
    wide = table.assign(other=table["presence"] * (table["bio1"] > table["bio1"].median()), none=0)
    options = {"species": ["presence", "other", "none"], "random_seed": 1, **SHORT}
    expected = bd.richness(MODEL.fit(wide, **options), layers)
    with Client(cluster), get_task_stream() as stream:
        with pytest.warns(UserWarning, match="1 of 3 fits failed"):
            fits = MODEL.fit(wide, **options)
        found = bd.richness(fits, layers.chunk(x=16)).compute()
    assert sum("apply_to" in str(task["key"]) for task in stream.data) == 3
    xr.testing.assert_allclose(found, expected)
