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
from bayesdm.records.meaning import has_background, with_bookkeeping
from bayesdm.support.labels import listing


class Sites(NamedTuple):
    table: pd.DataFrame
    # A column for each species, with gaps where it was not sought.
    responses: pd.DataFrame
    # (row,): the site of each row of the table that was given.
    of_row: np.ndarray


def sites_of(tables: Subtables, formula: str, site: str | None) -> Sites:
    """`site` is a column that tells apart the sites of a long table."""
    if isinstance(tables, WideTable):
        table = with_bookkeeping(tables.shared, [site]) if site else tables.shared
        _refuse_background(tables[0], tables.response)
        return Sites(table, tables.responses, np.arange(len(table)))
    assert isinstance(tables, LongTable)
    _refuse_background(tables.table, tables.response)
    if constant_presence(tables.all_responses):
        raise ValueError(
            "This table lists only presences. A missing row means that a species was not sought, "
            "so add a row with 0 for each absence."
        )
    table = with_bookkeeping(tables.table, [site]) if site else tables.table
    of_row, species = _site_of_each_row(tables, table, formula, site), tables.positions.astype(int)
    row_of = np.full((of_row.max() + 1, len(tables.levels)), -1)
    row_of[of_row, species] = np.arange(len(table))
    values = table[tables.response].reset_index(drop=True)
    values.attrs = {}
    responses = {
        level: values.reindex(rows).array
        for level, rows in zip(tables.levels, row_of.T, strict=True)
    }
    first_rows = np.unique(of_row, return_index=True)[1]
    sites = table.iloc[first_rows].drop(columns=[tables.by, tables.response])
    return Sites(sites, pd.DataFrame(responses, sites.index), of_row)


def _refuse_background(table: pd.DataFrame, response: str) -> None:
    if has_background(table, response):
        raise ValueError(
            "A Community needs surveys, in which a zero is an absence, and this table has records "
            "and background. Fit its species separately, with the model that is inside."
        )


def _site_of_each_row(
    tables: LongTable, table: pd.DataFrame, formula: str, site: str | None
) -> np.ndarray:
    """Rows are of one site if they agree in the formula's columns, the coordinates and `site`."""
    read = resolve_formula(formula, table).columns
    if tables.by in read:
        raise ValueError(f"Each species has its own response already. Drop {tables.by!r} from it.")
    require_columns(table, [site] if site else [])
    key = [*read, *coordinate_columns(table, tables.response), *([site] if site else [])]
    species, of_row = pd.Series(tables.positions), _groups(table, key)
    repeats = species.groupby([of_row, species]).cumcount()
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
