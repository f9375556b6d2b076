"""Plots of forecasts, their variance and their shelf life."""

import itertools
from collections.abc import Callable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayesdm.forecasting import horizon
from bayesdm.forecasting.decomposition import decompose_uncertainty
from bayesdm.forecasting.forecasts import check_is_forecast
from bayesdm.forecasting.horizon_text import time_text
from bayesdm.forecasting.parts import variance_parts
from bayesdm.formula.columns import encode_labels, encode_numbers, level_positions, require_columns
from bayesdm.formula.matrix import INTERCEPT
from bayesdm.plot import layout, maps, style
from bayesdm.plot.priors import prior_posterior
from bayesdm.posterior.fit import Fit
from bayesdm.support.labels import listing, with_levels

_SERIES_SIZE = (5.2, 3.5)
# The share of a panel's height that one entry of its legend takes.
_LEGEND_LINE = 0.085
_PART_COLOURS = {
    "param_var": style.BLUE,
    "env_var": style.ORANGE,
    "temporal_var": style.PURPLE,
    "residual_var": "0.75",
}
_TERM_COLOURS = (style.GREEN, style.SKY, style.RED, style.YELLOW, "0.3")


def fan(
    forecast: xr.Dataset,
    table: pd.DataFrame | None = None,
    interval: str | None = None,
    ax: Any = None,
) -> Any:
    """Draw a forecast's mean and nested intervals through time, with a panel for each series.

    `table` holds observations to mark. `interval` is "observation" or "expected", with the default
    of `shelf_life`. Returns one Axes, or an array of them.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> years = pd.DataFrame({"year": range(2000, 2020), "warmth": range(20)})
    >>> past = years[:8].assign(growth=[0, 2, 1, 4, 3, 6, 5, 8])
    >>> fit = bd.Linear("growth ~ warmth").fit(past, chains=1, draws=200, random_seed=0)
    >>> future = bd.forecast(fit, years[8:], "year")
    >>> ax = bd.plot.fan(future, past)
    """
    check_is_forecast(forecast)
    prefix = horizon.interval_prefix(forecast, interval)

    def draw(ax: Axes, one: xr.Dataset, times: np.ndarray) -> None:
        bands = {one.attrs["ci_prob"]: (one[f"{prefix}lower"], one[f"{prefix}upper"])}
        if "level" in one.dims:
            band = one[f"{prefix}band"].transpose("level", "bound", ...)
            bands = dict(zip(one["level"].to_numpy(), band.to_numpy(), strict=True))
        shades = plt.get_cmap("Blues")(np.linspace(0.18, 0.6, len(bands)))
        for level, shade in zip(sorted(bands, reverse=True), shades, strict=True):
            ax.fill_between(
                times, *bands[level], color=shade, linewidth=0, label=f"{100 * level:g}%"
            )
        ax.plot(times, one["mean"], color="#08306B", label="Mean")
        if table is not None:
            _mark_observations(ax, one, table)
        ax.set_ylabel(style.plain_text(one.attrs["response" if prefix else "long_name"]))
        low, high = ax.get_ylim()
        ax.set_ylim(low, high + 0.2 * (high - low))  # room for the legend
        if "classes" in one.attrs and high > 0.8:
            ax.set_yticks(np.linspace(0, 1, 5))

    return _draw_series(forecast, "mean", draw, ax, ncols=3, columnspacing=1)


def _mark_observations(ax: Axes, one: xr.Dataset, table: pd.DataFrame) -> None:
    time, response = one.attrs["time"], one.attrs["response"]
    require_columns(table, [time, response])
    for name, label in one.coords.items():
        if label.ndim == 0 and name in table and name not in ("x", "y"):
            table = table[level_positions(table[name], [label.item()]) == 0]
    column, classes = table[response], one.attrs.get("classes")
    values = encode_numbers(column) if classes is None else encode_labels(column, classes)
    ax.plot(table[time].to_numpy(), values, "o", color="black", markersize=3, label="Observed")


