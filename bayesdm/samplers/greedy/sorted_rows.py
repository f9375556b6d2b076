"""Rows sorted once by each predictor, and kept sorted as they are dealt to a node's children.

A key packs a value's rank (high half) and its row (low half), so a scan finds ties without
looking the values up. The rank of an unordered category is its level.
"""

from typing import NamedTuple

import numpy as np

from bayesdm.forest.format import LEFT, RIGHT
from bayesdm.numeric.jit import kernel

MISSING_RANK = 2**31 - 1
# Columns of the sums that are kept for a row, a level or a side. Excess is weight times the
# response less the node's mean; three or more classes have one excess each.
WEIGHT, EXCESS = 0, 1

# Steps of growth allocate nothing and are never called from Python, which shortens compiling.
step = kernel(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


class Sample(NamedTuple):
    """Training rows, ready for any number of trees. Make one with `presort`."""

    x: np.ndarray  # (predictor, row) float64
    y: np.ndarray  # (row,) float64: a number, or the position of a class
    classes: int  # 0 for a numeric response
    levels: np.ndarray  # (predictor,) int64: 0 unless it is an unordered category
    keys: np.ndarray  # (predictor, row) int64, ascending, so missing values come last


class Scratch(NamedTuple):
    """Working arrays of one tree."""

    excess: np.ndarray  # (row, sum), for the node being split
    vote: np.ndarray  # (row,): weight sent left by the primary rule, or minus that sent right
    side: np.ndarray  # (row,) int8
    spare: np.ndarray  # (row,) int64
    node_sums: np.ndarray  # (sum,)
    present_sums: np.ndarray  # (sum,): over the node's rows that have the predictor
    side_sums: np.ndarray  # (sum,)
    level_sums: np.ndarray  # (level, sum)
    level_rows: np.ndarray  # (level,) int64
    level_order: np.ndarray  # (level,) int64
    level_choice: np.ndarray  # (level,) int8


def presort(x: np.ndarray, y: np.ndarray, classes: int, levels: np.ndarray) -> Sample:
    x, y = (np.require(array, np.float64, ["C", "W"]) for array in (x, y))
    keys = np.empty(x.shape, np.int64)
    for values, level_count, sorted_keys in zip(x, levels, keys, strict=True):
        # NumPy's vectorised sort gives way to a slow one if it meets NaN.
        rows = np.argsort(np.where(np.isnan(values), np.inf, values))
        ordered = values[rows]
        ranks = ordered if level_count else np.cumsum(np.diff(ordered, prepend=ordered[0]) > 0)
        sorted_keys[:] = np.where(np.isnan(ordered), MISSING_RANK, ranks).astype(np.int64) << 32
        sorted_keys |= rows
    return Sample(x, y, classes, np.require(levels, np.int64, ["C", "W"]), keys)


def make_scratch(sample: Sample) -> Scratch:
    rows, levels = len(sample.y), sample.levels.max()
    sums = EXCESS + (sample.classes if sample.classes > 2 else 1)
    return Scratch(
        excess=np.empty((rows, sums)),
        vote=np.empty(rows),
        side=np.empty(rows, np.int8),
        spare=np.empty(rows + 1, np.int64),
        node_sums=np.empty(sums),
        present_sums=np.empty(sums),
        side_sums=np.empty(sums),
        level_sums=np.empty((levels, sums)),
        level_rows=np.empty(levels, np.int64),
        level_order=np.empty(levels, np.int64),
        level_choice=np.empty(levels, np.int8),
    )


@step
def row_of(key: int) -> np.uint32:
    return np.uint32(key)


@step
def rank_of(key: int) -> int:
    return key >> 32


@step
def count_present(keys: np.ndarray) -> int:
    count = len(keys)
    while count > 0 and rank_of(keys[count - 1]) == MISSING_RANK:
        count -= 1
    return count


@step
def threshold_after(values: np.ndarray, keys: np.ndarray, position: int) -> float:
    """The threshold at which `x <= threshold` means that x is short of the next midpoint."""
    below, above = values[row_of(keys[position])], values[row_of(keys[position + 1])]
    return max(below, np.nextafter(below / 2 + above / 2, -np.inf))


@step
def deal(keys: np.ndarray, side: np.ndarray, spare: np.ndarray) -> None:
    """Put the left rows first and the right rows next, in order. Undecided rows are lost."""
    left = right = np.uint64(0)
    for position in range(len(keys)):
        key = keys[position]
        # Writing to both sides costs less than a mispredicted branch.
        keys[left] = spare[right] = key
        goes = side[row_of(key)]
        left += np.uint64(goes == LEFT)
        right += np.uint64(goes == RIGHT)
    for position in range(right):
        keys[left + np.uint64(position)] = spare[position]


@kernel
def select_rows(keys: np.ndarray, kept: np.ndarray, selected: np.ndarray) -> None:
    """Copy the keys of the `kept` rows to the front of `selected`, which is as large as `keys`."""
    for predictor in range(len(keys)):
        count = np.uint64(0)
        for key in keys[predictor]:
            selected[predictor, count] = key
            count += np.uint64(kept[row_of(key)])
