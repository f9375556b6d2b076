"""What an occupancy model says of the sites that were visited."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.posterior.blocks import row_blocks
from bayesdm.posterior.dynamics import dynamics_of
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import for_each_level
from bayesdm.posterior.observations import observed
from bayesdm.posterior.options import Options
from bayesdm.posterior.summary import check_probability, summarise
from bayesdm.posterior.units import ObservedUnits
from bayesdm.support.warning import warn

# Longer histories are too many to be counted apart, so only their detections are counted.
_MOST_VISITS_SPELT_OUT = 4
_SHARES = ("occupied", "colonised", "lost", "turnover")


@for_each_level
def conditional_occupancy(
    idata: xr.DataTree,
    table: pd.DataFrame | None = None,
    ci_prob: float = 0.9,
    *,
    keep_draws: bool = False,
    random_seed: int = 0,
) -> xr.Dataset:
    """The probability that each site is occupied, given what its own visits found.

    It is 1 where the species was seen, and elsewhere falls with each visit that missed it. With
    seasons, each has its own probability, given the visits of all of them.

    Parameters
    ----------
    idata
        A fit of `Occupancy` or `DynamicOccupancy`.
    table
        A row for each visit, with the columns of every part. By default, the training visits.
    keep_draws
        Add the probability's `draws`, and `states` of 0 or 1 that are drawn from it. Sum the
        states for the number of these sites that are occupied.

    Returns
    -------
    xarray.Dataset
        `mean`, `sd`, `lower` and `upper` over the sites and any seasons, with the number of
        `visits` and `detections` at each.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> visits = pd.DataFrame({"site": sorted([*range(60)] * 2), "seen": [1, 1, 1, 0, 0, 0] * 20})
    >>> model = bd.Occupancy(bd.Logistic("seen ~ 1"), bd.Logistic("seen ~ 1"))
    >>> fit = model.fit(visits, chains=1, thin=1, random_seed=1, progressbar=False)
    >>> bd.conditional_occupancy(fit)["mean"][:3].round(1).values
    array([1. , 1. , 0.3])
    """
    check_probability(ci_prob)
    sites = _histories(Fit(idata, Options.among(locals())), table)
    fit, survey, rng = sites.fit, sites.survey, np.random.default_rng(random_seed)
    blocks = []
    for block in _blocks(sites):
        chances = block.apply("state_given_data")
        found = summarise(chances, ci_prob)
        if keep_draws:
            found["draws"] = chances
            if block.model.has_states_to_sample:
                states = block.apply("sample_states", rng)
                found["states"] = np.where(np.isnan(chances), np.nan, states).astype(np.float32)
        blocks.append(found)
    values = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    site, shape, cell = str(fit.design.unit), values["mean"].shape, survey.unit_of_row
    coords: dict[str, Any] = {site: np.asarray(survey.table[site].unique())}
    if dynamics := dynamics_of(fit.design):
        seasons = dynamics.seasons
        coords[seasons.column] = seasons.at(np.arange(shape[1]))
        cell = cell * shape[1] + seasons.positions(survey.table[seasons.column])
    for name, weights in {"visits": None, "detections": survey.y}.items():
        values[name] = np.bincount(cell, weights, values["mean"].size).astype(int).reshape(shape)
    attrs = {"long_name": "probability of occupancy, given the visits", "ci_prob": ci_prob}
    return _labelled(values, coords, fit).assign_attrs(attrs)


@for_each_level
def turnover(
    idata: xr.DataTree,
    table: pd.DataFrame | None = None,
    ci_prob: float = 0.9,
    *,
    random_seed: int = 0,
) -> xr.Dataset:
    """How the surveyed sites changed from each season to the next, given their visits.

    It takes a fit of `DynamicOccupancy`, and the other arguments of `conditional_occupancy`.

    Returns
    -------
    xarray.Dataset
        `mean`, `sd`, `lower`, `upper` and `draws` over `share` and the seasons. The shares of all
        the sites that were "occupied", and that were "colonised" or "lost" since the season
        before; and "turnover", the share of the occupied ones that were empty in the season before.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> years = [(2001, 2002, 2003), range(40), (1, 2)]
    >>> visits = pd.MultiIndex.from_product(years, names=["year", "site", "visit"]).to_frame(False)
    >>> visits["seen"] = visits["site"] < 10 * (visits["year"] - 2000)
    >>> model = bd.DynamicOccupancy(*[bd.Logistic("seen ~ 1")] * 4, season="year")
    >>> fit = model.fit(visits, chains=1, thin=1, random_seed=1, progressbar=False)
    >>> bd.turnover(fit)["mean"].sel(share="turnover").round(1).values
    array([nan, 0.5, 0.3])

    References
    ----------
    Royle and Kéry (2007), doi:10.1890/06-0669.1.
    """
    check_probability(ci_prob)
    fit, rng = Fit(idata, Options.among(locals())), np.random.default_rng(random_seed)
    if (dynamics := dynamics_of(fit.design)) is None:
        raise ValueError("Turnover needs several seasons. Fit bayesdm.DynamicOccupancy.")
    sites = _complete(_histories(fit, table))
    counts: Any = 0
    for block in _blocks(sites):
        states = block.apply("sample_states", rng)
        before = np.roll(states, 1, axis=1)
        counts = counts + np.sum([states, states & ~before, before & ~states], axis=1)
    draws = np.concatenate([counts / len(sites), [counts[1] / counts[0].clip(1)]])
    draws[1:, 0] = np.nan
    seasons = dynamics.seasons
    coords = {"share": list(_SHARES), seasons.column: seasons.at(np.arange(draws.shape[1]))}
    result = _labelled(summarise(draws, ci_prob) | {"draws": draws}, coords, fit)
    return result.assign_attrs(long_name="share of the surveyed sites", ci_prob=ci_prob)


def _labelled(values: dict[str, np.ndarray], coords: dict[str, Any], fit: Fit) -> xr.Dataset:
    """An array with one more axis than `coords` has the draws along it."""
    result, samples = xr.Dataset(coords=coords), fit.sample_coords
    for name, array in values.items():
        if array.ndim == len(coords):
            result[name] = list(coords), array
        else:
            by_chain = array.reshape(*array.shape[:-1], *map(len, samples.values()))
            result[name] = xr.DataArray(by_chain, coords | samples).transpose(*samples, ...)
    return result


@for_each_level
def check_histories(
    idata: xr.DataTree,
    table: pd.DataFrame | None = None,
    ci_prob: float = 0.9,
    *,
    random_seed: int = 0,
) -> xr.Dataset:
    """Compare how many sites had each detection history with surveys simulated from the fit.

    Too many sites with every visit alike suggest that detection varies between sites in a way
    that the model lacks, which makes it underestimate occupancy. Each season of a site counts
    as one history. Arguments are as in `conditional_occupancy`.

    Returns
    -------
    xarray.Dataset
        Over `history`: the `observed` number of sites, and the `mean`, `sd`, `lower` and `upper`
        of the simulated ones. A history reads "010", in the table's order, or "2 of 7" for more
        than four visits. `p_value` is the share of simulated surveys that are further from their
        mean, by the Freeman-Tukey distance, than the real one: below 0.05, doubt the model.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> visits = pd.DataFrame({"site": sorted([*range(60)] * 2), "seen": [1, 1, 1, 0, 0, 0] * 20})
    >>> model = bd.Occupancy(bd.Logistic("seen ~ 1"), bd.Logistic("seen ~ 1"))
    >>> fit = model.fit(visits, chains=1, thin=1, random_seed=1, progressbar=False)
    >>> bd.check_histories(fit)["observed"].to_series().to_dict()
    {'00': 20, '01': 0, '10': 20, '11': 20}

    References
    ----------
    MacKenzie and Bailey (2004), doi:10.1198/108571104X3361.
    """
    check_probability(ci_prob)
    sites = _complete(_histories(Fit(idata, Options.among(locals())), table))
    rng = np.random.default_rng(random_seed)
    counts: dict[str, np.ndarray] = {}
    for block in _blocks(sites):
        surveys = np.column_stack([block.survey.y > 0, block.simulate_rows(rng) > 0])
        units = block.model.closed_units(block.survey)
        order = np.argsort(units, kind="stable")
        for history, found in _count_histories(units[order], surveys[order]).items():
            counts[history] = counts.get(history, 0) + found
    names = sorted(counts, key=lambda history: (len(history), history))
    table = np.array([counts[history] for history in names], float)
    distance = np.square(np.sqrt(table) - np.sqrt(table[:, 1:].mean(axis=1))[:, None]).sum(axis=0)
    values = {"observed": table[:, 0].astype(int)} | summarise(table[:, 1:], ci_prob)
    result = xr.Dataset({k: ("history", v) for k, v in values.items()}, {"history": names})
    return result.assign(p_value=np.mean(distance[1:] >= distance[0])).assign_attrs(ci_prob=ci_prob)


def _histories(fit: Fit, visits: pd.DataFrame | None) -> ObservedUnits:
    sites = observed(fit, visits)
    if not isinstance(sites, ObservedUnits):
        raise ValueError(
            f"This analysis is of repeated visits, which {fit.specification['model']} does not "
            "model. Fit bayesdm.Occupancy."
        )
    return sites


def _complete(sites: ObservedUnits) -> ObservedUnits:
    """The sites that can be simulated. Any other would seem never to have a detection."""
    is_known = ~np.isnan(replace(sites, fit=sites.fit.thinned(1)).mean()[:, 0])
    if not is_known.any():
        raise ValueError("No site has all the predictors at all its visits. Fill or drop the gaps.")
    if not is_known.all():
        warn(f"Left out {(~is_known).sum():,} of {len(sites):,} sites with missing values.")
    return sites[is_known]


def _blocks(sites: ObservedUnits) -> list[ObservedUnits]:
    values_per_site = sites.fit.n_draws * len(sites.survey.table) // len(sites)
    return [sites[span] for span in row_blocks(len(sites), values_per_site)]


def _count_histories(site_of_visit: np.ndarray, surveys: np.ndarray) -> dict[str, np.ndarray]:
    """(survey,) for each history. `surveys` is (visit, survey), with a site's visits together."""
    lengths = np.bincount(site_of_visit)
    counts: dict[str, np.ndarray] = {}
    for length in map(int, np.unique(lengths)):
        cohort = surveys[lengths[site_of_visit] == length].reshape(-1, length, surveys.shape[1])
        if length > _MOST_VISITS_SPELT_OUT:
            codes, names = cohort.sum(axis=1), [f"{k} of {length}" for k in range(length + 1)]
        else:
            codes = 2 ** np.arange(length)[::-1] @ cohort
            names = [f"{code:0{length}b}" for code in range(2**length)]
        counts |= {name: (codes == code).sum(axis=0) for code, name in enumerate(names)}
    return counts
