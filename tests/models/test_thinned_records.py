"""Records that were thinned, or that come in clusters, against a known intensity."""

import io
import json
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from scipy.ndimage import gaussian_filter

import bayesdm as bd
from bayesdm.posterior.fit import Fit
from bayesdm.validate.refitting import rows_to_refit

UTM = "EPSG:32610"
QUICK = {"chains": 2, "tune": 50, "draws": 200}
MODEL = bd.GLM("presence ~ heat")


def smooth(seed):
    values = gaussian_filter(np.random.default_rng(seed).normal(size=(50, 60)), 4)
    return (values - values.mean()) / values.std()


HEAT, ROAD = smooth(0), smooth(1)
LAYERS = bd.open_layers(
    xr.Dataset(
        {"heat": (("y", "x"), HEAT), "road": (("y", "x"), ROAD)},
        {"x": 501_000 + 2000.0 * np.arange(60), "y": 5_499_000 - 2000.0 * np.arange(50)},
    ),
    crs=UTM,
)


def records(n, log_intensity=HEAT, seed=0):
    rng, rate = np.random.default_rng(seed), np.exp(log_intensity).ravel()
    rows, columns = np.divmod(rng.choice(rate.size, n, p=rate / rate.sum()), 60)
    x, y = LAYERS["x"].values[columns], LAYERS["y"].values[rows]
    x, y = np.array([x, y]) + rng.uniform(-1000, 1000, (2, n))
    return pd.DataFrame({"x": x, "y": y, "crs": UTM})


def slope(table, model=MODEL):
    return float(model.refit(table, 0, **QUICK)["posterior"]["beta"].mean())


@pytest.fixture(scope="module")
def dense():
    return bd.training_table(records(3000), LAYERS)


@pytest.fixture(scope="module")
def fit(dense):
    return MODEL.refit(dense, 0, **QUICK)


def test_a_regression_is_the_cloglog_of_whether_a_cell_has_records(dense, fit):
    family = sm.families.Binomial(sm.families.links.CLogLog())
    area = np.log(dense["quadrature_area"])
    exact = sm.GLM(dense["presence"], sm.add_constant(dense["heat"]), family, offset=area).fit()
    slopes = fit["posterior"]["beta"]
    assert slopes.mean() == pytest.approx(exact.params["heat"], abs=0.25 * exact.bse["heat"])
    assert slopes.std() == pytest.approx(exact.bse["heat"], rel=0.2)
    assert slopes.mean() == pytest.approx(1, abs=0.1)
    assert Fit(fit).link.average == pytest.approx(3000 / 12_000, rel=0.1)


def test_the_meaning_survives_a_file_a_choice_of_columns_and_a_refit(dense, fit):
    chosen = dense[["presence", "x", "y", "quadrature_area", "heat"]]
    for table in pd.read_csv(io.StringIO(dense.to_csv())), chosen, rows_to_refit(Fit(fit)):
        assert MODEL.prepare(table).design.family == Fit(fit).family
    assert Fit(fit).family.one_per_cell


def test_the_graph_has_the_same_likelihood(dense):
    import pymc as pm

    model = MODEL.build(dense)
    response = model["response"]
    eta = response.owner.op.dist_params(response.owner)[0]
    outputs = model.replace_rvs_by_values([eta, pm.logp(response, dense["presence"].to_numpy())])
    evaluate = model.compile_fn(outputs, inputs=model.value_vars, mode="FAST_COMPILE")
    eta, density = evaluate(model.initial_point())
    chance = 1 - np.exp(-dense["quadrature_area"] * np.exp(eta))
    np.testing.assert_allclose(density, np.log(np.where(dense["presence"], chance, 1 - chance)))


