"""What a study found, in the sentences that open its report."""

from collections.abc import Iterator

from bayesdm.plot.names import sentence
from bayesdm.study.report.range_changes import change_of_range, shelf_life
from bayesdm.study.report.results import Facts, Results, Statement
from bayesdm.study.report.wording import (
    count,
    percent,
    quote,
    rounded,
    series,
    source_name,
    whole_percent,
    with_error,
)

_MOST_PREDICTORS, _MOST_CURVES = 5, 3
_NO_MOVEMENT_KM, _MOSTLY_ABSENT = 1e-3, 0.5


def findings(results: Results) -> list[Statement]:
    if not results.fit:
        return []
    kinds = (
        *(_data, _detection, _range, _total, _movement, _best_model, _skill, _ensemble),
        *(_predictors, _curves, _field, _variance, _projections),
    )
    return [statement for kind in kinds for statement in kind(results)]


def _data(results: Results) -> Iterator[Statement]:
    what, among_them = _observations(results)
    period = results.period
    when = f" {'from' if ' ' in period else 'in'} {period}" if period else ""
    text = f"The data are {what}{when}."
    text += f" {among_them}" if among_them else ""
    if years := results.pooled_years:
        text += f" The model pools the {years} years, so its results are an average over them."
    if len(results.plan.models) > 1:
        text += f" Unless another is named, results are from the model {quote(results.main)}."
    yield Statement(text, "methods")


def _observations(results: Results) -> tuple[str, str]:
    """What the data are, and a sentence on how often they had the species."""
    fit, found = results.fit, results.times_found
    rows, records = count(fit["rows"]), count(results.records)
    if results.background_points:
        sites = results.outcome.data["surveyed"]
        kinds = [f"{records} presences", f"{count(results.background_points)} background points"]
        return series(kinds + [f"{count(sites)} surveyed sites"] * bool(sites)), ""
    if fit["rows_are_sites"]:
        what = f"{records} {'visits to' if fit['is_binary'] else 'counts at'} {rows} sites"
        if fit["observation"] == "distance_sampling":
            what = f"counts by distance at {rows} sites"
        return what, "" if found is None else f"The species was detected at {count(found)} sites."
    if fit["presences"] is not None:
        absences = fit["rows"] - fit["presences"]
        return f"{count(fit['presences'])} presences and {count(absences)} absences", ""
    what = f"{rows} observations of {results.response}"
    if fit["classes"]:
        return what, f"They fall in {fit['classes']} classes."
    return what, "" if found is None else f"Of these, {count(found)} are above zero."


def _detection(results: Results) -> Iterator[Statement]:
    rates = results.facts("detection")
    if seasons := [
        r for r in results.facts("turnover").get("rows", ()) if r["share"] == "occupied"
    ]:
        first, last = seasons[0], seasons[-1]
        yield Statement(
            f"Of the sites, an estimated {results.share(first)} were occupied in "
            f"{first['season']}, and {results.share(last)} in {last['season']}.",
            "turnover",
        )
    elif "occupied" in rates:
        yield Statement(
            f"An estimated {results.share(rates['occupied'])} of the sites were occupied, compared "
            f"with {whole_percent(rates['naive'])} where the species was detected.",
            "detection",
        )
    elif "at_sites" in rates:
        is_density = results.fit["observation"] == "distance_sampling"
        name, unit = ("density", "per km²") if is_density else ("abundance", "per site")
        estimate = results.estimate(rates["at_sites"], f"individuals {unit}")
        yield Statement(f"Mean {name} at the surveyed sites was {estimate}.", "detection")
    if rates:
        what = "the species on one visit to an occupied site"
        what = what if "occupied" in rates else "an individual in the area searched, in one count,"
        text = f"The probability of detecting {what} was {results.share(rates['found'])}."
        yield Statement(text, "detection")


def _range(results: Results) -> Iterator[Statement]:
    if extent := results.facts("range"):
        when = f" for {extent['at']}" if extent["at"] else ""
        area = within = ""
        # A rare species has a low threshold, and so a range that it is mostly absent from.
        if extent.get("mean_inside", 1) < _MOSTLY_ABSENT and not results.fit["is_relative"]:
            within = f" Within it, that probability averages only {extent['mean_inside']:.2g}."
        if "km2" in extent:
            area = results.estimate(extent | {"mean": extent["km2"]}, "km²") + ", or "
        yield Statement(
            f"The species\N{RIGHT SINGLE QUOTATION MARK} predicted range{when}{results.held()}, "
            f"where the {results.quantity} is at least {extent['threshold']:.2g}, covers "
            f"{area}{whole_percent(extent['share'])} of the mapped area.{within}",
            "map",
        )


