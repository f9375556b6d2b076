"""A region divided into the parts that each get an index: its times, strata and scenarios.

No part is held whole, and a grid that stands for several years is never copied for each.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.formula.columns import encode_labels, encode_numbers, levels_of, require_columns
from bayesdm.formula.design import Design
from bayesdm.formula.encoding import encode_cells, encode_table
from bayesdm.formula.rows import Rows
from bayesdm.formula.sources import CellSource
from bayesdm.formula.terms.offset import Offset
from bayesdm.geo.chunks import dask_chunks
from bayesdm.geo.coordinates import coordinate_columns, point_coordinates
from bayesdm.geo.crs import layers_crs, parse_crs
from bayesdm.geo.dimensions import extra_dims, years_of
from bayesdm.posterior.dynamics import dynamics_of, history_layers
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.new_data import (
    NewData,
    is_time,
    over_region,
    time_gives,
    with_group,
    with_index_columns,
    with_times,
)
from bayesdm.posterior.region import (
    NEGLIGIBLE_SHARE,
    cell_areas,
    refuse_mask_of_zeros,
    require_usual_gaps,
)
from bayesdm.support.labels import label_coordinate, layer_levels, listing, require_names
from bayesdm.support.times import as_times

# The names in `Rows.extra`, which no column of a user's is likely to have.
AREA, EAST, NORTH = "area of the cell", "east of the cell", "north of the cell"
_AREA_NAME = re.compile(r"area|km[2²]", re.IGNORECASE)
# A cell's area on the ground differs by up to this share from the one that its sides give.
_MOST_DISTORTION = 0.02
_CELLS_PER_PIECE = 2**14

type Piece = Callable[[], tuple[Rows, Counter[str]]]


@dataclass(frozen=True)
class Region:
    # The cells as they were given, with the times and groups that the model reads.
    cells: NewData
    # Over the dimensions of the result, with their labels.
    template: xr.DataArray
    # For each part, in C order: functions that each encode some of its cells.
    pieces: list[list[Piece]]
    # The dimensions along which the parts of layers are different places.
    strata: Sequence[Hashable]
    # The eastings and northings that occur, and their CRS, if places were asked for.
    coordinates: tuple[np.ndarray, ...] = ()
    crs: Any = None


def divided(
    fit: Fit, new: NewData, area: float | str | None, by: Sequence[str], with_places: bool
) -> Region:
    if len(set(by)) < len(by):
        raise ValueError(f"by= repeats a name: {listing(by)}.")
    if isinstance(new := with_index_columns(new), pd.DataFrame):
        return _of_table(fit, new, area, by, with_places)
    return _of_layers(fit, new, area, by, with_places)


def _refuse_area_as_effort(design: Design, cells: NewData, area: Any, sizes: Any) -> None:
    """With a cell's own area in the offset, a prediction is already for the whole cell."""
    for factor in (term.factor for term in design.all_terms if isinstance(term, Offset)):
        name = factor.column
        if name not in cells or not (name == area or _AREA_NAME.search(name)):
            continue
        is_logged = factor.is_bare and name != area
        effort: Any = np.exp(cells[name]) if is_logged else cells[name]
        if ((abs(effort / sizes - 1) < _MOST_DISTORTION) & (effort != 1)).any():
            raise ValueError(
                f"The cells' area is also their {name!r}, which the model's offset reads, so it "
                f"would count twice. Give the cells {name} = {0 if is_logged else 1}, and their "
                "area another name."
            )


def _model_times(design: Design) -> list[str]:
    """The columns of times that a model reads."""
    read = dict.fromkeys([*design.needed_columns, *design.optional_columns])
    return [name for name in read if is_time(design, name)]


def _with_own_group[D: NewData](fit: Fit, new: D) -> D:
    return with_group(fit.design, new, fit.options.group) if fit.options.include_group else new


def _lacking_times(fit: Fit, by: Sequence[str], given: Any) -> dict[str, np.ndarray]:
    """For each time in `by` that the cells lack, its values in the training table."""
    lacking = [name for name in by if name in _model_times(fit.design) and name not in given]
    return {name: surveyed_times(fit, name) for name in lacking}