def variance(decomposition: xr.Dataset, share: bool = False, ax: Any = None) -> Any:
    """Stack the parts of a forecast's variance through time, or map each at the last time.

    With `share`, they are fractions of the total. Returns one Axes, or an array of them.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> years = pd.DataFrame({"year": range(2000, 2020), "warmth": range(20)})
    >>> past = years[:8].assign(growth=[0, 2, 1, 4, 3, 6, 5, 8])
    >>> fit = bd.Linear("growth ~ warmth").fit(past, chains=1, draws=200, random_seed=0)
    >>> future = bd.forecast(fit, years[8:], "year")
    >>> ax = bd.plot.variance(future, share=True)
    """
    if "total_var" not in decomposition:
        decomposition = decompose_uncertainty(decomposition)
    labels = variance_parts(decomposition)
    names = list(labels)
    of_terms = [name for name in names if name not in _PART_COLOURS]
    colours = _PART_COLOURS | dict(zip(of_terms, itertools.cycle(_TERM_COLOURS)))
    parts = decomposition[names] / (decomposition["total_var"] if share else 1)
    parts.attrs = decomposition.attrs
    label = "Share of variance" if share else "Variance"
    if horizon.is_map(parts):
        time = parts.attrs.get("time")
        parts = parts.sortby(time).isel({time: [-1]}) if time in parts.dims else parts
        labelled = {
            n: parts[n].assign_attrs(long_name=f"{label}: {labels[n].lower()}") for n in names
        }
        return maps.map(parts.assign(labelled), ax)

    def draw(ax: Axes, one: xr.Dataset, times: np.ndarray) -> None:
        shown = [name for name in reversed(names) if one[name].any()]
        ax.stackplot(
            times,
            [one[name].to_numpy() for name in shown],
            labels=[labels[name] for name in shown],
            colors=[colours[name] for name in shown],
        )
        below_legend = max(1 - _LEGEND_LINE * len(shown), 0.3)
        ax.set(ylabel=label, ylim=(0, 1 if share else ax.get_ylim()[1] / below_legend))
        ax.margins(x=0)

    return _draw_series(parts, "param_var", draw, ax, frameon=share, reverse=True)


def shelf_life(result: xr.Dataset, ax: Any = None) -> Any:
    """Draw the interval's relative width against its threshold, or map shelf life and its cause.

    Returns one Axes, or an array of them.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> years = pd.DataFrame({"year": range(2000, 2020), "warmth": range(20)})
    >>> past = years[:8].assign(growth=[0, 2, 1, 4, 3, 6, 5, 8])
    >>> fit = bd.Linear("growth ~ warmth").fit(past, chains=1, draws=200, random_seed=0)
    >>> future = bd.forecast(fit, years[8:], "year")
    >>> ax = bd.plot.shelf_life(bd.shelf_life(future))
    """
    if "horizon" not in result:
        raise ValueError("This is not a shelf life. Pass the result of bayesdm.shelf_life.")
    if not horizon.is_map(result):
        return _draw_series(result, "ratio", _draw_ratio, ax)
    result = result[["shelf_life", "cause"]].compute()
    origin, units = result.attrs.get("origin"), result["shelf_life"].attrs.get("units", "time")
    label = f"Shelf life ({units} after {origin})" if origin else "Shelf life"
    causes = (
        "nothing, so it is\nat least this long",
        f"an interval wider\nthan {result.attrs['threshold']:.0%} of the\nresponse's span",
        "a predictor beyond\nthe training data",
    )
    colours = dict(zip(causes, ("0.85", style.RED, style.BLUE), strict=True))
    cause = with_levels(result["cause"], dict(enumerate(causes)))
    shown: list[Any] = [
        (result["shelf_life"], {"label": style.plain_text(label), "vmin": 0}),
        (cause, {"label": "What ends it", "colours": colours}),
    ]
    return maps.draw_panels(shown[:1] if isinstance(ax, Axes) else shown, ax)


