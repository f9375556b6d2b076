"""Joining the results of an analysis for several levels into one, with one more dimension."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.support.labels import Label, label_coordinate

# Attributes that each level has its own value of, and that therefore become coordinates.
_SETTINGS = ("threshold", "reference")
_FINDINGS = ("extrapolated_share", "within", "verdict", "run_longer")
_CONCAT: dict[str, Any] = {"join": "outer", "data_vars": "all", "combine_attrs": "drop_conflicts"}


def join_levels(by: str, results: Mapping[Label, Any], order: np.ndarray | None = None) -> Any:
    """One result of the same type, or for a type that has no dimensions, a dict by level.

    `order` says where each row of a table that was divided among the levels went.
    """
    first = next(iter(results.values()))
    if isinstance(first, xr.DataTree):
        return xr.DataTree.from_dict(
            {
                name: join_levels(by, {k: r[name].to_dataset() for k, r in results.items()}, order)
                for name in first.children
            }
        )
    if isinstance(first, pd.DataFrame | pd.Series):
        return _join_tables(by, results)
    if not isinstance(first, xr.Dataset | xr.DataArray):
        return dict(results)
    if by in first.dims:
        raise ValueError(
            f"This result has its own dimension {by!r}. Rename that column, and refit."
        )
    are_flags = all(isinstance(level, bool) for level in results)
    labels = np.array(list(results)) if are_flags else label_coordinate(list(results))
    arrays = list(results.values())
    if order is not None and all("obs" in array.dims for array in arrays):
        return _join_rows(by, labels, arrays, order)
    joined = xr.concat(_alignable(arrays), pd.Index(labels, name=by), **_CONCAT)
    own = _own_values(arrays, (*_SETTINGS, *_FINDINGS))
    joined = joined.assign_coords({name: (by, values) for name, values in own.items()})
    return joined.assign_attrs(by=by)


def _join_rows(by: str, labels: np.ndarray, arrays: list[Any], order: np.ndarray) -> Any:
    counts = [array.sizes["obs"] for array in arrays]
    own = {by: labels} | _own_values(arrays, _SETTINGS)
    joined = xr.concat(arrays, "obs", **_CONCAT)
    joined = joined.assign_coords({name: ("obs", a.repeat(counts)) for name, a in own.items()})
    # An analysis that merges rows, such as those of an ensemble, leaves no order to return to.
    return joined.isel(obs=order) if sum(counts) == len(order) else joined


def _own_values(arrays: list[Any], names: tuple[str, ...]) -> dict[str, np.ndarray]:
    shared = [name for name in names if all(name in array.attrs for array in arrays)]
    return {name: np.array([array.attrs[name] for array in arrays]) for name in shared}


def _alignable(arrays: list[Any]) -> list[Any]:
    """Where levels have different rows and a label repeats, rows are told apart by position."""
    indexes = [array.indexes["obs"] for array in arrays if "obs" in array.indexes]
    if all(index.is_unique for index in indexes) or all(map(indexes[0].equals, indexes)):
        return arrays
    return [array.assign_coords(obs=np.arange(array.sizes["obs"])) for array in arrays]


def _join_tables(by: str, tables: Mapping[Label, Any]) -> Any:
    """Attributes that differ go by level; those that are dicts, by level and key."""
    first = next(iter(tables.values()))
    joined = pd.concat(tables, names=["level" if by in first.index.names else by])
    for name, value in first.attrs.items():
        values = {level: table.attrs.get(name) for level, table in tables.items()}
        if all(other == value for other in values.values()):
            joined.attrs[name] = value
        elif isinstance(value, dict):
            entries = (
                (level, *entry) for level in tables for entry in (values[level] or {}).items()
            )
            joined.attrs[name] = {(level, key): entry for level, key, entry in entries}
        else:
            joined.attrs[name] = values
    return joined
