"""pymc-bart's particle Gibbs sampler, made reproducible and made to give up its trees."""

from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from bartrs import CompiledPyMCModel
from bartrs.bartrs import PyBartSettings, PySampler
from pytensor.graph.replace import graph_replace

from bayesdm.families import family_named
from bayesdm.forest.format import Forest
from bayesdm.graph.affine import NotRecognisedError
from bayesdm.graph.density import Density, Differentiable
from bayesdm.graph.dependence import Point
from bayesdm.graph.pgbart_trees import FollowedTrees, SplitColumns, depth_needed, history_bytes
from bayesdm.graph.steps import TermInModel, TermStep
from bayesdm.samplers.backfit.chain import ForestPrior
from bayesdm.samplers.backfit.cuts import Coded
from bayesdm.samplers.likelihood import Likelihood
from bayesdm.support.memory import require_free_memory
from bayesdm.support.parallel import stop_if_abandoned

# More particles favour the fit over the prior: intervals narrow, and each sweep costs more.
PARTICLES = 3
# Leaves follow the present fit, so nothing anchors the trees' level. In prior sds of their sum:
_LEVEL_SD = 1e3
_BESIDE = "beside_the_trees"


class ForParticles:
    """A term's conditional: compiled for the particles, and with a gradient for any blocks."""

    scale = 1.0

    def __init__(
        self,
        density: Density,
        term: TermInModel,
        start: Point,
        compile_kwargs: Any,
        num_particles: int = PARTICLES,
    ) -> None:
        rows, source = len(term.rows), term.source
        self.index, self.particles, self._density = np.arange(rows), num_particles, density
        self._present = density.at(start)[0]
        try:
            arguments = density, rows, source.spread, compile_kwargs
            self._for_blocks = Differentiable(*arguments) if source.blocks else None
        except NotRecognisedError:
            raise ValueError(
                f"What depends on {term.draw.name!r} has no gradient, which the terms beside the "
                "trees need. Move them from the formula into your own model."
            ) from None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "compiled"}

    @cached_property
    def compiled(self) -> CompiledPyMCModel:
        """pymc-bart compiles whatever has these attributes of a model."""
        density, zeros = self._density, np.zeros(len(self.index))
        trees, beside = pt.dvector("trees"), pt.dvector(_BESIDE)
        view = SimpleNamespace(
            datalogp=graph_replace(density.total, {density.values: trees + beside}),
            initial_point=lambda: {"trees": zeros, **self._by_name(zeros)},
            value_vars=[trees, beside, *density.inputs],
            free_RVs=[],
        )
        return CompiledPyMCModel(view, [trees])

    def likelihood(self) -> Likelihood:
        if self._for_blocks:
            return self._for_blocks.likelihood()
        return Likelihood(family_named("none"), np.zeros(len(self.index)))

    def update(self, likelihood: Likelihood, point: Point) -> np.ndarray:
        self._present, offset = self._density.at(point)
        if self._for_blocks:
            self._for_blocks.update(likelihood, point)
        return offset + np.zeros(len(self.index))

    def _by_name(self, beside: np.ndarray) -> Point:
        names = (each.name for each in self._density.inputs)
        return {_BESIDE: beside, **dict(zip(names, self._present, strict=True))}

    def condition(self, beside: np.ndarray) -> None:
        """Give the compiled density the other variables, and what is added to the trees."""
        given = self._by_name(beside)
        for variable, shared in self.compiled.shared.items():
            shared.set_value(given[variable.name])
        self.compiled.update_shared_arrays()


class ParticleChain:
    """Stands in for a `TreeChain`."""

    def __init__(
        self, coded: Coded, prior: ForestPrior, conditional: ForParticles, rng: np.random.Generator
    ) -> None:
        self._conditional, self._count = conditional, prior.trees
        # The sampler's own trees start at zero, where rounding is least.
        self._level, self._values = prior.center, np.zeros(coded.rows)
        self._spread = prior.leaf_sd * np.sqrt(prior.trees)
        self._trees = FollowedTrees(coded, prior.trees, prior.leaf_sd, rng)
        columns = SplitColumns.of(coded)
        settings = PyBartSettings(
            n_trees=prior.trees,
            n_particles=conditional.particles,
            max_depth=depth_needed(prior.alpha, prior.beta),
            alpha=prior.alpha,
            beta=prior.beta,
            sigma=prior.leaf_sd,
            n_outputs=1,
            split_prior=np.cumsum(columns.weights).tolist(),
            split_rules=["ContinuousSplit"] * len(columns.level),
            response_rule="constant",
            resampling_rule="systematic",
            batch_tune=1 / prior.trees,
            batch_post=1 / prior.trees,
            seed=int(rng.integers(2**63)),
        )
        # Not the response: the sampler reads only where it starts from this.
        ramp = np.linspace(-1, 1, coded.rows)
        start = self._spread * ramp / ramp.std()
        density = conditional.compiled.get_function_pointer()
        self._sampler = PySampler.init(columns.matrix(coded), start, density, settings)

    def run(self, sweeps: int, offset: np.ndarray) -> None:
        self._conditional.condition(offset + self._level)
        try:
            for _ in range(sweeps):
                self._sweep()
        except BaseException as error:
            self._sampler = None  # Only the thread that made it can free it.
            # A Rust panic has no importable class, and would slip past `except Exception`.
            if type(error).__name__ != "PanicException":
                raise
            raise FloatingPointError(
                f"PGBART stopped ({error}). Check that the likelihood is finite where the term "
                "starts, and is never NaN: a term can take any real value, so it may need a link."
            ) from None

    def _sweep(self) -> None:
        for tree in range(self._count):
            # Tuning would shrink the leaves' sd, until intervals cover far too little.
            values = self._sampler.step(False)[0].ravel()
            self._trees.update(tree, values - self._values)
            self._values = values
            stop_if_abandoned()

    def values(self) -> np.ndarray:
        return self._values + self._level

    def shift_prior(self) -> tuple[float, float]:
        return 0.0, _LEVEL_SD * self._spread

    def shift(self, amount: float) -> None:
        self._level += amount

    def parameters(self) -> dict[str, np.ndarray]:
        return {}

    def snapshot(self) -> Forest:
        return self._trees.forest(self._level)


class PGBART(TermStep):
    """For any likelihood. Its draws only approximate the posterior."""

    name = "pgbart"

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        assert self._trees is not None
        prior, sweeps = self._trees.prior, (tune + draws) * self._sweeps
        needed = history_bytes(prior.trees, sweeps, depth_needed(prior.alpha, prior.beta))
        remedy = "Use more chains of fewer draws, or fewer trees."
        require_free_memory(needed, "The trees of each PGBART chain", remedy)
        super().setup_chain(rng, tune, draws)

    def _tree_chain(self, coded: Coded, prior: ForestPrior, *unused: Any) -> ParticleChain:
        return ParticleChain(coded, prior, self._conditional, self.rng)

    def _forest(self, trees: Forest) -> Forest:
        return trees
