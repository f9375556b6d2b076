"""Bayesian backfitting of the trees (Chipman, George and McCulloch 2010).

Each tree gets one Metropolis-Hastings move with its leaf values integrated out, then new leaf
values. The update of one tree is reversible.
"""

import math

import numpy as np

from bayesdm.numeric.jit import inner, reduction
from bayesdm.numeric.random_numbers import fill_normals, uniform
from bayesdm.samplers.backfit.edits import (
    add_children,
    gather_left,
    release,
    remove_children,
    set_rule,
)
from bayesdm.samplers.backfit.leaves import draw_poisson_leaf, gaussian_marginal, poisson_marginal
from bayesdm.samplers.backfit.passes import bring_up_to_date, defer, defer_to_all
from bayesdm.samplers.backfit.proposals import GROW, PRUNE, STAY, Move, propose
from bayesdm.samplers.backfit.state import MULTIPLIED, State
from bayesdm.samplers.backfit.sums import SufficientStats, leaf_statistics, sum_leaves

# A deferred factor of more than exp(10) would use up too much of float32's range.
_LARGEST_SHIFT = 10


@inner
def update_trees(state: State, first: int, last: int) -> None:
    """Update these trees and those between, in that order."""
    scalars = state.scalars[0]
    if scalars.kernel != MULTIPLIED:
        scalars.total = _total_of(state.running, scalars.rows)
        scalars.normals_used = 0
        fill_normals(state.scalars, state.normals, scalars.leaves + len(state.trees))
    step = 1 if first <= last else -1
    for tree in range(first, last + step, step):
        move = propose(state, tree)
        left, right = sum_leaves(state, tree, move)
        if move.kind != STAY and _is_accepted(state, tree, move, left, right):
            _apply(state, tree, move, left, right)
        _draw_leaves(state, tree)
        if tree == last or abs(scalars.shift) > _LARGEST_SHIFT:
            bring_up_to_date(state)


@reduction
def _total_of(values: np.ndarray, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += values[i]
    return total


@inner
def _marginal(state: State, sums: SufficientStats) -> tuple[float, float]:
    scalars = state.scalars[0]
    weight, weighted_sum = sums.weight * scalars.precision, sums.weighted_sum * scalars.precision
    if scalars.kernel == MULTIPLIED:
        return poisson_marginal(weight, weighted_sum, scalars.leaf_precision)
    return gaussian_marginal(weight, weighted_sum, scalars.leaf_precision)


@inner
def _pair_marginal(
    state: State, left: SufficientStats, right: SufficientStats
) -> tuple[float, float]:
    left_fit, left_penalty = _marginal(state, left)
    right_fit, right_penalty = _marginal(state, right)
    return left_fit + right_fit, left_penalty * right_penalty


@inner
def _is_accepted(
    state: State, tree: int, move: Move, left: SufficientStats, right: SufficientStats
) -> bool:
    """An unsplit node is treated as a split that sends nothing right, so one test serves all."""
    old_left, old_right = leaf_statistics(state, tree, move.first_source), SufficientStats(0.0, 0.0)
    if move.kind != GROW:
        old_right = leaf_statistics(state, tree, move.first_source + 1)
    old_fit, old_penalty = _pair_marginal(state, old_left, old_right)
    new_fit, new_penalty = _pair_marginal(state, left, right)
    threshold = uniform(state.scalars) ** 2 * new_penalty / (move.odds**2 * old_penalty)
    return math.log(threshold) < new_fit - old_fit


@inner
def _apply(
    state: State, tree: int, move: Move, left: SufficientStats, right: SufficientStats
) -> None:
    vacated = 0
    if move.kind == GROW:
        add_children(state, tree, move.node)
    else:
        vacated = gather_left(state, tree, move.node)
    if move.kind == PRUNE:
        _set_statistics(state, tree, move.node, left)
        remove_children(state, tree, move.node)
    else:
        set_rule(state, tree, move.node, move.rule, move.taken[0] + move.taken[1])
        _set_statistics(state, tree, state.nodes[move.node, tree].left, left)
        _set_statistics(state, tree, state.nodes[move.node, tree].left + 1, right)
    if move.kind != GROW:
        release(state, vacated)


@inner
def _set_statistics(state: State, tree: int, node: int, sums: SufficientStats) -> None:
    state.nodes[node, tree].weight, state.node_sums[node] = sums


@inner
def _draw_leaf(state: State, tree: int, k: int) -> float:
    """Draw the kth leaf's value, and return the old value minus the new."""
    scalars, node = state.scalars[0], state.nodes[k, tree].nth_leaf
    leaf = state.nodes[node, tree]
    weight, weighted_sum = (
        leaf.weight * scalars.precision,
        state.node_sums[node] * scalars.precision,
    )
    old = np.float64(leaf.value)
    if scalars.kernel == MULTIPLIED:
        leaf.value = draw_poisson_leaf(state.scalars, weight, weighted_sum, scalars.leaf_precision)
    else:
        variance = 1 / (scalars.leaf_precision + weight)
        noise = state.normals[np.uint32(scalars.normals_used + k)] * math.sqrt(variance)
        leaf.value = weighted_sum * variance + noise
    return old - leaf.value


@inner
def _draw_leaves(state: State, tree: int) -> None:
    # The first leaf's change is applied to all rows as a shift, and the other leaves' changes are
    # relative to it. That saves a pass over the first leaf's rows.
    common = _draw_leaf(state, tree, 0)
    defer_to_all(state, common)
    for k in range(1, state.trees[tree].leaves):
        leaf = state.nodes[state.nodes[k, tree].nth_leaf, tree]
        defer(state, leaf.slot, leaf.count, _draw_leaf(state, tree, k) - common)
    state.scalars[0].normals_used += state.trees[tree].leaves
