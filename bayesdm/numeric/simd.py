"""Operations on strips of float32 values, and on sets of rows held as bits.

Fitting and prediction both come down to "add or sum where a bit is set". These numba intrinsics
say that in LLVM's portable vectors. AVX-512 takes the bits as they are, 16 to an instruction.
AVX2 and NEON have no such masks, so every lane gets 32 of the bits and picks out its own. That
serves prediction; there fitting uses `lane_sets`.

Arrays are contiguous and are indexed as if flat. No index is checked.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from bayesdm.numeric.jit import FEATURES

HAS_MASKS = "+avx512f" in FEATURES

LANES = 16 if HAS_MASKS else 8
WORD = 64
TILE = 256
TILE_WORDS = TILE // WORD
# A strip is as much of a tile as stays in registers.
STRIP = TILE if HAS_MASKS else WORD
STRIP_WORDS = STRIP // WORD

_PARTS = STRIP // LANES
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


class _StripType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Strip")


@register_model(_StripType)
class _StripModel(models.PrimitiveModel):
    def __init__(self, manager: Any, strip_type: Any) -> None:
        super().__init__(manager, strip_type, ir.ArrayType(_VECTOR, _PARTS))


_strip = _StripType()


def padded(rows: int) -> int:
    """The least whole number of tiles that holds this many rows, in rows."""
    return -(-rows // TILE) * TILE


def aligned_zeros(size: int, dtype: type) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    width = np.dtype(dtype).itemsize
    raw = np.zeros(size * width + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + size * width].view(dtype)


def pointers_to(
    context: Any, builder: Any, array_type: Any, array: Any, start: Any, item: Any, count: int
) -> list[Any]:
    """Pointers to `count` consecutive values of LLVM type `item`, from `array[start]` on."""
    data = context.make_array(array_type)(context, builder, array).data
    first = builder.bitcast(builder.gep(data, [start]), item.as_pointer())
    return [builder.gep(first, [ir.IntType(64)(i)]) for i in range(count)]


def _masks(context: Any, builder: Any, array_type: Any, bits: Any, word: Any) -> Any:
    """A vector of flags for each part of a strip."""
    if HAS_MASKS:
        pointers = pointers_to(context, builder, array_type, bits, word, ir.IntType(LANES), _PARTS)
        flags = ir.VectorType(ir.IntType(1), LANES)
        return [builder.bitcast(builder.load(pointer), flags) for pointer in pointers]
    masks = []
    pointers = pointers_to(context, builder, array_type, bits, word, ir.IntType(32), STRIP // 32)
    for pointer in pointers:
        chunk = splat(builder, builder.load(pointer), LANES)
        masks += [_test_bits(builder, chunk, range(i, i + LANES)) for i in range(0, 32, LANES)]
    return masks


def _test_bits(builder: Any, chunk: Any, positions: range) -> Any:
    """Each lane moves its bit into the sign, which is what AVX2 blends by."""
    signs = builder.shl(chunk, _INTEGERS([31 - position for position in positions]))
    return builder.icmp_signed("<", signs, _INTEGERS(None))


def _add_masked(builder: Any, total: Any, mask: Any, values: Any) -> Any:
    return builder.select(mask, builder.fadd(total, values), total)


def splat(builder: Any, value: Any, lanes: int) -> Any:
    single = builder.insert_element(
        ir.VectorType(value.type, lanes)(None), value, ir.IntType(32)(0)
    )
    return builder.shuffle_vector(single, single, ir.VectorType(ir.IntType(32), lanes)(None))


def reduce_lanes(builder: Any, lanes: Any, merge: Any) -> Any:
    """Combine the lanes of a vector in pairs, with `merge`, until one value is left."""
    count = lanes.type.count
    for distance in (count >> halvings for halvings in range(1, count.bit_length())):
        order = ir.VectorType(ir.IntType(32), count)([i ^ distance for i in range(count)])
        lanes = merge(lanes, builder.shuffle_vector(lanes, lanes, order))
    return builder.extract_element(lanes, ir.IntType(32)(0))


@intrinsic
def load_strip(typing: Any, values: Any, start: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        pointers = pointers_to(context, builder, values, args[0], args[1], _VECTOR, _PARTS)
        return cgutils.pack_array(builder, [builder.load(p, align=4) for p in pointers])

    return _strip(values, types.int64), generate


@intrinsic
def store_strip(typing: Any, values: Any, start: Any, strip: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        pointers = pointers_to(context, builder, values, args[0], args[1], _VECTOR, _PARTS)
        for part, pointer in zip(cgutils.unpack_tuple(builder, args[2]), pointers, strict=True):
            builder.store(part, pointer, align=4)

    return types.void(values, types.int64, _strip), generate


@intrinsic
def multiply_strips(typing: Any, first: Any, second: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        parts = (cgutils.unpack_tuple(builder, strip) for strip in args)
        return cgutils.pack_array(builder, list(map(builder.fmul, *parts)))

    return _strip(_strip, _strip), generate


def _where(bits: Any, combine: Any) -> Any:
    """The intrinsic that gives `combine(builder, part, mask, number)` for each part of a strip."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        parts = cgutils.unpack_tuple(builder, args[0])
        masks = _masks(context, builder, bits, args[1], args[2])
        number = splat(builder, args[3], LANES)
        results = [combine(builder, *pair, number) for pair in zip(parts, masks, strict=True)]
        return cgutils.pack_array(builder, results)

    return _strip(_strip, bits, types.int64, types.float32), generate


