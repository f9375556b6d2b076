"""Every public feature at a usual size and at ten times that, in processor seconds.

python benchmarks/features.py [library] [command_line]
"""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from peers import main, show, timed
from scale import COMMAND, measure

import bayesdm as bd

FORMULA = "presence ~ bio1 + bio4 + bio12 + bio17 + soil"
NUMERIC = "bio12 ~ bio1 + bio4 + bio17"
QUIET = {"progressbar": False}
# Records, and the shape of the landscape. A small first pass loads every kernel.
SIZES = {"warm-up": (100, (30, 40)), "usual": (500, (120, 160)), "ten times": (5000, (380, 505))}


def further_models(with_background, records):
    """Each with the table that it is fitted to."""
    survey, rng = bd.datasets.virtual_survey(2 * records), np.random.default_rng(0)
    visits = survey.loc[survey.index.repeat(3)].reset_index(names="site")
    visits["presence"] *= rng.random(len(visits)) < 0.5
    catch = survey.assign(presence=survey["presence"] * rng.gamma(2, size=len(survey)))
    trees, line = bd.BART(FORMULA), bd.Logistic(FORMULA)
    return {
        "BART, default background": (trees, with_background),
        "MaxEnt": (bd.MaxEnt(FORMULA), with_background),
        "GLM with a field": (bd.GLM(f"{FORMULA} + field()"), survey),
        "Occupancy": (bd.Occupancy(trees, bd.Logistic("presence ~ 1"), site="site"), visits),
        "Hurdle": (bd.Hurdle(trees, bd.BART(FORMULA, family="gamma")), catch),
        "Ensemble": (bd.Ensemble({"trees": trees, "line": line}), survey),
    }


def library_seconds(records, shape, folder):
    seconds = {}

    def run(name, function, /, *args, **options):
        result, seconds[name] = timed(lambda: function(*args, **options))
        return result

    landscape = bd.datasets.virtual_landscape(shape)
    run("write_raster", bd.write_raster, landscape, folder / "layers.tif", **QUIET)
    layers = run("open_layers", lambda: bd.open_layers(folder / "layers.tif").load())
    bd.datasets.virtual_occurrences(layers, records).to_csv(folder / "found.csv", index=False)
    found = run("read_occurrences", bd.read_occurrences, folder / "found.csv", crs="EPSG:4326")
    run("thin_records", bd.thin_records, found, distance_km=5)
    run("label_cells", bd.label_cells, layers, bd.datasets.virtual_regions(), name="zone")
    coarse = bd.datasets.virtual_landscape([side // 4 for side in shape])
    run("open_layers, like", lambda: bd.open_layers(folder / "layers.tif", like=coarse).load())
    default = run("training_table", bd.training_table, found, layers)
    table = bd.training_table(found, layers, background=bd.Background(ratio=1))
    buffer = bd.Background(buffer_km=100, ratio=5)
    run("training_table, buffered", bd.training_table, found, layers, background=buffer)
    run("collinearity", bd.collinearity, table)

    models = {name: getattr(bd, name)(FORMULA) for name in ("BART", "Logistic", "CART")}
    others = {name: getattr(bd, name)(FORMULA) for name in ("BRT", "RandomForest")}
    others["BART with groups"] = bd.BART(f"{FORMULA} + (1|region)")
    others["Linear"] = bd.Linear(NUMERIC)
    fits = {}
    for name, model in (models | others).items():
        fits[name] = run(f"fit {name}", model.fit, table, random_seed=1, **QUIET)
        run(f"predict {name}", bd.predict, fits[name], layers, **QUIET)
    for name, (model, rows) in further_models(default, records).items():
        fits[name] = run(f"fit {name}", model.fit, rows, random_seed=1, **QUIET)
        run(f"predict {name}", bd.predict, fits[name], layers, **QUIET)
    run(
        "richness",
        bd.richness,
        {name: fits[name] for name in ("GLM with a field", "Occupancy")},
        layers,
        **QUIET,
    )
    idata = fits["BART"]
    run("save", bd.save, idata, folder / "fit.nc")
    run("load", bd.load, folder / "fit.nc")
    run("predict_draws", bd.predict_draws, idata, table, **QUIET)
    run("diagnose", bd.diagnose, idata, quiet=True)
    for analysis in (bd.log_likelihood, bd.variance_partition, bd.evaluate):
        run(analysis.__name__, analysis, idata)
    for analysis in (bd.partial_dependence, bd.accumulated_effects, bd.importance):
        run(analysis.__name__, analysis, idata, **QUIET)
    for analysis in (bd.limiting_factor, bd.novelty, bd.range_map):
        run(analysis.__name__, analysis, idata, layers, **QUIET)
    run("spatial_partial", bd.spatial_partial, idata, layers, "bio1", **QUIET)
    run("cross_validate", bd.cross_validate, list(models.values()), table, **QUIET)
    run("select_predictors", bd.select_predictors, bd.BART("presence ~ ."), table, **QUIET)
    run("change_points", bd.change_points, fits["CART"])

    future = bd.datasets.virtual_landscape(coarse["bio1"].shape, years=range(2030, 2040))
    ends = future.isel(time=0), future.isel(time=-1)
    run("range_change", bd.range_change, idata, *ends, **QUIET)
    options = {"time": "time", "env_noise": {"bio1": 0.3}, **QUIET}
    run("shelf_life", lambda: bd.shelf_life(bd.forecast(idata, future, **options)).load())
    return seconds


def library():
    """Usual is 500 records, as many background points and 19,200 cells; forecasts take 1/16."""
    columns = {}
    for name, (records, shape) in SIZES.items():
        with tempfile.TemporaryDirectory() as folder:
            columns[name] = library_seconds(records, shape, Path(folder))
    show(pd.DataFrame(columns).drop(columns="warm-up").rename_axis("feature").reset_index())


def command_line():
    """The same sizes from files, by the wall clock and with start-up included."""
    rows = []
    for size, (records, shape) in SIZES.items():
        with tempfile.TemporaryDirectory() as name:
            folder, layers = Path(name), bd.datasets.virtual_landscape(shape)
            bd.write_raster(layers, folder / "layers.tif", **QUIET)
            bd.datasets.virtual_occurrences(layers, records).to_csv(folder / "a.csv", index=False)
            row = {"size": size}
            row["init"] = measure([COMMAND, "init", "a.csv", "layers.tif"], folder)["seconds"]
            run = [COMMAND, "run", "study.toml", "--out", "out", "-q"]
            row["run"], row["resume"] = (measure(run, folder)["seconds"] for _ in range(2))
            fit = folder / "out/bart/fit.nc"
            predict = [COMMAND, "predict", fit, "layers.tif", "--out", "map.tif"]
            rows.append(row | {"predict": measure(predict, folder)["seconds"]})
    show(rows[1:])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(library, command_line)
