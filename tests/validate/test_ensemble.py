import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

import bayesdm as bd
from bayesdm.validate import stacking

QUIET = {"progressbar": False}
SHORT = {"chains": 2, "draws": 300, "tune": 30}
MODEL = bd.Ensemble(
    {
        "rain": bd.Logistic("seen ~ rain"),
        "heat": bd.Logistic("seen ~ heat + soil"),
        "forest": bd.RandomForest("seen ~ rain", trees=3, nodesize=150, downsample=False),
    },
    folds=2,
)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.normal(size=400) for name in ("rain", "heat")})
    # Half the sites follow the rain and half the heat, so no member is right alone.
    eta = 4 * np.where(rng.random(400) < 0.5, table["rain"], table["heat"])
    seen = (rng.random(400) < special.expit(eta)).astype(int)
    return table.assign(seen=seen, soil=rng.choice(["clay", "sand"], 400))


@pytest.fixture(scope="module")
def fit(table):
    return MODEL.refit(table, 0, **SHORT)


def best_on_simplex(loss, size):
    return special.softmax(optimize.minimize(lambda z: loss(special.softmax(z)), np.zeros(size)).x)


@given(st.integers(0, 999), st.integers(2, 4))
def test_weights_are_the_optimum(seed, size):
    rng = np.random.default_rng(seed)
    values, counts = rng.normal(size=(50, size)) + rng.normal(size=size), rng.random(50)
    by_score = best_on_simplex(
        lambda w: -counts @ np.log(np.exp(values) @ w) - np.log(w).mean(), size
    )
    np.testing.assert_allclose(stacking.weights_by_log_score(values, counts), by_score, atol=2e-3)
    by_error = best_on_simplex(lambda w: counts @ (values @ w) ** 2, size)
    np.testing.assert_allclose(
        stacking.weights_by_squared_error(values, counts), by_error, atol=2e-3
    )


def test_the_mean_is_the_weighted_mean_and_the_interval_spans_the_members(fit):
    weights = bd.ensemble_weights(fit)
    new = pd.DataFrame({"rain": [1.5, 0], "heat": [-1.5, 0], "soil": "sand"})
    members = {name: bd.predict(fit, new, component=name, **QUIET) for name in weights.index}
    found = bd.predict(fit, new, **QUIET)
    expected = sum(weights[name] * member["mean"] for name, member in members.items())
    np.testing.assert_allclose(found["mean"], expected, atol=0.005)
    assert min(weights["rain"], weights["heat"]) > 0.1
    assert found["lower"][0] < members["heat"]["upper"][0] < members["rain"]["lower"][0]
    assert found["upper"][0] > members["rain"]["lower"][0]


def test_a_single_estimate_keeps_its_mean_and_borrows_a_spread(fit, table):
    draws = bd.predict_draws(fit, table[:50], **QUIET).to_numpy()
    own = draws[fit["posterior"]["member"].to_numpy() == 2]
    estimate = bd.predict(fit, table[:50], component="forest", **QUIET)["mean"]
    np.testing.assert_allclose(own.mean(axis=0), estimate, atol=1e-5)
    assert np.median(own.std(axis=0)) > 0.01


def test_a_saved_fit_predicts_alike_and_a_selection_leaves_the_members_whole(fit, table, tmp_path):
    bd.save(fit, tmp_path / "fit.nc")
    loaded = bd.load(tmp_path / "fit.nc")
    assert bd.predict(loaded, table, **QUIET).equals(bd.predict(fit, table, **QUIET))
    member = bd.predict_draws(loaded.sel(draw=slice(9)), table[:1], component="rain", **QUIET)
    assert member.shape == (2, 300, 1)


def test_a_held_out_prediction_does_not_depend_on_its_fold_s_responses(table):
    model = bd.Ensemble([bd.Logistic("seen ~ rain"), bd.Logistic("seen ~ heat")], folds=2)
    folds, predicted = table.index % 2, []
    for seen in (table["seen"], table["seen"].mask(folds == 0, table["rain"] > 0).astype(int)):
        given = table.assign(seen=seen)
        result = bd.cross_validate(model, given, folds=folds, chains=1, draws=20, tune=10, **QUIET)
        predicted.append(pd.DataFrame(result.attrs["held_out"]).query("fold == 0")["predicted"])
    np.testing.assert_array_equal(*predicted)


def test_members_on_background_are_brought_to_one_scale(table):
    records = table[(table["rain"] > 1) & (table["seen"] == 1)]
    both = pd.concat([records, *[table.assign(seen=0)] * 5], ignore_index=True)
    both.attrs["background"] = {}
    model = bd.Ensemble([bd.Logistic("seen ~ rain"), bd.GLM("seen ~ rain")], folds=2)
    fit = model.refit(both, 0, chains=1, draws=50, tune=30)
    draws = bd.predict_draws(fit, records, **QUIET).to_numpy()
    first, second = (draws[fit["posterior"]["member"].to_numpy() == i].mean() for i in (0, 1))
    assert first == pytest.approx(second, abs=0.05) and first > 0.6


def test_members_must_share_a_response(table):
    with pytest.raises(ValueError, match="differ in their response"):
        bd.Ensemble([bd.Logistic("seen ~ rain"), bd.Linear("heat ~ rain")]).fit(table)
    with pytest.raises(TypeError, match="two or more specifications"):
        bd.Ensemble([bd.Logistic("seen ~ rain")])


