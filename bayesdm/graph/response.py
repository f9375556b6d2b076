"""The observed variable of a built model, in any family."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesdm.families.family import Family
from bayesdm.families.ordinal import Cumulative
from bayesdm.families.point_process import PointProcess
from bayesdm.families.priors import Increasing, NoisePrior, ParameterPrior
from bayesdm.families.truncated import TruncatedCount
from bayesdm.formula.preparation import Training
from bayesdm.graph import distributions
from bayesdm.posterior.contents import RESPONSE

ROWS = "obs"
_FAMILY_RESPONSE = "FamilyResponse"
# Those that `recognition` reads back. The others would hide their family from it.
_RECOGNISED = ("Normal", "Bernoulli", "Binomial", "Poisson", "NegativeBinomial", "Gamma")
INVERSE_LINKS = {
    "identity": lambda eta: eta,
    "log": pt.exp,
    "logit": pm.math.invlogit,
    "probit": pm.math.invprobit,
    "cloglog": lambda eta: -pt.expm1(-pt.exp(eta)),
}


def add_parameters(priors: Mapping[str, ParameterPrior], prefix: str = "") -> dict[str, Any]:
    """Add a family's parameters to the enclosing model, and return them by name."""
    return {name: add_parameter(prefix + name, prior) for name, prior in priors.items()}


def add_parameter(name: str, prior: ParameterPrior) -> Any:
    """Add a variable with this prior to the enclosing model."""
    distribution, parameters = prior.in_pymc()
    if isinstance(prior, Increasing):
        return distributions.add_increasing(name, **parameters)
    if not isinstance(prior, NoisePrior):
        return getattr(pm, distribution)(name, **parameters)
    transform = pm.distributions.transforms.log
    shape_and_scale = np.array(list(parameters.values()), float)
    return pm.CustomDist(
        name, *shape_and_scale, dist=_root_of_variance, default_transform=transform
    )


def _root_of_variance(alpha: Any, beta: Any, size: Any) -> Any:
    return pt.sqrt(pm.InverseGamma.dist(alpha, beta, size=size))


def add_response(training: Training, eta: Any, parameters: Mapping[str, Any]) -> None:
    """Add the response to the enclosing model, as one of PyMC's own distributions if it can be."""
    family, y, size = training.design.family, training.y, training.size
    weights = family.fitting_weights(size, training.weights)
    observed = {"observed": y, "dims": ROWS, "shape": len(y)}
    if weights is None and not family.is_intensity:
        name, arguments = _in_pymc(family, eta, size, *parameters.values())
        if name in _RECOGNISED:
            getattr(pm, name)(RESPONSE, **arguments, **observed)
            return

    def simulate(eta: Any, size: Any, weights: Any, *values: Any) -> Any:
        *own, shape = values
        if isinstance(family, PointProcess):
            events = pm.Poisson.dist(pt.where(pt.isnan(size), 1, size) * pt.exp(eta), size=shape)
            return pt.where(pt.isnan(size) | np.array(family.one_per_cell), events > 0, events)
        return distributions.draws(*_in_pymc(family, eta, size, *own), shape)

    def log_density(y: Any, eta: Any, size: Any, weights: Any, *own: Any) -> Any:
        if isinstance(family, PointProcess):
            return weights * _point_process_density(y, eta, size, family.one_per_cell)
        return weights * distributions.log_density(*_in_pymc(family, eta, size, *own), y)

    pm.CustomDist(
        RESPONSE,
        eta,
        *(1.0 if each is None else each for each in (size, weights)),
        *parameters.values(),
        dist=simulate,
        logp=log_density,
        class_name=_FAMILY_RESPONSE,
        **observed,
    )


def family_log_density(family: Family, eta: Any, y: np.ndarray, parameters: Any) -> Any:
    """As `Family.log_density`, of tensors."""
    if isinstance(family, TruncatedCount):
        uncut = partial(family_log_density, family.uncut(family.link), eta, parameters=parameters)
        return uncut(y) - pt.log1mexp(uncut(np.zeros_like(y)))
    return distributions.log_density(*family.in_pymc(_mean(family, eta), parameters, None), y)


def family_response_parameters(rv: Any, family: Family) -> dict[str, Any] | None:
    """Those of a response that `add_response` made, if it is not one of PyMC's own."""
    if type(rv.owner.op).__name__ != _FAMILY_RESPONSE:
        return None
    eta, size, weights, *own = rv.owner.op.dist_params(rv.owner)
    is_lone = len(own) < 2 and all(each.ndim == 0 for each in own)
    has_size = family.needs_size or family.is_intensity
    return {
        "eta": eta,
        "parameters": next(iter(own), None) if is_lone else _by_name(family, own),
        "size": size if has_size else None,
        "weights": weights,
    }


def _in_pymc(family: Family, eta: Any, size: Any, *own: Any) -> tuple[str, dict[str, Any]]:
    parameters = own[0] if len(own) == 1 else _by_name(family, own)
    return family.in_pymc(_mean(family, eta), parameters, size)


def _by_name(family: Family, values: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(family.parameters, values, strict=True))


def _mean(family: Family, eta: Any) -> Any:
    return eta if isinstance(family.link, Cumulative) else INVERSE_LINKS[family.link.name](eta)


def _point_process_density(y: Any, eta: Any, area: Any, one_per_cell: bool) -> Any:
    """A row without an area is from a presence-absence survey."""
    expected = pt.where(pt.isnan(area), 1, area) * pt.exp(eta)
    is_any_event = (y > 0) & (pt.isnan(area) | np.array(one_per_cell))
    # An area of 0 in the branch that is not taken would make the gradient NaN.
    log_chance = pt.log1mexp(-pt.where(is_any_event, expected, 1))
    return pt.where(is_any_event, log_chance, y * eta - expected)
