import re
import shutil
import unicodedata

import pandas as pd
import pytest
import rasterio.shutil
from hypothesis import given
from hypothesis import strategies as st

import bayesdm as bd
from bayesdm.study import mapping, runner
from bayesdm.study.folder import Folder
from bayesdm.study.names import file_names
from bayesdm.study.outputs import inert
from bayesdm.study.planning import plan_study

pytestmark = pytest.mark.usefixtures("no_figures")


def redone(result):
    assert result.exit_code == 0, result.stderr
    return set(re.findall(r"^  (.*): [\d.]+ s$", result.stderr, re.MULTILINE))


def test_only_what_a_change_touches_is_redone(project):
    parts = [project.DATA + "[background]\n        n = 100", project.FOREST, project.MAP_ONLY]
    project.write(*parts)
    everything = redone(project.run())
    assert everything == {"forest, fit", "forest, map", "forest, scores", "training"}

    project.write('title = "New"  # words alone', *parts)
    project.records.to_csv(project.folder / "records.csv", index=False, sep=";")
    assert redone(project.run()) == set()

    project.write("ci_prob = 0.5", *parts)
    assert redone(project.run()) == {"forest, map", "forest, scores"}

    (project.out / "forest" / "map.tif").write_bytes(b"damaged")
    assert redone(project.run()) == {"forest, map"}
    assert (project.out / "forest" / "map.kept-1.tif").read_bytes() == b"damaged"

    used = pd.read_csv(project.out / "training.csv")
    layer = project.layers[["bio1"]].copy(deep=True)
    is_used = layer["bio1"].isin(used["bio1"].astype("float32"))
    bd.write_raster(layer.where(is_used, layer + 1), project.folder / "layers" / "bio1.tif")
    assert redone(project.run()) == {"forest, map"}

    project.records[1:].to_csv(project.folder / "records.csv", index=False)
    assert redone(project.run()) == everything

    project.write("ci_prob = 0.5", *parts[:2], "nodesize = 3", parts[2])
    assert redone(project.run()) == everything


def test_a_change_beside_a_raster_or_of_the_seed_is_not_missed(project):
    project.write(project.DATA, project.FOREST, project.MAP_ONLY)
    everything = redone(project.run())
    band = '<PAMDataset><PAMRasterBand band="1"><Scale>2</Scale></PAMRasterBand></PAMDataset>'
    (project.folder / "layers" / "bio1.tif.aux.xml").write_text(band)
    assert redone(project.run()) == everything
    crs = "<PAMDataset><SRS>EPSG:4258</SRS></PAMDataset>"
    for layer in project.folder.glob("layers/*.tif"):
        layer.with_suffix(".tif.aux.xml").write_text(crs)
    assert redone(project.run()) == everything
    project.write("random_seed = 1", project.DATA, project.FOREST, project.MAP_ONLY)
    assert redone(project.run()) == everything


def test_a_new_layer_or_a_change_behind_a_virtual_raster_is_not_missed(project):
    model = project.FOREST.replace("bio1 + bio12", ".")
    project.write(project.DATA, model, project.MAP_ONLY)
    everything = redone(project.run())
    bd.write_raster(project.layers["bio1"] ** 2, project.folder / "layers" / "new.tif")
    assert redone(project.run()) == everything

    real = project.folder / "layers" / "bio1.tif"
    rasterio.shutil.copy(real, project.folder / "heat.vrt", driver="VRT")
    project.write(project.DATA.replace("layers/*.tif", "heat.vrt"), model, project.MAP_ONLY)
    project.run()
    bd.write_raster(project.layers[["bio1"]] + 1, real)
    assert redone(project.run()) == everything


def test_a_link_that_leads_to_another_file_is_not_missed(project):
    project.records[5:].to_csv(project.folder / "newer.csv", index=False)
    (link := project.folder / "current.csv").symlink_to("records.csv")
    project.write(project.DATA.replace("records", "current"), project.FOREST, project.MAP_ONLY)
    everything = redone(project.run())
    link.unlink()
    link.symlink_to("newer.csv")
    assert redone(project.run()) == everything


def test_a_file_that_is_saved_while_the_run_starts_is_not_missed(project, monkeypatch):
    def plan_then_edit(path):
        planned = plan_study(path)
        project.records[5:].to_csv(project.folder / "records.csv", index=False)
        return planned

    project.write(project.DATA, project.FOREST, project.MAP_ONLY)
    with monkeypatch.context() as patch:
        patch.setattr(runner, "plan_study", plan_then_edit)
        everything = redone(project.run())
    assert redone(project.run()) == everything


def test_a_second_run_is_refused_while_one_is_writing(project):
    project.write(project.DATA, project.FOREST, project.MAP_ONLY)
    with Folder(project.out).claimed("study", project.study, overwrite=False):
        refused = project.run("--overwrite")
    assert (refused.exit_code, project.files) == (1, set())
    assert "Another run is writing" in refused.stderr
    assert project.run().exit_code == 0


