"""The step methods of a term."""

from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods import BlockedStep
from pymc.step_methods.compound import StepMethodState
from pytensor.graph.traversal import ancestors

from bayesdm.forest.format import Forest
from bayesdm.graph.calls import is_call
from bayesdm.graph.dependence import Point, dependants
from bayesdm.graph.draws import rows_checksum
from bayesdm.graph.evaluation import rows_of, term_values
from bayesdm.graph.source import NewRowsOnly, TermSource
from bayesdm.graph.variable import source_of
from bayesdm.numeric.blocks import Block
from bayesdm.samplers.backfit.chain import TreeChain
from bayesdm.samplers.backfit.snapshots import to_forest
from bayesdm.samplers.component import ComponentChain, TreeInputs
from bayesdm.support.labels import listing


class TermInModel:
    """How a term stands in a model at the start of sampling: its rows, and what depends on it."""

    def __init__(self, model: pm.Model, draw: Any) -> None:
        source = source_of(draw)
        if isinstance(source, NewRowsOnly):
            raise source.refusal()
        assert isinstance(source, TermSource)
        self.source, self.draw = source, draw
        self.variables = [
            model.rvs_to_values[rv] for rv in model.free_RVs if source_of(rv) is source
        ]
        everything = ancestors([*model.basic_RVs, *model.potentials])
        calls = [v for v in everything if is_call(v, term_values) and v.owner.inputs[0] is draw]
        if not calls or not (users := dependants(model, calls[0])):
            raise ValueError(
                f"Nothing in the model depends on {draw.name!r}. For its prior, use "
                "pm.sample_prior_predictive."
            )
        self.values, self.users = calls[0], users
        self._refuse_other_uses(model)
        fixed, live = (each.eval(mode="FAST_COMPILE") for each in self.values.owner.inputs[1:3])
        self.rows = rows_of(source.origin, fixed, live)
        self.trees: Any = self._trees_at_rows()

    def _refuse_other_uses(self, model: pm.Model) -> None:
        own = [model.values_to_rvs[value] for value in self.variables]
        uses = {user for rv in own for user in dependants(model, rv, [self.values])} - set(own)
        if uses or len(own) < 2:
            raise ValueError(
                f"The parts of a term are drawn together, so a model can use only their sum. "
                f"Change {listing(sorted(use.name for use in uses)) or 'no part with pm.do'}, or "
                "give each part a term of its own."
            )

    def _trees_at_rows(self) -> TreeInputs | None:
        source, rows = self.source, self.rows
        if rows_checksum(rows) == source.origin.rows:
            return source.trees
        if source.blocks or source.trees is None or not source.origin.design.usable(rows).all():
            raise ValueError(
                f"The rows of {self.draw.name!r} have been changed by pm.set_data. To sample at "
                "these rows, make the model again from them."
            )
        return source.trees._replace(coded=source.code(rows))


class TermStep(BlockedStep):
    """Runs a term's own chain for `sweeps` sweeps in each iteration, given all other variables.

    The chain samples `scale * term[index]` of its conditional, which also keeps its likelihood up
    to date. The step's one statistic, named after both the term and the step, counts the sweeps.
    """

    default_tune_steps = 200
    _state_class = StepMethodState

    def __init__(
        self, vars: Any, term: TermInModel, conditional: Any, sweeps: int, model: Any = None
    ) -> None:
        self.vars, self.rng, self.tune = vars, np.random.default_rng(), True
        self._source, self._conditional, self._sweeps = term.source, conditional, sweeps
        self._statistic = f"{term.draw.name.removesuffix('_draw')}_{self.name}"
        self.stats_dtypes = [{self._statistic: np.int64}]
        self.stats_dtypes_shapes: dict[str, Any] = {self._statistic: (np.int64, [])}
        index, scale = conditional.index, conditional.scale
        self._trees = term.trees and _indexed_and_scaled(term.trees, index, scale)
        self._blocks = [_with_basis_at(block, index, scale) for block in term.source.blocks]
        self._offset = 0.0 if term.rows.offset is None else scale * term.rows.offset[index]
        self._chain: ComponentChain | None = None

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        # Made at the first step: PyMC sets up every chain at once, even those that must wait.
        self._chain, self._warmup, self._steps_left = None, tune, tune + draws

    def step(self, point: Point) -> tuple[Point, list[dict[str, Any]]]:
        chain, self._chain = self._chain or self._start_chain(), None
        offset = self._conditional.update(self._likelihood, point)
        chain.run(self._sweeps, offset + self._offset)
        if not np.isfinite(chain.eta).all():
            raise FloatingPointError(
                "A term's values are no longer finite. Check that the likelihood is finite where "
                "the model starts, and that the data bound the term on both sides."
            )
        parameters, trees = chain.draw()
        if "forest_sd" in parameters:
            parameters["forest_sd"] = parameters["forest_sd"] / abs(self._conditional.scale)
        draw = self._source.draw_of(None if trees is None else self._forest(trees), parameters)
        self._steps_left -= 1
        self._chain = chain if self._steps_left else None
        packed, companion = (variable.name for variable in self.vars)
        moved = {packed: self._source.packed(draw), companion: np.array(draw.companion[1])}
        return point | moved, [{self._statistic: self._sweeps}]

    def _start_chain(self) -> ComponentChain:
        self._likelihood = self._conditional.likelihood()
        shared = self._likelihood, self.rng, self._warmup
        return ComponentChain(self._trees, self._blocks, None, *shared, self._tree_chain)

    def _tree_chain(self, *arguments: Any) -> Any:
        return TreeChain(*arguments)

    def _forest(self, trees: Any) -> Forest:
        assert self._trees is not None
        forest = to_forest([trees], self._trees.coded)
        return forest._replace(value=forest.value / self._conditional.scale)


class Backfit(TermStep):
    """For a likelihood of one of our families."""

    name = "backfit"


class MetropolisBackfit(TermStep):
    """For any other likelihood with a gradient."""

    name = "metropolis_backfit"


def _indexed_and_scaled(trees: TreeInputs, index: np.ndarray, scale: float) -> TreeInputs:
    coded, prior = trees
    scaled = replace(prior, center=scale * prior.center, leaf_sd=abs(scale) * prior.leaf_sd)
    return TreeInputs(coded.of_rows(index), scaled)


def _with_basis_at(block: Block, index: np.ndarray, scale: float) -> Block:
    return replace(block, basis=scale * block.basis[index])
