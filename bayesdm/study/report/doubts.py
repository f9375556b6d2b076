"""What casts doubt on a study's findings, each with what could be done about it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from bayesdm.plot.names import sentence
from bayesdm.study.report.findings import beyond_the_range, worst_step
from bayesdm.study.report.results import Facts, Results, Statement
from bayesdm.study.report.wording import number, p_value, quote, series, some, with_error
from bayesdm.validate.residual_tests import spatial_advice

POOR_AUC = 0.7
FEW_PRESENCES = 30
# Of the occupied sites over all their visits, and of the animals in one count.
FEW_SITES_FOUND, FEW_ANIMALS_FOUND = 0.5, 0.15
NOTABLE_MORANS_I, SIGNIFICANT = 0.1, 0.05
NOTABLE_EXTRAPOLATION = 0.02
_MOST_NAMED = 4
# How a fit's warnings about its chains and about few presences end. Other doubts say more.
_SAID_ALREADY = ("bayesdm.diagnose has the details.", "The maps and scores are largely chance.")


class _Kind(NamedTuple):
    heading: str
    find: Callable[[Results], Iterator[Statement]]
    is_grave: bool = False  # whether it puts the main map itself in doubt


def doubts(results: Results) -> dict[str, list[Statement]]:
    """By the heading of each kind, with the grave ones first."""
    found = {kind.heading: list(kind.find(results)) for kind in _KINDS}
    return {heading: statements for heading, statements in found.items() if statements}


def grave_doubts(results: Results) -> list[str]:
    return [kind.heading for kind in _KINDS if kind.is_grave and any(kind.find(results))]


def shared_doubts(species: list[Results]) -> list[str]:
    """Each kind of doubt in a study of many species, with those that it concerns."""
    lines = []
    for heading, find, _ in _KINDS:
        if names := [results.outcome.species for results in species if any(find(results))]:
            which = "every species" if len(names) == len(species) else some(names)
            lines.append(f"{heading}: {which}.")
    return lines


def _scarcity(results: Results) -> Iterator[Statement]:
    if (found := results.times_found) is not None and found < FEW_PRESENCES:
        where = "site" if results.fit["rows_are_sites"] else "observation"
        where += "s" * (found != 1)
        yield Statement(
            f"The species was recorded in only {found} {where}. That is too few to estimate its "
            "habitat well, so the results depend strongly on the model's assumptions.",
            "methods",
        )


def _low_detection(results: Results) -> Iterator[Statement]:
    rates = results.facts("detection")
    if "occupied" in rates and rates["naive"] < FEW_SITES_FOUND * rates["occupied"]["mean"]:
        yield Statement(
            f"The probability of detection on one visit is {results.share(rates['found'])}, so the "
            "species was missed at most of the sites that it is estimated to occupy. The data can "
            "hardly separate a widespread species that is easily missed from a scarce one. More "
            "visits to each site would help.",
            "detection",
        )
    elif rates and "occupied" not in rates and rates["found"]["mean"] < FEW_ANIMALS_FOUND:
        yield Statement(
            f"A count finds only {results.share(rates['found'])} of the animals, so a small error "
            "in that share is a large one in abundance.",
            "detection",
        )


def _poor_skill(results: Results) -> Iterator[Statement]:
    scores, main = results.held_out.get(results.main, {}), quote(results.main)
    if scores.get("auc", 1) < POOR_AUC:
        auc = results.score(scores["auc"], results.held_out_error("auc"))
        text = (
            f"{main} ranks held-out observations poorly: its AUC is {auc}, where chance gives 0.5."
        )
        yield Statement(text, "comparison")
    # A few huge values decide the R² of a skewed amount.
    score = "deviance_explained" if "deviance_explained" in scores else "r2"
    if scores.get(score, 1) <= 0:
        value = with_error(scores[score], results.held_out_error(score), 2)
        name = "R²" if score == "r2" else "deviance explained"
        text = f"{main} predicts held-out values no better than their mean does ({name} {value})."
        yield Statement(text, "comparison")


def _untested(results: Results) -> Iterator[Statement]:
    if results.fit and results.main not in results.held_out:
        yield Statement(
            f"{quote(results.main)} was not scored on held-out data, so nothing shows how well it "
            "predicts. A [validation] table in the study file does that.",
            "comparison",
        )


def _not_the_best(results: Results) -> Iterator[Statement]:
    if results.held_out.get(results.main, {}).get("is_clearly_behind"):
        best = next(iter(results.held_out))
        yield Statement(
            f"The findings are from {quote(results.main)}, which predicts clearly worse than "
            f'{quote(best)}. To draw them from the better model, set main_model = "{best}".',
            "comparison",
        )


def _selection(results: Results) -> Iterator[Statement]:
    for name in results.held_out:
        if results.outcome.get(name, "selection"):
            text = f"The predictors of {quote(name)} were chosen on all the data, "
            yield Statement(text + "so its held-out scores are optimistic.", "comparison")


def _convergence(results: Results) -> Iterator[Statement]:
    for name in results.fits:
        record = results.outcome.get(name, "diagnostics")
        if record and record.facts["run_longer"]:
            yield Statement(f"{quote(name)}: {record.facts['verdict']}", "diagnostics")


def _detection(results: Results) -> Iterator[Statement]:
    histories = results.facts("detection")
    if histories.get("p_value", 1) < SIGNIFICANT:
        yield Statement(
            "The sequences of detections and misses at the sites differ from those that the model "
            f"expects ({p_value(histories['p_value'])}). If detection varies among sites in a way "
            "that the model lacks, occupancy is underestimated.",
            "detection",
        )


def _assumptions(results: Results) -> Iterator[Statement]:
    """What the observation model's own checks found."""
    for text in results.facts("detection").get("doubts", ()):
        yield Statement(text, "detection")


