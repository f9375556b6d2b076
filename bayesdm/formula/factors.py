"""The pieces of a formula that stand for numbers: factors, and their products."""

import dataclasses
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

FUNCTIONS = {"log": np.log, "log2": np.log2, "log10": np.log10, "sqrt": np.sqrt, "exp": np.exp}
# The column that stands for `.` until the table is known.
ALL_COLUMNS = "\0all"


@dataclass(frozen=True)
class Factor:
    """One column under, in turn, a multiplier, a shift, a function, scale() and a power."""

    column: str
    function: str | None = None
    power: float = 1
    # Above 0, the factor stands for the orthogonal polynomials of that value, up to this degree.
    degree: int = 0
    multiplier: float = 1
    shift: float = 0
    is_scaled: bool = False
    # What scale() subtracts and divides by: the mean and sd of the training rows.
    moments: tuple[float, float] = field(default=(0, 1), compare=False)

    @property
    def name(self) -> str:
        return self._around(self.column)

    @property
    def is_bare(self) -> bool:
        return self == Factor(self.column)

    @property
    def bound(self) -> float | None:
        """The value of the column beyond which the factor is undefined, if there is one."""
        is_bounded = self.function not in (None, "exp") or self.power % 1 or self.power < 0
        return -self.shift / self.multiplier if is_bounded else None

    def _around(self, column: str) -> str:
        text = column
        if self.multiplier != 1:
            divisor = 1 / self.multiplier
            text += f" * {_digits(self.multiplier)}" if divisor % 1 else f" / {_digits(divisor)}"
        if self.shift:
            text += f" {'+' if self.shift > 0 else '-'} {_digits(abs(self.shift))}"
        is_arithmetic = text != column
        for function in filter(None, [self.function, self.is_scaled and "scale"]):
            text, is_arithmetic = f"{function}({text})", False
        if self.power != 1:
            text = f"I({f'({text})' if is_arithmetic else text}**{_digits(self.power)})"
        elif is_arithmetic:
            text = f"I({text})"
        return f"poly({text}, {self.degree})" if self.degree else text

    def spelt(self, categorical: Collection[str] = ()) -> str:
        """As a formula must spell it, if these columns are categories."""
        column = quoted(self.column)
        return f"C({column})" if self.column in categorical else self._around(column)

    def __str__(self) -> str:
        return self.spelt()


def _digits(number: float) -> str:
    """Without an exponent, which formulas cannot hold."""
    return np.format_float_positional(number, trim="-")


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
    """Apply a factor's steps, refusing values outside their domain."""
    with np.errstate(all="ignore"):
        result = values
        if factor.multiplier != 1 or factor.shift:
            result = factor.multiplier * result + factor.shift
        result = FUNCTIONS[factor.function](result) if factor.function else result
        if factor.is_scaled:
            result = (result - factor.moments[0]) / factor.moments[1]
        result = result if factor.power == 1 else result**factor.power
    undefined = ~np.isfinite(result) & ~np.isnan(values)
    if undefined.any():
        raise ValueError(
            f"{factor.name} is undefined where {factor.column!r} is {values[undefined][0]:g}. "
            "Shift that column, set such values to NaN, or drop the transform."
        )
    return result


def with_moments(value: Any, numbers: Callable[[str], np.ndarray]) -> Any:
    """A term, or any part of one, whose scale() factors have learned from each column's numbers."""
    if isinstance(value, Factor):
        if not value.is_scaled:
            return value
        inner = transformed(replace(value, is_scaled=False, power=1), numbers(value.column))
        if not (sd := float(np.nanstd(inner, ddof=1))) > 0:
            raise ValueError(f"{value.column!r} never varies, so it cannot be scaled. Drop it.")
        return replace(value, moments=(float(np.nanmean(inner)), sd))
    if isinstance(value, tuple):
        return tuple(with_moments(part, numbers) for part in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (each.name for each in dataclasses.fields(value))
        return replace(
            value, **{name: with_moments(getattr(value, name), numbers) for name in names}
        )
    return value
