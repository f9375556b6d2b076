"""Tables and layers, encoded as a design's training rows were."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesdm.families.ordinal import Ordinal
from bayesdm.formula.columns import (
    Predictor,
    encode_labels,
    encode_numbers,
    level_positions,
    require_columns,
    without_attrs,
)
from bayesdm.formula.design import Design
from bayesdm.formula.rows import Rows
from bayesdm.formula.sources import CellSource, Source, TableSource
from bayesdm.support.nodata import ends_in_large_code, is_nodata_code, without_nodata_codes


def encode_table(design: Design, table: pd.DataFrame, extra: Sequence[str] = ()) -> Rows:
    """Encode a table by column name. A category that training lacked is refused."""
    require_columns(table, [*design.needed_columns, *extra])
    ranges = {p.name: (p.low, p.high) for p in design.predictors if p.levels is None}
    mended = without_nodata_codes(without_attrs(table), ranges, ranges)
    x = encode_predictors(design, mended)
    mended.attrs = table.attrs
    return with_inputs(design, x, TableSource(mended), extra)


def encode_predictors(design: Design, table: pd.DataFrame) -> np.ndarray:
    x = np.empty((len(design.predictors), len(table)))
    for values, predictor in zip(x, design.predictors, strict=True):
        column, levels = table[predictor.name], predictor.levels
        values[:] = encode_numbers(column) if levels is None else encode_labels(column, levels)
    return x


def encode_cells(
    design: Design, source: CellSource, extra: Sequence[str] = ()
) -> tuple[Rows, Counter[str]]:
    """The rows, and for each layer the cells made NaN by a category unseen in training."""
    x, unseen = np.empty((len(design.predictors), len(source))), Counter[str]()
    has_unseen = np.zeros(len(source), bool)
    for row, predictor in zip(x, design.predictors, strict=True):
        if predictor.levels is None:
            row[:] = source.numbers(predictor.name)
            _refuse_codes(row, predictor)
            continue
        codes, labels = source.labels(predictor.name, predictor.levels)
        row[:] = np.append(level_positions(labels, predictor.levels), np.nan)[codes]
        is_unseen = np.isnan(row) & (codes >= 0)
        unseen[predictor.name] += int(is_unseen.sum())
        has_unseen |= is_unseen
    is_outside = np.isnan(x[[i for i, p in enumerate(design.predictors) if p.has_rare_gaps]])
    # Blank the whole cell, or a model that tolerates gaps would guess at it.
    x[:, has_unseen | is_outside.any(axis=0)] = np.nan
    return with_inputs(design, x, source, extra), +unseen


def _refuse_codes(cells: np.ndarray, predictor: Predictor) -> None:
    """A code such as -999 would be predicted, and summed, as if it were a value."""
    if not (len(cells) and ends_in_large_code(cells)):
        return
    if len(codes := cells[is_nodata_code(cells, (predictor.low, predictor.high))]):
        raise ValueError(
            f"Layer {predictor.name!r} holds {codes[0]:g}, which is far from the training data and "
            f"looks like a code for nodata. Mask it with open_layers(..., nodata={codes[0]:g})."
        )


def with_inputs(design: Design, x: np.ndarray, source: Source, extra: Sequence[str] = ()) -> Rows:
    """Rows of the predictors `x`, with whatever else the terms read."""
    inputs = {
        label: values for term in design.terms for label, values in term.encode(source).items()
    }
    return Rows(x, inputs, {name: source.numbers(name) for name in extra})


def encode_response(design: Design, table: pd.DataFrame) -> np.ndarray:
    """The response as numbers: a class is its position, so a presence is 1. Missing is NaN."""
    require_columns(table, [design.response])
    column = table[design.response]
    if isinstance(design.family, Ordinal) and not design.family.are_numbers:
        return encode_labels(column, design.family.classes)
    if design.classes is None:
        return encode_numbers(column)
    return encode_labels(column, design.classes)


def encode_optional(table: pd.DataFrame, name: str | None) -> np.ndarray | None:
    """A design's `size` or `weights`, if it has that column."""
    return None if name is None else TableSource(table).numbers(name)
