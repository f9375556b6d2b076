"""A Gaussian stand-in for the likelihood, which shapes every proposal."""

from dataclasses import replace
from typing import Any

import numpy as np

from bayesdm.samplers.likelihood import Likelihood

# A linear predictor that varies more than this is skewed, and a normal would overshoot it.
_WIDEST_SPREAD = 2.0


class Surrogate:
    """Each row's log density as a parabola in eta, fitted over `centre` plus or minus `spread`.

    It depends on the data and on warm-up, never on the present coefficients. So proposals that
    use it need no reverse approximation, and one factorisation serves many of them.
    """

    # (row,): at the centre.
    slope: np.ndarray
    curvature: np.ndarray

    def __init__(
        self, likelihood: Likelihood, centre: np.ndarray, spread: np.ndarray | None = None
    ) -> None:
        self._likelihood, self._centre = likelihood, centre
        self._spread = None if spread is None else np.minimum(spread, _WIDEST_SPREAD)
        self._parameters = likelihood.parameters
        self.is_exact = likelihood.family.is_gaussian
        self._data: list[bytes | None] = []
        self._weights: bytes | None = None
        self.curvature = np.zeros(0)
        self.follow_data()

    def follow_data(self) -> None:
        """Refit if the data have changed. `curvature` stays the same object if it is equal."""
        likelihood = self._likelihood
        data = [_contents(likelihood.y), _contents(likelihood.size)]
        weights = _contents(likelihood.weights)
        if data != self._data:
            self._unweighted = self._fit_unweighted()
        elif weights == self._weights:
            return
        self._data, self._weights = data, weights
        factor = 1.0 if likelihood.weights is None else likelihood.weights
        self.slope, curvature = (factor * part for part in self._unweighted)
        if curvature.tobytes() != self.curvature.tobytes():
            self.curvature = curvature
        if self._parameters is not None and not self.is_exact:
            self._curvature_at_centre = self._total_curvature(self._parameters)

    def pull(self, offset: np.ndarray) -> np.ndarray:
        """The parabolas' slopes where eta is `offset`."""
        return self.slope + self.curvature * (self._centre - offset)

    def scale(self, parameters: Any) -> float:
        """What multiplies all the parabolas at other parameters of the family."""
        if parameters is None or self._parameters is None or parameters == self._parameters:
            return 1.0
        if self.is_exact:
            return (self._parameters / parameters) ** 2
        return self._total_curvature(parameters) / self._curvature_at_centre

    def _fit_unweighted(self) -> tuple[np.ndarray, np.ndarray]:
        likelihood = replace(self._likelihood, parameters=self._parameters, weights=None)
        if self._spread is None or self.is_exact:
            return likelihood.derivatives(self._centre)
        return likelihood.mean_derivatives(self._centre, self._spread)

    def _total_curvature(self, parameters: Any) -> float:
        curvature = replace(self._likelihood, parameters=parameters).derivatives(self._centre)[1]
        return float(curvature.sum()) + np.finfo(float).tiny


def _contents(array: np.ndarray | None) -> bytes | None:
    """Quicker to compare than arrays are."""
    return None if array is None else array.tobytes()
