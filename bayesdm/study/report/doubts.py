"""What casts doubt on a study's findings, each with what could be done about it."""

from collections.abc import Iterator

from bayesdm.plot.names import sentence
from bayesdm.study.report.findings import beyond_the_range, worst_step
from bayesdm.study.report.results import Facts, Results, Statement
from bayesdm.study.report.wording import number, quote, series, some
from bayesdm.validate.residual_tests import spatial_advice

POOR_AUC = 0.7
HIGH_VIF = 10  # Dormann et al. 2013
NOTABLE_MORANS_I, SIGNIFICANT = 0.1, 0.05
NOTABLE_EXTRAPOLATION = 0.02
_MOST_NAMED = 4
# How a fit ends its own warning about its chains, on which the diagnostics say more.
_ABOUT_CHAINS = "bayesdm.diagnose has the details."


def doubts(results: Results) -> list[Statement]:
    return [statement for kind in _KINDS.values() for statement in kind(results)]


def shared_doubts(species: list[Results]) -> list[str]:
    """Each kind of doubt in a study of many species, with those that it concerns."""
    lines = []
    for heading, kind in _KINDS.items():
        if names := [results.outcome.species for results in species if any(kind(results))]:
            which = "every species" if len(names) == len(species) else some(names)
            lines.append(f"{heading}: {which}.")
    return lines


def _skill(results: Results) -> Iterator[Statement]:
    scores, main = results.held_out.get(results.main), quote(results.main)
    if not results.fit:
        return
    if scores is None:
        yield Statement(
            f"{main} was not scored on held-out data, so nothing shows how well it predicts. A "
            "[validation] table in the study file does that.",
            "comparison",
        )
        return
    if scores["is_clearly_behind"]:
        best = next(iter(results.held_out))
        yield Statement(
            f"The findings are from {main}, which predicts clearly worse than {quote(best)}. To "
            f'draw them from the better model, set main_model = "{best}".',
            "comparison",
        )
    if scores.get("auc", 1) < POOR_AUC:
        text = f"{main} ranks held-out sites poorly: its AUC is {results.score(scores['auc'])}, "
        yield Statement(text + "where chance gives 0.5.", "comparison")
    elif scores.get("r2", 1) <= 0:
        text = f"{main} predicts held-out rows no better than their mean does"
        yield Statement(f"{text} (R² {number(scores['r2'], 2)}).", "comparison")
    for name in results.fits:
        if results.outcome.get(name, "selection"):
            text = f"The predictors of {quote(name)} were chosen on all the data, "
            yield Statement(text + "so its held-out scores are somewhat too good.", "comparison")


def _convergence(results: Results) -> Iterator[Statement]:
    for name in results.fits:
        record = results.outcome.get(name, "diagnostics")
        if record and record.facts["run_longer"]:
            yield Statement(f"{quote(name)}: {record.facts['verdict']}", "diagnostics")


def _detection(results: Results) -> Iterator[Statement]:
    histories = results.facts("histories")
    if histories.get("p_value", 1) < SIGNIFICANT:
        yield Statement(
            "The detection histories are unlike those that the model expects (p = "
            f"{number(histories['p_value'], 3)}). If detection varies between sites in a way that "
            "it lacks, occupancy is underestimated.",
            "detection",
        )


def has_alike_residuals(scores: Facts) -> bool:
    is_significant = scores.get("morans_i_p_value", 1) < SIGNIFICANT
    return is_significant and scores["morans_i"] >= NOTABLE_MORANS_I


def _advice(results: Results) -> dict[str, str]:
    """By each test of the residuals that the main model fails."""
    tests = results.facts("residuals").get("tests", ())
    return {row["test"]: row["advice"] for row in tests if row["advice"]}


def _misfit(results: Results) -> Iterator[Statement]:
    for test, advice in _advice(results).items():
        if test != "space":
            yield Statement(advice, "diagnostics")


def _alike_in_space(results: Results) -> Iterator[Statement]:
    text, scores = _advice(results).get("space"), results.facts("scores")
    # A model without a posterior has no quantile residuals, and is judged by its plain ones.
    if not results.step("residuals") and has_alike_residuals(scores):
        design_effect = results.fit.get("design_effect", 1)
        text = spatial_advice(scores["morans_i"], results.has_term("field"), design_effect)
    if text:
        if results.has_uncorrected_bias and not results.has_term("field"):
            text += " Correct for where people looked first, or the field will map that."
        yield Statement(text, "diagnostics")


def _collinearity(results: Results) -> Iterator[Statement]:
    training = results.outcome.get("training")
    rows = training.facts.get("collinearity", []) if training else []
    if not (high := [row for row in rows if row["vif"] > HIGH_VIF]):
        return
    names = [results.named(row["predictor"]) for row in high]
    named = sentence(series(names))
    if len(high) > _MOST_NAMED:
        share = "All" if len(high) == len(rows) else f"{len(high)} of the"
        named = f"{share} {len(rows)} predictors"
    how = f"collinear (variance inflation up to {number(high[0]['vif'])})"
    if high[0]["vif"] == float("inf"):
        how = "collinear, some perfectly: they are sums or differences of others"
    yield Statement(
        f"{named} {'is' if len(high) == 1 else 'are'} {how}. The data cannot say which of them "
        "matters, so their curves and importance are unsure, as is any projection that moves them "
        "apart.",
        "diagnostics",
    )


def _extrapolation(results: Results) -> Iterator[Statement]:
    for name in (None, *results.projected):
        facts = results.facts("projection", name, "map") if name else results.facts("map")
        if facts and worst_step(facts)[1] >= NOTABLE_EXTRAPOLATION:
            where = f"the projection {quote(name)}" if name else "the map"
            yield Statement(
                f"In {where}, {beyond_the_range(results, name)} No data support the predictions "
                "there.",
                "projections" if name else "map",
            )


def _sampling(results: Results) -> Iterator[Statement]:
    if results.fit and results.has_uncorrected_bias:
        yield Statement(
            "The records are presences alone, and nothing corrects for where people looked. Unless "
            "they looked everywhere alike, the maps mix the niche with that effort. A target "
            "group, a bias() term or a survey would separate them.",
            "methods",
        )


def _warnings(results: Results) -> Iterator[Statement]:
    for message in results.outcome.all_warnings():
        if not message.endswith(_ABOUT_CHAINS):
            yield Statement(message, "")


_KINDS = {
    "The predictions are untested or poor, or their scores mislead": _skill,
    "The chains are too short": _convergence,
    "Detection is misjudged": _detection,
    "The residuals show a fault of the model": _misfit,
    "Nearby residuals are alike": _alike_in_space,
    "Predictors are collinear": _collinearity,
    "A map extrapolates": _extrapolation,
    "Nothing corrects for where people looked": _sampling,
    "A step gave a warning": _warnings,
}
