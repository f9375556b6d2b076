"""Adding and summing over sets of rows, for processors that have no mask registers.

On AVX2 and NEON, turning bits into a mask costs more than the addition that it guards. Here a
tile's 256 bits are one vector, in which each of eight lanes holds the bits of its own 32 rows, so
a shift brings the next rows' bits into place. The values stay in memory, and each call makes one
pass for one or two sets.

Arrays are contiguous and are indexed as if flat. No index is checked.
"""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bayesdm.numeric.jit import FEATURES
from bayesdm.numeric.simd import TILE, TILE_WORDS, pointers_to, reduce_lanes, splat

_LANES = 8
_PARTS = TILE // _LANES
_VECTOR = ir.VectorType(ir.FloatType(), _LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), _LANES)
# A float32 in which only this bit is set has this value.
_VALUE_OF_BIT = {29: 2.0**-63, 30: 2.0}
# Enough sums in progress that none waits for its last addition.
_CHAINS = 8
_AVX_PERMUTE = "llvm.x86.avx.vpermilvar.ps.256"


def as_lane_bits(flags: np.ndarray) -> np.ndarray:
    """The words of sets whose flags, for whole tiles of rows, are on the last axis."""
    by_lane = flags.reshape(-1, _PARTS, _LANES).swapaxes(1, 2)
    return np.packbits(by_lane.ravel(), bitorder="little").view(np.uint64)


def _each(number: int) -> Any:
    return _INTEGERS([number] * _LANES)


def _moved(builder: Any, bits: Any, places: int) -> Any:
    """Shifted left, or right if `places` is negative."""
    return (builder.shl if places > 0 else builder.lshr)(bits, _each(abs(places)))


def _tile_bits(context: Any, builder: Any, array_type: Any, bits: Any, word: Any, tile: Any) -> Any:
    start = builder.add(word, builder.mul(tile, tile.type(TILE_WORDS)))
    (pointer,) = pointers_to(context, builder, array_type, bits, start, _INTEGERS, 1)
    return builder.load(pointer, align=8)


def _tile_parts(context: Any, builder: Any, array_type: Any, values: Any, tile: Any) -> list[Any]:
    start = builder.mul(tile, tile.type(TILE))
    return pointers_to(context, builder, array_type, values, start, _VECTOR, _PARTS)


def _look_up(builder: Any, table: list[Any], first: Any, second: Any) -> Iterator[Any]:
    """For each part of a tile, `table[first + 2 * second]` at the bits of each row.

    AVX2 looks up a table of four by each lane's last two bits, so the sets are interleaved.
    """
    vector = _VECTOR(None)
    for lane in range(_LANES):
        vector = builder.insert_element(vector, table[lane % 4], ir.IntType(32)(lane))
    interleaved = []
    for odd in (0, 1):
        low = builder.and_(_moved(builder, first, -odd), _each(0x55555555))
        high = builder.and_(_moved(builder, second, 1 - odd), _each(0xAAAAAAAA))
        interleaved.append(builder.or_(low, high))
    signature = ir.FunctionType(_VECTOR, [_VECTOR, _INTEGERS])
    permute = cgutils.get_or_insert_function(builder.module, signature, _AVX_PERMUTE)
    for part in range(_PARTS):
        index = _moved(builder, interleaved[part % 2], part % 2 - part)
        yield builder.call(permute, [vector, index])


def _choose(builder: Any, bits: Any, absent: Any, present: Any) -> Iterator[Any]:
    """For each part of a tile, one of two numbers by the bit of each row."""
    choices = splat(builder, present, _LANES), splat(builder, absent, _LANES)
    for part in range(_PARTS):
        is_set = builder.icmp_signed("<", _moved(builder, bits, 31 - part), _each(0))
        yield builder.select(is_set, *choices)


