"""Plots of response curves and surfaces."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesdm.plot import layout, style
from bayesdm.plot.names import sentence

MOST_PANELS = 36
MOST_NAMED = 60  # levels that a figure grows for; the names of more are shrunk
MOST_SERIES = 12  # levels of a second predictor that are still drawn as a curve each

type Curves = xr.Dataset | xr.DataTree


def partial_dependence(result: Curves, ax: Any = None, rug: bool = True) -> Any:
    """Plot the result of `bayesdm.partial_dependence`.

    A number gives a line in its credible band, a category a point and bar for each level, a pair
    of numbers a surface, and a pair with a category a curve for each level.

    Parameters
    ----------
    result
        One curve or surface, or a DataTree of them, which gives panels on one vertical scale.
    ax
        One Axes for each panel.
    rug
        Mark where the data lie, and count the rows at each level.

    Returns
    -------
    matplotlib.axes.Axes or numpy.ndarray of them
        An array for a DataTree.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + bio12")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=1, draws=200, random_seed=0)
    >>> ax = bd.plot.partial_dependence(bd.partial_dependence(fit, "bio1"))
    """
    return _each_panel(result, ax, rug, _draw_average, "Partial dependence")


def accumulated_effects(result: Curves, ax: Any = None, rug: bool = True) -> Any:
    """Plot the result of `bayesdm.accumulated_effects`, as `partial_dependence` does.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + bio12")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=1, draws=200, random_seed=0)
    >>> ax = bd.plot.accumulated_effects(bd.accumulated_effects(fit, "bio1"))
    """
    return _each_panel(result, ax, rug, _draw_about_zero, "Accumulated local effect")


def individual_curves(result: Curves, ax: Any = None, rug: bool = True) -> Any:
    """Plot each row's mean curve from `bayesdm.individual_curves`, and their average in bold.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + bio12")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=1, draws=200, random_seed=0)
    >>> ax = bd.plot.individual_curves(bd.individual_curves(fit, "bio1"))
    """
    return _each_panel(result, ax, rug, _draw_individuals, "Individual curves")


def _each_panel(
    result: Curves, ax: Any, rug: bool, draw: Callable[[xr.Dataset, Axes], None], analysis: str
) -> Any:
    is_many = isinstance(result, xr.DataTree) and not result.is_leaf
    parts: list[Any] = list(result.children.values()) if is_many else [result]
    parts = [part.to_dataset() if isinstance(part, xr.DataTree) else part for part in parts]
    if not all(getattr(part, "attrs", {}).get("analysis") == analysis for part in parts):
        raise ValueError(f"This plot takes the result of the analysis of its name ({analysis}).")
    if len(parts) > MOST_PANELS:
        raise ValueError(
            f"That would be {len(parts)} panels, and {MOST_PANELS} is the most. Choose predictors."
        )
    columns = 2 if len(parts) == 4 else 3 if len(parts) <= 9 else 4
    panels = style.panels(len(parts), ax, columns) if is_many else [style.axes(ax)]
    curves, levels = [], np.zeros(2)
    for part, panel in zip(parts, panels, strict=True):
        dims = _grid_dims(part)
        for side, dim in enumerate(dims):
            if _is_by_level(part[dim]):
                levels[side] = max(levels[side], part.sizes[dim])
        if len(dims) == 2 and not _has_few_levels(part[dims[-1]]):
            _draw_surface(part, panel, rug)
            continue
        draw(part, panel)
        # Of fits by level, the marks and counts are those of one alone.
        marks = rug and part.attrs.get("by") not in part.coords
        _label_axis(part[dims[0]], panel.xaxis, marks)
        panel.set_ylabel(_quantity(part))
        if marks and "rug" in part[dims[0]].attrs:
            _draw_rug(part[dims[0]], panel)
        curves.append(panel)
    if ax is None:
        _share_vertical_scale(curves, [panels[i] for i in range(0, len(panels), columns)])
        layout.move_legends_aside(panels)
        least = layout.PANEL if is_many else layout.SINGLE
        layout.make_room(panels, np.maximum(least, layout.PER_LEVEL * levels.clip(max=MOST_NAMED)))
    return np.array(panels) if is_many else panels[0]


def _quantity(part: xr.Dataset) -> str:
    name = part.attrs["long_name"]
    # The response's own name keeps its case.
    is_own_wording = name.startswith(("probability of", "expected", "relative", "change in"))
    name = sentence(name) if is_own_wording else name
    return layout.wrapped(name, layout.SIDE_LETTERS)


def _is_by_level(grid: xr.DataArray) -> bool:
    return "rows" in grid.attrs or grid.dtype.kind not in "iuf"


def _has_few_levels(grid: xr.DataArray) -> bool:
    return _is_by_level(grid) and len(grid) <= MOST_SERIES


def _series_dims(part: xr.Dataset) -> list[str]:
    """Those that are no predictor's: of fits by level, and of classes."""
    return [dim for dim in (part.attrs.get("by", ""), "class") if dim in part.dims]


def _grid_dims(part: xr.Dataset) -> list[str]:
    """The predictors' dimensions, with one that can be drawn as separate curves last."""
    dims = [str(dim) for dim in part["mean"].dims if dim not in ("obs", *_series_dims(part))]
    if not dims:
        raise ValueError("There is no grid left to plot along. Select a range, not one value.")
    return sorted(dims, key=lambda dim: _has_few_levels(part[dim]))


def _in_order(part: xr.Dataset) -> xr.Dataset:
    return part.sortby([dim for dim in _grid_dims(part) if not _is_by_level(part[dim])] or [])


