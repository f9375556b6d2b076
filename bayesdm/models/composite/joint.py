"""Observation models of repeated visits, whose components are sampled together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.families import family_named
from bayesdm.formula.columns import require_columns
from bayesdm.formula.encoding import encode_predictors, with_inputs
from bayesdm.formula.preparation import Training, require_table, resolve_formula
from bayesdm.formula.response import refuse_faults, response_classes
from bayesdm.formula.sources import TableSource
from bayesdm.formula.variables import Variables
from bayesdm.models.chains import Plan
from bayesdm.models.composite.composed import ComposedSpecification
from bayesdm.models.composite.gaps import with_visits_filled
from bayesdm.models.composite.parts import Prepared, PreparedPart, with_row_labels
from bayesdm.models.composite.together import piloted_together, sample_together
from bayesdm.models.sampling import Sampling
from bayesdm.observation import observation_model_named
from bayesdm.observation.model import Component, ObservationModel
from bayesdm.observation.survey import Survey
from bayesdm.posterior.diagnostics import warn_if_unreliable
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.units import ObservedUnits
from bayesdm.records.meaning import with_bookkeeping
from bayesdm.support.labels import listing, require_names
from bayesdm.support.nodata import without_nodata_codes
from bayesdm.support.warning import warn


@dataclass(frozen=True, repr=False)
class VisitSpecification(ComposedSpecification):
    """It is fitted to a table with a row for each visit. Every part has the same response."""

    default_run: ClassVar[Mapping[str, int]] = {"chains": 4, "tune": 50, "draws": 250, "thin": 4}

    def __post_init__(self) -> None:
        super().__post_init__()
        for component in self.observation_model.components:
            _check_part(component, self.parts[component.name])
        if len(responses := dict.fromkeys(part.response for part in self.parts.values())) > 1:
            raise ValueError(
                f"All parts need the same response, unlike {listing(responses)}: the column that "
                "says what a visit found."
            )
        if (
            len(found := {part.parsed_formula.presence for part in self.parts.values()} - {None})
            > 1
        ):
            raise ValueError(f"The parts take {listing(found)} for a detection. Name one in all.")

    @property
    def named_columns(self) -> dict[str, str]:
        site = self.observation_model.site
        several = {f"site[{i}]": name for i, name in enumerate(site)} if len(site) > 1 else {}
        return several | super().named_columns

    def alike_for(self, responses: pd.Series) -> Self:
        """Its components' families do not depend on the response."""
        return self

    def settled(self, sampling: Sampling) -> dict[str, Any]:
        return sampling.settled(**self.default_run)

    def plans(self, prepared: Prepared) -> dict[str, Plan]:
        plans = {}
        for component in prepared.observation_model.components:
            part = prepared.parts[component.name]
            if component.prior_spread is None:
                plans[component.name] = part.model.plan(part.training)
            else:
                spread = component.prior_spread
                plans[component.name] = part.model.plan_of_chance(part.training, spread)
        return plans

    def piloted_plans(self, prepared: Prepared) -> dict[str, Plan]:
        return piloted_together(prepared, self.plans(prepared), self.default_run)

    def fit_with(self, table: pd.DataFrame, sampling: Sampling) -> xr.DataTree:
        prepared = self.prepared(table)
        options = self.settled(sampling.for_data(prepared.whole))
        fits = sample_together(prepared, self.plans(prepared), options)
        whole = self.assemble(prepared, fits)
        if not sampling.bulk:
            warn_if_unreliable(whole)
            for doubt in ObservedUnits.for_checks(Fit(whole)).doubts():
                warn(doubt)
        return whole

    def prepared(self, table: pd.DataFrame) -> Prepared:
        require_table(table)
        own_columns = list(self.named_columns.values())
        require_columns(table, [self.response, *own_columns])
        # Rows are known by their positions while each part leaves out those that it cannot use.
        model, visits = self._visits(with_bookkeeping(table, own_columns))
        labels, visits = visits.index, visits.reset_index(drop=True)
        while True:
            survey = model.survey(visits, self.response)
            learned = model.learn(survey)
            parts = {each.name: self._part(learned, each, survey) for each in model.components}
            lost = [label for part in parts.values() for label in part.lost_rows]
            if not lost:
                break
            visits = _without_rows(visits, lost, str(model.unit))
        survey = replace(survey, table=survey.table.set_axis(labels[survey.table.index]))
        parts = {
            name: replace(part, training=with_row_labels(part.training, labels))
            for name, part in parts.items()
        }
        whole, read = self._whole(learned, parts, survey), [*own_columns, model.unit, self.response]
        for design in (*(part.training.design for part in parts.values()), whole.design):
            read += [*design.names, *design.other_columns, *design.coordinates]
        given = survey.table[list(dict.fromkeys(read))]
        return Prepared(learned, survey, parts, whole, given)

    def _visits(self, table: pd.DataFrame) -> tuple[ObservationModel, pd.DataFrame]:
        """The model with the response's classes, and the visits that were made, without gaps."""
        model, response = self.observation_model, self.response
        table = without_nodata_codes(model.with_unit(table), [response])
        table = with_bookkeeping(table, [str(model.unit)])
        if missing := int(table[response].isna().sum()):
            warn(f"Left out {missing:,} of {len(table):,} rows with missing values ({response}).")
            table = table[table[response].notna()]
            table.attrs["left_out"] = table.attrs.get("left_out", {}) | {"no response": missing}
        family, first = family_named(model.response_family), next(iter(self.parts.values()))
        if family.is_binary:
            classes = response_classes(table[response], family, first.parsed_formula.presence)
            model = replace(model, classes=classes)
        elif not model.encoded(table, response).any():
            raise ValueError(f"{response!r} is 0 in every row, so there is nothing to learn.")
        survey, fixed = model.survey(table, response), list(self.named_columns.values())
        refuse_faults(
            Variables(response=response, family=family, predictors=()), table, survey.y, None
        )
        for name, part in self.parts.items():
            columns = resolve_formula(part.formula, table).columns
            model.check_columns(name, survey, columns)
            fixed += columns if name in model.mapped else []
        for name in self.parts_by_visit:
            table = with_visits_filled(table, self.parts[name], fixed)
        return model, table

    def _part(self, model: ObservationModel, component: Component, survey: Survey) -> PreparedPart:
        stated, rows = self.parts[component.name], model.rows(component.name, survey)
        own = stated.replace(family=stated.family or component.families[0])
        own = own.replace(link=component.link) if component.link else own
        # A stand-in for the latent states, which only has to suit the family and its priors.
        stand_in: Any = np.arange(len(rows)) % 2
        if not family_named(own.family).is_binary:
            stand_in = model.typical_states(component.name, survey)
            stand_in[0] += np.ptp(stand_in) == 0
        elif model.classes:
            stand_in = pd.Index(model.classes)[stand_in]
        training = own.prepare(rows.assign(**{self.response: stand_in}).reset_index(drop=True))
        kept, sites = training.table.index, survey.table[model.unit]
        gone = rows.iloc[np.setdiff1d(np.arange(len(rows)), kept)]
        lost = sites.index[sites.isin(gone[model.unit])] if component.is_of_sites else gone.index
        if training.design.classes:
            observed = survey.maxima(survey.y) if component.is_of_sites else survey.y
            y = np.sign(observed[kept]) if len(observed) == len(rows) else training.y
            training = replace(training, y=y)
        table = training.table.set_axis(rows.index[kept])
        family = model.family_of(component.name, training.design.family)
        design = replace(training.design, unit=model.unit, family=family)
        training = replace(training, table=table, design=design)
        return PreparedPart(stated, own, training, lost_rows=tuple(lost))

    def _whole(
        self, model: ObservationModel, parts: Mapping[str, PreparedPart], survey: Survey
    ) -> Training:
        """The design of what is mapped, at every visit."""
        design, table = parts[model.mapped[0]].training.design, survey.table
        rows = with_inputs(design, encode_predictors(design, table), TableSource(table))
        return Training(design, table, rows, survey.y)


