"""What a forecast was asked for: checking it, running it over a table or layers, labelling it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.forecasting.last_errors import STEP_COLUMN
from bayesdm.forecasting.noise import Correlation, make_noise, sd_column, with_noise_columns
from bayesdm.forecasting.propagation import Piece, Propagator, batch_fits
from bayesdm.formula.encoding import encode_table
from bayesdm.formula.sources import TableSource
from bayesdm.geo.crs import parse_crs
from bayesdm.observation.seasons import HAS_HISTORY, history_columns
from bayesdm.posterior.autoregression import Clock
from bayesdm.posterior.blocks import Output, map_rows
from bayesdm.posterior.dynamics import dynamics_of
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import first_fit
from bayesdm.posterior.new_data import (
    NewData,
    as_new_data,
    with_group,
    with_index_columns,
    with_times,
)
from bayesdm.posterior.options import Options
from bayesdm.support.checks import check_count
from bayesdm.support.labels import require_names
from bayesdm.support.times import as_times

TABLE_POINTS, MAP_POINTS = 128, 32
MAP_DRAWS_WITH_NOISE, MAP_DRAWS = 200, 1000

type Summary = Callable[[Propagator, Piece], dict[str, np.ndarray]]


@dataclass(frozen=True)
class Request:
    """The options of `forecast` that say how to read and perturb the new data."""

    time: str | None
    options: Options
    noisy: list[str] = field(default_factory=list)
    env_correlation: Correlation | None = None
    ensemble: str | None = None
    series: str | None = None
    draws: int | None = None
    noise_points: int | None = None
    # Whether some series of a table has several rows at one time.
    times_repeat: bool = False

    def __post_init__(self) -> None:
        for name in ("draws", "noise_points"):
            if (value := getattr(self, name)) is not None:
                check_count(name, value, least=2)

    def run(
        self,
        summary: Summary,
        outputs: Callable[[Propagator], Mapping[str, Output]],
        fit: Fit,
        new: NewData,
        extra: Sequence[str] = (),
    ) -> xr.Dataset:
        """`summary` of every row or cell, with a table's results laid out by time if possible."""
        propagator = self._propagator(fit, new)
        extra = [*extra, *map(sd_column, self.noisy)]
        if dynamics_of(fit.design):
            new = self._with_history(fit, new)
            extra += history_columns(new, extra)
        if fit.family.needs_size and fit.design.size in new:
            extra.append(str(fit.design.size))
        if propagator.last_errors is not None:
            new, extra = self._with_steps(fit, new), [*extra, STEP_COLUMN]
        data = new
        if isinstance(new, pd.DataFrame) and self.ensemble:
            new, data = self._by_member(fit, new, extra)
        result = map_rows(
            partial(propagator.each_piece, partial(summary, propagator)),
            fit.design,
            data,
            outputs(propagator),
            fit.options,
            values_per_row=propagator.values_per_unit // propagator.futures,
            along=[self.ensemble] if self.ensemble else [],
            extra=extra,
        )
        result.attrs = {
            "draws": sum(propagator.batch_sizes),
            "noise_points": propagator.noise.count,
        }
        return self._by_time(result, new) if isinstance(new, pd.DataFrame) else result

    def _propagator(self, fit: Fit, new: NewData) -> Propagator:
        is_table = isinstance(new, pd.DataFrame)
        most = fit.n_draws if is_table else MAP_DRAWS_WITH_NOISE if self.noisy else MAP_DRAWS
        batches = batch_fits(fit.thinned(self.draws or most))
        points = self.noise_points or (TABLE_POINTS if is_table else MAP_POINTS)
        futures = 1
        if self.ensemble:
            labels: Any = new[self.ensemble]
            futures = labels.nunique() if is_table else labels.size
        noise = make_noise(
            fit, self.noisy, self.env_correlation, len(batches), points, fit.random_seed
        )
        return Propagator.of(batches, noise, futures)

    def _with_history(self, fit: Fit, new: NewData) -> NewData:
        """Each series of each member is one place, and noise has a history as its driver does."""
        history: dict[str, Any] = {"forced": [*self.noisy, *map(sd_column, self.noisy)]}
        if isinstance(new, pd.DataFrame):
            history["within"] = [self.ensemble] if self.ensemble else []
            if not self.times_repeat and (self.series or fit.design.unit not in new):
                history["places"] = [self.series] if self.series else []
        return with_times(fit.design, new, **history)

    def _with_steps(self, fit: Fit, new: NewData) -> NewData:
        name = str(fit.error_time if fit.error_time in _names(new) else self.time)
        clock = Clock(fit.idata["training"]["time"].to_numpy())
        steps = clock.steps(as_times(new[name].to_numpy(), name))
        assign: Any = new.assign
        return assign(**{STEP_COLUMN: steps if isinstance(new, pd.DataFrame) else (name, steps)})

    def _by_member(
        self, fit: Fit, table: pd.DataFrame, extra: list[str]
    ) -> tuple[pd.DataFrame, xr.Dataset]:
        """The first member's rows, and all rows over (obs, member)."""
        encode_table(fit.design, table, extra=extra)  # A table's errors, rather than a layer's NaN.
        groups = [name for name in fit.whole_design.group_columns if name in table]
        keys = [name for name in dict.fromkeys([self.series, *groups, self.time]) if name]
        table = _with_own_coordinates(fit, table)
        names = [
            *fit.design.needed_columns,
            *table.columns.intersection([*fit.design.optional_columns, HAS_HISTORY]),
        ]
        names += history_columns(table, names)
        members = [
            part.sort_values(keys, kind="stable") if keys else part
            for _, part in table.groupby(self.ensemble, observed=True)
        ]
        if not all(np.array_equal(part[keys], members[0][keys]) for part in members):
            raise ValueError(
                f"Every member of {self.ensemble!r} needs the same rows, with the same times. "
                "Cut the table to what they share."
            )
        columns = {
            name: (("obs", self.ensemble), np.column_stack([part[name] for part in members]))
            for name in [*names, *extra]
        }
        numeric = {p.name for p in fit.design.predictors if p.levels is None} | set(extra)
        data = xr.Dataset(columns, {"obs": members[0].index.to_flat_index().to_numpy()})
        if "crs" in table.attrs:
            data.coords["spatial_ref"] = ((), 0, {"crs_wkt": table.attrs["crs"]})
        return members[0], data.assign({name: data[name].astype(float) for name in numeric})

    def _by_time(self, result: xr.Dataset, table: pd.DataFrame) -> xr.Dataset:
        keys = [name for name in (self.series, self.time) if name]
        if clash := set(keys) & set(map(str, result.variables)):
            raise ValueError(f"The result has its own {clash.pop()!r}. Rename that column.")
        result = result.drop_vars(["x", "y", "spatial_ref"], errors="ignore")
        result = result.assign_coords({name: ("obs", table[name].to_numpy()) for name in keys})
        if self.time is None or self.times_repeat:
            return result
        if self.series is None:
            return result.swap_dims(obs=self.time).drop_vars("obs").sortby(self.time)
        unstacked = result.drop_vars("obs").set_index(obs=keys).unstack("obs")
        return unstacked.sortby(self.time).transpose(*keys, ...)


