"""One chain of all the blocks of a linear predictor."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bayesdm.numeric.blocks import Block
from bayesdm.samplers.additive.approximation import GaussianApproximation
from bayesdm.samplers.additive.exchange import Exchange
from bayesdm.samplers.additive.hyperparameters import HyperparameterMoves
from bayesdm.samplers.additive.joint import JointMoves
from bayesdm.samplers.additive.layout import has_times, plan_layouts
from bayesdm.samplers.additive.lines import LineMoves
from bayesdm.samplers.additive.stretch import Stretch
from bayesdm.samplers.likelihood import Likelihood

# The approximation is last refitted at this share of warm-up, so that step sizes can adapt to it.
_LAST_REFIT = 0.8
_FIRST_REFIT = 3
# After this share of warm-up, hyperparameters are no longer moved to their mode.
_LAST_MODE_SEARCH = 0.3


class AdditiveSampler:
    """Draws blocks' coefficients and hyperparameters, and the family's parameters.

    The first `warmup` runs tune the proposals, and later ones leave the posterior invariant.
    With `shifts`, the offset comes from another sampler, such as BART's trees. Each run then also
    draws an intercept for that sampler to absorb, and leaves the family's parameters to it.
    """

    def __init__(
        self,
        blocks: Sequence[Block],
        likelihood: Likelihood,
        rng: np.random.Generator,
        warmup: int = 0,
        shifts: bool = False,
    ) -> None:
        rows = len(likelihood.y)
        self._blocks, self._likelihood, self._rng = list(blocks), likelihood, rng
        self._shift = Block("shift", np.ones((rows, 1))) if shifts else None
        every = [block for block in [*blocks, self._shift] if block and block.size]
        self._positive = [block for block in every if block.is_positive]
        every = [block for block in every if not block.is_positive]
        if self._positive and not every:  # `LineMoves` needs a joint block, even a null one.
            every = [Block("nothing", np.zeros((rows, 1)))]
        layouts = plan_layouts(every) if every else []
        self._joints = [JointMoves(layout, likelihood, rng) for layout in layouts]
        self._exchanges = [
            exchange
            for exchange in Exchange.among(every)
            if not any({exchange.fixed, exchange.changing} <= set(each.blocks) for each in layouts)
        ]
        self._hyperparameters = {b: np.array([*b.hyperparameters.values()]) for b in blocks}
        self._roots = {
            b: b.precision_root(self._hyperparameters.get(b, np.zeros(0))) for b in every
        }
        self._stretched = [block for block in every if block in blocks]
        self._heavy_tailed = [block for block in every if np.isfinite(block.degrees).any()]
        learned = [block for block in every if block.hyperparameters]
        # The sd of a block with a coefficient for every few rows is confounded with the
        # dispersion, so the two are proposed together.
        noisy = max((b for b in learned if 10 * b.size > rows), key=lambda b: b.size, default=None)
        self._learned = {
            joint: [
                HyperparameterMoves(joint, block, likelihood, block is noisy, has_times(every))
                for block in joint.system.places
                if block in learned
            ]
            for joint in self._joints
        }
        self._draws_parameters = not shifts and (noisy is None or not likelihood.dispersion_prior)
        self._with_intercept = next(filter(_starts_with_intercept, every), None)
        # Coefficients are stored as deviations from their prior means.
        self._deviations = {block: np.zeros(block.size) for block in [*blocks, *every]}
        self._offset = np.zeros(rows)
        self._eta = sum((b.basis @ np.full(b.size, b.mean, float) for b in blocks), self._offset)
        self._approximation: GaussianApproximation | None = None
        self._runs, self._warmup = 0, warmup
        self._window = _Moments()
        self._last_refit = last = int(_LAST_REFIT * warmup)
        self._refits = {last >> k for k in range(last.bit_length()) if last >> k >= _FIRST_REFIT}

    @np.errstate(all="ignore")  # Extreme proposals overflow, and are rejected.
    def run(
        self, offset: np.ndarray | None = None, shift_prior: tuple[float, float] | None = None
    ) -> float:
        """Update everything once. With `shifts`, return the intercept for the other sampler.

        `offset` is by default the last one. `shift_prior` is the mean and sd of the intercept's
        normal prior.
        """
        if offset is not None and offset.tobytes() != self._offset.tobytes():
            self._eta, self._offset = self.values() + offset, offset.copy()
        if not math.isfinite(self._eta @ self._eta):
            raise FloatingPointError(
                "A chain has run off to infinity, so the data leave some term unbounded. Drop a "
                "term, or for a point process give the records an area."
            )
        if self._shift is None:
            self._update()
            return 0.0
        assert shift_prior is not None
        mean, sd = shift_prior
        self._deviations[self._shift] = np.array([-mean])
        self._roots[self._shift] = np.array([[1 / sd]])
        # A new array makes `condition` recompute, since the intercept has been reset.
        self._eta = self._eta.copy()
        self._update()
        amount = float(self._deviations[self._shift][0] + mean)
        self._offset = self._offset + amount
        return amount

    def values(self) -> np.ndarray:
        """The sum of the blocks at each row."""
        return self._eta - self._offset

    def parameters(self) -> dict[str, np.ndarray]:
        """Each block's coefficients and hyperparameters, by name."""
        found = {}
        for block in self._blocks:
            if not block.is_error:
                found[block.name] = self._deviations[block] + block.mean
            found.update(zip(block.hyperparameters, self._hyperparameters[block], strict=True))
        return found

    @cached_property
    def _stretches(self) -> list[Stretch]:
        return Stretch.among(self._stretched)

    def _update(self) -> None:
        if self._approximation is None:
            for joint in self._joints:
                joint.find_mode(self._eta, self._deviations, self._roots)
                self._take_from(joint)
            self._approximation = GaussianApproximation(self._likelihood, self._eta)
        self._approximation.follow_data()
        for joint in self._joints:
            self._condition(joint)
            # The data say little of each value of a field in time, so the approximation is rough,
            # and hyperparameters move only part of the way until the values are drawn again.
            is_rough = has_times(joint.system.layout.blocks) and not self._approximation.is_exact
            for turn in range(2 if is_rough else 1):
                joint.draw_coefficients(self._runs < self._warmup)
                self._draw_hyperparameters(joint, may_refit=not turn)
            self._take_from(joint)
            self._move_along_lines(joint)
        for exchange in self._exchanges:
            exchange.draw(self._deviations, self._roots, self._rng)
            # A new array makes `condition` read the coefficients again.
            self._eta = self._eta.copy()
        if self._likelihood.family.saturates:
            state = self._deviations, self._hyperparameters, self._roots
            for stretch in self._stretches:
                self._eta = stretch.draw(self._eta, *state, self._likelihood, self._rng)
        if self._draws_parameters:
            self._draw_parameters()
        self._runs += 1
        if self._runs <= self._last_refit:
            self._window.add(self._eta - self._likelihood.level)
        if self._runs in self._refits:
            mean, sd = self._window.mean_and_sd()
            centre = mean + self._likelihood.level
            self._approximation = GaussianApproximation(self._likelihood, centre, sd)
            self._window = _Moments()

    def _draw_parameters(self) -> None:
        """An intercept follows the family's level, if there are both."""
        likelihood, block, shift = self._likelihood, self._with_intercept, 0.0
        if not likelihood.family.has_level:
            likelihood.draw_parameters(self._eta, self._rng)
            return
        if block is None:
            likelihood.draw_parameters(self._eta, self._rng)
        else:
            deviations = self._deviations[block] = self._deviations[block].copy()
            prior = -deviations[0], 1 / self._roots[block][0, 0]
            shift = likelihood.draw_parameters(self._eta, self._rng, prior)
            deviations[0] += shift
        # A new array makes `condition` recompute, since the approximation has moved.
        self._eta = self._eta + shift

    def _condition(self, joint: JointMoves) -> None:
        assert self._approximation is not None
        joint.condition(self._approximation, self._eta, self._deviations, self._roots)

    def _take_from(self, joint: JointMoves) -> None:
        self._eta = joint.point.eta
        self._deviations |= joint.system.by_block(joint.point.coefficients)

    def _move_along_lines(self, joint: JointMoves) -> None:
        """Update what has a positive or a heavy-tailed prior."""
        rng = self._rng
        for block in self._positive:
            lines = LineMoves(joint, self._likelihood, rng)
            self._deviations[block] = lines.draw_positive(block, self._deviations[block])
            self._take_from(joint)
        if heavy := [block for block in self._heavy_tailed if block in joint.system.places]:
            # Otherwise the proposal would depend on the positive coefficients' old values.
            self._condition(joint)
            block = heavy[rng.integers(len(heavy))]
            positions = np.flatnonzero(np.isfinite(np.full(block.size, block.degrees)))
            position = positions[rng.integers(len(positions))]
            LineMoves(joint, self._likelihood, rng).jump_between_modes(block, position)
            self._take_from(joint)
            for block in heavy:
                self._draw_mixing_precisions(block)

    def _draw_hyperparameters(self, joint: JointMoves, may_refit: bool) -> None:
        is_due = self._runs in self._refits or self._runs < min(_FIRST_REFIT, self._warmup)
        for moves in self._learned[joint]:
            moves.start_from(self._hyperparameters[moves.block])
            if may_refit and is_due:
                moves.refit(goes_to_mode=self._runs < _LAST_MODE_SEARCH * self._warmup)
            for _ in range(moves.attempts):
                moves.draw(self._rng, self._runs < self._warmup)
            self._hyperparameters[moves.block] = moves.values
            self._roots[moves.block] = joint.conditional.roots[moves.block]

    def _draw_mixing_precisions(self, block: Block) -> None:
        """A Gibbs update: a Student-t is a scale mixture of normals with a gamma precision."""
        is_heavy = np.isfinite(block.degrees)
        degrees = np.where(is_heavy, block.degrees, 1.0)
        squares = np.square(self._deviations[block] / block.sd)
        precision = self._rng.chisquare(degrees + 1, block.size) / (degrees + squares)
        self._roots[block] = (np.sqrt(np.where(is_heavy, precision, 1)) / block.sd)[:, None]


def _starts_with_intercept(block: Block) -> bool:
    """Whether its first coefficient adds to every row, and has a prior of its own."""
    is_plain = type(block) is Block and isinstance(block.basis, np.ndarray)
    return is_plain and bool(np.abs(block.basis[:, 0] - 1).max() < 1e-9)


class _Moments:
    """Running moments of arrays, by Welford's method."""

    def __init__(self) -> None:
        self._count = 0
        self._mean = self._squares = np.zeros(1)

    def add(self, values: np.ndarray) -> None:
        self._count += 1
        change = values - self._mean
        self._mean = self._mean + change / self._count
        self._squares = self._squares + change * (values - self._mean)

    def mean_and_sd(self) -> tuple[np.ndarray, np.ndarray]:
        return self._mean, np.sqrt(self._squares / self._count)
