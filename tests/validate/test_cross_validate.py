import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as reference

import bayesdm as bd


def boosted(formula):
    """With every predictor at every split it is deterministic, so a test can refit it."""
    return bd.BRT(formula, trees=15, learning_rate=0.2, predictor_fraction=1)


def test_scores_and_thresholds_match_a_loop_over_the_folds(surveys, formula):
    table, model = surveys[0], boosted(formula)
    folds = np.arange(len(table)) % 3
    result = bd.cross_validate([model, boosted("presence ~ noise1")], table, folds=folds, cores=1)
    by_fold = pd.DataFrame(result.attrs["by_fold"]).set_index(["model", "fold"])
    for fold in range(3):
        fit, held_out = model.refit(table[folds != fold], 0), table[folds == fold]
        auc = reference.roc_auc_score(held_out["presence"], bd.predict(fit, held_out)["mean"])
        expected = [auc, bd.evaluate(fit).loc["threshold", "estimate"]]
        assert list(by_fold.loc[("BRT 1", fold), ["auc", "threshold"]]) == pytest.approx(expected)
    gaps = by_fold["log_score"]["BRT 1"] - by_fold["log_score"]["BRT 2"]
    assert list(result["behind_best"]) == pytest.approx([0, gaps.mean()])
    assert result.loc["BRT 2", "behind_best_se"] == pytest.approx(gaps.std() / 3**0.5)


def test_a_model_scores_the_same_whatever_its_rivals_and_cores(surveys, formula, quick):
    model = bd.BART(formula + " + (1|region)", trees=20)
    alone = bd.cross_validate(model, surveys[0], folds=3, cores=1, **quick)
    rivals = {"other": boosted(formula), "BART": model}
    together = bd.cross_validate(rivals, surveys[0], folds=3, cores=2, **quick)
    assert "spatial" in alone.attrs["folds"]
    assert alone.loc["BART", "log_loss"] == together.loc["BART", "log_loss"]


def test_spatial_folds_expose_a_model_that_only_knows_the_place(surveys):
    table = surveys[0].assign(presence=lambda t: (np.sin(t["x"]) * np.sin(t["y"]) > 0).astype(int))
    model = bd.RandomForest("presence ~ x + y", trees=10)
    at_random = bd.cross_validate(model, table, "random", cores=1)
    in_blocks = bd.cross_validate(model, table, block_km=350, cores=1)
    assert at_random["auc"].item() > in_blocks["auc"].item() + 0.15


def test_all_models_get_the_same_rows(surveys, formula):
    table = surveys[0].assign(noise1=lambda t: t["noise1"].mask(np.arange(len(t)) < 50))
    table.index = np.zeros(len(table))
    with pytest.warns(UserWarning, match="Left out 50"):
        result = bd.cross_validate([boosted(formula), boosted("presence ~ noise1")], table, folds=2)
    rows = pd.DataFrame(result.attrs["by_fold"]).groupby("model")["rows"].sum()
    assert list(rows) == [750, 750] and result.attrs["left_out"] == 50


def test_categories_and_groups_confined_to_one_fold_are_scored(surveys, formula, quick):
    table = surveys[0].assign(soil=lambda t: t["soil"].mask(t["region"] == 2, "peat"))
    model = bd.BART(formula + " + (1|region)", trees=20)
    with pytest.warns(UserWarning, match=f"{(table['region'] == 2).sum()} held-out rows"):
        result = bd.cross_validate(model, table, column="region", folds=3, cores=1, **quick)
    assert sum(result.attrs["by_fold"]["rows"]) == len(table)
    assert result.notna().all(axis=None)


def test_a_fold_of_one_class_is_announced(surveys, formula):
    table = surveys[0]
    folds = np.where((table["presence"] == 0) & (table["x"] > 14), 2, np.arange(len(table)) % 2)
    with pytest.warns(UserWarning, match="1 of 3 folds hold only one class"):
        result = bd.cross_validate(boosted(formula), table, folds=folds, cores=1)
    assert result["auc"].item() == pytest.approx(np.mean(result.attrs["by_fold"]["auc"][:2]))


def test_a_continuous_response_is_ranked_by_rmse(growth, quick):
    models = [bd.BART("size ~ warmth", trees=20), bd.BRT("size ~ warmth", trees=5)]
    result = bd.cross_validate(models, growth, folds=2, cores=1, **quick)
    assert result.loc["BART", "behind_best"] == 0 < result.loc["BRT", "behind_best"]
    assert result.loc["BART", "coverage"] == pytest.approx(0.9, abs=0.03)
    assert np.isnan(result.loc["BRT", "coverage"])


