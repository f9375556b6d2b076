"""One predictor's effect, on the map."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.forest.staircase import splits_on
from bayesdm.formula.factors import Factor
from bayesdm.formula.rows import Rows
from bayesdm.interpret.averaging import Averager
from bayesdm.interpret.grids import encode_value
from bayesdm.interpret.interpolation import ROUNDED_TOLERANCE, TOLERANCE, Interpolant, Piecewise
from bayesdm.posterior.blocks import Output, map_rows, rows_per_block
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import for_each_level
from bayesdm.posterior.linear_predictor import LinearPredictor, check_scale
from bayesdm.posterior.new_data import NewData
from bayesdm.posterior.options import Options
from bayesdm.posterior.prediction import quantity_name
from bayesdm.posterior.summary import STATISTICS, check_probability, summarise

type Summary = dict[str, np.ndarray]


@for_each_level
def spatial_partial(
    idata: xr.DataTree,
    layers: NewData,
    predictor: str,
    *,
    at: Any = None,
    scale: str = "response",
    ci_prob: float = 0.9,
    table: pd.DataFrame | None = None,
    group: Any = None,
    include_group: bool = True,
    include_field: bool = True,
    component: str | None = None,
    random_seed: int = 0,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Map the partial dependence at each cell's own value of a predictor.

    Parameters
    ----------
    idata
        A fit.
    layers
        Layers, which may have a time dimension, or a table. Dask-backed layers give a lazy
        result. Without `at`, only the predictor's own layer is read.
    predictor
        The predictor's name.
    at
        Map instead the prediction with the predictor fixed at this value or level and the others
        as observed, and how far that lies above the ordinary prediction.
    scale, ci_prob, table
        As in `partial_dependence`.
    group, include_group, include_field, component, random_seed
        As in `predict`. `group` applies only with `at`: a partial dependence averages over the
        training rows, each in its own group.

    Returns
    -------
    xarray.Dataset
        `mean`, `sd`, `lower` and `upper`, over the layers' dimensions. With `at`, also
        `difference_mean`, `difference_sd`, `difference_lower` and `difference_upper`, which
        summarise the fixed less the ordinary prediction, paired by draw.

    Notes
    -----
    Values are not binned. A forest's partial dependence is a step function, which is evaluated
    on every step. A regression's is smooth, and is interpolated to about 1e-9 of its size. One
    that has both steps and slopes is interpolated within each step.

    References
    ----------
    Friedman (2001), Annals of Statistics 29:1189-1232.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + noise1")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=2, draws=50, tune=50, random_seed=0)
    >>> layers = bd.datasets.virtual_landscape((6, 8))
    >>> bd.spatial_partial(fit, layers, "bio1")["mean"].shape
    (6, 8)
    """
    check_probability(ci_prob)
    check_scale(scale)
    fit = Fit(idata, Options.among(locals()))
    position = fit.position(predictor)
    column = fit.design.predictors[position]
    attrs = {"long_name": quantity_name(fit, scale), "scale": scale, "ci_prob": ci_prob}
    attrs |= {"predictor": predictor} | {f"predictor_{k}": v for k, v in column.attrs.items()}
    names = list(STATISTICS)
    if at is None:
        if group is not None:
            raise ValueError(
                "group applies only with at=. A partial dependence averages over the training "
                "rows, each in its own group."
            )
        compute, values_per_row = _at_own_value(fit, table, position, scale, ci_prob)
        design = replace(fit.design, predictors=(column,), terms=())
    elif table is not None:
        raise ValueError("With at=, nothing is averaged over rows. Leave out table.")
    else:
        value = encode_value(column, at)
        compute = partial(_with_fixed, fit.linear_predictor, position, value, scale, ci_prob)
        design, values_per_row = fit.design, 2 * fit.n_draws
        names += [f"difference_{name}" for name in STATISTICS]
        attrs["at"] = value if column.levels is None else str(column.levels[int(value)])
    result = map_rows(
        compute,
        design,
        layers,
        dict.fromkeys(names, Output(fit.class_coords)),
        fit.options,
        values_per_row=values_per_row,
        warn_beyond_range=True,
    )
    return result.assign_attrs(attrs)


