"""What the predictors miss, where that is smooth in space."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from bayesdm.formula.factors import Factor
from bayesdm.formula.rows import Rows
from bayesdm.formula.sources import Source
from bayesdm.formula.terms.field.block import FieldBlock, site_weights
from bayesdm.formula.terms.field.effect import FieldEffect
from bayesdm.formula.terms.field.places import Places
from bayesdm.formula.terms.term import Term
from bayesdm.formula.variables import Draws, TrainingRows, Variables
from bayesdm.numeric.blocks import Block
from bayesdm.numeric.knots import farthest_points, search_tree, spread_knots
from bayesdm.numeric.matern import Shape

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


@dataclass(frozen=True)
class Field(Term):
    """`field()`, or `field(x, y)`. Its input is each row's point in three dimensions."""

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

    kind = "field"
    role = "field"
    records = (Places,)

    @classmethod
    def parse(cls, arguments: Sequence[Factor | float]) -> Self:
        names = tuple(a.column for a in arguments if isinstance(a, Factor) and a.is_bare)
        if len(arguments) not in (0, 2) or len(set(names)) != len(arguments):
            raise ValueError("field() takes nothing, or two columns as in field(east, north)")
        return cls(names)

    @property
    def label(self) -> str:
        return self.kind

    @property
    def columns(self) -> tuple[str, ...]:
        return self.places.columns if self.places else self.named

    @property
    def needed_columns(self) -> tuple[str, ...]:
        """New rows may give their places under other names, unless these are not places."""
        return () if self.places and self.places.is_on_map else self.columns

    @property
    def optional_columns(self) -> tuple[str, ...]:
        return () if self.needed_columns else (*self.columns, "x", "y")

    @property
    def knot_points(self) -> np.ndarray:
        return np.reshape(self.knots, (-1, 3))

    @property
    def shape(self) -> Shape:
        return Shape(self.typical_range, self.typical_smoothness)

    def __str__(self) -> str:
        return super().__str__() if self.named else "field()"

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
        learned = replace(self, places=places, extent=extent, typical_range=extent / 4)
        return learned._with_knots(points, FIRST_KNOTS)

    def _with_knots(self, points: np.ndarray, count: int) -> Self:
        knots = spread_knots(points, count)
        gap = float(search_tree(knots).query(points)[0].max())
        return replace(self, knots=tuple(knots.ravel().tolist()), gap=gap)

    def encode(self, source: Source) -> dict[str, np.ndarray]:
        assert self.places is not None
        return {self.label: self.places.points(source)}

    def free_units(self, rows: Rows) -> np.ndarray:
        return rows.inputs[self.label]

    def site_weights(self, rows: Rows) -> tuple[Any, np.ndarray]:
        points = rows.inputs[self.label]
        return site_weights(search_tree(self.knot_points), points, self.shape, self.gap)

    def blocks(self, training: TrainingRows, scale: float) -> list[Block]:
        assert self.places is not None
        block = FieldBlock(
            self.label,
            self.site_weights(training.rows)[0],
            dim="knot",
            knots=self.knot_points,
            sd=self.typical_sd or scale / 2,
            first_shape=self.shape,
            lowest_ranges=tuple(LOWEST_RANGE * extent for extent in self._extents(training.rows)),
            highest_sd=HIGHEST_SD * scale,
            units="km" if self.places.crs else "",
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
        return self.gap > 0

    def refined(
        self, training: TrainingRows, pilot: Mapping[str, np.ndarray], information: np.ndarray
    ) -> tuple[Self, bool]:
        """Add knots until the data could not tell that there is anything between them."""
        sd, reach, smoothness = (
            float(np.median(pilot[f"field_{name}"])) for name in ("sd", "range", "smoothness")
        )
        term = replace(self, typical_sd=sd, typical_range=reach, typical_smoothness=smoothness)
        count = len(self.knots) // 3
        loss = sd**2 * (information @ term.site_weights(training.rows)[1]) / count
        # Both the variance missed and the data around a knot fall as one over the count.
        growth = min(math.sqrt(loss / TOLERABLE_LOSS), _MOST_GROWTH, MOST_KNOTS / count)
        if growth > 1:
            term = term._with_knots(training.rows.inputs[self.label], round(growth * count))
        return term, growth < _MOST_GROWTH / 2 or not term.needs_pilot

    def effect(self, fit: Draws) -> FieldEffect:
        return FieldEffect.of(self.label, self.knot_points, self.shape, self.gap, fit)
