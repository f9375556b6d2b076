"""The time and memory of `indices` on a large grid.

Usage: python benchmarks/indices.py [CELLS YEARS [table]]
"""

import resource
import sys
import time

import numpy as np
import pandas as pd
import xarray as xr

import bayesdm as bd
from bayesdm.geo.crs import with_crs

QUIET = {"cores": 1, "progressbar": False}


def peak_gb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def scale(cells=1_000_000, years=30, form="layers"):
    """The fit always has 30 years and 1,000 draws. The index is of its first `years`."""
    rng, side = np.random.default_rng(1), round(int(cells) ** 0.5)
    tows = pd.DataFrame(rng.uniform(0, 1e5, (1500, 2)), columns=["x", "y"])
    tows = tows.assign(year=1991 + np.arange(1500) % 30, depth=np.sin(tows["x"] / 2e4))
    tows["fish"] = rng.poisson(np.exp(1 + tows["depth"] + np.sin(tows["y"] / 2e4 + tows["year"])))
    tows.attrs["crs"] = "EPSG:32631"
    model = bd.GLM("fish ~ depth + (1|year) + field() + field(time=year)", family="poisson")
    fit = model.refit(tows, 1, chains=1, draws=1000, tune=50, thin=1)
    axis = (np.arange(side) + 0.5) * 1e5 / side
    depth = np.tile(np.sin(axis / 2e4), (side, 1))
    grid = xr.Dataset({"depth": (("y", "x"), depth)}, {"y": axis, "x": axis})
    if int(years) < 30:
        grid = grid.expand_dims(year=1991 + np.arange(int(years)))
    grid = grid.to_dataframe().reset_index() if form == "table" else with_crs(grid, 32631)
    before, start = peak_gb(), time.process_time()
    bd.indices(fit, grid, 1, by="year", **QUIET)
    print(f"{side**2:,} cells, {years} years: {time.process_time() - start:.0f} s")
    print(f"Peak memory: {before:.2f} GB after the fit, {peak_gb():.2f} GB after the indices")


if __name__ == "__main__":
    scale(*sys.argv[1:])
