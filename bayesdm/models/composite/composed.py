"""What the specifications of observation models share: their parts, their fit and their graph."""

import json
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd
import xarray as xr

from bayesdm.formula.preparation import Training
from bayesdm.models.chains import Plan
from bayesdm.models.composite.parts import (
    Prepared,
    assemble_whole,
    require_planned,
    shown_parameters,
    written_out,
)
from bayesdm.models.specification import Specification
from bayesdm.observation.model import ObservationModel
from bayesdm.posterior.composites import with_components, with_observation_model
from bayesdm.posterior.contents import observed_group


@dataclass(frozen=True, repr=False)
class ComposedSpecification(Specification):
    """An observation model, with a `BART` or a regression for each of its components."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, model in self.parts.items():
            require_planned(model, name)

    @property
    @abstractmethod
    def observation_model(self) -> ObservationModel: ...

    @property
    def parts(self) -> dict[str, Any]:
        """The model of each component."""
        return {each.name: getattr(self, each.name) for each in self.observation_model.components}

    def with_parts(self, parts: Mapping[str, Any]) -> Self:
        return self.replace(**parts)

    @property
    def mapped_parts(self) -> tuple[str, ...]:
        mapped = self.observation_model.mapped
        return mapped if len(mapped) > 1 else ()

    @property
    def parts_by_visit(self) -> tuple[str, ...]:
        return tuple(name for name in self.parts if name not in self.observation_model.mapped)

    def prepare(self, table: pd.DataFrame) -> Training:
        return self.prepared(table).whole

    @abstractmethod
    def prepared(self, table: pd.DataFrame) -> Prepared: ...

    @abstractmethod
    def plans(self, prepared: Prepared) -> dict[str, Plan]:
        """Of each component, before any pilot run."""

    @abstractmethod
    def piloted_plans(self, prepared: Prepared) -> dict[str, Plan]: ...

    def build(self, table: pd.DataFrame) -> Any:
        """The PyMC model for this table, with any latent states summed out.

        Each variable begins with its part's name. `from_trace` turns a trace into a fit.

        Examples
        --------
        >>> import bayesdm as bd
        >>> import pandas as pd
        >>> visits = pd.DataFrame({"site": [1, 1, 2, 2], "seen": [0, 1, 0, 0]})
        >>> model = bd.Occupancy(bd.Logistic("seen ~ 1"), bd.Logistic("seen ~ 1")).build(visits)
        >>> [rv.name for rv in model.free_RVs]
        ['occupancy_coefficients', 'detection_coefficients']
        """
        from bayesdm.models.composite.graph import build

        prepared = self.prepared(table)
        return build(prepared, self.piloted_plans(prepared))

    def from_trace(self, trace: xr.DataTree, table: pd.DataFrame) -> xr.DataTree:
        from bayesdm.models.composite.graph import component_fits

        prepared = self.prepared(table)
        fit = self.assemble(prepared, component_fits(prepared, self.plans(prepared), trace))
        if "sample_stats" in trace.children:
            fit["sample_stats"] = trace["sample_stats"].to_dataset()
        return fit

    def assemble(self, prepared: Prepared, fits: Mapping[str, xr.DataTree]) -> xr.DataTree:
        """The whole fit. Where a map needs one component alone, that one is its root."""
        model, parts = prepared.observation_model, prepared.parts
        stored = self.with_parts(
            {name: written_out(part.stated, part.training.design) for name, part in parts.items()}
        )
        held: dict[str, xr.DataTree | None] = dict(fits)
        if len(model.mapped) == 1:
            held[model.mapped[0]] = None
        shown = [shown_parameters(name, fit) for name, fit in held.items() if fit is not None]
        posterior = xr.merge(shown, compat="identical", join="exact", combine_attrs="override")
        if len(model.mapped) == 1:
            whole = fits[model.mapped[0]]
            whole["posterior"].update(posterior)
            if model.component(model.mapped[0]).is_of_sites:
                # The part was prepared with a stand-in for its latent states.
                y = model.statistic(prepared.survey, prepared.survey.y)
                whole["training"]["response"] = xr.Variable("obs", y)
                whole["observed_data"] = observed_group(prepared.whole.design.family, y)
            whole.attrs["specification"] = json.dumps(stored.to_dict())
        else:
            whole = assemble_whole(stored, _by_unit(prepared), posterior)
        return with_observation_model(with_components(whole, held), model, prepared.given)


def _by_unit(prepared: Prepared) -> Training:
    model, survey, whole = prepared.observation_model, prepared.survey, prepared.whole
    if model.unit is None:
        return whole
    units = whole.subset(survey.first_rows)
    return replace(units, table=model.unit_rows(survey), y=model.statistic(survey, survey.y))
