"""The loops over rows: one way for processors with mask registers, and one for the rest.

`apply_and_sum(state, watched, kernel)` applies the queued updates except the shift, and sums the
first `watched` sets. `kernel` is a constant at each call, so each gets a loop of its own.
`sum_weights(state, slot)` sums the weights of a set.
"""

import numpy as np

from bayesdm.numeric.jit import inner
from bayesdm.numeric.lane_sets import add_in_two, multiply_in_two, sums_in
from bayesdm.numeric.simd import (
    HAS_MASKS,
    LANES,
    STRIP_WORDS,
    TILE_WORDS,
    WORD,
    add_where,
    load_strip,
    multiply_strips,
    multiply_where,
    store_strip,
    sum_where,
    take_sum,
)
from bayesdm.samplers.backfit.state import MULTIPLIED, PLAIN, State

# Sums move from float32 to float64 this often, so that their error does not grow with the rows.
_WORDS_PER_SUM = 256
# Few enough tiles to stay in the L1 cache from one set to the next.
_TILES_PER_PASS = 8


@inner
def _apply_and_sum_by_strip(state: State, watched: int, kernel: int) -> None:
    scalars = state.scalars[0]
    deferred, words = scalars.deferred, scalars.words
    for first in range(0, words, _WORDS_PER_SUM):
        for word in range(first, min(first + _WORDS_PER_SUM, words), STRIP_WORDS):
            strip = load_strip(state.running, word * WORD)
            for k in range(deferred):
                entry = state.deferred[k]
                if kernel == MULTIPLIED:
                    strip = multiply_where(strip, state.pool, entry.word + word, entry.amount)
                else:
                    strip = add_where(strip, state.pool, entry.word + word, entry.amount)
            store_strip(state.running, word * WORD, strip)
            if kernel != PLAIN:
                strip = multiply_strips(strip, load_strip(state.multiplier, word * WORD))
            for k in range(watched):
                start = state.watched[k].word + word
                sum_where(strip, state.pool, start, state.lane_sums, k * LANES)
        for k in range(watched):
            state.watched[k].total += take_sum(state.lane_sums, k * LANES)
    scalars.deferred = 0


@inner
def _sum_weights_by_strip(state: State, slot: int) -> float:
    rows, weight = state.pool[slot], 0.0
    for first in range(0, len(rows), _WORDS_PER_SUM):
        for word in range(first, min(first + _WORDS_PER_SUM, len(rows)), STRIP_WORDS):
            sum_where(load_strip(state.weight, word * WORD), rows, word, state.lane_sums, 0)
        weight += take_sum(state.lane_sums, 0)
    return weight


@inner
def _sum_by_pairs(
    state: State, factors: tuple[np.ndarray, ...], watched: int, start: int, stop: int
) -> None:
    for k in range(1, watched, 2):
        first, second = state.watched[k - 1], state.watched[k]
        sums = sums_in(factors, state.pool, (first.word, second.word), start, stop)
        first.total += sums[0]
        second.total += sums[1]
    if watched & 1:
        last = state.watched[watched - 1]
        last.total += sums_in(factors, state.pool, (last.word,), start, stop)[0]


@inner
def _apply_and_sum_by_set(state: State, watched: int, kernel: int) -> None:
    scalars = state.scalars[0]
    deferred, tiles = scalars.deferred, scalars.words // TILE_WORDS
    # Updates are applied in pairs, so an odd count is padded with one that changes nothing.
    state.deferred[deferred].word, state.deferred[deferred].amount = 0, kernel == MULTIPLIED
    for start in range(0, tiles, _TILES_PER_PASS):
        stop = min(start + _TILES_PER_PASS, tiles)
        for k in range(0, deferred, 2):
            first, second = state.deferred[k], state.deferred[k + 1]
            words, amounts = (first.word, second.word), (first.amount, second.amount)
            if kernel == MULTIPLIED:
                multiply_in_two(state.running, state.pool, words, amounts, start, stop)
            else:
                add_in_two(state.running, state.pool, words, amounts, start, stop)
        if kernel == PLAIN:
            _sum_by_pairs(state, (state.running,), watched, start, stop)
        else:
            _sum_by_pairs(state, (state.running, state.multiplier), watched, start, stop)
    scalars.deferred = 0


@inner
def _sum_weights_by_set(state: State, slot: int) -> float:
    words, weight = state.scalars[0].words, 0.0
    for start in range(0, words // TILE_WORDS, _TILES_PER_PASS):
        stop = min(start + _TILES_PER_PASS, words // TILE_WORDS)
        weight += sums_in((state.weight,), state.pool, (slot * words,), start, stop)[0]
    return weight


apply_and_sum = _apply_and_sum_by_strip if HAS_MASKS else _apply_and_sum_by_set
sum_weights = _sum_weights_by_strip if HAS_MASKS else _sum_weights_by_set
