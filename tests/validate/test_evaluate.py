import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from sklearn import metrics as reference

import bayesdm as bd
from bayesdm.families import family_named
from bayesdm.posterior.fit import Fit
from bayesdm.validate.autocorrelation import Neighbourhood
from bayesdm.validate.held_out import predict_held_out
from bayesdm.validate.spatial_blocks import Points


def test_estimates_score_the_mean_and_intervals_score_the_draws(idata, surveys):
    training, new = surveys
    scores, y = bd.evaluate(idata, new, ci_prob=0.8), new["presence"]
    draws = bd.predict_draws(idata, new).to_numpy().reshape(-1, len(new))
    for name, score in {"auc": reference.roc_auc_score, "log_loss": reference.log_loss}.items():
        expected = [score(y, draws.mean(0)), *np.quantile([score(y, d) for d in draws], [0.1, 0.9])]
        assert list(scores.loc[name, ["estimate", "lower", "upper"]]) == pytest.approx(expected)
    threshold = scores.loc["threshold", "estimate"]
    assert threshold == bd.evaluate(idata).loc["threshold", "estimate"]
    skill = reference.balanced_accuracy_score(y, draws.mean(0) >= threshold, adjusted=True)
    assert scores.loc["tss", "estimate"] == pytest.approx(skill)
    assert json.loads(json.dumps(scores.attrs))["rows"] == len(training)


def test_training_rows_are_labelled_however_they_are_passed(idata, surveys):
    training, new = surveys
    cases = {
        "training": [None, training.sample(300, random_state=0).reset_index(drop=True)],
        "new": [new, new.set_axis(training.index)],
        "25% training": [pd.concat([training[:100], new[:300]])],
    }
    for label, tables in cases.items():
        for table in tables:
            assert set(bd.evaluate(idata, table)["data"]) == {label}


def test_gaps_and_single_classes_are_announced(idata, surveys):
    new = surveys[1]
    holed = new.assign(bio1=new["bio1"].mask(np.arange(len(new)) < 7))
    with pytest.warns(UserWarning, match="Left out 7 of 800"):
        scores = bd.evaluate(idata, holed)
    pd.testing.assert_frame_equal(scores, bd.evaluate(idata, new[7:]))
    with pytest.warns(UserWarning, match="one class"):
        scores = bd.evaluate(idata, new[new["presence"] == 1])["estimate"]
    assert np.isnan(scores["auc"]) and scores["sensitivity"] > 0.5
    with pytest.raises(ValueError, match="none can be scored"):
        bd.evaluate(idata, new[:0])
    with pytest.raises(ValueError, match="threshold must be"):
        bd.evaluate(idata, threshold=50)


def test_an_unseen_category_gets_the_average_over_the_known_ones(idata, surveys):
    training, new = surveys
    shares = training["soil"].value_counts(normalize=True)
    expected = sum(w * bd.predict(idata, new.assign(soil=s))["mean"] for s, w in shares.items())
    predicted = predict_held_out(Fit(idata), new.assign(soil="peat"), 60)
    np.testing.assert_allclose(predicted.mean, expected, atol=1e-6)
    np.testing.assert_allclose(predicted.draws.mean(axis=1), expected, atol=0.06)
    with pytest.warns(UserWarning, match="800 rows have a category"):
        bd.evaluate(idata, new.assign(soil="peat"))


def test_relative_suitability_is_corrected_and_one_estimate_has_no_interval(surveys, formula):
    training, new = surveys
    forest = bd.RandomForest(formula, trees=50).refit(training, 0)
    scores, raw = bd.evaluate(forest, new), bd.predict(forest, new)["mean"].to_numpy()
    odds = training["presence"].mean() / (1 - training["presence"].mean())
    corrected = reference.brier_score_loss(new["presence"], raw * odds / (raw * odds + 1 - raw))
    assert scores.loc["brier", "estimate"] == pytest.approx(corrected)
    assert scores[["sd", "lower", "upper"]].isna().all(axis=None)


def test_a_continuous_response_has_its_nominal_coverage(growth, quick):
    fit = bd.BART("size ~ warmth", trees=20).refit(growth[:400], 0, **quick)
    for ci_prob in (0.5, 0.9):
        scores = bd.evaluate(fit, growth[400:], ci_prob=ci_prob)["estimate"]
        assert scores["coverage"] == pytest.approx(ci_prob, abs=0.045)
    assert scores["rmse"] == pytest.approx(1, abs=0.1)
    with pytest.raises(ValueError, match="two-valued response"):
        bd.evaluate(fit, threshold=0.5)


def test_morans_i_matches_dense_weights_and_shuffling():
    rng = np.random.default_rng(0)
    places = rng.random((150, 2))
    residuals = rng.normal(size=150) + 0.5 * np.sin(6 * places[:, 0])
    weights = (cdist(places, places).argsort().argsort() <= 8) - np.eye(150)
    z = residuals - residuals.mean()
    expected = 150 / weights.sum() * (z @ weights @ z) / (z @ z)
    around = Neighbourhood(Points(*places.T, on_earth=False))
    assert around.morans_i(residuals) == pytest.approx(expected)
    revisited = Neighbourhood(Points(*np.tile(places.T, 10), on_earth=False))
    assert revisited.morans_i(np.tile(residuals, 10)) == pytest.approx(expected)
    chances = [around.p_value(rng.permutation(residuals)) for _ in range(600)]
    assert np.mean(np.less(chances, 0.1)) == pytest.approx(0.1, abs=0.035)


def test_a_missing_predictor_shows_as_autocorrelation(idata, surveys, quick):
    poor = bd.BART("presence ~ noise1", trees=20).refit(surveys[0], 0, **quick)
    assert bd.evaluate(poor).loc["morans_i_p_value", "estimate"] < 1e-4
    assert bd.evaluate(idata).loc["morans_i_p_value", "estimate"] > 0.05


def test_coverage_of_counts_is_that_of_their_randomised_quantiles(idata, surveys):
    counting = idata.copy()
    design = replace(Fit(idata).design, family=family_named("poisson"), classes=None)
    counting.attrs = idata.attrs | {"design": design.to_json()}
    counting = counting.isel(chain=[0], draw=[0])
    table = surveys[1].assign(presence=np.random.default_rng(0).poisson(1, 800))
    counts, rng = stats.poisson(bd.predict(counting, table)["mean"]), np.random.default_rng(1)
    quantiles = counts.cdf(table["presence"]) - rng.random((500, 800)) * counts.pmf(
        table["presence"]
    )
    scores = bd.evaluate(counting, table, ci_prob=0.5)
    assert scores.loc["coverage", "estimate"] == pytest.approx(
        np.mean(abs(quantiles - 0.5) < 0.25), abs=0.002
    )
