"""A fit's parameters alone, in the form that ArviZ's summaries and plots expect."""

import xarray as xr

from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import for_each_level
from bayesdm.posterior.options import Options
from bayesdm.posterior.parameters import parameters_of


@for_each_level
def to_arviz(idata: xr.DataTree, *, component: str | None = None) -> xr.DataTree:
    """Each parameter once and by its own name, for `az.summary`, `az.plot_trace` and the like.

    A fit also holds standardised coefficients, a field's knots and its components, which crowd
    ArviZ's tables and overflow its plots. Fits by level gain that dimension.

    Examples
    --------
    >>> import arviz as az
    >>> import bayesdm as bd
    >>> fit = bd.Logistic("presence ~ bio1").fit(bd.datasets.virtual_survey(), random_seed=0)
    >>> list(az.summary(bd.to_arviz(fit)).index)
    ['intercept', 'bio1']
    """
    fit = Fit(idata, Options(component=component, include_bias=True))
    fit.require_posterior("to_arviz")
    if not (found := parameters_of(fit)):
        raise ValueError(
            "An ensemble has no parameters of its own. Choose a member with component=."
        )
    shape = tuple(map(len, fit.sample_coords.values()))
    # A predictor may have the name of a parameter or a dimension, and a tree cannot hold a slash.
    taken = {"chain", "draw", *(each.name for each in found)}
    variables = {
        (each.name if each.label in taken else each.label).replace("/", "\N{DIVISION SLASH}"): (
            ("chain", "draw"),
            each.draws.reshape(shape),
        )
        for each in found
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables, fit.sample_coords)})
