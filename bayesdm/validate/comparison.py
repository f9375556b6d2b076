"""Comparing models on rows that they were not fitted to."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesdm.models.community.specification import Community
from bayesdm.models.levels import common_error
from bayesdm.models.specification import Specification
from bayesdm.models.subtables import known_responses, subtables
from bayesdm.posterior.joining import join_levels
from bayesdm.posterior.observed import kinds_of_density
from bayesdm.posterior.options import Options
from bayesdm.posterior.species.effects import work_shared_by_species
from bayesdm.posterior.summary import check_probability
from bayesdm.support.labels import listing
from bayesdm.support.warning import warn
from bayesdm.validate.communities import SiteFolds
from bayesdm.validate.curves import score_curves
from bayesdm.validate.effort import is_presence_only
from bayesdm.validate.folding import are_given, given_folds, planned_folds, require_aligned
from bayesdm.validate.scoring import LOWER_IS_BETTER
from bayesdm.validate.thresholds import Threshold, check_threshold
from bayesdm.validate.trials import (
    FoldOutcome,
    Models,
    Trial,
    held_out_columns,
    named_models,
    shared_rows,
)


def cross_validate(
    models: Models,
    table: pd.DataFrame,
    method: str = "auto",
    folds: int | Sequence[Any] | np.ndarray | pd.Series = 5,
    *,
    species: Sequence[str] | None = None,
    by: str | None = None,
    column: str | None = None,
    block_km: float | None = None,
    threshold: Threshold = "auto",
    ci_prob: float = 0.9,
    include_group: bool = True,
    include_field: bool = True,
    draws: int | None = None,
    tune: int | None = None,
    chains: int | None = None,
    thin: int | None = None,
    random_seed: int | np.random.Generator | None = 0,
    cores: int | None = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Fit each model without each fold in turn, and score it on that fold.

    All models get the same rows and folds. Thresholds, scaling and corrections for prevalence
    come from the training folds alone. If a model of records has a `bias()` term, all models are
    scored on records that count by the inverse of the effort that it estimates. The fits run on
    all cores, or on the cluster of a `dask.distributed` client.

    Parameters
    ----------
    models
        A specification, a list of them, or a mapping from names to them. They share one response.
    table
        One row for each observation.
    method, column, block_km
        As in `make_folds`: by default, spatial blocks if the table has coordinates.
    folds
        How many; or else each row's fold.
    species, by
        As in `fit`. Each species or level is validated apart, and is a first level of the index.
        A `Community` is fitted once for each fold, and all models then hold out the same sites.
    threshold, ci_prob
        As in `evaluate`.
    include_group, include_field
        False leaves those terms out of the held-out predictions, though not out of the fits.
    draws, tune, chains, thin
        Passed to every fit.
    random_seed
        Fixes the folds and the fits.

    Returns
    -------
    pandas.DataFrame
        A row for each model, with each score's mean over the folds. The first score ranks the
        models, and has its standard error. It is the log score; but AUC against background, and
        RMSE if the models' densities cannot be compared. `behind_best` is how far it falls short
        of the best model's, and `behind_best_se` is the standard error of that, paired by fold.
        `bias` is the mean prediction less the mean observation.
        ``pd.DataFrame(result.attrs["by_fold"])`` lists the scores of every fold, and
        ``pd.DataFrame(result.attrs["held_out"])`` the prediction of every observation.

    References
    ----------
    Roberts et al. (2017), Ecography 40, 913-929.

    Examples
    --------
    >>> import bayesdm as bd
    >>> curved, flat = bd.Logistic("presence ~ poly(bio1, 2)"), bd.Logistic("presence ~ noise1")
    >>> table = bd.datasets.virtual_survey()
    >>> scores = bd.cross_validate({"curved": curved, "flat": flat}, table, draws=20, tune=20)
    >>> scores["log_score"].idxmax()
    'curved'
    """
    arguments = dict(locals())
    check_probability(ci_prob)
    check_threshold(threshold)
    if not isinstance(method, str):
        raise TypeError(
            "method names a way to make folds, such as 'spatial'. Pass their number, or each "
            "row's fold, as folds=."
        )
    named = named_models(models)
    if species is not None or by is not None:
        return _by_level(named, arguments)
    rows = shared_rows(named, table)
    design, rng = next(iter(rows.designs.values())), np.random.default_rng(random_seed)
    if are_given(folds, method, column, block_km):
        plan = given_folds(folds, table, design, rows.table.index)
    else:
        plan = planned_folds(rows.table, design, method, folds, column, block_km, rng)
    seeds = rng.integers(2**63, size=plan.number)
    sampling = {"draws": draws, "tune": tune, "chains": chains, "thin": thin}
    options = Options(
        include_group=include_group,
        include_field=include_field,
        cores=cores,
        progressbar=progressbar,
    )
    trial = Trial(named, rows, plan, seeds, sampling, options, threshold, ci_prob)
    result = _report(trial, trial.run())
    result.attrs |= {
        "folds": plan.description,
        "left_out": len(table) - int(rows.is_complete.sum()),
    }
    return result


