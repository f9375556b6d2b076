"""Reading a layer as if it lay on another grid: GDAL warps just the cells that are asked for."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import rasterio
import xarray as xr
from rasterio.enums import Resampling
from rasterio.warp import reproject
from rasterio.windows import Window as RasterWindow

from bayesdm.geo.footprints import (
    Box,
    Window,
    columns_round_the_globe,
    footprint,
    sample_cells,
    windows_under,
)
from bayesdm.geo.geometry import shown_elsewhere
from bayesdm.geo.grid import Grid
from bayesdm.geo.lazy import Key, lazy_variable, span_of, within_spans

MOST_CELLS_READ = 2**22
# GDAL approximates a reprojection along each row. Cutting rows at the same columns every time
# gives a cell one value, whether it is read for a record, for a block or with the whole map.
STRIP_COLUMNS = 512
_FLATTEST_BLOCK = 16


@dataclass(frozen=True)
class Warp:
    """From one north-up grid to another, whose cells are `ratios` (x, y) times as long.

    If the grids have the same CRS, `source.crs` and `target.crs` must be the same object.
    """

    source: Grid
    target: Grid
    method: str = "nearest"
    ratios: tuple[float, float] = (1, 1)

    def apply(self, variable: xr.Variable) -> xr.Variable:
        sizes = {**variable.sizes, "y": len(self.target.y), "x": len(self.target.x)}
        return lazy_variable(partial(self._read, variable), sizes, variable.dtype, variable.attrs)

    @cached_property
    def _target_repeats_places(self) -> bool:
        if self.source.crs is self.target.crs or self.target.is_geographic:
            return False
        return bool(shown_elsewhere(self.target, *sample_cells(self.target, 9)).any())

    @cached_property
    def _tolerance(self) -> float:
        """The error allowed to GDAL's approximate reprojection, in source cells."""
        # Round a pole, blocks are cut at varying columns, so only exact values would agree.
        box = footprint(self.target, self.source.crs)
        return 0 if self.method == "sum" or (box and self._surrounds_pole(box)) else 0.125

    def _read(self, variable: xr.Variable, key: Key) -> np.ndarray:
        rows, asked = map(span_of, key[-2:], self.target.shape)
        columns = asked
        if self.source.crs is not self.target.crs:
            end = math.ceil(asked.stop / STRIP_COLUMNS) * STRIP_COLUMNS
            start = asked.start - asked.start % STRIP_COLUMNS
            columns = range(start, min(end, len(self.target.x)))
        maps = variable[key[:-2]]
        values = np.empty((*maps.shape[:-2], len(rows), len(asked)), variable.dtype)
        skipped = asked.start - columns.start
        for step in np.ndindex(maps.shape[:-2]):
            block = self._block(maps[step], Window(rows, columns))
            values[step] = block[:, skipped : skipped + len(asked)]
        if self._target_repeats_places:
            x, y = np.meshgrid(self.target.x[asked], self.target.y[rows])
            values[..., shown_elsewhere(self.target, x, y)] = np.nan
        return within_spans(values, key[-2:])

    def _block(self, layer: xr.Variable, block: Window) -> np.ndarray:
        box = footprint(_evenly(block, self.target), self.source.crs)
        reach = 2 * max(self.ratios) if self.method in ("bilinear", "cubic") else 0
        windows = windows_under(self.source, box, 2 + math.ceil(reach)) if box else []
        if block.size > 1 and (halves := self._halves(block, box, windows)):
            axis = int(halves[0].rows == block.rows)
            return np.concatenate([self._block(layer, half) for half in halves], axis)
        width = len(block.columns)
        values = np.full((len(block.rows), width), np.nan, layer.dtype)
        strips = [block.columns[n : n + STRIP_COLUMNS] for n in range(0, width, STRIP_COLUMNS)]
        targets = [Window(block.rows, columns) for columns in strips]
        period = columns_round_the_globe(self.source)
        moves_sums = self.method == "sum" and self.source.crs is not self.target.crs
        if moves_sums:
            # For a sum GDAL reprojects the source's cells, so each must be there once, none beyond
            # a pole, and all longitudes between -180 and 180.
            height = len(self.source.y)
            once = [
                Window(range(max(rows.start, 0), min(rows.stop, height)), columns[:period], turn)
                for rows, columns, turn in windows
            ]
            windows = _cut_at_antimeridian(once, self.source)
            targets = _cut_at_antimeridian(targets, self.target)
        for window in windows:
            cells = _evenly(window, self.source)
            with self._in_memory(_inset(cells) if moves_sums else cells, layer.dtype) as source:
                _copy_window(layer, window, period, source)
                warped = np.hstack([self._warp(source, target) for target in targets])
            if self.method == "sum":
                np.add(warped, values, out=warped, where=~np.isnan(values))
            values = np.where(np.isnan(warped), values, warped)
        return values

    def _halves(self, block: Window, box: Box | None, windows: list[Window]) -> list[Window]:
        """Two smaller blocks, unless this one can be warped whole."""
        rows, columns, _ = block
        if box and self._surrounds_pole(box):
            by_rows = len(rows) >= len(columns)
        elif sum(window.size for window in windows) > MOST_CELLS_READ:
            # Rows are split first, because many files are stored in whole rows.
            is_flat = len(columns) > max(STRIP_COLUMNS, _FLATTEST_BLOCK * len(rows))
            by_rows = len(rows) > 1 and not is_flat
        else:
            return []
        if by_rows:
            middle = len(rows) // 2
            return [Window(rows[:middle], columns), Window(rows[middle:], columns)]
        strips = math.ceil(len(columns) / STRIP_COLUMNS)
        middle = strips // 2 * STRIP_COLUMNS or len(columns) // 2
        return [Window(rows, columns[:middle]), Window(rows, columns[middle:])]

    def _surrounds_pole(self, box: Box) -> bool:
        """Whether some cells span the source's east and west edges, which GDAL cannot average."""
        is_polar = box.east - box.west >= 360 and max(-box.south, box.north) >= 90
        return is_polar and self.source.is_geographic and not self.target.is_geographic

    def _warp(self, source: Any, block: Window) -> np.ndarray:
        # GDAL shares a source cell out wrongly unless all of it lies on the target. So a sum is
        # made on a wider block, whose margin is then cut off.
        margin = math.ceil(2 / min(self.ratios)) if self.method == "sum" else 0
        rows, columns = (range(axis.start - margin, axis.stop + margin) for axis in block[:2])
        wider = Window(rows, columns, block.turn)
        with self._in_memory(_evenly(wider, self.target), source.dtypes[0]) as target:
            reproject(
                rasterio.band(source, 1),
                rasterio.band(target, 1),
                resampling=Resampling["med" if self.method == "median" else self.method],
                tolerance=self._tolerance,
                warp_mem_limit=512,
                # GDAL would otherwise cut the rows again where the source fills little of them.
                SRC_FILL_RATIO_HEURISTICS="NO",
                # Left to GDAL, the width of the kernel would vary with the block.
                XSCALE=min(1, 1 / self.ratios[0]),
                YSCALE=min(1, 1 / self.ratios[1]),
            )
            kept = RasterWindow(margin, margin, len(block.columns), len(block.rows))
            return target.read(1, window=kept)

    def _in_memory(self, grid: Grid, dtype: Any) -> Any:
        """Handed bare arrays, rasterio edits the warning filters, which threads must not do."""
        # In degrees GDAL would see no need to look past 180, so a shared CRS is left out.
        crs = None if self.source.crs is self.target.crs else grid.crs
        height, width = grid.shape
        return rasterio.open(
            "",
            "w+",
            driver="MEM",
            width=width,
            height=height,
            count=1,
            crs=crs.to_wkt() if crs else 'LOCAL_CS["plane"]',
            transform=rasterio.Affine.from_gdal(*grid.geotransform),
            dtype=dtype,
            nodata=np.nan,
        )


