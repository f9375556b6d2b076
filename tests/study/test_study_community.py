"""A study whose species are fitted together."""

import numpy as np
import pandas as pd
import rasterio
from numpy.testing import assert_allclose

import bayesdm as bd

STUDY = """
    [table]
    source = "plots.csv"
    species_columns = ["plant_01", "plant_02", "plant_03", "dodo"]
    [layers]
    source = "layers/*.tif"
    [models.joint]
    model = "Community"
    each = { model = "BART", formula = "present ~ bio1 + bio12", trees = 8 }
    traits = "traits.csv"
    sampling = { chains = 2, tune = 5, draws = 15, thin = 2 }
    [validation]
    method = "random"
    folds = 2
    sampling = { chains = 1, tune = 5, draws = 10, thin = 2 }
"""


def test_a_community_is_fitted_once_and_reported(project, no_figures):
    plots, traits = bd.datasets.virtual_community(80, 3)
    plots.assign(dodo=0).to_csv(project.folder / "plots.csv", index=False)
    traits.to_csv(project.folder / "traits.csv")
    project.write(STUDY, project.MAP_ONLY)
    failures = project.run().stderr
    assert failures.count("Error: ") == 1 and "It was never found" in failures
    assert [name for name in project.files if name.endswith(".nc")] == ["community-joint.nc"]
    fit = bd.load(project.out / "community-joint.nc")
    with rasterio.open(project.out / "richness.tif") as raster:
        expected = bd.richness(fit, project.layers)["mean"]
        assert_allclose(raster.read(1, masked=True).filled(np.nan), expected, 1e-5)
    pairs = pd.read_csv(project.out / "community-joint.associations.csv")
    assert_allclose(pairs["mean"], bd.associations(fit)["mean"].values[np.triu_indices(3, 1)])
    held_out = (project.out / name / "comparison-held-out.csv" for name in traits.index)
    first, *others = (pd.read_csv(file).sort_values("row")["fold"].tolist() for file in held_out)
    assert others == [first, first]
    assert "Of 3 pairs of species" in project.prose and "Ovaskainen" in project.prose
    saved = (project.out / "community-joint.nc").stat().st_mtime_ns
    project.run()
    assert (project.out / "community-joint.nc").stat().st_mtime_ns == saved


def test_a_community_of_records_gives_its_change_of_richness(project, no_figures):
    models = """
        [models.joint]
        model = "Community"
        each = { model = "GLM", formula = "presence ~ bio1 + bio12" }
        sampling = { chains = 1, tune = 5, draws = 10 }
        [projections.same]
        source = "layers/*.tif"
    """
    project.write(project.with_species(["ash", "elm"]), models, project.MAP_ONLY)
    assert "Error" not in project.run().stderr
    with rasterio.open(project.out / "richness-change-same.tif") as raster:
        assert abs(raster.read(1, masked=True)).max() == 0
    assert "pairs of species" not in project.prose


def test_a_community_needs_species_and_its_table_of_traits(project):
    bd.datasets.virtual_survey(30).to_csv(project.folder / "plots.csv", index=False)
    one_species = "\n".join(line for line in STUDY.splitlines() if "species_columns" not in line)
    found = project.mistakes(one_species.replace("present ~", "presence ~"))
    assert "several species" in found["models.joint.model"]
    assert "traits.csv" in found["models.joint.traits"]