def test_bart_and_maxent_recover_the_slope_of_dense_records(dense):
    new = pd.DataFrame({"heat": np.linspace(-1.5, 1.5, 13)})
    maxent = bd.MaxEnt("presence ~ heat").fit(dense)
    bart = bd.BART("presence ~ heat", trees=30).refit(dense, 0, chains=2, draws=30, tune=20, thin=3)
    again = bd.MaxEnt("presence ~ heat").fit(rows_to_refit(Fit(maxent)))
    for each in maxent, again, bart:
        eta = bd.predict(each, new, scale="link")["mean"]
        assert np.polyfit(new["heat"], eta, 1)[0] == pytest.approx(1, abs=0.12)


def test_a_shared_background_gives_each_species_its_own_fit(dense):
    both = pd.concat([records(3000).assign(kind="a"), records(500, ROAD).assign(kind="b")])
    table = bd.training_table(both, LAYERS, by="kind")
    assert slope(table[table["kind"] != "b"]) == pytest.approx(slope(dense), abs=0.01)


def test_bias_and_a_survey_go_with_dense_records():
    rng = np.random.default_rng(0)
    sites = records(300, 0 * HEAT, seed=1)
    heat = LAYERS["heat"].sel(sites[["x", "y"]].to_xarray(), method="nearest").values
    survey = sites.assign(presence=rng.poisson(np.exp(heat - 1)) > 0)
    table = bd.training_table(records(3000, HEAT - ROAD), LAYERS, survey=survey)
    posterior = bd.GLM("presence ~ heat + bias(road)").refit(table, 0, **QUICK)["posterior"]
    assert posterior["beta"].mean() == pytest.approx(1, abs=0.12)
    assert posterior["bias_road"].mean() == pytest.approx(-1, abs=0.15)
    assert posterior["intercept"].mean() == pytest.approx(-1, abs=0.25)


def test_a_target_group_measures_effort_where_it_has_many_records_in_a_cell():
    own = records(1500, 2 * HEAT).assign(species="Aus bus")
    group = pd.concat([own, records(30_000, HEAT, seed=1).assign(species="Aus cus")])
    table = bd.training_table(group, LAYERS, species="Aus bus", background={"target_group": True})
    assert slope(table) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("thinning", [{"distance_km": 4}, {"distance_km": 0.5}, {}])
@pytest.mark.parametrize("one_per_cell", [None, False])
def test_earlier_thinning_does_not_flatten_the_niche(thinning, one_per_cell):
    thinned = bd.thin_records(records(2000), layers=LAYERS, **thinning)
    table = bd.training_table(thinned, LAYERS, one_per_cell=one_per_cell)
    assert slope(table) == pytest.approx(1, abs=0.15)


def test_thinning_that_no_model_can_allow_for_is_refused(dense):
    coarse = bd.thin_records(records(100), layers=LAYERS.coarsen(x=5, y=5).mean())
    with pytest.raises(ValueError, match="larger cells"):
        bd.training_table(coarse, LAYERS)
    spaced = bd.thin_records(records(100).assign(kind="a"), distance_km=5)
    with pytest.raises(ValueError, match="drawn for them alone"):
        bd.training_table(spaced, LAYERS, by="kind")
    with pytest.raises(ValueError, match="Only some records"):
        MODEL.prepare(pd.concat([dense, bd.training_table(records(9), LAYERS, one_per_cell=False)]))


def test_a_background_that_avoids_the_records_is_for_classifiers_alone():
    table = bd.training_table(records(100), LAYERS, background={"exclude_km": 3})
    table = pd.read_csv(io.StringIO(table.to_csv(index=False)))
    for model in MODEL, bd.MaxEnt("presence ~ heat"):
        with pytest.raises(ValueError, match="Leave out exclude_km"):
            model.fit(table)
    assert len(bd.Logistic("presence ~ heat").prepare(table).y) == len(table)


def test_a_buffer_must_span_the_gaps_between_the_records():
    few = records(60)
    narrow = bd.training_table(few, LAYERS, background={"buffer_km": 4})
    with pytest.raises(ValueError, match="Raise buffer_km to at least") as refusal:
        MODEL.prepare(pd.read_csv(io.StringIO(narrow.to_csv(index=False))))
    needed = float(re.search(r"at least (\d+)", str(refusal.value))[1])
    wide = bd.training_table(few, LAYERS, background={"buffer_km": needed})
    assert slope(wide) == pytest.approx(slope(bd.training_table(few, LAYERS)), abs=0.2)


