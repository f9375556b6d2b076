import io
import re

import numpy as np
import pandas as pd
import pypdf
import pytest
import xarray as xr
from sklearn.metrics import roc_auc_score

import bayesdm as bd
from bayesdm.geo import chunks
from bayesdm.geo.geometry import cell_area_km2
from bayesdm.geo.raster_files import _BandReader


@pytest.fixture(scope="module")
def study(module_project):
    project = module_project
    for year, warming in {2030: 0, 2060: 2, 2090: 9}.items():
        bd.write_raster(project.layers[["bio1"]] + warming, project.folder / f"{year}.tif")
    bd.datasets.virtual_regions().to_file(project.folder / "regions.gpkg")
    outside = pd.DataFrame({"x": [100.0], "y": [0.5]})
    pd.concat([project.records, outside]).to_csv(project.folder / "records.csv", index=False)
    project.write(
        "random_seed = 3\nci_prob = 0.8",
        project.DATA,
        """
        [labels]
        bio12 = "Rain"
        [regions.zone]
        source = "regions.gpkg"
        [background]
        ratio = 2
        buffer_km = 400
        [models.bart]
        model = "BART"
        formula = "presence ~ bio1 + bio12 + soil + (1|zone)"
        trees = 20
        sampling = { chains = 2, draws = 60, tune = 40, thin = 2 }
        """,
        project.FOREST,
        """
        [validation]
        folds = 3
        sampling = { chains = 1, draws = 20, tune = 20, thin = 1 }
        [interpretation]
        spatial_partials = ["bio12"]
        limiting_factor = true
        [projections.warm]
        source = { 2030 = "2030.tif", 2060 = "2060.tif", 2090 = "2090.tif" }
        extrapolate = "bio1"
        rename = { 2030 = "bio1", 2060 = "bio1", 2090 = "bio1" }
        unchanged = ["bio12", "soil"]
        shelf_life = { origin = 2020, min_run = 1, env_noise = { bio1 = 0.2 } }
        """,
    )
    project.result = project.run()
    assert project.result.exit_code == 0, project.result.stderr
    project.idata = bd.load(project.out / "bart" / "fit.nc")
    project.zoned = bd.label_cells(project.layers, bd.datasets.virtual_regions(), name="zone")
    return project


def assert_same_maps(path, expected):
    written = bd.open_layers(path)
    for name in ("mean", "sd", "lower", "upper"):
        np.testing.assert_allclose(written[name], expected[name], atol=1e-6)


def band_sum(path, name):
    return float(bd.open_layers(path)[name].sum())


def test_the_runner_gives_what_the_library_gives(study):
    design = bd.Background(ratio=2, buffer_km=400)
    table = bd.training_table(study.records, study.layers, background=design, random_seed=3)
    table = bd.label_points(table, bd.datasets.virtual_regions(), name="zone")
    model = bd.BART("presence ~ bio1 + bio12 + soil + (1|zone)", trees=20)
    idata = model.fit(table, random_seed=3, chains=2, draws=60, tune=40, thin=2)
    assert_same_maps(
        study.out / "bart" / "map.tif", bd.predict(idata, study.zoned, 0.8, random_seed=3)
    )
    assert len(pd.read_csv(study.out / "training.csv")) == len(table)


@pytest.mark.filterwarnings("ignore:.*beyond the training range")
def test_a_projection_has_every_year_and_keeps_the_unchanged_layers(study):
    warmer = study.zoned.assign(bio1=study.zoned["bio1"] + 2)
    written = bd.open_layers(study.out / "bart" / "projections" / "warm" / "map.tif")
    expected = bd.predict(study.idata, warmer, random_seed=3)["mean"]
    np.testing.assert_allclose(written["mean_2060"], expected, atol=1e-6)
    assert {"mean_2030", "upper_2090"} <= set(written)


