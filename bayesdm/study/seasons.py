"""The layers and the steps of a study whose model has seasons."""

from dataclasses import replace
from functools import partial

import xarray as xr

import bayesdm as bd
from bayesdm.geo.dimensions import years_of
from bayesdm.observation.seasons import HAS_HISTORY, history_columns
from bayesdm.posterior.dynamics import Dynamics, dynamics_of
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.summary import STATISTICS
from bayesdm.study.options import RunOptions
from bayesdm.study.outputs import StepOutput
from bayesdm.study.plan import StudyPlan
from bayesdm.support.labels import listing


def with_histories(plan: StudyPlan, idata: xr.DataTree) -> StudyPlan:
    """The plan with layers that hold their own history, so that any one season can be mapped.

    Layers without times hold for every fitted season, and a projection carries on from them.
    """
    dynamics = dynamics_of(Fit(idata).design)
    if dynamics is None or plan.mapped is None:
        return plan
    present, seasons = plan.mapped, dynamics.seasons
    if "time" not in present.dims:
        if seasons.changing:
            raise ValueError(
                f"{listing(seasons.changing)} changes between seasons, so the layers need each "
                'one, as in source = { 2001 = "2001/*.tif", 2002 = "2002/*.tif" }.'
            )
        present = present.expand_dims(time=range(seasons.first, seasons.last + 1, seasons.spacing))
    projections = {}
    for name, future in plan.projections.items():
        if "time" not in future.dims or not plan.shares_cells(name):
            raise ValueError(
                f"The projection {name!r} carries on from the layers, season by season, so it "
                'needs their grid and its own years, as in source = { 2030 = "2030/*.tif" }.'
            )
        projections[name] = _after(dynamics, present, future)
    return replace(plan, mapped=_with_history(dynamics, present), projections=projections)


def _with_history(dynamics: Dynamics, layers: xr.Dataset) -> xr.Dataset:
    return dynamics.with_history(layers).drop_vars(HAS_HISTORY)


def _after(dynamics: Dynamics, present: xr.Dataset, future: xr.Dataset) -> xr.Dataset:
    past, later = (one.assign_coords(time=years_of(one["time"])) for one in (present, future))
    past = past.isel(time=past["time"] < later["time"].min()).assign_coords(x=later.x, y=later.y)
    names = [name for name in future.data_vars if name in past and name != dynamics.seasons.column]
    sides = [side[names].assign_coords(time=side["time"]) for side in (past, later)]
    both = xr.concat([side.reset_coords(drop=True) for side in sides], "time", data_vars="all")
    both = _with_history(dynamics, both)
    added = both[history_columns(both)].reset_coords(drop=True)
    return future.assign(added).assign({dynamics.seasons.column: ("time", later["time"].values)})


def of_part(layers: xr.Dataset, name: str) -> xr.Dataset:
    """The seasons that a component applies to: the first, or those that another follows."""
    return layers.isel(time=slice(1 if name == "initial" else max(layers.sizes["time"] - 1, 1)))


def turnover(out: StepOutput, idata: xr.DataTree, options: RunOptions) -> None:
    shares = bd.turnover(idata, ci_prob=options.ci_prob, random_seed=options.random_seed)
    table = shares[list(STATISTICS)].rename({shares["mean"].dims[1]: "season"}).to_dataframe()
    out.note(rows=out.table(table.dropna().reset_index()))
    out.figure(partial(bd.plot.turnover, shares))
