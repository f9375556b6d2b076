"""A small version of `benchmarks/recovery.py`: from simulated files to published numbers."""

import importlib

import numpy as np
import pandas as pd
import pytest
import recovery

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def summary_of(name, size, seeds):
    numbers = pd.concat(recovery.replicate(name, size, seed) for seed in range(seeds))
    return recovery.summarise(numbers).droplevel(["scenario", "size", "path"])


def test_summary_matches_a_sum_by_hand():
    rows = [(0, 10, 12, 9, 13), (0, 30, 32, 31, 33), (1, 10, 7, 6, 11), (1, 10, 9, 8, 12)]
    numbers = pd.DataFrame(rows, columns=["seed", "truth", "mean", "lower", "upper"])
    summary = recovery.summarise(numbers.assign(scenario="a", result="map", size="b", path="c"))
    rmse = (10 + 10 * 5**0.5) / 2
    assert summary.iloc[0].tolist() == pytest.approx([-5, 15, rmse, 75, 25, 2])


@pytest.mark.parametrize("name", recovery.SCENARIOS)
def test_a_scenario_writes_files_and_knows_its_truth(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scenario = importlib.import_module(f"scenarios.{name}")
    truth = scenario.simulate(scenario.SIZES["sparse"], np.random.default_rng(0))
    expected = truth.expected(truth.cells)
    assert tuple(scenario.SIZES) == recovery.SIZES
    assert len(list(tmp_path.glob("*.csv"))) == 1 and list(tmp_path.glob("layers/*.tif"))
    assert expected.shape == (len(truth.cells),) and 0 <= expected.min() < expected.max() / 2


def test_dense_records_near_roads_give_the_true_map():
    found = summary_of("presences", "dense", 3).loc["map"]
    assert 82 < found["coverage"] < 98
    assert abs(found["bias"]) < 8 and found["rmse"] < 22


def test_an_ensemble_of_dense_records_gives_the_true_map_and_range():
    found = summary_of("ensemble", "dense", 1)
    assert abs(found.loc["map", "bias"]) < 9 and 85 < found.loc["map", "coverage"] < 99.5
    assert abs(found.loc["range", "bias"]) < 14


def test_counts_give_the_true_map_and_index():
    found = summary_of("counts", "usual", 1)
    assert 80 < found.loc["map", "coverage"] < 98
    assert abs(found.loc["total", "bias"]) < 12
    # An index that ignored the years would be out by over 30%.
    assert found.loc["total", "rmse"] < 18 and found.loc["trend", "rmse"] < 28


def test_a_study_publishes_what_python_does():
    python, study = (recovery.replicate("presences", "sparse", 0, path) for path in recovery.PATHS)
    assert study["result"].tolist() == python["result"].tolist()
    # A study averages its curves over a sample of the rows.
    for column in ("truth", "mean", "lower", "upper"):
        np.testing.assert_allclose(study[column], python[column], rtol=1e-4, atol=0.01)
