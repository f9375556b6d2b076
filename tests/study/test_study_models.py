"""Each kind of data, with the model that suits it."""

import numpy as np
import pandas as pd
import pytest

import bayesdm as bd
from bayesdm.geo.geometry import cell_area_km2

TABLE = '[table]\nsource = "table.csv"\n[layers]\nsource = "layers"'
BRIEF = "sampling = { chains = 1, draws = 40, tune = 40, thin = 1 }"


def sites(project, count=120):
    cells = project.layers[["bio1", "bio12"]].to_dataframe().dropna().reset_index()
    return cells.drop(columns="spatial_ref").sample(count, random_state=0, ignore_index=True)


def run(project, table, *parts):
    if table is not None:
        table.to_csv(project.folder / "table.csv", index=False)
    project.write(*parts)
    result = project.run()
    assert result.exit_code == 0, result.stderr


def band(project, file, name="mean"):
    return bd.open_layers(project.out / file)[name]


def test_a_hurdle_gives_its_parts_its_field_and_its_index(project):
    table, rng = sites(project), np.random.default_rng(0)
    table["kg"] = rng.gamma(2, table["bio1"]) * (table["x"] + rng.normal(0, 2, len(table)) > 8)
    model = f"""
        [models.cod]
        model = "Hurdle"
        presence = {{ model = "Logistic", formula = "kg ~ bio1 + field()" }}
        amount = {{ model = "GLM", formula = "kg ~ bio1", family = "gamma" }}
        {BRIEF}
        [projections.same]
        source = "layers"
    """
    run(project, table, TABLE, model, project.MAP_ONLY)
    mean, field = band(project, "cod/map.tif"), band(project, "cod/field-presence.tif")
    total = pd.read_csv(project.out / "cod/total.csv")["mean"].item()
    assert total == pytest.approx(float((mean * cell_area_km2(mean)).sum()), rel=1e-3)
    assert field.sel(x=slice(10, None)).mean() > 1 + field.sel(x=slice(6)).mean()
    assert (
        band(project, "cod/map-presence.tif").max() <= 1 < band(project, "cod/map-amount.tif").min()
    )
    assert "A field without a time is held fixed" in project.prose
    assert f"Of these, {(table['kg'] > 0).sum()} are above zero" in project.opening
    assert "the mean probability of presence" in project.prose
    assert "the expected kg where present" in project.prose
    assert f"bio1 {table['bio1'].min():#.3g} to {table['bio1'].max():#.3g}" in project.prose
    assert "the index of kg was" in project.opening

    command = "predict", project.out / "cod/fit.nc", project.folder / "layers", "--no-field"
    assert project.command(*command, "--out", project.out / "mine.tif").exit_code == 0
    assert band(project, "mine.tif").equals(band(project, "cod/map-without-field.tif"))


def test_the_birds_of_a_wide_table_get_occupancy_richness_and_a_sortable_table(
    project, browser, no_figures
):
    table, rng = sites(project).rename_axis("site").reset_index(), np.random.default_rng(0)
    occupied = pd.DataFrame(rng.random((len(table), 3)) < [0.8, 0.3, 0.5], columns=[*"abc"])
    visits = pd.concat([table.join(occupied)] * 3, ignore_index=True)
    visits["day"] = rng.normal(size=len(visits))
    visits[[*"abc"]] = (visits[[*"abc"]] & (rng.random((len(visits), 3)) < 0.6)).astype(int)
    model = f"""
        [models.birds]
        model = "Occupancy"
        occupancy = {{ model = "Logistic", formula = "seen ~ bio1" }}
        detection = {{ model = "Logistic", formula = "seen ~ day" }}
        {BRIEF}
    """
    data = TABLE.replace("[layers]", 'species_columns = ["a", "b", "c"]\n[layers]')
    run(project, visits, data, model, project.MAP_ONLY)
    maps = [band(project, f"{bird}/birds/map.tif") for bird in "abc"]
    assert [float(one.mean()) for one in maps] == pytest.approx(list(occupied.mean()), abs=0.12)
    np.testing.assert_allclose(band(project, "richness.tif"), sum(maps), atol=0.02)
    assert "360 visits to 120 sites" in project.prose
    assert "The predictions are untested: every species." in project.opening
    assert "Mean probability of occupancy" in project.prose

    browser.goto((project.out / "report.html").as_uri())
    for order in ("bca", "acb"):
        browser.get_by_role("button", name="Presences used").click()
        assert browser.locator("#species tbody th").all_inner_texts() == list(order)
    browser.get_by_role("link", name="c", exact=True).click()
    assert browser.locator("#s3-findings").is_visible()
    assert browser.problems == []


