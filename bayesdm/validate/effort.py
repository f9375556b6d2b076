"""Allowing for where people looked, in a fit whose bias() term has estimated that."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayesdm.families.bernoulli import LEAST_CHANCE
from bayesdm.formula.design import Design
from bayesdm.posterior.fit import Fit
from bayesdm.records.meaning import has_background
from bayesdm.validate.held_out import (
    has_one_record_per_like_cell,
    predict_held_out,
    records_per_cell,
)


def is_presence_only(design: Design, table: pd.DataFrame) -> bool:
    """Whether the model reads the table as records and background, with no survey beside them."""
    family = design.family
    if not family.is_binary or family.has_survey:
        return False
    return family.is_intensity or has_background(table, design.response)


def with_sampling_bias(fit: Fit, table: pd.DataFrame) -> Fit:
    """The fit with its terms for sampling effort, if it has any and the table has their columns."""
    biased = fit.with_options(include_bias=True)
    if biased.design == fit.design or not set(biased.design.needed_columns) <= set(table.columns):
        return fit
    return biased


def fit_to_score(fit: Fit, table: pd.DataFrame) -> Fit:
    """A survey's rows are predicted at their own effort. Records get `EffortWeights` instead."""
    return fit if is_presence_only(fit.design, fit.table) else with_sampling_bias(fit, table)


def odds(chance: np.ndarray) -> np.ndarray:
    """Those of a relative suitability are proportional to the intensity of records."""
    chance = np.asarray(chance, float)
    return np.maximum(chance, np.finfo(np.float32).tiny) / np.maximum(1 - chance, LEAST_CHANCE)


@dataclass(frozen=True)
class EffortWeights:
    """Inverse effort, under which records stand for those that even effort would have given.

    No record outweighs the square root of their number in average records, which steadies a score
    at little bias (Ionides 2008, Journal of Computational and Graphical Statistics 17).
    """

    fit: Fit
    # For background and then records: the mean weight in training, and the most that counts.
    means: np.ndarray
    most: np.ndarray

    @classmethod
    def of(cls, fit: Fit, table: pd.DataFrame) -> Self | None:
        """None unless the table holds records and background, whose effort the fit can tell."""
        if not is_presence_only(fit.design, fit.table) or with_sampling_bias(fit, table) is fit:
            return None
        if not has_background(table, fit.design.response):
            return None
        inverse = _inverse_effort(fit, fit.table, fit.y)
        classes = [inverse[fit.y == value] for value in (0, 1)]
        most = np.array([np.sqrt(len(own)) * own.mean() for own in classes])
        means = [np.minimum(own, cap).mean() for own, cap in zip(classes, most, strict=True)]
        return cls(fit, np.array(means), most)

    @property
    def level(self) -> float:
        """Scaling each class to a mean of 1 has divided the odds of a record by this."""
        return float(self.means[1] / self.means[0])

    def __call__(self, table: pd.DataFrame, y: np.ndarray) -> np.ndarray:
        """(row,): 1 on average for the training records, and for the training background."""
        kind = (y == 1).astype(int)
        return np.minimum(_inverse_effort(self.fit, table, y), self.most[kind]) / self.means[kind]


def _inverse_effort(fit: Fit, table: pd.DataFrame, y: np.ndarray) -> np.ndarray:
    """How much likelier each row's outcome is at even effort than at its own."""
    weights, cells_fill_up = np.ones(len(table)), has_one_record_per_like_cell(fit)
    # Effort changes the background too only if a cell with a record is no background.
    rows = (y == 1) | cells_fill_up
    if not rows.any():
        return weights
    fits = fit, with_sampling_bias(fit, table)
    even, own = (predict_held_out(one, table[rows]).mean for one in fits)
    if not cells_fill_up:
        weights[rows] = odds(even) / odds(own)
        return weights
    even, own = records_per_cell(fit, even), records_per_cell(fit, own)
    of_background = np.exp(np.minimum(own - even, -np.log(LEAST_CHANCE)))
    return np.where(y == 1, np.expm1(-even) / np.expm1(-own), of_background)