def _names(new: NewData) -> list[Any]:
    return list(new.columns if isinstance(new, pd.DataFrame) else new.dims)


def read_request(
    idata: xr.DataTree,
    new: NewData,
    time: str | None = None,
    env_noise: Mapping[str, Any] | None = None,
    **keywords: Any,
) -> tuple[Request, NewData]:
    """The request, and the new data with its times, groups and noise as columns or layers."""
    shared = Options.among({"cores": None, "progressbar": True} | keywords)
    options = {name: value for name, value in keywords.items() if name not in vars(shared)}
    fit = first_fit(idata, shared)
    fit.require_posterior("A forecast")
    if fit.family.is_multiclass or not fit.family.has_likelihood:
        raise ValueError(
            "A forecast needs a binary, continuous or count response. For several classes, fit "
            "one against the rest."
        )
    new = with_group(fit.whole_design, with_index_columns(as_new_data(new)), shared.group)
    is_table = isinstance(new, pd.DataFrame)
    times = [*(term.column for term in fit.design.timelines), "time"]
    if dynamics := dynamics_of(fit.design):
        times.insert(0, dynamics.seasons.column)
    time = time or fit.error_time or next((name for name in times if name in _names(new)), None)
    if isinstance(new, pd.DataFrame) and new.empty:
        raise ValueError("The table is empty, so there is nothing to forecast.")
    by = idata.attrs.get("by")
    if options.get("series") == by:
        options["series"] = None  # Levels are series already.
    named = [name for name in (time, options.get("ensemble"), options.get("series")) if name]
    require_names(named, _names(new), "column" if is_table else "dimension")
    if isinstance(new, pd.DataFrame):
        new = new.assign(**{time: as_times(new[time], time)}) if time else new
        if gaps := [name for name in named if new[name].isna().any()]:
            raise ValueError(f"Column {gaps[0]!r} has missing values. Fill them in.")
        options["series"] = options.get("series") or _default_series(fit, new, time, options)
        keys = [time, options["series"], options.get("ensemble"), by]
        options["times_repeat"] = bool(
            time and new.duplicated(new.columns.intersection(keys)).any()
        )
    env_noise = {} if env_noise is None else env_noise
    new = with_noise_columns(new, env_noise, time)
    return Request(time, shared.replace(group=None), list(env_noise), **options), new


def _default_series(
    fit: Fit, table: pd.DataFrame, time: str | None, options: Mapping[str, Any]
) -> str | None:
    """The first column of groups, or of sites with seasons, that tells rows of one time apart."""
    dynamics = dynamics_of(fit.design)
    sites = [str(fit.design.unit)] if dynamics else []
    for group in (*sites, *fit.whole_design.group_columns):
        if time is None or group not in table or group in (time, options.get("ensemble")):
            continue
        if table.groupby(time)[group].nunique().gt(1).any() and table[group].notna().all():
            return group
    return None


def _with_own_coordinates(fit: Fit, table: pd.DataFrame) -> pd.DataFrame:
    """The table with its places in `x` and `y`, as layers have them, if a term reads those."""
    if not {"x", "y"} <= set(fit.design.optional_columns):
        return table
    x, y, crs = TableSource(table).coordinates(fit.design.coordinates or ("x", "y"))
    table = table.assign(x=x, y=y)
    table.attrs = {} if crs is None else {"crs": parse_crs(crs).to_wkt()}
    return table
