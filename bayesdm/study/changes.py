"""The step of a study that finds how long a projection through time stays useful."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

import bayesdm as bd
from bayesdm.geo.dimensions import extra_dims, years_of
from bayesdm.study import schema
from bayesdm.study.mapping import draw_maps, mapped
from bayesdm.study.options import RunOptions
from bayesdm.study.outputs import StepOutput
from bayesdm.study.periods import along_time, each_period, last_period
from bayesdm.study.places import cells_in_range
from bayesdm.study.range_changes import pooled_dims
from bayesdm.study.sources import noise_by_step
from bayesdm.support.labels import layer_levels


def shelf_life(
    out: StepOutput,
    idata: xr.DataTree,
    present: xr.Dataset | None,
    layers: xr.Dataset,
    projection: schema.Projection,
    options: RunOptions,
) -> None:
    """`present` is the map of the training layers, if that is on the same cells."""
    section: Any = projection.shelf_life
    layers = along_time(layers)
    pool = [dim for dim in pooled_dims(projection, layers) if dim in layers.dims and dim != "time"]
    if len(pool) > 1:
        layers, pool = layers.stack(member=pool, create_index=False), ["member"]
    noise = {name: noise_by_step(sd, layers) for name, sd in section.env_noise.items()}
    shared = options.some("ci_prob", "random_seed")
    shared |= {"time": "time", "env_noise": noise or None, "ensemble": pool[0] if pool else None}
    forecast = out.noted(partial(bd.forecast, idata), **shared)
    rule = section.given("threshold", "min_run", "response_scale", "within_range", "origin")
    horizon = out.noted(bd.shelf_life, **rule)

    def analysis(new: xr.Dataset) -> xr.Dataset:
        # Years in place of dates, which a GeoTIFF cannot hold.
        in_years = new.assign_coords(time=_fractional_years(new["time"]))
        life = horizon(forecast(in_years))[["shelf_life", "cause", "horizon"]]
        life["shelf_life"].attrs["units"] = "years"
        return life

    result, shown = mapped(out, analysis, layers, lambda every_time: every_time)
    draw_maps(out, options, bd.plot.shelf_life, shown)
    stated = ("threshold", "min_run", "interval", "within_range", "origin", "origin_rule")
    years = _fractional_years(layers["time"])
    out.note(**{name: result.attrs[name] for name in stated}, response_scale=section.response_scale)
    out.note(first=years.min().item(), last=years.max().item())
    out.note(members=layers.sizes[pool[0]] if pool else 1)
    # Where a species is plainly absent, a forecast is precise for ever, and of no interest.
    start = layers.isel(time=0) if present is None else last_period(present)
    with warnings.catch_warnings(action="ignore"):  # The forecast has given them.
        start = start.sel(x=shown["x"], y=shown["y"], method="nearest").compute()
        inside = cells_in_range(idata, start, options)
    if is_of_range := inside is not None and bool(inside.any()):
        shown = shown.where((inside.mean(extra_dims(inside)) >= 0.5).variable)
    out.note(is_of_range=is_of_range, is_of_present_range=present is not None)
    ends = {label: _how_it_ends(life, years.min()) for label, life in each_period(shown).items()}
    out.note(scenarios=ends)


def _fractional_years(time: xr.DataArray) -> np.ndarray:
    """Whole years, unless several times share one."""
    years = years_of(time).to_numpy()
    return years if len(set(years)) == len(years) else time.dt.decimal_year.to_numpy()


def _how_it_ends(life: xr.Dataset, first: float) -> dict[str, object]:
    """The share of cells with each cause and of those that end at once; the others' median end."""
    causes = life["cause"].to_series().dropna().map(layer_levels(life["cause"]) or {})
    ends = life["horizon"].to_series().dropna()
    later = ends[ends > first]
    return {
        "causes": causes.value_counts(normalize=True).to_dict(),
        "at_once": (len(ends) - len(later)) / max(len(causes), 1),
        "horizon": later.quantile(0.5, "lower") if len(later) else None,
    }
