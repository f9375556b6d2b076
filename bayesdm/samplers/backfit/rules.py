"""The prior on split rules, and the rows that a rule sends right.

A rule takes a predictor from those that its ancestors have not used up, then a cut uniformly from
the range they leave, or a proper subset uniformly from the levels they leave. If the
predictor has gaps, they go to either side with equal chance.
"""

from typing import NamedTuple

import numpy as np

from bayesdm.forest.format import LEFT
from bayesdm.numeric.jit import i64, inner, subroutine
from bayesdm.numeric.random_numbers import below, random_bits, u64, uniform
from bayesdm.numeric.simd import WORD, count_bits
from bayesdm.samplers.backfit.row_sets import RADIX
from bayesdm.samplers.backfit.state import LEVEL_WORDS, State

OPEN, PROPOSED = 0, 1  # rows of State.levels
_MISSING_FLIP_CHANCE = 0.25


class Rule(NamedTuple):
    """For a category, the levels that go right are in `State.levels[PROPOSED]`."""

    feature: int
    cut: int
    missing_side: int  # LEFT or RIGHT
    # How many more rules on this predictor each child could have; negative if this one is invalid.
    room_left: int
    room_right: int


@inner
def _open_cuts(state: State, tree: int, node: int, feature: int) -> tuple[int, int]:
    low, high = 0, i64(state.predictors[feature].cuts)
    while node:
        parent = state.nodes[state.nodes[node, tree].parent, tree]
        same, cut = parent.feature == feature, i64(parent.cut)
        high = min(high, cut) if same and node & 1 else high
        low = max(low, cut + 1) if same and not node & 1 else low
        node = i64(state.nodes[node, tree].parent)
    return low, high


@inner
def _level_total(state: State, row: int) -> int:
    total = 0
    for w in range(LEVEL_WORDS):
        total += count_bits(state.levels[row, w])
    return total


@inner
def _open_levels(state: State, tree: int, node: int, feature: int) -> int:
    """Fill `levels[OPEN]` with the levels that can reach a node, and count them."""
    for w in range(LEVEL_WORDS):
        rest = i64(state.predictors[feature].levels) - w * WORD
        state.levels[OPEN, w] = ~u64(0) if rest >= WORD else (u64(1) << u64(max(rest, 0))) - u64(1)
    while node:
        parent = i64(state.nodes[node, tree].parent)
        if state.nodes[parent, tree].feature == feature:
            for w in range(LEVEL_WORDS):
                right = state.right_levels[parent, tree, w]
                state.levels[OPEN, w] &= ~right if node & 1 else right
        node = parent
    return _level_total(state, OPEN)


@subroutine
def is_open(state: State, tree: int, node: int, feature: int) -> bool:
    if state.predictors[feature].levels:
        return _open_levels(state, tree, node, feature) > 1
    low, high = _open_cuts(state, tree, node, feature)
    return low < high


@subroutine
def _draw_open_feature(state: State, tree: int, node: int) -> int:
    """One pass of weighted reservoir sampling; retries could be endless under a sparse prior."""
    chosen, total = 0, 0.0
    for feature in range(len(state.predictors)):
        if is_open(state, tree, node, feature):
            total += state.split_shares[feature]
            if uniform(state.scalars) * total <= state.split_shares[feature]:
                chosen = feature
    return chosen


@inner
def _draw_feature(state: State, tree: int, node: int) -> int:
    scalars = state.scalars[0]
    if state.nodes[node, tree].open < scalars.usable:
        return _draw_open_feature(state, tree, node)
    point = uniform(state.scalars) * state.cumulative_shares[-1]
    # A binary search without branches, which the processor would mispredict.
    first, span = 0, len(state.predictors)
    while span > 1:
        half = span // 2
        first += half * (state.cumulative_shares[np.uint32(first + half - 1)] < point)
        span -= half
    return first


@inner
def _level_rule(state: State, feature: int, missing_side: int, open_count: int) -> Rule:
    right = _level_total(state, PROPOSED)
    return Rule(feature, 0, missing_side, open_count - right - 1, right - 1)


