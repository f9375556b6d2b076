"""The forecast of an expected response, as an equal mixture over posterior draws and drivers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from bayesdm.families.family import Family
from bayesdm.forecasting.kernels import normal_mixture_quantiles, point_moments, sample_intervals

# Gauss-Hermite nodes over what the fit has not seen, if its sd is small and if not.
_SMALL_SD, _FEW_NODES, _MANY_NODES = 0.3, 5, 24
# For each draw: values of what the fit has not seen, and of an observation's own scatter.
FEWEST_LATENT_POINTS = 16
# With few groups a draw of tau can be so large that a new group's count would overflow.
LARGEST_LOG_MEAN = 35
# Multiples of the silver and golden ratios fill the unit interval evenly, and together the square.
_RATIOS = np.array([1 + 2**0.5, (1 + 5**0.5) / 2])


@dataclass(frozen=True)
class Mixture:
    """The forecast of some rows. Arrays broadcast to (row, point, draw).

    Intervals are (row, level, 2).
    """

    family: Family
    # (row, point, draw), without what the fit has not seen, such as a new group's intercept.
    eta: np.ndarray
    parameters: np.ndarray | None = None
    # Of what the fit has not seen, which is normal.
    unseen_sd: np.ndarray | None = None
    size: np.ndarray | None = None

    @property
    def lacks_parameters(self) -> bool:
        """As when an ensemble's members differ in family. No observation can then be forecast."""
        return bool(self.family.parameters) and self.parameters is None

    def of_rows(self, rows: Any) -> Self:
        return self._with_each(0, lambda values: values[rows])

    def of_draws(self, draws: slice) -> Self:
        return self._with_each(2, lambda values: values[..., draws])

    def thinned(self, stride: int) -> Self:
        """Each draw with one in `stride` of the points, taken in turn, so that all still count."""

        def thin(values: np.ndarray) -> np.ndarray:
            kept = np.empty_like(values[:, ::stride])
            for turn in range(stride):
                kept[..., turn::stride] = values[:, turn::stride, turn::stride]
            return kept

        return self if stride == 1 else self._with_each(1, thin)

    def with_enough_points(self, fewest: int = FEWEST_LATENT_POINTS) -> Self:
        """The same mixture, with copies of its points that can each take other latent values."""
        copies = math.ceil(fewest / self.eta.shape[1])
        tiled = self._with_each(1, lambda values: np.tile(values, (1, copies, 1)))
        rows, points, draws = self.eta.shape
        return replace(tiled, eta=np.broadcast_to(tiled.eta, (rows, copies * points, draws)))

    def _with_each(self, axis: int, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        """`change` applied to the arrays that vary along an axis."""
        arrays = {k: v for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        changed: Any = {k: change(v) for k, v in arrays.items() if v.shape[axis] > 1}
        return replace(self, **changed)

    def nodes_needed(self) -> np.ndarray:
        """(row,): for integrating over what the fit has not seen. Rows go together if alike."""
        if self.unseen_sd is None:
            return np.ones(len(self.eta), int)
        largest = np.nan_to_num(self.unseen_sd).max(axis=(1, 2))
        needed = np.where(largest < _SMALL_SD, _FEW_NODES, _MANY_NODES)
        if self.family.link.is_identity:
            needed[:] = 2
        return np.broadcast_to(np.where(largest > 0, needed, 1), len(self.eta))

    def moments(self) -> dict[str, np.ndarray]:
        """(row, draw): the mean, and variances by the law of total variance within each draw.

        "unseen" is over what the fit has not seen, "env" over the drivers given that, and
        "residual" of an observation given both.
        """
        nodes, weights = special.roots_hermitenorm(self.nodes_needed().max())
        weights /= weights.sum()
        by_node = np.array([self._moments_at(node) for node in nodes])
        means, variances, residuals = np.moveaxis(by_node, 0, -1)  # (row, draw, node)
        mean = means @ weights
        return {
            "mean": mean,
            "unseen": (means - mean[..., None]) ** 2 @ weights,
            "env": variances @ weights,
            "residual": np.abs(residuals @ weights),  # Only rounding can take it below 0.
        }

    def _moments_at(self, node: float) -> list[np.ndarray]:
        values = self.family.mean(self.eta_at(node))
        mean, variance = point_moments(self.family.expected(values, self.parameters))
        if self.family.is_binary:
            return [mean, variance, mean * (1 - mean) - variance]
        if self.lacks_parameters:
            return [mean, variance, np.full_like(mean, np.nan)]
        is_steady = self.parameters is None or self.parameters.shape[1] == 1
        if self.family.scatter in ("sum", "product", "count") and is_steady:
            # The variance is then quadratic in the mean, so its average at one sd to either side
            # is exact.
            values = mean[:, None] + np.sqrt(variance)[:, None] * [[-1], [1]]
        residual = self.family.variance(values.astype(float), self.parameters, self.size)
        per_count = self.family.observed_mean(np.ones(1), 1 if self.size is None else self.size)
        return [mean, variance, (residual * per_count**2).mean(axis=1)]

    def eta_at(self, z: float | np.ndarray) -> np.ndarray:
        """The linear predictor where what the fit has not seen is `z` times its sd."""
        if self.unseen_sd is None:
            return self.eta
        eta = self.eta + (z * self.unseen_sd).astype(self.eta.dtype)
        link = self.family.link
        return eta if link.is_identity else np.minimum(eta, LARGEST_LOG_MEAN, out=eta)

    def spread_eta(self) -> np.ndarray:
        """The linear predictor, with what the fit has not seen spread evenly over the mixture."""
        return self.eta_at(special.ndtri(even_chances(*self.eta.shape[1:])[0]))

    def intervals(self, levels: np.ndarray) -> np.ndarray:
        """Of the expected response. Links increase, so quantiles are found on the link scale."""
        if not self.family.expects_its_mean:
            wide = self if self.unseen_sd is None else self.with_enough_points()
            values = self.family.expected(self.family.mean(wide.spread_eta()), wide.parameters)
            return sample_intervals(values.reshape(len(values), -1), levels)
        if self.unseen_sd is not None:
            return self.family.mean(normal_intervals(self.eta, self.unseen_sd, levels))
        values = np.ascontiguousarray(self.eta).reshape(len(self.eta), -1)
        return self.family.mean(sample_intervals(values, levels))

    def simulate(self, rng: np.random.Generator) -> np.ndarray:
        """(row, point, draw): a new observation from each component, on the scale of the mean."""
        mean = self.family.mean(self.spread_eta().astype(float))
        size = None if self.size is None else np.nan_to_num(self.size, nan=1)
        values = np.full(mean.shape, np.nan)
        if (known := np.isfinite(mean).all(axis=(1, 2))).any():
            part = replace(self, eta=mean, size=size).of_rows(known)
            values[known] = self.family.simulate(part.eta, part.parameters, part.size, rng)
        return self.family.observed_mean(values, 1 if self.size is None else self.size)


def tails_of(levels: np.ndarray) -> np.ndarray:
    return np.column_stack([1 - levels, 1 + levels]).ravel() / 2


def even_chances(points: int, draws: int) -> np.ndarray:
    """(2, point, draw): probabilities that fill the square evenly, by draw and all together."""
    order = np.arange(points * draws).reshape(draws, points).T
    return (0.5 + _RATIOS[:, None, None] * order) % 1


def normal_quantiles(means: np.ndarray, sds: np.ndarray, tails: np.ndarray) -> np.ndarray:
    """(row, tail) for equal mixtures of normals, whose `sds` broadcast to their `means`."""
    rows, points, draws = means.shape
    if sds.shape[1] > 1:
        points, draws = 1, points * draws
    sds = np.broadcast_to(sds, (rows, *sds.shape[1:])).reshape(rows, draws)
    means, sds = (
        np.require(a, float, ["C", "W"]) for a in (means.reshape(rows, points, draws), sds)
    )
    return normal_mixture_quantiles(means, sds, tails, special.ndtri(tails))


def normal_intervals(means: np.ndarray, sds: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return normal_quantiles(means, sds, tails_of(levels)).reshape(len(means), -1, 2)
