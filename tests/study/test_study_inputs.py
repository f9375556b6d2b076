"""Studies whose files are less tidy than the examples."""

from functools import partial

import dask
import geopandas
import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
from dask.callbacks import Callback

import bayesdm as bd
from bayesdm.geo.crs import layers_crs, with_crs
from bayesdm.geo.writing import write_maps
from bayesdm.study.planning import plan_study
from bayesdm.study.projecting import write_prediction
from bayesdm.support.labels import layer_levels

pytestmark = pytest.mark.usefixtures("no_figures")

DOT = """
    [models.forest]
    model = "RandomForest"
    formula = "presence ~ ."
    trees = 10
"""


def bare(layer):
    return layer.drop_attrs(deep=False)


def in_metres(layers):
    return with_crs(layers.assign_coords(x=4e6 + 1e4 * layers.x, y=2e6 + 1e4 * layers.y), 3035)


def test_dated_records_on_yearly_layers(project):
    years = np.where(project.records.index % 2, 2001, 2002)
    project.records.assign(year=years)[:8].to_csv(project.folder / "records.csv", index=False)
    bd.write_raster(project.layers["bio1"] + 1, project.folder / "later" / "bio1.tif")
    study = """
        [occurrences]
        source = "records.csv"
        thin_km = 1
        [layers]
        source.2001 = ["layers/bio1.tif", "layers/soil.tif"]
        source.2002 = ["later/bio1.tif", "layers/soil.tif"]
        [projections.warm]
        source = { 2050 = "later", 2070 = "later" }
        unchanged = ["soil"]
    """
    project.write(study, DOT, project.MAP_ONLY)
    result = project.run()
    assert result.exit_code == 0, result.stderr
    assert "presence ~ bio1 + soil A random forest" in project.prose
    assert "1 km apart within each year" in project.prose
    assert "The species was recorded in only" in project.opening
    now = bd.open_layers(project.out / "forest" / "map.tif")
    then = bd.open_layers(project.out / "forest" / "projections" / "warm" / "map.tif")
    np.testing.assert_array_equal(then["mean_2070"], now["mean_2002"])

    varying = study.replace('"later"', '"layers/soil.tif"').replace('["soil"]', '["bio1"]')
    project.out = project.folder / "other"
    assert "changes along 'time'" in project.mistakes(varying, DOT)["projections.warm.unchanged"]


def test_other_layers_are_read_as_those_of_the_study(project):
    layers = project.layers[["bio1", "soil"]]
    new = layers.assign(bio1=layers["bio1"].fillna(-999), soil=bare(layers["soil"]).fillna(1))
    bd.write_raster(new, project.folder / "new.tif")
    projection = '[projections.same]\nsource = "new.tif"\ncategorical = "soil"'
    model = DOT.replace("~ .", "~ bio1 + soil")
    project.write(project.DATA, "nodata = -999", model, projection, project.MAP_ONLY)
    assert project.run().exit_code == 0
    results = project.out / "forest"
    options = results / "fit.nc", project.folder / "new.tif", "--out", project.folder / "map.tif"
    assert project.command("predict", *options).exit_code == 0
    for path in (results / "projections" / "same" / "map.tif", project.folder / "map.tif"):
        assert bd.open_layers(path).equals(bd.open_layers(results / "map.tif"))


