"""The number of species, from a fit of each or of their community."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesdm.formula.rows import Rows
from bayesdm.interpret.assemblage import Assemblage, Fits, assemblage_of
from bayesdm.posterior.blocks import Output, map_rows
from bayesdm.posterior.new_data import NewData
from bayesdm.posterior.options import Options
from bayesdm.posterior.summary import STATISTICS, check_probability, summarise
from bayesdm.validate.thresholds import Threshold

# Over all the draws. The same ones serve every row, so a map has no speckle.
_SIMULATED_SURVEYS = 4000


def richness(
    fits: Fits,
    new: NewData,
    threshold: Threshold | None = None,
    ci_prob: float = 0.9,
    *,
    survey: bool = False,
    draws: int | None = None,
    group: Any = None,
    include_group: bool = True,
    include_field: bool = True,
    component: str | None = None,
    random_seed: int = 0,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """The expected number of species at new rows or cells, summed draw by draw.

    A species adds its probability of presence, or of a count above zero. A relative suitability
    is no probability, so a species fitted against background adds 1 where a draw reaches its own
    threshold, and 0 elsewhere. That counts the ranges that overlap, which is usually more than the
    species that one visit would find.

    Parameters
    ----------
    fits
        The result of ``fit(table, by="species")`` or ``fit(table, species=[...])``, or a mapping
        of names to fits. A species that was found at every site, or at none, has no fit and adds
        1 or 0; in a mapping, give True or False for it.
    new
        Layers or a table. Dask-backed layers give a lazy result. A cell is NaN unless every
        species can be predicted there.
    threshold
        A rule or a number, as in `range_map`, to cut every species. By default only relative
        suitabilities are cut, by the rule "auto".
    survey
        True gives the sd and the interval of the number that one survey would find. In a
        `Community`, species that occur together widen it.
    draws
        The most draws of each species. By default 1,000, falling to 100 for 200 species or more.
    ci_prob, group, include_group, include_field, component, random_seed, cores, progressbar
        As in `predict`.

    Returns
    -------
    xarray.Dataset
        `mean`, `sd`, `lower` and `upper`. The interval takes separate fits as independent, and
        for a `Community` includes what species share. The attribute `rule` says how species were
        counted.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> table = pd.DataFrame({"oak": [1, 1, 1, 0] * 25, "fir": [1, 0, 0, 0] * 25})
    >>> fits = bd.Logistic("seen ~ 1").fit(table, species=["oak", "fir"], random_seed=1)
    >>> round(bd.richness(fits, table[:1])["mean"].item(), 1)
    1.0

    References
    ----------
    Calabrese, Certain, Kraan and Dormann (2014). Stacking species distribution models and adjusting
    bias by linking them to macroecological models. Global Ecology and Biogeography 23, 99-112.
    """
    check_probability(ci_prob)
    options = Options.among(locals())
    assemblage = assemblage_of(fits, threshold, draws, options)
    compute = partial(_summary, assemblage, ci_prob)
    if survey:
        rng = np.random.default_rng(options.random_seed)
        quantiles = assemblage.survey_quantiles(-(-_SIMULATED_SURVEYS // assemblage.draws), rng)
        compute = partial(_in_one_survey, assemblage, quantiles, ci_prob)
    result = map_rows(
        compute,
        assemblage.design,
        new,
        dict.fromkeys(STATISTICS, Output()),
        options,
        values_per_row=assemblage.values_per_row + survey * _SIMULATED_SURVEYS,
        warn_beyond_range=True,
    )
    name = "species in one survey" if survey else "species richness"
    return result.assign_attrs(assemblage.attrs, long_name=name, ci_prob=ci_prob)


def _summary(assemblage: Assemblage, ci_prob: float, rows: Rows) -> dict[str, np.ndarray]:
    total = np.zeros((len(rows), assemblage.draws), np.float32)
    for presence in assemblage.presences(rows):
        total += presence
    return summarise(total, ci_prob)


def _in_one_survey(
    assemblage: Assemblage, quantiles: np.ndarray, ci_prob: float, rows: Rows
) -> dict[str, np.ndarray]:
    found, mean = np.zeros((len(rows), *quantiles.shape[1:]), np.uint16), np.zeros(len(rows))
    for chance, own in zip(assemblage.presences(rows), quantiles, strict=True):
        found += chance[:, None] > own
        mean += chance.mean(axis=1)
    result = summarise(found.reshape(len(rows), -1).astype(np.float32), ci_prob)
    whole = {"lower": np.floor(result["lower"]), "upper": np.ceil(result["upper"])}
    return result | whole | {"mean": mean}