def _change_in_two(values: Any, bits: Any, words: Any, operation: str, neutral: float) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        combine = getattr(builder, operation)
        first, second = cgutils.unpack_tuple(builder, args[3])
        nothing = first.type(neutral)
        with cgutils.for_range(builder, args[5], start=args[4]) as loop:
            sets = [
                _tile_bits(context, builder, bits, args[1], word, loop.index)
                for word in cgutils.unpack_tuple(builder, args[2])
            ]
            if "+avx2" in FEATURES:
                changes = _look_up(builder, [nothing, first, second, combine(first, second)], *sets)
            else:
                firsts = _choose(builder, sets[0], nothing, first)
                changes = map(combine, firsts, _choose(builder, sets[1], nothing, second))
            pointers = _tile_parts(context, builder, values, args[0], loop.index)
            for pointer, change in zip(pointers, changes, strict=True):
                builder.store(combine(builder.load(pointer, align=4), change), pointer, align=4)

    numbers = types.UniTuple(types.float32, 2)
    return types.void(values, bits, words, numbers, types.int64, types.int64), generate


@intrinsic
def add_in_two(
    typing: Any, values: Any, bits: Any, words: Any, amounts: Any, start: Any, stop: Any
) -> Any:
    """Add two amounts in the sets that begin at two `words`, in tiles `start` to `stop`."""
    return _change_in_two(values, bits, words, "fadd", 0.0)


@intrinsic
def multiply_in_two(
    typing: Any, values: Any, bits: Any, words: Any, factors: Any, start: Any, stop: Any
) -> Any:
    return _change_in_two(values, bits, words, "fmul", 1.0)


def _add_if_set(builder: Any, chain: Any, values: Any, bits: Any, part: int) -> None:
    """A bit that stands alone in a float's exponent reads as 0 or a power of two.

    That makes a masked sum a multiplication and an addition, which are one instruction.
    """
    place = list(_VALUE_OF_BIT)[part % 2]
    alone = builder.and_(_moved(builder, bits, place - part), _each(1 << place))
    flags = builder.bitcast(alone, _VECTOR)
    product = builder.fmul(flags, values, flags=["contract"])
    builder.store(builder.fadd(builder.load(chain), product, flags=["contract"]), chain)


def _total_of_chains(builder: Any, chains: list[Any]) -> Any:
    total = _VECTOR([-0.0] * _LANES)
    for parity, value in enumerate(_VALUE_OF_BIT.values()):
        lanes = reduce(builder.fadd, map(builder.load, chains[parity::2]))
        total = builder.fadd(total, builder.fmul(lanes, _VECTOR([1 / value] * _LANES)))
    return reduce_lanes(builder, total, builder.fadd)


@intrinsic
def sums_in(typing: Any, factors: Any, bits: Any, words: Any, start: Any, stop: Any) -> Any:
    """The sum of the product of `factors`, a tuple of arrays, in each set that begins at `words`.

    It covers tiles `start` to `stop`.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        starts, each = cgutils.unpack_tuple(builder, args[2]), _CHAINS // len(words)
        sums = [
            [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in range(each)] for _ in starts
        ]
        with cgutils.for_range(builder, args[4], start=args[3]) as loop:
            sets = [_tile_bits(context, builder, bits, args[1], w, loop.index) for w in starts]
            arrays = [
                _tile_parts(context, builder, factors.dtype, array, loop.index)
                for array in cgutils.unpack_tuple(builder, args[0])
            ]
            for part, pointers in enumerate(zip(*arrays, strict=True)):
                values = reduce(builder.fmul, [builder.load(p, align=4) for p in pointers])
                for chains, members in zip(sums, sets, strict=True):
                    _add_if_set(builder, chains[part % each], values, members, part)
        totals = [_total_of_chains(builder, chains) for chains in sums]
        return context.make_tuple(builder, signature.return_type, totals)

    totals = types.UniTuple(types.float32, len(words))
    return totals(factors, bits, words, types.int64, types.int64), generate
