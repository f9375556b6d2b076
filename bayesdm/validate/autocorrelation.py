"""Moran's I: whether residuals at neighbouring places resemble each other."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.special import ndtr

from bayesdm.geo.crs import LONLAT
from bayesdm.geo.geometry import to_cartesian_km
from bayesdm.validate.spatial_blocks import Points

NEIGHBOURS = 8


class Neighbourhood:
    """Equal weights on the nearest other places. Rows at one place count once, by their mean.

    Otherwise repeated visits would be their own neighbours, and hide what lies around them.
    """

    def __init__(self, points: Points, case_weights: np.ndarray | None = None) -> None:
        located = np.isfinite(points.x + points.y)
        places, place_of = np.unique(
            points.x[located] + 1j * points.y[located], return_inverse=True
        )
        self.size = len(places)
        if not self.is_usable:
            return
        x, y = places.real, places.imag
        positions = to_cartesian_km(x, y, LONLAT) if points.on_earth else np.column_stack([x, y])
        nearest = KDTree(positions).query(positions, NEIGHBOURS + 1)[1][:, 1:].ravel()
        starts = np.arange(self.size + 1) * NEIGHBOURS
        self.weights = sparse.csr_array(
            (np.full(len(nearest), 1 / NEIGHBOURS), nearest, starts), (self.size, self.size)
        )
        counts = np.ones(len(points.x)) if case_weights is None else case_weights
        counts = counts[located]
        shares = counts / np.bincount(place_of, counts)[place_of]
        # (place, row): it takes the mean of the rows at each place.
        self._averaging = sparse.csr_array(
            (shares, (place_of, np.flatnonzero(located))), (self.size, len(located))
        )

    @property
    def is_usable(self) -> bool:
        return self.size > 2 * NEIGHBOURS

    def morans_i(self, residuals: np.ndarray) -> Any:
        """One number for residuals (row,), or one for each draw of (row, draw)."""
        z = self._standardised(residuals)
        return (z * (self.weights @ z)).mean(axis=0)

    def p_value(self, residuals: np.ndarray) -> float:
        """The chance of so high an I if the residuals were shuffled among the places.

        The normal approximation of Cliff and Ord (1981), Spatial Processes.
        """
        n, weights = float(self.size), self.weights
        s1 = (weights + weights.T).power(2).sum() / 2
        s2 = np.square(1 + weights.sum(axis=0)).sum()
        kurtosis = np.mean(self._standardised(residuals) ** 4)
        second_moment = (
            n * ((n * n - 3 * n + 3) * s1 - n * s2 + 3 * n * n)
            - kurtosis * ((n * n - n) * s1 - 2 * n * s2 + 6 * n * n)
        ) / ((n - 1) * (n - 2) * (n - 3) * n * n)
        expected = -1 / (n - 1)
        excess = self.morans_i(residuals) - expected
        return float(ndtr(-excess / np.sqrt(second_moment - expected**2)))

    def place_means(self, residuals: np.ndarray) -> np.ndarray:
        return self._averaging @ residuals

    def _standardised(self, residuals: np.ndarray) -> np.ndarray:
        means = self.place_means(residuals)
        sd = means.std(axis=0)
        return (means - means.mean(axis=0)) / np.where(sd > 0, sd, np.nan)
