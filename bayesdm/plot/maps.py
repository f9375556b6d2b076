"""Maps of layers and of predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.image import AxesImage
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from bayesdm.geo.crs import transform_points
from bayesdm.geo.dimensions import extra_dims, step_labels
from bayesdm.geo.grid import Grid
from bayesdm.geo.standard_form import as_layers, in_order
from bayesdm.plot import style
from bayesdm.plot.gridding import gridded
from bayesdm.plot.layout import BAR_LETTERS, MOST_PANELS, wrapped
from bayesdm.plot.names import mean_name, sentence
from bayesdm.posterior.summary import STATISTICS
from bayesdm.records.occurrences import read_occurrences
from bayesdm.support.labels import layer_levels, listing

MOST_PIXELS = 1200  # along either side; a page shows no more
MAP_SIZE = (5.2, 4.0)
# More times than this get small panels, which share a colour bar.
_MOST_LARGE_STEPS, _SMALL_MAP_SIZE = 4, (2.5, 2.1)
_WIDEST_LOG_SCALE = 1e4
_MOST_LEGEND_ROWS = 18
_RANGE_COLOURS = {"outside": "0.87", "inside": style.GREEN}  # the usual blue would read as sea


def map(
    result: xr.Dataset | xr.DataArray | pd.DataFrame,
    ax: Any = None,
    points: Any = None,
    limits: Mapping[str, Sequence[float]] | None = None,
    *,
    grid: pd.DataFrame | None = None,
    by: str | Sequence[str] | None = None,
    log: bool = False,
) -> Any:
    """Map a prediction's mean beside the width of its interval, or map any layers.

    The interval of a count or a density widens with its mean, so for those the second map is the
    coefficient of variation: the sd over the mean.

    Parameters
    ----------
    result
        What `predict` returns, a single DataArray, a Dataset of layers, or a table of cells with
        their coordinates. A time or scenario gives a panel for each value, on one colour scale;
        24 panels at most. A prediction of more than 12 steps shows its means alone.
    ax
        One Axes for each panel. Given a single Axes, a prediction shows its mean alone.
    points
        Records to mark on the first map: a table with coordinates, or a GeoDataFrame. Of a
        training table or survey, only the presences are marked.
    limits
        The ends of a prediction's colour scales, so that several figures can share them, as in
        ``{"mean": (0, 1), "width": (0, 0.5)}``. "width" is that of the second map.
    grid
        The table of cells that `result` was predicted for, if it was not for layers.
    by
        The columns of a table that get a panel for each value. By default it is the year or other
        time, if each cell has several rows.
    log
        Whether the colour scales are logarithmic. They span four powers of ten at most.

    Returns
    -------
    matplotlib.axes.Axes or numpy.ndarray of them
        An array if there are several panels.

    Examples
    --------
    >>> import bayesdm as bd
    >>> layers = bd.datasets.virtual_landscape((30, 40))
    >>> bd.plot.map(layers["bio1"]).get_ylabel()
    'Latitude (°)'
    """
    if isinstance(result, pd.DataFrame) or "obs" in result.dims:
        result = gridded(result, grid, by)
    elif grid is not None or by is not None:
        raise ValueError("grid= and by= are for a table. Layers have their own cells and times.")
    layers, ends = decimated(result), {}
    if {"mean", "lower", "upper"} <= set(layers):
        has_room = 2 * _steps(layers["mean"]) <= MOST_PANELS and not isinstance(ax, Axes)
        shown = mean_and_width(layers, with_width=has_room)
        ends = {i: (limits or {}).get(name) for i, name in enumerate(("mean", "width"))}
    else:
        shown = [(layer, {}) for layer in layers.values()]
    for position, (layer, options) in enumerate(shown):
        if log and not layer_levels(layer):
            options |= {"norm": _log_scale(layer, ends.get(position)), "vmin": None, "vmax": None}
        elif (given := ends.get(position)) is not None:
            options["vmin"], options["vmax"] = given
    drawn = draw_panels(shown, ax)
    if points is not None:
        # White dots show on a dark colour scale, but look like gaps among categories.
        colour = "black" if layer_levels(shown[0][0]) else "white"
        _mark(points, Grid.of(layers), np.ravel(drawn)[0], colour)
    return drawn


def _steps(layer: xr.DataArray) -> int:
    return layer.size // (layer.sizes["y"] * layer.sizes["x"])


def _log_scale(layer: xr.DataArray, ends: Sequence[float] | None) -> LogNorm:
    low, high = (float(layer.min()), float(layer.max())) if ends is None else ends
    if not (low >= 0 and high > 0):
        raise ValueError("A logarithmic colour scale needs values above zero. Leave out log=True.")
    is_given = ends is not None and low > 0
    return LogNorm(low if is_given else max(low, high / _WIDEST_LOG_SCALE), high)


def draw_panels(shown: list[tuple[xr.DataArray, dict]], ax: Any = None) -> Any:
    """Draw layers, each with its options for `draw_map`, with a panel for each time or scenario."""
    count = sum(_steps(layer) for layer, _ in shown)
    if count > MOST_PANELS:
        dims = dict.fromkeys(dim for layer, _ in shown for dim in extra_dims(layer))
        raise ValueError(
            f"That would be {count} maps, and {MOST_PANELS} is the most. Choose fewer variables, "
            f"or choose with .sel() among {listing(dims) or 'them'}."
        )
    if ax is None and min(_steps(layer) for layer, _ in shown) > _MOST_LARGE_STEPS:
        return _draw_small_panels(shown)
    maps = [facet for layer, options in shown for facet in _facets(layer, options)]
    per_layer = count // len(shown)
    columns = per_layer if 1 < per_layer <= 4 else 2 if count == 4 else 3
    panels = style.panels(count, ax, columns, MAP_SIZE)
    for panel, (layer, title, options) in zip(panels, maps, strict=True):
        draw_map(layer, panel, **options)
        if title:
            panel.set_title(title)
    return style.one_or_array(panels)


def _draw_small_panels(shown: list[tuple[xr.DataArray, dict]]) -> np.ndarray:
    """A block of panels for each layer, with one colour bar beside it."""
    steps = max(_steps(layer) for layer, _ in shown)
    columns = min((5, 4, 3), key=lambda columns: -steps % columns if steps <= 4 * columns else 9)
    rows, (width, height) = -(-steps // columns), _SMALL_MAP_SIZE
    size = (width * columns + 1.5, height * rows * len(shown))
    figure, panels = plt.figure(figsize=size, layout="constrained"), []
    places = figure.add_gridspec(rows * len(shown), columns)
    for block, (layer, options) in enumerate(shown):
        own = []
        for step, (facet, title, look) in enumerate(_facets(layer, options)):
            own.append(panel := figure.add_subplot(places[block * rows * columns + step]))
            has_legend = bool(layer_levels(layer)) and step == columns - 1
            image = draw_map(facet, panel, colorbar=has_legend, **look)
            panel.set_title(title, fontsize="medium")
            panel.tick_params(labelsize="x-small")
            if step % columns:
                panel.set(ylabel="", yticklabels=[])
            if step + columns < _steps(layer):
                panel.set(xlabel="", xticklabels=[])
        if not layer_levels(layer):
            label = options.get("label") or style.axis_label(layer.name, layer.attrs)
            extend = _overrun(layer.values, image.norm)
            figure.colorbar(image, ax=own, label=label, extend=extend, shrink=0.8, pad=0.02)
        panels += own
    return np.array(panels)


def draw_map(
    layer: xr.DataArray,
    ax: Axes | None = None,
    cmap: Any = style.SEQUENTIAL,
    label: str | None = None,
    vmin: float | None = None,
    vmax: float | None = None,
    norm: Normalize | None = None,
    colorbar: bool = True,
    colours: Mapping[Any, Any] | None = None,
) -> AxesImage:
    """Draw one layer, north up and in true proportion, and return the image (see its `.axes`).

    A numeric layer gets a colour bar and a categorical one a legend, unless `colorbar` is false.
    `colours` gives the colour of each category by its label. `label` is shown as given, so pass
    users' text through `plain_text`.
    """
    [layer] = decimated(layer.rename(layer.name or "value")).values()
    layer = layer.squeeze([dim for dim in extra_dims(layer) if layer.sizes[dim] == 1])
    if dims := extra_dims(layer):
        raise ValueError(f"A map has only y and x. Choose one of {listing(dims)} with .sel().")
    ax, grid = style.axes(ax, MAP_SIZE), Grid.of(layer)
    label = style.axis_label(layer.name, layer.attrs) if label is None else label
    west, south, east, north = grid.bounds
    placing: dict[str, Any] = {"extent": (west, east, south, north), "origin": "upper"}
    values = layer.values.astype(float)
    if levels := layer_levels(layer):
        image, patches = _draw_categories(ax, values, levels, colours, placing)
        if colorbar:
            _legend(ax, patches, label)
    else:
        if isinstance(norm, LogNorm):  # Zero would be drawn as a gap.
            values = np.where(values <= 0, np.finfo("f4").tiny, values)
        image = ax.imshow(values, cmap=cmap, vmin=vmin, vmax=vmax, norm=norm, **placing)
        if colorbar:
            bar = ax.inset_axes((1.03, 0, 0.04, 1))
            ax.figure.colorbar(image, cax=bar, label=label, extend=_overrun(values, image.norm))
    _frame(ax, grid)
    return image


def _overrun(values: np.ndarray, norm: Any) -> str:
    """The ends of a colour bar that some cells lie beyond."""
    low, high = norm.inverse([-1e-6, 1 + 1e-6])
    is_below, is_above = (values < low).any(), (values > high).any()
    if is_below:
        return "both" if is_above else "min"
    return "max" if is_above else "neither"


def decimated(result: xr.Dataset | xr.DataArray) -> xr.Dataset:
    """Every so many cells, north up, so that a map of any size fits in memory."""
    layers = in_order(as_layers(result))
    stride = -(-max(layers.sizes["y"], layers.sizes["x"]) // MOST_PIXELS)
    every = slice(stride // 2, None, stride)
    return layers.isel({axis: every for axis in "yx" if layers.sizes[axis] > 2 * stride})


def mean_and_width(summary: xr.Dataset, with_width: bool) -> list[tuple[xr.DataArray, dict]]:
    """A summary's mean and the width of its interval, each with its options for `draw_map`."""
    summary = summary[[name for name in STATISTICS if name in summary]]
    summary = summary.compute()  # together, so each block runs once
    mean, (width, label) = summary["mean"], uncertainty(summary)
    name = sentence(mean_name(summary.attrs.get("long_name", "")).strip())
    options: dict[str, Any] = {
        "label": wrapped(style.name_with_units(name, mean.attrs), BAR_LETTERS)
    }
    if summary.attrs.get("is_signed"):
        reach = float(abs(mean).fillna(0).max()) or 1
        options |= {"cmap": style.diverging(), "vmin": -reach, "vmax": reach}
    elif mean.min() >= 0 and 0.5 < mean.max() <= 1:
        options |= {"vmin": 0, "vmax": 1}
    else:
        options |= _without_outliers(mean)
    if not with_width or width.isnull().all():
        return [(mean, options)]
    look = {"cmap": style.UNCERTAINTY, "label": label, "vmin": 0} | _without_outliers(width)
    return [(mean, options), (width, look)]


