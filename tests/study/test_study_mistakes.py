import re
import tomllib
from pathlib import Path

import pytest

from bayesdm.study import schema
from bayesdm.study.mistakes import Mistakes
from bayesdm.study.models import specifications
from bayesdm.study.planning import plan_study
from bayesdm.study.reading import parse_study

ROOT = Path(__file__).parents[2]


def test_every_mistake_is_reported_at_once_by_key_with_the_nearest_name(project):
    found = project.mistakes(
        'titel = "x"\nci_prob = 90',
        project.DATA,
        """
        [background]
        bufer_km = 10
        [models.a]
        model = "BART"
        formula = "presence ~ bio01 + soyl"
        tres = 5
        k = -1
        balance = true
        draws = 10
        [models."b c"]
        model = "Logistik"
        formula = "presence ~ bio1"
        [models.d]
        model = "Logistic"
        sampling = { chains = "4", drws = 1 }
        [validation]
        method = "spacial"
        [projections.future]
        source = "nowhere/*.tif"
        """,
    )
    expected = {
        "titel": "'title'",
        "ci_prob": "less than 1",
        "background.bufer_km": "'buffer_km'",
        "models.a.formula": r"'bio1'.*'soil'",
        "models.a.tres": "'trees'",
        "models.a.k": "above 0",
        "models.a.balance": "has been removed",
        "models.a.draws": "belongs to `sampling`",
        'models."b c".model': "'Logistic'",
        "models.d.formula": "needed",
        "models.d.sampling.chains": "a whole number",
        "models.d.sampling.drws": "'draws'",
        "validation.method": "'spatial'",
        "projections.future.source": "No raster file matches",
    }
    assert found.keys() == expected.keys()
    for key, pattern in expected.items():
        assert re.search(pattern, found[key]), found[key]


@pytest.mark.parametrize(
    ("old", "new", "key", "words"),
    [
        ("records.csv", "record.csv", "occurrences.source", "no file"),
        ('"records.csv"', '"dataset:virtual_occurences"', "occurrences.source", "Did you mean"),
        ('.csv"', '.csv"\nx = "X_"\ny = "y"', "occurrences.x", "'x'"),
        ('.csv"', '.csv"\ncrs = "nonsense"', "occurrences.crs", "nonsense"),
        ('.csv"', '.csv"\nspecies = "a"', "occurrences.species", "species_column"),
        ('.tif"', '.tif"\ncategorical = "soils"', "layers.categorical", "'soil'"),
        ('.tif"', '.tif"\ncategorical = "bio1"', "layers.categorical", "whole-number"),
        ('"layers/*.tif"', "true", "layers.source", "a list or a table"),
        ('"layers/*.tif"', '["layers", 3]', "layers.source[2]", "text"),
        ("trees = 10", "random_seed = 3", "models.forest.random_seed", "top of the file"),
        ("trees = 10", 'select = { keep = "noise1" }', "models.forest.select.keep", "predictor"),
        ("+ bio12", "+ x", "models.forest.formula", "layer to map"),
        ("+ bio12", "+ open('bio1')", "models.forest.formula", "not allowed"),
        ("[occurrences]", 'main_model = "forst"\n[occurrences]', "main_model", "'forest'"),
        ("trees = 10", '[background]\nbias = "noise"', "background.bias", "'noise1'"),
        ("trees = 10", "[background]\nn = 9\nratio = 2", "background", "not both"),
        (
            "trees = 10",
            '[projections.p]\nsource = "layers/bio1.tif"',
            "projections.p.source",
            "bio12",
        ),
        (
            "trees = 10",
            '[projections.p]\nsource = "layers"\nshelf_life = true',
            "projections.p.shelf_life",
            "several years",
        ),
    ],
)
def test_one_mistake_gives_one_message(project, old, new, key, words):
    found = project.mistakes((project.DATA + project.FOREST).replace(old, new))
    assert list(found) == [key]
    assert words in found[key]


def test_layer_names_are_checked_even_without_the_records(project):
    data, model = project.DATA.replace("records", "lost"), project.FOREST.replace("12", "21")
    assert set(project.mistakes(data, model)) == {"occurrences.source", "models.forest.formula"}


