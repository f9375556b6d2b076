"""The matrix of a linear model: its columns, and their standardised form."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from bayesdm.formula.columns import Predictor
from bayesdm.formula.factors import Factor, Product, transformed
from bayesdm.formula.polynomials import Recurrence, StoredBasis
from bayesdm.support.labels import Label

INTERCEPT = "Intercept"
MAX_COLUMNS = 2000
# What is left of a column is rounding error if it is this small beside the column itself.
_NEGLIGIBLE = 1e-13


class Numeric(NamedTuple):
    """A factor of numbers, or one polynomial of a `poly`."""

    position: int  # of its predictor
    factor: Factor
    polynomial: Recurrence | None = None

    @property
    def power(self) -> float:
        return self.factor.power * (self.polynomial.degree if self.polynomial else 1)

    def values(self, x: np.ndarray) -> np.ndarray:
        values = transformed(self.factor, x[self.position])
        return self.polynomial(values) if self.polynomial else values


type Numerics = tuple[Numeric, ...]


def _product(parts: Numerics, x: np.ndarray) -> np.ndarray:
    return math.prod((part.values(x) for part in parts), start=np.ones(x.shape[1]))


class Column(NamedTuple):
    """A product of numeric factors and of indicators of levels."""

    name: str
    term: Product
    numeric: Numerics
    indicators: tuple[tuple[int, int], ...]  # a predictor's position, and a level's

    def values(self, x: np.ndarray) -> np.ndarray:
        indicators = (x[position] == level for position, level in self.indicators)
        return math.prod(indicators, start=_product(self.numeric, x))


class Standardised(NamedTuple):
    """A model matrix that starts with the intercept's column of ones."""

    columns: list[Column]  # without the intercept
    matrix: np.ndarray  # (row, 1 + column)
    # Original coefficients are `to_original @ standardised coefficients`.
    to_original: np.ndarray
    scaling: tuple[tuple[str, float, float], ...]

    @property
    def names(self) -> list[str]:
        return [INTERCEPT, *(column.name for column in self.columns)]


def model_columns(
    products: Sequence[Product],
    predictors: Sequence[Predictor],
    bases: Sequence[StoredBasis] = (),
    has_intercept: bool = True,
) -> list[Column]:
    """The columns of every term. As in R, a category drops its first level where another term
    (or the intercept) stands for that level."""
    present = {frozenset(term) for term in (*products, *[()] * has_intercept)}
    positions = {predictor.name: position for position, predictor in enumerate(predictors)}
    recurrences = {name: Recurrence(centres, steps) for name, centres, steps in bases}
    columns: list[Column] = []
    for term in products:
        choices = []
        for factor in term:
            position = positions[factor.column]
            if (levels := predictors[position].levels) is None:
                choices.append(_numeric_parts(factor, position, recurrences))
            else:
                drops_first = frozenset(term) - {factor} in present
                choices.append(_indicators(factor, position, levels)[drops_first:])
        if len(columns) + math.prod(map(len, choices)) > MAX_COLUMNS:
            raise ValueError(
                f"This formula needs more than {MAX_COLUMNS:,} coefficients. Drop some terms, or "
                "make a category with many levels a random intercept."
            )
        if all(predictors[positions[factor.column]].levels for factor in term):
            present.add(frozenset())  # Its levels together stand for an intercept.
        columns += [
            Column(
                ":".join(part.name for part in parts),
                term,
                tuple(entry for part in parts for entry in part.numeric),
                tuple(entry for part in parts for entry in part.indicators),
            )
            for parts in itertools.product(*choices)
        ]
    return columns


def _numeric_parts(
    factor: Factor, position: int, recurrences: Mapping[str, Recurrence]
) -> list[Column]:
    if not factor.degree:
        return [Column(factor.name, (factor,), (Numeric(position, factor),), ())]
    polynomials = map(recurrences[factor.name].up_to, range(1, factor.degree + 1))
    return [
        Column(f"{factor.name}[{p.degree}]", (factor,), (Numeric(position, factor, p),), ())
        for p in polynomials
    ]


def _indicators(factor: Factor, position: int, levels: Sequence[Label]) -> list[Column]:
    if not factor.is_bare:
        raise ValueError(f"{factor.name} needs numbers, but {factor.column!r} holds categories.")
    return [
        Column(f"{factor.column}[{label}]", (factor,), (), ((position, level),))
        for level, label in enumerate(levels)
    ]


