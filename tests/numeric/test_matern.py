"""Kriging, waves and knots against dense linear algebra and brute force."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from scipy.spatial.distance import cdist

from bayesdm.numeric.knots import earlier_neighbours, farthest_points
from bayesdm.numeric.matern import WAVES, Shape, draw_waves, krige, sum_waves
from bayesdm.numeric.tabulated import Tabulated


@given(st.integers(0, 99), st.integers(0, 6))
def test_kriging_solves_the_dense_system(seed, count):
    rng = np.random.default_rng(seed)
    points, knots, shape = rng.random((40, 3)), rng.random((6, 3)), Shape(rng.uniform(0.2, 2), 0.5)
    neighbours = np.tile(np.where(np.arange(6) < count, np.arange(6), -1), (40, 1))
    weights, variance = krige(points, knots, neighbours, [Shape(1.0, 2.0), shape])
    among, between = (
        np.exp(-2 * cdist(knots[:count], p) / shape.range) for p in (knots[:count], points)
    )
    expected = np.linalg.solve(among, between)
    np.testing.assert_allclose(weights[:, 1, :count], expected.T, atol=1e-3)
    np.testing.assert_array_equal(weights[:, 1, count:], 0)
    np.testing.assert_allclose(variance[:, 1], 1 - (expected * between).sum(axis=0), atol=1e-3)


@given(st.integers(0, 99), st.sampled_from([8, 32, 33]))
def test_many_shapes_at_once_are_kriged_as_each_is_alone(seed, count):
    rng = np.random.default_rng(seed)
    points, knots = rng.random((200, 3)), rng.random((90, 3))
    points[:5] = knots[:5]
    neighbours = np.sort(cdist(points, knots).argsort()[:, :6], axis=1)
    neighbours[::7, 4:] = -1
    shapes = [Shape(rng.uniform(0.2, 2), rng.choice([0.5, 1.0])) for _ in range(count)]
    alone = [krige(points, knots, neighbours, [shape]) for shape in shapes]
    for together, each in zip(
        krige(points, knots, neighbours, shapes), zip(*alone, strict=True), strict=True
    ):
        np.testing.assert_allclose(together, np.concatenate(each, axis=1), atol=1e-8)


@pytest.mark.parametrize("smoothness", [0.5, 1, 2.5])
def test_waves_have_the_matern_variogram_at_every_scale(smoothness):
    rng, shape, apart = np.random.default_rng(0), Shape(3, smoothness), np.geomspace(0.2, 30, 6)
    points = np.outer(np.append(0, apart), [0.6, 0.8, 0]).astype(np.float32)
    values = sum_waves(points, draw_waves(rng.random((6000, WAVES, 4)), shape))
    variogram = np.square(values[1:] - values[0]).mean(axis=1) / 2
    np.testing.assert_allclose(variogram, 1 - shape.correlation(apart), rtol=0.07)
    assert shape.correlation(3) == pytest.approx(0.135, abs=0.006)


@given(st.integers(0, 99))
def test_each_knot_is_the_farthest_and_none_is_repeated(seed):
    points = np.random.default_rng(seed).integers(3, size=(50, 3)).astype(float)
    picked, gaps = farthest_points(points, 40)
    assert len(picked) == len(np.unique(points, axis=0))
    for count, gap in enumerate(gaps, 1):
        assert gap == pytest.approx(cdist(points, points[picked[:count]]).min(axis=1).max())


def test_a_stray_knot_does_not_reach_far_back():
    knots = np.outer(np.arange(500.0), [1, 0, 0])
    knots[400] = 3, 1000, 0
    neighbours = earlier_neighbours(knots, 3)
    np.testing.assert_array_equal(neighbours[[1, 200]], [[0, -1, -1], [199, 198, 197]])
    assert neighbours[400].min() > 390


def test_a_table_of_cubics_matches_its_function_within_and_beyond():
    x = np.append(np.linspace(-30, 30, 1001), [-8, 8, np.nan])
    np.testing.assert_allclose(Tabulated(special.log_ndtr)(x), special.log_ndtr(x), rtol=1e-7)
