"""The short road to a new term: a basis times coefficients."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayesdm.families.priors import HalfStudentT
from bayesdm.formula.factors import Factor, Product, columns_of
from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.term import Effect, Term, numeric_values, posterior_name
from bayesdm.formula.variables import Draws, TrainingRows, Variables
from bayesdm.numeric.blocks import Block


@dataclass(frozen=True)
class BasisTerm(Term):
    """A term that is a basis times coefficients. A subclass needs only `kind` and `basis`.

    The coefficients are normal about zero, and their sd is learned. For another prior, override
    `blocks`. To take knots or the like from the training rows, add a field and override `learn`.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import numpy as np
    >>> import pandas as pd
    >>> @bd.register_term
    ... class Season(bd.BasisTerm):
    ...     kind = "season"
    ...
    ...     def basis(self, day):
    ...         angle = 2 * np.pi * day / 365
    ...         return np.column_stack([np.sin(angle), np.cos(angle)])
    >>> table = pd.DataFrame({"day": np.arange(365), "rain": np.arange(365) % 7})
    >>> table["growth"] = np.sin(2 * np.pi * table["day"] / 365) + table["rain"] / 10
    >>> fit = bd.BART("growth ~ rain + season(day)").fit(table, chains=1, draws=20, random_seed=0)
    >>> round(float(fit["posterior"]["season_day"][..., 0].mean()), 1)
    1.0
    """

    factors: tuple[Factor, ...]

    @abstractmethod
    def basis(self, *values: np.ndarray) -> Any:
        """(row, coefficient), from the (row,) values of each argument. It may be sparse."""

    @classmethod
    def parse(cls, arguments: Sequence[Factor | float]) -> Self:
        factors = tuple(argument for argument in arguments if isinstance(argument, Factor))
        if not factors or len(factors) < len(arguments):
            raise ValueError(f"{cls.kind}() takes one or more columns")
        return cls(factors)

    @property
    def products(self) -> tuple[Product, ...]:
        return (self.factors,)

    @property
    def predictors(self) -> tuple[str, ...]:
        return columns_of(self.products)

    @property
    def name(self) -> str:
        """Of its coefficients in the posterior."""
        return posterior_name(self.kind, *(factor.name for factor in self.factors))

    def __str__(self) -> str:
        return f"{self.kind}({', '.join(map(str, self.factors))})"

    def arguments(self, design: Variables, x: np.ndarray) -> list[np.ndarray]:
        """What `basis` takes, from encoded predictors."""
        return [numeric_values(self, factor, design, x) for factor in self.factors]

    def blocks(self, training: TrainingRows, scale: float) -> list[Block]:
        basis = self.basis(*self.arguments(training.design, training.rows.x))
        return [Block(self.name, basis, sd=scale, sd_prior=HalfStudentT(scale))]

    def effect(self, fit: Draws) -> Effect:
        return BasisEffect(self, fit.design, fit.parameter(self.name).T)


@dataclass(frozen=True)
class BasisEffect(Effect):
    term: BasisTerm
    design: Variables
    coefficients: np.ndarray  # (coefficient, draw)

    def __call__(self, rows: Rows) -> np.ndarray:
        return self.term.basis(*self.term.arguments(self.design, rows.x)) @ self.coefficients
