"""Which rows of a table a model can be fitted to."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesdm.formula.columns import encode_numbers
from bayesdm.formula.parsing import Formula
from bayesdm.records.meaning import AREA_COLUMN
from bayesdm.support.warning import warn


def usable_rows(
    formula: Formula,
    table: pd.DataFrame,
    optional: Sequence[str],
    others: Sequence[str],
    weights: str | None,
) -> tuple[pd.DataFrame, dict[str, int]]:
    """The rows to fit, and the number of the rest for each reason.

    A row needs the formula's columns and `others`. It may lack `optional` predictors, but not
    every predictor.
    """
    left_out = {}
    if (is_incomplete := _incomplete(formula, table, optional, others)).any():
        table, left_out["missing values"] = table[~is_incomplete], int(is_incomplete.sum())
    # Left in, they would add nothing to the likelihood, but would still scale the priors.
    if weights and (is_weightless := encode_numbers(table[weights]) == 0).any():
        if is_weightless.all():
            raise ValueError(f"Every weight in {weights!r} is 0, so no row would count.")
        table, left_out["weight of 0"] = table[~is_weightless], int(is_weightless.sum())
    return table, left_out


def _incomplete(
    formula: Formula, table: pd.DataFrame, optional: Sequence[str], others: Sequence[str]
) -> np.ndarray:
    used = list(dict.fromkeys([formula.response, *others, *formula.columns]))
    missing = table[used].isna()
    if not missing.to_numpy().any():
        return np.zeros(len(table), bool)
    if AREA_COLUMN in table and table[AREA_COLUMN].notna().any():
        missing.loc[table[AREA_COLUMN].isna().to_numpy(), _effort_only(formula)] = False
    dropped = missing.drop(columns=list(optional)).any(axis=1).to_numpy()
    if optional:
        dropped = dropped | missing[formula.predictors].all(axis=1).to_numpy()
    if not dropped.any():
        return dropped
    counts = ", ".join(f"{name}: {n:,}" for name, n in missing[dropped].sum().items() if n)
    if dropped.all():
        raise ValueError(
            f"Every row has a missing value ({counts}). Fill them in or drop those columns."
        )
    warn(f"Left out {dropped.sum():,} of {len(table):,} rows with missing values ({counts}).")
    return dropped


def _effort_only(formula: Formula) -> list[str]:
    """The columns that a survey's rows can do without, since bias() is for the records."""
    niche = replace(formula, terms=tuple(term for term in formula.terms if term.role != "bias"))
    return [name for name in formula.columns if name not in niche.columns]
