"""A table of species' traits: as a setting, and as the matrix that their responses regress on."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesdm.support.frozen import FrozenMapping
from bayesdm.support.labels import Label, label_key, like_labels, listing, plain_label
from bayesdm.support.nodata import is_nodata_code

# By trait, and then by species.
type Traits = Mapping[str, Mapping[str, Any]]

# A trait with more levels is a random effect, as suits a genus.
_MOST_FIXED_LEVELS = 5


class TraitMatrix(NamedTuple):
    values: np.ndarray  # (species, column): numbers in sds, and indicators, all centred
    names: list[str]
    # The columns of each category, and of those with many levels.
    categories: tuple[slice, ...]
    taxa: tuple[slice, ...]

    def centred(self, effects: np.ndarray) -> np.ndarray:
        """(..., trait, column), with each level's effect as its difference from their mean."""
        for levels in self.categories:
            effects[..., levels, :] -= effects[..., levels, :].mean(axis=-2, keepdims=True)
        return effects


def as_traits(given: pd.DataFrame | Traits) -> Traits:
    """Plain data, without its gaps. A table names species in its index or its first column."""
    if isinstance(given, pd.DataFrame):
        given = given.dropna(axis=1, how="all")
        if "species" in given:
            given = given.set_index("species")
        elif given.index.name is None and given.index.dtype.kind in "iu" and given.shape[1] > 1:
            given = given.set_index(given.columns[0])
        if (is_repeated := given.index.duplicated()).any():
            raise ValueError(
                f"traits has several rows for {listing(given.index[is_repeated].unique())}. Keep "
                "one for each species, named in the index or in a column 'species'."
            )
        given = {name: _values(column) for name, column in given.items()}
    if not (isinstance(given, Mapping) and all(isinstance(v, Mapping) for v in given.values())):
        raise ValueError(
            "traits must be a pandas DataFrame with a row for each species and a column for each "
            f"trait, not {type(given).__name__}."
        )
    return FrozenMapping({str(name): _by_key(values) for name, values in given.items()})


def _values(column: pd.Series) -> dict[Any, Any]:
    known = column.dropna()
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    return (known.astype(str) if is_category else known).to_dict()


def _by_key(values: Mapping[Any, Any]) -> Mapping[str, Any]:
    known = ((name, value) for name, value in values.items() if not pd.isna(value))
    return FrozenMapping({label_key(name): plain_label(value) for name, value in known})


def trait_matrix(traits: Traits, species: Sequence[Label]) -> TraitMatrix:
    keys = list(map(label_key, species))
    _require_species(traits, keys)
    columns: dict[str, np.ndarray] = {}
    categories = []
    for name, by_species in traits.items():
        values = _complete(name, pd.Series([by_species.get(key) for key in keys], keys))
        if values.dtype.kind in "iuf":
            columns[name] = values.to_numpy(float) / values.std()
            continue
        levels = sorted(values.astype(str).unique())
        if alike := like_labels(levels):
            raise ValueError(
                f"The trait {name!r} has {listing(alike)}, which look like one category. Spell "
                "them alike, or give them names that differ more."
            )
        categories.append(slice(len(columns), len(columns) + len(levels)))
        columns |= {f"{name}[{k}]": (values.astype(str) == k).to_numpy(float) for k in levels}
    matrix = np.reshape(list(columns.values()), (-1, len(keys))).T
    taxa = tuple(span for span in categories if span.stop - span.start > _MOST_FIXED_LEVELS)
    return TraitMatrix(matrix - matrix.mean(axis=0), list(columns), tuple(categories), taxa)


def _require_species(traits: Traits, keys: Sequence[str]) -> None:
    listed = {key for by_species in traits.values() for key in by_species}
    if not traits or not (lacking := [key for key in keys if key not in listed]):
        return
    spare = {key.lower(): key for key in sorted(listed - set(keys))}
    close = difflib.get_close_matches(lacking[0].lower(), spare, 1)
    hint = f" Is {lacking[0]!r} spelt {spare[close[0]]!r} there?" if close else ""
    raise ValueError(
        f"traits has nothing for {listing(lacking)}.{hint} Name each species as the table of "
        "sites does, in the index or in a column 'species'."
    )


def _complete(name: str, values: pd.Series) -> pd.Series:
    if values.dtype.kind in "iuf":
        values = values.mask(is_nodata_code(values.to_numpy(float)) | np.isinf(values))
    else:
        values = values.mask(values.astype(str).str.strip() == "")
    if values.hasnans:
        raise ValueError(
            f"The trait {name!r} is missing for {listing(values.index[values.isna()])}. Fill it "
            "in, or drop that trait."
        )
    is_number = pd.to_numeric(values, errors="coerce").notna()
    if values.dtype.kind not in "biuf" and 0.5 < is_number.mean() < 1:
        raise ValueError(
            f"The trait {name!r} holds numbers, but also {listing(values[~is_number].unique())}. "
            "Correct those, or drop that trait."
        )
    if values.nunique() == 1:
        raise ValueError(f"Every species has the same {name!r}. Drop that trait.")
    return values
