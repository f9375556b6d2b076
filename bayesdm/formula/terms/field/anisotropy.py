"""Geometric anisotropy: a field whose range is longer in one direction, as along a coast.

A metric is a (3, 3) matrix that multiplies points, after which the field is isotropic. It keeps
areas, so the range is the geometric mean of the longest and the shortest. A pilot run learns it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bayesdm.formula.terms.field.block import FieldBlock

# Each is the ratio of two ranges: east to north, and north-east to north-west.
_RATIOS = ("east_ratio", "northeast_ratio")
_LOG_RATIO_SD = 0.6
# A pilot is short, so its mean counts only if it is this many sds from isotropy, and this large.
_LEAST_SDS, _LEAST_RATIO = 2.5, 1.3


@dataclass(frozen=True, eq=False, kw_only=True)
class AnisotropicBlock(FieldBlock):
    """A pilot's field, with two further hyperparameters that stretch its knots."""

    @property
    def hyperparameters(self) -> dict[str, float]:
        return super().hyperparameters | {f"{self.name}_{ratio}": 1.0 for ratio in _RATIOS}

    def log_prior(self, hyperparameters: np.ndarray) -> float:
        logs = np.log(hyperparameters[3:])
        of_ratios = -np.square(logs / _LOG_RATIO_SD).sum() / 2 - logs.sum()
        return super().log_prior(hyperparameters[:3]) + of_ratios

    def unconstrain(self, hyperparameters: np.ndarray) -> np.ndarray:
        return np.append(super().unconstrain(hyperparameters[:3]), np.log(hyperparameters[3:]))

    def constrain(self, unconstrained: np.ndarray) -> tuple[np.ndarray, float]:
        (values, log_jacobian), logs = super().constrain(unconstrained[:3]), unconstrained[3:]
        return np.append(values, np.exp(logs)), log_jacobian + logs.sum()

    def _corners(self, steps: Sequence[tuple[int, int]], ratios: np.ndarray) -> list[np.ndarray]:
        return self._conditionals_among(self.knots @ _metric(self.knots, np.log(ratios)), steps)


def learned_metric(
    knots: np.ndarray, label: str, pilot: Mapping[str, np.ndarray]
) -> np.ndarray | None:
    """That of the pilot's mean, if the pilot shows it clearly."""
    logs = np.log([pilot[f"{label}_{ratio}"] for ratio in _RATIOS])
    mean, sd = logs.mean(axis=1), math.sqrt(logs.var(axis=1).mean())
    is_clear = np.linalg.norm(mean) > max(_LEAST_SDS * sd, math.log(_LEAST_RATIO))
    return _metric(knots, mean) if is_clear else None


def in_words(knots: np.ndarray, metric: np.ndarray) -> str:
    """The end of a prior's description."""
    axes = _east_and_north(knots)
    directions, (across, along), _ = np.linalg.svd(axes @ metric @ axes.T)
    if math.isclose(across, along):
        return ""
    bearing = round(math.degrees(math.atan2(*directions[:, 1]))) % 180
    return f"; {across / along:.1f} times as long on a bearing of {bearing}° as across it"


def _metric(knots: np.ndarray, log_ratios: np.ndarray) -> np.ndarray:
    axes, (east, northeast) = _east_and_north(knots), log_ratios
    logs, directions = np.linalg.eigh(axes.T @ [[east, northeast], [northeast, -east]] @ axes)
    return directions * np.exp(-logs / 2) @ directions.T


def _east_and_north(knots: np.ndarray) -> np.ndarray:
    """(2, 3): unit vectors at the middle of the knots. Those without a CRS lie in a plane."""
    if np.allclose(knots[:, 2], 0):
        return np.eye(3)[:2]
    x, y, z = knots.mean(axis=0)
    lon, lat = math.atan2(y, x), math.atan2(z, math.hypot(x, y))
    east = [-math.sin(lon), math.cos(lon), 0]
    north = [-math.sin(lat) * math.cos(lon), -math.sin(lat) * math.sin(lon), math.cos(lat)]
    return np.array([east, north])
