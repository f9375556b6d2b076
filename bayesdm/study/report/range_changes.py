"""What a report says of a projection: the change of range, and the shelf life."""

import math

from bayesdm.study.report.results import Facts, Results
from bayesdm.study.report.wording import percent, quote, series, whole_percent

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


def shelf_life(name: str, life: Facts) -> str:
    """In the scenario where the forecast lasts least, and how far it does in the best."""
    lasting = {at: one["causes"].get("not reached", 0) for at, one in life["scenarios"].items()}
    worst, best = (end(lasting, key=lasting.__getitem__) for end in (min, max))
    ends, where = life["scenarios"][worst], "the mapped cells"
    if life["is_of_range"]:
        when = "now" if life["is_of_present_range"] else f"in {life['first']:g}"
        where = f"the cells that suit the species {when}"
    text = f"The forecast {quote(name)} stays useful to {life['last']:g}"
    text += f" in {whole_percent(lasting[worst])} of {where}{f' for {worst}' if worst else ''}"
    if best != worst:
        text += f" ({whole_percent(lasting[best])} for {best})"
    if ends["at_once"]:
        text += f". In {percent(ends['at_once'])} it is of no use even for {life['first']:g}"
    if ends["horizon"] is not None:
        text += f". Where it fails after {life['first']:g}, it has done so by {ends['horizon']:g}"
        text += " in half of the cells"
    width, beyond = (ends["causes"].get(cause, 0) for cause in ("width", "range"))
    if not (width or beyond):
        return f"{text}."
    cause = "too wide an interval" if width >= beyond else "a predictor beyond its training range"
    return f"{text}. The usual cause is {cause}."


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
