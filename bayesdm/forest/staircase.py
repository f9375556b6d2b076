"""A forest along one numeric predictor: in each draw, a staircase with a few steps.

A tree is walked once for a tile of rows and a whole grid. A split on the predictor divides the
steps, and any other split divides the rows, so each leaf raises one run of steps for some rows.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesdm.forest.format import LEAF, LEFT, NUMERIC, RIGHT, UNDECIDED, Forest
from bayesdm.forest.traversal import side_of
from bayesdm.numeric.jit import inner, kernel

# Enough rows to repay the cost of visiting a node, and few enough steps of them to stay in cache.
TILE_ROWS = 1024
STEPS_IN_CACHE = 64


class Staircase(NamedTuple):
    """The steps of all draws along a sorted grid. Make one with `make_staircase`."""

    position: int  # of the predictor
    grid: np.ndarray  # (point,) increasing
    key: np.ndarray  # (step,) increasing: draw * len(grid) + the step's first point
    start: np.ndarray  # (step,) the grid value at that point
    first_step: np.ndarray  # (draw + 1,)
    root: np.ndarray  # (tree,) of the trees that use the predictor, draw by draw
    first_tree: np.ndarray  # (draw + 1,) indices into root
    largest_tree: int  # in nodes

    def steps_at(self, points: np.ndarray) -> np.ndarray:
        """(point, draw): the step on which each of these points of the grid stands."""
        keys = np.arange(len(self.first_step) - 1)[:, None] * len(self.grid) + points
        return np.searchsorted(self.key, keys, "right").T - 1


def splits_on(forest: Forest, position: int) -> tuple[np.ndarray, np.ndarray]:
    """The tree (in `root.ravel()`) and threshold of each split or surrogate on a predictor."""
    nodes = [np.flatnonzero(forest.feature == position)]
    thresholds = [forest.threshold[nodes[0]]]
    for rank in range(forest.surrogate_count.max()):
        owners = np.flatnonzero(forest.surrogate_count > rank)
        rules = forest.surrogate_start[owners] + rank
        is_wanted = forest.surrogate_feature[rules] == position
        nodes.append(owners[is_wanted])
        thresholds.append(forest.surrogate_threshold[rules[is_wanted]])
    tree = np.searchsorted(forest.root.ravel(), np.concatenate(nodes), "right") - 1
    return tree, np.concatenate(thresholds)


def make_staircase(forest: Forest, position: int, grid: np.ndarray) -> Staircase:
    tree, thresholds = splits_on(forest, position)
    draws, trees = forest.root.shape
    draw_keys = np.arange(draws + 1) * len(grid)
    # A threshold past the grid lands on the next draw's first step, which exists anyway.
    split_keys = draw_keys[tree // trees] + np.searchsorted(grid, thresholds, "right")
    key = np.union1d(draw_keys, split_keys)[:-1]
    used = np.unique(tree)
    return Staircase(
        position,
        grid,
        key,
        grid[key % len(grid)],
        np.searchsorted(key, draw_keys),
        forest.root.ravel()[used],
        np.searchsorted(used, np.arange(draws + 1) * trees),
        int(forest.sizes.max()),
    )


def total_heights(forest: Forest, stairs: Staircase, x: np.ndarray, base: np.ndarray) -> np.ndarray:
    """(step, output): the sum over the rows of `x`, which needs only the rows' count in each leaf.

    `base` (row, output, draw) is the value at the first point of the grid.
    """
    total = base.sum(axis=0, dtype=float, keepdims=True)
    return _step_heights(forest, stairs, x, total, 0, len(forest.root))[..., 0]


def row_heights(
    forest: Forest, stairs: Staircase, x: np.ndarray, base: np.ndarray
) -> Iterator[np.ndarray]:
    """(step, output, row) for one run of draws after another, each small enough for the cache."""
    runs = np.flatnonzero(np.diff(stairs.first_step[:-1] // STEPS_IN_CACHE, prepend=-1))
    for first, last in zip(runs, [*runs[1:], len(forest.root)], strict=True):
        yield _step_heights(forest, stairs, x, base, first, last)


class _Branches(NamedTuple):
    """The branches still to be walked."""

    # (branch, 5): node, rule (0 is the split, then its surrogates), first step, end step, rows.
    branch: np.ndarray
    member: np.ndarray  # (branch, row) uint8: 1 for the rows that reach the node


@kernel
def _step_heights(
    forest: Forest, stairs: Staircase, x: np.ndarray, base: np.ndarray, first: int, last: int
) -> np.ndarray:
    """The heights of the steps of draws `first` to `last`; rows are summed if `base` has one."""
    offset = stairs.first_step[first]
    heights = np.zeros((stairs.first_step[last] - offset, base.shape[1], len(base)))
    room = stairs.largest_tree + 3
    stack = _Branches(np.empty((room, 5), np.int64), np.empty((room, x.shape[1]), np.uint8))
    for draw in range(first, last):
        low, high = stairs.first_step[draw], stairs.first_step[draw + 1]
        rises = heights[low - offset : high - offset]
        for tree in range(stairs.first_tree[draw], stairs.first_tree[draw + 1]):
            _walk(
                forest, stairs.root[tree], stairs.position, stairs.start[low:high], x, stack, rises
            )
        for output in range(base.shape[1]):
            for row in range(len(base)):
                rises[0, output, row] = base[row, output, draw]
            for step in range(1, high - low):
                _add(rises[step, output], rises[step - 1, output])
    return heights


@inner
def _walk(
    forest: Forest,
    root: int,
    position: int,
    starts: np.ndarray,
    x: np.ndarray,
    stack: _Branches,
    rises: np.ndarray,
) -> None:
    """Add one tree's rise from each step to the next."""
    _fill(stack.member[0], 1)
    _push(stack, 0, root, 0, 0, len(starts), x.shape[1])
    top = 0
    while top >= 0:
        branch, member = stack.branch[top], stack.member[top]
        node, rule, low, high, count = branch[0], branch[1], branch[2], branch[3], branch[4]
        if count == 0 or low == high:
            top -= 1
            continue
        is_stuck = rule > forest.surrogate_count[node]
        if forest.feature[node] == LEAF or (is_stuck and forest.fallback[node] == UNDECIDED):
            _raise_steps(rises, low, high, forest.value[node], member, count)
            top -= 1
            continue
        left, right = node + forest.left[node], node + forest.right[node]
        if is_stuck:
            _push(stack, top, left if forest.fallback[node] == LEFT else right, 0, low, high, count)
            continue
        feature, threshold, level_set, is_flipped = _rule(forest, node, rule)
        if is_flipped:
            left, right = right, left
        if feature == position:
            cut = _first_above(starts, threshold, low, high)
            _copy(stack.member[top + 1], member)
            _push(stack, top, left, 0, low, cut, count)
            _push(stack, top + 1, right, 0, cut, high, count)
            top += 1
        else:
            lefts, rights = _divide(stack, top, x[feature], threshold, level_set, forest.level_side)
            _push(stack, top, node, rule + 1, low, high, count - lefts - rights)
            _push(stack, top + 1, left, 0, low, high, lefts)
            _push(stack, top + 2, right, 0, low, high, rights)
            top += 2


