"""From a formula and a table to the design and the rows that a model is fitted to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from bayesdm.families.family import Family
from bayesdm.formula.columns import Predictor, encode_numbers, is_text, levels_of, require_columns
from bayesdm.formula.coverage import check_background, check_bias
from bayesdm.formula.design import Design
from bayesdm.formula.encoding import (
    encode_optional,
    encode_predictors,
    encode_response,
    with_inputs,
)
from bayesdm.formula.factors import quoted
from bayesdm.formula.parsing import Formula, parse_formula
from bayesdm.formula.quadrature import with_quadrature
from bayesdm.formula.response import check_response, response_classes
from bayesdm.formula.rows import Rows
from bayesdm.formula.sources import TableSource
from bayesdm.formula.terms.bias import Bias
from bayesdm.formula.terms.features import Features
from bayesdm.formula.terms.linear import LinearTerm
from bayesdm.formula.terms.term import Term
from bayesdm.formula.terms.trees import Trees
from bayesdm.geo.coordinates import coordinate_columns
from bayesdm.records.meaning import AREA_COLUMN, with_meaning
from bayesdm.support.labels import Label, listing, warn_of_like_labels
from bayesdm.support.nodata import without_nodata_codes
from bayesdm.support.warning import warn

MAX_LEVELS = 256
# An exposure of 5e21, which is beyond any survey.
_LARGEST_LOG = 50

# Chooses the family, given the formula and the rows that will be fitted.
type FamilyRule = Callable[[Formula, pd.DataFrame], Family]
type MainTerm = Trees | LinearTerm | Features
# Which of the trees' predictors a row may lack: none, those with gaps in training, or any.
type Gaps = Literal["none", "seen", "any"]


@dataclass(frozen=True)
class Training:
    """The rows that a model is fitted to, as given and as encoded."""

    design: Design
    table: pd.DataFrame
    rows: Rows
    # (row,) float64. A class is its position in `design.classes`, so a presence is 1.
    y: np.ndarray

    @property
    def size(self) -> np.ndarray | None:
        return encode_optional(self.table, self.design.size)

    @property
    def weights(self) -> np.ndarray | None:
        return encode_optional(self.table, self.design.weights)


def prepare(
    formula: str,
    table: pd.DataFrame,
    family: Family | FamilyRule,
    main: type[MainTerm] = Trees,
    *,
    gaps: Gaps = "none",
    size: str | None = None,
    weights: str | None = None,
    reserved: Sequence[str] = (),
) -> Training:
    """Check a table against a formula, leave out incomplete rows, and encode the rest.

    The formula's plain part becomes a term of the kind `main`. `size`, `weights` and `reserved`
    name columns with another role, which `.` must skip and which may not be missing.
    """
    others = [name for name in (size, weights, *reserved) if name]
    parsed = resolve_formula(formula, table, others)
    table = with_meaning(table, parsed.response)
    require_columns(table, [parsed.response, *others, *parsed.columns])
    table = without_nodata_codes(table, _measurements(parsed, size, weights))
    # A term that reads a column for itself knows a category by its type.
    table = table.astype(dict.fromkeys(parsed.categorical - set(parsed.predictors), "category"))
    terms = _terms(parsed, main)
    beside = {name for term in terms[1:] for name in (*term.predictors, *term.columns)}
    optional = [name for name in terms[0].predictors if gaps != "none" and name not in beside]
    table = _complete_rows(parsed, table, optional, others)
    if gaps == "seen":
        optional = [name for name in optional if table[name].isna().any()]
    family = family if isinstance(family, Family) else family(parsed, table)
    labels = table.attrs.get("labels", {})
    predictors = [
        _predictor(table[name], name in parsed.categorical, labels.get(name, {}))
        for name in parsed.predictors
    ]
    for predictor in predictors:
        warn_of_like_labels(predictor.levels or (), predictor.name)
    design = Design(
        response=parsed.response,
        family=family,
        predictors=tuple(replace(p, may_be_missing=p.name in optional) for p in predictors),
        terms=terms,
        classes=response_classes(table[parsed.response], family, parsed.presence),
        size=size,
        weights=weights,
        coordinates=coordinate_columns(table, exclude=parsed.response),
        crs=table.attrs.get("crs"),
        reserved=tuple(reserved),
    )
    x, y = encode_predictors(design, table), encode_response(design, table)
    if family.is_intensity:
        design, table = with_quadrature(design, table, y)
    check_response(design, table, y)
    check_background(design, table, x, y)
    check_bias(design, table, x)
    design = replace(design, terms=tuple(term.learn(design, table, x) for term in design.terms))
    rows = with_inputs(design, x, TableSource(table))
    _check_offset(family, rows.offset)
    return Training(design, table, rows, y)


def _check_offset(family: Family, offset: np.ndarray | None) -> None:
    if family.link.name == "log" and offset is not None and offset.max() > _LARGEST_LOG:
        raise ValueError(
            f"The offset reaches {offset.max():g}, but is added on the log scale. For an effort "
            "or an area, write offset(log(effort))."
        )


def _terms(formula: Formula, main: type[MainTerm]) -> tuple[Term, ...]:
    """The main term, and then the others. In a regression, linear(x) is just x."""
    # bias() without columns is the level of records beside a survey, which is added where needed.
    formula = replace(formula, terms=tuple(term for term in formula.terms if term != Bias()))
    if main is not LinearTerm:
        return (main.of(formula.products), *formula.terms)
    lines = [term for term in formula.terms if isinstance(term, LinearTerm)]
    products = dict.fromkeys([*formula.products, *(p for term in lines for p in term.products)])
    return (main.of(tuple(products)), *(term for term in formula.terms if term not in lines))


def require_table(table: pd.DataFrame) -> None:
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"The training data must be a pandas DataFrame, not {type(table).__name__}. "
            "bayesdm.training_table makes one from occurrences and layers."
        )
    if table.empty:
        raise ValueError("The table is empty. Check the file or the filter that it came from.")


def resolve_formula(formula: str, table: pd.DataFrame, reserved: Sequence[str] = ()) -> Formula:
    """The formula, checked against the table's columns, with `.` written out."""
    require_table(table)
    attrs = with_meaning(table).attrs
    skip = [*reserved, *attrs.get("coordinates", ()), *attrs.get("bookkeeping", ())]
    # A table of presences that was put together elsewhere has its coordinates under these names.
    if {"presence", "x", "y"} <= set(table.columns):
        skip += ["x", "y"]
    skip += [name for name, dtype in table.dtypes.items() if dtype.name == "geometry"]
    if unnamed := [name for name in table.columns if not isinstance(name, str)]:
        raise ValueError(f"Column names must be text, unlike {listing(unnamed)}. Rename them.")
    unresolved = parse_formula(formula)
    # The field's coordinates are not among the predictors that `.` stands for.
    skip += coordinate_columns(table, unresolved.response) if unresolved.has("field") else ()
    parsed = parse_formula(formula, list(table.columns), skip)
    return replace(parsed, terms=tuple(t.resolved(table, parsed.response) for t in parsed.terms))


