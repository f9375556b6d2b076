"""The step of a study that finds how long a projection through time stays useful."""

import warnings
from functools import partial

import numpy as np
import xarray as xr

import bayesdm as bd
from bayesdm.geo.dimensions import years_of
from bayesdm.study import schema
from bayesdm.study.mapping import draw_maps, mapped
from bayesdm.study.options import RunOptions
from bayesdm.study.outputs import Output
from bayesdm.study.periods import last_label, last_period
from bayesdm.study.places import cells_in_range
from bayesdm.study.sources import noise_by_step
from bayesdm.support.labels import layer_levels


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
    years = _fractional_years(layers["time"])
    out.note(**{name: result.attrs[name] for name in stated}, response_scale=section.response_scale)
    out.note(at=last_label(shown), first=years.min().item(), last=years.max().item())
    life = last_period(shown)
    # Where a species is plainly absent, a forecast is precise for ever, and of no interest.
    start = last_period(layers.isel(time=0)).sel(x=life["x"], y=life["y"]).compute()
    with warnings.catch_warnings(action="ignore"):  # The forecast has given them.
        inside = cells_in_range(idata, start, options)
    is_of_range = inside is not None and bool(inside.any())
    out.note(is_of_range=is_of_range)
    out.note(**_how_it_ends(life.where(inside) if is_of_range else life, years.min()))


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
