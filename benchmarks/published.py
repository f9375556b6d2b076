"""What a user would publish, from Python or from a study's files, set beside the truth."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import nature
import numpy as np
import pandas as pd
import rasterio
import xarray as xr
from scipy.spatial import KDTree

import bayesdm as bd
from bayesdm.posterior.fit import Fit
from bayesdm.study.runner import run_study

QUIET = {"progressbar": False, "cores": 1}
INTERVAL = ["mean", "lower", "upper"]
# These take most of a study's time, and have no truth to be compared with.
_SKIPPED = "interpretation.importance = false\ninterpretation.novelty = false\n"
_SKIPPED += "interpretation.spatial_partials = 0\n"


@dataclass(frozen=True)
class Truth:
    """The cells that a map should have, once for each year if it has years, and the true value."""

    cells: pd.DataFrame
    expected: Callable[[pd.DataFrame], object]
    # Where the true range ends, by the default rule with endless data.
    threshold: float | None = None
    dispersal_km: float = np.inf


def _by_cell(maps):
    """The interval in each cell, and in each year if there are years."""
    rows = maps[INTERVAL].to_dataframe().reset_index().rename(columns={"time": "year"})
    return rows.assign(cell=nature.cell_of(rows)).filter(["cell", "year", *INTERVAL])


@dataclass(frozen=True)
class InPython:
    fit: xr.DataTree
    layers: xr.Dataset
    dispersal_km: float | None = None

    def map(self):
        return _by_cell(bd.predict(self.fit, self.layers, **QUIET))

    def richness(self):
        return _by_cell(bd.richness(self.fit, self.layers, **QUIET))

    def curve(self, predictor):
        curve = bd.partial_dependence(self.fit, predictor, **QUIET)
        return curve[INTERVAL].to_dataframe().reset_index(names="value")

    def total(self):
        total = bd.total(self.fit, self.layers, **QUIET)
        return pd.DataFrame({name: total[name].values.ravel() for name in INTERVAL})

    def range_change(self):
        warmer = bd.open_layers("warmer/*.tif")
        change = bd.range_change(
            self.fit, self.layers, warmer, dispersal_km=self.dispersal_km, **QUIET
        )
        return change[INTERVAL].to_dataframe()


class InStudy:
    """Runs a study as `bayesdm run` does, and reads the files that it writes."""

    def __init__(self, text, seed):
        Path("study.toml").write_text(f"random_seed = {seed}\n{_SKIPPED}{text}")
        result = run_study(Path("study.toml"), Path("results"), cores=1)
        if result.failures:
            raise RuntimeError(f"The study failed: {result.failures}")

    @property
    def fit(self):
        return bd.load("results/main/fit.nc")

    def map(self, file="main/map.tif"):
        with rasterio.open(Path("results", file)) as raster:
            values = raster.read().reshape(raster.count, -1)
            bands = pd.DataFrame(values.T, columns=raster.descriptions).reset_index(names="cell")
        if "mean" in bands:
            return bands
        return pd.wide_to_long(bands, INTERVAL, "cell", "year", sep="_").reset_index()

    def richness(self):
        return self.map("richness.tif")

    def curve(self, predictor):
        curves = pd.read_csv("results/main/curves.csv")
        return curves[curves["predictor"] == predictor]

    def total(self):
        return pd.read_csv("results/main/total.csv")

    def range_change(self):
        areas = pd.read_csv("results/main/projections/warmer/range-change.csv", index_col="change")
        return areas.rename(columns=lambda name: name.removesuffix("_km2"))


def layers_by_year():
    return bd.open_layers(dict.fromkeys(nature.YEARS, "layers/*.tif"))


def study_layers_by_year():
    """The `source` of a study's layers that `layers_by_year` opens."""
    return "{ " + ", ".join(f'{year} = "layers/*.tif"' for year in nature.YEARS) + " }"


def _on_cells(estimates, truth):
    cells = truth.cells.assign(truth=truth.expected(truth.cells)).reset_index(names="cell")
    # A cell that only one side has is left with a blank, which fails the replicate.
    return cells.merge(estimates.dropna(subset="mean"), how="outer")


def the_map(published, truth):
    return _on_cells(published.map(), truth)


def richness(published, truth):
    return _on_cells(published.richness(), truth)


def curve(published, truth, predictor="temperature"):
    """The true curve is averaged over the same rows as the estimate: those that were fitted.

    `is_middle` marks the stretch that holds the middle 90% of those rows.
    """
    found, rows = published.curve(predictor), Fit(published.fit).table
    averages = [truth.expected(rows.assign(**{predictor: at})).mean() for at in found["value"]]
    middle = rows[predictor].quantile([0.05, 0.95])
    return found.assign(truth=averages, is_middle=found["value"].between(*middle))


def _true_totals(truth):
    amounts = truth.cells.assign(amount=nature.CELL_KM2 * truth.expected(truth.cells))
    return (
        amounts.groupby("year")["amount"].sum() if "year" in amounts else amounts[["amount"]].sum()
    )


def total(published, truth):
    return published.total().assign(truth=_true_totals(truth).to_numpy())


def trend(published, truth, **settings):
    """Each later year's total as a share of the first's. A study's saved fit gives the draws."""
    draws = bd.total(published.fit, layers_by_year().assign(settings), **QUIET)["draws"]
    shares = (draws[1:] / draws[0].variable).stack(sample=["chain", "draw"]).to_numpy()
    shares, true = pd.DataFrame(shares.T), _true_totals(truth).to_numpy()
    ends = {"lower": shares.quantile(0.05), "upper": shares.quantile(0.95)}
    return pd.DataFrame({"mean": shares.mean(), **ends, "truth": true[1:] / true[0]})


def contrast(published, truth):
    """The mean over the cells in the last year, as a share of that in the first."""
    first, last = ({"year": year} for year in (nature.YEARS[0], nature.YEARS[-1]))
    cells, true = truth.cells[truth.cells["year"] == first["year"]], _true_totals(truth).to_numpy()
    ratio = bd.contrast(published.fit, first, last, cells).sel(quantity=["ratio"])
    return ratio[INTERVAL].to_dataframe().assign(truth=true[-1] / true[0])


def _areas(published, truth, changes):
    cells, places = truth.cells, truth.cells[["x", "y"]].to_numpy() / 1000
    now, suits = (truth.expected(one) >= truth.threshold for one in (cells, nature.warmer(cells)))
    later = suits & (KDTree(places[now]).query(places)[0] <= truth.dispersal_km)
    found = {"before": now, "after": later, "lost": now & ~later, "gained": later & ~now}
    areas = [nature.CELL_KM2 * found[change].sum() for change in changes]
    return published.range_change().loc[changes].assign(truth=areas)


def the_range(published, truth):
    """Its area now, and once the climate is warmer."""
    return _areas(published, truth, ["before", "after"])


def loss(published, truth):
    return _areas(published, truth, ["lost"])


def gain(published, truth):
    return _areas(published, truth, ["gained"])
