import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesdm.numeric import lane_sets
from bayesdm.numeric.lane_sets import add_in_two, as_lane_bits, multiply_in_two, sums_in
from bayesdm.numeric.simd import TILE, TILE_WORDS

TILES = 3
ROWS, WORDS = TILES * TILE, (0, TILES * TILE_WORDS)


def two_sets(seed):
    rng = np.random.default_rng(seed)
    return rng.random((2, ROWS)) < rng.random((2, 1)), rng.normal(size=(2, ROWS)).astype("f4")


@pytest.mark.parametrize("features", [lane_sets.FEATURES, ""], ids=["this processor", "portable"])
def test_changes_reach_the_rows_of_their_sets_and_tiles_alone(features, monkeypatch):
    monkeypatch.setattr(lane_sets, "FEATURES", features)

    @numba.njit
    def change(added, multiplied, bits, numbers):
        add_in_two(added, bits, WORDS, numbers, 1, TILES)
        multiply_in_two(multiplied, bits, WORDS, numbers, 1, TILES)

    flags, values = two_sets(0)
    numbers, changed = np.float32([0.3, -7]), values.copy()
    change(*changed, as_lane_bits(flags), tuple(numbers))
    flags[:, :TILE] = False
    np.testing.assert_allclose(changed[0], values[0] + numbers @ flags, atol=1e-6)
    factors = np.where(flags, numbers[:, None], 1).prod(axis=0)
    np.testing.assert_allclose(changed[1], values[1] * factors, rtol=1e-6)


@numba.njit
def sums(values, weights, bits):
    plain = sums_in((values,), bits, WORDS[:1], 0, TILES)
    return plain + sums_in((values, weights), bits, WORDS, 0, TILES)


@given(st.integers(0, 2**32), st.integers(-15, 30))
def test_sums_match_numpy_at_any_scale(seed, exponent):
    flags, (values, weights) = two_sets(seed)
    scaled = values * np.float32(10.0**exponent)
    found = np.array(sums(scaled, weights, as_lane_bits(flags)), float) / 10.0**exponent
    expected = [flags[0] @ values.astype(float), *flags @ (values * weights).astype(float)]
    np.testing.assert_allclose(found, expected, atol=1e-4)
