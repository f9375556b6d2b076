"""Records of where a species was seen, as an inhomogeneous Poisson process."""

from typing import Any

import numpy as np

from bayesdm.families.bernoulli import LEAST_CHANCE, log_loss
from bayesdm.families.family import Family
from bayesdm.families.forms import (
    Form,
    PoissonForm,
    are_zero_or_one,
    clipped_exp,
)
from bayesdm.families.links import Cloglog, LogIntensity, Logit
from bayesdm.numeric import latent_kinds

_SURVEY_LINK = Cloglog()
# How far the log intensity may lie from its average.
_REACH = 4.0


class PointProcess(Family):
    """`y` is 1 for a record and 0 for background, and `size` is the area that a row stands for.

    exp(eta) is the intensity, in records for each unit of area, and the rows' areas are the
    weights of its integral (Berman and Turner 1992). The mean is the relative suitability.

    A row whose size is NaN is from a presence-absence survey, which finds the species with the
    chance 1 - exp(-exp(eta)) (Fithian et al. 2015). With such rows, that chance is the mean.
    """

    name = "point_process"
    links = ("log",)
    is_discrete = True
    is_binary = True
    is_intensity = True
    loss_name = "log loss"

    @classmethod
    def for_rows(cls, y: np.ndarray, size: np.ndarray, weights: Any = 1.0) -> "PointProcess":
        """The family, with the link that takes eta to the mean for these rows."""
        if np.isnan(size).any():
            return cls(_SURVEY_LINK)
        return cls(LogIntensity(float(np.sum(weights * y) / np.sum(weights * size))))

    @property
    def has_survey(self) -> bool:
        return self.link == _SURVEY_LINK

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
        return np.where(np.isnan(size), found, records)

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        records = y * eta - size * np.exp(eta)
        if not self.has_survey:
            return records
        return np.where(np.isnan(size), _SURVEY_LINK.log_chance(eta, y == 1), records)

    def derivatives(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        expected = size * np.exp(eta)
        if not self.has_survey:
            return y - expected, expected
        slope, curvature = _SURVEY_LINK.derivatives(eta, y == 1)
        is_survey = np.isnan(size)
        return np.where(is_survey, slope, y - expected), np.where(is_survey, curvature, expected)

    def form(
        self, known: np.ndarray, y: np.ndarray, parameters: Any, size: Any, weights: np.ndarray
    ) -> Form | None:
        is_survey, counts = np.isnan(size), weights * y
        with np.errstate(divide="ignore"):
            log_area = np.log(np.where(is_survey, 1, size))
        exposure = weights * (size != 0) * clipped_exp(known + log_area)
        if not (found := counts * is_survey).any():
            return PoissonForm(counts, exposure)
        if are_zero_or_one(found):
            return PoissonForm(counts, exposure, latent_kinds.FIRST_EVENT, found)
        return None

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
