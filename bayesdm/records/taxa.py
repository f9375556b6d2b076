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
_BINOMIAL = re.compile(r"([A-Z][a-z]+([ _])(?!(?:spp?|cf|aff|x)[ _])[a-z][a-z-]+)\2(.+)")
# After a binomial, these show that the name is Latin: a rank, or an author such as L. or (Say).
_RANK_OR_AUTHOR = re.compile(r"(subsp|ssp|var|subvar|f|forma)[. _]|\([A-Z]|[A-Z].*(\.|\d{4})")
_HYBRID_OR_DOUBT = re.compile(r"(^|[ _])x[ _]|[\N{MULTIPLICATION SIGN}/]")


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
    known = {*spelt.values(), *wanted}
    species = {one: _species_of(name, known, wanted) for one, name in spelt.items()}
    return column.map(species).astype(object)


def _species_of(name: str, known: set[str], wanted: Sequence[str]) -> str:
    match = _BINOMIAL.fullmatch(name)
    if name in wanted or not match or _HYBRID_OR_DOUBT.search(match[3]):
        return name
    binomial, rest = match[1], match[3]
    if subspecies := [one for one in wanted if one != binomial and name.startswith(f"{one} ")]:
        return subspecies[0] if subspecies[0].startswith(binomial) else name
    # "Great blue heron" has the form of a trinomial, but nobody lists a "Great blue".
    is_latin = _RANK_OR_AUTHOR.match(rest) or (binomial in known and re.match(r"[^\W\d_]{3}", rest))
    return binomial if is_latin else name


def other_species(
    table: pd.DataFrame, species: str | Sequence[str] | None, is_background: np.ndarray
) -> dict[str, np.ndarray]:
    """The rows that are not of the species asked for, by reason."""
    if isinstance(species, str) and species == "all":
        return {}
    column = species_column(table)
    if column is None and species is None:
        return {}
    if column is None:
        raise ValueError(f"species= needs a column 'species', not {listing(table.columns)}.")
    wanted = [] if species is None else [species_name(one) for one in np.atleast_1d(species)]
    names = species_names(table[column], wanted)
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
