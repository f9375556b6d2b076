"""How the number of species changes between two times or scenarios."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesdm.forecasting.pairing import AFTER, WHEN, paired_layers
from bayesdm.formula.rows import Rows
from bayesdm.interpret.assemblage import Assemblage, Fits, assemblage_of
from bayesdm.posterior.blocks import Output, map_rows
from bayesdm.posterior.options import Options
from bayesdm.posterior.summary import STATISTICS, check_probability, summarise
from bayesdm.validate.thresholds import Threshold

_TURNOVER = ("gained", "lost")


def richness_change(
    fits: Fits,
    before: xr.Dataset,
    after: xr.Dataset,
    threshold: Threshold | None = None,
    ci_prob: float = 0.9,
    *,
    draws: int | None = None,
    group: Any = None,
    include_group: bool = True,
    include_field: bool = True,
    component: str | None = None,
    random_seed: int = 0,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """The change in `richness`, with each draw of each species compared with itself.

    Parameters
    ----------
    before, after
        Layers on one grid. A cell is NaN unless every species can be predicted there in both.
    fits, threshold, ci_prob, draws
        As in `richness`.
    group, include_group, include_field, component, random_seed, cores, progressbar
        As in `predict`. Any field and groups are the same before and after.

    Returns
    -------
    xarray.Dataset
        `mean`, `sd`, `lower` and `upper` of the net change. `gained` sums the species' rises and
        `lost` their falls, as posterior means, so they show a turnover that the net change hides.

    Examples
    --------
    >>> import bayesdm as bd
    >>> now = bd.datasets.virtual_landscape((20, 30))[["bio1"]]
    >>> table = now.to_dataframe()[["bio1"]].dropna().reset_index(drop=True)
    >>> table["fir"] = table["bio1"] < table["bio1"].median()
    >>> fits = bd.Logistic("seen ~ bio1").fit(table, species=["fir"], random_seed=1)
    >>> bool(bd.richness_change(fits, now, now + 0.2)["mean"].mean() < 0)
    True
    """
    check_probability(ci_prob)
    options = Options.among(locals())
    assemblage = assemblage_of(fits, threshold, draws, options)
    result = map_rows(
        partial(_change, assemblage, ci_prob),
        assemblage.design,
        paired_layers(assemblage.design, before, after),
        dict.fromkeys((*STATISTICS, *_TURNOVER), Output()),
        options,
        values_per_row=assemblage.values_per_row,
        along=[WHEN],
        warn_beyond_range=True,
        projected=AFTER,
    )
    for name in _TURNOVER:
        result[name].attrs["long_name"] = f"species {name}"
    description = {"long_name": "change in species richness", "ci_prob": ci_prob, "is_signed": 1}
    return result.assign_attrs(assemblage.attrs | description)


def _change(assemblage: Assemblage, ci_prob: float, rows: Rows) -> dict[str, np.ndarray]:
    """Rows come in pairs: a cell before, and then after."""
    net = np.zeros((len(rows) // 2, assemblage.draws), np.float32)
    moved = np.zeros_like(net)
    for presence in assemblage.presences(rows):
        change = np.subtract(presence[1::2], presence[::2], dtype=np.float32)
        net += change
        moved += np.abs(change)
    result = summarise(net, ci_prob)
    turnover = moved.mean(axis=1, dtype=float)
    result["gained"] = np.maximum(turnover + result["mean"], 0) / 2
    result["lost"] = np.maximum(turnover - result["mean"], 0) / 2
    is_known = assemblage.design.usable(rows).reshape(-1, 2).all(axis=1)
    return {name: np.where(is_known, values, np.nan) for name, values in result.items()}
