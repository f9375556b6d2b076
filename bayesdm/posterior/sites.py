"""The observations of an occupancy model, which are the detection histories of sites."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit

from bayesdm.formula.encoding import encode_response, encode_table
from bayesdm.formula.visits import require_constant_within, site_positions, to_occupied_sites
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.observed import Encoder, Observed

_LEAST_CHANCE = 1e-300


@dataclass(frozen=True)
class Histories(Observed):
    """`y` is whether a site had any detection, and `log_density` is of its whole history."""

    visits: pd.DataFrame
    site_of_visit: np.ndarray
    encode: Encoder

    @classmethod
    def of(cls, fit: Fit, table: pd.DataFrame | None, encode: Encoder) -> Self:
        visits = fit.given_table if table is None else _made(fit, table)
        site_of_visit = site_positions(visits, str(fit.design.unit))[0]
        sites = Observed.of(fit, table if table is None else cls.one_row_each(fit, visits), encode)
        return cls(fit, sites.rows, sites.y, None, None, visits, site_of_visit, encode)

    @classmethod
    def one_row_each(cls, fit: Fit, table: pd.DataFrame) -> pd.DataFrame:
        """Each site's first detection, or else its first visit."""
        visits, site = _made(fit, table), str(fit.design.unit)
        require_constant_within(visits, site, fit.design.needed_columns)
        site_of_visit, first_visits = site_positions(visits, site)
        order = np.lexsort((-encode_response(fit.design, visits), site_of_visit))
        chosen = order[np.searchsorted(site_of_visit[order], np.arange(len(first_visits)))]
        return visits.iloc[chosen]

    def __getitem__(self, index: slice | np.ndarray) -> Self:
        chosen = self._visits_by_site[np.arange(len(self))[index]]
        sites = np.repeat(np.arange(chosen.shape[0]), np.diff(chosen.indptr))
        visits = self.visits.iloc[chosen.indices]
        return replace(super().__getitem__(index), visits=visits, site_of_visit=sites)

    @property
    def seen(self) -> np.ndarray:
        """(visit,): 1 for a detection."""
        return encode_response(self.fit.design, self.visits)

    def occupancy(self) -> np.ndarray:
        return self.fit.link.exact_inverse(self.eta)

    def detection(self) -> np.ndarray:
        """(visit, draw): the chance of a detection, were the site occupied."""
        return _detection(self.fit, self.visits, self.encode)

    def mean(self) -> np.ndarray:
        return self.occupancy() * -np.expm1(self._summed_log(1 - self.detection()))

    def log_density(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):  # A site with a missing value is NaN.
            return np.logaddexp(*self._joint_log_chances())

    def occupancy_given_history(self) -> np.ndarray:
        occupied, empty = self._joint_log_chances()
        return expit(occupied - empty)

    def simulate_visits(self, rng: np.random.Generator) -> np.ndarray:
        """(visit, draw): new detections, at sites whose states are new too."""
        occupancy, detection = self.occupancy(), self.detection()
        is_occupied = rng.random(occupancy.shape) < occupancy
        return is_occupied[self.site_of_visit] & (rng.random(detection.shape) < detection)

    def simulate(self, rng: np.random.Generator) -> np.ndarray:
        return (self._visits_by_site @ self.simulate_visits(rng) > 0).astype(int)

    def _joint_log_chances(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each history with its site occupied, and with it empty."""
        occupancy, detection = self.occupancy(), self.detection()
        history = self._summed_log(np.where(self.seen[:, None] == 1, detection, 1 - detection))
        empty = np.where(self.y[:, None] == 1, -np.inf, _log(1 - occupancy))
        return _log(occupancy) + history, empty

    def _summed_log(self, chances: np.ndarray) -> np.ndarray:
        return self._visits_by_site @ _log(chances)

    @property
    def _visits_by_site(self) -> Any:
        """A sparse (site, visit) matrix of ones."""
        from scipy import sparse

        count = len(self.visits)
        entries = np.ones(count), (self.site_of_visit, np.arange(count))
        return sparse.csr_array(entries, (len(self), count))


@dataclass(frozen=True)
class Detections(Observed):
    """The detection part alone can be judged only where the site is known to be occupied."""

    @classmethod
    def of(cls, fit: Fit, table: pd.DataFrame | None, encode: Encoder) -> Self:
        return super().of(fit, fit.table if table is None else table, encode)

    @classmethod
    def one_row_each(cls, fit: Fit, table: pd.DataFrame) -> pd.DataFrame:
        return to_occupied_sites(table, str(fit.design.unit), encode_response(fit.design, table))


def _log(chance: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(chance, _LEAST_CHANCE))


def _made(fit: Fit, visits: pd.DataFrame) -> pd.DataFrame:
    """A visit without a response was not made, and says nothing about its site."""
    return visits[~np.isnan(encode_response(fit.design, visits))]


def _detection(fit: Fit, visits: pd.DataFrame, encode: Encoder = encode_table) -> np.ndarray:
    if fit.member_of_draw is None:
        part = fit.component("detection")
        return part.link.exact_inverse(part.linear_predictor(encode(part.design, visits)))
    chances = np.empty((len(visits), fit.n_draws))
    for position, member in enumerate(fit.components.values()):
        if (is_own := fit.member_of_draw == position).any():
            narrowed, columns = member.narrowed_to(fit.parameter("source")[is_own])
            chances[:, is_own] = _detection(narrowed, visits, encode)[:, columns]
    return chances