def model_matrix(columns: Sequence[Column], x: np.ndarray) -> np.ndarray:
    """(row, 1 + column): ones, then the columns in their original units."""
    return np.array([np.ones(x.shape[1]), *(column.values(x) for column in columns)]).T


def standardise(
    columns: Sequence[Column],
    x: np.ndarray,
    always: Collection[str] = (),
    has_intercept: bool = True,
) -> Standardised:
    """Centre and scale the columns, in a way that no shift of a predictor's zero can change.

    A power or a product is first cleared of the simpler terms within it, as an orthogonal
    polynomial is. A column with nothing left is dropped, unless it is named in `always`.

    Without an intercept, a category's levels are sampled about a common one, which is then added to
    each. If there is no such category, the intercept's column is all zeros.
    """
    raw = model_matrix(columns, x)
    matrix, weights = raw.copy(order="F"), np.eye(raw.shape[1])
    categories = (column.term for column in columns if not column.numeric)
    first = next(categories, None)
    levels = [j + 1 for j, column in enumerate(columns) if column.term == first]
    matrix[:, 0] = has_intercept or bool(levels)
    powers = [Counter[tuple[int, str | None]](), *map(_powers, columns)]
    kept, scaling = [0], {}
    # A number's products with the levels of a category all have one scale.
    scale_of = cache(partial(_scale, x))
    degrees = [power.total() for power in powers]
    for j in sorted(range(1, len(powers)), key=degrees.__getitem__):
        column = columns[j - 1]
        simpler = [i for i in kept if degrees[i] < degrees[j] and powers[i] < powers[j]]
        slopes, rest = _regress(raw[:, j], matrix[:, simpler])
        if not (rest.any() or column.name in always or (j in levels and not has_intercept)):
            continue
        scale = scale_of(column.numeric, frozenset(columns[i - 1].numeric for i in simpler[1:]))
        matrix[:, j] = rest / scale
        weights[:, j] = (weights[:, j] - weights[:, simpler] @ slopes) / scale
        kept.append(j)
        scaling[j] = (column.name, float(raw[:, j].mean()), scale)
    kept.sort()
    if not has_intercept:
        weights[levels] += weights[0]
        weights[0] = 0
    return Standardised(
        [columns[j - 1] for j in kept[1:]],
        matrix[:, kept],
        weights[np.ix_(kept, kept)],
        tuple(scaling[j] for j in kept[1:]),
    )


def _powers(column: Column) -> Counter[tuple[int, str | None]]:
    # Counts may be fractions.
    powers: Any = Counter((position, None) for position, _ in column.indicators)
    for part in column.numeric:
        powers[part.position, part.factor.function] += part.power
    return powers


def _regress(values: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Least-squares slopes and residuals; residuals that are only rounding become zeros."""
    slopes = np.linalg.lstsq(others, values, rcond=1e-9)[0]
    rest = values - others @ slopes
    return slopes, rest * (rest.std() > _NEGLIGIBLE * np.abs(values).max())


def _scale(x: np.ndarray, parts: Numerics, simpler: frozenset[Numerics]) -> float:
    """The spread of a column's numeric part. Indicators and two-valued predictors count by their
    step rather than their sd, or a rare one would get a vast prior."""
    steps = {part: _step(part.values(x)) for part in parts}
    continuous = tuple(part for part in parts if not steps[part])
    sources = {part.position for part in continuous}
    within = {tuple(part for part in other if part.position in sources) for other in simpler}
    basis = np.ones((x.shape[1], 1))
    for factors in sorted((f for f in within if f and set(f) != set(continuous)), key=repr):
        rest = _regress(_product(factors, x), basis)[1]
        basis = np.column_stack([basis, rest / (rest.std() or 1)])
    rest = _regress(_product(continuous, x), basis)[1]
    return math.prod(filter(None, steps.values())) * (float(rest.std()) or 1.0)


def spread(values: np.ndarray) -> float:
    """What standardising divides a plain column by: its sd, or its step if it has two values."""
    return _step(values) or float(values.std())


def _step(values: np.ndarray) -> float:
    """The gap between the values if there are just two, and otherwise 0."""
    low, high = values.min(), values.max()
    return float(high - low) if ((values == low) | (values == high)).all() else 0.0
