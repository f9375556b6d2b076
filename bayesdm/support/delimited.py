"""Delimited text: finding its separator, and refusing quotation marks that swallow rows."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from typing import IO, Any, NamedTuple, Self

import pandas as pd

from bayesdm.support.headers import LINES_TO_JUDGE_BY, header_position, refuse_table_above
from bayesdm.support.numbers import is_code, is_number

MISSING = ["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", r"\N"]
MISSING += ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!"]  # a spreadsheet's failed formulas
_NAMES_ROWS = re.compile(r".*(id|name|no|number|code)|site|plot|station|sample|year", re.I)


class TextLayout(NamedTuple):
    """How a file is written, going by its first lines."""

    delimiter: str
    quote: str  # empty if no cell is quoted
    header: list[str]
    lines_before_data: int
    top: list[list[str]]  # the first rows below the header

    @classmethod
    def known(cls, file: IO[str], delimiter: str, quote: str, lines_before_data: int) -> Self:
        """The layout of a file that is described elsewhere, and may have no header."""
        lines = list(islice(file, lines_before_data + LINES_TO_JUDGE_BY))
        header: list[str] = next(_split(lines[:lines_before_data][-1:], delimiter, quote), [])
        top = list(_split(lines[lines_before_data:], delimiter, quote))
        return cls(delimiter, quote, header, lines_before_data, top)

    @property
    def widest(self) -> int:
        return max(map(len, [self.header, *self.top]))

    @property
    def narrowest(self) -> int:
        return min((len(row) for row in [self.header, *self.top] if len(row) > 1), default=1)

    @property
    def numbers(self) -> list[str]:
        cells = (cell for row in self.top for cell in row[: len(self.header) or None])
        return [cell for cell in cells if is_number(cell.strip())]


def read_delimited(
    file: IO[str], decimal: str | None, labels: Collection[str], file_name: str
) -> tuple[list[str], pd.DataFrame]:
    """The header, and the rows below it in numbered columns."""
    lines = list(islice(file, LINES_TO_JUDGE_BY))
    layout = _best_layout(lines, file_name)
    if layout.delimiter == " ":
        _refuse_blank_cells(chain(lines, file), layout, file_name)
    if _has_row_names(layout, lines):
        layout = layout._replace(header=["", *layout.header])
    as_text = [position for position, name in enumerate(layout.header) if name.strip() in labels]
    refuse_table_above(_split(lines[: layout.lines_before_data], layout.delimiter, ""), file_name)
    return layout.header, read_rows(file, layout, as_text, decimal, file_name)


def read_rows(
    file: IO[str], layout: TextLayout, as_text: Iterable[int], decimal: str | None, file_name: str
) -> pd.DataFrame:
    """The rows in numbered columns. In those of `as_text`, pandas looks for no numbers."""
    if decimal == "," or (layout.delimiter != "," and "," in "".join(layout.numbers)):
        as_text = range(layout.widest)  # 1.234 may then be a thousand
    codes = {at for row in layout.top for at, cell in enumerate(row) if is_code(cell.strip())}
    file.seek(0)
    _refuse_stray_quotes(file, layout, file_name)
    file.seek(0)
    for _ in range(layout.lines_before_data):
        file.readline()
    return pd.read_csv(
        file,
        sep=r"\s+" if layout.delimiter == " " else layout.delimiter,
        header=None,
        names=range(layout.widest),
        dtype=dict.fromkeys([*as_text, *codes], str),
        skipinitialspace=True,
        keep_default_na=False,
        na_values=MISSING,
        low_memory=False,
        **_quoting(layout.quote),
    )


def _refuse_blank_cells(lines: Iterable[str], layout: TextLayout, file_name: str) -> None:
    """Between spaces a blank cell vanishes, and the cells after it move one column to the left."""
    for number, line in islice(enumerate(lines, 1), layout.lines_before_data, None):
        if re.search(r"(^| ) \S", line) and len(line.split()) < len(layout.header):
            raise ValueError(
                f"Line {number} of {file_name} lacks a cell, and spaces do not show which. Write "
                "NA for a missing value, or save the table as CSV."
            )


def _has_row_names(layout: TextLayout, lines: list[str]) -> bool:
    """R's write.table starts every row with its name, and gives that column no heading."""
    rows = [row for row in layout.top if row]
    if {len(row) for row in rows} != {len(layout.header) + 1} or not any(row[-1] for row in rows):
        return False
    names = [row[0] for row in rows]
    if names == [str(number) for number in range(1, len(names) + 1)]:
        return True
    if len(set(names)) < len(names):
        return False
    if all(line.startswith('"') for line in lines[layout.lines_before_data - 1 :] if line.strip()):
        return True
    # Without R's quotes, the surplus may be a decimal comma, or a last column with no heading.
    if layout.delimiter == "," or not all(row[-1] for row in rows):
        return False
    # A space may also be the one in the name of a species.
    may_be_words = layout.delimiter != " " or all(is_number(row[1]) for row in rows)
    are_names = all(name.isdigit() or (may_be_words and not is_number(name)) for name in names)
    return are_names and not _NAMES_ROWS.fullmatch(layout.header[0])


