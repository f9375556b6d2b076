"""Whether each record is a presence, an absence or a background point."""

import re

import numpy as np
import pandas as pd

from bayesdm.records.meaning import AREA_COLUMN
from bayesdm.records.taxa import species_column
from bayesdm.support.columns import column_key, columns_called, find_column
from bayesdm.support.labels import (
    ABSENT,
    NO,
    PRESENT,
    YES,
    as_words,
    distinct_words,
    has_word,
    listing,
    means_background,
)
from bayesdm.support.numbers import is_number
from bayesdm.support.warning import warn

# Spellings without case, punctuation or units.
_AGAINST_BACKGROUND = ["presbg", "presencebackground", "presback"]
_PRESENCE_NAMES = ["presence", "present", "presenceabsence", "presabs", "pres", "pa", "occ"]
_PRESENCE_NAMES += ["occurrence", "occupied", "detected", "detection", "speciesobserved", "prab"]
_STATUS_NAMES = ["occurrencestatus", "individualcount", "observationcount", "count", "abundance"]
_STATUS_NAMES += ["organismquantity", "howmany", "numberofindividuals"]
_AMOUNT = re.compile(
    r"(total|n|no|num|number)?(of)?(counts?|abundance|individuals|indiv|specimens|caught|seen"
    r"|catch|cpue|density|biomass|quantity)(weight|wt|kg|rate)?|n|num|number|(species)?total|kg"
)
_FEW_ABSENCES = 20
# Columns of Darwin Core, the NBN Atlas, OBIS and eBird, and their values for a doubted record.
_DOUBTS = [
    (["occurrencestatus"], "doubtful|excluded"),
    (
        ["identificationverificationstatus", "verificationstatus"],
        "(not accepted|rejected|(considered )?incorrect).*",
    ),
    (["dropped"], "|".join(YES)),
    (["approved"], "|".join(NO)),
]
_ROUGH_COUNT = re.compile(r"(>=?|~|ca?\.?)? ?[1-9]\d*(\+| ?- ?\d+)?")  # such as >10, 50+ or 2-5
# In a column with such a name, it is the ones that are no presences.
_BACKGROUND_FLAG = re.compile(r"(is)?(pseudo(abs[a-z]*)?|background|bg)(point)?")
_ABSENCE_FLAG = re.compile(r"(is)?(absent|absence|notfound|notdetected|unoccupied|vacant)")
# Columns of GBIF, iNaturalist and eBird, whose own columns of true and false are no survey.
_DOWNLOAD_MARKS = ["gbifid", "qualitygrade", "globaluniqueidentifier", "submissionid"]
# Columns of true and false that describe a record, and those that tell how a search ended.
_ATTRIBUTE = re.compile(
    r"has.+|.*(captive|cultivated|fossil|obscured|sensitive|verified|valid|approved|reviewed"
    r"|geoprivacy|reported|issues?|sex|native|dropped|marine|brackish|freshwater|terrestrial).*"
)
_OUTCOME = re.compile(
    r"(is|was)?(seen|found|obs|observed|caught|heard|resp|response|outcome|status)"
)
_PLAINLY_PRESENT = {"present", "presence", "presences", "pres", "occupied", "detected", "used"}


def presence_column(table: pd.DataFrame) -> str | None:
    """The column that tells presences from the rest, by its name or else by its words."""
    if (name := find_column(table, _PRESENCE_NAMES + _AGAINST_BACKGROUND)) is not None:
        return name
    for name, words in _columns_of_few_words(table).items():
        if column_key(name) in _STATUS_NAMES:
            continue
        is_worded = words & _PLAINLY_PRESENT and words & ABSENT and words <= PRESENT | ABSENT
        if is_worded and not columns_called(table, _DOWNLOAD_MARKS):
            return name
    return None


def presences(column: pd.Series) -> pd.Series:
    """1 for a presence, 0 for an absence or a background point, and NaN for a gap."""
    if column.dtype.kind in "biuf" and not (column < 0).any():
        _check_counts(column)
        found = (column > 0).astype(float).mask(column.isna())
    else:
        found = as_words(column).map(_meanings(column)).astype(float)
        if len(unknown := column[found.isna() & column.notna()]):
            raise ValueError(
                f"Column {column.name!r} has {listing(unknown.unique())}, first in row "
                f"{unknown.index[0] + 1}, which says neither present nor absent. Write 1 for a "
                "presence and 0 for an absence, and leave the cell empty if it is not known."
            )
    return 1 - found if _is_flag_of_no_presence(column) else found


def _meanings(column: pd.Series) -> dict[str, float]:
    """1 or 0 for each word or count in the column that says which it is."""
    words = distinct_words(column)
    amounts = {word for word in words if is_number(word) and not word.startswith("-")}
    zeros = {word for word in amounts if not re.search("[1-9]", word)}
    counts = (amounts - zeros).union(filter(_ROUGH_COUNT.fullmatch, words))
    # eBird's X is a bird that was not counted. Among ones and zeros, X may be a visit not made.
    if counts != {"1"} or _holds_counts(column):
        counts.add("x")
    if counts - {"x"} <= {"1", "99", "999", "9999"} and not _holds_counts(column):
        counts -= {"99", "999", "9999"}
    zeros |= ABSENT.union(filter(means_background, words))
    return dict.fromkeys(PRESENT | counts, 1.0) | dict.fromkeys(zeros, 0.0)


def _holds_counts(column: pd.Series) -> bool:
    return bool(
        re.search("count|abund|number|individ|quantity|howmany|^n$", column_key(column.name))
    )


