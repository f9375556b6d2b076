"""Folds for a model, which keep the rows of one observation together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesdm.formula.design import Design
from bayesdm.formula.encoding import encode_response
from bayesdm.validate.folds import BLOCKS_PER_FOLD, Folds, plan_folds


def planned_folds(
    table: pd.DataFrame,
    design: Design,
    method: str,
    folds: Any,
    column: str | None,
    block_km: float | None,
    rng: np.random.Generator,
    blocks_per_fold: int = BLOCKS_PER_FOLD,
) -> Folds:
    """Folds over which the response's classes are spread, even if they are coded as numbers."""
    units = _units(table, design)
    one_each = table.iloc[np.unique(units, return_index=True)[1]]
    if design.classes:
        classes = pd.Series(encode_response(design, table)).groupby(units).max()
        one_each = one_each.assign(**{design.response: pd.Categorical(classes)})
    plan = plan_folds(
        one_each,
        method,
        folds,
        design.response,
        column,
        block_km,
        rng,
        design.names,
        blocks_per_fold,
    )
    plan = Folds(plan.of_row[units], plan.description, plan.cluster[units])
    if column is not None:
        _require_one_value(table[column], table, design, f"Column {column!r}")
    return plan


def are_given(folds: Any, method: str, column: str | None, block_km: float | None) -> bool:
    """Whether `folds` names each row's fold, and is not a number of folds."""
    is_listed = isinstance(folds, str) or np.ndim(folds) > 0
    if is_listed and (method, column, block_km) != ("auto", None, None):
        raise ValueError("With each row's fold given, leave out method, column and block_km.")
    return is_listed


def given_folds(
    folds: Sequence[Any] | Any, table: pd.DataFrame, design: Design, kept: pd.Index
) -> Folds:
    """The user's own fold for each row of `table`, at the positions `kept`."""
    if isinstance(folds, str):
        raise ValueError(f"To take the folds from a column, pass folds=table[{folds!r}].")
    require_aligned(folds, table)
    of_row, labels = pd.factorize(pd.Series(folds).iloc[kept], sort=True)
    if (of_row < 0).any() or len(labels) < 2:
        raise ValueError("folds must give every row a fold, and name at least two.")
    _require_one_value(of_row, table.iloc[kept], design, "The fold")
    return Folds(of_row, f"{len(labels)} given folds", _units(table.iloc[kept], design))


def require_aligned(folds: Any, table: pd.DataFrame) -> None:
    is_aligned = not isinstance(folds, pd.Series) or folds.index.equals(table.index)
    if np.shape(folds) != (len(table),) or not is_aligned:
        raise ValueError(
            f"folds must give the fold of each of the table's {len(table):,} rows, in its order."
        )


def _units(table: pd.DataFrame, design: Design) -> np.ndarray:
    """The observation that each row belongs to, counted from 0."""
    return np.arange(len(table)) if design.unit is None else pd.factorize(table[design.unit])[0]


def _require_one_value(values: Any, table: pd.DataFrame, design: Design, what: str) -> None:
    if design.unit is None:
        return
    varies = pd.Series(np.asarray(values)).groupby(table[design.unit].to_numpy()).nunique() > 1
    if varies.any():
        raise ValueError(
            f"{what} varies among the rows where {design.unit} is {varies.idxmax()!r}, which are "
            f"one observation and must be held out together. Give each {design.unit} one value."
        )