def _places(grid: xr.DataArray) -> np.ndarray:
    return np.arange(len(grid)) if _is_by_level(grid) else grid.to_numpy()


def _series(part: xr.Dataset) -> tuple[list[tuple[xr.Dataset, str, Any]], str]:
    """A curve, name and colour for each fit, class and level, and a title for their legend."""
    dims = [*_grid_dims(part)[1:], *_series_dims(part)]
    title = ", ".join(style.axis_label(dim, part[dim].attrs) for dim in dims)
    return layout.series_of(part, dims), title


def _legend(ax: Axes, handles: list[Any], series: list[Any], title: str) -> None:
    if title:
        names = [name for _, name, _ in series]
        ax.legend(handles, names, title=title, frameon=False, fontsize="small", alignment="left")


def _draw_average(part: xr.Dataset, ax: Axes) -> None:
    part = _in_order(part)
    grid, (series, title) = part[_grid_dims(part)[0]], _series(part)
    handles = []
    for rank, (curve, _, colour) in enumerate(series):
        # Fits by level may each have had a grid of their own.
        is_known = curve["mean"].notnull().to_numpy()
        places, curve = _places(grid)[is_known], curve.isel({grid.name: is_known})
        bounds = (curve["lower"].to_numpy(), curve["upper"].to_numpy())
        if _is_by_level(grid) or len(grid) == 1:
            dodged = places + 0.5 * ((rank + 0.5) / len(series) - 0.5)
            ax.vlines(dodged, *bounds, color=colour, linewidth=1.5)
            handles += ax.plot(dodged, curve["mean"], "o", color=colour)
        else:
            ax.fill_between(places, *bounds, color=colour, alpha=0.22, linewidth=0)
            handles += ax.plot(places, curve["mean"], color=colour, linewidth=1.8)
    _legend(ax, handles, series, title)


def _draw_about_zero(part: xr.Dataset, ax: Axes) -> None:
    ax.axhline(0, color=style.GREY, linewidth=0.7, linestyle=":")
    _draw_average(part, ax)


def _draw_individuals(part: xr.Dataset, ax: Axes) -> None:
    part = _in_order(part)
    grid, (series, title) = part[_grid_dims(part)[0]], _series(part)
    places, handles = _places(grid), []
    for curves, _, colour in series:
        means = curves["mean"].transpose(grid.name, ...).to_numpy().reshape(len(grid), -1)
        alpha = float(np.clip(12 / means.shape[1], 0.03, 0.6))
        ax.plot(places, means, color=colour, alpha=alpha, linewidth=0.7)
        bold: dict[str, Any] = {
            "color": colour if title else "black",
            "marker": "o" if _is_by_level(grid) else "",
        }
        handles += ax.plot(places, np.nanmean(means, axis=1), linewidth=2, zorder=3, **bold)
    _legend(ax, handles, series, title)


def _draw_surface(part: xr.Dataset, ax: Axes, rug: bool) -> None:
    layout.require_dims(part["mean"], _grid_dims(part))
    part = _in_order(part)
    across, up = (part[dim] for dim in _grid_dims(part))
    mean = part["mean"].transpose(up.name, across.name).to_numpy()
    mesh = ax.pcolormesh(
        _places(across),
        _places(up),
        mean,
        shading="nearest",
        cmap=style.SEQUENTIAL,
        rasterized=True,
    )
    ax.figure.colorbar(mesh, ax=ax, label=_quantity(part))
    _label_axis(across, ax.xaxis, counts=False)
    _label_axis(up, ax.yaxis, counts=False)
    if rug and "rug" in across.attrs and "rug" in up.attrs:
        ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
        marks = (across.attrs["rug"], up.attrs["rug"])
        ax.scatter(*marks, s=4, c="white", edgecolors="black", linewidths=0.25)


def _label_axis(grid: xr.DataArray, axis: Any, counts: bool) -> None:
    layout.label_axis(axis, grid.name, grid.attrs)
    if not _is_by_level(grid):
        axis.axes.locator_params(axis=axis.axis_name, nbins=5)
        return
    labels = [layout.level_text(label) for label in grid.to_numpy().tolist()]
    # After a selection of levels, the counts no longer line up with them.
    if counts and np.size(rows := grid.attrs.get("rows", ())) == len(labels):
        labels = [f"{text}\n(n = {n:,})" for text, n in zip(labels, np.ravel(rows), strict=True)]
    letters = len(labels) * max(len(line) for label in labels for line in label.split("\n"))
    if is_crowded := axis.axis_name == "x" and letters > layout.FOOT_LETTERS:
        labels = [label.replace("\n", " ") for label in labels]
    size = {"fontsize": min(8, 8 * MOST_NAMED / len(labels))} if len(labels) > 6 else {}
    axis.set_ticks(_places(grid), labels, rotation=90 if is_crowded else 0, **size)
    axis.axes.set(**{f"{axis.axis_name}lim": (-0.5, len(labels) - 0.5)})


def _draw_rug(grid: xr.DataArray, ax: Axes) -> None:
    marks = np.ravel(grid.attrs["rug"])
    marks = marks[(marks >= float(grid.min())) & (marks <= float(grid.max()))]
    ax.set_ymargin(0.08)
    along_the_foot = ax.get_xaxis_transform()
    ax.vlines(marks, 0, 0.03, transform=along_the_foot, color="black", alpha=0.3, linewidth=0.6)


def _share_vertical_scale(panels: list[Axes], first_in_row: list[Axes]) -> None:
    limits = [limit for panel in panels for limit in panel.get_ylim()]
    for panel in panels:
        panel.set_ylim(min(limits), max(limits))
        if panel not in first_in_row and all(first in panels for first in first_in_row):
            panel.set_ylabel("")