def test_a_prior_for_no_term_is_found_before_any_work(project):
    model = """
        [models.line]
        model = "Logistic"
        formula = "presence ~ bio1 + I(bio1**2)"
        priors = { bio01 = { sigma = 1 }, "I(bio1 ** 2)" = { sigma = 1 } }
    """
    found = project.mistakes(project.DATA, model)
    assert list(found) == ["models.line.priors"]
    assert "'bio01'. Did you mean 'bio1'" in found["models.line.priors"]


def test_an_empty_file_says_what_a_study_needs(project):
    assert set(project.mistakes("")) == {"occurrences", "models"}


def test_several_species_are_not_pooled_unasked(project):
    project.with_species(["a", "b"])
    found = project.mistakes(project.DATA, project.FOREST)
    assert 'species_column = "taxon"' in found["occurrences.species_column"]


def test_names_that_look_alike_are_one_species(project):
    names = ["Picea é", "Picea\N{NO-BREAK SPACE}é", "Picea  e\N{COMBINING ACUTE ACCENT}"]
    project.write(project.with_species(names), project.FOREST)
    assert {name: len(rows) for name, rows in plan_study(project.study)[1].items()} == {
        "Picea é": 90
    }


@pytest.mark.parametrize(
    ("content", "words"),
    [(b'a = "C:\\data"', "line 1"), ('title = "é"'.encode("cp1252"), "UTF-8"), (None, "init")],
)
def test_a_file_that_cannot_be_read_gets_a_message(project, content, words):
    if content:
        project.study.write_bytes(content)
    result = project.run()
    assert result.exit_code == 1
    assert words in result.stderr


def test_paths_start_from_the_study_file_even_with_a_byte_order_mark(project, monkeypatch):
    project.write("\ufeff", project.DATA, project.FOREST)
    monkeypatch.chdir(project.folder / "layers")
    assert project.command("run", "../study.toml", "--check").exit_code == 0


@pytest.mark.parametrize("path", sorted(ROOT.glob("models/*.toml")), ids=lambda path: path.stem)
def test_the_shipped_studies_have_no_mistakes(path, request, monkeypatch):
    if "joshua" in path.stem:
        monkeypatch.setenv("BAYESDM_DATA", str(request.getfixturevalue("shared") / "data"))
    elif "virtual" not in path.stem:  # whose data would be downloaded
        mistakes = Mistakes(path.name)
        assert specifications(parse_study(path.read_text("utf-8"), mistakes), mistakes)
        assert mistakes.found == []
        return
    plan, species = plan_study(path)
    assert plan.predictors.keys() == plan.study.models.keys()
    assert min(map(len, species.values())) >= 500


def test_the_manual_has_every_key():
    manual = (ROOT / "docs" / "study-file.md").read_text("utf-8")
    sections = [kind for kind in vars(schema).values() if hasattr(kind, "model_fields")]
    keys = {key for section in sections for key in section.model_fields}
    assert len(keys) > 50
    assert [key for key in keys if not re.search(rf"`\[?{key}[`\].]", manual)] == []


def test_the_manuals_examples_are_valid():
    manual = (ROOT / "docs" / "study-file.md").read_text("utf-8")
    blocks = re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)
    mistakes = Mistakes("manual")
    models = [specifications(schema.Study(**tomllib.loads(block)), mistakes) for block in blocks]
    assert mistakes.found == []
    assert [list(found) for found in models] == [
        ["bart"],
        [],
        ["bart", "logistic"],
        ["occupancy", "hurdle"],
        ["together", "bart", "maxent"],
        [],
    ]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("random_seed =\N{NO-BREAK SPACE}1", "no-break space"),
        ("```toml", "Remove the lines of ```"),
        ('random_seed = "1"', "Leave out the quotes"),
    ],
)
def test_copied_text_gets_a_message_that_names_its_fault(project, line, words):
    project.write(line, project.DATA, project.FOREST)
    assert words in project.run().stderr