def test_the_report_is_in_order_self_contained_and_links_every_file(study):
    assert study.result.stdout == f"The report is {study.out / 'report.html'}\n"
    assert re.findall(r"<h2[^>]*>(.*?)</h2>", study.page) == [
        "Findings",
        "The map and its uncertainty",
        "Model comparison",
        "Importance",
        "Response curves",
        "Spatial partials",
        "Novelty",
        "Projections",
        "Diagnostics",
        "Methods",
        "The study file",
    ]
    assert all(link.startswith("data:image/") for link in re.findall(r'src="(.*?)"', study.page))
    links = {link for link in re.findall(r'href="(.*?)"', study.page) if "doi.org" not in link}
    anchors = {f"#{name}" for name in re.findall(r' id="(.*?)"', study.page)}
    assert links - anchors == study.files - {"report.html"}
    assert str(study.folder) not in study.page


@pytest.mark.filterwarnings("ignore:.*beyond the training range")
def test_the_report_opens_with_what_the_files_hold(study):
    folds = pd.read_csv(study.out / "comparison-folds.csv").pivot_table("auc", "fold", "model")
    best = folds.mean().idxmax()
    inside = bd.open_layers(study.out / "bart/range.tif")["in_range"]
    km2 = float((inside * cell_area_km2(inside)).sum())
    areas = pd.read_csv(study.out / "bart/projections/warm/range-change.csv", index_col="change")
    lost = areas.loc["lost", "mean_km2"] / areas.loc["before", "mean_km2"]
    hottest = study.zoned.assign(bio1=study.zoned["bio1"] + 9)
    beyond = bd.predict(study.idata, hottest).attrs["extrapolated_share"]
    for words in (
        f"“{best}” scored best in {(folds.idxmax(axis=1) == best).sum()} of 3 folds",
        f"on average (AUC {folds[best].mean():.3f}",
        f"was {folds['bart'].mean():.3f} ± {folds['bart'].sem():.3f}",
        "results are from the model “bart”",
        f"covers {float(f'{km2:.3g}'):,.0f} km² (80% interval",
        f"and \N{MINUS SIGN}{lost:.0%} (80% interval",
        f"{round(100 * beyond, 1):g}% of cells have conditions beyond the training data",
        "for 2090, against",
        "does not correct for sampling effort",
    ):
        assert words in study.opening
    written = pd.read_csv(study.out / "bart/range.csv")["km2"].item()
    assert written == pytest.approx(km2)
    assert areas.loc["before", "mean_km2"] == pytest.approx(km2, rel=0.05)


def test_held_out_predictions_and_their_roc_curves_are_in_files(study):
    held_out = pd.read_csv(study.out / "comparison-held-out.csv").query("model == 'bart'")
    table = pd.read_csv(study.out / "training.csv").iloc[held_out["row"]]
    np.testing.assert_allclose(held_out[["observed", "x", "y"]], table[["presence", "x", "y"]])
    roc = pd.read_csv(study.out / "comparison-roc.csv").query("model == 'bart'")
    area = abs(np.trapezoid(roc["sensitivity"], roc["specificity"]))
    assert area == pytest.approx(
        roc_auc_score(held_out["observed"], held_out["predicted"]), abs=0.01
    )


def test_the_methods_say_what_was_done(study):
    r_hat = pd.read_csv(study.out / "bart/diagnostics.csv")["r_hat"]
    for words in (
        "91 records were read",
        "off the grid (1)",
        "within 400 km of a record",
        "3 spatial folds",
        "2 chains of 60 draws after 40 of tuning",
        "Each refit of “bart” had 1 chain of 20 draws after 20 of tuning",
        "Priors of “bart”",
        "The random seed was 3",
        "80% interval",
        "bio12 (Rain; mm)",
        "with normal noise on annual mean temperature, of sd 0.2 °C",
        "counted from 2020",
        "wider than 50% of the span of the response, or a predictor is beyond the training data.",
        f"bart {r_hat.median():.2f} {r_hat.max():.2f}",
        "permutations = 5",  # a default, which no template names
        "Chipman, H.",
    ):
        assert words in study.prose
    for words in ("thinned", "backward elimination", "own sample", "Fuglstad", "in the target"):
        assert words not in study.prose
    assert "Warning: Records left out: off the grid (1)" in study.result.stderr


