"""The steps that only some models have: those of a field, and of detection."""

from functools import partial
from typing import Any

import xarray as xr

import bayesdm as bd
from bayesdm.geo.dimensions import extra_dims
from bayesdm.observation.distance_sampling import Distances
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.summary import STATISTICS, summarise
from bayesdm.posterior.units import ObservedUnits
from bayesdm.study.mapping import draw_maps, mapped
from bayesdm.study.options import RunOptions
from bayesdm.study.outputs import Output
from bayesdm.study.periods import last_period


def field(
    out: Output, idata: xr.DataTree, layers: xr.Dataset, component: str | None, options: RunOptions
) -> None:
    """The field alone, on the link scale. One that changes is mapped at the layers' last time."""
    settings = options.some("random_seed", "ci_prob")
    analysis = partial(bd.predict_field, idata, component=component, **settings)
    last, changes = last_period(layers), Fit(idata).design.timelines
    _, shown = mapped(out, analysis, last if changes else last.drop_vars(extra_dims(layers)))
    draw_maps(out, options, bd.plot.map, shown)


def histories(out: Output, idata: xr.DataTree, part: str, options: RunOptions) -> None:
    """The check of an occupancy model, and what it makes of each site. `part` models visits."""
    if not Fit(idata).design.classes:
        return _share_found(out, idata, options)
    shared: dict[str, Any] = {"ci_prob": options.ci_prob, "random_seed": options.random_seed}
    check, sites = bd.check_histories(idata, **shared), bd.conditional_occupancy(idata, **shared)
    out.table(check.drop_vars("p_value").to_dataframe().reset_index())
    out.table(sites.to_dataframe().reset_index(), "-sites")
    visits = Fit(idata).component(part).table
    found = bd.predict(idata, visits, component=part, **options.some("random_seed"))
    out.note(p_value=check["p_value"].item(), occupied=sites["mean"].mean().item())
    out.note(detection=found["mean"].mean().item())
    out.figure(partial(bd.plot.histories, check))


def _share_found(out: Output, idata: xr.DataTree, options: RunOptions) -> None:
    """How many of the animals a count finds, and the detection function if it has distances."""
    sites = ObservedUnits.for_checks(Fit(idata))
    found = sites.model.share_found(sites.survey, sites.values)
    out.note(
        found={name: float(value) for name, value in summarise(found, options.ci_prob).items()}
    )
    if isinstance(sites.model, Distances):
        curve = bd.detection_function(idata, options.ci_prob)
        out.table(curve[list(STATISTICS)].to_dataframe().reset_index())
        out.figure(partial(bd.plot.detection_function, curve))
