"""Observation models as PyMC graphs, against our own samplers and likelihoods."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy.special import expit

import bayesdm as bd

SAMPLE = ("chain", "draw")


@pytest.fixture(scope="module")
def visits():
    rng = np.random.default_rng(0)
    sites = pd.DataFrame({"plot": np.arange(120) // 2, "year": np.arange(120) % 2})
    sites["rain"] = rng.normal(size=120)
    table = sites.assign(there=rng.binomial(1, expit(sites["rain"]))).loc[sites.index.repeat(3)]
    table = table.assign(wind=rng.normal(size=360)).reset_index(drop=True)
    return table.assign(seen=table["there"] * rng.binomial(1, expit(-table["wind"] - 0.5)))


def test_nuts_on_the_graph_agrees_with_our_sampler(visits):
    parts = bd.Logistic("seen ~ rain"), bd.Logistic("seen ~ wind")
    model = bd.Occupancy(*parts, site=["plot", "year"])
    with model.build(visits):
        trace = pm.sample(2000, tune=300, chains=1, random_seed=0, quiet=True)
    nuts, ours = (
        model.from_trace(trace, visits),
        model.refit(visits, 0, chains=1, draws=2000, thin=2),
    )
    for name in ("intercept", "beta", "detection_intercept", "detection_beta"):
        one, other = nuts["posterior"][name], ours["posterior"][name]
        assert abs(one.mean() - other.mean()) < 0.15 * one.std()
        assert one.std() / other.std() == pytest.approx(1, abs=0.12)
    assert bd.conditional_occupancy(nuts).sizes == {"plot:year": 120}


SITE, WINDY, WET = ["plot", "year"], bd.GLM("kg ~ wind + (1|year)"), bd.GLM("kg ~ rain")
CLUMPED, FLAT = WET.replace(family="negative_binomial"), bd.GLM("kg ~ 1")
GROUPS = {"distance": "r", "truncation": 100, "key": "hazard_rate", "group_size": "size"}
LINES = {"survey": "line", "length": "km", "length_unit": "km"}
MODELS = {
    "hurdle of amounts": bd.Hurdle(WINDY, WET.replace(family="gamma")),
    "hurdle of counts": bd.Hurdle(WINDY, CLUMPED),
    "repeated counts": bd.NMixture(CLUMPED, FLAT, SITE),
    "groups about points": bd.DistanceSampling(WET, FLAT, SITE, **GROUPS),
    "bands along lines": bd.DistanceSampling(WET, FLAT, SITE, (0, 40, 100), distance="r", **LINES),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_a_graph_has_the_likelihood_of_its_fit(visits, model):
    row = visits.index
    table = visits.assign(kg=visits["seen"] * (1 + row % 5), r=row % 97, size=1 + row % 4, km=2)
    graph, rng = model.build(table), np.random.default_rng(0)
    point = {k: v + rng.normal(0, 0.3, v.shape) for k, v in graph.initial_point().items()}
    values = graph.replace_rvs_by_values(graph.free_RVs)
    outputs = [*values, graph.logp(graph.observed_RVs, sum=False)[0]]
    *draws, expected = graph.compile_fn(outputs, inputs=graph.value_vars, mode="FAST_COMPILE")(
        point
    )
    posterior = {
        rv.name: ((*SAMPLE, f"{rv.name}_dim")[: draw.ndim + 2], draw[None, None])
        for rv, draw in zip(graph.free_RVs, draws, strict=True)
    }
    trace = xr.DataTree.from_dict({"posterior": xr.Dataset(posterior, {"chain": [0], "draw": [0]})})
    found = bd.log_likelihood(model.from_trace(trace, table))["log_likelihood"]["response"]
    np.testing.assert_allclose(found[0, 0], expected, rtol=1e-4)


def test_trees_in_the_graph_find_what_our_sampler_finds(visits):
    parts = bd.BART("seen ~ rain", trees=5), bd.Logistic("seen ~ wind")
    model = bd.Occupancy(*parts, site=["plot", "year"])
    with model.build(visits):
        trace = pm.sample(150, tune=100, chains=1, random_seed=0, quiet=True)
    new = pd.DataFrame({"rain": [-1.0, 1.0]})
    fits = model.from_trace(trace, visits), model.refit(visits, 0, chains=1)
    np.testing.assert_allclose(*(bd.predict(fit, new)["mean"] for fit in fits), atol=0.07)
