"""Which blocks are drawn together, and the order of coefficients that makes them cheap to draw."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from bayesdm.numeric.blocks import Block
from bayesdm.support.memory import require_free_memory

# About a millisecond of factorising. Blocks that cost less than this are always drawn together.
_CHEAP_OPERATIONS = 2e7
# A field in time is factorised many times in each run, and has an exchange with a fixed field.
_WORTH_OF_DRAWING_TOGETHER, _WORTH_WITH_TIMES = 4, 1.8


@dataclass(frozen=True)
class Layout:
    """Banded blocks come first, interleaved; then the other sparse ones; then the dense ones."""

    banded: tuple[Block, ...]
    bordering: tuple[Block, ...]
    # The place of each coefficient of the banded blocks.
    band_places: np.ndarray
    bandwidth: int

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.banded + self.bordering

    @property
    def band_size(self) -> int:
        return len(self.band_places)

    @property
    def border_size(self) -> int:
        return sum(block.size for block in self.bordering)

    @property
    def operations(self) -> float:
        """The floating-point operations of one Cholesky factorisation."""
        return (
            self.band_size * (1 + self.bandwidth + self.border_size) ** 2 + self.border_size**3 / 3
        )

    def places(self) -> dict[Block, np.ndarray]:
        every = np.append(self.band_places, self.band_size + np.arange(self.border_size))
        ends = np.cumsum([block.size for block in self.blocks])
        return dict(zip(self.blocks, np.split(every, ends[:-1]), strict=True))


def plan_layouts(blocks: Sequence[Block]) -> list[Layout]:
    """Group the blocks for joint updates: all in one, unless large sparse blocks are crossed.

    Every group includes the dense blocks, because they are strongly correlated with the others.
    """
    dense = tuple(block for block in blocks if not sparse.issparse(block.basis))
    # With an error block the blocks sum to the response, so none could be updated alone.
    must_join = any(block.is_error for block in blocks)
    layouts: list[Layout] = []
    for block in sorted((b for b in blocks if b not in dense), key=lambda b: -b.size):
        alone = _with_band((block,), dense)
        for i, layout in enumerate(layouts):
            joined = _cheapest_with(block, layout)
            apart = layout.operations + alone.operations
            worth = _WORTH_WITH_TIMES if has_times(joined.blocks) else _WORTH_OF_DRAWING_TOGETHER
            most = max(_CHEAP_OPERATIONS, worth * apart)
            if must_join or joined.operations < most:
                layouts[i] = joined
                break
        else:
            layouts.append(alone)
    layouts = layouts or [Layout((), dense, np.zeros(0, int), 0)]
    for layout in layouts:
        _require_room(layout)
    return layouts


def has_times(blocks: Sequence[Block]) -> bool:
    """Whether any is a field in time."""
    return any(block.repeated_basis is not None for block in blocks)


def _cheapest_with(block: Block, layout: Layout) -> Layout:
    in_border = Layout(
        layout.banded, (block, *layout.bordering), layout.band_places, layout.bandwidth
    )
    in_band = _with_band((*layout.banded, block), layout.bordering)
    return min(in_border, in_band, key=lambda option: option.operations)


def _with_band(banded: tuple[Block, ...], bordering: tuple[Block, ...]) -> Layout:
    bases = sparse.hstack([sparse.csr_array(block.basis) for block in banded], format="csr")
    roots = sparse.block_diag([_root_pattern(block) for block in banded], format="csr")
    pattern = sparse.vstack([bases, roots], format="csr")
    pattern.data = np.ones(pattern.nnz, np.float32)
    linked = sparse.csr_array(pattern.T @ pattern)
    rows, columns = linked.nonzero()
    orders = np.arange(linked.shape[0]), reverse_cuthill_mckee(linked, symmetric_mode=True)
    options = [
        Layout(banded, bordering, places, int(np.abs(places[rows] - places[columns]).max()))
        for places in map(np.argsort, orders)
    ]
    return min(options, key=lambda option: option.bandwidth)


def _root_pattern(block: Block) -> sparse.csr_array:
    neighbours = block.neighbours
    starts = np.arange(block.size + 1) * neighbours.shape[1]
    return sparse.csr_array((np.ones(neighbours.size), neighbours.flatten(), starts))


def _require_room(layout: Layout) -> None:
    border = layout.border_size
    entries = layout.band_size * (1 + layout.bandwidth + border) + border**2
    # Three matrices are held: the Gram matrix, the current factor and a proposed one.
    require_free_memory(
        3 * 8 * entries, "The terms beside the trees", "Use fewer groups or columns."
    )
