"""Abundance from repeated counts that miss some animals (Royle 2004).

The likelihood sums over how many different animals were counted at a site. That lies between its
largest count and the sum of its counts, so the sum is finite, and abundance needs no upper bound.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import gammaln, logsumexp

from bayesdm.families.binomial import Binomial
from bayesdm.observation.model import LEAST_FALL, Component, Conditional, ObservationModel
from bayesdm.observation.occupancy import DETECTION, require_repeat_visits
from bayesdm.observation.survey import Survey
from bayesdm.observation.values import NUMPY, ArrayFunctions, ComponentValues, Values

MOST_COUNTED = 2000
# This many times the animals, each as much harder to find, stands for "without bound".
_FAR_ALONG_THE_RIDGE = 100
_UNLIKELY = 0.01


@dataclass(frozen=True)
class RepeatedCounts(ObservationModel):
    """A site is scored by the sum of its counts."""

    site_km2: float | None = None

    kind = "n_mixture"
    components = (
        Component("abundance", ("poisson", "negative_binomial"), is_of_sites=True),
        # Only the logit has a fast kernel for several trials.
        replace(DETECTION, link="logit", subject="detection of one animal"),
    )
    response_family = "poisson"

    def learn(self, survey: Survey) -> Self:
        require_repeat_visits(survey, str(self.unit))
        return self

    def expected_statistic(self, survey: Survey, values: Values) -> np.ndarray:
        return values["abundance"].mean * survey.sums(values["detection"].mean)

    def log_likelihood(self, survey: Survey, values: Values, xp: ArrayFunctions) -> Any:
        chance, site = values["detection"].mean, survey.remembered(_distinct_animals).site
        odds = xp.sums(survey, survey.y[:, None] * (xp.log(chance) - xp.log(1 - chance)))
        return xp.logsumexp_within(_log_weights(survey, values, xp), site) + odds

    def state_given_data(self, survey: Survey, values: Values) -> np.ndarray:
        """The chance of at least one animal."""
        empty = NUMPY.log_density(values["abundance"], np.zeros((1, 1)))
        none_counted = np.minimum(empty - self.log_likelihood(survey, values, NUMPY), 0)
        return np.where(survey.sums(survey.y)[:, None] > 0, 1, -np.expm1(none_counted))

    def simulate(self, survey: Survey, values: Values, rng: np.random.Generator) -> np.ndarray:
        abundance = values["abundance"]
        animals = abundance.family.simulate(abundance.mean, abundance.parameters, None, rng)
        return rng.binomial(animals[survey.unit_of_row], values["detection"].mean)

    def draw_states(
        self, survey: Survey, values: Values, rng: np.random.Generator
    ) -> dict[str, Conditional]:
        abundance, terms = values["abundance"], survey.remembered(_distinct_animals)
        keys = _log_weights(survey, values, NUMPY)[:, 0] + rng.gumbel(size=len(terms.site))
        counted = terms.animals[keys == np.maximum.reduceat(keys, terms.starts)[terms.site]]
        missed = np.exp(_log_chance_of_missing(survey, values, NUMPY)[:, 0])
        mean, found = abundance.mean[:, 0], np.maximum(1 - missed, 1e-300)
        if (alpha := abundance.parameters) is not None:
            # A negative binomial is a Poisson times a gamma factor, of which the counts tell.
            mean = mean * rng.gamma(alpha + counted) / (alpha + mean * found)
        animals = counted + rng.poisson(mean * missed)
        binomial = Binomial(values["detection"].family.link)
        return {
            "abundance": Conditional(counted, offset=np.log(found)),
            "detection": Conditional(survey.y, animals[survey.unit_of_row], family=binomial),
        }

    def sites_per_area(self, is_area_given: bool) -> float:
        if not (self.site_km2 or is_area_given):
            raise ValueError(
                "A prediction is the number at one site, and the counts do not say how large a "
                "site is. Give NMixture its site_km2=, or give area= the sites that a cell holds."
            )
        return 1 / (self.site_km2 or 1)

    def why_no_total(self, survey: Survey, values: Values) -> str | None:
        """Only agreement among visits tells few animals from many that are hard to find."""
        if reason := super().why_no_total(survey, values):
            return reason
        abundance, detection = values["abundance"], values["detection"]
        rarely = detection.family.link(detection.mean / _FAR_ALONG_THE_RIDGE)
        many = replace(abundance, eta=abundance.eta + np.log(_FAR_ALONG_THE_RIDGE))
        # A smaller alpha could then explain that agreement instead.
        alphas = [None]
        if abundance.parameters is not None:
            alphas = [abundance.parameters / 2 ** (step / 2) for step in range(12)]

        def fit_of(values: Values) -> float:
            return float(self.log_likelihood(survey, values, NUMPY).sum(axis=0).mean())

        unbounded = max(
            fit_of(
                {
                    "abundance": replace(many, parameters=a),
                    "detection": replace(detection, eta=rarely),
                }
            )
            for a in alphas
        )
        if fit_of(values) - unbounded > LEAST_FALL:
            return None
        return (
            f"These counts do not bound the abundance: {_FAR_ALONG_THE_RIDGE} times the animals, "
            "each as much harder to find, fit them about as well, so a total would come from the "
            "prior. Add visits or predictors of detection, or fit the counts themselves and report "
            "relative abundance."
        )

    def doubts(self, survey: Survey, values: Values) -> list[str]:
        found = super().doubts(survey, values)
        expected = values["abundance"].mean[survey.unit_of_row] * values["detection"].mean
        real, simulated = (
            _discrepancies(survey, y, expected)
            for y in (survey.y[:, None], self.simulate(survey, values, np.random.default_rng(0)))
        )
        between, within = np.mean(simulated >= real, axis=1)
        if between < _UNLIKELY:
            found.append(
                "Sites differ more than the model allows, so its intervals are too narrow. Add "
                "predictors, a field, or family='negative_binomial' to the abundance part."
            )
        if within < _UNLIKELY:
            found.append(
                "The visits to a site differ more than the model allows, which inflates abundance. "
                "Animals may move, or be found in groups. Add predictors of detection."
            )
        return found


class _Terms(NamedTuple):
    """For each site, each number of different animals that its counts could be of."""

    site: np.ndarray
    animals: np.ndarray
    log_ways: np.ndarray
    starts: np.ndarray  # (site,)


def _distinct_animals(survey: Survey) -> _Terms:
    totals, rows = survey.sums(survey.y), survey.membership
    if totals.max() > MOST_COUNTED:
        row = survey.table.index[survey.first_rows[totals.argmax()]]
        raise ValueError(
            f"The counts at the site of row {row} add up to {totals.max():,.0f}; the limit is "
            f"{MOST_COUNTED:,}. So many are not found one by one: fit the counts themselves."
        )
    histories = np.split(survey.y[rows.indices].astype(int), rows.indptr[1:-1])
    ways = [_log_ways(tuple(sorted(history.tolist()))) for history in histories]
    lengths = np.array(list(map(len, ways)))
    site, ends = np.repeat(np.arange(len(ways)), lengths), np.cumsum(lengths)
    count = totals[site] + 1 + np.arange(len(site)) - ends[site]
    return _Terms(site, count, np.concatenate(ways), ends - lengths)


@lru_cache(4096)
def _log_ways(counts: tuple[int, ...]) -> np.ndarray:
    """In how many ways k animals are each counted at least once, from the largest count up."""
    *others, least = counts
    ways = np.zeros(1)
    for y in others:
        before, after = least + np.arange(len(ways)), least + np.arange(len(ways) + y)[:, None]
        new = after - before  # animals that only this visit found
        parts = (new, y - new, before - y + new)
        joins = gammaln(after + 1) - sum(gammaln(np.maximum(part, -1) + 1) for part in parts)
        ways = logsumexp(ways + joins, axis=1)
    return ways


def _log_chance_of_missing(survey: Survey, values: Values, xp: ArrayFunctions) -> Any:
    """(site, draw): of one animal, at every visit."""
    return xp.sums(survey, xp.log(1 - values["detection"].mean))


def _log_weights(survey: Survey, values: Values, xp: ArrayFunctions) -> Any:
    """(term, draw). The animals that were ever counted are a thinned sample of the same family."""
    terms, abundance = survey.remembered(_distinct_animals), values["abundance"]
    log_missed = _log_chance_of_missing(survey, values, xp)
    log_found, count = xp.log(-xp.expm1(log_missed)), terms.animals[:, None]
    eta = (abundance.eta + log_found)[terms.site]
    thinned = xp.log_density(ComponentValues(abundance.family, eta, abundance.parameters), count)
    return thinned + terms.log_ways[:, None] + count * (log_missed - log_found)[terms.site]


def _discrepancies(survey: Survey, y: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """(2, draw): Freeman-Tukey distances of the sites' sums, and of visits given those sums."""
    sums, expected_sums = survey.sums(y), survey.sums(expected)
    shared = expected * (sums / expected_sums)[survey.unit_of_row]
    pairs = (sums, expected_sums), (y, shared)
    return np.array([np.square(np.sqrt(a) - np.sqrt(b)).sum(axis=0) for a, b in pairs])