def _evenly(window: Window, grid: Grid) -> Grid:
    """The window's cells, free of the rounding by which a file's coordinates may be uneven."""
    x = grid.x[0] + window.turn + grid.width * np.array(window.columns)
    y = grid.y[0] - grid.height * np.array(window.rows)
    return Grid(x, y, grid.width, grid.height, grid.crs)


def _inset(grid: Grid) -> Grid:
    """The grid shrunk by a hair, and unevenly, so that every corner moves.

    GDAL loses part of the sum of a cell that has a corner exactly on a pole or a central meridian.
    """
    before, after = 1e-7, math.e * 1e-7
    west, _, _, north = grid.bounds
    rows, columns = grid.shape
    width = grid.width * (1 - (before + after) / columns)
    height = grid.height * (1 - (before + after) / rows)
    x = west + before * grid.width + width * (np.arange(columns) + 0.5)
    y = north - before * grid.height - height * (np.arange(rows) + 0.5)
    return Grid(x, y, width, height, grid.crs)


def _cut_at_antimeridian(windows: list[Window], grid: Grid) -> list[Window]:
    """The same cells, in windows whose longitudes are all between -180 and 180."""
    if not grid.is_geographic:
        return windows
    parts = []
    for window in windows:
        laps = (_evenly(window, grid).x + 180) // 360
        for lap, first, count in zip(*np.unique(laps, True, return_counts=True), strict=True):
            columns = window.columns[first : first + count]
            parts.append(Window(window.rows, columns, window.turn - 360 * lap))
    return parts


def _copy_window(layer: xr.Variable, window: Window, period: int | None, file: Any) -> None:
    """Copy the window's cells. Beyond the grid they are NaN, or come round after `period`."""
    height, width = layer.shape
    runs = _runs(window.rows, height, False), _runs(window.columns, period or width, bool(period))
    covered = math.prod(sum(to.stop - to.start for _, to in axis) for axis in runs)
    if covered < window.size:
        file.write(np.full((1, *file.shape), np.nan, layer.dtype))
    for (rows, to_rows), (columns, to_columns) in product(*runs):
        # This may be a Dask task already, which must not wait for others.
        cells = layer[rows, columns].compute(scheduler="synchronous").values
        file.write(cells[np.newaxis], window=RasterWindow.from_slices(to_rows, to_columns))


def _runs(wanted: range, size: int, repeats: bool) -> list[tuple[slice, slice]]:
    """Slices of an axis of this size, each with its place among the positions wanted."""
    laps = range(wanted.start // size, wanted[-1] // size + 1) if repeats else [0]
    runs = []
    for origin in (lap * size for lap in laps):
        start, stop = max(wanted.start, origin), min(wanted.stop, origin + size)
        runs.append(
            (slice(start - origin, stop - origin), slice(start - wanted.start, stop - wanted.start))
        )
    return runs
