"""The observed variable of a built model, in any family."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesdm.families.family import Family
from bayesdm.families.priors import NoisePrior, PositivePrior
from bayesdm.formula.preparation import Training
from bayesdm.posterior.contents import RESPONSE

ROWS = "obs"
_FAMILY_RESPONSE = "FamilyResponse"
_INVERSE_LINKS = {
    "identity": lambda eta: eta,
    "log": pt.exp,
    "logit": pm.math.invlogit,
    "probit": pm.math.invprobit,
    "cloglog": lambda eta: -pt.expm1(-pt.exp(eta)),
}


def add_positive(name: str, prior: PositivePrior) -> Any:
    """Add a variable with this prior to the enclosing model."""
    distribution, parameters = prior.in_pymc()
    if not isinstance(prior, NoisePrior):
        return getattr(pm, distribution)(name, **parameters)
    transform = pm.distributions.transforms.log
    shape_and_scale = np.array(list(parameters.values()), float)
    return pm.CustomDist(
        name, *shape_and_scale, dist=_root_of_variance, default_transform=transform
    )


def _root_of_variance(alpha: Any, beta: Any, size: Any) -> Any:
    return pt.sqrt(pm.InverseGamma.dist(alpha, beta, size=size))


def add_response(training: Training, eta: Any, dispersion: Any) -> None:
    """Add the response to the enclosing model, as one of PyMC's own distributions if it is one."""
    family, y, size, weights = training.design.family, training.y, training.size, training.weights
    observed = {"observed": y, "dims": ROWS, "shape": len(y)}
    if weights is None and not family.is_intensity:
        distribution, parameters = _in_pymc(family, eta, dispersion, size)
        distribution(RESPONSE, **parameters, **observed)
        return

    def simulate(eta: Any, dispersion: Any, size: Any, weights: Any, shape: Any) -> Any:
        if family.is_intensity:
            events = pm.Poisson.dist(pt.where(pt.isnan(size), 1, size) * pt.exp(eta), size=shape)
            return pt.where(pt.isnan(size), events > 0, events)
        distribution, parameters = _in_pymc(family, eta, dispersion, size)
        return distribution.dist(**parameters, size=shape)

    def log_density(y: Any, eta: Any, dispersion: Any, size: Any, weights: Any) -> Any:
        if family.is_intensity:
            return weights * _point_process_density(y, eta, size)
        distribution, parameters = _in_pymc(family, eta, dispersion, size)
        return weights * pm.logp(distribution.dist(**parameters), y)

    given = [1.0 if each is None else each for each in (dispersion, size, weights)]
    pm.CustomDist(
        RESPONSE,
        eta,
        *given,
        dist=simulate,
        logp=log_density,
        class_name=_FAMILY_RESPONSE,
        **observed,
    )


def family_response_parameters(rv: Any, family: Family) -> dict[str, Any] | None:
    """Those of a response that `add_response` made, if it is not one of PyMC's own."""
    if type(rv.owner.op).__name__ != _FAMILY_RESPONSE:
        return None
    eta, dispersion, size, weights = rv.owner.op.dist_params(rv.owner)
    has_size = family.needs_size or family.is_intensity
    return {
        "eta": eta,
        "dispersion": dispersion if family.dispersion else None,
        "size": size if has_size else None,
        "weights": weights,
    }


def _in_pymc(family: Family, eta: Any, dispersion: Any, size: Any) -> tuple[Any, dict[str, Any]]:
    name, parameters = family.in_pymc(_INVERSE_LINKS[family.link.name](eta), dispersion, size)
    return getattr(pm, name), parameters


def _point_process_density(y: Any, eta: Any, area: Any) -> Any:
    """A row without an area is from a presence-absence survey."""
    is_survey, intensity = pt.isnan(area), pt.exp(eta)
    surveyed = pt.where(y > 0, pt.log1mexp(-intensity), -intensity)
    return pt.where(is_survey, surveyed, y * eta - pt.where(is_survey, 0, area) * intensity)
