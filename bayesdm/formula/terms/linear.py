"""The coefficients of a regression, or straight lines beside trees."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.formula.factors import Factor, Product, columns_of, distinct_products, spelt_product
from bayesdm.formula.matrix import Column, model_columns, model_matrix, standardise
from bayesdm.formula.polynomials import StoredBasis, learn_bases
from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.term import Effect, Term
from bayesdm.formula.variables import Draws, TrainingRows, Variables
from bayesdm.numeric.blocks import Block

# The prior sd of a standardised coefficient, in typical effects.
COEFFICIENT_SD = 2.5


@dataclass(frozen=True)
class LinearTerm(Term):
    """Its draws are `intercept` and `beta`, in the table's units. A formula has one at most."""

    factors: tuple[Product, ...]
    # False for `linear(x)` beside trees.
    main: bool = True
    # Name, centre and scale of each column of the matrix that has a coefficient.
    scaling: tuple[tuple[str, float, float], ...] = ()
    bases: tuple[StoredBasis, ...] = ()
    # Without one, `intercept` is 0 in every draw.
    has_intercept: bool = True

    kind = "linear"

    @classmethod
    def of(cls, products: tuple[Product, ...]) -> "LinearTerm":
        return cls(products)

    @classmethod
    def parse(cls, arguments: Sequence[Factor | float]) -> Self:
        factors = [argument for argument in arguments if isinstance(argument, Factor)]
        if not factors or len(factors) < len(arguments):
            raise ValueError("linear() takes columns, as in linear(year)")
        return cls(tuple((factor,) for factor in factors), main=False)

    @property
    def label(self) -> str:
        return self.kind

    @property
    def is_main(self) -> bool:
        return self.main

    @property
    def products(self) -> tuple[Product, ...]:
        return self.factors

    @property
    def predictors(self) -> tuple[str, ...]:
        return columns_of(self.factors)

    def __str__(self) -> str:
        return self.spelt(())

    def spelt(self, categorical: Collection[str]) -> str:
        return f"linear({', '.join(spelt_product(p, categorical) for p in self.factors)})"

    def shifts_all_rows_alike(self, name: str) -> bool:
        products = ({factor.column for factor in product} for product in self.products)
        return all(columns == {name} for columns in products if name in columns)

    def merged_with(self, other: Term) -> Term | None:
        if not isinstance(other, LinearTerm):
            return None
        return replace(self, factors=tuple(distinct_products([*self.factors, *other.factors])))

    def without_predictors(self, names: Collection[str]) -> "LinearTerm | None":
        kept = tuple(p for p in self.factors if set(names).isdisjoint(columns_of((p,))))
        return replace(self, factors=kept) if kept else None

    def matrix_columns(self, design: Variables) -> list[Column]:
        return model_columns(self.factors, design.predictors, self.bases, self.has_intercept)

    @property
    def fitted_columns(self) -> list[str]:
        """The names of those with a coefficient. They keep it in a fit to some of the rows."""
        return [name for name, _, _ in self.scaling]

    def learn(self, design: Variables, table: pd.DataFrame, x: np.ndarray) -> Self:
        if self.main:  # A regression's priors decide which of its columns stay.
            return replace(self, bases=learn_bases(self.factors, design.names, x))
        return replace(self, scaling=standardise(self.matrix_columns(design), x).scaling)

    def blocks(self, training: TrainingRows, scale: float) -> list[Block]:
        """Beside trees, which hold the intercept. A regression makes its own, from its priors."""
        columns = self.matrix_columns(training.design)
        lines = standardise(columns, training.rows.x, self.fitted_columns)
        block = Coefficients(
            "beta",
            lines.matrix[:, 1:],
            sd=COEFFICIENT_SD * scale,
            labels=lines.names[1:],
            to_original=lines.to_original[:, 1:],
        )
        return [block]

    def coefficients(self, fit: Draws) -> dict[str, np.ndarray]:
        slopes = fit.parameter("beta").T if self.scaling else ()
        return dict(zip(self.fitted_columns, slopes, strict=True))

    def effect(self, fit: Draws) -> "LinearEffect":
        by_name = {column.name: column for column in self.matrix_columns(fit.design)}
        columns = [by_name[name] for name in self.fitted_columns]
        slopes = self.coefficients(fit).values()
        return LinearEffect(columns, np.array([fit.parameter("intercept"), *slopes]))


@dataclass(frozen=True, eq=False, kw_only=True)
class Coefficients(Block):
    """Standardised coefficients, the last of which are the slopes that `labels` name."""

    # (1 + slope, coefficient): to the intercept and the slopes in the table's units.
    to_original: np.ndarray

    def reported(self, draws: np.ndarray) -> xr.Dataset:
        original, dims = draws @ self.to_original.T, ("chain", "draw", "term")
        posterior = xr.Dataset({"intercept": (dims[:2], original[..., 0])})
        if not self.labels:
            return posterior
        return posterior.assign(
            beta=(dims, original[..., 1:]),
            beta_standardised=(dims, draws[..., -len(self.labels) :]),
        ).assign_coords(term=np.array(self.labels, object))


@dataclass(frozen=True)
class LinearEffect(Effect):
    columns: list[Column]
    coefficients: np.ndarray  # (1 + column, draw) in original units, the intercept first

    def __call__(self, rows: Rows) -> np.ndarray:
        return model_matrix(self.columns, rows.x) @ self.coefficients

    def in_single_precision(self) -> Effect:
        # Raw columns, such as a year and its square, would cancel each other's digits in float32.
        # In an orthonormal basis of the draws, no term of the sum is much larger than the result.
        scores, axes = np.linalg.qr(self.coefficients.T)
        return _RotatedEffect(self.columns, axes.T, np.ascontiguousarray(scores.T, np.float32))


@dataclass(frozen=True)
class _RotatedEffect(Effect):
    columns: list[Column]
    axes: np.ndarray  # (1 + column, axis)
    scores: np.ndarray  # (axis, draw)

    def __call__(self, rows: Rows) -> np.ndarray:
        return (model_matrix(self.columns, rows.x) @ self.axes).astype(np.float32) @ self.scores
