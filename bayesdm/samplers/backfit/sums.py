"""The sufficient statistics of each leaf of a tree, and of both sides of a proposed split."""

import math
from typing import NamedTuple

from bayesdm.numeric.jit import i64, inner
from bayesdm.samplers.backfit.edits import toggle_rows
from bayesdm.samplers.backfit.passes import (
    apply_and_sum_weighted,
    watch,
    weight_in,
)
from bayesdm.samplers.backfit.proposals import Move
from bayesdm.samplers.backfit.row_loops import apply_and_sum
from bayesdm.samplers.backfit.state import MULTIPLIED, PLAIN, State

# A difference of float32 sums below this share has lost too many digits, and is summed directly.
_LEAST_REMAINDER = 1e-3


class SufficientStats(NamedTuple):
    weight: float
    weighted_sum: float


@inner
def plus(first: SufficientStats, second: SufficientStats) -> SufficientStats:
    return SufficientStats(first.weight + second.weight, first.weighted_sum + second.weighted_sum)


@inner
def leaf_statistics(state: State, tree: int, node: int) -> SufficientStats:
    return SufficientStats(state.nodes[node, tree].weight, state.node_sums[node])


@inner
def sum_leaves(state: State, tree: int, move: Move) -> tuple[SufficientStats, SufficientStats]:
    """Fill `node_sums`, and return the left and right sums of the move's rule, if it has one."""
    if state.scalars[0].kernel == PLAIN:
        return _sum_unweighted(state, tree, move)
    return _sum_with_multipliers(state, tree, move)


@inner
def _sum_unweighted(state: State, tree: int, move: Move) -> tuple[SufficientStats, SufficientStats]:
    """Weights are row counts, and the first leaf's sum is found by subtraction."""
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
        weighted_sum = state.watched[k].total + leaf.weight * scalars.shift
        state.node_sums[node] = weighted_sum + leaf.weight * leaf.value
        rest -= weighted_sum
    node = nodes[0, tree].nth_leaf
    state.node_sums[node] = rest + nodes[node, tree].weight * nodes[node, tree].value

    first, last = move.first_source, move.first_source + move.sources - 1
    whole = leaf_statistics(state, tree, first)
    whole = whole if first == last else plus(whole, leaf_statistics(state, tree, last))
    weighted_sum = state.watched[others].total + count_right * scalars.shift
    weighted_sum += (
        move.taken[0] * nodes[first, tree].value + move.taken[1] * nodes[last, tree].value
    )
    return SufficientStats(
        whole.weight - count_right, whole.weighted_sum - weighted_sum
    ), SufficientStats(float(count_right), weighted_sum)


@inner
def _without_leaf(state: State, row_sum: float, weight: float, value: float) -> float:
    """The weighted sum of some rows without their own leaf, from their sum in the last pass."""
    scalars = state.scalars[0]
    if scalars.kernel == MULTIPLIED:
        return row_sum * math.exp(-scalars.shift - value)
    return row_sum + weight * (scalars.shift + value)


@inner
def _sum_with_multipliers(
    state: State, tree: int, move: Move
) -> tuple[SufficientStats, SufficientStats]:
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
        state.node_sums[node] = _without_leaf(
            state, state.watched[k].total, leaf.weight, leaf.value
        )

    left = right = empty = SufficientStats(0.0, 0.0)
    watched = leaves
    for side in range(move.sources):
        node = move.first_source + side
        to_left, to_right = leaf_statistics(state, tree, node), empty
        if move.taken[side] == nodes[node, tree].count:
            to_left, to_right = to_right, to_left
        elif move.taken[side]:
            to_left, to_right = _divide(state, tree, node, side, state.watched[watched].total)
            watched += 1
        left, right = plus(left, to_left), plus(right, to_right)
    return left, right


@inner
def _divide(
    state: State, tree: int, node: int, slot: int, row_sum: float
) -> tuple[SufficientStats, SufficientStats]:
    """The statistics of a leaf's rows that are not in a slot, and of those that are."""
    scalars, leaf = state.scalars[0], state.nodes[node, tree]
    whole, weight = leaf_statistics(state, tree, node), weight_in(state, slot)
    part = SufficientStats(weight, _without_leaf(state, row_sum, weight, leaf.value))
    rest = SufficientStats(whole.weight - part.weight, whole.weighted_sum - part.weighted_sum)
    loses_weight = not scalars.common_weight and rest.weight < _LEAST_REMAINDER * whole.weight
    loses_sum = (
        scalars.kernel == MULTIPLIED and rest.weighted_sum < _LEAST_REMAINDER * whole.weighted_sum
    )
    if loses_weight or loses_sum:
        toggle_rows(state, slot, leaf.slot)
        watch(state, 0, slot)
        apply_and_sum_weighted(state, i64(1))
        weight = weight_in(state, slot)
        rest = SufficientStats(
            weight, _without_leaf(state, state.watched[0].total, weight, leaf.value)
        )
    return rest, part
