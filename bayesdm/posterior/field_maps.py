"""The spatial field of a fit, by itself."""

from dataclasses import replace
from functools import partial, reduce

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
from bayesdm.support.labels import listing, require_names


@for_each_level
def predict_field(
    idata: xr.DataTree,
    new: NewData,
    ci_prob: float = 0.9,
    *,
    field: str | None = None,
    component: str | None = None,
    random_seed: int = 0,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Summarise the posterior of the fields alone, on the link scale.

    A table needs only its coordinates, and its times if a field changes. On layers, a cell that
    lacks a predictor stays empty. For the prediction without the fields, call `predict` with
    `include_field=False`.

    Parameters
    ----------
    field
        The label of one field, such as "field_year", or "field_slope_depth" for a map of that
        coefficient. By default it is the sum of the fields that are not slopes, or the only field.
    idata, new, ci_prob, component, random_seed, cores, progressbar
        As in `predict`.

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
    # Without the other terms' predictors, a time is read from its own column.
    fields = [
        replace(term, timeline=term.timeline and replace(term.timeline, is_predictor=False))
        for term in _chosen(fields, field)
    ]
    times = {name for term in fields for name in term.time_columns}
    layers = set(new.data_vars) - times if isinstance(new, xr.Dataset) else set()
    masks = [p for p in fit.design.predictors if p.name in layers]
    result = map_rows(
        partial(_summary, [fit.effect_of(term, "values") for term in fields], ci_prob),
        replace(fit.design, terms=tuple(fields), predictors=tuple(masks)),
        new,
        dict.fromkeys(STATISTICS, Output()),
        fit.options,
        values_per_row=fit.n_draws,
    )
    name = f"local slope of {slope.name}" if (slope := fields[0].slope) else "spatial field"
    result.attrs = {"long_name": name, "scale": "link", "ci_prob": ci_prob}
    return result.assign_attrs(is_signed=1)


def _chosen(fields: list[Field], label: str | None) -> list[Field]:
    by_label = {term.label: term for term in fields}
    if label is not None:
        require_names([label], by_label, "field")
        return [by_label[label]]
    levels = [term for term in fields if term.slope is None]
    if not levels and len(fields) > 1:
        raise ValueError(f"Slopes do not add up. Choose one of {listing(by_label)} with field=.")
    return levels or fields


def _summary(effects: list[Effect], ci_prob: float, rows: Rows) -> dict[str, np.ndarray]:
    return summarise(reduce(np.add, (effect(rows) for effect in effects)), ci_prob)
