"""Density from counts whose chance of detection falls with distance (Royle et al. 2004)."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import chdtrc, gammaln

from bayesdm.families.detection_scale import DetectionScale
from bayesdm.families.family import Family
from bayesdm.observation.distances import Detections, DistanceColumns
from bayesdm.observation.model import LEAST_FALL, Component, Conditional, ObservationModel
from bayesdm.observation.summed_out import given_the_others
from bayesdm.observation.survey import Survey
from bayesdm.observation.values import NUMPY, ArrayFunctions, ComponentValues, Values

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)
# Where the log of the hazard exceeds this, a miss has a chance under 1e-8.
_SHOULDER = 3
# A scale this many times smaller stands for "without bound".
_FAR_ALONG_THE_RIDGE = 10
# The share that is found counts as known if the ends of its 90% interval are within this ratio.
_WIDE_RATIO = 4
_UNLIKELY, _LEAST_EXPECTED = 0.001, 5


@dataclass(frozen=True)
class Distances(ObservationModel):
    """A site is scored by its count of groups. `DistanceSampling` describes the fields."""

    transect: str = "point"
    key: str = "half_normal"
    bands: tuple[Any, ...] | None = None
    distance: str | None = None
    truncation: float | None = None
    distance_unit: str = "m"
    length: str | None = None
    length_unit: str | None = None
    group_size: str | None = None

    kind = "distance_sampling"
    components = (
        # Animals are clumped, and a Poisson would leave that out of a total's interval.
        Component("density", ("negative_binomial", "poisson"), True, subject="density per km²"),
        # A wider prior would pile up where nothing is missed, and so lower the density.
        Component("scale", ("detection_scale",), True, None, "scale of detection", 0.75),
    )
    response_family = "poisson"

    @cached_property
    def _columns(self) -> DistanceColumns:
        return DistanceColumns(*(getattr(self, each.name) for each in fields(DistanceColumns)))

    @property
    def measurements(self) -> Any:
        return self.bands, self.distance, self.truncation, self.group_size

    def mean_chance(self, survey: Survey, values: Values, distances: np.ndarray) -> np.ndarray:
        """(distance, draw): of finding a group, averaged over the groups at the sites."""
        scale, shape = values["scale"].mean, self.scalars(values).get("shape")
        groups = self.groups(survey, values)
        return np.array([np.average(self.chance(r, scale, shape), 0, groups) for r in distances])

    def detections(self, survey: Survey) -> Detections:
        return survey.remembered(self._columns)

    def check_columns(self, name: str, survey: Survey, columns: Sequence[str]) -> None:
        super().check_columns(name, survey, columns)
        found = self.detections(survey)
        if (found.near == found.inner).all() and (found.far == found.outer).all():
            raise ValueError("One band cannot show how detection falls. Give two or more.")

    def family_of(self, name: str, family: Family) -> Family:
        if name == "density":
            return family
        return DetectionScale(family.link, self.key == "hazard_rate", bool(self.group_size))

    def typical_states(self, name: str, survey: Survey) -> np.ndarray:
        found = self.detections(survey)
        if name == "scale":
            return found.outer * np.linspace(0.4, 0.6, len(survey))
        # As if half of the groups were found. The priors' centre needs no more than the average.
        area = found.effort[:, 0] * self.width(found.inner, found.outer)
        return np.ceil(2 * survey.sums(survey.y + found.companions[:, 0]) / area)

    def width(self, near: Any, far: Any) -> Any:
        """The integral over a band, were every animal in it found."""
        return (far**2 - near**2) / 2 if self.transect == "point" else far - near

    def chance(self, distance: Any, scale: Any, shape: Any, xp: ArrayFunctions = NUMPY) -> Any:
        """Of finding a group at this distance."""
        if shape is None:
            return xp.exp(-((distance / scale) ** 2) / 2)
        return -xp.expm1(-xp.exp(xp.minimum(shape * (xp.log(scale) - xp.log(distance)), 50)))

    def integral(self, near: Any, far: Any, scale: Any, shape: Any, xp: ArrayFunctions) -> Any:
        """Of the chance over a band; about a point, times the distance."""
        if shape is None and self.transect == "point":
            rest = -xp.expm1(-self.width(near, far) / scale**2)
            return scale**2 * self.chance(near, scale, None, xp) * rest
        if shape is None:
            inner, outer = (xp.erfc(end / scale / 2**0.5) for end in (near, far))
            return scale * (np.pi / 2) ** 0.5 * (inner - outer)
        # The chance is 1 up to the shoulder, and then falls by a power of the distance. So the
        # rest is Gauss-Legendre quadrature in its log, with more nodes near the shoulder.
        shoulder = xp.minimum(xp.maximum(scale * xp.exp(-_SHOULDER / shape), near), far)
        share, span = ((_NODES + 1) / 2)[:, None, None], xp.log(far / shoulder)
        distance = shoulder * xp.exp(span * share**2)
        weights = _WEIGHTS[:, None, None] * share * distance ** (1 + (self.transect == "point"))
        rest = (weights * self.chance(distance, scale, shape, xp)).sum(axis=0)
        return self.width(near, shoulder) + span * rest

    def scalars(self, values: Values) -> dict[str, Any]:
        scale = values["scale"]
        named = isinstance(scale.parameters, dict)
        return scale.parameters if named else scale.family.unpacked(scale.parameters)

    def _exposure(self, survey: Survey, values: Values, xp: ArrayFunctions) -> tuple[Any, Any]:
        """(site, draw): the whole integral, and the log of the groups found for a density of 1."""
        found, own = self.detections(survey), self.scalars(values)
        whole = self.integral(found.inner, found.outer, values["scale"].mean, own.get("shape"), xp)
        return whole, xp.log(found.effort * whole / (1 + own.get("companions", 0)))

    def expected_statistic(self, survey: Survey, values: Values) -> np.ndarray:
        return values["density"].mean * np.exp(self._exposure(survey, values, NUMPY)[1])

    def groups(self, survey: Survey, values: Values) -> np.ndarray:
        """(site, draw): times the `width` of a band, the groups that are in it."""
        size = 1 + self.scalars(values).get("companions", 0)
        return values["density"].mean * self.detections(survey).effort / size

    def share_found(self, survey: Survey, values: Values) -> np.ndarray:
        found = self.detections(survey)
        present = self.groups(survey, values).sum(axis=0) * self.width(found.inner, found.outer)
        return self.expected_statistic(survey, values).sum(axis=0) / present

    def why_no_total(self, survey: Survey, values: Values) -> str | None:
        """Once the scale is far inside the nearest band, any smaller one gives the same shares."""
        if reason := super().why_no_total(survey, values):
            return reason
        low, high = np.quantile(self.share_found(survey, values), [0.05, 0.95])
        if high < _WIDE_RATIO * low:
            return None
        density, scale = values["density"], values["scale"]
        # In each draw, half of the groups are at sites with no larger a scale than this.
        weights = self.groups(survey, values)
        middle = np.quantile(scale.eta, 0.5, axis=0, weights=weights, method="inverted_cdf")
        shrunk = scale.eta - np.log(_FAR_ALONG_THE_RIDGE) * (scale.eta <= middle)
        many = {**values, "scale": replace(scale, eta=shrunk)}
        fitted, smaller = (self._exposure(survey, own, NUMPY)[1] for own in (values, many))
        many["density"] = replace(density, eta=density.eta + fitted - smaller)
        fall = self.log_likelihood(survey, values, NUMPY) - self.log_likelihood(survey, many, NUMPY)
        if np.median(fall.sum(axis=0)) > LEAST_FALL:
            return None
        return (
            "These distances do not bound the density: far more animals, found only at a "
            "tenth of the distance, fit them about as well, so a total would come from the prior. "
            "Use narrower near bands, fewer predictors of the scale, or the half-normal key."
        )

    def doubts(self, survey: Survey, values: Values) -> list[str]:
        """Density rests on the shape of the detection function, so test that by chi-square."""
        doubts, found = super().doubts(survey, values), self.detections(survey)
        scale, shape = values["scale"].mean, self.scalars(values).get("shape")
        bands = np.array([self.integral(*b, scale, shape, NUMPY) for b in pairwise(found.edges)])
        expected = (bands / bands.sum(axis=0)).mean(axis=2) @ survey.sums(survey.y)
        gaps = np.square(found.counts(survey.y) - expected) / expected.clip(_LEAST_EXPECTED)
        degrees = len(expected) - 2 - (shape is not None)
        if degrees > 0 and chdtrc(degrees, gaps.sum()) < _UNLIKELY:
            doubts.append(
                "The distances do not follow the detection function, so the density may be far "
                "off; bayesdm.detection_function shows where. Try the other key, wider bands for "
                "rounded distances, or group_size= for animals that are found together."
            )
        return doubts

    def closed_units(self, survey: Survey) -> np.ndarray:
        raise ValueError("Distances have no histories. Check bayesdm.detection_function instead.")

    def log_likelihood(self, survey: Survey, values: Values, xp: ArrayFunctions) -> Any:
        """The count of each site, times how its groups fall among the distances."""
        found, own, density = self.detections(survey), self.scalars(values), values["density"]
        whole, exposure = self._exposure(survey, values, xp)
        groups, counts = survey.y[:, None], survey.sums(survey.y)[:, None]
        scale, shape = values["scale"].mean[survey.unit_of_row], own.get("shape")
        if self.bands is None:
            chance = self.chance(found.far, scale, shape, xp)
            # A bird right at the point has density 0 for any scale, which would blank the site.
            share = chance * (found.far.clip(found.outer / 1e3) if self.transect == "point" else 1)
        else:
            share = self.integral(found.near, found.far, scale, shape, xp)
            chance = share / self.width(found.near, found.far)
        by_row = groups * xp.log(share) - gammaln(groups + 1)
        if self.group_size:
            by_row = by_row + _log_density_of_sizes(found.companions, groups, chance, own, xp)
        thinned = ComponentValues(density.family, density.eta + exposure, density.parameters)
        of_count = xp.log_density(thinned, counts) + gammaln(counts + 1)
        return of_count - counts * xp.log(whole) + xp.sums(survey, by_row)

    def simulate(self, survey: Survey, values: Values, rng: np.random.Generator) -> np.ndarray:
        """A site's whole count stands in its first row, since new distances need new rows."""
        density, mean = values["density"], self.expected_statistic(survey, values)
        counts = np.zeros((len(survey.y), mean.shape[1]), int)
        counts[survey.first_rows] = density.family.simulate(mean, density.parameters, None, rng)
        return counts

    def draw_states(
        self, survey: Survey, values: Values, rng: np.random.Generator
    ) -> dict[str, Conditional]:
        return {}

    def summed_out(self, name: str, survey: Survey, values: Values) -> Conditional:
        if name == "scale":
            return given_the_others(self, name, survey, values)
        return Conditional(
            survey.sums(survey.y), offset=self._exposure(survey, values, NUMPY)[1][:, 0]
        )


def _log_density_of_sizes(
    companions: np.ndarray, groups: np.ndarray, chance: Any, own: dict[str, Any], xp: ArrayFunctions
) -> Any:
    """Negative binomial. Large groups are found farther off, so size grows as the chance falls."""
    count = np.maximum(groups, 1)
    mean = count * own["companions"] * own["size_bias"] ** (1 - chance)
    alpha = count * own["companions_alpha"]
    ways = xp.gammaln(alpha + companions) - xp.gammaln(alpha) - gammaln(companions + 1)
    odds = companions * xp.log(mean / (alpha + mean)) - alpha * xp.log1p(mean / alpha)
    return (groups > 0) * (ways + odds)
