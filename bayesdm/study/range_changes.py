"""The steps of a study that measure the present range, and compare it with those projected."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import bayesdm as bd
from bayesdm.forecasting.ranges.estimates import DECLINES
from bayesdm.forecasting.ranges.futures import DISPERSAL, dispersal_name, period_dim
from bayesdm.geo.dimensions import extra_dims, step_labels
from bayesdm.study import schema
from bayesdm.study.mapping import draw_maps
from bayesdm.study.options import RunOptions
from bayesdm.study.outputs import StepOutput
from bayesdm.study.periods import (
    each_period,
    file_suffixes,
    final_labels,
    last_label,
    last_period,
    period_labels,
    spread_positions,
)

NONE, UNLIMITED = dispersal_name(0), dispersal_name(np.inf)
_DISPERSAL_KEYS = ("dispersal_km", "dispersal_km_per_year", "start_year")
# The keys of a projection that this step reads.
RANGE_KEYS = (*_DISPERSAL_KEYS, "pool", "barriers", "elevation")
MOST_FINAL_MAPS, MOST_EARLIER_MAPS = 6, 4
_MOST_STEPS_IN_A_TABLE = 12
_CLIMATE_MODELS = ("gcm", "model", "climate_model")
_COMPASS = (
    "north",
    "north-east",
    "east",
    "south-east",
    "south",
    "south-west",
    "west",
    "north-west",
)
_MAPS = ("gained", "lost", "kept", "fate", "agreement")
# Beyond so many cells in all the maps of a projection, its periods are taken one at a time.
_MOST_CELLS_AT_ONCE = 2**24
# Cells. An extent of occurrence needs the whole range of every draw in memory.
_MOST_IN_A_HULL = 2**21


def pooled_dims(section: schema.Projection, layers: xr.Dataset) -> list[str]:
    if section.pool is None:
        return [name for name in _CLIMATE_MODELS if name in layers.dims]
    return section.pool


def range_size(
    out: StepOutput, idata: xr.DataTree, layers: xr.Dataset, options: RunOptions
) -> None:
    """The area of occupancy and the extent of occurrence of the present range."""
    if "spatial_ref" in layers.coords and layers.sizes["y"] * layers.sizes["x"] <= _MOST_IN_A_HULL:
        shared = options.some("threshold", "ci_prob", "random_seed")
        with warnings.catch_warnings(action="ignore"):  # The map has given them.
            sizes = out.noted(bd.range_size, center=True, **shared)(idata, last_period(layers))
        out.note(rows=out.table(_areas(sizes)))


def range_change(
    out: StepOutput,
    idata: xr.DataTree,
    before: xr.Dataset,
    after: xr.Dataset,
    section: schema.Projection,
    not_blank: list[str],
    options: RunOptions,
) -> None:
    """`not_blank` has the labels of the steps that have a map."""
    pool, after = pooled_dims(section, after), _without_blanks(after, not_blank)
    steps = after.isel(dict.fromkeys(pool, 0), drop=True)
    period, final = period_dim(steps), final_labels(steps)
    suffixes = file_suffixes(period_labels(steps)[:-1], steps)
    earlier = [label for label in suffixes if label not in final]
    drawn = {"": _some(final, MOST_FINAL_MAPS), "-steps": _some(earlier, MOST_EARLIER_MAPS)}
    areas, summary, variances, previews, trends = {}, {}, [], {}, []
    comparisons = _Comparisons(out, idata, before, after, section, pool, options)
    for by_dispersal in comparisons:
        *_, (main, result) = by_dispersal.items()
        for name, one in by_dispersal.items():
            for label, step in each_period(one, extra_dims(steps)).items():
                summary[label, name] = {"is_final": label in final, **_summary(step)}
        for label, step in each_period(result, extra_dims(steps)).items():
            sides = {"before_at": last_label(before), "after_at": label}
            named = {side: text for side, text in sides.items() if text}
            maps = step[[name for name in _MAPS if name in step]]
            out.raster(maps.drop_attrs(deep=False).assign_attrs(named), suffix=suffixes[label])
            areas[label] = _areas(step).assign(**named)
            if any(label in labels for labels in drawn.values()):
                previews[label] = _preview(maps)
        if "variance_share" in result and (pool or len(final) > 1):
            variances.append(result["variance_share"].reset_coords(drop=True))
        trends.append(_trend(by_dispersal))
    if period and len(comparisons.parts) == 1:
        out.raster(result[["refugia"]], suffix="-refugia")
        refugia = result["refugia"].isel({dim: slice(3) for dim in extra_dims(result["refugia"])})
        out.figure(partial(_outlined, bd.plot.map, refugia, options), "-refugia")
    in_order = [(label, name) for label in suffixes for name in by_dispersal]
    rows = [{"after_at": key[0], "dispersal": key[1]} | summary[key] for key in in_order]
    out.table(pd.DataFrame(rows), "-summary")
    out.table(areas[last_label(steps)])
    shown = [*_some(earlier, MOST_EARLIER_MAPS if len(final) == 1 else 0), *final]
    shown = list(suffixes) if len(suffixes) <= _MOST_STEPS_IN_A_TABLE else shown
    out.note(summary=[row for row in rows if row["after_at"] in shown])
    out.note(is_abridged=len(shown) < len(suffixes), dispersal=main, before_at=last_label(before))
    out.note(areas={label: areas[label].to_dict("records") for label in final})
    # A table of many species has room for one scenario, the worst under each dispersal.
    ends = {name: [summary[label, name] for label in final] for name in by_dispersal}
    out.note(worst={name: min(ends[name], key=lambda row: row["percent"] or 0) for name in ends})
    out.note(pooled={dim: after.sizes[dim] for dim in pool})
    if variances:
        _note_variances(out, xr.concat(variances, period) if period else variances[0])
    if len(suffixes) > 1:
        out.table(pd.concat(areas[label] for label in suffixes), "-steps")
        trend = xr.concat(trends, period) if period else trends[0]
        out.figure(partial(bd.plot.range_trend, trend), "-trend")
    _draw(out, previews, drawn, options)


def _without_blanks(after: xr.Dataset, not_blank: list[str]) -> xr.Dataset:
    """Without the earlier steps of a series that are blank."""
    dims, labels = extra_dims(after), period_labels(after)
    if len(dims) != 1:
        return after
    return after.isel({dims[0]: [label in (*not_blank, labels[-1]) for label in labels]})


@dataclass(frozen=True)
class _Comparisons:
    """For some periods at a time, a result by the name of each dispersal. The study's is last."""

    out: StepOutput
    idata: xr.DataTree
    before: xr.Dataset
    after: xr.Dataset
    section: schema.Projection
    pool: list[str]
    options: RunOptions

    @property
    def parts(self) -> list[xr.Dataset]:
        after, period = self.after, period_dim(self.after)
        cells = math.prod(size for dim, size in after.sizes.items() if dim not in self.pool)
        is_whole = self.section.dispersal_km_per_year is not None or period in (None, *self.pool)
        if is_whole or cells <= _MOST_CELLS_AT_ONCE:
            return [after]
        return [after.isel({period: [i]}) for i in range(after.sizes[period])]

    def __iter__(self) -> Iterator[dict[str, xr.Dataset]]:
        shared = self.options.some("threshold", "ci_prob", "random_seed")
        shared |= {"pool": self.pool, "elevation": self._layer(self.section.elevation)}
        own = self.section.given(*_DISPERSAL_KEYS)
        compare = self.out.noted(bd.range_change, center=True, **shared, **own)
        bounds = {DISPERSAL: [0, np.inf], "dispersal_km_per_year": None}
        now, barriers = last_period(self.before), self._layer(self.section.barriers)
        for part in self.parts:
            both = compare(self.idata, now, part, **bounds)
            found = {dispersal_name(km): both.sel({DISPERSAL: km}) for km in (0, np.inf)}
            if (name := _own_dispersal(self.section)) in found:
                found[name] = found.pop(name)
            else:
                found[name] = compare(self.idata, now, part, barriers=barriers)
            yield found

    def _layer(self, name: str | None) -> xr.DataArray | None:
        if name is None:
            return None
        return last_period((self.after if name in self.after else self.before)[name])


