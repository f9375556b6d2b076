"""Projecting a saved fit onto raster files."""

import json
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import bayesdm as bd
from bayesdm.formula.design import Design
from bayesdm.formula.rows import Rows
from bayesdm.geo.dimensions import extra_dims
from bayesdm.geo.raster_files import find_rasters
from bayesdm.geo.writing import Aside, write_maps
from bayesdm.posterior.blocks import Output, map_rows
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import first_fit, map_levels
from bayesdm.posterior.new_data import NewData
from bayesdm.study.periods import period_labels
from bayesdm.study.sources import with_fixed, with_legends
from bayesdm.study.units import Range, sample_of, unit_mismatches
from bayesdm.support.labels import listing
from bayesdm.support.warning import warn

# The library's warning, where the command line states the same share in its own output.
BEYOND_RANGE_WARNING = ".* cells lie beyond the training range"
_MOST_CELLS_ACROSS = 600


def project(
    fit_file: Path,
    rasters: list[str],
    out: Path,
    opening: dict[str, Any],
    extrapolate: list[str],
    fixed: dict[str, float | str],
    **predicting: Any,
) -> list[str]:
    """Write the prediction block by block, and return what the user should know about it."""
    read = [*rasters, opening["like"]] if opening["like"] else rasters
    if any(out.resolve() == Path(file).resolve() for one in read for file in find_rasters(one)):
        raise ValueError(f"{out} is among the layers, so it is not replaced. Choose another --out.")
    idata = bd.load(fit_file)
    if opening["nodata"] is None:
        opening = opening | {"nodata": json.loads(idata.attrs.get("nodata", "null"))}
    layers = bd.open_layers(rasters, **opening)
    layers = with_legends(layers, json.loads(idata.attrs.get("legends", "{}")))
    layers = with_fixed(layers, fixed)
    design = first_fit(idata).with_options(component=predicting["component"]).design
    predictors = [p for p in design.predictors if p.name not in fixed]
    trained = {p.name: Range(p.low, p.high) for p in predictors if not p.levels}
    for name, why in unit_mismatches(layers, trained):
        if name not in extrapolate:
            raise ValueError(f"{why} If this is meant, pass --extrapolate {name}.")
    warnings.filterwarnings("ignore", BEYOND_RANGE_WARNING)
    result = bd.predict(idata, layers, **predicting)
    write = partial(write_maps, path=out, progressbar=predicting["progressbar"])
    share = write_prediction(write, idata, layers, result, predicting["component"])
    notes = [f"{share:.1%} of cells lie beyond the training range of a predictor."]
    return [*notes, *filter(None, [groups_note(result), result.attrs.get("field")])]


def groups_note(prediction: xr.Dataset) -> str:
    """How a map treats random intercepts, if its model has them."""
    return prediction.attrs.get("groups", "").replace(" row", " cell")


def write_prediction(
    write: Callable[..., Any],
    idata: xr.DataTree,
    layers: xr.Dataset,
    prediction: xr.Dataset,
    component: str | None = None,
) -> float:
    """Write a prediction, and return the share of its cells beyond the training range.

    A lazy prediction cannot say this itself, so the cells are counted as its blocks are read.
    """
    if "extrapolated_share" in prediction.attrs:
        write(prediction)
        return prediction.attrs["extrapolated_share"]
    cells = Counter[str]()

    def count(flags: np.ndarray) -> None:
        cells.update(beyond=int((flags == 1).sum()), predicted=int(np.isfinite(flags).sum()))

    # Tied to the prediction, or Dask would hold the layers' blocks until it turned to the flags.
    flags = map_levels(partial(_flags, component=component), idata, layers)["beyond"]
    flags = flags.where(prediction["mean"].notnull())
    write(prediction, aside=Aside(flags, count))
    return cells["beyond"] / max(cells["predicted"], 1)


def share_beyond_by_step(idata: xr.DataTree, layers: xr.Dataset) -> dict[str, float]:
    """By the label of each year or scenario. Of a large grid, it is from a sample of the cells."""
    flags = _flags(idata, sample_of(layers, _MOST_CELLS_ACROSS))["beyond"]
    shares = flags.mean(["y", "x"]).transpose(*extra_dims(layers))
    found = dict(zip(period_labels(layers), shares.values.ravel().tolist(), strict=True))
    if empty := [label for label, share in found.items() if np.isnan(share)]:
        warn(f"The map is blank for {listing(empty)}. Check that each layer has data there.")
    return {label: share for label, share in found.items() if label not in empty}


def _flags(idata: xr.DataTree, layers: NewData, component: str | None = None) -> xr.Dataset:
    fit = Fit(idata).with_options(component=component, include_group=False, include_field=False)
    return map_rows(
        partial(_is_beyond, fit.design),
        fit.design,
        layers,
        {"beyond": Output(dtype=np.float32)},
        fit.options,
        values_per_row=fit.n_draws,  # so that its blocks are those of the prediction
    )


def _is_beyond(design: Design, rows: Rows) -> dict[str, np.ndarray]:
    return {"beyond": design.beyond_range(rows.x).any(axis=0)}
