"""A study of several climate models, scenarios and periods."""

import itertools

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesdm as bd
from bayesdm.geo.geometry import cell_area_km2
from bayesdm.study import range_changes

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
@pytest.mark.parametrize("most_cells", [10**6, 1])
def test_a_study_pools_climate_models(project, futures, monkeypatch, most_cells):
    monkeypatch.setattr(range_changes, "_MOST_CELLS_AT_ONCE", most_cells)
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
