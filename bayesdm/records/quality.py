"""Records that do not show where a species lives: fossils, captives and vague places."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from bayesdm.support.columns import column_key, columns_called
from bayesdm.support.labels import YES, as_words, distinct_words, has_word, require_names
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
_KM_PER_DEGREE = 111.0
_HIDDEN_FLAGS = ["coordinatesobscured", "obscured", "geoprivacy", "taxongeoprivacy", "sensitive"]
_HIDDEN = {"obscured", "private", "generalised", "generalized", "alreadygeneralised"}
# Notes such as "Coordinate uncertainty increased to 27443m" or "Generalised to 10km".
_NOTES = ["informationwithheld", "datageneralizations", "datageneralisations"]
_BLURRED = re.compile(r"obscur|generali[sz]|fuzz|blur|\bround|randomi|increased|reduced|centroid")
_OF_PLACE = re.compile(r"coord|locat|localit|georef|position|latitude|lat\b|grid|spatial")
_DISTANCE = re.compile(r"(\d+(?:,\d{3})*(?:[.,]\d+)?) ?(km|kilomet|m\b|met[er]|°|deg|decimal deg)")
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
_UNCERTAINTY_NAMES = ["publicpositionalaccuracy", "positionalaccuracy"] + [
    stem + unit
    for stem in ("coordinateuncertainty", "coorduncertainty", "uncertainty", "accuracy")
    for unit in ("inmeters", "inmetres", "m", "km", "")
]
_UNCERTAINTY_NAMES += ["generalisationinmetres", "generalizationinmeters"]  # ALA's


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
    """The radius within which each record lies: the largest that any column gives or implies."""
    radii = [_stated_km(table, name, decimal) for name in columns_called(table, _UNCERTAINTY_NAMES)]
    for name in columns_called(table, _HIDDEN_FLAGS):
        # That a species is sensitive does not say that its place was moved.
        words = _HIDDEN if column_key(name) == "sensitive" else _HIDDEN | YES
        radii.append(pd.Series(_OBSCURED_KM, table.index).where(has_word(table[name], words)))
    for name in columns_called(table, _NOTES):
        notes = as_words(table[name])
        radii.append(notes.map({note: _noted_km(note) for note in notes.dropna().unique()}))
    given = [radius.astype(float) for radius in radii if radius is not None]
    return pd.concat(given, axis=1).max(axis=1) if given else None


def _noted_km(note: str) -> float:
    """How far a note says that the place was moved, or NaN if it is about something else."""
    for sentence in re.split(r"[.;|] ", note):
        if not _BLURRED.search(sentence) or re.search(r"\b(not|no) (obscur|general)", sentence):
            continue
        is_of_place = _OF_PLACE.search(sentence)
        if not is_of_place and re.search("depth|elevation|altitude|length|height", sentence):
            continue
        if distance := _DISTANCE.search(sentence):
            number = float(re.sub(r"(?<!^0),(?=\d{3})", "", distance[1]).replace(",", "."))
            return number * {"k": 1.0, "m": 0.001}.get(distance[2][0], _KM_PER_DEGREE)
        if is_of_place:
            return _OBSCURED_KM
    return np.nan


def _stated_km(table: pd.DataFrame, name: str, decimal: str | None) -> pd.Series | None:
    # Under a bare "accuracy" with no unit, the numbers could be anything.
    if column_key(name) in ("uncertainty", "accuracy") and not re.search(r"[(\[]k?m", name.lower()):
        return None
    column = table[name]
    heading = name.lower() + table.attrs.get("labels", {}).get(name, {}).get("units", "")
    in_km = pd.Series(bool(re.search(r"km\W*$", heading)), table.index)
    if column.dtype.kind == "O":
        text = column.astype("str").str.strip().str.lower()
        in_km = text.str.endswith("km") | (in_km & ~text.str.endswith("m"))
        column = text.str.extract(rf"(-?\d[\d.,{SPACERS}]*(?:e[+-]?\d+)?)")[0].rename(name)
        column = with_numbers(column.to_frame(), [name], decimal)[name]
    radius = pd.to_numeric(column, errors="coerce").astype(float)
    radius = radius.mask(radius < 0)
    return radius.where(in_km, radius / 1000)
