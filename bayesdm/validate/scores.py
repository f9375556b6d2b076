"""How well one fit predicts a table."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.formula.columns import require_columns
from bayesdm.formula.encoding import encode_optional, encode_response
from bayesdm.formula.response import refuse_faults
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import for_each_level
from bayesdm.posterior.observations import observed, observed_kind
from bayesdm.posterior.options import Options
from bayesdm.posterior.prediction import quantity_name
from bayesdm.posterior.summary import STATISTICS, check_probability, summarise
from bayesdm.support.nodata import without_nodata_codes
from bayesdm.support.warning import warn
from bayesdm.validate.autocorrelation import Neighbourhood
from bayesdm.validate.curves import score_curves
from bayesdm.validate.effort import fit_to_score
from bayesdm.validate.held_out import calibrated
from bayesdm.validate.scoring import Pairs, Scorer
from bayesdm.validate.spatial_blocks import locate_rows
from bayesdm.validate.thresholds import Threshold, describe_threshold

# Intervals use this many draws, or fewer if they would hold more values than this.
_MOST_DRAWS, _FEWEST_DRAWS, _MOST_VALUES = 400, 50, 20_000_000
_VALUES_AT_ONCE = 2**17


@for_each_level
def evaluate(
    idata: xr.DataTree,
    table: pd.DataFrame | None = None,
    threshold: Threshold = "auto",
    ci_prob: float = 0.9,
    *,
    include_group: bool = True,
    include_field: bool = True,
    component: str | None = None,
    random_seed: int = 0,
    cores: int | None = None,
) -> pd.DataFrame:
    """Score a fit's predictions against what was observed.

    Parameters
    ----------
    idata
        A fit.
    table
        Observations with the response and the predictors. By default the training table, whose
        scores flatter the model. For fits by species it may be wide, with a column for each.
        If it has the columns of a `bias()` term, records count by the
        inverse of their effort, and a survey's rows are predicted at their own effort.
    threshold
        For TSS, sensitivity and specificity, as in `range_map`. A rule is always applied to the
        training data, so that new data stay a fair test.
    ci_prob
        The probability within the scores' intervals, and within those whose coverage is counted.
    include_group, include_field, component, random_seed, cores
        As in `predict`.

    Returns
    -------
    pandas.DataFrame
        A row for each score. `estimate` is the score of the posterior mean prediction, the one to
        report. `mean`, `sd`, `lower` and `upper` summarise the scores of single draws, which are
        noisier than their mean and so tend to score worse. `data` says whether the rows were
        "training" rows or "new". `plot.roc`, `plot.tss`, `plot.fitted_by_class` and
        `plot.calibration` take this table.

    References
    ----------
    Allouche, Tsoar and Kadmon (2006), Journal of Applied Ecology 43, for the true skill statistic.
    Hirzel et al. (2006), Ecological Modelling 199, for the Boyce index.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + noise1")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=2, draws=50, tune=50, random_seed=0)
    >>> scores = bd.evaluate(fit, bd.datasets.virtual_survey(random_seed=1))
    >>> bool(scores.loc["auc", "estimate"] > 0.7)
    True
    """
    check_probability(ci_prob)
    fit = Fit(idata, Options.among(locals()))
    if not isinstance(rows := fit.given_table if table is None else table, pd.DataFrame):
        raise TypeError(
            f"Scores need a pandas DataFrame of observations, not {type(table).__name__}. "
            "bayesdm.training_table makes one from records and layers."
        )
    fit = fit_to_score(fit, rows)
    scorer = Scorer.of(fit, threshold)
    pairs = _scorable(fit, rows)
    left_out, pairs = int((~pairs.is_complete).sum()), pairs[pairs.is_complete]
    around, y, predicted = _neighbourhood(pairs), pairs.y, pairs.predicted
    estimates = scorer.of_posterior(pairs, ci_prob)
    if scorer.threshold is not None:
        estimates = {name: estimates[name] for name in ("auc", "tss")} | {
            "threshold": scorer.threshold,
            **estimates,
        }
    spread = _over_draws(partial(scorer, pairs), predicted.draws, ci_prob)
    if around:
        # Residuals are taken at each row's own effort, or effort would pass for autocorrelation.
        def morans_i(draws: np.ndarray) -> dict[str, np.ndarray]:
            return {"morans_i": around.morans_i(y[:, None] - calibrated(fit, draws))}

        residuals = y - calibrated(fit, pairs.recorded.mean)
        estimates["morans_i"] = around.morans_i(residuals)
        estimates["morans_i_p_value"] = around.p_value(residuals)
        spread = pd.concat([spread, _over_draws(morans_i, pairs.recorded.draws, ci_prob)])
    result = pd.Series(estimates, name="estimate").rename_axis("score").to_frame()
    result[list(STATISTICS)] = spread.reindex(result.index)
    result["data"] = data = "training" if table is None else _provenance(fit, pairs.table)
    is_binary = fit.family.is_binary
    curves = score_curves(y, predicted.mean, pairs.probability, pairs.counts, is_binary, ci_prob)
    result.attrs = {
        "data": data,
        "rows": len(y),
        "left_out": left_out,
        "ci_prob": ci_prob,
        "response": fit.design.response,
        "classes": list(fit.design.classes or ()),
        "long_name": quantity_name(fit),
        "corrected_for_prevalence": fit.trained_prevalence is not None,
        "corrected_for_effort": pairs.effort_weights is not None,
        "curves": {fit.specification["model"]: curves},
    }
    if is_binary:
        result.attrs["threshold_rule"] = describe_threshold(fit, threshold, observed(fit))
    return result


def _scorable(fit: Fit, table: pd.DataFrame) -> Pairs:
    """The observations that count towards a score. The user is told of any that are amiss."""
    if fit.design.classes is None:
        table = _with_sound_responses(fit, table)
    draws = int(np.clip(_MOST_VALUES // max(len(table), 1), _FEWEST_DRAWS, _MOST_DRAWS))
    pairs = Pairs.of(fit, table, draws)
    pairs = pairs[pairs.is_scored]
    known = pairs.is_complete
    if not known.any():
        raise ValueError("No row has both the response and the predictors, so none can be scored.")
    if pairs.unseen_rows:
        warn(
            f"{pairs.unseen_rows:,} rows have a category that the training data lacked. They are "
            "scored on the average prediction over the categories that it had."
        )
    if fit.design.classes and np.ptp(pairs.y[known]) == 0:
        warn(
            "Every row is of one class, so the scores that compare classes are NaN. Add absences, "
            "or background from bayesdm.training_table."
        )
    if not known.all():
        warn(f"Left out {(~known).sum():,} of {len(known):,} rows with missing values.")
    return pairs


def _with_sound_responses(fit: Fit, table: pd.DataFrame) -> pd.DataFrame:
    """As in fitting, codes such as -9999 are missing, and impossible values are refused."""
    design = fit.design
    require_columns(table, [design.response])
    table = without_nodata_codes(table, [design.response])
    rows = observed_kind(fit).one_row_each(fit, table)
    refuse_faults(design, rows, encode_response(design, rows), encode_optional(rows, design.size))
    return table


def _neighbourhood(pairs: Pairs) -> Neighbourhood | None:
    fit = pairs.fit
    points = None if fit.class_coords else locate_rows(pairs.table, fit.design.response)
    around = None if points is None else Neighbourhood(points, pairs.weights)
    return around if around and around.is_usable else None


def _over_draws(
    score: Callable[[np.ndarray], dict[str, np.ndarray]], draws: np.ndarray, ci_prob: float
) -> pd.DataFrame:
    """The summary of each score over the draws, which are taken a block at a time."""
    blocks = min(draws.size // _VALUES_AT_ONCE + 1, draws.shape[-1])
    parts = (score(part.astype(float)) for part in np.array_split(draws, blocks, axis=-1))
    scores = pd.concat(map(pd.DataFrame, parts))
    return pd.DataFrame(summarise(scores.to_numpy().T, ci_prob), index=scores.columns)


def _provenance(fit: Fit, table: pd.DataFrame) -> str:
    """Whether the rows are new, or copies of training rows."""
    design, training = fit.design, fit.table
    numeric = [p.name for p in design.predictors if p.levels is None and p.name in table]
    columns = list(dict.fromkeys([*numeric, *(c for c in design.coordinates if c in table)]))

    def fingerprints(rows: pd.DataFrame, with_index: bool) -> pd.Series:
        values = rows[columns].to_numpy(np.float32, na_value=np.nan)
        frame = pd.DataFrame(np.column_stack([values, encode_response(design, rows)]))
        return pd.util.hash_pandas_object(frame.set_axis(rows.index.map(str)), index=with_index)

    # Where rows agree by chance, as with a few coarse predictors, only their labels can tell.
    with_index = bool(fingerprints(training, False).duplicated().mean() > 0.5)
    share = fingerprints(table, with_index).isin(fingerprints(training, with_index)).mean()
    return (
        "training" if share == 1 else "new" if share < 0.01 else f"{min(share, 0.99):.0%} training"
    )
