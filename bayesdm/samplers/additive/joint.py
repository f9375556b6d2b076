"""The moves of blocks that are drawn together.

The prior and the surrogate make a Gaussian with precision L L' and mean L'^-1 h. Every move is in
its whitened coordinates z = L' coefficients - h, and is tested against the true posterior.
"""

import cmath
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesdm.numeric.blocks import Block
from bayesdm.samplers.additive.banded import Factor
from bayesdm.samplers.additive.layout import Layout
from bayesdm.samplers.additive.surrogate import Surrogate
from bayesdm.samplers.additive.system import Roots, System
from bayesdm.samplers.additive.tuning import Kicks
from bayesdm.samplers.likelihood import Likelihood

_MOST_NEWTON_STEPS, _MOST_HALVINGS = 100, 60


@dataclass(slots=True)
class Gaussian:
    roots: Roots
    parameters: Any
    scale: float  # of the surrogate, at those parameters
    factor: Factor
    whitened_mean: np.ndarray


@dataclass(slots=True)
class Point:
    coefficients: np.ndarray  # less their prior means
    eta: np.ndarray  # (row,): the whole linear predictor
    gaussian: Gaussian  # whose priors and parameters it is judged by
    # Kept by `JointMoves.log_density`, which an exact draw never calls.
    known_density: float | None = None


@dataclass(slots=True)
class Trial:
    point: Point
    gain: float  # in log density