@pytest.mark.usefixtures("no_figures")
def test_an_index_by_year_needs_no_layer_of_years(project):
    years = [2001, 2002]
    table = sites(project).assign(year=years * 60, fish=[1, 8, 3, 12] * 30)
    for year in years:
        bd.write_raster(project.layers[["bio1"]], project.folder / str(year) / "bio1.tif")
    data = TABLE.replace('"layers"', '{ 2001 = "2001", 2002 = "2002" }')
    model = f'[models.glm]\nmodel = "GLM"\nformula = "fish ~ C(year)"\nfamily = "poisson"\n{BRIEF}'
    run(project, table, data, model, "[interpretation]\ntotal = true")
    land = project.layers["bio1"].notnull()
    km2 = float(cell_area_km2(project.layers).where(land).sum())
    total = pd.read_csv(project.out / "glm/total.csv")
    assert total["area"].tolist() == pytest.approx([km2, km2], rel=1e-3)
    assert (total["mean"] / km2).tolist() == pytest.approx([2, 10], rel=0.1)
    assert band(project, "glm/map.tif", "mean_2002").count() == land.sum()


@pytest.mark.usefixtures("no_figures")
def test_a_species_found_at_every_site_counts_in_the_richness(project):
    table = sites(project).assign(a=[0, 1] * 60, b=1, c=0)
    data = TABLE.replace("[layers]", 'species_columns = ["a", "b", "c"]\n[layers]')
    model = f'[models.glm]\nmodel = "Logistic"\nformula = "seen ~ bio1"\n{BRIEF}'
    table.to_csv(project.folder / "table.csv", index=False)
    project.write(data, model, project.MAP_ONLY)
    project.run()
    expected = 1 + band(project, "a/glm/map.tif")
    np.testing.assert_allclose(band(project, "richness.tif"), expected, atol=1e-4)


@pytest.mark.usefixtures("no_figures")
def test_richness_changes_by_every_step_of_a_projection(project):
    for year, warming in {2050: 0, 2090: 3}.items():
        warmer = (project.layers["bio1"] + warming).to_dataset()
        bd.write_raster(warmer, project.folder / str(year) / "bio1.tif")
    projection = """
        [projections.warm]
        source = { 2050 = "2050", 2090 = "2090" }
        unchanged = ["bio12"]
    """
    run(project, None, project.with_species("ab"), project.FOREST, project.MAP_ONLY, projection)
    steps = pd.read_csv(project.out / "richness-change-warm-steps.csv", index_col="step")
    assert steps.loc[2050].tolist() == [0, 0, 0]
    assert abs(band(project, "richness-change-warm-2050.tif")).max() == 0
    lost = float(band(project, "richness-change-warm.tif", "lost").mean())
    assert 0 < lost == pytest.approx(steps.loc[2090, "lost"])
    assert f"2090 {lost:.2f}" in project.prose


@pytest.mark.usefixtures("no_figures")
def test_counts_are_mapped_for_a_fixed_effort_with_several_groupings(project):
    table, rng = sites(project), np.random.default_rng(0)
    table = table.assign(hooks=rng.integers(1, 50, 120), boat=[*"abc"] * 40, gear=[*"uv"] * 60)
    table["fish"] = rng.poisson(table["hooks"] / 2)
    model = f"""
        [models.glm]
        model = "GLM"
        formula = "fish ~ bio1 + (1|boat) + (1|gear) + offset(log(hooks))"
        family = "poisson"
        {BRIEF}
    """
    table.to_csv(project.folder / "table.csv", index=False)
    assert "layers.fixed" in project.mistakes(TABLE, model)["models.glm.formula"]
    fixed = 'fixed = { hooks = 100, boat = "a", gear = "u" }'
    validation = f"[validation]\nfolds = 2\n{BRIEF}"
    run(project, table, TABLE, fixed, model, project.MAP_ONLY, validation)
    assert "On held-out data, R² was" in project.opening
    assert band(project, "glm/map.tif").mean() == pytest.approx(50, rel=0.15)
    assert "3 levels of boat, a random intercept for each of 2 levels of gear" in project.prose
    assert "levels of boat" in project.prose

    command = "predict", project.out / "glm/fit.nc", project.folder / "layers"
    command += "--out", project.out / "mine.tif", "--fixed", "hooks=100", "--fixed", "boat=a"
    assert project.command(*command, "--fixed", "gear=u").exit_code == 0
    assert band(project, "mine.tif").equals(band(project, "glm/map.tif"))


