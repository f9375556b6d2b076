"""One column of a table as numbers, and what a model remembers of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesdm.formula.factors import quoted
from bayesdm.support.labels import (
    Label,
    label_key,
    listing,
    plain_label,
    require_names,
    warn_of_like_labels,
)
from bayesdm.support.numbers import without_unit

MAX_LEVELS = 256
_RARE_GAPS = 0.02


@dataclass(frozen=True)
class Predictor:
    """One column. A category is coded as its position in `levels`, and so are its bounds."""

    name: str
    low: float
    high: float
    levels: tuple[Label, ...] | None = None
    ordered: bool = False
    long_name: str = ""
    units: str = ""
    # Whether a row that lacks it is still fitted and predicted.
    may_be_missing: bool = False
    # Whether training lacked it in a stray row or so. A layer's gaps are then not like those, and
    # lie outside the region, as land does for a fish.
    has_rare_gaps: bool = False

    @property
    def attrs(self) -> dict[str, str]:
        """The long name and units, as xarray attributes."""
        known = {"long_name": self.long_name, "units": self.units}
        return {key: text for key, text in known.items() if text}


def learn_predictor(column: pd.Series, is_categorical: bool, attrs: dict[str, Any]) -> Predictor:
    """`attrs` may hold its long name and units."""
    name = str(column.name)
    details: dict[str, Any] = {key: str(attrs.get(key) or "") for key in ("long_name", "units")}
    details["has_rare_gaps"] = bool(0 < column.isna().mean() < _RARE_GAPS)
    if not (is_categorical or is_text(column)):
        values = encode_numbers(column)
        if np.isnan(values).all():
            raise ValueError(f"Column {name!r} has no values. Drop it from the formula.")
        return Predictor(name, float(np.nanmin(values)), float(np.nanmax(values)), **details)
    levels = levels_of(column)
    if not is_categorical and not isinstance(column.dtype, pd.CategoricalDtype):
        _refuse_spoilt_numbers(name, levels)
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"Column {name!r} has {len(levels):,} categories ({listing(levels, 3)}); the limit is "
            f"{MAX_LEVELS}. Convert it if it holds numbers, drop it if it is an identifier, or "
            f"make it a random intercept with (1|{quoted(name)})."
        )
    warn_of_like_labels(levels, name)
    ordered = bool(getattr(column.dtype, "ordered", False))
    return Predictor(name, 0, len(levels) - 1, levels, ordered, **details)


def _refuse_spoilt_numbers(name: str, levels: tuple[Label, ...]) -> None:
    """A stray word, units or decimal commas make a measurement text, and so a false category."""
    text = pd.Series(levels, dtype=str)
    bare = text.map(without_unit)
    numbers = pd.to_numeric(bare.str.replace(",", "."), errors="coerce")
    is_measured = (numbers % 1 != 0).any() or (bare != text).mean() > 0.5
    if len(levels) > 10 and numbers.notna().mean() > 0.8 and is_measured:
        odd = text[numbers.isna()] if numbers.isna().any() else text
        raise ValueError(
            f"Column {name!r} looks like numbers but is text, with {listing(odd, 3)}. Convert it "
            f"with pandas.to_numeric, or write C({quoted(name)}) if it is a category."
        )


def without_attrs(table: pd.DataFrame) -> pd.DataFrame:
    """For reading many columns: pandas makes a deep copy of the attributes for each one."""
    bare = table.copy(deep=False)
    bare.attrs = {}
    return bare


def levels_of(column: pd.Series) -> tuple[Label, ...]:
    """The labels that occur: in a categorical column's own order, or else sorted."""
    present = column.dropna().unique()
    if isinstance(column.dtype, pd.CategoricalDtype):
        labels = [plain_label(label) for label in present.sort_values()]
    else:
        labels = sorted(map(plain_label, present), key=lambda x: (isinstance(x, str), x))
    return tuple({label_key(label): label for label in labels}.values())


def level_positions(labels: Iterable[Any], levels: Sequence[Label]) -> np.ndarray:
    """The position of each label among `levels`, or NaN."""
    positions = {label_key(level): position for position, level in enumerate(levels)}
    return np.array([positions.get(label_key(label), np.nan) for label in labels], float)


def has_unseen_label(column: pd.Series, levels: Sequence[Label]) -> np.ndarray:
    """Whether each row has a label that is not among `levels`. A missing value is not one."""
    codes, labels = pd.factorize(column)
    return np.append(np.isnan(level_positions(labels, levels)), False)[codes]


def encode_labels(column: pd.Series, levels: Sequence[Label]) -> np.ndarray:
    """Each row's position among `levels`; NaN if missing. Other labels are refused."""
    codes, labels = pd.factorize(column)
    positions = level_positions(labels, levels)
    if np.isnan(positions).any():
        raise ValueError(
            f"Column {column.name!r} has {listing(labels[np.isnan(positions)])}, which the "
            f"training data lacked; it had {listing(levels)}. Recode or drop those rows, or refit."
        )
    return np.append(positions, np.nan)[codes]


def encode_numbers(column: pd.Series) -> np.ndarray:
    """A column as float64, with NaN where it is missing."""
    try:
        if column.dtype.kind in "mMc":
            raise TypeError(f"its type is {column.dtype}")
        values = column.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Column {column.name!r} must hold numbers ({error}). Convert it; for dates, use a "
            "year or a day of the year."
        ) from None
    return require_finite(values, f"Column {column.name!r}", column.index)


def require_finite(values: np.ndarray, where: str, rows: pd.Index | None = None) -> np.ndarray:
    if (is_infinite := np.isinf(values)).any():
        first = "" if rows is None else f", first in row {rows[is_infinite.argmax()]}"
        raise ValueError(
            f"{where} has infinite values{first}. Correct them, or set them to NaN to leave them "
            "out."
        )
    return values


def require_columns(table: pd.DataFrame, names: Sequence[str]) -> None:
    """Raise unless each name belongs to exactly one column."""
    require_names(names, table.columns)
    if repeated := sorted(set(table.columns[table.columns.duplicated()]) & set(names)):
        raise ValueError(f"Several columns are named {listing(repeated)}. Keep one of each.")


def is_text(column: pd.Series) -> bool:
    """Whether a column holds labels; Python objects that are all numbers or flags do not."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    return pd.api.types.infer_dtype(column, skipna=True) in ("string", "mixed", "mixed-integer")
