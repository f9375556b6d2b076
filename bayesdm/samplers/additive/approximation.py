"""A Gaussian approximation to the likelihood, from which every proposal is built."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesdm.samplers.likelihood import Likelihood

# A linear predictor that varies more than this is skewed, and a normal would overshoot it.
_LARGEST_SD = 2.0


class GaussianApproximation:
    """Each row's log likelihood as a quadratic in the linear predictor, eta.

    Its gradient and working weight are those of iteratively reweighted least squares, averaged
    over `centre` plus or minus `sd`. They depend on the data and on warm-up, but not on the current
    coefficients. So a proposal needs no reverse approximation, and many share one Cholesky factor.
    """

    # (row,): at the centre.
    gradient: np.ndarray
    working_weights: np.ndarray

    def __init__(
        self, likelihood: Likelihood, centre: np.ndarray, sd: np.ndarray | None = None
    ) -> None:
        self._likelihood, self._centre = likelihood, centre
        self._sd = None if sd is None else np.minimum(sd, _LARGEST_SD)
        self._parameters, self._level = likelihood.parameters, likelihood.level
        self.is_exact = likelihood.family.is_gaussian
        self._data: list[bytes | None] = []
        self._weights: bytes | None = None
        self.working_weights = np.zeros(0)
        self.follow_data()

    def follow_data(self) -> None:
        """Refit if the data have changed. Equal `working_weights` stay the same object."""
        likelihood = self._likelihood
        data = [_contents(likelihood.y), _contents(likelihood.size)]
        weights = _contents(likelihood.weights)
        if data != self._data:
            self._unweighted = self._fit_unweighted()
        elif weights == self._weights:
            return
        self._data, self._weights = data, weights
        factor = 1.0 if likelihood.weights is None else likelihood.weights
        self.gradient, working_weights = (factor * part for part in self._unweighted)
        if working_weights.tobytes() != self.working_weights.tobytes():
            self.working_weights = working_weights
        if self._parameters is not None and not self.is_exact:
            self._weight_sum_at_fit = self._weight_sum(self._parameters, self._centre)

    def gradient_at(self, offset: np.ndarray) -> np.ndarray:
        """(row,): the approximate gradient where eta equals `offset`."""
        return self.gradient + self.working_weights * (self._present_centre() - offset)

    def scale(self, parameters: Any) -> float:
        """The factor by which gradients and working weights change with the family's parameters."""
        if parameters is None or self._parameters is None or parameters == self._parameters:
            return 1.0
        if self.is_exact:
            return (self._parameters / parameters) ** 2
        return self._weight_sum(parameters, self._present_centre()) / self._weight_sum_at_fit

    def _present_centre(self) -> np.ndarray:
        """It moves with the family's level, as eta does."""
        return self._centre + (self._likelihood.level - self._level)

    def _fit_unweighted(self) -> tuple[np.ndarray, np.ndarray]:
        likelihood = replace(self._likelihood, parameters=self._parameters, weights=None)
        if self._sd is None or self.is_exact:
            return likelihood.derivatives(self._centre)
        return likelihood.mean_derivatives(self._centre, self._sd)

    def _weight_sum(self, parameters: Any, eta: np.ndarray) -> float:
        working_weights = replace(self._likelihood, parameters=parameters).derivatives(eta)[1]
        return float(working_weights.sum()) + np.finfo(float).tiny


def _contents(array: np.ndarray | None) -> bytes | None:
    """Bytes are quicker to compare than arrays."""
    return None if array is None else array.tobytes()
