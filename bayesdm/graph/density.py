"""The log density of everything that depends on a term, read off any PyMC graph."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.ops import TypeCastingOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.gradient import DisconnectedInputError, NullTypeGradError
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape

from bayesdm.families.family import Family
from bayesdm.families.links import Identity
from bayesdm.graph.affine import NotRecognisedError
from bayesdm.graph.calls import is_call
from bayesdm.graph.dependence import AtPoint, Point, sources, varies
from bayesdm.graph.evaluation import term_values
from bayesdm.samplers.likelihood import Likelihood

_OFFSET = "offset"
_DIFFERENCE_STEP = 1e-3


class Density:
    """`total` is a function of `values`, the term plus any addend at each row, and of `inputs`.

    The inputs stand for the parts of the graph that hold still while the term moves. `at`
    computes them once in each iteration, and not at each of the many trials of the term.
    """

    def __init__(
        self, model: pm.Model, draw: Any, users: list[Any], start: Point, compile_kwargs: Any
    ) -> None:
        total, packed = model.logp(vars=users), model.rvs_to_values[draw]
        self.values = pt.vector("term_values", dtype="float64")
        calls = [each for each in ancestors([total]) if is_call(each, term_values)]
        own = {call: self.values for call in calls if call.owner.inputs[0] is packed}
        total, offset = _taking_in_addends(graph_replace(total, own), self.values)
        still = _largest_parts_without(total, self.values)
        self.inputs = [part.type(name=f"given_{i}") for i, part in enumerate(still)]
        given = dict(zip(self.inputs, still, strict=True)) | {_OFFSET: offset}
        self._given = AtPoint(model, given, start, compile_kwargs)
        total = graph_replace(total, dict(zip(still, self.inputs, strict=True)))
        data = [leaf for leaf in graph_inputs([total]) if isinstance(leaf, SharedVariable)]
        self.total = graph_replace(total, {d: d.type.make_constant(d.get_value()) for d in data})

    def at(self, point: Point) -> tuple[list[np.ndarray], np.ndarray]:
        """The values of the inputs, and what the model adds to the term."""
        given = self._given(point)
        return [np.array(given[each]) for each in self.inputs], given[_OFFSET]


def _taking_in_addends(total: Any, values: Any) -> tuple[Any, Any]:
    """The total with `values` in place of the largest sum that all its uses pass through.

    Also what that sum adds. Proposals are fitted to the sum, which wanders less than its parts.
    """
    whole, offset = values, pt.zeros(())
    nodes = {variable.owner for variable in sources([total]) if variable.owner}
    nodes = {node for node in nodes if not isinstance(node.op, Shape | Shape_i)}
    while len(uses := [(n, i) for n in nodes for i, v in enumerate(n.inputs) if v is whole]) == 1:
        [(node, position)] = uses
        others = [*node.inputs[:position], *node.inputs[position + 1 :]]
        is_sum = isinstance(getattr(node.op, "scalar_op", None), ps.Add)
        if is_sum and values not in ancestors(others):
            offset = pt.add(offset, *others)
        elif not isinstance(node.op, TypeCastingOp | SpecifyShape):
            break
        whole = node.outputs[0]
    stand_in = pt.specify_shape(values, whole.type.shape)
    return total if whole is values else graph_replace(total, {whole: stand_in}), offset


def _largest_parts_without(total: Any, values: Any) -> list[Any]:
    """Those that other variables of the model can change."""
    parts, seen, queue = [], {values}, [total]
    while queue:
        if (variable := queue.pop()) in seen:
            continue
        seen.add(variable)
        is_free = values not in ancestors([variable])
        if variable.owner and not (is_free and getattr(variable, "dtype", "") == "float64"):
            queue += variable.owner.inputs
        elif varies(variable):
            parts.append(variable)
        elif variable.owner:
            queue += variable.owner.inputs
    return parts


class Differentiable:
    """A term's conditional, as a `Likelihood` of its own rows. Raises if it has no gradient."""

    scale = 1.0

    def __init__(self, density: Density, rows: int, spread: float, compile_kwargs: Any) -> None:
        try:
            slope = pt.grad(density.total, density.values)
        except (DisconnectedInputError, NotImplementedError, NullTypeGradError):
            raise NotRecognisedError from None
        arguments = [density.values, *density.inputs]
        options = {"on_unused_input": "ignore", "trust_input": True, **(compile_kwargs or {})}
        self._total = pm.compile(arguments, density.total, **options)
        self._slope = pm.compile(arguments, slope, **options)
        self._density = density
        self._step, self.index = _DIFFERENCE_STEP * spread, np.arange(rows)
        self._present: list[np.ndarray] = []

    def likelihood(self) -> Likelihood:
        return Likelihood(_OfGraph(Identity(), self), np.zeros(len(self.index)))

    def update(self, likelihood: Likelihood, point: Point) -> np.ndarray:
        """Bring the likelihood up to date with the other variables. Returns the offset."""
        self._present, offset = self._density.at(point)
        return offset + np.zeros(len(self.index))

    def log_density(self, values: np.ndarray) -> float:
        return float(self._total(np.ascontiguousarray(values, float), *self._present))

    def derivatives(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = np.ascontiguousarray(values, float)
        slope, further = (self._slope(at, *self._present) for at in (values, values + self._step))
        # They only shape proposals, so it does no harm to leave out what cannot be computed.
        slope, curvature = np.nan_to_num(
            [slope, (slope - further) / self._step], posinf=0, neginf=0
        )
        return slope, np.maximum(curvature, 0)


@dataclass(frozen=True)
class _OfGraph(Family):
    """Its log density is one total, since rows need not be independent."""

    graph: Differentiable

    name, links = "graph", ("identity",)

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        raise NotImplementedError

    def log_density(self, eta: np.ndarray, *unused: Any, **also_unused: Any) -> np.ndarray:
        return np.array([self.graph.log_density(eta)])

    def derivatives(self, eta: np.ndarray, *unused: Any, **also_unused: Any) -> Any:
        return self.graph.derivatives(eta)
