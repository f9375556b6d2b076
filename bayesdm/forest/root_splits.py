"""The trees' first splits, which add up to one step function of each predictor.

They are half of all splits in BART, and one table look-up costs only as much as a few splits.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bayesdm.numeric.jit import kernel, subroutine

FEWEST_SPLITS_PER_DRAW = 4  # of a predictor, for a table to be faster
MOST_THRESHOLDS = 512  # of a predictor, which keeps the table about the size of the forest
TABLE_WIDTH = 32  # draws in a batch


class StepTable(NamedTuple):
    """Conditions are sorted by column and threshold. Those of column k start at `start[k]`."""

    column: np.ndarray  # (tabled column,) int64
    start: np.ndarray  # (tabled column + 1,) int64
    threshold: np.ndarray  # (condition,) float64
    # (batch, condition + 1, draw in batch) float32: row c + 1 is the sum of the column's steps up
    # to condition c, and row 0 is zero. One batch fits the processor's cache.
    height: np.ndarray


def no_steps(conditions: int, draws: int) -> np.ndarray:
    return np.zeros((-(-draws // TABLE_WIDTH), conditions + 1, TABLE_WIDTH), np.float32)


def step_table(column: np.ndarray, threshold: np.ndarray, steps: np.ndarray) -> StepTable:
    """From sorted conditions and the step at each, laid out as `height` is."""
    columns, start = np.unique(column, return_index=True)
    _accumulate(column, steps)
    return StepTable(columns, np.append(start, len(column)), threshold, steps)


@kernel
def _accumulate(column: np.ndarray, steps: np.ndarray) -> None:
    for batch in range(len(steps)):
        for c in range(1, len(column)):
            if column[c] == column[c - 1]:
                for draw in range(TABLE_WIDTH):
                    steps[batch, c + 1, draw] += steps[batch, c, draw]


@kernel
def add_step_functions(table: StepTable, unit: float, x: np.ndarray, out: np.ndarray) -> None:
    """Add to `out` (row, draw) the functions' values at `x` (column, row), in this unit."""
    rows = len(out)
    passed = np.empty((rows, len(table.column)), np.int64)
    last = np.zeros(rows, np.int64)
    for k in range(len(table.column)):
        values = x[table.column[k]]
        for condition in range(table.start[k], table.start[k + 1]):
            threshold = table.threshold[condition]
            for row in range(rows):
                last[row] += values[row] > threshold
        for row in range(rows):
            passed[row, k] = table.start[k] + last[row] if last[row] else 0
            last[row] = 0
    sums = np.empty(TABLE_WIDTH, np.float32)
    for batch in range(len(table.height)):
        _add_batch(table.height[batch], passed, unit, sums, out, batch * TABLE_WIDTH)


@subroutine
def _add_batch(
    height: np.ndarray,
    passed: np.ndarray,
    unit: float,
    sums: np.ndarray,
    out: np.ndarray,
    first: int,
) -> None:
    for row in range(len(out)):
        _sum_rows(height, passed[row], sums)
        values = out[row, first : first + TABLE_WIDTH]
        for draw in range(len(values)):
            values[draw] += sums[draw] * unit


@intrinsic
def _sum_rows(typing: Any, height: Any, chosen: Any, sums: Any) -> Any:
    """`sums[:] = height[chosen].sum(axis=0)`, in registers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        height, chosen, sums = (
            context.make_array(kind)(context, builder, array)
            for kind, array in zip(signature.args, args, strict=True)
        )
        row_type = ir.VectorType(ir.FloatType(), TABLE_WIDTH)
        rows, result = (builder.bitcast(a.data, row_type.as_pointer()) for a in (height, sums))
        total = cgutils.alloca_once_value(builder, row_type(None))
        with cgutils.for_range(builder, chosen.nitems) as loop:
            index = builder.load(builder.gep(chosen.data, [loop.index]))
            row = builder.load(builder.gep(rows, [index]), align=4)
            builder.store(builder.fadd(builder.load(total), row), total)
        builder.store(builder.load(total), result, align=4)

    return types.void(height, chosen, sums), generate