def test_tiny_amounts_keep_their_size_and_only_shared_weights_count(table):
    tiny = table[:60].assign(per_m2=lambda t: 1e-10 * np.exp(t["rain"] + t["heat"]), w=[1, 3] * 30)
    members = [
        bd.GLM("per_m2 ~ rain", family="gamma", weights="w"),
        bd.GLM("per_m2 ~ heat", family="gamma"),
    ]
    fit = bd.Ensemble(members, folds=2).refit(tiny, 0, chains=1, draws=20, tune=10)
    each = [bd.predict(fit, tiny, component=name)["mean"] for name in ("GLM 1", "GLM 2")]
    mean = bd.predict(fit, tiny)["mean"].values
    np.testing.assert_allclose(mean, bd.ensemble_weights(fit).values @ each, rtol=0.1)
    mae = bd.evaluate(fit).loc["mae", "estimate"]
    np.testing.assert_allclose(mae, np.abs(mean - tiny["per_m2"]).mean(), rtol=1e-5)


def mixed(table, *families):
    members = {name: bd.GLM("n ~ rain", family=name) for name in families}
    counts = table[:40].assign(n=np.arange(40) % 5)
    return counts, bd.Ensemble(members, folds=2).refit(counts, 0, chains=1, draws=10, tune=10)


def test_counts_mixed_with_amounts_say_why_they_cannot_be_simulated(table):
    with pytest.raises(ValueError, match="mixes counts"):
        bd.posterior_predictive(mixed(table, "poisson", "tweedie")[1])


def test_each_draw_has_the_distribution_of_its_member(table):
    counts, fit = mixed(table, "poisson", "ordinal")
    mean = bd.predict_draws(fit, counts, component="poisson").values[0]
    classes = bd.predict_draws(fit, counts, scale="class", component="ordinal")
    chances = [
        stats.poisson.pmf(counts["n"], mean),
        classes.transpose(..., "class").values[0][:, range(40), counts["n"]],
    ]
    drawn = np.array(chances)[fit["posterior"]["member"][0], fit["posterior"]["source"][0]]
    score = bd.evaluate(fit).loc["log_score", "estimate"]
    assert score == pytest.approx(np.log(drawn.mean(axis=0)).mean(), 1e-5)
    assert bd.loo(fit, 2, **QUIET)["elpd"].item() == pytest.approx(40 * score, 0.2)


def test_shares_of_different_trials_are_not_mixed(table):
    members = [bd.GLM("seen ~ rain", trials=name) for name in ("few", "many")]
    with pytest.raises(ValueError, match="differ in their response"):
        bd.Ensemble(members).prepare(table.assign(few=2, many=9))


def test_a_single_estimate_does_not_borrow_from_a_stiff_model_that_it_beats(tmp_path):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({name: rng.uniform(-2, 2, 900) for name in ("rain", "heat")})
    truth = (np.sin(2 * rows["rain"]) + rows["heat"] ** 2 / 2).to_numpy()
    rows["growth"] = rng.normal(truth)
    members = [bd.Linear("growth ~ rain + heat"), bd.BRT("growth ~ rain + heat")]
    fit = bd.Ensemble(members, folds=2).refit(rows[:400], 0, chains=2, draws=100, tune=40)
    assert list(bd.ensemble_weights(fit).index) == ["Linear", "BRT"]
    bd.save(fit, tmp_path / "fit.nc")
    found = bd.predict(bd.load(tmp_path / "fit.nc"), rows[400:], **QUIET)
    assert 0.85 < np.mean((found["lower"] < truth[400:]) & (truth[400:] < found["upper"])) < 0.99
    assert np.mean(found["upper"] - found["lower"]) < 1.5


@pytest.mark.filterwarnings("ignore:Left out")
def test_a_hurdle_keeps_the_rows_that_only_its_presence_part_can_use():
    rng = np.random.default_rng(0)
    is_caught = rng.random(600) < 0.6
    # Half of the catches were not weighed, so the complete rows have too many zeros.
    kg = np.where(rng.random(600) < 0.5, np.nan, rng.gamma(20, 0.5, 600))
    tows = pd.DataFrame(
        {"caught": is_caught, "kg": np.where(is_caught, kg, 0), "a": rng.random(600)}
    )
    tows.index = tows.index[::-1] * 2
    first, second = (bd.Hurdle(bd.GLM(f"caught ~ {x}"), bd.GLM("kg ~ 1")) for x in ("1", "a"))
    ensemble, short = bd.Ensemble([first, second], folds=2), {"chains": 1, "draws": 40, "tune": 20}
    mean = 10 * is_caught.mean()
    found = bd.predict(ensemble.refit(tows, 0, **short), tows, **QUIET)["mean"]
    assert found.mean() == pytest.approx(mean, rel=0.06)
    scores = bd.cross_validate([first, ensemble], tows, folds=2, **short, **QUIET)
    held_out = pd.DataFrame(scores.attrs["held_out"]).groupby("model")["predicted"]
    np.testing.assert_allclose(held_out.mean(), mean, rtol=0.06)
    assert (held_out.size() == tows["kg"].count()).all()