def _draw_ratio(ax: Axes, one: xr.Dataset, times: np.ndarray) -> None:
    ax.plot(times, one["ratio"], color=style.BLUE)
    ax.axhline(one.attrs["threshold"], color="0.25", linestyle="--", linewidth=1, label="Threshold")
    end, until = one["horizon"].data[()], one["at_least_until"].data[()]
    if not np.isnan(end):
        why = "too wide" if one["cause"] in ("width", 1) else "beyond the training range"
        ax.axvspan(end, times[-1], color=style.RED, alpha=0.08, linewidth=0)
        ax.axvline(end, ymax=0.8, color=style.RED, label=f"Horizon {time_text(end)}: {why}")
    elif not np.isnan(until):
        ax.plot([], [], " ", label=f"Useful at least until {time_text(until)}")
    top = 1.3 * max(one.attrs["threshold"], float(one["ratio"].max()))
    ax.set(ylabel=f"Width of {100 * one.attrs['ci_prob']:g}% interval / range", ylim=(0, top))


def forecast_summary(
    idata: xr.DataTree,
    forecast: xr.Dataset,
    life: xr.Dataset | None = None,
    *,
    table: pd.DataFrame | None = None,
    term: str | None = None,
    ax: Any = None,
) -> Figure:
    """One figure of a series: prior and posterior, fan, variance and shelf life.

    `life` is from `shelf_life`, by default with its own defaults. `term` is the coefficient to
    show, by default the first slope; a tree model has none, and shows shares of variance instead.
    `table` holds observations to mark, and `ax` is four Axes.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> years = pd.DataFrame({"year": range(2000, 2020), "warmth": range(20)})
    >>> past = years[:8].assign(growth=[0, 2, 1, 4, 3, 6, 5, 8])
    >>> fit = bd.Linear("growth ~ warmth").fit(past, chains=1, draws=200, random_seed=0)
    >>> future = bd.forecast(fit, years[8:], "year")
    >>> figure = bd.plot.forecast_summary(fit, future)
    """
    check_is_forecast(forecast)
    if dims := [dim for dim in forecast["mean"].dims if dim != forecast.attrs.get("time")]:
        raise ValueError(f"This figure shows one series. Choose among {listing(dims)} with .sel().")
    fit = Fit(idata)
    life = horizon.shelf_life(forecast) if life is None else life
    panels = style.panels(4, ax, columns=2, size=(4.6, 3.2))
    if "beta_standardised" in fit.posterior:
        first = str(next(iter(fit.posterior["term"].values), INTERCEPT))
        prior_posterior(idata, [term or first], panels[0])
    else:
        variance(forecast, share=True, ax=panels[0])
    fan(forecast, table, life.attrs["interval"], panels[1])
    variance(forecast, ax=panels[2])
    shelf_life(life, panels[3])
    for panel, letter in zip(panels, "abcd", strict=True):
        panel.set_title(letter, loc="left", fontweight="bold")
    figure = panels[0].get_figure(root=True)
    assert figure is not None
    return figure


def _draw_series(
    result: xr.Dataset,
    variable: str,
    draw: Callable[[Axes, xr.Dataset, np.ndarray], None],
    ax: Any,
    **legend: Any,
) -> Any:
    """Call `draw` on a panel for each series of the result."""
    time = horizon.time_dimension(result)
    dims = [dim for dim in result[variable].dims if dim != time]
    has_values = result[variable].notnull().any(time).to_numpy()
    series = np.argwhere(has_values | ~has_values.any())
    panels = layout.few_panels(
        len(series), ax, _SERIES_SIZE, f"Choose among {listing(dims)} with .sel()."
    )
    for panel, index in zip(panels, series, strict=True):
        one = result.isel(dict(zip(dims, index, strict=True))).sortby(time).compute()
        one = one.isel({time: one[variable].notnull().to_numpy()})
        times = one[time].to_numpy()
        if len(times):
            draw(panel, one, times)
        panel.set_xlabel(style.plain_text(time))
        panel.set_title(style.plain_text(", ".join(f"{d} {one[d].item()}" for d in dims)))
        _tick_times(panel, times)
        if len(times) and (panel is panels[0] or variable == "ratio"):
            panel.legend(**{"frameon": False, "loc": "upper left", "fontsize": "small"} | legend)
    return style.one_or_array(panels)


def _tick_times(ax: Axes, times: np.ndarray) -> None:
    if times.dtype.kind == "M":
        ax.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:
        ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
