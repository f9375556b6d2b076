"""What every additive term of a linear predictor knows."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from bayesdm.formula.factors import Factor, Product, quoted, transformed
from bayesdm.formula.rows import Rows
from bayesdm.formula.sources import Source
from bayesdm.formula.variables import Draws, TrainingRows, Variables
from bayesdm.numeric.blocks import Block

# What a process in time draws at times that were not fitted. It can be left out, as a role can.
DRIFT = "drift"


def posterior_name(*parts: str) -> str:
    """A name that netCDF can hold, from parts such as the names of columns."""
    return "_".join(re.sub(r"\W+", "_", part).strip("_") for part in parts if part)


def numeric_values(term: "Term", factor: Factor, design: Variables, x: np.ndarray) -> np.ndarray:
    """(row,): a factor of the encoded predictors `x`, which must not be a category."""
    position = design.position(factor.column)
    levels = design.predictors[position].levels
    if factor.degree or (levels is not None and len(levels) > 2):
        raise ValueError(
            f"{term} needs one number for each row, which {factor.name} is not. Give it a numeric "
            "column."
        )
    return transformed(factor, x[position])


class Effect(ABC):
    """A term's draws, ready for new rows. It holds arrays and no fit, so it can be pickled.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import numpy as np
    >>> class Slope(bd.Effect):
    ...     def __init__(self, draws):
    ...         self.draws = draws
    ...
    ...     def __call__(self, rows):
    ...         return np.outer(rows.x[0], self.draws)
    """

    @abstractmethod
    def __call__(self, rows: Rows) -> np.ndarray:
        """A new array (row, draw) on the link scale, or (row, 1) if all draws are alike.

        A row's values may not depend on which other rows come with it.
        """

    def expected(self, rows: Rows) -> np.ndarray:
        """Like calling it, but without what is drawn afresh where the fit has seen nothing."""
        return self(rows)

    def unseen_variance(self, rows: Rows) -> np.ndarray | None:
        """(row, draw): the variance that `expected` leaves out at new places or groups, if any."""
        return None

    def drift_variance(self, rows: Rows) -> np.ndarray | None:
        """(row, draw): the further variance that comes of a time at which nothing was fitted."""
        return None

    def averaged_variance(self, rows: Rows) -> np.ndarray | None:
        """(row, draw): its variance among the many groups that a row stands for, if any does."""
        return None

    def parameters(self, rows: Rows) -> np.ndarray | None:
        """(row, draw): the family's parameters, if this term makes them vary from row to row."""
        return None

    def in_single_precision(self) -> "Effect":
        """A quicker form that may give float32, for summaries of a probability."""
        return self


