"""Drawing cells in proportion to their weights, spread evenly, from a grid seen piece by piece.

Each cell has a uniform number, and those with the least number per weight are taken (sequential
Poisson sampling; Ohlsson 1998, Journal of Official Statistics 14, 149-162).
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

# Blocks of up to 2**12 cells a side each get their share of the sample.
_LEVELS = 12
_GOLDEN_RATIO_BITS = np.uint64(0x9E3779B97F4A7C15)


def stratified_uniform(
    rows: np.ndarray, columns: np.ndarray, seed: np.uint64, wanted_below: np.ndarray
) -> np.ndarray:
    """A uniform number for each cell. An aligned block of 4**k cells has one in each 4**-k.

    The digits in base 4 shuffle the quadrants of ever larger blocks. A number that reaches
    `wanted_below` is left unfinished, which spares most of the work.
    """
    numbers, unfinished = np.zeros(len(rows)), np.arange(len(rows))
    rows, columns = rows.astype(np.uint64), columns.astype(np.uint64)
    digits = np.ones(len(rows), np.uint64)
    for level in range(1, _LEVELS + 1):
        quadrant = 2 * (rows & 1) + (columns & 1)
        rows, columns = rows >> 1, columns >> 1
        digit = (quadrant + _hash(rows, columns, digits, seed)) & 3
        numbers[unfinished] += digit / 4.0**level
        kept = np.flatnonzero(numbers[unfinished] < wanted_below[unfinished])
        unfinished, rows, columns = unfinished[kept], rows[kept], columns[kept]
        digits = 4 * digits[kept] + digit[kept]
    numbers[unfinished] += _hash(rows, columns, digits, seed) / 2.0**64 / 4.0**_LEVELS
    return numbers


def _hash(rows: np.ndarray, columns: np.ndarray, digits: np.ndarray, seed: np.uint64) -> np.ndarray:
    """SplitMix64 of a place, so that the draw does not depend on how the grid is cut."""
    bits = ((rows << 32 | columns) * _GOLDEN_RATIO_BITS + digits) * _GOLDEN_RATIO_BITS + seed
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> shift
        bits *= np.uint64(factor)
    return bits ^ (bits >> 31)


class Reservoir:
    """The `size` cells of least rank among those offered so far. Cells go by their flat index."""

    def __init__(self, size: int, grid_width: int, rng: np.random.Generator):
        self.size, self.grid_width = size, grid_width
        self.seed = rng.integers(2**63, dtype=np.uint64)
        self.cells, self.ranks, self.weights = np.empty(0, int), np.empty(0), np.empty(0)

    @property
    def limit(self) -> float:
        """The rank below which a cell enters."""
        return self.ranks[-1] if len(self.ranks) == self.size else np.inf

    @property
    def shortfall(self) -> float:
        """The points that heavy cells have earned beyond the one that each can take."""
        if not len(self.cells):
            return 0
        return float(np.maximum(self.ranks[-1] * self.weights - 1, 0).sum())

    def offer(
        self, cells: np.ndarray, weights: np.ndarray, is_allowed: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        """Cells are tried from the least rank up, so that `is_allowed` is asked about few."""
        if not len(cells):
            return
        rows, columns = np.divmod(cells, self.grid_width)
        # The first band of ranks holds about twice the cells needed. No rank reaches 1 / weight.
        low, high = 0.0, 2 * self.size / weights.sum()
        while low < self.limit and low * weights.min() < 1:
            high = min(high, self.limit)
            ranks = stratified_uniform(rows, columns, self.seed, 1.001 * high * weights) / weights
            batch = np.flatnonzero((low <= ranks) & (ranks < high))
            if len(batch):
                batch = batch[is_allowed(cells[batch])]
                self._admit(cells[batch], ranks[batch], weights[batch])
            low = high
            high = 8 * low if low * weights.max() < 1 else np.inf

    def shrink(self, size: int) -> None:
        self.size = size
        self._admit(self.cells[:0], self.ranks[:0], self.weights[:0])

    def _admit(self, cells: np.ndarray, ranks: np.ndarray, weights: np.ndarray) -> None:
        ranks = np.r_[self.ranks, ranks]
        best = np.argsort(ranks)[: self.size]
        self.ranks = ranks[best]
        self.cells = np.r_[self.cells, cells][best]
        self.weights = np.r_[self.weights, weights][best]

    def drawn(self) -> pd.DataFrame:
        """The cells in order, each with its weight divided by the chance that it had."""
        areas = np.maximum(self.weights, 1 / self.limit)
        return pd.DataFrame({"cell": self.cells, "area": areas}).sort_values("cell")