def _quoting(quote: str) -> dict[str, Any]:
    return {"quotechar": quote} if quote else {"quoting": csv.QUOTE_NONE}


def _split(lines: Iterable[str], delimiter: str, quote: str) -> Any:
    """A `csv.reader` of the lines."""
    trimmed: Iterator[str] = (line.strip() + "\n" if delimiter == " " else line for line in lines)
    return csv.reader(trimmed, delimiter=delimiter, skipinitialspace=True, **_quoting(quote))


def _quote_in(lines: list[str]) -> str:
    """GBIF and eBird quote no field, so a quotation mark in one of their remarks is only text."""
    header = "".join(lines[:1])
    names = set(header.rstrip().lower().split("\t"))
    return "" if '"' not in header and names & {"gbifid", "sampling event identifier"} else '"'


def _refuse_stray_quotes(file: Iterable[str], layout: TextLayout, file_name: str) -> None:
    """An unclosed quotation mark, or a ditto mark, makes one cell of the rows that follow it."""
    if not layout.quote:
        return
    reader = _split(islice(file, layout.lines_before_data, None), layout.delimiter, layout.quote)
    first, narrowest = 0, layout.narrowest
    try:
        for row in reader:
            if reader.line_num > first + 1:
                # A remark may well run over several lines, but no two of them look like records.
                spanned = layout.delimiter.join(row).split("\n")
                if sum(_is_record(line, layout.delimiter, narrowest) for line in spanned) > 1:
                    raise csv.Error(row)
            first = reader.line_num
    except csv.Error:  # also for a cell that has grown beyond all bounds
        raise ValueError(
            f"A quotation mark in line {layout.lines_before_data + first + 1} of {file_name} joins "
            "the rows below it into one cell. Remove the mark, or close it in the same row."
        ) from None


def _is_record(line: str, delimiter: str, narrowest: int) -> bool:
    cells = [cell.strip().strip('"') for cell in line.split(delimiter)]
    return len(cells) >= narrowest and any(map(is_number, cells))


def _best_layout(lines: list[str], file_name: str) -> TextLayout:
    """The delimiter that sets most numbers apart under a header. Spaces are the last resort.

    csv.Sniffer, and pandas with it, fails on titles, on short rows and on decimal commas.
    """
    for delimiters in ("\t;,|", " "):
        layouts = [layout for one in delimiters if (layout := _layout(lines, one))]
        if layouts:
            return max(layouts, key=lambda layout: (len(layout.numbers), len(layout.header)))
    raise ValueError(f"{file_name} has no line that names two or more columns.")


def _layout(lines: list[str], delimiter: str) -> TextLayout | None:
    reader = _split(lines, delimiter, _quote_in(lines))
    ends = [(row, reader.line_num) for row in reader]
    rows = [row for row, _ in ends]
    start = header_position(rows)
    if start is None:
        return None
    header, below = rows[start], rows[start + 1 :]
    if any('""' in name for name in header):  # the split has cut into a quoted cell, as of WKT
        return None
    return TextLayout(delimiter, _quote_in(lines), header, ends[start][1], below)
