"""The latent values of ordered classes, such as those of cover."""

import numpy as np
from scipy.special import ndtr

from bayesdm.numeric.truncated_normal import truncated_normals
from bayesdm.samplers.community.latents import Presences
from bayesdm.samplers.community.pooling import PooledLogs

# The prior mean of the log of a class's width, in sds of the error.
TYPICAL_LOG_WIDTH = -0.5


class Classes:
    """Each species has its own cutpoints from 0 up, whose spacings are pooled over the species.

    `y` holds the position of each class. Most are the lowest, which is drawn as an absence.
    """

    is_scale_free = False

    def __init__(self, y: np.ndarray, classes: int, rng: np.random.Generator) -> None:
        self._lowest, self.sd, self._rng = Presences(y, rng), np.ones(len(y)), rng
        self._above = np.nonzero(y > 0)
        self._species, self._class = self._above[0], y[self._above].astype(int)
        self._widths = PooledLogs((len(y), classes - 2), TYPICAL_LOG_WIDTH, rng)
        self._records = np.zeros((len(y), classes))
        np.add.at(self._records, (self._species, self._class), 1)
        self._turn = 0

    def draw(self, means: np.ndarray) -> np.ndarray:
        own = means[self._above]
        if self._widths.values.size:
            self._draw_width(own)
        low, high = self._bounds(self._widths.values)
        values = self._lowest.draw(means)
        values[self._above] = own + truncated_normals(low - own, high - own, self._rng)
        return values

    def parameters(self) -> dict[str, np.ndarray]:
        widths = np.exp(self._widths.values)
        return {"cutpoints": widths.cumsum(axis=1)} if widths.size else {}

    def _bounds(self, log_widths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cutpoints below and above each record that is above the lowest class."""
        cuts = np.zeros((len(log_widths), log_widths.shape[1] + 2))
        cuts[:, 1:-1], cuts[:, -1] = np.exp(log_widths).cumsum(axis=1), np.inf
        return cuts[self._species, self._class - 1], cuts[self._species, self._class]

    def _draw_width(self, means: np.ndarray) -> None:
        """That of one class in turn, with the latent values integrated out (Cowles 1996)."""

        def log_likelihood(log_widths: np.ndarray) -> np.ndarray:
            low, high = (bound - means for bound in self._bounds(log_widths))
            chances = ndtr(np.minimum(high, -low)) - ndtr(np.minimum(low, -high))
            return np.bincount(self._species, np.log(chances.clip(1e-300)), len(log_widths))

        column = self._turn = (self._turn + 1) % self._widths.values.shape[1]
        self._widths.update(column, log_likelihood, 2 * self._records[:, column + 1])
