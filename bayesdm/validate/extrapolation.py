"""Where new conditions are unlike those that a model was fitted to."""

import json
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.formula.columns import Predictor, has_unseen_label, level_positions, require_columns
from bayesdm.formula.design import Design
from bayesdm.formula.rows import Rows
from bayesdm.formula.sources import CellSource
from bayesdm.posterior.blocks import Output, map_rows
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import for_each_level
from bayesdm.posterior.new_data import NewData, as_new_data, with_times
from bayesdm.posterior.options import Options
from bayesdm.support.labels import Label, layer_levels, require_names, with_levels

# The similarity of what has no distance: a new category, or a change in a constant predictor.
UNLIKE = -100.0


@for_each_level
def novelty(
    idata: xr.DataTree,
    new: NewData,
    *,
    component: str | None = None,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Measure how far new rows or cells lie outside a fit's training data.

    Parameters
    ----------
    idata
        A fit. All its training rows are the reference, background included.
    new
        Layers or a table. Dask-backed layers give a lazy result.
    component
        As in `predict`.

    Returns
    -------
    xarray.Dataset
        `mess`, the multivariate environmental similarity, is 100 at the median of every predictor
        and 0 at the edge of the training range. Beyond the edge it is minus the distance, in
        percent of the range; an unseen category scores -100. `most_dissimilar` is the predictor
        that sets it: a name for a table, and a categorical layer for layers. Unless the result is
        lazy, the attribute `extrapolated_share` is the share of cells with a negative `mess`.

    References
    ----------
    Elith, Kearney and Phillips (2010). The art of modelling range-shifting species. Methods in
    Ecology and Evolution 1, 330-342.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + noise1")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=2, draws=50, tune=50, random_seed=0)
    >>> hot = bd.datasets.virtual_survey(1).assign(bio1=40)
    >>> bd.novelty(fit, hot)["most_dissimilar"].item()
    'bio1'
    """
    fit, new = Fit(idata, Options.among(locals())), as_new_data(new)
    if not fit.predictor_names:
        raise ValueError("This model has no predictors, so nothing can be novel to it.")
    new, predictors, reference = with_times(fit.design, new), [], []
    for position in map(fit.position, fit.predictor_names):
        predictor, values = fit.design.predictors[position], fit.rows.x[position]
        if predictor.levels is not None:
            new = _flag_unseen(new, predictor)
            predictor = Predictor(predictor.name, 0, 0)
        predictors.append(predictor)
        reference.append(np.sort(values[~np.isnan(values)]))
    design = replace(fit.design, predictors=tuple(predictors), terms=())
    result = map_rows(
        _Similarity(design, reference),
        design,
        new,
        dict.fromkeys(("mess", "most_dissimilar"), Output(dtype=np.float32)),
        fit.options,
        values_per_row=len(predictors),
    )
    worst = result["most_dissimilar"]
    if isinstance(new, pd.DataFrame):
        names = np.array([*design.names, None], object)[worst.fillna(-1).astype(int)]
        result["most_dissimilar"] = worst.copy(data=names)
    else:
        worst.attrs = with_levels(worst, dict(enumerate(design.names))).attrs
        named = (fit.design.predictors[fit.position(name)] for name in design.names)
        worst.attrs["long_names"] = json.dumps([p.long_name or p.name for p in named])
    result["mess"].attrs["long_name"] = "Similarity to the training data (MESS)"
    result["most_dissimilar"].attrs["long_name"] = "Most dissimilar predictor"
    return result


@dataclass(frozen=True)
class _Similarity:
    design: Design
    reference: list[np.ndarray]  # each predictor's training values, sorted

    def __call__(self, rows: Rows) -> dict[str, np.ndarray]:
        similarity = np.empty_like(rows.x)
        is_beyond = self.design.beyond_range(rows.x)
        for i, (predictor, x) in enumerate(zip(self.design.predictors, rows.x, strict=True)):
            if predictor.low == predictor.high:
                similarity[i] = np.where(is_beyond[i], UNLIKE, 100)
                continue
            below = _share_below(self.reference[i], x)
            margin = np.minimum(x - predictor.low, predictor.high - x)
            beyond = 100 * margin / (predictor.high - predictor.low)
            similarity[i] = np.where(is_beyond[i], beyond, 200 * np.minimum(below, 1 - below))
        similarity[np.isnan(rows.x)] = np.inf
        return {"mess": similarity.min(axis=0), "most_dissimilar": similarity.argmin(axis=0)}


def _share_below(ordered: np.ndarray, x: np.ndarray) -> np.ndarray:
    """A value that many rows share takes, of all their ranks, the one nearest the median.

    With the lowest, every unburnt or frost-free cell would stand at the very edge of the data.
    """
    lowest = ordered.searchsorted(x)
    highest = np.maximum(ordered.searchsorted(x, "right") - 1, lowest)
    return np.clip(len(ordered) / 2, lowest, highest) / len(ordered)


def _flag_unseen(new: NewData, predictor: Predictor) -> NewData:
    """`new` with 1 in place of a category that training lacked, and 0 in place of the others."""
    name = predictor.name
    if isinstance(new, pd.DataFrame):
        require_columns(new, [name])
        flagged = new.copy(deep=False)
        is_unseen = has_unseen_label(new[name], predictor.levels or ())
        flagged[name] = np.where(new[name].isna(), np.nan, is_unseen)
        return flagged
    require_names([name], new.variables, "layer")
    flags = xr.apply_ufunc(
        partial(_unseen_cells, predictor, layer_levels(new[name]) or {}),
        new[name],
        dask="parallelized",
        output_dtypes=[np.float32],
        keep_attrs=False,
    )
    return new.assign({name: flags.variable})


def _unseen_cells(predictor: Predictor, legend: dict[int, Label], values: np.ndarray) -> np.ndarray:
    name, known = predictor.name, predictor.levels or ()
    source = CellSource({name: values.ravel()}, values.size, {name: legend})
    codes, labels = source.labels(name, known)
    flags = np.append(np.isnan(level_positions(labels, known)), np.nan)
    return flags[codes].reshape(values.shape).astype(np.float32)