@dataclass(frozen=True)
class Term(ABC):
    """One addend of a linear predictor.

    A subclass is a frozen dataclass whose fields are numbers, text, factors and tuples of those,
    so that a fit can hold it as JSON. It is made by `parse` from a call in a formula, completed by
    `learn` from the training table, is fitted through its `blocks`, and gives its draws at new rows
    through `effect`. `BasisTerm` has all of those ready.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> table = pd.DataFrame({"y": [0, 1], "a": [1, 2], "site": ["east", "west"]})
    >>> [term.role for term in bd.BART("y ~ a + (1|site)").prepare(table).design.terms]
    ['environment', 'group']
    """

    # Its name in a saved fit, and the function that stands for it in a formula.
    kind: ClassVar[str]
    # What it explains, which names its part of a variance and the switch that leaves it out:
    # "environment", "group", "field", "walk", "offset" or "bias".
    role: ClassVar[str] = "environment"
    # Whether it is flat but for steps within the training range, as trees are.
    is_stepwise: ClassVar[bool] = False
    # Its scalars in the posterior that only describe a chain's state, and need not converge.
    chain_summaries: ClassVar[tuple[str, ...]] = ()
    # Any dataclasses of its own that its fields hold, which loading a fit has to find by name.
    records: ClassVar[tuple[type, ...]] = ()

    @classmethod
    def parse(cls, arguments: Sequence[Factor | float]) -> Self:
        """The term for `kind(arguments)` in a formula.

        To take keywords, as in `s(x, k=5)`, add them to this signature with defaults. A column
        comes as a `Factor`, and a number or quoted text as it is.
        """
        raise ValueError(f"{cls.kind}() cannot be written in a formula")

    @property
    def label(self) -> str:
        """Its name in results, which no other term of the formula has."""
        return str(self)

    @property
    def is_main(self) -> bool:
        """Whether it is made from the formula's plain part, rather than from a call."""
        return False

    @property
    def inner_terms(self) -> tuple["Term", ...]:
        """Those of the whole fits that it evaluates, if it combines some."""
        return ()

    @property
    def products(self) -> tuple[Product, ...]:
        """The factors that it reads from `Rows.x`; those in one product may interact."""
        return tuple((Factor(name),) for name in self.predictors)

    @property
    def predictors(self) -> tuple[str, ...]:
        """The columns that it reads from `Rows.x`, which analyses may vary."""
        return ()

    @property
    def columns(self) -> tuple[str, ...]:
        """The further columns that `encode` reads from the training table."""
        return ()

    @property
    def needed_columns(self) -> tuple[str, ...]:
        """Those that new rows must have."""
        return self.columns

    @property
    def optional_columns(self) -> tuple[str, ...]:
        """Those that are read where new rows have them."""
        return ()

    def __str__(self) -> str:
        """As a formula spells it."""
        return f"{self.kind}({', '.join(map(quoted, (*self.predictors, *self.columns)))})"

    def spelt(self, categorical: Collection[str]) -> str:
        """Like `str`, but with C() around any of these columns that it reads."""
        return str(self)

    def shifts_all_rows_alike(self, name: str) -> bool:
        """Whether its change with this predictor is known to depend on nothing else."""
        return self.predictors == (name,) and not self.columns

    def merged_with(self, other: "Term") -> "Term | None":
        """The one term that stands for both in a formula, or None if they stay apart."""
        return None

    def resolved(self, table: pd.DataFrame, response: str) -> Self:
        """A copy that knows which columns it reads, where the formula does not say."""
        return self

    def learn(self, design: Variables, table: pd.DataFrame, x: np.ndarray) -> Self:
        """A copy with whatever it takes from the training rows, such as levels or knots."""
        return self

    def beside(self, terms: Sequence["Term"], rows: Rows) -> Self:
        """A copy that suits the formula's other terms, once all have learned or been refined."""
        return self

    def encode(self, source: Source) -> dict[str, np.ndarray]:
        """Its entries of `Rows.inputs`, usually one under its label. NaN blanks the row."""
        return {}

    def in_new_groups(self, rows: Rows) -> list[np.ndarray]:
        """For each of its groupings, whether each row is in a group that training lacked."""
        return []

    def free_units(self, rows: Rows) -> np.ndarray | None:
        """Each row's place or group, if the term can take any value at each of those."""
        return None

    def without(self, roles: Collection[str]) -> "Term | None":
        """What remains of it when these roles are left out."""
        return None if self.role in roles else self

    def without_predictors(self, names: Collection[str]) -> "Term | None":
        """What remains of it when these predictors are dropped from the formula."""
        return self if set(names).isdisjoint(self.predictors) else None

    def blocks(self, training: TrainingRows, scale: float) -> list[Block]:
        """Its coefficients and their priors. `scale` is a typical effect on the link scale."""
        raise ValueError(f"{self} cannot be fitted, because its class does not define `blocks`.")

    @property
    def needs_pilot(self) -> bool:
        """Whether a short run should come first, for `refined` to look at."""
        return False

    def in_pilot(self) -> Self:
        """The term as that run fits it, which may be with further hyperparameters."""
        return self

    def refined(
        self, training: TrainingRows, pilot: Mapping[str, np.ndarray], information: np.ndarray
    ) -> tuple[Self, bool]:
        """A copy that suits a pilot's draws, and whether it can do without another pilot.

        `information` is the curvature of each row's log density in the linear predictor.
        """
        return self, True

    @abstractmethod
    def effect(self, fit: Draws) -> Effect: ...

    def coefficients(self, fit: Draws) -> dict[str, np.ndarray]:
        """(draw,) by label: those of its coefficients that users read one by one."""
        return {}

    def variance(self, fit: Draws, rows: Rows, weights: np.ndarray | None) -> Any:
        """(draw,): its variance on the link scale, or None to take that over the training rows."""
        return None


def merged_terms(terms: Iterable[Term]) -> tuple[Term, ...]:
    """The terms, each merged into the first earlier one that takes it."""
    kept: list[Term] = []
    for term in terms:
        for position, earlier in enumerate(kept):
            if both := earlier.merged_with(term):
                kept[position] = both
                break
        else:
            kept.append(term)
    return tuple(kept)
