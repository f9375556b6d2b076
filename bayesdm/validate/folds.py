"""Dividing a table's rows into folds for cross-validation."""

import numbers
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesdm.formula.columns import require_columns
from bayesdm.support.labels import listing, require_names
from bayesdm.validate.copies import copy_groups
from bayesdm.validate.spatial_blocks import (
    default_sides,
    fewest_per_class,
    locate_rows,
    plane_points,
    square_blocks,
)

METHODS = ("auto", "spatial", "random", "group", "time")
# Fewer blocks would make the result hang on the luck of the deal; more would bring held-out rows
# close to training rows.
BLOCKS_PER_FOLD = 8


class Folds(NamedTuple):
    """Each row's fold, counted from 0, and in words how they were made."""

    of_row: np.ndarray
    description: str
    # (row,) from 0: the block, group or set of copies that was dealt to a fold whole.
    cluster: np.ndarray

    @property
    def number(self) -> int:
        return int(self.of_row.max()) + 1


def make_folds(
    table: pd.DataFrame,
    method: str = "auto",
    folds: int = 5,
    response: str | None = None,
    column: str | None = None,
    block_km: float | None = None,
    random_seed: int | np.random.Generator | None = 0,
) -> np.ndarray:
    """Give each row of a table a fold for cross-validation.

    Parameters
    ----------
    table
        One row for each observation.
    method
        "spatial" deals square blocks of ground to the folds, "group" deals the levels of `column`,
        "time" cuts `column` into consecutive periods, and "random" deals single rows, each with
        its copies. "auto" is "group" if `column` is given, "spatial" if the table has
        coordinates, and else "random".
    folds
        How many. With fewer groups or times than this, each is a fold of its own.
    response
        The column whose classes are spread evenly over the folds; by default `presence`, if there
        is one. Every spatial fold holds both classes of a binary response.
    column
        The groups or the times. Times default to the column `year`.
    block_km
        The side of a block. By default there are about eight blocks to a fold, or more if the
        presences would otherwise fall in too few.
    random_seed
        Fixes the deal.

    Returns
    -------
    numpy.ndarray
        The fold of each row, counted from 0.

    References
    ----------
    Roberts et al. (2017), Cross-validation strategies for data with temporal, spatial,
    hierarchical, or phylogenetic structure. Ecography 40, 913-929.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> bd.make_folds(pd.DataFrame({"year": [2001, 2002, 2003, 2004]}), "time", folds=2).tolist()
    [0, 0, 1, 1]
    """
    return plan_folds(table, method, folds, response, column, block_km, random_seed).of_row


def plan_folds(
    table: pd.DataFrame,
    method: str,
    folds: int,
    response: str | None,
    column: str | None,
    block_km: float | None,
    random_seed: int | np.random.Generator | None,
    predictors: Sequence[str] | None = None,
    blocks_per_fold: int = BLOCKS_PER_FOLD,
) -> Folds:
    """`make_folds`, with a description for reports. Rows alike in `predictors` are copies."""
    if not isinstance(folds, numbers.Integral) or not 2 <= folds <= len(table):
        raise ValueError(
            f"folds must be a whole number from 2 to the {len(table):,} rows; got {folds!r}."
        )
    response = "presence" if response is None and "presence" in table else response
    method = _settled_method(table, method, response, column, block_km)
    classes, rng = _classes(table, response), np.random.default_rng(random_seed)
    if method == "random":
        copies = copy_groups(table, predictors, response, folds)
        together = ", with copies of a row together" if copies.max() + 1 < len(table) else ""
        of_row = _deal_in_turn(copies, classes, folds, rng)
        return Folds(of_row, f"{folds} random folds{together}", copies)
    if method == "spatial":
        return _spatial(table, response, classes, folds, block_km, blocks_per_fold, rng)
    column = column or "year"
    levels = _ordered_levels(table, column, method)
    folds = min(folds, levels.max() + 1)
    if method == "time":
        return Folds(_periods(levels, folds), f"{folds} consecutive periods of {column}", levels)
    of_row = _deal(levels, classes, folds, rng)
    return Folds(of_row, f"{folds} folds of whole levels of {column}", levels)


def _settled_method(
    table: pd.DataFrame, method: str, response: str | None, column: str | None, block_km: object
) -> str:
    require_names([method], METHODS, "method of making folds")
    if method == "auto":
        is_spatial = block_km is not None or locate_rows(table, response) is not None
        method = "group" if column else "spatial" if is_spatial else "random"
    if method == "group" and column is None:
        raise ValueError("Folds by group need the column of groups. Name it with column=.")
    if column is not None and method not in ("group", "time"):
        raise ValueError(f"column= is for folds by group or time, and these are {method}.")
    if block_km is not None and method != "spatial":
        raise ValueError(f"block_km= is for spatial folds, not for the method {method!r}.")
    return method


