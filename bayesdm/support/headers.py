"""Finding a table's header below titles and notes, and naming its columns."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import pandas as pd

from bayesdm.support.labels import listing
from bayesdm.support.numbers import is_number

LINES_TO_JUDGE_BY = 200


def header_position(rows: Sequence[Sequence[str]]) -> int | None:
    """The widest row above the first row of data, as titles and notes are narrower."""
    filled = [[cell.strip() for cell in row if cell.strip()] for row in rows]
    counts = Counter(len(cells) for cells in reversed(filled) if cells)
    usual_width = counts.most_common(1)[0][0] if counts else 0
    wide = 0.7 * usual_width  # a row of data may have some empty cells
    above: list[int] = []
    for position, cells in enumerate(filled):
        if len(cells) < 2 or re.match(r"#\s", cells[0]):
            continue
        numbers = sum(map(is_number, cells))
        is_data = numbers == len(cells) or (numbers and above)
        if len(cells) >= wide and is_data:
            # A title with a comma in it can be as wide as a narrow table, but a gap follows it.
            return max(above, key=lambda n: (len(filled[n]), bool(filled[n + 1])), default=None)
        above.append(position)
    return next((position for position in above if len(filled[position]) >= wide), None)


def refuse_table_above(rows: Iterable[Sequence[str]], file_name: str) -> None:
    """A narrow table above a wider one would be skipped, as if it were notes."""
    notes = [row for row in rows if row and not row[0].startswith("#")]
    if sum(sum(is_number(cell.strip()) for cell in row) >= 2 for row in notes[:-1]) >= 5:
        raise ValueError(
            f"{file_name} holds several tables: there are rows of numbers above the header of the "
            "widest. Save each table by itself."
        )


def with_header(rows: pd.DataFrame, header: list[str], file_name: str) -> pd.DataFrame:
    """The columns that have a heading, under it."""
    names = [name.strip() for name in header]
    surplus = rows.iloc[:, len(names) :].notna().any(axis=1)
    if surplus.any():
        raise ValueError(
            f"Row {surplus.argmax() + 1} of {file_name} has more cells than the header has names "
            f"({len(names)}). Put quotes round values that contain the separator, and give every "
            "column a heading, that of row names too."
        )
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"{file_name} has several columns called {listing(repeated)}.")
    # Columns without a name are row numbers, or a spreadsheet's margin.
    named = {position: name for position, name in enumerate(names) if name}
    return rows[list(named)].rename(columns=named)
