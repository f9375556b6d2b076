"""Proposals that change the structure of a tree, and draws of whole structures from the prior.

Grow, prune and change are from Chipman, George and McCulloch (1998). Perturb moves a rule to a
nearby cut, after Pratola (2016). A twig is a split whose children are both leaves. A tree with an
empty leaf has zero prior probability, so a move that would make one is not proposed.
"""

from typing import NamedTuple

from bayesdm.numeric.jit import i64, inner, kernel
from bayesdm.numeric.random_numbers import below, uniform
from bayesdm.numeric.reference import by_reference
from bayesdm.samplers.backfit.edits import (
    add_children,
    gather_left,
    node_count,
    release,
    remove_children,
    set_rule,
)
from bayesdm.samplers.backfit.rules import Rule, draw_rule, mark_right, perturb_rule
from bayesdm.samplers.backfit.state import MAX_LEAVES, State

STAY, GROW, PRUNE, CHANGE, PERTURB = range(5)
GROW_CHANCE = PRUNE_CHANCE = 0.25
CHANGE_CHANCE = 0.15  # The rest are perturbations, which do the most for mixing.


class Move(NamedTuple):
    kind: int
    node: int
    rule: Rule
    # The leaves whose rows the move reassigns: the node itself, or its two children.
    first_source: int
    sources: int
    taken: tuple[int, int]  # the rows of each that the new rule sends right
    odds: float  # the prior ratio times the proposal ratio


@inner
def propose(state: State, tree: int) -> Move:
    size, nodes = state.trees[tree], state.nodes
    choice = uniform(state.scalars) if size.twigs else 0.0
    stay = Move(STAY, 0, Rule(0, 0, 0, 0, 0), 0, 1, (0, 0), 0.0)
    if choice < GROW_CHANCE:
        kind, node = GROW, i64(nodes[below(state.scalars, size.leaves), tree].nth_leaf)
        if not nodes[node, tree].open or size.leaves == MAX_LEAVES:
            return stay
        source, sources = node, 1
    else:
        node = i64(nodes[below(state.scalars, size.twigs), tree].nth_twig)
        source, sources = i64(nodes[node, tree].left), 2
        kind = CHANGE if choice < GROW_CHANCE + PRUNE_CHANCE + CHANGE_CHANCE else PERTURB
    first, second = nodes[source, tree], nodes[source + sources - 1, tree]
    if GROW_CHANCE <= choice < GROW_CHANCE + PRUNE_CHANCE:
        odds = _growth_odds(state, tree, node, size.leaves - 1, size.twigs)
        odds *= _chance_of_no_split(state, first.depth, first.open, second.open)
        return Move(PRUNE, node, stay.rule, source, sources, (0, 0), 1 / odds)

    rule = perturb_rule(state, tree, node) if kind == PERTURB else draw_rule(state, tree, node)
    if min(rule.room_left, rule.room_right) < 0:
        return stay
    from_first, from_second = mark_right(state, rule, first.slot, second.slot)
    from_second = 0 if kind == GROW else from_second
    here = nodes[node, tree]
    if not 0 < from_first + from_second < here.count:
        return stay
    open_left, open_right = here.open - (rule.room_left == 0), here.open - (rule.room_right == 0)
    odds = _chance_of_no_split(state, here.depth + 1, open_left, open_right)
    if kind == GROW:
        ends_a_twig = node != 0 and nodes[node + (1 if node & 1 else -1), tree].left == 0
        odds *= _growth_odds(state, tree, node, size.leaves, size.twigs + 1 - ends_a_twig)
    else:
        odds /= _chance_of_no_split(state, first.depth, first.open, second.open)
    return Move(kind, node, rule, source, sources, (from_first, from_second), odds)


@inner
def _chance_of_no_split(state: State, depth: int, open_left: int, open_right: int) -> float:
    """The prior chance that neither of two siblings splits."""
    chance = state.split_chance[depth]
    return (1 - chance * (open_left > 0)) * (1 - chance * (open_right > 0))


@inner
def _growth_odds(state: State, tree: int, node: int, leaves_before: int, twigs_after: int) -> float:
    """The odds of growing a node, apart from its children. The rule's prior and proposal cancel."""
    chance = state.split_chance[state.nodes[node, tree].depth]
    grow_chance = GROW_CHANCE if node else 1.0
    return chance * PRUNE_CHANCE * leaves_before / ((1 - chance) * grow_chance * twigs_after)


@kernel(_nrt=False)
def grow_from_prior(arrays: State, tree: int) -> int:
    """Draw the structures from this tree on. Return the first for which the pool had no room."""
    state = by_reference(arrays)
    while tree < len(state.trees) and state.scalars[0].free > MAX_LEAVES:
        _grow_tree_from_prior(state, tree)
        tree += 1
    return tree


@inner
def _grow_tree_from_prior(state: State, tree: int) -> None:
    """Replace a bare root by an exact draw of a tree's shape, starting over at an empty leaf."""
    node = 0
    while node < node_count(state, tree):
        here = state.nodes[node, tree]
        if here.open and uniform(state.scalars) < state.split_chance[here.depth]:
            rule = draw_rule(state, tree, node)
            count_right, _ = mark_right(state, rule, here.slot, here.slot)
            if 0 < count_right < here.count and state.trees[tree].leaves < MAX_LEAVES:
                add_children(state, tree, node)
                set_rule(state, tree, node, rule, count_right)
            else:
                while state.trees[tree].twigs:
                    twig = i64(state.nodes[0, tree].nth_twig)
                    release(state, gather_left(state, tree, twig))
                    remove_children(state, tree, twig)
                state.scalars[0].deferred = 0
                node = -1
        node += 1