def test_folds_of_one_row_give_the_rmse_and_not_the_absolute_error(growth):
    result = bd.cross_validate(bd.BRT("size ~ warmth", trees=2), growth[:30], "random", 30, cores=1)
    errors = pd.DataFrame(result.attrs["held_out"]).eval("observed - predicted")
    assert result["rmse"].item() == pytest.approx(np.sqrt(np.mean(errors**2)))


def test_a_class_confined_to_one_fold_gets_probability_zero(growth, quick):
    table = growth.assign(zone=pd.cut(growth["warmth"], 4, labels=list("abcd")).astype(str))
    folds = np.where(table["zone"] == "a", 0, np.arange(len(table)) % 2)
    result = bd.cross_validate(bd.CART("zone ~ warmth"), table, folds=folds, cores=1, **quick)
    expected = (table["zone"][folds == 0] != "a").mean()
    assert result.attrs["by_fold"]["accuracy"] == pytest.approx([expected, 1], abs=0.02)


def test_bad_requests_are_refused(idata, surveys, formula):
    table, model = surveys[0], boosted(formula)
    with pytest.raises(TypeError, match="specifications"):
        bd.cross_validate(idata, table)
    with pytest.raises(ValueError, match="differ in their response"):
        bd.cross_validate([model, boosted("truth ~ bio1")], table)
    with pytest.raises(ValueError, match="in its order"):
        bd.cross_validate(model, table, folds=table["region"][::-1])
    with pytest.raises(ValueError, match="BRT without fold 0: The training folds have only 1"):
        bd.cross_validate(model, table, folds=table["presence"], cores=1)


def test_a_cluster_gives_the_local_result(surveys, formula, quick):
    distributed = pytest.importorskip("distributed")
    model = bd.BART(formula, trees=20)
    local = bd.cross_validate(model, surveys[0], folds=2, cores=1, **quick)
    with (
        distributed.Client(n_workers=1, threads_per_worker=1, dashboard_address=None),
        distributed.get_task_stream() as stream,
    ):
        remote = bd.cross_validate(model, surveys[0], folds=2, **quick)
    assert len(stream.data) >= 2
    pd.testing.assert_frame_equal(remote, local)


def test_folds_may_be_any_array_of_labels(growth):
    table, model = growth[:90], bd.CART("size ~ warmth", xval=0, prune="none")
    labels = pd.Series(list("abc") * 30)
    results = [
        bd.cross_validate(model, table, folds=folds, draws=2, chains=1)["rmse"].item()
        for folds in (list(labels), labels.array, labels.astype("category").array, pd.Index(labels))
    ]
    assert len(set(results)) == 1
    with pytest.raises(TypeError, match="as folds="):
        bd.cross_validate(model, table, labels)


def test_counts_are_ranked_by_the_log_score_which_rmse_cannot_replace(quick):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"birds": rng.negative_binomial(1, 0.1, 200)})
    models = {name: bd.GLM("birds ~ 1", family=name) for name in ("poisson", "negative_binomial")}
    folds = (table["birds"].rank(method="first") > 150) ^ (np.arange(200) % 2 == 0)
    result = bd.cross_validate(models, table, folds=folds, **quick)
    assert result.attrs["ranked_by"] == result.columns[0] == "log_score"
    assert result.loc["poisson", "behind_best"] == pytest.approx(np.ptp(result["log_score"]))
    assert result.loc["poisson", "behind_best"] > 2
    by_fold = pd.DataFrame(result.attrs["by_fold"]).query("model == 'poisson'")
    assert result.loc["poisson", "log_score_se"] == pytest.approx(by_fold["log_score"].sem())
    means = table["birds"].groupby(folds).mean().to_numpy()
    np.testing.assert_allclose(by_fold["bias"], means[::-1] - means, atol=0.15)
    # A probability and a density are in different units.
    mixed = bd.cross_validate([models["poisson"], bd.Linear("birds ~ 1")], table, folds=2, **quick)
    assert mixed.attrs["ranked_by"] == "rmse"


def test_a_wide_table_is_validated_and_scored_species_by_species(surveys):
    wide = surveys[0].rename(columns={"presence": "oak"}).assign(never=0)
    wide["fir"] = 1 * (wide["bio12"] > wide["bio12"].median())
    model, folds = boosted("oak ~ bio1"), np.arange(len(wide)) % 2
    alone = wide.assign(oak=wide["fir"])
    with pytest.warns(UserWarning, match="Left out 'never'"):
        result = bd.cross_validate(model, wide, folds=folds, species=["oak", "fir", "never"])
    expected = bd.cross_validate(model, alone, folds=folds)
    pd.testing.assert_frame_equal(result.loc["fir"], expected)
    fits = model.fit(wide, species=["oak", "fir"], progressbar=False)
    expected = bd.evaluate(bd.level_fits(fits)["fir"], alone[:150])
    pd.testing.assert_frame_equal(bd.evaluate(fits, wide[:150]).loc["fir"], expected)
