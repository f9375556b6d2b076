"""A sum of trees."""

from dataclasses import dataclass

import numpy as np

from bayesdm.forest.evaluation import ForestEvaluator
from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.bare_columns import BareColumns
from bayesdm.formula.terms.term import Effect
from bayesdm.formula.variables import Draws


@dataclass(frozen=True)
class Trees(BareColumns):
    """Its predictors come first in the design, so a tree's features are positions in `Rows.x`."""

    kind = "trees"
    is_stepwise = True
    # The trees trade a constant with any intercept beside them.
    chain_summaries = ("forest_sd", "splits_per_tree", "intercept")

    def effect(self, fit: Draws) -> "ForestEffect":
        assert fit.forest is not None
        # A probability needs no more digits, whereas a continuous response may be far from 0.
        dtype = np.float32 if fit.design.family.link.is_bounded else np.float64
        is_share = fit.design.family.is_binary and fit.design.family.link.is_identity
        return ForestEffect(ForestEvaluator(fit.forest, dtype, is_share))


@dataclass(frozen=True)
class ForestEffect(Effect):
    """Gives (row, class, draw) for three or more classes."""

    evaluator: ForestEvaluator

    def __call__(self, rows: Rows) -> np.ndarray:
        return self.evaluator(rows.x)
