"""The latent values of counts, each of which is Poisson with a lognormal mean."""

import numpy as np

from bayesdm.numeric.jit import kernel
from bayesdm.numeric.random_numbers import exponential_at, reserve, uniform_and_rest
from bayesdm.numeric.special import exp, expm1, f32, log
from bayesdm.samplers.community.chain import CommunityChain, CommunityInputs
from bayesdm.samplers.community.latents import new_counter
from bayesdm.samplers.community.pooling import PooledLogs
from bayesdm.samplers.community.regressions import Regressions

# The prior mean of the log of the sd of a species' own error.
TYPICAL_LOG_SD = -0.5
_NEWTON_STEPS, _LARGEST_LOG = 4, f32(60)
# Of the logistic proposal, in sds of the Laplace approximation.
_PROPOSAL_SCALE = f32(0.6)
_ROUNDS_PER_UPDATE = 3
# A few animals span few directions, so the guess at their information adds this many at large.
_COUNT_AT_LARGE = 2.0


class Counts:
    """A latent value is the log of the expected count, less the site's offset."""

    is_scale_free = False

    def __init__(self, y: np.ndarray, offset: np.ndarray, rng: np.random.Generator) -> None:
        self._y, self._offset, self._counter = y, offset.astype(np.float32), new_counter(rng)
        self._log_sd = PooledLogs((len(y), 1), TYPICAL_LOG_SD, rng)
        self._values = np.full_like(y, np.nan)
        self._totals = np.nansum(y, axis=1, dtype=float)

    @property
    def sd(self) -> np.ndarray:
        return np.exp(self._log_sd.values[:, 0])

    def draw(self, means: np.ndarray) -> np.ndarray:
        variances = (self.sd**2).astype(np.float32)
        _draw_values(self._counter, self._y, self._offset, means, variances, self._values)
        # The sd is drawn given the values, which suits large counts, and then given the errors in
        # sds, which suits small ones (Yu and Meng 2011).
        errors, sites = self._values - means, means.shape[1]
        squares = np.square(errors).sum(axis=1, dtype=float)
        self._log_sd.update(
            0, lambda logs: -sites * logs[:, 0] - squares * np.exp(-2 * logs[:, 0]) / 2, 2 * sites
        )
        old = self.sd

        def log_likelihood(logs: np.ndarray) -> np.ndarray:
            growth = (np.exp(logs[:, 0]) / old - 1).astype(np.float32)
            return _stretched_log_ratio(self._y, self._offset, self._values, errors, growth)

        self._log_sd.update(0, log_likelihood, self._totals / 2)
        self._values += errors * (self.sd / old - 1).astype(np.float32)[:, None]
        return self._values

    def parameters(self) -> dict[str, np.ndarray]:
        return {}


class CountChain(CommunityChain):
    """It also updates the species' columns given their errors, and not their latent values.

    Those values say far more than small counts do. Gibbs updates alone would leave a rare species
    near where it started, with far too narrow an interval.
    """

    def __init__(
        self,
        inputs: CommunityInputs,
        y: np.ndarray,
        offset: np.ndarray,
        rng: np.random.Generator,
        warmup: int,
    ) -> None:
        super().__init__(inputs, Counts(y, offset, rng), rng, warmup)
        self._regressions = Regressions(len(y), rng, warmup // _ROUNDS_PER_UPDATE)
        self._counts, self._rounds = np.nan_to_num(y), 0
        self._offset = np.where(np.isnan(y), -np.inf, offset).astype(np.float32)

    def _draw_latents(self, predictors: np.ndarray) -> np.ndarray:
        values = super()._draw_latents(predictors)
        if self._rounds % _ROUNDS_PER_UPDATE == 0:
            self._move_with_columns(values, predictors)
        self._rounds += 1
        return values

    def _move_with_columns(self, values: np.ndarray, predictors: np.ndarray) -> None:
        old = self._columns.astype(np.float32) @ predictors
        rates = np.exp(np.minimum(values + self._offset, _LARGEST_LOG))

        def log_likelihood(means: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            # As a ratio to the present one, in which large counts keep their digits.
            step = means - old
            rise = rates * np.expm1(step)
            ratios = (self._counts * step - rise).sum(axis=1, dtype=float)
            return ratios, self._counts - rates - rise

        wide, at_large = predictors.astype(float), _COUNT_AT_LARGE / predictors.shape[1]
        information = np.array([(wide * (own + at_large)) @ wide.T for own in self._counts])
        self._columns = self._regressions.draw(
            self._columns, predictors, log_likelihood, information, self._prior
        )
        values += self._columns.astype(np.float32) @ predictors - old


@kernel(fastmath={"contract", "nsz"})
def _draw_values(
    counter: np.ndarray,
    y: np.ndarray,
    offset: np.ndarray,
    means: np.ndarray,
    variances: np.ndarray,
    values: np.ndarray,
) -> None:
    """Independence Metropolis-Hastings, from a logistic about each mode. NaN is always replaced."""
    one, sites = f32(1), y.shape[1]
    for species in range(len(y)):
        counts, own, variance = y[species], values[species], variances[species]
        first = reserve(counter, 2 * sites)
        for i in range(sites):
            sought = f32(0) if np.isnan(counts[i]) else one
            count, mean = f32(0) if np.isnan(counts[i]) else counts[i], means[species, i]
            # Both lie above the mode, from where Newton's method cannot overshoot.
            mode = log(count + one + max(mean + offset[i], f32(0)) / variance) - offset[i]
            mode = min(mode, mean + count * variance)
            for _ in range(_NEWTON_STEPS):
                rate = sought * exp(min(mode + offset[i], _LARGEST_LOG))
                mode += (count - rate - (mode - mean) / variance) / (rate + one / variance)
            rate = sought * exp(min(mode + offset[i], _LARGEST_LOG))
            gradient = count - rate - (mode - mean) / variance
            scale = _PROPOSAL_SCALE / np.sqrt(rate + one / variance)
            u, rest = uniform_and_rest(first, i)
            new, old = scale * log(u / rest), own[i] - mode
            ratio = (new - old) * (gradient - f32(0.5) * (new + old) / variance)
            ratio -= rate * ((expm1(new) - new) - (expm1(old) - old))
            distance = abs(old) / scale
            ratio -= log(u * rest) + distance + f32(2) * log(one + exp(-distance))
            own[i] = own[i] if ratio < -exponential_at(first, sites + i) else mode + new


@kernel(fastmath={"contract", "nsz", "reassoc"})
def _stretched_log_ratio(
    y: np.ndarray, offset: np.ndarray, values: np.ndarray, errors: np.ndarray, growth: np.ndarray
) -> np.ndarray:
    """(species,): the rise in the log likelihood if each error grew by this share."""
    ratios = np.zeros(len(y))
    for species in range(len(y)):
        total = np.float64(0)
        for i in range(y.shape[1]):
            step, count = growth[species] * errors[species, i], y[species, i]
            rate = np.exp(values[species, i] + offset[i])
            total += f32(0) if np.isnan(count) else count * step - rate * expm1(step)
        ratios[species] = total
    return ratios
