"""`build` states the density that `fit` samples, in every family."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import bayesdm as bd
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.options import Options

pytestmark = pytest.mark.usefixtures("uncompiled")
ROWS = 80
QUIET = {"cores": 1, "quiet": True, "random_seed": 1, "compute_convergence_checks": False}
_rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"a": _rng.normal(5, 1, ROWS), "road": _rng.random(ROWS), "sown": 9})
TABLE["site"], TABLE["often"] = np.arange(ROWS) % 4, _rng.integers(0, 4, ROWS)
TABLE["count"] = _rng.poisson(np.exp(TABLE["a"] / 5)).clip(0, 9)
TABLE["seen"], TABLE["mass"] = 1 * (TABLE["count"] > 2), _rng.gamma(3, TABLE["a"])
TABLE["quadrature_area"] = np.where(TABLE["seen"], 0, 2.0)

SETTINGS = [
    ("mass ~ a + (a|site)", {"weights": "often"}),
    ("mass ~ a + s(road)", {"family": "gamma"}),
    ("seen ~ a", {"link": "cloglog"}),
    ("count ~ a + (1|site)", {"trials": "sown", "link": "probit"}),
    ("count ~ a + offset(log(sown))", {"family": "poisson"}),
    ("count ~ a", {"family": "negative_binomial", "weights": "often"}),
    ("seen ~ a + bias(road)", {"family": "point_process"}),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("model", [bd.BART, bd.GLM])
@pytest.mark.parametrize(("formula", "settings"), SETTINGS)
def test_the_graph_has_the_likelihood_of_the_fit(model, formula, settings):
    spec = model(formula, **settings, **({"trees": 5} if model is bd.BART else {}))
    with spec.build(TABLE) as graph:
        own = [rv for rv in graph.free_RVs if rv.name not in ("model_draw", "splits_per_tree")]
        nuts = {"nuts": {"max_treedepth": 2, "early_max_treedepth": 2}} if own else {}
        trace = pm.sample(3, tune=3, chains=1, **nuts, **QUIET)
        density = pm.compute_log_likelihood(trace, progressbar=False, extend_inferencedata=False)
        prior = pm.sample_prior_predictive(2, var_names=["model_draw"])
    assert ("model_backfit" in trace.sample_stats) == (model is bd.BART)
    assert prior.prior.sizes["draw"] == 2
    fit = Fit(spec.from_trace(trace, TABLE), Options(include_bias=True))
    eta, likelihood = fit.linear_predictor(fit.rows), spec.plan(spec.prepare(TABLE)).likelihood()
    parameters = [None] * 3 if fit.family_parameters is None else fit.family_parameters
    expected = list(map(likelihood.log_density, eta.T.astype(float), parameters))
    np.testing.assert_allclose(density["response"].sum("obs")[0], expected, rtol=1e-4)


def test_priors_in_any_units_and_the_moves_of_nuts_keep_the_density():
    half = bd.Prior("half_student_t", sigma=0.5, nu=4, units="original")
    priors = {"a": half, "Intercept": bd.Prior(mu=1, sigma=2, units="original")}
    graph = bd.Logistic("seen ~ a + (1|site)", priors=priors).build(TABLE)
    free = graph.free_RVs
    named = graph.replace_rvs_by_values([*free, graph["intercept"], graph["beta"]])
    values = graph.compile_fn(named, inputs=graph.value_vars)
    log_prior = graph.compile_logp(free)

    def at(vector):
        return dict(zip(graph.initial_point(), [vector[:2], vector[2], vector[3:]], strict=True))

    def original(vector):
        _, tau, groups, intercept, beta = values(at(vector))
        return np.hstack([intercept, beta, tau, groups])

    vector = np.random.default_rng(0).normal(size=7)
    intercept, beta, tau, *groups = here = original(vector)
    jacobian = [(original(vector + step) - here) / 1e-6 for step in 1e-6 * np.eye(7)]
    expected = stats.norm(1, 2).logpdf(intercept) + stats.norm(0, tau).logpdf(groups).sum()
    expected += np.log(4 * stats.t(4, 0, 0.5).pdf(beta) * stats.t(3).pdf(tau))
    assert log_prior(at(vector)) == pytest.approx(expected + np.linalg.slogdet(jacobian)[1], 1e-4)
