"""Warnings that a background, or a predictor of effort, cannot tell the niche apart.

The messages hold no counts, so that the refits of a cross-validation do not each repeat them.
"""

import numpy as np
import pandas as pd

from bayesdm.formula.columns import encode_numbers, is_text
from bayesdm.formula.design import Design
from bayesdm.formula.terms.bias import Bias
from bayesdm.records.meaning import AREA_COLUMN, has_background
from bayesdm.support.labels import listing
from bayesdm.support.warning import warn

_FEWEST_POINTS = 30
_FEWEST_POINTS_PER_RECORD = 3
_MOST_RECORDS_BEYOND = 0.1
# The largest R² of a bias predictor's ranks on the niche's predictors: a correlation of 0.9.
_MOST_EXPLAINED = 0.8
_ROWS_TO_JUDGE_BY = 2000


def check_background(design: Design, table: pd.DataFrame, x: np.ndarray, y: np.ndarray) -> None:
    """Warn if the background is too thin for the records, or lacks their conditions."""
    is_process = design.family.is_intensity
    if not (is_process or (design.family.is_binary and has_background(table, design.response))):
        return
    areas = encode_numbers(table[AREA_COLUMN]) if AREA_COLUMN in table else np.ones(len(y))
    records, background = (y == 1) & ~np.isnan(areas), (y == 0) & ~np.isnan(areas)
    if not (records.any() and background.any()):
        return
    described = table.attrs.get("background")
    if isinstance(described, dict) and "target_group" in described:
        subject, remedy = "The target group", "Add species to it, or use bias() instead"
        fewest = records.sum()
    else:
        subject, remedy = "The background", "Draw more points, from a region that holds the records"
        # Where no point stands for more than its own cell, there are no more to draw.
        is_sample = areas[background & (areas > 0)].min(initial=np.inf) > 1.5 * areas[records].max()
        fewest = _FEWEST_POINTS_PER_RECORD * records.sum() if is_sample else 0
    if missed := _missed_predictors(design, x[:, records], x[:, background]):
        warn(
            f"{subject} misses the conditions of many records in {listing(missed)}, so their "
            f"suitability there has nothing to be measured against. {remedy}."
        )
    elif is_process and background.sum() < max(fewest, _FEWEST_POINTS):
        warn(
            f"{subject} has too few points to cover the records' conditions, so the fit follows "
            f"the luck of where they lie. {remedy}."
        )


def _missed_predictors(design: Design, records: np.ndarray, background: np.ndarray) -> list[str]:
    missed = []
    for predictor, own, others in zip(design.predictors, records, background, strict=True):
        if predictor.levels is None:
            beyond = (own < np.fmin.reduce(others)) | (own > np.fmax.reduce(others))
        else:
            beyond = ~np.isin(own, others) & ~np.isnan(own)
        if beyond.sum() > max(_MOST_RECORDS_BEYOND * len(own), 1):
            missed.append(predictor.name)
    return missed


def check_bias(design: Design, table: pd.DataFrame, x: np.ndarray) -> None:
    """Warn of a predictor of effort that the niche's predictors nearly determine."""
    names = [one.factor.column for term in design.terms_of(Bias) for one in term.arguments]
    if not (names and design.predictors):
        return
    rows = np.unique(np.linspace(0, len(table) - 1, _ROWS_TO_JUDGE_BY).astype(int))
    niche = [
        _ranks_or_levels(pd.Series(values[rows]), predictor.levels is not None)
        for predictor, values in zip(design.predictors, x, strict=True)
    ]
    for name in names:
        effort = _ranks_or_levels(table[name].iloc[rows], is_text(table[name]))
        if _explained(effort, np.hstack(niche)) > _MOST_EXPLAINED:
            closest = design.names[int(np.argmax([_explained(effort, one) for one in niche]))]
            warn(
                f"The bias predictor {name!r} is nearly collinear with the niche's, above all "
                f"{closest!r}, so the records can hardly tell effort from suitability. Drop one "
                "of the two, use a target group, or add a survey."
            )


def _ranks_or_levels(column: pd.Series, is_category: bool) -> np.ndarray:
    """(row, column), centred, with 0 for a missing value."""
    frame = pd.get_dummies(column, dtype=float) if is_category else column.rank().to_frame()
    return (frame - frame.mean()).fillna(0).to_numpy()


def _explained(target: np.ndarray, others: np.ndarray) -> float:
    """The adjusted R² of a regression."""
    slopes, _, rank, _ = np.linalg.lstsq(others, target)
    spare, total = len(target) - 1 - rank, np.square(target).sum()
    if spare < 1 or total == 0:
        return 0
    return 1 - np.square(target - others @ slopes).sum() / total * (len(target) - 1) / spare
