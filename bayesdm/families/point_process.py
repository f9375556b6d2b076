"""Records of where a species was seen, as an inhomogeneous Poisson process."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesdm.families.bernoulli import LEAST_CHANCE, log_loss
from bayesdm.families.family import Family
from bayesdm.families.forms import Form, clipped_exp, first_event_form
from bayesdm.families.links import Cloglog, Logit

_CLOGLOG = Cloglog()
# How far the log intensity may lie from its average.
_REACH = 4.0


@dataclass(frozen=True)
class PointProcess(Family):
    """`y` is 1 for a record and 0 for background, and `size` is the area that a row stands for.

    exp(eta) is the intensity, in records for each unit of area, and the rows' areas are the
    weights of its integral (Berman and Turner 1992). The mean is the relative suitability.

    A row whose size is NaN is from a presence-absence survey, which finds the species with the
    chance 1 - exp(-exp(eta)) (Fithian et al. 2015). With such rows, that chance is the mean.
    """

    # Whether a record says only that its cell has some, with the chance 1 - exp(-size exp(eta)).
    one_per_cell: bool = False
    # How many records are worth one independent record.
    design_effect: float = 1.0

    name = "point_process"
    links = ("log",)
    is_discrete = True
    is_binary = True
    is_intensity = True
    loss_name = "log loss"

    @property
    def has_survey(self) -> bool:
        return self.link == _CLOGLOG

    @property
    def imposed_prevalence(self) -> float | None:
        return None if self.has_survey else 0.5

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        """Of the records in a row's area, or without one, of a presence."""
        from scipy import stats

        if size is None:
            return stats.bernoulli(mean)
        return stats.poisson(size * np.exp(self.link(np.minimum(mean, 1 - LEAST_CHANCE))))

    def simulate(
        self, mean: np.ndarray, parameters: Any, size: Any, rng: np.random.Generator
    ) -> np.ndarray:
        found = rng.random(mean.shape) < mean
        if size is None:
            return found.astype(int)
        records = super().simulate(mean, None, np.nan_to_num(size), rng)
        return np.where(np.isnan(size), found, records > 0 if self.one_per_cell else records) * 1

    def fitting_weights(self, size: Any, weights: np.ndarray | None) -> np.ndarray | None:
        """Clustered records count for less, as in a quasi-likelihood. A survey counts in full."""
        if self.design_effect == 1:
            return weights
        shares = np.where(np.isnan(size), 1, 1 / self.design_effect)
        return shares if weights is None else shares * weights

    def _is_any_event(self, y: np.ndarray, size: np.ndarray) -> np.ndarray:
        """The rows that say "at least one". An absence has the same density in either reading."""
        return (y == 1) & (np.isnan(size) | self.one_per_cell)

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        eta, y, size = np.broadcast_arrays(eta, y, size)
        area, found = np.where(np.isnan(size), 1, size), self._is_any_event(y, size)
        density = y * eta - area * np.exp(eta)
        density[found] = _CLOGLOG.log_chance(eta[found] + np.log(area[found]), True)
        return density

    def derivatives(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        eta, y, size = np.broadcast_arrays(eta, y, size)
        area, found = np.where(np.isnan(size), 1, size), self._is_any_event(y, size)
        curvature = area * np.exp(eta)
        slope = y - curvature
        log_expected = eta[found] + np.log(area[found])
        slope[found], curvature[found] = _CLOGLOG.derivatives(log_expected, True)
        return slope, curvature

    def form(
        self, known: np.ndarray, y: np.ndarray, parameters: Any, size: Any, weights: np.ndarray
    ) -> Form | None:
        with np.errstate(divide="ignore"):
            log_area = np.log(np.where(np.isnan(size), 1, size))
        exposure = (size != 0) * clipped_exp(known + log_area)
        return first_event_form(weights * y, exposure, weights, self._is_any_event(y, size))

    def link_range(
        self, y: np.ndarray, size: Any, weights: np.ndarray, offset: np.ndarray
    ) -> tuple[float, float]:
        areas = np.nansum(weights * size * np.exp(offset))
        return np.log(weights @ (y * ~np.isnan(size)) / areas), _REACH

    def variance(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> np.ndarray:
        return mean * (1 - mean)

    def loss(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        return log_loss(y, mean)

    def is_scored(self, size: Any = None) -> Any:
        # The chance that a survey finds the species says nothing of records and background.
        return np.isnan(size) if self.has_survey and size is not None else True

    def residual_on_link_scale(self, y: np.ndarray, parameters: Any = None) -> Any:
        return (Cloglog if self.has_survey else Logit).latent_variance
