"""The table of a study of many species."""

from typing import Any

from bayesdm.study.report.doubts import doubts
from bayesdm.study.report.results import Results


def overview_row(results: Results) -> dict[str, Any]:
    """What the main model says of one species. Whatever is not known is None."""
    outcome, scores = results.outcome, results.held_out.get(results.main, {})
    leading, totals = results.leading_predictors, results.facts("total").get("rows")
    row = {
        "species": outcome.species,
        "folder": outcome.folder.rstrip("/"),
        "records": outcome.data.get("read"),
        "presences": results.fit.get("presences"),
        "score": scores.get("lead"),
        "held_out": scores.get("score"),
        "se": scores.get("se"),
        "best_model": next(iter(results.held_out)) if len(results.held_out) > 1 else None,
        "leading_predictor": results.label(leading[0]) if leading else None,
        "range_km2": results.facts("range").get("km2"),
        "occupied": results.facts("histories").get("occupied"),
        "detection": results.facts("histories").get("detection"),
        "total": totals[-1]["mean"] if totals else None,
    }
    for name in results.plan.projections:
        areas = results.range_change(name)
        before = areas["before"]["mean_km2"] if areas else 0
        row[f"net_change_{name}"] = areas["net"]["mean_km2"] / before if before else None
    return row | {"doubts": len(doubts(results)), "failed": "; ".join(outcome.failures)}
