"""The linear algebra of the blocks in one layout, with all coefficients in one vector."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesdm.numeric.blocks import Block
from bayesdm.numeric.jit import FAST_MATH, kernel
from bayesdm.samplers.additive.banded import (
    BandCholesky,
    Cholesky,
    add_gram,
    factor_band,
    factor_corner,
)
from bayesdm.samplers.additive.layout import Layout

_NO_BAND, _NO_ROWS = np.zeros((0, 1)), np.zeros((0, 0))
Roots = Mapping[Block, np.ndarray]


class Gram(NamedTuple):
    """B' W B, for the basis B and the diagonal matrix W of working weights."""

    band: np.ndarray
    border: np.ndarray
    corner: np.ndarray


class System:
    def __init__(self, layout: Layout) -> None:
        self.layout, self.places = layout, layout.places()
        self.size = layout.band_size + layout.border_size
        rows = layout.blocks[0].basis.shape[0]
        thin = [block for block in layout.blocks if sparse.issparse(block.basis)]
        dense = [block.basis.T for block in layout.blocks if block not in thin]
        self._dense = np.ascontiguousarray(np.vstack([np.zeros((0, rows)), *dense]))
        bases = [sparse.csr_array((rows, 0)), *(sparse.csr_array(block.basis) for block in thin)]
        order = np.argsort(np.concatenate(list(self.places.values())))
        self._sparse = sparse.hstack(bases, "csr", float)[:, order[: self.size - len(self._dense)]]
        self._sparse.sum_duplicates()
        starts, columns = (
            self._sparse.indptr.astype(np.uint32),
            self._sparse.indices.astype(np.uint32),
        )
        self._csr = starts, columns, self._sparse.data
        self._neighbours = {
            block: places[block.neighbours].astype(np.uint32)
            for block, places in self.places.items()
        }

    def as_vector(self, by_block: Mapping[Block, np.ndarray]) -> np.ndarray:
        vector = np.empty(self.size)
        for block, places in self.places.items():
            vector[places] = by_block[block]
        return vector

    def by_block(self, vector: np.ndarray) -> dict[Block, np.ndarray]:
        return {block: vector[places] for block, places in self.places.items()}

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        """The basis times coefficients."""
        return _times(*self._csr, self._dense, coefficients)

    def transposed_times(self, by_row: np.ndarray) -> np.ndarray:
        return _transposed_times(*self._csr, self._dense, by_row, self.size)

    def gram(self, working_weights: np.ndarray) -> Gram:
        size, dense = self.layout.band_size, len(self._dense)
        band = np.zeros((size, 1 + self.layout.bandwidth))
        rows = np.zeros((self.layout.border_size, self.size))
        add_gram(*self._csr, working_weights, band, rows)
        weighted, last = self._dense * working_weights, rows[len(rows) - dense :]
        last[:, self.size - dense :] = weighted @ self._dense.T
        if thin := self.size - dense:
            for row, column in zip(last, weighted, strict=True):
                row[:thin] = _transposed_times(*self._csr, _NO_ROWS, column, thin)
        return Gram(band, rows[:, :size].copy(), rows[:, size:].copy())

    def factor(
        self, gram: Gram, scale: float, roots: Roots, known: BandCholesky | None
    ) -> Cholesky:
        """Factorise `scale * gram` plus the prior precision. `known` is an unchanged band's."""
        if known is None:
            band = scale * gram.band
            for block in self.layout.banded:
                add_precision(self._neighbours[block], roots[block], band, _NO_ROWS, 0)
            known = factor_band(band, scale * gram.border)
        corner, first = scale * gram.corner, self.layout.band_size
        for block in self.layout.bordering:
            add_precision(self._neighbours[block], roots[block], _NO_BAND, corner, first)
        return factor_corner(known, corner)

    def penalty(self, coefficients: np.ndarray, roots: Roots) -> float:
        """Minus the log prior density of coefficients, without its determinant."""
        total = 0.0
        for block, neighbours in self._neighbours.items():
            total += _half_square(neighbours, roots[block], coefficients)
        return total


@kernel(fastmath=FAST_MATH)
def _times(
    starts: np.ndarray, columns: np.ndarray, entries: np.ndarray, dense: np.ndarray, x: np.ndarray
) -> np.ndarray:
    product = np.zeros(dense.shape[1])
    for row in range(len(product) if len(entries) else 0):
        total, a = 0.0, starts[row]
        # Rows are short, and a `for` would be vectorised at a loss.
        while a < starts[row + 1]:
            total += entries[a] * x[columns[a]]
            a += np.uint32(1)
        product[row] = total
    for j in range(len(dense)):
        coefficient = x[len(x) - len(dense) + j]
        for row in range(len(product)):
            product[row] += coefficient * dense[j, row]
    return product


@kernel(fastmath=FAST_MATH)
def _transposed_times(
    starts: np.ndarray,
    columns: np.ndarray,
    entries: np.ndarray,
    dense: np.ndarray,
    by_row: np.ndarray,
    size: int,
) -> np.ndarray:
    product = np.zeros(size)
    for row in range(len(by_row) if len(entries) else 0):
        value = by_row[row]
        for a in range(starts[row], starts[row + 1]):
            product[columns[a]] += entries[a] * value
    for j in range(len(dense)):
        total = 0.0
        for row in range(len(by_row)):
            total += dense[j, row] * by_row[row]
        product[size - len(dense) + j] = total
    return product


@kernel
def add_precision(
    neighbours: np.ndarray, root: np.ndarray, band: np.ndarray, corner: np.ndarray, first: int
) -> None:
    """Add R'R to the band, or if that is empty to the corner, which starts at place `first`."""
    for row in range(len(root)):
        for a in range(root.shape[1]):
            i, entry = neighbours[row, a], root[row, a]
            for b in range(a + 1):
                low, high = min(i, neighbours[row, b]), max(i, neighbours[row, b])
                if len(band):
                    band[low, np.uint32(high - low)] += entry * root[row, b]
                else:
                    corner[high - first, low - first] += entry * root[row, b]


@kernel
def _half_square(neighbours: np.ndarray, root: np.ndarray, x: np.ndarray) -> float:
    total = 0.0
    for row in range(len(root)):
        whitened = 0.0
        for a in range(root.shape[1]):
            whitened += root[row, a] * x[neighbours[row, a]]
        total += whitened**2
    return total / 2
