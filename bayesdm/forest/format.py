"""The one flat format that holds trees from every source."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

LEAF = -1
NUMERIC = -1
LEFT, RIGHT, UNDECIDED = 0, 1, -1


class Forest(NamedTuple):
    """Draws of a sum of trees. Make one with `make_forest`.

    The nodes of a tree are contiguous, with parents before children. Trees follow each other in
    the order of `root.ravel()`, with no gaps.

    A row goes left if `x <= threshold`, or as `level_side` says for a category. If the value is
    missing or its level is undecided, the first surrogate that decides is used, then `fallback`.
    If that too is undecided, the row takes the value of the inner node.
    """

    root: np.ndarray  # (draw, tree) int64: the tree's first node
    feature: np.ndarray  # (node,) int32: the predictor's position, or LEAF
    threshold: np.ndarray  # (node,) float64
    level_set: np.ndarray  # (node,) int32: a row of level_side, or NUMERIC
    left: np.ndarray  # (node,) int32: the child's index less this node's
    right: np.ndarray  # (node,) int32: likewise
    fallback: np.ndarray  # (node,) int8: LEFT, RIGHT or UNDECIDED
    value: np.ndarray  # (node, output) float64: one output, or one for each of 3+ classes
    surrogate_start: np.ndarray  # (node,) int32
    surrogate_count: np.ndarray  # (node,) int8
    level_side: np.ndarray  # (level_set, level) int8: LEFT, RIGHT or UNDECIDED
    surrogate_feature: np.ndarray  # (surrogate,) int32
    surrogate_threshold: np.ndarray  # (surrogate,) float64
    surrogate_level_set: np.ndarray  # (surrogate,) int32
    surrogate_flip: np.ndarray  # (surrogate,) int8: 1 if `x <= threshold` goes right

    @property
    def sizes(self) -> np.ndarray:
        """(draw, tree): the number of nodes in each tree."""
        return np.diff(self.root.ravel(), append=len(self.feature)).reshape(self.root.shape)

    @property
    def node_draw(self) -> np.ndarray:
        """(node,): the draw that each node belongs to."""
        return np.repeat(np.arange(len(self.root)), self.sizes.sum(axis=1))


class _Field(NamedTuple):
    dims: tuple[str, ...]
    dtype: type
    default: float = 0


FIELDS = {
    "feature": _Field(("node",), np.int32),
    "threshold": _Field(("node",), np.float64),
    "level_set": _Field(("node",), np.int32, NUMERIC),
    "left": _Field(("node",), np.int32),
    "right": _Field(("node",), np.int32),
    "fallback": _Field(("node",), np.int8, UNDECIDED),
    "value": _Field(("node", "output"), np.float64),
    "surrogate_start": _Field(("node",), np.int32),
    "surrogate_count": _Field(("node",), np.int8),
    "level_side": _Field(("set", "level"), np.int8),
    "surrogate_feature": _Field(("surrogate",), np.int32),
    "surrogate_threshold": _Field(("surrogate",), np.float64),
    "surrogate_level_set": _Field(("surrogate",), np.int32, NUMERIC),
    "surrogate_flip": _Field(("surrogate",), np.int8),
}
_NODE_FIELDS = [name for name, field in FIELDS.items() if field.dims[0] == "node"]


def midpoints(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Thresholds that separate these values, even where they are neighbouring floats."""
    middle = low / 2 + high / 2
    return np.where(middle < high, middle, low)


def make_forest(root: Any, **arrays: Any) -> Forest:
    """A forest from the fields that it needs; the others take their defaults."""
    lengths = {"node": len(arrays["feature"]), "set": 0, "level": 0}
    lengths["surrogate"] = len(arrays.get("surrogate_feature", ()))
    if np.ndim(arrays["value"]) == 1:
        arrays["value"] = np.reshape(arrays["value"], (-1, 1))
    for name, (dims, dtype, default) in FIELDS.items():
        if name not in arrays:
            arrays[name] = np.full([lengths[dim] for dim in dims], default, dtype)
        # Kernels are compiled for writable, contiguous arrays of exactly these types.
        arrays[name] = np.require(arrays[name], dtype, ["C", "W"])
    return Forest(np.require(root, np.int64, ["C", "W"]), **arrays)


def take_trees(forest: Forest, root: np.ndarray, sizes: np.ndarray) -> Forest:
    """A forest of the trees that start at `root` (draw, tree), in that order; they may repeat."""
    lengths = sizes.ravel()
    new_root = (np.cumsum(lengths, dtype=np.int64) - lengths).reshape(root.shape)
    if lengths.sum() == len(forest.feature) and np.array_equal(new_root, root):
        return forest._replace(root=new_root)
    nodes = np.arange(lengths.sum()) + np.repeat((root - new_root).ravel(), lengths)
    taken = {name: getattr(forest, name)[nodes] for name in _NODE_FIELDS}
    return forest._replace(root=new_root, **taken)


def join_forests(forests: Sequence[Forest]) -> Forest:
    """The draws of several forests with equally many trees, one after another."""
    levels = max(forest.level_side.shape[1] for forest in forests)
    nodes = sets = surrogates = 0
    shifted = []
    for forest in forests:
        sides = np.full((len(forest.level_side), levels), UNDECIDED, np.int8)
        sides[:, : forest.level_side.shape[1]] = forest.level_side
        shifted.append(
            forest._replace(
                root=forest.root + nodes,
                level_side=sides,
                level_set=_shift_sets(forest.level_set, sets),
                surrogate_level_set=_shift_sets(forest.surrogate_level_set, sets),
                surrogate_start=forest.surrogate_start + surrogates,
            )
        )
        nodes += len(forest.feature)
        sets += len(sides)
        surrogates += len(forest.surrogate_feature)
    return Forest(*map(np.concatenate, zip(*shifted, strict=True)))


def _shift_sets(level_set: np.ndarray, shift: int) -> np.ndarray:
    return np.where(level_set == NUMERIC, level_set, level_set + shift)


def check_forest(forest: Forest, predictors: int) -> None:
    """Raise unless every index stays in bounds, which the kernels take for granted."""

    def within(values: np.ndarray, low: int, high: int | np.ndarray) -> bool:
        return bool(((values >= low) & (values < high)).all())

    sizes = forest.sizes.ravel()
    splits = np.flatnonzero(forest.feature != LEAF)
    room = np.repeat(forest.root.ravel() + sizes, sizes)[splits] - splits
    children = np.concatenate([splits + forest.left[splits], splits + forest.right[splits]])
    surrogate_end = forest.surrogate_start + forest.surrogate_count.astype(np.int64)
    sound = (
        within(forest.feature, LEAF, predictors)
        and within(forest.left[splits], 1, room)
        and within(forest.right[splits], 1, room)
        and (np.bincount(np.append(children, forest.root), minlength=sizes.sum()) == 1).all()
        and within(forest.level_set, NUMERIC, len(forest.level_side))
        and within(forest.surrogate_level_set, NUMERIC, len(forest.level_side))
        and within(forest.surrogate_feature, 0, predictors)
        and within(forest.surrogate_start, 0, surrogate_end + 1)
        and within(surrogate_end, 0, len(forest.surrogate_feature) + 1)
    )
    if not sound:
        raise ValueError("The trees of this fit are damaged. Restore the file, or fit again.")