@work_shared_by_species()
def _by_level(models: Mapping[str, Specification], arguments: dict[str, Any]) -> pd.DataFrame:
    """As in `fit`, a level that fails is left out with a warning, unless all do."""
    table, folds = arguments["table"], arguments["folds"]
    response = next(iter(models.values())).response
    tables = subtables(table, response, arguments["by"], arguments["species"])
    responses = known_responses(tables.all_responses)
    alike = {name: model.alike_for(responses) for name, model in models.items()}
    communities = {name: model for name, model in alike.items() if isinstance(model, Community)}
    shared = SiteFolds.of(communities, table, tables, arguments) if communities else None
    results, failed = {}, {}
    for position, level in enumerate(tables.levels):
        own = {"models": alike, "table": tables[position], "species": None, "by": None}
        if shared:
            own |= shared.arguments(alike, level, tables.rows_of(position))
        elif np.shape(folds) == (len(table),):
            require_aligned(folds, table)
            own["folds"] = np.asarray(folds)[tables.rows_of(position)]
        try:
            results[level] = cross_validate(**arguments | own)
        except ValueError as error:
            failed[level] = error
    if not results:
        raise common_error(tables.by, failed)
    if failed:
        first, cause = next(iter(failed.items()))
        warn(f"Left out {listing(failed)}. Where {tables.by} is {first!r}: {cause}")
    result = join_levels(tables.by, results)
    result.attrs["failed"] = {level: str(error) for level, error in failed.items()}
    result.attrs |= shared.attrs if shared else {}
    return result


def _report(trial: Trial, outcomes: Mapping[tuple[str, int], FoldOutcome]) -> pd.DataFrame:
    by_fold = pd.DataFrame(
        [outcome.scores for outcome in outcomes.values()],
        pd.MultiIndex.from_tuples(list(outcomes), names=["model", "fold"]),
    )
    lead = _ranking_score(trial, by_fold)
    result = _comparison(by_fold.drop(columns="threshold", errors="ignore"), lead)
    design = next(iter(trial.rows.designs.values()))
    held_out = held_out_columns(outcomes)
    curves = {}
    for name in trial.models:
        own = held_out["model"] == name
        y, predicted, calibrated, weights = (
            held_out[column][own] for column in ("observed", "predicted", "calibrated", "weight")
        )
        is_binary = design.family.is_binary
        curves[name] = score_curves(y, predicted, calibrated, weights, is_binary, trial.ci_prob)
    unseen = pd.Series([outcome.unseen_rows for outcome in outcomes.values()], by_fold.index)
    _warn_of_gaps(by_fold.iloc[:, 0], unseen)
    rows = [len(outcome.held_out["row"]) for outcome in outcomes.values()]
    by_fold = by_fold.assign(rows=rows, unseen_category_rows=unseen)
    result.attrs = {
        "data": "held-out",
        "ranked_by": lead,
        "rows": sum(rows) // len(trial.models),
        "ci_prob": trial.ci_prob,
        "response": design.response,
        "classes": list(design.classes or ()),
        "by_fold": by_fold.reset_index().to_dict("list"),
        "held_out": as_columns(held_out),
        "sampling": {name: outcome.sampling for (name, _), outcome in outcomes.items()},
        "corrected_for_effort": any(one.effort_weights is not None for one in outcomes.values()),
        "curves": curves,
    }
    return result


class _Column(list[Any]):
    """pandas copies `attrs` deeply in every operation, which for a long list takes seconds."""

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Column":
        return self


def as_columns(arrays: Mapping[str, np.ndarray]) -> dict[str, _Column]:
    """A long table, in a form that `attrs` can hold."""
    return {name: _Column(values.tolist()) for name, values in arrays.items()}


def _ranking_score(trial: Trial, by_fold: pd.DataFrame) -> str:
    """The log score, if every model has one in the same units; otherwise AUC or RMSE."""
    designs = list(trial.rows.designs.values())
    # Against background, a log score rewards a map of where people looked.
    are_records = any(is_presence_only(design, trial.rows.table) for design in designs)
    are_alike = len(kinds_of_density(*designs)) == 1
    has_scores = np.isfinite(by_fold["log_score"]).all()
    return "log_score" if has_scores and are_alike and not are_records else by_fold.columns[0]


def _comparison(by_fold: pd.DataFrame, lead: str) -> pd.DataFrame:
    """Means over folds, and how far each model's `lead` score is behind the best."""
    if "rmse" in by_fold:
        # Squares are averaged, since with one row to a fold a mean of roots is the absolute error.
        # These values have the root of that average as their mean, and give its standard error.
        squares = by_fold["rmse"] ** 2
        root = squares.groupby("model").transform("mean") ** 0.5
        by_fold = by_fold.assign(rmse=(root + squares / root.where(root > 0, 1)) / 2)
    models = by_fold.groupby("model", sort=False)
    result = models.mean()
    result = result[[lead, *result.columns.drop(lead)]]
    for name in dict.fromkeys([lead, by_fold.columns[0]]):
        result.insert(list(result).index(name) + 1, f"{name}_se", models[name].sem())
    merit = by_fold[lead].unstack("model") * (-1 if lead in LOWER_IS_BETTER else 1)
    behind = merit.rsub(merit[merit.mean().fillna(-np.inf).idxmax()], axis=0)
    result.insert(2, "behind_best", behind.mean())
    result.insert(3, "behind_best_se", behind.sem())
    return result


def _warn_of_gaps(lead: pd.Series, unseen: pd.Series) -> None:
    if rows := unseen.groupby("model").sum().max():
        warn(
            f"{rows:,} held-out rows have a category that their training folds lacked. They are "
            "scored on the average prediction over the categories that those had."
        )
    if (is_blank := lead.isna().groupby("fold").any()).any():
        warn(
            f"{is_blank.sum()} of {len(is_blank)} folds hold only one class, so the scores that "
            "compare classes are means over the other folds. Fewer folds may avoid that."
        )
