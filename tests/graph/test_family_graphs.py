from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from simulated import PARAMETERS, simulate

import bayesdm as bd
from bayesdm.families import family_named
from bayesdm.graph import distributions
from bayesdm.graph.response import family_log_density


@pytest.mark.parametrize("name", [*PARAMETERS, "percent_cover"])
def test_a_graph_has_the_familys_density_and_draws(name):
    family, rng = family_named(name), np.random.default_rng(0)
    family = replace(family, classes=(0, 1, 2, 5, 9)) if name == "ordinal" else family
    values = PARAMETERS.get(name, PARAMETERS["ordered_beta"])
    parameters, eta = family.packed(values), rng.uniform(-1, 2, 2000)
    y = family.simulate(family.mean(eta), parameters, None, rng).astype(float)
    tensors = {key: pt.as_tensor(np.array(value)) for key, value in values.items()}
    given = tensors if len(tensors) > 1 else next(iter(tensors.values()))
    density = family_log_density(family, pt.as_tensor(eta[:30]), y[:30], given)
    expected = family.log_density(eta, y, parameters)[:30]
    np.testing.assert_allclose(density.eval(mode="FAST_COMPILE"), expected, atol=1e-5)
    draws = distributions.draws(*family.in_pymc(pt.as_tensor(family.mean(eta)), given, None), 2000)
    assert stats.ks_2samp(pm.draw(draws, random_seed=0, mode="FAST_COMPILE"), y).statistic < 0.05


@pytest.mark.filterwarnings("ignore")
def test_a_built_ordinal_model_keeps_its_kernel_and_predicts_new_rows():
    table, _ = simulate("ordinal", 200, 2, 2, seed=2)
    model = bd.BART("y ~ x0 + x1", family="ordinal", trees=10)
    with model.build(table):
        trace = pm.sample(60, tune=60, chains=1, quiet=True, random_seed=0)
    with model.build(table.drop(columns="y")):
        new = pm.sample_posterior_predictive(trace, progressbar=False, random_seed=0)
    chances = bd.predict(model.from_trace(trace, table), table, scale="class")["mean"].mean("obs")
    y = new["posterior_predictive"]["response"].to_numpy().astype(int).ravel()
    np.testing.assert_allclose(np.bincount(y) / len(y), chances, atol=0.015)
    np.testing.assert_allclose(np.bincount(table["y"].astype(int)) / 200, chances, atol=0.04)