def _without_rows(visits: pd.DataFrame, lost: Sequence[int], unit: str) -> pd.DataFrame:
    """A part counts only its own rows, though a gap in one of them may cost a site every visit."""
    kept = visits.drop(index=list(lost))
    count, sites = len(visits) - len(kept), visits[unit].nunique()
    if gone := sites - kept[unit].nunique():
        warn(
            f"Left out {gone:,} of {sites:,} sites with missing values, and so {count:,} of "
            f"{len(visits):,} rows."
        )
    before, reason = visits.attrs.get("left_out", {}), "missing values"
    kept.attrs["left_out"] = before | {reason: before.get(reason, 0) + count}
    return kept


def site_columns(site: str | Sequence[str]) -> tuple[str, ...]:
    names = (site,) if isinstance(site, str) else tuple(site) if np.iterable(site) else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(f"site names a column, or several in a list; got {site!r}.")
    return names


def _check_part(component: Component, model: Any) -> None:
    name = component.name
    if model.family not in (None, *component.families) or model.weights or model.trials:
        raise ValueError(
            f"The {name} part is of unweighted visits, in the family "
            f"{' or '.join(component.families)}. Leave out its family and weights."
        )
    if component.link and model.link not in (None, component.link):
        raise ValueError(f"The {name} part has the {component.link} link. Leave out its link.")
    if model.asked_sampler == "pgbart":
        raise ValueError(f"This model is sampled by backfitting. Remove the {name} sampler.")


@dataclass(frozen=True, repr=False)
class Composite(VisitSpecification):
    """An observation model of your own, with a `BART` or a regression for each component.

    Parameters
    ----------
    observation
        The `kind` of a registered `ObservationModel`.
    members
        The model of each component, by name. All have the same response.
    site
        The column, or columns, that name each row's site.
    settings
        Any further fields of the observation model.

    Examples
    --------
    >>> import bayesdm as bd
    >>> parts = {"occupancy": bd.BART("seen ~ rain"), "detection": bd.Logistic("seen ~ wind")}
    >>> list(bd.Composite("occupancy", parts, site="plot").parts)
    ['occupancy', 'detection']
    """

    title = "a hierarchical model of repeated visits"
    column_settings = ("site",)

    observation: str
    members: Mapping[str, Any]
    site: Any = "site"
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def observation_model(self) -> ObservationModel:
        return observation_model_named(self.observation)(site_columns(self.site), **self.settings)

    @property
    def parts(self) -> dict[str, Any]:
        names = [component.name for component in self.observation_model.components]
        require_names(self.members, names, "component")
        require_names(names, self.members, "member")
        return {name: self.members[name] for name in names}

    def with_parts(self, parts: Mapping[str, Any]) -> Self:
        return self.replace(members=parts)
