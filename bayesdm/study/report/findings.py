"""What a study found, in the sentences that open its report."""

from collections.abc import Iterator

from bayesdm.plot.names import sentence
from bayesdm.study.report.range_changes import change_of_range
from bayesdm.study.report.results import Facts, Results, Statement
from bayesdm.study.report.wording import (
    count,
    percent,
    quote,
    rounded,
    series,
    whole_percent,
)

_MOST_PREDICTORS, _MOST_CURVES = 5, 3


def findings(results: Results) -> list[Statement]:
    if not results.fit:
        return []
    kinds = (_data, _best_model, _range, _predictors, _curves, _structure, _total, _projections)
    return [statement for kind in kinds for statement in kind(results)]


def _data(results: Results) -> Iterator[Statement]:
    fit, data = results.fit, results.outcome.data
    rows = f"{count(fit['rows'])} observations of {fit['response']}"
    if results.background_points:
        survey = f", and {count(data['surveyed'])} surveyed sites" if data["surveyed"] else ""
        rows = (
            f"{count(results.records)} presences, against "
            f"{count(results.background_points)} background points{survey}"
        )
    elif fit["rows_are_sites"] and fit["presences"] is None:
        rows = f"{count(results.records)} counts at {count(fit['rows'])} sites"
    elif fit["rows_are_sites"]:
        rows = f"{count(results.records)} visits to {count(fit['rows'])} sites"
        rows += f", at {count(fit['presences'])} of which the species was found"
    elif fit["presences"] is not None:
        rows = f"{count(fit['presences'])} presences and "
        rows += f"{count(fit['rows'] - fit['presences'])} absences"
    elif fit["above_zero"] is not None:
        rows += f", of which {count(fit['above_zero'])} are above zero"
    text = f"The study rests on {rows}."
    if len(results.plan.models) > 1:
        why = "as the study file asks" if results.plan.study.main_model else "the first in the file"
        text += f" Results that name no model are from {quote(results.main)}, {why}."
    yield Statement(text, "methods")


def _best_model(results: Results) -> Iterator[Statement]:
    if not results.held_out:
        return
    best, *others = results.held_out.values()
    score = f"{best['name']} {results.score(best['score'], best['se'])}"
    if not others:
        yield Statement(f"On held-out data, {quote(best['model'])} has {score}.", "comparison")
        return
    rest = series(f"{results.score(row['score'])} for {quote(row['model'])}" for row in others)
    text = (
        f"{quote(best['model'])} predicts held-out data best: {score}, against {rest}. "
        f"It won {best['won']} of {best['folds']} folds"
    )
    if level := [quote(row["model"]) for row in others if not row["is_clearly_behind"]]:
        text += f", and its lead over {series(level)} may be chance"
    yield Statement(f"{text}.", "comparison")


def _range(results: Results) -> Iterator[Statement]:
    if extent := results.facts("range"):
        when = f" for {extent['at']}" if extent["at"] else ""
        area = f"{rounded(extent['km2'])} km², or " if "km2" in extent else ""
        share = whole_percent(extent["share"])
        yield Statement(f"The range{when} covers {area}{share} of the mapped area.", "map")


def _predictors(results: Results) -> Iterator[Statement]:
    rows = results.facts("importance").get("rows")
    if not rows:
        return
    if not (leading := results.leading_predictors[:_MOST_PREDICTORS]):
        yield Statement("No predictor clearly improves the predictions by itself.", "importance")
        return
    unclear = [row["predictor"] for row in rows if not row["lower"] > 0]
    text = f"The predictions depend most on {series(map(results.named, leading))}"
    if rest := len(rows) - len({*leading, *unclear}):
        text += f", and less on {rest} more"
    if unsure := [results.named(name) for name in leading if name in unclear]:
        text += f", though the gain from {series(unsure)} may be chance"
    if idle := [results.named(name) for name in unclear if name not in leading]:
        named = series(idle) if len(idle) <= _MOST_PREDICTORS else f"the other {len(idle)}"
        text += f". There is no clear gain from {named}"
    yield Statement(f"{text}.", "importance")


def _curves(results: Results) -> Iterator[Statement]:
    highest = results.facts("curves").get("highest", {})
    names = [name for name in results.leading_predictors or highest if highest.get(name)]
    if best := [_favoured(results, name, highest[name]) for name in names[:_MOST_CURVES]]:
        quantity = results.fit["quantity"]
        yield Statement(f"The {quantity} is highest where {series(best)}.", "curves")


def _favoured(results: Results, predictor: str, highest: Facts) -> str:
    label, units = results.named(predictor), results.predictors[predictor].get("units", "")
    if "levels" in highest:
        return f"{label} is {' or '.join(map(str, highest['levels']))}"
    low, high = (rounded(highest[end]) if end in highest else "" for end in ("low", "high"))
    if low and high:
        span = f"about {low}" if low == high else f"{low} to {high}"
    else:
        span = f"at least {low}" if low else f"at most {high}"
    return f"{label} is {span} {units}".strip()


