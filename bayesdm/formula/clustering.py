"""How clustered records are, beyond what their predictors explain.

A quick, flexible regression takes out the predictors. Its residuals are then summed in spatial
blocks, and the variance of those sums is compared with that for independent records. The ratio is
Kish's design effect: the number of records that are worth one independent record.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd

from bayesdm.families.point_process import PointProcess
from bayesdm.formula.columns import is_text

# Prior sds of the pilot's coefficients, on the log scale.
_INTERCEPT_SD, _LINE_SD, _BEND_SD, _LEVEL_SD = 10.0, 1.5, 0.5, 1.5
_SEGMENTS = 6
_MOST_LEVELS = 40
_MOST_INTERACTING = 6
_MOST_NEWTON_STEPS = 30
# Small blocks show best that there are clusters, and large ones hold whole clusters.
_BLOCKS_ACROSS = (5, 10, 20)
# The lattice is shifted by these fractions of a block, so that its exact position matters less.
_SHIFTS = (0.0, 0.25, 0.5, 0.75)
# The excess variance, in standard errors, above which the records count as clustered.
_SIGNIFICANT = 3.0


@dataclass(frozen=True)
class Pilot:
    """A ridge regression of records and background, at its mode."""

    basis: np.ndarray  # (row, coefficient)
    covariance: np.ndarray  # (coefficient, coefficient)
    # (row,) each: the log intensity, and the log density's first and minus second derivative in it.
    eta: np.ndarray
    residuals: np.ndarray
    information: np.ndarray


def fit_pilot(
    family: PointProcess, columns: pd.DataFrame, y: np.ndarray, areas: np.ndarray
) -> Pilot:
    """Curves in each of the columns, and their interactions, by Newton's method."""
    basis = np.column_stack(list(_scaled_basis(columns, y)))
    level = np.log(y.sum() / areas.sum())

    def log_posterior(coefficients: np.ndarray) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            rows = family.log_density(level + basis @ coefficients, y, None, areas)
        return rows.sum() - coefficients @ coefficients / 2

    coefficients = np.zeros(basis.shape[1])
    for _ in range(_MOST_NEWTON_STEPS):
        eta = level + basis @ coefficients
        residuals, information = family.derivatives(eta, y, None, areas)
        weighted = basis * np.sqrt(information)[:, None]
        covariance = np.linalg.inv(weighted.T @ weighted + np.eye(len(coefficients)))
        gradient = residuals @ basis - coefficients
        step = covariance @ gradient
        if step @ gradient < 0.01:
            break
        least = log_posterior(coefficients)
        while not log_posterior(coefficients + step) >= least:
            step /= 2
        coefficients += step
    return Pilot(basis, covariance, eta, residuals, information)


def _scaled_basis(columns: pd.DataFrame, y: np.ndarray) -> Iterator[np.ndarray]:
    """Columns whose coefficients all have a standard normal prior."""
    yield np.full(len(y), _INTERCEPT_SD)
    # Records and background count alike in placing the knots.
    weights, lines = np.where(y == 1, 1 / y.sum(), 1 / (len(y) - y.sum())), []
    for _, column in columns.items():
        if is_text(column):
            levels = column.value_counts().index[:_MOST_LEVELS]
            yield from (_LEVEL_SD * column.isin([level]).to_numpy(float) for level in levels)
        elif column.nunique() > 1:
            values = column.astype(float).fillna(column.median()).to_numpy()
            shares = np.linspace(0, 1, _SEGMENTS + 1)
            knots = np.unique(np.quantile(values, shares, weights=weights, method="inverted_cdf"))
            yield from _BEND_SD * ((values[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1).T
            lines.append((values - values.mean()) / values.std())
    yield from (_LINE_SD * line for line in lines)
    yield from (_BEND_SD * product for product in _products(lines))


def _products(lines: list[np.ndarray]) -> Iterable[np.ndarray]:
    """Squares and products of the lines, or of their leading principal components if many."""
    if len(lines) > _MOST_INTERACTING:
        variances, axes = np.linalg.eigh(np.cov(lines))
        scaled = axes[:, -_MOST_INTERACTING:] / np.sqrt(variances[-_MOST_INTERACTING:].clip(1))
        lines = list(scaled.T @ lines)
    return (a * b for a, b in combinations_with_replacement(lines, 2))


def design_effect(pilot: Pilot, points: np.ndarray, y: np.ndarray) -> float:
    """At least 1, and exactly 1 unless the clustering is significant. `points` is (row, 2)."""
    is_located = np.isfinite(points).all(axis=1)
    if not (records := points[is_located & (y == 1)]).size:
        return 1.0
    low, high = np.quantile(records, [0.05, 0.95], axis=0)
    if not (extent := np.sqrt(np.prod(high - low))) > 0:
        return 1.0
    excess, errors = np.mean(
        [
            [_excess(pilot, (points - low) * across / extent + shift) for across in _BLOCKS_ACROSS]
            for shift in _SHIFTS
        ],
        axis=0,
    ).T
    return 1 + float(excess.max()) if (excess > _SIGNIFICANT * errors).any() else 1.0


def _excess(pilot: Pilot, points: np.ndarray) -> tuple[float, float]:
    """The design effect less 1 in unit squares, and its standard error for independent records."""
    from scipy.sparse import csr_array

    # A row without coordinates is in no block.
    blocks, _ = pd.factorize(np.floor(points) @ [1, 2.0**26])
    rows = np.flatnonzero(blocks >= 0)
    members = csr_array((np.ones(len(rows)), (blocks[rows], rows)), (blocks.max() + 1, len(blocks)))
    variances = members @ pilot.information
    gradients = (members * pilot.information) @ pilot.basis
    # The pilot has fitted this much of each block's variance away.
    fitted = np.sum(gradients @ pilot.covariance * gradients, axis=1)
    cross_products = (members @ pilot.residuals) ** 2 - members @ pilot.residuals**2
    # Blocks count alike, except those in which few records are expected.
    weights = 1 / (variances + np.average(variances, weights=variances) / 2)
    left = weights * (variances - fitted)
    return weights @ (cross_products + fitted) / left.sum(), np.sqrt(2 * left @ left) / left.sum()
