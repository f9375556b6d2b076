"""The steps that only some models have: those of a field, and of detection."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import bayesdm as bd
from bayesdm.geo.dimensions import extra_dims
from bayesdm.observation.distance_sampling import Distances
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.summary import STATISTICS, summarise
from bayesdm.posterior.units import ObservedUnits
from bayesdm.study.mapping import draw_maps, mapped
from bayesdm.study.one_pass import OnePass
from bayesdm.study.options import RunOptions
from bayesdm.study.outputs import StepOutput
from bayesdm.study.periods import last_period


def field(
    out: StepOutput, idata: xr.DataTree, shared: OnePass, name: str, component: str | None
) -> None:
    """The field alone, on the link scale. One that changes is mapped at the layers' last time."""
    layers, options = shared.layers, shared.options
    settings = options.some("random_seed", "ci_prob")
    analysis = shared.serving(
        name, partial(bd.predict_field, idata, component=component, **settings)
    )
    last, changes = last_period(layers), Fit(idata).design.timelines
    _, shown = mapped(out, analysis, last if changes else last.drop_vars(extra_dims(layers)))
    draw_maps(out, options, bd.plot.map, shown)


def occupancy(out: StepOutput, idata: xr.DataTree, options: RunOptions) -> None:
    """The check of an occupancy model, and what it makes of each site."""
    shared: dict[str, Any] = {"ci_prob": options.ci_prob, "random_seed": options.random_seed}
    check = bd.check_histories(idata, **shared)
    sites = bd.conditional_occupancy(idata, keep_draws=True, **shared)
    out.table(check.drop_vars("p_value").to_dataframe().reset_index())
    out.table(sites.drop_dims(["chain", "draw"]).to_dataframe().reset_index(), "-sites")
    sites = sites.where(sites["visits"] > 0)
    occupied = sites["states"].mean(sites["mean"].dims).to_numpy().ravel()
    found = _share_found(units := ObservedUnits.for_checks(Fit(idata)), options)
    rates = {"occupied": _summary(occupied, options), "found": found}
    out.note(p_value=check["p_value"].item(), doubts=units.doubts(), **rates)
    _write_rates(out, {"occupancy": rates["occupied"], "detection": found}, "-rates")
    out.note(naive=float((sites["detections"] > 0).sum() / sites["visits"].count()))
    out.figure(partial(bd.plot.histories, check))


def detectability(out: StepOutput, idata: xr.DataTree, options: RunOptions) -> None:
    """How many of the animals a count finds, and the detection function if it has distances."""
    sites = ObservedUnits.for_checks(Fit(idata))
    out.note(found=(found := _share_found(sites, options)), doubts=sites.doubts())
    out.note(at_sites=(at_sites := _summary(sites.mapped_mean().mean(axis=0), options)))
    _write_rates(out, {"detection": found, f"mean {sites.model.components[0].name}": at_sites})
    if isinstance(sites.model, Distances):
        curve = bd.detection_function(idata, options.ci_prob)
        out.table(curve[list(STATISTICS)].to_dataframe().reset_index(), "-by-distance")
        out.figure(partial(bd.plot.detection_function, curve), "-by-distance")


def _write_rates(out: StepOutput, rows: dict[str, dict[str, float]], suffix: str = "") -> None:
    out.table(pd.DataFrame.from_dict(rows, "index").reset_index(names="quantity"), suffix)


def _share_found(sites: ObservedUnits, options: RunOptions) -> dict[str, float]:
    return _summary(sites.apply("share_found"), options)


def _summary(draws: np.ndarray, options: RunOptions) -> dict[str, float]:
    return {name: float(value) for name, value in summarise(draws, options.ci_prob).items()}
