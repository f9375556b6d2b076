"""Passes over the rows, which apply the trees' changes to the residuals and sum sets of rows."""

import math

import numpy as np

from bayesdm.numeric.jit import i64, inner, subroutine
from bayesdm.numeric.simd import count_bits
from bayesdm.samplers.backfit.row_loops import apply_and_sum, sum_weights
from bayesdm.samplers.backfit.state import MULTIPLIED, WEIGHTED, State


@inner
def defer(state: State, slot: int, count: int, decrease: float) -> None:
    """Queue an update for the next pass: the forest has decreased at the rows in a slot."""
    scalars = state.scalars[0]
    entry = state.deferred[np.uint32(scalars.deferred)]
    entry.word = slot * scalars.words
    entry.amount = math.exp(-decrease) if scalars.kernel == MULTIPLIED else decrease
    scalars.deferred += 1
    scalars.total += count * np.float64(entry.amount)


@inner
def defer_to_all(state: State, decrease: float) -> None:
    scalars = state.scalars[0]
    scalars.shift += decrease
    scalars.total += scalars.rows * decrease


@inner
def watch(state: State, position: int, slot: int) -> None:
    """Have the next pass sum the rows in a slot."""
    entry = state.watched[np.uint32(position)]
    entry.word, entry.total = slot * state.scalars[0].words, 0.0


@subroutine
def apply_and_sum_weighted(state: State, watched: int) -> None:
    """Apply the queued updates and sum the watched sets. With none, it also serves PLAIN."""
    if state.scalars[0].kernel == MULTIPLIED:
        apply_and_sum(state, watched, i64(MULTIPLIED))
    else:
        apply_and_sum(state, watched, i64(WEIGHTED))


@inner
def weight_in(state: State, slot: int) -> float:
    scalars, rows = state.scalars[0], state.pool[slot]
    if scalars.common_weight:
        count = 0
        for word in range(len(rows)):
            count += count_bits(rows[word] & state.rows_with_weight[word])
        return count * scalars.common_weight
    return sum_weights(state, slot)


@subroutine
def bring_up_to_date(state: State) -> None:
    """Apply every queued update, including the shift that is common to all rows."""
    apply_and_sum_weighted(state, i64(0))
    scalars, running = state.scalars[0], state.running
    is_multiplied = scalars.kernel == MULTIPLIED
    factor = np.float32(math.exp(-scalars.shift) if is_multiplied else 1.0)
    amount = np.float32(0.0 if is_multiplied else scalars.shift)
    for i in range(scalars.rows):
        running[i] = running[i] * factor + amount
    scalars.shift = 0


@subroutine
def recompute_rows(state: State) -> None:
    """Work the rows out afresh from the trees, so that rounding errors do not build up."""
    scalars = state.scalars[0]
    for i in range(scalars.rows):
        state.running[i] = 1 if scalars.kernel == MULTIPLIED else state.target[i]
    for tree in range(len(state.trees)):
        for k in range(state.trees[tree].leaves):
            leaf = state.nodes[state.nodes[k, tree].nth_leaf, tree]
            defer(state, leaf.slot, leaf.count, -np.float64(leaf.value))
        apply_and_sum_weighted(state, i64(0))
    scalars.shift = -scalars.intercept
    bring_up_to_date(state)


@subroutine
def recompute_weights(state: State) -> None:
    for tree in range(len(state.trees)):
        for k in range(state.trees[tree].leaves):
            leaf = state.nodes[state.nodes[k, tree].nth_leaf, tree]
            leaf.weight = weight_in(state, i64(leaf.slot))
