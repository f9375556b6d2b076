"""What an observation model maps, where that takes several of its components."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesdm.families.links import Link
from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.term import Effect
from bayesdm.observation.model import ObservationModel
from bayesdm.observation.values import Values
from bayesdm.posterior.combined import Combined, HeldPredictor


@dataclass(frozen=True)
class Mapped(Combined):
    kind = "mapped"

    @property
    def columns(self) -> tuple[str, ...]:
        """A refit needs a component's response too, if it has one of its own."""
        *others, response = (design.response for design in self.designs)
        return super().columns + tuple(name for name in others if name != response)

    def effect(self, fit: Any) -> "MappedEffect":
        parts = {name: self.part(i, fit, fit.component(name)) for i, name in enumerate(self.names)}
        return MappedEffect(fit.observation_model, fit.design.family.link, parts)


@dataclass(frozen=True)
class MappedEffect(Effect):
    model: ObservationModel
    link: Link
    parts: Mapping[str, HeldPredictor]

    def __call__(self, rows: Rows) -> np.ndarray:
        return self.link(self.model.mapped_mean(self.values(rows)))

    def parameters(self, rows: Rows) -> np.ndarray | None:
        return self.model.mapped_parameters(self.values(rows))

    def values(self, rows: Rows) -> Values:
        return {
            name: part.predictor.values(part.own_rows(rows)) for name, part in self.parts.items()
        }