def has_alike_residuals(scores: Facts) -> bool:
    is_significant = scores.get("morans_i_p_value", 1) < SIGNIFICANT
    return is_significant and scores["morans_i"] >= NOTABLE_MORANS_I


def _misfit(results: Results) -> Iterator[Statement]:
    for test, advice in results.failed_checks.items():
        if test != "space":
            yield Statement(advice, "diagnostics")


def _alike_in_space(results: Results) -> Iterator[Statement]:
    text, scores = results.failed_checks.get("space"), results.facts("scores")
    # A model without a posterior has no quantile residuals, and is judged by its plain ones.
    if not results.step("residuals") and has_alike_residuals(scores):
        design_effect = results.fit.get("design_effect", 1)
        text = spatial_advice(scores["morans_i"], results.has_term("field"), design_effect)
    if text:
        if results.has_uncorrected_bias and not results.has_term("field"):
            text += " Correct for sampling effort first, or the field will map that effort."
        yield Statement(text, "diagnostics")


def _collinearity(results: Results) -> Iterator[Statement]:
    if not (high := results.collinear):
        return
    rows, worst = results.outcome.records["training",].facts["collinearity"], max(high.values())
    names = [results.named(name) for name in high]
    named = sentence(series(names))
    if len(high) > _MOST_NAMED:
        share = "All" if len(high) == len(rows) else f"{len(high)} of the"
        named = f"{share} {len(rows)} predictors"
    how = f"collinear (variance inflation up to {number(worst)})"
    if worst == float("inf"):
        how = "collinear, some perfectly: they are sums or differences of others"
    yield Statement(
        f"{named} {'is' if len(high) == 1 else 'are'} {how}. The data cannot say which of them "
        "matters, so their curves and importance are uncertain, as is any projection in which "
        "they move apart.",
        "diagnostics",
    )


def _extrapolation(results: Results) -> Iterator[Statement]:
    for name in (None, *results.projected):
        facts = results.facts("projection", name, "map") if name else results.facts("map")
        if facts and worst_step(facts)[1] >= NOTABLE_EXTRAPOLATION:
            where = f"In the projection {quote(name)}" if name else "On the map"
            yield Statement(
                f"{where}, {beyond_the_range(results, name)} Predictions there are extrapolations.",
                "projections" if name else "map",
            )


def _sampling(results: Results) -> Iterator[Statement]:
    if results.fit and results.has_uncorrected_bias:
        yield Statement(
            "The records are presences alone, and the model does not correct for sampling effort. "
            "Unless effort was even, the maps confound it with the species' habitat. A target-"
            "group background, a bias() term or a presence-absence survey would separate them.",
            "methods",
        )


def _warnings(results: Results) -> Iterator[Statement]:
    said = (*_SAID_ALREADY, *results.facts("detection").get("doubts", ()))
    for message in results.outcome.all_warnings():
        if not message.endswith(said):
            yield Statement(message, "")


_KINDS = (
    _Kind("Few presences", _scarcity, True),
    _Kind("Low detection", _low_detection, True),
    _Kind("Poor predictions", _poor_skill, True),
    _Kind("Detection fits poorly", _detection, True),
    _Kind("An assumption fails", _assumptions, True),
    _Kind("The chains are too short", _convergence, True),
    _Kind("Sampling bias is uncorrected", _sampling),
    _Kind("A map extrapolates", _extrapolation),
    _Kind("Another model predicts better", _not_the_best),
    _Kind("The predictions are untested", _untested),
    _Kind("A residual check failed", _misfit),
    _Kind("Residuals are spatially correlated", _alike_in_space),
    _Kind("Predictors are collinear", _collinearity),
    _Kind("The scores are optimistic", _selection),
    _Kind("A step gave a warning", _warnings),
)
