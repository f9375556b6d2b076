"""The compiled kernels and their state, seen in the units of the linear predictor."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesdm.families.forms import Form, GaussianForm, PoissonForm, WeightedPresences
from bayesdm.families.priors import NoisePrior
from bayesdm.samplers.backfit.cuts import Coded
from bayesdm.samplers.backfit.gibbs import NO_TREE, run_sweeps
from bayesdm.samplers.backfit.latents import NO_LATENT, PROBIT
from bayesdm.samplers.backfit.learned_prior import start_learned_prior
from bayesdm.samplers.backfit.proposals import grow_from_prior
from bayesdm.samplers.backfit.row_sets import as_bits
from bayesdm.samplers.backfit.snapshots import Snapshot, take_snapshot
from bayesdm.samplers.backfit.state import (
    MAX_LEAVES,
    MULTIPLIED,
    PLAIN,
    WEIGHTED,
    ForestPrior,
    initial_state,
    with_more_slots,
)
from bayesdm.support.parallel import stop_if_abandoned

# Rows times trees in one call to the kernel: about a tenth of a second, so Ctrl-C is answered.
_WORK_PER_CALL = 10**9


class Sweeper:
    """A forest, less its centre, that is sampled under whichever form was loaded last."""

    def __init__(self, coded: Coded, prior: ForestPrior, rng: np.random.Generator) -> None:
        self.prior, self._rows = prior, coded.rows
        self._state = with_more_slots(initial_state(coded, prior), 2 * prior.trees)
        self._scalars = scalars = self._state.scalars[0]
        self._sweeps_per_call = max(_WORK_PER_CALL // (prior.trees * (coded.rows + 2000)), 1)
        # The linear predictor is this multiple of the kernel's values. Some forms negate it.
        self._unit = 1.0
        scalars["counter"] = rng.integers(2**64, dtype=np.uint64)
        scalars["leaf_precision"] = prior.leaf_sd**-2
        scalars["concentration"] = prior.sparse and scalars["usable"] > 1
        if prior.learns_leaf_sd:
            scalars["leaf_sd_mean"] = prior.leaf_sd
            scalars["intercept_precision"] = prior.intercept_sd**-2

    @property
    def forest_sd(self) -> float:
        """The present prior sd of the sum of the trees."""
        return abs(self._unit) * math.sqrt(self.prior.trees / self._scalars["leaf_precision"])

    @property
    def sigma(self) -> float:
        return self._unit / math.sqrt(self._scalars["precision"])

    def set_noise(self, sigma: float, prior: NoisePrior | None) -> None:
        """Set the sd of a Gaussian form's rows of weight 1. With a prior, each sweep draws it."""
        scalars = self._scalars
        scalars["precision"] = (self._unit / sigma) ** 2
        scalars["noise_df"] = prior.df if prior else 0
        scalars["noise_scale"] = prior.scale / self._unit if prior else 0

    def temper(self, progress: float) -> None:
        """Temper the likelihood in warm-up. Its power rises to 1 as `progress` goes from 0 to 1.

        With large counts, trees would otherwise never leave their first splits. A Gaussian
        likelihood needs no tempering, because its sd starts large.
        """
        scalars = self._scalars
        if scalars["kernel"] == MULTIPLIED:
            information = scalars["total_weight"] / self._unit**2 / self._rows
            scalars["precision"] = max(information, 1) ** (progress - 1)

    def load(self, form: Form) -> None:
        if isinstance(form, PoissonForm):
            self._load_poisson(form)
        else:
            self._load_gaussian(form)

    def draw_exposures(self, presences: WeightedPresences, rng: np.random.Generator) -> None:
        """Draw the latents that the kernel does not, given the forest."""
        state, rows = self._state, presences.rows
        exposures = presences.draw_exposures(state.running[rows], rng)
        state.multiplier[rows] = state.baseline[rows] = exposures

    def sweep(self, sweeps: int) -> None:
        self._run(sweeps, 0, self.prior.trees - 1, is_whole=True)
        if not math.isfinite(self._state.running.max()):
            raise FloatingPointError(
                "The trees have overflowed, as the data set no bound on some rows. Check the "
                "offset and the exposures, or fix the prior's scale with k=."
            )

    def update_trees(self, first: int, last: int) -> Callable[[], None]:
        """Update these trees and those between, and nothing else. Returns a way to undo that."""
        self._run(1, NO_TREE, NO_TREE, is_whole=False)
        state, batch = self._state, slice(min(first, last), max(first, last) + 1)
        nodes = np.s_[: 2 * int(state.trees["leaves"][batch].max()), batch]
        # Most nodes are not leaves, and repeat a slot.
        slots = np.flatnonzero(np.bincount(state.nodes["slot"][nodes].ravel()))
        places: list[tuple[np.ndarray, Any]] = [
            (_as_bytes(state.nodes), nodes),
            (state.right_levels, nodes),
            *((array, ...) for array in (_as_bytes(state.trees), state.free_slots, state.running)),
            *((state.scalars[name], ...) for name in ("leaves", "free", "spare")),
        ]
        saved, rows = [array[place].copy() for array, place in places], state.pool.take(slots, 0)
        self._run(1, first, last, is_whole=False)

        def undo() -> None:
            state.pool[slots] = rows
            for (array, place), values in zip(places, saved, strict=True):
                array[place] = values

        return undo

    def update_prior(self) -> None:
        """The rest of a sweep whose trees were updated by `update_trees`."""
        self._run(1, NO_TREE, NO_TREE, is_whole=True)

    def values(self) -> np.ndarray:
        running = self._state.running[: self._rows]
        if self._scalars["kernel"] == MULTIPLIED:
            return np.multiply(np.log(running), self._unit, dtype=float)
        return np.subtract(self._state.target[: self._rows], running, dtype=float) * self._unit

    def snapshot(self) -> Snapshot:
        center = self.prior.center + self._unit * self._scalars["intercept"]
        return take_snapshot(self._state, float(center), self._unit)

    def shift_prior(self) -> tuple[float, float]:
        scalars = self._scalars
        if self.prior.learns_leaf_sd:
            sd = abs(self._unit) / math.sqrt(scalars["intercept_precision"])
            return -self._unit * scalars["intercept"], sd
        trees, leaves = self.prior.trees, scalars["leaves"]
        first_tree = int(self._state.trees["leaves"][0]) * self.prior.center
        total = self.snapshot().value.sum() - first_tree
        return -total * trees / leaves, self.forest_sd * math.sqrt(trees / leaves)

    def shift(self, amount: float) -> None:
        amount /= self._unit
        if self.prior.learns_leaf_sd:
            self._scalars["intercept"] += amount
        else:
            self._nodes_in_use()["value"] += amount / self.prior.trees
        running = self._state.running[: self._rows]
        if self._scalars["kernel"] == MULTIPLIED:
            running *= math.exp(amount)
        else:
            running -= amount

    def start_from_prior(self, rng: np.random.Generator) -> None:
        """Replace the bare roots of a new forest by a draw from the prior, for a `snapshot`."""
        start_learned_prior(self._state, rng)
        tree = 0
        while (tree := grow_from_prior(self._state, tree)) < self.prior.trees:
            self._state = with_more_slots(self._state, 2 * MAX_LEAVES + self._scalars["leaves"])
        nodes = self._nodes_in_use()
        nodes["value"] = rng.normal(0, self._scalars["leaf_precision"] ** -0.5, nodes.shape)

    def _nodes_in_use(self) -> np.ndarray:
        return self._state.nodes[: 2 * int(self._state.trees["leaves"].max())]

    def _run(self, sweeps: int, first: int, last: int, is_whole: bool) -> None:
        while sweeps > 0:
            stop_if_abandoned()
            batch = min(sweeps, self._sweeps_per_call)
            done = run_sweeps(self._state, batch, first, last, is_whole)
            sweeps -= done
            if done < batch:
                extra = self.prior.trees + self._scalars["leaves"] // 2
                self._state = with_more_slots(self._state, extra)

    def _load_gaussian(self, form: GaussianForm) -> None:
        state, rows, is_probit = self._state, self._rows, form.signs is not None
        # float32 is safe once the forest is centred and about 1 in size.
        unit = 1.0 if is_probit else self.prior.leaf_sd * math.sqrt(self.prior.trees)
        self._change_kernel(PLAIN if (form.weights == 1).all() else WEIGHTED, unit)
        self._set_weights(form.weights)
        state.multiplier[:] = state.weight
        self._scalars["latent"] = PROBIT if is_probit else NO_LATENT
        self._scalars["precision"] = unit**2
        if is_probit:
            state.baseline[:rows], state.outcome[:rows] = form.baseline, form.signs
        else:
            target = (form.target / unit).astype(np.float32)
            state.running[:rows] += target - state.target[:rows]
            state.target[:rows] = target

    def _load_poisson(self, form: PoissonForm) -> None:
        state, scalars, rows = self._state, self._scalars, self._rows
        self._change_kernel(MULTIPLIED, 1 / form.direction)
        self._set_weights(form.counts)
        state.multiplier[:rows] = state.baseline[:rows] = form.baseline
        state.outcome[:rows] = form.outcome
        scalars["latent"], scalars["alpha"], scalars["precision"] = form.latent, form.alpha, 1.0

    def _set_weights(self, weights: np.ndarray) -> None:
        state, scalars, weights = self._state, self._scalars, weights.astype(np.float32)
        if np.array_equal(weights, state.weight[: self._rows]):
            return
        state.weight[: self._rows] = weights
        state.rows_with_weight[:] = as_bits(state.weight > 0)
        largest = weights.max()
        scalars["common_weight"] = largest if ((weights == largest) | (weights == 0)).all() else 0
        scalars["total_weight"], scalars["has_new_weights"] = weights.sum(dtype=float), True

    def _change_kernel(self, kernel: int, unit: float) -> None:
        """Convert the state to another kernel and unit, without changing the forest."""
        state, scalars = self._state, self._scalars
        if unit != self._unit or (kernel == MULTIPLIED) != (scalars["kernel"] == MULTIPLIED):
            values, ratio = self.values() / unit, self._unit / unit
            state.target[:] = 0
            state.running[: self._rows] = np.exp(values) if kernel == MULTIPLIED else -values
            self._nodes_in_use()["value"] *= ratio
            scalars["intercept"] *= ratio
            scalars["leaf_sd_mean"] *= abs(ratio)
            scalars["leaf_precision"] /= ratio**2
            scalars["intercept_precision"] /= ratio**2
        scalars["kernel"], self._unit = kernel, unit


def _as_bytes(records: np.ndarray) -> np.ndarray:
    """A view that NumPy copies whole. It would copy records field by field."""
    return records[..., None].view(np.uint8)