def _total(results: Results) -> Iterator[Statement]:
    facts = results.facts("total")
    if not (rows := facts.get("rows")):
        return
    quantity, has_steps = facts["quantity"], bool(rows[0]["at"])
    totals = series(
        results.estimate(row, quantity["unit"]) + (f" in {row['at']}" if has_steps else "")
        for row in [rows[0], rows[-1]][: len(rows)]
    )
    held = results.held(with_times=not has_steps)
    text = f"Over the {rounded(rows[-1]['area'])} km² of the map{held}, "
    text += f"the {quantity['name']} was {totals}"
    if not has_steps and results.pooled_years:
        text += f", on average from {results.period}"
    if len(rows) > 2:
        low, high = (end(rows, key=lambda row: row["mean"]) for end in (min, max))
        if low["upper"] < high["lower"]:
            text += f". Its estimate is highest for {high['at']} and lowest for {low['at']}"
    if quantity["is_index"]:
        text += ". The index compares places and times, and is not an absolute amount"
    yield Statement(f"{text}.", "total")


def _movement(results: Results) -> Iterator[Statement]:
    facts = results.facts("total")
    if moved := facts.get("moved_km"):
        # A model with one pattern for all times cannot move it, whatever the species did.
        if all(max(-row["lower"], row["upper"]) < _NO_MOVEMENT_KM for row in moved.values()):
            return
        is_clear = any(row["lower"] > 0 or row["upper"] < 0 for row in moved.values())
        how = "moved" if is_clear else "did not clearly move: the estimates are"
        steps = series(_distance(results, row, axis) for axis, row in moved.items())
        first, last = (facts["rows"][end]["at"] for end in (0, -1))
        text = f"From {first} to {last}, the centre of gravity {how} {steps}."
        yield Statement(text, "total")


def _distance(results: Results, row: Facts, axis: str) -> str:
    if row["mean"] < 0:
        row = {"mean": -row["mean"], "lower": -row["upper"], "upper": -row["lower"]}
        axis = {"east": "west", "north": "south"}[axis]
    return results.estimate(row, f"km {axis}")


def _best_model(results: Results) -> Iterator[Statement]:
    if len(results.held_out) < 2:
        return
    best, *others = results.held_out.values()
    rest = series(f"{results.score(row['score'])} for {quote(row['model'])}" for row in others)
    text = (
        f"In cross-validation, {quote(best['model'])} scored best in {best['won']} of "
        f"{best['folds']} folds and on average ({_in_a_sentence(best['name'])} "
        f"{results.score(best['score'])}, against {rest})"
    )
    if level := [quote(row["model"]) for row in others if not row["is_clearly_behind"]]:
        text += f", but it was not clearly better than {' or '.join(level)}"
    yield Statement(f"{text}.", "comparison")


def _in_a_sentence(score: str) -> str:
    return score.lower() if score.partition(" ")[0].istitle() and len(score) > 2 else score


def _skill(results: Results) -> Iterator[Statement]:
    """By scores that mean something alone, which a log score does not."""
    if not (scores := results.held_out.get(results.main)):
        return
    names = {
        "auc": "the AUC",
        "deviance_explained": "the share of deviance explained",
        "presence_auc": "the AUC for presence",
        "r2": "R²",
    }
    if results.background_points:
        names["auc"] += " for presences against background points"
    elif results.fit["rows_are_sites"]:
        names["auc"] += " for whether a site had a detection"
    if parts := [
        f"{name} was {with_error(scores[score], results.held_out_error(score), 3)}"
        for score, name in names.items()
        if score in results.scores_among(scores)
    ]:
        yield Statement(
            f"On held-out data, {series(parts)} (mean ± standard error over {scores['folds']} "
            "folds).",
            "comparison",
        )


def _ensemble(results: Results) -> Iterator[Statement]:
    if weights := results.fit.get("member_weights"):
        shares = series(f"{whole_percent(w)} to {quote(name)}" for name, w in weights.items())
        yield Statement(f"The ensemble gives weights of {shares}.", "comparison")


