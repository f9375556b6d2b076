"""Putting a fit together: a trace, plus everything needed to predict from it."""

import json
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any, Literal

import numpy as np
import xarray as xr

from bayesdm.families.family import Family
from bayesdm.forest.format import FIELDS, Forest
from bayesdm.formula.preparation import Training
from bayesdm.posterior.composites import LEVELS
from bayesdm.posterior.formats import FORMAT_VERSION
from bayesdm.posterior.training_table import training_group
from bayesdm.posterior.training_times import row_times
from bayesdm.support.labels import Label

# The observed variable's name in every model, so that `az.compare` can pair them.
RESPONSE = "response"
_VERSION = version("bayesdm")

# What the draws are: one posterior; refits under bootstrap weights; pooled posteriors that each
# saw other background rows, in fits saved by 0.2.0 or earlier; a single estimate; or a weighted
# mixture of models.
type DrawKind = Literal["posterior", "bootstrap", "balanced", "point", "stacked"]


def example_rows(rows: int, most: int = 4) -> np.ndarray:
    """Evenly spaced positions, at which predictions stand in for all the training rows."""
    return np.unique(np.linspace(0, rows - 1, most).astype(int))


def assemble_fit(
    trace: xr.DataTree,
    training: Training,
    specification: Mapping[str, Any],
    *,
    forest: Forest | None = None,
    draw_kind: DrawKind = "posterior",
) -> xr.DataTree:
    """A complete fit. The forest's draws run through the trace's first chain, then the next."""
    groups = {name: _storable(node.to_dataset()) for name, node in trace.children.items()}
    family = training.design.family
    if family.has_likelihood:
        groups.setdefault("observed_data", observed_group(family, training.y))
    groups["training"] = training_group(training).assign(row_times(training.table))
    if forest is not None:
        groups["forest"] = forest_group(forest, groups["posterior"])
    fit = xr.DataTree.from_dict(groups)
    fit.attrs = _stamp(specification) | {
        "design": training.design.to_json(),
        "family": str(family),
        "link": family.link.name,
        "draw_kind": draw_kind,
    }
    return fit


def observed_group(family: Family, y: np.ndarray) -> xr.Dataset:
    # ArviZ picks its plots by whether the values are integers.
    values = y.astype(np.int64 if family.is_discrete else float)
    return xr.Dataset({RESPONSE: ("obs", values)}, {"obs": np.arange(len(y))})


def assemble_levels(by: str, fits: Mapping[Label, xr.DataTree]) -> xr.DataTree:
    """One tree that holds a separate fit for each level of the column `by`."""
    tree, first = xr.DataTree(), next(iter(fits.values()))
    tree.attrs = _stamp(json.loads(first.attrs["specification"])) | {"by": by}
    return LEVELS.put(tree, fits)


def _stamp(specification: Mapping[str, Any]) -> dict[Any, Any]:
    return {
        "bayesdm_format": FORMAT_VERSION,
        "bayesdm_version": _VERSION,
        "specification": json.dumps(specification),
    }


def _storable(group: xr.Dataset) -> xr.Dataset:
    """The group less what netCDF cannot hold: Python objects, and flags or None as attributes."""
    objects = [name for name, array in group.data_vars.items() if array.dtype == object]
    group = group.drop_vars(objects)
    group.attrs = {
        key: int(value) if isinstance(value, bool) else value
        for key, value in group.attrs.items()
        if value is not None
    }
    return group


def forest_group(forest: Forest, posterior: xr.Dataset) -> xr.Dataset:
    shape = (posterior.sizes["chain"], posterior.sizes["draw"], -1)
    dims = ("chain", "draw", "tree")
    arrays: dict[str, Any] = {
        name: (field.dims, getattr(forest, name))
        for name, field in FIELDS.items()
        if name in ("feature", "value") or (getattr(forest, name) != field.default).any()
    }
    # Empty or constant tables must survive for the indices into them to stay in bounds.
    for name in ("level_side", "surrogate_feature"):
        if getattr(forest, name).size:
            arrays[name] = (FIELDS[name].dims, getattr(forest, name))
    arrays["root"] = (dims, forest.root.reshape(shape))
    arrays["size"] = (dims, forest.sizes.astype(np.int32).reshape(shape))
    return xr.Dataset(arrays, {dim: posterior[dim].to_numpy() for dim in dims[:2]})
