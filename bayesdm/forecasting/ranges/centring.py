"""Moving the draws of a range's area so that their mean is the area on the map.

A draw is rougher than the posterior mean, and as a rule rougher than nature. It dips below the
threshold inside a plateau, and crosses it to and fro along an edge. So its range is too small, and
any change of climate gives it false losses and gains. The map has much less of both faults. How
smooth nature is remains unknown, so the correction is taken to be as uncertain as it is large.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtri

from bayesdm.posterior.fit import Fit
from bayesdm.validate.thresholds import Threshold

# In log odds. A map that shows no loss must not turn the draws' losses into a certain zero.
_LARGEST_SHIFT = 4.0
# A larger sd would put the whole mean in a few draws.
_LARGEST_SD = 1.0


@dataclass(frozen=True)
class Centring:
    """Each method takes the map's value followed by the draws', and returns draws."""

    # (draw,): standard normal scores, for the error of the correction. None leaves draws alone.
    scores: np.ndarray | None

    @classmethod
    def of(cls, fit: Fit, threshold: Threshold, center: bool | None) -> Self:
        if fit.n_draws == 1 or not (isinstance(threshold, str) if center is None else center):
            return cls(None)
        scores = ndtri((np.arange(fit.n_draws) + 0.5) / fit.n_draws)
        return cls(np.random.default_rng(fit.random_seed).permutation(scores))

    def another(self) -> Self:
        """For a correction whose error is independent of this one's."""
        if self.scores is None:
            return self
        return type(self)(np.random.default_rng(0).permutation(self.scores))

    def part(
        self, values: np.ndarray, whole: np.ndarray | float, centred_whole: np.ndarray | float
    ) -> np.ndarray:
        """An area within `whole`. Its share moves in log odds, and so stays between 0 and 1."""
        mapped, draws = values[0], values[1:]
        if self.scores is None:
            return draws
        shares = np.divide(draws, whole, out=np.zeros_like(draws), where=np.asarray(whole) > 0)
        odds = logit(shares.clip(0, 1))

        def moved(shift: np.ndarray | float) -> np.ndarray:
            return centred_whole * expit(odds + shift)

        def shift_to_map(error: np.ndarray | float) -> float:
            def excess(shift: float) -> float:
                return moved(shift + error).mean() - mapped

            if excess(-_LARGEST_SHIFT) >= 0:
                return -_LARGEST_SHIFT
            if excess(_LARGEST_SHIFT) <= 0:
                return _LARGEST_SHIFT
            return brentq(excess, -_LARGEST_SHIFT, _LARGEST_SHIFT)

        error = np.clip(shift_to_map(0), -_LARGEST_SD, _LARGEST_SD) * self.scores
        return moved(shift_to_map(error) + error)

    def signed(self, values: np.ndarray) -> np.ndarray:
        """A quantity such as a shift to the north, which is NaN where there is no range."""
        mapped, draws = values[0], values[1:]
        if self.scores is None or np.isnan(mapped) or np.isnan(draws).all():
            return draws
        return draws + (mapped - np.nanmean(draws)) * (1 + self.scores)