def uncertainty(summary: xr.Dataset) -> tuple[xr.DataArray, str]:
    """The measure of it that suits a summary, and that measure's name."""
    if summary.attrs.get("is_amount") and "sd" in summary:
        mean = summary["mean"]
        return summary["sd"] / mean.where(mean > 0), "Coefficient of variation"
    share = f"{100 * summary.attrs['ci_prob']:g}% " if "ci_prob" in summary.attrs else ""
    return summary["upper"] - summary["lower"], f"Width of the {share}interval"


def _without_outliers(layer: xr.DataArray) -> dict[str, float]:
    """A lower top for the colour scale, if a few cells would leave all the others dark."""
    values = layer.values[np.isfinite(layer.values)]
    low, most, high = np.quantile(values, [0, 0.995, 1]) if values.size else (0, 0, 0)
    return {"vmax": most} if 0 < 2 * (most - low) < high - low else {}


def _facets(layer: xr.DataArray, options: dict) -> list[tuple[xr.DataArray, str, dict]]:
    """A map, a title and the shared colour scale for each value of the further dimensions."""
    layer, dims = layer.compute(), extra_dims(layer)
    if levels := layer_levels(layer):  # one colour for a category in every panel
        options = {"colours": _category_colours(layer.values, levels)} | options
    elif layer.notnull().any():
        options = {"vmin": float(layer.min()), "vmax": float(layer.max())} | options
    facets = []
    for position in np.ndindex(layer.shape[:-2]):
        at = zip(dims, position, strict=True)
        title = ", ".join(f"{dim} = {step_labels(layer, dim)[i]}" for dim, i in at)
        facets.append((layer[position], style.plain_text(title), options))
    return facets


