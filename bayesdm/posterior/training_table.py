"""The training table as a group of plain arrays, since column names need not suit netCDF."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.formula.design import Design
from bayesdm.formula.preparation import Training
from bayesdm.posterior.training_times import last_times
from bayesdm.support.labels import plain_label
from bayesdm.support.streams import data_digest


def training_group(training: Training) -> xr.Dataset:
    table, design, x = training.table, training.design, training.rows.x
    with np.errstate(over="ignore"):
        narrow = x.astype(np.float32)
    is_lossless = all(np.array_equal(a, b, equal_nan=True) for a, b in zip(narrow, x, strict=True))
    arrays: dict[str, Any] = {
        "predictors": (("predictor", "obs"), narrow if is_lossless else x),
        "response": ("obs", training.y.copy()),
    }
    for position, name in enumerate(design.other_columns):
        arrays[f"column_{position}"] = _stored(table[name])
    for position, name in enumerate(design.reserved):
        column = table[name]
        values = column.to_numpy(float) if column.dtype.kind in "iuf" else column.factorize()[0]
        arrays[f"reserved_{position}"] = ("obs", values.copy())
    if design.coordinates:
        points = table[list(design.coordinates)].to_numpy(float, na_value=np.nan, copy=True)
        arrays["coordinates"] = (("obs", "axis"), points)
    attrs = {"table_attrs": json.dumps(table.attrs, default=str, skipkeys=True)}
    attrs["last_times"] = last_times(table)
    attrs["identity"] = str(data_digest(training.y, x))
    return xr.Dataset(arrays, {"obs": _row_labels(table)}, attrs)


def table_group(table: pd.DataFrame) -> xr.Dataset:
    """Any table, for `group_table` to give back."""
    arrays = {f"column_{i}": _stored(column) for i, (_, column) in enumerate(table.items())}
    attrs = {"columns": list(table.columns), "table_attrs": table.attrs}
    texts = {name: json.dumps(value, default=str, skipkeys=True) for name, value in attrs.items()}
    return xr.Dataset(arrays, {"obs": _row_labels(table)}, texts)


def group_table(group: xr.DataTree) -> pd.DataFrame:
    names = enumerate(json.loads(group.attrs["columns"]))
    columns = {name: _restored(group[f"column_{i}"]) for i, name in names}
    table = pd.DataFrame(columns, index=group["obs"].to_numpy())
    table.attrs = json.loads(group.attrs["table_attrs"])
    return table


def _row_labels(table: pd.DataFrame) -> np.ndarray:
    index = table.index
    return index.to_numpy() if index.dtype.kind in "iuf" else index.map(str).to_numpy(object)


def _stored(column: pd.Series) -> xr.Variable:
    """Numbers as they are, and anything else as positions among its labels, or -1 for a gap."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf":
        return xr.Variable("obs", column.to_numpy(copy=True))
    is_category = isinstance(column.dtype, pd.CategoricalDtype)
    codes, labels = pd.factorize(column, sort=is_category)
    attrs = {"ordered": int(column.cat.ordered)} if is_category else {}
    return xr.Variable(
        "obs", codes, {"labels": json.dumps(list(map(plain_label, labels))), **attrs}
    )


def _restored(column: Any) -> Any:
    if "labels" not in column.attrs:
        return column.to_numpy()
    labels, codes = pd.Index(json.loads(column.attrs["labels"])), column.to_numpy()
    if "ordered" in column.attrs:
        return pd.Categorical.from_codes(codes, labels, bool(column.attrs["ordered"]))
    return pd.Series(labels).reindex(codes).array


def labelled(design: Design, y: np.ndarray) -> Any:
    """Encoded responses as the table had them."""
    return pd.Index(design.classes)[y.astype(int)] if design.classes else design.family.labelled(y)


def stored_table(design: Design, stored: xr.DataTree, x: np.ndarray) -> pd.DataFrame:
    """The rows that were fitted, in the columns that were used."""
    columns: dict[str, Any] = {design.response: labelled(design, stored["response"].to_numpy())}
    if design.coordinates:
        columns |= zip(design.coordinates, stored["coordinates"].to_numpy().T, strict=True)
    for predictor, values in zip(design.predictors, x, strict=True):
        columns[predictor.name] = values
        if predictor.levels is not None:
            codes = np.nan_to_num(values, nan=-1).astype(int)
            columns[predictor.name] = pd.Categorical.from_codes(
                codes, pd.Index(predictor.levels), predictor.ordered
            )
    for position, name in enumerate(design.other_columns):
        columns[name] = _restored(stored[f"column_{position}"])
    for position, name in enumerate(design.reserved):
        columns.setdefault(name, stored[f"reserved_{position}"].to_numpy())
    table = pd.DataFrame(columns, index=stored["obs"].to_numpy(), copy=False)
    table.attrs = json.loads(stored.attrs["table_attrs"])
    return table
