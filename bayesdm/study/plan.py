"""A study with its data open."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

import bayesdm as bd
from bayesdm.geo.grid import Grid
from bayesdm.models.subtables import known_responses
from bayesdm.study import fingerprints, schema
from bayesdm.study.sources import Sources


class Digests(NamedTuple):
    """Of all that a map shows, apart from the fit."""

    layers: str | None
    projections: dict[str, str]


@dataclass
class StudyPlan:
    """All that the species of a study share."""

    path: Path
    text: str
    study: schema.Study
    models: dict[str, bd.Specification]
    sources: Sources
    regions: dict[str, Any] = field(default_factory=dict)
    area: Any = None  # a box, or polygons
    outlines: list[Any] = field(default_factory=list)  # polygons to draw on every map
    # `layers` give the records their values; `mapped` also has the regions, and whatever
    # is held fixed.
    layers: xr.Dataset | None = None
    mapped: xr.Dataset | None = None
    projections: dict[str, xr.Dataset] = field(default_factory=dict)
    background: "bd.Background | None" = None
    background_rows: pd.DataFrame | None = None
    surveys: dict[str, pd.DataFrame] = field(default_factory=dict)  # of each species that has one
    predictors: dict[str, list[str]] = field(default_factory=dict)  # of each model
    folders: dict[str, str] = field(default_factory=dict)  # of each species, within the results

    @property
    def name(self) -> str:
        return self.study.name or self.path.stem

    @property
    def responses(self) -> set[str]:
        return {model.response for model in self.models.values()}

    @property
    def main_model(self) -> str:
        return self.study.main_model or next(iter(self.study.models))

    def settle_families(self, species: list[pd.DataFrame]) -> None:
        """Choose each default once, or a rare species' cover would be fitted as presences."""
        for name, model in self.models.items() if len(species) > 1 else ():
            # Occurrences make their own `presence`, whatever their file holds under that name.
            is_made = self.study.occurrences and model.response == "presence"
            if is_made or model.response not in species[0] or isinstance(model, bd.Community):
                continue
            responses = known_responses(pd.concat(rows[model.response] for rows in species))
            if responses.dtype.kind in "iuf" and len(responses):
                self.models[name] = model.alike_for(responses)

    def digests(self) -> Digests:
        outlines = list(map(fingerprints.of_polygons, self.outlines))

        def digest(layers: xr.Dataset) -> str:
            return fingerprints.of_settings(fingerprints.of_layers(layers), outlines)

        projections = {name: digest(layers) for name, layers in self.projections.items()}
        return Digests(None if self.mapped is None else digest(self.mapped), projections)

    def shares_cells(self, projection: str) -> bool:
        """Whether a projection is on the grid of the layers, so that their ranges compare."""
        grid = Grid.of(self.projections[projection])
        return self.layers is not None and Grid.of(self.layers).has_cells_of(grid)