def surveyed_times(fit: Fit, name: str) -> np.ndarray:
    """The values that a column of times had in training, in order."""
    if (dynamics := dynamics_of(fit.design)) and (seasons := dynamics.seasons).column == name:
        return seasons.at(np.arange(seasons.transitions + 1))
    times = np.asarray(fit.table[name].dropna().unique())
    # A fit stores dates as text.
    if any(line.column == name and line.are_dates for line in fit.design.timelines):
        times = as_times(pd.to_datetime(times, format="ISO8601", utc=True), name)
    return np.sort(times)


def _of_table(
    fit: Fit, table: pd.DataFrame, area: float | str | None, by: Sequence[str], with_places: bool
) -> Region:
    if area is None:
        raise ValueError("A table does not say how large its cells are. Give area=, such as 4.")
    table = _with_own_group(fit, table)
    times = _lacking_times(fit, by, table)
    table = table.assign(**{name: values[-1] for name, values in times.items()})
    cells = over_region(fit.design, table, fit.options.replace(group=None))
    own = [name for name in by if name not in times]
    require_columns(table, [*own, area] if isinstance(area, str) else own)
    extra: dict[str, Any] = {AREA: encode_numbers(cells[area]) if isinstance(area, str) else area}
    if table.empty or np.isnan(extra[AREA]).any() or table[own].isna().any(axis=None):
        raise ValueError("The table is empty, or a row lacks its area or by. Fill or drop it.")
    _refuse_area_as_effort(fit.design, cells, area, extra[AREA])
    _refuse_unread_gaps(fit.design, cells)
    crs = None
    if with_places:
        extra[EAST], extra[NORTH], crs = _table_places(fit.design, cells)
    levels = {name: levels_of(cells[name]) for name in own}
    labels = {name: label_coordinate(levels[name]) for name in own} | times
    # A date is a label like any other while rows are grouped, but stays a date in the result.
    labels |= {name: np.unique(cells[name]) for name in own if cells[name].dtype.kind == "M"}
    group = np.zeros(len(cells), np.int64)
    for name in own:
        group = group * len(levels[name]) + encode_labels(cells[name], levels[name]).astype(int)
    members = pd.Series(group).groupby(group).indices
    _refuse_repeated_cells(fit.design, cells.iloc[members[group[0]]], area)

    def read(index: np.ndarray, when: Mapping[str, Any]) -> tuple[Rows, Counter[str]]:
        values = {name: a[index] if np.ndim(a) else a for name, a in extra.items()}
        piece = cells.iloc[index].assign(**when, **values)
        return encode_table(fit.design, piece, list(extra)), Counter()

    template = _template({name: labels[name] for name in by})
    pieces: list[list[Piece]] = []
    for position in np.ndindex(template.shape):
        at = dict(zip(by, position, strict=True))
        code = np.ravel_multi_index([at[name] for name in own], [len(levels[name]) for name in own])
        index = members.get(code, np.zeros(0, int))
        when = {name: values[at[name]] for name, values in times.items()}
        starts = range(0, len(index), _CELLS_PER_PIECE)
        pieces.append([partial(read, index[i : i + _CELLS_PER_PIECE], when) for i in starts])
    coordinates = tuple(pd.unique(extra[name]) for name in (EAST, NORTH) if with_places)
    return Region(table, template, pieces, (), coordinates, crs)


def _template(labels: Mapping[str, np.ndarray]) -> xr.DataArray:
    return xr.DataArray(np.zeros([len(values) for values in labels.values()]), labels, list(labels))


def _table_places(design: Design, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, Any]:
    """In the columns that the fit had, if the table has them, and then by default in its CRS."""
    has_fitted_columns = bool(design.coordinates) and set(design.coordinates) <= set(table)
    if not (
        has_fitted_columns
        or coordinate_columns(table)
        or getattr(table, "active_geometry_name", None)
    ):
        raise ValueError(
            f"This needs to know where each cell is, but the table has only {listing(table)}. "
            "Call its coordinates x and y, or lon and lat."
        )
    x, y, crs = point_coordinates(table, *(design.coordinates if has_fitted_columns else ()))
    if np.isnan(x + y).any():
        raise ValueError("A row of the table lacks its coordinates. Fill them in, or drop it.")
    return x, y, crs or (parse_crs(design.crs) if has_fitted_columns and design.crs else None)


