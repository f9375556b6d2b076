"""Rows below the header that are no records: a row of units, and the headers of further tables."""

import re
from typing import Any

import pandas as pd

from bayesdm.support.headers import LINES_TO_JUDGE_BY
from bayesdm.support.labels import listing
from bayesdm.support.numbers import is_gap, is_number, is_unit

_WEST_OR_SOUTH = re.compile(r"[(\[]?(?:[°º]|deg(?:rees?)?)[ _]?(w|s|west|south)[)\]]?", re.I)
_UNITS_OF_RATIOS = {"1", "1.0", "0.001", "1e-3", "1e-6"}  # as the CF conventions write them


def without_units(
    header: list[str], rows: pd.DataFrame
) -> tuple[list[str], pd.DataFrame, dict[str, str]]:
    """The header, the rows, and each column's units if the first row gives them, as in ERDDAP."""
    if len(rows) < 2:
        return header, rows, {}
    first, measured = _cells(rows.iloc[0]), _columns_of_numbers(rows.iloc[1:])
    units = sum(is_unit(cell) for position, cell in first.items() if position in measured)
    has_value = any(is_number(cell) and cell not in _UNITS_OF_RATIOS for cell in first.values())
    has_label = any(not is_unit(cell) for at, cell in first.items() if at not in measured)
    has_doubt = has_label or any(map(is_number, first.values()))
    if has_value or units < (2 if has_doubt else 1):
        return header, rows, {}
    header = list(header)
    for position, unit in first.items():
        # The numbers are wrong without this unit, so it goes where it cannot be lost.
        if position < len(header) and (side := _WEST_OR_SOUTH.fullmatch(unit)):
            header[position] += f" (°{side[1][0].upper()})"
    named = {name.strip(): first[at].strip("()[]") for at, name in enumerate(header) if at in first}
    return header, rows.iloc[1:], named


def one_table(
    header: list[str], rows: pd.DataFrame, sheet: str | None, file_name: str
) -> tuple[list[str], pd.DataFrame]:
    """The header and rows of the file's table, or of the one among several that `sheet` names.

    Tables with the same columns, in any order, are one table.
    """
    rows = rows.reset_index(drop=True)
    starts = _further_headers(header, rows)
    if not starts:
        return header, rows
    headers = [dict(enumerate(header)), *(_cells(rows.loc[start]) for start in starts)]
    ends = [*starts, len(rows)]
    tables: dict[frozenset[str], tuple[dict[int, str], list[pd.DataFrame]]] = {}
    for names, start, end in zip(headers, [-1, *starts], ends, strict=True):
        own = _by_name(names)
        leading, parts = tables.setdefault(frozenset(own), (names, []))
        part = rows.iloc[start + 1 : end]
        moved = part[[own[name] for name in _by_name(leading)]].to_numpy(object)
        part = part.astype(object)
        part[[*own.values()]] = None
        part[[*_by_name(leading).values()]] = moved
        parts.append(part)
    # An exchange file of DATRAS starts each row with the name of its table.
    named = {}
    for number, (names, parts) in enumerate(tables.values(), 1):
        table = pd.concat(parts)
        kinds = table[0].dropna().unique()
        name = str(kinds[0]) if len(kinds) == 1 and str(kinds[0]) not in named else str(number)
        named[name] = [names.get(at, "") for at in range(max(names) + 1)], table
    if len(named) == 1 or sheet in named:
        return named[sheet] if sheet in named else next(iter(named.values()))
    other = next(names for names in headers if set(_by_name(names)) != set(_by_name(headers[0])))
    raise ValueError(
        f"{file_name} holds several tables: among its rows is another header, "
        f"{listing(other.values(), most=4)}. Save each table by itself or, in a text file, choose "
        f"with sheet= among {listing(named)}."
    )


def _further_headers(header: list[str], rows: pd.DataFrame) -> list[int]:
    """Rows without numbers that repeat some headings, or have words where numbers belong."""
    measured = _columns_of_numbers(rows)
    wordy = rows
    for position in measured:
        column = wordy[position]
        wordy = wordy[column.isna() if column.dtype.kind in "iuf" else ~_are_numbers(column)]
    known = _by_name(dict(enumerate(header)))
    # This quick look leaves few rows to be read cell by cell.
    has_words = wordy[measured].notna().sum(axis=1) >= 2
    is_echo = wordy[0].astype(str).str.strip().str.lower().isin(list(known))
    starts = []
    for start in wordy.index[has_words | is_echo]:
        cells = _cells(rows.loc[start])
        names = _by_name(cells)
        if len(names) < max(2, len(cells)) or any(map(is_number, names)):
            continue
        words = [cells.get(position) for position in measured if position <= max(cells)]
        heads_numbers = len(words) >= 2 and all(words) and start < len(rows) - 1
        shared = len(names.keys() & known.keys())
        if heads_numbers or shared >= 2 or (is_echo[start] and any(words)):
            starts.append(start)
    return starts


def _by_name(names: dict[int, str]) -> dict[str, int]:
    return {name.strip().lower(): position for position, name in names.items() if name.strip()}


def _cells(row: pd.Series) -> dict[Any, str]:
    """The text of each cell that holds something, by its position."""
    texts = {position: str(cell).strip() for position, cell in row.dropna().items()}
    return {position: text for position, text in texts.items() if text and not is_gap(text)}


def _are_numbers(column: pd.Series) -> pd.Series:
    return column.map(lambda cell: is_number(str(cell).strip())).astype(bool)


def _columns_of_numbers(rows: pd.DataFrame) -> list[Any]:
    """The positions of the columns that are mostly numbers, going by the first rows."""
    top = rows.head(LINES_TO_JUDGE_BY)
    found = []
    for position, column in top.items():
        cells = [text for cell in column.dropna().tolist() if (text := str(cell).strip())]
        if 2 * sum(map(is_number, cells)) > len(cells):
            found.append(position)
    return found
