"""Which cells a species can reach from its range, in each draw."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csgraph, csr_array

from bayesdm.forecasting.ranges.bits import bit_of
from bayesdm.geo.geometry import chord_km
from bayesdm.geo.grid import SLACK, Grid
from bayesdm.numeric.jit import kernel
from bayesdm.support.parallel import stop_if_abandoned

# Ten cells of 5 km are 50 km, although a projection's scale may make them 50.02 on the ground.
TOLERANCE = 1.001
_BRANCHES = 4
_CELLS_AT_ONCE = 2**16
# Half of the 16 steps, in rows and columns, each with the two cells that it passes between.
_STEPS = {
    (0, 1): [],
    (1, 0): [],
    **{(1, way): [(0, way), (1, 0)] for way in (1, -1)},
    **{(1, 2 * way): [(0, way), (1, way)] for way in (1, -1)},
    **{(2, way): [(1, 0), (1, way)] for way in (1, -1)},
}


@dataclass(frozen=True)
class Landscape:
    """The cells of a grid, in C order."""

    grid: Grid
    places: np.ndarray  # (cell, 3), in km from the Earth's centre
    is_barrier: np.ndarray | None

    def reached(self, sources: np.ndarray, wanted: np.ndarray, km: float) -> np.ndarray:
        """The bits of `wanted` that are in `sources`, or within `km` of one in the same draw."""
        if km == 0:
            return wanted & sources
        if km == np.inf:
            return wanted if self.is_barrier is None else wanted & self._connected(sources)
        near = self._in_a_line(sources, wanted, float(chord_km(km * TOLERANCE)))
        return near if self.is_barrier is None else self._by_path(sources, near, km * TOLERANCE)

    def _in_a_line(self, sources: np.ndarray, wanted: np.ndarray, chord: float) -> np.ndarray:
        cells = self._z_order[sources.any(axis=1)[self._z_order]]
        if not len(cells):
            return np.zeros_like(wanted)
        tree, missed = _tree(sources, self.places, cells), wanted & ~sources
        for start in range(0, len(missed), _CELLS_AT_ONCE):
            span = slice(start, start + _CELLS_AT_ONCE)
            _clear_reached(missed[span], self.places[span], chord, *tree)
            stop_if_abandoned()
        return np.bitwise_xor(wanted, missed, out=missed)

    def _by_path(self, sources: np.ndarray, near: np.ndarray, km: float) -> np.ndarray:
        """No path is shorter than the straight line, so only bits that are `near` are in doubt."""
        found = near & sources
        in_doubt = np.bitwise_or.reduce(near & ~sources, axis=0, keepdims=True)
        for bit in np.flatnonzero(np.unpackbits(in_doubt.view(np.uint8), bitorder="little")):
            starts = np.flatnonzero(bit_of(sources, int(bit)))
            lengths = csgraph.dijkstra(self._steps, indices=starts, limit=km, min_only=True)
            found[np.isfinite(lengths), bit // 64] |= np.uint64(1) << np.uint64(bit % 64)
            stop_if_abandoned()
        return found & near

    def _connected(self, sources: np.ndarray) -> np.ndarray:
        count, patch = csgraph.connected_components(self._steps, directed=False)
        occupied = np.zeros((count, sources.shape[1]), np.uint64)
        np.bitwise_or.at(occupied, patch, sources)
        return occupied[patch]

    @cached_property
    def _z_order(self) -> np.ndarray:
        """The cells in an order that keeps neighbours together (Morton's)."""
        row, column = np.indices(self.grid.shape).reshape(2, -1)
        code = np.zeros_like(row)
        for bit in range(max(self.grid.shape).bit_length()):
            code |= (row >> bit & 1) << 2 * bit + 1 | (column >> bit & 1) << 2 * bit
        return np.argsort(code)

    @cached_property
    def _steps(self) -> csr_array:
        """The km between neighbours that no barrier parts. A path exceeds a line by up to 3%."""
        is_open = ~np.asarray(self.is_barrier) & np.isfinite(self.places[:, 0])
        number = np.where(is_open, np.arange(len(is_open), dtype=np.int32), -1)
        number = np.pad(number.reshape(self.grid.shape), ((0, 2), (0, 0)), constant_values=-1)
        grid, (height, width) = self.grid, self.grid.shape
        is_global = grid.is_geographic and abs(360 / grid.width - width) < SLACK
        edge: dict[str, Any] = {"mode": "wrap"} if is_global else {"constant_values": -1}
        number = np.pad(number, ((0, 0), (2, 2)), **edge)

        def moved(down: int, across: int) -> np.ndarray:
            return number[down : down + height, 2 + across : 2 + across + width]

        pairs = []
        for step, between in _STEPS.items():
            is_free = np.all([moved(*cell) >= 0 for cell in [(0, 0), step, *between]], axis=0)
            start, end = moved(0, 0)[is_free], moved(*step)[is_free]
            km = np.linalg.norm(self.places[start] - self.places[end], axis=1)
            pairs += [(km, start, end), (km, end, start)]
        km, start, end = map(np.concatenate, zip(*pairs, strict=True))
        return csr_array((km, (start, end)), shape=(len(is_open), len(is_open)))


def _tree(sources: np.ndarray, places: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, ...]:
    """Boxes round ever larger groups of cells, each with the bits that any of its cells has.

    Returns the bits, the two corners, and the span of each box's children. The last is the root.
    """
    no_children = np.zeros((len(cells), 2), int)
    levels, first = [(sources[cells], places[cells], places[cells], no_children)], 0
    while (count := len(levels[-1][0])) > 1:
        bits, low, high, _ = levels[-1]
        starts = np.arange(0, count, _BRANCHES)
        children = first + np.column_stack([starts, np.minimum(starts + _BRANCHES, count)])
        corners = np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)
        levels.append((np.bitwise_or.reduceat(bits, starts), *corners, children))
        first += count
    return tuple(map(np.concatenate, zip(*levels, strict=True)))


@kernel
def _clear_reached(
    missed: np.ndarray,
    places: np.ndarray,
    chord: float,
    bits: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    children: np.ndarray,
) -> None:
    """Clear each cell's bits that a source within `chord` has. One search serves all draws."""
    stack = np.empty(64 * _BRANCHES, np.int64)
    for cell in range(len(missed)):
        stack[0], depth = len(bits) - 1, 1
        while depth:
            depth -= 1
            box, nearest, furthest = stack[depth], 0.0, 0.0
            for axis in range(3):
                below = low[box, axis] - places[cell, axis]
                above = places[cell, axis] - high[box, axis]
                nearest += max(below, above, 0.0) ** 2
                furthest += min(below, above) ** 2
            if not nearest <= chord**2:
                continue
            shared = np.uint64(0)
            for word in range(bits.shape[1]):
                shared |= missed[cell, word] & bits[box, word]
            if shared and furthest <= chord**2:
                for word in range(bits.shape[1]):
                    missed[cell, word] &= ~bits[box, word]
            elif shared:
                for child in range(children[box, 0], children[box, 1]):
                    stack[depth] = child
                    depth += 1
