import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.tree import DecisionTreeRegressor

import bayesdm as bd
from bayesdm.forest.format import midpoints
from bayesdm.forest.traversal import traverse
from bayesdm.posterior.fit import Fit
from bayesdm.samplers.greedy.binned_trees import Binned, Grower, Rules, add_leaves

MODELS = [
    bd.BRT("y ~ x + soil", trees=60, learning_rate=0.1),
    bd.RandomForest("y ~ x + soil", trees=60),
]


def sites(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    x, soil = rng.random(rows), rng.choice(list("abcde"), rows)
    truth = 2.0 * (x > 0.5) + 3 * np.isin(soil, ["b", "d"])
    return pd.DataFrame(
        {"x": x, "soil": soil, "truth": truth, "y": truth + rng.normal(0, 0.3, rows)}
    )


@given(st.floats(allow_nan=False, allow_infinity=False, max_value=1e308), st.integers(1, 3))
def test_a_threshold_parts_even_neighbouring_floats(low, steps):
    high = low
    for _ in range(steps):
        high = np.nextafter(high, np.inf)
    assert low <= midpoints(np.array(low), np.array(high)) < high


@pytest.mark.parametrize("min_split", [2, 6])
def test_a_whole_tree_is_the_one_that_scikit_learn_grows(min_split):
    """With so many bins, deep nodes find theirs through both layers of marks."""
    rng = np.random.default_rng(0)
    x = np.array([rng.permutation(5000) for _ in range(3)], np.uint32)
    y, times = np.sin(x[0] / 900) * x[1] / 5000 + rng.normal(0, 0.1, 5000), rng.poisson(1, 5000)
    binned = Binned(x, np.full(3, 5000), np.zeros(3, bool))
    grower = Grower(binned, Rules(mtry=3, min_split=min_split, min_leaf=1, splits=0), rng)
    grower.row_sums[:] = list(zip(times * y, times, times, strict=True))
    rows, ours = np.flatnonzero(times).astype(np.uint32), np.zeros(5000)
    add_leaves(grower.grow(rows).nodes, rows, 1.0, ours)

    drawn = np.repeat(np.arange(5000), times)
    theirs = DecisionTreeRegressor(min_samples_split=min_split).fit(x.T[drawn], y[drawn])
    np.testing.assert_allclose(ours[rows], theirs.predict(x.T[rows]), atol=1e-9)


@pytest.mark.parametrize("is_binary", [True, False])
def test_boosting_predicts_as_scikit_learn(is_binary):
    rng = np.random.default_rng(0)
    level = rng.choice(30, 2000, p=np.arange(1, 31) / 465)
    table = pd.DataFrame({"soil": pd.Categorical(level), "a": rng.integers(200, size=2000)})
    table["b"] = rng.normal(size=2000).round(1)
    y = level % 3 + np.sin(table["a"] / 30) * table["b"] + rng.normal(size=2000)
    y = (y > 2) * 1 if is_binary else (y - y.mean()) / y.std(ddof=0)
    model = bd.BRT("y ~ soil + a + b", trees=30, learning_rate=0.2, predictor_fraction=1)
    ours = traverse(Fit(model.refit(table.assign(y=y), 0)).forest, table.to_numpy(float).T.copy())

    kind = HistGradientBoostingClassifier if is_binary else HistGradientBoostingRegressor
    learner = kind(learning_rate=0.2, max_iter=30, max_leaf_nodes=6, min_samples_leaf=10)
    learner.fit(table, y)
    theirs = learner.decision_function(table) if is_binary else learner.predict(table)
    np.testing.assert_allclose(ours.ravel(), theirs, atol=1e-5)


@pytest.mark.parametrize("unit", [1, 1e-10, 1e10])
@pytest.mark.parametrize("model", MODELS, ids=["BRT", "RandomForest"])
def test_a_step_and_a_category_are_found_in_any_units(model, unit):
    train, test = (sites(seed=seed).eval(f"x = x * {unit}\ny = y * {unit}") for seed in (0, 1))
    idata = model.refit(train, 0)
    assert np.abs(bd.predict(idata, test)["mean"] / unit - test["truth"]).mean() < 0.2
    forest = Fit(idata).forest
    np.testing.assert_array_equal(forest.level_set >= 0, forest.feature == 1)


@pytest.mark.parametrize("model", MODELS, ids=["BRT", "RandomForest"])
def test_a_saved_fit_is_one_seeded_estimate(model, tmp_path):
    table = sites().eval("y = y > 4")
    bd.save(model.fit(table, random_seed=1, cores=2), tmp_path / "fit.nc")
    result = bd.predict(bd.load(tmp_path / "fit.nc"), table)
    again = model.fit(table, random_seed=1, cores=1)
    np.testing.assert_array_equal(result["mean"], bd.predict(again, table)["mean"])
    assert result[["sd", "lower", "upper"]].to_dataarray().isnull().all()
    assert ((result["mean"] > 0.5) == table["y"]).mean() > 0.97


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (bd.RandomForest("y ~ x", trees=50), 0.5),
        (bd.RandomForest("y ~ x", trees=50, downsample=False), 0.1),
        (bd.BRT("y ~ x", trees=5, prevalence=0.5), 0.5),
        (bd.BRT("y ~ x", trees=5), 0.1),
    ],
)
def test_without_information_the_prediction_is_the_trained_prevalence(model, expected):
    table = pd.DataFrame({"x": 1.0, "y": np.arange(500) < 50})
    idata = model.refit(table, 0)
    assert bd.predict(idata, table[:1])["mean"].item() == pytest.approx(expected, abs=0.01)
    assert idata.attrs.get("trained_prevalence", 0.1) == expected


def test_cross_validation_stops_boosting_noise():
    model, table = bd.BRT("y ~ x + soil", learning_rate=0.1), sites(200)
    noise = table.assign(y=np.random.default_rng(1).normal(size=200))
    counts = [model.refit(t, 0).posterior["trees"].item() for t in (noise, table)]
    assert counts[0] < 20 < 25 < counts[1]


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="trees cannot be None"):
        bd.RandomForest("y ~ x", trees=None)
    with pytest.raises(ValueError, match="mtry is 3"):
        bd.RandomForest("y ~ x", mtry=3).fit(sites())
    with pytest.raises(MemoryError, match="Lower trees"):
        bd.RandomForest("y ~ x", trees=10**10).fit(sites())
    with pytest.raises(ValueError, match="5 rows of each class"):
        bd.BRT("y ~ x").fit(sites().assign(y=np.arange(400) < 3))
    with pytest.raises(ValueError, match="Lower min_leaf"):
        bd.BRT("y ~ x").fit(sites(15))


@pytest.mark.parametrize("trees", [70, 110, 300])
def test_the_votes_of_unanimous_trees_are_still_a_probability(trees):
    table = sites(40).eval("y = x > 0.5")
    votes = bd.predict(bd.RandomForest("y ~ x", trees=trees).refit(table, 0), table)["mean"]
    assert 0 <= votes.min() < 1e-4
    assert 1 - 1e-4 < votes.max() <= 1


def test_equal_numbers_of_votes_tie_exactly():
    """Otherwise rounding would rank them, and decide the AUC and the threshold."""
    table = sites(60).eval("y = truth + 5 * (y - truth) > 2.5")
    idata = bd.RandomForest("y ~ x + soil", trees=10).refit(table, 0)
    votes = bd.predict(idata, sites(seed=1))["mean"].to_numpy()
    assert len(np.unique(votes)) == len(np.unique(votes.round(5))) > 5
