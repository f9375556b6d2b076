"""Maps of what a projection changes, and of where it is an extrapolation."""

from itertools import cycle
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, TwoSlopeNorm
from matplotlib.ticker import MaxNLocator

from bayesdm.forecasting.ranges.estimates import DECLINES
from bayesdm.forecasting.ranges.futures import DISPERSAL, dispersal_name, period_dim, period_order
from bayesdm.geo.dimensions import extra_dims, step_labels
from bayesdm.plot import style
from bayesdm.plot.categories import leading_categories, long_names
from bayesdm.plot.maps import decimated, draw_panels
from bayesdm.support.labels import with_levels

_FATES = {
    "kept": style.GREEN,
    "gained": style.BLUE,
    "lost": style.RED,
    "never in range": style.NEUTRAL,
}
_LINES = (("--", "s"), ("-", "o"), (":", "^"), ("-.", "D"))


def novelty(result: xr.Dataset, ax: Any = None) -> Any:
    """Map MESS, red beyond the training range and blue within, and the predictor most beyond it.

    A time or scenario dimension gives panels for each value, on one colour scale. Given a single
    Axes, it maps MESS alone. It returns the Axes, or an array of them with those of MESS first.

    Examples
    --------
    >>> import bayesdm as bd
    >>> layers = bd.datasets.virtual_landscape((30, 40))
    >>> table = bd.training_table(bd.datasets.virtual_occurrences(layers, 50), layers)
    >>> fit = bd.RandomForest("presence ~ bio1 + bio12", trees=5).fit(table, progressbar=False)
    >>> mess, predictor = bd.plot.novelty(bd.novelty(fit, layers, progressbar=False))
    >>> mess.get_title()
    '0.0% of cells beyond the training range'
    """
    if not isinstance(result, xr.Dataset) or "mess" not in result or "obs" in result.dims:
        raise TypeError("plot.novelty takes what bayesdm.novelty returns for layers.")
    layers = decimated(result[["mess", "most_dissimilar"]]).compute()
    mess, worst = layers["mess"], layers["most_dissimilar"]
    low, high = np.nanmin(mess.values, initial=-10), np.nanmax(mess.values, initial=10)
    look = {"cmap": _novel_and_familiar(), "norm": TwoSlopeNorm(0, low, high)}
    shown = [(mess, look | {"label": "Novel  ←  MESS  →  familiar", "vmin": None, "vmax": None})]
    if not isinstance(ax, Axes):
        codes = (worst + 1).where(mess < 0, 0).where(mess.notnull())
        layer, options = leading_categories(codes, ["none", *long_names(worst)])
        shown.append((layer, options | {"label": ""}))
    drawn = draw_panels(shown, ax)
    similarity, *predictors = np.split(np.ravel(drawn), len(shown))
    # Each half of the bar has its own scale, and needs its own ticks.
    ticks = np.union1d(*(MaxNLocator(3).tick_values(*ends) for ends in ((low, 0), (0, high))))
    for panel in similarity:
        values = panel.images[-1].get_array().compressed()
        panel.images[-1].colorbar.set_ticks(ticks[(low <= ticks) & (ticks <= high)])
        share = (values < 0).sum() / max(len(values), 1)
        _add_title(panel, f"{share:.1%} of cells beyond the training range")
    for panel in np.ravel(predictors):
        _add_title(panel, "Predictor furthest beyond its range")
    return drawn


def _novel_and_familiar() -> ListedColormap:
    """It jumps at zero, so that a cell just beyond the range is unlike one just within it."""
    novel = colormaps["YlOrRd"](np.linspace(1, 0.5, 128))
    familiar = colormaps["Blues"](np.linspace(0.25, 0.75, 128))
    return ListedColormap(np.vstack([novel, familiar]))


def _add_title(ax: Axes, text: str) -> None:
    ax.set_title(f"{ax.get_title()}\n{text}".strip())


