"""The steps of a study that make maps. A GeoTIFF holds every cell and time; a figure, a preview."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import bayesdm as bd
from bayesdm.forecasting.ranges.centring import Centring
from bayesdm.geo.chunks import dask_chunks
from bayesdm.geo.dimensions import extra_dims
from bayesdm.geo.geometry import cell_area_km2
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.new_data import over_region
from bayesdm.posterior.summary import summarise
from bayesdm.study.analyses import rows_to_average
from bayesdm.study.one_pass import MAP, RANGE, Analysis, OnePass
from bayesdm.study.options import RunOptions
from bayesdm.study.outputs import StepOutput
from bayesdm.study.periods import last_label, last_period, spread_positions
from bayesdm.study.projecting import groups_note, share_beyond_by_step, write_prediction
from bayesdm.study.units import sample_of
from bayesdm.support.warning import warn

type Limits = dict[str, list[float]]

MOST_TIMES = 3
_CELLS_ACROSS_FOR_A_SCALE, _CELLS_ACROSS_FOR_AN_INTERVAL = 40, 400


def _few_times(layers: xr.Dataset) -> xr.Dataset:
    """A few times or scenarios, from the first to the last."""
    dim, *others = extra_dims(layers)
    chosen = spread_positions(layers.sizes[dim], MOST_TIMES)
    return layers.isel({dim: chosen} | dict.fromkeys(others, -1))


def mapped(
    out: StepOutput,
    analysis: Analysis,
    layers: xr.Dataset,
    choose: Analysis = last_period,
    suffix: str = "",
) -> tuple[xr.Dataset, xr.Dataset]:
    """Write the whole result. Return it, and the part that `choose` picks for a figure."""
    result = analysis(layers)
    out.raster(result, suffix=suffix)
    out.note(at=last_label(layers))
    return result, _preview(result, analysis, choose(layers))


def _preview(result: xr.Dataset, analysis: Analysis, chosen: xr.Dataset) -> xr.Dataset:
    """The result for some times of the layers, small enough to draw."""
    if dask_chunks(result):  # Too large to keep, so the few cells that a figure needs are redone.
        from bayesdm.plot.maps import decimated

        with warnings.catch_warnings(action="ignore"):  # their counts would be of those few
            return analysis(decimated(chosen).compute())
    return result.sel(
        {dim: chosen[dim].values for dim in extra_dims(result) if dim in chosen.coords}
    )


def draw_maps(
    out: StepOutput, options: RunOptions, plot: Callable[..., Any], shown: Any, **looks: Any
) -> None:
    """Write the figure of `plot(shown)`, with the study's outlines on each map."""

    def draw() -> Any:
        panels = plot(shown, **looks)
        bd.plot.outlines(panels, shown, options.outlines)
        return panels

    out.figure(draw)


def colour_scale(
    out: StepOutput, idata: xr.DataTree, all_layers: list[xr.Dataset], options: RunOptions
) -> None:
    """Note how far a model's maps reach, from a few of their cells, before any is drawn."""
    from bayesdm.plot.maps import uncertainty

    means, widths = [], []
    for layers in all_layers:
        sample = sample_of(last_period(layers), _CELLS_ACROSS_FOR_A_SCALE)
        with warnings.catch_warnings(action="ignore"):  # the maps give their own
            result = bd.predict(idata, sample, **options.some("ci_prob", "random_seed"))
        means.append(result["mean"].values.ravel())
        widths.append(uncertainty(result)[0].values.ravel())
    for name, parts in {"mean": means, "width": widths}.items():
        values = np.concatenate(parts)
        if np.isfinite(values).any():
            out.note(**{name: np.nanquantile(values, [0, 0.998]).tolist()})


def shared_limits(scales: list[Limits]) -> Limits:
    """Round ends that hold all these `colour_scale`s, and so seldom change with one of them."""
    limits: Limits = {}
    for name in ("mean", "width"):
        ends = [end for scale in scales for end in scale.get(name, ())]
        low, high = min(ends, default=0), max(ends, default=0)
        if name == "width":
            low = 0
        if name == "mean" and low >= 0 and 0.5 < high <= 1:  # as `plot.map` draws a probability
            limits[name] = [0, 1]
        elif high > low:
            step = 10 ** math.floor(math.log10(high - low)) / 2
            limits[name] = [step * math.floor(low / step), step * math.ceil(high / step)]
    return limits


def prediction(
    out: StepOutput,
    idata: xr.DataTree,
    shared: OnePass,
    options: RunOptions,
    limits: Limits,
    through_time: bool = False,
) -> None:
    """The figure has the mean and the interval at the last time, or `through_time` at several."""
    analysis = out.noted(partial(bd.predict, idata), **options.some("ci_prob", "random_seed"))
    analysis, layers = shared.serving(MAP, analysis), shared.layers
    is_series = through_time and bool(extra_dims(layers))
    result = analysis(layers)
    beyond = write_prediction(out.raster, idata, layers, result)
    shown = _preview(result, analysis, _few_times(layers) if is_series else last_period(layers))
    if not is_series and shown["mean"].isnull().all():
        warn("The map is blank. Check that the layers have data in the same cells.")
    draw_maps(out, options, _means_beside_widths, shown, limits=limits)
    out.note(at=last_label(layers), beyond=beyond, groups=groups_note(result), limits=limits)
    out.note(is_amount="is_amount" in result.attrs)
    if width := float((shown["upper"] - shown["lower"]).sum()):
        out.note(relative_width=width / float(abs(shown["mean"]).sum()))
    if extra_dims(layers):
        out.note(beyond_by_step=share_beyond_by_step(idata, layers))
    if is_series:  # The panels name their own steps along the first dimension.
        out.note(at=last_label(layers.isel({extra_dims(layers)[0]: 0})))


