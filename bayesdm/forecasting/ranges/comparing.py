"""The pass that compares the present range with each future one, a strip of the grid at a time."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesdm.forecasting.ranges.bits import Cutter, Ranges, bit_of, probability, sums_by_bit
from bayesdm.forecasting.ranges.dispersal import Landscape
from bayesdm.forecasting.ranges.futures import Dispersal, Futures
from bayesdm.geo.geometry import to_cartesian_km
from bayesdm.geo.grid import Grid
from bayesdm.posterior.blocks import require_memory
from bayesdm.support.parallel import progress, run_threads

FATES = ("gained", "lost", "kept")
# The first two are 1 or 0 on the map of each future. All are averaged over the pooled futures.
MAPS = ("was", "agreement", *FATES)
# Areas by the sides that can be predicted; then the future's cells, and those that extrapolate.
COVERAGE = ("only before", "only after", "both", "cells", "beyond")
# What is summed over a range: its area, that times three coordinates, and the same for elevation.
AREA, PLACE, AREA_WITH_HEIGHT, HEIGHT = 0, slice(1, 4), 4, 5
_WORDS_IN_A_STRIP, _CELLS_IN_A_BLOCK = 2**23, 2**15

type Future = dict[Hashable, int]


@dataclass(frozen=True)
class Terrain:
    """Arrays over (y, x). The area is NaN outside the region."""

    grid: Grid
    area: np.ndarray
    elevation: np.ndarray | None
    is_barrier: np.ndarray | None


class Comparison:
    """`sums` is (*future, dispersal, fate, weight, 1 + draw), and `coverage` (*future, kind).

    `maps` are (*future that is not pooled, dispersal, y, x), and `refugia` has no period or
    dispersal.
    """

    def __init__(
        self, cutter: Cutter, terrain: Terrain, futures: Futures, dispersals: list[Dispersal]
    ) -> None:
        self.cutter, self.terrain = cutter, terrain
        self.futures, self.dispersals, self.draws = futures, dispersals, cutter.fit.n_draws
        weights = AREA_WITH_HEIGHT if terrain.elevation is None else HEIGHT + 1
        every, kept = tuple(futures.sizes.values()), [futures.sizes[dim] for dim in futures.kept]
        self.sums = np.zeros((*every, len(dispersals), len(FATES), weights, 1 + self.draws))
        self.coverage = np.zeros((*every, len(COVERAGE)))
        shape = (*kept, len(dispersals), *terrain.grid.shape)
        require_memory(4 * (len(MAPS) + 1) * int(np.prod(shape)))
        self.maps = {name: np.zeros(shape, np.float32) for name in MAPS}
        series = [futures.sizes[dim] for dim in futures.series]
        self.refugia = np.zeros((*series, *terrain.grid.shape), np.float32)

    def run(self, before: xr.Dataset, after: xr.Dataset) -> None:
        height, width = self.terrain.grid.shape
        if self.terrain.is_barrier is None and all(one.is_local for one in self.dispersals):
            rows = max(_WORDS_IN_A_STRIP // (self.cutter.words * width), 1)
        else:
            rows = height
            self.cutter.require_memory(height * width)
        strips = [slice(top, top + rows) for top in range(0, height, rows)]
        total = len(strips) * self.coverage[..., 0].size
        with progress("Comparing", total, self.cutter.fit.options.progressbar) as advance:
            for strip in strips:
                self._strip(strip, before.isel(y=strip), after.isel(y=strip), advance)
        for values in self.maps.values():
            values /= self.futures.members
        self.refugia /= len(self.futures.runs()) / self.refugia[..., 0, 0].size

    def _strip(
        self, strip: slice, before: xr.Dataset, after: xr.Dataset, advance: Callable[[], None]
    ) -> None:
        grid, barriers = self.terrain.grid, self.terrain.is_barrier
        x, y = np.meshgrid(grid.x, grid.y[strip])
        places = to_cartesian_km(x, y, grid.crs).reshape(-1, 3)
        land = Landscape(grid, places, None if barriers is None else barriers.ravel())
        weights, now = self._weights(strip, places), self._ranges(strip, before)
        # A total distance is the same for every future.
        reaches = [
            None
            if one.steps_km is not None or (one.km == np.inf and barriers is None)
            else land.reached(now.bits, np.broadcast_to(~np.uint64(0), now.bits.shape), one.km)
            for one in self.dispersals
        ]
        present = np.flatnonzero(now.bits.any(axis=1))
        disputed = _disputed_gaps(after, self.futures.pooled)
        for run in self.futures.runs():
            occupied, refugia, always_known = now.bits, now.bits[present], now.is_known
            for step, future in enumerate(run):
                layers, gaps = (
                    one.isel(future, missing_dims="ignore") for one in (after, disputed)
                )
                then = self._ranges(strip, layers, gaps.transpose("y", "x").to_numpy())
                known = now.is_known & then.is_known
                self._cover(future, now, then, weights[:, AREA])
                for option, (one, reach) in enumerate(zip(self.dispersals, reaches, strict=True)):
                    if one.steps_km is not None:
                        step_km, total_km = one.steps_km[step]
                        reach = land.reached(occupied, then.bits, step_km)
                        reach = land.reached(now.bits, reach, total_km) if step else reach
                        # A gap in one period's layers must not wipe out what lives there.
                        occupied = np.where(then.is_known[:, None], reach, occupied)
                    pair = _Pair(now.bits, then.bits, reach, known, weights, self.draws)
                    self._add(strip, future, option, pair)
                for cells in _blocks(len(present)):
                    refugia[cells] &= then.bits[present[cells]]
                always_known = always_known & known
                del then, pair, reach  # before the next future needs as much memory
                advance()
            chance = np.zeros(len(known), np.float32)
            chance[present] = probability(refugia, self.draws)
            at: Any = (*(future[dim] for dim in self.futures.series), strip)
            self.refugia[at] += np.where(always_known, chance, np.nan).reshape(x.shape)

    def _ranges(self, strip: slice, layers: xr.Dataset, gaps: np.ndarray | bool = False) -> Ranges:
        found, outside = self.cutter(layers), (np.isnan(self.terrain.area[strip]) | gaps).ravel()
        found.bits[outside], found.is_known[outside], found.is_beyond[outside] = 0, False, False
        return found

    def _weights(self, strip: slice, places: np.ndarray) -> np.ndarray:
        columns = [np.ones(len(places)), *places.T]
        if self.terrain.elevation is not None:
            heights = self.terrain.elevation[strip].ravel()
            columns += [np.isfinite(heights), heights]
        return np.nan_to_num(np.column_stack(columns) * self.terrain.area[strip].reshape(-1, 1))

    def _cover(self, future: Future, now: Ranges, then: Ranges, area: np.ndarray) -> None:
        was, will = now.is_known, then.is_known
        areas = [area[cells].sum() for cells in (was & ~will, will & ~was, was & will)]
        at = tuple(future[dim] for dim in self.futures.sizes)
        self.coverage[at] += [*areas, will.sum(), then.is_beyond.sum()]

    def _map(self, name: str, strip: slice, future: Future, option: int) -> np.ndarray:
        """A view of the strip's cells."""
        at: Any = (*(future[dim] for dim in self.futures.kept), option, strip)
        return self.maps[name][at].reshape(-1, copy=False)

    def _add(self, strip: slice, future: Future, option: int, pair: "_Pair") -> None:
        maps = {name: self._map(name, strip, future, option) for name in MAPS}
        blocks, cores = _blocks(len(pair.was)), self.cutter.fit.options.cores
        at = (*(future[dim] for dim in self.futures.sizes), option)
        self.sums[at] += sum(run_threads(partial(pair.add_to, maps), blocks, cores))


