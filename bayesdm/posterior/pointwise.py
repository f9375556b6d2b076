"""The groups of a fit that have a value for each draw and observation, made on request."""

from collections.abc import Callable

import numpy as np
import xarray as xr

from bayesdm.posterior.autoregression import correlate
from bayesdm.posterior.blocks import require_memory, row_blocks
from bayesdm.posterior.contents import RESPONSE, observed_group
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import has_levels, map_levels
from bayesdm.posterior.observations import observed
from bayesdm.posterior.observed import Observed
from bayesdm.posterior.options import Options
from bayesdm.posterior.serial import given_the_others, training_lags
from bayesdm.posterior.species.views import is_community


def log_likelihood(idata: xr.DataTree, *, component: str | None = None) -> xr.DataTree:
    """A copy of the fit with the pointwise log-likelihood, for `az.loo` and `az.psense`.

    An observation's value is multiplied by its case weight, as it was in fitting. For fits by
    level, each of `level_fits` has its own group, and the root has them all.

    References
    ----------
    Bürkner, Gabry and Vehtari (2021), Computational Statistics 36:1243-1261, for AR(1) errors.

    Examples
    --------
    >>> import bayesdm as bd
    >>> table = bd.datasets.virtual_survey(100)
    >>> fit = bd.BART("presence ~ bio1", trees=10).fit(table, chains=2, draws=20, random_seed=0)
    >>> bd.log_likelihood(fit)["log_likelihood"]["response"].shape
    (2, 20, 100)
    """
    options = Options(component=component, include_bias=True)
    return _with_group(idata, options, "log_likelihood", _log_likelihood)


def posterior_predictive(
    idata: xr.DataTree, random_seed: int = 0, *, component: str | None = None
) -> xr.DataTree:
    """A copy of the fit with a simulated response for each draw, for `az.plot_ppc_*`.

    Fits by level are treated as in `log_likelihood`.

    Examples
    --------
    >>> import bayesdm as bd
    >>> table = bd.datasets.virtual_survey(100)
    >>> fit = bd.BART("presence ~ bio1", trees=10).fit(table, chains=2, draws=20, random_seed=0)
    >>> simulated = bd.posterior_predictive(fit)["posterior_predictive"]["response"]
    >>> bool(abs(simulated.mean() - table["presence"].mean()) < 0.1)
    True
    """
    options = Options(component=component, include_bias=True)
    rng = np.random.default_rng(random_seed)
    return _with_group(idata, options, "posterior_predictive", lambda fit: _simulated(fit, rng))


def is_one_posterior(fit: Fit) -> bool:
    """Whether the draws follow a prior times the likelihood of the training rows."""
    # A CART's weights shape its splits and leaves, but are no powers of a likelihood.
    has_other_weights = "weights" in fit.specification and fit.weights is None
    return fit.draw_kind == "posterior" and not (_is_reweighted(fit) or has_other_weights)


def _log_likelihood(fit: Fit) -> np.ndarray:
    if not is_one_posterior(fit):
        raise ValueError(
            f"The draws of this {fit.specification['model']} fit are not from one posterior of "
            "equally weighted rows, so ArviZ's LOO does not apply. Compare models with "
            "bayesdm.loo, which refits them, or bayesdm.cross_validate."
        )
    if fit.error_time is not None:
        return given_the_others(observed(fit), fit).log_density()
    densities = _in_blocks(fit, lambda block: block.log_density(), float)
    if fit.weights is not None:
        densities *= fit.weights[:, None]
    return densities


def _simulated(fit: Fit, rng: np.random.Generator) -> np.ndarray:
    if _is_reweighted(fit) or not fit.has_posterior:
        raise ValueError(
            f"This {fit.specification['model']} fit gives no posterior for the training rows as "
            "they are, so it cannot simulate them. Check it with bayesdm.cross_validate."
        )
    if not (found := observed(fit)).has_density:
        raise ValueError(
            "This fit has no one distribution for an observation, as when an ensemble mixes counts "
            "with amounts. Simulate from a member that has one, with component=."
        )
    dtype = np.int64 if all(one.family.is_discrete for one in found.parts) else float
    values = _in_blocks(fit, lambda block: block.simulate(rng), dtype)
    if lags := training_lags(fit):
        mean = observed(fit).mean()
        return mean + correlate(values - mean, lags, fit.parameter("rho"))
    return values


def _is_reweighted(fit: Fit) -> bool:
    return fit.trained_prevalence != fit.family.imposed_prevalence


def _in_blocks(fit: Fit, compute: Callable[[Observed], np.ndarray], dtype: type) -> np.ndarray:
    training = observed(fit)
    values: np.ndarray = np.empty((len(training), fit.n_draws), dtype)
    for span in row_blocks(len(training), fit.n_draws):
        values[span] = compute(training[span])
    return values


def _with_group(
    idata: xr.DataTree, options: Options, name: str, compute: Callable[[Fit], np.ndarray]
) -> xr.DataTree:
    """A copy with the group `name`, whose values (observation, draw) `compute` gives."""
    if is_community(idata):
        result = idata.copy()
        result[name] = map_levels(
            lambda species: _with_group(species, options, name, compute)[name].to_dataset(), idata
        )
        return result
    if has_levels(idata):
        result = idata.copy()
        for key, level in idata.children.items():
            if "design" in level.attrs:
                result[key] = _with_group(level.copy(), options, name, compute)
        result[name] = map_levels(lambda level: level[name].to_dataset(), result)
        return result
    fit = Fit(idata, options)
    if not fit.family.has_likelihood:
        raise ValueError(
            f"{name} needs the whole model, and this fit is one term of yours. Use PyMC's own "
            "functions on the trace."
        )
    require_memory(8 * len(fit.y) * fit.n_draws)
    values = compute(fit).T.reshape(*map(len, fit.sample_coords.values()), -1)
    result = fit.idata.copy()
    result["observed_data"] = responses = observed_group(fit.family, observed(fit).y)
    coords = fit.sample_coords | {"obs": responses["obs"]}
    result[name] = xr.Dataset({RESPONSE: (("chain", "draw", "obs"), values)}, coords)
    return result
