"""Observations that are several rows each, such as the histories of sites."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesdm.formula.encoding import encode_table
from bayesdm.observation.model import ObservationModel
from bayesdm.observation.survey import Survey
from bayesdm.observation.values import NUMPY, ComponentValues, Values
from bayesdm.posterior.dynamics import with_history
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.observed import Encoder, Observed

_DRAWS_FOR_CHECKS = 200


@dataclass(frozen=True)
class ObservedUnits(Observed):
    """`y` is the observation model's statistic, and `log_density` is of all a unit's rows."""

    survey: Survey
    encode: Encoder

    @classmethod
    def of(cls, fit: Fit, table: pd.DataFrame | None, encode: Encoder) -> Self:
        model = _model_of(fit)
        survey = model.survey(fit.given_table if table is None else table, fit.design.response)
        rows = fit.rows if table is None else encode(fit.design, cls.one_row_each(fit, table))
        return cls(fit, rows, model.statistic(survey, survey.y), None, None, survey, encode)

    @classmethod
    def one_row_each(cls, fit: Fit, table: pd.DataFrame) -> pd.DataFrame:
        model, design = _model_of(fit), fit.design
        survey = model.survey(with_history(design, table, is_survey=True), design.response)
        model.check_columns(model.mapped[0], survey, design.needed_columns)
        return model.unit_table(survey, design)

    @classmethod
    def for_checks(cls, fit: Fit) -> Self:
        """The training units, under every term and a few of the draws."""
        whole = fit.with_options(include_group=True, include_field=True)
        return cls.of(whole.thinned(_DRAWS_FOR_CHECKS), None, encode_table)

    @classmethod
    def require_total(cls, fit: Fit) -> None:
        for units in cls.for_checks(fit).parts:
            if reason := units.model.why_no_total(units.survey, units.values):
                raise ValueError(reason)

    def doubts(self) -> list[str]:
        found = (one.model.doubts(one.survey, one.values) for one in self.parts)
        return list(dict.fromkeys(doubt for own in found for doubt in own))

    def apply(self, method: str, *arguments: Any) -> np.ndarray:
        """(..., draw): a method of the observation model, given the survey and the values."""
        return self.by_draw(
            lambda one: getattr(one.model, method)(one.survey, one.values, *arguments)
        )

    def __getitem__(self, index: slice | np.ndarray) -> Self:
        return replace(super().__getitem__(index), survey=self.survey[index])

    @property
    def model(self) -> ObservationModel:
        return _model_of(self.fit)

    @cached_property
    def values(self) -> Values:
        """The mapped components are those of `rows`, which an analysis may have changed."""
        model, predictor = self.model, self.fit.linear_predictor
        if len(model.mapped) == 1:
            eta, parameters = self.eta.astype(float), predictor.parameters(self.rows)
            mapped = {model.mapped[0]: ComponentValues(self.fit.family, eta, parameters)}
        else:
            effect: Any = next(iter(predictor.effects.values()))
            mapped = effect.values(self.rows)
        others = (each.name for each in model.components if each.name not in mapped)
        return mapped | {
            name: _values(self.fit.component(name), model.rows(name, self.survey), self.encode)
            for name in others
        }

    @property
    def as_mapped(self) -> np.ndarray:
        """A site's count is corrected for the effort and for what was missed."""
        if self.fit.family.is_binary:
            return self.y
        few = replace(self, fit=self.fit.thinned(_DRAWS_FOR_CHECKS))
        return self.y / (few.mean() / few.mapped_mean()).mean(axis=1)

    def mapped_mean(self) -> np.ndarray:
        """(unit, draw): of the first component that a map needs."""
        return self.by_draw(lambda one: one.values[one.model.mapped[0]].mean)

    @property
    def has_density(self) -> bool:
        return True

    @property
    def is_by_member(self) -> bool:
        return bool(self.fit.drawn_members)

    @property
    def is_one_class(self) -> bool:
        return False

    def mean(self) -> np.ndarray:
        return self.apply("expected_statistic")

    def log_density(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):  # A unit with a missing value is NaN.
            return self.apply("log_likelihood", NUMPY)

    def simulate_rows(self, rng: np.random.Generator) -> np.ndarray:
        return self.apply("simulate", rng)

    def simulate(self, rng: np.random.Generator) -> np.ndarray:
        return self.model.statistic(self.survey, self.simulate_rows(rng))

    def tail_chances(self) -> np.ndarray:
        """From one simulation in each draw."""
        is_known = ~np.isnan(self.mean()[:, 0])
        simulated = np.full((len(self), self.fit.n_draws), np.nan)
        if is_known.any():
            simulated[is_known] = self[is_known].simulate(np.random.default_rng(0))
        gaps = simulated - self.y[:, None]
        return np.array([np.heaviside(-gaps, 0), np.heaviside(-gaps, 1)])


def _model_of(fit: Fit) -> ObservationModel:
    assert fit.observation_model is not None
    return fit.observation_model


def _values(part: Fit, table: pd.DataFrame, encode: Encoder) -> ComponentValues:
    predictor, rows = part.linear_predictor, encode(part.design, table)
    return ComponentValues(part.family, predictor(rows).astype(float), predictor.parameters(rows))
