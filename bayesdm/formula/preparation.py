"""From a formula and a table to the design and the rows that a model is fitted to."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from bayesdm.families.family import Family
from bayesdm.formula.columns import learn_predictor, require_columns, without_attrs
from bayesdm.formula.coverage import check_background, check_bias
from bayesdm.formula.design import Design
from bayesdm.formula.encoding import (
    encode_predictors,
    encode_response,
    with_inputs,
)
from bayesdm.formula.factors import with_moments
from bayesdm.formula.parsing import Formula, parse_formula
from bayesdm.formula.quadrature import with_quadrature
from bayesdm.formula.response import check_response, refuse_blank_zeros, response_classes
from bayesdm.formula.sources import TableSource
from bayesdm.formula.terms.bias import Bias
from bayesdm.formula.terms.features import Features
from bayesdm.formula.terms.grouped import Grouped
from bayesdm.formula.terms.linear import LinearTerm
from bayesdm.formula.terms.term import Term, merged_terms
from bayesdm.formula.terms.trees import Trees
from bayesdm.formula.usable_rows import usable_rows
from bayesdm.formula.variables import TrainingRows
from bayesdm.geo.coordinates import coordinate_columns
from bayesdm.records.meaning import with_meaning
from bayesdm.support.labels import listing
from bayesdm.support.nodata import without_nodata_codes

# An exposure of 5e21, which is beyond any survey.
_LARGEST_LOG = 50

# Chooses the family, given the formula and the rows that will be fitted.
type FamilyRule = Callable[[Formula, pd.DataFrame], Family]
type MainTerm = Trees | LinearTerm | Features
# Which of the trees' predictors a row may lack: none, those with gaps in training, or any.
type Gaps = Literal["none", "seen", "any"]


@dataclass(frozen=True)
class Training(TrainingRows):
    """The rows that a model is fitted to, with its terms."""

    design: Design
    # The labels of further rows, too incomplete to score, that a part of the model is fitted to.
    partial_rows: tuple[Hashable, ...] = ()

    def subset(self, kept: np.ndarray) -> "Training":
        """The rows at these positions, under the design of them all."""
        return Training(self.design, self.table.iloc[kept], self.rows[kept], self.y[kept])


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
    """Check a table against a formula, leave out rows that cannot count, and encode the rest.

    The formula's plain part becomes a term of the kind `main`. `size`, `weights` and `reserved`
    name columns with another role, which `.` must skip and which may not be missing.
    """
    others = [name for name in (size, weights, *reserved) if name]
    parsed = resolve_formula(formula, table, others)
    require_columns(table, [parsed.response, *others, *parsed.columns])
    table = with_meaning(table, parsed.response)
    bare = without_nodata_codes(without_attrs(table), _measurements(parsed, size, weights))
    # A term that reads a column for itself knows a category by its type.
    for name in parsed.categorical - set(parsed.predictors):
        bare[name] = bare[name].astype("category")
    terms = _terms(parsed, main)
    beside = {name for term in terms[1:] for name in (*term.predictors, *term.columns)}
    optional = [name for name in terms[0].predictors if gaps != "none" and name not in beside]
    blank_share = bare[parsed.response].isna().mean()
    bare, left_out = usable_rows(parsed, bare, optional, others, weights)
    attrs, table = table.attrs, bare.copy(deep=False)
    table.attrs = attrs
    if left_out:
        table.attrs["left_out"] = attrs.get("left_out", {}) | left_out
    if gaps == "seen":
        optional = [name for name in optional if bare[name].hasnans]
    family = family if isinstance(family, Family) else family(parsed, table)
    family = family.learn(bare[parsed.response])
    labels = table.attrs.get("labels", {})
    predictors = [
        learn_predictor(bare[name], name in parsed.categorical, labels.get(name, {}))
        for name in parsed.predictors
    ]
    design = Design(
        response=parsed.response,
        family=family,
        predictors=tuple(replace(p, may_be_missing=p.name in optional) for p in predictors),
        terms=with_moments(terms, TableSource(bare).numbers),
        classes=response_classes(table[parsed.response], family, parsed.presence),
        size=size,
        weights=weights,
        coordinates=coordinate_columns(table, exclude=parsed.response),
        crs=table.attrs.get("crs"),
        reserved=tuple(reserved),
    )
    _refuse_groups_with_own_levels(design)
    _refuse_averaged_classes(table, [*parsed.categorical, *design.group_columns])
    x, y = encode_predictors(design, bare), encode_response(design, bare)
    if family.is_intensity:
        design, table = with_quadrature(design, table, y)
    check_response(design, table, y)
    refuse_blank_zeros(design, y, blank_share)
    check_background(design, table, x, y)
    check_bias(design, table, x)
    design = replace(design, terms=tuple(term.learn(design, table, x) for term in design.terms))
    rows = with_inputs(design, x, TableSource(table))
    design = replace(design, terms=tuple(term.beside(design.terms, rows) for term in design.terms))
    training = Training(design, table, rows, y)
    _check_offset(training)
    return training


def _refuse_groups_with_own_levels(design: Design) -> None:
    """A group may vary about a trend in its own number, as in `year + (1|year)`."""
    categories = {p.name for p in design.predictors if p.levels is not None}
    alone = {product[0].column for product in design.formula.products if len(product) == 1}
    alone |= {name for t in design.terms_of(LinearTerm) if not t.is_main for name in t.predictors}
    for term in design.terms_of(Grouped):
        is_intercept = term.slope is None and not term.within
        if is_intercept and term.column in categories & alone:
            raise ValueError(
                f"{term.column!r} is the group and also a predictor with a level for each group, "
                f"which leaves {term} nothing to explain. Remove one of them, or for a trend, "
                "make it a column of numbers."
            )


def _refuse_averaged_classes(table: pd.DataFrame, names: Sequence[str]) -> None:
    for name in sorted(set(names) & set(table.attrs.get("averaged", ()))):
        if table[name].dtype.kind == "f" and (table[name] % 1 > 0).any():
            raise ValueError(
                f"The formula takes {name!r} for classes, but resampling has mixed its codes. Name "
                "the layer in open_layers' categorical=."
            )


def _check_offset(training: Training) -> None:
    if training.design.family.link.is_identity:
        if np.ptp(training.net_response) == 0:
            raise ValueError("The offset leaves nothing of the response to learn. Drop it.")
    elif (largest := training.offset.max()) > _LARGEST_LOG:
        raise ValueError(
            f"The offset reaches {largest:g}, but is added on the log scale. For an effort or an "
            "area, write offset(log(effort))."
        )


def _terms(formula: Formula, main: type[MainTerm]) -> tuple[Term, ...]:
    """The main term, and then the others. In a regression, linear(x) is just x."""
    # bias() without columns is the level of records beside a survey, which is added where needed.
    others = [term for term in formula.terms if term != Bias()]
    first = main.of(formula.products)
    if isinstance(first, LinearTerm):
        first = replace(first, has_intercept=formula.has_intercept)
    return merged_terms([first, *others])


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
    attrs = with_meaning(table, None).attrs
    skip = [*reserved, *attrs.get("coordinates", ()), *attrs.get("bookkeeping", ())]
    # A table of presences that was put together elsewhere has its coordinates under these names.
    if {"presence", "x", "y"} <= set(table.columns):
        skip += ["x", "y"]
    skip += [name for name, dtype in table.dtypes.items() if dtype.name == "geometry"]
    if unnamed := [name for name in table.columns if not isinstance(name, str)]:
        raise ValueError(f"Column names must be text, unlike {listing(unnamed)}. Rename them.")
    skip += [name for name in table if name.startswith("Unnamed: ")]  # pandas' row numbers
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
