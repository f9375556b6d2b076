"""Fitting several models without each of the same folds."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesdm.formula.design import Design
from bayesdm.formula.encoding import encode_optional
from bayesdm.models.specification import Specification
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.options import Options
from bayesdm.support.labels import listing
from bayesdm.support.parallel import run_tasks
from bayesdm.support.warning import held_warnings
from bayesdm.validate.communities import FittedSpecies
from bayesdm.validate.effort import fit_to_score
from bayesdm.validate.folds import Folds
from bayesdm.validate.refitting import fit_fold, run_length
from bayesdm.validate.scoring import Pairs, Scorer, binary_scores
from bayesdm.validate.thresholds import Threshold

type Models = Specification | Sequence[Specification] | Mapping[str, Specification]


class SharedRows(NamedTuple):
    """The rows of a table that several models are fitted to, indexed by their positions in it."""

    table: pd.DataFrame
    designs: dict[str, Design]  # of each model on the complete rows
    # For each model, incomplete rows that a part of it can use, as a hurdle's presence part can.
    partial_rows: dict[str, pd.Index]

    @property
    def is_complete(self) -> np.ndarray:
        """Whether every model is fitted to a row, and can be scored on it."""
        return ~self.table.index.isin(np.concatenate(list(self.partial_rows.values())))

    def is_fitted(self, name: str) -> np.ndarray:
        return self.is_complete | self.table.index.isin(self.partial_rows[name])


class FoldOutcome(NamedTuple):
    """One model on one fold."""

    scores: dict[str, float]
    held_out: dict[str, np.ndarray]  # each has a first axis over observations
    unseen_rows: int
    sampling: dict[str, int]
    effort_weights: np.ndarray | None

    def weighted(self, effort_weights: np.ndarray) -> "FoldOutcome":
        """Scored again with these weights on the records, but for the log score of the records."""
        columns = self.held_out | {"weight": self.held_out["weight"] * effort_weights}
        predicted, probability = (columns[name][:, None] for name in ("predicted", "calibrated"))
        y, threshold = columns["observed"], self.scores["threshold"]
        scores = binary_scores(y, predicted, probability, columns["weight"], threshold)
        rescored = self.scores | {name: values.item() for name, values in scores.items()}
        return self._replace(scores=rescored, held_out=columns)


@dataclass(frozen=True)
class Trial:
    """Called with a model's name and a fold, it fits without that fold and scores on it."""

    models: Mapping[str, Specification]
    rows: SharedRows
    folds: Folds
    seeds: np.ndarray  # by fold, so that a model's scores do not depend on its rivals
    sampling: dict[str, Any]
    options: Options
    threshold: Threshold = "auto"
    ci_prob: float = 0.9

    def run(self) -> dict[tuple[str, int], FoldOutcome]:
        """Every model on every fold that has rows to score."""
        scored_folds = np.unique(self.folds.of_row[self.is_scored]).tolist()
        tasks, options = list(product(self.models, scored_folds)), self.options
        outcomes = run_tasks(self, tasks, options.cores, options.progressbar, "Cross-validating")
        return _at_even_effort(dict(zip(tasks, outcomes, strict=True)))

    def __call__(self, task: tuple[str, int]) -> FoldOutcome:
        name, fold = task
        table, design = self.rows.table, self.rows.designs[name]
        is_held_out, seed = self.folds.of_row == fold, int(self.seeds[fold])
        training = table[~is_held_out & self.rows.is_fitted(name)]
        options = self.options.replace(cores=1, progressbar=False)
        try:
            # The user has been told of the incomplete rows already.
            with held_warnings() if len(self.rows.partial_rows[name]) else nullcontext():
                if isinstance(model := self.models[name], FittedSpecies):
                    fit = Fit(model.without(table.index[is_held_out][0]), options)
                else:
                    fit = fit_fold(model, design, training, seed, self.sampling, options)
        except ValueError as error:
            raise ValueError(f"Fitting {name} without fold {fold}: {error}") from error
        fit = fit_to_score(fit, table)
        scorer = Scorer.of(fit, self.threshold)
        pairs = Pairs.of(fit, table[is_held_out & self.is_scored], whole=design)
        pairs = replace(pairs, weights=encode_optional(pairs.table, self.weights))
        scores = scorer.of_posterior(pairs, self.ci_prob)
        if scorer.threshold is not None:
            scores["threshold"] = scorer.threshold
        columns = {
            "row": pairs.table.index.to_numpy(),
            "observed": pairs.y,
            "predicted": pairs.predicted.mean,
            "calibrated": pairs.probability,
            "log_density": pairs.recorded.log_density,
            "weight": np.ones(len(pairs.y)) if pairs.weights is None else pairs.weights,
        }
        return FoldOutcome(
            scores, columns, pairs.unseen_rows, run_length(fit), pairs.effort_weights
        )

    @property
    def weights(self) -> str | None:
        return shared_weights(self.rows.designs.values())

    @property
    def is_scored(self) -> np.ndarray:
        """The rows on which every model can be scored."""
        table, is_scored = self.rows.table, self.rows.is_complete
        if (weights := encode_optional(table, self.weights)) is not None:
            is_scored &= weights != 0
        for design in self.rows.designs.values():
            is_scored &= design.family.is_scored(encode_optional(table, design.size))
        return is_scored


