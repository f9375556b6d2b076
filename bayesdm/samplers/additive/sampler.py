"""One chain of all the blocks of a linear predictor."""

import math
from collections.abc import Sequence

import numpy as np

from bayesdm.numeric.blocks import Block
from bayesdm.samplers.additive.hyperparameters import HyperparameterMoves
from bayesdm.samplers.additive.joint import JointMoves
from bayesdm.samplers.additive.layout import plan_layouts
from bayesdm.samplers.additive.lines import LineMoves
from bayesdm.samplers.additive.surrogate import Surrogate
from bayesdm.samplers.likelihood import Likelihood

# The last refit of the surrogate leaves the rest of warm-up for the proposals to settle.
_LAST_REFIT = 0.8
_FIRST_REFIT = 3
# After this share of warm-up, chains are left to spread out from the mode.
_LAST_CLIMB = 0.3


class AdditiveSampler:
    """Draws blocks' coefficients and hyperparameters, and the family's parameters.

    The first `warmup` runs tune the proposals, and later ones leave the posterior invariant.
    With `shifts`, each run also draws a constant for whatever makes the offset to take over;
    that must also draw the family's parameters.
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
        if self._positive and not every:  # Their moves need something to condition.
            every = [Block("nothing", np.zeros((rows, 1)))]
        layouts = plan_layouts(every) if every else []
        self._joints = [JointMoves(layout, likelihood, rng) for layout in layouts]
        self._hyperparameters = {b: np.array([*b.hyperparameters.values()]) for b in blocks}
        self._roots = {
            b: b.precision_root(self._hyperparameters.get(b, np.zeros(0))) for b in every
        }
        self._heavy_tailed = [block for block in every if np.isfinite(block.degrees).any()]
        learned = [block for block in every if block.hyperparameters]
        # A block with nearly a coefficient for each row trades with the noise: move both.
        noisy = max((b for b in learned if 10 * b.size > rows), key=lambda b: b.size, default=None)
        self._learned = {
            joint: [
                HyperparameterMoves(joint, block, likelihood, block is noisy)
                for block in joint.system.places
                if block in learned
            ]
            for joint in self._joints
        }
        self._draws_parameters = not shifts and (noisy is None or not likelihood.dispersion_prior)
        # Coefficients are held less their prior means.
        self._deviations = {block: np.zeros(block.size) for block in [*blocks, *every]}
        self._offset = np.zeros(rows)
        self._eta = sum((b.basis @ np.full(b.size, b.mean, float) for b in blocks), self._offset)
        self._surrogate: Surrogate | None = None
        self._runs, self._warmup = 0, warmup
        self._window = _Moments()
        self._last_refit = last = int(_LAST_REFIT * warmup)
        self._refits = {last >> k for k in range(last.bit_length()) if last >> k >= _FIRST_REFIT}

    @np.errstate(all="ignore")  # Wild proposals overflow, and are refused.
    def run(
        self, offset: np.ndarray | None = None, shift_prior: tuple[float, float] | None = None
    ) -> float:
        """Update everything once. Returns the constant to add to the offset's maker, if `shifts`.

        `offset` is by default the last one. `shift_prior` is the constant's normal prior, as a
        mean and an sd.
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
        # A new array, so that no move takes the last run's constant to be still in place.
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

    def _update(self) -> None:
        if self._surrogate is None:
            for joint in self._joints:
                joint.climb(self._eta, self._deviations, self._roots)
                self._take_from(joint)
            self._surrogate = Surrogate(self._likelihood, self._eta)
        self._surrogate.follow_data()
        for joint in self._joints:
            self._condition(joint)
            joint.draw_coefficients(self._runs < self._warmup)
            self._draw_hyperparameters(joint)
            self._take_from(joint)
            self._move_along_lines(joint)
        if self._draws_parameters:
            self._likelihood.draw_parameters(self._eta, self._rng)
        self._runs += 1
        if self._runs <= self._last_refit:
            self._window.add(self._eta)
        if self._runs in self._refits:
            self._surrogate = Surrogate(self._likelihood, *self._window.mean_and_sd())
            self._window = _Moments()

    def _condition(self, joint: JointMoves) -> None:
        assert self._surrogate is not None
        joint.condition(self._surrogate, self._eta, self._deviations, self._roots)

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
            # Or the jump's proposal would depend on where the positive coefficients last were.
            self._condition(joint)
            block = heavy[rng.integers(len(heavy))]
            positions = np.flatnonzero(np.isfinite(np.full(block.size, block.degrees)))
            position = positions[rng.integers(len(positions))]
            LineMoves(joint, self._likelihood, rng).jump_between_modes(block, position)
            self._take_from(joint)
            for block in heavy:
                self._draw_tails(block)

    def _draw_hyperparameters(self, joint: JointMoves) -> None:
        for moves in self._learned[joint]:
            moves.start_from(self._hyperparameters[moves.block])
            if self._runs in self._refits or self._runs < min(_FIRST_REFIT, self._warmup):
                moves.refit(climbs=self._runs < _LAST_CLIMB * self._warmup)
            for _ in range(moves.attempts):
                moves.draw(self._rng, self._runs < self._warmup)
            self._hyperparameters[moves.block] = moves.values
            self._roots[moves.block] = joint.gaussian.roots[moves.block]

    def _draw_tails(self, block: Block) -> None:
        """A Student-t is a normal whose precision is gamma distributed."""
        is_heavy = np.isfinite(block.degrees)
        degrees = np.where(is_heavy, block.degrees, 1.0)
        squares = np.square(self._deviations[block] / block.sd)
        precision = self._rng.chisquare(degrees + 1, block.size) / (degrees + squares)
        self._roots[block] = (np.sqrt(np.where(is_heavy, precision, 1)) / block.sd)[:, None]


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
