"""Draws of a field anywhere, given its draws at the knots."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np

from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.field.block import STEP, grid_shape, same_place, site_weights
from bayesdm.formula.terms.term import Effect
from bayesdm.formula.variables import Draws
from bayesdm.numeric.jit import kernel
from bayesdm.numeric.knots import nearest_knots, search_tree
from bayesdm.numeric.matern import WAVES, Kriging, Shape, draw_waves, krige, sum_waves

if TYPE_CHECKING:
    from scipy.spatial import KDTree


NEIGHBOURS = 16


@dataclass(frozen=True)
class FieldEffect(Effect):
    """A fitted site has the values that it was fitted with.

    Any other place has a draw from the prior, plus the kriged difference between the fit and that
    draw at the nearest knots (Matheron's rule). The prior's draw is a sum of waves, and so a
    function of the place alone. Inside, the draws are in order of their shape.
    """

    label: str
    # By which the fit interpolated its sites, and the farthest that one is from a knot.
    site_shape: Shape
    gap: float
    knots: "KDTree"
    sites: "KDTree"
    # The draws of `shapes[r]` are those from `starts[r]` up to `starts[r + 1]`.
    shapes: list[Shape]
    starts: np.ndarray
    # Where each of the fit's draws is in that order.
    places: np.ndarray
    sd: np.ndarray
    at_knots: np.ndarray = field(repr=False)  # (knot, draw)
    waves: np.ndarray = field(repr=False)
    # `at_knots` less the prior's draw, in sds.
    differences: np.ndarray = field(repr=False)

    @classmethod
    def of(cls, label: str, knots: np.ndarray, site_shape: Shape, gap: float, fit: Draws) -> Self:
        logs = np.log([fit.parameter(f"{label}_range"), fit.parameter(f"{label}_smoothness")])
        steps, which = np.unique(np.round(logs.T / STEP), axis=0, return_inverse=True)
        shapes, order = [grid_shape(*pair) for pair in steps], np.argsort(which, kind="stable")
        starts = np.append(0, np.bincount(which).cumsum())
        uniforms = np.split(fit.stream(label).by_draw(_uniforms, 0, WAVES)[order], starts[1:-1])
        waves = np.ascontiguousarray(np.dstack(list(map(draw_waves, uniforms, shapes))))
        sd = fit.parameter(f"{label}_sd")[order].astype(np.float32)
        at_knots = np.ascontiguousarray(fit.parameter(label)[order].T, np.float32)
        return cls(
            label,
            site_shape,
            gap,
            search_tree(knots),
            search_tree(fit.known_rows.inputs[label]),
            shapes,
            starts,
            np.argsort(order),
            sd,
            at_knots,
            waves,
            at_knots / sd - sum_waves(_local(knots, knots), waves),
        )

    def __call__(self, rows: Rows) -> np.ndarray:
        values, is_new, points = self._at_fitted_sites(rows)
        drawn = sum_waves(_local(points, self.knots.data), self.waves)
        self._add_kriged(drawn, points, self.differences)
        drawn *= self.sd
        values[is_new] = drawn
        return values.take(self.places, axis=1)

    def expected(self, rows: Rows) -> np.ndarray:
        values, is_new, points = self._at_fitted_sites(rows)
        kriged = np.zeros((len(points), len(self.sd)), np.float32)
        self._add_kriged(kriged, points, self.at_knots)
        values[is_new] = kriged
        return values.take(self.places, axis=1)

    def unseen_variance(self, rows: Rows) -> np.ndarray | None:
        variance, is_new, points = self._at_fitted_sites(rows)
        variance[:] = 0
        shares = np.repeat(self._krige(points)[1].variance, np.diff(self.starts), axis=1)
        variance[is_new] = shares * self.sd**2
        return variance.take(self.places, axis=1) if len(points) else None

    def _at_fitted_sites(self, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(row, draw), filled in for fitted sites; which rows are elsewhere; and their points."""
        points = np.nan_to_num(rows.inputs[self.label])
        gaps = self.sites.query(points, distance_upper_bound=same_place(self.knots.data))[0]
        is_new, values = np.isinf(gaps), np.empty((len(rows), len(self.sd)), np.float32)
        if not is_new.all():
            weights = site_weights(self.knots, points[~is_new], self.site_shape, self.gap)[0]
            values[~is_new] = weights.astype(np.float32) @ self.at_knots
        return values, is_new, points[is_new]

    def _krige(self, points: np.ndarray) -> tuple[np.ndarray, Kriging]:
        nearest = nearest_knots(self.knots, points, NEIGHBOURS)[1]
        return nearest, krige(points, self.knots.data, nearest, self.shapes)

    def _add_kriged(self, values: np.ndarray, points: np.ndarray, at_knots: np.ndarray) -> None:
        nearest, (weights, _) = self._krige(points)
        _add_weighted(values, nearest, weights.astype(np.float32), self.starts, at_knots)


def _local(points: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Measured from among the data, so that float32 keeps the waves' phases."""
    return (points - knots[len(knots) // 2]).astype(np.float32)


def _uniforms(rng: np.random.Generator, draws: int) -> np.ndarray:
    return rng.random((draws, WAVES, 4))


@kernel(fastmath={"contract"})
def _add_weighted(
    values: np.ndarray,
    nearest: np.ndarray,
    weights: np.ndarray,
    starts: np.ndarray,
    at_knots: np.ndarray,
) -> None:
    for p in range(len(values)):
        for j in range(nearest.shape[1]):
            row, knot = values[p], at_knots[nearest[p, j]]
            for r in range(len(starts) - 1):
                weight = weights[p, r, j]
                for d in range(np.uint32(starts[r]), np.uint32(starts[r + 1])):
                    row[d] += weight * knot[d]