@pytest.mark.usefixtures("no_figures")
def test_records_with_a_survey_give_probabilities_and_need_no_bias_layer_in_a_projection(project):
    survey = sites(project, 80)[["x", "y"]].assign(found=[1, 0, 0, 0] * 20)
    survey.to_csv(project.folder / "survey.csv", index=False)
    study = f"""
        [survey]
        source = "survey.csv"
        presence = "found"
        [models.glm]
        model = "GLM"
        formula = "presence ~ bio1 + bias(noise1)"
        {BRIEF}
        [projections.same]
        source = "layers/bio1.tif"
    """
    run(project, None, project.DATA, study, project.MAP_ONLY)
    assert band(project, "glm/map.tif").mean() == pytest.approx(0.25, abs=0.08)
    assert "and 80 surveyed sites" in project.opening
    assert "sampling effort" not in project.opening
    assert "Fithian, W." in project.prose


@pytest.mark.usefixtures("no_figures")
def test_an_ensemble_lists_other_models_of_the_file(project):
    study = """
        [models.both]
        model = "Ensemble"
        members = ["forest", "maxent"]
        folds = 2
        [models.maxent]
        model = "MaxEnt"
        formula = "presence ~ bio1 + bio12"
        features = "lq"
    """
    run(project, None, project.DATA, study, project.FOREST, project.MAP_ONLY)
    weights = bd.ensemble_weights(bd.load(project.out / "both/fit.nc"))
    assert f"weights of {weights['forest']:.0%} to “forest”" in project.opening
    assert "Phillips, S., Anderson" in project.prose


def test_mistakes_within_a_model_of_models_name_their_keys(project):
    found = project.mistakes(
        project.DATA,
        """
        [models.a]
        model = "Hurdle"
        presence = { model = "BART", formula = "presence ~ bio1", tres = 5, sampling = {} }
        [models.b]
        model = "Ensemble"
        members = ["a", "forst"]
        [models.c]
        model = "Occupancy"
        site = "plot"
        occupancy = { model = "Logistic", formula = "presence ~ bio01" }
        detection = { model = "Logistic", formula = "presence ~ x" }
        [models.d]
        model = "Ensemble"
        members.one = "BART"
        [models.e]
        model = "Ensemble"
        members = [{ model = "BART", formula = "presence ~ bio1" }]
        """,
        project.FOREST,
    )
    expected = {
        "models.a.presence.tres": "'trees'",
        "models.a.presence.sampling": "whole model",
        "models.a.amount": "needed",
        "models.b.members": "'forest'",
        "models.c.site": "no column 'plot'",
        "models.c.occupancy.formula": "'bio1'",
        "models.d.members.one": "Must be a model",
        "models.e.members": "name each table",
    }
    assert found.keys() == expected.keys()
    assert [key for key, words in expected.items() if words not in found[key]] == []


@pytest.mark.usefixtures("no_figures")
def test_the_curve_of_a_large_table_is_that_of_all_its_rows(project):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=3000), "b": rng.normal(size=3000)})
    table["y"] = table["a"] + 10 * table["b"] + rng.normal(size=3000)
    model = f'[models.m]\nmodel = "Linear"\nformula = "y ~ a + b"\n{BRIEF}'
    only_curves = project.MAP_ONLY.replace("curves = false", "")
    run(project, table, '[table]\nsource = "table.csv"', model, only_curves)
    curve = pd.read_csv(project.out / "m/curves.csv").query("predictor == 'a'")
    # A random thousand rows would be off by about 0.25.
    np.testing.assert_allclose(curve["mean"], curve["value"] + 10 * table["b"].mean(), atol=0.12)


def test_amounts_with_zeros_are_tweedie_and_the_report_says_so(project):
    table = sites(project).assign(kg=lambda rows: (rows["bio1"] - rows["bio1"].median()).clip(0))
    table["kg"] *= np.random.default_rng(0).gamma(2, 1, len(table))
    model = f'[models.cod]\nmodel = "GLM"\nformula = "kg ~ bio1"\n{BRIEF}'
    run(project, table, TABLE, model, project.MAP_ONLY)
    report = " ".join((project.out / "report.html").read_text().split())
    assert "with a Tweedie likelihood" in report and "the power of the mean" in report
