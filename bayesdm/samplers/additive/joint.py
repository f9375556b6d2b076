"""Metropolis-Hastings updates of the blocks whose coefficients are drawn together.

The prior and the Gaussian approximation to the likelihood give an approximate full conditional,
with precision L L' and mean L'^-1 h. Proposals are made in its whitened coordinates,
z = L' coefficients - h, and are accepted or rejected under the exact posterior.
"""

import cmath
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesdm.numeric.blocks import Block
from bayesdm.samplers.additive.approximation import GaussianApproximation
from bayesdm.samplers.additive.banded import Cholesky
from bayesdm.samplers.additive.layout import Layout
from bayesdm.samplers.additive.system import Roots, System
from bayesdm.samplers.additive.tuning import LeapfrogTuner
from bayesdm.samplers.likelihood import Likelihood

_MOST_NEWTON_STEPS, _MOST_HALVINGS = 100, 60


@dataclass(slots=True)
class GaussianConditional:
    """The approximate full conditional of the coefficients, given priors and family parameters."""

    roots: Roots
    parameters: Any
    scale: float  # of the working weights, at those parameters
    factor: Cholesky
    whitened_mean: np.ndarray


@dataclass(slots=True)
class Point:
    coefficients: np.ndarray  # minus their prior means
    eta: np.ndarray  # (row,): the whole linear predictor
    conditional: GaussianConditional  # holds the priors and the family's parameters at this point
    # Filled in by `JointMoves.log_density`. An exact Gaussian draw does not need it.
    cached_log_density: float | None = None


@dataclass(slots=True)
class Proposal:
    point: Point
    log_ratio: float  # of the Metropolis-Hastings test


