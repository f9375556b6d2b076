"""The two forms of likelihood that backfitting's kernels sample: Gaussian and Poisson."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesdm.numeric import latent_kinds

# Leaves float32 room for the trees, and for sums over rows.
_LARGEST_EXPONENT = 55


@dataclass(frozen=True)
class GaussianForm:
    """`target` ~ Normal(forest, 1 / sqrt(`weights`)); with `signs`, it is a probit's latent."""

    weights: Any
    target: Any = None
    baseline: Any = 0.0
    signs: Any = None


@dataclass(frozen=True)
class PoissonForm:
    """`counts` ~ Poisson(exposure * exp(`direction` * forest)).

    Without a latent the exposure is `baseline`; with one it is drawn from that and `outcome`.
    """

    counts: np.ndarray
    baseline: np.ndarray
    latent: int = latent_kinds.NO_LATENT
    outcome: Any = 0.0
    direction: int = 1
    alpha: float = 0.0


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
