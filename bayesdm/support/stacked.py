"""Telling records from the rows that describe them: units, and the headers of further tables."""

import re
from typing import Any

import pandas as pd

from bayesdm.support.headers import LINES_TO_JUDGE_BY
from bayesdm.support.labels import listing
from bayesdm.support.numbers import is_gap, is_number, is_unit

_WEST_OR_SOUTH = re.compile(r"[(\[]?(?:[°º]|deg(?:rees?)?)[ _]?(w|s|west|south)[)\]]?", re.I)
_WORD = re.compile(r"(?![NSEW] ?\d+[.,°º])[^\W\d_].*")  # unlike <0.1 or W 117°21'
_UNITS_OF_RATIOS = {"1", "1.0", "0.001", "1e-3", "1e-6"}  # as the CF conventions write them


def refuse_record_as_header(header: list[str], rows: pd.DataFrame, file_name: str) -> None:
    """A file may have no header. But numbers can also be headings, of visits or of depths."""
    if not any(is_number(name.strip()) for name in header):
        return
    top, measured = rows.head(LINES_TO_JUDGE_BY), _columns_of_numbers(rows)
    names = {position: name.strip() for position, name in enumerate(header) if name.strip()}
    if not all(is_number(names[position]) for position in measured if position in names):
        return
    recurs = any(top[at].eq(name).mean() > 0.5 for at, name in names.items() if at not in measured)
    if recurs or sum(bool(re.search(r"[.,]\d{3}", names.get(at, ""))) for at in measured) >= 2:
        raise ValueError(
            f"{file_name} has no header: its first row, {listing(names.values(), most=4)}, is a "
            "record. Add a row of names or, for a Darwin Core archive, open its zip file or folder."
        )


def without_units(
    header: list[str], rows: pd.DataFrame
) -> tuple[list[str], pd.DataFrame, dict[str, str]]:
    """The header, the rows, and each column's units if the first row gives them, as in ERDDAP."""
    if len(rows) < 2:
        return header, rows, {}
    first, measured = _cells(rows.iloc[0]), _columns_of_numbers(rows.iloc[1:])
    above_numbers = [cell for position, cell in first.items() if position in measured]
    units = sum(map(is_unit, above_numbers))
    numbers = set(filter(is_number, first.values()))
    if numbers or any(not is_unit(cell) for at, cell in first.items() if at not in measured):
        is_units = units >= 2 and numbers <= _UNITS_OF_RATIOS
    else:  # a row with neither a label nor a number is no record, even if its units are unknown
        is_units = units >= 1 or sum(bool(_WORD.match(cell)) for cell in above_numbers) >= 2
    if not is_units:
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
        kinds = [str(kind) for kind in table[0].dropna().unique()]
        is_named = len(kinds) == 1 and _WORD.match(kinds[0]) and kinds[0] not in named
        name = kinds[0] if is_named else str(number)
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
        words = [_WORD.match(cells.get(at, "")) for at in measured if at <= max(cells)]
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