@pytest.mark.filterwarnings("ignore:The layers have no CRS")
def test_layers_without_a_crs_take_the_one_that_is_named(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    bd.write_raster(in_metres(project.layers[["bio1"]]).drop_vars("spatial_ref"), "bio1.tif")
    to_degrees = pyproj.Transformer.from_crs(3035, 4326, always_xy=True).transform
    lon, lat = to_degrees(4e6 + 1e4 * project.records["x"], 2e6 + 1e4 * project.records["y"])
    pd.DataFrame({"lon": lon, "lat": lat}).to_csv("records.csv")
    assert "--layers-crs" in project.command("init", "records.csv", "bio1.tif").stderr
    project.command("init", "records.csv", "bio1.tif", "--layers-crs", "EPSG:3035")
    project.write(project.study.read_text("utf-8"), '[projections.same]\nsource = "bio1.tif"')
    assert layers_crs(plan_study(project.study)[0].projections["same"]).to_epsg() == 3035


@pytest.mark.parametrize("source", ["table.csv", "table.gpkg"])
def test_a_table_shares_the_crs_and_the_categories_of_its_layers(project, source):
    layers = in_metres(project.layers[["bio1", "soil"]])
    bd.write_raster(layers, project.folder / "metres.tif")
    table = layers.to_dataframe().dropna().reset_index()[["x", "y", "bio1", "soil"]]
    table["presence"] = table.index % 2
    table.to_csv(project.folder / "table.csv", index=False)
    points = geopandas.points_from_xy(table["x"], table["y"], crs=3035)
    geopandas.GeoDataFrame(table.iloc[:, 2:], geometry=points).to_file(
        project.folder / "table.gpkg"
    )
    project.write(f'[table]\nsource = "{source}"\n[layers]\nsource = "metres.tif"', DOT)
    rows = plan_study(project.study)[1][""]
    assert pyproj.CRS(rows.attrs["crs"]).to_epsg() == 3035
    np.testing.assert_allclose(rows[rows.attrs["coordinates"]], table[["x", "y"]])
    assert rows["soil"].tolist() == table["soil"].map(layer_levels(layers["soil"])).tolist()


def test_the_studys_own_file_serves_as_its_target_group(project):
    east, north = pyproj.Transformer.from_crs(4326, 3035, always_xy=True).transform(
        project.records["x"], project.records["y"]
    )
    pd.DataFrame({"Ost": east, "Nord": north}).to_csv(project.folder / "records.csv")
    data = project.DATA.replace("[layers]", 'x = "Ost"\ny = "Nord"\ncrs = 3035\n[layers]')
    project.write(data, '[background]\ntarget_group = "records.csv"', DOT)
    group = plan_study(project.study)[0].background.target_group
    assert pyproj.CRS(group.attrs["crs"]).to_epsg() == 3035
    np.testing.assert_allclose(group["x"], east)


def test_a_power_of_a_categorical_layer_is_found_before_any_work(project):
    model = '[models.glm]\nmodel = "Logistic"\nformula = "presence ~ soil + I(soil**2)"'
    assert "Remove I(soil**2)" in project.mistakes(project.DATA, model)["models.glm.formula"]


def test_predict_takes_fits_by_level(project):
    table = bd.training_table(project.records, project.layers)
    model = bd.RandomForest("presence ~ bio1", trees=5)
    idata = model.fit(table.assign(half=table.index % 2), by="half", progressbar=False)
    bd.save(idata, fit := project.folder / "fit.nc")
    out = project.folder / "map.tif"
    assert project.command("predict", fit, project.folder / "layers", "--out", out).exit_code == 0
    assert {"mean_0", "mean_1"} <= set(bd.open_layers(out))


@pytest.mark.filterwarnings("ignore:.*beyond the training range")
def test_counting_cells_holds_few_blocks_at_once(project):
    table = bd.training_table(project.records, project.layers)
    idata = bd.RandomForest("presence ~ bio1 + bio12", trees=5).refit(table, 0)
    layers, held = bd.open_layers(project.folder / "layers", chunks=4), []

    def watch(key, result, graph, state, worker):
        held.append(sum(one.size for one in state["cache"].values() if type(one) is np.ndarray))

    write = partial(write_maps, path=project.folder / "map.tif", progressbar=False)
    with Callback(posttask=watch), dask.config.set(num_workers=1):
        write_prediction(write, idata, layers, bd.predict(idata, layers))
    assert max(held) < layers["bio1"].size / 2


@pytest.mark.parametrize("section", ["[table]", '[occurrences]\nkeep = ["plot"]'])
def test_plots_numbered_1_1_and_1_10_are_different_groups(project, section):
    plots = np.resize(["1.1", "1.10", "1.2"], len(project.records))
    rows = project.records.assign(presence=np.resize([0, 1], len(plots)), plot=plots)
    (rows.assign(bio1=rows.index) if section == "[table]" else rows).to_csv(
        project.folder / "rows.csv", index=False
    )
    layers = '[layers]\nsource = "layers/*.tif"' * (section != "[table]")
    model = '[models.bart]\nmodel = "BART"\nformula = "presence ~ bio1 + (1|plot)"'
    project.write(section, 'source = "rows.csv"', layers, model)
    assert plan_study(project.study)[1][""]["plot"].tolist() == plots.tolist()


@pytest.mark.parametrize("section", ["occurrences", "table"])
def test_a_study_area_limits_the_records(project, section):
    table = bd.training_table(project.records, project.layers, background={"ratio": 1})
    rows = table[["presence", "x", "y", "bio1", "bio12"]]
    rows.to_csv(project.folder / "records.csv", index=False)
    triangle = shapely.Polygon([(0, 38), (16, 38), (16, 50)])
    geopandas.GeoSeries([triangle], crs=4326).to_file(project.folder / "area.gpkg")
    data = project.DATA.replace("occurrences", section)
    project.write(data, 'area = "area.gpkg"', project.FOREST, project.MAP_ONLY)
    assert project.run().exit_code == 0
    used = pd.read_csv(project.out / "training.csv")
    assert shapely.intersects_xy(triangle, used["x"], used["y"]).all()
    outside = (~shapely.intersects_xy(triangle, rows["x"], rows["y"])).sum()
    assert f"outside the study area ({outside})" in project.opening


def test_fossils_and_vague_records_can_be_kept(project):
    records = project.records.assign(basisOfRecord="HUMAN_OBSERVATION")
    records["coordinateUncertaintyInMeters"] = np.where(records.index < 20, 900_000, 10)
    records.loc[80:, "basisOfRecord"] = "FOSSIL_SPECIMEN"
    records.to_csv(project.folder / "records.csv", index=False)
    for keys, expected in {
        "": 60,
        'include = "fossil"': 70,
        "max_uncertainty_km = inf": 80,
    }.items():
        data = project.DATA.replace("[layers]", f"one_per_cell = false\n{keys}\n[layers]")
        project.write(data, project.FOREST, project.MAP_ONLY)
        assert project.run().exit_code == 0
        assert pd.read_csv(project.out / "training.csv")["presence"].sum() == expected


def test_collinear_predictors_and_alike_residuals_are_doubted_at_the_top(project):
    table = project.layers[["bio1", "bio12"]].to_dataframe().dropna().reset_index()
    table = table.assign(both=table["bio1"] + table["bio12"], height=table["x"] + 0.1)
    table.to_csv(project.folder / "table.csv", index=False)
    model = '[models.line]\nmodel = "Linear"\nformula = "height ~ bio1 + bio12 + both"'
    project.write('[table]\nsource = "table.csv"', model, "sampling.chains = 1", project.MAP_ONLY)
    assert project.run().exit_code == 0
    for words in ("some perfectly", "Nearby residuals are alike", "scored on held-out data"):
        assert words in project.opening


def test_a_fault_in_the_residuals_is_doubted_with_its_remedy(project):
    table = project.layers[["bio1"]].to_dataframe().dropna().reset_index()[:120]
    table.assign(birds=[0, 1, 2, 15] * 30).to_csv(project.folder / "table.csv", index=False)
    model = '[models.line]\nmodel = "GLM"\nformula = "birds ~ bio1"\nfamily = "poisson"'
    project.write('[table]\nsource = "table.csv"', model, "sampling.chains = 1", project.MAP_ONLY)
    assert project.run().exit_code == 0
    assert "scatter more than the model expects" in project.opening
    tests = pd.read_csv(project.out / "line" / "residuals-tests.csv", index_col="test")
    assert tests.loc["dispersion", "statistic"] > 2
    assert "Ratio of observed to expected variance" in (project.out / "report.html").read_text()


def test_species_share_a_default_family(project):
    table = pd.DataFrame({"rain": range(40), "common": [0, 1, 2, 4] * 10, "rare": [0, 1] * 20})
    table.to_csv(project.folder / "table.csv", index=False)
    study = """
        [table]
        source = "table.csv"
        species_columns = ["common", "rare"]
        [models.glm]
        model = "GLM"
        formula = "cover ~ rain"
        sampling = { chains = 1, tune = 10, draws = 30 }
    """
    project.write(study, project.MAP_ONLY)
    assert project.run().exit_code == 0
    assert bd.load(project.out / "rare/glm/fit.nc").attrs["family"] == "ordinal"
