"""The rows of a point process: records, the background that integrates it, and any survey."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayesdm.families.links import Cloglog, LogIntensity
from bayesdm.families.point_process import PointProcess
from bayesdm.formula.clustering import design_effect, fit_pilot
from bayesdm.formula.columns import encode_numbers
from bayesdm.formula.design import Design
from bayesdm.formula.terms.bias import Bias
from bayesdm.records.meaning import (
    AREA_COLUMN,
    CELL_COLUMN,
    EXCLUDED_COLUMN,
    NEEDED_BUFFER_COLUMN,
    ONE_PER_CELL_COLUMN,
    QUADRATURE_COLUMNS,
    UNTHINNED_COLUMN,
)

# Records that come with no area of their own together get at most this share of the region.
_RECORDS_SHARE = 0.005
# The attribute of a fitted table that holds what the pilot found, so that refits share it.
PILOT_ATTRIBUTE = "point_process"


def with_quadrature(
    design: Design, table: pd.DataFrame, y: np.ndarray
) -> tuple[Design, pd.DataFrame]:
    """The table with an area for each row, and the design that reads it."""
    areas, exposed = _areas(table, y)
    family = PointProcess(Cloglog(), keeps_one_per_cell(table, y))
    found = table.attrs.get(PILOT_ATTRIBUTE) or _from_pilot(
        design, family, table, y, areas, exposed
    )
    family, terms = replace(family, design_effect=found["design_effect"]), design.terms
    areas = areas * exposed
    if not np.isnan(areas).any():
        weights = encode_numbers(table[design.weights]) if design.weights else 1.0
        average = found["crowding"] * np.sum(weights * y) / np.sum(weights * areas)
        family = replace(family, link=LogIntensity(float(average)))
    if family.has_survey and not design.terms_of(Bias):
        terms = (*terms, Bias())
    design = replace(design, family=family, size=AREA_COLUMN, terms=terms)
    table = table.assign(**{AREA_COLUMN: areas})
    if UNTHINNED_COLUMN in table:  # It is now part of the areas.
        table[UNTHINNED_COLUMN] = 1.0
    table.attrs[PILOT_ATTRIBUTE] = found
    return keeping_quadrature(design, table), table


def keeping_quadrature(design: Design, table: pd.DataFrame) -> Design:
    """The design of a fit that keeps what the table's rows stand for, since its refits need it."""
    kept = [name for name in QUADRATURE_COLUMNS if name in table and name != design.size]
    return replace(design, reserved=(*design.reserved, *kept))


def keeps_one_per_cell(table: pd.DataFrame, y: np.ndarray) -> bool:
    """Whether each record stands for all those in its cell, whose area the table gives."""
    if AREA_COLUMN not in table:
        return False
    if ONE_PER_CELL_COLUMN not in table:
        return table.attrs.get(ONE_PER_CELL_COLUMN, False)
    is_record = (y == 1) & table[AREA_COLUMN].notna().to_numpy()
    is_marked = encode_numbers(table[ONE_PER_CELL_COLUMN])[is_record] == 1
    if is_marked.any() != is_marked.all() and is_record.any():
        raise ValueError(
            f"Only some records have {ONE_PER_CELL_COLUMN!r}, so the others cannot be weighed "
            "against them. Join the records first, and make one training table of them all."
        )
    return bool(is_marked.any())


def exposed_areas(table: pd.DataFrame, y: np.ndarray) -> np.ndarray:
    """The area in which each row could have had a record, and NaN for the rows of a survey."""
    areas, exposed = _areas(table, y)
    return areas * exposed


def _from_pilot(
    design: Design,
    family: PointProcess,
    table: pd.DataFrame,
    y: np.ndarray,
    areas: np.ndarray,
    exposed: np.ndarray,
) -> dict[str, float]:
    """What a quick regression says of clustering and of thinning.

    `crowding` is the number of records there were before thinning for each one that was kept.
    """
    found = {"design_effect": 1.0, "crowding": 1.0}
    # A field is itself a model of the clusters.
    seeks_clusters = len(design.coordinates) == 2 and not design.formula.has("field")
    is_thinned = family.one_per_cell or UNTHINNED_COLUMN in table
    if not (seeks_clusters or is_thinned):
        return found
    rows = areas > 0
    table, y, areas, exposed = table[rows], y[rows], areas[rows], (areas * exposed)[rows]
    names = [*design.names, *(name for term in design.terms for name in term.columns)]
    labels = [p.name for p in design.predictors if p.levels is not None] + design.group_columns
    columns = table[list(dict.fromkeys(names))].astype(dict.fromkeys(labels, "category"))
    pilot = fit_pilot(family, columns, y, exposed)
    if is_thinned:
        found["crowding"] = _rounded(
            np.average(np.exp(pilot.eta), 0, areas) * exposed.sum() / y.sum()
        )
    if seeks_clusters:
        points = table[list(design.coordinates)].to_numpy(float, na_value=np.nan)
        found["design_effect"] = _rounded(design_effect(pilot, points, y))
    return found


def _rounded(value: float) -> float:
    """The last digits depend on how many threads BLAS has."""
    return float(f"{value:.3g}")


def _areas(table: pd.DataFrame, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The area that each row stands for, NaN in a survey; and the share that thinning left open.

    Where the table has no areas, the background shares an area of 1 equally.
    """
    _check_background(table)
    if AREA_COLUMN in table and table[AREA_COLUMN].notna().any():
        areas = encode_numbers(table[AREA_COLUMN])
    else:
        areas = (y == 0) / np.sum(y == 0)
    is_survey, exposed = np.isnan(areas), np.ones(len(y))
    if UNTHINNED_COLUMN in table:
        exposed = np.nan_to_num(encode_numbers(table[UNTHINNED_COLUMN]), nan=1)
    if CELL_COLUMN in table:  # A background point in a record's cell would count that cell twice.
        cells = encode_numbers(table[CELL_COLUMN])
        areas = np.where((y == 0) & np.isin(cells, cells[y == 1]), 0, areas)
    _check_parts(y, areas)
    # With no area at all, a spike of any height at a record would cost nothing.
    least = _RECORDS_SHARE * np.nansum(areas) / y[~is_survey].sum()
    areas = np.where((y == 1) & (areas == 0), min(least, np.nanmean(areas[y == 0])), areas)
    if not is_survey.any():
        return areas, exposed
    # A survey sets the level of eta. Rescale the areas so that this level also fits the records.
    survey_rate = np.exp(Cloglog()(y[is_survey].mean()))
    return areas * y[~is_survey].sum() / (survey_rate * np.nansum(areas * exposed)), exposed


def _check_background(table: pd.DataFrame) -> None:
    cause = "This model compares records with all the ground where they could have been, so a"
    if EXCLUDED_COLUMN in table:
        raise ValueError(
            f"{cause} background that avoids them would exaggerate the niche. Leave out "
            "exclude_km, or fit the points as pseudo-absences with family='bernoulli'."
        )
    if NEEDED_BUFFER_COLUMN in table:
        raise ValueError(
            f"{cause} buffer narrower than the gaps between them would flatten the niche. Raise "
            f"buffer_km to at least {table[NEEDED_BUFFER_COLUMN].max():g}, or leave it out."
        )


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
