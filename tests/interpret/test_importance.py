from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bayesdm as bd
from bayesdm.interpret.perturbation import DividedForest, Perturber
from bayesdm.posterior.fit import Fit

TREE_MODELS = ["bart", "bart_counts", "cart_classes", "brt", "forest"]


def paths(forest, node, above=()):
    """For each split, its predictor and those of the splits above it."""
    if (feature := forest.feature[node]) >= 0:
        yield feature, above
        for child in (forest.left[node], forest.right[node]):
            yield from paths(forest, node + child, (*above, feature))


@pytest.mark.parametrize("name", TREE_MODELS)
def test_shares_equal_a_recursive_count(named_case, name):
    idata = named_case(name).idata
    forest = Fit(idata).forest
    results = {m: bd.importance(idata, m, keep_draws=True) for m in ("splits", "depth", "pairs")}
    assert results["splits"]["predictor"].values.tolist() == ["heat", "rain", "soil", "burnt"]
    for draw, roots in enumerate(forest.root):
        counts = {method: Counter() for method in results}
        for feature, above in (split for root in roots for split in paths(forest, root)):
            counts["splits"][feature,] += 1
            counts["depth"][feature,] += 0.5 ** len(above)
            counts["pairs"].update(tuple(sorted((feature, a))) for a in above if a != feature)
        for method, result in results.items():
            expected = np.zeros(result["mean"].shape)
            for key, count in counts[method].items():
                expected[key] = expected[key[::-1]] = count / counts[method].total()
            if method == "pairs":
                np.fill_diagonal(expected, np.nan)
            actual = result["draws"].values.reshape(-1, *expected.shape)[draw]
            np.testing.assert_allclose(actual, expected, atol=1e-12)
    for result in results.values():
        named_case(name).check(result, result["draws"])


def plain_loss(fit, predicted, table):
    y = xr.DataArray(table[fit.design.response].to_numpy(), dims="obs")
    if fit.family.name == "gaussian":
        return ((predicted - y) ** 2).mean("obs")
    if fit.family.name == "poisson":
        return -xr.apply_ufunc(stats.poisson.logpmf, y, predicted).mean("obs")
    if fit.family.name == "categorical":
        given = predicted.sel({"class": y}).drop_vars("class")
    else:
        if trained := fit.idata.attrs.get("trained_prevalence"):
            odds = fit.y.mean() / (1 - fit.y.mean()) * (1 - trained) / trained
            predicted = predicted * odds / (predicted * odds + 1 - predicted)
        given = xr.where(y == 1, predicted, 1 - predicted)
    return -np.log(given.clip(1e-6)).mean("obs")


def plain_decorrelation(before, after):
    correlation = xr.corr(before, after, "obs").where(before.std("obs") > 1e-12, 1)
    return 1 - (correlation.mean("class") if "class" in before.dims else correlation)


@pytest.mark.parametrize("metric", ["loss", "correlation"])
def test_permutation_importance_equals_brute_force(case, fresh_table, metric, monkeypatch):
    monkeypatch.setattr("bayesdm.interpret.permutation.rows_per_block", lambda values: 40)
    fit, rows = Fit(case.idata), fresh_table
    before = case.draws(rows)

    def change(name, order):
        after = case.draws(rows, **{name: rows[name].to_numpy()[order]})
        if metric == "correlation":
            return plain_decorrelation(before, after)
        return plain_loss(fit, after, rows) - plain_loss(fit, before, rows)

    rng = np.random.default_rng(4)
    orders = [rng.permutation(len(rows)) for _ in range(2)]
    expected = [sum(change(name, order) for order in orders) / 2 for name in fit.design.names]
    result = bd.importance(case.idata, table=rows, metric=metric, permutations=2, random_seed=4)
    case.check(result, xr.concat(expected, "predictor"), atol=1e-4)


def test_the_default_ranks_the_strongest_predictors_first_and_repeats(case):
    result = bd.importance(case.idata)
    assert result["mean"].idxmax().item() in ("heat", "rain")
    assert result["label"].values[0] == "Mean temperature"
    xr.testing.assert_identical(result, bd.importance(case.idata, cores=1))


def test_real_predictors_rise_as_trees_get_fewer(virtual_survey):
    model = bd.BART("presence ~ bio1 + bio12 + bio17 + noise1 + noise2")
    result = bd.importance_by_trees(model, virtual_survey, (200, 10), chains=2, draws=20, tune=30)
    few, many = (result["mean"].sel(trees=trees).to_series() for trees in (10, 200))
    assert few["bio1"] > many["bio1"] + 0.03
    assert few[["noise1", "noise2"]].sum() < many[["noise1", "noise2"]].sum() - 0.03
    pd.testing.assert_series_equal(
        result["mean"].sum("predictor").to_series(),
        pd.Series(1.0, result.indexes["trees"], name="mean"),
    )


