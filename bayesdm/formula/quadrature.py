"""The rows of a point process: records, the background that integrates it, and any survey."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesdm.families.links import Cloglog
from bayesdm.families.point_process import PointProcess
from bayesdm.formula.columns import encode_numbers
from bayesdm.formula.design import Design
from bayesdm.formula.terms.bias import Bias
from bayesdm.records.meaning import AREA_COLUMN

# Of the region: the most that records stand for together, if they come with no area of their own.
_RECORDS_SHARE = 0.005


def with_quadrature(
    design: Design, table: pd.DataFrame, y: np.ndarray
) -> tuple[Design, pd.DataFrame]:
    """The table with an area for each row, and the design that reads it."""
    areas = _areas(table, y)
    weights = encode_numbers(table[design.weights]) if design.weights else 1.0
    family, terms = PointProcess.for_rows(y, areas, weights), design.terms
    if family.has_survey and not design.terms_of(Bias):
        terms = (*terms, Bias())
    design = replace(design, family=family, size=AREA_COLUMN, terms=terms)
    return design, table.assign(**{AREA_COLUMN: areas})


def _areas(table: pd.DataFrame, y: np.ndarray) -> np.ndarray:
    """The area that each row stands for, and NaN for the rows of a survey.

    Where the table has no areas, the background shares an area of 1 equally.
    """
    if AREA_COLUMN in table and table[AREA_COLUMN].notna().any():
        areas = encode_numbers(table[AREA_COLUMN])
    else:
        areas = (y == 0) / np.sum(y == 0)
    is_survey = np.isnan(areas)
    _check_parts(y, areas)
    # With no area at all, a spike of any height at a record would cost nothing.
    least = _RECORDS_SHARE * np.nansum(areas) / y[~is_survey].sum()
    areas = np.where((y == 1) & (areas == 0), min(least, np.nanmean(areas[y == 0])), areas)
    if not is_survey.any():
        return areas
    # A survey sets the level of eta, so the areas take the unit that suits the records to it.
    survey_rate = np.exp(Cloglog()(y[is_survey].mean()))
    return areas * y[~is_survey].sum() / (survey_rate * np.nansum(areas))


def _check_parts(y: np.ndarray, areas: np.ndarray) -> None:
    is_survey = np.isnan(areas)
    if not y[~is_survey].any():
        raise ValueError(
            f"No presence has a value of {AREA_COLUMN!r}, and rows without one are taken as a "
            "survey. Give each record an area of 0."
        )
    if not (areas[y == 0] > 0).any():
        raise ValueError(
            f"A point process needs background rows with an area above 0 in {AREA_COLUMN!r}. "
            "bayesdm.training_table draws them."
        )
    if len(np.unique(y[is_survey])) == 1:
        kind = "presences" if y[is_survey][0] else "absences"
        raise ValueError(
            f"The {is_survey.sum():,} rows without {AREA_COLUMN!r} are taken as a survey, but are "
            f"all {kind}. A survey needs both. Give records and background an area."
        )