def _category_colours(codes: np.ndarray, levels: Mapping[int, Any]) -> dict[Any, Any]:
    """A colour for each label; of a long legend, only for those on the map, to keep them apart."""
    if set(levels.values()) == set(_RANGE_COLOURS):
        return dict(_RANGE_COLOURS)
    shown = set(pd.unique(codes.ravel())) if len(levels) > len(style.PALETTE) else levels
    labels = [label for code, label in levels.items() if code in shown]
    return dict(zip(labels, style.colours(len(labels)), strict=True))


def _draw_categories(
    ax: Axes,
    codes: np.ndarray,
    levels: Mapping[int, Any],
    colours: Mapping[Any, Any] | None,
    placing: dict[str, Any],
) -> tuple[AxesImage, list[Patch]]:
    labels, colours = list(levels.values()), colours or _category_colours(codes, levels)
    palette = [colours.get(label, style.GREY) for label in labels]
    position = pd.Index(list(levels), dtype=float).get_indexer(codes.ravel()).reshape(codes.shape)
    image = ax.imshow(
        np.ma.masked_less(position, 0),
        cmap=ListedColormap(palette),
        norm=Normalize(-0.5, len(labels) - 0.5),
        interpolation="nearest",
        **placing,
    )
    seen = np.unique(position[position >= 0])
    return image, [Patch(color=palette[i], label=style.plain_text(labels[i])) for i in seen]


