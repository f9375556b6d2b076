"""A specification as a whole PyMC model, and its fit from the trace."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bayesdm.formula.preparation import Training
from bayesdm.graph import evaluation
from bayesdm.graph.columns import Columns
from bayesdm.graph.draws import Origin
from bayesdm.graph.response import ROWS, add_parameters, add_response
from bayesdm.graph.sampling import GRAPH_LOCK
from bayesdm.graph.terms import add_any_response, add_row_values, add_term, at_rows, draw_name
from bayesdm.graph.traces import Sampled, without_variables
from bayesdm.models.graph.inputs import (
    graph_columns,
    origin_of,
    term_source,
    training_if_any,
)
from bayesdm.models.planned import PlannedSpecification
from bayesdm.models.specification import FormulaSpecification
from bayesdm.posterior.contents import RESPONSE
from bayesdm.support.labels import listing

FOREST = "forest"


def built_columns(spec: FormulaSpecification, training: Training) -> Columns:
    """The columns of a model with a likelihood, which only a draw of that family suits."""
    response = evaluation.response_kind(training.design)
    return graph_columns(spec, training.table, {}, response=response)


def new_model(rows: int) -> pm.Model:
    model = pm.Model(model=None)
    model.add_coord(ROWS, length=rows)
    return model


def build(
    spec: FormulaSpecification,
    table: pd.DataFrame,
    build_from: Callable[[Training], pm.Model],
    has_forest: bool = False,
) -> pm.Model:
    """`build_from` the table's training rows, or without a response, a model that only predicts."""
    training = training_if_any(spec, table)
    with GRAPH_LOCK:
        if isinstance(training, Training):
            return build_from(training)
        columns = graph_columns(spec, table, {})
        with new_model(len(table)) as model:
            draw, _ = add_term(None, training, columns)
            add_any_response(draw, columns)
            if has_forest:
                _add_forest(draw, columns)
        return model


def build_with_own_step(
    spec: PlannedSpecification,
    training: Training,
    capacity: int | None = None,
    observe: Callable[[Training, Any, Any], None] = add_response,
) -> pm.Model:
    """The model whose linear predictor is one term. NUTS samples only the family's parameters."""
    plan = spec.plan_in_graph(training).piloted_alone(spec.sweeps)
    origin = origin_of(spec, plan.training)
    columns = built_columns(spec, training)
    with new_model(len(training.y)) as model:
        draw, eta = add_term(None, term_source(spec, plan, origin, capacity), columns)
        if plan.trees and len(training.design.terms) == 1:
            eta = add_row_values(FOREST, eta, columns, ROWS)
        elif plan.trees:
            _add_forest(draw, columns)
        observe(training, eta, add_parameters(plan.likelihood().priors))
    return model


def fit_of_model(spec: PlannedSpecification, trace: xr.DataTree, training: Training) -> xr.DataTree:
    """The fit of a model that `build` made."""
    sampled, groups = whole_trace(trace, training, origin_of(spec, training), FOREST)
    plan = spec.plan_in_graph(training).with_terms(sampled.origin.design.terms)
    own = sampled.posterior(term_source(spec, plan, sampled.origin).template)
    if plan.trees and "intercept" in groups["posterior"] and "intercept" not in own:
        raise ValueError("A fit keeps the name 'intercept' for linear terms. Rename yours.")
    groups["posterior"] = groups["posterior"].assign(own)
    return plan.complete(xr.DataTree.from_dict(groups), sampled.forest)


def whole_trace(
    trace: xr.DataTree, training: Training, origin: Origin, row_variable: str
) -> tuple[Sampled, dict[str, xr.Dataset]]:
    """The draws of a built model, and the trace's groups less all that those can give back."""
    sampled = Sampled.read(trace, None)
    sampled.require_origin(origin)
    if lacking := [n for n in training.design.family.parameters if n not in trace["posterior"]]:
        raise ValueError(f"The trace lacks {listing(lacking)}. Sample again, and keep it.")
    observed = trace.children.get("observed_data")
    if observed is not None and not np.array_equal(observed[RESPONSE], training.y):
        raise ValueError("The trace observed another response. Build the model from that table.")
    return sampled, without_variables(
        trace, [draw_name(None), row_variable, f"{row_variable}_rows"]
    )


def _add_forest(draw: Any, columns: Columns) -> None:
    add_row_values(FOREST, at_rows(evaluation.tree_values, draw, columns), columns, ROWS)