@inner
def draw_rule(state: State, tree: int, node: int) -> Rule:
    """Draw a rule from the prior, for a node that can still be split."""
    feature = _draw_feature(state, tree, node)
    missing_side = below(state.scalars, 2) if state.predictors[feature].has_gaps else LEFT
    if not state.predictors[feature].levels:
        low, high = _open_cuts(state, tree, node, feature)
        cut = low + below(state.scalars, high - low)
        return Rule(feature, cut, missing_side, cut - low, high - cut - 1)
    open_count = _open_levels(state, tree, node, feature)
    while True:
        for w in range(LEVEL_WORDS):
            state.levels[PROPOSED, w] = state.levels[OPEN, w] & random_bits(state.scalars)
        rule = _level_rule(state, feature, missing_side, open_count)
        if min(rule.room_left, rule.room_right) >= 0:
            return rule


@inner
def perturb_rule(state: State, tree: int, node: int) -> Rule:
    """A symmetric proposal: move the cut a little, or send one level or missing values across."""
    split = state.nodes[node, tree]
    feature = i64(split.feature)
    predictor = state.predictors[feature]
    moves_gaps = predictor.has_gaps and uniform(state.scalars) < _MISSING_FLIP_CHANCE
    missing_side = i64(split.missing_side) ^ moves_gaps
    if not predictor.levels:
        low, high = _open_cuts(state, tree, node, feature)
        reach = 1 + (i64(predictor.cuts) >> (3 + below(state.scalars, 3)))
        step = below(state.scalars, 2 * reach) - reach
        cut = split.cut + (0 if moves_gaps else step + (step >= 0))
        return Rule(feature, cut, missing_side, cut - low, high - cut - 1)
    open_count = _open_levels(state, tree, node, feature)
    level = below(state.scalars, predictor.levels)
    for w in range(LEVEL_WORDS):
        flipped = u64(w == level // WORD and not moves_gaps) << u64(level % WORD)
        right = state.right_levels[node, tree, w] ^ flipped
        state.levels[PROPOSED, w] = right & state.levels[OPEN, w]
    return _level_rule(state, feature, missing_side, open_count)


@inner
def has_level(words: np.ndarray, level: int) -> bool:
    return bool((words[level // WORD] >> u64(level % WORD)) & u64(1))


@subroutine
def _mark_levels(state: State, feature: int, marked: np.ndarray) -> None:
    predictor, words = state.predictors[feature], len(marked)
    marked[:] = 0
    for level in range(predictor.levels):
        if has_level(state.levels[PROPOSED], level):
            rows = state.row_sets[predictor.first_word + (1 + level) * words :]
            for w in range(words):
                marked[w] |= rows[w]


@inner
def mark_right(state: State, rule: Rule, first_slot: int, second_slot: int) -> tuple[int, int]:
    """Put the rows of two slots that go right into the spare slot; count those from each."""
    words, predictor = state.scalars[0].words, state.predictors[rule.feature]
    marked, sets = state.pool[state.scalars[0].spare], state.row_sets[predictor.first_word :]
    if predictor.levels:
        _mark_levels(state, rule.feature, marked)
    else:
        low_above = sets[(1 + rule.cut % RADIX) * words :]
        high_reaches = sets[(1 + RADIX + rule.cut // RADIX) * words :]
        high_above = high_reaches[words:]
        for w in range(words):
            marked[w] = high_above[w] | (high_reaches[w] & low_above[w])
    if predictor.has_gaps:
        gaps = sets[:words]
        for w in range(words):
            marked[w] = marked[w] & ~gaps[w] if rule.missing_side == LEFT else marked[w] | gaps[w]
    first, second = state.pool[first_slot], state.pool[second_slot]
    from_first = from_second = 0
    for w in range(words):
        right = marked[w]
        from_first += count_bits(right & first[w])
        from_second += count_bits(right & second[w])
        marked[w] = right & (first[w] | second[w])
    return from_first, from_second
