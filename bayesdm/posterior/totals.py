"""A density summed over an area, draw by draw."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.formula.columns import encode_labels, encode_numbers, levels_of, require_columns
from bayesdm.formula.encoding import encode_table
from bayesdm.formula.rows import Rows
from bayesdm.geo.coordinates import coordinate_columns
from bayesdm.geo.dimensions import extra_dims
from bayesdm.posterior.blocks import Output, map_rows, sums_by_line
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import for_each_level
from bayesdm.posterior.linear_predictor import LinearPredictor
from bayesdm.posterior.new_data import (
    NewData,
    as_new_data,
    is_time,
    over_region,
    require_yearly_groups,
    with_group,
    with_times,
)
from bayesdm.posterior.observations import observed_kind
from bayesdm.posterior.options import Options
from bayesdm.posterior.region import AREA_REMEDY, NEGLIGIBLE_SHARE, cell_areas, maps_among
from bayesdm.posterior.summary import check_probability, summarise
from bayesdm.support.labels import label_coordinate, listing
from bayesdm.support.parallel import run_threads
from bayesdm.support.warning import warn

_AREA = "area of the cell"
# A mean above this quantile no longer describes a typical draw.
_SKEWED_MEAN = 0.8
# A layer may have this many times the share of gaps that training had, by chance.
_GAP_RATIO = 2


@for_each_level
def total(
    idata: xr.DataTree,
    new: NewData,
    area: float | str | None = None,
    by: str | None = None,
    ci_prob: float = 0.9,
    *,
    group: Any = None,
    include_group: bool = True,
    include_field: bool = True,
    component: str | None = None,
    random_seed: int = 0,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """The expected response times each cell's area, summed within each draw.

    For a density, that is the abundance index of a stock assessment. For a probability of
    presence, it is the expected area occupied.

    Parameters
    ----------
    new
        Layers, whose other dimensions, such as time, are kept; or a table of cells.
    area
        Of a cell, in the unit that the response is per: a number, or a column or layer. For
        layers, it is by default the true area in km². A layer of areas also states the region:
        it is NaN in the cells to leave out. Otherwise the region is where the layers have values.
    by
        A column of the table, such as the year, with a total for each of its values.
    group, include_group, include_field, component, random_seed, cores, progressbar
        As in `predict`. But a cell that is given no plot, site or observer has the average over
        them all, whereas one new year is shared by all cells.

    Returns
    -------
    xarray.Dataset
        `mean`, `median`, `sd`, `lower` and `upper` of the total; its `draws`, for ratios and
        trends; and the `area` that was summed over, which lacks the cells that cannot be predicted.

    References
    ----------
    Thorson, Shelton, Ward and Skaug (2015), doi:10.1093/icesjms/fsu243.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> tows = pd.DataFrame({"kg_per_km2": [0, 0, 1.5, 2.5] * 50})
    >>> parts = bd.Logistic("kg_per_km2 ~ 1"), bd.GLM("kg_per_km2 ~ 1", family="gamma")
    >>> fit = bd.Hurdle(*parts).fit(tows, random_seed=1, progressbar=False)
    >>> round(float(bd.total(fit, pd.DataFrame({"km2": [1, 4]}), "km2")["mean"]))
    5
    """
    check_probability(ci_prob)
    fit, new = Fit(idata, Options.among(locals())), as_new_data(new)
    if fit.is_relative or fit.class_coords:
        raise ValueError(
            "Relative suitabilities and classes do not add up to a total. Fit a survey with "
            "absences or amounts, or measure a range with bayesdm.range_map."
        )
    if not fit.family.has_likelihood:
        raise ValueError(
            "This is one term of a model, on the link scale, so its values do not add up to a "
            "total. Compute the expected response from predict_draws, and sum that."
        )
    observed_kind(fit).require_total(fit)
    if isinstance(new, pd.DataFrame):
        sums = _over_table(fit, new, area, by)
    elif by is None:
        sums = _over_layers(fit, new, area)
    else:
        raise ValueError("by= is for a table. Layers keep their dimensions, such as time.")
    if any(is_time(fit.design, str(dim)) and size > 1 for dim, size in sums["area"].sizes.items()):
        _require_a_series(fit, new, sums)
    _require_one_region(fit, new, sums)
    if skipped := int((sums["given"] - sums["cells"]).max()):
        warn(f"{skipped:,} cells lack some of what the model needs, and are not in the total.")
    draws = sums["total"].where(sums["area"] > 0).transpose(..., "sample")
    dims, values = draws.dims[:-1], draws.to_numpy()
    shape = tuple(map(len, fit.sample_coords.values()))
    variables: dict[str, Any] = {k: (dims, v) for k, v in summarise(values, ci_prob).items()}
    variables["median"] = (dims, np.median(values, axis=-1))
    if np.any(variables["mean"][1] > np.quantile(values, _SKEWED_MEAN, axis=-1)):
        warn(
            "A few enormous draws make the total's mean far larger than its median, as when a "
            "curve runs on beyond the data. Report the median, leave out the cells that "
            "bayesdm.novelty marks, or use BART, which is flat there."
        )
    variables["draws"] = ((*dims, "chain", "draw"), values.reshape(*values.shape[:-1], *shape))
    result = xr.Dataset(variables | {"area": sums["area"]}, fit.sample_coords)
    name = f"total of {fit.design.response} times area"
    return result.assign_attrs(ci_prob=ci_prob, long_name=name)


def _require_a_series(fit: Fit, new: NewData, sums: xr.Dataset) -> None:
    """Refuse totals by time that would hide a change, or show one that is only in the table."""
    if fit.options.include_group:
        dated = with_group(fit.design, with_times(fit.design, new), fit.options.group)
        require_yearly_groups(fit.design, dated)
    areas = sums["given_area"].to_numpy()
    if _repeats_a_grid(new) and np.ptp(areas) > NEGLIGIBLE_SHARE * areas.max():
        raise ValueError(
            f"The table's cells have an area of {areas.min():,.6g} at one time and "
            f"{areas.max():,.6g} at another, which would read as a change. Give every time the "
            "same cells, or if the region did change, take each time's total on its own."
        )


def _repeats_a_grid(new: NewData) -> bool:
    """Whether it is a table in which most places have several rows, as for several years."""
    if not isinstance(new, pd.DataFrame) or not (names := coordinate_columns(new)):
        return False
    return bool(new.duplicated(list(names), keep=False).mean() > 0.5)


def _require_one_region(fit: Fit, new: NewData, sums: xr.Dataset) -> None:
    """Refuse totals over one set of cells whose gaps differ, which would pass for a change."""
    given, summed = (a.values.ravel() for a in xr.broadcast(sums["given_area"], sums["area"]))
    shares = summed[summed > 0] / given[summed > 0]
    # The parts of a table may be different places, such as strata.
    are_other_cells = isinstance(new, pd.DataFrame) and not np.allclose(given, given[0])
    if are_other_cells or not shares.size or np.ptp(shares) <= NEGLIGIBLE_SHARE:
        return
    names = [name for name in fit.design.needed_columns if name in new]
    gappy = [name for name in names if new[name].isnull().any()] or names
    remedy = "drop their cells from all" if isinstance(new, pd.DataFrame) else AREA_REMEDY
    raise ValueError(
        f"Gaps or unknown categories in {listing(gappy)} leave {shares.min():.1%} of the area in "
        f"one total and {shares.max():.1%} in another, which would read as a change. Fill the "
        f"gaps, or {remedy}."
    )


def _require_usual_gaps(fit: Fit, layers: xr.Dataset) -> None:
    """Refuse to predict across a layer's gaps if they are far commoner than in training."""
    predictors = fit.design.predictors
    bridged = [p.name for p in predictors if p.may_be_missing and not p.has_rare_gaps]
    inside = layers[_AREA].notnull()
    for layer in maps_among(layers, set(fit.design.names) - set(bridged)).values():
        inside = inside & layer.notnull()
    for name, layer in maps_among(layers, bridged).items():
        always = layer.isnull().all(extra_dims(layer))
        share = float((always & inside).mean() / inside.mean())
        usual = np.isnan(fit.rows.x[fit.design.position(name)]).mean()
        if share > _GAP_RATIO * usual:
            raise ValueError(
                f"{name!r} is missing in {share:.0%} of the cells, but in {usual:.0%} of the "
                "training rows, so those cells may lie outside the region, as land does for a "
                f"fish. To say which cells to sum, {AREA_REMEDY}."
            )


