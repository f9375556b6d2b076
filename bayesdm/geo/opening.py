"""Opening environmental layers: on one grid, within an area, with their categories."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.geo.area import Area
from bayesdm.geo.chunks import chunked
from bayesdm.geo.class_codes import has_units
from bayesdm.geo.crs import with_crs
from bayesdm.geo.grid import Grid
from bayesdm.geo.layers import Reading, ensure_layers, read_layers, with_likely_crs
from bayesdm.geo.lazy import windows
from bayesdm.geo.resampling import (
    METHODS_FOR_CLASSES,
    check_method,
    class_layers,
    cut,
    resampled,
)
from bayesdm.support.labels import layer_levels, require_names, with_levels

MOST_CATEGORIES = 10_000


def open_layers(
    source: Any,
    *,
    like: Any = None,
    resampling: str | Mapping[str, str] | None = None,
    area: Any = None,
    categorical: Iterable[str] | Mapping[str, Mapping[int, Any] | None] | None = None,
    rename: Mapping[str, str] | None = None,
    crs: Any = None,
    nodata: float | Sequence[float] | None = None,
    dim: str | Sequence[str] | None = None,
    chunks: Any = None,
) -> xr.Dataset:
    """Open rasters as named layers on one grid. Cells are read when they are needed.

    Parameters
    ----------
    source
        A file that GDAL reads, a netCDF or Zarr file, a folder, a glob, an xarray object, or a
        list of these. A mapping such as ``{2018: path, 2019: path}`` adds a dimension. So does
        each field of a path such as ``"cmip6/{gcm}_{scenario}_{period}/*.tif"``.
    like
        A file or layers, onto whose grid all layers are reprojected and resampled. Without it,
        they must share a grid.
    resampling
        A method for all layers of amounts, or ``{name: method}``: ``"average"``, ``"bilinear"``,
        ``"cubic"``, ``"nearest"``, ``"mode"``, ``"min"``, ``"max"``, ``"median"`` or ``"sum"``.
        By default amounts are averaged onto larger cells and else interpolated bilinearly, and
        categories take the commonest class or the nearest. A layer of a few whole numbers could
        be either, so it needs this or ``categorical``.
    area
        ``(west, south, east, north)`` in the grid's CRS or in degrees, polygons, or a GIS file.
        Only its window is read. A box in the grid's CRS keeps the cells that it touches. Otherwise
        cells with their centre outside the area are NaN.
    categorical
        Names of the layers that hold class codes, or ``{name: {code: label}}``. A layer whose
        file names its classes is categorical without this, unless this is ``[]``. One with only a
        colour table or a long legend could be an amount, so it needs this either way.
    rename
        ``{old: new}``. A file of one band is named after the file, other bands by their
        descriptions.
    crs
        The CRS of files that record none.
    nodata
        Stored values that mean no data, besides the one a file declares. In a file that
        declares none, -9999, -32767, -32768, -99999, -2147483648 and the largest value of a
        16- or 32-bit integer type count too, unless this is ``[]``.
    dim
        The name of a mapping's dimension: by default ``time`` for years or dates, else
        ``scenario``. Nested mappings take a list of names, the outermost first.
    chunks
        Dask chunks. By default Dask is used above 4 million cells a layer.

    Returns
    -------
    xarray.Dataset
        Floats over (..., y, x), north up, with NaN for nodata and the CRS on ``spatial_ref``.
        A resampled layer says how in its attributes ``resampling`` and ``alignment``.

    Examples
    --------
    >>> import bayesdm as bd
    >>> fine = bd.datasets.virtual_landscape((48, 64))
    >>> coarse = bd.datasets.virtual_landscape((12, 16))
    >>> sources = [coarse["bio1"], fine[["bio12", "soil"]]]
    >>> layers = bd.open_layers(sources, like=coarse, area=(4, 40, 12, 46))
    >>> layers["bio12"].shape
    (6, 8)
    >>> layers["bio12"].attrs["resampling"], layers["soil"].attrs["resampling"]
    ('average', 'mode')
    """
    classes = [categorical] if isinstance(categorical, str) else list(categorical or ())
    _check_resampling(resampling, like)
    reading = Reading(
        dict(rename or {}),
        crs,
        None if nodata is None else tuple(np.atleast_1d(nodata).astype(float)),
    )
    dims = [dim] if isinstance(dim, str) else list(dim or ())
    declared = None if categorical is None else classes
    if like is None:
        layers = with_likely_crs(
            _drop_overruled_legends(read_layers(source, reading, dims), declared)
        )
        study_area = None if area is None else Area.on(Grid.of(layers), area)
        if study_area:
            layers = cut(layers, study_area.grid, "The area")
    else:
        template = ensure_layers(like, crs)
        study_area = None if area is None else Area.on(Grid.of(template), area)
        target = study_area.grid if study_area else Grid.of(template)
        alignment = _Alignment(template, target, declared, resampling)
        layers = read_layers(source, replace(reading, align=alignment), dims)
    if unused := [old for old, new in reading.rename.items() if new not in layers]:
        require_names(unused, layers, "layer")
    require_names(
        [*classes, *(resampling if isinstance(resampling, Mapping) else ())], layers, "layer"
    )
    layers = chunked(layers, chunks)
    if study_area:
        layers = study_area.mask(layers)
    for name in classes:
        labels = categorical[name] if isinstance(categorical, Mapping) else None
        levels = labels or layer_levels(layers[name]) or _codes_in(layers[[name]], name)
        layers[name] = with_levels(layers[name], levels)
    return layers


def _check_resampling(resampling: Any, like: Any) -> None:
    if resampling is None:
        return
    if like is None:
        raise ValueError("resampling= needs like=: the file or layers whose grid is wanted.")
    for method in resampling.values() if isinstance(resampling, Mapping) else [resampling]:
        check_method(method)


def _drop_overruled_legends(layers: xr.Dataset, declared: list[str] | None) -> xr.Dataset:
    """`categorical=` overrules colour tables, and ``[]`` also overrules named classes."""
    for layer in layers.values() if declared is not None else ():
        layer.encoding.pop("has_legend", None)
        if not declared and layer_levels(layer):
            del layer.attrs["levels"]
    return layers


@dataclass(frozen=True)
class _Alignment:
    """Puts each file on `target`, which is the grid of `template` or a part of it."""

    template: xr.Dataset
    target: Grid
    declared: list[str] | None
    resampling: str | Mapping[str, str] | None

    def __call__(self, layers: xr.Dataset, origin: str, reading: Reading) -> xr.Dataset:
        layers = self._with_crs(_drop_overruled_legends(layers, self.declared))
        categorical = set()
        if self.declared != []:
            categorical = {*(self.declared or ()), *class_layers(self.template)}
        classes, methods = class_layers(layers), {}
        for name in map(str, layers):
            names = reading.names_of(name)
            if categorical.intersection(names):
                classes.add(name)
            if isinstance(self.resampling, Mapping):
                for alias in self.resampling.keys() & names:
                    methods[name] = self.resampling[alias]
            elif self.resampling and (
                name not in classes or self.resampling in METHODS_FOR_CLASSES
            ):
                methods[name] = self.resampling
        doubtful = {
            str(name)
            for name, layer in layers.items()
            if self.declared is None and name not in methods and not has_units(layer)
        }
        return resampled(layers, self.target, origin, classes, methods, doubtful)

    def _with_crs(self, layers: xr.Dataset) -> xr.Dataset:
        """A file with no CRS borrows that of the template only if it has the very same cells."""
        if "spatial_ref" in layers.coords:
            return layers
        if self.target.crs and Grid.of(layers).has_cells_of(Grid.of(self.template)):
            return with_crs(layers, self.target.crs)
        return with_likely_crs(layers)


def _codes_in(layers: xr.Dataset, name: str) -> dict[int, int]:
    codes = np.empty(0)
    for window in windows(layers):
        values = layers[name].isel(window).values
        codes = np.union1d(codes, pd.unique(values[~np.isnan(values)]))
        if len(codes) > MOST_CATEGORIES or (codes % 1 != 0).any():
            raise ValueError(
                f"Layer {name!r} cannot be categorical: it must hold whole-number codes, "
                f"{MOST_CATEGORIES:,} at most. Resample classes by nearest neighbour only."
            )
    return {int(code): int(code) for code in codes}
