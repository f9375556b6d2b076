"""What a report says of the change of range in a projection."""

import math

from bayesdm.study.report.results import Facts, Results
from bayesdm.study.report.wording import series, whole_percent

_MOST_SCENARIOS = 4


def change_of_range(results: Results, projection: str) -> str:
    """Every scenario has the same standing; of many, those with the lowest and highest change."""
    facts = results.facts("projection", projection, "range change")
    by_scenario: dict[str, list[Facts]] = {}
    for row in facts.get("summary", ()):
        if row["is_final"] and row["percent"] is not None:  # A range of no area has none.
            by_scenario.setdefault(row["after_at"], []).insert(0, row)
    if not by_scenario:
        return ""
    shown, text = list(by_scenario.values()), ""
    if len(shown) > _MOST_SCENARIOS:
        text = f" These are the lowest and the highest of {len(shown)} scenarios."
        shown = [end(shown, key=lambda rows: rows[0]["percent"]) for end in (min, max)]
    if (members := math.prod(facts["pooled"].values())) > 1:
        text += f" The estimates pool {members} climate models."
    return " ".join(_net_changes(results, rows) for rows in shown) + text


def _net_changes(results: Results, rows: list[Facts]) -> str:
    when = f"For {rows[0]['after_at']}, the" if rows[0]["after_at"] else "The"
    changes = series(f"{_net_change(results, row)} with {row['dispersal']}" for row in rows)
    return f"{when} area of the range changes by {changes}."


def _net_change(results: Results, row: Facts) -> str:
    mean, low, high = (row[f"percent{end}"] for end in ("", "_lower", "_upper"))
    text = whole_percent(mean / 100, "+")
    if low is None:
        return text
    ends = " to ".join(whole_percent(end / 100, "+") for end in (low, high))
    return f"{text} ({results.interval} {ends})"
