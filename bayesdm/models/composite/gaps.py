"""Keeping the visits whose conditions were not all noted."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from bayesdm.formula.preparation import resolve_formula
from bayesdm.support.nodata import without_nodata_codes
from bayesdm.support.warning import warn


def with_visits_filled(visits: pd.DataFrame, detection: Any, fixed: Sequence[str]) -> pd.DataFrame:
    """The visits, with typical values in the gaps that the detection model cannot take.

    What such a visit found still says whether its site is occupied, so it may not be left out.
    The `fixed` columns, which describe sites, stay as they are.
    """
    formula = resolve_formula(detection.formula, visits)
    groups = {name for term in formula.terms if term.role == "group" for name in term.columns}
    labels = groups | formula.categorical
    own = [name for name in formula.columns if name not in fixed]
    visits = without_nodata_codes(visits, [name for name in own if name not in labels])
    is_made = visits[formula.response].notna()
    gaps = visits[own].isna()
    if not detection.takes_transforms:
        # Trees learn where a gap belongs, at a visit that has some other predictor.
        beside = {name for term in formula.terms for name in (*term.predictors, *term.columns)}
        has_some = visits[formula.predictors].notna().any(axis=1)
        gaps.loc[has_some, [name for name in own if name not in beside]] = False
    filled, notes = {}, []
    for name in own:
        is_gap, known = gaps[name] & is_made, visits.loc[is_made, name].dropna()
        if is_gap.any() and len(known):
            typical = _typical(known, name in labels)
            filled[name] = visits[name].mask(is_gap, typical)
            notes.append(f"{typical} for {name!r} at {is_gap.sum():,} visits")
    if notes:
        warn(f"Gaps in the detection part are filled with typical values: {', '.join(notes)}.")
    return visits.assign(**filled)


def _typical(known: pd.Series, is_label: bool) -> Any:
    """The commonest label, or the middle one of the numbers."""
    if is_label or known.dtype.kind not in "iuf":
        return known.value_counts().idxmax()
    return known.quantile(0.5, interpolation="lower")
