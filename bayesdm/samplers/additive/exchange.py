"""A Gibbs update that moves a pattern between a fixed field and every time of a changing one.

The data see only their sum, so updating each given the other would trade the pattern slowly.
"""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
from scipy import sparse

from bayesdm.numeric.blocks import Block
from bayesdm.samplers.additive.banded import factor_band, factor_corner
from bayesdm.samplers.additive.system import Roots, add_precision


class Exchange:
    """Adds a vector to `fixed` and subtracts it from each repeat in `changing`.

    The likelihood does not change, so the vector's conditional is Gaussian, from the priors alone.
    """

    def __init__(self, fixed: Block, changing: Block) -> None:
        self.fixed, self.changing = fixed, changing
        self._neighbours = fixed.neighbours.astype(np.uint32)
        self._width = 1 + int(np.ptp(fixed.neighbours, axis=1).max())

    @classmethod
    def among(cls, blocks: Sequence[Block]) -> Iterator[Self]:
        """One for each block that repeats the basis of another."""
        for changing in blocks:
            if (basis := changing.repeated_basis) is None:
                continue
            for fixed in blocks:
                is_alike = sparse.issparse(fixed.basis) and fixed.basis.shape == basis.shape
                if is_alike and not (fixed.basis != basis).nnz and fixed.neighbours.shape[1] > 1:
                    yield cls(fixed, changing)

    def draw(
        self, coefficients: dict[Block, np.ndarray], roots: Roots, rng: np.random.Generator
    ) -> None:
        fixed, changing, (size, count) = self.fixed, self.changing, self._neighbours.shape
        # (time, knot, neighbour): how each whitened value falls as the vector rises.
        folded = roots[changing].reshape(-1, size, roots[changing].shape[1] // count, count).sum(2)
        own, other = (
            np.einsum("ij,ij->i", roots[block], coefficients[block][block.neighbours])
            for block in (fixed, changing)
        )
        entries = np.einsum("tk,tkj->kj", other.reshape(-1, size), folded)
        entries -= own[:, None] * roots[fixed]
        gradient = np.bincount(self._neighbours.ravel(), entries.ravel(), size)
        # At every time a knot's row is a multiple of the first time's.
        multiples = np.sqrt(np.square(folded[..., 0] / folded[0, :, 0]).sum(axis=0))
        band, nothing = np.zeros((size, self._width)), np.zeros((0, 0))
        for root in (roots[fixed], folded[0] * multiples[:, None]):
            add_precision(self._neighbours, root, band, nothing, 0)
        factor = factor_corner(factor_band(band, np.zeros((0, size))), nothing)
        vector = factor.solve_transposed(factor.solve(gradient) + rng.standard_normal(size))
        coefficients[fixed] = coefficients[fixed] + vector
        coefficients[changing] = coefficients[changing] - np.tile(vector, len(folded))
