"""Growing one tree by recursive partitioning, with the stopping rules of R's rpart.

Breiman, Friedman, Olshen and Stone (1984). Classification and Regression Trees.
"""

from typing import NamedTuple

import numpy as np

from bayesdm.forest.format import LEFT, RIGHT
from bayesdm.numeric.jit import kernel
from bayesdm.samplers.greedy.nodes import clear_rules, open_leaf, split_node
from bayesdm.samplers.greedy.sorted_rows import (
    Sample,
    Scratch,
    make_scratch,
    select_rows,
    step,
)
from bayesdm.samplers.greedy.tree import NO_PARENT, NODE, RULE, SURROGATES, TIE, Tree
from bayesdm.support.parallel import stop_if_abandoned


class Limits(NamedTuple):
    minsplit: int
    minbucket: int
    maxdepth: int


# What is remembered of a node while the branch below it grows.
_VISIT = np.dtype(
    [
        ("node", np.int64),
        # Its keys run from start; those of its right child from middle to stop.
        ("start", np.int64),
        ("middle", np.int64),
        ("stop", np.int64),
        # No branch from here can have a greater complexity.
        ("ceiling", np.float64),
        # The leaves' risk and the splits that the finished branch passes up.
        ("branch_risk", np.float64),
        ("branch_splits", np.int64),
    ]
)


def grow(
    sample: Sample,
    weights: np.ndarray,
    limits: Limits,
    alpha: float,
    kept: np.ndarray | None = None,
    surrogates: bool = True,
) -> Tree:
    """The tree of the `kept` rows, in which every branch saves more than `alpha` risk per split."""
    stop_if_abandoned()
    if kept is None:
        keys, rows = sample.keys.copy(), len(weights)
    else:
        keys, rows = np.empty_like(sample.keys), int(kept.sum())
        select_rows(sample.keys, kept, keys)
    room = 2 * min(max(rows // limits.minbucket, 1), 2**limits.maxdepth)
    tree = Tree(
        np.empty(room, NODE),
        np.empty((room, max(sample.classes, 1))),
        np.empty((room, 1 + SURROGATES * surrogates), RULE),
        np.empty((room, 1 + SURROGATES * surrogates, sample.levels.max()), np.int8),
    )
    path = np.zeros((limits.maxdepth + 1, 2), _VISIT)
    path[0, LEFT]["stop"], path[0, LEFT]["ceiling"] = rows, np.inf
    weights = np.require(weights, np.float64, ["C", "W"])
    scratch = make_scratch(sample)
    size = _grow(sample._replace(keys=keys), weights, limits, float(alpha), scratch, path, tree)
    return Tree(*(array[:size].copy() for array in tree))


def root_risk(sample: Sample, weights: np.ndarray) -> float:
    """The risk of a tree without splits, which cp is a share of."""
    if sample.classes:
        return np.sort(np.bincount(sample.y.astype(int), weights))[:-1].sum()
    return (weights * (sample.y - np.average(sample.y, weights=weights)) ** 2).sum()


@kernel(_nrt=False)
def _grow(
    sample: Sample,
    weights: np.ndarray,
    limits: Limits,
    alpha: float,
    scratch: Scratch,
    path: np.ndarray,
    tree: Tree,
) -> int:
    """Grow depth first, and return the number of nodes. `path` is (depth, side)."""
    size, depth, side = 0, 0, LEFT
    parent = NO_PARENT
    while True:
        visit, node = path[depth, side], tree.nodes[size]
        keys = sample.keys[:, visit["start"] : visit["stop"]]
        open_leaf(sample, weights, keys[0], tree, size)
        node["parent"], node["complexity"] = parent, alpha
        visit["node"], visit["branch_risk"], visit["branch_splits"] = size, node["risk"], 0
        size += 1
        floor = alpha + TIE * tree.nodes[0]["risk"]
        reach = min(node["risk"], visit["ceiling"])
        may_split = node["rows"] >= limits.minsplit and depth < limits.maxdepth and reach > floor
        if may_split and split_node(sample, weights, limits.minbucket, scratch, tree, visit):
            parent, depth, side = visit["node"], depth + 1, LEFT
            child = path[depth, LEFT]
            child["start"], child["stop"] = visit["start"], visit["middle"]
            child["ceiling"] = reach - alpha
            continue
        while side == RIGHT:
            depth -= 1
            side = _side_in_progress(path[depth], parent)
            if not _keep_branch(tree, path[depth, side], path[depth + 1], alpha, floor):
                size = parent + 1
            parent = tree.nodes[parent]["parent"]
        if depth == 0:
            _cap_complexities(tree.nodes[:size])
            return size
        above = path[depth - 1, _side_in_progress(path[depth - 1], parent)]
        _plan_right(tree.nodes, above, path[depth], alpha)
        side = RIGHT


@step
def _side_in_progress(siblings: np.ndarray, node: int) -> int:
    return LEFT if siblings[LEFT]["node"] == node else RIGHT


@step
def _plan_right(nodes: np.ndarray, visit: np.void, children: np.ndarray, alpha: float) -> None:
    """Bound the right child's complexity by what the left one saved, to give up early."""
    left, right, risk = children[LEFT], children[RIGHT], nodes[visit["node"]]["risk"]
    as_branch = (risk - left["branch_risk"]) / (left["branch_splits"] + 1)
    as_leaf = risk - nodes[left["node"]]["risk"]
    right["ceiling"] = min(max(as_branch, as_leaf), visit["ceiling"]) - alpha
    right["start"], right["stop"] = visit["middle"], visit["stop"]


@step
def _sum_branch(risk: float, visit: np.void, children: np.ndarray) -> float:
    """Total the children's branches, and return the risk that they save per split."""
    left, right = children[LEFT], children[RIGHT]
    visit["branch_risk"] = left["branch_risk"] + right["branch_risk"]
    visit["branch_splits"] = left["branch_splits"] + right["branch_splits"] + 1
    return (risk - visit["branch_risk"]) / visit["branch_splits"]


@step
def _keep_branch(
    tree: Tree, visit: np.void, children: np.ndarray, alpha: float, floor: float
) -> bool:
    """Find a finished branch's complexity, and make a leaf of it unless that exceeds `floor`.

    As in rpart, only the two children are tested for collapsing first, the weaker one first.
    """
    node = tree.nodes[visit["node"]]
    left, right = tree.nodes[children[LEFT]["node"]], tree.nodes[children[RIGHT]["node"]]
    weaker = LEFT if left["complexity"] < right["complexity"] * (1 - TIE) else RIGHT
    complexity = _sum_branch(node["risk"], visit, children)
    for side in (weaker, 1 - weaker):
        child = tree.nodes[children[side]["node"]]
        if complexity <= child["complexity"] * (1 + TIE):
            break
        children[side]["branch_risk"], children[side]["branch_splits"] = child["risk"], 0
        complexity = _sum_branch(node["risk"], visit, children)
    if complexity > floor:
        node["complexity"] = complexity
        return True
    node["complexity"], visit["branch_risk"], visit["branch_splits"] = alpha, node["risk"], 0
    clear_rules(tree, visit["node"])
    return False


@step
def _cap_complexities(nodes: np.ndarray) -> None:
    """Cap each node's complexity at its parent's, so that it is pruned no later."""
    for index in range(1, len(nodes)):
        node = nodes[index]
        node["complexity"] = min(node["complexity"], nodes[node["parent"]]["complexity"])
