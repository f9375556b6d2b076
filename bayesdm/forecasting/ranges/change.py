"""How a species' range changes from the present to one future, or to many."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from bayesdm.forecasting.pairing import comparable_layers, layers_read, on_cells_of
from bayesdm.forecasting.ranges.bits import Cutter
from bayesdm.forecasting.ranges.centring import Centring
from bayesdm.forecasting.ranges.comparing import FATES, Comparison, Terrain
from bayesdm.forecasting.ranges.estimates import draws_of, estimates
from bayesdm.forecasting.ranges.futures import DISPERSAL, Futures, at_a_rate, total_distances
from bayesdm.formula.design import Design
from bayesdm.geo.dimensions import extra_dims
from bayesdm.geo.geometry import cell_area_km2
from bayesdm.geo.grid import Grid
from bayesdm.geo.layers import ensure_layers
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import for_each_level
from bayesdm.posterior.new_data import over_region
from bayesdm.posterior.options import Options
from bayesdm.posterior.prediction import field_note
from bayesdm.posterior.region import cell_areas, maps_among
from bayesdm.posterior.summary import check_probability
from bayesdm.posterior.tally import warn_of_extrapolation
from bayesdm.support.labels import require_names, with_levels
from bayesdm.support.nodata import is_nodata_code
from bayesdm.support.warning import warn
from bayesdm.validate.thresholds import Threshold

# A cell's code is 1 if it is outside the range before, plus 2 if it is outside after.
_FATE_LABELS = {0: "kept", 1: "gained", 2: "lost", 3: "never in range"}
_LONG_NAMES = {name: f"Probability that the cell is {name}" for name in FATES} | {
    "refugia": "Probability of being in range throughout",
    "agreement": "Share of models with the cell in range",
}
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
    pool: str | Sequence[str] | None = None,
    dispersal_km: float | Sequence[float] | None = None,
    dispersal_km_per_year: float | None = None,
    start_year: float | None = None,
    barriers: Any = None,
    elevation: Any = None,
    center: bool | None = None,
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
        Layers on one grid. `before` is one map. The result keeps any further dimensions of
        `after`, such as climate model, scenario and period. A cell counts only if it can be
        predicted on both sides.
    threshold
        A cell is in the range where the expected response is at least this. For a binary response
        it may also be a rule, "auto", "tss" or "p10", as in `range_map`. A rule gives each draw
        its own threshold, so the intervals allow for the uncertainty of that.
    pool
        One or more dimensions of `after`, such as "gcm", whose values count as equally likely.
    dispersal_km
        How far the species can move from its present range in each draw, between cells' centres.
        0 is no dispersal, and the default has no limit. A list gives the result this dimension.
    dispersal_km_per_year, start_year
        In place of that, a rate: the range of each period is reached from that of the one before.
        The periods are the dimension "time", "period" or "year", and one such as "2041-2060"
        stands for its middle. The start is by default the time of `before`.
    barriers
        A layer, its name in `before`, or its file. The species neither enters nor crosses cells
        that are above 0, and distances go round them.
    elevation
        A layer, given in the same way, for the shift of the range's mean elevation.
    center
        Whether to centre the draws of areas and shifts on the map, and widen them by as much as
        they are moved. That keeps noise near the threshold from counting as loss and gain. By
        default it is done for a rule, while a number gives the plain sums over `predict_draws`.
    group, include_group, include_field, component, random_seed
        As in `predict`. A field is held fixed: it is the same before and after. Cells that are
        given no group are treated as in `total`.

    Returns
    -------
    xarray.Dataset
        - `mean`, `sd`, `lower`, `upper` and `draws` in km² over `change`: "gained", "lost",
          "kept", "net", "before" and "after". `mapped` is the area of each on the map.
        - `percent`, of the range before; `shift_km`, `shift_north_km` and `shift_east_km`, of its
          centre; and `shift_elevation`. Each has its interval, as in `percent_lower`.
        - `decline_30`, `decline_50` and `decline_80`: the chance of a net loss of at least that
          percentage. With further dimensions, `variance_share` splits the variance of the net
          percentage by `source`: the fit, the threshold, and each dimension but the period.
        - Maps: `fate`, the class of each cell where the posterior mean is cut; the probabilities
          `gained`, `lost` and `kept`; and `refugia`, that of being in range now and in every
          period. With `pool`, `agreement` is the share of models whose map has the cell in range,
          and `fate` takes it to be so if at least half do.
        - The `threshold` of `range_map`, each draw's own in `threshold_draws`; `left_out_km2`,
          the area that only one side predicts; and the share of cells that are `extrapolated`.

    References
    ----------
    Hawkins and Sutton (2009), Bulletin of the American Meteorological Society 90, for the split of
    variance.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + noise1")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=2, draws=50, tune=50, random_seed=0)
    >>> now = bd.datasets.virtual_landscape((6, 8))
    >>> cooler = {"a": now.assign(bio1=now["bio1"] - 1), "b": now.assign(bio1=now["bio1"] - 2)}
    >>> futures = bd.open_layers(cooler, dim="gcm")
    >>> change = bd.range_change(fit, now, futures, pool="gcm", dispersal_km=0)
    >>> bool(change["percent"].sel(change="net") < 0), change.sizes["draw"]
    (True, 200)
    """
    check_probability(ci_prob)
    fit = Fit(idata, Options.among(locals()))
    before, after = comparable_layers(fit.design, before, after)
    present, future = layers_read(fit.design, before, after)
    futures = Futures.of(after, pool)
    terrain = Terrain(
        Grid.of(before),
        _areas(fit.design, before, after),
        None if elevation is None else _map_of(elevation, before, "elevation"),
        None if barriers is None else _map_of(barriers, before, "barriers") > 0,
    )
    dispersals = total_distances(dispersal_km)
    if dispersal_km_per_year is not None:
        dispersals = [at_a_rate(dispersal_km_per_year, dispersal_km, start_year, before, after)]
    cutter = Cutter.of(fit, threshold)
    comparison = Comparison(cutter, terrain, futures, dispersals)
    # A model that reads no map still needs the grid.
    region = {"area of the cell": (("y", "x"), terrain.area)}
    sides = (over_region(fit.design, one.assign(region), fit.options) for one in (present, future))
    comparison.run(*sides)
    result = _result(comparison, Centring.of(fit, threshold, center), ci_prob)
    result = result.assign_coords({name: present[name].variable for name in ("y", "x")})
    result = result.assign_coords(spatial_ref=present["spatial_ref"].variable)
    if np.asarray(dispersal_km).ndim:
        return result.assign_coords({DISPERSAL: [one.km for one in dispersals]})
    return result.squeeze(DISPERSAL)


