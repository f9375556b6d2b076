"""One backfitting chain, for any likelihood."""

from typing import Any

import numpy as np

from bayesdm.families.forms import PoissonForm, WeightedPresences
from bayesdm.families.priors import NoisePrior
from bayesdm.forest.format import Forest
from bayesdm.samplers.backfit.corrected import CorrectedSweeps
from bayesdm.samplers.backfit.cuts import Coded
from bayesdm.samplers.backfit.snapshots import Snapshot, to_forest
from bayesdm.samplers.backfit.state import ForestPrior
from bayesdm.samplers.backfit.sweeper import Sweeper
from bayesdm.samplers.likelihood import Likelihood

__all__ = ["ForestPrior", "TreeChain", "forest_from_prior"]

_MOST_SWEEPS_BETWEEN_PARAMETERS = 15
_TEMPERED_SHARE_OF_WARMUP = 0.7
_SWEEPS_PER_TEMPERATURE = 10
_SWEEPS_PER_LATENTS = 5


class TreeChain:
    """Samples a sum of trees, and the likelihood's parameters if they have priors.

    The likelihood is read afresh in each run. The first `warmup` sweeps are not from the posterior.
    """

    def __init__(
        self,
        coded: Coded,
        prior: ForestPrior,
        likelihood: Likelihood,
        rng: np.random.Generator,
        warmup: int = 0,
    ) -> None:
        self._prior, self._likelihood, self._rng = prior, likelihood, rng
        self._sweeper = Sweeper(coded, prior, rng)
        self._corrected = CorrectedSweeps(self._sweeper, likelihood, rng, warmup)
        self._offset = np.zeros(coded.rows)
        self._loaded: list[Any] = []
        self._presences: WeightedPresences | None = None
        self._has_form = self._has_one_sd = False
        self._tempered_sweeps, self._sweeps = int(_TEMPERED_SHARE_OF_WARMUP * warmup), 0

    def run(self, sweeps: int, offset: np.ndarray | None = None) -> None:
        """Run sweeps, given the sum of the other terms at each row; by default the last one."""
        likelihood, noise = self._likelihood, self._likelihood.dispersion_prior
        if offset is not None:
            self._offset[:] = offset
        # The kernel draws a single Gaussian sd itself. An sd for each row becomes a weight.
        self._has_one_sd = likelihood.family.is_gaussian and not np.ndim(likelihood.parameters)
        if self._has_one_sd and isinstance(noise, NoisePrior):
            self._sweep(sweeps, noise)
            likelihood.parameters = self._sweeper.sigma
        elif not likelihood.priors:
            self._sweep(sweeps)
        else:
            for done in range(0, sweeps, _MOST_SWEEPS_BETWEEN_PARAMETERS):
                self._sweep(min(sweeps - done, _MOST_SWEEPS_BETWEEN_PARAMETERS))
                self._draw_parameters()

    def values(self) -> np.ndarray:
        """The sum of the trees at each row, with its centre and without the offset."""
        return self._sweeper.values() + self._prior.center

    def snapshot(self) -> Snapshot:
        return self._sweeper.snapshot()

    def parameters(self) -> dict[str, np.ndarray]:
        """What is learned of the trees' prior, by its name in the posterior."""
        return (
            {"forest_sd": np.array(self._sweeper.forest_sd)} if self._prior.learns_leaf_sd else {}
        )

    def shift_prior(self) -> tuple[float, float]:
        """The mean and sd of the normal prior on the amount of the next `shift`."""
        return self._sweeper.shift_prior()

    def shift(self, amount: float) -> None:
        """Add a constant to the sum of the trees."""
        self._sweeper.shift(amount)

    def _draw_parameters(self) -> None:
        likelihood = self._likelihood
        shift_prior = self.shift_prior() if likelihood.family.has_level else None
        eta = self.values() + self._offset
        if shift := likelihood.draw_parameters(eta, self._rng, shift_prior):
            self.shift(shift)

    def _sweep(self, sweeps: int, noise: NoisePrior | None = None) -> None:
        """Latents are drawn afresh first, so other updates may ignore them."""
        while sweeps and self._load_latents():
            batch = min(sweeps, _SWEEPS_PER_LATENTS)
            self._sweep_kernel(batch)
            sweeps -= batch
        if not sweeps:
            return
        self._load()
        if not self._has_form:
            self._corrected.run(sweeps, self._prior.center + self._offset)
            return
        if self._has_one_sd:
            self._sweeper.set_noise(self._likelihood.parameters, noise)
        self._sweep_kernel(sweeps)

    def _load_latents(self) -> bool:
        """Give the kernel the likelihood's form given new latents, if it has one."""
        if not self._likelihood.family.has_latents:
            return False
        known, forest = self._prior.center + self._offset, self._sweeper.values()
        if form := self._likelihood.latent_form(known, forest, self._rng):
            self._sweeper.load(form)
        return form is not None

    def _sweep_kernel(self, sweeps: int) -> None:
        while sweeps:
            batch, tempered = sweeps, self._tempered_sweeps
            if self._sweeps < tempered:
                batch = min(sweeps, _SWEEPS_PER_TEMPERATURE, tempered - self._sweeps)
                self._sweeper.temper((self._sweeps + batch) / tempered)
            if self._presences is not None:
                batch = min(batch, self._presences.sweeps_per_draw)
                self._sweeper.draw_exposures(self._presences, self._rng)
            self._sweeper.sweep(batch)
            self._sweeps, sweeps = self._sweeps + batch, sweeps - batch

    def _load(self) -> None:
        """Give the kernel the likelihood's form, if it has one and anything has changed."""
        likelihood = self._likelihood
        parameters = None if self._has_one_sd else likelihood.parameters
        given = self._offset, likelihood.y, likelihood.size, likelihood.weights, parameters
        contents = [part.tobytes() if isinstance(part, np.ndarray) else part for part in given]
        if contents != self._loaded:
            form = likelihood.form(self._prior.center + self._offset)
            self._loaded, self._has_form = contents, form is not None
            if form:
                self._sweeper.load(form)
            self._presences = form.presences if isinstance(form, PoissonForm) else None


def forest_from_prior(coded: Coded, prior: ForestPrior, rng: np.random.Generator) -> Forest:
    sweeper = Sweeper(coded, prior, rng)
    sweeper.start_from_prior(rng)
    return to_forest([sweeper.snapshot()], coded)
