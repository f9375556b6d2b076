"""Indices of a stock, draw by draw: its total, its centre, the area it occupies and its edges."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import for_each_level
from bayesdm.posterior.new_data import NewData
from bayesdm.posterior.options import Options
from bayesdm.posterior.region_sums import By, summed
from bayesdm.posterior.summary import check_probability, summarise
from bayesdm.support.warning import warn

EDGES = (0.05, 0.95)
# A mean above this quantile no longer describes a typical draw.
_SKEWED_MEAN = 0.8


@for_each_level
def total(
    idata: xr.DataTree,
    new: NewData,
    area: float | str | None = None,
    by: By = None,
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
        One or more columns or layers, such as the year and the stratum, with a total for each of
        their values. If the model reads a time that `new` lacks, every cell is taken at each time
        of the training table. On layers, a cell whose stratum is NaN is in no total.
    group, include_group, include_field, component, random_seed, cores, progressbar
        As in `predict`. But a cell that is given no plot, site or observer has the average over
        them all, whereas one new year is shared by all cells.

    Returns
    -------
    xarray.Dataset
        `mean`, `median`, `sd`, `lower` and `upper` of the total; `cv`, the sd over the mean; its
        `draws`, for ratios and trends; and the `area` that was summed over, which lacks the cells
        that cannot be predicted.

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
    fit = Fit(idata, Options.among(locals()))
    return _total(fit, summed(fit, new, area, by), area, ci_prob)


@for_each_level
def center_of_gravity(
    idata: xr.DataTree,
    new: NewData,
    area: float | str | None = None,
    by: By = None,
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
    """The mean of the cells' coordinates, weighted by their share of the total, in each draw.

    The arguments are those of `total`.

    Returns
    -------
    xarray.Dataset
        `mean`, `median`, `sd`, `lower`, `upper` and `draws`, in the cells' own coordinates, with
        a dimension `axis` of "east" and "north". Longitudes run on across the antimeridian, so a
        stock that crosses it may move from 179 to 181.

    References
    ----------
    Thorson, Pinsky and Ward (2016), doi:10.1111/2041-210X.12567.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> grid = pd.DataFrame({"x": 0, "y": range(10), "km2": 4})
    >>> tows = pd.concat([grid] * 50).assign(fish=lambda rows: 100 * (rows["y"] >= 6) + 1)
    >>> fit = bd.GLM("fish ~ C(y)", family="poisson").fit(tows, chains=1, random_seed=1)
    >>> centre = bd.center_of_gravity(fit, grid, "km2")
    >>> round(float(centre["mean"].sel(axis="north")), 1)
    7.4
    """
    check_probability(ci_prob)
    fit = Fit(idata, Options.among(locals()))
    return _shape(fit, summed(fit, new, area, by, with_places=True), "center_of_gravity", ci_prob)


@for_each_level
def area_occupied(
    idata: xr.DataTree,
    new: NewData,
    area: float | str | None = None,
    by: By = None,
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
    """The effective area occupied: the total, over the density that the average individual is in.

    It is the total squared, over the sum of each cell's area times its density squared. An even
    density gives the whole region. The arguments are those of `total`.

    Returns
    -------
    xarray.Dataset
        `mean`, `median`, `sd`, `lower`, `upper` and `draws`, in the unit of `area`.

    References
    ----------
    Thorson, Rindorf, Gao, Hanselman and Winker (2016), doi:10.1098/rspb.2016.1853.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> grid = pd.DataFrame({"x": 0, "y": range(10), "km2": 4})
    >>> tows = pd.concat([grid] * 50).assign(fish=lambda rows: 100 * (rows["y"] >= 6) + 1)
    >>> fit = bd.GLM("fish ~ C(y)", family="poisson").fit(tows, chains=1, random_seed=1)
    >>> round(float(bd.area_occupied(fit, grid, "km2")["mean"]))
    16
    """
    check_probability(ci_prob)
    fit = Fit(idata, Options.among(locals()))
    return _shape(fit, summed(fit, new, area, by), "area_occupied", ci_prob)


@for_each_level
def range_edges(
    idata: xr.DataTree,
    new: NewData,
    area: float | str | None = None,
    by: By = None,
    ci_prob: float = 0.9,
    *,
    quantiles: Sequence[float] = EDGES,
    group: Any = None,
    include_group: bool = True,
    include_field: bool = True,
    component: str | None = None,
    random_seed: int = 0,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """The coordinates that these shares of the total lie west of, and south of, in each draw.

    By default they are 5% and 95%. The other arguments are those of `total`. An edge cannot pass
    the end of the region, so one that lies near it may be the survey's and not the species'.

    Returns
    -------
    xarray.Dataset
        As from `center_of_gravity`, with a further dimension `quantile`.

    References
    ----------
    Fredston et al. (2021), doi:10.1111/gcb.15614.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> grid = pd.DataFrame({"x": 0, "y": range(10), "km2": 4})
    >>> tows = pd.concat([grid] * 50).assign(fish=lambda rows: 100 * (rows["y"] >= 6) + 1)
    >>> fit = bd.GLM("fish ~ C(y)", family="poisson").fit(tows, chains=1, random_seed=1)
    >>> edges = bd.range_edges(fit, grid, "km2")
    >>> edges["mean"].sel(axis="north").round(1).values.tolist()
    [5.6, 9.3]
    """
    check_probability(ci_prob)
    fit = Fit(idata, Options.among(locals()))
    sums = summed(fit, new, area, by, with_places=True, shares=_checked(quantiles))
    return _shape(fit, sums, "range_edges", ci_prob)


@for_each_level
def indices(
    idata: xr.DataTree,
    new: NewData,
    area: float | str | None = None,
    by: By = None,
    ci_prob: float = 0.9,
    *,
    quantiles: Sequence[float] = EDGES,
    group: Any = None,
    include_group: bool = True,
    include_field: bool = True,
    component: str | None = None,
    random_seed: int = 0,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """`total`, `center_of_gravity`, `area_occupied` and `range_edges`, predicting each cell once.

    Returns
    -------
    xarray.DataTree
        What each of those returns, under its name.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> grid = pd.DataFrame({"x": 0, "y": range(10), "km2": 4})
    >>> tows = pd.concat([grid] * 50).assign(fish=lambda rows: 100 * (rows["y"] >= 6) + 1)
    >>> fit = bd.GLM("fish ~ C(y)", family="poisson").fit(tows, chains=1, random_seed=1)
    >>> list(bd.indices(fit, grid, "km2"))
    ['total', 'center_of_gravity', 'area_occupied', 'range_edges']
    """
    check_probability(ci_prob)
    fit = Fit(idata, Options.among(locals()))
    sums = summed(fit, new, area, by, with_places=True, shares=_checked(quantiles))
    shapes = {name: _shape(fit, sums, name, ci_prob) for name in _SHAPES}
    return xr.DataTree.from_dict({"total": _total(fit, sums, area, ci_prob)} | shapes)


_SHAPES = {
    "center_of_gravity": "centre of gravity",
    "area_occupied": "effective area occupied",
    "range_edges": "range edge",
}


def _checked(quantiles: Sequence[float]) -> list[float]:
    shares = np.unique(np.asarray(quantiles, float))
    if not (shares.size and ((shares > 0) & (shares < 1)).all()):
        raise ValueError(f"quantiles must lie between 0 and 1, such as {EDGES}; got {quantiles!r}.")
    return shares.tolist()


def _total(fit: Fit, sums: xr.Dataset, area: float | str | None, ci_prob: float) -> xr.Dataset:
    if model := fit.observation_model:
        sums = sums.assign(total=sums["total"] * model.sites_per_area(area is not None))
    result = _summary(fit, sums["total"], ci_prob)
    if np.any(result["mean"] > np.quantile(sums["total"], _SKEWED_MEAN, axis=-1)):
        warn(
            "A few enormous draws make the total's mean far larger than its median, as when a "
            "curve runs on beyond the data. Report the median, leave out the cells that "
            "bayesdm.novelty marks, or use BART, which is flat there."
        )
    result = result.assign(cv=result["sd"] / abs(result["mean"]), area=sums["area"])
    return result.assign_attrs(sums.attrs, long_name=f"total of {fit.design.response} times area")


def _shape(fit: Fit, sums: xr.Dataset, name: str, ci_prob: float) -> xr.Dataset:
    """An index of how the total is spread."""
    if sums["negative"].any():
        raise ValueError(
            f"The expected {fit.design.response} is below zero in some cells, so it has no "
            f"{_SHAPES[name]}. Fit a family with a log link, such as 'tweedie' or 'gamma'."
        )
    result = _summary(fit, sums[name], ci_prob)
    return result.assign_attrs(sums.attrs | sums[name].attrs, long_name=_SHAPES[name])


def _summary(fit: Fit, draws: xr.DataArray, ci_prob: float) -> xr.Dataset:
    dims, values = draws.dims[:-1], draws.to_numpy()
    shape = tuple(map(len, fit.sample_coords.values()))
    variables: dict[str, Any] = {k: (dims, v) for k, v in summarise(values, ci_prob).items()}
    variables["median"] = (dims, np.median(values, axis=-1))
    variables["draws"] = ((*dims, "chain", "draw"), values.reshape(*values.shape[:-1], *shape))
    result = xr.Dataset(variables, draws.coords, {"ci_prob": ci_prob})
    return result.assign_coords(fit.sample_coords)