@pytest.mark.parametrize("points", [None, 400])
def test_dense_records_are_scored_on_the_chance_that_a_cell_has_any(points):
    table = bd.training_table(records(3000), LAYERS, background={"n": points})
    y, expected = table["presence"], 3000 * np.exp(table["heat"]) / np.exp(HEAT).sum()
    odds = np.expm1(expected) * (3000 - y.sum()) / (y == 0).sum()
    true_loss = np.mean(np.log1p(odds) - y * np.log(odds))
    scores = bd.evaluate(MODEL.refit(table, 0, **QUICK))["estimate"]
    assert scores["log_loss"] == pytest.approx(true_loss, abs=0.003)


def test_four_copies_of_each_record_are_worth_one():
    def design_effect(table):
        return MODEL.prepare(table).design.family.design_effect

    once, copied = (
        [
            bd.training_table(
                pd.concat([records(200, seed=seed)] * copies), LAYERS, one_per_cell=False
            )
            for seed in range(5)
        ]
        for copies in (1, 4)
    )
    assert list(map(design_effect, once)) == [1] * 5
    assert np.mean(list(map(design_effect, copied))) == pytest.approx(4, rel=0.2)
    sds = [MODEL.refit(t[0], 0, **QUICK)["posterior"]["beta"].std() for t in (once, copied)]
    assert sds[1] == pytest.approx(sds[0], rel=0.25)


def test_a_balanced_fit_of_an_earlier_version_predicts_but_is_not_refitted(dense):
    old = bd.BART("presence ~ heat", trees=5, family="bernoulli").refit(dense, 0, draws=5, tune=5)
    expected = bd.predict(old, dense[:5])["mean"]
    settings = json.loads(old.attrs["specification"]) | {"balance": True}
    old.attrs |= {"specification": json.dumps(settings), "draw_kind": "balanced"}
    np.testing.assert_array_equal(bd.predict(old, dense[:5])["mean"], expected)
    with pytest.raises(ValueError, match="Leave out balance"):
        bd.Specification.from_dict(settings)
    assert bd.Specification.from_dict(settings | {"balance": False}).trees == 5


def test_the_default_background_grows_with_the_records():
    assert [bd.Background().size(n) for n in (100, 4000)] == [10_000, 20_000]


def test_dense_biased_records_favour_the_model_that_is_true():
    table = bd.training_table(records(4000, HEAT - ROAD), LAYERS)
    true, other = bd.GLM("presence ~ heat + bias(road)"), bd.Logistic("presence ~ heat + road")
    ensemble = bd.Ensemble({"true": true, "other": other}, method="random", folds=3)
    assert bd.ensemble_weights(ensemble.fit(table, random_seed=0, **QUICK))["true"] > 0.85
    even = bd.training_table(records(4000), LAYERS)
    auc = bd.evaluate(true.refit(table, 0, **QUICK)).loc["auc", "estimate"]
    heats = (even.loc[even["presence"] == y, "heat"].to_numpy() for y in (1, 0))
    assert auc == pytest.approx(np.greater.outer(*heats).mean(), abs=0.03)


def test_a_classifier_sees_the_same_rows_for_a_species_alone_and_among_others(dense):
    both = pd.concat([records(3000).assign(kind="a"), records(500, ROAD, 1).assign(kind="b")])
    model = bd.Logistic("presence ~ heat")
    fits = model.fit(bd.training_table(both, LAYERS, by="kind"), by="kind", random_seed=0, **QUICK)
    among = float(bd.level_fits(fits)["a"]["posterior"]["beta"].mean())
    assert among == pytest.approx(slope(dense, model), abs=0.03)