def range_change(result: xr.Dataset, ax: Any = None) -> Any:
    """Map the result of `bayesdm.range_change`: each cell's fate, and its probability.

    Further dimensions give a panel for each value. Given those, or a single Axes, it maps the fate
    alone. It returns the Axes, or an array of them.

    Examples
    --------
    >>> import bayesdm as bd
    >>> now = bd.datasets.virtual_landscape((30, 40))
    >>> table = bd.training_table(bd.datasets.virtual_occurrences(now, 50), now)
    >>> fit = bd.RandomForest("presence ~ bio1", trees=5).fit(table, progressbar=False)
    >>> cooler = now.assign(bio1=(now["bio1"] - 2).clip(now["bio1"].min()))
    >>> ax = bd.plot.range_change(bd.range_change(fit, now, cooler, 0.5, progressbar=False))
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['kept', 'gained', 'lost', 'never in range']
    """
    *changes, _ = _FATES
    if not isinstance(result, xr.Dataset) or not set(changes) <= set(result):
        raise TypeError("plot.range_change takes what bayesdm.range_change returns.")
    layers = decimated(result[[name for name in (*changes, "fate") if name in result]]).compute()
    never = 1 - layers[changes].to_dataarray("fate").sum("fate", skipna=False)
    chances = layers[changes].assign(never=never).to_dataarray("fate")
    position = layers.get("fate", chances.fillna(0).argmax("fate")).fillna(0).astype(int)
    chance = chances.isel(fate=position).drop_vars("fate").drop_attrs(deep=False)
    fate = position.where(chance.notnull())
    shown: list[Any] = [
        (with_levels(fate, dict(enumerate(_FATES))), {"colours": _FATES, "label": "Range"})
    ]
    # A model with a single estimate is sure of every cell.
    if not isinstance(ax, Axes) and not extra_dims(fate) and (chance < 1).any():
        look = {"cmap": "magma_r", "vmin": 0, "vmax": 1, "label": "Probability of that fate"}
        shown.append((chance, look))
    return draw_panels(shown, ax)


def range_trend(result: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Plot the net change of `bayesdm.range_change` in each period, with its interval.

    Each scenario has a colour, and each distance of dispersal a style of line. Grey lines mark the
    declines of 30, 50 and 80% that the IUCN Red List uses.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2)")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=2, draws=50, tune=50, random_seed=0)
    >>> layers = bd.datasets.virtual_landscape((6, 8), years=[2020, 2025, 2030])
    >>> change = bd.range_change(fit, layers.sel(time=2020), layers, dispersal_km=[0, 500])
    >>> [text.get_text() for text in bd.plot.range_trend(change).get_legend().get_texts()]
    ['no dispersal', 'dispersal of 500 km']
    """
    if not isinstance(result, xr.Dataset) or "percent" not in result:
        raise TypeError("plot.range_trend takes what bayesdm.range_change returns.")
    net = result[["percent", "percent_lower", "percent_upper"]].sel(change="net")
    if not (dims := [dim for dim in net["percent"].dims if dim != DISPERSAL]):
        raise ValueError(
            "The result has one future. Give range_change several periods or scenarios."
        )
    period = period_dim(net)
    along = period or dims[-1]
    net = net.isel({period: period_order(net)}) if period else net
    others = [dim for dim in dims if dim != along]
    series = list(np.ndindex(*(net.sizes[dim] for dim in others)))
    kinds = net[DISPERSAL].values.ravel() if DISPERSAL in net.coords else [None]
    ax, steps = style.axes(ax, (7.5, 4)), np.arange(net.sizes[along])
    # Side by side, so that the intervals do not hide each other.
    offsets = iter(np.linspace(-0.2, 0.2, len(series) * len(kinds) + 2)[1:-1])
    for at, colour in zip(series, style.colours(len(series)), strict=True):
        names = [step_labels(net, dim)[i] for dim, i in zip(others, at, strict=True)]
        for (kind, km), (line, marker) in zip(enumerate(kinds), cycle(_LINES)):
            chosen = dict(zip(others, at, strict=True)) | {DISPERSAL: kind}
            one, x = net.isel(chosen, missing_dims="ignore"), steps + next(offsets)
            label = ", ".join(names if km is None else [*names, dispersal_name(km)])
            looks = {"marker": marker, "linestyle": line if period else "none", "color": colour}
            ax.plot(x, one["percent"], label=style.plain_text(label), **looks)
            ax.vlines(x, one["percent_lower"], one["percent_upper"], colour, alpha=0.6)
    ax.set_ylim(ax.get_ylim())
    for decline in (0, *DECLINES):
        ax.axhline(-decline, color=style.NEUTRAL if decline else style.GREY, linewidth=1, zorder=0)
    ax.set_xticks(steps, list(map(style.plain_text, step_labels(net, along))))
    ax.set_ylabel("Net change in the area of the range (%)")
    if others or DISPERSAL in net.coords:
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
