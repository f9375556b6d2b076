"""A community of records and background, in which the species share one sampling effort."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import xarray as xr

from bayesdm.formula.coverage import check_background
from bayesdm.formula.design import Design
from bayesdm.formula.preparation import Training
from bayesdm.formula.quadrature import PILOT_ATTRIBUTE, with_quadrature
from bayesdm.formula.sources import TableSource
from bayesdm.formula.terms.bias import Bias
from bayesdm.models.chains import Plan
from bayesdm.models.community.responses import Draws, Parameters, Responses
from bayesdm.models.subtables import Subtables
from bayesdm.posterior.species.views import RESPONSES
from bayesdm.records.meaning import AREA_COLUMN, with_meaning
from bayesdm.samplers.community.chain import CommunityInputs
from bayesdm.samplers.community.records import Records, RecordsChain
from bayesdm.support.labels import Label


@dataclass(frozen=True)
class Recorded(Responses):
    """Each species has the areas, the family and the average effort of a fit of it alone."""

    # Of each species: its family, and any bias() as its only term.
    designs: Sequence[Design]
    records: Records

    run: ClassVar[Mapping[str, int]] = {"chains": 4, "tune": 40, "draws": 100, "thin": 3}
    has_noise: ClassVar[bool] = False

    @classmethod
    def of(
        cls,
        species: tuple[Label, ...],
        y: np.ndarray,
        training: Training,
        tables: Subtables,
        site_of_row: np.ndarray,
    ) -> Self:
        design, areas, designs = training.design, np.full(y.shape, np.nan), []
        commonest = np.nansum(y, axis=1).argmax()
        for j, name in enumerate(species):
            sites = site_of_row[tables.rows_of(position := tables.levels.index(name))]
            is_kept = (sites >= 0) & ~np.isnan(y[j, sites])
            table, sites = with_meaning(tables[position], design.response)[is_kept], sites[is_kept]
            try:
                own, table = with_quadrature(design, table, y[j, sites].astype(float))
            except ValueError as error:
                raise ValueError(f"For the species {name!r}: {error}") from error
            areas[j, sites] = table[AREA_COLUMN]
            _refuse_survey(own)
            if j == commonest:
                check_background(own, table, training.rows.x[:, sites], y[j, sites])
            terms = tuple(term.centred_on(own, table) for term in design.terms_of(Bias))
            designs.append(replace(own, predictors=(), terms=terms))
        families: list[Any] = [own.family for own in designs]
        if len({family.one_per_cell for family in families}) > 1:
            raise ValueError(
                "Only some species have one record to a cell. Make one training table of them all."
            )
        training.table.attrs.pop(PILOT_ATTRIBUTE)  # It was of all the species together.
        weights = 1 / np.array([family.design_effect for family in families])
        bias = [block for term in design.terms_of(Bias) for block in term.blocks(training, 1)]
        anywhere = TableSource(training.table[:1])
        shifts = [
            shared.encode(anywhere)[shared.label][0] - term.encode(anywhere)[term.label][0]
            for own in designs
            for shared, term in zip(design.terms_of(Bias), own.terms, strict=True)
        ]
        records = Records(families[0], y, areas, weights, training.offset, bias, np.array(shifts))
        return cls(species, y, training, designs, records)

    @property
    def intercepts(self) -> np.ndarray:
        effort = np.nan_to_num(self.records.areas) @ np.exp(self.training.offset)
        return np.log(np.nansum(self.y, axis=1) / effort)

    def chain(self, inputs: CommunityInputs, rng: np.random.Generator, warmup: int) -> RecordsChain:
        return RecordsChain(inputs, self.records, rng, warmup)

    def marginal(
        self, columns: np.ndarray, parameters: Parameters, shared: np.ndarray, own: np.ndarray
    ) -> tuple[np.ndarray, Parameters]:
        return columns, {}

    def completed(self, fit: xr.DataTree, draws: Draws) -> xr.DataTree:
        by, blocks = fit.attrs["by"], self.records.bias
        fit[RESPONSES].update({"area": xr.Variable((by, "obs"), self.records.areas)})
        fit[RESPONSES].attrs["designs"] = json.dumps([own.to_json() for own in self.designs])
        if blocks:
            plan = Plan(self.training, {}, blocks)
            fit["posterior"].update(plan.posterior([[d.bias for d in c if d.bias] for c in draws]))
            priors = {name: text for block in blocks for name, text in block.priors.items()}
            fit.attrs["priors"] = json.dumps(json.loads(fit.attrs["priors"]) | priors)
        return fit


def _refuse_survey(design: Design) -> None:
    if design.family.has_survey:
        raise ValueError(
            f"A Community takes records or surveys, but not both, and rows without {AREA_COLUMN!r} "
            "are a survey. Leave those out, or fit the species separately."
        )
