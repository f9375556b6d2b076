"""Plots of a stock's indices through time: its total, centre, area and edges."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bayesdm.plot import layout, style

_SIZE = (5.5, 3.6)
_DEGREE_NAMES = {"east": "longitude", "north": "latitude"}


def total(result: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Plot `bayesdm.total` with its interval through time, with a line for each stratum.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> grid = pd.DataFrame({"x": [0, 1, 2], "y": [0, 2, 1]})
    >>> tows = pd.concat([grid] * 4).assign(year=[2020, 2021] * 6, fish=range(1, 13))
    >>> fit = bd.GLM("fish ~ C(year) + y", family="poisson").fit(tows, chains=1, random_seed=1)
    >>> bd.plot.total(bd.total(fit, grid, area=4, by="year")).get_xlabel()
    'year'
    """
    _require(result, "total", "area" in getattr(result, "variables", ()))
    return _from_zero(style.axes(ax, _SIZE), result)


def area_occupied(result: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Plot `bayesdm.area_occupied`, as `total` is plotted.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> grid = pd.DataFrame({"x": [0, 1, 2], "y": [0, 2, 1]})
    >>> tows = pd.concat([grid] * 4).assign(year=[2020, 2021] * 6, fish=range(1, 13))
    >>> fit = bd.GLM("fish ~ C(year) + y", family="poisson").fit(tows, chains=1, random_seed=1)
    >>> bd.plot.area_occupied(bd.area_occupied(fit, grid, area=4, by="year")).get_xlabel()
    'year'
    """
    _require(result, "area_occupied", "axis" not in getattr(result, "dims", ()))
    return _from_zero(style.axes(ax, _SIZE), result)


def center_of_gravity(result: xr.Dataset, ax: Any = None) -> Any:
    """Plot `bayesdm.center_of_gravity` through time, with a panel for each axis.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> grid = pd.DataFrame({"x": [0, 1, 2], "y": [0, 2, 1]})
    >>> tows = pd.concat([grid] * 4).assign(year=[2020, 2021] * 6, fish=range(1, 13))
    >>> fit = bd.GLM("fish ~ C(year) + y", family="poisson").fit(tows, chains=1, random_seed=1)
    >>> len(bd.plot.center_of_gravity(bd.center_of_gravity(fit, grid, area=4, by="year")))
    2
    """
    _require(result, "center_of_gravity", "axis" in getattr(result, "coords", ()))
    return _by_axis(result, ax)


def range_edges(result: xr.Dataset, ax: Any = None) -> Any:
    """Plot `bayesdm.range_edges` through time, with a panel for each axis and a line for each edge.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> grid = pd.DataFrame({"x": [0, 1, 2], "y": [0, 2, 1]})
    >>> tows = pd.concat([grid] * 4).assign(year=[2020, 2021] * 6, fish=range(1, 13))
    >>> fit = bd.GLM("fish ~ C(year) + y", family="poisson").fit(tows, chains=1, random_seed=1)
    >>> len(bd.plot.range_edges(bd.range_edges(fit, grid, area=4, by="year")))
    2
    """
    _require(result, "range_edges", "quantile" in getattr(result, "coords", ()))
    return _by_axis(result, ax)


def indices(result: xr.DataTree, ax: Any = None) -> np.ndarray:
    """Plot `bayesdm.indices` in six panels: the total, the area, the centre and the edges.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> grid = pd.DataFrame({"x": [0, 1, 2], "y": [0, 2, 1]})
    >>> tows = pd.concat([grid] * 4).assign(year=[2020, 2021] * 6, fish=range(1, 13))
    >>> fit = bd.GLM("fish ~ C(year) + y", family="poisson").fit(tows, chains=1, random_seed=1)
    >>> len(bd.plot.indices(bd.indices(fit, grid, area=4, by="year")))
    6
    """
    if "range_edges" not in getattr(result, "children", ()):
        raise TypeError("plot.indices takes what bayesdm.indices returns.")
    panels = style.panels(6, ax, columns=2, size=(4.6, 2.7))
    parts = {name: part.to_dataset() for name, part in result.children.items()}
    total(parts["total"], panels[0])
    area_occupied(parts["area_occupied"], panels[1])
    center_of_gravity(parts["center_of_gravity"], panels[2:4])
    range_edges(parts["range_edges"], panels[4:])
    return np.array(panels)


def turnover(result: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Plot `bayesdm.turnover`: each share of the sites through the seasons, with its interval.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> visits = pd.DataFrame({"site": sorted([*range(9)] * 4), "season": [1, 1, 2, 2] * 9})
    >>> model = bd.DynamicOccupancy(*[bd.Logistic("seen ~ 1")] * 4)
    >>> fit = model.fit(visits.assign(seen=[0, 1, 0] * 12), chains=1, thin=1, random_seed=1)
    >>> bd.plot.turnover(bd.turnover(fit)).get_xlabel()
    'season'
    """
    _require(result, "turnover", "share" in getattr(result, "dims", ()))
    ax = style.axes(ax, (6.5, 3.6))
    _draw(ax, result, "Share of sites")
    ax.set_ylim(bottom=0)
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _require(result: Any, name: str, is_of_that_kind: bool) -> None:
    if not (is_of_that_kind and "draws" in getattr(result, "variables", ()) and _steps(result)):
        raise TypeError(
            f"plot.{name} takes what bayesdm.{name} returns for several years or groups."
        )


def _steps(result: xr.Dataset) -> list[Hashable]:
    """The dimensions of times and strata. The last, which is any time, goes along the foot."""
    dims = [dim for dim in result["mean"].dims if dim not in ("axis", "quantile")]
    return sorted(dims, key=lambda dim: dim == result.attrs.get("time"))


def _from_zero(ax: Axes, result: xr.Dataset) -> Axes:
    name = str(result.attrs.get("long_name", "total"))
    _draw(ax, result, name[0].upper() + name[1:])
    ax.yaxis.set_major_formatter("{x:,.10g}")
    ax.set_ylim(bottom=min(0, ax.get_ylim()[0]))
    return ax


def _by_axis(result: xr.Dataset, ax: Any) -> Any:
    result = result if "axis" in result.dims else result.expand_dims("axis")
    panels = style.panels(result.sizes["axis"], ax, size=(4.6, 3.3))
    units, name = result.attrs.get("units", ""), result.attrs["long_name"].capitalize()
    for panel, axis in zip(panels, result["axis"].values, strict=True):
        word = _DEGREE_NAMES[axis] if units == "degree" else f"{axis}ing"
        shown = {"degree": "°", "metre": "km", "kilometre": "km"}.get(units, units)
        values = result[["mean", "lower", "upper"]].sel(axis=axis)
        values = (values / (1000 if units == "metre" else 1)).assign_attrs(result.attrs)
        _draw(panel, values, style.name_with_units(f"{name}: {word}", {"units": shown}))
        panel.ticklabel_format(axis="y", useOffset=False, style="plain")
    return style.one_or_array(panels)


def _draw(ax: Axes, result: xr.Dataset, label: str) -> None:
    along = _steps(result)[-1]
    others, steps = [dim for dim in result["mean"].dims if dim != along], result[along].to_numpy()
    is_ordered = steps.dtype.kind in "iufM"
    places = steps if is_ordered else list(map(style.plain_text, steps))
    for one, name, colour in layout.series_of(result[["mean", "lower", "upper"]], others):
        ax.vlines(places, one["lower"], one["upper"], color=colour, linewidth=1.5)
        ax.plot(places, one["mean"], "o-" if is_ordered else "o", color=colour, label=name)
    if steps.dtype.kind in "iu":
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    ax.set_xlabel(style.plain_text(along))
    layout.label_axis(ax.yaxis, label)
    if others:
        ax.legend(title=style.plain_text(", ".join(map(str, others))), frameon=False)
