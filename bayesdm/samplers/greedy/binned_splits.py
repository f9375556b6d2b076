"""The best split of a node, from the sums of its rows in each bin of a predictor.

A node's value is its summed gradient over its summed weight. In boosting, those are the gradient
and working weight of the log likelihood, so the value is a Newton step (Friedman 2001). In a random
forest, the gradient is the weight times the response, so the value is a weighted mean.
"""

from typing import NamedTuple

import numpy as np

from bayesdm.forest.format import LEFT, RIGHT
from bayesdm.numeric.jit import inner, subroutine
from bayesdm.numeric.simd import count_bits

# Of a row, a bin or a node.
SUMS = np.dtype([("gradient", np.float64), ("weight", np.float64), ("rows", np.float64)])
# A node's rows are read once for each predictor, and in a large table memory sets the pace.
NARROW_SUMS = np.dtype([("gradient", np.float32), ("weight", np.float32), ("rows", np.float32)])
NO_GAIN = -1.0
# A Newton step is not to be trusted where the working weight is less than this.
_LEAST_WEIGHT = 1e-3
# A level is ranked if it weighs as much as this many average rows, and its mean is shrunk by this
# much weight. Both are as in scikit-learn's histogram boosting.
_LEVEL_ROWS, _LEVEL_SHRINKAGE = 10, 10.0
_ONE = np.uint64(1)


class Histogram(NamedTuple):
    """Working arrays. All but `filled` are zero between searches."""

    sums: np.ndarray  # (bin,) SUMS
    filled: np.ndarray  # (bin + 1,) uint32: the bins that hold some of the node's rows
    # uint64: a bit for each bin that was touched, and one for each word of those bits.
    marks: np.ndarray
    marked_words: np.ndarray


def make_histogram(bins: int) -> Histogram:
    words = bins // 64 + 1
    return Histogram(
        sums=np.zeros(bins, SUMS),
        filled=np.zeros(bins + 1, np.uint32),
        marks=np.zeros(words, np.uint64),
        marked_words=np.zeros(words // 64 + 1, np.uint64),
    )


@subroutine
def fill_bins(
    bin_of: np.ndarray, bins: int, rows: np.ndarray, gathered: np.ndarray, histogram: Histogram
) -> int:
    """Add the rows to their bins. Lists in `filled` those that then have any, and counts them.

    `gathered` has the sums of `rows`, in their order.
    """
    sums, filled = histogram.sums, histogram.filled
    for position in range(len(rows)):
        own, row = sums[bin_of[rows[position]]], gathered[position]
        gradient, weight, count = row["gradient"], row["weight"], row["rows"]
        own["gradient"] += gradient
        own["weight"] += weight
        own["rows"] += count
    if 4 * len(rows) < bins:
        return _few_filled_bins(bin_of, rows, histogram)
    found = 0
    for own in range(bins):
        filled[found] = own
        found += sums[own]["rows"] > 0
    return found


@inner
def _few_filled_bins(bin_of: np.ndarray, rows: np.ndarray, histogram: Histogram) -> int:
    """List the filled bins in order from a bitmap, which skips long runs of empty bins."""
    for row in rows:
        own = bin_of[row]
        histogram.marks[own >> 6] |= _ONE << np.uint64(own & 63)
        histogram.marked_words[own >> 12] |= _ONE << np.uint64(own >> 6 & 63)
    found = 0
    for group in range(len(histogram.marked_words)):
        while histogram.marked_words[group]:
            word = _take_lowest_bit(histogram.marked_words, group)
            while histogram.marks[word]:
                own = histogram.filled[found] = _take_lowest_bit(histogram.marks, word)
                found += histogram.sums[own]["rows"] > 0
    return found


@inner
def _take_lowest_bit(words: np.ndarray, index: int) -> int:
    """Clear the lowest bit of one word, and return its place among the bits of all."""
    word = words[index]
    words[index] = word & (word - _ONE)
    return 64 * index + count_bits(~word & (word - _ONE))


@inner
def empty_bins(filled: np.ndarray, sums: np.ndarray) -> None:
    for own in filled:
        sums[own]["gradient"] = sums[own]["weight"] = sums[own]["rows"] = 0.0


@subroutine
def best_cut(
    order: np.ndarray, cuts: int, sums: np.ndarray, total: np.void, min_leaf: int, best: float
) -> tuple[float, int]:
    """Try a cut after each of the first `cuts` bins in `order`.

    Returns the greatest drop in the sum of squares and its position, or -1 if none beats `best`.
    """
    mean = total["gradient"] / total["weight"]
    gradient = weight = rows = 0.0
    found = -1
    for position in range(cuts):
        own = order[position]
        gradient += sums[own]["gradient"]
        weight += sums[own]["weight"]
        rows += sums[own]["rows"]
        rest = total["weight"] - weight
        square, balance = (gradient - weight * mean) ** 2 * total["weight"], weight * rest
        # The product spares most divisions, and the quotient settles what rounding would not.
        if square > best * balance and square / balance > best:
            has_rows = min(rows, total["rows"] - rows) >= min_leaf
            if has_rows and min(weight, rest) >= _LEAST_WEIGHT:
                best, found = square / balance, position
    return best, found


@subroutine
def best_levels(
    levels: np.ndarray,
    sums: np.ndarray,
    total: np.void,
    min_leaf: int,
    best: float,
    sides: np.ndarray,
) -> float:
    """Beat the gain `best` by setting apart some lowest or highest levels, noted in `sides`.

    Rare levels stay with the greater number of the others. This reorders `levels`.
    """
    common = 0
    for place in range(len(levels)):
        if sums[levels[place]]["weight"] * total["rows"] / total["weight"] >= _LEVEL_ROWS:
            levels[common], levels[place] = levels[place], levels[common]
            common += 1
    if common < 2:
        return best
    for sign, cuts in ((-1, (common + 1) // 2), (1, (common - 1) // 2)):
        _sort_by_mean(levels[:common], sums, sign)
        best, found = best_cut(levels, cuts, sums, total, min_leaf, best)
        if found >= 0:
            sides[:] = RIGHT
            for level in levels[: found + 1]:
                sides[level] = LEFT
    return best


@inner
def _sort_by_mean(levels: np.ndarray, sums: np.ndarray, sign: int) -> None:
    for end in range(1, len(levels)):
        level, place = levels[end], end
        key = sign * _shrunk_mean(sums, level)
        while place and sign * _shrunk_mean(sums, levels[place - 1]) > key:
            levels[place] = levels[place - 1]
            place -= 1
        levels[place] = level


@inner
def _shrunk_mean(sums: np.ndarray, level: int) -> float:
    return sums[level]["gradient"] / (sums[level]["weight"] + _LEVEL_SHRINKAGE)
