"""Adding a term to the enclosing PyMC model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from bayesdm.families import parameter_names

# Importing step_choice registers the steps with PyMC, and the check for lost draws with PyTensor.
from bayesdm.graph import evaluation, step_choice  # noqa: F401
from bayesdm.graph.calls import Call
from bayesdm.graph.columns import Columns
from bayesdm.graph.packing import as_array
from bayesdm.graph.response import ROWS
from bayesdm.graph.source import NewRowsOnly, TermSource
from bayesdm.graph.variable import AnyLength, Companion, DrawSource, PackedDraw
from bayesdm.posterior.contents import RESPONSE


def draw_name(term: str | None) -> str:
    """Of the packed draws of a term, or for None, of a built model."""
    return f"{term or 'model'}_draw"


def add_draw(term: str | None, source: DrawSource, start: np.ndarray) -> Any:
    return PackedDraw(draw_name(term), AnyLength()(start), source)


def add_term(
    term: str | None, source: TermSource | NewRowsOnly, columns: Columns
) -> tuple[Any, Any]:
    """Add the variables of a term, or of a built model. Returns its packed draw and its values."""
    if isinstance(source, NewRowsOnly):
        draw = add_draw(term, source, np.zeros(1, np.int64))
        return draw, at_rows(evaluation.term_values, draw, columns)
    prefix = f"{term}_" if term else ""
    draw = add_draw(term, source, source.packed(source.start))
    companion_name, _ = source.start.companion
    companion = Companion(prefix + companion_name, Call(evaluation.companion, ndim=0)(draw), source)
    for name, array in source.template.data_vars.items():
        if name != companion_name:
            value = Call(evaluation.parameter, ndim=array.ndim)(draw, as_array(str(name).encode()))
            pm.Deterministic(f"{prefix}{name}", value, dims=add_dimensions(array, prefix))
    return draw, at_rows(evaluation.term_values, draw, columns, companion)


def at_rows(function: Any, draw: Any, columns: Columns, *more: Any, ndim: int = 1) -> Any:
    """A function of `evaluation`, at the model's present rows."""
    values = Call(function, ndim=ndim)(draw, columns.fixed, columns.live, *more)
    rows = columns.live.type.shape[0] or columns.live.shape[0]
    return pt.specify_shape(values, (rows, *[None] * (ndim - 1)))


def add_row_values(name: str, values: Any, columns: Columns, dims: Any) -> Any:
    """A deterministic that PyMC computes afresh, and does not take from a trace of other rows."""
    checksum = pm.Data(f"{name}_rows", np.int32(columns.fixed[0] >> 32))
    return pm.Deterministic(name, values + 0 * checksum, dims=dims)


def add_dimensions(array: xr.DataArray, prefix: str = "") -> list[str]:
    """Give the model any of the array's dimensions that it lacks. Returns their names."""
    model = pm.modelcontext(None)
    for dim in array.dims:
        if f"{prefix}{dim}" not in model.dim_lengths:
            model.add_coord(f"{prefix}{dim}", array[dim].to_numpy())
    return [f"{prefix}{dim}" for dim in array.dims]


def add_any_response(draw: Any, columns: Columns) -> None:
    """For new rows: a response in whichever family the trace has, with its parameters."""
    each = [
        pm.HalfNormal(name, AnyLength()(np.ones(1)) if is_vector else 1).ravel()
        for name, is_vector in parameter_names().items()
    ]
    parameters = pt.concatenate([pt.stack([values.size for values in each]), *each])

    def simulate(draw: Any, parameters: Any, size: Any) -> Any:
        seed = pm.Uniform.dist(0, 2.0**53)
        return at_rows(evaluation.simulated_response, draw, columns, parameters, seed)

    def no_density(value: Any, draw: Any, parameters: Any) -> Any:
        return np.nan * value

    options = {"signature": "(a),(b)->(n)", "dist": simulate, "logp": no_density}
    unknown = np.full(columns.live.type.shape[0], -1.0)
    pm.CustomDist(RESPONSE, draw, parameters, **options, observed=unknown, dims=ROWS)
