"""Occupancy that changes by colonisation and extinction (MacKenzie et al. 2003)."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesdm.formula.variables import Variables
from bayesdm.observation.model import Component, Conditional, ObservationModel
from bayesdm.observation.occupancy import DETECTION, OCCUPANCY_SPREAD, confirmed_visits
from bayesdm.observation.seasons import Seasons, in_season
from bayesdm.observation.survey import Survey, require_constant_within
from bayesdm.observation.values import NUMPY, ArrayFunctions, Values
from bayesdm.support.labels import listing

# Keeps a history possible where a chance has been rounded to 0 or 1.
_LEAST_CHANCE = 1e-12


class _Visits(NamedTuple):
    """A survey's visits, by site and season."""

    # Its units are the sites' seasons that have a visit.
    by_season: Survey
    # (season, site): the unit of `by_season`, or one past the last where there was no visit.
    unit: np.ndarray
    # (season, site).
    was_seen: np.ndarray
    season_of_row: np.ndarray


class _Season(NamedTuple):
    """One step of the forward algorithm. Arrays are (site, draw)."""

    # The chance that a site is occupied, given its visits up to and in this season.
    filtered: Any
    # Of this season's visits, given the earlier ones.
    log_likelihood: Any


@dataclass(frozen=True)
class SeveralSeasons(ObservationModel):
    """The rows of a transition are those of every site in one season, and then in the next.

    The transition out of a season reads that season's predictors. A site is scored by whether it
    ever had a detection.
    """

    season: str = "season"
    first: int = 0
    spacing: int = 1

    kind = "dynamic_occupancy"
    components = (
        Component(
            "initial", is_of_sites=True, subject="initial occupancy", prior_spread=OCCUPANCY_SPREAD
        ),
        Component("colonisation", is_of_sites=True, prior_spread=OCCUPANCY_SPREAD),
        Component("extinction", is_of_sites=True, prior_spread=OCCUPANCY_SPREAD),
        DETECTION,
    )

    @property
    def mapped(self) -> tuple[str, ...]:
        return "initial", "colonisation", "extinction"

    @property
    def subject(self) -> str:
        return "occupancy"

    @property
    def seasons(self) -> Seasons:
        return Seasons(self.season, self.first, self.spacing)

    def learn(self, survey: Survey) -> Self:
        if len(self._visits(survey).by_season) == len(survey.y):
            raise ValueError(
                f"Every site in {self.unit!r} has at most one visit in a season, as in rows "
                f"{listing(survey.table.index, 3)}. A miss then cannot be told from an extinction, "
                "since only repeated visits within a season show how often the species is missed. "
                "Pool neighbouring seasons, or model what one visit finds with a BART or a GLM."
            )
        return self

    def check_columns(self, name: str, survey: Survey, columns: Sequence[str]) -> None:
        if name in self.mapped:
            remedy = (
                "but a site's state is the same throughout a season. Give it one value for each "
                "site and season, or move it to the detection part."
            )
            require_constant_within(survey.table, [*self.site, self.season], columns, remedy)

    def rows(self, name: str, survey: Survey) -> pd.DataFrame:
        if name not in self.mapped:
            return survey.table
        count = 1 if name == "initial" else len(self._visits(survey).unit) - 1
        return pd.concat([self._sites_in(survey, position) for position in range(count)])

    def unit_rows(self, survey: Survey) -> pd.DataFrame:
        """Each site in the last season, with the predictors that led to it."""
        last = len(self._visits(survey).unit) - 1
        return self._sites_in(survey, last - 1).assign(**{self.season: self.seasons.at(last)})

    def _sites_in(self, survey: Survey, position: int) -> pd.DataFrame:
        sites, season = survey.table.iloc[survey.first_rows], self.seasons.at(position)
        changing = {n: sites[in_season(n, season)] for n in sites if in_season(n, season) in sites}
        return sites.assign(**changing | {self.season: season})

    def statistic(self, survey: Survey, y: np.ndarray) -> np.ndarray:
        return np.sign(survey.sums(y))

    def expected_statistic(self, survey: Survey, values: Values) -> np.ndarray:
        nothing = Survey(survey.table, np.zeros(len(survey.y)), survey.unit_of_row)
        return -np.expm1(self.log_likelihood(nothing, values, NUMPY))

    def log_likelihood(self, survey: Survey, values: Values, xp: ArrayFunctions) -> Any:
        count = len(self._visits(survey).unit)
        return sum(each.log_likelihood for each in self._forward(survey, values, xp, count))

    def state_given_data(self, survey: Survey, values: Values) -> np.ndarray:
        """(site, season, draw): the chance that it is occupied, given its whole history."""
        return self._backward(survey, values, lambda chance: chance)

    def sample_states(self, survey: Survey, values: Values, rng: np.random.Generator) -> np.ndarray:
        """(site, season, draw), by forward filtering and backward sampling."""
        return self._backward(survey, values, lambda chance: rng.random(chance.shape) < chance)

    def draw_states(
        self, survey: Survey, values: Values, rng: np.random.Generator
    ) -> dict[str, Conditional]:
        states = self.sample_states(survey, values, rng)[..., 0].T.astype(float)
        before, after = states[:-1].ravel(), states[1:].ravel()
        at_visits = states[self._visits(survey).season_of_row, survey.unit_of_row]
        return {
            "initial": Conditional(states[0].copy()),
            "colonisation": Conditional(after, weights=1 - before),
            "extinction": Conditional(1 - after, weights=before),
            "detection": Conditional(survey.y, weights=at_visits),
        }

    def simulate(self, survey: Survey, values: Values, rng: np.random.Generator) -> np.ndarray:
        visits, initial, detection = self._visits(survey), values["initial"], values["detection"]
        states = [rng.random(initial.mean.shape) < initial.mean]
        for position in range(len(visits.unit) - 1):
            arrives, stays = _transition(values, len(survey), position, NUMPY)
            states.append(rng.random(stays.shape) < np.where(states[-1], stays, arrives))
        is_occupied = np.array(states)[visits.season_of_row, survey.unit_of_row]
        return is_occupied & (rng.random(detection.mean.shape) < detection.mean)

    def closed_units(self, survey: Survey) -> np.ndarray:
        return self._visits(survey).by_season.unit_of_row

    def sample_of(self, name: str, table: pd.DataFrame, variables: Variables) -> pd.DataFrame:
        """The visits where another one of that season shows the site to be occupied."""
        if name in self.mapped:
            return super().sample_of(name, table, variables)
        return confirmed_visits(self._visits(self.survey(table, variables.response)).by_season)

    def _visits(self, survey: Survey) -> _Visits:
        return survey.remembered(self._arrange)

    def _arrange(self, survey: Survey) -> _Visits:
        seasons = self.seasons.positions(survey.table[self.season])
        unit_of_row, cells = pd.factorize(seasons * len(survey) + survey.unit_of_row)
        unit = np.full((max(seasons.max() + 1, 2), len(survey)), len(cells))
        unit.flat[cells] = np.arange(len(cells))
        by_season = Survey(survey.table, survey.y, unit_of_row)
        return _Visits(by_season, unit, np.append(by_season.sums(survey.y), 0)[unit] > 0, seasons)

    def _forward(
        self, survey: Survey, values: Values, xp: ArrayFunctions, count: int
    ) -> Iterator[_Season]:
        visits, detection = self._visits(survey), values["detection"].mean
        by_visit = xp.log(xp.where(survey.y[:, None] == 1, detection, 1 - detection))
        histories = xp.sums(visits.by_season, by_visit)
        histories = xp.concatenate([histories, xp.zeros_like(histories[:1])])
        chance = _clipped(values["initial"].mean, xp)
        for position in range(count):
            occupied, total, factor = chance, 1.0, 0.0
            if position < len(visits.unit):
                history, seen = histories[visits.unit[position]], visits.was_seen[position, :, None]
                # After a detection, the history's chance is a factor that can stay a logarithm.
                factor = seen * history
                occupied = chance * xp.exp(history - factor)
                total = occupied + ~seen * (1 - chance)
            filtered = occupied / total
            yield _Season(filtered, xp.log(total) + factor)
            if position + 1 < count:
                arrives, stays = _transition(values, len(survey), position, xp)
                chance = arrives + filtered * (stays - arrives)

    def _backward(self, survey: Survey, values: Values, settle: Any) -> np.ndarray:
        """`settle` turns a chance, given the next season, into a state or leaves it a chance."""
        count = len(values["extinction"].eta) // len(survey) + 1
        filtered = [each.filtered for each in self._forward(survey, values, NUMPY, count)]
        states = [settle(filtered[-1])]
        for position in reversed(range(count - 1)):
            arrives, stays = _transition(values, len(survey), position, NUMPY)
            now, later = filtered[position], states[-1]
            if_occupied = now * stays / (now * stays + (1 - now) * arrives)
            if_empty = now * (1 - stays) / (now * (1 - stays) + (1 - now) * (1 - arrives))
            states.append(settle(if_empty + later * (if_occupied - if_empty)))
        return np.stack(states[::-1], axis=1)


def _transition(values: Values, sites: int, position: int, xp: ArrayFunctions) -> tuple[Any, Any]:
    """(site, draw): the chance of being occupied next season if empty now, and if occupied."""
    own = slice(position * sites, (position + 1) * sites)
    arrives, leaves = values["colonisation"].mean[own], values["extinction"].mean[own]
    return _clipped(arrives, xp), 1 - _clipped(leaves, xp)


def _clipped(chance: Any, xp: ArrayFunctions) -> Any:
    return xp.minimum(xp.maximum(chance, _LEAST_CHANCE), 1 - _LEAST_CHANCE)
