"""MaxEnt's objective, by Newton steps that SciPy's non-negative least squares solves."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import nnls
from scipy.special import logsumexp, softmax

from bayesdm.support.parallel import stop_if_abandoned
from bayesdm.support.warning import warn

_NEW_FEATURES = 40
_MOST_STEPS = 300
# Of the optimality conditions, as a share of the penalty.
_TOLERANCE = 1e-3
# Hinges are exactly collinear. Damping a step does not move the optimum.
_DAMPING = 1e-9


def gibbs_lasso(
    features: np.ndarray, log_areas: np.ndarray, penalty: float, start: np.ndarray | None = None
) -> np.ndarray:
    """The weights w that minimise logsumexp(w @ features + log_areas) + penalty * sum(|w|).

    `features` is (feature, row), and each has a mean of 0 at the records. A step moves those in
    use and the most promising others, each only in the direction of its sign.
    """
    weights = np.zeros(len(features)) if start is None else start.copy()
    eta = log_areas + weights[weights != 0] @ features[weights != 0]
    for _ in range(_MOST_STEPS):
        stop_if_abandoned()
        shares = softmax(eta)
        slopes = features @ shares.astype(features.dtype)
        in_use = weights != 0
        signs = np.where(in_use, np.sign(weights), -np.sign(slopes))
        gains = -(signs * slopes + penalty)
        if np.where(in_use, np.abs(gains), gains).max(initial=0) < _TOLERANCE * penalty:
            return weights
        promising = np.argsort(np.where(in_use, np.inf, -gains))[:_NEW_FEATURES]
        moved = np.union1d(np.flatnonzero(in_use), promising[gains[promising] > 0])
        signed = features[moved] * signs[moved, None]
        sizes = np.abs(weights[moved])
        step = _newton_step(signed, shares, sizes, penalty)
        change, length = step @ signed, 1.0
        while logsumexp(eta + length * change) + length * penalty * step.sum() > logsumexp(eta):
            length /= 2
            if length < 1e-9:  # Rounding hides any further gain.
                return weights
        weights[moved] = signs[moved] * (sizes + length * step)
        eta += length * change
    warn("MaxEnt did not converge. Raise regularisation, or use fewer classes of feature.")
    return weights


def gibbs_lasso_of_cells(
    features: np.ndarray, log_areas: np.ndarray, penalty: float, is_record: np.ndarray
) -> np.ndarray:
    """The same where a record says only that its cell has some, by expectation-maximisation.

    Such a cell is exposed only until its first record, so its area is cut by that expected time.
    """
    weights, log_times = None, np.zeros(len(log_areas))
    for _ in range(_MOST_STEPS):
        weights = gibbs_lasso(features, log_areas + log_times, penalty, weights)
        eta = log_areas + weights[weights != 0] @ features[weights != 0]
        rates = is_record.sum() * np.exp(eta[is_record] - logsumexp(eta + log_times))
        rates = rates.clip(1e-5, 500)
        before, log_times[is_record] = log_times[is_record], np.log(1 / rates - 1 / np.expm1(rates))
        if np.abs(log_times[is_record] - before).mean() < _TOLERANCE:
            break
    assert weights is not None
    return weights


def _newton_step(
    features: np.ndarray, shares: np.ndarray, sizes: np.ndarray, penalty: float
) -> np.ndarray:
    """To the least of the quadratic approximation among weights that are not negative."""
    means = features @ shares
    centred = (features - means[:, None]) * np.sqrt(shares)
    curvature = centred @ centred.T
    curvature[np.diag_indices_from(curvature)] += _DAMPING * (1 + curvature.diagonal())
    root = cholesky(curvature)
    target = root @ sizes - solve_triangular(root, means + penalty, trans="T")
    return nnls(root, target, maxiter=100 * len(sizes))[0] - sizes
