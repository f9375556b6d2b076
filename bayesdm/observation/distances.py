"""Reading the distances of a survey: in bands or exact, from points or from lines."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesdm.formula.columns import encode_numbers, require_columns
from bayesdm.observation.survey import Survey, require_constant_within
from bayesdm.support.labels import listing

KM = {"m": 0.001, "km": 1.0, "ft": 0.0003048, "mi": 1.609344, "nmi": 1.852}
# In km: no survey looks less far than a hand's breadth, or beyond a ship's horizon.
_NEAREST, _FARTHEST = 0.0005, 30
_BINS = 10


class Detections(NamedTuple):
    """Arrays are (row, 1), but for `effort`. An exact distance has `near` equal to `far`."""

    near: np.ndarray
    far: np.ndarray
    # Of the bands that every site has, or of equal bins for exact distances.
    edges: np.ndarray
    # (site, 1): what takes an integral over the distances to km².
    effort: np.ndarray
    # The animals in the row's groups, beyond one in each.
    companions: np.ndarray

    @property
    def inner(self) -> float:
        return float(self.edges[0])

    @property
    def outer(self) -> float:
        return float(self.edges[-1])

    def counts(self, y: np.ndarray) -> np.ndarray:
        """(band,): the groups between the `edges`, from those of each row."""
        return np.histogram((self.near + self.far)[:, 0] / 2, self.edges, weights=y)[0]


@dataclass(frozen=True)
class DistanceColumns:
    """The settings of `DistanceSampling` that say where distances are, and in what units."""

    site: tuple[str, ...]
    bands: tuple[Any, ...] | None
    distance: str | None
    truncation: float | None
    distance_unit: str
    length: str | None
    length_unit: str | None
    group_size: str | None

    def __call__(self, survey: Survey) -> Detections:
        near, far, edges = self._measured(survey) if self.distance else self._banded(survey)
        km, outer = KM[self.distance_unit], edges[-1]
        if not _NEAREST <= outer * km <= _FARTHEST:
            raise ValueError(
                f"Distances reach {outer:g} {self.distance_unit}, which no survey does. Give their "
                f"unit as distance_unit=, one of {listing(KM)}."
            )
        effort = np.full(len(survey), 2 * np.pi * km**2)
        if self.length:
            remedy = "but a line has one length. Repeat it in each of its rows."
            require_constant_within(survey.table, self.site, [self.length], remedy)
            lengths = _numbers(survey, self.length)
            _refuse(survey, ~(lengths > 0), f"{self.length!r} is not above zero", "Correct it")
            effort = 2 * km * KM[str(self.length_unit)] * lengths[survey.first_rows]
        companions = np.zeros(len(survey.y))
        if self.group_size:
            sizes = np.where(survey.y > 0, _numbers(survey, self.group_size), 1)
            problem = f"{self.group_size!r} is missing or below 1"
            _refuse(survey, ~(sizes >= 1), problem, "Give each group that was found its size")
            if (sizes == survey.y.clip(1)).all():
                problem = f"The count equals {self.group_size!r}, which counts each animal twice,"
                _refuse(survey, sizes > 1, problem, "Give the number of groups as the response")
            companions = survey.y * (sizes - 1)
        return Detections(near[:, None], far[:, None], edges, effort[:, None], companions[:, None])

    def _banded(self, survey: Survey) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        near, far = (_numbers(survey, name) for name in self.bands or ())
        is_sound = (near >= 0) & (near < far)
        _refuse(
            survey, ~is_sound, "A band does not run outwards from 0 or more", "Correct its ends"
        )
        order, inner, outer = np.lexsort((near, survey.unit_of_row)), near.min(), far.max()
        is_first = np.diff(survey.unit_of_row[order], prepend=-1) > 0
        reached, is_last = np.empty(len(near)), np.empty(len(near), bool)
        reached[order] = np.where(is_first, inner, np.roll(far[order], 1))
        is_last[order] = np.roll(is_first, -1)
        is_next = np.isclose(near, reached)
        remedy = "Give each band one row. For repeated visits, add the visit's column to site="
        _refuse(survey, (near < reached) & ~is_next, "The bands of a site overlap", remedy)
        is_short = ~is_next | (is_last & ~np.isclose(far, outer))
        problem = f"A site lacks some of the distances from {inner:g} to {outer:g}"
        _refuse(
            survey, is_short, problem, "Give every site every band, with 0 where none was found"
        )
        starts, sites = np.unique(near, return_counts=True)
        return near, far, np.unique([inner, *starts[sites == len(survey)], outer])

    def _measured(self, survey: Survey) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        edges = np.array(self.bands or (0, self.truncation), float)
        given = _numbers(survey, str(self.distance))
        is_blank = (survey.y == 0) & np.isnan(given)
        is_repeated = is_blank & (survey.sums(1.0 * is_blank) > 1)[survey.unit_of_row]
        remedy = "Keep one; or for repeated visits, add the visit's column to site="
        _refuse(survey, is_repeated, "A site has several counts of nothing", remedy)
        found = np.where(survey.y > 0, given, edges[-1])
        problem = f"{self.distance!r} is missing or below {edges[0]:g}"
        _refuse(survey, ~(found >= edges[0]), problem, "Give each detection its distance, unsigned")
        problem = f"{self.distance!r} is beyond the last band, which ends at {edges[-1]:g},"
        remedy = "Set the count to 0 there, which keeps the site's effort, or widen the survey"
        _refuse(survey, found > edges[-1], problem, remedy)
        if self.bands is None:
            return found, found, np.linspace(0, edges[-1], _BINS + 1)
        band = np.searchsorted(edges, found).clip(1)
        return edges[band - 1], edges[band], edges


def _numbers(survey: Survey, name: str) -> np.ndarray:
    require_columns(survey.table, [name])
    return encode_numbers(survey.table[name])


def _refuse(survey: Survey, rows: np.ndarray, problem: str, remedy: str) -> None:
    if rows.any():
        raise ValueError(f"{problem} in rows {listing(survey.table.index[rows], 5)}. {remedy}.")
