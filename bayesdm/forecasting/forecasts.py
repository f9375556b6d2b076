"""Forecasts under uncertain drivers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.forecasting.noise import Correlation
from bayesdm.forecasting.observations import HasIntervals, new_observation
from bayesdm.forecasting.parts import divide_variance, part_names
from bayesdm.forecasting.propagation import Piece, Propagator
from bayesdm.forecasting.request import Request, read_request
from bayesdm.forecasting.training_end import training_end
from bayesdm.posterior.blocks import Output
from bayesdm.posterior.dynamics import dynamics_of
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import map_levels
from bayesdm.posterior.new_data import NewData
from bayesdm.posterior.observations import observed
from bayesdm.posterior.prediction import field_note, quantity_name
from bayesdm.posterior.summary import check_probability
from bayesdm.support.labels import label_key
from bayesdm.support.warning import warn

FAN_LEVELS = (0.5, 0.8, 0.95)


def forecast(
    idata: xr.DataTree,
    new: NewData,
    time: str | None = None,
    env_noise: Mapping[str, Any] | None = None,
    ci_prob: float = 0.9,
    *,
    env_correlation: Correlation | None = None,
    ensemble: str | None = None,
    include_env: bool = True,
    levels: Sequence[float] | None = None,
    series: str | None = None,
    group: Any = None,
    include_group: bool = True,
    include_field: bool = True,
    component: str | None = None,
    draws: int | None = None,
    noise_points: int | None = None,
    random_seed: int = 0,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Forecast the response, carrying uncertain drivers through the whole model.

    Parameters
    ----------
    idata
        A fit with a posterior, or such fits by level.
    new
        A table or layers of future drivers. Dask-backed layers give a lazy result.
    time
        The column or dimension of years or dates. By default "time", or that of AR(1) errors.
    env_noise
        For each uncertain predictor, the sd of normal noise in its own units: a number, one value
        for each row, a Series or dict by time, the name of a column or layer, or a DataArray.
        Noise on a predictor under a logarithm or root is cut off at 0.
    ci_prob
        The probability within the equal-tailed intervals.
    env_correlation
        Correlations of that noise: a DataFrame, or such as ``{("bio1", "bio12"): -0.4}``.
    ensemble
        A column or dimension whose values, such as climate models, are equally likely futures.
    include_env
        False leaves noise and ensemble out of the mean and intervals, but not out of `env_var`.
    levels
        Further probabilities for nested intervals. By default 0.5, 0.8 and 0.95 for a table, and
        none for layers.
    series
        A column, such as a site, that tells apart rows of one time. By default the group.
    group, include_group, include_field, component
        As in `predict`. The intercept of a new group is integrated out. A field is held fixed: it
        is the same at every time, and only what the fit has not seen of it is integrated out.
    draws, noise_points
        The most posterior draws to use, and the noise points for each. A table uses all draws and
        128 points. Layers use 200 draws and 32 points, or 1,000 draws without noise.
    random_seed
        Scrambles the quasi-random noise points.

    Returns
    -------
    xarray.Dataset
        `mean`, `sd`, `lower` and `upper` of the expected response; `obs_lower` and `obs_upper` of
        a new observation; `band` and `obs_band` over `level` and `bound`; the Monte Carlo errors
        of both widths; the parts of the variance; and `beyond_range`, the share of members with a
        driver outside the training range. A table's results lie over its times, in order, if no
        two rows of a series share one, and otherwise over `obs`. A binomial observation is a share
        of the row's trials, or of one trial if the new data lack that column.

    References
    ----------
    Dietze (2017). Prediction in ecology: a first-principles framework. Ecological Applications 27.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> years = pd.DataFrame({"year": range(2000, 2040), "warmth": range(40)})
    >>> past = years[:10].assign(growth=[0, 2, 1, 4, 3, 6, 5, 8, 7, 9])
    >>> fit = bd.Linear("growth ~ warmth").fit(past, chains=2, draws=100, tune=50, random_seed=0)
    >>> future = bd.forecast(fit, years[10:], "year", env_noise={"warmth": 0.5})
    >>> bool(future["sd"].sel(year=2039) > future["sd"].sel(year=2010))
    True
    """
    request, new = read_request(
        idata,
        new,
        time,
        env_noise,
        group=group,
        env_correlation=env_correlation,
        ensemble=ensemble,
        series=series,
        include_group=include_group,
        include_field=include_field,
        component=component,
        draws=draws,
        noise_points=noise_points,
        random_seed=random_seed,
        cores=cores,
        progressbar=progressbar,
    )
    if levels is None:
        levels = FAN_LEVELS if isinstance(new, pd.DataFrame) else ()
    for level in (ci_prob, *levels):
        check_probability(level)
    summary = _Summary(np.unique([ci_prob, *levels]), ci_prob, include_env)
    return map_levels(
        lambda fit, part: _forecast(Fit(fit, request.options), part, request, summary), idata, new
    )


