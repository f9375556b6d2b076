"""A long or a wide table as a row for each site, with the response of each species there."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesdm.formula.columns import require_columns
from bayesdm.formula.preparation import resolve_formula
from bayesdm.geo.coordinates import coordinate_columns
from bayesdm.models.levels import constant_presence
from bayesdm.models.subtables import LongTable, Subtables, WideTable
from bayesdm.records.meaning import with_bookkeeping
from bayesdm.support.labels import listing


class Sites(NamedTuple):
    table: pd.DataFrame
    # A column for each species, with gaps where it was not sought.
    responses: pd.DataFrame
    # (row,): the site of each row of the table that was given.
    of_row: np.ndarray


def sites_of(
    tables: Subtables, formulas: Sequence[str], naming: Sequence[str], are_exchangeable: bool
) -> Sites:
    """`naming` are columns that tell apart the sites of a long table.

    Rows that agree in every column that is read `are_exchangeable` if the species share nothing
    else there, as at the visits to one site, or at records and background.
    """
    if isinstance(tables, WideTable):
        table = with_bookkeeping(tables.shared, naming) if naming else tables.shared
        return Sites(table, tables.responses, np.arange(len(table)))
    assert isinstance(tables, LongTable)
    if constant_presence(tables.all_responses):
        raise ValueError(
            "This table lists only presences. For a survey, add a row with 0 for each absence, "
            "since a missing row means that a species was not sought. For records, let "
            "bayesdm.training_table add a background."
        )
    table = with_bookkeeping(tables.table, naming) if naming else tables.table
    of_row = _site_of_each_row(tables, table, formulas, naming, are_exchangeable)
    row_of = np.full((len(tables.levels), of_row.max() + 1), -1)
    for position, own in enumerate(row_of):
        rows = np.flatnonzero(tables.rows_of(position))
        own[of_row[rows]] = rows
    values = table[tables.response].reset_index(drop=True)
    values.attrs = {}
    responses = {
        level: values.reindex(rows).array for level, rows in zip(tables.levels, row_of, strict=True)
    }
    first_rows = np.unique(of_row, return_index=True)[1]
    sites = table.iloc[first_rows].drop(columns=[tables.by, tables.response])
    return Sites(sites, pd.DataFrame(responses, index=sites.index), of_row)


def _site_of_each_row(
    tables: LongTable,
    table: pd.DataFrame,
    formulas: Sequence[str],
    naming: Sequence[str],
    are_exchangeable: bool,
) -> np.ndarray:
    """Rows are of one site if they agree in the formulas' columns, the coordinates and `naming`."""
    read = [name for formula in formulas for name in resolve_formula(formula, table).columns]
    if tables.by in read:
        raise ValueError(f"Each species has its own response already. Drop {tables.by!r} from it.")
    require_columns(table, naming)
    key = [*read, *coordinate_columns(table, tables.response), *naming]
    species, of_row = pd.Series(tables.positions).fillna(-1), _groups(table, key)
    repeats = species.groupby([of_row, species]).cumcount()
    if are_exchangeable:
        # Background that all share must not stand in for a row of one species' own.
        alike = pd.DataFrame({"key": of_row, "repeat": repeats, "is_shared": species < 0})
        return _groups(alike, list(alike))
    if repeats.any():
        of_row = _told_apart(tables, table, key, (repeats.groupby(of_row).max() + 1).sum())
    if len(tables.levels) > 1 and of_row.max() + 1 == len(table):
        raise ValueError(
            f"No two species share a site: their rows always differ in {listing(key)}. In a "
            "Community, those columns describe the site and not the species."
        )
    return of_row


def _told_apart(tables: LongTable, table: pd.DataFrame, key: list[str], sites: int) -> np.ndarray:
    """Where sites are alike in `key`, another column may name them, as a plot's number does."""
    others = [name for name in table if name not in (*key, tables.by, tables.response)]
    for further in [*([name] for name in others), others]:
        of_row = _groups(table, [*key, *further])
        is_repeated = pd.MultiIndex.from_arrays([of_row, tables.positions]).has_duplicates
        if not is_repeated and of_row.max() + 1 == sites:
            return of_row
    raise ValueError(
        f"A species has several rows with the same {listing(key) or 'predictors'}, so it is not "
        "clear which rows are of one site. Give Community site=, a column that names each survey "
        "of a site, or fit a wide table with species=."
    )


def _groups(table: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    if not columns:
        return np.zeros(len(table), int)
    values = table[list(dict.fromkeys(columns))].reset_index(drop=True)
    return values.groupby(list(values), sort=False, dropna=False, observed=True).ngroup().to_numpy()
