"""Weights for models, from how well they predict held-out rows together."""

import numpy as np

from bayesdm.posterior.members import with_odds_times

_EM_STEPS = 5000
_LEAST_CHANCE = 1e-6


def weights_by_log_score(log_density: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Those that maximise the mixture's log score (Yao et al. 2018, doi:10.1214/17-BA1091).

    `log_density` is (observation, model), and `counts` says how much each observation counts.
    One more observation is shared equally, so that models which tie get equal weights.
    """
    density = np.exp(log_density - log_density.max(axis=1, keepdims=True))
    weights = np.full(density.shape[1], 1 / density.shape[1])
    for _ in range(_EM_STEPS):
        credit = weights * (counts / (density @ weights) @ density) + 1 / len(weights)
        previous, weights = weights, credit / credit.sum()
        if np.abs(weights - previous).max() < 1e-7:
            break
    return weights


def weights_by_squared_error(errors: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Those that minimise the squared error of the weighted mean (Breiman 1996)."""
    from scipy.optimize import nnls

    scaled = errors * np.sqrt(counts)[:, None]
    scaled /= np.linalg.norm(scaled) or 1
    # The least-norm point of a convex hull, as non-negative least squares (Lawson and Hanson).
    target = np.append(np.zeros(len(scaled)), 1)
    weights = nnls(np.vstack([scaled, np.ones(errors.shape[1])]), target)[0]
    return weights / weights.sum()


def calibrating_factor(y: np.ndarray, predicted: np.ndarray, counts: np.ndarray) -> float:
    """What the odds of a relative suitability are multiplied by, for their mean to be that of y."""
    from scipy.optimize import brentq

    chance = predicted.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
    log_factor = brentq(lambda log: counts @ (with_odds_times(chance, np.exp(log)) - y), -40, 40)
    return float(np.exp(log_factor))


def binary_log_density(y: np.ndarray, chance: np.ndarray) -> np.ndarray:
    return np.log(np.where(y[:, None] == 1, chance, 1 - chance).clip(_LEAST_CHANCE))


def share_out(weights: np.ndarray, draws: int) -> np.ndarray:
    """Whole numbers in these proportions, which sum to `draws`."""
    return np.diff(np.round(np.append(0, np.cumsum(weights)) * draws)).astype(int)
