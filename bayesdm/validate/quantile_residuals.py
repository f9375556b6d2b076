"""Randomised quantile residuals, and what they say of a fit."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import for_each_level, with_verdicts
from bayesdm.posterior.observations import observed, observed_kind
from bayesdm.posterior.observed import Observed
from bayesdm.posterior.options import Options
from bayesdm.posterior.prediction import quantity_name
from bayesdm.posterior.training_times import as_numbers, time_column
from bayesdm.support.streams import digest
from bayesdm.validate.autocorrelation import Neighbourhood
from bayesdm.validate.held_out import DRAWS_FOR_TAILS, calibrated
from bayesdm.validate.leave_one_out import Predictive, leave_one_out, require_density
from bayesdm.validate.residual_tests import TESTS, Finding, Residuals
from bayesdm.validate.spatial_blocks import locate_rows

# Residuals need less accuracy than a sum of log densities does: fewer draws, and refits only if
# importance sampling fails for this share of the observations.
_MOST_DRAWS, _REFITS, _TOLERATED_SHARE = 400, 5, 0.2


def residuals(
    idata: xr.DataTree,
    time: str | pd.Series | None = None,
    quiet: bool = False,
    *,
    component: str | None = None,
    random_seed: int = 0,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Check a fit by its randomised quantile residuals, and print what is amiss and its remedy.

    Trees and fields bend towards their training rows, so each observation is set against what the
    model predicts without it, as in `loo`. Under a right model the residuals are standard normal.

    Parameters
    ----------
    idata
        A fit with a posterior.
    time
        Each row's time: a column that the model reads, or a Series with the training table's
        index. By default, the table's column of years or dates.
    quiet
        Whether to print nothing.
    component, random_seed, cores, progressbar
        As in `predict`. The seed also fixes the randomisation.

    Returns
    -------
    xarray.Dataset
        Over `obs`: the `residual`, its uniform `quantile` as in DHARMa, the `observed` and `fitted`
        values, each predictor's `value`, and any `east`, `north` and `time`. Over `test`: the
        `statistic`, the `p_value`, which is NaN if the test does not apply, and the `advice`,
        which is empty unless it fails. The attribute `verdict` is what was printed.

    References
    ----------
    Dunn and Smyth (1996), Journal of Computational and Graphical Statistics 5:236-244.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> table = pd.DataFrame({"birds": [1, 2, 3, 20] * 25})
    >>> fit = bd.GLM("birds ~ 1", family="poisson").fit(table, chains=1, random_seed=0)
    >>> advice = bd.residuals(fit, quiet=True)["advice"]
    >>> advice.sel(test="dispersion").item().endswith("Use family='negative_binomial'.")
    True
    """
    options = Options.among(locals()).replace(include_bias=True)
    result = with_verdicts(_residuals(idata, time, options))
    if not quiet:
        print(result.attrs["verdict"])
    return result


