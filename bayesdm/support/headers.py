"""Finding a table's header below titles and notes, and naming its columns."""

import re
from collections import Counter
from collections.abc import Sequence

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


def with_header(rows: pd.DataFrame, header: list[str], file_name: str) -> pd.DataFrame:
    """The columns that have a heading, under it."""
    names = [name.strip() for name in header]
    surplus = rows.iloc[:, len(names) :].notna().any(axis=1)
    if surplus.any():
        # R's write.table starts every row with its number, and gives that column no heading.
        if not (rows.shape[1] == len(names) + 1 and _counts_up(rows[0])):
            raise ValueError(
                f"Row {surplus.argmax() + 1} of {file_name} has more cells than the header has "
                f"names ({len(names)}). Put quotes round values that contain the separator."
            )
        names = ["", *names]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise ValueError(f"{file_name} has several columns called {listing(repeated)}.")
    # Columns without a name are row numbers, or a spreadsheet's margin.
    named = {position: name for position, name in enumerate(names) if name}
    return rows[list(named)].rename(columns=named)


def _counts_up(column: pd.Series) -> bool:
    return column.astype(str).tolist() == [str(number) for number in range(1, len(column) + 1)]
