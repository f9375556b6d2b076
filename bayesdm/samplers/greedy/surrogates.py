"""Surrogates: the splits on other predictors that best mimic a node's primary rule."""

import numpy as np

from bayesdm.forest.format import LEFT, RIGHT, UNDECIDED
from bayesdm.samplers.greedy.sorted_rows import (
    Sample,
    Scratch,
    count_present,
    rank_of,
    row_of,
    step,
    threshold_after,
)
from bayesdm.samplers.greedy.tree import TIE

# On each side, of the rows that have both the primary's predictor and the surrogate's.
FEWEST_ROWS = 2


@step
def _skip_voters(keys: np.ndarray, vote: np.ndarray) -> int:
    """How many keys it takes to reach FEWEST_ROWS rows that the primary rule decides."""
    voters = position = 0
    while voters < FEWEST_ROWS and position < len(keys):
        voters += vote[row_of(keys[position])] != 0
        position += 1
    return position


@step
def _mimic_with_cut(
    keys: np.ndarray, vote: np.ndarray, left: float, right: float, agreeing: float
) -> tuple[float, int, bool]:
    """The best cut's agreement if above `agreeing`, the last key below it, and its flip."""
    first, stop = _skip_voters(keys, vote) - 1, len(keys) - _skip_voters(keys[::-1], vote)
    slack = TIE * (left + right)
    lead, found, flip = 0.0, -1, False
    # The agreement is `right + lead` if low values go left, and `left - lead` if not.
    middle, half = (left - right) / 2, (left + right) / 2
    bar = agreeing - half + slack
    for position in range(stop):
        lead += vote[row_of(keys[position])]
        margin = abs(lead - middle)
        if margin > bar and position >= first:  # noqa: SIM102, as the outer test rarely passes
            if rank_of(keys[position]) != rank_of(keys[position + 1]):
                bar, found, flip = margin + slack, position, lead < middle
    return bar + half - slack, found, flip


@step
def _mimic_with_levels(keys: np.ndarray, scratch: Scratch, left: float, right: float) -> float:
    """The agreement when each level goes to its majority's side, noted in `level_choice`."""
    sent, rows, sides = scratch.level_sums, scratch.level_rows, scratch.level_choice
    sent[:] = 0
    rows[:] = 0
    for key in keys:
        vote = scratch.vote[row_of(key)]
        sent[rank_of(key), LEFT if vote > 0 else RIGHT] += abs(vote)
        rows[rank_of(key)] += vote != 0
    slack = TIE * (left + right)
    handicap = -slack if left > right + slack else slack
    agreeing, rows_left, rows_right = 0.0, 0, 0
    for level in range(len(rows)):
        side = LEFT if sent[level, LEFT] > sent[level, RIGHT] + handicap else RIGHT
        sides[level] = side if rows[level] else UNDECIDED
        agreeing += sent[level, side]
        rows_left += rows[level] * (side == LEFT)
        rows_right += rows[level] * (side == RIGHT)
    return agreeing if min(rows_left, rows_right) >= FEWEST_ROWS else 0.0


@step
def _promote_last(rules: np.ndarray, level_side: np.ndarray) -> None:
    """Move the last surrogate ahead of those that agree less."""
    for slot in range(len(rules) - 1, 1, -1):
        a, b = rules[slot - 1], rules[slot]
        if b["merit"] <= a["merit"] + TIE:
            return
        a["feature"], b["feature"] = b["feature"], a["feature"]
        a["threshold"], b["threshold"] = b["threshold"], a["threshold"]
        a["by_level"], b["by_level"] = b["by_level"], a["by_level"]
        a["flip"], b["flip"] = b["flip"], a["flip"]
        a["merit"], b["merit"] = b["merit"], a["merit"]
        a["adjusted"], b["adjusted"] = b["adjusted"], a["adjusted"]
        upper, lower = level_side[slot - 1], level_side[slot]
        for level in range(len(upper)):
            upper[level], lower[level] = lower[level], upper[level]


@step
def try_surrogate(
    sample: Sample,
    feature: int,
    keys: np.ndarray,
    scratch: Scratch,
    sent: tuple[float, float],
    rules: np.ndarray,
    level_side: np.ndarray,
) -> None:
    """Add this predictor's surrogate to a node's rules if it is among the best.

    `sent` is the weight that the primary rule sends to each side.
    """
    left, right = sent
    total, majority, last = left + right, max(left, right), rules[-1]
    present = count_present(keys)
    for key in keys[present:]:
        vote = scratch.vote[row_of(key)]
        left, right = left - max(vote, 0.0), right + min(vote, 0.0)
    keys, bar = keys[:present], max(majority, last["merit"] * total)
    if sample.levels[feature]:
        agreeing = _mimic_with_levels(keys, scratch, left, right)
        if agreeing <= bar + TIE * total:
            return
        for level, side in enumerate(scratch.level_choice):
            level_side[-1, level] = side
        last["flip"] = False
    else:
        agreeing, position, flip = _mimic_with_cut(keys, scratch.vote, left, right, bar)
        if position < 0:
            return
        last["threshold"], last["flip"] = threshold_after(sample.x[feature], keys, position), flip
    last["feature"], last["by_level"] = feature, sample.levels[feature] > 0
    last["merit"], last["adjusted"] = agreeing / total, (agreeing - majority) / (total - majority)
    _promote_last(rules, level_side)