def _sums(predictor: LinearPredictor, draws: int, width: int, rows: Rows) -> dict[str, np.ndarray]:
    """For each run of `width` rows, such as a line of the grid."""
    area = rows.extra[_AREA]
    if (area < 0).any():
        raise ValueError("An area is negative. Correct it, or set it to NaN to leave the cell out.")
    counted = (predictor.design.usable(rows) & ~np.isnan(area)).reshape(-1, width)
    totals = sums_by_line(lambda cells: predictor(rows[cells], "response"), area, counted, (draws,))
    areas = area.reshape(counted.shape).sum(axis=1, where=counted)
    return {"total": totals, "area": areas, "cells": counted.sum(axis=1)}


def _over_layers(fit: Fit, layers: xr.Dataset, area: float | str | None) -> xr.Dataset:
    from bayesdm.geo.standard_form import layers_and_settings

    layers = layers_and_settings(with_times(fit.design, layers))
    layers = layers.assign({_AREA: cell_areas(fit.design, layers, area)})
    if not isinstance(area, str):
        _require_usual_gaps(fit, layers)
    lines = map_rows(
        partial(_sums, fit.linear_predictor, fit.n_draws, layers.sizes["x"]),
        fit.design,
        over_region(fit.design, layers, fit.options),
        {"total": Output({"sample": range(fit.n_draws)}), "area": Output(), "cells": Output()},
        fit.options.replace(group=None),
        values_per_row=fit.n_draws,
        along=["x"],
        extra=[_AREA],
        warn_beyond_range=True,
    )
    in_region, *_ = xr.broadcast(layers[_AREA].notnull(), layers["y"], layers["x"])
    given_area = layers[_AREA].broadcast_like(in_region).sum(["y", "x"])
    sums = lines.sum("y").assign(given=in_region.sum(["y", "x"]), given_area=given_area)
    return sums.drop_vars("spatial_ref", errors="ignore").compute()


