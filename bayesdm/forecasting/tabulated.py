"""New observations for many rows, looked up among draws that were made on a grid of eta."""

import math
from functools import lru_cache

import numpy as np

from bayesdm.families.family import Family
from bayesdm.forecasting.mixture import LARGEST_LOG_MEAN, Mixture
from bayesdm.numeric.jit import kernel

# Rounding eta to this grid adds an error with an sd of 0.009.
_NODES_PER_UNIT = 32
_NODES = 2 * LARGEST_LOG_MEAN * _NODES_PER_UNIT + 1
# At each node, over all draws of the parameters.
_OBSERVATIONS = 16_000


def looked_up(mixture: Mixture) -> np.ndarray:
    """(row, point, draw). The parameters must be the same in every row."""
    eta = mixture.with_enough_points().spread_eta()
    parameters = np.zeros(eta.shape[2]) if mixture.parameters is None else mixture.parameters[0, 0]
    return _table(mixture.family, parameters.tobytes(), parameters.dtype)(eta)


class _Table:
    """A node is filled when first needed, from its own seed, so no row depends on the others."""

    def __init__(self, family: Family, draws: bytes, dtype: np.dtype) -> None:
        self._family, self._parameters = family, np.frombuffer(draws, dtype)
        shape = math.ceil(_OBSERVATIONS / len(self._parameters)), len(self._parameters)
        self._values = np.empty((_NODES, *shape), np.float32)
        self._is_filled = np.zeros(_NODES, bool)

    def __call__(self, eta: np.ndarray) -> np.ndarray:
        eta = np.require(eta, np.float32, ["C", "W"])
        values, is_lacking = np.empty_like(eta), np.zeros(_NODES, bool)
        _look_up(eta, self._values, self._is_filled, values, is_lacking)
        if is_lacking.any():
            for node in np.flatnonzero(is_lacking).tolist():
                self._fill(node)
            _look_up(eta, self._values, self._is_filled, values, is_lacking)
        return values

    def _fill(self, node: int) -> None:
        eta = np.full(self._values.shape[1:], node / _NODES_PER_UNIT - LARGEST_LOG_MEAN)
        mean, rng = self._family.mean(eta), np.random.default_rng(node)
        self._values[node] = self._family.simulate(mean, self._parameters, None, rng)
        self._is_filled[node] = True


_table = lru_cache(4)(_Table)


@kernel
def _look_up(
    eta: np.ndarray,
    table: np.ndarray,
    is_filled: np.ndarray,
    values: np.ndarray,
    is_lacking: np.ndarray,
) -> None:
    rows, points, draws = eta.shape
    for row in range(rows):
        for point in range(points):
            copy = point % table.shape[1]
            for draw in range(draws):
                position = (eta[row, point, draw] + LARGEST_LOG_MEAN) * _NODES_PER_UNIT + 0.5
                if np.isnan(position):
                    values[row, point, draw] = np.nan
                    continue
                node = int(min(max(position, 0.0), _NODES - 1.0))
                if is_filled[node]:
                    values[row, point, draw] = table[node, copy, draw]
                else:
                    is_lacking[node] = True
