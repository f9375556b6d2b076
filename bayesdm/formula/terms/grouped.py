"""An intercept or a slope for each group, drawn from one normal distribution."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayesdm.families.priors import HalfStudentT
from bayesdm.formula.columns import encode_labels, levels_of
from bayesdm.formula.factors import Factor, Product, columns_of, quoted
from bayesdm.formula.rows import Rows
from bayesdm.formula.sources import Source
from bayesdm.formula.terms.term import Effect, Term, numeric_values, posterior_name
from bayesdm.formula.variables import Draws, TrainingRows, Variables
from bayesdm.numeric.blocks import Block
from bayesdm.support.labels import Label, label_key, listing, warn_of_like_labels
from bayesdm.support.streams import Stream, digest

ABSENT_GROUP = -1
# The label of a row that stands for many groups, as a cell does for its plots, and its id.
EVERY_GROUP = -np.inf
_EVERY_ID = -(2**62)
# With a log link, a new group's sd is at most this, or else this share of the known groups' range.
_USUAL_LOG_SD, _SHARE_OF_RANGE = 1.5, 0.6
# Slopes turn about a predictor's zero, unless that is more than this many sds from its mean.
FARTHEST_PIVOT = 3
_YEAR, _DAY = re.compile(r"\d{4}"), re.compile(r"\d{4}-\d\d-\d\d.*")
# Leading zeros, a decimal zero, and a midnight in any time zone.
_PADDING = re.compile(r"^0+(?=\d+$)|(?<=\d)\.0$|[ t]00:00:00(z|[+-]\d\d:\d\d)?$")


def _new_id(key: tuple[str, ...]) -> int:
    """Of a group that training lacked."""
    return _EVERY_ID if str(EVERY_GROUP) in key else ABSENT_GROUP - 1 - digest("\0".join(key))


def _spelt_as(fitted: Sequence[Any], labels: list[Any], column: str) -> list[Any]:
    """The plot "007" may come back from a file as 7, and would then pass for a new one."""
    if set(map(label_key, labels)) <= set(map(label_key, fitted)):
        return labels

    def loose(label: Any) -> str:
        return _PADDING.sub("", label_key(label).strip().casefold())

    spellings = {loose(label): label for label in fitted}
    if len(spellings) < len(fitted):  # Training itself tells such labels apart.
        return labels
    if all(map(_YEAR.fullmatch, spellings)):  # A date is in its year's group.
        labels = [loose(label)[:4] if _DAY.fullmatch(loose(label)) else label for label in labels]
    elif all(map(_DAY.fullmatch, spellings)) and {k[:4] for k in spellings} & {*map(loose, labels)}:
        raise ValueError(
            f"{column!r} held dates in the fit, such as {listing(fitted, 1)}, but holds years in "
            "the new data. Give it those dates, or fit it as years."
        )
    return [spellings.get(loose(label), label) for label in labels]


@dataclass(frozen=True)
class Grouped(Term):
    """`(1|column)`, or with a `slope`, `(0 + slope|column)`. `(1|a:b)` has b `within` a."""

    column: str
    # With `within`, each is a tuple that has a label for each of `columns`.
    levels: tuple[Any, ...] = ()
    within: tuple[str, ...] = ()
    slope: Factor | None = None
    # The value of the slope's predictor at which groups differ by their intercepts alone.
    pivot: float = 0.0
    # Tells its names from those of a formula's other groupings.
    suffix: str = ""
    # Whether the formula also gives its groups intercepts.
    has_intercepts: bool = False

    kind = "grouped"
    role = "group"

    def _named(self, stem: str, for_intercept: str = "") -> str:
        what = ("slope", self.slope.name) if self.slope else (for_intercept,)
        return posterior_name(stem, *what, self.suffix)

    @property
    def label(self) -> str:
        return self._named("group")

    @property
    def name(self) -> str:
        """Of its intercepts or slopes in the posterior."""
        return self._named("group", "intercept")

    @property
    def sd_name(self) -> str:
        return self._named("tau")

    @property
    def dim(self) -> str:
        return posterior_name("group", self.suffix)

    @property
    def level_names(self) -> tuple[Label, ...]:
        if not self.within:
            return self.levels
        return tuple(":".join(map(str, level)) for level in self.levels)

    def labels_in(self, column: str) -> list[Label]:
        """The labels that one of its columns had in training."""
        position = self.columns.index(column)
        return [level[position] if self.within else level for level in self.levels]

    @property
    def products(self) -> tuple[Product, ...]:
        return ((self.slope,),) if self.slope else ()

    @property
    def predictors(self) -> tuple[str, ...]:
        return columns_of(self.products)

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.within, self.column)

    @property
    def needed_columns(self) -> tuple[str, ...]:
        return ()

    @property
    def optional_columns(self) -> tuple[str, ...]:
        return self.columns

    def __str__(self) -> str:
        left = f"0 + {self.slope}" if self.slope else "1"
        return f"({left}|{':'.join(map(quoted, self.columns))})"

    def merged_with(self, other: Term) -> Term | None:
        """In `(a|g) + (b|g)`, the intercept counts once."""
        is_alike = isinstance(other, Grouped) and other.slope == self.slope
        return self if is_alike and set(other.columns) == set(self.columns) else None

    def learn(self, design: Variables, table: pd.DataFrame, x: np.ndarray) -> Self:
        own = [levels_of(table[name]) for name in self.columns]
        warn_of_like_labels(own[-1], self.column)
        levels: tuple[Any, ...] = own[-1]
        if self.within:
            columns = zip(self.columns, own, strict=True)
            each = [encode_labels(table[name], labels).astype(int) for name, labels in columns]
            levels = tuple(
                tuple(labels[i] for labels, i in zip(own, positions, strict=True))
                for positions in np.unique(np.column_stack(each), axis=0).tolist()
            )
        return replace(self, levels=levels, pivot=self._pivot(design, x))

    def _pivot(self, design: Variables, x: np.ndarray) -> float:
        """Intercepts and slopes are independent there, which is absurd at the year 0."""
        if self.slope is None:
            return 0.0
        values = numeric_values(self, self.slope, design, x)
        if np.ptp(values) == 0:
            raise ValueError(f"{self.slope.name} never varies, so {self} has no slope. Drop it.")
        is_far = abs(values.mean()) > FARTHEST_PIVOT * values.std()
        return float(values.mean()) if self.has_intercepts and is_far else 0.0

    def encode(self, source: Source) -> dict[str, np.ndarray]:
        known = self.levels if self.within else [(level,) for level in self.levels]
        # Each row's position among the combinations of labels that have been found so far.
        codes = np.zeros(len(source), np.int64)
        found: list[tuple[str, ...]] = [()]
        for position, name in enumerate(self.columns):
            own = np.full(len(source), -1)
            labels: list[Any] = []
            if name in source:
                fitted = [*dict.fromkeys(k[position] for k in known)]
                own, labels = source.labels(name, fitted)
                labels = _spelt_as(fitted, labels, name)
            keys = ["", *map(label_key, labels)]
            codes, pairs = pd.factorize(codes * len(keys) + own + 1)
            found = [(*found[pair // len(keys)], keys[pair % len(keys)]) for pair in pairs.tolist()]
        ids = {tuple(map(label_key, level)): position for position, level in enumerate(known)}
        ids[("",) * len(self.columns)] = ABSENT_GROUP
        distinct = [ids[key] if key in ids else _new_id(key) for key in found]
        return {self.dim: np.array(distinct, np.int64)[codes]}

    def ids(self, rows: Rows) -> np.ndarray:
        """A known group's position, or a negative number that depends on the label alone."""
        return rows.inputs[self.dim]

    def multiplier(self, design: Variables, rows: Rows) -> np.ndarray:
        """(row,): what multiplies a group's coefficient."""
        if self.slope is None:
            return np.ones(len(rows))
        return numeric_values(self, self.slope, design, rows.x) - self.pivot

    def blocks(self, training: TrainingRows, scale: float) -> list[Block]:
        ids, values = self.ids(training.rows), self.multiplier(training.design, training.rows)
        shape = len(ids), len(self.levels)
        scale /= np.sqrt(np.mean(values**2)).item()
        block = Block(
            self.name,
            sparse.csr_array((values, ids, np.arange(len(ids) + 1)), shape),
            sd=scale,
            sd_prior=HalfStudentT(scale),
            sd_name=self.sd_name,
            dim=self.dim,
            labels=self.level_names,
        )
        return [block]

    def in_new_groups(self, rows: Rows) -> list[np.ndarray]:
        return [self.ids(rows) < 0]

    def free_units(self, rows: Rows) -> np.ndarray | None:
        return None if self.slope else self.ids(rows)

    def effect(self, fit: Draws) -> "GroupEffect":
        known = np.ascontiguousarray(fit.parameter(self.name).T)
        tau, stream = fit.parameter(self.sd_name), fit.stream(self.label)
        return GroupEffect(self, fit.design, known, tau, stream, fit.design.family.link.is_log)

    def variance(self, fit: Draws, rows: Rows, weights: np.ndarray | None) -> np.ndarray:
        mean_square = np.average(self.multiplier(fit.design, rows) ** 2, weights=weights)
        return fit.parameter(self.sd_name) ** 2 * mean_square


