"""What is known of a term before it is sampled: its parts, where it starts, and its prior."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.sparse.linalg import spsolve_triangular

from bayesdm.forest.format import LEAF, Forest, make_forest
from bayesdm.formula.preparation import Training
from bayesdm.formula.rows import Rows
from bayesdm.graph.draws import Origin, TermDraw
from bayesdm.graph.packing import WORD_BYTES, NoRoomError
from bayesdm.graph.variable import DrawSource
from bayesdm.numeric.blocks import Block
from bayesdm.samplers.backfit.chain import ForestPrior, forest_from_prior
from bayesdm.samplers.backfit.cuts import Coded
from bayesdm.samplers.backfit.state import MAX_LEAVES
from bayesdm.samplers.component import TreeInputs
from bayesdm.samplers.likelihood import slice_draw

_BYTES_FOR_A_LEAF = 16
# For the names of the packed arrays, and what is learned of the trees' prior.
_SPARE_WORDS = 32
# A row of a continuous response can say as much as this many presences and absences.
_MOST_INFORMATION = 25
# Slice updates from a hyperparameter's start to a draw from its prior, and their width in logs.
_SLICE_UPDATES, _SLICE_WIDTH = 30, 3.0


@dataclass(frozen=True, eq=False, repr=False)
class TermSource(DrawSource):
    origin: Origin
    training: Training
    trees: TreeInputs | None
    blocks: Sequence[Block]
    # From one draw of the blocks' parameters to the posterior variables of a fit.
    report: Callable[[dict[str, np.ndarray]], xr.Dataset]
    # Codes the trees' predictors at other rows.
    code: Callable[[Rows], Coded]
    # What the specification asks for: None leaves the choice to the graph.
    asked_sampler: str | None
    # In each iteration, unless the step is told otherwise.
    sweeps: int
    # The most leaves in a draw, or None for the default.
    capacity: int | None = None

    @property
    def sampler(self) -> str:
        return self.asked_sampler or super().sampler

    @property
    def spread(self) -> float:
        """Roughly how far the term's values range."""
        if self.trees is None:
            return float(np.median(self.blocks[0].sd))
        return self.trees.prior.leaf_sd * math.sqrt(self.trees.prior.trees)

    @cached_property
    def template(self) -> xr.Dataset:
        """The posterior variables of the blocks where chains start, with their dimensions."""
        parameters = {}
        for block in self.blocks:
            parameters[block.name] = np.full(block.size, block.mean, float)
            parameters |= {name: np.array(at) for name, at in block.hyperparameters.items()}
        return self.report(parameters).isel(chain=0, draw=0, drop=True)

    @cached_property
    def start(self) -> TermDraw:
        forest = None if self.trees is None else _bare_roots(self.trees.prior)
        return TermDraw(self.origin, forest, _by_name(self.template))

    @cached_property
    def leaves(self) -> int:
        """A trace has the same room for every draw, so this is ample for the prior and the data."""
        if self.trees is None or self.capacity:
            return self.capacity or 0
        prior, y = self.trees.prior, self.training.y
        is_count = self.training.design.family.is_discrete
        information = np.clip(y.mean(), 1, _MOST_INFORMATION) if is_count else _MOST_INFORMATION
        each = min(_expected_leaves(prior), MAX_LEAVES, len(y))
        from_prior = each * (1.2 * prior.trees + 3 * math.sqrt(prior.trees) + 4)
        return math.ceil(from_prior + 1.2 * math.sqrt(len(y) * information))

    @cached_property
    def words(self) -> int:
        """The length of a packed draw."""
        if self.trees is None:
            return self.start.words
        set_bytes = self.trees.coded.level_count.max() / 6
        more_leaves = max(self.leaves - self.trees.prior.trees, 0)
        more_bytes = more_leaves * (_BYTES_FOR_A_LEAF + set_bytes)
        return self.start.words + _SPARE_WORDS + math.ceil(more_bytes / WORD_BYTES)

    def draw_of(self, forest: Forest | None, parameters: dict[str, np.ndarray]) -> TermDraw:
        """From what a chain gives."""
        reported = _by_name(self.report(parameters).isel(chain=0, draw=0)) if self.blocks else {}
        return TermDraw(self.origin, forest, reported or parameters)

    def packed(self, draw: TermDraw) -> np.ndarray:
        try:
            return draw.packed(self.words)
        except NoRoomError:
            raise ValueError(
                f"The trees have outgrown the {self.leaves:,} leaves that the trace has room for. "
                f"Give term() or build() capacity={3 * self.leaves}."
            ) from None

    def draw_prior(self, rng: np.random.Generator) -> np.ndarray:
        parameters: dict[str, np.ndarray] = {}
        for block in self.blocks:
            parameters |= _block_from_prior(block, rng)
        forest = None if self.trees is None else forest_from_prior(*self.trees, rng)
        return self.packed(self.draw_of(forest, parameters))


@dataclass(frozen=True, eq=False)
class NewRowsOnly(DrawSource):
    """A term whose table cannot be fitted, so that it can only be given a trace."""

    reason: str

    def refusal(self) -> ValueError:
        return ValueError(
            "This model can only predict, from a trace of pm.sample that has kept the variable "
            f"which ends in _draw. It cannot be sampled: {self.reason}"
        )

    def draw_prior(self, rng: np.random.Generator) -> np.ndarray:
        raise self.refusal()


def _by_name(variables: xr.Dataset) -> Mapping[str, np.ndarray]:
    return {str(name): array.to_numpy() for name, array in variables.data_vars.items()}


def _bare_roots(prior: ForestPrior) -> Forest:
    roots = np.arange(prior.trees)
    return make_forest(
        [roots], feature=np.full(prior.trees, LEAF), value=prior.center * (roots == 0)
    )


def _expected_leaves(prior: ForestPrior) -> float:
    leaves = 1.0
    for depth in range(30, -1, -1):
        chance = prior.alpha * (1 + depth) ** -prior.beta
        leaves = 1 - chance + 2 * chance * leaves
    return leaves


def _block_from_prior(block: Block, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Its hyperparameters, whose density is known only up to a constant, and its coefficients."""
    logs = np.log([*block.hyperparameters.values()])
    for position in np.tile(np.arange(len(logs)), _SLICE_UPDATES):

        def log_density(value: float, position: int = position) -> float:
            logs[position] = value
            return block.log_prior(np.exp(logs)) + value

        logs[position] = slice_draw(log_density, logs[position], _SLICE_WIDTH, rng)
    entries, neighbours = block.precision_root(np.exp(logs)), block.neighbours
    rows = np.repeat(np.arange(block.size), neighbours.shape[1])
    root = sparse.csr_array((entries.ravel(), (rows, neighbours.ravel())), (block.size,) * 2)
    degrees = np.broadcast_to(block.degrees, block.size)
    noise, is_heavy = rng.standard_normal(block.size), np.isfinite(degrees)
    noise[is_heavy] = rng.standard_t(degrees[is_heavy])
    deviations = spsolve_triangular(root, np.abs(noise) if block.is_positive else noise)
    hyperparameters = dict(zip(block.hyperparameters, np.exp(logs), strict=True))
    return {block.name: block.mean + deviations, **hyperparameters}
