"""A random forest: whole trees on bootstrap samples, with a bin for each distinct value."""

from dataclasses import dataclass

import numpy as np

from bayesdm.forest.format import Forest, join_forests, midpoints
from bayesdm.formula.preparation import Training
from bayesdm.models.sampling import Sampling
from bayesdm.samplers.greedy.binned_trees import Binned, Grower, Rules, as_forest
from bayesdm.support.memory import require_free_memory
from bayesdm.support.parallel import run_threads

TREES_PER_TASK = 50
# Measured at the peak of a fit, when the trees are held in parts and joined.
BYTES_PER_NODE = 100


def bag(
    training: Training,
    trees: int,
    downsample: bool,
    rules: Rules,
    sampling: Sampling,
    rng: np.random.Generator,
) -> Forest:
    """The average of `trees` trees, each grown on its own bootstrap sample."""
    design, y = training.design, training.y
    distinct = [
        np.arange(levels) if levels else np.unique(values)
        for values, levels in zip(training.rows.x, design.unordered_levels, strict=True)
    ]
    centre, spread = (0, 1) if design.classes else (y.mean(), y.std())
    bagger = _Bagger(
        bin_of=np.array(list(map(np.searchsorted, distinct, training.rows.x)), np.uint32),
        bins=np.array(list(map(len, distinct)), np.int64),
        values=np.concatenate(distinct, dtype=float),
        levels=design.unordered_levels,
        y=(y - centre) / spread,
        strata=[np.flatnonzero(y == 0), np.flatnonzero(y)] if downsample else [np.arange(len(y))],
        rules=rules,
    )
    needed = BYTES_PER_NODE * trees * len(bagger((1, np.random.default_rng(0))).feature)
    require_free_memory(needed, f"{trees:,} trees on these rows", "Lower trees, or raise nodesize.")
    counts = np.diff([*range(0, trees, TREES_PER_TASK), trees])
    tasks = list(zip(counts, rng.spawn(len(counts)), strict=True))
    parts = run_threads(bagger, tasks, sampling.cores, sampling.progressbar, "Growing trees")
    forest = join_forests([part._replace(root=part.root.T) for part in parts])
    return forest._replace(
        root=forest.root.reshape(1, -1), value=(centre + spread * forest.value) / trees
    )


@dataclass(frozen=True, kw_only=True)
class _Bagger:
    bin_of: np.ndarray  # (predictor, row)
    bins: np.ndarray  # (predictor,)
    values: np.ndarray  # of each bin, for one predictor after another
    levels: np.ndarray  # (predictor,): 0 unless it is unordered
    y: np.ndarray
    strata: list[np.ndarray]  # each tree draws equally many rows from each
    rules: Rules

    def __call__(self, task: tuple[int, np.random.Generator]) -> Forest:
        """The sum of that many trees. Each cuts its own ranking of an unordered predictor."""
        count, rng = task
        bin_of, unordered = self.bin_of.copy(), np.flatnonzero(self.levels)
        grower = Grower(Binned(bin_of, self.bins, np.zeros(len(bin_of), bool)), self.rules, rng)
        ranks, trees = np.zeros((count, len(bin_of), self.levels.max()), np.uint32), []
        for own_ranks in ranks:
            rows, times = self._bootstrap(rng)
            y = self.y[rows]
            # For a response of 0 and 1, squared error chooses the splits that Gini impurity does.
            grower.row_sums["gradient"][rows] = times * y
            grower.row_sums["weight"][rows] = grower.row_sums["rows"][rows] = times
            for predictor in unordered:
                level, levels = self.bin_of[predictor, rows], self.levels[predictor]
                own_ranks[predictor, :levels] = _level_ranks(level, y, times, levels)
                bin_of[predictor, rows] = own_ranks[predictor, level]
            trees.append(grower.grow(rows.astype(np.uint32)).nodes.copy())
        return self._as_forest(trees, ranks)

    def _bootstrap(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The rows that are drawn, and how many times each is."""
        size = min(map(len, self.strata))
        drawn = [rows[rng.integers(len(rows), size=size)] for rows in self.strata]
        return np.unique(np.concatenate(drawn), return_counts=True)

    def _as_forest(self, trees: list[np.ndarray], ranks: np.ndarray) -> Forest:
        nodes, sizes = np.concatenate(trees), list(map(len, trees))
        feature, below, above = nodes["feature"], nodes["below"], nodes["above"]
        first_bin = (np.cumsum(self.bins) - self.bins)[feature]
        threshold = midpoints(self.values[first_bin + below], self.values[first_bin + above])
        by_level = (nodes["left"] > 0) & (self.levels[feature] > 0)
        tree = np.repeat(np.arange(len(trees)), sizes)
        goes_right = ranks[tree[by_level], feature[by_level]] > threshold[by_level, None]
        return as_forest(nodes, sizes, threshold, by_level, goes_right)


def _level_ranks(level: np.ndarray, y: np.ndarray, times: np.ndarray, levels: int) -> np.ndarray:
    """Rank levels by mean response; one that is not in the sample counts as average."""
    excess = np.bincount(level, times * (y - times @ y / times.sum()), levels)
    means = excess / np.maximum(np.bincount(level, times, levels), 1)
    return np.searchsorted(np.unique(means), means)
