"""The table of a study of many species."""

from typing import Any

import pandas as pd

from bayesdm.study.range_changes import NONE
from bayesdm.study.report.doubts import doubts, grave_doubts
from bayesdm.study.report.results import Facts, Results

_ENDS = {"mean": "", "lower": "_lower", "upper": "_upper"}


def overview_row(results: Results, rank: int) -> dict[str, Any]:
    """What the main model says of one species. Whatever is not known is None."""
    outcome, scores = results.outcome, results.held_out.get(results.main, {})
    leading, totals = results.leading_predictors, results.facts("total").get("rows")
    extent, rates = results.facts("range"), results.facts("detection")
    row = {
        "species": outcome.species,
        "folder": outcome.folder.rstrip("/"),
        "trust_rank": rank,
        "grave_doubts": "; ".join(grave_doubts(results)),
        "records": outcome.data.get("read"),
        "presences": results.times_found,
        "score": scores.get("lead"),
        "held_out": scores.get("score"),
        "se": scores.get("se"),
        "best_model": next(iter(results.held_out)) if len(results.held_out) > 1 else None,
        "leading_predictor": results.label(leading[0]) if leading else None,
        **_estimate("range_km2", extent | {"mean": extent.get("km2")}),
        **_estimate("occupied", rates.get("occupied", {})),
        **_estimate("detection", rates.get("found", {})),
        **_estimate("total", totals[-1] if totals else {}),
    }
    for name in results.plan.projections:
        facts = results.facts("projection", name, "range change")
        for suffix, dispersal in {"": facts.get("dispersal"), "_no_dispersal": NONE}.items():
            found = facts.get("worst", {}).get(dispersal, {})
            percents = {key: found.get(f"percent{end}") for key, end in _ENDS.items()}
            net = {key: value / 100 for key, value in percents.items() if value is not None}
            row |= _estimate(f"net_change_{name}{suffix}", net)
    return row | {"doubts": len(doubts(results)), "failed": "; ".join(outcome.failures)}


def _estimate(name: str, row: Facts) -> dict[str, float | None]:
    """Three columns. A model with a single estimate has NaN for its bounds."""
    return {name + end: None if pd.isna(row.get(key)) else row[key] for key, end in _ENDS.items()}
