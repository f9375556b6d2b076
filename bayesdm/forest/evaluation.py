"""A forest made ready to be evaluated at many blocks of rows."""

import numpy as np

from bayesdm.forest.format import LEAF, UNDECIDED, Forest
from bayesdm.forest.partition import sum_by_partition
from bayesdm.forest.tiles import compile_forest, run_program

# Tiles evaluate every split for a row, and partitioning only its path. Here they cost the same.
MOST_SPLITS_PER_TILED_TREE = 40


class ForestEvaluator:
    """Gives the sum of the trees as (row, draw), or (row, class, draw) for several outputs.

    The value at a row with missing predictors is meaningful only if the forest has surrogates or
    fallbacks to route it.
    """

    def __init__(self, forest: Forest, dtype: type = np.float64, is_share: bool = False) -> None:
        self.dtype = dtype
        self.is_share = is_share
        self.draws = len(forest.root)
        # Tiles sum in float32, whose rounding would break ties between equal votes.
        self.form = compile_forest(forest) if _suits_tiles(forest) and not is_share else forest

    def __call__(self, x: np.ndarray) -> np.ndarray:
        values = self._sums(np.require(x, np.float64, ["C", "W"]))
        # Rounding can carry the sum of many trees' votes just outside [0, 1].
        return values.clip(0, 1, out=values) if self.is_share else values

    def _sums(self, x: np.ndarray) -> np.ndarray:
        if isinstance(self.form, Forest):
            values = sum_by_partition(self.form, x, self.dtype)
            return values[:, 0] if values.shape[1] == 1 else values
        values = np.empty((x.shape[1], self.draws), self.dtype)
        run_program(self.form, x, values)
        return values


def _suits_tiles(forest: Forest) -> bool:
    splits = np.count_nonzero(forest.feature != LEAF)
    return bool(
        forest.value.shape[1] == 1
        and forest.root.shape[1] > 1
        and not forest.surrogate_count.any()
        and _routes_consistently(forest)
        and (forest.level_side != UNDECIDED).all()
        and splits <= MOST_SPLITS_PER_TILED_TREE * forest.root.size
    )


def _routes_consistently(forest: Forest) -> bool:
    """Whether the splits on each predictor all send a missing value on, or none does."""
    routes = forest.fallback != UNDECIDED
    if not routes.any():
        return True
    routed, halted = (np.bincount(forest.feature[part] + 1)[1:] for part in (routes, ~routes))
    return not any(map(min, routed, halted))
