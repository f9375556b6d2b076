"""A table whose rows are grouped into units, such as the visits to each site."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesdm.formula.columns import require_columns


@dataclass(frozen=True)
class Survey:
    """The rows of one unit make one observation, and units are independent given the model."""

    table: pd.DataFrame
    # (row,): the response as a number, so that a detection is 1.
    y: np.ndarray
    # (row,): units are numbered in order of appearance.
    unit_of_row: np.ndarray

    @classmethod
    def of(cls, table: pd.DataFrame, y: np.ndarray, unit: str | None) -> Self:
        """`unit` is the column that names each row's unit. With None, each row is one."""
        return cls(table, y, np.arange(len(y)) if unit is None else unit_positions(table, unit))

    def __len__(self) -> int:
        return len(self.first_rows)

    def __getitem__(self, units: slice | np.ndarray) -> Self:
        """These units, with the rows of each together."""
        chosen = self.membership[np.arange(len(self))[units]]
        unit_of_row = np.repeat(np.arange(chosen.shape[0]), np.diff(chosen.indptr))
        return type(self)(self.table.iloc[chosen.indices], self.y[chosen.indices], unit_of_row)

    @cached_property
    def first_rows(self) -> np.ndarray:
        return np.unique(self.unit_of_row, return_index=True)[1]

    @cached_property
    def membership(self) -> Any:
        """A sparse (unit, row) matrix of ones."""
        from scipy import sparse

        rows = len(self.y)
        entries = np.ones(rows), (self.unit_of_row, np.arange(rows))
        return sparse.csr_array(entries, (len(self), rows))

    def remembered[T](self, compute: Callable[["Survey"], T]) -> T:
        """`compute(self)`, worked out once, since a sampler asks for it at every step."""
        known = vars(self).setdefault("_remembered", {})
        if compute not in known:
            known[compute] = compute(self)
        return known[compute]

    def sums(self, values: np.ndarray) -> np.ndarray:
        """(unit, ...) from (row, ...)."""
        return self.membership @ values

    def maxima(self, values: np.ndarray) -> np.ndarray:
        """(unit,) from (row,)."""
        return pd.Series(values).groupby(self.unit_of_row).max().to_numpy(copy=True)


def unit_positions(table: pd.DataFrame, unit: str) -> np.ndarray:
    require_columns(table, [unit])
    positions = pd.factorize(table[unit])[0]
    if (is_blank := positions < 0).any():
        raise ValueError(
            f"Column {unit!r} is empty in row {table.index[is_blank.argmax()]}. Give every visit "
            "its site."
        )
    return positions


def require_constant_within(
    table: pd.DataFrame, keys: Sequence[str], columns: Sequence[str], remedy: str
) -> None:
    """Raise unless all rows with the same `keys` agree in these columns, gaps included."""
    require_columns(table, columns)
    groups = table.groupby(list(keys), sort=False, observed=True).ngroup().to_numpy()
    firsts = np.unique(groups, return_index=True)[1][groups]
    for name in columns:
        codes = pd.factorize(table[name])[0]
        if (differs := codes != codes[firsts]).any():
            pair = table.iloc[[firsts[differs.argmax()], differs.argmax()]]
            place = ", ".join(f"{key} {pair[key].iloc[0]}" for key in keys)
            values = " and ".join(f"{value} in row {row}" for row, value in pair[name].items())
            raise ValueError(f"{name!r} varies within {place} ({values}), {remedy}")
