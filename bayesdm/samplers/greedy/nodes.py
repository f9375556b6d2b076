"""One node of a growing tree: its statistics, its rules, and the partition of its rows."""

import numpy as np

from bayesdm.forest.format import LEAF, LEFT, NUMERIC, RIGHT, UNDECIDED
from bayesdm.forest.traversal import side_of
from bayesdm.samplers.greedy.sorted_rows import (
    EXCESS,
    WEIGHT,
    Sample,
    Scratch,
    deal,
    row_of,
    step,
)
from bayesdm.samplers.greedy.splits import try_primary
from bayesdm.samplers.greedy.surrogates import try_surrogate
from bayesdm.samplers.greedy.tree import TIE, Tree


@step
def open_leaf(
    sample: Sample, weights: np.ndarray, keys: np.ndarray, tree: Tree, index: int
) -> None:
    """Record a node's size, value and risk."""
    node, value = tree.nodes[index], tree.value[index]
    value[:] = 0
    total = risk = 0.0
    # Subtracting one of the values first keeps the risk of equal values at exactly zero.
    origin = sample.y[row_of(keys[0])]
    for key in keys:
        weight, y = weights[row_of(key)], sample.y[row_of(key)]
        total += weight
        if sample.classes:
            value[int(y)] += weight
        else:
            value[0] += weight * (y - origin)
    if sample.classes:
        heaviest = 0.0
        for label in range(sample.classes):
            risk += min(heaviest, value[label])
            heaviest = max(heaviest, value[label])
            value[label] /= total
    else:
        mean = value[0] = origin + value[0] / total
        for key in keys:
            risk += weights[row_of(key)] * (sample.y[row_of(key)] - mean) ** 2
    node["rows"], node["weight"], node["risk"] = len(keys), total, risk
    clear_rules(tree, index)


@step
def clear_rules(tree: Tree, index: int) -> None:
    tree.nodes[index]["majority"] = UNDECIDED
    tree.level_side[index] = UNDECIDED
    for slot in range(tree.rules.shape[1]):
        rule = tree.rules[index, slot]
        rule["feature"] = LEAF
        rule["threshold"] = rule["merit"] = rule["adjusted"] = 0.0
        rule["by_level"] = rule["flip"] = 0


@step
def split_node(
    sample: Sample,
    weights: np.ndarray,
    minbucket: int,
    scratch: Scratch,
    tree: Tree,
    visit: np.void,
) -> bool:
    """Find a node's rules and partition its rows, if any split improves it."""
    index, start, stop = visit["node"], visit["start"], visit["stop"]
    node, rules, level_side = tree.nodes[index], tree.rules[index], tree.level_side[index]
    primary, rows = rules[0], sample.keys[0][start:stop]
    _centre(sample, weights, rows, tree.value[index], scratch)
    primary["merit"] = TIE * node["risk"]
    for feature in range(len(sample.keys)):
        keys = sample.keys[feature][start:stop]
        try_primary(sample, feature, keys, scratch, minbucket, primary, level_side[0])
    if primary["feature"] == LEAF:
        primary["merit"] = 0
        return False
    # Only one of two classes was scanned, and the other gains as much.
    primary["merit"] *= 2 if sample.classes == 2 else 1
    primary["adjusted"] = 1
    sent = _apply_primary(sample, weights, rows, rules, level_side, scratch)
    if abs(sent[LEFT] - sent[RIGHT]) > TIE * node["weight"]:
        node["majority"] = LEFT if sent[LEFT] > sent[RIGHT] else RIGHT
    for feature in range(len(sample.keys)):
        if len(rules) > 1 and feature != primary["feature"]:
            keys = sample.keys[feature][start:stop]
            try_surrogate(sample, feature, keys, scratch, sent, rules, level_side)
    left, right = _route_undecided(
        sample.x, rows, rules, level_side, node["majority"], scratch.side
    )
    for feature in range(len(sample.keys)):
        deal(sample.keys[feature][start:stop], scratch.side, scratch.spare)
    visit["middle"], visit["stop"] = start + left, start + left + right
    return True


@step
def _centre(
    sample: Sample, weights: np.ndarray, keys: np.ndarray, value: np.ndarray, scratch: Scratch
) -> None:
    """Find each row's weighted residual from the node's value (its excess), and their sums."""
    excess, sums = scratch.excess, scratch.node_sums
    for key in keys:
        row = row_of(key)
        weight = excess[row, WEIGHT] = weights[row]
        if sample.classes > 2:
            for label in range(sample.classes):
                excess[row, EXCESS + label] = weight * ((sample.y[row] == label) - value[label])
        else:
            excess[row, EXCESS] = weight * (sample.y[row] - value[-1])
    for column in range(len(sums)):
        total = 0.0
        for key in keys:
            total += excess[row_of(key), column]
        sums[column] = total


@step
def _apply(rules: np.ndarray, level_side: np.ndarray, slot: int, x: np.ndarray, row: int) -> int:
    rule = rules[slot]
    level_set = slot if rule["by_level"] else NUMERIC
    side = side_of(x[rule["feature"], row], rule["threshold"], level_set, level_side)
    return side if side == UNDECIDED else side ^ rule["flip"]


@step
def _apply_primary(
    sample: Sample,
    weights: np.ndarray,
    keys: np.ndarray,
    rules: np.ndarray,
    level_side: np.ndarray,
    scratch: Scratch,
) -> tuple[float, float]:
    """Apply the primary rule so that the lower mean goes left. Return each side's weight."""
    left = right = left_sum = right_sum = 0.0
    origin = sample.y[row_of(keys[0])]
    for key in keys:
        row = row_of(key)
        side = scratch.side[row] = _apply(rules, level_side, np.int64(0), sample.x, row)
        to_left, to_right = weights[row] * (side == LEFT), weights[row] * (side == RIGHT)
        scratch.vote[row] = to_left - to_right
        left, left_sum = left + to_left, left_sum + to_left * (sample.y[row] - origin)
        right, right_sum = right + to_right, right_sum + to_right * (sample.y[row] - origin)
    if left_sum / left < right_sum / right - TIE * abs(right_sum / right):
        return left, right
    rules[0]["flip"] = 1
    for key in keys:
        row = row_of(key)
        scratch.vote[row] *= -1
        scratch.side[row] ^= scratch.side[row] != UNDECIDED
    return right, left


@step
def _route_undecided(
    x: np.ndarray,
    keys: np.ndarray,
    rules: np.ndarray,
    level_side: np.ndarray,
    majority: int,
    sides: np.ndarray,
) -> tuple[int, int]:
    """Send undecided rows by surrogate, or else with the majority; count the rows of each side."""
    left = right = 0
    for key in keys:
        row = row_of(key)
        side, slot = sides[row], np.int64(1)
        while side == UNDECIDED and slot < len(rules) and rules[slot]["feature"] != LEAF:
            side = _apply(rules, level_side, slot, x, row)
            slot += 1
        side = sides[row] = majority if side == UNDECIDED else side
        left += side == LEFT
        right += side == RIGHT
    return left, right