def _check_counts(column: pd.Series) -> None:
    values = set(column.dropna().unique())
    if (codes := values & {99, 999, 9999}) and values - codes == {0, 1}:
        raise ValueError(
            f"Column {column.name!r} has {listing(codes)} among its ones and zeros, which looks "
            "like a code for nodata. Leave those cells empty."
        )
    if values == {1, 2} and not _holds_counts(column):
        raise ValueError(
            f"Column {column.name!r} holds only 1 and 2. If they are codes, write 1 for a presence "
            "and 0 for an absence. If they are counts, every record is a presence: pass "
            "presence=False."
        )


def _is_flag_of_no_presence(column: pd.Series) -> bool:
    key = column_key(column.name)
    is_so_named = _ABSENCE_FLAG.fullmatch(key) or _BACKGROUND_FLAG.fullmatch(key)
    return bool(is_so_named) and distinct_words(column) <= YES | NO


def background_points(table: pd.DataFrame, presence: pd.Series | None) -> np.ndarray:
    """The rows that any column calls pseudo-absences or background."""
    marked = np.zeros(len(table), bool)
    if presence is not None:
        if AREA_COLUMN in table:
            marked |= ((presence == 0) & table[AREA_COLUMN].notna()).to_numpy()
        if column_key(presence.name) in _AGAINST_BACKGROUND:
            marked |= (presence == 0).to_numpy()
    species = species_column(table)
    for name, column in table.items():
        if _BACKGROUND_FLAG.fullmatch(column_key(name)) and _is_flag_of_no_presence(column):
            marked |= has_word(column, YES)
        elif column.dtype.kind == "O" and _holds_labels(column):
            marked |= _called_background(column, is_species=name == species)
    return marked


def _called_background(column: pd.Series, is_species: bool) -> np.ndarray:
    """Words such as "random" and "BG" (Bulgaria) count only where the others say presence."""
    if not is_species and column.head(1000).astype(str).nunique() > 20:
        return np.zeros(len(column), bool)
    distinct = distinct_words(column)
    chosen = set(filter(means_background, distinct))
    others = distinct - chosen
    if not (others & PRESENT and others <= PRESENT | ABSENT):
        is_plain = is_species or len(distinct) == 2
        chosen = {w for w in chosen if w.startswith("pseudo") or (is_plain and w == "background")}
    return has_word(column, chosen)


def recorded_absent(table: pd.DataFrame) -> np.ndarray:
    """A download's few absences and counts of zero are no survey, but nor are they presences."""
    absent = np.zeros(len(table), bool)
    for name, column in table.items():
        if column_key(name) in _STATUS_NAMES:
            absent |= has_word(column, ABSENT - {"a", "f", "n"} | {"extinct", "extirpated"})
        elif _ABSENCE_FLAG.fullmatch(column_key(name)):
            absent |= has_word(column, YES)
    return absent


def unconfirmed(table: pd.DataFrame) -> np.ndarray:
    """The records that their publisher doubts, or has found to be mistaken."""
    flagged = np.zeros(len(table), bool)
    for names, pattern in _DOUBTS:
        for name in columns_called(table, names):
            words = [word for word in distinct_words(table[name]) if re.fullmatch(pattern, word)]
            flagged |= has_word(table[name], words)
    return flagged


def refuse_amounts_of_zero(table: pd.DataFrame) -> None:
    """The empty tows of a survey would pass for presences, or be left out."""
    if columns_called(table, [*_DOWNLOAD_MARKS, "occurrencestatus"]):
        return
    for name, column in table.items():
        key = column_key(name)
        most = _FEW_ABSENCES if key in _STATUS_NAMES else 1
        if _AMOUNT.fullmatch(key) and (zeros := has_word(column, ["0"]).sum()) > most:
            raise ValueError(
                f"The records may be a survey: {name!r} is 0 in {zeros:,} rows. If those are "
                f"absences, pass presence={name!r}; if every record is a presence, presence=False."
            )


def check_for_unread_survey(table: pd.DataFrame) -> None:
    """A column of ones and zeros under an unusual name, such as the species', may be a survey."""
    if columns_called(table, _DOWNLOAD_MARKS):
        return
    flags = {
        name: words
        for name, words in _columns_of_few_words(table).items()
        if len(words) == 2 and (words & _PLAINLY_PRESENT or (words & PRESENT and words & ABSENT))
        if not _ATTRIBUTE.fullmatch(column_key(name))
    }
    if not flags:
        return
    outcomes = [name for name in flags if _OUTCOME.fullmatch(column_key(name))]
    name = (outcomes or list(flags))[0]
    advice = (
        f"If {min(flags[name] & PRESENT)!r} in column {name!r} marks the presences among absences, "
        f"pass presence={name!r}; if every record is a presence, presence=False."
    )
    # Where each row names its species, another column is seldom named after one.
    if outcomes or species_column(table) is None:
        raise ValueError(f"The records may be a survey. {advice}")
    warn(f"Every record is taken as a presence. {advice}")


def _columns_of_few_words(table: pd.DataFrame) -> dict[str, set[str]]:
    # The first rows rule out most columns: a survey has two or three values, and perhaps gaps.
    return {
        str(name): distinct_words(column)
        for name, column in table.items()
        if column.head(100).map(str).nunique() <= 4 and _holds_labels(column)
    }


def _holds_labels(column: pd.Series) -> bool:
    """False for shapes, and for the lists and mappings that come from GBIF's or another API."""
    return all(map(pd.api.types.is_scalar, column.dropna().head(100)))
