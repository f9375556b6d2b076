"""Running any analysis on each of the fits made by `fit(..., by=column)`."""

import inspect
import json
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.formula.columns import encode_labels, level_positions
from bayesdm.posterior.fit import Fit, level_fits
from bayesdm.posterior.formats import current
from bayesdm.posterior.joining import join_levels
from bayesdm.posterior.new_data import NewData, as_new_data, with_group, with_index_columns
from bayesdm.posterior.options import Options
from bayesdm.posterior.species.effects import work_shared_by_species
from bayesdm.support.labels import Label, listing

# The arguments in which analyses take the rows or cells that are divided among the levels.
_DATA_ARGUMENTS = ("new", "layers", "table")


def has_levels(idata: Any) -> bool:
    return isinstance(idata, xr.DataTree) and "by" in idata.attrs


def failed_levels(idata: xr.DataTree) -> dict[Label, str]:
    """Those that have no fit, each with the cause."""
    return dict(json.loads(idata.attrs.get("failed", "[]")))


def with_verdicts(result: xr.Dataset) -> xr.Dataset:
    """A check's result, whose attribute `verdict` has a line for each level if it has several."""
    if "verdict" not in result.coords:
        return result
    [by] = result["verdict"].dims
    verdicts = zip(result[by].values, result["verdict"].values, strict=True)
    return result.assign_attrs(verdict="\n".join(f"{by} {level}: {v}" for level, v in verdicts))


def all_fits(idata: xr.DataTree, options: Options | None = None) -> list[Fit]:
    """The fit, or that of each level."""
    trees = level_fits(idata).values() if has_levels(idata) else [idata]
    return [Fit(tree, options) for tree in trees]


def first_fit(idata: xr.DataTree, options: Options | None = None) -> Fit:
    """The fit, or that of its first level, for what all levels share."""
    return Fit(next(iter(level_fits(idata).values())) if has_levels(idata) else idata, options)


def for_each_level[F: Callable[..., Any]](analysis: F) -> F:
    """Let a function of `idata` take fits by level too, as `map_levels` does."""
    signature = inspect.signature(analysis)
    data_names = [name for name in _DATA_ARGUMENTS if name in signature.parameters]

    @wraps(analysis)
    def by_level(idata: Any, *args: Any, **keywords: Any) -> Any:
        if not has_levels(idata):
            return analysis(idata, *args, **keywords)
        given = signature.bind(idata, *args, **keywords).arguments
        if asked := given.get("by"):  # The levels give their own dimension already.
            if asked == idata.attrs["by"]:
                del given["by"]
            elif not isinstance(asked, str):
                given["by"] = [name for name in asked if name != idata.attrs["by"]]
        names = [name for name in data_names if given.get(name) is not None]
        data = [given[name] for name in names]
        if data and given.get("group") is not None:
            design = first_fit(idata, Options(component=given.get("component"))).design
            data[0] = with_group(design, as_new_data(data[0]), given.pop("group"))

        def of_level(fit: xr.DataTree, *parts: NewData) -> Any:
            return analysis(**given | dict(zip(names, parts, strict=True)) | {"idata": fit})

        return map_levels(of_level, idata, *data)

    return cast(F, by_level)


@work_shared_by_species()
def map_levels[T](analysis: Callable[..., T], idata: xr.DataTree, *data: NewData | None) -> T:
    """`analysis(fit, *data)`, for one fit or for each level's.

    Where data have the `by` column or dimension, each level gets its own part, and otherwise all.
    Results over the rows of the first table return to its order. Any others gain a first dimension
    of levels.
    """
    idata = current(idata)
    data = tuple(None if new is None else as_new_data(new) for new in data)
    if not has_levels(idata):
        return analysis(idata, *data)
    by, fits = idata.attrs["by"], level_fits(idata)
    divided = [_parts(idata, new, list(fits)) for new in data]
    levels, order = divided[0] if divided else (fits, None)
    results = {}
    for level in levels:
        try:
            if not all(level in parts for parts, _ in divided):
                raise ValueError("The table has no rows. Add some, or drop that column from it.")
            results[level] = analysis(fits[level], *(parts[level] for parts, _ in divided))
        except ValueError as error:
            raise ValueError(f"Where {by} is {level!r}: {error}") from error
    return join_levels(by, results, order)


def _refuse_failed_levels(idata: xr.DataTree, new: NewData) -> None:
    by = idata.attrs["by"]
    asked = pd.unique(np.ravel(new[by])) if by in new else ()
    for level, reason in failed_levels(idata).items():
        if (level_positions(asked, [level]) == 0).any():
            raise ValueError(
                f"There is no fit where {by} is {level!r}, so leave those rows out. Fitting it "
                f"failed: {reason}"
            )


def _is_wide(table: pd.DataFrame, by: str, levels: list[Label]) -> bool:
    """Whether it has a column for a species, as the table of `fit(..., species=)` does."""
    return by == "species" and by not in table and any(level in table for level in levels)


def _parts(
    idata: xr.DataTree, new: NewData | None, levels: list[Label]
) -> tuple[Mapping[Label, NewData | None], np.ndarray | None]:
    """Each level's data and, for a table that was split, where each row went."""
    if new is None:
        return dict.fromkeys(levels), None
    by, new = idata.attrs["by"], with_index_columns(new)
    _refuse_failed_levels(idata, new)
    if isinstance(new, xr.Dataset) and by in new.coords:
        new = new if by in new.dims else new.expand_dims(by)
        positions = encode_labels(pd.Series(new[by].to_numpy(), name=by), levels).astype(int)
        return {levels[p]: new.isel({by: i}, drop=True) for i, p in enumerate(positions)}, None
    if isinstance(new, pd.DataFrame) and _is_wide(new, by, levels):
        response = first_fit(idata).design.response
        shared = new.drop(columns=response, errors="ignore")
        own = {level: {response: new[level]} if level in new else {} for level in levels}
        return {level: shared.assign(**column) for level, column in own.items()}, None
    if isinstance(new, xr.Dataset) or by not in new or new.empty:
        return dict.fromkeys(levels, new), None
    if new[by].isna().any():
        raise ValueError(
            f"Column {by!r} has missing values. Give each row one of {listing(levels)}."
        )
    positions = encode_labels(new[by], levels).astype(int)
    order = np.argsort(np.argsort(positions, kind="stable"))
    return {levels[p]: new[positions == p] for p in np.unique(positions)}, order