def _structure(results: Results) -> Iterator[Statement]:
    """What the parts beside the predictors show."""
    fit, parameters = results.fit, results.facts("parameters")
    if weights := fit.get("member_weights"):
        shares = series(f"{whole_percent(w)} to {quote(name)}" for name, w in weights.items())
        yield Statement(f"The ensemble gives weights of {shares}.", "comparison")
    if found := (rates := results.facts("histories")).get("found"):
        share = {name: 100 * value for name, value in found.items()}
        text = f"A count finds {_estimate(results, share, 'percent')} of the animals within reach."
        yield Statement(text, "detection")
    elif seasons := results.facts("turnover").get("rows"):
        first, *_, last = (row for row in seasons if row["share"] == "occupied")
        ends = (
            {name: 100 * row[name] for name in ("mean", "lower", "upper")} for row in (first, last)
        )
        then, now = (_estimate(results, end, "percent") for end in ends)
        yield Statement(
            f"Of the sites, {then} were occupied in {first['season']}, and {now} in "
            f"{last['season']}.",
            "turnover",
        )
    elif rates:
        yield Statement(
            f"An estimated {whole_percent(rates['occupied'])} of the sites are occupied, against "
            f"{whole_percent(fit['presences'] / fit['rows'])} where the species was found. A visit "
            f"to an occupied site finds it {whole_percent(rates['detection'])} of the time.",
            "detection",
        )
    for row in parameters.get("rows", ()):
        if row["parameter"].endswith("field_range"):
            part = row["parameter"].removesuffix("field_range").rstrip("_")
            yield Statement(
                f"The spatial field{f' of the {part} part' if part else ''} has a range of "
                f"{_estimate(results, row, fit['range_unit'])}. Nearer places share what the "
                "predictors miss.",
                "comparison",
            )
    if sources := parameters.get("shares"):
        parts = series(f"{row['label']} {whole_percent(row['mean'])}" for row in sources)
        yield Statement(f"The variance divides into {parts}.", "comparison")


def _estimate(results: Results, row: Facts, unit: str = "") -> str:
    bounds = f"{results.interval} {rounded(row['lower'])} to {rounded(row['upper'])}"
    return f"{rounded(row['mean'])} {unit}".strip() + (f" ({bounds})" if results.has_draws else "")


def _total(results: Results) -> Iterator[Statement]:
    if rows := results.facts("total").get("rows"):
        ends = [rows[0], rows[-1]][: len(rows)]
        totals = series(
            _estimate(results, row) + (f" in {row['at']}" if row["at"] else "") for row in ends
        )
        summed = f"total of {results.fit['response']} times area"
        summed = "area occupied" if results.fit["has_seasons"] else summed
        yield Statement(f"The {summed} in km² is {totals}.", "total")
    if rows and (moved := results.facts("total").get("moved_km")):
        steps = series(_distance(results, row, axis) for axis, row in moved.items())
        yield Statement(
            f"From {rows[0]['at']} to {rows[-1]['at']}, its centre of gravity moved {steps}.",
            "total",
        )


def _distance(results: Results, row: Facts, axis: str) -> str:
    if row["mean"] < 0:
        row = {"mean": -row["mean"], "lower": -row["upper"], "upper": -row["lower"]}
        axis = {"east": "west", "north": "south"}[axis]
    return _estimate(results, row, f"km {axis}")


def _projections(results: Results) -> Iterator[Statement]:
    for name in results.projected:
        kinds = (change_of_range, beyond_the_range)
        said = [kind(results, name) for kind in kinds]
        if text := " ".join(filter(None, said)):
            yield Statement(
                f"In the projection {quote(name)}, {text[0].lower()}{text[1:]}", "projections"
            )
        if life := results.facts("projection", name, "shelf life"):
            yield Statement(_shelf_life(name, life), "projections")


def beyond_the_range(results: Results, projection: str | None = None) -> str:
    """A sentence on extrapolation in a projection or in the map, at its worst step."""
    facts = results.facts("projection", projection, "map") if projection else results.facts("map")
    if not facts:
        return ""
    when, share = worst_step(facts)
    if not share:
        return "No cell lies beyond the training range."
    text = sentence(f"{percent(share)} of cells lie beyond the training range")
    if not when:
        return f"{text}."
    first, start = next(iter(facts["beyond_by_step"].items()))
    return f"{text} for {when}" + (
        "." if first == when else f", against {percent(start)} for {first}."
    )


def worst_step(map_facts: Facts) -> tuple[str, float]:
    """The label of the step with most cells beyond the training range, and their share."""
    steps = map_facts.get("beyond_by_step") or {"": map_facts["beyond"]}
    return max(steps.items(), key=lambda step: step[1])


def _shelf_life(name: str, life: Facts) -> str:
    causes, scenario = life["causes"], f" for {life['at']}" if life["at"] else ""
    lasting = whole_percent(causes.get("not reached", 0))
    text = f"The forecast {quote(name)}{scenario} stays useful to {life['last']:g}"
    text += f" in {lasting} of cells"
    if life["at_once"]:
        text += f". In {percent(life['at_once'])} it is of no use even for {life['first']:g}"
    if life["horizon"] is not None:
        text += f". In half of the others it ends by {life['horizon']:g}"
    if not (causes.get("width") or causes.get("range")):
        return f"{text}."
    is_width = causes.get("width", 0) >= causes.get("range", 0)
    cause = "too wide an interval" if is_width else "a predictor beyond its training range"
    return f"{text}. The usual cause is {cause}."


def shelf_life_rule(life: Facts) -> str:
    of_what = "an observation" if life["interval"] == "observation" else "the expected response"
    scale = f"a range of {life['response_scale']:g}" if life["response_scale"] else ""
    limits = f"the interval of {of_what} is wider than {percent(life['threshold'])} of "
    limits += scale or "the response's range"
    if life["within_range"]:
        limits += ", or a predictor is beyond its training range"
    run = f", for {life['min_run']} steps running or to the last" if life["min_run"] > 1 else ""
    return f"A forecast ends once {limits}{run}."