@inner
def _push(stack: _Branches, at: int, node: int, rule: int, low: int, high: int, count: int) -> None:
    branch = stack.branch[at]
    branch[0], branch[1], branch[2], branch[3], branch[4] = node, rule, low, high, count


@inner
def _rule(forest: Forest, node: int, rule: int) -> tuple[int, float, int, bool]:
    if rule == 0:
        return forest.feature[node], forest.threshold[node], forest.level_set[node], False
    at = forest.surrogate_start[node] + rule - 1
    return (
        forest.surrogate_feature[at],
        forest.surrogate_threshold[at],
        forest.surrogate_level_set[at],
        forest.surrogate_flip[at] == 1,
    )


@inner
def _first_above(starts: np.ndarray, threshold: float, low: int, high: int) -> int:
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if starts[middle] <= threshold else (low, middle)
    return low


@inner
def _divide(
    stack: _Branches, top: int, x: np.ndarray, threshold: float, level_set: int, sides: np.ndarray
) -> tuple[int, int]:
    """Move the rows that a rule decides to the next two branches, and count each."""
    member, left, right = stack.member[top], stack.member[top + 1], stack.member[top + 2]
    if level_set == NUMERIC:
        for row in range(len(x)):
            left[row] = x[row] <= threshold
            right[row] = x[row] > threshold
    else:
        for row in range(len(x)):
            side = side_of(x[row], threshold, level_set, sides)
            left[row], right[row] = side == LEFT, side == RIGHT
    return _take(left, member), _take(right, member)


@inner
def _take(wanted: np.ndarray, member: np.ndarray) -> int:
    count = np.uint16(0)
    for row in range(len(member)):
        wanted[row] &= member[row]
        member[row] ^= wanted[row]
        count = np.uint16(count + wanted[row])
    return int(count)


@inner
def _raise_steps(
    rises: np.ndarray, low: int, high: int, value: np.ndarray, member: np.ndarray, count: int
) -> None:
    for step, sign in ((low, 1.0), (high, -1.0)):
        # The first step is known already, and nothing follows the last.
        if 0 < step < len(rises):
            for output in range(len(value)):
                rise, amount = rises[step, output], sign * value[output]
                if len(rise) == 1:
                    rise[0] += amount * count
                else:
                    for row in range(len(rise)):
                        rise[row] += amount if member[row] else 0.0


@inner
def _fill(target: np.ndarray, value: int) -> None:
    for row in range(len(target)):
        target[row] = value


@inner
def _copy(target: np.ndarray, source: np.ndarray) -> None:
    for row in range(len(target)):
        target[row] = source[row]


@inner
def _add(target: np.ndarray, source: np.ndarray) -> None:
    for row in range(len(target)):
        target[row] += source[row]
