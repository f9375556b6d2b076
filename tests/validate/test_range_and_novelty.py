import numpy as np
import pytest
import xarray as xr

import bayesdm as bd
from bayesdm.support.labels import layer_levels, with_levels

NUMBERS = ["bio1", "bio4", "bio12", "bio17"]


def test_the_range_is_the_thresholded_mean_and_its_probability_the_share_of_draws(idata, layers):
    result, draws = bd.range_map(idata, layers), bd.predict_draws(idata, layers)
    threshold, land = result.attrs["threshold"], layers["bio1"].notnull()
    assert threshold == bd.evaluate(idata).loc["threshold", "estimate"]
    samples = ("chain", "draw")
    np.testing.assert_array_equal(
        result["in_range"], (draws.mean(samples) >= threshold).where(land)
    )
    own = bd.range_change(idata, layers, layers)["threshold_draws"].values.reshape(2, -1)
    np.testing.assert_allclose(
        result["probability"],
        (draws >= xr.DataArray(own, dims=samples)).mean(samples).where(land),
        atol=1e-6,
    )
    lazy = bd.range_map(idata, layers.chunk(y=25))
    assert lazy["probability"].chunks
    xr.testing.assert_equal(lazy.compute(), result)


def test_the_tenth_percentile_keeps_nine_presences_in_ten(idata, surveys):
    presences = surveys[0].query("presence == 1")
    inside = bd.range_map(idata, presences, "p10")["in_range"].mean().item()
    assert 0.9 <= inside <= 0.9 + 1.5 / len(presences)


def test_a_forest_that_memorises_its_presences_still_gets_a_fair_threshold(surveys, formula):
    forest = bd.RandomForest(formula, trees=60).refit(surveys[0], 0)
    inside = bd.range_map(forest, surveys[1].query("presence == 1"), "p10")["in_range"]
    assert inside.mean() == pytest.approx(0.9, abs=0.06)


def similarity(value, reference):
    """Appendix S3 of Elith et al. (2010)."""
    below, low, high = 100 * np.mean(reference < value), reference.min(), reference.max()
    if below == 0:
        return 100 * (value - low) / (high - low)
    if below == 100:
        return 100 * (high - value) / (high - low)
    return 2 * below if below <= 50 else 2 * (100 - below)


def test_mess_follows_the_published_formula(idata, surveys):
    training, new = surveys
    new = new[:150].assign(bio1=lambda t: t["bio1"] + 7, bio12=lambda t: t["bio12"] - 300)
    each = [new[name].map(lambda v, n=name: similarity(v, training[n].values)) for name in NUMBERS]
    result = bd.novelty(idata, new)
    np.testing.assert_allclose(result["mess"], np.min(each, axis=0), atol=1e-3)
    beyond = np.min(each, axis=0) < 0
    assert list(result["most_dissimilar"][beyond]) == list(
        np.take(NUMBERS, np.argmin(each, axis=0))[beyond]
    )
    assert result.attrs["extrapolated_share"] == pytest.approx(beyond.mean()) and beyond.any()
    assert bd.novelty(idata, training)["mess"].min() == 0


def test_an_unseen_category_is_the_most_novel_not_a_gap(idata, layers, surveys):
    changed = layers.assign(soil=with_levels(layers["soil"], {1: "clay", 5: "loam", 14: "peat"}))
    result, is_peat = bd.novelty(idata, changed), (layers["soil"] == 14).to_numpy()
    assert (result["mess"].to_numpy()[is_peat] == -100).all()
    [code] = np.unique(result["most_dissimilar"].to_numpy()[is_peat])
    assert layer_levels(result["most_dissimilar"])[code] == "soil"
    assert result["mess"].isnull().equals(layers["soil"].isnull())
    lazy = bd.novelty(idata, changed.chunk(x=30))
    assert lazy["mess"].chunks
    xr.testing.assert_equal(lazy.compute(), result)
    rows = bd.novelty(idata, surveys[0][:2].assign(soil=["peat", None]))
    np.testing.assert_array_equal(rows["mess"], [-100, np.nan])


def test_both_maps_survive_a_geotiff(idata, layers, tmp_path):
    for name, result in {"in_range": bd.range_map, "mess": bd.novelty}.items():
        maps = result(idata, layers)
        bd.write_raster(maps, tmp_path / f"{name}.tif")
        np.testing.assert_allclose(bd.open_layers(tmp_path / f"{name}.tif")[name], maps[name])


def test_a_forest_with_columns_left_out_of_the_dot_gets_a_threshold(surveys):
    table = surveys[0][["presence", *NUMBERS]][:150]
    models = [f"presence ~ {terms}" for terms in (". - bio4", "bio1 + bio12 + bio17")]
    dotted, listed = (bd.evaluate(bd.RandomForest(m, trees=5).refit(table, 0)) for m in models)
    assert dotted.loc["threshold", "estimate"] == listed.loc["threshold", "estimate"]
    assert "cross-validated" in dotted.attrs["threshold_rule"]


@pytest.mark.parametrize("common", [0, 1])
def test_a_value_that_most_rows_share_is_not_at_the_edge(surveys, common):
    table = surveys[0][:100].assign(burnt=np.repeat([common, 1 - common], [80, 20]))
    idata = bd.RandomForest("presence ~ burnt", trees=1).refit(table, 0)
    mess = bd.novelty(idata, table)["mess"]
    np.testing.assert_allclose(mess, np.repeat([100, 40], [80, 20]), atol=2.1)
