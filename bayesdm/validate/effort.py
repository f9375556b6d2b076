"""Allowing for where people looked, in a fit whose bias() term has estimated that."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from bayesdm.families.bernoulli import LEAST_CHANCE
from bayesdm.formula.design import Design
from bayesdm.posterior.fit import Fit
from bayesdm.records.meaning import has_background
from bayesdm.validate.held_out import predict_held_out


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
    # The mean inverse effort of the training records, and the most that counts.
    level: float
    most: float

    @classmethod
    def of(cls, fit: Fit, table: pd.DataFrame) -> Self | None:
        """None unless the table holds records and background, whose effort the fit can tell."""
        if not is_presence_only(fit.design, fit.table) or with_sampling_bias(fit, table) is fit:
            return None
        if not has_background(table, fit.design.response):
            return None
        inverse = _inverse_effort(fit, fit.table[fit.y == 1])
        most = np.sqrt(len(inverse)) * inverse.mean()
        return cls(fit, float(np.minimum(inverse, most).mean()), float(most))

    def __call__(self, table: pd.DataFrame, y: np.ndarray) -> np.ndarray:
        """(row,): 1 for background, and 1 on average for the training records."""
        weights = np.ones(len(table))
        if (is_record := y == 1).any():
            inverse = _inverse_effort(self.fit, table[is_record])
            weights[is_record] = np.minimum(inverse, self.most) / self.level
        return weights


def _inverse_effort(fit: Fit, table: pd.DataFrame) -> np.ndarray:
    without, within = (
        odds(predict_held_out(one, table).mean) for one in (fit, with_sampling_bias(fit, table))
    )
    return without / within
