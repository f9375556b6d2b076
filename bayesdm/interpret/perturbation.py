"""Predictions after some predictors change, from only the terms and splits that they can affect."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayesdm.forest.evaluation import ForestEvaluator
from bayesdm.forest.format import LEAF, Forest
from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.trees import ForestEffect, Trees
from bayesdm.interpret.splits import ancestors
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.linear_predictor import LinearPredictor

# The affected splits are evaluated twice, before and after, so they must be under half.
MOST_AFFECTED = 0.45
# Preparing a part of a forest takes as long as predicting about this many rows saves.
_FEWEST_ROWS_TO_DIVIDE = 8192


@dataclass(frozen=True)
class DividedForest:
    """A forest as the sum of a part that changes with some predictors, and one that does not."""

    fit: Fit
    forest: Forest
    label: str  # of the term
    # (node,): whether it splits on one of those predictors, or lies below or above such a split.
    reads: np.ndarray
    is_below: np.ndarray
    is_above: np.ndarray

    @classmethod
    def of(cls, fit: Fit, positions: Collection[int]) -> Self | None:
        """None if the fit has no sum of trees of its own."""
        forest = fit.forest
        if forest is None or forest.root.shape[1] == 1 or forest.surrogate_count.any():
            return None
        reads = np.isin(forest.feature, list(positions))
        is_below, is_above = np.zeros((2, len(reads)), bool)
        for splits, above in ancestors(forest):
            is_below[splits[reads[above]]] = True
            is_above[above[reads[splits]]] = True
        parents = np.flatnonzero(reads | is_below)
        is_below[parents + forest.left[parents]] = is_below[parents + forest.right[parents]] = True
        return cls(fit, forest, fit.design.terms_of(Trees)[0].label, reads, is_below, is_above)

    @cached_property
    def _varying_splits(self) -> np.ndarray:
        return (self.reads | self.is_below | self.is_above) & (self.forest.feature != LEAF)

    @property
    def varying_share(self) -> float:
        return self._varying_splits.sum() / max(np.count_nonzero(self.forest.feature != LEAF), 1)

    def with_varying_part(self, predictor: LinearPredictor) -> LinearPredictor:
        value = np.where(self._is_steady[:, None], 0, self.forest.value - self._typical_value)
        return self._with_part(predictor, self._varying_splits, value)

    def with_steady_part(self, predictor: LinearPredictor) -> LinearPredictor:
        value = np.where(self._is_steady[:, None], self.forest.value, self._typical_value)
        return self._with_part(predictor, self._is_steady, value)

    @property
    def _is_steady(self) -> np.ndarray:
        return ~(self.reads | self.is_below)

    @property
    def _typical_value(self) -> np.ndarray:
        """The last leaf of each node's tree. It keeps steps small if a response is far from 0."""
        sizes = self.forest.sizes.ravel()
        return self.forest.value[sizes.cumsum() - 1].repeat(sizes, axis=0)

    def _with_part(
        self, predictor: LinearPredictor, splits: np.ndarray, value: np.ndarray
    ) -> LinearPredictor:
        """Nodes that no longer split stay in place, as leaves that may be out of reach."""
        feature = np.where(splits, self.forest.feature, LEAF)
        part = self.forest._replace(feature=feature, value=value)
        dtype = np.float32 if self.fit.link.is_bounded else np.float64
        effect = ForestEffect(ForestEvaluator(part, dtype))
        return replace(predictor, effects={**predictor.effects, self.label: effect})


@dataclass(frozen=True)
class Perturber:
    """The linear predictor, and for some predictors the much smaller part of it that reads them."""

    predictor: LinearPredictor
    affected: Mapping[int, LinearPredictor]

    @classmethod
    def of(cls, fit: Fit, positions: Iterable[int], rows: float = np.inf) -> Self:
        """`rows` is how many will be predicted for each predictor, if that is known."""
        parts = {position: _affected_part(fit, position, rows) for position in positions}
        return cls(fit.linear_predictor, {k: part for k, part in parts.items() if part is not None})

    def __call__(
        self, rows: Rows, eta: np.ndarray, position: int, values: Iterable[float | np.ndarray]
    ) -> Iterator[tuple[Rows, np.ndarray]]:
        """What `rows` and `eta`, their linear predictor, become at each of a predictor's values."""
        changed = (rows.with_predictor(position, value) for value in values)
        if position not in self.affected:
            yield from ((new, self.predictor(new)) for new in changed)
            return
        part = self.affected[position]
        before = part(rows)
        for new in changed:
            # In this order, a row on which the change has no effect keeps exactly its value.
            yield new, np.add(part(new) - before, eta, dtype=eta.dtype)


def _affected_part(fit: Fit, position: int, rows: float) -> LinearPredictor | None:
    """None if that part costs about as much as the whole."""
    terms = fit.linear_predictor.reading([fit.design.names[position]])
    part, rest = fit.linear_predictor.split(terms)
    if not any(term.is_main for term in terms):
        return part if rest.effects else None
    divided = DividedForest.of(fit, [position]) if rows >= _FEWEST_ROWS_TO_DIVIDE else None
    if divided is None or divided.varying_share > MOST_AFFECTED:
        return None
    return divided.with_varying_part(part)
