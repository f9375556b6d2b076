"""What the variables of a graph are given: their columns, their source, and their origin."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.formula.parsing import Formula
from bayesdm.formula.preparation import Training, resolve_formula
from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.grouped import Grouped
from bayesdm.geo.coordinates import coordinate_columns
from bayesdm.graph.columns import Columns
from bayesdm.graph.draws import Origin, checksum, rows_checksum
from bayesdm.graph.source import NewRowsOnly, TermSource
from bayesdm.models.chains import Plan
from bayesdm.models.planned import PlannedSpecification
from bayesdm.models.specification import FormulaSpecification
from bayesdm.records.meaning import QUADRATURE_COLUMNS
from bayesdm.samplers.backfit.cuts import Coded
from bayesdm.samplers.component import Draw


def origin_of(spec: FormulaSpecification, training: Training, *arrays: np.ndarray) -> Origin:
    """`arrays` are whatever else of the table the draws depend on."""
    design, formula = training.design, _right_side(_formula(spec, training.table))
    settings = {
        name: float(value) if isinstance(value, int) else value
        for name, value in spec.to_dict().items()
        if name != "formula"
    }
    labels = [[p.name, p.levels] for p in design.predictors]
    labels += [[term.label, term.levels] for term in design.terms_of(Grouped)]
    of_settings = checksum([settings, formula, labels], *arrays)
    of_response = checksum(design.classes, training.y, training.size, training.weights)
    return Origin(design, formula, rows_checksum(training.rows), of_settings, of_response)


def graph_columns(
    spec: FormulaSpecification, table: pd.DataFrame, live: Mapping[str, Any], **expected: str
) -> Columns:
    """The columns that the model reads. `live` has those that are tensors."""
    formula = _formula(spec, table)
    coordinates = coordinate_columns(table, formula.response)
    read = [*formula.columns, *coordinates, *spec.named_columns.values(), *QUADRATURE_COLUMNS]
    names = [name for name in dict.fromkeys(read) if name in table]
    tensors = {name: live[name] for name in names if name in live}
    return Columns.of(table[names], tensors, {"formula": _right_side(formula), **expected})


def term_source(
    spec: PlannedSpecification, plan: Plan, origin: Origin, capacity: int | None = None
) -> TermSource:
    def report(parameters: dict[str, np.ndarray]) -> xr.Dataset:
        return plan.posterior([[Draw(parameters, None)]])

    def code(rows: Rows) -> Coded:
        return spec.code_trees(replace(plan.training, rows=rows))

    return TermSource(
        origin,
        plan.training,
        plan.trees,
        plan.blocks,
        report,
        code,
        spec.asked_sampler,
        spec.sweeps,
        capacity,
    )


def training_if_any(spec: FormulaSpecification, table: pd.DataFrame) -> Training | NewRowsOnly:
    """The rows to sample, unless the table is one of new rows, with no response."""
    try:
        return spec.prepare(table)
    except ValueError as error:
        if not isinstance(table, pd.DataFrame) or table.empty or has_response(spec, table):
            raise
        return NewRowsOnly(str(error))


def has_response(spec: FormulaSpecification, table: pd.DataFrame) -> bool:
    """New rows often come with none, or with one value as a placeholder."""
    return spec.response in table and table[spec.response].nunique() > 1


def _formula(spec: FormulaSpecification, table: pd.DataFrame) -> Formula:
    """With `.` written out."""
    with_response = table.iloc[:1].assign(**{spec.response: 0})
    return resolve_formula(spec.formula, with_response, list(spec.named_columns.values()))


def _right_side(formula: Formula) -> str:
    """In a fixed order, which the order of a table's columns does not change."""
    return " + ".join(sorted(formula.addends)) or "1"