def with_suffixes(terms: Sequence[Term]) -> tuple[Term, ...]:
    """If there are several groupings, name each by its last column, or if need be by them all."""
    groupings = dict.fromkeys(term.columns for term in terms if isinstance(term, Grouped))
    uses = Counter(columns[-1] for columns in groupings)
    suffixes = {c: c[-1] if uses[c[-1]] == 1 else posterior_name(*c) for c in groupings}
    if len(groupings) < 2:
        suffixes = dict.fromkeys(groupings, "")
    with_intercepts = {t.columns for t in terms if isinstance(t, Grouped) and t.slope is None}
    if len(set(map(posterior_name, suffixes.values()))) < len(suffixes):
        raise ValueError(
            f"Two of the groups {listing(suffixes.values())} would have one name in the posterior. "
            "Rename a column."
        )
    return tuple(
        replace(term, suffix=suffixes[term.columns], has_intercepts=term.columns in with_intercepts)
        if isinstance(term, Grouped)
        else term
        for term in terms
    )


@dataclass(frozen=True)
class GroupEffect(Effect):
    """Draws of the coefficients, for known groups and for new ones."""

    term: Grouped
    design: Variables
    known: np.ndarray  # (group, draw)
    tau: np.ndarray  # (draw,)
    stream: Stream
    has_log_link: bool

    def __call__(self, rows: Rows) -> np.ndarray:
        values, ids = self.expected(rows), self.term.ids(rows)
        is_drawn = (ids < 0) & (ids != _EVERY_ID)
        if is_drawn.any():
            distinct, inverse = np.unique(ids[is_drawn], return_inverse=True)
            draw = np.random.Generator.standard_normal
            normals = np.array([self.stream.by_draw(draw, -int(i)) for i in distinct])
            values[is_drawn] += self._new_group(rows[is_drawn])[1] * normals[inverse]
        return values

    def expected(self, rows: Rows) -> np.ndarray:
        ids = self.term.ids(rows)
        values = self.known[ids.clip(0)]
        if self.term.slope:
            values = values * self._multiplier(rows)
        if (is_new := ids < 0).any():
            values[is_new] = self._new_group(rows[is_new])[0]
        return values

    def unseen_variance(self, rows: Rows) -> np.ndarray | None:
        return self._variance(rows, self.term.ids(rows) < 0)

    def averaged_variance(self, rows: Rows) -> np.ndarray | None:
        return self._variance(rows, self.term.ids(rows) == _EVERY_ID)

    def _variance(self, rows: Rows, is_new: np.ndarray) -> np.ndarray | None:
        return (is_new[:, None] * self._new_group(rows)[1]) ** 2 if is_new.any() else None

    def _multiplier(self, rows: Rows) -> np.ndarray:
        """(row, 1), or (1, 1) for an intercept."""
        if self.term.slope is None:
            return np.ones((1, 1))
        return self.term.multiplier(self.design, rows)[:, None]

    def _new_group(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """(row or 1, draw): the mean of a new group's effect, and what multiplies its normal draw.

        A few groups cannot rule out a huge tau, and with a log link one such draw would make the
        posterior mean. So there the new group is drawn towards the mean of the known groups, which
        the data fix even where the model's own intercept is far off.
        """
        multiplier = self._multiplier(rows)
        spread = multiplier * self.tau
        if not self.has_log_link:
            return np.zeros_like(spread), spread
        known_range = np.abs(multiplier) * np.ptp(self.known, axis=0)
        limit = np.maximum(_USUAL_LOG_SD, _SHARE_OF_RANGE * known_range)
        kept = limit / np.maximum(np.abs(spread), limit)
        return (1 - kept) * multiplier * self.known.mean(axis=0), kept * spread
