"""Boosting by Newton steps, on predictors that are cut into bins of about equal weight."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from bayesdm.families.family import Family
from bayesdm.forest.format import Forest, midpoints
from bayesdm.formula.preparation import Training
from bayesdm.samplers.greedy.binned_trees import (
    Binned,
    BinnedTree,
    Grower,
    Rules,
    add_leaves,
    as_forest,
)
from bayesdm.samplers.greedy.pruning import random_folds
from bayesdm.samplers.likelihood import Likelihood
from bayesdm.support.warning import warn

FOLDS = 5
MOST_TREES = 10_000
MOST_BINS = 255
# A fold stops once this many trees in a row have not raised its mean held-out log density.
PATIENCE, _LEAST_RISE = 50, 1e-5


def boost(
    training: Training,
    weights: np.ndarray,
    trees: int | None,
    learning_rate: float,
    rules: Rules,
    rng: np.random.Generator,
) -> Forest:
    """Boosted trees, whose sum is the log-odds or the mean. Without `trees`, cross-validate."""
    design, levels = training.design, training.design.unordered_levels
    if levels.max() > MOST_BINS:
        name = design.names[levels.argmax()]
        raise ValueError(f"BRT takes {MOST_BINS} levels at most. Merge some levels of {name!r}.")
    binned, edges = _in_bins(training.rows.x, levels, weights)
    centre, spread = (0, 1) if design.classes else (training.y.mean(), training.y.std())
    y = (training.y - centre) / spread
    booster = _Booster(Grower(binned, rules, rng), design.family, y, learning_rate)
    trees = trees or _best_size(booster, weights, rng)
    grown = [tree for tree, _ in islice(booster.steps(weights), trees)]
    nodes, level_side = (np.concatenate(part) for part in zip(*grown, strict=True))
    by_level = (nodes["left"] > 0) & binned.by_level[nodes["feature"]]
    threshold = edges[nodes["feature"], nodes["below"]]
    sizes = [len(tree.nodes) for tree in grown]
    forest = as_forest(nodes, sizes, threshold, by_level, level_side[by_level])
    start = centre + spread * booster.start(weights)
    return forest._replace(value=start / trees + spread * learning_rate * forest.value)


def _in_bins(x: np.ndarray, levels: np.ndarray, weights: np.ndarray) -> tuple[Binned, np.ndarray]:
    """Also the upper edge of each bin, as (predictor, bin)."""
    bin_of, edges = np.empty(x.shape, np.uint32), np.full((len(x), MOST_BINS), np.inf)
    for predictor, values in enumerate(x):
        own = np.arange(levels[predictor] - 1) if levels[predictor] else _edges(values, weights)
        edges[predictor, : len(own)] = own
        bin_of[predictor] = np.searchsorted(own, values)
    return Binned(bin_of, np.isfinite(edges).sum(axis=1) + 1, levels > 0), edges


def _edges(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    distinct, positions = np.unique(values, return_inverse=True)
    between = midpoints(distinct[:-1], distinct[1:])
    if len(distinct) <= MOST_BINS:
        return between
    weight_below = np.bincount(positions, weights).cumsum()[:-1]
    wanted = np.arange(1, MOST_BINS) / MOST_BINS * weights.sum()
    return between[np.unique(np.searchsorted(weight_below, wanted).clip(max=len(between) - 1))]


@dataclass(frozen=True)
class _Booster:
    grower: Grower
    family: Family
    y: np.ndarray
    learning_rate: float

    def start(self, weights: np.ndarray) -> float:
        return float(self.family.link(np.average(self.y, weights=weights)))

    def steps(self, weights: np.ndarray) -> Iterator[tuple[BinnedTree, np.ndarray]]:
        """Each tree, and the linear predictor with it. Rows of weight 0 are held out."""
        likelihood = Likelihood(self.family, self.y, weights=weights, parameters=1.0)
        eta, sums = np.full(len(self.y), self.start(weights)), self.grower.row_sums
        sums["rows"] = weights > 0
        while True:
            sums["gradient"], sums["weight"] = likelihood.derivatives(eta)
            rows = np.arange(len(eta), dtype=np.uint32)
            tree = self.grower.grow(rows)
            add_leaves(tree.nodes, rows, float(self.learning_rate), eta)
            yield tree, eta

    def held_out_scores(self, weights: np.ndarray, is_held: np.ndarray) -> list[float]:
        """The mean log density after each tree, until it stops rising."""
        held = np.flatnonzero(is_held)
        shares = weights[held] / weights[held].sum()
        likelihood = Likelihood(self.family, self.y[held], weights=shares, parameters=1.0)
        scores: list[float] = []
        for _, eta in islice(self.steps(weights * ~is_held), MOST_TREES):
            scores.append(likelihood.log_density(eta[held]))
            recent = scores[-PATIENCE - 1 :]
            if len(recent) > PATIENCE and max(recent) <= recent[0] + _LEAST_RISE:
                break
        return scores


def _best_size(booster: _Booster, weights: np.ndarray, rng: np.random.Generator) -> int:
    """The number of trees with the least held-out deviance, summed over folds."""
    strata = booster.y if booster.family.is_binary else np.zeros(len(weights))
    if np.unique(strata, return_counts=True)[1].min() < FOLDS:
        raise ValueError(
            f"Choosing the number of trees takes at least {FOLDS} rows of each class. "
            "Give it yourself, as in BRT(..., trees=200)."
        )
    folds = random_folds(strata, FOLDS, rng)
    curves = [booster.held_out_scores(weights, folds == fold) for fold in range(FOLDS)]
    longest = max(map(len, curves))
    score = sum(np.pad(curve, (0, longest - len(curve)), "edge") for curve in curves)
    best = int(np.argmax(score)) + 1
    if best > MOST_TREES - PATIENCE:
        warn(f"Boosting was still improving at {MOST_TREES:,} trees. Raise learning_rate.")
    return best
