"""Predictions at new rows or cells."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, cast

import numpy as np
import xarray as xr

from bayesdm.families.ordinal import Ordinal
from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.field.term import Field
from bayesdm.posterior.blocks import Output, map_rows
from bayesdm.posterior.community.joint import CommunityFit
from bayesdm.posterior.community.summaries import summarise_species
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import for_each_level
from bayesdm.posterior.linear_predictor import LinearPredictor, check_scale
from bayesdm.posterior.new_data import NewData, as_new_data, with_index_columns
from bayesdm.posterior.options import Options
from bayesdm.posterior.species.views import is_community
from bayesdm.posterior.summary import STATISTICS, check_probability, summarise
from bayesdm.support.labels import label_coordinate


def _communities_at_once[F: Callable[..., xr.Dataset]](by_species: F) -> F:
    """Let `predict` evaluate a community's factors once, unless each species has its own rows."""

    @wraps(by_species)
    def at_once(idata: Any, new: NewData, *arguments: Any, **keywords: Any) -> xr.Dataset:
        if not is_community(idata) or idata.attrs["by"] in with_index_columns(as_new_data(new)):
            return by_species(idata, new, *arguments, **keywords)
        call = inspect.signature(by_species).bind(idata, new, *arguments, **keywords)
        call.apply_defaults()
        if call.arguments["component"] is not None:
            return by_species(idata, new, *arguments, **keywords)
        ci_prob, scale, given = (call.arguments[name] for name in ("ci_prob", "scale", "given"))
        check_probability(ci_prob)
        community = CommunityFit(idata, Options.among(call.arguments))
        check_scale_of(fit := community.sites, scale)
        summary = partial(_summary, scale, ci_prob)
        result = summarise_species(community, new, summary, class_coords_of(fit, scale), given)
        return result.assign_attrs(prediction_attrs(fit, scale, result.attrs), ci_prob=ci_prob)

    return cast(F, at_once)


