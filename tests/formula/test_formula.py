import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesdm as bd
from bayesdm.formula import preparation
from bayesdm.formula.design import Design
from bayesdm.formula.encoding import encode_table
from bayesdm.formula.factors import product_name, quoted
from bayesdm.formula.parsing import parse_formula
from bayesdm.formula.response import binary_or_gaussian

prepare = partial(preparation.prepare, family=binary_or_gaussian)
COLUMNS = ["y", "a", "b", "bio.1", "soil type", "g"]


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("y ~ . + (1|g)", ["a", "b", "bio.1", "soil type"]),
        ("y ~ . - b - g - `soil type`", ["a", "bio.1"]),
        ("y~a*b + b:a", ["a", "b", "a:b"]),
        ("y ~ (a + b):C(g)", ["a:g", "b:g"]),
        (
            "y ~ 1 + I(a**2) + log(bio.1) + I(log(b)**0.5)",
            ["I(a**2)", "log(bio.1)", "I(log(b)**0.5)"],
        ),
        ("y ~ 'soil type' + offset(log(a))", ["soil type"]),
        ("y ~ (1|g) + a", ["a"]),
        ("y ~ 0 + factor(g) + s(a, k=5)", ["g"]),
        ("y ~ log(1 + a) + log1p(b) + I(a^2) - 1", ["log(a + 1)", "log(b + 1)", "I(a**2)"]),
        ("y ~ I((a - 2000)/10) + I(scale(log(b))**2)", ["I(a / 10 - 200)", "I(scale(log(b))**2)"]),
    ],
)
def test_terms(text, terms):
    formula = parse_formula(text, COLUMNS)
    assert [product_name(term) for term in formula.products] == terms
    assert parse_formula(str(formula), COLUMNS) == formula


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ bio1", "Did you mean 'bio.1'"),
        ("y ~ __import__('os')", "Cannot read|not allowed"),
        ("y ~ open('file')", "not allowed"),
        ("y ~ I(a + b)", "not allowed"),
        ("y ~ `a", "does not close"),
        ("y ~ a b", "unexpected 'b'"),
        ("a + b", "response ~ predictors"),
        ("y ~ s(a, knots=5)", "has knots=5, but s\\(\\) takes 'k'"),
        ("y ~ offset(a, k=5)", "takes no keywords"),
        ("y ~ log(a, base=2)", "has log\\(a, base=2\\), which is not allowed"),
        ("y ~ a + -b", "has -b, which"),
        ("y ~ log(scale(a))", "not allowed"),
        ("y ~ a +", "ends too soon"),
        ("y ~ a $ b", "a sign that"),
        ("y ~ (0|g)", "nothing that varies"),
        ("y ~ (a*b|g)", "not allowed"),
        ("y ~ a:(1|g)", "with \\+ only"),
        ("y ~ " + "(" * 50 + "a" + ")" * 50, "nest"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(ValueError, match=message):
        parse_formula(text, COLUMNS)


@given(
    st.lists(st.text(st.characters(exclude_characters="`\0"), min_size=1), min_size=2, unique=True)
)
def test_any_name_survives_quoting(names):
    formula = parse_formula(f"{quoted(names[0])} ~ {' + '.join(map(quoted, names[1:]))}", names)
    assert [formula.response, *formula.predictors] == names


def test_thousands_of_terms():
    names = [f"x{i}" for i in range(3000)]
    assert parse_formula("y ~ " + " + ".join(names)).predictors == names


@pytest.fixture
def table():
    return pd.DataFrame(
        {
            "presence": [0, 1, 1, 0],
            "x": [1.0, 2, 3, 4],
            "y": [4.0, 3, 2, 1],
            "rain": [10.0, 20, 30, 40],
            "soil": ["sand", "clay", "sand", "loam"],
            "code": [14, 5, 1, 5],
        }
    )


def test_dot_skips_coordinates_and_text_is_a_category(table):
    design = prepare("presence ~ . + C(code)", table).design
    levels = {predictor.name: predictor.levels for predictor in design.predictors}
    assert levels == {"rain": None, "soil": ("clay", "loam", "sand"), "code": (1, 5, 14)}
    assert Design.from_json(design.to_json()) == design


def test_levels_match_by_label_whatever_their_type_or_order(table):
    training = prepare("presence ~ soil + C(code)", table)
    other = table.assign(
        code=table["code"].astype(float),
        soil=pd.Categorical(table["soil"], ["sand", "loam", "clay"]),
    )
    np.testing.assert_array_equal(encode_table(training.design, other).x, training.rows.x)
    with pytest.raises(ValueError, match="'peat', which the training data lacked"):
        encode_table(training.design, table.assign(soil="peat"))


@pytest.mark.parametrize(
    ("absent", "present", "left"),
    [
        (False, True, "presence"),
        ("Absent", "Present", "presence"),
        ("no", "YES", "presence"),
        ("missed", "found", "presence['found']"),
        (2, 1, "presence[1]"),
    ],
)
def test_binary_responses(table, absent, present, left):
    table["presence"] = [absent, present, present, absent]
    assert list(prepare(f"{left} ~ rain", table).y) == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(presence=1), "both classes"),
        (lambda t: t.assign(presence=list("uvvu")), "Which value of 'presence' is the presence"),
        (lambda t: t.assign(rain=[1, 2, np.inf, 3]), "'rain' has infinite"),
        (lambda t: t.assign(rain=pd.date_range("2020", periods=4)), "must hold numbers"),
        (lambda t: t.assign(rain=np.nan), "Every row has a missing value"),
        (lambda t: t.rename(columns={"rain": "Rain"}), "Did you mean 'Rain'"),
        (lambda t: t.rename(columns={"soil": "rain"}), "Several columns"),
        (lambda t: t[:0], "empty"),
    ],
)
def test_bad_tables(table, change, message):
    with pytest.raises(ValueError, match=message):
        prepare("presence ~ rain", change(table))


