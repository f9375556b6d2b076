"""Which cells of some layers make up the region that is mapped or summed, and their areas."""

import operator
from collections.abc import Iterable
from functools import reduce

import numpy as np
import xarray as xr

from bayesdm.formula.design import Design
from bayesdm.formula.rows import Rows
from bayesdm.geo.dimensions import extra_dims
from bayesdm.support.labels import listing

# Coasts differ a little between sources. Regions that differ by more than this share are not one.
NEGLIGIBLE_SHARE = 0.005
AREA_REMEDY = "give area= a layer of the cells' areas that is NaN wherever a cell is to be left out"
# A layer may have this many times the share of gaps that training had, by chance.
_GAP_RATIO = 2


def maps_among(layers: xr.Dataset, names: Iterable[str]) -> dict[str, xr.DataArray]:
    """Those of these layers that have a value for each cell."""
    found = {name: layers[name] for name in names if name in layers.data_vars}
    return {name: layer for name, layer in found.items() if {"y", "x"} <= set(layer.dims)}


def cells_with_values(layers: xr.Dataset, names: Iterable[str]) -> xr.DataArray | None:
    """(y, x): whether any of these layers ever has a value. None if none of them is a map."""
    footprints = [_footprint(layer) for layer in maps_among(layers, names).values()]
    return reduce(operator.or_, footprints) if footprints else None


def mapped_cells(design: Design, layers: xr.Dataset) -> xr.DataArray | None:
    """(y, x): the cells to map for a model that reads no map, and so would fill the rectangle."""
    if maps_among(layers, design.needed_columns):
        return None
    return cells_with_values(layers, map(str, layers.data_vars))


def cell_areas(design: Design, layers: xr.Dataset, area: float | str | None = None) -> xr.Variable:
    """Each cell's area, by default in km², and NaN outside the region.

    A layer of areas states the region. Otherwise it is where the model's predictors have values,
    or if they are the same everywhere, where the other layers have.
    """
    from bayesdm.geo.geometry import cell_area_km2

    if isinstance(area, str) and maps_among(layers, [area]):
        return layers[area].variable
    given = layers[area] if isinstance(area, str) else area
    areas = cell_area_km2(layers) if given is None else given
    predictors = maps_among(layers, design.names)
    varying = [name for name, layer in predictors.items() if not _is_uniform(layer)]
    inside = cells_with_values(layers, varying) if varying else _common_footprint(layers)
    return xr.where(inside, areas, float("nan")).variable


def require_usual_gaps(
    design: Design, training: Rows, layers: xr.Dataset, areas: xr.Variable
) -> None:
    """Refuse to predict across a layer's gaps if they are far commoner than in training."""
    predictors = design.predictors
    bridged = [p.name for p in predictors if p.may_be_missing and not p.has_rare_gaps]
    inside = xr.DataArray(areas.notnull())
    for layer in maps_among(layers, set(design.names) - set(bridged)).values():
        inside = inside & layer.notnull()
    for name, layer in maps_among(layers, bridged).items():
        always = layer.isnull().all(extra_dims(layer))
        share = float((always & inside).mean() / inside.mean())
        usual = np.isnan(training.x[design.position(name)]).mean()
        if share > _GAP_RATIO * usual:
            raise ValueError(
                f"{name!r} is missing in {share:.0%} of the cells, but in {usual:.0%} of the "
                "training rows, so those cells may lie outside the region, as land does for a "
                f"fish. To say which cells to sum, {AREA_REMEDY}."
            )


def refuse_mask_of_zeros(design: Design, layers: xr.Dataset, areas: xr.Variable) -> None:
    """Refuse to sum the whole rectangle if a layer of ones and zeros may be meant as the region."""
    predictors = maps_among(layers, design.names).values()
    if not all(map(_is_uniform, predictors)) or areas.isnull().any():
        return
    read = {*design.needed_columns, *design.optional_columns}
    for name, layer in maps_among(layers, (str(n) for n in layers if n not in read)).items():
        if layer.isin([0, 1]).all() and not _is_uniform(layer):
            raise ValueError(
                f"The model reads no map, so every cell would be summed, but {name!r} looks like a "
                "mask. If it is one, set it to NaN outside the region. If not, give area= a layer "
                "of the cells' areas."
            )


def _footprint(layer: xr.DataArray) -> xr.DataArray:
    return layer.notnull().any(extra_dims(layer)).reset_coords(drop=True)


def _is_uniform(layer: xr.DataArray) -> bool:
    """Whether all cells have one value at each time, as with a year or a unit of effort."""
    return bool((layer == layer.isel(y=0, x=0, drop=True)).all())


def _common_footprint(layers: xr.Dataset) -> xr.DataArray:
    maps = maps_among(layers, map(str, layers.data_vars))
    footprints = {name: _footprint(layer).compute() for name, layer in maps.items()}
    telling = [own for name, own in footprints.items() if not _is_uniform(maps[name])]
    either = reduce(operator.or_, telling or footprints.values())
    if not telling:
        return either
    if reduce(operator.and_, telling).sum() < (1 - NEGLIGIBLE_SHARE) * either.sum():
        smaller = [name for name, own in footprints.items() if own.sum() < either.sum()]
        raise ValueError(
            "The model reads no map, so the layers must show which cells to sum, but "
            f"{listing(smaller)} covers fewer cells than the others. Give only the layer that has "
            "values throughout the region and nowhere else."
        )
    return either