def _refuse_unread_gaps(design: Design, cells: pd.DataFrame) -> None:
    """A table made from a raster has rows for the land, which only a predictor's gaps leave out."""
    mapped = set(design.names) - {*_model_times(design), *coordinate_columns(cells)}
    if any(name in cells and cells[name].nunique(dropna=False) > 1 for name in mapped):
        return
    read = [*design.needed_columns, *design.optional_columns]
    gaps = cells.drop(columns=read, errors="ignore").select_dtypes("floating").isna().mean()
    if len(gaps := gaps[gaps.between(NEGLIGIBLE_SHARE, 1, "neither")]):
        raise ValueError(
            f"The model reads no map, so every row would be summed, but {gaps.idxmax()!r} is "
            f"missing in {gaps.max():.0%} of them. Drop those rows if they lie outside the region, "
            "or else drop that column."
        )


def _refuse_repeated_cells(design: Design, part: pd.DataFrame, area: float | str) -> None:
    """Refuse to add up the copies of a grid, as when it is given once for each year."""
    places = list(coordinate_columns(part)) or _copied_columns(design, part)
    if not places or not mostly_repeats(part, places):
        return
    for name in (name for name in part if is_time(design, str(name))):
        if mostly_repeats(part[[*places, name]].drop_duplicates(), places):
            times = _model_times(design)
            remedy = (
                f"Call it {times[0]!r}" if times and name not in times else f"Put {name!r} in by="
            )
            raise ValueError(
                f"The table has each cell for several values of {name!r}, which would be added "
                f"up. {remedy}, or keep the rows of one."
            )
    read = {*places, *design.needed_columns, *design.optional_columns, area}
    if mostly_repeats(part, [name for name in part if name in read]):
        raise ValueError(
            "The table repeats its cells, and each copy would be added to the total. Keep one row "
            "for each cell, or put the column that tells the copies apart in by=."
        )


def _copied_columns(design: Design, part: pd.DataFrame) -> list[Any]:
    """The columns that tell cells apart, and have the same values at each of the model's times."""
    for time in (name for name in _model_times(design) if name in part):
        if (
            len(counts := part[time].value_counts()) > 1
            and (counts * len(counts) == len(part)).all()
        ):
            numbers = part.sort_values(time).select_dtypes("number")
            values = numbers.to_numpy(float, na_value=0).reshape(len(counts), counts.iloc[0], -1)
            values = np.sort(values, axis=1)
            is_copied = (values == values[0]).all(axis=(0, 1)) & (np.ptp(values[0], axis=0) > 0)
            return list(numbers.columns[is_copied])
    return []


def mostly_repeats(table: pd.DataFrame, columns: Sequence[Any]) -> bool:
    """Whether most rows have the same values in these columns as some other row."""
    return bool(table.duplicated(list(columns), keep=False).mean() > 0.5)


