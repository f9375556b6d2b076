"""Multiplying coefficients and their learned sds by one factor (Liu and Sabatti 2000).

Where most probabilities are near 0 or 1, the data fix the pattern of the linear predictor but
hardly its scale. The Gaussian approximation has one curvature for all scales, so its moves are slow
to change that.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayesdm.numeric.blocks import Block
from bayesdm.samplers.likelihood import Likelihood, slice_draw

# Of the slice, in the log of the factor.
_WIDTH = 0.5


@dataclass(frozen=True)
class Stretch:
    # The first hyperparameter of each of these is an sd, which is stretched with it.
    learned: Sequence[Block]
    fixed: Sequence[Block]

    @classmethod
    def among(cls, blocks: Sequence[Block]) -> list[Self]:
        """One with the blocks whose priors are fixed and one without, if any block learns an sd."""
        learned = [block for block in blocks if _starts_with_an_sd(block)]
        fixed = [block for block in blocks if not block.hyperparameters]
        return [cls(learned, fixed), cls(learned, [])] if learned else []

    def draw(
        self,
        eta: np.ndarray,
        deviations: dict[Block, np.ndarray],
        hyperparameters: dict[Block, np.ndarray],
        roots: dict[Block, np.ndarray],
        likelihood: Likelihood,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Replace the entries of the three mappings, and return the new linear predictor."""
        blocks = [*self.learned, *self.fixed]
        stretched = sum(block.basis @ deviations[block] for block in blocks)
        rest, penalty = eta - stretched, _penalty(self.fixed, deviations, roots)
        # For a learned block, the determinant of the prior cancels the coefficients' Jacobian.
        dimensions = len(self.learned) + sum(block.size for block in self.fixed)

        def log_density(log_factor: float) -> float:
            factor = math.exp(log_factor)
            priors = (b.log_prior(_with_sd_times(hyperparameters[b], factor)) for b in self.learned)
            prior = sum(priors) - factor**2 * penalty + dimensions * log_factor
            return prior + likelihood.log_density(rest + factor * stretched)

        factor = math.exp(slice_draw(log_density, 0.0, _WIDTH, rng))
        for block in blocks:
            deviations[block] = factor * deviations[block]
        for block in self.learned:
            hyperparameters[block] = _with_sd_times(hyperparameters[block], factor)
            roots[block] = roots[block] / factor
        return rest + factor * stretched


def _with_sd_times(hyperparameters: np.ndarray, factor: float) -> np.ndarray:
    return np.append(factor * hyperparameters[0], hyperparameters[1:])


def _starts_with_an_sd(block: Block) -> bool:
    if not block.hyperparameters:
        return False
    start = np.array([*block.hyperparameters.values()])
    doubled = block.precision_root(_with_sd_times(start, 2))
    return np.allclose(2 * doubled, block.precision_root(start), rtol=1e-4)


def _penalty(
    blocks: Sequence[Block],
    deviations: Mapping[Block, np.ndarray],
    roots: Mapping[Block, np.ndarray],
) -> float:
    whitened = ((roots[b] * deviations[b][b.neighbours]).sum(axis=1) for b in blocks)
    return sum(float(values @ values) for values in whitened) / 2