def _predictors(results: Results) -> Iterator[Statement]:
    rows = results.facts("importance").get("rows")
    if not rows:
        return
    clear = results.leading_predictors
    unclear = [results.named(row["predictor"]) for row in rows if row["predictor"] not in clear]
    if not clear:
        text = "No single predictor clearly improved held-out predictions"
        if len(rows) == 1:
            text = f"The only predictor, {unclear[0]}, did not clearly improve held-out predictions"
        elif results.collinear:
            text += ", which may be because correlated predictors stand in for each other"
        yield Statement(f"{text}.", "importance")
        return
    named = [results.named(name) for name in clear[:_MOST_PREDICTORS]]
    named += [f"{rest} more"] if (rest := len(clear) - len(named)) else []
    text = f"Held-out predictions were clearly improved by {series(named)}"
    text += ", in order of importance." if len(clear) > 1 else "."
    if rows[0]["predictor"] not in clear:
        text += f" The estimated importance of {unclear.pop(0)} is higher, but may be chance."
    if unclear:
        which = series(unclear) if len(unclear) <= _MOST_PREDICTORS else f"the other {len(unclear)}"
        text += f" There was no clear gain from {which}."
    yield Statement(text, "importance")


def _curves(results: Results) -> Iterator[Statement]:
    """Only of predictors that were shown to matter, by their importance or else by their band."""
    highest = results.facts("curves").get("highest", {})
    supported = results.leading_predictors
    if not results.step("importance") and results.has_draws:
        supported = list(highest)
    misfit = results.failed_checks.get("curves", "")  # It names the curve whose shape is wrong.
    names = [n for n in supported if highest.get(n) and f"with {n}, " not in misfit][:_MOST_CURVES]
    if not names:
        return
    clauses = []
    for trend in ("increases", "decreases"):
        if along := [results.named(n) for n in names if highest[n].get("trend") == trend]:
            clauses.append(f"{trend} with {series(along)}")
    if peaks := [_favoured(results, n, highest[n]) for n in names if "trend" not in highest[n]]:
        clauses.append(f"is highest where {series(peaks)}")
    others = "With the other predictors unchanged, the" if len(highest) > 1 else "The"
    text = f"{others} {results.quantity} {', and '.join(clauses)}."
    if tangled := [results.named(name) for name in names if name in results.collinear]:
        text += f" The effect of {series(tangled)} may be that of correlated predictors."
    yield Statement(text, "curves")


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


def _field(results: Results) -> Iterator[Statement]:
    distances = []
    for row in results.facts("parameters").get("rows", ()):
        if row["parameter"].endswith("field_range"):
            part = row["parameter"].removesuffix("field_range").rstrip("_")
            distance = results.estimate(row, results.fit["range_unit"])
            if row["parameter"] in results.facts("diagnostics").get("rough", ()):
                distance += ", a rough estimate from few effective draws"
            distances.append(f"for {part} up to {distance}" if part else f"up to {distance}")
    if distances:
        text = "Variation that the predictors do not explain is spatially correlated"
        yield Statement(f"{text} {'; and '.join(distances)}.", "comparison")


def _variance(results: Results) -> Iterator[Statement]:
    # Against background points, the unexplained share is an artefact of how many were drawn.
    if (sources := results.facts("parameters").get("shares")) and not results.fit["is_relative"]:
        parts = series(f"{results.share(row)} to {source_name(row['label'])}" for row in sources)
        parts = parts.replace(f"({results.interval} ", "(").replace("(", f"({results.interval} ", 1)
        link = results.fit["link"]
        scale = "" if link == "identity" else f", on the {link} scale"
        among = "sites" if results.fit["rows_are_sites"] else "observations"
        yield Statement(
            f"Of the variance among the fitted {among}{scale}, the model attributes {parts}.",
            "comparison",
        )


def _projections(results: Results) -> Iterator[Statement]:
    for name in results.projected:
        kinds = (change_of_range, beyond_the_range)
        said = [kind(results, name) for kind in kinds]
        if text := " ".join(filter(None, said)):
            yield Statement(
                f"In the projection {quote(name)}, {text[0].lower()}{text[1:]}", "projections"
            )
        if life := results.facts("projection", name, "shelf life"):
            yield Statement(shelf_life(name, life), "projections")


def beyond_the_range(results: Results, projection: str | None = None) -> str:
    """A sentence on extrapolation in a projection or in the map, at its worst step."""
    facts = results.facts("projection", projection, "map") if projection else results.facts("map")
    if not facts:
        return ""
    when, share = worst_step(facts)
    if not share:
        return "Conditions in every cell are within those of the training data."
    text = sentence(f"{percent(share)} of cells have conditions beyond the training data")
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


def shelf_life_rule(life: Facts) -> str:
    of_what = "an observation" if life["interval"] == "observation" else "the expected response"
    scale = f"a span of {life['response_scale']:g}" if life["response_scale"] else ""
    limits = f"the interval of {of_what} is wider than {percent(life['threshold'])} of "
    limits += scale or "the span of the response"
    if life["within_range"]:
        limits += ", or a predictor is beyond the training data"
    run = f", for {life['min_run']} steps running or to the last" if life["min_run"] > 1 else ""
    return f"A forecast ends once {limits}{run}."
