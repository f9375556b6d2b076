"""Names of species: one spelling for each, with subspecies under their species."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesdm.support.columns import find_column
from bayesdm.support.labels import label_key, listing, require_names

_COLUMN_NAMES = ["species", "spid", "speciesname", "scientificname", "taxon", "taxonname"]
_COLUMN_NAMES += ["sciname", "latinname", "binomial", "speciescode", "sppcode", "spp", "commonname"]
# A genus, perhaps a subgenus in brackets or the mark of a named hybrid, an epithet, and the rest.
_BINOMIAL = re.compile(
    r"([A-Z][a-zë]+)([ _])(?:\([A-Z][a-z]*\.?\)\2|x\2|\N{MULTIPLICATION SIGN}\2?)?"
    r"(?!(?:spp?|cf|aff|x)(?:[ _]|$))([a-z][a-zë-]+)(?:\2(.+))?"
)
_RANK = r"(?:subsp|ssp|var|subvar|f|forma)[. _]+"
_PARTICLE = r"(?:d['\u2019]|(?:d[aeiu]|de[lnr]|della|dos|l[ae]|te[nr]|v[ao]n)[ _])"
# After a binomial, these show that the name is Latin: a rank, a year, or an author such as L.
_RANK_OR_AUTHOR = re.compile(
    rf"{_RANK}|.*, ?\d{{4}}|\({_PARTICLE}*[^\W\da-z]|{_PARTICLE}*[^\W\da-z].*(\.|\d{{4}}| & | ex )"
)
_SUBSPECIES = re.compile(
    rf"(?:(?:.*[ _])?{_RANK}|(?!{_PARTICLE}|sensu|auct|agg))(?!(?:ex|et)\b)([a-z][a-z-]+)(?![a-z.])"
)
_HYBRID_OR_DOUBT = re.compile(r"(^|[ _])x[ _]|\N{MULTIPLICATION SIGN}|^/|/ ?[A-Z]")


def species_column(table: pd.DataFrame) -> Any:
    """The column whose name says that it holds species, or None."""
    return find_column(table, _COLUMN_NAMES)


def species_name(name: Any) -> str:
    """One spelling for names that look alike, whatever their spaces and accents are made of."""
    text = unicodedata.normalize("NFC", label_key(name))
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def species_names(column: pd.Series, wanted: Sequence[str] = ()) -> pd.Series:
    """Each row's species, without its subspecies or author, unless that is what is `wanted`."""
    spelt = {one: species_name(one) for one in column.dropna().unique()}
    known = {_key(name) for name in [*spelt.values(), *wanted]}
    known |= {_key(_taxon(name, set())[0]) for name in [*spelt.values(), *wanted]}
    asked = {tuple(map(_key, _taxon(name, known))): name for name in wanted}
    taxa = {name: _taxon(name, known) for name in spelt.values()}
    # Of spellings that differ in case or underscores, the one most like "Abies alba" is used.
    usual: dict[str, str] = {}
    for name, _ in sorted(taxa.values(), key=lambda t: (t[0] != t[0].capitalize(), t[0])):
        usual.setdefault(_key(name), name)

    def species_of(name: str) -> str:
        species, subspecies = map(_key, taxa[name])
        if name in wanted:
            return name
        return asked.get((species, subspecies)) or asked.get((species, "")) or usual[species]

    return column.map({one: species_of(name) for one, name in spelt.items()}).astype(object)


def _key(name: str) -> str:
    """What spellings of one name share. In a code of one word, case may matter."""
    spaced = name.replace("_", " ").replace("ë", "e")
    return spaced.casefold() if " " in spaced else name


def _taxon(name: str, known: set[str]) -> tuple[str, str]:
    """The binomial and the subspecies' epithet, if any. Other names are left whole."""
    if not (match := _BINOMIAL.fullmatch(name)):
        return name, ""
    binomial, rest = match[1] + match[2] + match[3], match[4]
    if not rest:
        return binomial, ""
    # "Great blue heron" has the form of a trinomial, but nobody lists a "Great blue".
    is_listed = _key(binomial) in known and re.match(r"[(\[]?[^\W\d_]['.\u2019 ]?[^\W\d_]{2}", rest)
    if _HYBRID_OR_DOUBT.search(rest) or not (is_listed or _RANK_OR_AUTHOR.match(rest)):
        return name, ""
    subspecies = _SUBSPECIES.match(rest)
    return binomial, subspecies[1] if subspecies else ""


def other_species(
    table: pd.DataFrame, species: str | Sequence[str] | None, is_background: np.ndarray
) -> dict[str, np.ndarray]:
    """The rows that are not of the species asked for, by reason."""
    column = species_column(table)
    _refuse_shared_epithets(table, column)
    if isinstance(species, str) and species == "all":
        return {}
    if column is None and species is None:
        return {}
    if column is None:
        raise ValueError(f"species= needs a column 'species', not {listing(table.columns)}.")
    wanted = [] if species is None else [species_name(one) for one in np.atleast_1d(species)]
    given = table[column]
    # GBIF leaves `species` empty in a record that is identified only to its genus.
    if (in_full := find_column(table, ["scientificname"])) is not None:
        given = given.astype(object).fillna(table[in_full])
    names = species_names(given, wanted)
    found = names[~is_background].dropna().unique()
    if species is None:
        if len(found) > 1:
            raise ValueError(
                f"The records are of {len(found)} species: {listing(found)}. Choose with "
                "species='...', or pool them with species='all'."
            )
        return {}
    require_names(wanted, found, "species")
    is_shared = is_background & ~names.isin(found).to_numpy()
    # A spreadsheet's merged cells leave blanks that may well be the species wanted.
    return {
        "no species": names.isna().to_numpy() & ~is_shared,
        "another species": ~names.isin(wanted).to_numpy() & ~is_shared,
    }


def _refuse_shared_epithets(table: pd.DataFrame, column: Any) -> None:
    """Abies alba and Salix alba would be one species."""
    if column is None or (genus := find_column(table, ["genus"])) is None:
        return
    pairs = table[[column, genus]].dropna().drop_duplicates().astype(str)
    epithets = pairs[column][pairs[column].str.fullmatch(r"[a-z-]{4,}")]
    if len(shared := epithets[epithets.duplicated()]):
        raise ValueError(
            f"Column {column!r} holds epithets alone, and {shared.iloc[0]!r} is in several genera. "
            "Put the genus before each."
        )
