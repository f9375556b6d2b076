"""Which rows count, and what the priors are scaled by."""

import numpy as np
import pandas as pd
import pytest

import bayesdm as bd
from bayesdm.formula.parsing import parse_formula
from bayesdm.formula.preparation import resolve_formula

ROWS = 120
_rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"a": _rng.normal(size=ROWS), "site": np.arange(ROWS) % 6, "often": 1.0})
TABLE["growth"] = TABLE["a"] + _rng.normal(size=ROWS)
TABLE["seen"] = 1 * (TABLE["growth"] > 1)


@pytest.mark.parametrize("model", [bd.GLM, bd.BART])
def test_a_row_of_weight_0_changes_nothing(model):
    spec = model("growth ~ a + (1|site)", weights="often")
    mistyped = TABLE[:1].assign(often=0.0, growth=1e7, a=-1e7)
    fit, clean = (
        spec.refit(rows, 0, chains=1, tune=2, draws=2)
        for rows in (pd.concat([TABLE, mistyped]), TABLE)
    )
    assert fit["posterior"].equals(clean["posterior"])
    assert spec.prepare(pd.concat([TABLE, mistyped])).table.attrs["left_out"] == {"weight of 0": 1}


def test_a_class_whose_weights_are_all_0_is_missing():
    with pytest.raises(ValueError, match="needs both classes"):
        bd.GLM("seen ~ a", weights="often").prepare(TABLE.assign(often=1 - TABLE["seen"]))


@pytest.mark.filterwarnings("ignore:The background")
def test_a_record_of_weight_2_is_two_records_in_the_suitability():
    spec = bd.GLM("seen ~ a", family="point_process", weights="often")
    weighted = spec.prepare(TABLE.assign(often=1 + TABLE["seen"]))
    repeated = spec.prepare(pd.concat([TABLE, TABLE[TABLE["seen"] == 1]]))
    assert weighted.design.family.link.average == pytest.approx(
        repeated.design.family.link.average, rel=0.01
    )


def test_an_offset_does_not_widen_the_priors():
    spec, known = bd.BART("growth ~ a + offset(known) + (1|site)"), 1e4 * np.arange(ROWS)
    training = spec.prepare(TABLE.assign(known=known, growth=TABLE["growth"] + known))
    assert spec.plan(training).blocks[0].sd == pytest.approx(TABLE["growth"].std())


@pytest.mark.parametrize(
    ("model", "remedy"),
    [
        (bd.GLM("seen ~ a", trials="hours"), "whole trials"),
        (bd.GLM("seen ~ a + offset(hours)", link="cloglog"), r"offset\(log"),
    ],
)
def test_an_effort_in_the_wrong_place_is_refused(model, remedy):
    with pytest.raises(ValueError, match=remedy):
        model.prepare(TABLE.assign(hours=100.5))


def test_categories_within_terms_survive_being_written_out():
    formula = parse_formula("y ~ a + linear(C(year), b) + bias(C(observer), log(road))")
    assert parse_formula(str(formula)) == formula


def test_groups_whose_names_would_merge_are_refused():
    with pytest.raises(ValueError, match="Rename a column"):
        parse_formula("y ~ a + (1|`plot id`) + (0 + a|plot_id)")


def test_a_response_in_two_columns_is_named():
    with pytest.raises(ValueError, match="Several columns are named 'seen'"):
        bd.GLM("seen ~ a").prepare(TABLE[["seen", "a", "seen"]])


def test_minus_one_among_counts_does_not_make_them_gaussian():
    table = pd.DataFrame({"n": [0, 4, 1, -1, 12, 0], "a": range(6)})
    with pytest.raises(ValueError, match="code for a missing value"):
        bd.GLM("n ~ a").fit(table)


@pytest.mark.filterwarnings("ignore")
def test_blanks_that_stand_for_zeros_are_not_left_out():
    table = pd.DataFrame({"n": [1, None, 3, 1, None, 2] * 5, "a": range(30)})
    with pytest.raises(ValueError, match="blank in 33% of the rows and never 0"):
        bd.GLM("n ~ a").fit(table)
    for family, more in (("gamma", 0), ("poisson", 40)):
        bd.GLM("n ~ a", family=family).refit(table + more, 0, chains=1, draws=2, tune=2)


def test_a_dot_skips_the_row_numbers_of_a_csv_file():
    table = pd.DataFrame({"Unnamed: 0": range(4), "y": [1, 1, 0, 0], "a": [3, 1, 4, 1]})
    assert list(resolve_formula("y ~ .", table).predictors) == ["a"]
