"""The two forms of likelihood that backfitting's kernels sample: Gaussian and Poisson."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesdm.numeric import latent_kinds

# Leaves float32 room for the trees, and for sums over rows.
_LARGEST_EXPONENT = 55
_MOST_SWEEPS_PER_DRAW = 5
# Each unit of a presence's weight needs a latent of its own.
_MOST_MEAN_WEIGHT = 50
_LEAST_RATE = 1e-12


@dataclass(frozen=True)
class GaussianForm:
    """`target` ~ Normal(forest, 1 / sqrt(`weights`)); with `signs`, it is a probit's latent."""

    weights: Any
    target: Any = None
    baseline: Any = 0.0
    signs: Any = None


@dataclass(frozen=True)
class WeightedPresences:
    """Rows whose likelihood is (1 - exp(-rate)) ** weight, for any positive weight.

    With n the weight rounded up, that is n presences times (1 - exp(-rate)) ** (weight - n). Each
    presence has the time of its first event as a latent. The last factor is a negative binomial
    series in exp(-rate), so its latent is a whole number of further exposures without an event.
    """

    rows: np.ndarray
    weights: np.ndarray
    exposure: np.ndarray  # The rate is this times exp(forest).

    @cached_property
    def sweeps_per_draw(self) -> int:
        """Latents that stand for a small part of the information can be drawn less often."""
        observed = self.weights.sum() / np.ceil(self.weights).sum()
        return int(np.clip(1 / max(1 - observed, 0.01), 1, _MOST_SWEEPS_PER_DRAW))

    def draw_exposures(self, exp_forest: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        rate, whole = np.maximum(self.exposure * exp_forest, _LEAST_RATE), np.ceil(self.weights)
        row = np.repeat(np.arange(len(rate)), whole.astype(int))
        chance = -np.expm1(-rate)
        times = np.bincount(row, -np.log1p(-rng.random(len(row)) * chance[row])) / rate
        misses = rng.poisson(rng.standard_gamma(whole - self.weights) * np.exp(-rate) / chance)
        return self.exposure * (times + misses)


@dataclass(frozen=True)
class PoissonForm:
    """`counts` ~ Poisson(exposure * exp(`direction` * forest)).

    Without a latent the exposure is `baseline`; with one it is drawn from that and `outcome`.
    """

    counts: np.ndarray
    baseline: np.ndarray
    latent: int = latent_kinds.NO_LATENT
    outcome: Any = 0.0
    direction: float = 1
    alpha: float = 0.0
    # The chain draws the exposures of these rows before each sweep.
    presences: WeightedPresences | None = None


type Form = GaussianForm | PoissonForm


def clipped_exp(values: np.ndarray) -> np.ndarray:
    return np.exp(np.clip(values, -_LARGEST_EXPONENT, _LARGEST_EXPONENT))


def are_zero_or_one(values: np.ndarray) -> bool:
    """Most latents stand for one observation, which a row can have or not."""
    return bool(((values == 0) | (values == 1)).all())


def logit_form(successes: np.ndarray, failures: np.ndarray, log_odds: np.ndarray) -> PoissonForm:
    """The rarer outcome is the count, since the latent then hides the least of the data."""
    trials = successes + failures
    latent = latent_kinds.ONE_TRIAL if are_zero_or_one(trials) else latent_kinds.TRIALS
    if successes.sum() <= failures.sum():
        return PoissonForm(successes, clipped_exp(log_odds), latent, trials)
    return PoissonForm(failures, clipped_exp(-log_odds), latent, trials, direction=-1)


def first_event_form(
    counts: np.ndarray, exposure: np.ndarray, weights: np.ndarray, is_presence: np.ndarray
) -> PoissonForm | None:
    """Weighted Poisson counts, of which those marked say only that there was at least one event."""
    found, baseline = weights * is_presence, weights * exposure
    if not found.any():
        return PoissonForm(counts, baseline)
    if are_zero_or_one(found):
        return PoissonForm(counts, baseline, latent_kinds.FIRST_EVENT, found)
    rows = np.flatnonzero(found)
    if found[rows].mean() > _MOST_MEAN_WEIGHT:
        return None
    presences = WeightedPresences(rows, found[rows], exposure[rows])
    return PoissonForm(np.where(is_presence, np.ceil(found), counts), baseline, presences=presences)


def binomial_form(
    link: str, known: np.ndarray, successes: np.ndarray, trials: np.ndarray
) -> Form | None:
    """Both counts include any weights."""
    if link == "logit":
        return logit_form(successes, trials - successes, known)
    if not (are_zero_or_one(successes) and are_zero_or_one(trials[successes > 0])):
        return None
    if link == "cloglog":
        exposure = trials * clipped_exp(known)
        return PoissonForm(successes, exposure, latent_kinds.FIRST_EVENT, successes)
    if link == "probit" and are_zero_or_one(trials):
        return GaussianForm(trials, baseline=known, signs=np.where(successes > 0, 1, -1))
    return None