@dataclass(frozen=True)
class _Pair:
    """The present range, and the cells that suit in one future and are within reach."""

    was: np.ndarray
    suits: np.ndarray
    reach: np.ndarray | None
    known: np.ndarray
    weights: np.ndarray
    draws: int

    def add_to(self, maps: dict[str, np.ndarray], cells: slice) -> np.ndarray:
        """Add these cells to the maps, and return their sums for each fate."""
        was, will, known = self.was[cells], self.suits[cells], self.known[cells]
        will = will if self.reach is None else will & self.reach[cells]
        fates = dict(zip(FATES, (will & ~was, was & ~will, was & will), strict=True))
        found = {name: probability(bits, self.draws) for name, bits in fates.items()}
        for name, values in (found | {"was": bit_of(was, 0), "agreement": bit_of(will, 0)}).items():
            maps[name][cells] += np.where(known, values, np.nan)
        weights = self.weights[cells] * known[:, None]
        return np.array([sums_by_bit(bits, weights, self.draws) for bits in fates.values()])


def _disputed_gaps(after: xr.Dataset, pooled: list[Hashable]) -> Any:
    """The cells that only some pooled futures have. All leave them out, to cover one region."""
    disputed = xr.Variable(("y", "x"), np.zeros((after.sizes["y"], after.sizes["x"]), bool))
    for layer in after.data_vars.values():
        if dims := [dim for dim in pooled if dim in layer.dims]:
            is_gap = layer.variable.isnull()
            disputed = disputed | (is_gap.any(dims) & ~is_gap.all(dims)).compute()
    return disputed


def _blocks(cells: int) -> list[slice]:
    return [slice(start, start + _CELLS_IN_A_BLOCK) for start in range(0, cells, _CELLS_IN_A_BLOCK)]
