import os
import signal
import subprocess
import sys

import psutil
import pytest

import bayesdm as bd
from bayesdm.study.planning import plan_study

LAUNCH = "from bayesdm.study.cli import app; app()"


def modules_after(*arguments):
    code = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {LAUNCH}"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def test_help_imports_nothing_heavy():
    assert not {"numpy", "pydantic", "rich", "jinja2"} & modules_after("--help")


def test_predict_does_not_import_pymc(project):
    table = bd.training_table(project.records, project.layers)
    idata = bd.BART("presence ~ bio1", trees=5).refit(table, 0, chains=1, draws=5, tune=5)
    bd.save(idata, fit := project.folder / "fit.nc")
    modules = modules_after(
        "predict", fit, project.folder / "layers", "--out", project.out / "a.tif"
    )
    assert "rasterio" in modules
    assert not {"pymc", "pytensor", "arviz", "matplotlib"} & modules


@pytest.mark.skipif(os.name != "posix", reason="sends a signal to a process group")
def test_ctrl_c_ends_long_refits_and_leaves_nothing_behind(project):
    # The fit is short, but a single refit for validation would take hours.
    project.write(
        """
        [table]
        source = "table.csv"
        [models.bart]
        model = "BART"
        formula = "presence ~ bio1"
        sampling = { chains = 1, draws = 5, tune = 5, thin = 1 }
        [validation]
        sampling = { tune = 100_000_000 }
        """,
        project.MAP_ONLY,
    )
    bd.training_table(project.records, project.layers).to_csv(project.folder / "table.csv")
    command = [sys.executable, "-c", LAUNCH, "run", project.study, "--out", project.out]
    with psutil.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            assert any(line.startswith("  training") for line in process.stderr)
            with pytest.raises(psutil.TimeoutExpired):
                process.wait(1)
            os.killpg(process.pid, signal.SIGINT)
            assert process.wait(30) == 130
            assert "Stopped. What was finished is kept." in process.stderr.read()
        finally:
            if process.is_running():
                process.kill()
    assert "bart/fit.nc" in project.files
    assert not list(project.out.rglob(".partial-*"))


def test_init_writes_a_sound_study_for_awkward_files(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    records = project.records.set_axis(["Länge", "Breite"], axis=1).assign(species=["a", "b"] * 45)
    records.to_csv('my "own".csv', sep=";", decimal=",", index=False, encoding="cp1252")
    bd.write_raster(project.layers[["noise1"]], "layers/rain (mm).tif")
    options = ["--x", "Länge", "--y", "Breite", "--encoding", "cp1252", "--out", "studies/a.toml"]
    result = project.command("init", 'my "own".csv', "layers", *options)
    assert result.stdout.startswith("90 records of 2 species, on 5 layers")
    plan, species = plan_study(project.folder / "studies" / "a.toml")
    assert list(species) == ["a", "b"]
    assert "rain (mm)" in plan.models["glm"].parsed_formula.predictors
    assert len(plan.background.target_group) == 90

    again = project.command("init", 'my "own".csv', "layers", *options)
    assert again.exit_code == 1
    assert "--overwrite" in again.stderr


def test_init_gives_a_survey_a_field_and_no_background(project):
    project.records.assign(pa=[0, 1] * 45).to_csv(project.folder / "records.csv", index=False)
    files = project.folder / "records.csv", project.folder / "layers"
    assert project.command("init", *files, "--out", project.study).exit_code == 0
    plan = plan_study(project.study)[0]
    assert plan.background is None
    formulas = [model.parsed_formula for model in plan.models.values()]
    assert [formula.has("field") for formula in formulas] == [True, True]


def test_the_example_is_ready_to_run(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    assert project.command("init").exit_code == 1
    assert project.command("init", "--example").exit_code == 0
    assert project.command("run", "--check").stdout == "No mistake was found in study.toml.\n"


def test_init_takes_any_column_of_absences_and_a_folder_for_each_year(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.records.assign(oak=[0, 1] * 45, year=2019).to_csv("records.csv", index=False)
    for year in (2018, 2019):
        bd.write_raster(project.layers[["bio1"]], f"{year}/bio1.tif")
    files = "records.csv", "{year}/bio1.tif"
    assert "--amount" in project.command("init", *files).stderr
    assert "not all years" in project.command("init", *files, "--amount", "oak").stderr
    (project.folder / "layers" / "bio1.tif").unlink()
    assert project.command("init", *files, "--amount", "oak").exit_code == 0
    plan = plan_study(project.study)[0]
    assert plan.models["logistic"].parsed_formula.response == "presence"
    assert plan.layers["time"].values.tolist() == [2018, 2019]
