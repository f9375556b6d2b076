"""Proving from a graph's structure that an expression is a scaled, indexed term plus the rest."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import Repeat
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from bayesdm.graph.dependence import depends_on

# Operations that only copy and rearrange the elements of their first input.
REARRANGEMENTS = (AdvancedSubtensor, Alloc, DimShuffle, Repeat, Reshape, Subtensor)


class NotRecognisedError(Exception):
    """The graph is not known to have the form that was asked for."""


class Affine(NamedTuple):
    """`scale * term[index] + offset`. The parts broadcast, and none depends on the term."""

    index: Any
    scale: Any
    offset: Any

    def times(self, factor: Any) -> "Affine":
        return Affine(self.index, self.scale * factor, self.offset * factor)

    def plus(self, addend: Any) -> "Affine":
        return self._replace(offset=self.offset + addend)

    def rearranged(self, node: Any) -> "Affine":
        whole, *arguments = node.inputs
        parts = (pt.broadcast_to(part, tuple(whole.shape)) for part in self)
        pattern = whole.type.shape
        return Affine(*(node.op(pt.specify_shape(part, pattern), *arguments) for part in parts))


class Reader:
    """Each method gives an `Affine` for a function of an expression, or raises."""

    def __init__(self, model: pm.Model, term: Any) -> None:
        self._model, self._term = model, term

    def uses_term(self, expression: Any) -> bool:
        return depends_on(self._model, expression, self._term)

    def identity(self, expression: Any) -> Affine:
        expression = self._unwrapped(expression)
        if expression is self._term:
            return Affine(pt.arange(expression.shape[0]), pt.ones(()), pt.zeros(()))
        position, inner, others = self._operands(expression)
        match _operation(expression):
            case ps.Add():
                return self.identity(inner).plus(pt.add(*others))
            case ps.Sub() if position == 0:
                return self.identity(inner).plus(-others[0])
            case ps.Sub():
                return self.identity(inner).times(-1).plus(others[0])
            case ps.Neg():
                return self.identity(inner).times(-1)
            case ps.Mul():
                return self.identity(inner).times(pt.mul(*others))
            case ps.TrueDiv() if position == 0:
                return self.identity(inner).times(1 / others[0].astype("float64"))
            case ps.Log():
                return self.log(inner)
        return self._through_rearrangement(expression, self.identity)

    def log(self, expression: Any) -> Affine:
        """Of the absolute value. PyMC itself gives no density where a mean is negative."""
        expression = self._unwrapped(expression)
        position, inner, others = self._operands(expression)
        match _operation(expression):
            case ps.Exp():
                return self.identity(inner)
            case ps.Neg():
                return self.log(inner)
            case ps.Mul():
                return self.log(inner).plus(log_size(pt.mul(*others)))
            case ps.TrueDiv() if position == 0:
                return self.log(inner).plus(-log_size(others[0]))
            case ps.TrueDiv():
                return self.log(inner).times(-1).plus(log_size(others[0]))
            case ps.Reciprocal():
                return self.log(inner).times(-1)
        return self._through_rearrangement(expression, self.log)

    def probability(self, expression: Any) -> tuple[str, Affine]:
        """The name of the link too."""
        curve, slope, constant = self._less_constants(expression)
        inner = self._operands(curve)[1]
        match _operation(curve), slope, constant:
            case (ps.Sigmoid(), 1, 0) | (ps.Sigmoid(), -1, 1):
                return "logit", self.identity(inner).times(slope)
            case (ps.TrueDiv() | ps.Reciprocal(), 1, 0) if self._is_one_over(curve):
                odds, slope, constant = self._less_constants(inner)
                if (slope, constant) == (1, 1) and isinstance(_operation(odds), ps.Exp):
                    return "logit", self.log(odds).times(-1)
            case ps.Erfc(), 0.5, 0:
                return "probit", self.identity(inner).times(-math.sqrt(2))
            case ps.Erf(), 0.5, 0.5:
                return "probit", self.identity(inner).times(math.sqrt(2))
            case (ps.Exp(), -1, 1) | (ps.Expm1(), -1, 0):
                return "cloglog", self.log(inner)
            case operation, 1, 0 if isinstance(operation, REARRANGEMENTS):
                link, eta = self.probability(curve.owner.inputs[0])
                return link, self._through_rearrangement(curve, lambda _: eta)
        raise NotRecognisedError

    def _through_rearrangement(self, expression: Any, read: Callable[[Any], Affine]) -> Affine:
        node = expression.owner
        if self._operands(expression)[0] != 0 or not isinstance(node.op, REARRANGEMENTS):
            raise NotRecognisedError
        return read(node.inputs[0]).rearranged(node)

    def _operands(self, expression: Any) -> tuple[int, Any, list[Any]]:
        """The position of the only input that uses the term, that input, and the others."""
        is_end = expression is self._term or not self.uses_term(expression)
        inputs = [] if is_end else list(expression.owner.inputs)
        using = [position for position, each in enumerate(inputs) if self.uses_term(each)]
        if len(using) != 1:
            raise NotRecognisedError
        return using[0], inputs.pop(using[0]), inputs

    def _less_constants(self, expression: Any) -> tuple[Any, float, float]:
        """u, a and b, where the expression is a * u + b and those are plain numbers."""
        expression = self._unwrapped(expression)
        operation = _operation(expression)
        if not isinstance(operation, ps.Add | ps.Sub | ps.Neg | ps.Mul | ps.TrueDiv):
            return expression, 1, 0
        position, inner, others = self._operands(expression)
        if isinstance(operation, ps.TrueDiv) and position == 1:
            return expression, 1, 0
        curve, slope, constant = self._less_constants(inner)
        numbers = [_number(other) for other in others]

        def at(value: float) -> float:
            return float(operation.impl(*numbers[:position], value, *numbers[position:]))

        return curve, at(slope + constant) - at(constant), at(constant)

    def _is_one_over(self, quotient: Any) -> bool:
        return all(_number(numerator) == 1 for numerator in self._operands(quotient)[2])

    def _unwrapped(self, expression: Any) -> Any:
        """What is behind any names and annotations, such as a `pm.Deterministic`."""
        while expression is not self._term:
            operation = _operation(expression)
            is_widening = isinstance(operation, ps.Cast) and expression.dtype == "float64"
            if not (
                is_widening or isinstance(operation, ps.Identity | TypeCastingOp | SpecifyShape)
            ):
                break
            expression = expression.owner.inputs[0]
        return expression


def log_size(factor: Any) -> Any:
    return pt.log(pt.abs(factor.astype("float64")))


def _operation(variable: Any) -> Any:
    op = variable.owner and variable.owner.op
    return getattr(op, "scalar_op", op) if isinstance(op, pt.elemwise.Elemwise) else op


def _number(expression: Any) -> float:
    is_literal = all(isinstance(leaf, Constant) for leaf in graph_inputs([expression]))
    if not (is_literal and all(expression.type.broadcastable)):
        raise NotRecognisedError
    return float(expression.eval(mode="FAST_COMPILE").item())