def _measurements(formula: Formula, size: str | None, weights: str | None) -> list[str]:
    """The columns that hold amounts. In one of labels, 999 is a label like any other."""
    amounts = [formula.response, *formula.predictors, size, weights]
    amounts += [name for term in formula.terms if term.role != "group" for name in term.columns]
    return [name for name in dict.fromkeys(amounts) if name and name not in formula.categorical]


def _complete_rows(
    formula: Formula, table: pd.DataFrame, optional: Sequence[str], others: Sequence[str]
) -> pd.DataFrame:
    """A row may lack `optional` predictors, but not every predictor."""
    used = list(dict.fromkeys([formula.response, *others, *formula.columns]))
    missing = table[used].isna()
    if AREA_COLUMN in table and table[AREA_COLUMN].notna().any():
        missing.loc[table[AREA_COLUMN].isna().to_numpy(), _effort_only(formula)] = False
    dropped = missing.drop(columns=list(optional)).any(axis=1).to_numpy()
    if optional:
        dropped = dropped | missing[formula.predictors].all(axis=1).to_numpy()
    if not dropped.any():
        return table
    counts = ", ".join(f"{name}: {n:,}" for name, n in missing[dropped].sum().items() if n)
    if dropped.all():
        raise ValueError(
            f"Every row has a missing value ({counts}). Fill them in or drop those columns."
        )
    warn(f"Left out {dropped.sum():,} of {len(table):,} rows with missing values ({counts}).")
    kept = table[~dropped]
    left_out = {**table.attrs.get("left_out", {}), "missing values": int(dropped.sum())}
    kept.attrs = {**table.attrs, "left_out": left_out}
    return kept


def _effort_only(formula: Formula) -> list[str]:
    """The columns that a survey's rows can do without, since bias() is for the records."""
    niche = replace(formula, terms=tuple(term for term in formula.terms if term.role != "bias"))
    return [name for name in formula.columns if name not in niche.columns]


def _predictor(column: pd.Series, is_categorical: bool, attrs: dict[str, Any]) -> Predictor:
    name = str(column.name)
    texts: dict[str, Any] = {key: str(attrs.get(key) or "") for key in ("long_name", "units")}
    if not (is_categorical or is_text(column)):
        values = encode_numbers(column)
        if np.isnan(values).all():
            raise ValueError(f"Column {name!r} has no values. Drop it from the formula.")
        return Predictor(name, float(np.nanmin(values)), float(np.nanmax(values)), **texts)
    levels = levels_of(column)
    if not is_categorical and not isinstance(column.dtype, pd.CategoricalDtype):
        _refuse_spoilt_numbers(name, levels)
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"Column {name!r} has {len(levels):,} categories ({listing(levels, 3)}); the limit is "
            f"{MAX_LEVELS}. Convert it if it holds numbers, drop it if it is an identifier, or "
            f"make it a random intercept with (1|{quoted(name)})."
        )
    ordered = bool(getattr(column.dtype, "ordered", False))
    return Predictor(name, 0, len(levels) - 1, levels, ordered, **texts)


def _refuse_spoilt_numbers(name: str, levels: tuple[Label, ...]) -> None:
    """One stray word, or decimal commas, make a measurement text, and so a false category."""
    text = pd.Series(levels, dtype=str)
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    if len(levels) > 10 and numbers.notna().mean() > 0.8 and (numbers % 1 != 0).any():
        odd = text[numbers.isna()] if numbers.isna().any() else text
        raise ValueError(
            f"Column {name!r} looks like numbers but is text, with {listing(odd, 3)}. Convert it "
            f"with pandas.to_numeric, or write C({quoted(name)}) if it is a category."
        )
