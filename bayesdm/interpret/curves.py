"""Response curves: partial dependence, individual curves and accumulated local effects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.interpret.averaging import Averager
from bayesdm.interpret.curve_request import CurveRequest, Curves, Predictors
from bayesdm.interpret.grids import MOST_POINTS, Axis, GridChoice, levels_in
from bayesdm.interpret.labelling import stacked
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.options import Options
from bayesdm.posterior.summary import summarise
from bayesdm.support.checks import check_count
from bayesdm.support.parallel import run_threads


def partial_dependence(
    idata: xr.DataTree,
    predictor: Predictors = None,
    *,
    grid: GridChoice = None,
    scale: str = "response",
    ci_prob: float = 0.9,
    table: pd.DataFrame | None = None,
    keep_draws: bool = False,
    include_group: bool = True,
    include_field: bool = True,
    component: str | None = None,
    random_seed: int = 0,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.Dataset | xr.DataTree:
    """The average prediction when a predictor is set to each value of a grid in every row.

    The average is taken within each draw, with any case weights. Rows keep their other predictors,
    groups, place and offset, and the predictor changes in every term that reads it.

    Parameters
    ----------
    idata
        A fit. Fits by level share one grid, and `beyond_range` marks where it lies outside a
        level's own training range.
    predictor
        A name; a tuple of two names, for a surface; or a list of those. By default, every one.
    grid
        The values to use, or how many to spread evenly over the training range, or a mapping
        from name to either. The default is 41, or 21 for each side of a surface. Categories and
        two-valued predictors go by level.
    scale
        The scale to average on, as in `predict`.
    ci_prob
        The probability within the equal-tailed interval.
    table
        The rows to average over, in place of the training rows.
    keep_draws
        Add the variable `draws`, over `chain`, `draw` and the grid.
    include_group, include_field, component, random_seed, cores, progressbar
        As in `predict`.

    Returns
    -------
    xarray.Dataset or xarray.DataTree
        `mean`, `sd`, `lower` and `upper`, over a dimension named after each predictor. A list of
        predictors gives a DataTree with one such Dataset for each.

    References
    ----------
    Friedman (2001), Annals of Statistics 29:1189-1232.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + noise1")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=2, draws=50, tune=50, random_seed=0)
    >>> bd.partial_dependence(fit, "bio1", grid=[8, 14, 20])["mean"].idxmax().item()
    14.0
    """
    request = CurveRequest(
        predictor, grid, scale, ci_prob, Options.among(locals()), takes_pairs=True
    )

    def compute(curves: Curves, names: tuple[str, ...]) -> xr.Dataset:
        axes = curves.axes(names)
        draws = (_surface if len(axes) == 2 else _curve)(curves.averager, *axes)
        return curves.summary(draws, axes, "Partial dependence", keep_draws)

    return request.run(compute, idata, table)


def individual_curves(
    idata: xr.DataTree,
    predictor: str | Sequence[str] | None = None,
    *,
    grid: GridChoice = None,
    n: int = 50,
    centre: bool = False,
    scale: str = "response",
    ci_prob: float = 0.9,
    table: pd.DataFrame | None = None,
    include_group: bool = True,
    include_field: bool = True,
    component: str | None = None,
    random_seed: int = 0,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.Dataset | xr.DataTree:
    """The prediction for single rows as a predictor moves along a grid.

    Curves that are not parallel on the link scale reveal an interaction, which their average, the
    partial dependence, hides. Other arguments are as in `partial_dependence`.

    Parameters
    ----------
    n
        How many rows to choose at random, with `random_seed`. A smaller table is used whole.
    centre
        Subtract from each curve, draw by draw, its value at the first point of the grid.

    Returns
    -------
    xarray.Dataset or xarray.DataTree
        `mean`, `sd`, `lower` and `upper`, over `obs` and the grid.

    References
    ----------
    Goldstein, Kapelner, Bleich and Pitkin (2015), Journal of Computational and Graphical
    Statistics 24:44-65.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + noise1")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=2, draws=50, tune=50, random_seed=0)
    >>> bd.individual_curves(fit, "bio1", n=10)["mean"].shape
    (10, 41)
    """
    check_count("n", n)
    request = CurveRequest(predictor, grid, scale, ci_prob, Options.among(locals()))

    def compute(curves: Curves, names: tuple[str, ...]) -> xr.Dataset:
        [axis], rows = curves.axes(names), curves.averager.rows
        rng = np.random.default_rng(request.options.random_seed)
        chosen = np.sort(rng.permutation(len(rows))[:n])

        def one_curve(row: int) -> dict[str, np.ndarray]:
            copies = rows[np.full(len(axis.values), row)].with_predictor(axis.position, axis.values)
            draws = curves.averager.predictor(copies, scale)
            return summarise(draws - draws[0] if centre else draws, ci_prob)

        parts = run_threads(one_curve, list(chosen), cores, progressbar, "Predicting")
        obs = {"obs": curves.row_labels[chosen].rename("obs")}
        return curves.labelled(stacked(parts), [axis], "Individual curves", obs, is_change=centre)

    return request.run(compute, idata, table)


def accumulated_effects(
    idata: xr.DataTree,
    predictor: str | Sequence[str] | None = None,
    *,
    bins: int = 20,
    scale: str = "response",
    ci_prob: float = 0.9,
    table: pd.DataFrame | None = None,
    keep_draws: bool = False,
    include_group: bool = True,
    include_field: bool = True,
    component: str | None = None,
    random_seed: int = 0,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.Dataset | xr.DataTree:
    """Accumulated local effects: a response curve that never leaves the data.

    Each row is moved only between the edges of its own bin, so collinear predictors are not
    forced into combinations that do not occur. The mean changes are added up from bin to bin, and
    centred to average zero over the rows. Categories are stepped through in the order of their
    levels, each step using the rows of both. Other arguments are as in `partial_dependence`.

    Parameters
    ----------
    bins
        The number of bins, whose edges are quantiles. Tied values leave fewer.

    Returns
    -------
    xarray.Dataset or xarray.DataTree
        `mean`, `sd`, `lower` and `upper`, over the edges of the bins.

    References
    ----------
    Apley and Zhu (2020), Journal of the Royal Statistical Society B 82:1059-1086.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + noise1")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=2, draws=50, tune=50, random_seed=0)
    >>> bool(12 < bd.accumulated_effects(fit, "bio1")["mean"].idxmax() < 16)
    True
    """
    check_count("bins", bins, most=MOST_POINTS)
    request = CurveRequest(predictor, None, scale, ci_prob, Options.among(locals()))

    def compute(curves: Curves, names: tuple[str, ...]) -> xr.Dataset:
        position, averager = curves.fit.design.position(names[0]), curves.averager
        counted = averager.of_rows(~np.isnan(averager.rows.x[position]) & (averager.weights > 0))
        axis = _bin_edges(curves.fit, counted, position, bins)
        draws = _accumulated(counted, axis)
        return curves.summary(draws, [axis], "Accumulated local effect", keep_draws, is_change=True)

    return request.run(compute, idata, table)


def _curve(averager: Averager, axis: Axis) -> np.ndarray:
    return averager(axis.position, axis.values)


def _surface(averager: Averager, first: Axis, second: Axis) -> np.ndarray:
    """(first, second, [class,] draw), as a curve along the longer side at each of the other."""
    if (points := len(first.values) * len(second.values)) > MOST_POINTS:
        raise ValueError(
            f"This surface has {points:,} points, and {MOST_POINTS:,} is the most. Use a smaller "
            "grid."
        )
    if len(first.values) > len(second.values):
        return _surface(averager, second, first).swapaxes(0, 1)
    held = (averager.holding(first.position, value) for value in first.values)
    return np.array([along(second.position, second.values) for along in held])


def _bin_edges(fit: Fit, averager: Averager, position: int, bins: int) -> Axis:
    predictor, observed = fit.design.predictors[position], averager.rows.x[position]
    if len(observed) == 0:
        raise ValueError(f"Column {predictor.name!r} has no values, so it has no local effects.")
    levels = levels_in(predictor, fit.rows.x[position])
    if levels is not None and np.isin(observed, levels).all():
        return Axis(position, predictor, np.unique(observed), by_level=True)
    # Edges that are observed values leave no bin empty.
    shares = np.linspace(0, 1, bins + 1)
    edges = np.quantile(observed, shares, method="inverted_cdf", weights=averager.weights)
    return Axis(position, predictor, np.unique(edges), by_level=False)


def _accumulated(averager: Averager, axis: Axis) -> np.ndarray:
    """(edge, [class,] draw): the mean changes across the bins, added up and centred."""
    edges, observed = axis.values, averager.rows.x[axis.position]
    if len(edges) == 1:
        return np.zeros((1, *averager.shape))
    upper_edge = np.searchsorted(edges, observed)
    if axis.by_level:
        members = [(upper_edge == k) | (upper_edge == k + 1) for k in range(len(edges) - 1)]
        weights = np.bincount(upper_edge, averager.weights)
    else:
        members = [upper_edge.clip(1) == k + 1 for k in range(len(edges) - 1)]
        # The rows of a bin count half at each of its edges.
        weights = np.convolve([averager.weights[rows].sum() for rows in members], [0.5, 0.5])

    def mean_change(k: int) -> np.ndarray:
        local = replace(averager.of_rows(members[k]), options=Options())
        return np.diff(local.by_predicting(axis.position, edges[k : k + 2]), axis=0)[0]

    options = averager.options
    changes = run_threads(mean_change, range(len(members)), options.cores, options.progressbar)
    effects = np.cumsum([np.zeros(averager.shape), *changes], axis=0)
    return effects - np.average(effects, axis=0, weights=weights)
