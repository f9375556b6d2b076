"""Comparing fits by how well each would predict one more observation."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.posterior.fit import Fit, level_fits
from bayesdm.posterior.joining import join_levels
from bayesdm.posterior.levels import has_levels
from bayesdm.posterior.observations import observed
from bayesdm.posterior.observed import kinds_of_density
from bayesdm.posterior.options import Options
from bayesdm.support.checks import check_count
from bayesdm.support.labels import listing
from bayesdm.validate.comparison import as_columns
from bayesdm.validate.leave_one_out import leave_one_out, require_density
from bayesdm.validate.trials import require_same_measurements


def loo(
    fits: Mapping[str, xr.DataTree] | xr.DataTree,
    refits: int = 10,
    *,
    component: str | None = None,
    random_seed: int = 0,
    cores: int | None = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Compare fits to the same rows by leave-one-out cross-validation.

    Most observations are taken out by Pareto-smoothed importance sampling. For those where
    Pareto's k shows that to be unreliable, the model is fitted again. An observation's neighbours
    stay in, so to judge predictions for new ground use `cross_validate`.

    Parameters
    ----------
    fits
        By name; or one fit. Fits by level are compared within each level.
    refits
        The most for each fit. With more unreliable observations than this, a refit leaves out
        several at once, which makes the score slightly too low.
    component, random_seed, cores, progressbar
        As in `predict`.

    Returns
    -------
    pandas.DataFrame
        A row for each fit, best first. `elpd` is the sum of the log predictive densities, and
        `behind_best` how far it falls short of the best; each has its standard error, the second
        paired by observation. `refitted` counts the observations that needed refits.
        ``pd.DataFrame(result.attrs["pointwise"])`` has the `elpd` and `pareto_k` of each.

    References
    ----------
    Vehtari, Gelman and Gabry (2017), Statistics and Computing 27:1413-1432.

    Examples
    --------
    >>> import bayesdm as bd
    >>> table = bd.datasets.virtual_survey(200)
    >>> curved = bd.Logistic("presence ~ poly(bio1, 2)").fit(table, chains=1, random_seed=0)
    >>> flat = bd.Logistic("presence ~ noise1").fit(table, chains=1, random_seed=0)
    >>> list(bd.loo({"flat": flat, "curved": curved}).index)
    ['curved', 'flat']
    """
    options = Options.among(locals()).replace(include_bias=True)
    check_count("refits", refits)
    if refits < 2:
        raise ValueError("One refit could have to leave out every row. Give refits=2 or more.")
    named = {"fit": fits} if isinstance(fits, xr.DataTree) else fits
    are_fits = isinstance(named, Mapping) and all(
        isinstance(fit, xr.DataTree) for fit in named.values()
    )
    if not (are_fits and named):
        raise TypeError("loo takes fits by name, such as {'trees': fit, 'line': other}.")
    if not any(map(has_levels, named.values())):
        return _compare({name: Fit(fit, options) for name, fit in named.items()}, refits)
    first, *others = levels = [level_fits(fit) for fit in named.values()]
    if unshared := {level for own in others for level in own.keys() ^ first.keys()}:
        raise ValueError(
            f"Only some of these have a fit for {listing(unshared)}. Fit the same levels, or pick "
            "one with bayesdm.level_fits(idata)[level]."
        )
    results = {
        level: _compare(
            {name: Fit(own[level], options) for name, own in zip(named, levels, strict=True)},
            refits,
        )
        for level in first
    }
    return join_levels(next(iter(named.values())).attrs["by"], results)


def _compare(fits: Mapping[str, Fit], refits: int) -> pd.DataFrame:
    for fit in fits.values():
        require_density(fit, "loo")
    _require_comparable(fits)
    counts = observed(next(iter(fits.values()))).counts
    found = {name: leave_one_out(fit, refits) for name, fit in fits.items()}
    elpd = pd.DataFrame({name: counts * one.predictive.log_density for name, one in found.items()})
    behind = elpd.rsub(elpd[elpd.sum().idxmax()], axis=0)
    result = pd.DataFrame(
        {
            "elpd": elpd.sum(skipna=False),
            "elpd_se": elpd.sem() * len(elpd),
            "behind_best": behind.sum(skipna=False),
            "behind_best_se": behind.sem() * len(elpd),
            "refitted": {name: int(one.is_refitted.sum()) for name, one in found.items()},
            "refits": {name: one.refits for name, one in found.items()},
        }
    )
    result = result.sort_values("elpd", ascending=False, kind="stable").rename_axis("model")
    pointwise = {
        "model": np.repeat(list(fits), len(elpd)),
        "observation": np.tile(elpd.index, len(fits)),
        "elpd": elpd.to_numpy().T.ravel(),
        "pareto_k": np.concatenate([one.pareto_k for one in found.values()]),
    }
    result.attrs = {"rows": len(elpd), "pointwise": as_columns(pointwise)}
    return result


def _require_comparable(fits: Mapping[str, Fit]) -> None:
    (name, first), *others = fits.items()
    own = observed(first)
    require_same_measurements(fits)
    for other, fit in others:
        found = observed(fit)
        are_alike = (
            np.array_equal(found.y, own.y)
            and np.allclose(found.counts, own.counts)
            and len(fit.given_table) == len(first.given_table)
        )
        if not are_alike:
            raise ValueError(
                f"{name!r} and {other!r} differ in their rows, responses or weights ({len(own):,} "
                f"and {len(found):,} observations). Fit both to one table, without the rows that "
                "either leaves out."
            )
        if len(kinds_of_density(first.design, fit.design)) > 1 or (
            first.family.is_intensity != fit.family.is_intensity
        ):
            raise ValueError(
                f"The {own.family} family of {name!r} and the {found.family} family of {other!r} "
                "score a row in different units, as a probability and a density do. Compare them "
                "with bayesdm.cross_validate."
            )
        if first.family.is_intensity and not _have_the_same_areas(first, fit):
            raise ValueError(
                f"The rows of {name!r} and {other!r} stand for different areas. Fit both to one "
                "table."
            )


def _have_the_same_areas(first: Fit, other: Fit) -> bool:
    return np.allclose(np.asarray(first.size), np.asarray(other.size), equal_nan=True)
