"""Labelling points and cells by the polygon that they lie in."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.geo.coordinates import point_coordinates
from bayesdm.geo.layers import ensure_layers
from bayesdm.geo.polygon_cells import cells_in_polygons
from bayesdm.geo.polygons import Polygons, read_polygons
from bayesdm.records.meaning import with_bookkeeping
from bayesdm.support.labels import listing, plain_label, require_names, with_levels
from bayesdm.support.warning import warn


def label_points(
    table: pd.DataFrame,
    polygons: Any,
    column: str | None = None,
    *,
    name: str | None = None,
    nearest_km: float = 0,
) -> pd.DataFrame:
    """Add to a table the label of the polygon that each row lies in, to group by.

    Parameters
    ----------
    table
        Rows with coordinates, such as a training table.
    polygons
        A GeoDataFrame or a GIS file, in any CRS. Where polygons overlap, the first wins.
    column
        The polygons' column of labels. Not needed if they have only one.
    name
        The new column's name; `column` by default.
    nearest_km
        A point outside every polygon takes the nearest within this distance, as on a coast.
        Others get a missing label, and a warning counts them.

    Returns
    -------
    pandas.DataFrame
        A copy of the table with a categorical column. A formula's ``.`` skips it.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> points = pd.DataFrame({"lon": [1.0], "lat": [39.0]})
    >>> bd.label_points(points, bd.datasets.virtual_regions())["region"].tolist()
    ['southwest']
    """
    regions = read_polygons(polygons)
    column, codes, labels = _labels(regions, column)
    found = Polygons.of(regions, nearest_km).find(*point_coordinates(table))
    if len(found) and (found < 0).all():
        raise ValueError("No row lies in any polygon. Check the CRS of the points and polygons.")
    if outside := int((found < 0).sum()):
        warn(
            f"{outside:,} of {len(table):,} rows lie in no polygon and have no {name or column}. "
            "Set nearest_km to give them the nearest."
        )
    labelled = with_bookkeeping(table, [name or column])
    values = pd.Categorical.from_codes(np.append(codes, -1)[found], labels)
    labelled[name or column] = values.remove_unused_categories()
    return labelled


def label_cells(
    layers: Any,
    polygons: Any,
    column: str | None = None,
    *,
    name: str | None = None,
    nearest_km: float = 0,
) -> xr.Dataset:
    """Add a categorical layer of the polygon that each cell's centre lies in.

    The arguments are those of `label_points`. Cells in no polygon are NaN. The new layer is
    lazy, and is worked out block by block.

    Examples
    --------
    >>> import bayesdm as bd
    >>> layers = bd.datasets.virtual_landscape((30, 40))
    >>> bd.label_cells(layers, bd.datasets.virtual_regions(), name="zone")["zone"].dims
    ('y', 'x')
    """
    layers, regions = ensure_layers(layers), read_polygons(polygons)
    column, codes, labels = _labels(regions, column)
    values = np.append(np.where(codes < 0, np.nan, codes + 1), np.nan)
    layer = cells_in_polygons(Polygons.of(regions, nearest_km), layers, values.astype(np.float32))
    return layers.assign(
        {name or column: with_levels(xr.DataArray(layer), dict(enumerate(labels, 1)))}
    )


def _labels(regions: Any, column: str | None) -> tuple[str, np.ndarray, list[Any]]:
    """The column of labels, each polygon's place among the labels, and the sorted labels."""
    columns = [name for name in regions.columns if name != regions.geometry.name]
    if column is None:
        if len(columns) != 1:
            choices = listing(columns, most=30) or "none"
            raise ValueError(f"Name the polygons' column of labels. They have {choices}.")
        column = columns[0]
    require_names([column], columns)
    codes, labels = pd.factorize(regions[column].to_numpy(), sort=True)
    return column, codes, [plain_label(label) for label in labels]
