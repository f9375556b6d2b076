"""Scores, weights and thresholds, where people looked harder in some places than in others."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtr
from sklearn.metrics import roc_auc_score

import bayesdm as bd

SHORT = {"chains": 1, "draws": 60, "tune": 30}
CORRECTED = bd.GLM("presence ~ heat + rain + bias(road)", family="point_process")
# It fits the records just as well, but maps the effort too.
NAIVE = bd.GLM("presence ~ heat + rain + road", family="point_process")


def places(rng, count):
    heat, rain, other = rng.normal(size=(3, count))
    return pd.DataFrame({"heat": heat, "rain": rain, "road": 0.5 * (heat + rain) + 0.7 * other})


def records(effort, count=1000):
    """The intensity is exp(heat), so under even effort the records' heat is normal about 1."""
    pool = places(np.random.default_rng(0), 200_000)
    found = pool.sample(
        count, weights=np.exp(pool["heat"] + effort * pool["road"]), replace=True, random_state=1
    )
    background = pool[:3000].assign(presence=0, quadrature_area=1.0)
    return pd.concat(
        [found.assign(presence=1, quadrature_area=0.01), background], ignore_index=True
    )


@pytest.fixture(scope="module", params=[-1, 1])
def fit(request):
    return CORRECTED.refit(records(request.param), 0, **SHORT)


def test_scores_are_those_of_evenly_sought_records(fit):
    scores = bd.evaluate(fit)["estimate"]
    assert scores["auc"] == pytest.approx(ndtr(0.5**0.5), abs=0.025)
    assert scores["tss"] == pytest.approx(2 * ndtr(0.5) - 1, abs=0.06)
    even = records(0)
    best = bd.evaluate(bd.GLM("presence ~ heat").refit(even, 0, **SHORT))["estimate"]
    assert scores["log_loss"] == pytest.approx(best["log_loss"], abs=0.025)


@pytest.mark.parametrize(("rule", "edge"), [("auto", 0.5), ("tss", 0.5), ("p10", 1 - 1.2816)])
def test_the_range_is_that_of_even_effort(fit, rule, edge):
    inside = bd.range_map(fit, places(np.random.default_rng(1), 5000), rule)["in_range"]
    assert inside.mean().item() == pytest.approx(ndtr(-edge), abs=0.03)


def test_the_limiting_factor_s_reference_is_that_of_even_effort(fit):
    reference = bd.limiting_factor(fit, places(np.random.default_rng(1), 2)).attrs["reference"]
    assert float(reference.split(",")[0].removeprefix("heat = ")) == pytest.approx(1, abs=0.15)


def test_a_survey_does_not_share_the_bias_of_the_records(fit):
    rng = np.random.default_rng(2)
    survey = places(rng, 300)
    survey["presence"] = rng.binomial(1, expit(survey["heat"]))
    expected = roc_auc_score(survey["presence"], bd.predict(fit, survey)["mean"])
    assert bd.evaluate(fit, survey).loc["auc", "estimate"] == pytest.approx(expected)


def test_comparisons_prefer_the_map_without_the_bias():
    table = records(-1)
    # A bias() term of the wrong column must not decide the weights.
    models = {
        "other": CORRECTED.replace(formula="presence ~ heat + bias(rain)"),
        "naive": NAIVE,
        "corrected": CORRECTED,
    }
    scores = bd.cross_validate(models, table, folds=2, progressbar=False, **SHORT)
    assert scores.loc["corrected", "auc"] == pytest.approx(ndtr(0.5**0.5), abs=0.025)
    assert scores.loc["naive", "auc"] < scores.loc["corrected", "auc"] - 0.05
    ensemble = bd.Ensemble({"naive": NAIVE, "corrected": CORRECTED}, folds=2).refit(
        table, 0, **SHORT
    )
    assert bd.ensemble_weights(ensemble)["corrected"] > 0.85
    inside = bd.range_map(ensemble, places(np.random.default_rng(1), 2000))["in_range"]
    assert inside.mean().item() == pytest.approx(ndtr(-0.5), abs=0.04)


def test_a_predictor_that_only_follows_the_effort_is_neither_important_nor_selected():
    table = records(-1, 500)
    found = bd.importance(CORRECTED.refit(table, 0, **SHORT), progressbar=False)["mean"]
    assert abs(found.sel(predictor="rain")) < 0.05 * found.sel(predictor="heat")
    path, _ = bd.select_predictors(CORRECTED, table, folds=3, progressbar=False, **SHORT)
    assert path["dropped"][path["chosen"]].item() == "rain"


def test_a_survey_with_uneven_effort_is_predicted_at_its_own_effort():
    rng = np.random.default_rng(3)
    survey = places(rng, 1000)
    chance = expit(survey["heat"] - 2 * survey["road"])
    survey["presence"] = rng.binomial(1, chance)
    fit = bd.GLM("presence ~ heat + bias(road)").refit(survey, 0, **SHORT)
    best = roc_auc_score(survey["presence"], chance)
    assert bd.evaluate(fit).loc["auc", "estimate"] == pytest.approx(best, abs=0.01)
    assert bd.range_map(fit, survey)["in_range"].mean().item() == pytest.approx(0.5, abs=0.07)
