"""From sums over cells to what an assessment states: areas, percentages, chances and shifts."""

import warnings
from collections.abc import Hashable

import numpy as np
import pyproj
import xarray as xr

from bayesdm.forecasting.ranges.centring import Centring
from bayesdm.forecasting.ranges.comparing import AREA, AREA_WITH_HEIGHT, FATES, HEIGHT, PLACE
from bayesdm.forecasting.ranges.futures import Futures
from bayesdm.posterior.summary import summarise

CHANGES = (*FATES, "net", "before", "after")
# Percentages: those of Vulnerable, Endangered and Critically Endangered in the IUCN's criterion A3.
DECLINES = (30, 50, 80)
_SHIFTS = ("shift_east_km", "shift_north_km", "shift_elevation")
_WGS84 = pyproj.Geod(ellps="WGS84")


def draws_of(
    sums: np.ndarray, region_km2: np.ndarray, dims: list[Hashable], centring: Centring
) -> xr.Dataset:
    """For each future, the `draws` of each change and of each shift, and the area that is `mapped`.

    `sums` are those of a `Comparison`, and `region_km2` is the area that each future compares.
    """
    shape, draws = sums.shape[:-3], sums.shape[-1] - 1
    names = _SHIFTS if sums.shape[-2] > HEIGHT else _SHIFTS[:2]
    areas, shifts = np.empty((*shape, len(CHANGES), draws)), np.empty((len(names), *shape, draws))
    for at in np.ndindex(shape):
        gained, lost, kept = sums[at]
        areas[at] = _areas(gained[AREA], lost[AREA], kept[AREA], region_km2.item(at[:-1]), centring)
        shifts[:, *at] = [centring.signed(one) for one in _shifts(kept + lost, kept + gained)]
    mapped = np.stack(_changes(*np.moveaxis(sums[..., AREA, 0], -1, 0)), axis=-1)
    found = xr.Dataset({"draws": ((*dims, "change", "draw"), areas)}, {"change": list(CHANGES)})
    found = found.assign({n: ((*dims, "draw"), v) for n, v in zip(names, shifts, strict=True)})
    return found.assign(mapped=((*dims, "change"), mapped))


def _changes(gained: np.ndarray, lost: np.ndarray, kept: np.ndarray) -> list[np.ndarray]:
    return [gained, lost, kept, gained - lost, kept + lost, kept + gained]


def _areas(
    gained: np.ndarray, lost: np.ndarray, kept: np.ndarray, region: float, centring: Centring
) -> list[np.ndarray]:
    if centring.scores is None:
        return _changes(gained[1:], lost[1:], kept[1:])
    raw = (kept + lost)[1:]
    before = centring.part(kept + lost, region, region)
    # With one error for all three, a larger range would offset its smaller shares.
    of_loss = centring.another()
    lost = of_loss.part(lost, raw, before)
    gained = of_loss.another().part(gained, region - raw, region - before)
    return _changes(gained, lost, before - lost)


def _shifts(before: np.ndarray, after: np.ndarray) -> list[np.ndarray]:
    """Of the centre of the range's area, along the geodesic; and of its mean elevation."""
    bearing, _, metres = _WGS84.inv(*_centre(before), *_centre(after))
    found = [metres / 1000 * part(np.radians(bearing)) for part in (np.sin, np.cos)]
    if len(before) > HEIGHT:
        with np.errstate(invalid="ignore"):
            heights = [side[HEIGHT] / side[AREA_WITH_HEIGHT] for side in (before, after)]
        found.append(heights[1] - heights[0])
    return found


def _centre(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The longitude and latitude above the centre of mass, or NaN for an empty range."""
    x, y, z = np.where(sums[AREA] > 0, sums[PLACE], np.nan)
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arctan2(z, np.hypot(x, y) * (1 - _WGS84.es)))


def estimates(found: xr.Dataset, futures: Futures, cuts: np.ndarray, ci_prob: float) -> xr.Dataset:
    """Summaries of `draws_of`, with the pooled futures as so many more draws."""
    before = found["draws"].sel(change="before", drop=True)
    found = found.assign(percent=100 * found["draws"] / before.where(before > 0))
    found["shift_km"] = np.hypot(found["shift_east_km"], found["shift_north_km"])
    result = xr.Dataset({"mapped": found["mapped"].mean(futures.pooled)})
    pooled = _pooled(found.drop_vars("mapped").assign(threshold_draws=("draw", cuts)), futures)
    draws, has_spread = pooled["draws"], len(cuts) > 1 or futures.members > 1
    for name, values in summarise(draws.to_numpy(), ci_prob).items():
        result[name] = (draws.dims[:-1], values, {"units": "km²"})
    result = result.assign(pooled[["draws", "threshold_draws"]])
    net = pooled["percent"].sel(change="net", drop=True)
    # NumPy warns if no draw has a range.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        for name in filter(pooled.__contains__, ("percent", "shift_km", *_SHIFTS)):
            ends = pooled[name].quantile([(1 - ci_prob) / 2, (1 + ci_prob) / 2], "draw")
            lower, upper = ends.drop_vars("quantile").where(has_spread)
            result[name] = pooled[name].mean("draw")
            result[f"{name}_lower"], result[f"{name}_upper"] = lower, upper
        # The ratio of the means, which a reader can check against the areas.
        whole = result["mean"].sel(change="before", drop=True)
        result["percent"] = (100 * result["mean"] / whole.where(whole > 0)).drop_attrs(deep=False)
        for percent in DECLINES:
            chance = (net <= -percent).where(net.notnull() & has_spread).mean("draw")
            result[f"decline_{percent}"] = chance
        if futures.sizes:
            each = found["percent"].sel(change="net", drop=True)
            result["variance_share"] = _variance_shares(each, futures, cuts)
    return result


def _pooled(found: xr.Dataset, futures: Futures) -> xr.Dataset:
    """The draws of one pooled future follow those of another. Coordinates say whose they are."""
    if not futures.pooled:
        return found
    found = found.assign_coords({dim: futures.coords[dim] for dim in futures.pooled})
    found["threshold_draws"] = found["threshold_draws"].expand_dims(
        {dim: futures.sizes[dim] for dim in futures.pooled}
    )
    stacked = found.stack(sample=[*futures.pooled, "draw"], create_index=False)
    return stacked.rename_dims(sample="draw")


def _variance_shares(net: xr.DataArray, futures: Futures, cuts: np.ndarray) -> xr.DataArray:
    """By the law of total variance, within each period (Hawkins and Sutton 2009).

    The threshold's part is what a line on each draw's threshold explains within a future.
    """
    dims = [*futures.pooled, *futures.series]
    within, explained = net.var("draw"), xr.zeros_like(net.isel(draw=0))
    if np.ptp(cuts) > 0:
        explained = (within * xr.corr(net, xr.DataArray(cuts, dims="draw"), "draw") ** 2).fillna(0)
    parts = {"fit": (within - explained).mean(dims), "threshold": explained.mean(dims)}
    means = net.mean("draw")
    for position, dim in enumerate(dims):
        parts[str(dim)] = means.var([dim]).mean(dims[position + 1 :])
        means = means.mean([dim])
    variances = xr.Dataset(parts).to_dataarray("source").transpose(..., "source")
    total = variances.sum("source")
    return variances / total.where(total > 0)
