"""The Cholesky factorisation of a band and its border, in square tiles that fit in registers.

LAPACK takes a narrow band one short column at a time, which leaves the vector units idle.
A panel is (column, row): one tile on the diagonal, those below it, and then those of the border.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from bayesdm.numeric.jit import inner, kernel
from bayesdm.numeric.simd import pointers_to, splat

_SIDE = 8
_NUMBER = ir.DoubleType()
_COLUMN = ir.VectorType(_NUMBER, _SIDE)


@kernel
def factor_in_tiles(band: np.ndarray, border: np.ndarray) -> None:
    """Overwrites both. The diagonal gets a NaN unless the band is positive definite."""
    depth = (band.shape[1] + 2 * _SIDE - 2) // _SIDE
    height = depth + (len(border) + _SIDE - 1) // _SIDE
    # A panel depends only on the `depth - 1` before it, so older ones are overwritten.
    room = np.empty(depth * height * _SIDE**2 + _SIDE)
    skip = -np.int64(room.ctypes.data) // 8 % _SIDE  # Columns then start on cache lines.
    panels = room[skip : len(room) - _SIDE + skip].reshape(depth, _SIDE, height * _SIDE)
    _factor(band, border, panels, np.empty((depth, height), np.bool_))


@inner
def _factor(
    band: np.ndarray, border: np.ndarray, panels: np.ndarray, is_filled: np.ndarray
) -> None:
    """`is_filled` is (panel, tile). Tiles of zeros are skipped."""
    depth, height = is_filled.shape
    for number in range((len(band) + _SIDE - 1) // _SIDE):
        slot, first = number % depth, number * _SIDE
        panel, filled = panels[slot], is_filled[slot]
        _read_panel(band[first:], border[:, first:], panel, depth * _SIDE)
        for tile in range(height):
            filled[tile] = _has_entries(panel, tile)
        for back in range(min(depth - 1, number), 0, -1):
            earlier = slot - back + (depth if back > slot else 0)
            for tile in range(back, height if is_filled[earlier, back] else 0):
                if is_filled[earlier, tile]:
                    target = tile - back if tile < depth else tile
                    _subtract_product(panel, target, panels[earlier], tile, back)
                    filled[target] = True
        _factor_diagonal(panel)
        for tile in range(1, height):
            if filled[tile]:
                _divide_by_diagonal(panel, tile)
        _write_panel(band[first:], border[:, first:], panel, depth * _SIDE)


@inner
def _read_panel(band: np.ndarray, border: np.ndarray, panel: np.ndarray, border_row: int) -> None:
    for j in range(_SIDE):
        for i in range(panel.shape[1]):
            panel[j, i] = 0.0
    for j in range(_SIDE):
        if j < len(band):
            _copy(band[j], panel[j, j:], band.shape[1])
            _copy(border[:, j], panel[j, border_row:], len(border))
        else:
            panel[j, j] = 1.0


@inner
def _write_panel(band: np.ndarray, border: np.ndarray, panel: np.ndarray, border_row: int) -> None:
    for j in range(min(_SIDE, len(band))):
        _copy(panel[j, j:], band[j], band.shape[1])
        _copy(panel[j, border_row:], border[:, j], len(border))


@inner
def _copy(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


class _Tile:
    """Emits the code that reads and writes one tile of a panel."""

    def __init__(self, context: Any, builder: Any, panel_type: Any, panel: Any, tile: Any) -> None:
        self._builder, whole = builder, ir.IntType(64)
        rows = builder.extract_value(
            context.make_array(panel_type)(context, builder, panel).shape, 1
        )
        top = builder.mul(tile, whole(_SIDE))
        starts = [builder.add(top, builder.mul(rows, whole(j))) for j in range(_SIDE)]
        self._entries = [
            pointers_to(context, builder, panel_type, panel, start, _NUMBER, _SIDE)
            for start in starts
        ]

    def entry(self, row: int, column: int) -> Any:
        return self._builder.load(self._entries[column][row])

    def load(self, column: int) -> Any:
        return self._builder.load(self._pointer(column), align=8)

    def store(self, column: int, values: Any) -> None:
        self._builder.store(values, self._pointer(column), align=8)

    def _pointer(self, column: int) -> Any:
        return self._builder.bitcast(self._entries[column][0], _COLUMN.as_pointer())


def _less_multiple(builder: Any, total: Any, column: Any, factor: Any) -> Any:
    product = builder.fmul(column, splat(builder, factor, _SIDE), flags=["contract"])
    return builder.fsub(total, product, flags=["contract"])


def _substitute(builder: Any, tile: _Tile, diagonal: _Tile | None) -> None:
    """Multiply a tile by the inverse of L', for L in `diagonal`. Without one, make the tile L."""
    columns = [tile.load(j) for j in range(_SIDE)]

    def entry(row: int, column: int) -> Any:
        if diagonal:
            return diagonal.entry(row, column)
        return builder.extract_element(columns[column], ir.IntType(32)(row))

    for k in range(_SIDE):
        pivot = entry(k, k)
        if not diagonal:
            pivot = builder.call(builder.module.declare_intrinsic("llvm.sqrt", [_NUMBER]), [pivot])
        columns[k] = builder.fmul(
            columns[k], splat(builder, builder.fdiv(_NUMBER(1), pivot), _SIDE)
        )
        tile.store(k, columns[k])
        for j in range(k + 1, _SIDE):
            columns[j] = _less_multiple(builder, columns[j], columns[k], entry(j, k))


@intrinsic
def _has_entries(typing: Any, panel: Any, tile: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> Any:
        own, found = (
            _Tile(context, builder, panel, *args),
            ir.VectorType(ir.IntType(1), _SIDE)(None),
        )
        for j in range(_SIDE):
            found = builder.or_(found, builder.fcmp_unordered("!=", own.load(j), _COLUMN(None)))
        bits = builder.bitcast(found, ir.IntType(_SIDE))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(panel, types.int64), generate


@intrinsic
def _subtract_product(typing: Any, panel: Any, tile: Any, other: Any, left: Any, right: Any) -> Any:
    """Subtract from a tile the product of one tile of `other` and the transpose of another."""

    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        target = _Tile(context, builder, panel, *args[:2])
        first, second = (_Tile(context, builder, other, args[2], each) for each in args[3:])
        # Half of a tile is as much as AVX2 holds in registers.
        for half in (range(_SIDE // 2), range(_SIDE // 2, _SIDE)):
            totals = {j: target.load(j) for j in half}
            for k in range(_SIDE):
                column = first.load(k)
                for j in half:
                    totals[j] = _less_multiple(builder, totals[j], column, second.entry(j, k))
            for j in half:
                target.store(j, totals[j])

    return types.void(panel, types.int64, other, types.int64, types.int64), generate


@intrinsic
def _factor_diagonal(typing: Any, panel: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        _substitute(builder, _Tile(context, builder, panel, args[0], ir.IntType(64)(0)), None)

    return types.void(panel), generate


@intrinsic
def _divide_by_diagonal(typing: Any, panel: Any, tile: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, args: Any) -> None:
        diagonal = _Tile(context, builder, panel, args[0], ir.IntType(64)(0))
        _substitute(builder, _Tile(context, builder, panel, *args), diagonal)

    return types.void(panel, types.int64), generate
