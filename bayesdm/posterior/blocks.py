"""Applying a function of encoded rows to a table or to layers, one block at a time."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.formula.design import Design
from bayesdm.formula.encoding import encode_cells, encode_table
from bayesdm.formula.rows import Rows
from bayesdm.formula.sources import CellSource
from bayesdm.posterior.dynamics import history_layers, season_dims
from bayesdm.posterior.new_data import NewData, as_new_data, with_group, with_times
from bayesdm.posterior.options import Options
from bayesdm.posterior.region import mapped_cells
from bayesdm.posterior.tally import Tally
from bayesdm.support.labels import Label, layer_levels, require_names
from bayesdm.support.memory import require_free_memory
from bayesdm.support.parallel import run_threads, stop_if_abandoned

VALUES_PER_BLOCK = 2**20
MOST_ROWS_PER_BLOCK = 2**15
FEWEST_ROWS_PER_BLOCK = 256
_FEWEST_TASKS, _MOST_BLOCKS_PER_TASK = 32, 16


@dataclass(frozen=True)
class Output:
    """One result of a function of rows: the axes that follow the first, and the float type."""

    coords: Mapping[str, Any] = field(default_factory=dict)
    dtype: type = np.float64

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.coords.values()))


@dataclass(frozen=True)
class _Job:
    compute: Callable[[Rows], Mapping[str, np.ndarray]]
    outputs: Mapping[str, Output]
    tally: Tally
    rows_per_unit: int
    units_per_block: int

    def run(
        self,
        read: Callable[[slice], tuple[Rows, Counter[str]]],
        shape: tuple[int, ...],
        cores: int | None = 1,
        progressbar: bool = False,
    ) -> dict[str, np.ndarray]:
        """Fill the outputs for units laid out in `shape`; `read` encodes a range of them."""
        units = math.prod(shape)
        results: dict[str, np.ndarray] = {
            name: np.full((units, *output.shape), np.nan, output.dtype)
            for name, output in self.outputs.items()
        }

        size, own_rows = self.units_per_block, np.arange(self.rows_per_unit)
        # Reading costs much the same for one block as for several, so a task reads several.
        per_task = size * int(np.clip(units // (size * _FEWEST_TASKS), 1, _MOST_BLOCKS_PER_TASK))

        def fill(start: int) -> None:
            rows, unseen = read(slice(start, min(start + per_task, units)))
            self.tally.add(rows, unseen)
            usable = self.tally.design.usable(rows)
            wanted = np.flatnonzero(usable.reshape(-1, self.rows_per_unit).any(axis=1))
            for first in range(0, len(wanted), size):
                stop_if_abandoned()
                block = wanted[first : first + size]
                computed = self.compute(rows[(block[:, None] * len(own_rows) + own_rows).ravel()])
                for name, result in results.items():
                    result[start + block] = computed[name]

        run_threads(fill, range(0, units, per_task), cores, progressbar, "Predicting")
        self.tally.report_if_complete()
        return {name: a.reshape(*shape, *a.shape[1:]) for name, a in results.items()}


@dataclass(frozen=True)
class _LayerJob:
    job: _Job
    legends: Mapping[str, Mapping[int, Label]]
    crs: str | None
    extra: Sequence[str]
    names: Sequence[str]
    unit_ndim: int

    def run(self, *arrays: np.ndarray, **options: Any) -> dict[str, np.ndarray]:
        shape = arrays[0].shape[: self.unit_ndim]

        def read(span: slice) -> tuple[Rows, Counter[str]]:
            # Gathering from broadcast views keeps a static layer from being copied for each time.
            index = np.unravel_index(np.arange(span.start, span.stop), shape) if shape else ()
            values = {name: np.ravel(a[index]) for name, a in zip(self.names, arrays, strict=True)}
            cells = (span.stop - span.start) * self.job.rows_per_unit
            source = CellSource(values, cells, self.legends, self.crs)
            return encode_cells(self.job.tally.design, source, self.extra)

        return self.job.run(read, shape, **options)


def map_rows(
    compute: Callable[[Rows], Mapping[str, np.ndarray]],
    design: Design,
    new: NewData,
    outputs: Mapping[str, Output],
    options: Options,
    *,
    values_per_row: int,
    along: Sequence[str] = (),
    extra: Sequence[str] = (),
    warn_beyond_range: bool = False,
    projected: slice = slice(None),
) -> xr.Dataset:
    """Run `compute` on blocks of `new`, and label its results as `new` is labelled.

    Rows that cannot be predicted are skipped and give NaN. Dask-backed layers give a lazy result,
    so `compute` must be picklable, and should hold a `Component` rather than a whole fit.

    Parameters
    ----------
    compute
        Maps encoded rows to one array for each of `outputs`, with a first axis over units.
    values_per_row
        How many numbers `compute` holds for each row, which sets the size of a block.
    along
        Dimensions of the layers that must stay together, such as time. A unit is then a cell,
        whose rows are consecutive in C order over `along`, and may include NaN. Otherwise a unit
        is one row.
    extra
        Further numeric columns or layers to pass in `Rows.extra`.
    projected
        The rows of each block that the share beyond the training range is a share of.
    """
    new, cores, progressbar = as_new_data(new), options.cores, options.progressbar
    if options.include_group:
        new = with_group(design, new, options.group)
    new = with_times(design, new)
    is_table = isinstance(new, pd.DataFrame)
    names = [*design.needed_columns, *extra]
    if isinstance(new, pd.DataFrame):
        template = xr.DataArray(np.empty(len(new)), {"obs": _obs_labels(new.index)}, "obs")
    else:
        names += [name for name in design.optional_columns if name in new.variables]
        names += history_layers(new, names)
        layers = _aligned(new, list(dict.fromkeys(names)), along)
        order = [dim for dim in next(iter(layers.values())).dims if dim not in along]
        # The seasons of a cell share the work of their history if they come in one block.
        inner = [dim for dim in season_dims(design, new) if dim in order]
        layers = {name: layer.transpose(..., *inner, *along) for name, layer in layers.items()}
        template = next(iter(layers.values()))
    unit_dims = [str(dim) for dim in template.dims if dim not in along]
    rows_per_unit = math.prod(template.sizes[dim] for dim in along)
    rows = rows_per_block(values_per_row)
    tally = Tally(design, template.size, warn_beyond_range and not is_table, projected)
    job = _Job(compute, outputs, tally, rows_per_unit, max(rows // rows_per_unit, 1))
    is_lazy = not is_table and any(layer.chunks for layer in layers.values())
    if not is_lazy:
        per_unit = sum(math.prod(o.shape) * np.dtype(o.dtype).itemsize for o in outputs.values())
        require_memory(template.size // rows_per_unit * per_unit)
    if isinstance(new, pd.DataFrame):
        encoded = encode_table(design, new, extra)
        arrays = job.run(lambda span: (encoded[span], Counter()), (len(new),), cores, progressbar)
    else:
        legends = {name: legend for name in layers if (legend := layer_levels(new[name]))}
        layer_job = _LayerJob(job, legends, _crs_of(new), extra, list(layers), len(unit_dims))
        if is_lazy:
            arrays = _run_lazily(layer_job, list(layers.values()))
        else:
            values = (layer.to_numpy() for layer in layers.values())
            arrays = layer_job.run(*values, cores=cores, progressbar=progressbar)
    coords = {k: v for k, v in template.coords.items() if set(v.dims) <= set(unit_dims)}
    variables = {
        name: xr.DataArray(arrays[name], dict(output.coords), [*unit_dims, *output.coords])
        for name, output in outputs.items()
    }
    result = xr.Dataset(variables, attrs=tally.attrs).assign_coords(coords)
    result = result if is_table else result.transpose(*order, ...)
    if isinstance(new, xr.Dataset) and {"y", "x"} <= set(unit_dims):
        inside = mapped_cells(design, new)
        result = result if inside is None else result.where(inside.variable)
    if "spatial_ref" in coords:
        for variable in result.data_vars.values():
            variable.encoding["grid_mapping"] = "spatial_ref"
    return result


def rows_per_block(values_per_row: int) -> int:
    """Whole tiles of rows that hold about `VALUES_PER_BLOCK` numbers."""
    rows = np.clip(VALUES_PER_BLOCK // values_per_row, FEWEST_ROWS_PER_BLOCK, MOST_ROWS_PER_BLOCK)
    return int(rows - rows % FEWEST_ROWS_PER_BLOCK)


def row_blocks(rows: int, values_per_row: int) -> list[slice]:
    size = rows_per_block(values_per_row)
    return [slice(start, start + size) for start in range(0, rows, size)]


def sums_by_line(
    values: Callable[[np.ndarray], np.ndarray],
    area: np.ndarray,
    is_wanted: np.ndarray,
    shape: tuple[int, ...],
) -> np.ndarray:
    """(line, *shape): values times areas, summed over the cells that `is_wanted` (line, column).

    `values` maps a block of flat positions to an array (cell, *shape).
    """
    sums = np.zeros((len(is_wanted), *shape))
    for line, columns in enumerate(map(np.flatnonzero, is_wanted)):
        for span in row_blocks(len(columns), math.prod(shape)):
            cells = line * is_wanted.shape[1] + columns[span]
            sums[line] += np.tensordot(area[cells], values(cells), 1)
    return sums


def _crs_of(layers: xr.Dataset) -> str | None:
    return layers["spatial_ref"].attrs.get("crs_wkt") if "spatial_ref" in layers.coords else None


def _obs_labels(index: pd.Index) -> pd.Index:
    return index.to_flat_index().rename("obs")


def _aligned(layers: xr.Dataset, names: list[str], along: Sequence[str]) -> dict[str, xr.DataArray]:
    """The named layers on common dimensions, with `along` last."""
    require_names(names, layers.variables, "layer")
    require_names(along, layers.dims, "dimension")
    # A model with no predictors still needs the grid, and x and y always span it.
    chosen = [layers[name] for name in names] or [next(iter(layers.data_vars.values()))]
    widest = max(layers.data_vars.values(), key=lambda layer: layer.ndim)
    dims = dict.fromkeys([*widest.dims, *(dim for layer in chosen for dim in layer.dims), *along])
    sizes = {dim: layers.sizes[dim] for dim in [*(d for d in dims if d not in along), *along]}
    variables = {str(layer.name): layer.variable for layer in chosen}
    if any(layer.chunks for layer in chosen):
        chunks = {dim: c for layer in chosen for dim, c in layer.chunksizes.items()}
        variables = {name: _chunked(variable, chunks) for name, variable in variables.items()}
    coords = {k: v for k, v in layers.coords.items() if set(v.dims) <= set(sizes)}
    return {name: xr.DataArray(v.set_dims(sizes), coords) for name, v in variables.items()}


def _chunked(variable: xr.Variable, chunks: Mapping[Any, Any]) -> xr.Variable:
    """Back a variable with Dask, which `.chunk` will not do for a scalar or an index."""
    import dask.array as da

    if variable.chunks:
        return variable
    sizes = [chunks.get(dim, -1) for dim in variable.dims]
    return xr.Variable(variable.dims, da.from_array(variable.to_numpy(), tuple(sizes)))


def require_memory(needed: int) -> None:
    """Raise at once if a result of this many bytes cannot be held."""
    require_free_memory(
        needed,
        "The result",
        "Ask for a summary rather than draws, keep fewer draws with idata.sel(draw=...), or open "
        "the layers with chunks= and pass the lazy result to bayesdm.write_raster.",
    )


def _run_chunk(holder: list[_LayerJob], *arrays: np.ndarray) -> dict[str, np.ndarray]:
    return holder[0].run(*arrays)


def _run_lazily(layer_job: _LayerJob, layers: list[xr.DataArray]) -> dict[str, Any]:
    import dask
    import dask.array as da

    job, ndim = layer_job.job, layer_job.unit_ndim
    arrays = [layer.data for layer in layers]
    axes = range(arrays[0].ndim)
    # The finest chunks along each axis, capped so that a task ends soon after Ctrl-C.
    chunks = [max((array.chunks[axis] for array in arrays), key=len) for axis in axes[:ndim]]
    chunks = _at_most(chunks, 2**6 * job.units_per_block)
    arrays = [array.rechunk((*chunks, *[-1] * len(axes[ndim:]))) for array in arrays]
    # One key in the graph holds the model, so each worker receives it once.
    shared = dask.delayed([layer_job], traverse=False)
    meta = np.empty((0,) * ndim, object)
    blocks = da.map_blocks(_run_chunk, shared, *arrays, drop_axis=list(axes[ndim:]), meta=meta)
    return {
        name: blocks.map_blocks(
            operator.getitem,
            name,
            new_axis=list(range(ndim, ndim + len(output.shape))),
            chunks=(*chunks, *((size,) for size in output.shape)),
            meta=np.empty((0,) * (ndim + len(output.shape)), output.dtype),
        )
        for name, output in job.outputs.items()
    }


def _at_most(chunks: list[tuple[int, ...]], units: int) -> list[tuple[int, ...]]:
    """Halve the longest chunks until none holds more than `units`."""
    chunks = list(chunks)
    while math.prod(longest := [max(sizes) for sizes in chunks]) > units:
        axis = int(np.argmax(longest))
        halves = ((size - size // 2, size // 2) for size in chunks[axis])
        chunks[axis] = tuple(size for pair in halves for size in pair if size)
    return chunks
