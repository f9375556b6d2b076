"""Quantile residuals against the fitted value, each predictor, space and time."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from bayesdm.plot import layout, style
from bayesdm.support.labels import require_names
from bayesdm.validate.residual_tests import quantile_bins

_MOST_PREDICTORS, _MOST_BINS, _ROWS_IN_A_BIN = 12, 10, 30
_QUARTILES = (0.25, 0.5, 0.75)


def residuals(result: xr.Dataset, predictors: Sequence[str] | None = None, ax: Any = None) -> Any:
    """Plot `bayesdm.residuals` against normal quantiles, the fit, predictors, time and space.

    Under a right model the first panel follows its diagonal, the orange quartiles follow the grey
    lines, and the map has no patches. `predictors` are by default the first 12. Returns the Axes.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ bio1")
    >>> fit = model.fit(bd.datasets.virtual_survey(100), chains=1, random_seed=0)
    >>> bd.plot.residuals(bd.residuals(fit, quiet=True))[0].get_ylabel()
    'Residual'
    """
    if "residual" not in getattr(result, "data_vars", ()):
        raise TypeError("plot.residuals takes what bayesdm.residuals returns.")
    layout.require_dims(result["residual"], ["obs"])
    result = result.isel(obs=result["residual"].notnull().to_numpy())
    known = result["predictor"].to_numpy().tolist()
    names = [predictors] if isinstance(predictors, str) else predictors
    names = known[:_MOST_PREDICTORS] if names is None else names
    require_names(names, known, "predictor")
    described = json.loads(result["value"].attrs.get("predictors", "{}"))
    along = [(n, result["value"].sel(predictor=n).to_numpy(), described.get(n, {})) for n in names]
    if "time" in result and result["time"].attrs.get("long_name") not in names:
        along.append(("time", result["time"].to_numpy(), result["time"].attrs))
    count, values = 2 + len(along) + ("east" in result), result["residual"].to_numpy()
    panels = layout.few_panels(count, ax, (3.6, 2.9), "Choose fewer with predictors=.")
    _against_normal(panels[0], values)
    # Ranks spread out fitted values that are skewed, as those of counts are.
    _against(panels[1], result["fitted"].to_series().rank(pct=True).to_numpy(), values)
    layout.label_axis(panels[1].xaxis, f"Rank of {result.attrs.get('long_name', 'fitted value')}")
    for panel, (name, x, attrs) in zip(panels[2:], along, strict=False):
        _against(panel, x, values, attrs.get("levels"))
        layout.label_axis(panel.xaxis, name, attrs)
    if "east" in result:
        _over_space(panels[-1], result, result.attrs)
    if ax is None:
        layout.make_room(panels)
    return np.array(panels)


def _dot_size(count: int) -> float:
    return float(np.clip(3000 / count, 2, 14))


def _against_normal(ax: Axes, values: np.ndarray) -> None:
    expected = ndtri((np.arange(len(values)) + 0.5) / len(values))
    ax.axline((0, 0), slope=1, color=style.GREY, linewidth=0.8)
    ax.scatter(expected, np.sort(values), 8, style.BLUE, linewidths=0, rasterized=True)
    ax.set(xlabel="Normal quantile", ylabel="Residual")


def _against(ax: Axes, x: np.ndarray, values: np.ndarray, levels: Any = None) -> None:
    x, values = x[~np.isnan(x)], values[~np.isnan(x)]
    shown, size = x, _dot_size(max(len(x), 1))
    bins = quantile_bins(x, int(np.clip(len(x) // _ROWS_IN_A_BIN, 2, _MOST_BINS)))
    if levels:
        shown, bins = x + np.random.default_rng(0).uniform(-0.25, 0.25, len(x)), x
        labels = list(map(layout.level_text, levels))
        ax.set_xticks(range(len(levels)), labels, rotation=90 if len("".join(labels)) > 30 else 0)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=not (x % 1).any()))
    ax.scatter(shown, values, size, style.BLUE, alpha=0.4, linewidths=0, rasterized=True)
    for quartile in _QUARTILES:
        ax.axhline(ndtri(quartile), color=style.GREY, linewidth=0.8)
    groups = [bins == position for position in np.unique(bins)]
    middles = [np.median(x[group]) for group in groups]
    quartiles = [np.quantile(values[group], _QUARTILES) for group in groups]
    ax.plot(
        middles,
        quartiles,
        "_" if levels else "-",
        color=style.ORANGE,
        markersize=14,
        markeredgewidth=2,
    )
    ax.set_ylabel("Residual")


def _over_space(ax: Axes, result: xr.Dataset, attrs: Mapping[Any, Any]) -> None:
    places = result[["east", "north", "residual"]].to_dataframe().groupby(["east", "north"])
    # Over the root of their number, the residuals at one place are standard normal again.
    pooled = (places["residual"].sum() / np.sqrt(places.size())).reset_index(name="residual")
    dots = ax.scatter(
        pooled["east"],
        pooled["north"],
        1.5 * _dot_size(max(len(pooled), 1)),
        pooled["residual"],
        cmap=f"{style.DIVERGING}_r",
        vmin=-2.5,
        vmax=2.5,
        linewidths=0,
        rasterized=True,
    )
    ax.figure.colorbar(dots, ax=ax, label="Residual", extend="both")
    names = ("Longitude", "Latitude") if attrs.get("on_earth") else ("x", "y")
    ax.set(xlabel=names[0], ylabel=names[1])
    ax.xaxis.set_major_locator(MaxNLocator(4))