def _of_layers(
    fit: Fit, layers: xr.Dataset, area: float | str | None, by: Sequence[str], with_places: bool
) -> Region:
    from bayesdm.geo.standard_form import layers_and_settings

    design, options = fit.design, fit.options
    layers = layers_and_settings(with_times(design, layers) if "time" in layers else layers)
    areas = cell_areas(design, layers, area)
    if not isinstance(area, str):
        # Finding the region reads every time of the layers, which must not be redone for each.
        areas = areas.compute() if extra_dims(layers) or by else areas
        require_usual_gaps(design, fit.rows, layers, areas)
        refuse_mask_of_zeros(design, layers.drop_vars(by, errors="ignore"), areas)
    _refuse_area_as_effort(design, layers, area, areas)
    given = _with_dimensions(fit, _with_own_group(fit, layers.assign({AREA: areas})), by)
    layers = over_region(design, given, options.replace(group=None))
    strata = {name: _codes(layers[name]) for name in by if name not in layers.dims}
    labels = {dim: layers[dim].to_numpy() for dim in extra_dims(layers)}
    for name, codes in strata.items():
        words = layer_levels(layers[name]) or {}
        labels[name] = label_coordinate([words.get(code, code) for code in codes])
    order = [*(dim for dim in labels if dim not in by), *by]
    template = _template({str(dim): labels[dim] for dim in order})
    kept = {k: v for k, v in layers.coords.variables.items() if set(v.dims) <= set(order)}
    template = template.assign_coords({k: v for k, v in kept.items() if k not in strata})
    extra = [AREA]
    if with_places:
        layers = layers.assign({EAST: layers["x"].variable, NORTH: layers["y"].variable})
        extra += [EAST, NORTH]
    require_names(design.needed_columns, layers.variables, "layer")
    wanted = [*design.needed_columns, *design.optional_columns, *extra, *strata]
    wanted += history_layers(layers, wanted)
    variables = {
        name: layers[name].variable.to_base_variable() for name in wanted if name in layers
    }
    legends = {name: legend for name in variables if (legend := layer_levels(layers[name]))}
    crs = layers_crs(layers)
    source = partial(CellSource, legends=legends, crs=crs.to_wkt() if crs else None)

    def read(at: Mapping[Any, Any]) -> tuple[Rows, Counter[str]]:
        values = _window(variables, at)
        inside = ~np.isnan(values[AREA])
        for name, codes in strata.items():
            inside &= values[name] == codes[at[name]]
        cells = source({name: a[inside] for name, a in values.items()}, int(inside.sum()))
        return encode_cells(design, cells, extra)

    windows = _windows(layers)
    steps = (dict(zip(order, position, strict=True)) for position in np.ndindex(template.shape))
    pieces: list[list[Piece]] = [[partial(read, at | one) for one in windows] for at in steps]
    coordinates = tuple(layers[axis].to_numpy().astype(float) for axis in "xy" if with_places)
    template = template.drop_vars("spatial_ref", errors="ignore")
    return Region(given, template, pieces, list(strata), coordinates, crs)


def _with_dimensions(fit: Fit, layers: xr.Dataset, by: Sequence[str]) -> xr.Dataset:
    """The layers, with a dimension for each name in `by` that is not a map of strata."""
    for name in by:
        if name not in layers.variables and time_gives(layers, name):
            time = layers["time"]
            part = time.dt.month if name.lower() == "month" else years_of(time)
            layers = layers.assign({name: part.variable.to_base_variable()})
    layers = layers.assign_coords(_lacking_times(fit, by, layers.variables))
    require_names(by, [*layers.variables, *extra_dims(layers)], "layer or dimension")
    for name in by:
        dims = layers[name].dims
        if name in layers.dims or {"y", "x"} & set(dims):
            continue
        if not dims:
            layers = layers.set_coords(name).expand_dims(name)
        elif layers[name].to_series().is_unique:
            layers = layers.swap_dims({dims[0]: name})
        else:
            raise ValueError(
                f"Several steps of {dims[0]!r} have the same {name!r}, and would be added up. "
                f"Leave {name!r} out of by=, and average the result's draws."
            )
    return layers


def _codes(strata: xr.DataArray) -> tuple[Any, ...]:
    codes = levels_of(pd.Series(pd.unique(strata.to_numpy().ravel())))
    if not codes or any(isinstance(code, float) for code in codes):
        raise ValueError(
            f"Layer {strata.name!r} has fractions or no values, so it does not name strata. Cut "
            "it into classes first, as with numpy.digitize."
        )
    return codes


def _windows(layers: xr.Dataset) -> list[dict[str, slice]]:
    """Dask's chunks, so that each is read once; or else strips of whole lines."""
    height, width = layers.sizes["y"], layers.sizes["x"]
    lines = max(_CELLS_PER_PIECE // width, 1)
    edges = {"y": [*range(0, height, lines), height], "x": [0, width]}
    chunks = dask_chunks(layers) or {}
    edges |= {axis: np.cumsum([0, *chunks[axis]]).tolist() for axis in "yx" if axis in chunks}
    spans = ([slice(*ends) for ends in pairwise(edges[axis])] for axis in "yx")
    return [{"y": y, "x": x} for y, x in product(*spans)]


def _window(variables: Mapping[str, xr.Variable], at: Mapping[Any, Any]) -> dict[str, np.ndarray]:
    """(y, x) for each variable, at one step of the other dimensions."""
    cut = {name: variable.isel(at, missing_dims="ignore") for name, variable in variables.items()}
    shape = {axis: at[axis].stop - at[axis].start for axis in "yx"}
    loaded = xr.Dataset(cut).compute().variables
    return {str(name): variable.set_dims(shape).to_numpy() for name, variable in loaded.items()}
