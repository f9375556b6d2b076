"""Records that do not show where a species lives: fossils, captives and vague places."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from bayesdm.support.columns import column_key, columns_called, find_column
from bayesdm.support.labels import YES, distinct_words, has_word, require_names
from bayesdm.support.numbers import SPACERS, with_numbers

UNCERTAINTY_COLUMN = "uncertainty_km"

_REASONS = {"fossil": "fossil", "captive": "captive or cultivated"}
_BASIS = ["basisofrecord", "basis", "recordtype", "recordbasis"]
_ESTABLISHMENT = ["establishmentmeans", "degreeofestablishment", "occurrencestatus"]
_CAPTIVE_FLAGS = ["captivecultivated", "captive", "cultivated", "iscaptive", "iscultivated"]
_CAPTIVE_FLAGS += ["iscultivatedobservation"]
_YES = f"({'|'.join(YES)})$"
# iNaturalist moves a hidden record within a cell of 0.2°, which is this far from south to north.
_OBSCURED_KM = 22.0
# For each kind, columns of Darwin Core, iNaturalist, eBird and BIEN, and how their values begin.
_SIGNS = {
    "fossil": [(_BASIS, "(sub)?fossil"), (["fossil", "isfossil"], _YES)],
    "captive": [
        (_BASIS, "living.?specimen"),
        (_ESTABLISHMENT + _CAPTIVE_FLAGS, "managed|captiv|cultivat|planted"),
        (_CAPTIVE_FLAGS, _YES),
        (["exoticcode"], "x$"),  # eBird's escapees
    ],
}
# iNaturalist's public figure comes first, as it includes the blurring of a hidden place.
_UNCERTAINTY_NAMES = ["publicpositionalaccuracy", "positionalaccuracy"] + [
    stem + unit
    for stem in ("coordinateuncertainty", "coorduncertainty", "uncertainty", "accuracy")
    for unit in ("inmeters", "inmetres", "m", "km", "")
]


def not_wild(table: pd.DataFrame, include: Iterable[str]) -> dict[str, np.ndarray]:
    """The fossils and the captive or cultivated organisms by reason, but for those to `include`."""
    require_names(include, _SIGNS, "kind of record")
    reasons = {}
    for kind in (kind for kind in _SIGNS if kind not in include):
        flagged = np.zeros(len(table), bool)
        for names, pattern in _SIGNS[kind]:
            for name in columns_called(table, names):
                matching = [word for word in distinct_words(table[name]) if re.match(pattern, word)]
                flagged |= has_word(table[name], matching)
        reasons[_REASONS[kind]] = flagged
    return reasons


def uncertainty_km(table: pd.DataFrame, decimal: str | None) -> pd.Series | None:
    """The radius within which each record lies, if a column gives it or says that it is hidden."""
    radius = _stated_uncertainty_km(table, decimal)
    if (name := find_column(table, ["coordinatesobscured"])) is None:
        return radius
    least = pd.Series(_OBSCURED_KM, table.index).where(has_word(table[name], YES))
    return least if radius is None else radius.combine_first(least).clip(lower=least)


def _stated_uncertainty_km(table: pd.DataFrame, decimal: str | None) -> pd.Series | None:
    name = find_column(table, _UNCERTAINTY_NAMES)
    if name is None:
        return None
    # Under a bare "accuracy" with no unit, the numbers could be anything.
    if column_key(name) in ("uncertainty", "accuracy") and not re.search(r"[(\[]k?m", name.lower()):
        return None
    column = table[name]
    in_km = pd.Series(bool(re.search(r"km\W*$", name.lower())), table.index)
    if column.dtype.kind == "O":
        text = column.astype("str").str.strip().str.lower()
        in_km = text.str.endswith("km") | (in_km & ~text.str.endswith("m"))
        column = text.str.extract(rf"(-?\d[\d.,{SPACERS}]*(?:e[+-]?\d+)?)")[0].rename(name)
        column = with_numbers(column.to_frame(), [name], decimal)[name]
    radius = pd.to_numeric(column, errors="coerce").astype(float)
    radius = radius.mask(radius < 0)
    return radius.where(in_km, radius / 1000)
