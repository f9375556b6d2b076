"""One chain of a community of records, each species of which is a point process.

A species' log intensity is its coefficients times the predictors, plus its loadings times the
factors, plus the effort that all share (Fithian et al. 2015). Background points were never
visited, so they say nothing of which species occur together, and the factors have no noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bayesdm.families.family import Family
from bayesdm.numeric.blocks import Block
from bayesdm.numeric.jit import kernel
from bayesdm.numeric.special import exp, f32
from bayesdm.samplers.community.chain import CommunityDraw, CommunityInputs, factor_variances
from bayesdm.samplers.community.factors import rounds_per_turn
from bayesdm.samplers.community.pooling import LOADING_SCALE, PooledPrior
from bayesdm.samplers.community.regressions import Regressions, cross_products
from bayesdm.samplers.component import ComponentChain
from bayesdm.samplers.likelihood import Likelihood
from bayesdm.support.parallel import stop_if_abandoned

_LARGEST_LOG = f32(40)
# A few records span few directions, so the guess at their information adds this many at large.
_RECORDS_AT_LARGE = 2.0


@dataclass(frozen=True)
class Records:
    family: Family
    # (species, row): NaN is a row that is not the species' own.
    y: np.ndarray
    areas: np.ndarray
    # (species,): what one row counts for, which is less where records are clustered.
    weights: np.ndarray
    offset: np.ndarray
    bias: Sequence[Block]
    # (species, coefficient of the bias): their basis at the species' own average effort.
    average_bias: np.ndarray

    @cached_property
    def exposure(self) -> np.ndarray:
        """(species, row): the weighted area of the background."""
        return np.where(self.y == 0, self.areas * self.weights[:, None], 0).astype(np.float32)

    @cached_property
    def at(self) -> tuple[np.ndarray, ...]:
        """The species and the row of each record."""
        return np.nonzero(self.y == 1)

    @cached_property
    def _own(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return np.ones(len(self.at[0])), self.areas[self.at], self.weights[self.at[0]]

    def log_density(self, eta: np.ndarray) -> np.ndarray:
        """Of each record."""
        ones, areas, weights = self._own
        return weights * self.family.log_density(eta, ones, None, areas)

    def derivatives(self, eta: np.ndarray) -> list[np.ndarray]:
        ones, areas, weights = self._own
        return [weights * part for part in self.family.derivatives(eta, ones, None, areas)]

    def expected(self, eta: np.ndarray) -> np.ndarray:
        """(species, row): the records that the background would have."""
        return self.exposure * np.exp(np.minimum(eta, _LARGEST_LOG))


@dataclass
class _OfSharedTerm(Likelihood):
    """That of all the species, as a function of a term on which each has a loading.

    `y` is the term's present value, at which the other arrays hold.
    """

    records: Any = None
    loadings: np.ndarray = field(default_factory=lambda: np.zeros(0))
    # (species, row) as from `Records.expected`, and (record,).
    expected: np.ndarray = field(default_factory=lambda: np.zeros(0))
    at_records: np.ndarray = field(default_factory=lambda: np.zeros(0))

    def form(self, known: np.ndarray) -> None:
        return None

    def log_density(self, eta: np.ndarray, parameters: Any = None) -> float:
        background, own = self._moved(eta, 1)
        return float(self.records.log_density(own).sum() - background.sum(dtype=float))

    def derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (background, own), (species, rows) = self._moved(eta, 3), self.records.at
        (gradient, weights), loadings = self.records.derivatives(own), self.loadings[species]
        return (
            np.bincount(rows, loadings * gradient, len(eta)) - background[1],
            np.bincount(rows, loadings**2 * weights, len(eta)) + background[2],
        )

    def move_to(self, eta: np.ndarray) -> None:
        """Bring the arrays, which every term shares, up to date."""
        change, (species, rows) = eta - self.y, self.records.at
        _multiply(self.expected, self.loadings.astype(np.float32), change.astype(np.float32))
        self.at_records += self.loadings[species] * change[rows]

    def _moved(self, eta: np.ndarray, powers: int) -> tuple[np.ndarray, np.ndarray]:
        change, (species, rows) = eta - self.y, self.records.at
        sums = np.zeros((powers, len(eta)), np.float32)
        _sum_species(self.expected, self.loadings.astype("f4"), change.astype("f4"), sums)
        return sums, self.at_records + self.loadings[species] * change[rows]


class RecordsChain:
    """The first `warmup` rounds are not from the posterior."""

    def __init__(
        self, inputs: CommunityInputs, records: Records, rng: np.random.Generator, warmup: int
    ) -> None:
        species, rows = records.y.shape
        self._records, self._matrix, self._own = records, inputs.matrix, len(inputs.matrix)
        self._period, self._rounds = rounds_per_turn(inputs.blocks), 0
        self._sweeps = self._period if inputs.trees else 1
        self._prior = PooledPrior(inputs.pooling, inputs.factors, rng)
        self._regressions = Regressions(species, rng, warmup)
        self._columns = np.zeros((species, self._own + inputs.factors))
        self._columns[:, 0] = inputs.intercepts
        self._columns[:, self._own :] = rng.normal(0, LOADING_SCALE / 2, (species, inputs.factors))
        self._factors, self._effort = np.zeros((inputs.factors, rows)), np.zeros(rows)

        def chain(trees: Any, blocks: Sequence[Block], runs: int) -> ComponentChain:
            likelihood = _OfSharedTerm(records.family, np.zeros(rows), records=records)
            return ComponentChain(trees, blocks, None, likelihood, rng, runs)

        shared = inputs.trees, inputs.blocks, warmup // self._period
        self._chains = [chain(*shared) for _ in self._factors if inputs.trees or inputs.blocks]
        self._bias = chain(None, records.bias, warmup) if records.bias else None

    def run(self, rounds: int) -> None:
        for _ in range(rounds):
            stop_if_abandoned()
            eta = self._draw_columns()
            now = self._records.expected(eta), eta[self._records.at].astype(float)
            if self._bias:
                self._draw_term(self._bias, 1, self._effort, np.ones(len(eta)), *now)
            for k, chain in enumerate(self._chains):
                if not self._rounds or (self._rounds + k) % self._period == 0:
                    loadings = self._columns[:, self._own + k]
                    self._draw_term(chain, self._sweeps, self._factors[k], loadings, *now)
            self._prior.update(self._columns)
            self._rounds += 1

    def draw(self) -> CommunityDraw:
        factors, columns, bias = len(self._factors), self._columns.astype(np.float32), None
        if self._bias:
            bias = self._bias.draw()
            coefficients = np.hstack([bias.parameters[block.name] for block in self._records.bias])
            columns[:, 0] += self._records.average_bias @ coefficients
        return CommunityDraw(
            columns,
            self._prior.effects[1:].copy(),
            np.zeros(len(self._columns)),
            {},
            np.zeros(factors),
            np.zeros((factors, 0), np.float32),
            factor_variances(self._factors, self._columns[:, self._own :]),
            [chain.draw() for chain in self._chains],
            bias,
        )

    def _draw_columns(self) -> np.ndarray:
        """Returns the linear predictors (species, row)."""
        records, known = self._records, (self._records.offset + self._effort).astype(np.float32)
        predictors = np.vstack([self._matrix, self._factors], dtype=np.float32)

        def log_likelihood(eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            eta += known
            own, gradient = eta[records.at].astype(float), -records.expected(eta)
            density = np.bincount(records.at[0], records.log_density(own), len(eta))
            density += gradient.sum(axis=1, dtype=float)
            gradient[records.at] = records.derivatives(own)[0]
            return density, gradient

        # The records are a sample from the intensity, so their squares estimate its information.
        information = records.weights[:, None, None] * cross_products(predictors, records.y == 1)
        information += _RECORDS_AT_LARGE * (predictors @ predictors.T) / len(known)
        self._columns = self._regressions.draw(
            self._columns, predictors, log_likelihood, information, self._prior
        )
        return self._columns.astype(np.float32) @ predictors + known

    @staticmethod
    def _draw_term(
        chain: ComponentChain,
        sweeps: int,
        values: np.ndarray,
        loadings: np.ndarray,
        expected: np.ndarray,
        at_records: np.ndarray,
    ) -> None:
        likelihood = chain.likelihood
        assert isinstance(likelihood, _OfSharedTerm)
        likelihood.y, likelihood.loadings = values.copy(), loadings
        likelihood.expected, likelihood.at_records = expected, at_records
        # The samplers keep their approximations until they see the data change.
        likelihood.size = at_records.copy()
        chain.run(sweeps)
        values[:] = chain.eta
        likelihood.move_to(values)


@kernel(fastmath={"contract", "nsz"})
def _sum_species(
    expected: np.ndarray, loadings: np.ndarray, change: np.ndarray, sums: np.ndarray
) -> None:
    """Add to `sums` (power, row) what is expected after the change, times the loading's powers."""
    moved = np.empty_like(change)
    for species in range(len(expected)):
        own, loading, weight = expected[species], loadings[species], f32(1)
        for i in range(len(change)):
            moved[i] = own[i] * exp(min(loading * change[i], _LARGEST_LOG))
        for power in range(len(sums)):
            total = sums[power]
            for i in range(len(change)):
                total[i] += weight * moved[i]
            weight *= loading


@kernel(fastmath={"contract", "nsz"})
def _multiply(expected: np.ndarray, loadings: np.ndarray, change: np.ndarray) -> None:
    for species in range(len(expected)):
        own, loading = expected[species], loadings[species]
        for i in range(len(change)):
            own[i] *= exp(min(loading * change[i], _LARGEST_LOG))
