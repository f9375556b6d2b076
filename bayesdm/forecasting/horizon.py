"""How long a forecast stays useful."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.forecasting.forecasts import check_is_forecast
from bayesdm.forecasting.horizon_rule import apply_rule
from bayesdm.forecasting.horizon_text import summary_text, time_text
from bayesdm.formula.columns import level_positions
from bayesdm.support.labels import with_levels
from bayesdm.support.times import YEAR, as_times
from bayesdm.support.warning import warn

CAUSES = ("not reached", "width", "range")
BINARY_THRESHOLD = 0.5
_RESULTS = {
    "horizon": "Horizon",
    "at_least_until": "Useful at least until",
    "crossing": "Crossing",
    "projected_horizon": "Projected horizon",
    "shelf_life": "Shelf life",
    "horizon_mcse": "Monte Carlo error of the horizon",
    "cause": "What ends the forecast",
}


def shelf_life(
    forecast: xr.Dataset,
    response_scale: Any = None,
    threshold: float | None = None,
    min_run: int = 2,
    *,
    interval: str | None = None,
    within_range: bool | None = None,
    origin: Any = None,
) -> xr.Dataset:
    """Find when a forecast's interval grows too wide to be of use.

    Parameters
    ----------
    forecast
        From `forecast`, with a time dimension.
    response_scale
        The plausible range of the response: `(low, high)` or its length, a dict or Series of those
        by level, or a DataArray of lengths. By default the training range, which is 1 for a
        probability.
    threshold
        The most that the interval's width may be, as a share of that range. By default 1, or 0.5
        for a binary response.
    min_run
        The consecutive steps for which a limit must be passed, unless the forecast ends first.
    interval
        "observation", or "expected" for the interval of the expected response. A binary response
        always uses the latter, and so by default does an abundance that counts only sample.
    within_range
        Whether the horizon also ends where a driver leaves the training range. By default it does
        for trees and binary models, whose intervals stop widening there.
    origin
        The time from which the shelf life is counted. By default it is the end of the training
        data, or the forecast's first time if the fit does not know that.

    Returns
    -------
    xarray.Dataset
        `ratio`, the width over the range at each time; and for each series or cell:

        - `horizon`: the first time from which a limit is passed for `min_run` steps; else missing.
        - `cause`: "width", "range" or "not reached"; on layers, a categorical layer.
        - `at_least_until`: the last useful time.
        - `shelf_life`: from `origin` to the horizon, or to `at_least_until` without one.
        - `crossing`: when the ratio, interpolated, meets the threshold; and `horizon_mcse`, the
          Monte Carlo error of that. Lengths of time between dates are in years.
        - `projected_horizon`: without a horizon, where a clear trend would meet the threshold.

        The attribute `summary` says it in words, unless the forecast is on layers. `origin_rule`
        says how the origin was chosen.

    References
    ----------
    Petchey et al. (2015). The ecological forecast horizon, and examples of its uses and
    determinants. Ecology Letters 18.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> years = pd.DataFrame({"year": range(2000, 2040), "warmth": range(40)})
    >>> past = years[:10].assign(growth=[0, 2, 1, 4, 3, 6, 5, 8, 7, 9])
    >>> fit = bd.Linear("growth ~ warmth").fit(past, chains=2, draws=100, tune=50, random_seed=0)
    >>> future = bd.forecast(fit, years[10:], "year", env_noise={"warmth": 0.5})
    >>> life = bd.shelf_life(future, response_scale=8)
    >>> life["cause"].item(), life["origin"].item()
    ('width', 2009)
    """
    check_is_forecast(forecast)
    time = time_dimension(forecast)
    is_binary = _is_binary(forecast)
    prefix = interval_prefix(forecast, interval)
    threshold = (BINARY_THRESHOLD if is_binary else 1.0) if threshold is None else threshold
    if not (isinstance(min_run, numbers.Integral) and min_run >= 1 and 0 < threshold < np.inf):
        raise ValueError("threshold must be a positive number, and min_run a whole one from 1 up.")
    forecast = _in_time_order(forecast, time)
    start, origin_rule = _origin(forecast, time, origin)
    if forecast.attrs.get("has_history"):  # The earlier seasons only lead up to the forecast.
        forecast = forecast.isel({time: forecast[time] >= start.min()})
    scale = _scale(forecast, response_scale, time)
    if is_binary and (scale * threshold >= 1).any():
        warn("No interval of a probability is that wide. Lower threshold.")
    width = forecast[f"{prefix}upper"] - forecast[f"{prefix}lower"]
    scale = scale.astype(width.dtype)
    beyond = forecast["beyond_range"]
    if within_range is None:
        within_range, beyond = bool(forecast.attrs["saturates"]), forecast.get("saturated", beyond)
    result = _horizons(
        width / scale,
        forecast[f"{prefix}width_mcse"] / scale,
        (beyond > 0.5) & within_range,
        start,
        time,
        {"threshold": threshold, "min_run": min_run, "projects": not forecast.attrs["saturates"]},
    )
    result.attrs = forecast.attrs | {
        "threshold": threshold,
        "min_run": min_run,
        "interval": "observation" if prefix else "expected",
        "within_range": int(within_range),
        "origin": ", ".join(map(time_text, np.unique(start))),
        "origin_rule": origin_rule,
    }
    if is_map(result):
        return result.assign(cause=with_levels(result["cause"], dict(enumerate(CAUSES))))
    codes = result["cause"].fillna(len(CAUSES)).to_numpy().astype(int)
    result["cause"] = result["cause"].copy(data=np.array([*CAUSES, "no forecast"])[codes, ...])
    return result.assign_attrs(summary=summary_text(result))


def is_map(result: xr.Dataset) -> bool:
    return {"y", "x"} <= set(result.dims)


def _is_binary(forecast: xr.Dataset) -> bool:
    return "obs_width_mcse" not in forecast


def interval_prefix(forecast: xr.Dataset, interval: str | None) -> str:
    """What the names of the chosen interval's variables start with."""
    is_binary = _is_binary(forecast)
    if interval not in (None, "expected", None if is_binary else "observation"):
        raise ValueError("interval is 'expected' or, unless the response is binary, 'observation'.")
    if interval is None and forecast.attrs.get("is_never_observed"):
        return ""
    return "" if is_binary or interval == "expected" else "obs_"


