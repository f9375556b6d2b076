"""Plots of importance and of predictor selection."""

from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes

from bayesdm.plot import layout, style
from bayesdm.plot.names import sentence

if TYPE_CHECKING:
    from bayesdm.interpret.selection import Selection

INCHES_PER_BAR, INCHES_PER_LINE = 0.27, 0.18
NAME_LETTERS = 40


def importance(result: xr.Dataset, ax: Axes | None = None, most: int = 25) -> Axes:
    """Plot the `most` important predictors or pairs from `bayesdm.importance`, with intervals.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + bio12")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=1, draws=200, random_seed=0)
    >>> ax = bd.plot.importance(bd.importance(fit))
    """
    _require(result, "method", "importance")
    result = _as_pairs(result) if "partner" in result.dims else result
    levels = [dim for dim in result["mean"].dims if dim != "predictor"]
    ranked = _leading(result, most, result["mean"].mean(levels))
    ax, places = _ranked_axes(ranked, ax), np.arange(ranked.sizes["predictor"])
    ax.axvline(0, color=style.GREY, linewidth=0.7)
    series = layout.series_of(ranked, levels)
    for rank, (one, name, colour) in enumerate(series):
        dodged = places + 0.6 * ((rank + 0.5) / len(series) - 0.5)
        ax.hlines(dodged, one["lower"], one["upper"], color=colour, linewidth=1.5)
        ax.plot(one["mean"], dodged, "o", color=colour, label=name, ms=4 if levels else 6)
    if levels:
        title = style.plain_text(levels[0])
        ax.legend(title=title, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def importance_by_trees(result: xr.Dataset, ax: Axes | None = None, most: int = 25) -> Axes:
    """Plot the shares of splits from `bayesdm.importance_by_trees`, a line for each forest size.

    Real predictors lie further right in the smaller forests. The dotted line marks equal shares.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model, table = bd.BART("presence ~ bio1 + noise1"), bd.datasets.virtual_survey()
    >>> shares = bd.importance_by_trees(model, table, (5, 20), chains=1, draws=20, tune=20)
    >>> ax = bd.plot.importance_by_trees(shares)
    """
    _require(result, "trees", "importance_by_trees")
    ranked = _leading(result, most, result["mean"].sel(trees=result["trees"].min()))
    ax, places = _ranked_axes(ranked, ax), np.arange(ranked.sizes["predictor"])
    ax.axvline(1 / result.sizes["predictor"], color=style.GREY, linewidth=0.8, linestyle=":")
    shades = colormaps[style.SEQUENTIAL](np.linspace(0, 0.9, ranked.sizes["trees"]))
    for trees, shade in zip(ranked["trees"].to_numpy(), shades, strict=True):
        shares = ranked["mean"].sel(trees=trees)
        ax.plot(shares, places, "o-", color=shade, markersize=4, linewidth=1, label=str(trees))
    ax.set_xlim(left=0)
    ax.legend(title="Trees", frameon=False, fontsize="small", loc="lower right")
    return ax


def selection(result: "Selection | xr.Dataset", ax: Axes | None = None) -> Axes:
    """Plot the path of `bayesdm.select_predictors`: the held-out loss as predictors are dropped.

    A bar is one standard error of the difference from the best set, fold by fold.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model, table = bd.Logistic("presence ~ bio4 + noise1"), bd.datasets.virtual_survey()
    >>> ax = bd.plot.selection(bd.select_predictors(model, table, folds=2, draws=20, tune=20))
    """
    path = result if isinstance(result, xr.Dataset) else result.path
    _require(path, "chosen", "select_predictors")
    sizes, loss, error = (path[name].to_numpy() for name in ("size", "loss", "se"))
    places = np.arange(len(sizes))
    names, included = path["label"].to_numpy(), path["included"].to_numpy()
    dropped = [", ".join(names[changed]) for changed in np.diff(included, axis=0, prepend=True)]
    steps = zip(dropped, sizes, strict=True)
    labels = [f"without {gone} ({size})" if gone else f"all ({size})" for gone, size in steps]
    ax = _named_rows(labels, ax, "Dropped in turn\n(predictors left)")
    ax.axvline(loss.min(), color=style.GREY, linewidth=0.8, linestyle=":")
    ax.errorbar(loss, places, xerr=error, fmt="o-", color=style.BLUE, markersize=4, linewidth=1)
    chosen = path["chosen"].to_numpy().astype(bool)
    ax.plot(loss[chosen], places[chosen], "D", color=style.RED, zorder=3, label="Chosen")
    ax.set_xlabel(style.axis_label("loss", path["loss"].attrs))
    ax.legend(frameon=False, fontsize="small", loc="upper right")
    return ax


def _require(result: Any, mark: str, analysis: str) -> None:
    if not (isinstance(result, xr.Dataset) and (mark in result.attrs or mark in result.variables)):
        raise ValueError(f"This plot takes the result of bayesdm.{analysis}.")


def _as_pairs(result: xr.Dataset) -> xr.Dataset:
    """The upper triangle of the matrix, as if each pair were a predictor."""
    layout.require_dims(result["mean"], ["predictor", "partner"])
    matrix = result.sel(partner=result["predictor"].to_numpy())
    names = matrix.coords.get("label", matrix["predictor"]).to_numpy()
    first, second = np.triu_indices(len(names), 1)
    if len(first) == 0:
        raise ValueError("A model with one predictor has no pairs to plot.")
    pairs = {
        name: ("predictor", matrix[name].transpose("predictor", ...).to_numpy()[first, second])
        for name in ("mean", "lower", "upper")
    }
    joined = zip(names[first], names[second], strict=True)
    labels = [f"{a} \N{MULTIPLICATION SIGN} {b}" for a, b in joined]
    return xr.Dataset(pairs, {"label": ("predictor", labels)}, result.attrs)


def _leading(result: xr.Dataset, most: int, score: xr.DataArray) -> xr.Dataset:
    return result.isel(predictor=np.argsort(-score.to_numpy(), kind="stable")[:most])


def _named_rows(names: Any, given: Axes | None, title: str = "") -> Axes:
    """Axes with a row for each name, from the top down."""
    labels = [layout.wrapped(name, NAME_LETTERS) for name in names]
    lines = max(label.count("\n") + 1 for label in labels)
    height = len(labels) * max(INCHES_PER_BAR, INCHES_PER_LINE * lines)
    ax = style.axes(given, (6, max(1.1 + height, 2.8)))
    ax.set_yticks(range(len(labels)), labels)
    ax.set(ylim=(len(labels) - 0.5, -0.5), ylabel=title)
    if given is None:
        layout.make_room([ax], (layout.SINGLE[0], height))
    return ax


def _ranked_axes(ranked: xr.Dataset, ax: Axes | None) -> Axes:
    ax, name = _named_rows(ranked["label"].to_numpy(), ax), ranked.attrs["long_name"]
    ax.set_xlabel(sentence(name))
    ax.locator_params(axis="x", nbins=5)
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)
    return ax
