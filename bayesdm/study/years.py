"""The steps of a study that follow a survey through its years: indices, maps and forecasts."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import bayesdm as bd
from bayesdm.formula.terms.varying import Varying
from bayesdm.geo.crs import LONLAT, parse_crs, transform_points
from bayesdm.geo.dimensions import extra_dims
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.region_parts import surveyed_times
from bayesdm.posterior.summary import STATISTICS
from bayesdm.study import schema
from bayesdm.study.mapping import draw_maps, mapped
from bayesdm.study.models import parts_of
from bayesdm.study.options import RunOptions
from bayesdm.study.outputs import StepOutput
from bayesdm.study.periods import period_labels, spread_positions
from bayesdm.study.quantities import Total

_MOST_YEARS_DRAWN = 9


def changing_times(model: bd.Specification) -> list[str]:
    """The columns of times along which a field or a walk of the model's map changes."""
    terms = (term for part in parts_of(model) if part.is_mapped for term in part.formula.terms)
    return [name for term in terms if isinstance(term, Varying) for name in term.time_columns]


def _with_surveyed_years(view: Fit, layers: xr.Dataset) -> xr.Dataset:
    """Layers that have no times of their own, for each year that the model tells apart."""
    design = view.design
    years = [
        name for name in (*design.needed_columns, *design.group_columns) if name.lower() == "year"
    ]
    names = [*(line.column for line in design.timelines), *years]
    if not names or "time" in layers.dims:
        return layers
    surveyed = surveyed_times(view, names[0])
    return layers.drop_vars(names[0], errors="ignore").expand_dims({names[0]: surveyed})


def indices(
    out: StepOutput, idata: xr.DataTree, layers: xr.Dataset, quantity: Total, options: RunOptions
) -> None:
    """The total; and where there are several times, how it is spread."""
    view, shared = Fit(idata), options.some("ci_prob", "random_seed")
    layers = _with_surveyed_years(view, layers)
    # A response that may be below zero has no centre.
    if not extra_dims(layers) or view.link.is_identity:
        result = {"total": out.noted(bd.total, **shared)(idata, layers)}
    else:
        tree = out.noted(bd.indices, **shared)(idata, layers)
        result = {name: part.to_dataset() for name, part in tree.children.items()}
        out.note(**_movement(result["center_of_gravity"], extra_dims(layers)))
    result["total"] = quantity.applied_to(result["total"])
    out.note(quantity=quantity._asdict())
    for name, index in result.items():
        is_total = name == "total"
        suffix = "" if is_total else f"-{name.replace('_', '-')}"
        named = {"quantity": quantity.name, "unit": quantity.unit} if is_total else {}
        rows = out.table(_as_table(index, layers).assign(**named), suffix)
        out.note(**{"rows" if is_total else name: rows})
        if extra_dims(layers):
            out.figure(partial(getattr(bd.plot, name), index), suffix)


def _as_table(index: xr.Dataset, layers: xr.Dataset) -> pd.DataFrame:
    """A row for each period, and within it for each axis and edge."""
    own = [dim for dim in ("axis", "quantile") if dim in index.dims]
    names = [name for name in (*STATISTICS, "median", "area", "cv") if name in index]
    labels = [period_labels(layers), *(index[dim].to_numpy() for dim in own)]
    columns = {n: index[n].transpose(*extra_dims(layers), *own).to_numpy().ravel() for n in names}
    return pd.DataFrame(
        columns, pd.MultiIndex.from_product(labels, names=["at", *own])
    ).reset_index()


def _movement(centre: xr.Dataset, dims: list[Any]) -> dict[str, Any]:
    """The km east and north from the first step's centre to the last's, draw by draw."""
    import pyproj

    crs, tails = (
        parse_crs(centre.attrs["crs"]),
        (1 + np.array([-1, 1]) * centre.attrs["ci_prob"]) / 2,
    )
    ends = (
        centre["draws"].isel(dict.fromkeys(dims, end)).transpose("axis", ...) for end in (0, -1)
    )
    first, last = (
        transform_points(x.values.ravel(), y.values.ravel(), crs, LONLAT) for x, y in ends
    )
    bearing, _, metres = pyproj.Geod(ellps="WGS84").inv(*first, *last)
    moved = {"east": np.sin(np.radians(bearing)), "north": np.cos(np.radians(bearing))}
    summaries = {}
    for axis, share in moved.items():
        km = share * metres / 1000
        lower, upper = np.quantile(km, tails).tolist()
        summaries[axis] = {"mean": float(km.mean()), "lower": lower, "upper": upper}
    return {"moved_km": summaries, "units": centre.attrs["units"]}


def yearly_maps(
    out: StepOutput, idata: xr.DataTree, layers: xr.Dataset, options: RunOptions
) -> None:
    view = Fit(idata)
    layers = _with_surveyed_years(view, layers)

    def some_years(layers: xr.Dataset) -> xr.Dataset:
        dim, *others = extra_dims(layers)
        chosen = spread_positions(layers.sizes[dim], _MOST_YEARS_DRAWN)
        return layers.isel({dim: chosen} | dict.fromkeys(others, -1))

    predict = partial(bd.predict, idata, **options.some("ci_prob", "random_seed"))
    result, shown = mapped(out, predict, layers, some_years)
    is_log = view.link.name == "log"
    means = shown["mean"].assign_attrs(long_name=result.attrs["long_name"].capitalize())
    draw_maps(out, options, partial(_apart, log=is_log), means)
    out.note(is_log=is_log)


def _apart(means: xr.DataArray, log: bool) -> Any:
    """Each map has its own colour bar, since a page may set them in any rows."""
    from bayesdm.plot import style

    count = means.size // (means.sizes["y"] * means.sizes["x"])
    return bd.plot.map(means, style.panels(count, size=(3.9, 3)), log=log)


def skill_by_lead(
    out: StepOutput,
    model: bd.Specification,
    table: pd.DataFrame,
    section: schema.Validation,
    options: RunOptions,
) -> None:
    check = out.noted(
        bd.skill_by_lead,
        time=section.by_lead,
        **section.sampling.given(),
        **options.some("ci_prob", "random_seed"),
    )
    result = check(model, table)
    by_lead = result.drop_dims("origin").drop_vars(["skill_lasts", "stated_life"])
    out.note(rows=out.table(by_lead.to_dataframe().reset_index()))
    out.note(origins=result.indexes["origin"].astype(str).tolist())
    out.figure(partial(bd.plot.skill_by_lead, result))