@pytest.mark.parametrize(
    ("media", "width", "scrolling"),
    [("screen", 1200, "none"), ("screen", 375, ".scroll"), ("print", 680, "none")],
    ids=["desk", "phone", "A4"],
)
def test_a_browser_shows_the_whole_report(study, browser, media, width, scrolling):
    assert study.overflowing(browser, media, width, scrolling) == []
    widths = browser.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) > 25
    assert min(widths) > 200
    assert browser.problems == []


def test_the_report_prints_on_a4_with_every_column(study, browser):
    browser.emulate_media(media="print")
    browser.goto((study.out / "report.html").as_uri())
    pages = pypdf.PdfReader(io.BytesIO(browser.pdf(prefer_css_page_size=True))).pages
    assert [round(side) for side in pages[0].mediabox[2:]] == pytest.approx([595, 842], abs=1)
    assert "Reasons for doubt" in pages[0].extract_text()
    text = "".join("".join(page.extract_text() for page in pages).split())
    scores = pd.read_csv(study.out / "comparison.csv", index_col="model").loc["bart"]
    assert f"{scores['log_loss']:.3f}{scores['brier']:.3f}" in text  # the last two columns
    assert "env_noise={bio1=0.2}}" in text  # the end of the study file, which is folded on screen


def test_a_second_run_does_nothing_and_gives_the_same_report(study):
    page, result = study.page, study.run()
    assert not re.search(r"\d s$", result.stderr, re.MULTILINE)
    assert result.stderr.count("unchanged") == study.result.stderr.count(" s\n")
    assert study.page == page


@pytest.mark.parametrize("most_cells", [10**9, 10], ids=["in memory", "block by block"])
def test_predict_tells_the_share_beyond_the_training_range(
    study, most_cells, monkeypatch, tmp_path
):
    monkeypatch.setattr(chunks, "MOST_CELLS_WITHOUT_DASK", most_cells)
    warmer = study.layers.assign(bio1=study.layers["bio1"] + 4)
    # The codes of soil come without their labels, and the temperature under another name.
    bare = warmer.rename(bio1="temp").assign(soil=warmer["soil"].drop_attrs(deep=False))
    bd.write_raster(bare, tmp_path / "new.tif")
    options = ["--out", tmp_path / "map.tif", "--rename", "temp=bio1", "--no-group"]
    cells_read, read = [], _BandReader.__call__

    def counted(reader, key):
        cells_read.append((values := read(reader, key)).size)
        return values

    monkeypatch.setattr(_BandReader, "__call__", counted)
    result = study.command("predict", study.out / "bart" / "fit.nc", tmp_path / "new.tif", *options)
    assert sum(cells_read) == 5 * warmer["bio1"].size  # each once, and a sample of the numbers
    table = pd.read_csv(study.out / "training.csv")
    beyond = xr.zeros_like(warmer["bio1"], bool)
    for name in ("bio1", "bio12"):
        beyond |= (warmer[name] > table[name].max() + 1e-3) | (
            warmer[name] < table[name].min() - 1e-3
        )
    share = float(beyond.sum() / warmer["bio1"].count())
    assert share > 0.05
    assert result.stdout.startswith(f"{share:.1%} of cells lie beyond")
    assert result.stderr == ""
    with pytest.warns(UserWarning, match="beyond"):
        assert_same_maps(tmp_path / "map.tif", bd.predict(study.idata, warmer, include_group=False))


