"""One chain of a linear predictor: its trees and its blocks take turns under one likelihood."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesdm.numeric.blocks import Block
from bayesdm.samplers.additive.sampler import AdditiveSampler
from bayesdm.samplers.backfit.chain import ForestPrior, TreeChain
from bayesdm.samplers.backfit.cuts import Coded
from bayesdm.samplers.backfit.snapshots import Snapshot
from bayesdm.samplers.likelihood import Likelihood
from bayesdm.support.parallel import stop_if_abandoned


class TreeInputs(NamedTuple):
    coded: Coded
    prior: ForestPrior


class Draw(NamedTuple):
    # By name in the posterior.
    parameters: dict[str, np.ndarray]
    trees: Snapshot | None


class ComponentChain:
    """Either the trees or the blocks may be absent. The first `warmup` runs tune proposals."""

    def __init__(
        self,
        trees: TreeInputs | None,
        blocks: Sequence[Block],
        offset: np.ndarray | None,
        likelihood: Likelihood,
        rng: np.random.Generator,
        warmup: int = 0,
        tree_chain: Callable[..., Any] = TreeChain,
    ) -> None:
        self._tree_chain = tree_chain
        self._inputs, self._blocks = trees, blocks
        self._offset = np.zeros(len(likelihood.y)) if offset is None else offset
        self.likelihood, self._rng, self._warmup = likelihood, rng, warmup
        # Before the first run, a caller may replace this by one with the latent states summed out.
        self.blocks_likelihood = likelihood
        self._trees: TreeChain | None = None
        self._additive: AdditiveSampler | None = None

    def _start(self, sweeps: int) -> None:
        """Put off until the first run, since the samplers count their warm-up in sweeps."""
        shared = self.likelihood, self._rng
        blocks = self._blocks, self.blocks_likelihood, self._rng
        if self._inputs is None:
            self._additive = AdditiveSampler(*blocks, self._warmup * sweeps)
            return
        self._trees = self._tree_chain(*self._inputs, *shared, self._warmup * sweeps)
        if self._blocks:
            self._additive = AdditiveSampler(*blocks, self._warmup, shifts=True)

    def run(self, sweeps: int = 1, offset: np.ndarray | None = None) -> None:
        """Sweep the trees `sweeps` times, then the blocks once. Without trees, sweep the blocks."""
        self._offset = self._offset if offset is None else offset
        if self._trees is None and self._additive is None:
            self._start(sweeps)
        trees, additive = self._trees, self._additive
        if trees and additive:
            trees.run(sweeps, self._offset + additive.values())
            self.blocks_likelihood.parameters = self.likelihood.parameters
            # Blocks and trees can both hold a constant, and would otherwise trade it slowly.
            trees.shift(additive.run(self._offset + trees.values(), trees.shift_prior()))
        elif trees:
            trees.run(sweeps, self._offset)
        elif additive:
            for _ in range(sweeps):
                stop_if_abandoned()
                additive.run(self._offset)

    @property
    def eta(self) -> np.ndarray:
        """The linear predictor at each row, with any offset. Run the chain first."""
        parts = (part.values() for part in (self._trees, self._additive) if part)
        return sum(parts, self._offset)

    @property
    def information(self) -> np.ndarray:
        """Minus the second derivative of each row's log density, at `eta`."""
        return self.blocks_likelihood.derivatives(self.eta)[1]

    def parameters(self) -> dict[str, np.ndarray]:
        parameters = self._trees.parameters() if self._trees else {}
        if self._additive:
            parameters = parameters | self._additive.parameters()
        return parameters | self.likelihood.drawn

    def draw(self) -> Draw:
        return Draw(self.parameters(), self._trees.snapshot() if self._trees else None)
