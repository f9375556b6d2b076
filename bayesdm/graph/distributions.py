"""The distributions that families name: PyMC's own, and a few that it lacks."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pytensor.gradient import disconnected_grad

from bayesdm.families.generalised_gamma import HEAVIEST_TAIL, LEAST_Q

# Of the Tweedie's series, on either side of its largest term.
_TERMS = 20


def log_density(name: str, arguments: dict[str, Any], y: Any) -> Any:
    if name in _OWN:
        return _OWN[name].log_density(pt.as_tensor(y), **arguments)
    return pm.logp(getattr(pm, name).dist(**arguments), y)


def draws(name: str, arguments: dict[str, Any], size: Any) -> Any:
    simulate = _OWN[name].draws if name in _OWN else getattr(pm, name).dist
    return simulate(**arguments, size=size)


def add_increasing(name: str, start: Any, mu: Any, sigma: float, is_positive: bool) -> Any:
    """Add sorted normals, or half normals, to the enclosing model."""
    each = pm.HalfNormal if is_positive else pm.Normal
    steps = [transforms.log, transforms.ordered] if is_positive else [transforms.ordered]
    return pm.CustomDist(
        name,
        np.full(len(start), sigma),
        dist=lambda sigma, size: pt.sort(mu + each.dist(sigma=sigma)),
        logp=lambda value, sigma: pm.logp(each.dist(sigma=sigma), value - mu).sum(axis=-1),
        support_point=lambda rv, size, sigma: pt.as_tensor(start),
        signature="(k)->(k)",
        default_transform=transforms.Chain(steps),
    )


def _tweedie_density(y: Any, mean: Any, phi: Any, power: Any) -> Any:
    shape, positive = (2 - power) / (power - 1), pt.where(y > 0, y, 1)
    log_z = shape * pt.log(positive / (phi * (power - 1))) - pt.log(phi * (2 - power))
    peak = disconnected_grad(pt.ceil(positive ** (2 - power) / (phi * (2 - power))))
    stride = disconnected_grad(pt.maximum(pt.floor(pt.sqrt(peak / (1 + shape)) / 1.5), 1))
    j = peak + stride * pt.shape_padright(np.arange(-_TERMS, _TERMS + 1), peak.ndim)
    whole = pt.maximum(j, 1)
    terms = whole * log_z - pt.gammaln(whole + 1) - pt.gammaln(whole * shape)
    series = pt.logsumexp(pt.where(j >= 1, terms, -np.inf), axis=0) + pt.log(stride / positive)
    kernel = y * mean ** (1 - power) / (1 - power) - mean ** (2 - power) / (2 - power)
    return kernel / phi + pt.where(y > 0, series, 0)


def _tweedie_draws(mean: Any, phi: Any, power: Any, size: Any) -> Any:
    lumps = pm.Poisson.dist(mean ** (2 - power) / (phi * (2 - power)), size=size)
    shape = pt.maximum(lumps, 1) * (2 - power) / (power - 1)
    return (lumps > 0) * pm.Gamma.dist(shape, mean ** (1 - power) / (phi * (power - 1)), size=size)


def _gamma_of(sigma: Any, q: Any) -> tuple[Any, Any, Any]:
    q = pt.where(q < 0, pt.minimum(q, -LEAST_Q), pt.maximum(q, LEAST_Q))
    q = pt.maximum(q, -HEAVIEST_TAIL / sigma)
    shape, power = q**-2, q / sigma
    return shape, power, pt.gammaln(shape + 1 / power) - pt.gammaln(shape) - pt.log(shape) / power


def _generalised_gamma_density(y: Any, mean: Any, **parameters: Any) -> Any:
    sigma, q = parameters["sigma"], parameters["Q"]
    shape, power, log_mean = _gamma_of(sigma, q)
    z = power * (pt.log(y / mean) + log_mean)
    density = pt.log(abs(power) / y) + shape * (pt.log(shape) + z - pt.exp(z)) - pt.gammaln(shape)
    return pt.where(-sigma * q > HEAVIEST_TAIL, -np.inf, density)


def _generalised_gamma_draws(mean: Any, size: Any, **parameters: Any) -> Any:
    shape, power, log_mean = _gamma_of(parameters["sigma"], parameters["Q"])
    return mean * pt.exp(-log_mean) * pm.Gamma.dist(shape, shape, size=size) ** (1 / power)


def _ends(mean: Any, cutpoints: Any) -> list[Any]:
    """The chances of more than 0, and of 1."""
    return [mean / (mean + (1 - mean) * pt.exp(cutpoints[..., k])) for k in (0, 1)]


def _ordered_beta_density(y: Any, mean: Any, precision: Any, cutpoints: Any, full: float) -> Any:
    y = y / full
    (above_zero, one), is_between = _ends(mean, cutpoints), (y > 0) & (y < 1)
    beta = pm.Beta.dist(mean * precision, (1 - mean) * precision)
    chance = pt.where(is_between, above_zero - one, pt.where(y > 0, one, 1 - above_zero))
    between = pm.logp(beta, pt.where(is_between, y, 0.5)) - np.log(full)
    return pt.log(chance) + is_between * between


def _ordered_beta_draws(mean: Any, precision: Any, cutpoints: Any, full: float, size: Any) -> Any:
    (above_zero, one), chance = _ends(mean, cutpoints), pm.Uniform.dist(size=size)
    between = pm.Beta.dist(mean * precision, (1 - mean) * precision, size=size)
    return full * pt.where(chance < one, 1, (chance < above_zero) * between)


def _latent_error(link: str, size: Any = None) -> Any:
    return (pm.Normal if link == "probit" else pm.Logistic).dist(size=size)


def _ordinal_density(y: Any, mean: Any, cutpoints: Any, values: np.ndarray, link: str) -> Any:
    # The outermost cutpoints are finite, since infinity would make the gradient NaN.
    cuts = pt.concatenate([[-1e3, 0.0], cutpoints, [1e3]])
    lower = (y[..., None] >= values[1:]).sum(axis=-1)
    low, high = cuts[lower] - mean, cuts[lower + 1] - mean
    near, far = pt.minimum(high, -low), pt.minimum(low, -high)
    within, beyond = (pm.logcdf(_latent_error(link), x) for x in (near, pt.maximum(far, near - 30)))
    return within + pt.log1mexp(beyond - within)


def _ordinal_draws(mean: Any, cutpoints: Any, values: np.ndarray, link: str, size: Any) -> Any:
    latent, cuts = mean + _latent_error(link, size), pt.concatenate([[0.0], cutpoints])
    return pt.as_tensor(values)[(latent[..., None] > cuts).sum(axis=-1)]


class _Distribution(NamedTuple):
    log_density: Callable[..., Any]
    draws: Callable[..., Any]


_OWN = {
    "Tweedie": _Distribution(_tweedie_density, _tweedie_draws),
    "GeneralisedGamma": _Distribution(_generalised_gamma_density, _generalised_gamma_draws),
    "OrderedBeta": _Distribution(_ordered_beta_density, _ordered_beta_draws),
    "Ordinal": _Distribution(_ordinal_density, _ordinal_draws),
}
