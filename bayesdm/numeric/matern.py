"""The Matérn covariance, among points in three dimensions.

With smoothness v, the correlation at distance d is 2^(1 - v) x^v K_v(x) / Gamma(v), where
x = sqrt(8 v) d / range. It is about 0.13 at the range.
"""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from bayesdm.numeric.jit import FAST_MATH, elementwise, inner, kernel, reduction, subroutine
from bayesdm.numeric.simd import pointers_to

# The table of correlations ends at this many ranges.
_TABLE_SIZE, _TABLE_END = 2**15, 8.0
# Larger than the table's error, which would otherwise spoil a matrix of very close points.
_JITTER = 1e-5
_BATCH, _FAR = 32, 1e100
# With this many shapes, it is quicker to vectorise over them than over the points.
_MANY_SHAPES = 8
_CACHED_PAIRS = 1024
WAVES = 24
# The edges of the waves' bands of frequency, in radians for each range.
_BANDS = np.geomspace(0.7, 700, WAVES + 1)[1:-1]


class Shape(NamedTuple):
    """All that a field's correlations depend on."""

    range: float
    smoothness: float

    def correlation(self, apart: Any) -> Any:
        """At distances above zero."""
        from scipy.special import gamma, kv

        smoothness = self.smoothness
        x = math.sqrt(8 * smoothness) * apart / self.range
        return 2 ** (1 - smoothness) / gamma(smoothness) * x**smoothness * kv(smoothness, x)


@cache
def _correlations(smoothness: float) -> np.ndarray:
    from scipy.interpolate import CubicSpline

    # Bessel functions are slow, and the correlation is smooth in the log of the distance.
    apart = np.linspace(0, _TABLE_END, _TABLE_SIZE + 1)[1:-1]
    few = np.geomspace(apart[0], apart[-1], 1000)
    spline = CubicSpline(np.log(few), Shape(1, smoothness).correlation(few))
    return np.concatenate([[1], spline(np.log(apart)), [0, 0]])


@lru_cache(8)
def _tables(*smoothnesses: float) -> np.ndarray:
    return np.array(list(map(_correlations, smoothnesses)))


class Kriging(NamedTuple):
    """The distribution of a field of sd 1 at some points, given its values at their neighbours."""

    weights: np.ndarray  # (point, shape, neighbour)
    variance: np.ndarray  # (point, shape)


def krige(
    points: np.ndarray,
    knots: np.ndarray,
    neighbours: np.ndarray,
    shapes: Sequence[Shape],
    dtype: type = np.float64,
) -> Kriging:
    """`neighbours` is (point, k) positions among `knots`; a short row ends with -1s."""
    ranges, smoothnesses = np.array(shapes).T
    distinct, which = np.unique(smoothnesses, return_inverse=True)
    tables = _tables(*distinct.tolist())
    steps = _TABLE_SIZE / _TABLE_END / ranges
    shape = len(points), len(shapes)
    result = Kriging(np.empty((*shape, neighbours.shape[1]), dtype), np.empty(shape))
    if len(shapes) < _MANY_SHAPES:
        _krige_points_together(points, knots, neighbours, steps, tables, which, result)
        return result
    order = np.lexsort(neighbours.T)
    for first in range(0, len(shapes), _BATCH):
        lanes = np.arange(first, first + _BATCH).clip(max=len(shapes) - 1)
        batch = _Shapes(tables, which[lanes], steps[lanes])
        _krige_shapes_together(points, knots, neighbours, order, batch, first, result)
    return result


class _Shapes(NamedTuple):
    """A batch of shapes: each one's row of `tables`, and its entries for each unit of distance."""

    tables: np.ndarray
    which: np.ndarray
    steps: np.ndarray


