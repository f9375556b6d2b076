"""What a chain learns of its prior: the leaves' sd, an intercept, and which predictors are split.

The leaves' sd is gamma distributed, up to a limit. Since it may turn out small, an intercept with a
normal prior then carries the overall level.

The predictors' shares of the splits are Dirichlet(a, ..., a), and a / (a + 1) ~ Beta(0.5, 1)
(Linero 2018), cut off below so that a predictor that has dropped out can come back.
"""

import math

import numpy as np

from bayesdm.numeric.jit import inner, subroutine
from bayesdm.numeric.random_numbers import gamma, normal, uniform
from bayesdm.samplers.backfit.edits import node_count
from bayesdm.samplers.backfit.rules import is_open
from bayesdm.samplers.backfit.state import State

# With a smaller shape, a few dozen rows can pull the sd to nearly 0, and intervals fall short.
LEAF_SD_SHAPE = 4.0
# As a multiple of the mean. Classes that nearly separate would push the sd on, and slow the chain.
LARGEST_LEAF_SD = 2.0
LEAST_CONCENTRATION = 0.1
# A share that shrank before the trees had tried its predictor would be slow to recover.
_SWEEPS_WITH_EQUAL_SHARES = 50
# Leaves and splits change so slowly that drawing these more often gains nothing.
SWEEPS_PER_SD_UPDATE, _SWEEPS_PER_SHARE_UPDATE = 2, 4


@inner
def learn_prior(state: State) -> None:
    scalars = state.scalars[0]
    if scalars.leaf_sd_mean and scalars.sweeps % SWEEPS_PER_SD_UPDATE == 0:
        _draw_leaf_sd_and_intercept(state)
    is_due = scalars.sweeps % _SWEEPS_PER_SHARE_UPDATE == 0
    if scalars.concentration and is_due and scalars.sweeps >= _SWEEPS_WITH_EQUAL_SHARES:
        _draw_shares(state)


def start_learned_prior(state: State, rng: np.random.Generator) -> None:
    """Replace what is learned by a draw from its own prior."""
    scalars = state.scalars[0]
    if scalars["leaf_sd_mean"]:
        while (multiple := rng.gamma(LEAF_SD_SHAPE) / LEAF_SD_SHAPE) > LARGEST_LEAF_SD:
            continue
        scalars["leaf_precision"] = (multiple * scalars["leaf_sd_mean"]) ** -2
        scalars["intercept"] = rng.normal(0, scalars["intercept_precision"] ** -0.5)
    if scalars["concentration"]:
        odds = rng.uniform(math.sqrt(LEAST_CONCENTRATION / (1 + LEAST_CONCENTRATION)), 1) ** 2
        scalars["concentration"] = odds / (1 - odds)
        usable = np.flatnonzero(state.split_shares)
        state.split_shares[usable] = rng.dirichlet([scalars["concentration"]] * len(usable))
        state.cumulative_shares[:] = np.cumsum(state.split_shares)


@inner
def move_leaves(
    nodes: np.ndarray, trees: np.ndarray, factor: float, amount: float
) -> tuple[float, float]:
    """Multiply every leaf and add to it. Returns the sums of the values and of their squares."""
    total = squares = 0.0
    for tree in range(len(trees)):
        for k in range(trees[tree].leaves):
            leaf = nodes[nodes[k, tree].nth_leaf, tree]
            leaf.value = leaf.value * factor + amount
            total += leaf.value
            squares += np.float64(leaf.value) ** 2
    return total, squares


@inner
def _draw_leaf_sd_and_intercept(state: State) -> None:
    scalars, trees = state.scalars[0], len(state.trees)
    # Move a constant from the trees to the intercept. The likelihood is unchanged, so the
    # constant has a normal full conditional.
    total, _ = move_leaves(state.nodes, state.trees, 1.0, 0.0)
    precision = scalars.intercept_precision + scalars.leaves * scalars.leaf_precision / trees**2
    gradient = (
        total * scalars.leaf_precision / trees - scalars.intercept * scalars.intercept_precision
    )
    amount = gradient / precision + normal(state.scalars) / math.sqrt(precision)
    scalars.intercept += amount
    _, squares = move_leaves(state.nodes, state.trees, 1.0, -amount / trees)

    # Propose the sd from its conditional under a log-uniform prior, and accept by the prior ratio.
    proposed = 2 * gamma(state.scalars, scalars.leaves / 2) / squares
    old, new = 1 / math.sqrt(scalars.leaf_precision), 1 / math.sqrt(proposed)
    if math.log(uniform(state.scalars)) < leaf_sd_log_ratio(state, old, new):
        scalars.leaf_precision = proposed


@inner
def leaf_sd_log_ratio(state: State, old: float, new: float) -> float:
    """The change in the log prior density of the logarithm of the leaves' sd."""
    mean = state.scalars[0].leaf_sd_mean
    if new > LARGEST_LEAF_SD * mean:
        return -math.inf
    return LEAF_SD_SHAPE * (math.log(new / old) - (new - old) / mean)


@subroutine
def _concentration_log_density(predictors: np.ndarray, usable: int, concentration: float) -> float:
    """The log posterior of the log concentration, with the shares integrated out."""
    density = 0.5 * math.log(concentration) - 1.5 * math.log1p(concentration)
    splits, of_none = 0, math.lgamma(concentration)
    for predictor in predictors:
        if predictor.splits:
            splits += predictor.splits
            density += math.lgamma(concentration + predictor.splits) - of_none
    total = usable * concentration
    return density + math.lgamma(total) - math.lgamma(total + splits)


@subroutine
def _draw_shares(state: State) -> None:
    """Propose from the conjugate Dirichlet, and correct for predictors with no cuts left."""
    scalars, predictors = state.scalars[0], state.predictors
    for predictor in predictors:
        predictor.splits = 0
    for tree in range(len(state.trees)):
        for node in range(node_count(state, tree)):
            predictors[state.nodes[node, tree].feature].splits += state.nodes[node, tree].left != 0

    concentration = scalars.concentration
    proposed = concentration * math.exp(normal(state.scalars))
    log_ratio = _concentration_log_density(predictors, scalars.usable, proposed)
    log_ratio -= _concentration_log_density(predictors, scalars.usable, concentration)
    if proposed >= LEAST_CONCENTRATION and math.log(uniform(state.scalars)) < log_ratio:
        concentration = proposed

    total = 0.0
    for feature, predictor in enumerate(predictors):
        if state.split_shares[feature]:
            predictor.proposed_share = gamma(state.scalars, concentration + predictor.splits)
            total += predictor.proposed_share
    if math.log(uniform(state.scalars)) < _log_correction(state, total):
        scalars.concentration, cumulative = concentration, 0.0
        for feature, predictor in enumerate(predictors):
            state.split_shares[feature] = predictor.proposed_share / total
            cumulative += state.split_shares[feature]
            state.cumulative_shares[feature] = cumulative


@inner
def _log_correction(state: State, proposed_total: float) -> float:
    """Where a predictor was used up, the shares of the others were scaled to sum to one."""
    correction = 0.0
    for tree in range(len(state.trees)):
        for node in range(node_count(state, tree)):
            split = state.nodes[node, tree]
            if split.open < state.scalars[0].usable and split.left:
                old = new = 0.0
                for feature, predictor in enumerate(state.predictors):
                    if is_open(state, tree, node, feature):
                        old += state.split_shares[feature]
                        new += predictor.proposed_share / proposed_total
                correction += math.log(old / new)
    return correction
