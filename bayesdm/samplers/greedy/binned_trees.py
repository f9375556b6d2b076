"""The many trees of a random forest or of boosting: no gaps, no surrogates and no pruning."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesdm.forest.format import LEAF, LEFT, NUMERIC, Forest, make_forest
from bayesdm.numeric.jit import i64, inner, kernel, subroutine
from bayesdm.numeric.random_numbers import below
from bayesdm.samplers.greedy.binned_splits import (
    NARROW_SUMS,
    NO_GAIN,
    SUMS,
    Histogram,
    best_cut,
    best_levels,
    empty_bins,
    fill_bins,
    make_histogram,
)
from bayesdm.samplers.greedy.tree import TIE
from bayesdm.support.parallel import stop_if_abandoned

BINNED_NODE = np.dtype(
    [
        ("value", np.float64),
        # Of its best split, which a leaf may have found and not made.
        ("gain", np.float64),
        ("feature", np.int32),
        # The filled bins on either side of the cut.
        ("below", np.int32),
        ("above", np.int32),
        # How far on its left child is, or 0 for a leaf. The right child follows the left.
        ("left", np.int32),
        # Its part of the tree's rows.
        ("start", np.int32),
        ("stop", np.int32),
    ]
)


class Binned(NamedTuple):
    bin_of: np.ndarray  # (predictor, row) uint32
    bins: np.ndarray  # (predictor,) int64
    # (predictor,) bool: whether its bins are levels, which each node ranks anew.
    by_level: np.ndarray


class Rules(NamedTuple):
    # Predictors that each split chooses among. More are drawn while none of those can split.
    mtry: int
    # Both in rows.
    min_split: int
    min_leaf: int
    # The most splits, of which the best is made first; or 0 to make every one.
    splits: int


class BinnedTree(NamedTuple):
    nodes: np.ndarray  # (node,) BINNED_NODE
    level_side: np.ndarray  # (node, level) int8


class _GrowthArrays(NamedTuple):
    histogram: Histogram
    # Of the node being opened: its SUMS, and the NARROW_SUMS of each of its rows.
    total: np.ndarray
    gathered: np.ndarray
    spare: np.ndarray  # (row + 1,) uint32
    features: np.ndarray  # (predictor,), in the order of the last draw
    generator: np.ndarray


class Grower:
    """Grows one tree after another. Fill in `row_sums` for each."""

    def __init__(self, binned: Binned, rules: Rules, rng: np.random.Generator) -> None:
        predictors, rows = binned.bin_of.shape
        self._binned, self._rules = binned, Rules(*map(int, rules))
        self._levels = binned.bins[binned.by_level].max(initial=0)
        self.row_sums = np.zeros(rows, SUMS)
        self._work = _GrowthArrays(
            histogram=make_histogram(binned.bins.max()),
            total=np.zeros(1, SUMS),
            gathered=np.zeros(rows, NARROW_SUMS),
            spare=np.zeros(rows + 1, np.uint32),
            features=np.arange(predictors),
            generator=rng.integers(2**64, size=1, dtype=np.uint64).view([("counter", np.uint64)]),
        )

    def grow(self, rows: np.ndarray) -> BinnedTree:
        """Reorders `rows` (uint32) by leaf. A row whose sums are zero is only carried along."""
        stop_if_abandoned()
        room = 2 * min(self._rules.splits or len(rows), len(rows)) + 1
        tree = BinnedTree(np.zeros(room, BINNED_NODE), np.zeros((room, self._levels), np.int8))
        size = _grow(self._binned, self._rules, self.row_sums, rows, self._work, tree)
        return BinnedTree(tree.nodes[:size], tree.level_side[:size])


def as_forest(
    nodes: np.ndarray,
    sizes: Sequence[int],
    threshold: np.ndarray,
    by_level: np.ndarray,
    level_side: np.ndarray,
) -> Forest:
    """One draw that is the sum of trees. `level_side` is of the nodes that are `by_level`."""
    is_split = nodes["left"] > 0
    return make_forest(
        (np.cumsum(sizes) - sizes)[None],
        feature=np.where(is_split, nodes["feature"], LEAF),
        threshold=np.where(is_split & ~by_level, threshold, 0),
        level_set=np.where(by_level, np.cumsum(by_level) - 1, NUMERIC),
        level_side=level_side,
        left=nodes["left"],
        right=nodes["left"] + is_split,
        value=nodes["value"],
    )


@kernel
def add_leaves(nodes: np.ndarray, rows: np.ndarray, factor: float, sums: np.ndarray) -> None:
    """Add a multiple of each row's leaf, given `rows` as growth left them."""
    for node in nodes:
        if node["left"] == 0:
            for row in rows[node["start"] : node["stop"]]:
                sums[row] += factor * node["value"]


