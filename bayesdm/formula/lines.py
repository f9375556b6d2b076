"""The lines and squares that each species of a community has beside the shared trees."""

from collections.abc import Iterator, Sequence

import numpy as np

from bayesdm.formula.columns import Predictor

# A category with more levels is left to the trees.
_MOST_LEVELS = 20


def line_columns(predictors: Sequence[Predictor], x: np.ndarray) -> Iterator[list[np.ndarray]]:
    """For each predictor, its line and its square, or an indicator of each level; then of a gap.

    Like the trees, they stay flat beyond the training range.
    """
    for predictor, values in zip(predictors, x, strict=False):
        is_missing = np.isnan(values)
        if predictor.levels is None:
            low, high = predictor.low, predictor.high
            line = np.where(is_missing, 0, (2 * values.clip(low, high) - low - high))
            line /= (high - low) or 1
            columns = [line, line**2]
        else:
            count = len(predictor.levels)
            columns = [values == level for level in range(count if count <= _MOST_LEVELS else 0)]
        yield columns + [is_missing] * predictor.may_be_missing


def line_matrix(predictors: Sequence[Predictor], x: np.ndarray) -> np.ndarray:
    """(row, column): ones, and then the `line_columns`."""
    columns = (column for own in line_columns(predictors, x) for column in own)
    return np.column_stack([np.ones(x.shape[1]), *columns])


def standardising_weights(predictors: Sequence[Predictor], x: np.ndarray) -> np.ndarray:
    """The matrix by which `line_matrix` is multiplied to centre and scale its columns.

    A square is cleared of its line first, and a column with nothing left is dropped.
    """
    raw = line_matrix(predictors, x)
    unit = np.eye(raw.shape[1])
    kept, position = [unit[0]], 0
    for predictor, columns in zip(predictors, line_columns(predictors, x), strict=True):
        simpler = [unit[0]]
        for column in columns:
            position += 1
            basis = np.transpose(simpler)
            weights = unit[position] - basis @ np.linalg.lstsq(raw @ basis, raw[:, position])[0]
            if (sd := (raw @ weights).std()) < 1e-6:
                continue
            kept.append(weights if column.dtype == bool else weights / sd)
            if predictor.levels is None:
                simpler.append(weights / sd)
    return np.transpose(kept)
