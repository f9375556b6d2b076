"""Plots of what a community gives: associations, an ordination and the effects of traits."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from scipy.cluster import hierarchy

from bayesdm.plot import layout, style

# More names than this would not be legible along an axis.
_MOST_NAMED = 80


def associations(result: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Plot `bayesdm.associations`, with like species together. Uncertain pairs are left white.

    Examples
    --------
    >>> import bayesdm as bd
    >>> plots, traits = bd.datasets.virtual_community(100, 4)
    >>> model = bd.Community(bd.GLM("present ~ bio1"))
    >>> fit = model.fit(plots, species=traits.index, draws=50, thin=4, random_seed=1)
    >>> len(bd.plot.associations(bd.associations(fit)).get_xticks())
    4
    """
    if not (isinstance(result, xr.Dataset) and {"partner", "sign"} <= set(result.variables)):
        raise TypeError("plot.associations takes what bayesdm.associations returns.")
    orders = {
        dim: hierarchy.leaves_list(hierarchy.linkage(rows, "ward")) if len(rows) > 1 else [0]
        for dim in result["mean"].dims
        for rows in [result["mean"].transpose(dim, ...).to_numpy()]
    }
    result = result.isel(orders)
    is_same = result["partner"] == result[result["mean"].dims[0]]
    return _heat_map(result, (result["mean"] * abs(result["sign"])).where(~is_same), ax)


def trait_effects(result: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Plot `bayesdm.trait_effects`. An effect whose interval includes zero is left white.

    Examples
    --------
    >>> import bayesdm as bd
    >>> plots, traits = bd.datasets.virtual_community(100, 6)
    >>> model = bd.Community(bd.GLM("present ~ bio12"), traits=traits)
    >>> fit = model.fit(plots, species=traits.index, draws=50, thin=4, random_seed=1)
    >>> bd.plot.trait_effects(bd.trait_effects(fit)).get_yticklabels()[0].get_text()
    'leaf_size'
    """
    if not {"trait", "term"} <= set(getattr(result, "dims", ())):
        raise TypeError("plot.trait_effects takes what bayesdm.trait_effects returns.")
    return _heat_map(result, result["mean"] * (result["lower"] * result["upper"] > 0), ax)


def _heat_map(result: xr.Dataset, values: xr.DataArray, ax: Axes | None) -> Axes:
    is_new, limit = ax is None, float(abs(values).max()) or 1.0
    ax = style.axes(ax)
    image = ax.imshow(values, style.diverging(), vmin=-limit, vmax=limit, aspect="auto")
    for axis, dim in zip((ax.yaxis, ax.xaxis), values.dims, strict=True):
        names = list(map(layout.level_text, values[dim].to_numpy()))
        names = names if len(names) <= _MOST_NAMED else []
        axis.set_ticks(range(len(names)), names, fontsize=8)
    ax.tick_params("x", rotation=90)
    about = f"where its {100 * result.attrs['ci_prob']:g}% interval excludes 0"
    label = f"{result.attrs['long_name'].capitalize()}, {about}"
    ax.figure.colorbar(image, ax=ax, label=layout.wrapped(label, layout.BAR_LETTERS))
    if is_new:
        layout.make_room([ax], np.clip(layout.PER_LEVEL * np.array(values.shape[::-1]), 3, 11))
    return ax


def ordination(
    result: xr.Dataset, ax: Axes | None = None, colour: Any = None, named: int = 12
) -> Axes:
    """The biplot of `bayesdm.ordination`: sites are points, and species are arrows.

    Parameters
    ----------
    result
        Its first two axes are drawn. To map the axes, pass layers to `ordination` and use `map`.
    colour
        A number for each site, such as a column of the training table.
    named
        How many species to draw, from the longest arrow down.

    Examples
    --------
    >>> import bayesdm as bd
    >>> plots, traits = bd.datasets.virtual_community(100, 4)
    >>> model = bd.Community(bd.GLM("present ~ bio1"))
    >>> fit = model.fit(plots, species=traits.index, draws=50, thin=4, random_seed=1)
    >>> bd.plot.ordination(bd.ordination(fit), colour=plots["bio1"]).get_xlabel()[:6]
    'Axis 1'
    """
    if "loading" not in getattr(result, "variables", ()) or result.sizes.get("axis", 1) < 2:
        raise TypeError(
            "plot.ordination takes what bayesdm.ordination returns for the fitted sites, with two "
            "or more axes. For its result on layers, use plot.map."
        )
    ax, result = style.axes(ax, (6.5, 5.5)), result.isel(axis=slice(2))
    scores, loadings = result["mean"].to_numpy(), result["loading"].to_numpy()
    if colour is None:
        ax.scatter(scores[0], scores[1], s=10, color="0.7", linewidths=0)
    else:
        # A column of the table may have rows that the fit left out.
        values = colour.loc[result["obs"].to_numpy()] if len(colour) > len(scores.T) else colour
        points = ax.scatter(
            scores[0], scores[1], s=10, c=values, cmap=style.SEQUENTIAL, alpha=0.6, linewidths=0
        )
        ax.figure.colorbar(points, ax=ax, label=style.plain_text(getattr(colour, "name", "")))
    lengths, names = np.hypot(*loadings), result[result["loading"].dims[1]].to_numpy()
    tips = loadings * np.quantile(np.hypot(*scores), 0.97) / lengths.max()
    for j in np.argsort(-lengths)[:named]:
        x, y = tips[:, j]
        ax.annotate("", (x, y), (0, 0), arrowprops={"arrowstyle": "->", "color": style.RED})
        # Names that run on from their arrows seldom cross each other.
        angle = np.degrees(np.arctan2(y, x)) + (0 if x > 0 else 180)
        place: Any = {"ha": "left" if x > 0 else "right", "va": "center", "rotation": angle}
        ax.text(x, y, layout.level_text(names[j]), fontsize=8, rotation_mode="anchor", **place)
    ax.update_datalim(1.3 * tips.T)
    ax.autoscale_view()
    ax.set_aspect("equal", "datalim")
    shares = zip((ax.xaxis, ax.yaxis), result["axis"].values, result["share"].values, strict=True)
    for axis, number, share in shares:
        axis.set_label_text(f"Axis {number} ({share:.0%} of the variance)")
    return ax
