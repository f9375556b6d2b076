"""A field's values at its knots, under a nearest-neighbour Matérn prior."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from scipy import sparse

from bayesdm.numeric.blocks import Block
from bayesdm.numeric.jit import FAST_MATH, kernel
from bayesdm.numeric.knots import earlier_neighbours, nearest_knots
from bayesdm.numeric.matern import Shape, krige

if TYPE_CHECKING:
    from scipy.spatial import KDTree

PRIOR_NEIGHBOURS = 10
SITE_NEIGHBOURS = 6
# Kriging is worked out on a grid of log range and log smoothness, with this step.
STEP = 0.3
LOG_SMOOTHNESS_SD = 0.5
# Beyond these, a field is taken to be no rougher or smoother.
_ROUGHEST, _SMOOTHEST = 0.3, 3.0
# The chance, under the priors, of a range below their lower limit or an sd above their upper one.
TAIL = 0.05
_SAME_PLACE = 1e-6
# Knots this many times farther than the widest gap add little, and would widen the band.
_SITE_REACH = 2.5


def grid_shape(range_step: float, smoothness_step: float) -> Shape:
    smoothness = min(max(math.exp(STEP * smoothness_step), _ROUGHEST), _SMOOTHEST)
    return Shape(math.exp(STEP * range_step), smoothness)


def same_place(knots: np.ndarray) -> float:
    """A distance that is only rounding, as after a change of CRS."""
    return _SAME_PLACE * float(np.median(np.linalg.norm(np.diff(knots, axis=0), axis=1)))


def site_weights(
    tree: "KDTree", points: np.ndarray, shape: Shape, gap: float
) -> tuple[sparse.csr_array, np.ndarray]:
    """(site, knot) weights that interpolate fitted sites, and the share of variance they miss.

    No site is farther than `gap` from a knot. The weights hardly depend on the shape, while the
    knots are close enough, so one set serves every draw.
    """
    gaps, nearest = nearest_knots(tree, points, SITE_NEIGHBOURS)
    is_knot = gaps[:, :1] <= same_place(tree.data)
    nearest[:, 1:][is_knot | (gaps[:, 1:] > _SITE_REACH * gap)] = -1
    weights, missed = krige(points, tree.data, nearest, [shape])
    is_used = nearest >= 0
    starts = np.append(0, is_used.sum(axis=1).cumsum())
    entries = weights[:, 0][is_used], nearest[is_used], starts
    return sparse.csr_array(entries, (len(points), tree.n)), missed[:, 0]


@dataclass(frozen=True, eq=False, kw_only=True)
class FieldBlock(Block):
    """Each knot is normal given the nearest of those before it (Vecchia 1988).

    The range and the sd have the penalised-complexity priors of Fuglstad et al. (2019).
    """

    knots: np.ndarray
    first_shape: Shape
    # The prior of the range is an equal mixture, with a part for each.
    lowest_ranges: tuple[float, ...]
    highest_sd: float
    units: str
    # In words, if the knots have been stretched.
    anisotropy: str = ""
    # By point of the grid. Chains that race only do the same work twice.
    _conditionals: dict[tuple[int, ...], np.ndarray] = field(default_factory=dict, repr=False)

    @property
    def hyperparameters(self) -> dict[str, float]:
        return {
            f"{self.name}_sd": self.sd,
            f"{self.name}_range": self.first_shape.range,
            f"{self.name}_smoothness": self.first_shape.smoothness,
        }

    @cached_property
    def longest_range(self) -> float:
        """Beyond it a field is only an intercept, and the range would have no posterior mean."""
        return 2 * float(np.linalg.norm(self.knots - self.knots[0], axis=1).max())

    @property
    def priors(self) -> dict[str, str]:
        limits = (f"{lowest:.3g} {self.units}".strip() for lowest in self.lowest_ranges)
        tails = " or, as likely, ".join(f"P(range < {limit}) = {TAIL}" for limit in limits)
        cut = f"cut off at {self.longest_range:,.4g}"
        return {
            self.name: f"Matérn, on {self.size:,} knots",
            f"{self.name}_sd": f"penalised complexity, P(sd > {self.highest_sd:.3g}) = {TAIL}",
            f"{self.name}_range": f"penalised complexity, {tails}, {cut}{self.anisotropy}",
            f"{self.name}_smoothness": f"LogNormal(mu=0, sigma={LOG_SMOOTHNESS_SD})",
        }

    def log_prior(self, hyperparameters: np.ndarray) -> float:
        sd, field_range, smoothness = hyperparameters
        if field_range > self.longest_range:
            return -math.inf
        parts = (math.log(low) + math.log(TAIL) * low / field_range for low in self.lowest_ranges)
        of_range = reduce(np.logaddexp, parts) - 2 * math.log(field_range)
        log_smoothness = math.log(smoothness)
        shape = -((log_smoothness / LOG_SMOOTHNESS_SD) ** 2) / 2 - log_smoothness
        return math.log(TAIL) * sd / self.highest_sd + of_range + shape

    def unconstrain(self, hyperparameters: np.ndarray) -> np.ndarray:
        """Only the microergodic parameter is well identified, so the sd and range lie on a ridge.

        The sd of a short increment replaces the sd. It and the inverse range are nearly gamma,
        and so their cube roots are nearly normal.
        """
        sd, field_range, smoothness = hyperparameters
        change = sd * self._short_change(Shape(field_range, smoothness)) / self.sd
        roots = np.cbrt([change, self.first_shape.range / field_range])
        return np.append(3 * roots, math.log(smoothness))

    def constrain(self, unconstrained: np.ndarray) -> tuple[np.ndarray, float]:
        if min(unconstrained[:2]) <= 0:
            return unconstrained, math.nan
        change, inverse_range = (unconstrained[:2] / 3) ** 3
        shape = Shape(self.first_shape.range / inverse_range, math.exp(unconstrained[2]))
        values = np.array([self.sd * change / self._short_change(shape), *shape])
        return values, math.log(values.prod() / (unconstrained[0] * unconstrained[1]))

    def _short_change(self, shape: Shape) -> float:
        """For an sd of 1. Any function of the shape would be valid."""
        shape = Shape(shape.range, min(shape.smoothness, _SMOOTHEST))
        return math.sqrt(max(1 - shape.correlation(self.first_shape.range / 4), 1e-12))

    @cached_property
    def _earlier(self) -> np.ndarray:
        return earlier_neighbours(self.knots, PRIOR_NEIGHBOURS)

    @cached_property
    def neighbours(self) -> np.ndarray:
        own = np.arange(self.size)[:, None]
        return np.hstack([own, np.where(self._earlier < 0, own, self._earlier)])

    def precision_root(self, hyperparameters: np.ndarray) -> np.ndarray:
        sd, *shape = hyperparameters[:3]
        (i, along), (j, up) = (divmod(math.log(value) / STEP, 1) for value in shape)
        steps = [(int(i + a), int(j + b)) for a in (0, 1) for b in (0, 1)]
        return _blended_root(*self._corners(steps, hyperparameters[3:]), along, up, sd)

    def _corners(self, steps: Sequence[tuple[int, int]], ratios: np.ndarray) -> list[np.ndarray]:
        """The conditionals at these points of the grid. An isotropic field has no `ratios`."""
        if new := [point for point in steps if point not in self._conditionals]:
            found = self._conditionals_among(self.knots, new)
            self._conditionals.update(zip(new, found, strict=True))
        return [self._conditionals[point] for point in steps]

    def _conditionals_among(
        self, knots: np.ndarray, steps: Sequence[tuple[int, int]]
    ) -> list[np.ndarray]:
        """Each is (knot, 1 + neighbour): a log variance given the neighbours, and their weights."""
        weights, variance = krige(knots, knots, self._earlier, [grid_shape(*at) for at in steps])
        return [
            np.hstack([np.log(variance[:, [i]]), weights[:, i]], dtype=np.float32)
            for i in range(len(steps))
        ]

    def reported(self, draws: np.ndarray) -> xr.Dataset:
        return super().reported(draws.astype(np.float32))


@kernel(fastmath=FAST_MATH)
def _blended_root(
    a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray, along: float, up: float, sd: float
) -> np.ndarray:
    """Bilinear interpolation among the four conditionals around a shape."""
    root = (1 - along) * ((1 - up) * a + up * b) + along * ((1 - up) * c + up * d)
    for row in root:
        precision = math.exp(-row[0] / 2) / sd
        row[0] = precision
        for k in range(1, len(row)):
            row[k] *= -precision
    return root
