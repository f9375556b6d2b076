"""Checking the names and units in a study against its data, before any work starts."""

import json
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from bayesdm.formula.factors import product_name
from bayesdm.formula.matrix import INTERCEPT
from bayesdm.formula.parsing import Formula, parse_formula
from bayesdm.formula.terms.varying import Varying
from bayesdm.posterior.new_data import time_gives
from bayesdm.study.mistakes import Key, Mistakes
from bayesdm.study.models import ModelPart, parts_of
from bayesdm.study.plan import StudyPlan
from bayesdm.study.sources import legends
from bayesdm.study.units import numeric_layers, range_of, sample_of, unit_mismatches
from bayesdm.support.labels import listing

# The settings of a model that name a column.
COLUMN_SETTINGS = ("weights", "trials", "xval", "ar1", "site", "season")


@dataclass(frozen=True)
class Checks:
    plan: StudyPlan
    mistakes: Mistakes

    def without_records(self) -> None:
        for name, model in self.plan.models.items():
            for part in parts_of(model, ("models", name)):
                self._mappable(part, part.formula)

    def names(self, own_columns: pd.DataFrame) -> None:
        """Against the training table to come, whose first columns `own_columns` has."""
        plan, study = self.plan, self.plan.study
        columns = [*own_columns, *study.regions]
        if study.occurrences and plan.layers is not None:
            skipped = list(columns)
            bias = study.background and study.background.bias
            columns += [name for name in plan.layers if name != bias]
        else:
            attrs = own_columns.attrs
            skipped = [*attrs["coordinates"], *attrs["bookkeeping"], *study.regions]
        for name in plan.models:
            self._model(name, columns, skipped)
        self._require(("labels",), list(study.labels), columns, "layer or column")
        sections: dict[Key, Any] = {("layers",): study.layers}
        sections |= {("projections", name): one for name, one in study.projections.items()}
        for key, section in sections.items():
            fixed = list(section.fixed) if section else []
            self._require((*key, "fixed"), fixed, columns, "layer or column")
        if not study.validation:
            return
        for setting, name in study.validation.given("column", "by_lead").items():
            self._require(("validation", setting), [name], columns, "column")
        if len(plan.responses) > 1:
            message = f"Models are compared on one response, not {listing(plan.responses)}."
            self.mistakes.add(("validation",), message)

    def _model(self, name: str, columns: list[Any], skipped: list[Any]) -> None:
        plan, key = self.plan, ("models", name)
        parts = list(parts_of(plan.models[name], key))
        named = self._named_columns(plan.models[name], key, columns)
        skipped = [*skipped, *named, *(part.formula.response for part in parts)]
        resolved = [self._part(part, columns, skipped) for part in parts]
        mapped = [formula for part, formula in zip(parts, resolved, strict=True) if part.is_mapped]
        if not all(resolved):
            return
        formulas = [_without_bias(formula) for formula in mapped if formula]
        predictors = list(dict.fromkeys(n for formula in formulas for n in formula.predictors))
        plan.predictors[name] = predictors
        if select := plan.study.models[name].select:
            from bayesdm.validate.folds import METHODS

            self._require((*key, "select", "keep"), select.keep, predictors, "predictor")
            if isinstance(select.folds, str):
                choices = [*METHODS, *columns]
                self._require((*key, "select", "folds"), [select.folds], choices, "method")
        if name == plan.main_model:
            needed = dict.fromkeys(n for formula in formulas for n in _needed_layers(formula))
            self._main_model(predictors, list(needed))

    def _named_columns(self, model: Any, key: Key, columns: list[Any]) -> list[str]:
        settings = {name: getattr(model, name, None) for name in COLUMN_SETTINGS}
        named = {name: column for name, column in settings.items() if isinstance(column, str)}
        for name, column in named.items():
            self._require((*key, name), [column], columns, "column")
        return list(named.values())

    def _part(self, part: ModelPart, columns: list[Any], skipped: list[Any]) -> Formula | None:
        """The formula with `.` written out, if its names are sound."""
        plan, key = self.plan, (*part.key, "formula")
        skipped = [*skipped, *self._named_columns(part.model, part.key, columns)]
        named = [part.formula.response, *part.formula.columns]
        if not self._require(key, named, columns, "layer or column"):
            return None
        with self.mistakes.at(*key):
            formula = parse_formula(part.model.formula, columns, skipped)
            self._mappable(part, formula)
            if plan.background_rows is not None:
                stored = [formula.response, *_needed_layers(formula)]
                known = [*plan.background_rows, *plan.study.regions]
                self._require(("table", "background"), stored, known, "column")
            self._priors(part, formula)
            self._transforms(formula)
            return formula
        return None

    def _priors(self, part: ModelPart, formula: Formula) -> None:
        model: Any = part.model
        if getattr(model, "priors", None):
            for term in sorted(model.priors.keys() - model.priors_within(formula).keys()):
                known = [INTERCEPT, *map(product_name, formula.products)]
                self._require((*part.key, "priors"), [term], known, "term")

    def _transforms(self, formula: Formula) -> None:
        categorical = {} if self.plan.mapped is None else legends(self.plan.mapped)
        for factor in (factor for product in formula.products for factor in product):
            if factor.column in categorical and factor.name != factor.column:
                raise ValueError(f"Layer {factor.column!r} holds categories. Remove {factor.name}.")

    def _mappable(self, part: ModelPart, formula: Formula) -> None:
        layers = self.plan.mapped
        if layers is None or not part.is_mapped or self.mistakes.under("regions"):
            return
        needed = self._not_of_time(layers, _needed_layers(_without_bias(formula)))
        remedy = "To hold a column at one value on every map, give it in layers.fixed."
        self._require((*part.key, "formula"), needed, list(layers), "layer to map", remedy)

    def _not_of_time(self, layers: Any, names: list[str]) -> list[str]:
        seasons = [getattr(model, "season", None) for model in self.plan.models.values()]
        return [name for name in names if name not in seasons and not time_gives(layers, name)]

    def _main_model(self, predictors: list[str], needed: list[str]) -> None:
        plan = self.plan
        if isinstance(partials := plan.study.interpretation.spatial_partials, list):
            self._require(("interpretation", "spatial_partials"), partials, predictors, "predictor")
        for name, layers in plan.projections.items():
            key: Key = ("projections", name)
            if lacking := [
                name for name in self._not_of_time(layers, needed) if name not in layers
            ]:
                self.mistakes.add(
                    (*key, "source"),
                    f"The main model needs {listing(lacking)}, and these layers are "
                    f"{listing(layers)}. Match the names with `rename`, or list layers that stay "
                    "as they are in `unchanged`.",
                )
            if life := plan.study.projections[name].shelf_life:
                key = (*key, "shelf_life")
                if not plan.models[plan.main_model].gives_intervals:
                    self.mistakes.add(key, "This needs a main model that gives intervals.")
                self._require((*key, "env_noise"), list(life.env_noise), predictors, "predictor")

    def units(self, species: list[pd.DataFrame]) -> None:
        """Compare the layers with a ready table, and each projection with both."""
        plan, study, layers = self.plan, self.plan.study, self.plan.layers
        if layers is None or study.layers is None or not plan.predictors:
            return
        tables = [t for t in (*species, plan.background_rows) if study.table and t is not None]
        names = numeric_layers(layers, {n for used in plan.predictors.values() for n in used})
        columns = {
            name: [pd.to_numeric(table[name], "coerce") for table in tables if name in table]
            for name in sorted(names)
        }
        in_table = {name: range_of(*values) for name, values in columns.items() if values}
        self._mismatches(("layers",), study.layers, unit_mismatches(layers, in_table))
        if not plan.projections:
            return
        used = [name for name in plan.predictors.get(plan.main_model, ()) if name in names]
        trained = {name: range_of(sample_of(layers[name]), *columns[name]) for name in used}
        for name, new in plan.projections.items():
            found = unit_mismatches(new, trained, layers)
            self._mismatches(("projections", name), study.projections[name], found)

    def _mismatches(self, key: Key, section: Any, found: Any) -> None:
        layers: Any = self.plan.layers
        self._require((*key, "extrapolate"), section.extrapolate, list(layers), "layer")
        for name, why in found:
            if name not in section.extrapolate:
                remedy = f"If this is meant, add extrapolate = [{json.dumps(name)}] to this table."
                self.mistakes.add((*key, "source"), f"{why} {remedy}")

    def _require(
        self, key: Key, names: list[str], known: list[Any], kind: str, remedy: str = ""
    ) -> bool:
        return self.mistakes.require(key, names, known, kind, remedy)


def _without_bias(formula: Formula) -> Formula:
    terms = tuple(term for term in formula.terms if term.role != "bias")
    return replace(formula, terms=terms)


def _needed_layers(formula: Formula) -> list[str]:
    """A field reads the coordinates, which every grid has."""
    others = (n for term in formula.terms if term.role != "field" for n in term.needed_columns)
    times = (n for term in formula.terms if isinstance(term, Varying) for n in term.time_columns)
    return list(dict.fromkeys([*formula.predictors, *others, *times]))
