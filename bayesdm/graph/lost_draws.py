"""Refusing to predict from a trace that has lost a term's draws.

PyMC quietly draws from the prior whatever a trace lacks. A function that it compiles for prior
draws has no inputs, so one with inputs that also draws a term mixes a trace with the term's prior.
A trace with no free variables gives no inputs either, so once a term has been sampled, its values
are drawn from the prior only for those who ask for the packed draw too.
"""

from weakref import WeakSet

import numpy as np
from pytensor.compile import SharedVariable, optdb
from pytensor.graph import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter
from pytensor.raise_op import CheckAndRaise

from bayesdm.graph.calls import is_call
from bayesdm.graph.evaluation import term_values
from bayesdm.graph.source import TermSource
from bayesdm.graph.variable import DrawRV

# The terms that `pm.sample` has given a step.
SAMPLED: WeakSet[TermSource] = WeakSet()


class _RefuseLostDraws(GraphRewriter):
    def apply(self, graph: FunctionGraph) -> None:
        reads_trace = not all(isinstance(each, SharedVariable) for each in graph.inputs)
        gives_values = any(is_call(each, term_values) for each in graph.variables)
        for node in graph.toposort():
            if not (isinstance(node.op, DrawRV) and isinstance(node.op.source, TermSource)):
                continue
            draw = node.default_output()
            may_be_lost = reads_trace or (gives_values and node.op.source in SAMPLED)
            # A user who asks for the packed draw itself means it to be drawn.
            if may_be_lost and draw not in graph.outputs:
                refusal = CheckAndRaise(ValueError, _message(str(draw.name)))
                graph.replace(draw, refusal(node.inputs[-1], np.False_))


def _message(name: str) -> str:
    return (
        f"The trace lacks {name}, so PyMC would draw the term from its prior. Pass the whole "
        f"trace, and keep {name} in any var_names of pm.sample. For a fit, use "
        "bayesdm.posterior_predictive(fit) or bayesdm.predict_draws(fit, new). If you do want "
        f"the prior, ask for {name} too."
    )


optdb.register("bayesdm_lost_draws", _RefuseLostDraws(), "fast_run", "fast_compile", position=0.05)
