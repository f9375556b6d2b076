"""A costly function of one number, replaced by Chebyshev series where it is needed."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.polynomial import chebyshev

from bayesdm.posterior.spacing import evenly_spaced

DEGREE = 32
TOLERANCE = 1e-9
# For a function that is computed in float32.
ROUNDED_TOLERANCE = 1e-5
MOST_STEPS, FEWEST_PIECES = 512, 32
MOST_HALVINGS = 12
_NODES = chebyshev.chebpts1(DEGREE + 1)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_NODES, DEGREE))
# Threads that need one series should wait for it, not each compute it. A lock cannot be pickled,
# so it stands outside the class.
_FITTING = threading.Lock()


@dataclass(frozen=True)
class Interpolant:
    """Gives `function` (value, draw) to within about `tolerance` of its size in each draw.

    The line is cut into fixed spans: `low` to `high`, then ever doubling ones on either side. A
    span is halved until its series converges. Spans are fitted when a value first falls in them,
    so the range of a raster need not be known, and no result depends on the order of the blocks.
    """

    function: Callable[[np.ndarray], np.ndarray]
    low: float
    high: float
    # Interpolate in log(value), for a function that is defined or smooth only above zero.
    in_logs: bool = False
    # Errors are judged against the function's size, or against this if it is larger.
    least_size: float = 0
    tolerance: float = TOLERANCE
    _series: dict[tuple[float, float], np.ndarray | None] = field(default_factory=dict)
    _at_zero: list[np.ndarray] = field(default_factory=list)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """(value, draw) at increasing values."""
        if not self.in_logs:
            return self._by_span(values, self.low, self.high)
        positive = values[values > 0]
        parts = [self._not_positive(value) for value in values[values <= 0]]
        if len(positive):
            parts.append(self._by_span(np.log(positive), np.log(self.low), np.log(self.high)))
        return np.concatenate(parts)

    def _not_positive(self, value: float) -> np.ndarray:
        if value < 0:
            return self.function(np.array([value]))  # which explains why it cannot be done
        with _FITTING:
            if not self._at_zero:
                self._at_zero.append(self.function(np.zeros(1)))
        return self._at_zero[0]

    def _by_span(self, points: np.ndarray, low: float, high: float) -> np.ndarray:
        width = (high - low) or 1.0
        reach = max(low - points[0], points[-1] - low, width)
        distances = width * 2.0 ** np.arange(int(np.log2(reach / width)) + 2)
        edges = np.concatenate([low - distances[::-1], [low], low + distances])
        pieces = np.split(points, np.searchsorted(points, edges[1:-1]))
        spans = zip(pieces, edges[:-1], edges[1:], strict=True)
        return np.concatenate([self._within(*span, 0) for span in spans if len(span[0])])

    def _within(self, points: np.ndarray, low: float, high: float, halvings: int) -> np.ndarray:
        if halvings > MOST_HALVINGS:
            return self._exact(points)
        middle, half = (low + high) / 2, (high - low) / 2
        with _FITTING:
            if (low, high) not in self._series:
                self._series[low, high] = self._converged(self._exact(middle + half * _NODES))
        if (series := self._series[low, high]) is not None:
            return chebyshev.chebvander((points - middle) / half, DEGREE) @ series
        halves = ((points[points < middle], low, middle), (points[points >= middle], middle, high))
        return np.concatenate([self._within(*h, halvings + 1) for h in halves if len(h[0])])

    def _exact(self, points: np.ndarray) -> np.ndarray:
        return self.function(np.exp(points) if self.in_logs else points)

    def _converged(self, at_nodes: np.ndarray) -> np.ndarray | None:
        series = _TO_SERIES @ at_nodes
        size = np.abs(at_nodes).max(axis=0, initial=self.least_size)
        return series if (np.abs(series[-4:]) <= self.tolerance * size).all() else None


@dataclass(frozen=True)
class Piecewise:
    """A function that jumps at known places: a parabola, or a constant, between each two.

    Of more than `MOST_STEPS` jumps, as a random forest has, only that many are kept.
    """

    knots: np.ndarray  # (piece + 1,). A value on a knot belongs to the piece below it.
    series: np.ndarray  # (piece, coefficient, draw)
    beyond: Interpolant | None  # None if the function is flat beyond the knots

    @classmethod
    def of(cls, smooth: Interpolant, jumps: np.ndarray, is_flat: bool) -> "Piecewise":
        """`smooth` has the function and its range; `is_flat` says that it only jumps."""
        low, high = smooth.low, smooth.high
        jumps = jumps[evenly_spaced(len(jumps), MOST_STEPS)]
        spacing = np.geomspace if smooth.in_logs else np.linspace
        even = spacing(low, high, 2 if is_flat else FEWEST_PIECES + 1)
        # The lowest value needs a piece below it, in case there is a jump at that very value.
        knots = np.unique([np.nextafter(low, -np.inf), *even, *jumps])
        nodes = np.ones(1) if is_flat else chebyshev.chebpts1(3)
        points = knots[1:, None] + np.diff(knots)[:, None] * (nodes - 1) / 2
        values = smooth.function(points.ravel()).reshape(*points.shape, -1)
        series = np.linalg.solve(chebyshev.chebvander(nodes, len(nodes) - 1), values)
        return cls(knots, series, None if is_flat else replace(smooth, tolerance=ROUNDED_TOLERANCE))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """(value, draw) at increasing values."""
        piece = np.searchsorted(self.knots[1:-1], values)
        inside = values.clip(self.knots[0], self.knots[-1])
        position = 2 * (inside - self.knots[piece]) / np.diff(self.knots)[piece] - 1
        basis = chebyshev.chebvander(position, self.series.shape[1] - 1)
        result = np.einsum("vc,vcd->vd", basis, self.series[piece])
        if self.beyond is not None and (is_beyond := inside != values).any():
            result[is_beyond] = self.beyond(values[is_beyond])
        return result
