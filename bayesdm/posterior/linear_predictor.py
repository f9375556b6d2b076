"""From encoded rows to draws of one linear predictor. Every analysis stands on this."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesdm.families.links import Link
from bayesdm.formula.design import Design
from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.term import DRIFT, Effect, Term
from bayesdm.observation.values import ComponentValues, normal_average


def check_scale(scale: str) -> None:
    if scale not in ("response", "link"):
        raise ValueError(f"scale must be 'response' or 'link', not {scale!r}.")


@dataclass(frozen=True)
class LinearPredictor:
    """The draws of some terms, and a link; small enough to send to another process.

    Results are (row, draw), or (row, class, draw) for three or more classes. Draws run through
    the first chain, then the next. A row that cannot be predicted gives NaN.
    """

    design: Design
    # By the label of each of the design's terms.
    effects: Mapping[str, Effect] = field(repr=False)
    # (draw,), if the family has parameters and the model estimates them.
    common_parameters: np.ndarray | None = field(default=None, repr=False)

    @property
    def link(self) -> Link:
        return self.design.family.link

    def __call__(self, rows: Rows, scale: str = "link") -> np.ndarray:
        """Draws of the linear predictor, or of what it implies on another of `predict`'s scales."""
        family: Any = self.design.family
        if scale == "intensity":
            return np.exp(self(rows))
        if scale in ("class", "presence"):
            chances = family.class_chances if scale == "class" else family.chance_above_zero
            return chances(self(rows), self.parameters(rows))
        check_scale(scale)
        if scale == "link":
            return self._sum(rows, lambda effect: effect(rows))
        return normal_average(self.mean, self(rows), self.averaged_sd(rows))

    def averaged_sd(self, rows: Rows) -> np.ndarray | None:
        """(row, draw): its sd among the many groups that a row stands for, if any does."""
        found = (effect.averaged_variance(rows) for effect in self.effects.values())
        variances = [variance for variance in found if variance is not None]
        return np.sqrt(np.sum(variances, axis=0)) if variances else None

    def values(self, rows: Rows) -> ComponentValues:
        """As an observation model reads them."""
        family, eta = self.design.family, self(rows)
        return ComponentValues(family, eta, self.parameters(rows), self.averaged_sd(rows))

    def mean(self, eta: np.ndarray, draws: Any = slice(None)) -> np.ndarray:
        """The expected response. `draws` says which `eta` holds, if not all along its last axis."""
        family, parameters = self.design.family, self.common_parameters
        return family.expected(family.mean(eta), None if parameters is None else parameters[draws])

    def expected(self, rows: Rows) -> np.ndarray:
        """The linear predictor without what is drawn afresh where a term has seen nothing."""
        return self._sum(rows, lambda effect: effect.expected(rows))

    def unseen_variances(self, rows: Rows) -> dict[str, np.ndarray]:
        """By term, (row, draw): the variance of what `expected` leaves out. Drift has its own."""
        found = {label: effect.unseen_variance(rows) for label, effect in self.effects.items()}
        drifts = (effect.drift_variance(rows) for effect in self.effects.values())
        if known := [variance for variance in drifts if variance is not None]:
            found[DRIFT] = np.sum(known, axis=0)
        return {label: variance for label, variance in found.items() if variance is not None}

    def parameters(self, rows: Rows) -> np.ndarray | None:
        """(row, draw) if a term sets it, and otherwise (draw,) or None."""
        by_term = (effect.parameters(rows) for effect in self.effects.values())
        return next((found for found in by_term if found is not None), self.common_parameters)

    def for_summaries(self, scale: str) -> "LinearPredictor":
        """In float32 where that is quicker, if it is to give a probability."""
        if scale != "response" or not self.link.is_bounded:
            return self
        return replace(self, effects={k: v.in_single_precision() for k, v in self.effects.items()})

    def only(self, labels: Iterable[str]) -> "LinearPredictor":
        """The sum of these terms alone."""
        return replace(self, effects={label: self.effects[label] for label in labels})

    def reading(self, names: Collection[str]) -> list[Term]:
        """The terms whose values change with these predictors."""
        terms = (term for term in self.design.terms if term.label in self.effects)
        return [term for term in terms if not set(names).isdisjoint(term.predictors)]

    def split(self, terms: Iterable[Term]) -> tuple["LinearPredictor", "LinearPredictor"]:
        """The sum of these terms, and the sum of the others. A sum of none is 0."""
        labels = [term.label for term in terms]
        return self.only(labels), self.only(label for label in self.effects if label not in labels)

    def _sum(self, rows: Rows, values: Callable[[Effect], np.ndarray]) -> np.ndarray:
        if not self.effects:
            return np.zeros((len(rows), 1), np.float32)
        first, *others = self.effects.values()
        eta = values(first)
        for addend in map(values, others):
            # A term whose draws are all alike has one column, and cannot hold the sum.
            eta = np.add(eta, addend, out=eta if eta.size >= addend.size else None)
        eta[~self.design.usable(rows)] = np.nan
        return eta
