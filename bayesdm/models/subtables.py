"""The table of each species or level, from one long or wide table. Each is made when asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import pandas as pd

from bayesdm.formula.columns import encode_labels, levels_of, require_columns
from bayesdm.formula.preparation import require_table
from bayesdm.records.meaning import CELL_COLUMN, has_background, with_bookkeeping, with_meaning
from bayesdm.support.labels import ABSENT, Label, as_words, listing, means_background
from bayesdm.support.nodata import is_nodata_code


class Subtables(Protocol):
    @property
    def by(self) -> str:
        """The name of the dimension that results gain."""

    @property
    def response(self) -> str: ...

    @property
    def levels(self) -> tuple[Label, ...]: ...

    @property
    def all_responses(self) -> pd.Series: ...

    def rows_of(self, position: int) -> np.ndarray:
        """Whether each row of the whole table is in a level's table."""

    def __getitem__(self, position: int) -> pd.DataFrame: ...


@dataclass(frozen=True)
class LongTable:
    """Each level has its own rows, and any background that belongs to no level."""

    table: pd.DataFrame
    by: str
    response: str
    levels: tuple[Label, ...]
    # (row,): the position of its level, or NaN for the shared background.
    positions: np.ndarray

    @classmethod
    def of(cls, table: pd.DataFrame, by: str, response: str) -> Self:
        require_columns(table, [by, response])
        table = with_bookkeeping(with_meaning(table, response), [by])
        shared = _shared_background(table, by, response)
        labels = table[by].mask(shared)
        if (labels.isna() & ~shared).any():
            raise ValueError(
                f"Column {by!r} has missing values. Give every row a level, apart from background "
                "points that all levels share."
            )
        if shared.any():
            table.attrs.setdefault("background", {})
        levels = levels_of(labels)
        return cls(table, by, response, levels, encode_labels(labels, levels))

    @property
    def all_responses(self) -> pd.Series:
        return self.table[self.response]

    def rows_of(self, position: int) -> np.ndarray:
        is_own, is_shared = self.positions == position, np.isnan(self.positions)
        if CELL_COLUMN in self.table:  # A cell with its record is no background for a species.
            cells = self.table[CELL_COLUMN]
            is_shared &= ~cells.isin(cells[is_own].dropna()).to_numpy()
        return is_own | is_shared

    def __getitem__(self, position: int) -> pd.DataFrame:
        return self.table[self.rows_of(position)]


def _shared_background(table: pd.DataFrame, by: str, response: str) -> np.ndarray:
    """The rows that have no level, or one such as "background", if they can only be background."""
    codes, labels = pd.factorize(table[by])
    is_nameless = [isinstance(text, str) and means_background(text.lower()) for text in labels]
    unnamed = np.append(np.array(is_nameless, bool), True)[codes]
    if unnamed.all() or not unnamed.any():
        return np.zeros(len(table), bool)
    words = as_words(table[response])
    zeros = {word for word in words.dropna().unique() if word in ABSENT or means_background(word)}
    is_zero = words.isin(zeros).to_numpy()
    # In a survey, absences with no level are a slip.
    is_survey = is_zero[~unnamed].any() and not has_background(table, response)
    return unnamed & (is_zero[unnamed].all() and not is_survey)


@dataclass(frozen=True)
class WideTable:
    """Each species has every row, with its own column as the response."""

    shared: pd.DataFrame
    responses: pd.DataFrame
    response: str
    by: str = "species"

    @classmethod
    def of(cls, table: pd.DataFrame, species: Sequence[str], response: str) -> Self:
        if isinstance(species, str) or not len(species):
            raise ValueError(
                f"species lists the column of each species, unlike {species!r}. For one column "
                "that holds the species' names, use by=."
            )
        names = list(dict.fromkeys(species))
        require_columns(table, names)
        if taken := [name for name in (response, cls.by) if name in table and name not in names]:
            raise ValueError(
                f"The table already has {listing(taken)}. With species=, each listed column takes "
                "the place of the formula's response in turn. Drop or rename that column."
            )
        return cls(table.drop(columns=names), table[names], response)

    @property
    def levels(self) -> tuple[Label, ...]:
        return tuple(self.responses.columns)

    @property
    def all_responses(self) -> pd.Series:
        return pd.concat([column for _, column in self.responses.items()]).rename(self.response)

    def rows_of(self, position: int) -> np.ndarray:
        return np.ones(len(self.shared), bool)

    def __getitem__(self, position: int) -> pd.DataFrame:
        table = self.shared.copy(deep=False)
        table.insert(0, self.response, self.responses.iloc[:, position].array)
        return table


def known_responses(responses: pd.Series) -> pd.Series:
    """Those of all levels, from which a model makes the choices that all will share."""
    responses = responses.dropna()
    if responses.dtype.kind in "iuf":
        return responses[~is_nodata_code(responses.to_numpy(float))]
    return responses


def subtables(
    table: pd.DataFrame, response: str, by: str | None, species: Sequence[str] | None
) -> Subtables:
    require_table(table)
    if by is not None and species is None:
        return LongTable.of(table, by, response)
    if species is not None and by is None:
        return WideTable.of(table, species, response)
    raise ValueError("Give by= for a long table or species= for a wide one, but not both.")
