"""Choosing predictors by backward elimination, judged on held-out folds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.formula.design import Design
from bayesdm.formula.parsing import Formula
from bayesdm.formula.preparation import Training
from bayesdm.interpret.held_out_importance import scorable_fold
from bayesdm.interpret.permutation import Shuffler, losses
from bayesdm.models.specification import FormulaSpecification, Specification
from bayesdm.posterior.blocks import row_blocks
from bayesdm.posterior.observed import Observed
from bayesdm.posterior.options import Options
from bayesdm.records.meaning import with_bookkeeping
from bayesdm.support.checks import check_count
from bayesdm.support.labels import label_coordinate, require_names
from bayesdm.support.parallel import progress, run_tasks
from bayesdm.validate.folding import given_folds, planned_folds
from bayesdm.validate.folds import METHODS, Folds
from bayesdm.validate.refitting import fit_fold


class Selection(NamedTuple):
    """The result of `select_predictors`."""

    path: xr.Dataset
    model: Specification


def select_predictors(
    model: Specification,
    table: pd.DataFrame,
    *,
    folds: int | str | Sequence[Any] | np.ndarray | pd.Series = "auto",
    keep: Sequence[str] = (),
    repeats: int | None = None,
    trees: int | None = None,
    tolerance: float = 1.5,
    random_seed: int | None = 0,
    cores: int | None = None,
    progressbar: bool = True,
    **sampling: int,
) -> Selection:
    """Drop predictors one at a time, and choose the smallest set that predicts about as well.

    Each step fits a small version of the model without each fold, scores it on that fold, and
    drops the predictor whose shuffling there raises the loss least. The fits run as Dask tasks if
    there is a client.

    Parameters
    ----------
    model, table
        A specification with all the candidates, and the rows to fit. A category is kept or dropped
        whole, and a predictor takes all its terms with it. Random intercepts, a field, an offset
        and the predictors of `bias` stay.
    folds
        A method of `make_folds`, such as "spatial" or "random"; a number of folds; or each row's
        fold, as the name of a column or an array. By default there are five, which are spatial if
        the table has coordinates.
    keep
        Predictors that may not be dropped.
    repeats
        Runs for each fold and step: by default 3 for forests and 1 for other models. A sampler's
        runs are pooled, as more chains of one fit.
    trees
        The size of the small forests: by default at most 30 for BART, and 100 for `BRT` (with a
        larger learning rate) and `RandomForest`.
    tolerance
        The chosen set is the smallest whose loss is within this many standard errors of the best.
        0 chooses the best.
    **sampling
        `draws`, `tune`, `chains` or `thin` for each fit, in place of a short run.

    Returns
    -------
    Selection
        A named tuple. `model` is the specification, at its full size, with the chosen predictors.
        `path` is a Dataset over `size`, the number of predictors: `loss`, `fold_loss`, `se` (of
        the difference from the best), `dropped` (to reach that size), `included`, `importance`
        and `chosen`. Having guided the choice, these losses flatter the chosen model.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + noise1")
    >>> table = bd.datasets.virtual_survey()
    >>> path, chosen = bd.select_predictors(model, table, folds=3, draws=30, tune=30)
    >>> path["dropped"].values.tolist()
    ['', 'noise1']
    """
    if not isinstance(model, FormulaSpecification):
        raise TypeError(
            "select_predictors takes a specification of one formula, such as BART('y ~ .'). "
            "For a model that is made of models, select for each of those."
        )
    if not tolerance >= 0:
        raise ValueError(f"tolerance must be 0 or more standard errors; got {tolerance!r}.")
    repeats = (3 if model.small_forest else 1) if repeats is None else repeats
    check_count("repeats", repeats)
    training, plan = _rows_and_folds(model, table, folds, random_seed)
    formula = replace(model.parsed_formula, products=training.design.products)
    if not formula.predictors:
        raise ValueError(f"{model.formula!r} has no predictors to choose from.")
    keep = [keep] if isinstance(keep, str) else list(keep)
    require_names(keep, formula.predictors, "predictor")
    keep += [name for term in formula.terms if term.role == "bias" for name in term.predictors]
    run, pooled = model.short_run(training.design.family), 1
    if "chains" in run:
        run, pooled = run | sampling, repeats
        run["chains"] *= pooled
    small = model.with_small_forest(trees)
    trial = _Trial(small, training.table, training.design, plan.of_row, run, shuffles=pooled)
    # Every step uses the same seeds, so that steps differ by their predictors alone.
    fits = (plan.number, repeats // pooled)
    seeds = np.random.default_rng(random_seed).integers(2**31, size=fits)
    steps = _eliminate(trial, formula, keep, seeds, Options.among(locals()))
    path = _path(steps, tolerance)
    labels = {one.name: one.long_name or one.name for one in training.design.predictors}
    path.coords["label"] = "predictor", [labels[name] for name in formula.predictors]
    chosen = steps[path["chosen"].to_numpy().argmax()].formula
    path.attrs = {"folds": plan.description, "repeats": repeats, "tolerance": tolerance}
    path.attrs["formula"] = str(chosen)
    return Selection(path, model.with_formula(chosen))


def _rows_and_folds(
    model: Specification, table: pd.DataFrame, folds: Any, random_seed: int | None
) -> tuple[Training, Folds]:
    """The rows that the full model can use, and so every step uses, and their folds."""
    is_frame = isinstance(table, pd.DataFrame)
    numbered = table.reset_index(drop=True) if is_frame else table
    if is_frame and isinstance(folds, str) and folds not in METHODS:
        require_names([folds], [*METHODS, *table.columns], "column or method of making folds")
        # The fold is no candidate, even under `.`.
        numbered = with_bookkeeping(numbered, [folds])
        folds = table[folds]
    training = model.prepare(numbered)
    if np.ndim(folds) > 0:
        return training, given_folds(folds, table, training.design, training.table.index)
    method, count = (folds, 5) if isinstance(folds, str) else ("auto", folds)
    design, rng = training.design, np.random.default_rng(random_seed)
    groups = design.group_columns
    if method == "group" and not groups:
        raise ValueError(
            "folds='group' deals out the levels of a (1|group) term, and this model has none. "
            "Pass folds=bayesdm.make_folds(table, column=...)."
        )
    column = groups[0] if method == "group" else None
    return training, planned_folds(training.table, design, method, count, column, None, rng)


class _Score(NamedTuple):
    name: str
    weight: float  # of the held-out observations
    loss: float
    increase: np.ndarray  # (predictor,) in the loss, when it is shuffled


@dataclass(frozen=True)
class _Trial:
    """Fits a model without one fold, and scores it there."""

    model: FormulaSpecification
    table: pd.DataFrame
    design: Design  # of the full model on the whole table
    fold_of_row: np.ndarray
    sampling: dict[str, int]
    shuffles: int

    def __call__(self, task: tuple[Formula, int, int]) -> _Score:
        formula, fold, seed = task
        is_held = self.fold_of_row == fold
        # Of a model that bridges gaps, some rows may have no predictor left to be fitted by.
        is_fitted = ~is_held & self.table[formula.predictors].notna().any(axis=1).to_numpy()
        try:
            model = self.model.with_formula(formula)
            fit = fit_fold(model, self.design, self.table[is_fitted], seed, self.sampling)
        except ValueError as error:
            raise ValueError(f"Fitting without fold {fold}: {error}") from error
        rng = np.random.default_rng(seed)
        _, held = scorable_fold(fit, self.table[is_held], rng)
        names = formula.predictors
        shuffler = Shuffler.of(held.fit, names, fit.rows, len(held), self.shuffles, rng)
        totals = np.zeros(1 + len(names) * self.shuffles)
        for span in row_blocks(len(held), fit.n_draws):
            block = held[span]
            shuffled = (block.with_rows(*new) for new in shuffler(block.rows, block.eta, span))
            totals += [_loss_of_mean(block), *map(_loss_of_mean, shuffled)]
        loss, *shuffled_losses = totals / (held.counts.sum() or 1)
        after = np.reshape(shuffled_losses, (-1, self.shuffles)).mean(axis=1)
        return _Score(fit.family.loss_name, held.counts.sum(), loss, after - loss)


def _loss_of_mean(found: Observed) -> float:
    return losses(found, found.mean().mean(axis=-1, dtype=float, keepdims=True)).sum()


class _Step(NamedTuple):
    formula: Formula
    loss_name: str
    fold_loss: np.ndarray  # (fold,)
    fold_weight: np.ndarray
    importance: dict[str, float]


def _eliminate(
    trial: _Trial, formula: Formula, keep: Sequence[str], seeds: np.ndarray, options: Options
) -> list[_Step]:
    steps: list[_Step] = []
    most_steps = len(formula.predictors) - max(len(set(keep)), 1) + 1
    with progress("Selecting", most_steps, options.progressbar) as advance:
        while True:
            tasks = [(formula, fold, int(seed)) for (fold, _), seed in np.ndenumerate(seeds)]
            scores = run_tasks(trial, tasks, options.cores)
            fold_loss = np.reshape([score.loss for score in scores], seeds.shape).mean(axis=1)
            weights = np.array([score.weight for score in scores])
            increase = np.average([score.increase for score in scores], axis=0, weights=weights)
            importance = dict(zip(formula.predictors, increase, strict=True))
            fold_weight = weights[:: seeds.shape[1]]
            steps.append(_Step(formula, scores[0].name, fold_loss, fold_weight, importance))
            advance()
            smaller = (
                formula.without([name]) for name in sorted(importance, key=importance.__getitem__)
            )
            allowed = [f for f in smaller if _can_fit(trial.model, f, keep)]
            if not allowed:
                return steps
            formula = allowed[0]


def _can_fit(model: FormulaSpecification, formula: Formula, keep: Sequence[str]) -> bool:
    # Trees need a predictor of their own, whatever the terms beside them read.
    remaining = formula.predictors if model.takes_transforms else formula.products
    return bool(remaining) and set(keep) <= set(formula.predictors)


def _path(steps: list[_Step], tolerance: float) -> xr.Dataset:
    names, shares = steps[0].formula.predictors, steps[0].fold_weight / steps[0].fold_weight.sum()
    fold_loss = np.array([step.fold_loss for step in steps])
    loss = fold_loss @ shares
    # Folds differ far more than models do, so compare the models within each fold.
    excess = fold_loss - fold_loss[loss.argmin()]
    scatter = np.square(shares * (excess - (excess @ shares)[:, None])).sum(axis=1)
    error = np.sqrt(scatter * len(shares) / (len(shares) - 1))
    chosen = np.flatnonzero(loss - loss.min() <= tolerance * error)[-1]
    included = np.array([[name in step.importance for name in names] for step in steps])
    gone = np.diff(included, axis=0, prepend=True)
    importance = [[step.importance.get(name, np.nan) for name in names] for step in steps]
    return xr.Dataset(
        {
            "loss": ("size", loss, {"long_name": f"Held-out {steps[0].loss_name}"}),
            "se": ("size", error),
            "dropped": ("size", label_coordinate([", ".join(np.array(names)[g]) for g in gone])),
            "chosen": ("size", np.arange(len(steps)) == chosen),
            "fold_loss": (("size", "fold"), fold_loss),
            "included": (("size", "predictor"), included),
            "importance": (("size", "predictor"), importance),
        },
        {"size": included.sum(axis=1), "predictor": label_coordinate(names)},
    )
