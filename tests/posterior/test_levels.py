"""Each analysis of fits by level is that of each level's own fit, with one more dimension."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesdm as bd

SURVEY = bd.datasets.virtual_survey(240).assign(zone=["wet", "dry"] * 120)
LAYERS = bd.datasets.virtual_landscape((5, 6))


@cache
def fits(model):
    return model.fit(SURVEY, by="zone", chains=2, draws=10, random_seed=0, progressbar=False)


BART = bd.BART("presence ~ bio1 + bio12", trees=5)
CART = bd.CART("bio1 ~ y")
ANALYSES = {
    "partial_dependence": lambda fit: bd.partial_dependence(fit, "bio1", grid=[9, 14]),
    "individual_curves": lambda fit: bd.individual_curves(fit, "bio1", grid=[9, 14], n=3),
    "accumulated_effects": lambda fit: bd.accumulated_effects(fit, "bio1", bins=3),
    "spatial_partial": lambda fit: bd.spatial_partial(fit, LAYERS, "bio1"),
    "limiting_factor": lambda fit: bd.limiting_factor(fit, LAYERS),
    "importance": lambda fit: bd.importance(fit, permutations=1),
    "range_map": lambda fit: bd.range_map(fit, LAYERS),
    "range_change": lambda fit: bd.range_change(fit, LAYERS, LAYERS.assign(bio1=LAYERS.bio1 + 1)),
    "novelty": lambda fit: bd.novelty(fit, LAYERS),
    "variance_partition": bd.variance_partition,
    "diagnose": lambda fit: bd.diagnose(fit, quiet=True),
    "log_likelihood": lambda fit: bd.log_likelihood(fit)["log_likelihood"].to_dataset(),
    "split_regression": bd.split_regression,
}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("name", ANALYSES)
def test_a_level_of_the_result_is_the_result_of_that_level(name):
    idata = fits(CART if name == "split_regression" else BART)
    joined = ANALYSES[name](idata)
    for level, fit in bd.level_fits(idata).items():
        alone = ANALYSES[name](fit)
        part = joined.sel(zone=level).sel(alone.indexes)
        for variable in alone:
            np.testing.assert_array_equal(part[variable], alone[variable])
        if "threshold" in alone.attrs:
            assert part["threshold"] == alone.attrs["threshold"]


def test_default_curves_share_a_grid_and_mark_where_it_leaves_a_level():
    curves = bd.partial_dependence(fits(BART))["bio1"]
    ranges = SURVEY.groupby("zone")["bio1"].agg(["min", "max"]).to_xarray()
    assert curves["mean"].shape == (2, 41) and curves["mean"].notnull().all()
    is_beyond = (curves["bio1"] < ranges["min"]) | (curves["bio1"] > ranges["max"])
    assert is_beyond.any() and (curves["beyond_range"] == is_beyond).all()


def test_a_table_is_divided_among_the_levels():
    idata, new = (
        fits(BART),
        bd.datasets.virtual_survey(90, 1).assign(zone=["dry", "wet", "wet"] * 30),
    )
    scores, ranges = bd.evaluate(idata, new), bd.range_map(idata, new)
    for level, fit in bd.level_fits(idata).items():
        own = new[new["zone"] == level]
        pd.testing.assert_frame_equal(scores.loc[level], bd.evaluate(fit, own))
        expected = bd.range_map(fit, own)["probability"]
        xr.testing.assert_equal(
            ranges["probability"].sel(obs=own.index).variable, expected.variable
        )
    assert scores.attrs["rows"] == {"dry": 30, "wet": 60}


def test_the_rows_that_a_map_averages_over_are_divided_too():
    joined = bd.spatial_partial(fits(BART), LAYERS, "bio1", table=SURVEY)["mean"]
    for level, fit in bd.level_fits(fits(BART)).items():
        alone = bd.spatial_partial(fit, LAYERS, "bio1", table=SURVEY[SURVEY["zone"] == level])
        np.testing.assert_array_equal(joined.sel(zone=level), alone["mean"])


def test_an_ensemble_has_weights_for_each_level():
    members = {"real": BART, "noise": BART.replace(formula="presence ~ noise1")}
    idata = fits(bd.Ensemble(members, folds=2))
    for level, fit in bd.level_fits(idata).items():
        assert bd.ensemble_weights(idata)[level].equals(bd.ensemble_weights(fit))


def test_results_without_dimensions_come_by_level():
    assert list(bd.cart_tree(fits(CART))) == ["dry", "wet"]
    assert list(bd.extract_priors(fits(BART))["wet"]) == ["bio1", "bio12"]
    simulated = bd.level_fits(bd.posterior_predictive(fits(BART)))["wet"]
    assert simulated["posterior_predictive"]["response"].shape == (2, 10, 120)


def test_a_level_that_failed_is_named_with_its_reason():
    barren = SURVEY.assign(presence=SURVEY["presence"].where(SURVEY["zone"] == "wet", 0))
    idata = bd.RandomForest("presence ~ bio1", trees=3).fit(barren, by="zone", progressbar=False)
    with pytest.raises(ValueError, match="no fit where zone is 'dry'.*nothing to learn"):
        bd.predict(idata, barren)
