"""Symmetric matrices that are banded but for a few dense last rows, and their Cholesky factors.

A `band` is (column, 1 + bandwidth), from the diagonal down.
The dense rows are a `border` (dense row, band column) and a square `corner`.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesdm.numeric.jit import FAST_MATH, kernel, reduction
from bayesdm.samplers.additive.tiled_cholesky import factor_in_tiles

# Up to this size, calling LAPACK takes longer than the factorising.
_SMALL_CORNER = 32


class BandCholesky(NamedTuple):
    """The part of a factor that does not depend on the corner."""

    band: np.ndarray
    border: np.ndarray
    border_gram: np.ndarray
    log_determinant: float


class Cholesky(NamedTuple):
    """A lower triangular L, where the matrix is L L'."""

    banded: BandCholesky
    corner: np.ndarray
    log_determinant: float

    def solve(self, vector: np.ndarray) -> np.ndarray:
        return _solve(self.banded.band, self.banded.border, self.corner, vector)

    def solve_transposed(self, vector: np.ndarray) -> np.ndarray:
        return _solve_transposed(self.banded.band, self.banded.border, self.corner, vector)

    def times_transposed(self, vector: np.ndarray) -> np.ndarray:
        return _times_transposed(self.banded.band, self.banded.border, self.corner, vector)


def factor_band(band: np.ndarray, border: np.ndarray) -> BandCholesky:
    """Overwrites both."""
    if band.shape[1] == 1:
        border /= np.sqrt(band, out=band).T
    else:
        factor_in_tiles(band, border)
    log_determinant = float(np.log(band[:, 0]).sum())
    return BandCholesky(band, border, border @ border.T, log_determinant)


def factor_corner(banded: BandCholesky, corner: np.ndarray) -> Cholesky:
    """Reads the corner's lower triangle. Raises `LinAlgError` unless all is positive definite."""
    lower = corner - banded.border_gram
    if len(lower) <= _SMALL_CORNER:
        log_determinant = _small_cholesky(lower)
    else:
        lower = np.linalg.cholesky(lower)
        log_determinant = float(np.log(lower.diagonal()).sum())
    log_determinant += banded.log_determinant
    if not math.isfinite(log_determinant):
        raise np.linalg.LinAlgError("The matrix is not positive definite.")
    return Cholesky(banded, lower, log_determinant)


@kernel
def add_gram(
    starts: np.ndarray,
    columns: np.ndarray,
    entries: np.ndarray,
    weights: np.ndarray,
    band: np.ndarray,
    dense_rows: np.ndarray,
) -> None:
    """Add the lower triangle of A' diag(weights) A, for A in CSR form with sorted columns."""
    size = len(band)
    for row in range(len(weights)):
        for a in range(starts[row], starts[row + 1]):
            i, weighted = columns[a], weights[row] * entries[a]
            if i < size:
                for b in range(starts[row], a + 1):
                    band[np.uint32(columns[b]), np.uint32(i - columns[b])] += weighted * entries[b]
            else:
                for b in range(starts[row], a + 1):
                    dense_rows[i - size, columns[b]] += weighted * entries[b]


@reduction
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(b)):
        total += a[i] * b[i]
    return total


@reduction
def _subtract_multiple(target: np.ndarray, factor: float, source: np.ndarray) -> None:
    for i in range(len(target)):
        target[i] -= factor * source[i]


@reduction
def _solve_band(band: np.ndarray, x: np.ndarray) -> None:
    size, width = band.shape
    for j in range(size):
        x[j] /= band[j, 0]
        if width > 1:
            _subtract_multiple(x[j + 1 : min(j + width, size)], x[j], band[j, 1:])


@reduction
def _solve_band_transposed(band: np.ndarray, x: np.ndarray) -> None:
    """The four newest values stay in registers: reading them back as a vector would stall."""
    size, width = band.shape
    a = b = c = d = 0.0
    for j in range(size - 1, -1, -1):
        column = band[j]
        if width > 4:
            far = x[j] - _dot(column[5:], x[j + 5 : min(j + width, size)])
            rest = far - column[4] * d - column[3] * c - column[2] * b - column[1] * a
        else:
            rest = x[j] - _dot(column[1:], x[j + 1 : min(j + width, size)])
        a, b, c, d = rest / column[0], a, b, c
        x[j] = a


@kernel(fastmath=FAST_MATH)
def _small_cholesky(matrix: np.ndarray) -> float:
    """Overwrites the lower triangle. Returns the factor's log determinant."""
    log_determinant = 0.0
    for i in range(len(matrix)):
        for j in range(i + 1):
            rest = matrix[i, j] - _dot(matrix[i], matrix[j, :j])
            matrix[i, j] = rest / matrix[j, j] if j < i else math.sqrt(rest)
        log_determinant += math.log(matrix[i, i])
    return log_determinant


@kernel(fastmath=FAST_MATH)
def _solve(band: np.ndarray, border: np.ndarray, corner: np.ndarray, b: np.ndarray) -> np.ndarray:
    x, size = b.copy(), len(band)
    _solve_band(band, x)
    for i in range(len(corner)):
        known = _dot(border[i], x[:size]) + _dot(corner[i], x[size : size + i])
        x[size + i] = (x[size + i] - known) / corner[i, i]
    return x


@kernel(fastmath=FAST_MATH)
def _solve_transposed(
    band: np.ndarray, border: np.ndarray, corner: np.ndarray, b: np.ndarray
) -> np.ndarray:
    x, size = b.copy(), len(band)
    for i in range(len(corner) - 1, -1, -1):
        x[size + i] /= corner[i, i]
        _subtract_multiple(x[size : size + i], x[size + i], corner[i])
        _subtract_multiple(x[:size], x[size + i], border[i])
    _solve_band_transposed(band, x)
    return x


@kernel(fastmath=FAST_MATH)
def _times_transposed(
    band: np.ndarray, border: np.ndarray, corner: np.ndarray, x: np.ndarray
) -> np.ndarray:
    product, (size, width) = np.zeros(len(x)), band.shape
    for j in range(size):
        product[j] = _dot(band[j], x[j : min(j + width, size)])
    for i in range(len(corner)):
        _subtract_multiple(product[:size], -x[size + i], border[i])
        _subtract_multiple(product[size : size + i + 1], -x[size + i], corner[i])
    return product