@_communities_at_once
@for_each_level
def predict(
    idata: xr.DataTree,
    new: NewData,
    ci_prob: float = 0.9,
    scale: str = "response",
    *,
    given: Sequence[str] | None = None,
    group: Any = None,
    include_group: bool = True,
    include_field: bool = True,
    component: str | None = None,
    random_seed: int = 0,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Summarise the posterior of the expected response at new rows or cells.

    Parameters
    ----------
    idata
        A fit. With fits by level, each row of a table that has the `by` column uses its own
        level's fit; otherwise the result gains a dimension of levels.
    new
        A table or layers. Predictors are matched by name, and a missing value gives NaN.
        Dask-backed layers give a lazy result.
    ci_prob
        The probability within the equal-tailed interval.
    scale
        "response", or "link" for the linear predictor. A point process also has "intensity", in
        records for each unit of area. Counts, amounts and cover have "presence", the probability
        of more than zero. An ordinal response has "class", the probability of each class.
    given
        For a `Community`: species whose columns or layers are in `new`, with gaps where they are
        unknown. The other species are predicted given those.
    group
        For a model with groups: one label, a Series or a layer; or a mapping from the formula's
        group columns to those. By default they are the columns or layers of those names. A new or
        absent group gets one intercept for each draw from Normal(0, tau), shared by all its rows.
    include_group, include_field
        False leaves out the grouped terms, or the spatial field.
    component
        For `Occupancy`, `Hurdle` and `Ensemble`: the name of the part to predict.
    random_seed
        Fixes the intercepts of new groups.
    cores
        Threads to use; by default all.

    Returns
    -------
    xarray.Dataset
        `mean`, `sd`, `lower` and `upper`, over `obs` or the layers' dimensions. The attribute
        `extrapolated_share` is the share of rows beyond the training range, and `groups` and
        `field` say how those terms were treated.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + noise1")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=2, draws=50, tune=50, random_seed=0)
    >>> layers = bd.datasets.virtual_landscape((6, 8))
    >>> dict(bd.predict(fit, layers)["mean"].sizes)
    {'y': 6, 'x': 8}
    """
    check_probability(ci_prob)
    if given is not None:
        raise ValueError(
            "given= needs the whole fit of a Community, and new rows that have a column for each "
            "species that is given, in place of a column of species' names."
        )
    fit = Fit(idata, Options.among(locals()))
    check_scale_of(fit, scale)
    result = map_rows(
        partial(_summary, scale, ci_prob, fit.linear_predictor.for_summaries(scale)),
        fit.design,
        new,
        dict.fromkeys(STATISTICS, Output(class_coords_of(fit, scale))),
        fit.options,
        values_per_row=fit.n_draws * _values_per_draw(fit, scale),
        warn_beyond_range=True,
    )
    result.attrs |= prediction_attrs(fit, scale, result.attrs) | {"ci_prob": ci_prob}
    return result


@for_each_level
def predict_draws(
    idata: xr.DataTree,
    new: NewData,
    scale: str = "response",
    *,
    group: Any = None,
    include_group: bool = True,
    include_field: bool = True,
    component: str | None = None,
    random_seed: int = 0,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.DataArray:
    """Every draw of the expected response at new rows or cells; arguments are as in `predict`.

    Returns
    -------
    xarray.DataArray
        Over `chain`, `draw`, and `obs` or the layers' dimensions. Draw (c, d) goes with draw
        (c, d) of every parameter of the fit.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + noise1")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=2, draws=50, tune=50, random_seed=0)
    >>> bd.predict_draws(fit, bd.datasets.virtual_survey(5)).shape
    (2, 50, 5)
    """
    fit = Fit(idata, Options.among(locals()))
    check_scale_of(fit, scale)
    output = Output(class_coords_of(fit, scale) | fit.sample_coords)
    result = map_rows(
        partial(_draws, fit.linear_predictor, scale, output.shape),
        fit.design,
        new,
        {"prediction": output},
        fit.options,
        values_per_row=fit.n_draws * _values_per_draw(fit, scale),
        warn_beyond_range=True,
    )
    attrs = result.attrs | prediction_attrs(fit, scale, result.attrs)
    return result["prediction"].transpose("chain", "draw", ...).assign_attrs(attrs)


def check_scale_of(fit: Fit, scale: str) -> None:
    family = fit.family
    has_parameters = (
        not family.parameters
        or fit.is_in_community
        or fit.linear_predictor.parameters(fit.rows[:1]) is not None
    )
    needs = {
        "intensity": ("a point process", family.is_intensity),
        "class": ("an ordinal response", isinstance(family, Ordinal) and has_parameters),
        "presence": (
            "counts, amounts or cover with zeros",
            family.has_zeros and not family.is_binary and has_parameters,
        ),
    }
    if scale not in needs:
        check_scale(scale)
    elif not needs[scale][1]:
        raise ValueError(
            f"scale={scale!r} is for one model of {needs[scale][0]}, and this fit has the {family} "
            "family. Use 'response' or 'link'."
        )


def class_coords_of(fit: Fit, scale: str) -> dict[str, np.ndarray]:
    if scale == "class" and isinstance(fit.family, Ordinal):
        return {"class": label_coordinate(fit.family.classes)}
    return fit.class_coords


def _values_per_draw(fit: Fit, scale: str) -> int:
    return len(class_coords_of(fit, scale)["class"]) if scale == "class" else 1


def _summary(
    scale: str, ci_prob: float, predictor: LinearPredictor, rows: Rows
) -> dict[str, np.ndarray]:
    return summarise(predictor(rows, scale), ci_prob)


def _draws(
    predictor: LinearPredictor, scale: str, shape: tuple[int, ...], rows: Rows
) -> dict[str, np.ndarray]:
    return {"prediction": predictor(rows, scale).reshape(len(rows), *shape)}


def quantity_name(fit: Fit, scale: str = "response") -> str:
    """What a prediction is, in words fit for an axis."""
    if not fit.family.has_likelihood:
        return "BART term"
    if fit.family.is_intensity and scale != "response":
        return "log intensity" if scale == "link" else "intensity"
    subject = fit.subject
    if scale in ("class", "presence"):
        return f"probability of {'each class' if scale == 'class' else 'presence'} of {subject}"
    if scale == "link" and not fit.link.is_identity:
        return f"{subject} ({fit.link} scale)"
    if fit.is_relative:
        return "relative suitability"
    prefix = "probability of" if fit.design.classes else "expected"
    return f"{prefix} {subject}"


def is_amount(fit: Fit) -> bool:
    """Whether it predicts a count or a density, whose uncertainty grows with its mean."""
    return fit.link.name == "log" and not fit.family.is_binary


def prediction_attrs(fit: Fit, scale: str, counts: dict[Any, Any]) -> dict[str, Any]:
    attrs: dict[str, Any] = {"long_name": quantity_name(fit, scale), "scale": scale}
    attrs["family"] = str(fit.family)
    if scale == "response" and is_amount(fit):
        attrs["is_amount"] = 1
    if _has_role(fit, "group"):
        attrs["groups"] = _group_note(fit.options.include_group, counts.get("new_group_rows"))
    return attrs | field_note(fit)


def field_note(fit: Fit) -> dict[str, str]:
    """The attribute that says how a result treats the spatial field, if there is one."""
    if not _has_role(fit, "field"):
        return {}
    if not fit.options.include_field:
        return {"field": "The spatial field is left out."}
    processes = {t.process for t in fit.design.all_terms if isinstance(t, Field) and t.timeline}
    if processes == {"iid"}:
        return {
            "field": "Each time's field is independent, so a time that was not fitted has a new "
            "one, which is as uncertain at any lead."
        }
    if processes:
        return {"field": "The field's process in time carries it to times that were not fitted."}
    return {"field": "The spatial field is held fixed: it is as fitted, at any time or scenario."}


def _has_role(fit: Fit, role: str) -> bool:
    return any(term.role == role for term in fit.whole_design.all_terms)


def _group_note(include_group: bool, new_rows: int | None) -> str:
    if not include_group:
        return "The environmental part alone, without random intercepts."
    if new_rows == 0:
        return "Every row uses the intercept of its own group."
    subject = "Any rows" if new_rows is None else f"{new_rows:,} rows"
    return f"{subject} in a new or absent group use an intercept drawn from Normal(0, tau)."
