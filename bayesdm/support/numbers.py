"""Numbers that a file holds as text: decimal commas, separators of thousands, degrees."""

import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

from bayesdm.support.warning import warn

PLACEHOLDERS = ["-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", ".", "?", "na", "None", "none"]
# Words that say that a measurement was not made. "ND" is not one, as it may mean not detected.
_GAP_WORDS = re.compile(
    r"unknown|missing|no ?data|n\.a\.?|not (recorded|measured|available|sampled|known)", re.I
)
SPACERS = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_OTHER_MARK = {".": ",", ",": "."}
_PATTERNS = {
    mark: rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{other}{SPACERS}]\d{{3}})+|\d+)(?:\{mark}\d*)?"
    rf"|\{mark}\d+|[Ii]nf)(?:[eE][+-]?\d+)?"
    for mark, other in _OTHER_MARK.items()
}
_NUMBER = re.compile("|".join(_PATTERNS.values()))
# An ICES rectangle such as 37E9. A program that writes an exponent adds a sign or a decimal mark.
_CODE = re.compile(r"\d{2,}[Ee]\d+")
_MEASURE = (
    r"[kcmµun]?(?:m|g|l|L|mol|s)|ha|ft|min|h|hrs?|yrs?|%|‰|ppm|ppt|(?i:psu)|[hk]?Pa|[dm]bar|°[CF]?"
    r"|(?i:(?:kilo|centi|milli)?(?:met(?:er|re)|gram)s?|(?:second|minute|hour|day|year|knot)s?)"
)
_ONE_UNIT = rf"(?:{_MEASURE})\^?-?[23²³]?(?:[/ .](?:{_MEASURE})\^?-?[123²³]?)*"
_WITH_UNIT = re.compile(rf"([+-]?\d[\d.,]*) ?({_ONE_UNIT})")
_UNIT = re.compile(
    rf"{_ONE_UNIT}|[(\[].+[)\]]|[°º] ?[NSEW]|(?i:(decimal[ _])?deg(rees?)?([ _]?\w+)?|utc|counts?"
    r"|percent|celsius|kelvin|unitless|dimensionless|individuals|number|[ymd]{2,4}([-/][ymd]+)+)"
)
_PART = r"(\d+(?:[.,]\d+)?)"
_DEGREES = re.compile(
    rf"([NSEW+-])?\s*{_PART}\s*(?:[°º]\s*(?:{_PART}\s*['\u2032\u2019]\s*"
    rf"(?:{_PART}\s*(?:[\"\u2033\u201d]|''))?)?)?\s*([NSEW])?"
)


def is_number(text: str) -> bool:
    """Whether the text is a number with either decimal mark."""
    return _NUMBER.fullmatch(text) is not None


def is_code(text: str) -> bool:
    """Whether the text is a label that only looks like a number with an exponent."""
    return _CODE.fullmatch(text) is not None


def is_unit(text: str) -> bool:
    """Whether the text is a unit of measurement, such as m, kg/km2 or degrees_north."""
    return _UNIT.fullmatch(text) is not None


def without_unit(text: str) -> str:
    """The number of a measurement such as "800 m". Other text is left as it is."""
    return match[1] if (match := _WITH_UNIT.fullmatch(text)) else text


def is_gap(text: str) -> bool:
    """Whether the text stands for a missing number."""
    return text in PLACEHOLDERS or _GAP_WORDS.fullmatch(text) is not None


def with_numbers(
    table: pd.DataFrame, columns: Iterable[Any], decimal: str | None, labels: Collection[Any] = ()
) -> pd.DataFrame:
    """Convert those of `columns` whose text is all numbers, or all TRUE and FALSE.

    A unit that follows the numbers is dropped. A column in `labels` stays text if numbers would
    change or merge its labels, such as 1.1 and 1.10.
    """
    if decimal not in (None, *_OTHER_MARK):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    texts = {name: _text(table[name]) for name in columns if _may_hold_numbers(table[name])}
    texts = {
        name: text if name in labels else _bare(text)
        for name, text in texts.items()
        if not _are_codes(text, name in labels)
    }
    fitting = {name: _fitting_marks(text) for name, text in texts.items()}
    shown = {marks[0] for marks in fitting.values() if len(marks) == 1}
    if any(dtype.kind == "f" for dtype in table.dtypes):
        shown = shown or {"."}
    table = table.copy()
    for name, text in texts.items():
        if marks := fitting[name]:
            mark = marks[0] if len(marks) == 1 else decimal or _likely_mark(text, shown)
            numbers = _parsed(text, mark)
            stays_text = name in labels and _merges_labels(text, numbers)
            table[name] = (text if stays_text else numbers).reindex(table.index)
        elif all(cell.lower() in ("true", "false") for cell in text):
            table[name] = (text.str.lower() == "true").reindex(table.index)
        elif name not in labels:
            _flag_stray_text(text)
    return table


def coordinate_numbers(table: pd.DataFrame, columns: list[Any], decimal: str | None) -> np.ndarray:
    """Columns of coordinates as floats. They may be written as 35.2, 35,2, 35.2 N or 35°12'N."""
    table = table[columns].reset_index(drop=True)
    angles = {}
    for name in (name for name in columns if _holds_text(table[name])):
        text = _text(table[name])
        if _fitting_marks(text):
            continue
        text = text[text.str.contains(r"\d")]  # words such as "unknown" give no coordinate
        plain = text.map(is_number).astype(bool)
        angles[name] = pd.Series(
            {row: _angle(name, row, cell) for row, cell in text[~plain].items()}
        )
        table[name] = text[plain]
    table = with_numbers(table, columns, decimal).astype(float)
    return table.fillna({name: angle for name, angle in angles.items() if len(angle)}).to_numpy().T


