"""The arrays that one backfitting chain keeps."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesdm.numeric.simd import LANES, WORD, aligned_zeros, padded
from bayesdm.samplers.backfit.cuts import Coded
from bayesdm.samplers.backfit.row_sets import as_bits, sets_of

MAX_LEAVES = 256
MAX_NODES = 2 * MAX_LEAVES - 1
LEVEL_WORDS = 4
# The first slots of the pool hold the parts of two leaves that a proposal sends right.
PART_SLOTS = 2

# The kernels. Leaves add under a Gaussian likelihood, with or without a weight for each row; or
# their exponentials multiply under a Poisson one.
PLAIN, WEIGHTED, MULTIPLIED = range(3)


@dataclass(frozen=True)
class ForestPrior:
    """A node at depth d splits with chance alpha (1 + d)^-beta; leaves are Normal(0, leaf_sd)."""

    trees: int
    alpha: float
    beta: float
    center: float
    # If it is learned, this is the mean of its prior.
    leaf_sd: float
    # Whether the chance that each predictor is split is learned.
    sparse: bool = False
    learns_leaf_sd: bool = False
    # Of the intercept that goes with a learned leaf sd. By default twice the forest's sd.
    stated_intercept_sd: float | None = None

    @property
    def intercept_sd(self) -> float:
        return self.stated_intercept_sd or 2 * self.leaf_sd * self.trees**0.5


def _record(**fields: type) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


# A tree with s splits fills nodes 0 to 2s. Siblings are neighbours, and the left one is odd.
NODE = _record(
    weight=np.float64,  # of a leaf's rows
    value=np.float32,  # of a leaf
    count=np.uint32,  # rows in the node
    slot=np.uint32,  # where in the pool a leaf's rows are
    feature=np.uint32,
    open=np.uint32,  # the number of predictors that can still be split here
    parent=np.uint16,
    left=np.uint16,  # 0 for a leaf
    # Entries of two lists that share the array: the tree's leaves, and its twigs (splits into two
    # leaves).
    nth_leaf=np.uint16,
    nth_twig=np.uint16,
    cut=np.uint8,  # codes above it go right
    missing_side=np.uint8,
    depth=np.uint8,
)
TREE = _record(leaves=np.uint16, twigs=np.uint16)
PREDICTOR = _record(
    proposed_share=np.float64,
    splits=np.uint32,
    cuts=np.uint32,
    levels=np.uint32,
    first_word=np.int64,  # in row_sets
    has_gaps=np.bool_,
)
DEFERRED = _record(word=np.int64, amount=np.float32)
WATCHED = _record(word=np.int64, total=np.float64)

SCALARS = _record(
    counter=np.uint64,  # of the random stream
    kernel=np.int64,
    latent=np.int64,
    sweeps=np.int64,
    rows=np.int64,
    words=np.int64,  # in one set of rows
    usable=np.int64,  # predictors that are not constant
    leaves=np.int64,  # in all trees
    free=np.int64,  # slots on the stack
    spare=np.int64,  # the slot that holds a proposal's rows
    deferred=np.int64,
    normals_used=np.int64,
    shift=np.float64,  # deferred to every row
    total=np.float64,  # of the residuals after deferred updates; for PLAIN only
    precision=np.float64,  # of the noise; 1 if there is none
    common_weight=np.float64,  # if every row has this weight or none; otherwise 0
    total_weight=np.float64,
    alpha=np.float64,  # of a truncated negative binomial
    noise_df=np.float64,  # 0 if the noise is not ours to draw
    noise_scale=np.float64,
    leaf_precision=np.float64,
    leaf_sd_mean=np.float64,  # of its prior; 0 if it is fixed
    intercept=np.float64,
    intercept_precision=np.float64,  # of its prior; 0 if there is no intercept
    concentration=np.float64,  # of the Dirichlet prior, for each predictor; 0 for equal shares
    has_new_weights=np.bool_,
    has_new_leaves=np.bool_,
)


class State(NamedTuple):
    """A chain, on a scale where the response is about 1. Row arrays are padded to whole tiles.

    Each leaf owns a set of rows, as bits. A tree's changes to the rows wait in `deferred` and
    `shift`, and are applied in the same pass that gathers the next tree's sums.

    A leaf has two sufficient statistics. Under a Gaussian likelihood, `weight` is the sum of its
    rows' weights, and `weighted_sum` is that of their partial residuals. Under a Poisson one, they
    are the observed count, and the count expected from the other trees.
    """

    scalars: np.ndarray  # (1,) SCALARS
    nodes: np.ndarray  # (node, tree) NODE; that order lets a sweep read memory in sequence
    trees: np.ndarray  # (tree,) TREE
    right_levels: np.ndarray  # (node, tree, LEVEL_WORDS) uint64: the levels that go right
    split_chance: np.ndarray  # (depth,) float64
    predictors: np.ndarray  # (predictor,) PREDICTOR
    split_shares: np.ndarray  # (predictor,) float64: the chance of being chosen for a split
    cumulative_shares: np.ndarray  # (predictor,) float64
    row_sets: np.ndarray  # (set * word,) uint64: those of each predictor in turn
    pool: np.ndarray  # (slot, word) uint64: sets of rows
    free_slots: np.ndarray  # (slot,) uint32
    # These seven are float32, for each padded row.
    running: np.ndarray  # the target less the forest; or if leaves multiply, exp(forest)
    multiplier: np.ndarray  # of `running` in a weighted sum: the weight, or the exposure
    weight: np.ndarray
    target: np.ndarray  # the response or latent, less centre and offset
    baseline: np.ndarray  # what a latent needs of the centre and the offset
    outcome: np.ndarray  # what a latent needs of the response
    deviation: np.ndarray  # room for the forest less its mean
    rows_with_weight: np.ndarray  # (word,) uint64
    deferred: np.ndarray  # (MAX_LEAVES + 2,) DEFERRED
    watched: np.ndarray  # (MAX_LEAVES + PART_SLOTS,) WATCHED: the sets being summed
    lane_sums: np.ndarray  # (watched * LANES,) float32
    node_sums: np.ndarray  # (node,) float64: the weighted sum of each leaf of the current tree
    levels: np.ndarray  # (2, LEVEL_WORDS) uint64: those open at a node; those proposed to go right
    normals: np.ndarray  # float32: enough for one sweep


def initial_state(coded: Coded, prior: ForestPrior) -> State:
    """Bare roots, with no free slots yet."""
    rows, trees, words = coded.rows, prior.trees, padded(coded.rows) // WORD
    usable = (coded.cut_count > 0) | (coded.level_count > 1)
    scalars = np.zeros(1, SCALARS)
    scalars[["rows", "words", "usable"]] = rows, words, usable.sum()
    scalars[["leaves", "spare", "precision"]] = trees, PART_SLOTS + trees, 1.0

    nodes = np.zeros((MAX_NODES, trees), NODE)
    nodes[0]["count"], nodes[0]["open"] = rows, usable.sum()
    nodes[0]["slot"] = PART_SLOTS + np.arange(trees)

    predictors = np.zeros(len(usable), PREDICTOR)
    predictors["cuts"], predictors["levels"] = coded.cut_count, coded.level_count
    sets = [sets_of(coded, predictor) for predictor in range(len(usable))]
    sizes = np.array([len(words) for words in sets])
    predictors["has_gaps"], predictors["first_word"] = coded.has_gaps, np.cumsum(sizes) - sizes

    shares = usable / max(int(usable.sum()), 1)
    row_arrays = ("running", "multiplier", "weight", "target", "baseline", "outcome", "deviation")
    return State(
        scalars=scalars,
        nodes=nodes,
        trees=np.full(trees, np.array((1, 0), TREE)),
        right_levels=np.zeros((MAX_NODES, trees, LEVEL_WORDS), np.uint64),
        split_chance=prior.alpha * (1.0 + np.arange(MAX_LEAVES + 1)) ** -prior.beta,
        predictors=predictors,
        split_shares=shares,
        cumulative_shares=np.cumsum(shares),
        row_sets=np.concatenate(sets, out=aligned_zeros(sizes.sum(), np.uint64)),
        pool=np.tile(as_bits(np.ones(rows, bool)), (PART_SLOTS + trees + 1, 1)),
        free_slots=np.zeros(0, np.uint32),
        **{name: aligned_zeros(padded(rows), np.float32) for name in row_arrays},
        rows_with_weight=np.zeros(words, np.uint64),
        deferred=np.zeros(MAX_LEAVES + 2, DEFERRED),
        watched=np.zeros(MAX_LEAVES + PART_SLOTS, WATCHED),
        lane_sums=aligned_zeros((MAX_LEAVES + PART_SLOTS) * LANES, np.float32),
        node_sums=np.zeros(MAX_NODES),
        levels=np.zeros((2, LEVEL_WORDS), np.uint64),
        normals=np.zeros(0, np.float32),
    )


def with_more_slots(state: State, extra: int) -> State:
    """Add slots to the pool, and make room for a normal for each."""
    free, (slots, words) = state.scalars["free"].item(), state.pool.shape
    pool = aligned_zeros((slots + extra) * words, np.uint64).reshape(-1, words)
    pool[:slots] = state.pool
    free_slots = np.zeros(slots + extra, np.uint32)
    free_slots[:extra] = np.arange(slots, slots + extra)[::-1]
    free_slots[extra : extra + free] = state.free_slots[:free]
    state.scalars["free"] = free + extra
    normals = np.zeros(slots + extra, np.float32)
    return state._replace(pool=pool, free_slots=free_slots, normals=normals)
