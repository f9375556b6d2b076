"""The steps that follow a projection through time: the change of range, and the shelf life."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

import bayesdm as bd
from bayesdm.geo.dimensions import years_of
from bayesdm.study import schema
from bayesdm.study.mapping import draw_maps, last_label, last_step, last_steps, mapped
from bayesdm.study.options import RunOptions
from bayesdm.study.outputs import Output
from bayesdm.study.sources import noise_by_step
from bayesdm.support.labels import layer_levels


def range_change(
    out: Output,
    idata: xr.DataTree,
    before: xr.Dataset,
    after: xr.Dataset,
    threshold: float,
    options: RunOptions,
) -> None:
    start, end = last_steps(before, after)
    shared = options.some("ci_prob", "random_seed")
    result = out.noted(bd.range_change, threshold=threshold, **shared)(idata, start, end)
    sides = {"before_at": last_label(before), "after_at": last_label(after)}
    compared = {side: label for side, label in sides.items() if label}
    out.raster(result[["gained", "lost", "kept"]].assign_attrs(compared))
    areas = pd.DataFrame({name: result[name].to_pandas() for name in ("mean", "lower", "upper")})
    out.note(rows=out.table(areas.add_suffix("_km2").reset_index().assign(**compared)), **sides)
    out.note(left_out_km2=result["left_out_km2"].item())
    draw_maps(out, options, bd.plot.range_change, result[["gained", "lost", "kept"]])


def shelf_life(
    out: Output,
    idata: xr.DataTree,
    layers: xr.Dataset,
    section: schema.ShelfLife,
    options: RunOptions,
) -> None:
    noise = {name: noise_by_step(sd, layers) for name, sd in section.env_noise.items()}
    shared = options.some("ci_prob", "random_seed")
    forecast = out.noted(
        partial(bd.forecast, idata), time="time", env_noise=noise or None, **shared
    )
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
    out.note(**{name: result.attrs[name] for name in stated}, **_how_it_ends(last_step(shown)))
    out.note(last=years_of(layers["time"]).max().item())


def _fractional_years(time: xr.DataArray) -> np.ndarray:
    """Whole years, unless several times share one."""
    years = years_of(time).to_numpy()
    return years if len(set(years)) == len(years) else time.dt.decimal_year.to_numpy()


def _how_it_ends(life: xr.Dataset) -> dict[str, object]:
    """The share of cells with each cause, and the median horizon of those that have one."""
    causes = life["cause"].to_series().dropna().map(layer_levels(life["cause"]) or {})
    shares = causes.value_counts(normalize=True).to_dict()
    ends = life["horizon"].to_series().dropna()
    return {"causes": shares, "horizon": ends.quantile(0.5, "lower") if len(ends) else None}
