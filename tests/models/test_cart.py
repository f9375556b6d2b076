from pathlib import Path

import arviz as az
import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayesdm as bd
from bayesdm.graph.cart import CARTStep
from bayesdm.models.sampling import Sampling
from bayesdm.posterior.fit import Fit

FOLDER = Path(__file__).parents[1] / "reference" / "cart"
FISH, MIXED = (pd.read_csv(FOLDER / f"{name}.csv") for name in ("fish", "mixed"))
MODELS = {
    "gaussian": (bd.CART("abundance ~ .", xval="fold"), FISH),
    "bernoulli": (bd.CART("presence ~ . - assemblage", xval="fold"), MIXED),
    "categorical": (bd.CART("assemblage ~ . - presence", xval="fold"), MIXED),
}
FEW = {"draws": 10, "chains": 2}


def two_leaves(y):
    return pd.DataFrame({"x": np.repeat([0, 1], len(y) // 2), "y": y})


def leaf_draws(table, **settings):
    model = bd.CART("y ~ x", xval=0, prune="none", **settings)
    idata = model.refit(table, 0, draws=3000, chains=1)
    return bd.predict_draws(idata, pd.DataFrame({"x": [0, 1]})).values[0], idata


def follows(draws, distribution):
    return stats.kstest(draws, distribution.cdf).statistic < 0.035


@pytest.mark.parametrize("family", MODELS)
def test_every_way_of_sampling_gives_one_result(family):
    model, table = MODELS[family]
    seed = Sampling(random_seed=1).for_data(model.prepare(table)).random_seed
    with model.build(table):
        trace = pm.sample(**FEW, tune=3, cores=1, random_seed=seed, progressbar=False)
    fits = [model.from_trace(trace, table), model.refit(table, seed, **FEW)]
    fits += [model.fit(table, **FEW, cores=n, random_seed=1, progressbar=False) for n in (1, 2)]
    first, *others = (bd.predict_draws(idata, table).values for idata in fits)
    for other in others:
        np.testing.assert_array_equal(first, other)
    assert not np.array_equal(first[0], first[1])
    assert fits[0].attrs["family"] == family
    assert az.summary(fits[2])["sd"].astype(float).max() > 0
    with pytest.raises(ValueError, match="another table"):
        model.from_trace(trace, table.iloc[1:])
    if family != "categorical":
        np.testing.assert_allclose(first, trace.posterior["tree"])


def test_the_step_survives_being_sent_to_a_spawned_worker():
    model, table = MODELS["gaussian"]
    graph = model.build(table)
    step = cloudpickle.loads(cloudpickle.dumps(CARTStep(model=graph)))
    step.setup_chain(np.random.default_rng(1).spawn(1)[0], 0, 1)
    point, _ = step.step(graph.initial_point())
    assert point["sigma"] == model.refit(table, 1, **FEW).posterior["sigma"][0, 0]


def add_variable(graph):
    with graph:
        pm.Normal("extra")
    return graph


def add_potential(graph):
    with graph:
        pm.Potential("extra", graph["tree"].sum())
    return graph


@pytest.mark.parametrize(
    "change",
    [
        add_variable,
        add_potential,
        lambda graph: pm.do(graph, {"sigma": 1.0}),
        lambda graph: pm.observe(graph, {"response": np.zeros(len(FISH))}),
    ],
)
def test_the_step_refuses_a_changed_graph(change):
    graph = change(MODELS["gaussian"][0].build(FISH))
    with pytest.raises(ValueError, match="from its own table alone"):
        pm.sample(**FEW, model=graph, cores=1, progressbar=False)


def test_fixed_class_shares_are_beta():
    y = np.repeat([1, 0, 1, 0], [2, 18, 15, 5])
    draws, idata = leaf_draws(two_leaves(y), structure="fixed")
    assert follows(draws[:, 0], stats.beta(2.5, 18.5))
    assert follows(draws[:, 1], stats.beta(15.5, 5.5))
    assert idata.attrs["draw_kind"] == "posterior"


def test_weighting_a_rare_class_does_not_make_it_certain():
    y = np.repeat([1, 0, 1, 0], [1, 499, 9, 491])
    share = leaf_draws(two_leaves(y), structure="fixed", prevalence=0.5)[0][:, 1]
    unweighted = share / (share + 99 * (1 - share))
    assert follows(unweighted, stats.beta(9.01, 492))


def test_fixed_means_are_student_t():
    y = np.repeat([0, 10], 10) + np.random.default_rng(0).normal(size=20)
    draws, idata = leaf_draws(two_leaves(y), structure="fixed")
    squares = 10 * (y[:10].var() + y[10:].var())
    assert follows(draws[:, 1], stats.t(18, y[10:].mean(), np.sqrt(squares / 18 / 10)))
    assert follows(squares / idata.posterior["sigma"].values[0] ** 2, stats.chi2(18))


def test_bootstrapped_shares_are_those_of_the_bayesian_bootstrap():
    draws, idata = leaf_draws(two_leaves(np.repeat([1, 0, 1, 0], [3, 37, 35, 5])))
    assert follows(draws[:, 0], stats.beta(3, 37))
    assert idata.attrs["draw_kind"] == "bootstrap"


def test_a_saved_and_sliced_fit_keeps_its_trees_and_can_be_refitted(tmp_path):
    model, table = MODELS["categorical"]
    idata = model.refit(table, 0, **FEW)
    bd.save(idata, tmp_path / "fit.nc")
    part = bd.load(tmp_path / "fit.nc").sel(chain=[1], draw=[2, 5])
    expected = bd.predict_draws(idata, table).sel(chain=[1], draw=[2, 5])
    xr.testing.assert_allclose(bd.predict_draws(part, table), expected)
    np.testing.assert_allclose(expected.sum("class"), 1)
    for same in (part, model.replace(formula="assemblage ~ .").refit(Fit(part).table, 0, **FEW)):
        assert repr(bd.cart_tree(same)) == repr(bd.cart_tree(model, table))


def test_a_rare_species_is_told_why_it_has_no_splits():
    rng = np.random.default_rng(0)
    x = rng.random(2000)
    table = pd.DataFrame({"x": x, "y": rng.random(2000) < 0.1 * (x > 0.6)})
    with pytest.warns(UserWarning, match="no splits.*prevalence=0.5"):
        idata = bd.CART("y ~ x").refit(table, 0, **FEW)
    assert "prevalence=0.5" in repr(bd.cart_tree(idata))
    assert bd.change_points(idata).empty
    weighted = bd.CART("y ~ x", prevalence=0.5).refit(table, 0, **FEW)
    assert bd.cart_tree(weighted).nodes.loc[1, "threshold"] == pytest.approx(0.6, abs=0.03)


def test_a_category_that_repeats_a_split_stands_in_for_it():
    """rpart drops this surrogate, and would send the low site with the majority."""
    sites = pd.DataFrame({"elevation": np.arange(60.0)}).eval("y = 5.0 * (elevation > 19)")
    sites["belt"] = np.repeat(["low", "mid", "high"], 20)
    tree = bd.cart_tree(bd.CART("y ~ elevation + belt", method="anova"), sites)
    assert tree.importance["belt"] == pytest.approx(tree.importance["elevation"])
    assert tree.predict(sites[:1].assign(elevation=np.nan))["mean"].item() == 0


def test_an_ordered_category_is_cut_in_order():
    levels = ["low", "mid", "high"]
    table = pd.DataFrame({"x": np.repeat(levels, 30), "y": np.repeat([0.0, 5, 1], 30)})
    model = bd.CART("y ~ x", maxdepth=1, xval=0, prune="none")
    ordered = table.astype({"x": pd.CategoricalDtype(levels, ordered=True)})
    rules = [bd.cart_tree(model.refit(t, 0, **FEW)).nodes["rule"] for t in (table, ordered)]
    assert list(rules[0]) == ["root", "x = high, low", "x = mid"]
    assert list(rules[1]) == ["root", "x <= low", "x >= mid"]


@pytest.mark.parametrize(
    ("formula", "settings", "message"),
    [
        ("assemblage ~ many", {}, "every subset.*Merge levels"),
        ("assemblage ~ canopy", {"prevalence": 0.5}, "two classes"),
        ("presence ~ canopy", {"weights": "presence"}, "above zero"),
        ("presence ~ canopy", {"weights": [1, 2]}, "name of a column"),
        ("presence ~ canopy", {"xval": 0}, "prune='none'"),
        ("presence ~ canopy", {"xval": "one"}, "one fold"),
        ("presence ~ canopy", {"maxdepth": 31}, "at most 30"),
        ("canopy ~ elevation", {"method": "class"}, "method='anova'"),
    ],
)
def test_bad_settings_are_refused(formula, settings, message):
    table = MIXED.assign(many=(MIXED.index % 30).astype(str), one=1).dropna()
    with pytest.raises(ValueError, match=message):
        bd.CART(formula, **settings).fit(table)
