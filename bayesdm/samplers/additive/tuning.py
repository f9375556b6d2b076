"""Proposals that learn their shape during warm-up."""

import math
from collections.abc import Callable
from itertools import combinations

import numpy as np

_DEGREES = 5
_SHARE_OF_JUMPS = 0.8
_WIDENING = 1.1
# On average, in a path. Without some, a chain could stick in tails that the surrogate lacks.
_FEWEST_KICKS, _MOST_KICKS = 0.25, 48
# On the log scale: where the proposal starts, and how wide a flat posterior may make it.
_FIRST_SD, _WIDEST_SD = 0.2, 1.5
_LONGEST_STEP, _MOST_HALVINGS = 1.5, 5
# Newton's method stops once a step is this short, and changes no scale by more than this factor.
_NEAR_SDS, _LIKE_SCALES = 1.0, 1.5
# The curvature at the mode counts for as much as this many accepted moves.
_WORTH_OF_CURVATURE = 20


class HyperparameterProposal:
    """For logs of hyperparameters: a random walk, or a jump to a Student-t.

    Their shape comes from the posterior's curvature, since a short warm-up has too few draws to
    find a narrow ridge. The draws correct it as they accumulate.
    """

    def __init__(self, size: int) -> None:
        self._history: list[np.ndarray] = []
        self._centre: np.ndarray | None = None
        self._root = self._curvature_root = _FIRST_SD * np.eye(size)
        self._inverse_root = np.linalg.inv(self._root)
        self._log_step, self._jumped = math.log(2 / math.sqrt(size)), False
        self._jump_rate = 0.5
        self._mode, self._is_settled = np.zeros(size), False

    def propose(self, now: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """A point, and the log ratio of the reverse proposal's density to this one's."""
        noise = self._root @ rng.standard_normal(len(now))
        # Jumps fail where other terms keep moving the target, and walking then does better.
        self._jumped = rng.random() < min(_SHARE_OF_JUMPS, 0.1 + 3 * self._jump_rate)
        if self._centre is None or not self._jumped:
            self._jumped = False
            return now + math.exp(self._log_step) * noise, 0.0
        new = self._centre + noise * math.sqrt(_DEGREES / rng.chisquare(_DEGREES))
        return new, self._log_jump_density(now) - self._log_jump_density(new)

    def learn(self, now: np.ndarray, acceptance: float) -> None:
        self._history.append(now)
        if self._jumped:
            self._jump_rate += (acceptance - self._jump_rate) / 20
        else:
            self._log_step += (acceptance - 0.3) / 5

    def refit(self, now: np.ndarray, gain: Callable[[np.ndarray], float]) -> np.ndarray:
        """Take a new shape. `gain` is the log density less that at `now`. Returns the mode."""
        if not self._is_settled:
            self._newton_step(now, gain)
        mode, covariance = self._mode, self._curvature_root @ self._curvature_root.T
        draws = np.array([*self._history[len(self._history) // 3 :], now])
        moves = np.diff(draws, axis=0).any(axis=1).sum()
        trust = moves / (moves + _WORTH_OF_CURVATURE)
        self._centre = trust * draws.mean(axis=0) + (1 - trust) * mode
        covariance = trust * np.cov(draws.T, ddof=0) + (1 - trust) * covariance
        # Too narrow a proposal strands a chain in the tails, and too wide a one only wastes a few.
        self._root = _WIDENING * np.linalg.cholesky(covariance)
        self._inverse_root = np.linalg.inv(self._root)
        return mode

    def _newton_step(self, now: np.ndarray, gain: Callable[[np.ndarray], float]) -> None:
        """Find the mode and the curvature from a parabola through points about one sd away."""
        self._mode = now
        axes, up, down = map(
            np.array,
            zip(*(_either_way(now, axis, gain) for axis in self._curvature_root.T), strict=True),
        )
        curvature = np.diag(-up - down)
        for i, j in combinations(range(len(axes)), 2):
            # Half of each axis stays among the points already tried, and so within any bounds.
            diagonal = (axes[i] + axes[j]) / 2
            along = -4 * (gain(now + diagonal) + gain(now - diagonal))
            curvature[i, j] = curvature[j, i] = (along - curvature[i, i] - curvature[j, j]) / 2
        if not np.isfinite(curvature).all():
            return
        inverse = np.linalg.inv(axes)
        precisions, directions = np.linalg.eigh(inverse @ curvature @ inverse.T)
        self._curvature_root = directions / np.sqrt(np.abs(precisions).clip(_WIDEST_SD**-2))
        step = self._curvature_root @ self._curvature_root.T @ inverse @ (up - down) / 2
        stretch = np.linalg.svdvals(inverse.T @ self._curvature_root)
        is_near = np.abs(inverse.T @ step).max() < _NEAR_SDS
        self._is_settled = is_near and np.abs(np.log(stretch)).max() < math.log(_LIKE_SCALES)
        step /= max(np.abs(step).max() / _LONGEST_STEP, 1)
        steps = (step / 2**halvings for halvings in range(_MOST_HALVINGS))
        self._mode = next((now + step for step in steps if gain(now + step) > 0), now)

    def _log_jump_density(self, point: np.ndarray) -> float:
        whitened = self._inverse_root @ (point - self._centre)
        return -(_DEGREES + len(point)) / 2 * math.log1p(whitened @ whitened / _DEGREES)


def _either_way(
    now: np.ndarray, axis: np.ndarray, gain: Callable[[np.ndarray], float]
) -> tuple[np.ndarray, float, float]:
    """The axis, halved until both its ends are possible, and the gains there."""
    for halvings in range(_MOST_HALVINGS):
        step = axis / 2**halvings
        up, down = gain(now + step), gain(now - step)
        if math.isfinite(up + down):
            break
    return step, up, down


class Kicks:
    """How many gradients a Hamiltonian path takes. A quarter turn gives an independent draw."""

    def __init__(self) -> None:
        self._mean_count = 1.5
        self._lessons = 0

    def propose(self, rng: np.random.Generator) -> tuple[int, float]:
        """The number of kicks, and the angle of the whole path."""
        rounding, kind, length = rng.random(3).tolist()
        # An occasional short path frees a chain from a place too steep for the usual ones.
        quarters = 0.85 + 0.3 * length if kind < 0.95 else length**3
        return int(self._mean_count + rounding), quarters * math.pi / 2

    def learn(self, acceptance: float) -> None:
        self._lessons += 1
        # Paths without a kick save little, so they are for surrogates that are nearly exact.
        target = 0.8 if self._mean_count > 1 else 0.9
        self._mean_count *= math.exp((target - acceptance) * max(self._lessons**-0.5, 0.1))
        self._mean_count = min(max(self._mean_count, _FEWEST_KICKS), _MOST_KICKS)