class JointMoves:
    """Call `condition` with whatever other samplers may have changed, and then any update."""

    point: Point

    def __init__(self, layout: Layout, likelihood: Likelihood, rng: np.random.Generator) -> None:
        self.system, self._likelihood, self._rng = System(layout), likelihood, rng
        # The arrays last multiplied by the basis. A refit makes new ones, so `is` detects it.
        self._gradient: np.ndarray | None = None
        self._working_weights: np.ndarray | None = None
        self._leapfrog = LeapfrogTuner()

    def condition(
        self,
        approximation: GaussianApproximation,
        eta: np.ndarray,
        coefficients: Mapping[Block, np.ndarray],
        roots: Roots,
    ) -> None:
        """Recompute only what has changed. Pass `point.eta` itself if nothing has moved."""
        known = self.conditional if approximation.working_weights is self._working_weights else None
        if known is None:
            self._working_weights = approximation.working_weights
            self._gram = self.system.gram(approximation.working_weights)
        self._approximation, parameters = approximation, self._likelihood.parameters
        if known and approximation.gradient is self._gradient and eta is self.point.eta:
            if known.parameters == parameters and not self._changed(roots, known):
                return
            vector = self.point.coefficients
        else:
            vector = self.system.as_vector(coefficients)
            self._gradient, self._offset = approximation.gradient, eta - self.system.times(vector)
            self._linear_term = approximation.gradient_at(self._offset)
            self._projected_linear_term = self.system.transposed_times(self._linear_term)
        conditional = self._approximate(dict(roots), parameters, known)
        self.point = Point(vector, eta, conditional)
        self._whitened = conditional.factor.times_transposed(vector) - conditional.whitened_mean

    @property
    def conditional(self) -> GaussianConditional:
        return self.point.conditional

    @property
    def working_weights(self) -> np.ndarray:
        """(row,): those of the approximation, at the family's current parameters."""
        return self.conditional.scale * self._approximation.working_weights

    def log_density(self, point: Point) -> float:
        """The log likelihood plus the coefficients' log prior, without its determinant."""
        if point.cached_log_density is None:
            conditional = point.conditional
            log_likelihood = self._likelihood.log_density(point.eta, conditional.parameters)
            point.cached_log_density = log_likelihood - self.system.penalty(
                point.coefficients, conditional.roots
            )
        return point.cached_log_density

    def move_by(self, change: np.ndarray, eta_change: np.ndarray) -> None:
        """Apply a step that `LineMoves` chose. Call `condition` again before other updates."""
        now, self._gradient = self.point, None
        self.point = Point(now.coefficients + change, now.eta + eta_change, now.conditional)

    def find_mode(
        self, eta: np.ndarray, coefficients: Mapping[Block, np.ndarray], roots: Roots
    ) -> None:
        """Go to the mode of the coefficients by Newton's method, halving steps that overshoot."""
        for _ in range(_MOST_NEWTON_STEPS):
            self.condition(GaussianApproximation(self._likelihood, eta), eta, coefficients, roots)
            if self._whitened @ self._whitened < 0.01:
                return
            for halvings in range(_MOST_HALVINGS):
                point = self._at(self._whitened * (1 - 0.5**halvings), self.conditional)
                if self.log_density(point) > self.log_density(self.point):
                    break
            else:
                return
            self.point, eta = point, point.eta
            coefficients = self.system.by_block(point.coefficients)

    def draw_coefficients(self, is_warming_up: bool) -> None:
        """Split Hamiltonian Monte Carlo (Shahbaba et al. 2014, doi:10.1007/s11222-012-9373-1).

        The Hamiltonian is split into a Gaussian part, whose exact flow is a rotation, and the
        remainder, which takes leapfrog steps. With no steps this is an independence proposal from
        the approximation, which is nearly always rejected when there are thousands of coefficients.
        """
        momentum = self._rng.standard_normal(self.system.size)
        if self._approximation.is_exact:
            self._whitened, self.point = momentum, self._at(momentum, self.conditional)
            return
        z, last_momentum = self._integrate(momentum, *self._leapfrog.propose(self._rng))
        point = self._at(z, self.conditional)
        log_ratio = self.log_density(point) - self.log_density(self.point)
        acceptance = acceptance_probability(
            log_ratio + float(momentum @ momentum - last_momentum @ last_momentum) / 2
        )
        if self._rng.random() < acceptance:
            self._whitened, self.point = z, point
        if is_warming_up:
            self._leapfrog.learn(acceptance)

    def _integrate(
        self, momentum: np.ndarray, steps: int, angle: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Leapfrog integration: half a rotation, a momentum update, and half a rotation.

        The position and momentum are the real and imaginary parts of one complex vector.
        """
        step = angle / max(steps, 1)
        half_rotation, state = cmath.exp(-0.5j * step), self._whitened + 1j * momentum
        if not steps:
            state *= half_rotation**2
        for _ in range(steps):
            state *= half_rotation
            state.imag += step * self._remainder_gradient(state.real)
            state *= half_rotation
        return state.real, state.imag

    def propose_prior(self, block: Block, root: np.ndarray, parameters: Any) -> Proposal:
        """Propose a new prior for a block, and move the coefficients so that z stays fixed.

        For a Gaussian response, the ratio is that of the marginal likelihoods, with the
        coefficients integrated out.
        """
        old = self.conditional
        try:
            new = self._approximate({**old.roots, block: root}, parameters, old)
        except np.linalg.LinAlgError:
            return Proposal(self.point, -math.inf)
        point = self._at(self._whitened, new)
        log_ratio = self.log_density(point) - self.log_density(self.point)
        log_ratio += np.log(root[:, 0] / old.roots[block][:, 0]).sum()
        return Proposal(point, log_ratio + old.factor.log_determinant - new.factor.log_determinant)

    def _changed(self, roots: Roots, known: GaussianConditional) -> set[Block]:
        return {block for block in self.system.places if roots[block] is not known.roots[block]}

    def _approximate(
        self, roots: Roots, parameters: Any, known: GaussianConditional | None
    ) -> GaussianConditional:
        """The approximate conditional. It reuses the parts of a known factor that are unchanged."""
        if known is None or known.parameters != parameters:
            scale = self._approximation.scale(parameters)
            factor = self.system.factor(self._gram, scale, roots, None)
        else:
            scale, factor = known.scale, known.factor
            if changed := self._changed(roots, known):
                band = factor.banded if changed.isdisjoint(self.system.layout.banded) else None
                factor = self.system.factor(self._gram, scale, roots, band)
        return GaussianConditional(
            roots, parameters, scale, factor, factor.solve(scale * self._projected_linear_term)
        )

    def _at(self, whitened: np.ndarray, conditional: GaussianConditional) -> Point:
        coefficients = conditional.factor.solve_transposed(conditional.whitened_mean + whitened)
        return Point(coefficients, self._offset + self.system.times(coefficients), conditional)

    def _remainder_gradient(self, whitened: np.ndarray) -> np.ndarray:
        """The gradient in z of the exact log likelihood minus the approximate one."""
        conditional, likelihood = self.conditional, self._likelihood
        coefficients = conditional.factor.solve_transposed(conditional.whitened_mean + whitened)
        values = self.system.times(coefficients)
        gradient = likelihood.derivatives(self._offset + values)[0]
        remainder = gradient - conditional.scale * (
            self._linear_term - self._approximation.working_weights * values
        )
        return conditional.factor.solve(self.system.transposed_times(remainder))


def acceptance_probability(log_ratio: float) -> float:
    return math.exp(min(log_ratio, 0)) if math.isfinite(log_ratio) else 0.0
