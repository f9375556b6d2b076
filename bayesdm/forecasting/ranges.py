"""How a species' range changes between two times or scenarios."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesdm.forecasting.pairing import AFTER, WHEN, paired_layers
from bayesdm.formula.rows import Rows
from bayesdm.geo.standard_form import layers_and_settings
from bayesdm.posterior.blocks import Output, map_rows, sums_by_line
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import for_each_level
from bayesdm.posterior.linear_predictor import LinearPredictor
from bayesdm.posterior.new_data import over_region
from bayesdm.posterior.options import Options
from bayesdm.posterior.prediction import field_note
from bayesdm.posterior.region import cell_areas, maps_among
from bayesdm.posterior.summary import check_probability, summarise
from bayesdm.support.warning import warn
from bayesdm.validate.thresholds import Threshold, choose_threshold, threshold_draws

CHANGES = ("gained", "lost", "kept")
_AREA, _COVERAGE = "area of the cell", "area that can be predicted"
# Coasts differ a little between climate models; more than this share is news.
_NOTABLE_GAP = 0.01


@for_each_level
def range_change(
    idata: xr.DataTree,
    before: xr.Dataset,
    after: xr.Dataset,
    threshold: Threshold = "auto",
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
    """The area that a range gains, loses and keeps, with each draw compared with itself.

    Parameters
    ----------
    before, after
        Layers on one grid, such as ``layers.sel(time=2020)`` and ``layers.sel(time=2050)``. A cell
        counts only if it can be predicted in both.
    threshold
        A cell is in the range where the expected response is at least this. For a binary response
        it may also be a rule, "auto", "tss" or "p10", as in `range_map`. A rule gives each draw
        its own threshold, so the intervals allow for the uncertainty of that.
    group, include_group, include_field, component, random_seed
        As in `predict`. A field is held fixed: it is the same before and after. Cells that are
        given no group are treated as in `total`.

    Returns
    -------
    xarray.Dataset
        `mean`, `sd`, `lower` and `upper` in km² over `change`: "gained", "lost", "kept", "net",
        "before" and "after". Maps `gained`, `lost` and `kept` of each one's posterior probability.
        The `threshold` of `range_map`, each draw's own in `threshold_draws`, and `left_out_km2`,
        the area that only one side predicts.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + noise1")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=2, draws=50, tune=50, random_seed=0)
    >>> layers = bd.datasets.virtual_landscape((6, 8))
    >>> change = bd.range_change(fit, layers, layers.assign(bio1=layers["bio1"] - 1))
    >>> bool(change["mean"].sel(change="lost") > 0)
    True
    """
    check_probability(ci_prob)
    fit = Fit(idata, Options.among(locals()))
    layers = over_region(fit.design, paired_layers(fit.design, before, after), fit.options)
    region = layers if maps_among(layers, fit.design.names) else layers_and_settings(before)
    layers = layers.assign({_AREA: cell_areas(fit.design, region)})
    cuts = threshold_draws(fit, threshold)
    cut = choose_threshold(fit, threshold) if isinstance(threshold, str) else threshold
    return _change(fit, layers, cuts, ci_prob).assign(threshold=cut, threshold_draws=("draw", cuts))


def _compare(
    predictor: LinearPredictor, thresholds: np.ndarray, width: int, rows: Rows
) -> dict[str, np.ndarray]:
    """For whole lines of the grid: each cell's probabilities, and each line's areas by draw."""
    usable = (predictor.design.usable(rows) & ~np.isnan(rows.extra[_AREA])).reshape(-1, width, 2)
    known = usable.all(axis=2)
    area = np.nan_to_num(rows.extra[_AREA][::2])
    shares = np.full((len(CHANGES), known.size), np.nan)

    def fates(cells: np.ndarray) -> np.ndarray:
        pairs = rows[(2 * cells[:, None] + [0, 1]).ravel()]
        inside = predictor(pairs, "response") >= thresholds
        was, will = inside[::2], inside[1::2]
        changes = np.stack([will & ~was, was & ~will, was & will], axis=1)
        shares[:, cells] = changes.mean(axis=2).T
        return changes

    areas = sums_by_line(fates, area, known, (len(CHANGES), len(thresholds)))
    sides = (usable[..., 0] & ~known, usable[..., 1] & ~known, known)
    coverage = (area.reshape(known.shape) * sides).sum(axis=2).T
    maps = dict(zip(CHANGES, shares.reshape(-1, *known.shape), strict=True))
    return maps | {_AREA: areas, _COVERAGE: coverage}


def _check_coverage(only_before: float, only_after: float, both: float) -> None:
    """A cell that one side lacks adds to no area, which would pass for a range that is stable."""
    emptier = "after" if only_before >= only_after else "before"
    if both == 0:
        raise ValueError(
            f"No cell can be predicted both before and after: {emptier} has gaps wherever the "
            "other has values. Check the layers' nodata values, categories and extents."
        )
    if (share := 1 - both / (only_before + only_after + both)) > _NOTABLE_GAP:
        warn(
            f"{share:.0%} of the area can be predicted on one side only, mostly for gaps in "
            f"{emptier}. It counts as neither gained, lost nor kept."
        )


def _change(fit: Fit, layers: Any, thresholds: np.ndarray, ci_prob: float) -> xr.Dataset:
    outputs = dict.fromkeys(CHANGES, Output({"x": layers["x"].to_numpy()}, np.float32))
    # Areas by draw are too many to keep for each cell, but not for each line of the grid.
    outputs[_AREA] = Output({"change": list(CHANGES), "draw": np.arange(fit.n_draws)})
    outputs[_COVERAGE] = Output({"side": ["before", "after", "both"]})
    lines = map_rows(
        partial(_compare, fit.linear_predictor, thresholds, layers.sizes["x"]),
        fit.design,
        layers,
        outputs,
        fit.options.replace(group=None),
        values_per_row=fit.n_draws,
        along=["x", WHEN],
        extra=[_AREA],
        warn_beyond_range=True,
        projected=AFTER,
    )
    summed = lines.assign({name: lines[name].sum("y") for name in (_AREA, _COVERAGE)}).compute()
    only_before, only_after, both = summed[_COVERAGE].to_numpy()
    _check_coverage(only_before, only_after, both)
    maps = summed[list(CHANGES)].assign_coords(x=layers["x"].variable)
    for name in CHANGES:
        maps[name].attrs["long_name"] = f"Probability that the cell is {name}"
    gained, lost, kept = summed[_AREA].to_numpy()
    draws = np.array([gained, lost, kept, gained - lost, kept + lost, kept + gained])
    areas = {k: ("change", v, {"units": "km²"}) for k, v in summarise(draws, ci_prob).items()}
    result = maps.assign(areas).assign(left_out_km2=only_before + only_after)
    result = result.assign_attrs(field_note(fit), ci_prob=ci_prob)
    return result.assign_coords(change=[*CHANGES, "net", "before", "after"])
