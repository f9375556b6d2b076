"""How the average prediction differs between two settings, or changes along a predictor."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.formula.columns import encode_numbers
from bayesdm.formula.encoding import encode_table
from bayesdm.formula.rows import Rows, history_label
from bayesdm.formula.terms.grouped import Grouped
from bayesdm.formula.terms.offset import Offset
from bayesdm.interpret.averaging import (
    check_table,
    require_usable,
    rows_of,
    sum_blocks,
    weights_of,
)
from bayesdm.observation.seasons import history_columns
from bayesdm.posterior.blocks import rows_per_block
from bayesdm.posterior.dynamics import dynamics_of, with_history, with_values
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import for_each_level
from bayesdm.posterior.options import Options
from bayesdm.posterior.prediction import check_scale_of, class_coords_of, quantity_name
from bayesdm.posterior.summary import check_probability, summarise
from bayesdm.support.labels import label_key, listing, require_names
from bayesdm.support.warning import warn

# Half the step of a slope, in sds of the predictor: for a smooth curve, and at least for trees.
_SMOOTH_STEP, _STEP_OVER_TREES = 0.001, 0.1


@for_each_level
def contrast(
    idata: xr.DataTree,
    before: Mapping[str, Any] | str,
    after: Mapping[str, Any] | None = None,
    table: pd.DataFrame | None = None,
    ci_prob: float = 0.9,
    scale: str = "response",
    *,
    include_group: bool = True,
    include_field: bool = True,
    component: str | None = None,
    random_seed: int = 0,
    cores: int | None = None,
) -> xr.Dataset:
    """The change in the average prediction between two settings, with its interval.

    Every row is predicted with some columns set as in `before`, and again as in `after`. The two
    averages are compared within each draw.

    Parameters
    ----------
    idata
        A fit.
    before, after
        Values by column, such as {"year": 2005} or {"soil": "clay"}; {} leaves the rows as they
        are. The name of a numeric predictor alone gives its average slope at the rows' own values.
    table
        The rows to average over, such as the cells of a region. By default the training rows.
    ci_prob, scale, include_group, include_field, component, random_seed, cores
        As in `predict`.

    Returns
    -------
    xarray.Dataset
        `mean`, `median`, `sd`, `lower`, `upper` and the `draws`, over `quantity`: "before",
        "after", their "difference" (after less before) and "ratio" (after over before), and if
        one number differs, the "slope" for each unit of it. Only positive averages have a ratio.
        `probability_of_increase` is the share of the draws in which the prediction rises.

    References
    ----------
    Arel-Bundock, Greifer and Heiss (2024), Journal of Statistical Software 111(9).

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> counts = pd.DataFrame({"year": [2005, 2020] * 50, "birds": [9, 4, 11, 6] * 25})
    >>> fit = bd.GLM("birds ~ year", family="poisson").fit(counts, chains=1, random_seed=0)
    >>> change = bd.contrast(fit, {"year": 2005}, {"year": 2020})
    >>> round(change["mean"].sel(quantity="ratio").item(), 1)
    0.5
    """
    check_probability(ci_prob)
    fit = Fit(idata, Options.among(locals()))
    check_scale_of(fit, scale)
    if isinstance(before, str) and after is None:
        draws = {"slope": _average_slope(fit, before, table, scale)}
    elif isinstance(before, Mapping) and isinstance(after, Mapping):
        draws = _compared(fit, before, after, table, scale)
    else:
        raise TypeError(
            "contrast takes two settings, such as {'year': 2005} and {'year': 2020}, or the name "
            "of one predictor."
        )
    values, classes = np.array(list(draws.values())), class_coords_of(fit, scale)
    dims, shape = ("quantity", *classes), tuple(map(len, fit.sample_coords.values()))
    variables: dict[str, Any] = {k: (dims, v) for k, v in summarise(values, ci_prob).items()}
    variables["median"] = (dims, np.median(values, axis=-1))
    rises = draws.get("difference", values[0]) > 0
    chance = rises.mean(axis=-1) if fit.has_posterior else np.full(rises.shape[:-1], np.nan)
    variables["probability_of_increase"] = (dims[1:], chance)
    variables["draws"] = ((*dims, "chain", "draw"), values.reshape(*values.shape[:-1], *shape))
    coords = {"quantity": list(draws)} | classes | fit.sample_coords
    return xr.Dataset(
        variables, coords, {"ci_prob": ci_prob, "long_name": quantity_name(fit, scale)}
    )


def _compared(
    fit: Fit,
    before: Mapping[str, Any],
    after: Mapping[str, Any],
    table: pd.DataFrame | None,
    scale: str,
) -> dict[str, np.ndarray]:
    if table is not None:
        check_table(table)
    given, weights = fit.table if table is None else table, weights_of(fit, table)
    first, second = (
        _weighted_sum(fit, _rows_with(fit, given, setting), weights / weights.sum(), scale)
        for setting in (before, after)
    )
    draws = {"before": first, "after": second, "difference": second - first}
    if (scale != "link" or fit.link.is_identity) and (first > 0).all() and (second >= 0).all():
        draws["ratio"] = second / first
    changed = [name for name in {*before, *after} if before.get(name) != after.get(name)]
    if len(changed) == 1 and _is_amount(fit, name := changed[0]):
        start, end = before.get(name), after.get(name)
        if isinstance(start, Real) and isinstance(end, Real):
            draws["slope"] = draws["difference"] / (float(end) - float(start))
    return draws


def _is_amount(fit: Fit, name: str) -> bool:
    """Whether a column is read as a number, and not only as a label."""
    design = fit.design
    if name in design.names:
        return design.predictors[design.position(name)].levels is None
    return name not in design.group_columns


def _rows_with(fit: Fit, table: pd.DataFrame, setting: Mapping[str, Any]) -> Rows:
    design = fit.design
    others = (name for term in design.terms for name in (*term.columns, *term.optional_columns))
    require_names(setting, list(dict.fromkeys([*fit.predictor_names, *others])), "column")
    for name, value in setting.items():
        if np.ndim(value) or pd.isna(value):
            raise ValueError(f"Give {name!r} one value in each setting, not {value!r}.")
        _require_known_group(fit, name, value)
    rows = encode_table(design, with_values(design, table, setting))
    require_usable(fit, rows)
    is_beyond = dict(zip(design.names, design.beyond_range(rows.x).any(axis=1), strict=True))
    if beyond := [name for name in setting if is_beyond.get(name)]:
        warn(f"The contrast sets {listing(beyond)} beyond the training range, where no data tell.")
    return rows


def _require_known_group(fit: Fit, name: str, value: Any) -> None:
    """A slip in a label would pass for a new group. A predictor may well take new values."""
    if (dynamics := dynamics_of(fit.design)) and name == dynamics.seasons.column:
        return
    terms = (t for t in fit.design.all_terms if isinstance(t, Grouped) and name in t.columns)
    labels = [label_key(label) for term in terms for label in term.labels_in(name)]
    if labels and name not in fit.design.names:
        require_names([label_key(value)], list(dict.fromkeys(labels)), f"level of {name}")


def _weighted_sum(fit: Fit, rows: Rows, weights: np.ndarray, scale: str) -> np.ndarray:
    """([class,] draw)."""
    predictor = fit.linear_predictor

    def of_block(block: slice) -> np.ndarray:
        return np.einsum("i,i...", weights[block], predictor(rows[block], scale))

    return sum_blocks(of_block, len(rows), rows_per_block(fit.n_draws), fit.options)


def _average_slope(fit: Fit, name: str, table: pd.DataFrame | None, scale: str) -> np.ndarray:
    position = fit.position(name)
    predictor = fit.design.predictors[position]
    if predictor.levels is not None or predictor.low == predictor.high:
        raise ValueError(
            f"{name!r} is a category or a constant, so it has no slope. Give two settings, as in "
            f"contrast(fit, {{{name!r}: ...}}, {{{name!r}: ...}})."
        )
    rows, weights = rows_of(fit, table), weights_of(fit, table)
    is_known = ~np.isnan(rows.x[position])
    if not is_known.any():
        raise ValueError(f"{name!r} is missing in every row of the table. Give it values.")
    rows, weights = rows[is_known], weights[is_known] / weights[is_known].sum()
    design, seen = fit.design, fit.rows.x[position]
    is_effort = any(isinstance(t, Offset) and name in t.columns for t in design.all_terms)
    if not is_effort and history_label(position) not in rows.inputs:
        ends = _steps(fit, name, rows.x[position], seen)
        moved = (rows.with_predictor(position, end) for end in ends)
        return _rise(fit, moved, weights / (ends[1] - ends[0]), scale)
    # An offset and a history are read from the table, so it is the table that must change.
    given = with_history(design, fit.table if table is None else table)[is_known]
    seen = np.append(seen, fit.table[history_columns(fit.table, [name])].to_numpy(float))

    def along(column: str) -> np.ndarray:
        ends = _steps(fit, name, encode_numbers(given[column]), seen)
        moved = (encode_table(design, given.assign(**{column: end})) for end in ends)
        return _rise(fit, moved, np.nan_to_num(weights / (ends[1] - ends[0])), scale)

    # The slope of a rise in every season is the sum of the slopes of a rise in each.
    return np.sum([along(column) for column in history_columns(given, [name]) or [name]], axis=0)


def _rise(fit: Fit, ends: Iterable[Rows], shares: np.ndarray, scale: str) -> np.ndarray:
    lower, upper = (_weighted_sum(fit, rows, shares, scale) for rows in ends)
    return upper - lower


def _steps(fit: Fit, name: str, x: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A value below and a value above each of `x`, given the training values `seen`."""
    seen, step = np.unique(seen[~np.isnan(seen)]), _SMOOTH_STEP * np.nanstd(seen)
    low, high = x - step, x + step
    if any(term.is_stepwise and name in term.predictors for term in fit.design.all_terms):
        # Trees are flat between their cuts, so a step must reach the next training value.
        step *= _STEP_OVER_TREES / _SMOOTH_STEP
        low = np.minimum(x - step, seen[(seen.searchsorted(x) - 1).clip(0)])
        high = np.maximum(x + step, seen[seen.searchsorted(x, "right").clip(0, len(seen) - 1)])
    # A step stays within the training range, beyond which a log or a root may not exist.
    low = np.where(x >= seen[0], np.maximum(low, seen[0]), low)
    high = np.where(x <= seen[-1], np.minimum(high, seen[-1]), high)
    return low, high
