"""The fast path for deep forests: rows go down each tree together.

Each node partitions its rows in one loop without branches or dependent loads, which are what make
a traversal row by row slow. The sums are those of `traverse`.
"""

from typing import NamedTuple

import numpy as np

from bayesdm.forest.format import LEAF, LEFT, NUMERIC, RIGHT, UNDECIDED, Forest
from bayesdm.forest.traversal import side_at, side_of
from bayesdm.numeric.jit import inner, kernel

_DRAWS_PER_TRANSPOSE = 8


class _Work(NamedTuple):
    has_gaps: np.ndarray  # (predictor,) bool: whether any row lacks it
    rows: np.ndarray  # (2, row) uint32: a node deals from one list into the same span of the other
    # (branch, 4) int64: node, list, start, stop. Each branch still to be walked has its own rows.
    stack: np.ndarray


def sum_by_partition(forest: Forest, x: np.ndarray, dtype: type = np.float64) -> np.ndarray:
    """(row, output, draw): the sum of the trees at each row of `x` (predictor, row)."""
    rows, outputs = x.shape[1], forest.value.shape[1]
    result: np.ndarray = np.empty((rows, outputs, len(forest.root)), dtype)
    lists, stack = np.empty((2, rows), np.uint32), np.empty((rows + 2, 4), np.int64)
    _fill(forest, x, _Work(np.isnan(x).any(axis=1), lists, stack), result)
    return result


@kernel
def _fill(forest: Forest, x: np.ndarray, work: _Work, result: np.ndarray) -> None:
    rows, outputs, draws = result.shape
    for first in range(0, draws, _DRAWS_PER_TRANSPOSE):
        sums = np.zeros((min(_DRAWS_PER_TRANSPOSE, draws - first), outputs, rows))
        for k in range(len(sums)):
            for root in forest.root[first + k]:
                _add_tree(forest, root, x, work, sums[k])
        for row in range(rows):
            for output in range(outputs):
                batch = result[row, output, first:]
                for k in range(len(sums)):
                    batch[k] = sums[k, output, row]


@inner
def _add_tree(forest: Forest, root: int, x: np.ndarray, work: _Work, sums: np.ndarray) -> None:
    for row in range(x.shape[1]):
        work.rows[0, row] = row
    size = _push(work.stack, 0, root, 0, 0, x.shape[1])
    while size:
        size -= 1
        branch = work.stack[size]
        node, source, start, stop = branch[0], branch[1], branch[2], branch[3]
        rows, dealt = work.rows[source, start:stop], work.rows[1 - source, start:stop]
        feature = forest.feature[node]
        if feature == LEAF:
            _add_value(forest.value[node], rows, sums)
            continue
        if forest.level_set[node] == NUMERIC and not work.has_gaps[feature]:
            lefts, rights = _deal_by_cut(x[feature], forest.threshold[node], rows, dealt)
        else:
            lefts, rights = _deal_by_rules(forest, node, x, rows, dealt, sums)
        left, right = node + forest.left[node], node + forest.right[node]
        size = _push(work.stack, size, right, 1 - source, stop - rights, stop)
        size = _push(work.stack, size, left, 1 - source, start, start + lefts)


@inner
def _push(stack: np.ndarray, size: int, node: int, source: int, start: int, stop: int) -> int:
    """The stack's new size. A branch without rows is not kept."""
    branch = stack[size]
    branch[0], branch[1], branch[2], branch[3] = node, source, start, stop
    return size + (start < stop)


@inner
def _add_value(value: np.ndarray, rows: np.ndarray, sums: np.ndarray) -> None:
    for output in range(len(value)):
        total, amount = sums[output], value[output]
        for i in range(len(rows)):
            total[rows[i]] += amount


@inner
def _deal_by_cut(
    values: np.ndarray, threshold: float, rows: np.ndarray, dealt: np.ndarray
) -> tuple[int, int]:
    """Put the left rows at the front of `dealt` and the right rows at its back; count each."""
    front, back = np.uint64(0), np.uint64(len(rows) - 1)
    for i in range(len(rows)):
        # Writing to both ends costs less than a mispredicted branch.
        row = dealt[front] = dealt[back] = rows[i]
        goes_left = np.uint64(values[row] <= threshold)
        front += goes_left
        back += goes_left - np.uint64(1)
    return np.int64(front), len(rows) - np.int64(front)  # type: ignore[return-value]


@inner
def _deal_by_rules(
    forest: Forest, node: int, x: np.ndarray, rows: np.ndarray, dealt: np.ndarray, sums: np.ndarray
) -> tuple[int, int]:
    """Likewise for categories and missing values. A row that nothing decides ends at this node."""
    values, threshold = x[forest.feature[node]], forest.threshold[node]
    level_set, lefts, rights = forest.level_set[node], 0, 0
    for i in range(len(rows)):
        row = dealt[np.uint64(lefts)] = dealt[np.uint64(len(rows) - 1 - rights)] = rows[i]
        side = side_of(values[row], threshold, level_set, forest.level_side)
        if side == UNDECIDED:
            side = side_at(forest, node, x, row)
            if side == UNDECIDED:
                _add_value(forest.value[node], rows[i : i + 1], sums)
        lefts += side == LEFT
        rights += side == RIGHT
    return lefts, rights