def test_bad_requests_are_explained(named_case, fresh_table):
    idata = named_case("logistic").idata
    with pytest.raises(ValueError, match="Logistic has no trees"):
        bd.importance(idata, "splits")
    with pytest.raises(ValueError, match="Did you mean 'permutation'"):
        bd.importance(idata, "permute")
    with pytest.raises(ValueError, match="permutations must be a whole number"):
        bd.importance(idata, permutations=0)
    with pytest.raises(ValueError, match="no column 'presence'"):
        bd.importance(idata, table=fresh_table.drop(columns="presence"))
    with pytest.raises(TypeError, match="Pass a specification"):
        bd.importance_by_trees(idata, fresh_table)


def test_the_affected_trees_alone_give_the_whole_change(named_case, monkeypatch):
    monkeypatch.setattr("bayesdm.interpret.perturbation.MOST_AFFECTED", 1)
    for name in ("bart", "bart_offset", "brt"):
        fit = Fit(named_case(name).idata)
        perturber, rows = Perturber.of(fit, range(4)), fit.rows
        assert len(perturber.affected) == 4
        for position, values in enumerate(rows.x):
            [(_, moved)] = perturber(rows, fit.linear_predictor(rows), position, [values[::-1]])
            expected = fit.linear_predictor(rows.with_predictor(position, values[::-1]))
            np.testing.assert_allclose(moved, expected, rtol=0, atol=3e-6)


@pytest.mark.parametrize("positions", [[0], [1, 2]])
def test_the_parts_of_a_forest_add_up_and_only_one_varies(positions):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(200, 4)), columns=list("abcd"))
    table["y"] = 1e4 + table["a"] * table["b"] + np.sin(3 * table["c"]) * table["d"]
    table[["a", "c"]] = table[["a", "c"]].mask(rng.random((200, 2)) < 0.1)
    fit = Fit(bd.BART("y ~ .", trees=10, beta=0.5).refit(table, 0, chains=1, draws=10, tune=10))
    whole, divided = fit.linear_predictor, DividedForest.of(fit, positions)
    moved = fit.rows
    for position in positions:
        moved = moved.with_predictor(position, fit.rows.x[position, ::-1])
    parts = divided.with_steady_part(whole)(fit.rows) + divided.with_varying_part(whole)(moved)
    assert 0 < divided.varying_share < 1
    np.testing.assert_allclose(parts, whole(moved), rtol=0, atol=1e-5)


def test_a_stray_catch_does_not_hide_what_matters_to_a_hurdle():
    rng = np.random.default_rng(0)
    depth = rng.uniform(-3, 3, 300)
    is_caught = (rng.random(300) < np.exp(-(depth**2))) | (depth == depth.max())
    table = pd.DataFrame({"depth": depth, "kg": is_caught * rng.gamma(2, np.exp(-(depth**2)))})
    formula = "kg ~ poly(depth, 2)"
    model = bd.Hurdle(bd.Logistic(formula), bd.GLM(formula, family="gamma"))
    result = bd.importance(model.refit(table, 0, chains=1, draws=20, tune=40))
    assert result.attrs["long_name"] == "rise in log loss after shuffling"
    assert result["lower"].item() > 0


def test_a_stray_amount_does_not_hide_what_matters_to_a_gamma_model():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"depth": rng.uniform(-3, 3, 300), "noise": rng.normal(size=300)})
    table["kg"] = rng.gamma(2, np.exp(-(table["depth"] ** 2)))
    table.loc[table["depth"].idxmax(), "kg"] = 50
    model = bd.GLM("kg ~ poly(depth, 2) + noise", family="gamma")
    result = bd.importance(model.refit(table, 0, chains=1, draws=20, tune=40))
    assert (result["lower"] > 0).values.tolist() == [True, False]


@pytest.mark.parametrize(
    "model",
    [bd.BART("presence ~ .", trees=20), bd.RandomForest("presence ~ .", trees=15)],
    ids=["bart", "forest"],
)
def test_noise_is_not_important_even_in_copies_of_rows(model):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(150, 11))).add_prefix("v")
    table["presence"] = (2 * table["v0"] > rng.normal(size=150)).astype(int)
    table = pd.concat([table, table])
    fit = model.refit(table, 0, chains=2, draws=20, tune=20)
    is_important = bd.importance(fit, permutations=2)["lower"] > 0
    assert is_important[0] and is_important[1:].sum() <= 1


def test_held_out_importance_estimates_the_true_rise_in_loss():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(2000, 3)), columns=["a", "b", "y"])
    table["y"] += table["a"] + 0.5 * table["b"]
    result = bd.importance(bd.Linear("y ~ a + b").refit(table, 0, chains=1, draws=40, tune=20))
    # Shuffling adds the variance of the difference between two values of the term.
    slopes = np.linalg.lstsq(table[["a", "b"]], table["y"])[0]
    np.testing.assert_allclose(result["mean"], 2 * (slopes * table[["a", "b"]].std()) ** 2, 0.06)
    assert (result["sd"] < [0.2, 0.08]).all()


@pytest.mark.parametrize("name", ["bart", "cart", "forest", "linear"])
def test_a_fit_of_the_first_format_can_be_refitted(name):
    fit = bd.load(Path(__file__).parents[1] / "saved_fits" / "format_1" / f"{name}.nc")
    result = bd.importance(fit, permutations=1)
    assert (result["lower"] <= result["upper"]).all()
