"""A whole sweep: the latents, the trees, and the parameters beside them."""

import numpy as np

from bayesdm.numeric.jit import inner, kernel, reduction
from bayesdm.numeric.random_numbers import gamma
from bayesdm.numeric.reference import by_reference
from bayesdm.samplers.backfit.latents import draw_latents
from bayesdm.samplers.backfit.learned_prior import learn_prior
from bayesdm.samplers.backfit.moves import update_trees
from bayesdm.samplers.backfit.passes import recompute_rows, recompute_weights
from bayesdm.samplers.backfit.state import State
from bayesdm.samplers.backfit.stretching import stretch_forest

SWEEPS_BETWEEN_RECOMPUTING = 128
NO_TREE = -1


@kernel(_nrt=False)
def run_sweeps(arrays: State, sweeps: int, first: int, last: int, is_whole: bool) -> int:
    """Run up to `sweeps`, and return how many ran before the pool or the normals could run out.

    Each updates the trees from `first` to `last`, and if it `is_whole`, the other parameters.
    All sampling goes through this one kernel, so that it is compiled only once.
    """
    state = by_reference(arrays)
    scalars, trees = state.scalars[0], len(state.trees)
    for done in range(sweeps):
        if scalars.free <= trees or scalars.leaves + trees > len(state.normals):
            return done
        if is_whole and scalars.sweeps % SWEEPS_BETWEEN_RECOMPUTING == 0:
            scalars.has_new_leaves = scalars.has_new_weights = True
        if scalars.has_new_leaves:
            recompute_rows(state)
        draw_latents(state)
        if scalars.has_new_weights:
            recompute_weights(state)
        scalars.has_new_leaves = scalars.has_new_weights = False
        if first != NO_TREE:
            update_trees(state, first, last)
        # Without trees the caller is `CorrectedSweeps`, whose likelihood here is only approximate.
        if is_whole and first != NO_TREE:
            stretch_forest(state)
        if is_whole:
            _draw_noise(state)
            learn_prior(state)
            scalars.sweeps += 1
    return sweeps


@inner
def _draw_noise(state: State) -> None:
    scalars = state.scalars[0]
    if scalars.noise_df:
        squares = _weighted_squares(state.running, state.weight)
        squares += scalars.noise_df * scalars.noise_scale**2
        shape = (scalars.noise_df + scalars.total_weight) / 2
        scalars.precision = 2 * gamma(state.scalars, shape) / squares


@reduction
def _weighted_squares(values: np.ndarray, weights: np.ndarray) -> float:
    total = 0.0
    for i in range(len(values)):
        total += weights[i] * values[i] * values[i]
    return total
