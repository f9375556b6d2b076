"""The year of each record, from years or from dates in any spelling."""

import re

import numpy as np
import pandas as pd

from bayesdm.support.nodata import is_nodata_code

_SPREADSHEET_ORIGIN = "1899-12-30"
_PLAIN_NUMBER = re.compile(r"-?\d{4,}(\.\d+)?")
_YEAR_WITH_THOUSANDS = re.compile(r"(\d)[.,'\s](\d{3})")
_TIME_OF_DAY = re.compile(r"[T ]\d\d?:.*")
_FOUR_DIGITS = re.compile(r"(?<!\d)\d{4}(?!\d)")


def years_in(column: pd.Series) -> pd.Series:
    """The years as floats, with NaN where a cell shows none, or more than one."""
    if column.dtype.kind == "M":
        return column.dt.year.astype(float)
    if column.dtype.kind not in "iuf":
        texts = column.dropna().unique()
        column = column.map({text: _number_in(str(text).strip()) for text in texts})
    numbers = np.floor(column.astype(float))
    numbers = numbers.mask(is_nodata_code(numbers.to_numpy()))
    is_date = (numbers > 10_000_000) & (numbers % 10_000 <= 1231)  # as in 20190314
    years = numbers.mask(is_date, numbers // 10_000)
    if "date" in str(column.name).lower():
        days = numbers.where(numbers.between(10_000, 100_000))  # as a spreadsheet counts them
        dates = pd.to_datetime(days, unit="D", origin=_SPREADSHEET_ORIGIN)
        years = years.mask(days.notna(), years_in(dates))
    if "year" in str(column.name).lower():  # They may be years before the present.
        return years
    if len(odd := numbers[years > 9999]) > years.count() / 2:
        raise ValueError(
            f"Column {column.name!r} has numbers such as {odd.iloc[0]:.0f}, which show no year. "
            "Write them as years, or as dates such as 2019-03-14."
        )
    return years.mask(years > 9999)


def _number_in(text: str) -> float:
    """A year of four digits stands out in a date of any order. A span of years has two."""
    if _PLAIN_NUMBER.fullmatch(text):
        return float(text)
    if match := _YEAR_WITH_THOUSANDS.fullmatch(text):
        return float(match[1] + match[2])
    years = set(_FOUR_DIGITS.findall(_TIME_OF_DAY.sub("", text)))
    return float(years.pop()) if len(years) == 1 else np.nan