@inner
def distance(a: np.ndarray, b: np.ndarray) -> float:
    return math.sqrt((a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2)


@inner
def _look_up(table: np.ndarray, gap: float, step: float) -> float:
    position = min(gap * step, _TABLE_SIZE)
    below = np.uint32(position)
    rise = table[below + np.uint32(1)] - table[below]
    return table[below] + (position - below) * rise + (_JITTER if gap == 0 else 0.0)


@kernel(fastmath=FAST_MATH)
def _krige_points_together(
    points: np.ndarray,
    knots: np.ndarray,
    neighbours: np.ndarray,
    steps: np.ndarray,
    tables: np.ndarray,
    which: np.ndarray,
    result: Kriging,
) -> None:
    """A batch of points goes along the last axis, so that their small systems vectorise."""
    k = neighbours.shape[1]
    apart, system = np.ones((k + 1, k + 1, _BATCH)), np.empty((k + 1, k + 1, _BATCH))
    for first in range(0, len(points), _BATCH):
        count = min(_BATCH, len(points) - first)
        for p in range(count):
            _distances(points[first + p], knots, neighbours[first + p], apart[:, :, p])
        for s in range(len(steps)):
            _correlate(apart, tables[which[s]], steps[s], system)
            _factorise(system)
            _solve(system)
            for p in range(count):
                _store(system, p, result, first + p, s)


@kernel(fastmath=FAST_MATH)
def _krige_shapes_together(
    points: np.ndarray,
    knots: np.ndarray,
    neighbours: np.ndarray,
    order: np.ndarray,
    shapes: _Shapes,
    first: int,
    result: Kriging,
) -> None:
    """The cells of a map share pairs of knots, and in this order often all their neighbours."""
    k, previous = neighbours.shape[1], -1
    system = np.empty((k + 1, k + 1, _BATCH))
    pairs, correlations = np.full(_CACHED_PAIRS, -1), np.empty((_CACHED_PAIRS, _BATCH))
    for p in order:
        own, is_new = neighbours[p], previous < 0
        for j in range(k):
            is_new |= own[j] != neighbours[previous, j]
        if is_new:
            _correlate_knots(knots, own, shapes, pairs, correlations, system)
            _factorise(system)
        for j in range(k):
            gap = distance(knots[own[j]], points[p]) if own[j] >= 0 else _FAR
            _correlate_shapes(gap, shapes, system[j, k])
        _solve(system)
        for lane in range(min(_BATCH, result.variance.shape[1] - first)):
            _store(system, lane, result, p, first + lane)
        previous = p


@reduction
def _correlate_knots(
    knots: np.ndarray,
    own: np.ndarray,
    shapes: _Shapes,
    pairs: np.ndarray,
    correlations: np.ndarray,
    system: np.ndarray,
) -> None:
    """The upper triangle among the neighbours. `pairs` says whose `correlations` are kept."""
    for j in range(len(own)):
        for lane in range(_BATCH):
            system[j, j, lane] = 1 + _JITTER
        for i in range(j + 1, len(own)):
            pair = own[j] * len(knots) + own[i] if own[i] >= 0 else len(knots) ** 2
            slot = (pair + 97 * (pair // _CACHED_PAIRS)) % _CACHED_PAIRS
            if pairs[slot] != pair:
                pairs[slot] = pair
                gap = distance(knots[own[j]], knots[own[i]]) if own[i] >= 0 else _FAR
                _correlate_shapes(gap, shapes, correlations[slot])
            for lane in range(_BATCH):
                system[j, i, lane] = correlations[slot, lane]


@reduction
def _correlate_shapes(gap: float, shapes: _Shapes, out: np.ndarray) -> None:
    for lane in range(_BATCH):
        out[lane] = _look_up(shapes.tables[np.uint32(shapes.which[lane])], gap, shapes.steps[lane])


@inner
def _store(system: np.ndarray, lane: int, result: Kriging, point: int, shape: int) -> None:
    k = len(system) - 1
    result.variance[point, shape] = max(system[k, k, lane], 0)
    for j in range(k):
        result.weights[point, shape, j] = system[j, k, lane]


@subroutine
def _distances(point: np.ndarray, knots: np.ndarray, own: np.ndarray, apart: np.ndarray) -> None:
    """The upper triangle, among the neighbours and then the point. An absent one is far away."""
    for j in range(len(own)):
        apart[j, len(own)] = distance(knots[own[j]], point) if own[j] >= 0 else _FAR
        for i in range(j + 1, len(own)):
            apart[j, i] = distance(knots[own[j]], knots[own[i]]) if own[i] >= 0 else _FAR


@reduction
def _correlate(apart: np.ndarray, table: np.ndarray, step: float, system: np.ndarray) -> None:
    for j in range(len(system)):
        for p in range(_BATCH):
            system[j, j, p] = 1 + _JITTER
        for i in range(j + 1, len(system)):
            for p in range(_BATCH):
                system[j, i, p] = _look_up(table, apart[j, i, p], step)


@reduction
def _factorise(system: np.ndarray) -> None:
    """Gaussian elimination among the neighbours.

    The lower triangle is left with the ratios, and the diagonal with one over each pivot.
    """
    k = len(system) - 1
    for j in range(k):
        for lane in range(_BATCH):
            system[j, j, lane] = 1 / system[j, j, lane]
        for i in range(j + 1, k):
            _multiply(system[i, j], system[j, i], system[j, j])
            for column in range(i, k):
                _subtract_product(system[i, column], system[i, j], system[j, column])


@reduction
def _solve(system: np.ndarray) -> None:
    """The last column goes from the point's correlations to its weights, above its variance."""
    k = len(system) - 1
    for lane in range(_BATCH):
        system[k, k, lane] = 1 + _JITTER
    for j in range(k):
        _multiply(system[k, j], system[j, k], system[j, j])
        for i in range(j + 1, k + 1):
            _subtract_product(system[i, k], system[i, j], system[j, k])
    for j in range(k - 1, -1, -1):
        weight = system[j, k]
        for lane in range(_BATCH):
            weight[lane] = system[k, j, lane]
        for i in range(j + 1, k):
            _subtract_product(weight, system[i, j], system[i, k])


@elementwise
def _multiply(target: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    for lane in range(len(target)):
        target[lane] = a[lane] * b[lane]


@intrinsic
def _subtract_product(typing: Any, target: Any, a: Any, b: Any) -> Any:
    """`target -= a * b` for a batch. As a loop, its checks for overlap would cost the most."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        batch, start = ir.VectorType(ir.DoubleType(), _BATCH), ir.IntType(64)(0)
        pointers = [
            pointers_to(context, builder, kind, array, start, batch, 1)[0]
            for kind, array in zip(signature.args, args, strict=True)
        ]
        old, left, right = (builder.load(pointer, align=8) for pointer in pointers)
        product = builder.fmul(left, right, flags=["contract"])
        builder.store(builder.fsub(old, product, flags=["contract"]), pointers[0], align=8)

    return types.void(target, a, b), generate


def draw_waves(uniforms: np.ndarray, shape: Shape) -> np.ndarray:
    """Plane waves whose sum is a field of sd 1, from (draw, wave, 4) uniforms.

    Returns (wave, 5, draw): cycles per unit along each axis, a phase and an amplitude. Each wave
    has its own band of the spectrum, so the covariance is exact and no scale is left to luck.
    """
    from scipy.special import betainc, betaincinv

    within, height, angle, phase = uniforms.T
    # In three dimensions, 8 v / (8 v + frequency^2) has a Beta(v, 3/2) distribution.
    smoothness, knee = shape.smoothness, 8 * shape.smoothness
    above = np.concatenate([[1], betainc(smoothness, 1.5, knee / (knee + _BANDS**2)), [0]])[:, None]
    shares = -np.diff(above, axis=0)
    drawn = betaincinv(smoothness, 1.5, above[:-1] - within * shares)
    frequency = np.sqrt(knee / drawn - knee).clip(max=100 * _BANDS[-1]) / math.tau / shape.range
    z = 2 * height - 1
    ring = np.sqrt(1 - z**2)
    direction = ring * np.cos(math.tau * angle), ring * np.sin(math.tau * angle), z
    amplitude = np.broadcast_to(np.sqrt(2 * shares), phase.shape)
    parts = [*(frequency * part for part in direction), phase, amplitude]
    return np.stack(parts, axis=1, dtype=np.float32)


@kernel(fastmath={"contract"})
def sum_waves(points: np.ndarray, waves: np.ndarray) -> np.ndarray:
    """(point, draw), all float32. Points should be measured from somewhere near."""
    values = np.zeros((len(points), waves.shape[2]), np.float32)
    for p in range(len(points)):
        x, y, z, row = points[p, 0], points[p, 1], points[p, 2], values[p]
        for w in range(len(waves)):
            east, north, up, phase = waves[w, 0], waves[w, 1], waves[w, 2], waves[w, 3]
            amplitude = waves[w, 4]
            for d in range(len(row)):
                cycles = east[d] * x + north[d] * y + up[d] * z + phase[d]
                row[d] += amplitude[d] * _cosine(cycles - np.rint(cycles))
    return values


@inner
def _cosine(cycles: np.float32) -> np.float32:
    """Within 0.002, for up to half a cycle either way."""
    square = cycles * cycles
    return np.float32(0.99857) + square * (
        np.float32(-19.5528) + square * (np.float32(61.1076) - square * np.float32(59.5803))
    )