@intrinsic
def add_where(typing: Any, strip: Any, bits: Any, word: Any, amount: Any) -> Any:
    """The strip with `amount` added at the rows that are set in `bits`, from `word` on."""
    return _where(bits, _add_masked)


@intrinsic
def multiply_where(typing: Any, strip: Any, bits: Any, word: Any, factor: Any) -> Any:
    """The strip times `factor` at the rows that are set in `bits`, from `word` on."""

    def multiply(builder: Any, part: Any, mask: Any, factors: Any) -> Any:
        return builder.select(mask, builder.fmul(part, factors), part)

    return _where(bits, multiply)


@intrinsic
def sum_where(typing: Any, strip: Any, bits: Any, word: Any, sums: Any, start: Any) -> Any:
    """Add the rows that are set in `bits`, from `word` on, into the lanes at `sums[start]`."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        masks = _masks(context, builder, bits, args[1], args[2])
        (pointer,) = pointers_to(context, builder, sums, args[3], args[4], _VECTOR, 1)
        # Several chains of additions, so that none waits for the one before.
        chains = [_VECTOR([-0.0] * LANES)] * (_PARTS // 4)
        for mask, part in zip(masks, cgutils.unpack_tuple(builder, args[0]), strict=True):
            chains.append(_add_masked(builder, chains.pop(0), mask, part))
        while len(chains) > 1:
            chains.append(builder.fadd(chains.pop(0), chains.pop(0)))
        builder.store(builder.fadd(builder.load(pointer, align=4), chains[0]), pointer, align=4)

    return types.void(_strip, bits, types.int64, sums, types.int64), generate


@intrinsic
def take_sum(typing: Any, sums: Any, start: Any) -> Any:
    """The total of the lanes at `sums[start]`, which are reset to zero."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        (pointer,) = pointers_to(context, builder, sums, args[0], args[1], _VECTOR, 1)
        lanes = builder.load(pointer, align=4)
        builder.store(_VECTOR(None), pointer, align=4)
        return reduce_lanes(builder, lanes, builder.fadd)

    return types.float32(sums, types.int64), generate


@intrinsic
def bits_above(typing: Any, values: Any, start: Any, threshold: Any) -> Any:
    """A word whose bit i says whether `values[start + i] > threshold`."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        vector = ir.VectorType(args[2].type, WORD)
        (pointer,) = pointers_to(context, builder, values, args[0], args[1], vector, 1)
        numbers = builder.load(pointer, align=1)
        flags = builder.fcmp_ordered(">", numbers, splat(builder, args[2], WORD))
        return builder.bitcast(flags, ir.IntType(WORD))

    return types.uint64(values, types.int64, values.dtype), generate


@intrinsic
def intersect(typing: Any, bits: Any, first: Any, second: Any, result: Any) -> Any:
    """Write at word `result` the rows of a tile that are set at both `first` and `second`."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        words = ir.VectorType(ir.IntType(WORD), TILE_WORDS)
        a, b, out = (
            pointers_to(context, builder, bits, args[0], at, words, 1)[0] for at in args[1:]
        )
        builder.store(
            builder.and_(builder.load(a, align=8), builder.load(b, align=8)), out, align=8
        )

    return types.void(bits, types.int64, types.int64, types.int64), generate


@intrinsic
def count_bits(typing: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, args: builder.ctpop(args[0])