def time_dimension(forecast: xr.Dataset) -> str:
    time = forecast.attrs.get("time")
    if time is None:
        raise ValueError("This forecast has no times. Name them with forecast(..., time='year').")
    if time not in forecast.dims or forecast.indexes.get(time, pd.Index([])).has_duplicates:
        raise ValueError(
            f"This needs a series with one forecast for each {time!r}. If times repeat, "
            "name the column that tells them apart with forecast(..., series=) or ensemble=."
        )
    return time


def _in_time_order(forecast: xr.Dataset, time: str) -> xr.Dataset:
    forecast = forecast.assign_coords({time: as_times(forecast[time].to_numpy(), time)})
    return forecast if forecast.indexes[time].is_monotonic_increasing else forecast.sortby(time)


def _origin(forecast: xr.Dataset, time: str, given: Any) -> tuple[xr.DataArray, str]:
    """The time from which the shelf life is counted, and in words what that is."""
    times = forecast[time]
    if given is None:
        first = times.isel({time: 0}, drop=True)
        end = forecast.get("training_end")
        # A hindcast, which stops before the training data do, is counted from its own start.
        if end is None or not (end < times.max()).all():
            return first, "the first time of the forecast"
        return end, "the end of the training data"
    are_dates = times.dtype.kind == "M"
    if are_dates == isinstance(given, numbers.Real) and not (are_dates and given % 1 == 0):
        example = "'2020-06-01'" if are_dates else "2020"
        raise ValueError(
            f"origin must be a time like the forecast's, such as {example}; got {given!r}."
        )
    start = as_times([pd.Timestamp(str(given)) if are_dates else given], "origin")[0]
    if start > times.max():
        raise ValueError(f"origin is {given!r}, after the forecast ends. Choose an earlier one.")
    return xr.DataArray(start), "the time that was given"


def _scale(forecast: xr.Dataset, given: Any, time: str) -> xr.DataArray:
    if given is None:
        return forecast["training_range"]
    if isinstance(given, Mapping | pd.Series):
        labels, entries = list(given.keys()), [entry for _, entry in given.items()]
        dims = [dim for dim in forecast["mean"].dims if dim not in (time, "y", "x")]
        found = {dim: level_positions(forecast[dim].to_numpy(), labels) for dim in dims}
        for dim, positions in found.items():
            if not np.isnan(positions).any():
                lengths = [_scale(forecast, entries[int(i)], time).item() for i in positions]
                return forecast[dim].copy(data=lengths)
        # A Series that names no level is a pair, such as a column's minimum and maximum.
        if isinstance(given, Mapping) or any(np.isfinite(p).any() for p in found.values()):
            raise ValueError("response_scale needs an entry for every level of the forecast.")
    if isinstance(given, xr.DataArray):
        scale = xr.align(forecast, given, join="exact")[1]
    else:
        values = np.asarray(given, float)
        scale = xr.DataArray(np.diff(values)[0] if values.shape == (2,) else values.squeeze())
        scale = scale if values.size <= 2 and np.isfinite(scale) else xr.DataArray(0)
    if (scale <= 0).any():
        raise ValueError(f"response_scale is (low, high) or a positive length; got {given!r}.")
    return scale


def _horizons(
    ratio: xr.DataArray,
    error: xr.DataArray,
    beyond: xr.DataArray,
    origin: xr.DataArray,
    time: str,
    rule: dict[str, Any],
) -> xr.Dataset:
    """Apply the rule along time, a chunk of cells at a time if the forecast is lazy."""
    times = ratio[time].to_numpy()
    are_dates = times.dtype.kind == "M"
    numbers = (times - times[0]) / YEAR if are_dates else times.astype(float)
    arrays = xr.apply_ufunc(
        apply_rule,
        *(a.chunk({time: -1}) if a.chunks else a for a in (ratio, error, beyond)),
        (origin - times[0]) / YEAR if are_dates else origin,
        kwargs={"times": numbers, **rule},
        input_core_dims=[[time], [time], [time], []],
        output_core_dims=[[]] * len(_RESULTS),
        dask="parallelized",
        output_dtypes=[float] * len(_RESULTS),
    )
    result = {}
    for (name, long_name), array in zip(_RESULTS.items(), arrays, strict=True):
        attrs = {"long_name": long_name}
        if are_dates and name in ("shelf_life", "horizon_mcse"):
            attrs["units"] = "years"
        elif are_dates and name != "cause":
            seconds = (array * YEAR.astype(float)).round()
            dates = times[0] + seconds.fillna(0).astype("int64") * np.timedelta64(1, "s")
            array = dates.where(seconds.notnull())
        result[name] = array.drop_attrs(deep=False).assign_attrs(attrs)
    result["origin"] = origin.drop_attrs(deep=False)
    return xr.Dataset(result | {"ratio": ratio.assign_attrs(long_name="Interval width / range")})
