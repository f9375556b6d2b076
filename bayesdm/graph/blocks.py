"""Blocks as ordinary PyMC variables, for NUTS, with the way to other rows beside them."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.gradient import disconnected_type
from pytensor.graph import Apply, Op, node_rewriter
from pytensor.graph.traversal import ancestors
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.rewriting.basic import register_canonicalize, register_useless
from scipy import sparse

from bayesdm.graph.calls import Call, is_call
from bayesdm.graph.columns import Columns
from bayesdm.graph.draws import Origin, TermDraw
from bayesdm.graph.evaluation import term_values
from bayesdm.graph.packing import as_array
from bayesdm.graph.response import add_parameter
from bayesdm.graph.terms import add_dimensions, at_rows, draw_name
from bayesdm.graph.variable import AnyLength
from bayesdm.numeric.blocks import Block

_NOT_A_TRACE = (
    "These draws lack model_draw, which says what table they belong to. For a fit, use "
    "bayesdm.predict_draws or bayesdm.posterior_predictive."
)


def is_plain(block: Block) -> bool:
    """Whether its coefficients are independent normals, which the posterior holds as they are."""
    return type(block) is Block and np.isinf(block.degrees).all() and not block.is_positive


class _InConditionalSds(Transform):
    """Non-centred where the data say little of a coefficient, and centred where they say much."""

    name, ndim_supp = "scaled", 0

    def __init__(self, information: np.ndarray) -> None:
        self.information = information

    def _sd(self, *inputs: Any) -> Any:
        prior_sd = inputs[-1]
        return prior_sd / pt.sqrt(1 + self.information * prior_sd**2)

    def forward(self, value: Any, *inputs: Any) -> Any:
        return value / self._sd(*inputs)

    def backward(self, value: Any, *inputs: Any) -> Any:
        return AnyLength()(value * self._sd(*inputs))

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.log(self._sd(*inputs))


def add_block(block: Block, curvature: np.ndarray) -> tuple[Any, dict[str, Any]]:
    """Add a plain block. Returns its value at each row, and its variables by name.

    `curvature` is a guess at each row's, which only tunes the coordinates that NUTS moves in.
    """
    variables = {name: add_parameter(name, block.sd_prior) for name in block.hyperparameters}
    sd = next(iter(variables.values()), AnyLength()(np.full(block.size, block.sd, float)))
    mean = AnyLength()(np.full(block.size, block.mean, float))
    coefficients = variables[block.name] = pm.Normal(
        block.name,
        mean,
        sd,
        shape=mean.shape,
        dims=add_dimensions(block.reported(np.zeros((1, 1, block.size)))[block.name][0, 0]),
        default_transform=_InConditionalSds(curvature @ block.basis**2),
    )
    if not sparse.issparse(block.basis):
        return pt.dot(block.basis, coefficients), variables
    basis = sparse.coo_array(block.basis)
    if np.array_equal(basis.row, np.arange(basis.shape[0])):
        return basis.data * coefficients[basis.col], variables
    return pt.zeros(basis.shape[0])[basis.row].inc(basis.data * coefficients[basis.col]), variables


def at_any_rows(fitted: Any, variables: Mapping[str, Any], origin: Origin, columns: Columns) -> Any:
    """The linear predictor: `fitted` from the model's own variables, or else from a trace's draws.

    A trace may come from a model of other rows, whose groups, levels and bases differ.
    """
    heading = as_array(origin.compressed), as_array(json.dumps(list(variables)).encode())
    draw = Call(_packed, "int64")(*heading, *variables.values())
    return _FittedOrPredicted()(
        fitted, at_rows(term_values, pm.Deterministic(draw_name(None), draw), columns)
    )


def _packed(origin: np.ndarray, names: np.ndarray, *values: np.ndarray) -> np.ndarray:
    parameters = dict(zip(json.loads(names.tobytes()), values, strict=True))
    return TermDraw(Origin.read(origin.tobytes()), None, parameters).packed()


class _FittedOrPredicted(Op):
    """Two ways to one value. Only the first has a gradient, and only the second suits any trace."""

    __props__ = ()

    def make_node(self, fitted: Any, predicted: Any) -> Apply:
        return Apply(self, [fitted, predicted], [predicted.type()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = inputs[1].copy()

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0], disconnected_type()]


@register_useless
@register_canonicalize
@node_rewriter([_FittedOrPredicted])
def _choose_one_way(graph: Any, node: Apply) -> list[Any]:
    fitted, predicted = node.inputs
    own_draw = next((each for each in ancestors([predicted]) if is_call(each, _packed)), None)
    if own_draw is None:
        return [predicted]
    # The intercept is computed, unless it was read from a trace that lacks the packed draw.
    if any(each.owner is None and each.name == "intercept" for each in own_draw.owner.inputs):
        fitted = CheckAndRaise(ValueError, _NOT_A_TRACE)(fitted, np.False_)
    return [pt.specify_shape(fitted, predicted.type.shape)]
