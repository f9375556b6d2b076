"""What a term may know of its model: the response, the predictors, the rows and the draws."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from bayesdm.families.family import Family
from bayesdm.forest.format import Forest
from bayesdm.formula.columns import Predictor
from bayesdm.formula.rows import Rows
from bayesdm.formula.sources import TableSource
from bayesdm.support.labels import Label, require_names
from bayesdm.support.streams import Stream


@dataclass(frozen=True, kw_only=True)
class Variables:
    """The columns that a model reads, and their roles. A `Design` adds the terms."""

    response: str
    family: Family
    # The columns of `Rows.x`: those that analyses may vary.
    predictors: tuple[Predictor, ...]
    # The labels of a response that has classes; absence, then presence if there are two.
    classes: tuple[Label, ...] | None = None
    # The columns of each row's size, such as its trials, and of its case weight.
    size: str | None = None
    weights: str | None = None
    # The number of rows that a weight of 1 counts as.
    weight_scale: float = 1.0
    coordinates: tuple[str, ...] = ()
    crs: str | None = None
    # Columns with another role, such as folds, which a refit needs too.
    reserved: tuple[str, ...] = ()
    # A column whose rows with one value are one observation, as are the visits to a site.
    unit: str | None = None

    @property
    def names(self) -> list[str]:
        return [predictor.name for predictor in self.predictors]

    @property
    def level_counts(self) -> np.ndarray:
        """The number of levels of each predictor; 0 for a numeric one."""
        return np.array([len(p.levels or ()) for p in self.predictors], np.int64)

    @property
    def unordered_levels(self) -> np.ndarray:
        """Like `level_counts`, but 0 for an ordered category, which trees cut like a number."""
        return self.level_counts * np.array([not p.ordered for p in self.predictors], bool)

    def case_weights(self, table: pd.DataFrame) -> np.ndarray | None:
        """(row,): the number of rows that each counts as, if the table has the model's weights."""
        if self.weights is None or self.weights not in table:
            return None
        return self.weight_scale * TableSource(table).numbers(self.weights)

    def position(self, name: str) -> int:
        require_names([name], self.names, "predictor")
        return self.names.index(name)

    def beyond_range(self, x: np.ndarray) -> np.ndarray:
        """Whether each value of `x` (predictor, row) lies outside the training range."""
        low, high = np.reshape([(p.low, p.high) for p in self.predictors], (-1, 2)).T[..., None]
        # A float32 layer and the table made from it may differ in the last digits.
        slack = 1e-6 * np.maximum(np.abs(low), np.abs(high))
        return (x < low - slack) | (x > high + slack)


@dataclass(frozen=True)
class TrainingRows:
    """The rows that a model is fitted to, as given and as encoded."""

    design: Variables
    table: pd.DataFrame
    rows: Rows
    # (row,) float64. A class is its position in `design.classes`, so a presence is 1.
    y: np.ndarray

    @property
    def size(self) -> np.ndarray | None:
        name = self.design.size
        return None if name is None else TableSource(self.table).numbers(name)

    @property
    def weights(self) -> np.ndarray | None:
        return self.design.case_weights(self.table)

    @property
    def counts(self) -> np.ndarray:
        """(row,): the case weights, or else ones."""
        return np.ones(len(self.y)) if (weights := self.weights) is None else weights

    @property
    def offset(self) -> np.ndarray:
        """(row,) on the link scale; zeros if the formula has none."""
        return np.zeros(len(self.y)) if self.rows.offset is None else self.rows.offset

    @property
    def net_response(self) -> np.ndarray:
        """What the other terms have to explain, under the identity link."""
        return self.y - self.offset

    @property
    def effect_scale(self) -> float:
        """The size of a typical effect on the link scale."""
        return float(self.net_response.std(ddof=1)) if self.design.family.link.is_identity else 1.0


class Draws(Protocol):
    """What a term reads of a fit. Draws run through the first chain, then the next."""

    @property
    def design(self) -> Variables: ...

    @property
    def forest(self) -> Forest | None: ...

    @property
    def known_rows(self) -> Rows:
        """The training rows at which something was observed, which leaves out any background."""

    def stream(self, label: str) -> Stream:
        """The random numbers of the term with this label."""

    def parameter(self, name: str) -> np.ndarray:
        """(draw, ...): a variable of the posterior."""
