"""Proposals that adapt during warm-up."""

import math
from collections.abc import Callable
from itertools import combinations

import numpy as np

_DEGREES = 5
_SHARE_OF_INDEPENDENT = 0.8
_WIDENING = 1.1
# Bounds on the mean number of leapfrog steps. With none, a chain could stick in a heavy tail.
_FEWEST_STEPS, _MOST_STEPS = 0.25, 48
# The proposal's first sd on the log scale, and its largest, which a flat posterior reaches.
_FIRST_SD, _WIDEST_SD = 0.2, 1.5
_LONGEST_STEP, _MOST_HALVINGS = 1.5, 5
# Newton's method stops once a step is this short, and changes no scale by more than this factor.
_NEAR_SDS, _LIKE_SCALES = 1.0, 1.5
# The Laplace approximation has the weight of this many accepted draws.
_WEIGHT_OF_LAPLACE = 20


class HyperparameterProposal:
    """A mixture of a random walk and a Student-t independence proposal.

    Their covariance starts from a Laplace approximation, since a short warm-up has too few draws to
    estimate a strong correlation. The draws' own covariance gains weight as they accumulate.
    """

    def __init__(self, size: int) -> None:
        self._history: list[np.ndarray] = []
        self._centre: np.ndarray | None = None
        self._root = self._laplace_root = _FIRST_SD * np.eye(size)
        self._inverse_root = np.linalg.inv(self._root)
        self._log_step, self._was_independent = math.log(2 / math.sqrt(size)), False
        self._independent_acceptance = 0.5
        self._mode, self._is_settled = np.zeros(size), False

    def propose(self, now: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """A point, and the log ratio of the reverse proposal's density to this one's."""
        noise = self._root @ rng.standard_normal(len(now))
        # Independence proposals fail if other terms keep moving the target, so use fewer then.
        self._was_independent = rng.random() < min(
            _SHARE_OF_INDEPENDENT, 0.1 + 3 * self._independent_acceptance
        )
        if self._centre is None or not self._was_independent:
            self._was_independent = False
            return now + math.exp(self._log_step) * noise, 0.0
        new = self._centre + noise * math.sqrt(_DEGREES / rng.chisquare(_DEGREES))
        return new, self._log_independent_density(now) - self._log_independent_density(new)

    def learn(self, now: np.ndarray, acceptance: float) -> None:
        self._history.append(now)
        if self._was_independent:
            self._independent_acceptance += (acceptance - self._independent_acceptance) / 20
        else:
            self._log_step += (acceptance - 0.3) / 5

    def refit(self, now: np.ndarray, log_ratio: Callable[[np.ndarray], float]) -> np.ndarray:
        """Adapt the covariance, and return the mode. `log_ratio` is relative to `now`."""
        if not self._is_settled:
            self._newton_step(now, log_ratio)
        mode, covariance = self._mode, self._laplace_root @ self._laplace_root.T
        draws = np.array([*self._history[len(self._history) // 3 :], now])
        moves = np.diff(draws, axis=0).any(axis=1).sum()
        trust = moves / (moves + _WEIGHT_OF_LAPLACE)
        self._centre = trust * draws.mean(axis=0) + (1 - trust) * mode
        covariance = trust * np.cov(draws.T, ddof=0) + (1 - trust) * covariance
        # Err on the wide side: a narrow independence proposal leaves a chain stuck in the tails.
        self._root = _WIDENING * np.linalg.cholesky(covariance)
        self._inverse_root = np.linalg.inv(self._root)
        return mode

    def _newton_step(self, now: np.ndarray, log_ratio: Callable[[np.ndarray], float]) -> None:
        """One Newton step, with the gradient and Hessian from differences over about one sd."""
        self._mode = now
        axes, up, down = map(
            np.array,
            zip(
                *(_central_differences(now, axis, log_ratio) for axis in self._laplace_root.T),
                strict=True,
            ),
        )
        hessian = np.diag(-up - down)
        for i, j in combinations(range(len(axes)), 2):
            # Half of each axis stays among the points already tried, and so within any bounds.
            diagonal = (axes[i] + axes[j]) / 2
            along = -4 * (log_ratio(now + diagonal) + log_ratio(now - diagonal))
            hessian[i, j] = hessian[j, i] = (along - hessian[i, i] - hessian[j, j]) / 2
        if not np.isfinite(hessian).all():
            return
        inverse = np.linalg.inv(axes)
        precisions, directions = np.linalg.eigh(inverse @ hessian @ inverse.T)
        self._laplace_root = directions / np.sqrt(np.abs(precisions).clip(_WIDEST_SD**-2))
        step = self._laplace_root @ self._laplace_root.T @ inverse @ (up - down) / 2
        stretch = np.linalg.svdvals(inverse.T @ self._laplace_root)
        is_near = np.abs(inverse.T @ step).max() < _NEAR_SDS
        self._is_settled = is_near and np.abs(np.log(stretch)).max() < math.log(_LIKE_SCALES)
        step /= max(np.abs(step).max() / _LONGEST_STEP, 1)
        steps = (step / 2**halvings for halvings in range(_MOST_HALVINGS))
        self._mode = next((now + step for step in steps if log_ratio(now + step) > 0), now)

    def _log_independent_density(self, point: np.ndarray) -> float:
        whitened = self._inverse_root @ (point - self._centre)
        return -(_DEGREES + len(point)) / 2 * math.log1p(whitened @ whitened / _DEGREES)


def _central_differences(
    now: np.ndarray, axis: np.ndarray, log_ratio: Callable[[np.ndarray], float]
) -> tuple[np.ndarray, float, float]:
    """The axis, halved until both ends have positive density, and the log ratios at its ends."""
    for halvings in range(_MOST_HALVINGS):
        step = axis / 2**halvings
        up, down = log_ratio(now + step), log_ratio(now - step)
        if math.isfinite(up + down):
            break
    return step, up, down


class LeapfrogTuner:
    """Adapts the number of leapfrog steps. A rotation of 90 degrees gives an independent draw."""

    def __init__(self) -> None:
        self._mean_steps = 1.5
        self._updates = 0

    def propose(self, rng: np.random.Generator) -> tuple[int, float]:
        """The number of leapfrog steps, and the angle of the whole trajectory."""
        rounding, kind, length = rng.random(3).tolist()
        # An occasional short trajectory frees a chain from where the usual step would diverge.
        quarters = 0.85 + 0.3 * length if kind < 0.95 else length**3
        return int(self._mean_steps + rounding), quarters * math.pi / 2

    def learn(self, acceptance: float) -> None:
        self._updates += 1
        # Going below one step saves little time, so it needs a higher acceptance rate.
        target = 0.8 if self._mean_steps > 1 else 0.9
        self._mean_steps *= math.exp((target - acceptance) * max(self._updates**-0.5, 0.1))
        self._mean_steps = min(max(self._mean_steps, _FEWEST_STEPS), _MOST_STEPS)
