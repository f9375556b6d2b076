"""Fitting several models without each of the same folds."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesdm.formula.design import Design
from bayesdm.formula.encoding import encode_optional
from bayesdm.models.specification import Specification
from bayesdm.posterior.options import Options
from bayesdm.support.labels import listing
from bayesdm.support.parallel import run_tasks
from bayesdm.validate.folds import Folds
from bayesdm.validate.refitting import fit_fold, run_length
from bayesdm.validate.scoring import Pairs, Scorer
from bayesdm.validate.thresholds import Threshold

type Models = Specification | Sequence[Specification] | Mapping[str, Specification]


class Outcome(NamedTuple):
    """One model on one fold."""

    scores: dict[str, float]
    held_out: dict[str, np.ndarray]  # each has a first axis over observations
    unseen_rows: int
    sampling: dict[str, int]


@dataclass(frozen=True)
class Trial:
    """Called with a model's name and a fold, it fits without that fold and scores on it."""

    models: Mapping[str, Specification]
    table: pd.DataFrame
    designs: Mapping[str, Design]  # of each model on the whole table
    folds: Folds
    seeds: np.ndarray  # by fold, so that a model's scores do not depend on its rivals
    sampling: dict[str, Any]
    options: Options
    threshold: Threshold = "tss"
    ci_prob: float = 0.9

    def run(self) -> dict[tuple[str, int], Outcome]:
        """Every model on every fold that has rows to score."""
        scored_folds = np.unique(self.folds.of_row[self.is_scored(self.table)]).tolist()
        tasks, options = list(product(self.models, scored_folds)), self.options
        outcomes = run_tasks(self, tasks, options.cores, options.progressbar, "Cross-validating")
        return dict(zip(tasks, outcomes, strict=True))

    def __call__(self, task: tuple[str, int]) -> Outcome:
        name, fold = task
        design, is_held_out = self.designs[name], self.folds.of_row == fold
        training, seed = self.table[~is_held_out], int(self.seeds[fold])
        options = self.options.replace(cores=1, progressbar=False)
        try:
            fit = fit_fold(self.models[name], design, training, seed, self.sampling, options)
        except ValueError as error:
            raise ValueError(f"Fitting {name} without fold {fold}: {error}") from error
        held_out, scorer = self.table[is_held_out], Scorer.of(fit, self.threshold)
        pairs = Pairs.of(fit, held_out[self.is_scored(held_out)], whole=design)
        pairs = replace(pairs, weights=encode_optional(pairs.table, self.weights))
        scores = scorer.of_posterior(pairs, self.ci_prob)
        if scorer.threshold is not None:
            scores["threshold"] = scorer.threshold
        columns = {
            "row": pairs.table.index.to_numpy(),
            "observed": pairs.y,
            "predicted": pairs.predicted.mean,
            "calibrated": pairs.probability,
            "log_density": pairs.predicted.log_density,
            "weight": np.ones(len(pairs.y)) if pairs.weights is None else pairs.weights,
        }
        return Outcome(scores, columns, pairs.unseen_rows, run_length(fit))

    @property
    def weights(self) -> str | None:
        return shared_weights(self.designs.values())

    def is_scored(self, table: pd.DataFrame) -> np.ndarray:
        """The rows on which every model can be scored."""
        weights = encode_optional(table, self.weights)
        is_scored = np.full(len(table), True if weights is None else weights != 0)
        for design in self.designs.values():
            is_scored &= design.family.is_scored(encode_optional(table, design.size))
        return is_scored


def shared_weights(designs: Iterable[Design]) -> str | None:
    """The column that weights every model's scores, if all were fitted with it."""
    first, *others = {design.weights for design in designs}
    return None if others else first


def held_out_columns(outcomes: Mapping[tuple[str, int], Outcome]) -> dict[str, np.ndarray]:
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


def shared_rows(
    models: Mapping[str, Specification], table: pd.DataFrame
) -> tuple[pd.DataFrame, dict[str, Design]]:
    """The rows that every model can use, indexed by position, and each model's design."""
    shared = table.reset_index(drop=True) if isinstance(table, pd.DataFrame) else table
    prepared = {}
    for name, model in models.items():
        prepared[name] = model.prepare(shared)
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
    return shared, designs