def _areas(design: Design, before: xr.Dataset, after: xr.Dataset) -> np.ndarray:
    """(y, x): the area of each cell that is in the region on either side."""
    sides = [before, after] if maps_among(after, design.names) else [before]
    inside = [cell_areas(design, side, 1).notnull().transpose("y", "x").values for side in sides]
    return np.where(np.any(inside, axis=0), cell_area_km2(before), np.nan)


def _map_of(source: Any, before: xr.Dataset, role: str) -> np.ndarray:
    """(y, x): one more layer, on the cells of `before`."""
    if isinstance(source, str) and not set("./\\") & set(source):
        require_names([source], before, "layer")
    is_name = isinstance(source, str) and source in before
    if isinstance(source, xr.DataArray):
        source = source.astype(float).rename(role)
    layers = before[[source]] if is_name else on_cells_of(before, ensure_layers(source), role)
    if len(layers) > 1 or any(layers.sizes[dim] > 1 for dim in extra_dims(layers)):
        raise ValueError(f"{role} must be one map. Choose a layer, and a time with .sel().")
    [layer] = layers.squeeze(extra_dims(layers)).values()
    values = layer.transpose("y", "x").to_numpy().astype(float)
    # Layers that were made in memory may still hold a code such as -9999.
    return np.where(is_nodata_code(values), np.nan, values) if role == "elevation" else values


def _result(comparison: Comparison, centring: Centring, ci_prob: float) -> xr.Dataset:
    futures, cutter = comparison.futures, comparison.cutter
    only_before, only_after, both, cells, beyond = np.moveaxis(comparison.coverage, -1, 0)
    _check_coverage(futures, only_before, only_after, both)
    warn_of_extrapolation(int(beyond.sum()), int(cells.sum()))
    found = draws_of(comparison.sums, both, [*futures.sizes, DISPERSAL], centring)
    result = estimates(found, futures, cutter.cuts, ci_prob).assign(_maps(comparison))
    dims = list(futures.sizes)
    result["left_out_km2"] = xr.DataArray(only_before + only_after, dims=dims).max(futures.pooled)
    result["extrapolated"] = xr.DataArray(beyond / cells, dims=dims).mean(futures.pooled)
    result["threshold"] = cutter.cut
    result = result.assign_coords({dim: futures.coords[dim] for dim in futures.kept})
    result.attrs = field_note(cutter.fit) | {"ci_prob": ci_prob}
    return result.assign_attrs(extrapolated_share=beyond.sum() / cells.sum())


def _maps(comparison: Comparison) -> dict[str, xr.DataArray]:
    futures = comparison.futures
    dims = [*futures.kept, DISPERSAL, "y", "x"]
    maps = {name: xr.DataArray(values, dims=dims) for name, values in comparison.maps.items()}
    fate = maps.pop("was")
    np.subtract(1, fate.values, out=fate.values)
    np.add(fate.values, 2, out=fate.values, where=maps["agreement"].values < 0.5)
    maps["refugia"] = xr.DataArray(comparison.refugia, dims=[*futures.series, "y", "x"])
    if not futures.pooled:
        del maps["agreement"]
    maps = {name: layer.assign_attrs(long_name=_LONG_NAMES[name]) for name, layer in maps.items()}
    return maps | {"fate": with_levels(fate, _FATE_LABELS).assign_attrs(long_name="Range")}


def _check_coverage(
    futures: Futures, only_before: np.ndarray, only_after: np.ndarray, both: np.ndarray
) -> None:
    """A cell that one side lacks adds to no area, which would pass for a range that is stable."""
    shares = 1 - both / np.maximum(only_before + only_after + both, np.finfo(float).tiny)
    worst = np.unravel_index(np.argmax(shares), shares.shape)
    name = futures.name(dict(zip(futures.sizes, map(int, worst), strict=True)))
    emptier = name if only_before[worst] >= only_after[worst] else "before"
    if both[worst] == 0:
        raise ValueError(
            f"No cell can be predicted both before and after: {emptier} has gaps wherever the "
            "other has values. Check the layers' nodata values, categories and extents."
        )
    if shares[worst] > _NOTABLE_GAP:
        warn(
            f"{shares[worst]:.0%} of the area can be predicted on one side only, mostly for gaps "
            f"in {emptier}. It counts as neither gained, lost nor kept."
        )
