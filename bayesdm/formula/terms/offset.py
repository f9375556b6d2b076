"""A known addend, such as the log of the effort."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesdm.formula.factors import Factor, transformed
from bayesdm.formula.rows import Rows
from bayesdm.formula.sources import Source
from bayesdm.formula.terms.term import Effect, Term
from bayesdm.formula.variables import Draws, TrainingRows
from bayesdm.numeric.blocks import Block


@dataclass(frozen=True)
class Offset(Term):
    factor: Factor

    kind = "offset"
    role = "offset"

    @classmethod
    def parse(cls, arguments: Sequence[Factor | float]) -> Self:
        match arguments:
            case [Factor() as factor]:
                return cls(factor)
        raise ValueError("offset() takes one column, as in offset(log(hours))")

    @property
    def label(self) -> str:
        return "offset"

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.factor.column,)

    def __str__(self) -> str:
        return f"offset({self.factor})"

    def encode(self, source: Source) -> dict[str, np.ndarray]:
        return {self.label: transformed(self.factor, source.numbers(self.factor.column))}

    def blocks(self, training: TrainingRows, scale: float) -> list[Block]:
        return []

    def effect(self, fit: Draws) -> Effect:
        return OffsetEffect(self.label)


@dataclass(frozen=True)
class OffsetEffect(Effect):
    label: str

    def __call__(self, rows: Rows) -> np.ndarray:
        return rows.inputs[self.label][:, None].copy()