def _over_table(
    fit: Fit, table: pd.DataFrame, area: float | str | None, by: str | None
) -> xr.Dataset:
    if area is None:
        raise ValueError("A table does not say how large its cells are. Give area=, such as 4.")
    require_columns(table, [name for name in (area, by) if isinstance(name, str)])
    areas = encode_numbers(table[area]) if isinstance(area, str) else area
    cells = over_region(fit.design, table, fit.options).assign(**{_AREA: areas})
    rows = encode_table(fit.design, cells, [_AREA])
    levels = levels_of(table[by]) if by else (0,)
    positions = encode_labels(table[by], levels) if by else np.zeros(len(table))
    if np.isnan(positions + rows.extra[_AREA]).any() or table.empty:
        raise ValueError("The table is empty, or a row lacks its area or by. Fill or drop it.")
    predictor = fit.linear_predictor

    def sums(position: int) -> dict[str, np.ndarray]:
        own = rows[positions == position]
        given = {"given": np.array([len(own)]), "given_area": own.extra[_AREA].sum(keepdims=True)}
        return _sums(predictor, fit.n_draws, len(own), own) | given

    parts, dim = run_threads(sums, range(len(levels)), fit.options.cores), by or "all"
    dims = {"total": (dim, "sample"), "area": dim, "cells": dim, "given": dim, "given_area": dim}
    joined = {name: (dims[name], np.concatenate([part[name] for part in parts])) for name in dims}
    result = xr.Dataset(joined, {dim: label_coordinate(levels)})
    return result if by else result.squeeze(dim, drop=True)
