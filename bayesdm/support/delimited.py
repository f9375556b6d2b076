"""Delimited text: finding its separator, and refusing quotation marks that swallow rows."""

import csv
import gzip
import io
import re
import zipfile
from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from bayesdm.support.headers import LINES_TO_JUDGE_BY, header_position
from bayesdm.support.numbers import is_number

MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", r"\N"]
MISSING += ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!"]  # a spreadsheet's failed formulas
# Not a Mac's hidden copy, nor the notes that come with an export from iNaturalist.
_TABLE_IN_ZIP = re.compile(r"(?![_.]|readme).+\.(csv|tsv|txt)", re.IGNORECASE)


class _Layout(NamedTuple):
    delimiter: str
    header: list[str]
    lines_before_data: int
    narrowest: int
    widest: int
    numbers: list[str]  # the cells below the header that are numbers


def read_delimited(
    path: Path, encoding: str, decimal: str | None, labels: Collection[str]
) -> tuple[list[str], pd.DataFrame]:
    """The header, and the rows below it in numbered columns."""
    with io.TextIOWrapper(_open_bytes(path), encoding) as file:
        lines = list(islice(file, LINES_TO_JUDGE_BY))
        layout = _best_layout(lines, path.name)
        file.seek(0)
        _refuse_stray_quotes(file, layout, _quoting(lines), path.name)
        file.seek(0)
        for _ in range(layout.lines_before_data):
            file.readline()
        rows = pd.read_csv(
            file,
            sep=r"\s+" if layout.delimiter == " " else layout.delimiter,
            header=None,
            names=range(layout.widest),
            dtype=dict.fromkeys(_kept_as_text(layout, decimal, labels), str),
            quoting=_quoting(lines),
            skipinitialspace=True,
            keep_default_na=False,
            na_values=MISSING,
            low_memory=False,
        )
    return layout.header, rows


def _kept_as_text(layout: _Layout, decimal: str | None, labels: Collection[str]) -> list[int]:
    """The positions of the columns in which pandas must not decide what is a number."""
    has_commas = layout.delimiter != "," and any("," in number for number in layout.numbers)
    if decimal == "," or has_commas:  # 1.234 may then be a thousand
        return list(range(layout.widest))
    named = [position for position, name in enumerate(layout.header) if name.strip() in labels]
    if layout.widest > len(layout.header):  # R's row numbers have no heading, and shift the rest
        return named + [position + 1 for position in named]
    return named


def _quoting(lines: list[str]) -> Any:
    """GBIF and eBird quote no field, so a quotation mark in one of their remarks is only text."""
    header = "".join(lines[:1])
    names = set(header.rstrip().lower().split("\t"))
    is_bare = '"' not in header and names & {"gbifid", "sampling event identifier"}
    return csv.QUOTE_NONE if is_bare else csv.QUOTE_MINIMAL


def _refuse_stray_quotes(
    file: Iterable[str], layout: _Layout, quoting: Any, file_name: str
) -> None:
    """An unclosed quotation mark, or a ditto mark, makes one cell of the rows that follow it."""
    if quoting == csv.QUOTE_NONE:
        return
    lines: Iterable[str] = islice(file, layout.lines_before_data, None)
    if layout.delimiter == " ":
        lines = (line.strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True)
    first = 0
    try:
        for row in reader:
            if reader.line_num > first + 1:
                # A remark may well run over several lines, but no two of them look like records.
                spanned = layout.delimiter.join(row).split("\n")
                if sum(_is_record(line, layout) for line in spanned) > 1:
                    raise csv.Error(row)
            first = reader.line_num
    except csv.Error:  # also for a cell that has grown beyond all bounds
        raise ValueError(
            f"A quotation mark in line {layout.lines_before_data + first + 1} of {file_name} joins "
            "the rows below it into one cell. Remove the mark, or close it in the same row."
        ) from None


def _is_record(line: str, layout: _Layout) -> bool:
    cells = [cell.strip().strip('"') for cell in line.split(layout.delimiter)]
    return len(cells) >= layout.narrowest and any(map(is_number, cells))


def _open_bytes(path: Path) -> Any:
    if path.suffix.lower() == ".gz":
        return gzip.open(path)
    if path.suffix.lower() != ".zip":
        return path.open("rb")
    with zipfile.ZipFile(path) as archive:
        names = list(filter(_TABLE_IN_ZIP.fullmatch, archive.namelist()))
        names = ["occurrence.txt"] if "occurrence.txt" in names else names
        if len(names) != 1:
            raise ValueError(f"{path.name} holds {len(names)} tables, not one. Unzip it first.")
        return archive.open(names[0])


def _best_layout(lines: list[str], file_name: str) -> _Layout:
    """The delimiter that sets most numbers apart under a header. Spaces are the last resort.

    csv.Sniffer, and pandas with it, fails on titles, on short rows and on decimal commas.
    """
    for delimiters in ("\t;,|", " "):
        layouts = [layout for one in delimiters if (layout := _layout(lines, one))]
        if layouts:
            return max(layouts, key=lambda layout: (len(layout.numbers), len(layout.header)))
    raise ValueError(f"{file_name} has no line that names two or more columns.")


def _layout(lines: list[str], delimiter: str) -> _Layout | None:
    trimmed = (line.strip() if delimiter == " " else line for line in lines)
    reader = csv.reader(
        trimmed, delimiter=delimiter, skipinitialspace=True, quoting=_quoting(lines)
    )
    ends = [(row, reader.line_num) for row in reader]
    rows = [row for row, _ in ends]
    start = header_position(rows)
    if start is None:
        return None
    header, below = rows[start], rows[start + 1 :]
    if any('""' in name for name in header):  # the split has cut into a quoted cell, as of WKT
        return None
    numbers = [cell for row in below for cell in row[: len(header)] if is_number(cell.strip())]
    widths = [len(header), *(len(row) for row in below if len(row) > 1)]
    return _Layout(delimiter, header, ends[start][1], min(widths), max(widths), numbers)
