"""Held-out scores for a skewed amount, whose R² and RMSE are decided by a few huge values."""

import numpy as np
import pandas as pd
from scipy import stats

from bayesdm.validate import metrics

_SKEWED = 1
# A linear model may predict zero or less, where the deviance is infinite.
_LEAST_SHARE_OF_THE_MEAN = 1e-3


def with_scores_of_amounts(result: pd.DataFrame) -> pd.DataFrame:
    """What `cross_validate` returned, with more scores if the response is a skewed amount."""
    held_out = pd.DataFrame(result.attrs["held_out"]) if "r2" in result else None
    if held_out is None or held_out["observed"].min() < 0:
        return result
    if not held_out["observed"].skew() > _SKEWED or held_out["fold"].nunique() < 2:
        return result
    scores = pd.concat(
        {model: _by_fold(rows) for model, rows in held_out.groupby("model")}, names=["model"]
    ).dropna(axis=1, how="all")
    by_fold = pd.DataFrame(result.attrs["by_fold"]).join(scores, on=["model", "fold"])
    scored = result.join(scores.groupby("model").mean())
    scored.attrs = result.attrs | {"by_fold": by_fold.to_dict("list")}
    return scored


def _by_fold(rows: pd.DataFrame) -> pd.DataFrame:
    from sklearn.metrics import mean_tweedie_deviance

    y, predicted, weights = (rows[name].to_numpy() for name in ("observed", "predicted", "weight"))
    power, least = 1.5 if (y % 1).any() else 1, _LEAST_SHARE_OF_THE_MEAN * y.mean()
    found = {}
    for fold in rows["fold"].unique():
        own = (rows["fold"] == fold).to_numpy()
        constant = np.full(own.sum(), np.average(y[~own], weights=weights[~own]))
        model, null = (
            mean_tweedie_deviance(y[own], mean.clip(least), sample_weight=weights[own], power=power)
            for mean in (predicted[own], constant)
        )
        found[fold] = {"saved": null - model, "null": null}
        if np.ptp(y[own]) and np.ptp(predicted[own]):
            found[fold]["rank_correlation"] = stats.spearmanr(y[own], predicted[own]).statistic
        if 0 < np.count_nonzero(y[own]) < own.sum():
            found[fold]["presence_auc"] = metrics.auc(np.sign(y[own]), predicted[own], weights[own])
    scores = pd.DataFrame.from_dict(found, "index").rename_axis("fold")
    # One divisor serves all the folds, or a fold with little deviance would swamp their mean.
    scores["deviance_explained"] = scores.pop("saved") / scores.pop("null").mean()
    return scores
