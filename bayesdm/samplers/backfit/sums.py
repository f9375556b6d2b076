"""The mass and total of each leaf of a tree, and of the two sides of a proposed split."""

import math
from typing import NamedTuple

from bayesdm.numeric.jit import i64, inner
from bayesdm.samplers.backfit.edits import toggle_rows
from bayesdm.samplers.backfit.passes import (
    apply_and_sum_weighted,
    mass_in,
    watch,
)
from bayesdm.samplers.backfit.proposals import Move
from bayesdm.samplers.backfit.row_loops import apply_and_sum
from bayesdm.samplers.backfit.state import MULTIPLIED, PLAIN, State

# A float32 sum less nearly all of itself has too few digits left.
_LEAST_REMAINDER = 1e-3


class Sums(NamedTuple):
    mass: float
    total: float


@inner
def plus(first: Sums, second: Sums) -> Sums:
    return Sums(first.mass + second.mass, first.total + second.total)


@inner
def leaf_sums(state: State, tree: int, node: int) -> Sums:
    return Sums(state.nodes[node, tree].mass, state.node_sums[node])


@inner
def sum_leaves(state: State, tree: int, move: Move) -> tuple[Sums, Sums]:
    """Fill `node_sums`, and return the left and right sums of the move's rule, if it has one."""
    if state.scalars[0].kernel == PLAIN:
        return _sum_plainly(state, tree, move)
    return _sum_with_multipliers(state, tree, move)


@inner
def _sum_plainly(state: State, tree: int, move: Move) -> tuple[Sums, Sums]:
    """Masses are counts, and the first leaf has whatever the others do not."""
    scalars, nodes = state.scalars[0], state.nodes
    others, count_right = i64(state.trees[tree].leaves) - 1, move.taken[0] + move.taken[1]
    for k in range(others):
        watch(state, k, nodes[nodes[k + 1, tree].nth_leaf, tree].slot)
    watch(state, others, scalars.spare)
    apply_and_sum(state, others + (count_right > 0), i64(PLAIN))
    rest = scalars.total
    for k in range(others):
        node = nodes[k + 1, tree].nth_leaf
        leaf = nodes[node, tree]
        total = state.watched[k].total + leaf.mass * scalars.shift
        state.node_sums[node] = total + leaf.mass * leaf.value
        rest -= total
    node = nodes[0, tree].nth_leaf
    state.node_sums[node] = rest + nodes[node, tree].mass * nodes[node, tree].value

    first, last = move.first_source, move.first_source + move.sources - 1
    whole = leaf_sums(state, tree, first)
    whole = whole if first == last else plus(whole, leaf_sums(state, tree, last))
    total = state.watched[others].total + count_right * scalars.shift
    total += move.taken[0] * nodes[first, tree].value + move.taken[1] * nodes[last, tree].value
    return Sums(whole.mass - count_right, whole.total - total), Sums(float(count_right), total)


@inner
def _without_leaf(state: State, row_sum: float, mass: float, value: float) -> float:
    """The total of some rows of a leaf, from their sum in the last pass."""
    scalars = state.scalars[0]
    if scalars.kernel == MULTIPLIED:
        return row_sum * math.exp(-scalars.shift - value)
    return row_sum + mass * (scalars.shift + value)


@inner
def _sum_with_multipliers(state: State, tree: int, move: Move) -> tuple[Sums, Sums]:
    """Every leaf is summed, and so is each part of a leaf that the rule sends right."""
    nodes, leaves = state.nodes, i64(state.trees[tree].leaves)
    for k in range(leaves):
        watch(state, k, nodes[nodes[k, tree].nth_leaf, tree].slot)
    watched = leaves
    for side in range(move.sources):
        source = nodes[move.first_source + side, tree]
        if 0 < move.taken[side] < source.count:
            part, rows = state.pool[side], state.pool[source.slot]
            marked = state.pool[state.scalars[0].spare]
            for word in range(len(part)):
                part[word] = rows[word] & marked[word]
            watch(state, watched, side)
            watched += 1
    apply_and_sum_weighted(state, watched)
    for k in range(leaves):
        node = nodes[k, tree].nth_leaf
        leaf = nodes[node, tree]
        state.node_sums[node] = _without_leaf(state, state.watched[k].total, leaf.mass, leaf.value)

    left = right = nothing = Sums(0.0, 0.0)
    watched = leaves
    for side in range(move.sources):
        node = move.first_source + side
        stays, goes = leaf_sums(state, tree, node), nothing
        if move.taken[side] == nodes[node, tree].count:
            stays, goes = goes, stays
        elif move.taken[side]:
            stays, goes = _divide(state, tree, node, side, state.watched[watched].total)
            watched += 1
        left, right = plus(left, stays), plus(right, goes)
    return left, right


@inner
def _divide(state: State, tree: int, node: int, slot: int, row_sum: float) -> tuple[Sums, Sums]:
    """The sums of a leaf's rows that are not in a slot, and of those that are."""
    scalars, leaf = state.scalars[0], state.nodes[node, tree]
    whole, mass = leaf_sums(state, tree, node), mass_in(state, slot)
    part = Sums(mass, _without_leaf(state, row_sum, mass, leaf.value))
    rest = Sums(whole.mass - part.mass, whole.total - part.total)
    loses_mass = not scalars.common_mass and rest.mass < _LEAST_REMAINDER * whole.mass
    loses_total = scalars.kernel == MULTIPLIED and rest.total < _LEAST_REMAINDER * whole.total
    if loses_mass or loses_total:
        toggle_rows(state, slot, leaf.slot)
        watch(state, 0, slot)
        apply_and_sum_weighted(state, i64(1))
        mass = mass_in(state, slot)
        rest = Sums(mass, _without_leaf(state, state.watched[0].total, mass, leaf.value))
    return rest, part
