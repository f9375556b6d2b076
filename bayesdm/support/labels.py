"""Names of columns and labels of categories, compared by meaning rather than by type."""

import difflib
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.support.warning import warn

type Label = str | int | float | bool

YES = {"1", "true", "t", "yes", "y"}
NO = {"0", "false", "f", "no", "n"}
# Labels, in lower case, that say by themselves whether a species was found.
PRESENT = YES | {"present", "presence", "p", "detected", "occupied"}
PRESENT |= {"presences", "pres", "found", "seen", "observed", "occurrence", "used"}
PRESENT |= {"positive", "caught", "presente", "presencia", "présent", "présence"}
ABSENT = NO | {"absent", "absence", "a", "unoccupied", "absences", "abs", "undetected", "vacant"}
ABSENT |= {"negative", "unseen", "unobserved", "ausente", "ausencia", "background"}
_NEGATED = ["detected", "detect", "detection", "found", "seen", "observed", "present", "caught"]
# Darwin Core writes notDetected, and others not_detected or non-detection.
ABSENT |= {
    joint.join(words)
    for words in [*product(["not", "non", "no"], _NEGATED), ("pseudo", "absence")]
    for joint in ("", " ", "_", "-", ".")
}
_VOCABULARY = re.compile(r"^https?://\S+[/#](?=[a-z_]+$)")  # a term may be given by its address
_ZERO_OR_ONE = re.compile(r"[01][.,]0+")  # as they are spelt in a column that is still text
_BACKGROUND = re.compile(r"pseudo([ _.-]?abs[a-z]*)?|back ?ground|bg|bkg|random|available")


def means_background(word: str) -> bool:
    """Whether a label, in lower case, is one for a pseudo-absence or background point."""
    return _BACKGROUND.fullmatch(re.sub(r"[ _.-]?(points?|\d+)$", "", word)) is not None


def as_words(column: pd.Series) -> pd.Series:
    """A column's labels as trimmed text in lower case, with None for a gap."""
    codes, values = pd.factorize(column)
    words = np.array([*map(_word, values), None], object)
    return pd.Series(words[codes], column.index, object)


def distinct_words(column: pd.Series) -> set[str]:
    """The labels that `as_words` gives, once each."""
    return {_word(value) for value in column.unique().tolist() if pd.notna(value)}


def has_word(column: pd.Series, words: Collection[str]) -> np.ndarray:
    """Whether each row's label, as `as_words` gives it, is one of these."""
    if not words:
        return np.zeros(len(column), bool)
    return as_words(column).isin(words).to_numpy()


def _word(value: Any) -> str:
    word = _VOCABULARY.sub("", label_key(value).strip().lower())
    return word[0] if _ZERO_OR_ONE.fullmatch(word) else word


def plain_label(value: Any) -> Label:
    """The label as JSON can hold it. Whole numbers become integers, as rasters hold floats."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer):
        return int(value)
    if isinstance(value, float | np.floating):
        # Seven digits are what a float32 layer and a table can agree on.
        return int(value) if float(value).is_integer() else float(f"{value:.7g}")
    return str(value)


def label_key(value: Any) -> str:
    """What two labels share when they name one category: 5, 5.0 and "5", or True and 1."""
    label = plain_label(value)
    # A day is the same as text, as a date, and as a timestamp at its midnight.
    return str(int(label) if isinstance(label, bool) else label).removesuffix(" 00:00:00")


def like_labels(labels: Iterable[Any]) -> list[Any]:
    """Labels such as "Clay", "clay " and "clay.", which are most likely one category."""
    keys = {
        label: unicodedata.normalize("NFKC", str(label)).strip().rstrip(".").casefold()
        for label in labels
    }
    counts = Counter(keys.values())
    return [label for label, key in keys.items() if counts[key] > 1]


def warn_of_like_labels(labels: Iterable[Any], column: str) -> None:
    if alike := like_labels(labels):
        warn(
            f"In column {column!r}, {listing(alike)} differ only in case or spaces, yet count as "
            "different. Spell them alike if they are not."
        )


def with_levels(layer: xr.DataArray, levels: Mapping[int, Any]) -> xr.DataArray:
    """Mark a layer as categorical, and give the label that each of its codes stands for."""
    labels = {int(code): plain_label(label) for code, label in levels.items()}
    return layer.assign_attrs(levels=json.dumps(labels))


def layer_levels(layer: xr.DataArray) -> dict[int, Label] | None:
    """The label of each code of a categorical layer, or None for a numeric layer."""
    if not str(layer.attrs.get("levels")).startswith("{"):  # netCDF files have other "levels"
        return None
    return {int(code): label for code, label in json.loads(layer.attrs["levels"]).items()}


def listing(items: Iterable[Any], most: int = 8) -> str:
    """The first few items, quoted, for a message."""
    shown = [repr(plain_label(item)) for item in items]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def suggestion(name: str, known: Iterable[Any]) -> str:
    """A sentence that offers the known name nearest to `name`, or else lists the choices."""
    by_lower_case = {str(candidate).lower(): str(candidate) for candidate in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"The choices are {listing(by_lower_case.values(), most=30)}."


def require_names(names: Iterable[str], known: Iterable[Any], kind: str = "column") -> None:
    """Raise if any of `names` is not among `known`, suggesting the nearest."""
    known = list(known)
    for name in names:
        if name not in known:
            raise ValueError(f"There is no {kind} {name!r}. {suggestion(name, known)}")


def label_coordinate(labels: Sequence[Label]) -> np.ndarray:
    """Labels as an array that netCDF can hold: numbers if they all are, and otherwise text."""
    if any(isinstance(label, str | bool) for label in labels):
        return np.array([str(label) for label in labels], object)
    return np.array(labels)