@pytest.mark.parametrize("odd", ["n/a", "1,5"])
def test_numbers_spoilt_by_text_do_not_become_a_category(odd):
    table = pd.DataFrame({"presence": [0, 1] * 10, "rain": [*map(str, range(19)), odd]})
    with pytest.raises(ValueError, match="looks like numbers but is text"):
        prepare("presence ~ rain", table)
    assert len(prepare("presence ~ C(rain)", table).design.predictors[0].levels) == 20
    assert len(prepare("presence ~ rain", table[:19]).design.predictors[0].levels) == 19


def test_incomplete_rows_are_counted_by_column(table):
    table.loc[0, ["rain", "soil"]] = np.nan
    table.loc[1, "rain"] = table.loc[2, "x"] = np.nan
    with pytest.warns(UserWarning, match=r"2 of 4 rows with missing values \(rain: 2, soil: 1\)"):
        assert list(prepare("presence ~ rain + soil", table).table.index) == [2, 3]


@pytest.mark.parametrize("formula", ["y ~ soil", "y ~ a + (1|soil)"])
def test_labels_that_differ_only_in_case_or_spaces_are_pointed_out(formula):
    table = pd.DataFrame({"y": [0, 1, 1], "a": [1, 2, 3], "soil": ["clay", "Clay ", "sand"]})
    with pytest.warns(UserWarning, match="'Clay ', 'clay' differ only in case"):
        prepare(formula, table)


@given(st.lists(st.sampled_from([*"a+-*:/|(),=.01", "log(", "s(", "I(", "C(", "**", "k="])))
def test_any_text_is_read_or_refused_in_the_users_words(pieces):
    try:
        formula = parse_formula("y ~ " + " ".join(pieces), COLUMNS)
    except ValueError as error:
        assert not re.search("Assign|Unary|Binary|Literal|Grouping|Variable|Call", str(error))
    else:
        assert parse_formula(str(formula), COLUMNS) == formula


@pytest.mark.parametrize(
    ("right", "columns"),
    [
        ("0 + C(year) + a", lambda t: [*(t["year"] == year for year in (1, 2, 3)), t["a"]]),
        ("a - 1", lambda t: [t["a"]]),
        ("log(a + 1) + scale(year)", lambda t: [np.log1p(t["a"]), stats.zscore(t["year"], ddof=1)]),
        ("I((a - 2)^2) + I(year / 10)", lambda t: [(t["a"] - 2) ** 2, t["year"] / 10]),
    ],
)
def test_coefficients_and_predictions_are_those_of_least_squares(right, columns, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.uniform(0, 5, 300), "year": rng.integers(1, 4, 300)})
    table["z"] = 3 + table["a"] + table["year"] + rng.normal(size=300)
    matrix = np.column_stack(
        [np.full(300, "0" not in right[0] and "- 1" not in right), *columns(table)]
    ).astype(float)
    exact = np.linalg.lstsq(matrix, table["z"])[0]
    bd.save(bd.Linear(f"z ~ {right}").refit(table, 0), tmp_path / "fit.nc")
    fit = bd.load(tmp_path / "fit.nc")
    beta = fit["posterior"]["beta"]
    assert (
        abs(beta.mean(["chain", "draw"]) - exact[1:]) < 0.15 * beta.std(["chain", "draw"])
    ).all()
    # A few rows have other moments than the table, which scale() must not take.
    np.testing.assert_allclose(bd.predict(fit, table[:3])["mean"], matrix[:3] @ exact, atol=0.03)
