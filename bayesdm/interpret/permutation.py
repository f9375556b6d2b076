"""What shuffling one predictor does to the predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bayesdm.families.bernoulli import LEAST_CHANCE
from bayesdm.formula.rows import Rows
from bayesdm.interpret.averaging import sum_blocks
from bayesdm.interpret.perturbation import Perturber
from bayesdm.posterior.blocks import rows_per_block
from bayesdm.posterior.dynamics import dynamics_of
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.observations import observed
from bayesdm.posterior.observed import Observed
from bayesdm.support.parallel import stop_if_abandoned
from bayesdm.validate.held_out import calibrated

# As for a class, so that no one row can rule the mean.
_MOST_RISE_IN_LOG_LOSS = -np.log(LEAST_CHANCE)


@dataclass(frozen=True)
class Shuffler:
    """Gives each row the value that one predictor has in another row, its donor."""

    perturber: Perturber
    positions: Sequence[int]
    pool: np.ndarray  # (predictor, donor)
    # (shuffle, row). Every predictor gets the same ones, which sharpens comparisons.
    donors: np.ndarray

    @classmethod
    def of(
        cls,
        fit: Fit,
        names: Sequence[str],
        pool: Rows,
        rows: int,
        shuffles: int,
        rng: np.random.Generator,
    ) -> "Shuffler":
        """Donors come from `pool` in a random order, so if it is the rows, they are permuted."""
        positions = [fit.design.position(name) for name in names]
        donors = np.array([np.resize(rng.permutation(len(pool)), rows) for _ in range(shuffles)])
        return cls(Perturber.of(fit, positions, donors.size), positions, pool.x, donors)

    def __call__(
        self, rows: Rows, eta: np.ndarray, block: slice
    ) -> Iterator[tuple[Rows, np.ndarray]]:
        """A block's rows and linear predictor, with each predictor in turn in each shuffle."""
        is_missing = np.isnan(rows.x)
        for position in self.positions:
            stop_if_abandoned()
            # A model that bridges gaps cannot bridge them all, so a row never loses its last value.
            is_last = is_missing.sum(axis=0) - is_missing[position] == len(rows.x) - 1
            values = self.pool[position][self.donors[:, block]]
            values = np.where(is_last & np.isnan(values), rows.x[position], values)
            yield from self.perturber(rows, eta, position, values)


def losses(found: Observed, mean: np.ndarray) -> np.ndarray:
    """(observation, draw), from means (observation, [class,] draw) and times any case weight."""
    family = found.fit.family
    loss = family.loss(found.observed_mean[:, None], calibrated(found.fit, mean))
    loss = np.minimum(loss, family.most_loss)
    return loss if found.weights is None else loss * found.weights[:, None]


def loss_name(fit: Fit) -> str:
    """What `loss_increases` measures."""
    return "log loss" if _is_judged_by_density(fit) else fit.family.loss_name


def _is_judged_by_density(fit: Fit) -> bool:
    """Any deviance from a hurdle's mean is ruled by the few catches where that mean is near 0.

    And whether a site was ever occupied says little of when it was colonised or lost.
    """
    if dynamics_of(fit.design):
        return True
    found = observed(fit)
    return found.family.has_extra_zeros and found.has_density


def loss_increases(found: Observed, shuffler: Shuffler) -> tuple[np.ndarray, np.ndarray]:
    """The rise in the weighted loss, averaged over the shuffles.

    It comes summed over the observations, as (predictor, draw), and averaged over the draws, as
    (observation, predictor).
    """
    count, shuffles = len(shuffler.positions), len(shuffler.donors)
    by_observation = np.zeros((len(found), count))
    by_density = _is_judged_by_density(found.fit)

    def by_draw(block: Observed) -> np.ndarray:
        if by_density:
            return -block.log_density() * block.counts[:, None]
        return losses(block, block.mean())

    def block_total(span: slice) -> np.ndarray:
        block, total = found[span], np.zeros((count, found.fit.n_draws))
        before = by_draw(block)
        for turn, (rows, eta) in enumerate(shuffler(block.rows, block.eta, span)):
            rise = by_draw(block.with_rows(rows, eta)) - before
            if by_density:
                limit = _MOST_RISE_IN_LOG_LOSS * block.counts[:, None]
                rise = rise.clip(-limit, limit)
            total[turn // shuffles] += rise.sum(axis=0, dtype=float)
            by_observation[span, turn // shuffles] += rise.mean(axis=1, dtype=float)
        return total

    size = rows_per_block(found.fit.n_draws)
    totals = sum_blocks(block_total, len(found), size, found.fit.options)
    return totals / shuffles, by_observation / shuffles


def decorrelation(fit: Fit, rows: Rows, weights: np.ndarray, shuffler: Shuffler) -> np.ndarray:
    """(predictor, draw): one less the correlation over rows, averaged over shuffles and classes."""
    predictor = fit.linear_predictor
    # Sums about a typical value keep their digits when the response is far from zero.
    typical = predictor(rows[:1], "response").astype(float)

    def block_total(span: slice) -> np.ndarray:
        eta = predictor(rows[span])
        ordinary = predictor.mean(eta) - typical

        def sums(centred: np.ndarray) -> list[np.ndarray]:
            weighted = (centred.T * weights[span]).T
            products = (np.einsum("i...,i...", weighted, other) for other in (centred, ordinary))
            return [weighted.sum(axis=0), *products]

        shuffled = (predictor.mean(new) for _, new in shuffler(rows[span], eta, span))
        return np.array([sums(ordinary), *(sums(predicted - typical) for predicted in shuffled)])

    totals = sum_blocks(block_total, len(rows), rows_per_block(typical.size), fit.options)
    mean, square, product = np.moveaxis(totals, 1, 0) / weights.sum()
    variance = (square - mean**2).clip(0)
    spread = np.sqrt(variance[1:] * variance[0])
    # Predictions that were flat and stay flat have lost nothing.
    stays_flat = (variance[1:] + variance[0] == 0).astype(float)
    correlation = np.divide(product[1:] - mean[1:] * mean[0], spread, stays_flat, where=spread > 0)
    by_predictor = correlation.clip(-1, 1).reshape(len(shuffler.positions), -1, fit.n_draws)
    return 1 - by_predictor.mean(axis=1)
