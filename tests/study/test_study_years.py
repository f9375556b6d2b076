"""A survey of several years, from `bayesdm init` to its indices in the report."""

import numpy as np
import pandas as pd
import pytest

import bayesdm as bd
from bayesdm.study.planning import plan_study

YEARS = [2001, 2002, 2004, 2005]
BRIEF = "sampling = { chains = 1, draws = 30, tune = 40, thin = 1 }"


def init(project, *options):
    """The stock moves north. Few places are fished, since each is a knot."""
    rng, cells = np.random.default_rng(0), project.layers["bio1"].to_series().dropna()
    places = cells.sample(40, random_state=0).reset_index()[["x", "y"]]
    tows = places.merge(pd.DataFrame({"year": YEARS}), "cross")
    fish = rng.poisson(20 * np.exp(-((tows["y"] - 41 - 1.5 * (tows["year"] - 2001)) ** 2) / 8))
    tows = tows.assign(fish=fish, present=np.sign(fish))
    tows.to_csv(project.folder / "records.csv", index=False)
    files = project.folder / "records.csv", project.folder / "layers" / "noise1.tif"
    result = project.command("init", *files, "--out", project.study, *options)
    assert result.exit_code == 0, result.stderr


def test_init_gives_a_survey_of_several_years_a_field_in_time(project):
    init(project)
    for model in plan_study(project.study)[0].models.values():
        assert model.formula.startswith("presence ~ noise1")
        assert model.formula.endswith("(1|year) + field() + field(time=year)")
    text = project.study.read_text().replace("fixed = { year = 2005 }", "")
    assert "layers.fixed" in project.mistakes(text)["models.bart.formula"]


@pytest.mark.usefixtures("no_figures")
def test_a_study_gives_the_indices_of_every_year_and_says_how_far_the_stock_moved(project):
    init(project, "--amount", "fish")
    data, glm = project.study.read_text().split("[models.bart]")
    glm = "[models.glm]" + glm.partition("[models.glm]")[2].partition("# Compare")[0]
    project.write(
        data, glm, BRIEF, project.MAP_ONLY, '[validation]\nfolds = 2\nby_lead = "year"', BRIEF
    )
    result = project.run()
    assert result.exit_code == 0, result.stderr
    fit, layers = bd.load(project.out / "glm/fit.nc"), project.layers[["noise1"]]
    for name, index in bd.indices(fit, layers, by="year", random_seed=1).children.items():
        file = "total" if name == "total" else f"total-{name.replace('_', '-')}"
        table = pd.read_csv(project.out / f"glm/{file}.csv")
        assert table["at"].unique().tolist() == YEARS
        np.testing.assert_allclose(table["upper"], index["upper"].values.ravel(), 1e-4)
    centre = pd.read_csv(project.out / "glm/total-center-of-gravity.csv")
    north = centre.loc[centre["axis"] == "north", "mean"].to_numpy()
    assert 4 < north[-1] - north[0] < 7
    said = project.opening.partition(" km north")[0].rpartition(" ")[2]
    assert float(said) == pytest.approx(111.1 * (north[-1] - north[0]), rel=0.02)
    assert "mean_2004" in bd.open_layers(project.out / "glm/map-by-year.tif")
    assert pd.read_csv(project.out / "glm/skill-by-lead.csv")["lead"].tolist() == [1, 2, 3]
    assert "refitted to the rows up to 2002 and 2004" in project.prose
