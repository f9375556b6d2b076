"""A regression as blocks for the additive sampler, and its posterior from their draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from bayesdm.models.chains import Plan, term_blocks
from bayesdm.models.regression.coefficients import Regression
from bayesdm.models.regression.errors import SerialErrors
from bayesdm.models.regression.prior import Prior
from bayesdm.numeric.blocks import Block
from bayesdm.samplers.component import Draw
from bayesdm.samplers.likelihood import Likelihood

# The names of the blocks of unknowns, by whether their priors are halves.
_PARTS = {False: "coefficients", True: "positive_coefficients"}


@dataclass(frozen=True, kw_only=True)
class RegressionPlan(Plan):
    regression: Regression
    errors: SerialErrors | None

    def likelihood(self) -> Likelihood:
        likelihood = super().likelihood()
        if self.errors is None:
            return likelihood
        return replace(likelihood, parameters=self.errors.noise, priors={})

    def posterior(self, draws: Sequence[Sequence[Draw]]) -> xr.Dataset:
        posterior, regression = super().posterior(draws), self.regression
        unknowns = np.empty((len(draws), len(draws[0]), len(regression.priors)))
        for name, positions in _positions(regression.priors).items():
            unknowns[..., positions] = posterior[name]
            posterior = posterior.drop_vars(name)
        if self.errors:
            posterior = self.errors.with_sigma_and_rho(posterior)
        return _coefficients(regression, unknowns).merge(posterior)


def plan_regression(
    regression: Regression,
    specification: Mapping[str, Any],
    group_scale: float | None,
    errors: SerialErrors | None,
) -> RegressionPlan:
    blocks = [
        *(_block(regression, *part) for part in _positions(regression.priors).items()),
        *term_blocks(regression.training, group_scale),
        *([errors] if errors else []),
    ]
    return RegressionPlan(
        regression.training,
        specification,
        blocks,
        parameter_priors=regression.parameter_priors,
        priors=_described(regression),
        regression=regression,
        errors=errors,
    )


def _positions(priors: Sequence[Prior]) -> dict[str, np.ndarray]:
    is_half = np.array([prior.is_half for prior in priors])
    return {_PARTS[kind]: np.flatnonzero(is_half == kind) for kind in _PARTS if kind in is_half}


def _block(regression: Regression, name: str, positions: np.ndarray) -> Block:
    priors = [regression.priors[position] for position in positions]
    mean, sd, degrees = np.array([(p.mu, p.sigma, p.degrees) for p in priors]).T
    basis = regression.matrix[:, positions]
    return Block(name, basis, mean=mean, sd=sd, degrees=degrees, is_positive=priors[0].is_half)


def _coefficients(regression: Regression, unknowns: np.ndarray) -> xr.Dataset:
    dims, names = ("chain", "draw"), np.array(regression.terms.names, object)
    standardised = unknowns @ regression.to_standardised.T
    original = standardised @ regression.terms.to_original.T
    variables: dict[str, Any] = {"intercept": (dims, original[..., 0])}
    coords = {}
    if len(names) > 1:
        variables["beta"] = (*dims, "term"), original[..., 1:]
        coords["term"] = names[1:]
    variables["beta_standardised"] = (*dims, "coefficient"), standardised
    return xr.Dataset(variables, coords | {"coefficient": names})


def _described(regression: Regression) -> dict[str, str]:
    """The priors in words. Coefficients that have the same one share a line."""
    names: dict[Prior, list[str]] = {}
    for name, prior in zip(regression.terms.names, regression.priors, strict=True):
        names.setdefault(prior, []).append(name)
    described = {", ".join(alike): prior.describe() for prior, alike in names.items()}
    described |= {name: str(prior) for name, prior in regression.parameter_priors.items()}
    return described | {name: prior.describe() for name, prior in regression.stated_priors.items()}
