"""The spatial field of a fit, by itself."""

from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.field.term import Field
from bayesdm.formula.terms.term import Effect
from bayesdm.posterior.blocks import Output, map_rows
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import for_each_level
from bayesdm.posterior.new_data import NewData, as_new_data
from bayesdm.posterior.options import Options
from bayesdm.posterior.summary import STATISTICS, check_probability, summarise


@for_each_level
def predict_field(
    idata: xr.DataTree,
    new: NewData,
    ci_prob: float = 0.9,
    *,
    component: str | None = None,
    random_seed: int = 0,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Summarise the posterior of `field()` alone, on the link scale; arguments are as in `predict`.

    A table needs only its coordinates. On layers, a cell that lacks a predictor stays empty. For
    the prediction without the field, call `predict` with `include_field=False`.

    Returns
    -------
    xarray.Dataset
        `mean`, `sd`, `lower` and `upper`, over `obs` or the layers' dimensions.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import numpy as np
    >>> import pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> plots = pd.DataFrame(rng.uniform(0, 10, (80, 2)), columns=["x", "y"])
    >>> plots["height"] = np.sin(plots["x"]) + rng.normal(0, 0.2, 80)
    >>> fit = bd.GLM("height ~ field()").fit(plots, chains=1, draws=100, random_seed=0)
    >>> ridge, trough = bd.predict_field(fit, pd.DataFrame({"x": [1.6, 4.7], "y": 5.0}))["mean"]
    >>> round(float(ridge - trough))
    2

    References
    ----------
    Vecchia (1988), doi:10.1111/j.2517-6161.1988.tb01729.x.
    Fuglstad, Simpson, Lindgren and Rue (2019), doi:10.1080/01621459.2017.1415907.
    """
    check_probability(ci_prob)
    fit, new = Fit(idata, Options.among(locals())), as_new_data(new)
    fields = fit.design.terms_of(Field)
    if not fields:
        raise ValueError(
            "This fit has no field of its own. Add field() to the formula, or if the fit is made "
            "of several, name one with component=."
        )
    masks = [p for p in fit.design.predictors if isinstance(new, xr.Dataset) and p.name in new]
    result = map_rows(
        partial(_summary, fields[0].effect(fit), ci_prob),
        replace(fit.design, terms=tuple(fields), predictors=tuple(masks)),
        new,
        dict.fromkeys(STATISTICS, Output()),
        fit.options,
        values_per_row=fit.n_draws,
    )
    result.attrs = {"long_name": "spatial field", "scale": "link", "ci_prob": ci_prob}
    return result.assign_attrs(is_signed=1)


def _summary(effect: Effect, ci_prob: float, rows: Rows) -> dict[str, np.ndarray]:
    return summarise(effect(rows), ci_prob)
