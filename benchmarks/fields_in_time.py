"""Fields in time: indices, the dogfish's held-out score, the cost where nothing moves, and scale.

python benchmarks/fields_in_time.py indices [survey] | sdmtmb survey [cutoff]
python benchmarks/fields_in_time.py dogfish | steady [replicates]
python benchmarks/fields_in_time.py scale [rows years chains draws]

The folder BAYESDM_DATA holds surveys/pcod.csv and surveys/dogfish.csv, with their grids and folds.
"""

import contextlib
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import arviz_stats
import numpy as np
import pandas as pd
import peers
import published
from scenarios import moving_stock

import bayesdm as bd

QUIET = published.QUIET
# By survey: the arguments of its model, and the km between the vertices of its mesh.
SDMTMB_MODELS = {
    "pcod": ("density ~ 0 + factor(year), family = tweedie()", 10),
    "dogfish": (
        "catch_weight ~ 0 + factor(year) + poly(log(depth), 2), offset = log(tows$area_swept), "
        'family = delta_lognormal(type = "poisson-link")',
        8,
    ),
}
SDMTMB = """
library(sdmTMB)
tows[c("X", "Y")] <- tows[c("x", "y")] / 1000
grid[c("X", "Y")] <- grid[c("x", "y")] / 1000
grid <- replicate_df(grid[c("X", "Y", "depth")], "year", sort(unique(tows$year)))
mesh <- make_mesh(tows, c("X", "Y"), cutoff = {cutoff})
seconds <- cpu({{
  fit <- sdmTMB({model}, data = tows, mesh = mesh, time = "year", spatiotemporal = "iid")
  maps <- predict(fit, newdata = grid, offset = rep(0, nrow(grid)), return_tmb_object = TRUE)
  index <- get_index(maps, area = 4, bias_correct = TRUE, level = 0.9)
  centre <- get_cog(maps, area = 4, format = "wide")
}})
result <- list(
  knots = mesh$mesh$n, seconds = seconds, north = centre$est_y,
  index = list(index$est, index$lwr, index$upr)
)
"""


def read(name):
    table = pd.read_csv(Path(os.environ["BAYESDM_DATA"], f"surveys/{name}.csv"))
    table = table.drop(columns=["lon", "lat"], errors="ignore")
    table.attrs["crs"] = "EPSG:32609"
    return table


def models(process):
    """sdmTMB's, by the name of the survey."""
    fields = f"C(year) + field() + field(time=year, process={process!r})"
    catch = f"catch_weight ~ poly(log(depth), 2) + {fields}"
    parts = bd.GLM(f"{catch} + offset(log(area_swept))"), bd.GLM(catch, family="lognormal")
    cod = bd.GLM(f"density ~ {fields}", family="tweedie")
    return {"pcod": cod, "dogfish": bd.Hurdle(*parts, link="poisson")}


def dogfish(process="iid"):
    model = models(process)["dogfish"]
    print(bd.cross_validate(model, read("dogfish"), column="fold", chains=1, **QUIET).T)


def describe(fit):
    for name, draws in fit["posterior"].data_vars.items():
        if draws.ndim == 2 and "field" in name:
            size = arviz_stats.ess(draws.to_numpy(), chain_axis=0, draw_axis=1)
            print(f"  {name}: {float(draws.mean()):.3g}, {size:.0f} effective draws")


def report(label, seconds, index, north):
    """`index` has the estimate in kg, and the ends of its 90% interval."""
    mean, lower, upper = np.array(index)
    print(f"{label}: {seconds:.1f} s; upper over lower {np.mean(upper / lower):.2f}")
    print(f"  tonnes: {(mean / 1000).round()}\n  km north: {np.round(north)}", flush=True)
    return mean


def sdmtmb(name, cutoff=None):
    """Its indices, on a mesh whose vertices are at least `cutoff` km apart."""
    model, usual = SDMTMB_MODELS[name]
    script = SDMTMB.format(model=model, cutoff=cutoff or usual)
    found = peers.run_r(script, tows=read(name), grid=read(f"{name}_grid"))
    label = f"{name}, sdmTMB on {found['knots']} knots"
    return report(label, found["seconds"], found["index"], found["north"])


def indices(*names):
    """Processor seconds for the fit, the index and the centre; beside sdmTMB if it is installed."""
    for name in names or SDMTMB_MODELS:
        tows, grid = read(name), read(f"{name}_grid").assign(area_swept=1.0)
        start = time.process_time()
        fit = models("iid")[name].fit(tows, random_seed=1, **QUIET)
        result = bd.indices(fit, grid, 4, by="year", **QUIET)
        north = result["center_of_gravity"]["mean"].sel(axis="north").to_numpy() / 1000
        index = [result["total"][part] for part in ("mean", "lower", "upper")]
        own = report(name, time.process_time() - start, index, north)
        describe(fit)
        if has_sdmtmb():
            print("  ratio of the indices:", (own / sdmtmb(name)).round(2))


def has_sdmtmb():
    with contextlib.suppress(SystemExit):  # There is no R.
        return peers.run_r('result <- requireNamespace("sdmTMB", quietly = TRUE)')
    return False


def steady(replicates=4):
    """The error of the maps and totals with a yearly field, as a share of that without."""
    squares = []
    for seed in range(100, 100 + int(replicates)):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            truth = moving_stock.simulate(1000, np.random.default_rng(seed), movement=0)
            for formula in (moving_stock.FORMULA, moving_stock.STEADY):
                found = moving_stock.analyse(seed, formula)
                pairs = published.the_map(found, truth), published.total(found, truth)
                squares.append([((rows["mean"] - rows["truth"]) ** 2).mean() for rows in pairs])
    with_it, without = np.sqrt(np.reshape(squares, (-1, 2, 2)).mean(axis=0))
    print("Maps {:.3f}, totals {:.3f}".format(*(with_it / without)))


def scale(rows=50_000, years=30, chains=4, draws=250):
    rng, rows, years = np.random.default_rng(0), int(rows), int(years)
    table = pd.DataFrame(rng.uniform(0, 1000, (rows, 3)), columns=["x", "y", "depth"])
    table["year"] = rng.integers(years, size=rows)
    eta = np.zeros(rows)
    for _ in range(200):  # Waves of many lengths. Half stand still, and half drift.
        frequency = rng.standard_t(2, 2) / 100
        phases = rng.uniform(0, 7) + rng.integers(2) * rng.normal(0, 0.6, years).cumsum()
        eta += np.cos(table[["x", "y"]].to_numpy() @ frequency + phases[table["year"]]) / 10
    table["count"] = rng.poisson(np.exp(eta + table["depth"] / 1000))
    model = bd.GLM("count ~ depth + walk(year) + field() + field(time=year)", family="poisson")
    start = time.process_time()
    fit = model.fit(table, chains=int(chains), draws=int(draws), random_seed=0, **QUIET)
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"{seconds:.0f} s, {peak / 1e6:.2f} GB, {fit['posterior'].sizes['knot']} knots")
    describe(fit)


if __name__ == "__main__":
    name, *arguments = sys.argv[1:] or ["indices"]
    tasks = {task.__name__: task for task in (indices, sdmtmb, dogfish, steady, scale)}
    tasks[name](*arguments)
