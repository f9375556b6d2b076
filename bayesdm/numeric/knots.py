"""The knots that carry a field: which sites they are, their order, and their neighbours."""

from typing import TYPE_CHECKING

import numpy as np

from bayesdm.numeric.jit import FAST_MATH, kernel
from bayesdm.numeric.matern import distance

if TYPE_CHECKING:
    from scipy.spatial import KDTree

# The few knots that reach farthest back in the order would set the bandwidth for all.
_SHARE_WITH_FULL_REACH = 0.98
# Isolated knots are picked first, and may be wrong coordinates. This many do not set the axis.
_STRAYS = 16


@kernel(fastmath=FAST_MATH)
def farthest_points(points: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Pick points one by one, each as far as can be from those before it, until none differs.

    Returns their positions, and that distance for each but the first.
    """
    x, y, z = points[:, 0].copy(), points[:, 1].copy(), points[:, 2].copy()
    squares = (x - x.mean()) ** 2 + (y - y.mean()) ** 2 + (z - z.mean()) ** 2
    picked, gaps = np.full(most, squares.argmin()), np.zeros(most)
    squares[:] = np.finfo(np.float64).max
    for count in range(1, most):
        at_x, at_y, at_z = points[picked[count - 1]]
        for i in range(len(x)):
            squares[i] = min(
                squares[i], (x[i] - at_x) ** 2 + (y[i] - at_y) ** 2 + (z[i] - at_z) ** 2
            )
        picked[count] = squares.argmax()
        gaps[count] = np.sqrt(squares[picked[count]])
        if gaps[count] == 0:
            return picked[:count], gaps[1:count]
    return picked, gaps[1:]


def spread_knots(points: np.ndarray, most: int) -> np.ndarray:
    """(knot, 3): evenly spread sites, in order along their long axis to keep neighbours close."""
    knots = points[farthest_points(points, most)[0]]
    core = knots[min(_STRAYS, len(knots) // 4) :]
    axis = np.linalg.eigh(np.cov(core.T))[1][:, -1]
    return knots[np.argsort(knots @ axis, kind="stable")]


def earlier_neighbours(knots: np.ndarray, count: int) -> np.ndarray:
    """(knot, count): the nearest of the knots before each one; -1 where there are too few."""
    nearest, own = _nearest_earlier(knots, count, len(knots)), np.arange(len(knots))[:, None]
    reach = np.where(nearest < 0, 0, own - nearest).max(axis=1)
    return _nearest_earlier(knots, count, int(np.quantile(reach, _SHARE_WITH_FULL_REACH)) + count)


@kernel
def _nearest_earlier(knots: np.ndarray, count: int, reach: int) -> np.ndarray:
    nearest, gaps = np.full((len(knots), count), -1), np.empty(count)
    for i in range(len(knots)):
        gaps[:] = np.inf
        for j in range(i - 1, max(i - reach, 0) - 1, -1):
            gap, place = distance(knots[i], knots[j]), count - 1
            if gap < gaps[place]:
                while place and gap < gaps[place - 1]:
                    gaps[place], nearest[i, place] = gaps[place - 1], nearest[i, place - 1]
                    place -= 1
                gaps[place], nearest[i, place] = gap, j
    return nearest


def search_tree(points: np.ndarray) -> "KDTree":
    from scipy.spatial import KDTree

    return KDTree(points, balanced_tree=False)


def nearest_knots(tree: "KDTree", points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Distances and positions, both (point, count) or less if there are fewer knots."""
    gaps, nearest = tree.query(points, range(1, min(count, tree.n) + 1))
    return gaps, np.ascontiguousarray(nearest)
