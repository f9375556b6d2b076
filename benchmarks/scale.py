"""Large inputs, two cores and start-up, each in a new process and by the wall clock.

python benchmarks/scale.py [million] [raster] [two_cores] [start_up]
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import rasterio
from peers import friedman, joshua_tree_rows, main, show, timed

import bayesdm as bd

ROOT = Path(__file__).parents[1]
COMMAND = str(Path(sys.executable).with_name("bayesdm"))
MILLION = """
import numpy as np, bayesdm as bd
from peers import friedman
table = friedman(1_000_000, 28).drop(columns="f")
table["g"] = np.arange(len(table)) % 6
table["y"] = 1 * (table["y"] + table["g"] > 17)
idata = bd.BART("y ~ . + (1|g)").fit(table, random_seed=1)
bd.save(idata, "fit.nc")
open("table_bytes", "w").write(str(table.memory_usage().sum()))
"""


def measure(command, folder, **environment):
    """Seconds, and the peak memory in GB of a command and its children, shared pages once."""
    env = os.environ | {"PYTHONPATH": str(ROOT / "benchmarks"), **environment}
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL)
    while True:
        try:
            if process.wait(0.5):
                raise SystemExit(f"{command} failed")
            return {"seconds": time.perf_counter() - start, "GB": peak / 1e9}
        except psutil.TimeoutExpired:
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(map(_proportional_bytes, family)))


def _proportional_bytes(process):
    try:
        return process.memory_full_info().pss
    except psutil.Error:
        return 0


def python(code):
    return [sys.executable, "-W", "ignore", "-c", code]


def million():
    """1,000,000 rows, 28 predictors, 6 groups, a binary response: a default fit, and saving it."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cost = measure(python(MILLION), folder)
        sizes = {"file MB": (folder / "fit.nc").stat().st_size / 1e6}
        show([cost | sizes | {"table MB": int((folder / "table_bytes").read_text()) / 1e6}])


def write_layers(path, side, names):
    profile = {"width": side, "height": side, "count": len(names), "dtype": "float32"}
    profile |= {"crs": "EPSG:3310", "transform": rasterio.Affine(30, 0, 0, 0, -30, 0)}
    rng = np.random.default_rng(0)
    with rasterio.open(path, "w", tiled=True, **profile) as out:
        out.descriptions = names
        for _, window in out.block_windows():
            out.write(rng.random((len(names), window.height, window.width), "f"), window=window)


def saved_fit(folder):
    """A default probit fit of 10 predictors, and the table that it came from."""
    table = friedman(2000).eval("y = 1 * (y > 14)").drop(columns="f")
    bd.save(bd.BART("y ~ .").fit(table, random_seed=1, progressbar=False), folder / "fit.nc")
    return table


def raster():
    """`bayesdm predict`, from a 10-layer GeoTIFF to a GeoTIFF."""
    rows = []
    with tempfile.TemporaryDirectory() as name:
        names = tuple(saved_fit(Path(name)).columns[1:])
        for side in (2500, 5000):
            write_layers(Path(name) / "layers.tif", side, names)
            command = [COMMAND, "predict", "fit.nc", "layers.tif", "--out", f"{side}.tif"]
            rows.append({"million cells": side**2 / 1e6} | measure(command, name))
    show(rows)


def two_cores():
    """A default fit of the timing table, and a prediction of 500,000 rows."""
    table = joshua_tree_rows()[:8000].drop(columns="cell")
    fit = partial(bd.BART("presence ~ .").fit, table, random_seed=1, progressbar=False)
    predict = partial(bd.predict, fit(), pd.concat([table] * 63)[:500_000], progressbar=False)
    rows = []
    for name, work in {"fit": fit, "predict": predict}.items():
        one, two = (
            min(timed(partial(work, cores=cores), time.perf_counter)[1] for _ in range(3))
            for cores in (1, 2)
        )
        rows.append({"work": name, "one core": one, "two cores": two, "x": one / two})
    show(rows)


def start_up():
    """The quicker of two runs."""
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        saved_fit(folder)[:1000].to_csv(folder / "a.csv")
        load = "import pandas, bayesdm as b; b.predict(b.load('fit.nc'), pandas.read_csv('a.csv'))"
        quick = {"import": python("import bayesdm"), "--help": [COMMAND, "--help"]}
        for work, command in (quick | {"load and predict": python(load)}).items():
            rows.append(
                {"work": work, "seconds": min(measure(command, folder)["seconds"] for _ in "ab")}
            )
    show(rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(million, raster, two_cores, start_up)
