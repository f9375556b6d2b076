"""An ensemble's draws, each of which comes from one member."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesdm.families.family import Family
from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.term import Effect
from bayesdm.posterior.combined import Combined, DrawsWithParts, HeldPredictor

# A forest can be certain, which no link can express.
_LEAST_MEAN = 1e-7


def with_odds_times(chance: np.ndarray, factor: float) -> np.ndarray:
    return chance if factor == 1 else factor * chance / (factor * chance + (1 - chance))


@dataclass(frozen=True)
class Members(Combined):
    """Its draws are `member`, a position in `names`, and `source`, a position among its draws."""

    # What brings each member's relative suitability to the ensemble's scale.
    odds_factors: tuple[float, ...] = ()
    # The member whose spread is lent to those with a single estimate.
    lender: int | None = None
    # Fits saved in the first two formats lend the spread as it is.
    widens: bool = False

    kind = "members"

    def effect(self, fit: Any) -> "MemberEffect":
        member, source = fit.parameter("member"), fit.parameter("source")
        shares = []
        for position in map(int, np.unique(member)):
            places = np.flatnonzero(member == position)
            own, spread = self._draws(fit, position, source[places]), None
            if self.lender is not None and not fit.component(self.names[position]).has_posterior:
                spread = self._draws(fit, self.lender, source[places])
            shares.append(_Share(places, own, spread))
        # An amount may be in units that make every value tiny.
        scale = min(float(fit.y.mean()), 1) if fit.link.is_log else 1
        return MemberEffect(fit.family, shares, fit.n_draws, _LEAST_MEAN * scale, self.widens)

    def _draws(self, fit: DrawsWithParts, position: int, wanted: np.ndarray) -> "_Draws":
        member, columns = fit.component(self.names[position]).narrowed_to(wanted)
        return _Draws(self.part(position, fit, member), columns, self.odds_factors[position])


@dataclass(frozen=True)
class _Draws:
    part: HeldPredictor
    columns: np.ndarray
    odds_factor: float

    def __call__(self, rows: Rows) -> np.ndarray:
        return with_odds_times(self.part(rows)[:, self.columns].astype(float), self.odds_factor)

    def parameters(self, rows: Rows) -> np.ndarray | None:
        values = self.part.predictor.parameters(self.part.own_rows(rows))
        return None if values is None else values[..., self.columns]


@dataclass(frozen=True)
class _Share:
    places: np.ndarray  # among the ensemble's draws
    own: _Draws
    spread: _Draws | None


@dataclass(frozen=True)
class MemberEffect(Effect):
    family: Family
    shares: list[_Share]
    draws: int
    least: float
    widens: bool

    def __call__(self, rows: Rows) -> np.ndarray:
        mean, link = np.empty((len(rows), self.draws)), self.family.link
        for share in self.shares:
            values = share.own(rows)
            if share.spread is not None:
                lent = share.spread(rows)
                lent = self._widened(values, lent) if self.widens else lent
                values = self._spread_about(values, lent)
            mean[:, share.places] = values
        if link.is_identity:
            return mean
        return link(mean.clip(self.least, 1 - self.least if link.is_bounded else None))

    def parameters(self, rows: Rows) -> np.ndarray | None:
        """Each draw's own, or its lender's. There is none unless all are of the one family."""
        sources = [share.spread or share.own for share in self.shares]
        if any(source.part.predictor.design.family != self.family for source in sources):
            return None
        # The effect is the link of the expected value, which is not such a family's own eta.
        if not self.family.expects_its_mean:
            return None
        found = [source.parameters(rows) for source in sources]
        known = [values for values in found if values is not None]
        if len(known) < len(found):
            return None
        joined = np.empty((len(rows), self.draws), known[0].dtype)
        for share, values in zip(self.shares, known, strict=True):
            joined[:, share.places] = values
        return joined

    def _widened(self, estimate: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """The draws about the estimate, with its root mean squared error under them as their sd."""
        centre, sd = draws.mean(axis=1, keepdims=True), draws.std(axis=1, keepdims=True)
        error = np.hypot(sd, estimate - centre)
        widened = estimate + (draws - centre) * error / np.where(sd > 0, sd, np.inf)
        link = self.family.link
        return widened if link.is_identity else widened.clip(0, 1 if link.is_bounded else None)

    def _spread_about(self, estimate: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """The draws moved to have this mean, and narrowed just enough to stay within bounds."""
        centre = draws.mean(axis=1, keepdims=True)
        room = np.ones_like(estimate)
        if not self.family.link.is_identity:
            room = estimate / np.maximum(centre, self.least)
        if self.family.link.is_bounded:
            room = np.minimum(room, (1 - estimate) / np.maximum(1 - centre, self.least))
        return estimate + room * (draws - centre)