def _with_fixed(
    predictor: LinearPredictor, position: int, value: float, scale: str, ci_prob: float, rows: Rows
) -> Summary:
    ordinary = predictor(rows, scale)
    fixed = predictor(rows.with_predictor(position, value), scale)
    change = summarise(fixed - ordinary, ci_prob)
    differences = {f"difference_{name}": values for name, values in change.items()}
    return summarise(fixed, ci_prob) | differences


def _at_own_value(
    fit: Fit, table: pd.DataFrame | None, position: int, scale: str, ci_prob: float
) -> tuple[Callable[[Rows], Summary], int]:
    """A function of rows that hold this predictor alone, and the numbers it holds for each."""
    averager, column = Averager.of(fit, table, scale), fit.design.predictors[position]
    if column.levels is not None:
        grid = np.arange(len(column.levels), dtype=float)
        return partial(_look_up, grid, summarise(averager(position, grid), ci_prob)), 1
    if averager.is_staircase(position):
        return partial(_look_up, *_every_step(averager, position, ci_prob)), 1
    terms = [t for t in fit.design.all_terms if column.name in t.predictors and not t.inner_terms]
    factors = [f for term in terms for p in term.products for f in p if f.column == column.name]
    quiet = replace(averager, options=replace(averager.options, progressbar=False))
    smooth = _smooth_curve(quiet, position, factors)
    curve: Interpolant | Piecewise = smooth
    if len(thresholds := _thresholds(fit, column.name)):
        is_flat = all(term.is_stepwise for term in terms)
        curve = Piecewise.of(smooth, thresholds, is_flat)
    is_probability = fit.link.is_bounded and fit.family.expects_its_mean and scale == "response"
    return partial(_interpolate, curve, is_probability, ci_prob), fit.n_draws


def _thresholds(fit: Fit, name: str) -> np.ndarray:
    """Where any tree of the fit, or of the fits within it, splits a predictor."""
    found = [
        splits_on(part.forest, part.design.position(name))[1]
        for part in fit.simple_fits
        if part.forest is not None and name in part.design.names
    ]
    thresholds = np.unique(np.concatenate([[], *found]))
    return thresholds[np.isfinite(thresholds)]


def _every_step(averager: Averager, position: int, ci_prob: float) -> tuple[np.ndarray, Summary]:
    """The upper end of each step of a forest's partial dependence, and its summary there."""
    assert averager.forest is not None
    _, thresholds = splits_on(averager.forest, position)
    ends = np.unique(thresholds[np.isfinite(thresholds)])
    grid = np.append(ends, np.nextafter(ends.max(initial=0), np.inf))
    draws_at = averager.along_steps(position, grid)
    size = rows_per_block(int(np.prod(averager.shape)))
    blocks = np.split(np.arange(len(grid)), range(size, len(grid), size))
    parts = [summarise(draws_at(points), ci_prob) for points in blocks]
    return grid, {name: np.concatenate([part[name] for part in parts]) for name in STATISTICS}


def _look_up(grid: np.ndarray, summary: Summary, rows: Rows) -> Summary:
    step = np.searchsorted(grid[:-1], rows.x[0])
    return {name: values[step] for name, values in summary.items()}


def _smooth_curve(averager: Averager, position: int, factors: list[Factor]) -> Interpolant:
    column, training = averager.predictor.design.predictors[position], averager.rows.x[position]
    in_logs = any(factor.bound == 0 and factor.multiplier > 0 for factor in factors)
    low = training[training > 0].min(initial=column.high or 1) if in_logs else column.low
    high = max(column.high, low)
    # A margin keeps the training range's own maximum within the first span.
    high += 1e-6 * (high - low)
    least_size = 1 if averager.predictor.link.is_bounded else 0
    is_rounded = averager.predictor(averager.rows[:1]).dtype == np.float32
    tolerance = ROUNDED_TOLERANCE if is_rounded else TOLERANCE
    return Interpolant(partial(averager, position), low, high, in_logs, least_size, tolerance)


def _interpolate(
    curve: Interpolant | Piecewise, is_probability: bool, ci_prob: float, rows: Rows
) -> Summary:
    values, inverse = np.unique(rows.x[0], return_inverse=True)
    summary = summarise(curve(values), ci_prob)
    return {k: (v.clip(0, 1) if is_probability else v)[inverse] for k, v in summary.items()}
