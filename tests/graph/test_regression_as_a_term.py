"""`GLM.term` in a model of the user's own."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesdm as bd

pytestmark = pytest.mark.usefixtures("uncompiled")
ROWS = 80
QUIET = {"cores": 1, "chains": 1, "quiet": True, "compute_convergence_checks": False}
SHORT = QUIET | {"draws": 10, "tune": 10, "random_seed": 1}
_rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"a": _rng.normal(5, 2, ROWS), "b": _rng.normal(size=ROWS)})
TABLE["site"], TABLE["hours"] = np.arange(ROWS) % 4, _rng.uniform(1, 5, ROWS)
TABLE["growth"] = 3 + 2 * TABLE["a"] + _rng.normal(size=ROWS)
TABLE["seeds"] = _rng.poisson(np.exp(TABLE["a"] / 5) * TABLE["hours"])


def test_its_posterior_is_the_conjugate_one():
    priors = {"Intercept": bd.Prior(mu=1, sigma=0.5), "a": bd.Prior(mu=2.5, sigma=0.1)}
    spec = bd.Linear("growth ~ a", priors=priors)
    with pm.Model():
        pm.Normal(
            "y", -2 * spec.term("f", TABLE) + TABLE["b"].values, 3, observed=-2 * TABLE["growth"]
        )
        trace = pm.sample(**SHORT | {"draws": 250})
    posterior = spec.from_trace(trace, TABLE, "f").posterior
    draws = np.column_stack([posterior["intercept"][0], posterior["beta"][0]])

    x, y = (
        -2 / 3 * np.column_stack([np.ones(ROWS), TABLE["a"]]),
        (-2 * TABLE["growth"] - TABLE["b"]) / 3,
    )
    precision = np.array([0.5, 0.1]) ** -2.0
    covariance = np.linalg.inv(x.T @ x + np.diag(precision))
    mean, sd = covariance @ (x.T @ y + precision * [1, 2.5]), np.sqrt(covariance.diagonal())
    np.testing.assert_allclose((draws.mean(axis=0) - mean) / sd, 0, atol=0.3)
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=0.2)


def test_new_rows_keep_the_bases_groups_and_offset_that_were_sampled():
    spec = bd.GLM("seeds ~ poly(a, 2) + s(b) + (b|site) + offset(log(hours))", family="poisson")
    with pm.Model():
        pm.Poisson("y", pm.math.exp(spec.term("f", TABLE)), observed=TABLE["seeds"])
        trace = pm.sample(**SHORT)
    values = trace.posterior["f"]
    np.testing.assert_allclose(bd.predict_draws(spec.from_trace(trace, TABLE, "f"), TABLE), values)
    with pm.Model():
        spec.term("f", TABLE[2:4].drop(columns="seeds"))
        new = pm.sample_posterior_predictive(trace, var_names=["f"], progressbar=False)
    np.testing.assert_allclose(new.posterior_predictive["f"], values[..., 2:4])


@pytest.mark.parametrize("spec", [bd.Linear("growth ~ a"), bd.BART("growth ~ a", trees=5)])
def test_a_trace_without_the_term_is_not_filled_in_from_the_prior(spec):
    with pm.Model():
        step = pm.Bernoulli("step", 0.5)
        pm.Normal("y", spec.term("f", TABLE) + step, 1, observed=TABLE["growth"])
        trace = pm.sample(**SHORT, var_names=["step", "f"])
        with pytest.raises(ValueError, match="lacks f_draw"):
            pm.sample_posterior_predictive(trace, progressbar=False)
        with pytest.raises(ValueError, match="lacks f_draw"):
            pm.sample_posterior_predictive(trace.posterior.to_dataset()[["f"]], progressbar=False)
        asked = pm.sample_posterior_predictive(trace, var_names=["y", "f_draw"], progressbar=False)
    assert asked.posterior_predictive["y"].std("draw").mean() > 1.5


def test_errors_along_time_are_not_dropped_unsaid():
    with pm.Model(), pytest.raises(ValueError, match="Leave out ar1"):
        bd.Linear("growth ~ a", ar1="b").term("f", TABLE)