def _own_dispersal(section: schema.Projection) -> str:
    name = dispersal_name(np.inf if section.dispersal_km is None else section.dispersal_km)
    if section.dispersal_km_per_year is not None:
        name = f"dispersal of {section.dispersal_km_per_year:g} km a year"
    return f"{name} that avoids barriers" if section.barriers and name != NONE else name


def _some(labels: list[str], most: int) -> list[str]:
    return [labels[position] for position in spread_positions(len(labels), most)]


def _areas(change: xr.Dataset) -> pd.DataFrame:
    columns = {f"{name}_km2": change[name].to_pandas() for name in ("mean", "lower", "upper")}
    return pd.DataFrame(columns).reset_index()


def _summary(step: xr.Dataset) -> dict[str, Any]:
    """What is not known is None."""
    row = {f"{name}_km2": step["mean"].sel(change=name) for name in ("before", "lost", "gained")}
    net = step.sel(change="net")
    row |= {str(name): net[name] for name in net if str(name).startswith(("percent", "shift"))}
    others = [*(f"decline_{percent}" for percent in DECLINES), "left_out_km2", "extrapolated"]
    row |= {name: net[name] for name in others}
    found = {name: None if value.isnull() else value.item() for name, value in row.items()}
    return found | {"heading": _heading(found)}


