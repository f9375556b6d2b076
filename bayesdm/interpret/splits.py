"""How often the trees split on each predictor, and on each pair. Surrogates do not count."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from bayesdm.forest.format import LEAF, Forest


def ancestors(forest: Forest) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The splits that have a parent, and that parent; then likewise grandparents, and so on."""
    splits = np.flatnonzero(forest.feature != LEAF)
    parent = np.full(len(forest.feature), -1)
    parent[splits + forest.left[splits]] = parent[splits + forest.right[splits]] = splits
    above = parent[splits]
    while (has_one := above >= 0).any():
        splits, above = splits[has_one], above[has_one]
        yield splits, above
        above = parent[above]


def split_shares(forest: Forest, predictors: int, by_depth: bool = False) -> np.ndarray:
    """(predictor, draw). With `by_depth`, a split counts half as much as its parent."""
    weight = np.ones(len(forest.feature))
    if by_depth:
        for splits, _ in ancestors(forest):
            weight[splits] /= 2
    is_split, draws = forest.feature != LEAF, len(forest.root)
    cell = forest.feature[is_split].astype(np.int64) * draws + forest.node_draw[is_split]
    counts = np.bincount(cell, weight[is_split], predictors * draws).reshape(predictors, draws)
    # Any split has a root above it, so a total below 1 means a draw with no splits.
    return counts / counts.sum(axis=0).clip(1)


def pair_shares(forest: Forest, predictors: int) -> Iterator[np.ndarray]:
    """For each predictor in turn, (partner, draw).

    That is the share that falls to these two, among the pairs of splits on different predictors
    in which one split lies above the other.
    """
    draws, node_draw = len(forest.root), forest.node_draw
    counts = sparse.csr_array((predictors**2, draws))
    for splits, above in ancestors(forest):
        lower, upper = forest.feature[splits].astype(np.int64), forest.feature[above]
        for pair in (lower * predictors + upper, upper * predictors + lower):
            entries = ((lower != upper).astype(float), (pair, node_draw[splits]))
            counts += sparse.csr_array(entries, counts.shape)
    totals = (counts.sum(axis=0) / 2).clip(1)
    for start in range(0, predictors**2, predictors):
        yield counts[start : start + predictors].toarray() / totals
