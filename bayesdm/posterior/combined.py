"""Terms that evaluate whole fits: the components of a hurdle, or the members of an ensemble."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from bayesdm.formula.columns import Predictor, level_positions
from bayesdm.formula.design import Design
from bayesdm.formula.rows import Rows
from bayesdm.formula.sources import Source
from bayesdm.formula.terms.term import DRIFT, Term
from bayesdm.formula.terms.varying import Varying
from bayesdm.formula.variables import Draws
from bayesdm.observation.model import ObservationModel
from bayesdm.posterior.linear_predictor import LinearPredictor


class DrawsWithParts(Draws, Protocol):
    """What a combined term reads of its fit."""

    n_draws: int

    @property
    def design(self) -> Design: ...

    @property
    def y(self) -> np.ndarray: ...

    @property
    def has_posterior(self) -> bool: ...

    @property
    def observation_model(self) -> ObservationModel | None: ...

    def component(self, name: str) -> "DrawsWithParts": ...

    def narrowed_to(self, draws: np.ndarray) -> tuple["DrawsWithParts", np.ndarray]: ...

    def predictor_of(self, design: Design) -> LinearPredictor: ...


def joint_predictors(designs: Sequence[Design]) -> tuple[Predictor, ...]:
    """Each predictor once: as a category if any design has it so, and as vital if any does."""
    joint: dict[str, Predictor] = {}
    for predictor in (p for design in designs for p in design.predictors):
        known = joint.get(predictor.name, predictor)
        may_be_missing = known.may_be_missing and predictor.may_be_missing
        chosen = predictor if known.levels is None else known
        if chosen.levels is None:
            low, high = min(known.low, predictor.low), max(known.high, predictor.high)
            chosen = replace(chosen, low=low, high=high)
        joint[predictor.name] = replace(chosen, may_be_missing=may_be_missing)
    return tuple(joint.values())


@dataclass(frozen=True)
class Combined(Term):
    """It reads what its components read. Their inputs are labelled "component/label"."""

    names: tuple[str, ...]
    designs: tuple[Design, ...]

    @property
    def label(self) -> str:
        return self.kind

    @property
    def is_main(self) -> bool:
        return True

    @property
    def inner_terms(self) -> tuple[Term, ...]:
        return tuple(term for design in self.designs for term in design.all_terms)

    @property
    def predictors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for design in self.designs for name in design.names))

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(name for design in self.designs for name in design.other_columns)

    @property
    def needed_columns(self) -> tuple[str, ...]:
        return tuple(name for design in self.designs for name in design.needed_columns)

    @property
    def optional_columns(self) -> tuple[str, ...]:
        return tuple(name for design in self.designs for name in design.optional_columns)

    def encode(self, source: Source) -> dict[str, np.ndarray]:
        return {
            f"{position}/{label}": values
            for position, design in enumerate(self.designs)
            for term in design.terms
            for label, values in term.encode(source).items()
        }

    def in_new_groups(self, rows: Rows) -> list[np.ndarray]:
        return [
            flags
            for position, design in enumerate(self.designs)
            for term in design.terms
            for flags in term.in_new_groups(Rows(rows.x, _inputs_of(position, rows)))
        ]

    def without(self, roles: Collection[str]) -> Self | None:
        if self.role in roles:
            return None
        return replace(self, designs=tuple(design.without(roles) for design in self.designs))

    def part(
        self, position: int, whole: DrawsWithParts, component: DrawsWithParts
    ) -> "HeldPredictor":
        """The draws of one component, with only the terms that this term has kept."""
        design = self.designs[position]
        # These terms are from before fitting, which may have refined the component's own.
        fitted = {term.label: term for term in component.design.terms}
        for term in design.terms:
            if isinstance(term, Varying) and not term.drifts:
                fitted[term.label] = fitted[term.label].without({DRIFT}) or term
        terms = tuple(term if term.inner_terms else fitted[term.label] for term in design.terms)
        predictor = component.predictor_of(replace(design, terms=terms))
        return HeldPredictor(position, whole.design.predictors, predictor)


@dataclass(frozen=True)
class HeldPredictor:
    """A component's draws at the rows of the whole model."""

    position: int
    joint: tuple[Predictor, ...]
    predictor: LinearPredictor

    def __call__(self, rows: Rows, scale: str = "response") -> np.ndarray:
        return self.predictor(self.own_rows(rows), scale)

    def own_rows(self, rows: Rows) -> Rows:
        by_name = {p.name: (p, values) for p, values in zip(self.joint, rows.x, strict=True)}
        x = np.empty((len(self.predictor.design.predictors), len(rows)))
        for values, own in zip(x, self.predictor.design.predictors, strict=True):
            values[:] = _recoded(*by_name[own.name], own)
        return Rows(x, _inputs_of(self.position, rows))


def _inputs_of(position: int, rows: Rows) -> dict[str, np.ndarray]:
    prefix = f"{position}/"
    return {k.removeprefix(prefix): v for k, v in rows.inputs.items() if k.startswith(prefix)}


def _recoded(joint: Predictor, values: np.ndarray, own: Predictor) -> np.ndarray:
    if joint.levels is None or joint.levels == own.levels:
        return values
    codes = joint.levels if own.levels is None else level_positions(joint.levels, own.levels)
    return np.append(np.array(codes, float), np.nan)[np.nan_to_num(values, nan=-1).astype(int)]
