"""How a stock is spread along one axis of a map, and from that its centre and its edges."""

from dataclasses import dataclass
from typing import Self

import numpy as np

# An axis with more distinct coordinates than this is cut into this many equal bands.
MOST_BANDS = 1024


@dataclass(frozen=True)
class Bands:
    """The lines of cells across one axis. A profile is (band, draw): the amount in each."""

    is_longitude: bool
    # The least coordinate of a cell in each band.
    first: np.ndarray
    # The outer edges of each band's cells.
    lower: np.ndarray
    upper: np.ndarray

    @classmethod
    def of(cls, coordinates: np.ndarray, is_longitude: bool) -> Self:
        centres = np.unique(coordinates)
        if is_longitude:
            centres = np.unique(continuous_longitudes(centres, western_end(centres)))
        band = np.arange(len(centres))
        if len(centres) > MOST_BANDS:
            band = np.minimum((centres - centres[0]) / np.ptp(centres) * MOST_BANDS, MOST_BANDS - 1)
        starts = np.unique(band.astype(int), return_index=True)[1]
        first, last = centres[starts], centres[np.append(starts[1:], len(centres)) - 1]
        half = np.median(np.diff(centres)) / 2 if len(centres) > 1 else 0.0
        # A cell reaches halfway to the next, but not across a gap in the region.
        between = np.concatenate([[-np.inf], (last[:-1] + first[1:]) / 2, [np.inf]])
        lower, upper = np.maximum(first - half, between[:-1]), np.minimum(last + half, between[1:])
        return cls(is_longitude, first, lower, upper)

    def __len__(self) -> int:
        return len(self.first)

    def locate(self, coordinates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates as the bands count them, and the band of each."""
        if self.is_longitude:
            coordinates = continuous_longitudes(coordinates, self.first[0])
        return coordinates, np.searchsorted(self.upper[:-1], coordinates)

    def centre(self, profile: np.ndarray, moment: np.ndarray) -> np.ndarray:
        """(draw,), where `moment` is the sum of each cell's amount times its coordinate."""
        return (moment + self._turns(profile) @ profile) / profile.sum(axis=0)

    def quantiles(self, profile: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """(share, draw). An amount is spread evenly across its band."""
        lower = self.lower + self._turns(profile)
        order, draws = np.argsort(lower), np.arange(profile.shape[1])
        reached = profile[order].cumsum(axis=0)
        wanted = shares[:, None] * reached[-1]
        rank = np.array([(reached < amount).sum(axis=0) for amount in wanted])
        band = order[rank]
        within = 1 - (reached[rank, draws] - wanted) / profile[band, draws]
        return lower[band] + within * (self.upper - self.lower)[band]

    def _turns(self, profile: np.ndarray) -> np.ndarray:
        """(band,): the 360° that put a band within 180° of the stock, as a world map needs."""
        if not self.is_longitude:
            return np.zeros(len(self))
        return turns_towards(self.first, mean_longitude(self.first, profile.sum(axis=1)))


def western_end(longitudes: np.ndarray) -> float:
    """The longitude that follows the widest gap around the globe."""
    around = longitudes[np.argsort(longitudes % 360)]
    gaps = np.diff(around % 360, prepend=around[-1] % 360 - 360)
    return float(around[gaps.argmax()])


def continuous_longitudes(longitudes: np.ndarray, west: float) -> np.ndarray:
    """Running east from `west` with no jump, so that 179, -179 becomes 179, 181."""
    return longitudes - 360 * np.floor((longitudes - west) / 360)


def mean_longitude(longitudes: np.ndarray, weights: np.ndarray | float = 1.0) -> float:
    """The direction of their mean on the circle, from -180 to 180."""
    return float(np.angle(np.nansum(weights * np.exp(1j * np.radians(longitudes))), deg=True))


def turns_towards(longitudes: np.ndarray, middle: float) -> np.ndarray:
    return 360 * np.round((middle - longitudes) / 360)
