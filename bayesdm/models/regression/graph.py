"""The PyMC graph of a regression."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from bayesdm.formula.preparation import Training
from bayesdm.graph.blocks import add_block, at_any_rows, is_plain
from bayesdm.graph.response import ROWS, add_parameters, add_response
from bayesdm.graph.variable import AnyLength
from bayesdm.models.graph.inputs import origin_of
from bayesdm.models.graph.whole import build_with_own_step, built_columns, new_model
from bayesdm.models.planned import PlannedSpecification
from bayesdm.models.regression.coefficients import Regression
from bayesdm.models.regression.errors import training_lags
from bayesdm.numeric.blocks import Block
from bayesdm.posterior.autoregression import carried_share, correlate
from bayesdm.posterior.contents import RESPONSE


def build_graph(
    spec: PlannedSpecification, regression: Regression, blocks: list[Block], ar1: str | None
) -> pm.Model:
    """A graph for NUTS alone, unless a term such as a field needs its own step."""
    training = regression.training
    observe = partial(_add_series, time=ar1) if ar1 else add_response
    if not all(map(is_plain, blocks)):
        return build_with_own_step(spec, training, observe=observe)
    typical = regression.to_standardised[0] @ _means(regression) + training.offset
    curvature = spec.plan_in_graph(training).likelihood().derivatives(typical)[1]
    with new_model(len(training.y)) as model:
        variables = _add_coefficients(regression, curvature)
        eta = pt.dot(regression.terms.matrix, variables["beta_standardised"]) + training.offset
        for block in blocks:
            values, own = add_block(block, curvature)
            eta, variables = eta + values, variables | own
        origin = origin_of(spec, training)
        eta = at_any_rows(eta, variables, origin, built_columns(spec, training))
        observe(training, eta, add_parameters(regression.parameter_priors))
    return model


def _means(regression: Regression) -> np.ndarray:
    return np.array([prior.mu for prior in regression.priors])


class _Whitening(Transform):
    """Lets NUTS move where the posterior is nearly round, however collinear the columns are.

    A coefficient with a half prior moves on the log scale instead.
    """

    name, ndim_supp = "white", 1

    def __init__(self, regression: Regression, curvature: np.ndarray) -> None:
        matrix, sd = regression.matrix, np.array([prior.sigma for prior in regression.priors])
        self.is_half = np.array([prior.is_half for prior in regression.priors])
        precision = matrix.T @ (curvature[:, None] * matrix) + np.diag(sd**-2.0)
        self.unit = np.where(self.is_half, precision.diagonal() ** -0.5, 1)
        is_real = np.outer(~self.is_half, ~self.is_half)
        self.root = np.linalg.cholesky(np.where(is_real, precision, np.eye(len(sd)))).T
        self.mean, self.to_standardised = _means(regression), regression.to_standardised

    def forward(self, value: Any, *inputs: Any) -> Any:
        unknowns = pt.dot(np.linalg.inv(self.to_standardised), value)
        unbounded = pt.where(self.is_half, pt.log(abs(unknowns) / self.unit), unknowns - self.mean)
        return pt.dot(self.root, unbounded)

    def backward(self, value: Any, *inputs: Any) -> Any:
        unbounded = pt.dot(np.linalg.inv(self.root), value)
        positive = self.unit * pt.exp(unbounded * self.is_half)
        unknowns = pt.where(self.is_half, positive, self.mean + unbounded)
        return AnyLength()(pt.dot(self.to_standardised, unknowns))

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        linear = np.linalg.slogdet(self.to_standardised)[1] - np.log(self.root.diagonal()).sum()
        return pt.dot(value, 1.0 * self.is_half) + linear + np.log(self.unit).sum()


def _add_coefficients(regression: Regression, curvature: np.ndarray) -> dict[str, Any]:
    """Add `beta_standardised`, `intercept` and `beta`, and return them by name."""
    model, names = pm.modelcontext(None), regression.terms.names
    model.add_coord("coefficient", names)
    standardised = _add_standardised(regression, _Whitening(regression, curvature))
    original = pt.dot(regression.terms.to_original, standardised)
    variables = [standardised, pm.Deterministic("intercept", original[0])]
    if len(names) > 1:
        model.add_coord("term", names[1:])
        variables.append(pm.Deterministic("beta", AnyLength()(original[1:]), dims="term"))
    return {variable.name: variable for variable in variables}


def _add_standardised(regression: Regression, whitening: _Whitening) -> Any:
    """Each unknown has its own prior in its own units, and the variable is a linear map of them."""
    priors, to_standardised = regression.priors, regression.to_standardised
    is_half = whitening.is_half
    mu, sigma, nu = np.array([(p.mu, p.sigma, p.finite_degrees) for p in priors]).T
    options = {"dims": "coefficient", "default_transform": whitening}
    if all(prior.distribution == "normal" and prior.units == "standardised" for prior in priors):
        mu, sigma = AnyLength()(mu), AnyLength()(sigma)
        return pm.Normal("beta_standardised", mu, sigma, shape=mu.shape, **options)

    def simulate(mu: Any, size: Any) -> Any:
        unknowns = pm.StudentT.dist(nu, mu=mu, sigma=sigma)
        return AnyLength()(pt.dot(to_standardised, pt.where(is_half, abs(unknowns), unknowns)))

    def log_density(value: Any, mu: Any) -> Any:
        unknowns = pt.dot(np.linalg.inv(to_standardised), value)
        # A Student-t density loses its digits as nu grows.
        normal = pm.logp(pm.Normal.dist(mu, sigma), unknowns)
        heavy = pm.logp(pm.StudentT.dist(nu, mu=mu, sigma=sigma), unknowns)
        each = pt.where(np.isfinite([prior.degrees for prior in priors]), heavy, normal)
        each += pt.where(is_half, pt.where(unknowns < 0, -np.inf, np.log(2)), 0)
        return each.sum() - np.linalg.slogdet(to_standardised)[1]

    def start(rv: Any, size: Any, mu: Any) -> Any:
        return whitening.backward(pt.zeros(len(priors)))

    functions = {"dist": simulate, "logp": log_density, "support_point": start}
    return pm.CustomDist("beta_standardised", mu, signature="(n)->(n)", **functions, **options)


def _add_series(training: Training, eta: Any, parameters: dict[str, Any], time: str) -> None:
    """Add `rho`, and a response whose density is that of each value given the one before it."""
    lags, observed = training_lags(training, time), {"observed": training.y, "dims": ROWS}
    sigma, rho = parameters["sigma"], pm.Uniform("rho", -1, 1)
    pm.Deterministic("sigma_innovation", sigma * pt.sqrt(1 - rho**2))

    def log_density(value: Any, eta: Any, sigma: Any, rho: Any) -> Any:
        carried = carried_share(rho, lags.gap)
        mean = eta + carried * (value - eta)[lags.previous]
        return pm.logp(pm.Normal.dist(mean, sigma * pt.sqrt(1 - carried**2)), value)

    def simulate(eta: Any, sigma: Any, rho: Any, size: Any) -> Any:
        errors = pm.Normal.dist(0, sigma, size=len(lags.gap))
        return eta + correlate(errors[:, None], lags, rho)[:, 0]

    pm.CustomDist(RESPONSE, eta, sigma, rho, logp=log_density, dist=simulate, **observed)