def test_an_interrupted_run_keeps_its_fit_and_has_no_report(project, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    project.write(project.DATA, project.FOREST, project.MAP_ONLY)
    project.run()
    project.write("random_seed = 5", project.DATA, project.FOREST, project.MAP_ONLY)
    with monkeypatch.context() as patch:
        patch.setattr(mapping, "prediction", interrupt)
        assert project.run().exit_code == 130
    assert not {"report.html", "forest/map.tif"} & project.files
    assert redone(project.run()) == {"forest, map", "training"}


def test_outputs_of_a_removed_model_go_but_the_users_own_files_stay(project):
    other = project.FOREST.replace("models.forest", "models.other")
    project.write(project.DATA, project.FOREST, other, project.MAP_ONLY)
    project.run()
    (project.out / "other" / "notes.txt").write_text("mine")
    project.write(project.DATA, project.FOREST, project.MAP_ONLY)
    assert redone(project.run()) == {"forest, map"}  # which no longer shares its colours
    assert [file for file in project.files if file.startswith("other")] == ["other/notes.txt"]
    assert "other/" not in project.page


def test_another_studys_results_are_not_overwritten_unasked(project, tmp_path_factory):
    project.write(project.DATA, project.FOREST, project.MAP_ONLY)
    project.run()
    moved = shutil.copytree(project.folder, tmp_path_factory.mktemp("moved") / "project")
    assert redone(project.command("run", moved / "study.toml", "--out", moved / "out")) == set()

    # The two files have one name, and so do their studies.
    page, project.study = project.page, moved / "study.toml"
    refused = project.run()
    assert (refused.exit_code, project.page) == (1, page)
    assert "another study" in refused.stderr
    assert project.run("--overwrite").exit_code == 0

    project.out = project.folder / "layers"
    assert "files that no study wrote" in project.run().stderr


def test_odd_species_names_stay_text_and_one_failure_loses_no_other(project):
    names = ["../../up", "<script>$a$</script>", "=1+1", "Abies", "abies"]
    data = project.with_species(names)
    with (project.folder / "records.csv").open("a") as file:
        file.write("100,1,lost\n")
    project.write(data, project.FOREST, project.MAP_ONLY)
    result = project.run()
    assert result.exit_code == 1
    assert "Error: lost: data: All 1 records are off the grid" in result.stderr
    assert len({file.lower() for file in project.files if file.endswith("fit.nc")}) == len(names)
    assert "<script>" not in project.page
    assert all(f"Focal taxon {name}" in project.prose for name in names)
    species = pd.read_csv(project.out / "species.csv").set_index("species")
    assert species["failed"].dropna().to_dict() == {"lost": "data"}
    assert "'=1+1" in species.index

    project.write(
        data.replace('"taxon"', '"taxon"\n        species = "abies"'),
        project.FOREST,
        project.MAP_ONLY,
    )
    assert redone(project.run()) == set()
    assert sum(file.endswith("fit.nc") for file in project.files) == len(names)
    assert "Focal taxon Abies" not in project.prose


def test_species_on_a_cluster_give_the_local_maps(project):
    distributed = pytest.importorskip("distributed")
    project.write(project.with_species(["a", "b"]), project.FOREST, project.MAP_ONLY)
    project.run()
    local, project.out = project.out, project.folder / "remote"
    options = {"threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    with distributed.LocalCluster(n_workers=1, processes=True, **options) as cluster:
        result = project.run("--scheduler", cluster.scheduler_address)
    assert result.exit_code == 0, result.stderr
    assert "b/forest/map.png" in project.files  # which only the worker's process draws
    for file in ("a/forest/map.tif", "b/forest/map.tif"):
        assert bd.open_layers(local / file).equals(bd.open_layers(project.out / file))


@given(
    st.sets(st.text() | st.sampled_from(["a b", "A_B", "a/b", "..", "CON", "é", "e", "x" * 300]))
)
def test_file_names_are_plain_and_distinct_in_any_case(names):
    files = file_names(names).values()
    assert len({file.lower() for file in files}) == len(names)
    for file in files:
        assert file[0] not in "_-"
        assert all(c in "_-" or unicodedata.category(c)[0] in "LMN" for c in file)
        assert file != "CON"
        assert len(file) <= 70
        assert len(file.encode()) <= 130


def test_file_names_keep_the_letters_of_any_script():
    names = [
        "Кедр корейский",
        "ニホンカモシカ",
        "ガマ",
        "カマ",
        "반달곰",
        "Poa \N{MULTIPLICATION SIGN} jémtlandica",
    ]
    assert list(file_names(names).values()) == ["Кедр_корейский", *names[1:5], "Poa_jemtlandica"]


def test_only_text_that_a_spreadsheet_would_run_is_marked():
    table = pd.DataFrame({"@a": pd.Categorical(["=x", "b"]), "n": [-1.5, 2], "m": [-1, " +y"]})
    assert inert(table).to_dict("list") == {"'@a": ["'=x", "b"], "n": [-1.5, 2], "m": [-1, "' +y"]}
