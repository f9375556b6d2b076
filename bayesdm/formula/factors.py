"""The pieces of a formula that stand for numbers: factors, and their products."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

FUNCTIONS = {"log": np.log, "sqrt": np.sqrt}
# The column that stands for `.` until the table is known.
ALL_COLUMNS = "\0all"


class Factor(NamedTuple):
    """One column, under at most one function and then a power."""

    column: str
    function: str | None = None
    power: float = 1
    # Above 0, the factor stands for the orthogonal polynomials of that value, up to this degree.
    degree: int = 0

    @property
    def name(self) -> str:
        return self._around(self.column)

    @property
    def is_bare(self) -> bool:
        return self == Factor(self.column)

    def _around(self, column: str) -> str:
        text = f"{self.function}({column})" if self.function else column
        text = text if self.power == 1 else f"I({text}**{self.power:g})"
        return f"poly({text}, {self.degree})" if self.degree else text

    def spelt(self, categorical: Collection[str] = ()) -> str:
        """As a formula must spell it, if these columns are categories."""
        column = quoted(self.column)
        return f"C({column})" if self.column in categorical else self._around(column)

    def __str__(self) -> str:
        return self.spelt()


type Product = tuple[Factor, ...]


def product_name(product: Product) -> str:
    return ":".join(factor.name for factor in product)


def spelt_product(product: Product, categorical: Collection[str]) -> str:
    return ":".join(factor.spelt(categorical) for factor in product)


def distinct_products(products: Iterable[Product]) -> list[Product]:
    """Each product once, counting a:b and b:a as one."""
    first: dict[frozenset[Factor], Product] = {}
    for product in products:
        first.setdefault(frozenset(product), tuple(dict.fromkeys(product)))
    return list(first.values())


def columns_of(products: tuple[Product, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(factor.column for product in products for factor in product))


def quoted(name: str) -> str:
    """A column's name as a formula must spell it."""
    if name == ALL_COLUMNS:
        return "."
    is_plain = re.fullmatch(r"[A-Za-z][\w.]*", name) and name not in ("True", "False", "None")
    return name if is_plain else f"`{name}`"


def transformed(factor: Factor, values: np.ndarray) -> np.ndarray:
    """Apply a factor's function and power, refusing values outside their domain."""
    with np.errstate(all="ignore"):
        result = FUNCTIONS[factor.function](values) if factor.function else values
        result = result if factor.power == 1 else result**factor.power
    undefined = ~np.isfinite(result) & ~np.isnan(values)
    if undefined.any():
        raise ValueError(
            f"{factor.name} is undefined where {factor.column!r} is {values[undefined][0]:g}. "
            "Shift that column, set such values to NaN, or drop the transform."
        )
    return result
