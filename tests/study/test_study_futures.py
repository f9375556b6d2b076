"""A study of several climate models, scenarios and periods."""

import itertools

import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bayesdm as bd
from bayesdm.geo.geometry import cell_area_km2
from bayesdm.posterior.fit import Fit
from bayesdm.study import range_changes
from bayesdm.study.periods import final_labels, in_order_of_time

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

MODEL = """
[models.glm]
model = "GLM"
formula = "presence ~ poly(bio1, 2)"
sampling = { chains = 1, draws = 50, tune = 50 }
[projections.cmip]
source = "cmip/{gcm}/{scenario}_{period}/*.tif"
elevation = "bio12"
"""


@pytest.fixture
def futures(project):
    for gcm, scenario, period in itertools.product((1, 2), (1, 2), (1, 2)):
        file = project.folder / f"cmip/m{gcm}/ssp{scenario}_{2010 + 40 * period}/bio1.tif"
        bd.write_raster(project.layers["bio1"] + 0.5 * gcm * scenario * period, file)
    return bd.open_layers(project.folder / "cmip/{gcm}/{scenario}_{period}")


@pytest.mark.usefixtures("no_figures")
def test_a_study_pools_climate_models_a_period_at_a_time(project, futures, monkeypatch):
    monkeypatch.setattr(range_changes, "_MOST_CELLS_AT_ONCE", 1)
    analyses = project.MAP_ONLY.replace("range_map = false", "")
    project.write(project.DATA, analyses, MODEL, "dispersal_km = 60")
    assert (result := project.run()).exit_code == 0, result.stderr
    folder, fit = project.out / "glm/projections/cmip", bd.load(project.out / "glm/fit.nc")
    now = bd.open_layers(project.folder / "layers")
    expected = bd.range_change(fit, now, futures, pool="gcm", dispersal_km=[0, float("inf"), 60])
    summary = pd.read_csv(folder / "range-change-summary.csv")
    assert_allclose(summary["percent"], expected["percent"].sel(change="net").values.ravel())
    assert list(summary["after_at"][::3]) == [
        "ssp1, 2050",
        "ssp1, 2090",
        "ssp2, 2050",
        "ssp2, 2090",
    ]
    for row in summary.query("is_final").itertuples():
        assert (
            f"{row.percent / 100:+.0%} (90% interval".replace("-", "\N{MINUS SIGN}")
            in project.opening
        )
    assert project.opening.count("with no dispersal") == 2
    assert "pool 2 climate models" in project.opening
    assert "the climate model (" in project.prose
    maps = bd.open_layers(folder / "range-change.tif")
    lost = (cell_area_km2(maps) * (1 - maps["agreement"]).where(maps["fate"].isin([0, 2]))).sum()
    table = pd.read_csv(folder / "range-change.csv", index_col="change")
    assert_allclose(table.loc["lost", "mean_km2"], lost, rtol=1e-4)


@pytest.mark.usefixtures("no_figures")
def test_a_shelf_life_pools_climate_models_and_counts_the_range(project, futures):
    analyses = project.MAP_ONLY.replace("range_map = false", "")
    project.write(project.DATA, analyses, MODEL, "shelf_life = { threshold = 0.2, min_run = 1 }")
    assert (result := project.run()).exit_code == 0, result.stderr
    fit, now = bd.load(project.out / "glm/fit.nc"), bd.open_layers(project.folder / "layers")
    forecast = bd.forecast(fit, futures, time="period", ensemble="gcm")
    lasts = bd.shelf_life(forecast, threshold=0.2, min_run=1)["horizon"].isnull()
    best, worst = lasts.where(bd.range_map(fit, now)["in_range"] == 1).mean(["y", "x"]).values
    assert 0 < worst < best < 1
    assert abs(best - lasts.where(now["bio1"].notnull())[0].mean()) > 0.1
    assert (
        f"in {worst:.0%} of the cells that suit the species now for ssp2 ({best:.0%} for ssp1)"
        in project.opening
    )
    aoo, eoo = bd.recorded_range_size(project.records, crs=4326).values
    modelled = bd.range_size(fit, now)["mean"].values
    assert aoo > 4 * Fit(fit).y.sum()
    assert f"squares {aoo:,.0f} {modelled[0]:,.0f}" in project.prose
    assert f"polygon {eoo:,.0f} {modelled[1]:,.0f}" in project.prose


@pytest.mark.parametrize(
    ("periods", "final"),
    [
        (["2081-2100", "2041-2060"], ["2081-2100"]),
        (["far", "near"], ["far", "near"]),
        (["2050", "today"], ["2050", "today"]),
    ],
)
def test_the_headline_is_of_the_latest_period_or_of_all(periods, final):
    layers = xr.Dataset({"heat": ("period", [1, 2])}, {"period": periods})
    assert final_labels(in_order_of_time(layers)) == final


def test_mistakes_in_dispersal_are_found_before_the_fit(project):
    keys = 'barriers = "sea"\npool = ["gmc"]\ndispersal_km_per_year = 1'
    model = MODEL.replace("cmip/{gcm}/{scenario}_{period}", "layers")
    found = project.mistakes(project.DATA, model, keys)
    assert "no layer 'sea'" in found["projections.cmip.barriers"]
    assert "no dimension 'gmc'" in found["projections.cmip.pool"]
    assert "start_year" in found["projections.cmip.dispersal_km_per_year"]


@pytest.mark.usefixtures("no_figures")
def test_many_species_take_no_headline_from_the_last_scenario(project):
    bd.write_raster(project.layers["bio1"] + 3, project.folder / "hot/bio1.tif")
    model = MODEL.replace(
        '"cmip/{gcm}/{scenario}_{period}/*.tif"', '{ a = "hot", b = "layers/bio1.tif" }'
    )
    analyses = project.MAP_ONLY.replace("range_map = false", "")
    project.write(project.with_species("ab"), analyses, model)
    assert (result := project.run()).exit_code == 0, result.stderr
    assert "Among the 2 futures" in project.prose
    row = pd.read_csv(project.out / "species.csv").iloc[0]
    own = pd.read_csv(project.out / row["folder"] / "glm/projections/cmip/range-change-summary.csv")
    worst = own.groupby("dispersal")["percent"].idxmin()
    assert list(own["after_at"][worst]) == ["a", "b"]
    for suffix, at in zip(["_no_dispersal", ""], worst, strict=True):
        for end in ("", "_lower", "_upper"):
            assert_allclose(100 * row[f"net_change_cmip{suffix}{end}"], own[f"percent{end}"][at])
