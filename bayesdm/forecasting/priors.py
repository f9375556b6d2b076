"""Priors for `Linear` and `Logistic`, from an earlier fit."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.forecasting import estimates
from bayesdm.formula.columns import require_columns
from bayesdm.formula.matrix import spread
from bayesdm.interpret.ranking import importance
from bayesdm.models.regression.prior import Prior
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import map_levels
from bayesdm.support.labels import require_names
from bayesdm.support.times import as_times


def extract_priors(
    fitted: Any,
    multiplier: float = 2,
    min_sd: float = 0.1,
    center: str = "zero",
    *,
    table: pd.DataFrame | None = None,
    response: str | None = None,
    predictors: Sequence[str] | None = None,
    random_seed: int = 0,
) -> dict[str, Prior]:
    """Turn a fit's slopes into normal priors, by name, for `priors=` of `Linear` or `Logistic`.

    Parameters
    ----------
    fitted
        A statsmodels OLS, Logit or GLM; a scikit-learn linear or logistic regression, penalised or
        not, or random forest, perhaps after scalers in a pipeline or within a search; or the fit
        of a `RandomForest`. A forest's priors are centred on 0, and their standardised sd is
        `multiplier` times the square root of permutation importance relative to the largest.
        Fits by level give a dict of priors for each.
    multiplier
        How many standard errors, or absolute coefficients, make the prior's sd.
    min_sd
        The least sd, in sds of the response (or logits) per sd of the term.
    center
        "zero": mean 0, and an sd from the absolute coefficient. "estimate": the mean is the
        coefficient, and the sd is from its standard error, or from its size in a penalised fit.
        That counts the data twice unless the two fits share no rows; see `split_for_priors`.
    table, response
        For scikit-learn: the data that was fitted, and the name of its response.
    predictors
        For a scikit-learn fit to a bare array: the names of its columns.

    Examples
    --------
    >>> import bayesdm as bd
    >>> from sklearn.linear_model import Ridge
    >>> table = bd.datasets.virtual_survey()
    >>> earlier = Ridge().fit(table[["bio12"]], table["bio17"])
    >>> list(bd.extract_priors(earlier, table=table, response="bio17"))
    ['bio12']
    """
    require_names([center], ["zero", "estimate"], "center")
    if not (0 < multiplier < np.inf and 0 < min_sd < np.inf):
        raise ValueError("multiplier and min_sd must be positive numbers.")
    rule = (multiplier, min_sd, center)
    if isinstance(fitted, xr.DataTree):
        return map_levels(partial(_from_fit, rule, random_seed), fitted, table)
    if hasattr(fitted, "params") and hasattr(fitted, "model"):
        return _from_estimates(estimates.statsmodels_estimates(fitted), *rule)
    if not hasattr(fitted, "get_params"):
        raise TypeError(
            f"Priors come from a statsmodels or scikit-learn fit, not {type(fitted).__name__}."
        )
    learner = estimates.read_learner(fitted, table, response, predictors)
    if hasattr(learner.final, "feature_importances_"):
        return _from_importance(_permutation_importance(learner, random_seed), learner.unit, *rule)
    found = estimates.sklearn_estimates(learner)
    sign = estimates.presence_sign(learner) if center == "estimate" else 1
    return _from_estimates(found._replace(slopes=sign * found.slopes), *rule)


def _from_fit(
    rule: tuple[float, float, str], random_seed: int, idata: xr.DataTree, table: pd.DataFrame | None
) -> dict[str, Prior]:
    fit = Fit(idata)
    scores = importance(idata, table=table, random_seed=random_seed, progressbar=False)
    unit = float(fit.y.std(ddof=1)) if fit.link.is_identity and not fit.design.classes else 1.0
    return _from_importance(scores["mean"].to_series(), unit, *rule)


def _from_estimates(
    found: estimates.Estimates, multiplier: float, min_sd: float, center: str
) -> dict[str, Prior]:
    is_centred = center == "estimate"
    if is_centred and not found.is_oriented:
        raise ValueError(
            "statsmodels models the first of two labels, such as False, so these signs may be "
            "reversed. Refit with the response as 0 and 1."
        )
    sizes = found.errors if is_centred and found.errors is not None else np.abs(found.slopes)
    priors = {}
    for (name, column), slope, size in zip(found.x.items(), found.slopes, sizes, strict=True):
        # A constant says nothing of its own slope.
        if scale := spread(column.dropna().to_numpy()):
            if not np.isfinite([slope, size]).all():
                raise ValueError(f"The fit has no finite estimate and error for {name!r}. Refit.")
            sd = max(multiplier * size, min_sd * found.unit / scale)
            priors[str(name)] = Prior(mu=slope if is_centred else 0, sigma=sd, units="original")
    return priors


def _permutation_importance(learner: estimates.Learner, random_seed: int) -> pd.Series:
    from sklearn.inspection import permutation_importance

    x = learner.x if hasattr(learner.whole, "feature_names_in_") else learner.x.to_numpy()
    scoring = "neg_log_loss" if learner.is_classifier else "neg_mean_squared_error"
    result = permutation_importance(
        learner.whole, x, learner.y, scoring=scoring, random_state=random_seed
    )
    return pd.Series(result.importances_mean, learner.x.columns)


def _from_importance(
    scores: pd.Series, unit: float, multiplier: float, min_sd: float, center: str
) -> dict[str, Prior]:
    if center != "zero":
        raise ValueError("Importance has no sign, so a forest's priors need center='zero'.")
    # Importance grows as the square of a standardised slope.
    sizes = np.sqrt(scores.clip(lower=0) / (max(scores.max(), 0) or 1))
    return {
        str(name): Prior(sigma=unit * max(multiplier * size, min_sd), units="standardised")
        for name, size in sizes.items()
    }


def split_for_priors(
    table: pd.DataFrame,
    fraction: float = 0.3,
    *,
    time: str | None = None,
    stratify: str | None = None,
    random_seed: int = 0,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Rows to take priors from, and the other rows, to fit the model to.

    Parameters
    ----------
    fraction
        The share of rows for the priors.
    time
        A column of times, the earliest of which give the priors. By default rows are random.
    stratify
        A column, such as a binary response, of whose levels each is divided alike.

    Examples
    --------
    >>> import bayesdm as bd
    >>> [len(part) for part in bd.split_for_priors(bd.datasets.virtual_survey(100), 0.3)]
    [30, 70]
    """
    require_columns(table, [name for name in (time, stratify) if name])
    random = np.random.default_rng(random_seed).random(len(table))
    keys = pd.Series(as_times(table[time], time) if time else random)
    strata = pd.factorize(table[stratify])[0] if stratify else np.zeros(len(table))
    groups = keys.groupby(strata)
    wanted = (fraction * groups.transform("size")).round()
    is_first = (groups.rank(method="min") <= wanted).to_numpy()
    if is_first.all() or not is_first.any():
        raise ValueError(
            f"A fraction of {fraction!r} leaves one part empty. Choose one nearer 0.5."
        )
    return table[is_first], table[~is_first]
