"""Between our coded predictors and forests, and the arrays inside pymc-bart's sampler."""

from typing import Any, NamedTuple

import numpy as np

from bayesdm.forest.format import LEAF, NUMERIC, Forest, make_forest
from bayesdm.numeric.jit import kernel
from bayesdm.samplers.backfit.cuts import Coded

MAX_DEPTH = 10
_MOST_LEAVES = 128
_MOST_NODES = 2 * _MOST_LEAVES - 1
_NODE = np.dtype([("value", float), ("column", np.int32), ("code", np.int16), ("left", np.int16)])
# In leaf sds: far above rounding, and far below the gap between two leaves.
_SAME_LEAF = 1e-10
# The chance that one particle outgrows its arrays, which would end the run.
_OVERFLOW_RISK = 1e-10


class SplitColumns(NamedTuple):
    """PGBART can only compare numbers, so a category becomes one indicator for each level."""

    predictor: np.ndarray  # (column,)
    level: np.ndarray  # (column,): NUMERIC for a number

    @classmethod
    def of(cls, coded: Coded) -> "SplitColumns":
        levels = [np.arange(count) if count else [NUMERIC] for count in coded.level_count]
        predictor = np.repeat(np.arange(len(levels)), [len(each) for each in levels])
        return cls(predictor, np.concatenate(levels))

    @property
    def weights(self) -> np.ndarray:
        """Split weights under which each predictor is equally likely, however many levels."""
        return 1 / np.bincount(self.predictor)[self.predictor]

    def matrix(self, coded: Coded) -> np.ndarray:
        """(row, column). The half keeps pymc-bart from adding noise to whole numbers."""
        codes = coded.codes[self.predictor].T
        return np.asfortranarray(np.where(self.level == NUMERIC, codes, codes == self.level) + 0.5)


def depth_needed(alpha: float, beta: float) -> int:
    """The depth that trees all but never pass. pymc-bart's own rule is too low for most priors."""
    children = 2.0
    for depth in range(1, MAX_DEPTH + 1):
        children *= 2 * alpha * (1 + depth) ** -beta
        if children < _OVERFLOW_RISK:
            return depth
    raise ValueError(
        f"With alpha={alpha:g} and beta={beta:g}, trees could pass PGBART's depth of {MAX_DEPTH}. "
        "Use a beta of 2 or more."
    )


def history_bytes(trees: int, sweeps: int, depth: int) -> int:
    """The sampler keeps a count for every possible node of every tree that it has drawn."""
    return trees * sweeps * 8 * 2 ** (depth + 1)


class FollowedTrees:
    """The sampler's present trees, worked out from how each update changes the rows' values.

    A trace needs them at every draw, and the sampler hands over only a copy of its whole history.
    Where several rules part the training rows alike, one is taken at random.
    """

    def __init__(self, coded: Coded, trees: int, leaf_sd: float, rng: np.random.Generator) -> None:
        self._coded, self._columns, self._rng = coded, SplitColumns.of(coded), rng
        self._codes = np.ascontiguousarray(self._columns.matrix(coded), np.uint8)
        # Breadth first. Every tree starts as a bare root of zero.
        self._nodes, self._sizes = np.zeros((trees, _MOST_NODES), _NODE), np.ones(trees, np.int64)
        self._tolerance = _SAME_LEAF * leaf_sd

    def update(self, tree: int, change: np.ndarray) -> None:
        size = _follow(self._nodes[tree], change, self._codes, self._tolerance, self._rng)
        self._sizes[tree] = size or self._sizes[tree]

    def forest(self, level: float) -> Forest:
        """One draw, whose first tree also takes a constant."""
        tree, place = np.nonzero(np.arange(self._sizes.max()) < self._sizes[:, None])
        nodes = self._nodes[tree, place]
        feature, levels = (each[nodes["column"]] for each in self._columns)
        is_split = nodes["left"] > 0
        left, is_numeric = is_split * (nodes["left"] - place), is_split & (levels == NUMERIC)
        return make_forest(
            [np.flatnonzero(place == 0)],
            feature=np.where(is_split, feature, LEAF),
            threshold=np.where(is_numeric, self._coded.thresholds[feature, nodes["code"]], 0),
            level_set=np.where(is_split, levels, NUMERIC),
            left=left,
            right=left + is_split,
            value=np.where(is_split, 0, nodes["value"] + level * (tree == 0)),
            level_side=np.eye(self._coded.level_count.max()),
        )


@kernel
def _follow(
    nodes: np.ndarray, change: np.ndarray, codes: np.ndarray, tolerance: float, rng: Any
) -> int:
    """Replace a tree by one whose values differ by `change`. Returns its size, or 0 if the same."""
    if np.abs(change).max() < tolerance:
        return 0
    values, leaves = np.empty(_MOST_LEAVES), 0
    # The box of codes around each leaf's rows.
    low = np.full((_MOST_LEAVES, codes.shape[1]), 255, np.uint8)
    high = np.zeros_like(low)
    for row in range(len(codes)):
        node = nodes[0]
        while node.left:
            node = nodes[node.left + (codes[row, node.column] > node.code)]
        value, leaf = node.value + change[row], 0
        while leaf < leaves and abs(values[leaf] - value) > tolerance:
            leaf += 1
        if leaf == _MOST_LEAVES:
            raise FloatingPointError("PGBART gave values that no tree of its own could give.")
        values[leaf], leaves = value, max(leaves, leaf + 1)
        for column in range(codes.shape[1]):
            low[leaf, column] = min(low[leaf, column], codes[row, column])
            high[leaf, column] = max(high[leaf, column], codes[row, column])
    return _tree_of_boxes(nodes, values[:leaves], low[:leaves], high[:leaves], rng)


@kernel
def _tree_of_boxes(
    nodes: np.ndarray, values: np.ndarray, low: np.ndarray, high: np.ndarray, rng: Any
) -> int:
    node_of_leaf, size = np.zeros(len(values), np.int64), 1
    for position in range(2 * len(values) - 1):
        node, within = nodes[position], np.flatnonzero(node_of_leaf == position)
        node.left, node.value, rules = 0, values[within[0]], 0
        if len(within) == 1:
            continue
        for column in range(low.shape[1]):
            for leaf in within:
                code, is_right, is_cut_through = high[leaf, column], False, False
                for other in within:
                    is_right |= low[other, column] > code
                    is_cut_through |= low[other, column] <= code < high[other, column]
                if is_right and not is_cut_through:
                    rules += 1
                    if rng.random() * rules < 1:
                        node.column, node.code = column, code
        if not rules:
            raise FloatingPointError("PGBART gave values that no tree of its own could give.")
        for leaf in within:
            node_of_leaf[leaf] = size + (low[leaf, node.column] > node.code)
        node.left, size = size, size + 2
    return size