def _heading(row: dict[str, Any]) -> str:
    """Blank unless the interval of a shift to the east or the north excludes zero."""
    names = ("shift_east_km", "shift_north_km")
    east, north = (row[name] for name in names)
    ends = [(row[f"{name}_lower"], row[f"{name}_upper"]) for name in names]
    if not (east or north) or all(low is not None and low <= 0 <= high for low, high in ends):
        return ""
    return _COMPASS[round(math.degrees(math.atan2(east, north)) / 45) % len(_COMPASS)]


def _trend(by_dispersal: dict[str, xr.Dataset]) -> xr.Dataset:
    names = ["percent", "percent_lower", "percent_upper"]
    each = [one[names].reset_coords(drop=True) for one in by_dispersal.values()]
    return xr.concat(each, pd.Index(list(by_dispersal), name=DISPERSAL))


def _note_variances(out: StepOutput, shares: xr.DataArray) -> None:
    out.table(shares.to_dataframe().reset_index(), "-variance")
    ends = {dim: step_labels(shares, dim)[-1] for dim in shares.dims if dim != "source"}
    last = shares.isel(dict.fromkeys(ends, -1))
    out.note(variance=last.to_series().dropna().to_dict(), variance_at=", ".join(ends.values()))


def _preview(maps: xr.Dataset) -> xr.Dataset:
    from bayesdm.plot.maps import decimated

    return decimated(maps).copy(deep=True)  # or it would hold on to the whole map


def _draw(
    out: StepOutput,
    previews: dict[str, xr.Dataset],
    drawn: dict[str, list[str]],
    options: RunOptions,
) -> None:
    for suffix, labels in drawn.items():
        if len(labels) == 1 and not suffix:
            draw_maps(out, options, bd.plot.range_change, previews[labels[0]])
        elif labels:
            shown = {label: previews[label] for label in labels}
            out.figure(partial(_panels, bd.plot.range_change, shown, options), suffix)
    if votes := {k: previews[k]["agreement"] for k in drawn[""] if "agreement" in previews[k]}:
        out.figure(partial(_panels, _draw_share, votes, options), "-agreement")


def _draw_share(layer: xr.DataArray, panel: Any) -> Any:
    from bayesdm.plot.maps import draw_map

    return draw_map(layer, panel, vmin=0, vmax=1).axes


def _outlined(plot: Any, layer: xr.DataArray, options: RunOptions) -> Any:
    panels = plot(layer)
    bd.plot.outlines(panels, layer, options.outlines)
    return panels


def _panels(plot: Any, maps: dict[str, Any], options: RunOptions) -> list[Any]:
    from bayesdm.plot import style
    from bayesdm.plot.maps import MAP_SIZE

    panels = style.panels(len(maps), columns=2, size=MAP_SIZE)
    for panel, (label, shown) in zip(panels, maps.items(), strict=True):
        plot(shown, panel).set_title(style.plain_text(label))
        bd.plot.outlines(panel, shown, options.outlines)
    return panels
