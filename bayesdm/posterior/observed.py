"""The independent observations in a table, and what a fit expects of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesdm.families.family import Family
from bayesdm.formula.design import Design
from bayesdm.formula.encoding import encode_optional, encode_response
from bayesdm.formula.rows import Rows
from bayesdm.posterior.combined import HeldPredictor
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.members import Members

type Encoder = Callable[[Any, pd.DataFrame], Rows]


def kinds_of_density(*designs: Design) -> set[str]:
    """Log scores can be compared only within one kind."""
    kinds = set()
    for design in designs:
        # An ensemble is Gaussian in name if its members have no family in common.
        if design.family.is_gaussian and (terms := design.terms_of(Members)):
            kinds |= kinds_of_density(*terms[0].designs)
        else:
            kinds.add(_kind_of_density(design.family))
    return kinds


def _kind_of_density(family: Family) -> str:
    # Ordered classes have probabilities, even if their values are not whole numbers.
    if family.is_discrete or (family.has_zeros and not family.has_extra_zeros):
        return "probability"
    if not family.has_extra_zeros:
        return "density"
    return (
        "density, with lumps at 0 and 1" if family.link.is_bounded else "density, with a lump at 0"
    )


@dataclass(frozen=True)
class Observed:
    """An observation is a row, unless a subclass says otherwise. Results are (observation, draw).

    Index it with `row_blocks` to bound the memory, and use `with_rows` to vary a predictor.
    """

    fit: Fit
    rows: Rows
    y: np.ndarray
    size: np.ndarray | None
    weights: np.ndarray | None

    @classmethod
    def of(cls, fit: Fit, table: pd.DataFrame | None, encode: Encoder) -> Self:
        if table is None:
            return cls(fit, fit.rows, fit.y, fit.size, fit.weights)
        design, table = fit.design, cls.one_row_each(fit, table)
        has_size = design.size in table or fit.family.needs_size
        size = encode_optional(table, design.size if has_size else None)
        weights = design.case_weights(table)
        return cls(fit, encode(design, table), encode_response(design, table), size, weights)

    @classmethod
    def one_row_each(cls, fit: Fit, table: pd.DataFrame) -> pd.DataFrame:
        """The table with a row for each observation, in their order."""
        return table

    @classmethod
    def require_total(cls, fit: Fit) -> None:
        """Raise if the data leave the level of the predictions unbounded."""

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: slice | np.ndarray) -> Self:
        size, weights = (a if a is None else a[index] for a in (self.size, self.weights))
        return replace(self, rows=self.rows[index], y=self.y[index], size=size, weights=weights)

    def with_rows(self, rows: Rows, eta: np.ndarray | None = None) -> Self:
        """The same observations under other predictors, at which `eta` may be known already."""
        changed = replace(self, rows=rows)
        if eta is not None:
            vars(changed)["eta"] = eta
        return changed

    @cached_property
    def eta(self) -> np.ndarray:
        return self.fit.linear_predictor(self.rows)

    @property
    def has_density(self) -> bool:
        if not self.is_by_member:
            return self.has_one_family
        are_alike = len(kinds_of_density(self.fit.design)) == 1
        return are_alike and all(one.has_density for one in self.parts)

    @cached_property
    def has_one_family(self) -> bool:
        """Whether the fit's own family has its parameters, as a forecast needs."""
        family = self.fit.family
        lacks_parameters = family.parameters and self[:1]._parameters is None
        return family.has_likelihood and not lacks_parameters

    @property
    def is_by_member(self) -> bool:
        """Whether this is an ensemble in which each draw has the distribution of its member."""
        members = [member for member, _ in self.fit.drawn_members.values()]
        return bool(members) and all(m.has_posterior for m in members) and not self.has_one_family

    @property
    def parts(self) -> list[Self]:
        """The observations under each member if `is_by_member`, and otherwise just these."""
        if not self.is_by_member:
            return [self]
        joint, found = self.fit.design.predictors, []
        for position, (member, _) in self.fit.drawn_members.items():
            rows = HeldPredictor(position, joint, member.linear_predictor).own_rows(self.rows)
            found.append(replace(self, fit=member, rows=rows))
        return found

    @property
    def family(self) -> Family:
        """The fit's, or if `is_by_member`, that of the member with the most draws."""
        if not self.is_by_member:
            return self.fit.family
        return self.parts[
            np.argmax([len(own) for _, own in self.fit.drawn_members.values()])
        ].family

    def by_draw(self, compute: Callable[[Self], Any]) -> np.ndarray:
        """(..., draw): what `compute` makes of the `parts`, in the order of the fit's draws."""
        if not self.is_by_member:
            return np.asarray(compute(self))
        parts = zip(self.parts, self.fit.drawn_members.values(), strict=True)
        found = np.concatenate([one.by_draw(compute)[..., own] for one, (_, own) in parts], axis=-1)
        return found[..., self.fit.parameter("member").argsort(kind="stable").argsort()]

    @property
    def is_one_class(self) -> bool:
        """Whether a class is all there is to observe, so that its chance is also its density."""
        return self.fit.design.classes is not None

    @property
    def observed_mean(self) -> np.ndarray:
        """(observation,): the response on the scale of `mean`, such as the share of successes."""
        with np.errstate(invalid="ignore"):
            return self.fit.family.observed_mean(self.y, self.size)

    @property
    def as_mapped(self) -> np.ndarray:
        """(observation,): the response in the units of a map."""
        return self.observed_mean

    @property
    def counts(self) -> np.ndarray:
        """(observation,): its case weight, or else 1."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def is_scored(self) -> np.ndarray:
        """(observation,): whether it counts towards a score."""
        return (self.counts != 0) & self.fit.family.is_scored(self.size)

    def mean(self) -> np.ndarray:
        """The expected value of `observed_mean`."""
        return self.fit.linear_predictor.mean(self.eta)

    def log_density(self) -> np.ndarray:
        return self.by_draw(type(self)._log_density)

    def simulate(self, rng: np.random.Generator) -> np.ndarray:
        return self.by_draw(
            lambda one: one.fit.family.simulate(one._exact_mean(), one._parameters, one._size, rng)
        )

    def tail_chances(self) -> np.ndarray:
        """(2, observation, draw): the chances of less than what was observed, and of no more."""
        return self.by_draw(type(self)._tail_chances)

    def _log_density(self) -> np.ndarray:
        eta = self.eta.astype(float)
        return self.fit.family.log_density(eta, self.y[:, None], self._parameters, self._size)

    def _tail_chances(self) -> tuple[np.ndarray, np.ndarray]:
        family, y = self.fit.family, self.y[:, None]
        distribution = family.distribution(self._exact_mean(), self._parameters, self._size)
        # An amount can have a lump of probability too, as a hurdle has at zero.
        less = y - 1 if family.is_discrete else np.nextafter(y, -np.inf)
        return distribution.cdf(less), distribution.cdf(y)

    def _exact_mean(self) -> np.ndarray:
        return self.fit.family.mean(self.eta.astype(float))

    @cached_property
    def _parameters(self) -> np.ndarray | None:
        return self.fit.linear_predictor.parameters(self.rows)

    @property
    def _size(self) -> np.ndarray | None:
        return None if self.size is None else self.size[:, None]