def _angle(column: Any, row: Any, text: str) -> float:
    if match := _DEGREES.fullmatch(text):
        before, *parts, after = match.groups()
        degrees, minutes, seconds = (float((part or "0").replace(",", ".")) for part in parts)
        if max(minutes, seconds) <= 60 and not (before and after):
            sign = -1 if (before or after) in ("S", "W", "-") else 1
            return sign * (degrees + minutes / 60 + seconds / 3600)
    raise ValueError(
        f"Row {row + 1} has {text!r} in column {column!r}, which is not a coordinate. "
        "Write it as a number, such as -117.35, or as 117°21'W."
    )


def _merges_labels(text: pd.Series, numbers: pd.Series) -> bool:
    """Whether different labels, such as 1.1 and 1.10 or 7 and 07, would become one number."""
    if text[numbers % 1 > 0].nunique() > numbers[numbers % 1 > 0].nunique():
        return True
    # Whole numbers may differ by leading zeros, or in digits that a float cannot hold.
    is_digits = text.str.isdigit()
    return text[is_digits].nunique() > numbers[is_digits].astype(float).nunique()


def _are_codes(text: pd.Series, is_label: bool) -> bool:
    if is_label:
        return any(re.fullmatch(r"\d+[Ee]\d+", cell) for cell in text.unique())
    return bool(text.head(100).map(is_code).astype(bool).mean() > 0.5)


def _bare(text: pd.Series) -> pd.Series:
    """The numbers of a column of measurements, without words for gaps or the unit of them all."""
    if _fitting_marks(text):
        return text
    measured = text[~text.isin(list(filter(is_gap, text.unique())))]
    if measured.empty or _fitting_marks(measured):
        return text if measured.empty else measured
    # A few values, such as 5m and 10m, may as well be the names of treatments.
    if not _WITH_UNIT.fullmatch(measured.iloc[0]) or measured.nunique() <= 10:
        return text
    parts = measured.str.extract(f"^{_WITH_UNIT.pattern}$")
    is_uniform = parts[1].nunique(dropna=False) == 1
    return parts[0].rename(text.name) if is_uniform else text


def _holds_text(column: pd.Series) -> bool:
    return column.dtype == object or isinstance(column.dtype, pd.StringDtype)


def _may_hold_numbers(column: pd.Series) -> bool:
    """Whether this is text, unless its first cells show at little cost that it is words."""
    if not _holds_text(column):
        return False
    first = _text(column.dropna().head(100))
    return first.empty or bool(first.str.match(r"[\d+.,-]|inf$|true$|false$", case=False).any())


def _text(column: pd.Series) -> pd.Series:
    filled = column.dropna()
    cells = [str(cell).strip().replace("\N{MINUS SIGN}", "-") for cell in filled.tolist()]
    text = pd.Series(cells, filled.index, "str", column.name)
    return text[~text.isin(PLACEHOLDERS)]


def _fitting_marks(text: pd.Series) -> list[str]:
    """The decimal marks with which every value is a number."""
    lines = "\0".join([*text.tolist(), ""])  # one match over a column is far quicker than many
    return [mark for mark, one in _PATTERNS.items() if re.fullmatch(f"(?:{one}\0)*+", lines)]


def _likely_mark(text: pd.Series, shown: set[str]) -> str:
    """The mark of a column such as 1,234, which is a number either way, going by the others."""
    dotted, with_comma = (text[text.str.contains(mark, regex=False)] for mark in ".,")
    if with_comma.empty and (dotted.empty or "," not in shown):
        return "."
    if dotted.empty and len(shown) == 1:
        return next(iter(shown))
    row, value = next(iter((with_comma if dotted.empty else dotted).items()))
    raise ValueError(
        f"{value!r} in row {row + 1} of column {text.name!r} could have a decimal mark or a "
        "separator of thousands. Say which mark is decimal, with decimal=',' or decimal='.'."
    )


def _parsed(text: pd.Series, mark: str) -> pd.Series:
    plain = str.maketrans(mark, ".", _OTHER_MARK[mark] + SPACERS)
    cells = "\0".join(text.tolist()).translate(plain).split("\0")[: len(text)]
    return pd.to_numeric(pd.Series(cells, text.index, object)) if cells else text.astype(float)


def _flag_stray_text(text: pd.Series) -> None:
    """A few stray cells would turn a column of measurements into hundreds of categories."""
    first = text.head(100)
    if not first.map(is_number).mean() > 0.7:
        return
    stray = text[~text.map(is_number)]
    if stray.empty:
        dotted, with_comma = (text[~text.str.fullmatch(_PATTERNS[mark])] for mark in ",.")
        raise ValueError(
            f"Column {text.name!r} mixes decimal marks: row {dotted.index[0] + 1} has "
            f"{dotted.iloc[0]!r} and row {with_comma.index[0] + 1} has {with_comma.iloc[0]!r}. "
            "Use one of them throughout."
        )
    warn(
        f"Column {text.name!r} is read as text, although most of it is numbers, because row "
        f"{stray.index[0] + 1} has {stray.iloc[0]!r}. Leave a missing value empty, or write NA."
    )
