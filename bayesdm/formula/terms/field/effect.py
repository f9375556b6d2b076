"""Draws of a field anywhere, given its draws at the knots."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.field.block import (
    PRIOR_NEIGHBOURS,
    STEP,
    grid_shape,
    same_place,
    site_weights,
)
from bayesdm.formula.terms.term import Effect
from bayesdm.formula.variables import Draws
from bayesdm.numeric.jit import kernel
from bayesdm.numeric.knots import earlier_neighbours, nearest_knots, search_tree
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

    If the knots are rationed, the fit has taken what lies between them for noise, and drawing it
    here would count it twice. Then all places within `gap` of a knot are treated as fitted sites
    are, and the prior's draw fades in beyond.
    """

    label: str
    # By which the fit interpolated its sites, and the farthest that one is from a knot.
    site_shape: Shape
    gap: float
    # What multiplies points to make the field isotropic. The trees hold such products.
    metric: np.ndarray
    knots: "KDTree"
    # None if the knots are rationed.
    sites: "KDTree | None"
    # The draws of `shapes[r]` are those from `starts[r]` up to `starts[r + 1]`.
    shapes: list[Shape]
    starts: np.ndarray
    # Where each of the fit's draws is in that order.
    places: np.ndarray
    sd: np.ndarray
    at_knots: np.ndarray = field(repr=False)  # (knot, draw)
    waves: np.ndarray = field(repr=False)

    @classmethod
    def of(
        cls,
        label: str,
        knots: np.ndarray,
        metric: np.ndarray,
        site_shape: Shape,
        gap: float,
        is_rationed: bool,
        fit: Draws,
    ) -> Self:
        """Of a field that changes, this is its first time."""
        logs = np.log([fit.parameter(f"{label}_range"), fit.parameter(f"{label}_smoothness")])
        steps, which = np.unique(np.round(logs.T / STEP), axis=0, return_inverse=True)
        shapes, order = [grid_shape(*pair) for pair in steps], np.argsort(which, kind="stable")
        starts = np.append(0, np.bincount(which).cumsum())
        uniforms = np.split(fit.stream(label).by_draw(_uniforms, 0, WAVES)[order], starts[1:-1])
        at_knots = fit.parameter(label).reshape(len(order), -1, len(knots))[order, 0]
        return cls(
            label,
            site_shape,
            gap,
            metric,
            search_tree(knots @ metric),
            None if is_rationed and gap else search_tree(fit.known_rows.inputs[label] @ metric),
            shapes,
            starts,
            np.argsort(order),
            fit.parameter(f"{label}_sd")[order].astype(np.float32),
            np.ascontiguousarray(at_knots.T, np.float32),
            np.ascontiguousarray(np.dstack(list(map(draw_waves, uniforms, shapes)))),
        )

    def __call__(self, rows: Rows) -> np.ndarray:
        values, is_new, points = self._at_fitted_sites(rows)
        if len(points):
            drawn = sum_waves(_local(points, self.knots.data), self.waves)
            kriging = self._krige(points)
            self._add_kriged(drawn, kriging, self._differences)
            drawn *= self.sd
            if self.sites is None:
                mean = self._add_kriged(np.zeros_like(drawn), kriging, self.at_knots)
                drawn = mean + np.sqrt(self._drawn_share(points)) * (drawn - mean)
            values[is_new] = drawn
        return values.take(self.places, axis=1)

    def expected(self, rows: Rows) -> np.ndarray:
        values, is_new, points = self._at_fitted_sites(rows)
        kriged = np.zeros((len(points), len(self.sd)), np.float32)
        values[is_new] = self._add_kriged(kriged, self._krige(points), self.at_knots)
        return values.take(self.places, axis=1)

    def unseen_variance(self, rows: Rows) -> np.ndarray | None:
        return self.variances(rows)[1] if self._locate(rows)[1].any() else None

    def variances(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """(row, draw): the prior variance that the knots explain, and that which is drawn."""
        points, is_new = self._locate(rows)
        missed, drawn = np.zeros((2, len(rows), len(self.sd)), np.float32)
        missed[~is_new] = self._site_weights(points[~is_new])[1][:, None]
        missed[is_new] = np.repeat(self._krige(points[is_new])[1].variance, np.diff(self.starts), 1)
        drawn[is_new] = missed[is_new] * self._drawn_share(points[is_new])
        variance = self.sd[self.places] ** 2
        return (1 - missed[:, self.places]) * variance, drawn[:, self.places] * variance

    def from_prior(self, normals: np.ndarray) -> np.ndarray:
        """(knot, draw): a draw from the prior, made from standard normals."""
        earlier, (weights, variance) = self._prior
        values = np.repeat(np.sqrt(variance), np.diff(self.starts), axis=1) * normals * self.sd
        values = np.ascontiguousarray(values, np.float32)
        # In place, so that each knot reads the finished values of those before it.
        _add_weighted(values, earlier.clip(0), weights, self.starts, values)
        return values

    @cached_property
    def _prior(self) -> tuple[np.ndarray, Kriging]:
        earlier = earlier_neighbours(self.knots.data, PRIOR_NEIGHBOURS)
        return earlier, krige(self.knots.data, self.knots.data, earlier, self.shapes, np.float32)

    @cached_property
    def _differences(self) -> np.ndarray:
        """`at_knots` less the prior's draw, in sds."""
        knots = self.knots.data
        return self.at_knots / self.sd - sum_waves(_local(knots, knots), self.waves)

    def _locate(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Each row's point, and whether that is not treated as a fitted site."""
        points = np.nan_to_num(rows.inputs[self.label]) @ self.metric
        reach = same_place(self.knots.data)
        tree, reach = (self.knots, self.gap + reach) if self.sites is None else (self.sites, reach)
        return points, np.isinf(tree.query(points, distance_upper_bound=reach)[0])

    def _drawn_share(self, points: np.ndarray) -> np.ndarray | float:
        """(point, 1): the share of the kriging variance that is drawn at new places."""
        if self.sites is not None:
            return 1.0
        return 1 - (self.gap / self.knots.query(points)[0][:, None]).astype(np.float32) ** 2

    def _site_weights(self, points: np.ndarray) -> tuple[Any, np.ndarray]:
        return site_weights(self.knots, points, self.site_shape, self.gap)

    def _at_fitted_sites(self, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(row, draw), filled in for fitted sites; which rows are elsewhere; and their points."""
        points, is_new = self._locate(rows)
        values = np.empty((len(rows), len(self.sd)), np.float32)
        if not is_new.all():
            weights = self._site_weights(points[~is_new])[0]
            values[~is_new] = weights.astype(np.float32) @ self.at_knots
        return values, is_new, points[is_new]

    def _krige(self, points: np.ndarray) -> tuple[np.ndarray, Kriging]:
        # Sorted, so that cells with the same neighbours are seen to share them.
        nearest = np.sort(nearest_knots(self.knots, points, NEIGHBOURS)[1], axis=1)
        return nearest, krige(points, self.knots.data, nearest, self.shapes, np.float32)

    def _add_kriged(
        self, values: np.ndarray, kriging: tuple[np.ndarray, Kriging], at_knots: np.ndarray
    ) -> np.ndarray:
        nearest, (weights, _) = kriging
        _add_weighted(values, nearest, weights, self.starts, at_knots)
        return values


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
