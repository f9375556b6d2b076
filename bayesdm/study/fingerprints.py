"""Digests of content, which say whether a finished step is still right."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.geo.crs import layers_crs
from bayesdm.geo.lazy import windows


def of_settings(*settings: Any) -> str:
    """A digest of data that JSON can hold."""
    return hashlib.sha256(json.dumps(settings, default=str).encode()).hexdigest()


def of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def of_table(table: pd.DataFrame) -> str:
    rows = pd.util.hash_pandas_object(table).to_numpy()
    kinds = {str(name): repr(dtype) for name, dtype in table.dtypes.items()}
    return of_settings(hashlib.sha256(rows.tobytes()).hexdigest(), kinds, table.attrs)


def of_polygons(frame: Any) -> str:
    shapes = hashlib.sha256(b"".join(frame.geometry.to_wkb())).hexdigest()
    return of_settings(shapes, frame.crs and frame.crs.to_wkt())


def of_layers(layers: xr.Dataset) -> str:
    """A digest of the cells as they are read, so that no file behind them can change unseen."""
    cells = hashlib.sha256()
    for window in windows(layers):
        for layer in layers.isel(window).compute().values():
            cells.update(np.ascontiguousarray(layer.values).data)
    crs = layers_crs(layers)
    axes = {str(dim): index.tolist() for dim, index in layers.indexes.items()}
    described = {str(name): [layer.dims, layer.attrs] for name, layer in layers.items()}
    return of_settings(cells.hexdigest(), axes, described, crs and crs.to_wkt())
