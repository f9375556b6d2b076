"""What makes a forecast uncertain."""

import xarray as xr

from bayesdm.forecasting.forecasts import check_is_forecast
from bayesdm.forecasting.parts import variance_parts


def decompose_uncertainty(forecast: xr.Dataset) -> xr.Dataset:
    """Divide the variance of a new observation among its sources, on the response scale.

    With m the expected response given the parameters, what the fit has not seen (such as a new
    group's intercept) and the drivers, the law of total variance is applied in that order. So no
    part is negative, the parts add up, and an interaction between two sources counts towards the
    later one. Terms share a step in proportion to their variances on the link scale.

    Returns
    -------
    xarray.Dataset
        Over the forecast's dimensions:

        - `param_var`: the variance over draws of m, averaged over groups and drivers.
        - `env_var`: the mean variance of m over the drivers.
        - `group_var`, with a random intercept: the mean variance over a new group's intercept.
          With several, each has its own, such as `group_year_var`.
        - `field_var`, `linear_var` and the like: each further term's share of the variance over
          draws, which `param_var` then lacks, and of what the fit has not seen.
        - `drift_var`, with a walk or a field in time: what their processes add at times that were
          not fitted.
        - `model_var`, for an `Ensemble`: the variance of its members' means.
        - `temporal_var`, with AR(1) errors: the error built up before the last step.
        - `residual_var`: the family's mean variance about m.
        - `total_var`: their sum.

    References
    ----------
    Bowsher and Swain (2012). Identifying sources of variation and the flow of information in
    biochemical networks. PNAS 109.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> years = pd.DataFrame({"year": range(2000, 2040), "warmth": range(40)})
    >>> past = years[:10].assign(growth=[0, 2, 1, 4, 3, 6, 5, 8, 7, 9])
    >>> fit = bd.Linear("growth ~ warmth").fit(past, chains=2, draws=100, tune=50, random_seed=0)
    >>> future = bd.forecast(fit, years[10:], "year", env_noise={"warmth": 0.5})
    >>> list(bd.decompose_uncertainty(future))
    ['param_var', 'env_var', 'residual_var', 'total_var']
    """
    check_is_forecast(forecast)
    parts = {
        name: forecast[name].assign_attrs(long_name=f"Variance: {label.lower()}")
        for name, label in variance_parts(forecast).items()
    }
    first, *rest = parts.values()
    total = sum(rest, first).assign_attrs(long_name="Total variance")
    return xr.Dataset(parts | {"total_var": total}, attrs=forecast.attrs)
