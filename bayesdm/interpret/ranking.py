"""Which predictors matter."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.forest.format import Forest
from bayesdm.formula.design import Design
from bayesdm.formula.terms.trees import Trees
from bayesdm.interpret.averaging import check_table, require_usable, rows_of, weights_of
from bayesdm.interpret.held_out_importance import held_out_importance
from bayesdm.interpret.labelling import stacked, with_draws
from bayesdm.interpret.permutation import Shuffler, decorrelation, loss_increases, loss_name
from bayesdm.interpret.splits import pair_shares, split_shares
from bayesdm.models.specification import FormulaSpecification, Specification
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import for_each_level
from bayesdm.posterior.observations import observed
from bayesdm.posterior.observed import Observed
from bayesdm.posterior.options import Options
from bayesdm.posterior.summary import check_probability, summarise
from bayesdm.support.checks import check_count
from bayesdm.support.labels import label_coordinate, listing, require_names
from bayesdm.support.parallel import run_tasks
from bayesdm.validate.effort import with_sampling_bias

SHARES = {
    "splits": "share of splits",
    "depth": "depth-weighted share of splits",
    "pairs": "share of pairs of splits on one path",
}


@for_each_level
def importance(
    idata: xr.DataTree,
    method: str = "permutation",
    *,
    table: pd.DataFrame | None = None,
    metric: str = "loss",
    permutations: int = 5,
    ci_prob: float = 0.9,
    keep_draws: bool = False,
    include_group: bool = True,
    include_field: bool = True,
    component: str | None = None,
    random_seed: int | None = 0,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """How much each predictor matters, computed in every draw. A category counts once.

    Parameters
    ----------
    idata
        A fit.
    method
        "permutation" shuffles one predictor at a time, and serves any model. For trees, "splits"
        is each predictor's share of the splits; "depth" weights a split by 2 ** -depth; and
        "pairs" is the share of pairs of splits, one above the other, that two predictors make.
    table
        The rows to shuffle. By default the model is refitted without each of five folds of its
        training rows, and the loss is taken on that fold, since training rows reward overfitting.
        The interval then includes the luck of the rows, as well as the posterior.
    metric
        "loss" is the rise in the family's loss, such as log loss or mean squared error.
        "correlation" is one less the correlation of the predictions before and after. It needs no
        response, and by default is taken on the training rows.
    permutations, random_seed
        How many shuffles to average within each draw, and their seed.
    ci_prob
        The probability within the equal-tailed interval.
    keep_draws
        Add the variable `draws`, over `chain`, `draw` and `predictor`.
    include_group, include_field, component, cores, progressbar
        As in `predict`.

    Returns
    -------
    xarray.Dataset
        `mean`, `sd`, `lower` and `upper` over `predictor`, in the order of the formula. "pairs"
        gives a symmetric matrix over `predictor` and `partner`, with NaN on the diagonal. The
        attribute `data` says which rows were shuffled.

    References
    ----------
    Breiman (2001), Machine Learning 45:5-32.
    Chipman, George and McCulloch (2010), Annals of Applied Statistics 4:266-298.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + noise1")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=2, draws=50, tune=50, random_seed=0)
    >>> (bd.importance(fit)["lower"] > 0).to_series().to_dict()
    {'bio1': True, 'noise1': False}
    """
    require_names([method], ["permutation", *SHARES], "method")
    require_names([metric], ["loss", "correlation"], "metric")
    check_count("permutations", permutations)
    check_probability(ci_prob)
    fit = Fit(idata, Options.among(locals()))
    if not fit.predictor_names:
        raise ValueError("This model has no predictors to rank.")
    attrs = {"method": method, "ci_prob": ci_prob}
    if method == "permutation":
        result = _by_permutation(fit, table, metric, permutations, ci_prob, keep_draws)
        return result.assign_attrs(attrs, permutations=permutations)
    if table is not None or metric != "loss":
        raise ValueError(f"table and metric belong to method='permutation', not {method!r}.")
    attrs["long_name"] = SHARES[method]
    if method == "pairs":
        return _pairs(fit, ci_prob, keep_draws).assign_attrs(attrs)
    forest, names = _forest(fit)
    draws = split_shares(forest, len(names), method == "depth")
    result = _labelled(summarise(draws, ci_prob), fit.design, names).assign_attrs(attrs)
    return with_draws(result, draws, fit.sample_coords) if keep_draws else result


def importance_by_trees(
    model: Specification,
    table: pd.DataFrame,
    trees: Sequence[int] = (10, 20, 50, 100, 200),
    *,
    ci_prob: float = 0.9,
    random_seed: int | None = 0,
    cores: int | None = None,
    progressbar: bool = True,
    **sampling: int,
) -> xr.Dataset:
    """Each predictor's share of the splits, in fits with different numbers of trees.

    A large BART forest has splits to spare for noise. In a small one predictors compete, so the
    share of a real predictor rises as the trees get fewer, and that of noise falls.

    Parameters
    ----------
    model, table
        A specification that has `trees`, and the rows to fit it to.
    trees
        The numbers of trees.
    **sampling
        `draws`, `tune`, `chains` or `thin`, as in `fit`.

    Returns
    -------
    xarray.Dataset
        `mean`, `sd`, `lower` and `upper`, over `trees` and `predictor`.

    References
    ----------
    Chipman, George and McCulloch (2010), Annals of Applied Statistics 4:266-298.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model, table = bd.BART("presence ~ bio1 + noise1"), bd.datasets.virtual_survey()
    >>> shares = bd.importance_by_trees(model, table, (5, 20), chains=2, draws=20, tune=20)
    >>> shares["mean"].sel(trees=5).idxmax().item()
    'bio1'
    """
    check_probability(ci_prob)
    if not (isinstance(model, FormulaSpecification) and model.small_forest):
        raise TypeError(
            "importance_by_trees refits a model with other numbers of trees. Pass a specification "
            "that has them, such as bayesdm.BART('presence ~ .'), and the table."
        )
    counts = np.unique(trees).tolist()
    if not counts:
        raise ValueError("Give at least one number of trees, such as trees=(10, 50, 200).")
    models = [model.replace(trees=count) for count in counts]
    training = model.prepare(table)
    work = partial(_refitted_shares, training.table, random_seed, sampling)
    # The largest first, so that no core is left alone with it at the end.
    shares = run_tasks(work, models[::-1], cores, progressbar, "Fitting")[::-1]
    summary = summarise(np.array(shares), ci_prob)
    [forest] = training.design.terms_of(Trees)
    result = _labelled(summary, training.design, forest.predictors, ["trees", "predictor"])
    return result.assign_coords(trees=counts).assign_attrs(
        long_name=SHARES["splits"], ci_prob=ci_prob
    )


def _refitted_shares(
    table: pd.DataFrame, random_seed: int | None, sampling: Mapping[str, int], model: Specification
) -> np.ndarray:
    forest, names = _forest(Fit(model.refit(table, random_seed, **sampling)))
    return split_shares(forest, len(names))


def _forest(fit: Fit) -> tuple[Forest, Sequence[str]]:
    """The trees, and the predictors that they may split."""
    if fit.is_in_community:
        raise ValueError("A species of a Community has no trees of its own. Use 'permutation'.")
    if fit.forest is None:
        remedy = f", or component= one of {listing(fit.components)}" if fit.components else ""
        raise ValueError(
            f"{fit.specification['model']} has no trees, and so no splits to count. Use "
            f"method='permutation'{remedy}."
        )
    return fit.forest, fit.design.terms_of(Trees)[0].predictors


def _by_permutation(
    fit: Fit,
    table: pd.DataFrame | None,
    metric: str,
    shuffles: int,
    ci_prob: float,
    keep_draws: bool,
) -> xr.Dataset:
    names, coords = fit.predictor_names, fit.sample_coords
    rng = np.random.default_rng(fit.random_seed)
    long_name = f"rise in {loss_name(fit)} after shuffling"
    kind, data = "given", "the rows that were given"
    if metric == "correlation":
        rows, long_name = rows_of(fit, table), "1 - correlation after shuffling"
        shuffler = Shuffler.of(fit, names, rows, len(rows), shuffles, rng)
        draws = decorrelation(fit, rows, weights_of(fit, table), shuffler)
        if table is None:
            kind, data = "training", "the training rows"
    elif not fit.family.has_likelihood:
        raise ValueError("A BART term has no likelihood, so no loss. Use metric='correlation'.")
    elif table is None:
        draws, coords, folds = held_out_importance(fit, shuffles)
        kind, data = "held-out", f"held-out rows, in {folds}"
    else:
        found = _given_observations(fit, table)
        shuffler = Shuffler.of(found.fit, names, found.rows, len(found), shuffles, rng)
        draws = loss_increases(found, shuffler)[0] / found.counts.sum()
    result = _labelled(summarise(draws, ci_prob), fit.design, names)
    result.attrs = {"long_name": long_name, "rows": kind, "data": data}
    return with_draws(result, draws, coords) if keep_draws else result


def _given_observations(fit: Fit, table: pd.DataFrame) -> Observed:
    check_table(table)
    found = observed(with_sampling_bias(fit, table), table)
    require_usable(found.fit, found.rows)
    if missing := np.count_nonzero(np.isnan(found.y)):
        raise ValueError(
            f"{fit.design.response!r} is missing in {missing:,} rows. Drop them, or use "
            "metric='correlation'."
        )
    return found[found.is_scored]


def _pairs(fit: Fit, ci_prob: float, keep_draws: bool) -> xr.Dataset:
    (forest, names), parts, kept = _forest(fit), [], []
    for position, shares in enumerate(pair_shares(forest, len(names))):
        shares[position] = np.nan
        parts.append(summarise(shares, ci_prob))
        kept += [shares] if keep_draws else []
    result = _labelled(stacked(parts), fit.design, names, ["predictor", "partner"])
    result = result.assign_coords(partner=label_coordinate(names))
    return with_draws(result, np.array(kept), fit.sample_coords) if keep_draws else result


def _labelled(
    summary: Mapping[str, np.ndarray],
    design: Design,
    names: Sequence[str],
    dims: Sequence[str] = ("predictor",),
) -> xr.Dataset:
    long_names = [design.predictors[design.position(name)].long_name or name for name in names]
    coords: dict[str, Any] = {
        "predictor": label_coordinate(names),
        "label": ("predictor", label_coordinate(long_names)),
    }
    return xr.Dataset({name: (dims, values) for name, values in summary.items()}, coords)
