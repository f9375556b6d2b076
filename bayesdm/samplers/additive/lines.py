"""Updates for priors that a Gaussian approximates poorly: truncated ones and heavy-tailed ones.

Each moves along a line on which the other coefficients keep their distance from their conditional
mean. The line does not depend on the current state, so the updates leave the posterior invariant.
"""

import math
from dataclasses import dataclass

import numpy as np

from bayesdm.numeric.blocks import Block
from bayesdm.samplers.additive.joint import JointMoves
from bayesdm.samplers.likelihood import Likelihood, slice_draw

_SLICE_WIDTH = 3
# Some slices are far wider, in case a coefficient starts thousands of sds from its mode.
_SHARE_OF_WIDE_SLICES, _WIDENING = 0.1, 1000


@dataclass(frozen=True)
class LineMoves:
    """Valid until the next call of `joint.condition`."""

    joint: JointMoves
    likelihood: Likelihood
    rng: np.random.Generator

    def draw_positive(self, block: Block, now: np.ndarray) -> np.ndarray:
        """Slice sample (Neal 2003) a positive block, which the joint blocks see as an offset."""
        joint, columns = self.joint, block.basis.T
        compensation = np.array(
            [-self._solve(self._weighted_projection(column)) for column in columns]
        )
        changes = columns + np.array(list(map(joint.system.times, compensation)))
        precision = (changes * joint.working_weights) @ changes.T + np.eye(block.size) / block.sd**2
        precision += np.diag([2 * self._penalty(change) for change in compensation])
        # Coordinate directions mix well near the bound, and whitened ones under collinearity.
        directions = np.diag(precision.diagonal() ** -0.5)
        if self.rng.random() < 0.5:
            directions = np.linalg.inv(np.linalg.cholesky(precision))
        for direction in directions:
            line = direction @ compensation, direction @ changes
            step = self._slice(block, now, direction, *line)
            joint.move_by(step * line[0], step * line[1])
            now = now + step * direction
        return now

    def _slice(
        self,
        block: Block,
        now: np.ndarray,
        direction: np.ndarray,
        coefficient_change: np.ndarray,
        eta_change: np.ndarray,
    ) -> float:
        eta, coefficients = self.joint.point.eta, self.joint.point.coefficients

        def log_density(step: float) -> float:
            if ((moved := now + step * direction) < 0).any():
                return -math.inf
            prior = _log_student(moved / block.sd, block.degrees).sum()
            prior -= self._penalty(coefficients + step * coefficient_change)
            return prior + self.likelihood.log_density(eta + step * eta_change)

        widening = _WIDENING if self.rng.random() < _SHARE_OF_WIDE_SLICES else 1
        return slice_draw(log_density, 0.0, _SLICE_WIDTH * widening, self.rng)

    def jump_between_modes(self, block: Block, position: int) -> None:
        """An independence proposal for one Student-t coefficient, whose posterior may be bimodal.

        The proposal is an equal mixture of the prior and the approximate likelihood. The mixing
        precision is integrated out, and must be drawn again before it is next used.
        """
        joint, rng = self.joint, self.rng
        place = joint.system.places[block][position]
        scale, degrees = (np.full(block.size, a)[position] for a in (block.sd, block.degrees))
        others = np.arange(joint.system.size) != place
        covariance = self._solve(1.0 * ~others)
        direction = covariance / covariance[place]
        eta_change = joint.system.times(direction)
        precision = joint.working_weights @ eta_change**2 + 2 * self._penalty(direction * others)
        if not precision > 0:
            return
        factor, coefficients = joint.conditional.factor, joint.point.coefficients
        mean = factor.solve_transposed(joint.conditional.whitened_mean)[place]
        estimate, error = mean / covariance[place] / precision, precision**-0.5

        def log_weight(value: float) -> float:
            """The log ratio of the posterior density to the proposal's."""
            step = value - coefficients[place]
            prior = (
                float(_log_student(value / scale, degrees))
                + _log_student_at_zero(degrees)
                - np.log(scale)
            )
            data = -(((value - estimate) / error) ** 2) / 2 - np.log(error * math.tau**0.5)
            rest = self.likelihood.log_density(joint.point.eta + step * eta_change)
            rest -= self._penalty((coefficients + step * direction) * others)
            return rest + prior - np.logaddexp(prior, data)

        from_prior = rng.random() < 0.5
        proposal = scale * rng.standard_t(degrees) if from_prior else rng.normal(estimate, error)
        if -rng.exponential() < log_weight(proposal) - log_weight(coefficients[place]):
            step = proposal - coefficients[place]
            joint.move_by(step * direction, step * eta_change)

    def _weighted_projection(self, column: np.ndarray) -> np.ndarray:
        return self.joint.system.transposed_times(self.joint.working_weights * column)

    def _solve(self, vector: np.ndarray) -> np.ndarray:
        factor = self.joint.conditional.factor
        return factor.solve_transposed(factor.solve(vector))

    def _penalty(self, coefficients: np.ndarray) -> float:
        return self.joint.system.penalty(coefficients, self.joint.conditional.roots)


def _log_student(values: np.ndarray | float, degrees: np.ndarray | float) -> np.ndarray:
    """The log density minus that at 0. Capping infinite degrees is exact to ten digits."""
    degrees = np.minimum(degrees, 1e12)
    return -(degrees + 1) / 2 * np.log1p(np.square(values) / degrees)


def _log_student_at_zero(degrees: float) -> float:
    ratio = math.lgamma((degrees + 1) / 2) - math.lgamma(degrees / 2)
    return ratio - math.log(degrees * math.pi) / 2
