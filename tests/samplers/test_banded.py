import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesdm.samplers.additive.banded import factor_band, factor_corner


def bordered_matrix(size, width, dense, filled, seed):
    rng = np.random.default_rng(seed)
    rows, columns = np.indices((size + dense,) * 2)
    is_allowed = (rows > columns) & ((rows - columns < width) | (rows >= size))
    lower = rng.normal(size=rows.shape) * is_allowed * (rng.random(rows.shape) < filled)
    return lower + lower.T + np.diag(1 + np.abs(lower + lower.T).sum(axis=0))


def factor(matrix, size, width):
    band = np.zeros((size, width))
    for below in range(min(width, size)):
        band[: size - below, below] = matrix[:size, :size].diagonal(-below)
    return factor_corner(factor_band(band, matrix[size:, :size].copy()), matrix[size:, size:])


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    size=st.integers(1, 90),
    width=st.integers(1, 45),
    dense=st.integers(0, 40),
    filled=st.sampled_from([0.01, 0.2, 1]),
    seed=st.integers(0, 99),
)
def test_a_bordered_band_is_factorised_as_a_dense_matrix_is(size, width, dense, filled, seed):
    matrix = bordered_matrix(size, width, dense, filled, seed)
    found, lower = factor(matrix, size, width), np.linalg.cholesky(matrix)
    x = np.random.default_rng(seed).normal(size=len(matrix))
    assert found.log_determinant == pytest.approx(np.log(lower.diagonal()).sum())
    np.testing.assert_allclose(found.times_transposed(x), lower.T @ x, atol=1e-10)
    np.testing.assert_allclose(found.solve(lower @ x), x, atol=1e-10)
    np.testing.assert_allclose(found.solve_transposed(lower.T @ x), x, atol=1e-10)


@pytest.mark.parametrize("width", [1, 12])
def test_a_band_that_is_not_positive_definite_is_refused(width):
    matrix = bordered_matrix(30, width, 2, 1, seed=0)
    matrix[17, 17] = -1
    with np.errstate(invalid="ignore"), pytest.raises(np.linalg.LinAlgError):
        factor(matrix, 30, width)