@kernel(_nrt=False)
def _grow(
    binned: Binned,
    rules: Rules,
    row_sums: np.ndarray,
    rows: np.ndarray,
    work: _GrowthArrays,
    tree: BinnedTree,
) -> int:
    """Returns the number of nodes."""
    nodes, opened, size, index = tree.nodes, 0, 1, -1
    nodes[0]["stop"] = len(rows)
    while True:
        has_room = size + 2 <= len(nodes)
        for new in range(opened, size):
            own = rows[nodes[new]["start"] : nodes[new]["stop"]]
            can_gain = _open(nodes[new], own, row_sums, work)
            if has_room and can_gain and work.total[0]["rows"] >= rules.min_split:
                _find_split(binned, rules, own, work, nodes[new], tree.level_side[new])
        opened = size
        index = _best_leaf(nodes[:size]) if rules.splits else _next_leaf(nodes[:size], index)
        if index < 0 or not has_room:
            return size
        node, left, right = nodes[index], nodes[size], nodes[size + 1]
        own = rows[node["start"] : node["stop"]]
        middle = node["start"] + _partition(binned, node, tree.level_side[index], own, work.spare)
        left["start"], left["stop"] = node["start"], middle
        right["start"], right["stop"] = middle, node["stop"]
        node["left"] = size - index
        size += 2


@inner
def _best_leaf(nodes: np.ndarray) -> int:
    best, found = 0.0, -1
    for index in range(len(nodes)):
        if nodes[index]["left"] == 0 and nodes[index]["gain"] > best:
            best, found = nodes[index]["gain"], index
    return found


@inner
def _next_leaf(nodes: np.ndarray, last: int) -> int:
    """A split that gains nothing is made too, since those below it may."""
    for index in range(last + 1, len(nodes)):
        if nodes[index]["gain"] != NO_GAIN:
            return index
    return -1


@inner
def _open(node: np.void, rows: np.ndarray, row_sums: np.ndarray, work: _GrowthArrays) -> bool:
    """Find a node's sums and its value. Returns whether any row differs from that value."""
    gradient = weight = count = 0.0
    for position in range(len(rows)):
        row, copy = row_sums[rows[position]], work.gathered[position]
        copy["gradient"], copy["weight"], copy["rows"] = row["gradient"], row["weight"], row["rows"]
        gradient += row["gradient"]
        weight += row["weight"]
        count += row["rows"]
    total = work.total[0]
    total["gradient"], total["weight"], total["rows"] = gradient, weight, count
    node["value"], node["gain"] = gradient / weight if weight > 0 else 0.0, NO_GAIN
    for position in range(len(rows)):
        row = row_sums[rows[position]]
        fitted = node["value"] * row["weight"]
        if abs(row["gradient"] - fitted) > TIE * abs(fitted):
            return True
    return False


@subroutine
def _find_split(
    binned: Binned,
    rules: Rules,
    rows: np.ndarray,
    work: _GrowthArrays,
    node: np.void,
    sides: np.ndarray,
) -> None:
    features, sums, total, best = work.features, work.histogram.sums, work.total[0], NO_GAIN
    for tried in range(len(features)):
        if tried >= rules.mtry and best != NO_GAIN:
            return
        drawn = tried + below(work.generator, len(features) - tried)
        features[tried], features[drawn] = features[drawn], features[tried]
        feature = features[tried]
        bin_of, bins = binned.bin_of[feature], binned.bins[feature]
        count = fill_bins(bin_of, bins, rows, work.gathered, work.histogram)
        filled = work.histogram.filled[:count]
        if binned.by_level[feature]:
            best = best_levels(filled, sums, total, rules.min_leaf, best, sides)
        else:
            best, cut = best_cut(filled, count - 1, sums, total, rules.min_leaf, best)
            if cut >= 0:
                node["below"], node["above"] = filled[cut], filled[cut + 1]
        if best > node["gain"]:
            node["feature"], node["gain"] = feature, best
        empty_bins(filled, sums)


@inner
def _partition(
    binned: Binned, node: np.void, sides: np.ndarray, rows: np.ndarray, spare: np.ndarray
) -> int:
    """Put the rows that go left first, in order, and return their number."""
    bin_of, by_level = binned.bin_of[node["feature"]], binned.by_level[node["feature"]]
    last, left, right = node["below"], np.uint64(0), np.uint64(0)
    for position in range(len(rows)):
        row = rows[position]
        # Writing to both sides costs less than a mispredicted branch.
        rows[left] = spare[right] = row
        goes_left = sides[bin_of[row]] == LEFT if by_level else bin_of[row] <= last
        left += np.uint64(goes_left)
        right += np.uint64(not goes_left)
    for position in range(right):
        rows[left + np.uint64(position)] = spare[position]
    return i64(left)