@for_each_level
def _residuals(idata: xr.DataTree, time: str | pd.Series | None, options: Options) -> xr.Dataset:
    fit = Fit(idata, options)
    require_density(fit, "residuals")
    found, table = observed(fit), fit.table
    if len(found) != len(table):
        table = observed_kind(fit).one_row_each(fit, table)
    time_name, times = _times(fit, table, time)
    left_out = leave_one_out(fit, _REFITS, True, _MOST_DRAWS, _TOLERATED_SHARE)
    kept = found.is_scored
    predictive = Predictive(*(values[kept] for values in left_out.predictive))
    found, table, times = found[kept], table[kept], None if times is None else times[kept]
    points = locate_rows(table, fit.design.response)
    around = None if points is None else Neighbourhood(points)
    x = dict(zip(fit.design.names, found.rows.x, strict=True))
    below, at_most, zero_chance = predictive.chances.T
    checked = Residuals(
        found.family,
        fit.design.classes is not None,
        found.y,
        *_within_resolution(found, below, at_most, left_out.is_refitted[kept]),
        zero_chance,
        {p.name: x[p.name] for p in fit.design.predictors if p.levels is None},
        around if around and around.is_usable else None,
        times,
        any(term.role == "field" for term in fit.design.all_terms),
        bool(fit.design.unit or fit.component_of) or fit.is_in_community,
        # The bare seed could repeat the numbers from which a simulated predictor was made.
        np.random.default_rng([fit.random_seed, digest("residuals")]),
    )
    findings = {name: test(checked) for name, test in TESTS.items()}
    mean = predictive.mean
    variables: dict[str, Any] = {
        "residual": ("obs", checked.normal),
        "quantile": ("obs", checked.quantile),
        "observed": ("obs", found.observed_mean),
        "fitted": ("obs", calibrated(fit, mean) if mean.ndim == 1 else mean.max(axis=1)),
        "value": (("predictor", "obs"), found.rows.x, {"predictors": _described(fit)}),
    }
    if points is not None:
        variables |= {"east": ("obs", points.x), "north": ("obs", points.y)}
    if times is not None:
        variables["time"] = ("obs", times, {"long_name": time_name})
    for name, values in zip(Finding._fields, zip(*findings.values(), strict=True), strict=True):
        variables[name] = ("test", np.array(values, object if name == "advice" else float))
    coords = {"obs": table.index.to_numpy(), "test": list(TESTS)}
    result = xr.Dataset(variables, coords | {"predictor": np.array(fit.design.names, object)})
    return result.assign_attrs(
        verdict=_verdict(findings),
        refits=left_out.refits,
        long_name=_fitted_name(fit),
        on_earth=int(points is not None and points.on_earth),
    )


def _within_resolution(
    found: Observed, below: np.ndarray, at_most: np.ndarray, is_refitted: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where chances are shares of simulations, the observation counts as one more of those."""
    if found.fit.design.classes or not np.isin(found[:100].tail_chances(), (0, 1)).all():
        return below, at_most
    simulations = np.where(is_refitted, DRAWS_FOR_TAILS, _MOST_DRAWS)
    share = 1 / (np.minimum(found.fit.n_draws, simulations) + 1)
    return below * (1 - share), at_most * (1 - share) + share


def _times(
    fit: Fit, table: pd.DataFrame, time: str | pd.Series | None
) -> tuple[str, np.ndarray | None]:
    """The name of the times, and that of each of the table's rows as a number."""
    if isinstance(time, str):
        if time not in table:
            raise ValueError(f"The fit does not hold {time!r}. Pass time=table[{time!r}].")
        return time, as_numbers(table[time])
    if time is None:
        stored = fit.idata["training"]
        if "row_time" in stored and len(table) == len(fit.y):
            return stored["row_time"].attrs["name"], stored["row_time"].to_numpy()
        name = time_column(table)
        return (name, as_numbers(table[name])) if name else ("", None)
    if not isinstance(time, pd.Series):
        raise TypeError("time must be the name of a column, or a Series such as table['year'].")
    # A fit holds labels that are not numbers as text.
    labels = time.index if time.index.dtype.kind in "iuf" else time.index.map(str)
    name, values = str(time.name or "time"), as_numbers(time)
    if not labels.equals(table.index):
        if not (labels.is_unique and table.index.isin(labels).all()):
            raise ValueError(
                "time needs one value for each label of the training table's index. Take it from "
                "that table, after reset_index(drop=True) if labels repeat."
            )
        values = values[labels.get_indexer(table.index)]
    return name, values


def _described(fit: Fit) -> str:
    """JSON: what a plot needs to label each predictor."""
    return json.dumps({p.name: p.attrs | {"levels": p.levels} for p in fit.design.predictors})


def _fitted_name(fit: Fit) -> str:
    if fit.class_coords:
        return "probability of the likeliest class"
    if fit.is_relative:
        return "chance that a row is a record"
    return f"expected {fit.design.response}" if fit.design.unit else quantity_name(fit)


def _verdict(findings: dict[str, Finding]) -> str:
    if advice := [finding.advice for finding in findings.values() if finding.advice]:
        return "\n".join(advice)
    if passed := [name for name, finding in findings.items() if not np.isnan(finding.p_value)]:
        return f"The residuals show no fault in these tests: {', '.join(passed)}."
    return "No test of the residuals applies to this model and table."
