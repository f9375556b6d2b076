"""Splitting a leaf and merging a twig. Neither changes what a tree adds to any row's residual."""

import numpy as np

from bayesdm.numeric.jit import i64, inner
from bayesdm.samplers.backfit.passes import defer
from bayesdm.samplers.backfit.rules import PROPOSED, Rule
from bayesdm.samplers.backfit.state import LEVEL_WORDS, State


@inner
def node_count(state: State, tree: int) -> int:
    return 2 * i64(state.trees[tree].leaves) - 1


@inner
def set_rule(state: State, tree: int, node: int, rule: Rule, count_right: int) -> None:
    """Give a twig, whose rows are all in its left leaf, the rule marked in the spare slot."""
    scalars, split = state.scalars[0], state.nodes[node, tree]
    split.feature, split.cut, split.missing_side = rule.feature, rule.cut, rule.missing_side
    if state.predictors[rule.feature].levels:
        for w in range(LEVEL_WORDS):
            state.right_levels[node, tree, w] = state.levels[PROPOSED, w]
    left, right = state.nodes[split.left, tree], state.nodes[split.left + 1, tree]
    left.open, right.open = split.open - (rule.room_left == 0), split.open - (rule.room_right == 0)
    left.count, right.count = split.count - count_right, count_right
    right.value, right.slot = left.value, scalars.spare
    toggle_rows(state, left.slot, right.slot)
    scalars.free -= 1
    scalars.spare = state.free_slots[scalars.free]


@inner
def gather_left(state: State, tree: int, node: int) -> int:
    """Move all of a twig's rows to its left leaf. Returns the slot that the right leaf had."""
    first = state.nodes[node, tree].left
    left, right = state.nodes[first, tree], state.nodes[first + 1, tree]
    defer(state, right.slot, right.count, np.float64(right.value - left.value))
    toggle_rows(state, left.slot, right.slot)
    return i64(right.slot)


@inner
def release(state: State, slot: int) -> None:
    """Free a slot. It is not written again before the pass that applies what is deferred to it."""
    state.free_slots[state.scalars[0].free] = slot
    state.scalars[0].free += 1


@inner
def add_children(state: State, tree: int, node: int) -> None:
    """Make a leaf a twig, with all its rows in the left child."""
    parent, first = state.nodes[node, tree], node_count(state, tree)
    parent.left = first
    for index in range(first, first + 2):
        child = state.nodes[index, tree]
        child.parent, child.left, child.depth = node, 0, parent.depth + 1
        child.value, child.slot = parent.value, parent.slot
    _resize(state, tree, 1)


@inner
def remove_children(state: State, tree: int, node: int) -> None:
    """Make a twig, whose rows are all in its left child, a leaf. The last pair fills the gap."""
    parent = state.nodes[node, tree]
    gap, last = i64(parent.left), node_count(state, tree) - 2
    parent.value, parent.slot = state.nodes[gap, tree].value, state.nodes[gap, tree].slot
    parent.left = 0
    if gap != last:
        state.nodes[state.nodes[last, tree].parent, tree].left = gap
        _move(state, tree, last, gap)
        _move(state, tree, last + 1, gap + 1)
    _resize(state, tree, -1)


@inner
def _move(state: State, tree: int, source: int, destination: int) -> None:
    state.nodes[destination, tree] = state.nodes[source, tree]
    state.node_sums[destination] = state.node_sums[source]
    moved = state.nodes[destination, tree]
    if moved.left:
        state.nodes[moved.left, tree].parent = destination
        state.nodes[moved.left + 1, tree].parent = destination
        for w in range(LEVEL_WORDS if state.predictors[moved.feature].levels else 0):
            state.right_levels[destination, tree, w] = state.right_levels[source, tree, w]


@inner
def _resize(state: State, tree: int, leaves_gained: int) -> None:
    """Count the leaves gained, and list the leaves and twigs afresh."""
    state.trees[tree].leaves += leaves_gained
    state.scalars[0].leaves += leaves_gained
    nodes, leaves, twigs = state.nodes, 0, 0
    for node in range(node_count(state, tree)):
        # Write every node and advance past those that belong, which needs no branch.
        left = nodes[node, tree].left
        nodes[leaves, tree].nth_leaf = nodes[twigs, tree].nth_twig = node
        leaves += left == 0
        twigs += (left != 0) & (nodes[left, tree].left == 0) & (nodes[left + 1, tree].left == 0)
    state.trees[tree].twigs = twigs


@inner
def toggle_rows(state: State, slot: int, other_slot: int) -> None:
    """Add to a slot the rows of a disjoint set, or take from it those of a subset."""
    rows, others = state.pool[slot], state.pool[other_slot]
    for w in range(len(rows)):
        rows[w] ^= others[w]