def _at_even_effort(
    outcomes: dict[tuple[str, int], FoldOutcome],
) -> dict[tuple[str, int], FoldOutcome]:
    """Biased records favour a map that shares their bias, so all models are scored without it.

    The effort is that of the model with a bias() term which predicts the held-out records best.
    """
    log_scores: dict[str, float] = defaultdict(float)
    for (name, _), one in outcomes.items():
        if one.effort_weights is not None:
            log_scores[name] += one.held_out["weight"] @ one.held_out["log_density"]
    if not log_scores:
        return outcomes
    best = max(log_scores, key=log_scores.__getitem__)
    return {
        (name, fold): one.weighted(np.asarray(outcomes[best, fold].effort_weights))
        for (name, fold), one in outcomes.items()
    }


def shared_weights(designs: Iterable[Design]) -> str | None:
    """The column that weights every model's scores, if all were fitted with it."""
    first, *others = {design.weights for design in designs}
    return None if others else first


def held_out_columns(outcomes: Mapping[tuple[str, int], FoldOutcome]) -> dict[str, np.ndarray]:
    """The predictions of all the models and folds, one after another."""
    parts = [outcome.held_out for outcome in outcomes.values()]
    rows = [len(part["row"]) for part in parts]
    models, folds = zip(*outcomes, strict=True)
    labels = {"model": np.repeat(models, rows), "fold": np.repeat(folds, rows)}
    return labels | {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def named_models(models: Models) -> dict[str, Specification]:
    listed = list(models.values()) if isinstance(models, Mapping) else models
    listed = list(listed) if isinstance(listed, Sequence) else [listed]
    if not listed or not all(isinstance(model, Specification) for model in listed):
        raise TypeError(
            "cross_validate does its own fitting, so it takes one or more specifications, such as "
            "[bayesdm.BART(formula), bayesdm.Logistic(formula)]."
        )
    if isinstance(models, Mapping):
        return {str(name): model for name, model in models.items()}
    kinds = [type(model).__name__ for model in listed]
    totals = Counter(kinds)
    return {
        f"{kind} {kinds[: i + 1].count(kind)}" if totals[kind] > 1 else kind: listed[i]
        for i, kind in enumerate(kinds)
    }


def require_same_measurements(models: Mapping[str, Specification | Fit]) -> None:
    observations = {name: getattr(m, "observation_model", None) for name, m in models.items()}
    kinds = {model and model.measurements: name for name, model in observations.items()}
    if len(kinds) > 1:
        raise ValueError(
            f"{listing(kinds.values())} model different measurements, so their scores cannot be "
            "compared. Give them the same bands, distance, truncation and group_size."
        )


def shared_rows(models: Mapping[str, Specification], table: pd.DataFrame) -> SharedRows:
    shared = given = table.reset_index(drop=True) if isinstance(table, pd.DataFrame) else table
    prepared = {}
    for name, model in models.items():
        rows = shared if shared is given else model.with_unscored_rows(shared, given)
        prepared[name] = model.prepare(rows)
        shared = prepared[name].table
    # A model must not remember rows that a later one has dropped.
    designs = {
        name: (own if len(own.table) == len(shared) else models[name].prepare(shared)).design
        for name, own in prepared.items()
    }
    kinds = {
        (d.response, d.classes, d.unit, d.family.needs_size and d.size): name
        for name, d in designs.items()
    }
    if len(kinds) > 1:
        raise ValueError(
            f"{listing(kinds.values())} differ in their response, or in whether it is a class, a "
            "number, a share of trials or a site's history, so their scores cannot be compared. "
            "Cross-validate them separately."
        )
    require_same_measurements(models)
    partial_rows = dict.fromkeys(models, pd.Index([], int))
    if len(shared) < len(given):
        with held_warnings():
            found = {name: model.prepare(given).partial_rows for name, model in models.items()}
        partial_rows = {name: pd.Index(rows, int) for name, rows in found.items()}
    if len(further := np.unique(np.concatenate(list(partial_rows.values())))):
        attrs, shared = shared.attrs, given.loc[shared.index.union(further)]
        shared.attrs = attrs
    return SharedRows(shared, designs, partial_rows)