@dataclass(frozen=True)
class _Summary:
    levels: np.ndarray
    ci_prob: float
    include_env: bool
    # The predictors along which intervals stop widening beyond the training range.
    saturating: list[int] = field(default_factory=list)

    def __call__(self, propagator: Propagator, piece: Piece) -> dict[str, np.ndarray]:
        moments = piece.mixture.moments()
        result = divide_variance(propagator, piece, moments)
        if self.include_env:
            mixture = piece.mixture.thinned(propagator.stride)
        else:
            mixture = propagator.central_mixture(piece.rows)
            moments = mixture.moments()
        mean, within = moments["mean"].mean(axis=1), moments["unseen"] + moments["env"]
        result |= {"mean": mean, "sd": np.sqrt(moments["mean"].var(axis=1) + within.mean(axis=1))}
        result |= self._intervals("", mixture, propagator.batches)
        if mixture.family.is_binary:
            tails = np.column_stack([1 + self.levels, 1 - self.levels]) / 2
            result |= self._bounds("obs_", mean[:, None, None] > tails)
        else:
            result |= self._intervals("obs_", new_observation(mixture), propagator.batches)
        beyond = propagator.design.beyond_range(piece.rows.x)
        for name, drivers in {"beyond_range": beyond, "saturated": beyond[self.saturating]}.items():
            result[name] = drivers.any(axis=0).reshape(-1, propagator.futures).mean(axis=1)
        # A unit that lacks a member, or the sd of its noise, has no forecast at all.
        known = np.isfinite(result["env_var"])
        return {name: np.where(known, values.T, np.nan).T for name, values in result.items()}

    def outputs(self, is_table: bool, propagator: Propagator) -> dict[str, Output]:
        is_binary = propagator.design.family.is_binary
        # A map of probabilities needs no more digits, whereas another response may be far from 0.
        dtype = np.float32 if is_binary and not is_table else np.float64
        names = ["mean", "sd", "lower", "upper", "obs_lower", "obs_upper", "width_mcse"]
        if not is_binary:
            names.append("obs_width_mcse")
        names += [*part_names(propagator), "beyond_range"]
        if 0 < len(self.saturating) < len(propagator.design.predictors):
            names.append("saturated")
        outputs = dict.fromkeys(names, Output(dtype=dtype))
        if len(self.levels) > 1:
            band = Output({"level": self.levels, "bound": ["lower", "upper"]}, dtype)
            outputs |= {"band": band, "obs_band": band}
        return outputs

    def _intervals(
        self, prefix: str, quantity: HasIntervals, batches: list[slice]
    ) -> dict[str, np.ndarray]:
        band, level = quantity.intervals(self.levels), np.array([self.ci_prob])
        error = np.full(len(band), np.nan)
        if len(batches) > 1:
            widths = [np.diff(quantity.of_draws(b).intervals(level)).ravel() for b in batches]
            error = np.std(widths, axis=0, ddof=1) / np.sqrt(len(batches))
        return self._bounds(prefix, band) | {f"{prefix}width_mcse": error}

    def _bounds(self, prefix: str, band: np.ndarray) -> dict[str, np.ndarray]:
        lower, upper = band[:, list(self.levels).index(self.ci_prob)].T
        return {f"{prefix}band": band, f"{prefix}lower": lower, f"{prefix}upper": upper}


def _saturating(fit: Fit) -> list[int]:
    """Trees are flat beyond their training range, and so in the end is any probability."""
    terms = fit.design.all_terms
    flat = {name for term in terms if term.is_stepwise for name in term.predictors}
    return [i for i, name in enumerate(fit.design.names) if fit.link.is_bounded or name in flat]


def _forecast(fit: Fit, new: NewData, request: Request, summary: _Summary) -> xr.Dataset:
    if not observed(fit).has_one_family:
        warn(
            "This fit has no distribution for a new observation, so only the expected response is "
            "forecast. For its shelf life, pass interval='expected'."
        )
    summary = replace(summary, saturating=_saturating(fit))
    result = request.run(summary, partial(summary.outputs, isinstance(new, pd.DataFrame)), fit, new)
    response = observed(fit).as_mapped
    result["training_range"] = np.nanmax(response) - np.nanmin(response)
    if request.time and (end := training_end(fit, request.time, result[request.time])) is not None:
        result["training_end"] = end
    result.attrs |= {
        "long_name": quantity_name(fit),
        "response": fit.design.response,
        "family": str(fit.family),
        "ci_prob": summary.ci_prob,
        "include_env": int(summary.include_env),
        # Whether intervals stop widening beyond the training range.
        "saturates": int(bool(summary.saturating) or fit.link.is_bounded),
    } | field_note(fit)
    if fit.observation_model and not fit.observation_model.maps_the_response:
        result.attrs["is_never_observed"] = 1
    if dynamics_of(fit.design):
        result.attrs["has_history"] = 1
    if fit.design.classes:
        result.attrs["classes"] = [label_key(label) for label in fit.design.classes]
    return result.assign_attrs(time=request.time) if request.time else result


def check_is_forecast(result: Any) -> None:
    if not (isinstance(result, xr.Dataset) and {"param_var", "obs_lower"} <= set(result)):
        raise ValueError("This is not a forecast. Pass the result of bayesdm.forecast.")
