"""The whole study of one species, from its rows to its projections."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import pandas as pd
import xarray as xr

import bayesdm as bd
from bayesdm.models.levels import constant_presence
from bayesdm.study import (
    analyses,
    changes,
    components,
    fingerprints,
    fitting,
    mapping,
    seasons,
    years,
)
from bayesdm.study.calls import Calls
from bayesdm.study.communities import Communities, layer_reading
from bayesdm.study.folder import Record
from bayesdm.study.mapping import Limits
from bayesdm.study.names import file_names
from bayesdm.study.one_pass import WITHOUT_FIELD, OnePass, field_map, part_map
from bayesdm.study.options import RunOptions
from bayesdm.study.plan import Digests, StudyPlan
from bayesdm.study.quantities import total_of, years_of_rows
from bayesdm.study.range_changes import RANGE_KEYS, range_change, range_size
from bayesdm.study.steps import Place, Steps, collected_warnings
from bayesdm.study.training import surveyed_sites, training_table


@dataclass(frozen=True)
class _Fitted:
    """A saved fit. One from an earlier run is only read if a step has to be done."""

    steps: Steps
    name: str
    folder: str
    model: bd.Specification
    record: Record
    load: Callable[[], xr.DataTree]

    @property
    def facts(self) -> dict[str, Any]:
        return self.record.facts

    @property
    def predictors(self) -> list[str]:
        return [predictor["name"] for predictor in self.facts["predictors"]]

    def run(
        self, place: Place, needs: Any, work: Callable[..., None], *arguments: Any, file: str = ""
    ) -> Record | None:
        """Its files are named by `file`, or else after the step."""
        return self.steps.run(
            (self.name, *place),
            f"{self.folder}/{file or place[-1].replace(' ', '-')}",
            [self.record.files, needs],
            lambda out: work(out, self.load(), *arguments),
        )


@dataclass(frozen=True)
class SpeciesStudy:
    plan: StudyPlan
    steps: Steps
    options: RunOptions
    digests: Digests
    communities: Communities

    def run(self, rows: pd.DataFrame) -> None:
        plan, outcome = self.plan, self.steps.outcome
        with self.steps.attempt("data"), collected_warnings(outcome.warnings):
            table = training_table(plan, outcome.species, rows, calls := Calls())
            outcome.data = table.attrs | {"read": len(rows), "settings": calls.settings}
            outcome.data |= {"rows": len(table), "surveyed": surveyed_sites(table)}
            outcome.data["years"] = years_of_rows(table)
            if (response := plan.models[plan.main_model].response) in table:
                outcome.data["constant"] = constant_presence(table[response])
        if outcome.failures:
            return
        digest, folders = fingerprints.of_table(table), file_names(plan.models)
        fits = {}
        for name in plan.models:
            model = self._selected(name, folders[name], table, digest)
            if model and (fitted := self._fit(name, folders[name], model, table, digest)):
                fits[name] = fitted
                self._check(fitted)
        replace(self, plan=self._with_histories(fits))._analyse(fits, table, digest)

    def _with_histories(self, fits: dict[str, _Fitted]) -> StudyPlan:
        """Nothing is mapped if a model with seasons cannot follow the layers through time."""
        with self.steps.attempt("seasons"):
            plan = self.plan
            for fitted in fits.values():
                if fitted.facts["has_seasons"]:
                    plan = seasons.with_histories(plan, fitted.load())
            return plan
        return replace(self.plan, mapped=None, projections={})

    def _analyse(self, fits: dict[str, _Fitted], table: pd.DataFrame, digest: str) -> None:
        plan, limits = self.plan, self._colour_limits(fits)
        passes = {name: self._map(fitted, limits[name]) for name, fitted in fits.items()}
        if main := fits.get(plan.main_model):
            self._describe_table(main, table, digest)
            self._interpret(main, passes[main.name])
            self._interpret_parts(main)
            for name in plan.projections:
                self._project(main, name, limits[main.name])
        if fits and plan.study.validation:
            self._compare(fits, table, digest)
        if main and (section := plan.study.validation) and section.by_lead:
            self.steps.run(
                (main.name, "skill by lead"),
                f"{main.folder}/skill-by-lead",
                [digest, main.model.to_dict(), section.given(), self.options.ci_prob],
                lambda out: years.skill_by_lead(out, main.model, table, section, self.options),
            )

    def _selected(
        self, name: str, folder: str, table: pd.DataFrame, digest: str
    ) -> bd.Specification | None:
        """The specification to fit, with the predictors that were chosen for it."""
        model, select = self.plan.models[name], self.plan.study.models[name].select
        if select is None:
            return model
        record = self.steps.run(
            (name, "selection"),
            f"{folder}/selection",
            [digest, model.to_dict(), select.given()],
            lambda out: fitting.select(out, model, table, select, self.options),
        )
        return bd.Specification.from_dict(record.facts["model"]) if record else None

    def _fit(
        self, name: str, folder: str, model: bd.Specification, table: pd.DataFrame, digest: str
    ) -> _Fitted | None:
        if name in self.communities.saved:
            return self._in_community(name, folder, table)
        sampling, reading = self.plan.study.models[name].sampling.given(), layer_reading(self.plan)
        fresh: list[xr.DataTree] = []  # empty if an earlier run made the fit
        record = self.steps.run(
            (name, "fit"),
            f"{folder}/fit",
            [digest, model.to_dict(), sampling, reading],
            lambda out: fresh.append(
                fitting.fit(out, model, table, sampling, reading, self.options)
            ),
        )
        if record is None:
            return None
        [file] = record.files
        load = cache(fresh.pop if fresh else partial(bd.load, self.steps.folder.root / file))
        return _Fitted(self.steps, name, folder, model, record, load)

    def _in_community(self, name: str, folder: str, table: pd.DataFrame) -> _Fitted | None:
        """The species' part of a fit that is saved once for them all."""
        if (saved := self.communities.saved[name]) is None:
            return None
        load = partial(saved.fit_of, self.steps.outcome.species)
        record = self.steps.run(
            (name, "fit"),
            f"{folder}/fit",
            saved.digests,
            lambda out: fitting.describe(out, saved.model, table, load()),
        )
        if record is None:
            return None
        shared = replace(record, files=saved.digests)
        return _Fitted(self.steps, name, folder, saved.model, shared, load)

    @property
    def _summaries(self) -> list[Any]:
        """The settings that change what is said of a fit, but not the fit."""
        return [self.options.ci_prob, self.options.threshold]

    def _check(self, fitted: _Fitted) -> None:
        facts, options = fitted.facts, self.options
        fitted.run(("scores",), self._summaries, fitting.score, options)
        if facts["draw_kind"] != "point":
            fitted.run(("diagnostics",), [], fitting.diagnose)
        if facts["has_residuals"] and fitted.name == self.plan.main_model:
            fitted.run(("residuals",), [], fitting.residuals, options)
        if fitted.model.is_one_tree:
            fitted.run(("tree",), [], fitting.tree)
        elif facts["has_parameters"]:
            fitted.run(("parameters",), options.ci_prob, fitting.parameters, options)

    def _colour_limits(self, fits: dict[str, _Fitted]) -> dict[str, Limits]:
        """For each model, one scale with its projections and with all that map the same thing."""
        plan, scales = self.plan, {}
        kinds = {
            name: (one.facts["quantity"], one.facts["prevalence"]) for name, one in fits.items()
        }
        for name, fitted in fits.items():
            projections = plan.projections if name == plan.main_model else {}
            if plan.mapped is None or not (projections or [*kinds.values()].count(kinds[name]) > 1):
                continue
            digests = [self.digests.layers, *map(self.digests.projections.get, projections)]
            layers, needs = [plan.mapped, *projections.values()], [self.options.ci_prob, digests]
            if record := fitted.run(
                ("colours",), needs, mapping.colour_scale, layers, self.options
            ):
                scales[name] = record.facts
        return {
            name: mapping.shared_limits([scales[one] for one in scales if kinds[one] == kind])
            for name, kind in kinds.items()
        }

    def _map(self, fitted: _Fitted, limits: Limits) -> OnePass | None:
        """Return the pass over the cells, which the main model's other maps share."""
        plan, options = self.plan, self.options
        if plan.mapped is None:
            return None
        is_main = fitted.name == plan.main_model
        has_range = is_main and plan.study.interpretation.range_map and fitted.facts["is_binary"]
        shared = OnePass(fitted.load, plan.mapped, options, has_range, has_parts=is_main)
        needs = [options.ci_prob, self.digests.layers]
        fitted.run(("map",), [needs, limits], mapping.prediction, shared, options, limits)
        return shared

    def _describe_table(self, main: _Fitted, table: pd.DataFrame, digest: str) -> None:
        self.steps.run(
            ("training",),
            "training",
            [digest, main.model.to_dict()],
            lambda out: analyses.describe_table(out, main.model, table, main.predictors),
        )

    def _interpret(self, main: _Fitted, shared: OnePass | None) -> None:
        wanted, options, ranking = self.plan.study.interpretation, self.options, main.predictors
        if wanted.importance and ranking:
            record = main.run(("importance",), options.ci_prob, analyses.importance, options)
            ranking = record.facts["ranking"] if record else ranking
        if wanted.curves and ranking:
            main.run(("curves",), [options.ci_prob, ranking], analyses.curves, ranking, options)
        if shared:
            self._interpret_on_maps(main, ranking, shared)
            self._map_parts(main, shared)

    def _interpret_on_maps(self, main: _Fitted, ranking: list[str], shared: OnePass) -> None:
        wanted, layers, options = self.plan.study.interpretation, shared.layers, self.options
        needs = [*self._summaries, self.digests.layers]
        chosen = wanted.spatial_partials
        # Selection may have dropped a predictor that was named.
        names = ranking[:chosen] if isinstance(chosen, int) else [n for n in chosen if n in ranking]
        for name, file in file_names(names).items():
            place, work = ("spatial partial", name), mapping.spatial_partial
            main.run(place, needs, work, layers, name, options, file=f"partial-{file}")
        if shared.has_range:
            main.run(("range",), needs, mapping.range_map, shared, options)
        if shared.has_range and self.plan.projections:
            main.run(("range size",), needs, range_size, layers, options)
        if wanted.limiting_factor and ranking:
            main.run(("limiting factor",), needs, mapping.limiting_factor, layers, options)
        if wanted.novelty and ranking:
            main.run(("novelty",), needs, mapping.novelty, layers, options)

    def _map_parts(self, main: _Fitted, shared: OnePass) -> None:
        """What lies within the main map: a hurdle's two parts, any field, and the indices."""
        layers, options, is_product = shared.layers, self.options, bool(main.model.mapped_parts)
        needs = [options.ci_prob, self.digests.layers]
        for name in main.model.mapped_parts:
            part: dict[str, Any] = {"component": name}
            own = shared
            if main.facts["has_seasons"]:
                own = replace(shared, layers=seasons.of_part(layers, name))
            arguments = mapping.partial_prediction, own, part_map(name), part
            main.run(("component", name), needs, *arguments, file=f"map-{name}")
        parts = main.facts["members"] or {"": main.facts}
        fields = [
            name
            for name, facts in parts.items()
            if name not in main.model.parts_by_visit
            and any(term["role"] == "field" for term in facts.get("terms", ()))
        ]
        for name in fields:
            file = f"field-{file_names(parts)[name]}" if name else "field"
            place = ("field", name or "map")
            which = field_map(name if is_product else "")
            main.run(place, needs, components.field, shared, which, name or None, file=file)
        if fields:
            arguments = mapping.partial_prediction, shared, WITHOUT_FIELD, {"include_field": False}
            main.run(("without field",), needs, *arguments, file="map-without-field")
        wanted = self.plan.study.interpretation.total
        changes = bool(years.changing_times(main.model))
        if changes:
            main.run(("map by year",), needs, years.yearly_maps, layers, options)
        adds_up = not main.facts["is_relative"] and "spatial_ref" in layers.coords
        kind = main.facts["observation"]
        adds_up &= kind != "n_mixture" or bool(main.facts["settings"].get("site_km2"))
        is_density = kind in ("distance_sampling", "n_mixture") and adds_up
        if (is_product or is_density or (changes and adds_up)) if wanted is None else wanted:
            label = self.steps.outcome.data.get("labels", {}).get(main.facts["response"], {})
            quantity = total_of(main.facts, label)
            main.run(("total",), [needs, quantity], years.indices, layers, quantity, options)

    def _interpret_parts(self, main: _Fitted) -> None:
        """The curves of a hurdle's two parts; or those of detection, and its check."""
        model, options = main.model, self.options
        if main.facts["has_seasons"]:
            main.run(("turnover",), options.ci_prob, seasons.turnover, options)
        if model.parts_by_visit and main.facts["is_binary"]:
            main.run(
                ("detection",), options.ci_prob, components.occupancy, options, file="histories"
            )
        elif model.parts_by_visit:
            work = components.detectability
            main.run(("detection",), options.ci_prob, work, options, file="detectability")
        for name in (*model.mapped_parts, *model.parts_by_visit):
            predictors = [one["name"] for one in main.facts["members"][name]["predictors"]]
            if predictors and self.plan.study.interpretation.curves:
                arguments = analyses.curves, predictors, options, name
                file = f"curves-{name}" if name in model.mapped_parts else name
                main.run(("curves", name), options.ci_prob, *arguments, file=file)

    def _project(self, main: _Fitted, name: str, limits: Limits) -> None:
        plan, options, layers = self.plan, self.options, self.plan.projections[name]
        folder = f"projections/{file_names(plan.projections)[name]}"
        section = plan.study.projections[name]

        def run(step: str, needs: Any, work: Callable[..., None], *arguments: Any) -> None:
            needs = [self._summaries, self.digests.projections[name], needs]
            file = f"{folder}/{step.replace(' ', '-')}"
            main.run(("projection", name, step), needs, work, *arguments, file=file)

        run(
            "map",
            limits,
            mapping.prediction,
            OnePass(main.load, layers, options),
            options,
            limits,
            True,
        )
        if plan.study.interpretation.novelty and main.predictors:
            run("novelty", [], mapping.novelty, layers, options)
        if self.steps.outcome.get(main.name, "range") and plan.shares_cells(name):
            projected = self.steps.outcome.get(main.name, "projection", name, "map")
            not_blank = list(projected.facts.get("beyond_by_step", ())) if projected else []
            needs = [self.digests.layers, not_blank, section.given(*RANGE_KEYS)]
            compared = plan.mapped, layers, section, not_blank
            run("range change", needs, range_change, *compared, options)
        if section.shelf_life:
            present = plan.mapped if plan.shares_cells(name) else None
            needs = [self.digests.layers, section.shelf_life.given(), section.pool]
            run("shelf life", needs, changes.shelf_life, present, layers, section, options)

    def _compare(self, fits: dict[str, _Fitted], table: pd.DataFrame, digest: str) -> None:
        section: Any = self.plan.study.validation
        models = {name: fitted.model for name, fitted in fits.items()}
        settings = {name: model.to_dict() for name, model in models.items()}
        validate = self.communities.cross_validation(self.steps.outcome.species)
        # A community's folds and refits depend on the rows of every species.
        shared = [one.digests for one in self.communities.saved.values() if one]
        self.steps.run(
            ("comparison",),
            "comparison",
            [digest, settings, section.given(), self._summaries, *shared],
            lambda out: analyses.compare(out, validate, models, table, section, self.options),
        )
