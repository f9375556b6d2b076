"""The steps that follow a projection through time: the change of range, and the shelf life."""

import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import bayesdm as bd
from bayesdm.geo.dimensions import years_of
from bayesdm.study import schema
from bayesdm.study.mapping import draw_maps, mapped
from bayesdm.study.options import RunOptions
from bayesdm.study.outputs import Output
from bayesdm.study.periods import (
    each_period,
    file_suffixes,
    last_label,
    last_period,
    spread_positions,
)
from bayesdm.study.places import cells_in_range
from bayesdm.study.sources import noise_by_step
from bayesdm.support.labels import layer_levels

MOST_EARLIER_MAPS = 4
_FATES = ["gained", "lost", "kept"]


def range_change(
    out: Output,
    idata: xr.DataTree,
    before: xr.Dataset,
    after: xr.Dataset,
    earlier: list[str],
    options: RunOptions,
) -> None:
    """To the last period of a projection, and to the `earlier` ones that have these labels."""
    compare = out.noted(bd.range_change, **options.some("threshold", "ci_prob", "random_seed"))
    periods = each_period(after)
    drawn = [earlier[i] for i in spread_positions(len(earlier), MOST_EARLIER_MAPS)]
    areas, previews = [], {}
    for label, suffix in file_suffixes(earlier, after).items():
        result = compare(idata, last_period(before), periods[label])
        sides = {"before_at": last_label(before), "after_at": label}
        named = {side: text for side, text in sides.items() if text}
        out.raster(result[_FATES].assign_attrs(named), suffix=suffix)
        areas.append(_areas(result).assign(**named))
        if label in drawn:
            previews[label] = _preview(result[_FATES])
    out.note(rows=out.table(areas[-1]), left_out_km2=result["left_out_km2"].item(), **sides)
    draw_maps(out, options, bd.plot.range_change, result[_FATES])
    if earlier:
        out.note(by_step=out.table(pd.concat(areas), "-steps"))
        out.figure(partial(_draw_fates, previews, options), "-steps")


def _areas(change: xr.Dataset) -> pd.DataFrame:
    columns = {f"{name}_km2": change[name].to_pandas() for name in ("mean", "lower", "upper")}
    return pd.DataFrame(columns).reset_index()


def _preview(fates: xr.Dataset) -> xr.Dataset:
    from bayesdm.plot.maps import decimated

    return decimated(fates).copy(deep=True)  # or it would hold on to the whole map


def _draw_fates(previews: dict[str, xr.Dataset], options: RunOptions) -> list[Any]:
    from bayesdm.plot import maps, style

    panels = style.panels(len(previews), columns=2, size=maps.MAP_SIZE)
    for panel, (label, fates) in zip(panels, previews.items(), strict=True):
        bd.plot.range_change(fates, panel).set_title(style.plain_text(label))
        bd.plot.outlines(panel, fates, options.outlines)
    return panels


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