def _legend(ax: Axes, patches: list[Patch], title: str) -> None:
    ax.legend(
        patches,
        [str(patch.get_label()) for patch in patches],
        title=title,
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        borderaxespad=0,
        frameon=False,
        fontsize="small",
        alignment="left",
        ncols=1 + len(patches) // _MOST_LEGEND_ROWS,
    )


def _frame(ax: Axes, grid: Grid) -> None:
    names = ("x", "y")
    if grid.is_geographic:
        names = ("Longitude (°)", "Latitude (°)")
        # A degree of longitude shrinks with the cosine of the latitude.
        ax.set_aspect(1 / max(np.cos(np.radians(grid.y.mean())), 0.2))
    else:
        ax.set_aspect("equal")
        if grid.crs is not None:
            unit = grid.crs.axis_info[0].unit_name
            if unit == "metre":
                unit = "km"
                for axis in (ax.xaxis, ax.yaxis):
                    axis.set_major_formatter(lambda metres, _: f"{metres / 1000:.10g}")
            names = (f"Easting ({unit})", f"Northing ({unit})")
    ax.set(xlabel=names[0], ylabel=names[1])
    ax.spines[:].set_visible(True)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def _mark(points: Any, grid: Grid, ax: Axes, colour: str) -> None:
    records = read_occurrences(points, species="all", year=False)
    if "presence" in records:
        records = records[records["presence"] == 1]
    x, y = transform_points(records["x"], records["y"], records.attrs["crs"], grid.crs)
    ax.autoscale(False)
    size = float(np.clip(3000 / max(len(x), 1), 1.5, 12))
    ax.scatter(grid.wrap(x), y, s=size, c=colour, edgecolors="black", linewidths=size / 25)