def test_predict_refuses_with_a_message(study, tmp_path):
    fit, layer = study.out / "bart" / "fit.nc", study.folder / "layers" / "bio1.tif"
    for arguments, words in [
        ([study.study, layer, "--out", tmp_path / "a.tif"], "not a whole bayesdm fit"),
        ([fit, layer, "--out", tmp_path / "a.tif"], "no layer 'bio12'"),
        ([fit, layer.parent, "--out", layer], "among the layers"),
    ]:
        result = study.command("predict", *arguments)
        assert result.exit_code == 1
        assert words in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_background_of_ones_own_makes_a_point_process(project):
    presences = bd.training_table(project.records, project.layers).query("presence == 1")
    cells = project.layers.to_dataframe().dropna().reset_index().assign(presence=0)
    presences.to_csv(project.folder / "presences.csv", index=False)
    cells.sample(6 * len(presences), random_state=0).to_csv(project.folder / "bg.csv", index=False)
    project.write(
        """
        [table]
        source = "presences.csv"
        background = "bg.csv"
        ignore = ["soil", "noise1"]
        [models.bart]
        model = "BART"
        formula = "presence ~ ."
        trees = 5
        sampling = { chains = 2, draws = 10, tune = 5, thin = 1 }
        """,
        project.MAP_ONLY,
    )
    assert (result := project.run()).exit_code == 0, result.stderr
    assert bd.load(project.out / "bart" / "fit.nc").attrs["family"] == "point_process"
    assert "presence ~ bio1 + bio12 Bayesian" in project.prose


def test_the_fit_has_the_selected_predictors_and_large_maps_are_whole(project, monkeypatch):
    monkeypatch.setattr(chunks, "MOST_CELLS_WITHOUT_DASK", 10)
    model = project.FOREST.replace("bio1 + bio12", "bio1 + noise1")
    select = 'select = { keep = "bio1", tolerance = 1000, repeats = 1, folds = 2, trees = 5 }'
    project.write(project.DATA, model, select, project.MAP_ONLY)
    assert project.run().exit_code == 0
    idata = bd.load(project.out / "forest" / "fit.nc")
    assert_same_maps(
        project.out / "forest" / "map.tif", bd.predict(idata, project.layers[["bio1"]])
    )
    assert "chosen from 2 by backward elimination" in project.prose
    assert "within 1000 standard errors" in project.prose


@pytest.mark.parametrize("most_cells", [10**9, 10], ids=["in memory", "block by block"])
def test_each_years_map_has_that_years_intercept(project, most_cells, monkeypatch):
    monkeypatch.setattr(chunks, "MOST_CELLS_WITHOUT_DASK", most_cells)
    table = bd.training_table(project.records, project.layers)
    table["year"] = np.where(table["presence"] ^ (table.index % 9 == 0), 2001, 2002)
    table.to_csv(project.folder / "table.csv", index=False)
    project.write(
        """
        [table]
        source = "table.csv"
        [layers]
        source = { 2001 = "layers", 2002 = "layers" }
        [models.bart]
        model = "BART"
        formula = "presence ~ bio1 + (1|year)"
        trees = 5
        sampling = { chains = 1, draws = 10, tune = 20, thin = 1 }
        """,
        project.MAP_ONLY.replace("range_map = false", ""),
    )
    assert project.run().exit_code == 0
    idata, maps = bd.load(project.out / "bart/fit.nc"), bd.open_layers(project.out / "bart/map.tif")
    for year in (2001, 2002):
        expected = bd.predict(idata, project.layers, group=year)["mean"]
        np.testing.assert_allclose(maps[f"mean_{year}"], expected, atol=1e-6)
    assert (maps["mean_2001"] - maps["mean_2002"]).mean() > 0.3