def _means_beside_widths(prediction: xr.Dataset, limits: Limits) -> np.ndarray:
    panels = np.ravel(bd.plot.map(prediction, limits=limits))
    has_widths = bool(prediction["lower"].notnull().any())
    return panels.reshape(2, -1).T.ravel() if has_widths else panels


def partial_prediction(
    out: StepOutput, idata: xr.DataTree, shared: OnePass, name: str, part: dict[str, Any]
) -> None:
    """The map of one component, or with a term left out."""
    options = shared.options
    predict = out.noted(
        partial(bd.predict, idata), **part, **options.some("ci_prob", "random_seed")
    )
    result, shown = mapped(out, shared.serving(name, predict), shared.layers)
    draw_maps(out, options, bd.plot.map, shown)
    out.note(quantity=result.attrs["long_name"], is_amount="is_amount" in result.attrs)


def range_map(out: StepOutput, idata: xr.DataTree, shared: OnePass, options: RunOptions) -> None:
    view = Fit(idata)
    analysis = out.noted(partial(bd.range_map, idata), **options.some("threshold", "random_seed"))
    result, shown = mapped(out, shared.serving(RANGE, analysis), shared.layers)
    points = None
    if coordinates := list(view.design.coordinates):
        points = view.table.loc[view.y == 1, coordinates].set_axis(["x", "y"], axis=1)
        points.attrs = {"coordinates": ["x", "y"], "crs": view.design.crs}
    shown = shown if view.has_posterior else shown[["in_range"]]
    draw_maps(out, options, bd.plot.map, shown, points=points)
    out.note(threshold=result.attrs["threshold"], rule=result.attrs["threshold_rule"])
    out.note(has_points=points is not None, **(extent := _extent_of_range(out)))
    if view.n_draws > 1 and "km2" in extent:
        out.note(**_about_the_area(shared, extent["km2"], extent["mapped_km2"]))
    if "km2" in extent:
        columns = {"km2": "km2", "lower": "lower_km2", "upper": "upper_km2"}
        columns |= {name: name for name in ("mapped_km2", "threshold")}
        out.table(pd.DataFrame([{new: out.record.facts.get(old) for old, new in columns.items()}]))


def _about_the_area(shared: OnePass, km2: float, mapped_km2: float) -> dict[str, float]:
    """Its interval, as `range_change` gives it, and the mean prediction within it."""
    fit = shared.fit
    # A large map lends a sample of its cells, and in a sum each cell stands for all the groups.
    if dask_chunks(shared.layers) or fit.design.group_columns:
        sample = sample_of(last_period(shared.layers), _CELLS_ACROSS_FOR_AN_INTERVAL)
        shared = replace(shared, layers=over_region(fit.design, sample, fit.options))
    with warnings.catch_warnings(action="ignore"):  # The map has given them.
        on_map, *draws = shared.range_areas
    areas = np.array([km2, *draws])
    areas[1:] *= km2 / on_map if km2 and on_map else 1
    centred = Centring.of(fit, shared.options.threshold, True).part(areas, mapped_km2, mapped_km2)
    found = summarise(centred, shared.options.ci_prob)
    ends = {end: float(found[end]) for end in ("lower", "upper")}
    return ends | {"mean_inside": shared.mean_in_range}


def _extent_of_range(out: StepOutput) -> dict[str, float]:
    """At the last step. It is read back, as a large map would otherwise be predicted again."""
    written = bd.open_layers(out.path(".tif"))
    inside = written[[str(name) for name in written if str(name).startswith("in_range")][-1]]
    if "spatial_ref" not in written.coords:
        return {"share": float(inside.mean())}
    area = cell_area_km2(written)
    sums = xr.Dataset({"range": area * inside, "all": area.where(inside.notnull())}).sum().compute()
    km2, mapped_km2 = float(sums["range"]), float(sums["all"])
    return {"km2": km2, "mapped_km2": mapped_km2, "share": km2 / mapped_km2 if mapped_km2 else 0}


def spatial_partial(
    out: StepOutput, idata: xr.DataTree, layers: xr.Dataset, predictor: str, options: RunOptions
) -> None:
    shared = options.some("ci_prob", "random_seed")
    shared["table"] = rows_to_average(out, idata, options)
    analysis = out.noted(partial(bd.spatial_partial, idata), predictor=predictor, **shared)
    _, shown = mapped(out, analysis, layers)
    if "class" in shown.dims:
        name = shown.attrs.get("predictor_long_name", predictor)
        draw_maps(
            out, options, bd.plot.map, shown["mean"].assign_attrs(long_name=f"Partial, {name}")
        )
    else:
        draw_maps(out, options, _partial_alone, shown)


def _partial_alone(result: xr.Dataset) -> Any:
    from bayesdm.plot import maps, style

    return bd.plot.spatial_partial(result, ax=style.axes(figsize=maps.MAP_SIZE))


def limiting_factor(
    out: StepOutput, idata: xr.DataTree, layers: xr.Dataset, options: RunOptions
) -> None:
    shared = options.some("ci_prob", "random_seed")
    _, shown = mapped(out, out.noted(partial(bd.limiting_factor, idata), **shared), layers)
    draw_maps(out, options, bd.plot.limiting_factor, shown)


def novelty(out: StepOutput, idata: xr.DataTree, layers: xr.Dataset, options: RunOptions) -> None:
    _, shown = mapped(out, partial(bd.novelty, idata, **options.some()), layers)
    draw_maps(out, options, bd.plot.novelty, shown)
