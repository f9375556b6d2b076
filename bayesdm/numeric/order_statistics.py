"""Order statistics found by counting, which takes a few vectorised passes and moves nothing."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bayesdm.numeric.jit import inner, subroutine
from bayesdm.numeric.simd import reduce_lanes, splat

_LANES = 16
_LEAN = 1.3


@intrinsic
def _divide_vectors(typing: Any, values: Any, cut: Any, low: Any, high: Any) -> Any:
    """`_divide`, for as many values as fill whole vectors. LLVM does not vectorise it unaided."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(values)(context, builder, args[0])
        floats = ir.VectorType(args[1].type, _LANES)
        counts = ir.VectorType(ir.IntType(values.dtype.bitwidth), _LANES)
        cut, low, high = (splat(builder, number, _LANES) for number in args[1:])
        results = [cgutils.alloca_once_value(builder, v) for v in (counts(None), low, high)]

        def greater(a: Any, b: Any) -> Any:
            return builder.select(builder.fcmp_ordered(">", a, b), a, b)

        def lesser(a: Any, b: Any) -> Any:
            return builder.select(builder.fcmp_ordered("<", a, b), a, b)

        merges = (builder.add, greater, lesser)
        vectors = builder.bitcast(array.data, floats.as_pointer())
        whole = builder.udiv(array.nitems, array.nitems.type(_LANES))
        with cgutils.for_range(builder, whole) as loop:
            part = builder.load(builder.gep(vectors, [loop.index]), align=4)
            is_below = builder.fcmp_ordered("<=", part, cut)
            news = (
                builder.zext(is_below, counts),
                builder.select(is_below, part, low),
                builder.select(is_below, high, part),
            )
            for merge, result, new in zip(merges, results, news, strict=True):
                builder.store(merge(builder.load(result), new), result)
        totals = [
            reduce_lanes(builder, builder.load(result), merge)
            for merge, result in zip(merges, results, strict=True)
        ]
        totals[0] = builder.zext(totals[0], ir.IntType(64))
        return context.make_tuple(builder, signature.return_type, totals)

    number = values.dtype
    return types.Tuple([types.int64, number, number])(values, number, number, number), generate


@inner
def _divide(values: np.ndarray, cut: float, low: float, high: float) -> tuple[int, float, float]:
    """How many values are at most `cut`, the greatest of them, and the least of the others.

    The first of those is at least `low`, and the second at most `high`.
    """
    count, below, above = _divide_vectors(values, cut, low, high)
    for i in range(len(values) - len(values) % _LANES, len(values)):
        count += values[i] <= cut
        below = max(below, values[i] if values[i] <= cut else low)
        above = min(above, high if values[i] <= cut else values[i])
    return count, below, above


@subroutine
def value_range(values: np.ndarray) -> tuple[float, float]:
    """The least and the greatest of values that are not NaN."""
    first, infinity = values[0], values.dtype.type(np.inf)
    return _divide(values, -infinity, first, first)[2], _divide(values, infinity, first, first)[1]


def rank_scores(count: int) -> np.ndarray:
    """Where values of a bell-shaped sample lie: rank r at 2r + 1, and the gaps between them."""
    share = np.arange(2 * count + 1).clip(0.5, 2 * count - 0.5) / (2 * count)
    return np.log(share / (1 - share))


@subroutine
def neighbours(
    values: np.ndarray, rank: int, low: float, high: float, guess: float, scores: np.ndarray
) -> tuple[float, float]:
    """The values at `rank` and `rank + 1`, from 0, given the least and the greatest.

    The search narrows by false position. The `guess` and `scores` only make it quicker.
    """
    first, last, streak = 0, len(values) - 1, 0  # the ranks of low and high
    while low < high:
        cut = values.dtype.type(guess)
        if not low <= cut < high:
            cut = low if np.isfinite(high) else np.finfo(values.dtype).max
        count, below, above = _divide(values, cut, low, high)
        if count == rank + 1:
            return below, above
        if count <= rank:
            low, first, streak = above, count, max(streak, 0) + 1
        else:
            high, last, streak = below, count - 1, min(streak, 0) - 1
        wanted = scores[2 * rank + 2]
        odds = (wanted - scores[2 * first + 1]) / (scores[2 * last + 1] - wanted)
        # On skewed values false position keeps one end fixed, so bias the next cut towards it.
        odds *= _LEAN ** (streak * (abs(streak) - 1))
        guess = low + (high - low) * (odds / (1 + odds))
    return low, high