class JointMoves:
    """Call `condition` with all that other samplers may have changed, and then any moves."""

    point: Point

    def __init__(self, layout: Layout, likelihood: Likelihood, rng: np.random.Generator) -> None:
        self.system, self._likelihood, self._rng = System(layout), likelihood, rng
        # The surrogate's arrays that have been summed over rows. A new fit makes new arrays.
        self._slope: np.ndarray | None = None
        self._curvature: np.ndarray | None = None
        self._kicks = Kicks()

    def condition(
        self,
        surrogate: Surrogate,
        eta: np.ndarray,
        coefficients: Mapping[Block, np.ndarray],
        roots: Roots,
    ) -> None:
        """Works out again only what has changed. Pass `point.eta` itself if nothing has moved."""
        known = self.gaussian if surrogate.curvature is self._curvature else None
        if known is None:
            self._curvature = surrogate.curvature
            self._gram = self.system.gram(surrogate.curvature)
        self._surrogate, parameters = surrogate, self._likelihood.parameters
        if known and surrogate.slope is self._slope and eta is self.point.eta:
            if known.parameters == parameters and not self._changed(roots, known):
                return
            vector = self.point.coefficients
        else:
            vector = self.system.as_vector(coefficients)
            self._slope, self._offset = surrogate.slope, eta - self.system.times(vector)
            self._pull = surrogate.pull(self._offset)
            self._summed_pull = self.system.transposed_times(self._pull)
        gaussian = self._approximate(dict(roots), parameters, known)
        self.point = Point(vector, eta, gaussian)
        self._whitened = gaussian.factor.times_transposed(vector) - gaussian.whitened_mean

    @property
    def gaussian(self) -> Gaussian:
        return self.point.gaussian

    @property
    def curvature(self) -> np.ndarray:
        """(row,): of the surrogate, at the family's present parameters."""
        return self.gaussian.scale * self._surrogate.curvature

    def log_density(self, point: Point) -> float:
        """Of the data and the coefficients, without the prior's determinant."""
        if point.known_density is None:
            gaussian = point.gaussian
            fit = self._likelihood.log_density(point.eta, gaussian.parameters)
            point.known_density = fit - self.system.penalty(point.coefficients, gaussian.roots)
        return point.known_density

    def slide(self, change: np.ndarray, eta_change: np.ndarray) -> None:
        """Take a step that another move has chosen. `condition` again before any other kind."""
        now, self._slope = self.point, None
        self.point = Point(now.coefficients + change, now.eta + eta_change, now.gaussian)

    def climb(
        self, eta: np.ndarray, coefficients: Mapping[Block, np.ndarray], roots: Roots
    ) -> None:
        """Go to the mode of the coefficients by Newton's method, halving steps that overshoot."""
        for _ in range(_MOST_NEWTON_STEPS):
            self.condition(Surrogate(self._likelihood, eta), eta, coefficients, roots)
            if self._whitened @ self._whitened < 0.01:
                return
            for halvings in range(_MOST_HALVINGS):
                point = self._at(self._whitened * (1 - 0.5**halvings), self.gaussian)
                if self.log_density(point) > self.log_density(self.point):
                    break
            else:
                return
            self.point, eta = point, point.eta
            coefficients = self.system.by_block(point.coefficients)

    def draw_coefficients(self, is_warming_up: bool) -> None:
        """Split Hamiltonian Monte Carlo (Shahbaba et al. 2014, doi:10.1007/s11222-012-9373-1).

        The Gaussian's flow is a rotation, and what it misses of the likelihood gives kicks.
        Without kicks this is a Newton proposal, which thousands of coefficients would never pass.
        """
        momentum = self._rng.standard_normal(self.system.size)
        if self._surrogate.is_exact:
            self._whitened, self.point = momentum, self._at(momentum, self.gaussian)
            return
        z, last_momentum = self._follow_path(momentum, *self._kicks.propose(self._rng))
        point = self._at(z, self.gaussian)
        gain = self.log_density(point) - self.log_density(self.point)
        acceptance = chance(gain + float(momentum @ momentum - last_momentum @ last_momentum) / 2)
        if self._rng.random() < acceptance:
            self._whitened, self.point = z, point
        if is_warming_up:
            self._kicks.learn(acceptance)

    def _follow_path(
        self, momentum: np.ndarray, kicks: int, angle: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Turn z and its momentum, as complex numbers, with a kick amid each part of the angle."""
        step = angle / max(kicks, 1)
        half_turn, state = cmath.exp(-0.5j * step), self._whitened + 1j * momentum
        if not kicks:
            state *= half_turn**2
        for _ in range(kicks):
            state *= half_turn
            state.imag += step * self._kick(state.real)
            state *= half_turn
        return state.real, state.imag

    def trial(self, block: Block, root: np.ndarray, parameters: Any) -> Trial:
        """Another prior for a block, with z held.

        For a Gaussian response, its gain is that with the coefficients integrated out.
        """
        old = self.gaussian
        try:
            new = self._approximate({**old.roots, block: root}, parameters, old)
        except np.linalg.LinAlgError:
            return Trial(self.point, -math.inf)
        point = self._at(self._whitened, new)
        gain = self.log_density(point) - self.log_density(self.point)
        gain += np.log(root[:, 0] / old.roots[block][:, 0]).sum()
        return Trial(point, gain + old.factor.log_determinant - new.factor.log_determinant)

    def _changed(self, roots: Roots, known: Gaussian) -> set[Block]:
        return {block for block in self.system.places if roots[block] is not known.roots[block]}

    def _approximate(self, roots: Roots, parameters: Any, known: Gaussian | None) -> Gaussian:
        """Reuses as much of a known factor as still holds."""
        if known is None or known.parameters != parameters:
            scale = self._surrogate.scale(parameters)
            factor = self.system.factor(self._gram, scale, roots, None)
        else:
            scale, factor = known.scale, known.factor
            if changed := self._changed(roots, known):
                band = factor.banded if changed.isdisjoint(self.system.layout.banded) else None
                factor = self.system.factor(self._gram, scale, roots, band)
        return Gaussian(roots, parameters, scale, factor, factor.solve(scale * self._summed_pull))

    def _at(self, whitened: np.ndarray, gaussian: Gaussian) -> Point:
        coefficients = gaussian.factor.solve_transposed(gaussian.whitened_mean + whitened)
        return Point(coefficients, self._offset + self.system.times(coefficients), gaussian)

    def _kick(self, whitened: np.ndarray) -> np.ndarray:
        """The gradient in z of the log likelihood less its surrogate."""
        gaussian, likelihood = self.gaussian, self._likelihood
        coefficients = gaussian.factor.solve_transposed(gaussian.whitened_mean + whitened)
        values = self.system.times(coefficients)
        slope = likelihood.derivatives(self._offset + values)[0]
        missed = slope - gaussian.scale * (self._pull - self._surrogate.curvature * values)
        return gaussian.factor.solve(self.system.transposed_times(missed))


def chance(log_ratio: float) -> float:
    return math.exp(min(log_ratio, 0)) if math.isfinite(log_ratio) else 0.0
