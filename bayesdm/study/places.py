"""Where on a map something is: the species' range, or the highest values."""

from typing import Any

import numpy as np
import xarray as xr

import bayesdm as bd
from bayesdm.geo.geometry import cell_area_km2
from bayesdm.posterior.fit import Fit
from bayesdm.study.options import RunOptions
from bayesdm.study.units import numeric_layers

SHARE_IN_RANGE = 0.95
_HIGHEST_SHARE = 0.1
_MOST_CONDITIONS = 2


def cells_in_range(
    idata: xr.DataTree, layers: xr.Dataset, options: RunOptions
) -> xr.DataArray | None:
    """(y, x). Of an amount, the densest cells that hold most of it. Other responses have none."""
    view, shared = Fit(idata), options.some("random_seed")
    if view.family.is_binary:
        return bd.range_map(idata, layers, options.threshold, **shared)["in_range"] == 1
    if view.link.is_identity or view.class_coords:
        return None
    mean = bd.predict(idata, layers, **shared)["mean"]
    amounts = mean * cell_area_km2(mean) if "spatial_ref" in mean.coords else mean
    known = mean.notnull().values
    values, weights = mean.values[known], amounts.transpose(*mean.dims).values[known]
    if not weights.any():
        return None
    return mean >= np.quantile(values, 1 - SHARE_IN_RANGE, weights=weights, method="inverted_cdf")


def where_highest(values: xr.DataArray, layers: xr.Dataset) -> dict[str, Any]:
    """The highest cell; where most of the highest tenth lie, and their conditions."""
    cells = values.to_series().dropna()
    top = cells[cells >= cells.quantile(1 - _HIGHEST_SHARE)].index
    sides = []
    for axis, (low, high) in {"y": ("south", "north"), "x": ("west", "east")}.items():
        own, (start, end) = top.get_level_values(axis), _ends(cells.index.get_level_values(axis))
        third = (end - start) / 3
        shares = {low: np.mean(own < start + third), high: np.mean(own > end - third)}
        sides += [side for side, share in shares.items() if share > 2 / 3]
    conditions, best = [], cells.idxmax()
    richest = dict(zip(cells.index.names, best, strict=True))
    for name in numeric_layers(layers, list(map(str, layers))):
        layer = layers[name].sel(x=values["x"], y=values["y"]).transpose(*values.dims).to_series()
        low_end, high_end = layer[top].quantile([0.1, 0.9])
        # A span that most of the map shares would say nothing of these cells.
        if (common := layer[cells.index].between(low_end, high_end).mean()) < 0.5:
            conditions.append({"name": name, "low": low_end, "high": high_end, "common": common})
    conditions.sort(key=lambda condition: condition["common"])
    return {"side": "-".join(sides), "conditions": conditions[:_MOST_CONDITIONS], "cell": richest}


def _ends(values: Any) -> tuple[float, float]:
    return values.min(), values.max()
