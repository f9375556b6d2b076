"""A study of a model with seasons."""

import numpy as np
import pandas as pd
import xarray as xr

import bayesdm as bd

STUDY = """
    [table]
    source = "table.csv"
    [layers]
    source = "layers"
    [models.birds]
    model = "DynamicOccupancy"
    site = "plot"
    season = "year"
    initial = { model = "Logistic", formula = "seen ~ bio1" }
    colonisation = { model = "Logistic", formula = "seen ~ bio1 + year" }
    extinction = { model = "Logistic", formula = "seen ~ bio1" }
    detection = { model = "Logistic", formula = "seen ~ 1" }
    sampling = { chains = 1, draws = 40, tune = 20, thin = 1 }
    [projections.warm]
    source = { 2008 = "warm", 2010 = "warm" }
"""


def test_a_study_maps_each_season_and_its_projection_lags(project):
    rng, layers = np.random.default_rng(0), project.layers[["bio1"]]
    plots = layers.to_dataframe().dropna().sample(80, random_state=0).reset_index()[["bio1"]]
    visits = pd.concat(plots.assign(plot=plots.index, year=y) for y in [2001, 2002, 2004] * 2)
    is_warm = visits["bio1"] > plots["bio1"].median() - (visits["year"] - 2002)
    visits["seen"] = 1 * (is_warm & (rng.random(len(visits)) < 0.7))
    visits.to_csv(project.folder / "table.csv", index=False)
    (project.folder / "warm").mkdir()
    bd.write_raster(layers["bio1"] + 2, project.folder / "warm/bio1.tif")
    project.write(STUDY, project.MAP_ONLY)
    result = project.run()
    assert result.exit_code == 0, result.stderr

    fit = bd.load(project.out / "birds/fit.nc")
    warming = xr.DataArray([0, 0, 0, 0, 0.5, 1, 1.5, 2, 2, 2], {"time": range(2001, 2011)})
    expected = bd.predict(fit, layers.assign(bio1=layers["bio1"] + warming))["mean"]
    for file, year in {"map": 2003, "projections/warm/map": 2008}.items():
        found = bd.open_layers(project.out / f"birds/{file}.tif")[f"mean_{year}"]
        np.testing.assert_allclose(found, expected.sel(time=year), atol=1e-4)
    shares = pd.read_csv(project.out / "birds/turnover.csv").query("share == 'occupied'")
    np.testing.assert_allclose(
        shares["mean"], bd.conditional_occupancy(fit)["mean"].mean("plot"), atol=0.02
    )
    assert "were occupied in 2001" in project.opening
    assert "the expected area occupied was" in project.opening
    assert "Markov chain Monte Carlo" in project.prose
