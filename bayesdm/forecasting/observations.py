"""The forecast of a new observation: simulated for any family, and faster for those that allow."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Protocol, Self

import numpy as np
from scipy import special

from bayesdm.families.family import Family
from bayesdm.forecasting.kernels import SMALL_COUNTS, small_count_quantiles
from bayesdm.forecasting.mixture import (
    LARGEST_LOG_MEAN,
    Mixture,
    even_chances,
    normal_intervals,
    normal_quantiles,
    tails_of,
)
from bayesdm.forecasting.tabulated import looked_up


class HasIntervals(Protocol):
    def of_draws(self, draws: slice) -> Self: ...

    def intervals(self, levels: np.ndarray) -> np.ndarray:
        """(row, level, 2)."""


class NewObservation(HasIntervals, Protocol):
    def tail_chances(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(row,): the chances of less than `y`, and of no more than that."""


def new_observation(mixture: Mixture) -> NewObservation:
    if mixture.lacks_parameters:
        return _Sample(np.full((len(mixture.eta), 1, mixture.eta.shape[2]), np.nan))
    family, parameters = mixture.family, mixture.parameters
    if family.is_gaussian:
        return _Normals.of(mixture)
    if not family.scatter or (parameters is not None and (parameters != parameters[:1, :1]).any()):
        return _simulated(mixture)
    if family.scatter == "tabulated":
        return _Sample(looked_up(mixture))
    values = family.link.inverse(_with_errors(mixture))
    return _Poissons(values) if family.scatter == "count" else _Sample(values)


@dataclass(frozen=True)
class _Sample:
    values: np.ndarray  # (row, point, draw)

    def of_draws(self, draws: slice) -> Self:
        return replace(self, values=self.values[..., draws])

    def intervals(self, levels: np.ndarray) -> np.ndarray:
        # Values that occur, so that a count stays whole and a hurdle's zero stays zero.
        ordered = np.sort(self.values.reshape(len(self.values), -1))
        ranks = np.ceil(tails_of(levels) * ordered.shape[1]).astype(int) - 1
        return ordered[:, ranks].reshape(len(ordered), -1, 2)

    def tail_chances(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        y = y.astype(self.values.dtype)[
            :, None, None
        ]  # Or a class of 0.1 would miss its own draws.
        less, at_most = self.values < y, self.values <= y
        return less.mean(axis=(1, 2)), at_most.mean(axis=(1, 2))


def _simulated(mixture: Mixture) -> _Sample:
    """Each row starts from one seed, so that no row depends on which others come with it."""
    rows = (mixture.of_rows([row]).with_enough_points() for row in range(len(mixture.eta)))
    return _Sample(np.concatenate([row.simulate(np.random.default_rng(0)) for row in rows]))


@dataclass(frozen=True)
class _Normals:
    means: np.ndarray  # (row, point, draw)
    sds: np.ndarray

    @classmethod
    def of(cls, mixture: Mixture) -> Self:
        unseen = 0 if mixture.unseen_sd is None else mixture.unseen_sd
        return cls(mixture.eta, np.hypot(np.asarray(mixture.parameters), unseen))

    def of_draws(self, draws: slice) -> Self:
        return replace(self, means=self.means[..., draws], sds=self.sds[..., draws])

    def intervals(self, levels: np.ndarray) -> np.ndarray:
        return normal_intervals(self.means, self.sds, levels)

    def tail_chances(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        below = special.ndtr((y[:, None, None] - self.means) / self.sds).mean(axis=(1, 2))
        return below, below


@dataclass(frozen=True)
class _Poissons:
    """A count is Poisson, given what the fit has not seen and any gamma factor."""

    rates: np.ndarray  # (row, point, draw)

    def of_draws(self, draws: slice) -> Self:
        return replace(self, rates=self.rates[..., draws])

    def intervals(self, levels: np.ndarray) -> np.ndarray:
        rates = np.ascontiguousarray(self.rates).reshape(len(self.rates), -1)
        return _poisson_quantiles(rates, tails_of(levels)).reshape(len(rates), -1, 2)

    def tail_chances(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rates = self.rates.reshape(len(y), -1).astype(float)
        less, at_most = (
            special.gammaincc(count[:, None].clip(-1) + 1, rates).mean(axis=1)
            for count in (np.ceil(y) - 1, np.floor(y))
        )
        return less, at_most


def _with_errors(mixture: Mixture) -> np.ndarray:
    """(row, point, draw): eta, with the family's error on the link scale if it has one."""
    is_log = mixture.family.link.is_log
    mixture = replace(mixture, eta=mixture.eta.astype(np.float32 if is_log else float))
    if mixture.parameters is None and mixture.unseen_sd is None:
        return mixture.eta
    mixture = mixture.with_enough_points()
    eta = mixture.spread_eta()
    if mixture.parameters is not None:
        draws = np.ascontiguousarray(mixture.parameters[0, 0])
        errors = _errors(mixture.family, draws.tobytes(), draws.dtype, eta.shape[1])
        eta = eta + errors.astype(eta.dtype)
    return np.minimum(eta, LARGEST_LOG_MEAN) if is_log else eta


@lru_cache(32)
def _errors(family: Family, draws: bytes, dtype: np.dtype, points: int) -> np.ndarray:
    """(point, draw): they are the same for every row, and cost more than a row's forecast."""
    parameters = np.frombuffer(draws, dtype)
    # Dealt in order of the parameters, the probabilities are even among draws that are alike.
    probabilities = even_chances(points, len(parameters))[1][:, np.argsort(np.argsort(parameters))]
    errors = family.error_quantile(probabilities, parameters)
    return np.log(np.maximum(errors, 1e-30)) if family.link.is_log else errors


def _poisson_quantiles(rates: np.ndarray, tails: np.ndarray) -> np.ndarray:
    """(row, tail): the least count at which an equal mixture of Poissons reaches each tail."""
    counts = small_count_quantiles(rates, tails)
    if (is_large := np.isinf(counts).any(axis=1)).any():
        # The power 2/3 of a large count is normal, to 3e-4 in probability.
        root = np.cbrt(_drawn_in(rates[is_large], tails.max()))
        means, sds = root**2 - 1 / (9 * root), np.sqrt(root) * (2 / 3)
        large = np.ceil(normal_quantiles(means[:, None], sds[:, None], tails).clip(0) ** 1.5 - 0.5)
        small = counts[is_large]
        counts[is_large] = np.where(np.isinf(small), np.maximum(large, SMALL_COUNTS), small)
    return counts


def _drawn_in(rates: np.ndarray, highest_tail: float) -> np.ndarray:
    """Move the components that lie wholly below or above every large quantile closer to them.

    A few vast rates would otherwise leave float32 no digits for the others.
    """
    rank = int(rates.shape[1] * (1 + highest_tail) / 2)
    return rates.clip(1, 4 * np.partition(rates, rank)[:, [rank]] + 4 * SMALL_COUNTS)
