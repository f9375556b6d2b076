"""What the predictors miss, where that is smooth in space."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayesdm.formula.factors import Factor, quoted
from bayesdm.formula.rows import Rows
from bayesdm.formula.sources import Source
from bayesdm.formula.terms.field.anisotropy import AnisotropicBlock, in_words, learned_metric
from bayesdm.formula.terms.field.block import FieldBlock, site_weights
from bayesdm.formula.terms.field.effect import FieldEffect
from bayesdm.formula.terms.field.places import Places
from bayesdm.formula.terms.field.time_block import FieldInTimeBlock
from bayesdm.formula.terms.field.time_effect import FieldInTimeEffect
from bayesdm.formula.terms.term import Effect, Term, posterior_name
from bayesdm.formula.terms.varying import Varying
from bayesdm.formula.timeline import Timeline
from bayesdm.formula.variables import Draws, TrainingRows, Variables
from bayesdm.numeric.blocks import Block
from bayesdm.numeric.knots import farthest_points, search_tree, spread_knots
from bayesdm.numeric.matern import Shape
from bayesdm.numeric.processes import PROCESSES
from bayesdm.support.labels import listing

FIRST_KNOTS, MOST_KNOTS = 300, 6000
# The priors' limits: a share of the data's extent, and a number of typical effects.
LOWEST_RANGE, HIGHEST_SD = 1 / 25, 3.0
# The variance that the knots miss, over that with which the data around one knot measure it.
TOLERABLE_LOSS = 0.15
# The extent is judged by the gap that this many knots leave, so a few stray sites cannot set it.
_KNOTS_FOR_EXTENT = 16
# A square's side, over the median distance from its middle.
_EXTENT_PER_RADIUS = 2.5
# Sites are clustered if they spread this many times farther than the gaps show.
_CLUSTERED = 4
# A coarse pilot overstates a short range, so it is trusted only so far.
_MOST_GROWTH = 4
# The budget of a field in time: its number of values if the times are independent, or else the
# operations of one factorisation. A large table has more of either.
_VALUES, _OPERATIONS, _OPERATIONS_FOR_A_ROW = 2700, 7e7, 3e4
# Fewer knots than this say little of a direction.
_KNOTS_FOR_ANISOTROPY = 50
_FEWEST_KNOTS, _MOST_KNOTS_IN_TIME, MOST_TIMES = 100, 1500, 400


@dataclass(frozen=True)
class Field(Varying):
    """`field()`, or `field(x, y)`, which may take `time=`, `process=` and `slope=`.

    Its input is each row's point in three dimensions.
    """

    # The coordinate columns, if the formula names them.
    named: tuple[str, ...] = ()
    places: Places | None = None
    extent: float = 0.0
    # Three coordinates for each knot, and the farthest that a site is from one.
    knots: tuple[float, ...] = field(default=(), repr=False)
    gap: float = 0.0
    # Where chains start; the shape is also that by which sites are interpolated.
    typical_range: float = 0.0
    typical_smoothness: float = 1.0
    typical_sd: float | None = None
    # How it changes, if it has a timeline, and where chains start for an AR(1) process.
    process: str = "ar1"
    typical_rho: float = 0.5
    # Set if it or a field that shares its knots changes with time, which makes each knot costly.
    most_knots: int | None = None
    # The entries of its metric, if it is anisotropic; and whether a pilot is to learn that.
    stretch: tuple[float, ...] = field(default=(), repr=False)
    learns_stretch: bool = False
    # Tells its label from that of a like field on other columns.
    suffix: str = ""

    kind = "field"
    role = "field"
    records = (Places, Timeline)

    @classmethod
    def parse(
        cls,
        arguments: Sequence[Factor | float],
        time: Any = None,
        process: Any = None,
        slope: Any = None,
    ) -> Self:
        names = tuple(a.column for a in arguments if isinstance(a, Factor) and a.is_bare)
        if len(arguments) not in (0, 2) or len(set(names)) != len(arguments):
            raise ValueError(
                "field() takes nothing, or two columns as in field(east, north). Name any other, "
                "as in field(time=year) or field(slope=depth)"
            )
        if process is not None and (time is None or process not in PROCESSES):
            raise ValueError(
                f"process= is one of {listing(PROCESSES)}, in quotes, and needs time=, as in "
                "field(time=year, process='iid')"
            )
        return cls(names, process=process or "ar1", **cls.parse_time_and_slope(time, slope))

    @property
    def label(self) -> str:
        return posterior_name(super().label, self.suffix)

    @property
    def place_columns(self) -> tuple[str, ...]:
        return self.places.columns if self.places else self.named

    @property
    def columns(self) -> tuple[str, ...]:
        return self.place_columns + self.time_columns

    @property
    def needed_columns(self) -> tuple[str, ...]:
        """New rows may give their places under other names, unless these are not places."""
        return self.time_columns if self.places and self.places.is_on_map else self.columns

    @property
    def optional_columns(self) -> tuple[str, ...]:
        return () if self.needed_columns == self.columns else (*self.place_columns, "x", "y")

    @property
    def knot_points(self) -> np.ndarray:
        return np.reshape(self.knots, (-1, 3))

    @property
    def metric(self) -> np.ndarray:
        return np.reshape(self.stretch, (3, 3)) if self.stretch else np.eye(3)

    @property
    def shape(self) -> Shape:
        return Shape(self.typical_range, self.typical_smoothness)

    def __str__(self) -> str:
        arguments = [*map(quoted, self.place_columns if self.named else ())]
        arguments += [f"time={quoted(name)}" for name in self.time_columns]
        arguments += [f"process={self.process!r}"] if self.process != "ar1" else []
        arguments += [f"slope={self.slope}"] if self.slope else []
        return f"field({', '.join(arguments)})"

    def resolved(self, table: pd.DataFrame, response: str) -> Self:
        return replace(self, places=Places.of(table, self.named, response))

    def learn(self, design: Variables, table: pd.DataFrame, x: np.ndarray) -> Self:
        assert self.places is not None
        places, points = self.places.learn(table)
        gaps = farthest_points(points, 2 * _KNOTS_FOR_EXTENT)[1]
        if not len(gaps):
            raise ValueError(
                f"Every row is at one place, so {self} has nothing to learn from. Leave it out."
            )
        count = (len(gaps) + 1) // 2
        extent = float(gaps[count - 1]) * math.sqrt(count)
        learned = super().learn(design, table, x)
        if learned.timeline and (times := len(learned.timeline.times)) > MOST_TIMES:
            raise ValueError(
                f"{self} would need a field for each of {times:,} times, and can have "
                f"{MOST_TIMES}. Round the times, for example to years or months."
            )
        learned = replace(learned, places=places, extent=extent, typical_range=extent / 4)
        return learned._with_knots(points, FIRST_KNOTS)

    def beside(self, terms: Sequence[Term], rows: Rows) -> Self:
        """Fields share their knots and interpolation if one changes, so they can trade patterns."""
        fields = [term for term in terms if isinstance(term, Field) and term.places == self.places]
        budgets = [term._budget(len(rows)) for term in fields if term.timeline]
        if not budgets:
            return self
        count = min(*budgets, max(len(term.knot_points) for term in fields))
        fields.sort(key=lambda term: (term.slope is None, term.typical_sd or 0), reverse=True)
        largest, stretch = fields[0], next(term.stretch for term in fields if term.timeline)
        shape = {name: getattr(largest, name) for name in ("typical_range", "typical_smoothness")}
        shared = replace(self, most_knots=min(budgets), stretch=stretch, **shape)
        return shared._with_knots(rows.inputs[self.label], count)

    def _budget(self, rows: int) -> int:
        """The most knots for each time. Linked times make a band as wide as one time's knots."""
        assert self.timeline is not None
        times = len(self.timeline.times)
        if self.process == "iid":
            knots = max(_VALUES, rows) / times
        else:
            knots = (max(_OPERATIONS, _OPERATIONS_FOR_A_ROW * rows) / times) ** (1 / 3)
        return round(min(max(knots, _FEWEST_KNOTS), _MOST_KNOTS_IN_TIME))

    def _with_knots(self, points: np.ndarray, count: int) -> Self:
        points = points @ self.metric
        knots = spread_knots(points, count)
        gap = float(search_tree(knots).query(points)[0].max())
        knots = knots @ np.linalg.inv(self.metric)
        return replace(self, knots=tuple(knots.ravel().tolist()), gap=gap)

    def encode(self, source: Source) -> dict[str, np.ndarray]:
        assert self.places is not None
        return {self.label: self.places.points(source)} | super().encode(source)

    def free_units(self, rows: Rows) -> np.ndarray | None:
        inputs = (values for key, values in rows.inputs.items() if key.split()[0] == self.label)
        return None if self.slope else np.column_stack(list(inputs))

    def site_weights(self, rows: Rows) -> tuple[Any, np.ndarray]:
        knots, points = self.knot_points @ self.metric, rows.inputs[self.label] @ self.metric
        return site_weights(search_tree(knots), points, self.shape, self.gap)

    def basis(self, design: Variables, rows: Rows) -> sparse.csr_array:
        """(row, value) for training rows. The knots of the first time come first."""
        basis = self._spatial_basis(design, rows)
        if self.timeline is None:
            return basis
        knots, positions = len(self.knot_points), self.time_positions(design, rows)
        columns = basis.indices + knots * np.repeat(positions, np.diff(basis.indptr))
        shape = len(rows), knots * len(self.timeline.times)
        return sparse.csr_array((basis.data, columns, basis.indptr), shape)

    def _spatial_basis(self, design: Variables, rows: Rows) -> sparse.csr_array:
        basis = self.site_weights(rows)[0]
        basis.data *= np.repeat(self.multiplier(design, rows), np.diff(basis.indptr))
        return basis

    def blocks(self, training: TrainingRows, scale: float) -> list[Block]:
        assert self.places is not None
        design, rows = training.design, training.rows
        scale = self.value_scale(design, rows, scale)
        space = (AnisotropicBlock if self.learns_stretch else FieldBlock)(
            self.label,
            self._spatial_basis(design, rows),
            dim="knot" if self.label == self.kind else f"{self.label}_knot",
            knots=self.knot_points @ self.metric,
            sd=self.typical_sd or scale / 2,
            first_shape=self.shape,
            lowest_ranges=tuple(LOWEST_RANGE * extent for extent in self._extents(rows)),
            highest_sd=HIGHEST_SD * scale,
            units="km" if self.places.crs else "",
            anisotropy=in_words(self.knot_points, self.metric),
        )
        if self.timeline is None:
            return [space]
        block = FieldInTimeBlock(
            self.label,
            self.basis(design, rows),
            sd=space.sd,
            space=space,
            timeline=self.timeline,
            process=self.process,
            first_rho=self.typical_rho,
        )
        return [block]

    def _extents(self, rows: Rows) -> tuple[float, ...]:
        """With a few tight clusters, `extent` is that of one. The other is that of all."""
        points = rows.inputs[self.label]
        radius = np.median(np.linalg.norm(points - np.median(points, axis=0), axis=1))
        whole = _EXTENT_PER_RADIUS * float(radius)
        return (self.extent, whole) if whole > _CLUSTERED * self.extent else (self.extent,)

    @property
    def needs_pilot(self) -> bool:
        return self.gap > 0 or self.in_pilot().learns_stretch

    def in_pilot(self) -> Self:
        """Only a field in time is seen often enough to show its anisotropy."""
        has_enough = len(self.knot_points) >= _KNOTS_FOR_ANISOTROPY
        return replace(self, learns_stretch=self.timeline is not None and has_enough)

    def refined(
        self, training: TrainingRows, pilot: Mapping[str, np.ndarray], information: np.ndarray
    ) -> tuple[Self, bool]:
        """Add knots until the data could not tell that there is anything between them."""
        medians = {
            f"typical_{name}": float(np.median(pilot[f"{self.label}_{name}"]))
            for name in ("sd", "range", "smoothness", "rho")
            if f"{self.label}_{name}" in pilot
        }
        term, rows, count = replace(self, **medians), training.rows, len(self.knot_points)  # type: ignore[arg-type]
        information = information * self.multiplier(training.design, rows) ** 2
        values = count * (len(self.timeline.times) if self.timeline else 1)
        loss = medians["typical_sd"] ** 2 * (information @ term.site_weights(rows)[1]) / values
        # Both the variance missed and the data around a knot fall as one over the count.
        most = self.most_knots or MOST_KNOTS
        growth = min(math.sqrt(loss / TOLERABLE_LOSS), _MOST_GROWTH, most / count)
        if self.in_pilot().learns_stretch:
            metric = learned_metric(self.knot_points @ self.metric, self.label, pilot)
            if metric is not None:
                term = replace(term, stretch=tuple((self.metric @ metric).ravel().tolist()))
        if growth > 1:
            term = term._with_knots(rows.inputs[self.label], round(growth * count))
        return term, growth < _MOST_GROWTH / 2 or not term.gap

    def values(self, fit: Draws) -> Effect:
        """The field itself, which for a slope is the coefficient."""
        is_rationed = self.most_knots is not None
        space = FieldEffect.of(
            self.label, self.knot_points, self.metric, self.shape, self.gap, is_rationed, fit
        )
        return FieldInTimeEffect.of(self, self.process, space, fit) if self.timeline else space

    def effect(self, fit: Draws) -> Effect:
        return self.with_slope(fit.design, self.values(fit))


def with_distinct_labels(terms: Sequence[Term]) -> tuple[Term, ...]:
    """Name a field by its columns too, if an earlier one on other columns has its label."""
    first: dict[str, tuple[str, ...]] = {}
    return tuple(
        replace(term, suffix=posterior_name(*term.named) or "map")
        if isinstance(term, Field) and first.setdefault(term.label, term.named) != term.named
        else term
        for term in terms
    )