def test_odd_column_names_and_three_classes(project):
    layers = project.layers[["bio1", "bio12"]].rename(bio1="<i>$t_$</i>", bio12="=rain")
    bd.write_raster(layers.drop_attrs().assign_coords(layers.coords), project.folder / "odd.tif")
    table = bd.training_table(project.records, layers)
    table["kind"] = pd.qcut(table["=rain"], 3, labels=["dry", "@mid", "wet"])
    table.to_csv(project.folder / "table.csv", index=False)
    project.write(
        """
        [table]
        source = "table.csv"
        [layers]
        source = "odd.tif"
        [models."../tree"]
        model = "CART"
        formula = "kind ~ `<i>$t_$</i>` + `=rain`"
        sampling = { chains = 1, draws = 10 }
        [validation]
        folds = 2
        sampling = { chains = 1, draws = 10 }
        [interpretation]
        spatial_partials = 1
        novelty = false
        """
    )
    result = project.run()
    assert result.exit_code == 0, result.stderr
    assert "<i>" not in project.page
    assert "<i>$t_$</i>, =rain" in project.prose
    assert "tree/partial-rain.tif" in project.files
    curves = pd.read_csv(project.out / "tree" / "curves.csv")
    assert set(curves["predictor"]) == {"'=rain", "<i>$t_$</i>"}
    assert set(curves["class"]) == {"dry", "'@mid", "wet"}


@pytest.mark.usefixtures("no_figures")
def test_a_change_of_range_is_measured_for_every_step(project):
    bd.write_raster(project.layers["bio1"] + 3, project.folder / "hot" / "bio1.tif")
    bd.write_raster(project.layers.isel(x=slice(20)), project.folder / "part.tif")
    project.write(
        project.DATA,
        project.FOREST,
        project.MAP_ONLY.replace("range_map = false", ""),
        """
        [projections.future]
        source = { mild = "layers/bio1.tif", hot = "hot" }
        unchanged = "bio12"
        [projections.west]
        source = "part.tif"
        like = false
        """,
    )
    assert project.run().exit_code == 0
    areas = pd.read_csv(project.out / "forest/projections/future/range-change.csv")
    assert set(areas["after_at"]) == {"hot"}
    assert "Range for hot, with unlimited dispersal" in project.prose
    steps = pd.read_csv(project.out / "forest/projections/future/range-change-steps.csv")
    km2 = steps.set_index(["after_at", "change"])["mean_km2"]
    assert km2["mild", "lost"] == km2["mild", "gained"] == 0 < km2["hot", "lost"]
    assert list(km2["hot"]) == list(areas["mean_km2"])
    assert band_sum(project.out / "forest/projections/future/range-change-mild.tif", "lost") == 0
    assert "for mild, the area of the range changes by +0% with unlimited" in project.opening
    assert "For hot, the area of the range changes by" in project.opening
    assert project.prose.count("The change of range was not measured") == 1


@pytest.mark.usefixtures("no_figures")
def test_noise_by_year_serves_the_dates_of_a_climate_model(project):
    days = ("time", [180, 3780, 7380], {"units": "days since 2030-01-01", "calendar": "360_day"})
    future = project.layers[["bio1"]].expand_dims(time=3).assign_coords(time=days)
    future.to_netcdf(project.folder / "future.nc")
    study = """
        [models.bart]
        model = "BART"
        formula = "presence ~ bio1"
        trees = 5
        sampling = { chains = 1, draws = 20, tune = 20, thin = 1 }
        [projections.p]
        source = "future.nc"
        shelf_life = { threshold = 0.5, min_run = 1, env_noise.bio1 = { 2030 = 0, 2040 = 0 } }
    """
    found = project.mistakes(project.DATA, study, project.MAP_ONLY)
    assert "no sd for '2050'" in found["projections.p.shelf_life.env_noise.bio1"]
    project.write(project.DATA, study.replace("2030 =", "2050 = 5, 2030 ="), project.MAP_ONLY)
    assert project.run().exit_code == 0
    folder = project.out / "bart/projections/p"
    assert "mean_2030-07-01" in bd.open_layers(folder / "map.tif")
    assert bd.open_layers(folder / "shelf-life.tif")["horizon"].median() == 2050