def _classes(table: pd.DataFrame, response: str | None) -> np.ndarray:
    """Each row's class, counted from 0. A continuous response is all one class."""
    if response is not None:
        require_columns(table, [response])
        codes, labels = pd.factorize(table[response], sort=True)
        if len(labels) == 2 or table[response].dtype.kind not in "iuf":
            return np.maximum(codes, 0)
    return np.zeros(len(table), np.int64)


def _ordered_levels(table: pd.DataFrame, column: str, method: str) -> np.ndarray:
    require_columns(table, [column])
    values = table[column]
    has_order = values.dtype.kind in "iufMmb" or isinstance(values.dtype, pd.PeriodDtype)
    if method == "time" and not (has_order or getattr(values.dtype, "ordered", False)):
        raise ValueError(
            f"Column {column!r} holds text, which need not sort by time. Convert it to years, or "
            "to dates with pandas.to_datetime."
        )
    codes, labels = pd.factorize(values, sort=True)
    if (codes < 0).any():
        raise ValueError(
            f"Column {column!r} is missing in {(codes < 0).sum():,} rows, which therefore belong "
            "to no fold. Fill it in or drop those rows."
        )
    if len(labels) < 2:
        raise ValueError(f"Column {column!r} is {listing(labels)} in every row: none to hold out.")
    return codes


def _periods(times: np.ndarray, folds: int) -> np.ndarray:
    """Runs of consecutive times, each with as near its share of the remaining rows as can be."""
    rows_before = np.append(0, np.cumsum(np.bincount(times)))
    starts = [0]
    for remaining in range(folds, 1, -1):
        used = rows_before[starts[-1]]
        allowed = np.arange(starts[-1] + 1, len(rows_before) - remaining + 1)
        misses = np.abs(rows_before[allowed] - used - (len(times) - used) / remaining)
        starts.append(allowed[misses.argmin()])
    return np.searchsorted(starts, times, side="right") - 1


def _deal_in_turn(
    groups: np.ndarray, classes: np.ndarray, folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Many small groups to folds like cards, class by class and the largest first."""
    sizes, class_of = np.bincount(groups), pd.Series(classes).groupby(groups).max().to_numpy()
    of_group = np.empty(len(sizes), np.int64)
    of_group[np.lexsort((rng.random(len(sizes)), -sizes, class_of))] = np.arange(len(sizes)) % folds
    return of_group[groups]


def _deal(
    groups: np.ndarray, classes: np.ndarray, folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Whole groups to folds, so that each fold has about its share of each class."""
    from sklearn.model_selection import StratifiedGroupKFold

    if groups.max() + 1 == folds:
        return groups.astype(np.int64)
    # A class too rare to reach every fold is dealt along with the commonest.
    counts = np.bincount(classes)
    classes = np.where(counts[classes] < folds, counts.argmax(), classes)
    classes = classes if counts.max() >= folds else np.zeros_like(classes)
    splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=int(rng.integers(2**32)))
    of_row = np.empty(len(groups), np.int64)
    for fold, (_, held_out) in enumerate(splitter.split(groups, classes, groups)):
        of_row[held_out] = fold
    return np.unique(of_row, return_inverse=True)[1]


def _spatial(
    table: pd.DataFrame,
    response: str | None,
    classes: np.ndarray,
    folds: int,
    block_km: float | None,
    blocks_per_fold: int,
    rng: np.random.Generator,
) -> Folds:
    points = plane_points(table, response, block_km)
    # With three or more classes, a local one cannot be expected in every fold.
    vital = classes if classes.max() == 1 else np.zeros_like(classes)
    sides = [block_km] if block_km else default_sides(points, vital, folds, blocks_per_fold)
    for side in sides:
        blocks = square_blocks(points, side)
        if fewest_per_class(blocks, vital) < folds:
            continue
        of_row = _deal(blocks, classes, folds, rng)
        if fewest_per_class(of_row, vital) == folds:
            size = f"{side:,.0f}" if side >= 100 else f"{side:.3g}"
            unit = "km" if points.on_earth else "coordinate units"
            words = f"{folds} spatial folds of {blocks.max() + 1} blocks, {size} {unit} wide"
            return Folds(of_row, words, blocks)
    what = f"the rarer class of {response!r}" if vital.any() else "the table"
    raise ValueError(
        f"The rows of {what} lie in {fewest_per_class(blocks, vital)} blocks, too few to share "
        f"among {folds} folds. Use fewer folds, a smaller block_km, or method='random'."
    )
