"""The trees of a chain at one moment, and their conversion to the forest format."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesdm.forest.format import LEAF, NUMERIC, UNDECIDED, Forest, make_forest
from bayesdm.numeric.jit import kernel
from bayesdm.samplers.backfit.cuts import Coded
from bayesdm.samplers.backfit.edits import node_count
from bayesdm.samplers.backfit.state import LEVEL_WORDS, MAX_NODES, State

FEATURE, CUT, LEFT_CHILD, DEPTH, MISSING_SIDE = range(5)


@dataclass(slots=True)
class Snapshot:
    """Each tree's nodes breadth first, one tree after another."""

    shape: np.ndarray  # (5, node) int32: FEATURE, CUT, LEFT_CHILD (relative), DEPTH, MISSING_SIDE
    value: np.ndarray  # (node,) float64, in the response's units
    right_levels: np.ndarray  # (categorical split, LEVEL_WORDS) uint64


def take_snapshot(state: State, center: float, scale: float) -> Snapshot:
    """The first tree's leaves take the centre."""
    size = 2 * state.scalars["leaves"].item() - len(state.trees)
    shape, value = np.zeros((5, size), np.int32), np.zeros(size)
    right_levels = np.empty((size // 2, LEVEL_WORDS), np.uint64)
    sets = _copy_trees(state, center, scale, shape, value, right_levels)
    return Snapshot(shape, value, right_levels[:sets].copy())


# It fills arrays because numba turns Ctrl-C into a SystemError while returning a tuple of them.
@kernel
def _copy_trees(
    state: State,
    center: float,
    scale: float,
    shape: np.ndarray,
    value: np.ndarray,
    right_levels: np.ndarray,
) -> int:
    """Returns the number of categorical splits."""
    queue = np.zeros(MAX_NODES, np.int64)
    row = sets = 0
    for tree in range(len(state.trees)):
        queued = 1
        for position in range(node_count(state, tree)):
            node = state.nodes[queue[position], tree]
            shape[FEATURE, row], shape[DEPTH, row] = LEAF, node.depth
            if node.left:
                shape[FEATURE, row], shape[CUT, row] = node.feature, node.cut
                shape[LEFT_CHILD, row] = queued - position
                shape[MISSING_SIDE, row] = node.missing_side
                queue[queued], queue[queued + 1] = node.left, node.left + 1
                queued += 2
                if state.predictors[node.feature].levels:
                    for w in range(LEVEL_WORDS):
                        right_levels[sets, w] = state.right_levels[queue[position], tree, w]
                    sets += 1
            else:
                value[row] = node.value * scale + center * (tree == 0)
            row += 1
    return sets


def to_forest(snapshots: Sequence[Snapshot], coded: Coded) -> Forest:
    """A forest with one draw for each snapshot."""
    feature, cut, left, depth, missing_side = np.concatenate([s.shape for s in snapshots], axis=1)
    is_split = left > 0
    splits = np.flatnonzero(is_split)
    split_on = feature[splits]
    threshold, level_set = np.zeros(len(feature)), np.full(len(feature), NUMERIC, np.int32)
    threshold[splits] = coded.thresholds[split_on, cut[splits]]
    fallback = np.full(len(feature), UNDECIDED, np.int8)
    over_gaps = splits[coded.has_gaps[split_on]]
    fallback[over_gaps] = missing_side[over_gaps]
    words = np.concatenate([s.right_levels for s in snapshots])
    if len(words):
        words, which = _distinct_rows(words)
        level_set[splits[coded.level_count[split_on] > 0]] = which
    levels = int(coded.level_count.max())
    return make_forest(
        np.flatnonzero(depth == 0).reshape(len(snapshots), -1),
        feature=feature,
        threshold=threshold,
        level_set=level_set,
        fallback=fallback,
        left=left,
        right=left + is_split,
        value=np.concatenate([s.value for s in snapshots]),
        level_side=np.unpackbits(words.view(np.uint8), axis=1, count=levels, bitorder="little"),
    )


def _distinct_rows(words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` with its inverse, but by hashing, which is several times as fast."""
    which = pd.DataFrame(words).groupby(list(range(LEVEL_WORDS))).ngroup().to_numpy()
    distinct = np.empty((which.max() + 1, LEVEL_WORDS), words.dtype)
    distinct[which] = words
    return distinct, which
