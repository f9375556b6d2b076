"""A table or some cells of layers, behind one way of reading a column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from bayesdm.formula.columns import (
    encode_numbers,
    level_positions,
    require_columns,
    require_finite,
)
from bayesdm.geo.coordinates import coordinate_columns, point_coordinates
from bayesdm.support.columns import names_degrees
from bayesdm.support.labels import Label, label_key, listing


class Source(Protocol):
    """What a term encodes its inputs from. The cells of layers have the columns x and y too."""

    @property
    def crs(self) -> str | None: ...

    def __len__(self) -> int: ...

    def __contains__(self, name: str) -> bool: ...

    def numbers(self, name: str) -> np.ndarray:
        """(row,) float64, with NaN where a value is missing."""

    def labels(self, name: str, known: Sequence[Label]) -> tuple[np.ndarray, list[Any]]:
        """Each row's position among the labels that occur, or -1 if missing; and those labels."""

    def coordinates(self, columns: Sequence[str]) -> tuple[np.ndarray, np.ndarray, Any]:
        """Each row's x and y, and their CRS or None: from these columns, or else from its own."""


@dataclass(frozen=True)
class TableSource:
    table: pd.DataFrame

    @property
    def crs(self) -> str | None:
        return self.table.attrs.get("crs")

    def __len__(self) -> int:
        return len(self.table)

    def __contains__(self, name: str) -> bool:
        return name in self.table

    def numbers(self, name: str) -> np.ndarray:
        require_columns(self.table, [name])
        return encode_numbers(self.table[name])

    def labels(self, name: str, known: Sequence[Label]) -> tuple[np.ndarray, list[Any]]:
        require_columns(self.table, [name])
        codes, labels = pd.factorize(self.table[name])
        return codes, list(labels)

    def coordinates(self, columns: Sequence[str]) -> tuple[np.ndarray, np.ndarray, Any]:
        table = self.table
        if all(name in table for name in columns):
            x, y, crs = point_coordinates(table, columns[0], columns[1])
            return x, y, None if _is_crs_of_others(table, columns, crs) else crs
        if not (coordinate_columns(table) or getattr(table, "active_geometry_name", None)):
            raise ValueError(
                f"The field needs to know where each row is. Add the columns {listing(columns)}, "
                "or pass include_field=False."
            )
        return point_coordinates(table)


def _is_crs_of_others(table: pd.DataFrame, columns: Sequence[str], crs: Any) -> bool:
    """Whether the CRS is that of a longitude and latitude, which differ from these columns."""
    if crs is None or not crs.is_geographic or names_degrees(columns[0]):
        return False
    degrees = table[[name for name in table.columns if names_degrees(name)]].select_dtypes("number")
    gaps = degrees.sub(pd.to_numeric(table[columns[1]], errors="coerce"), axis=0).abs().median()
    return len(gaps) > 0 and gaps.min() > 0.5


@dataclass(frozen=True)
class CellSource:
    values: Mapping[str, np.ndarray]
    cells: int
    # The label of each code, for the layers that have labels.
    legends: Mapping[str, Mapping[int, Label]]
    crs: str | None = None

    def __len__(self) -> int:
        return self.cells

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def numbers(self, name: str) -> np.ndarray:
        return require_finite(np.asarray(self.values[name], float), f"Layer {name!r}")

    def labels(self, name: str, known: Sequence[Label]) -> tuple[np.ndarray, list[Any]]:
        codes, distinct = pd.factorize(self.values[name])
        legend = self.legends.get(name, {})
        # A model trained on a layer's bare codes still reads that layer once it has a legend.
        knows_no_label = np.isnan(level_positions(legend.values(), known)).all()
        if legend and knows_no_label and not np.isnan(level_positions(known, list(legend))).any():
            legend = {}
        has_codes = distinct.dtype.kind == "f" and np.isfinite(distinct).sum() > 1
        if has_codes and not legend and all(label_key(label)[:1].isalpha() for label in known):
            raise ValueError(
                f"Layer {name!r} holds bare codes, but the model knows {listing(known, 3)}. Label "
                f"them, as with open_layers(..., categorical={{{name!r}: {{1: {known[0]!r}}}}})."
            )
        return codes, [legend.get(code, code) for code in pd.Index(distinct)]

    def coordinates(self, columns: Sequence[str]) -> tuple[np.ndarray, np.ndarray, Any]:
        return self.numbers("x"), self.numbers("y"), self.crs
