"""Sampling effort: fitted with the niche, and left out of every prediction."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from bayesdm.families.priors import HalfStudentT
from bayesdm.formula.columns import encode_labels, is_text, level_positions, levels_of
from bayesdm.formula.factors import Factor, transformed
from bayesdm.formula.rows import Rows
from bayesdm.formula.sources import Source, TableSource
from bayesdm.formula.terms.term import Effect, Term, posterior_name
from bayesdm.formula.variables import Draws, TrainingRows, Variables
from bayesdm.numeric.blocks import Block
from bayesdm.records.meaning import AREA_COLUMN
from bayesdm.support.labels import Label

# The log of the ratio of the records' effort to a survey's.
_LEVEL = "bias_level"
_SEGMENTS = 8
# The prior sd of a level, or of a slope across one sd of its column.
_EFFECT_SD = 2.5
# The scale of the prior on how far a segment departs from that slope.
_BEND_SCALE = 0.25


@dataclass(frozen=True)
class EffortColumn:
    """One argument of bias(): a value for each level, or a line that may bend at its knots."""

    factor: Factor
    levels: tuple[Label, ...] = ()
    knots: tuple[float, ...] = ()
    # Each column of the basis is centred, and each bend then loses its trend along the line.
    centres: tuple[float, ...] = ()
    slopes: tuple[float, ...] = ()

    @property
    def names(self) -> list[str]:
        """In the posterior: of the levels or the slope, and then of any bends."""
        name = posterior_name("bias", self.factor.name)
        return [name, f"{name}_bends"] if self.knots else [name]

    def learn(self, table: pd.DataFrame, weights: np.ndarray) -> "EffortColumn":
        column, source = table[self.factor.column], TableSource(table)
        if column.nunique() < 2:
            raise ValueError(f"{column.name!r} has one value throughout. Remove it from bias().")
        learned = EffortColumn(self.factor, levels_of(column) if is_text(column) else ())
        if not learned.levels:
            shares, values = np.linspace(0, 1, _SEGMENTS + 1), learned._raw(source)[:, 0]
            knots = np.unique(np.quantile(values, shares, weights=weights, method="inverted_cdf"))
            learned = replace(learned, knots=tuple(knots.tolist()) if len(knots) > 2 else ())
        raw = learned._raw(source)
        centres, slopes = np.average(raw, 0, weights), np.zeros(raw.shape[1])
        if learned.knots:  # The bends carry no trend, so that the slope is the whole of it.
            covariance = np.cov(raw.T, aweights=weights)
            slopes[1:] = covariance[0, 1:] / covariance[0, 0]
        return replace(learned, centres=tuple(centres.tolist()), slopes=tuple(slopes.tolist()))

    def centred_on(self, source: Source, weights: np.ndarray) -> "EffortColumn":
        return replace(self, centres=tuple(np.average(self._raw(source), 0, weights).tolist()))

    def basis(self, source: Source) -> np.ndarray:
        centred = self._raw(source) - self.centres
        return centred - centred[:, :1] * self.slopes

    def _raw(self, source: Source) -> np.ndarray:
        if self.levels:
            codes, labels = source.labels(self.factor.column, self.levels)
            positions = np.append(level_positions(labels, self.levels), np.nan)[codes]
            return (positions[:, None] == np.arange(len(self.levels))).astype(float)
        values = transformed(self.factor, source.numbers(self.factor.column))[:, None]
        ramps = (values - self.knots[:-1]) / np.diff(self.knots)
        return np.hstack([values, ramps.clip(0, 1)])

    def blocks(self, basis: np.ndarray, scale: float) -> list[Block]:
        if self.levels:
            return [Block(self.names[0], basis, sd=_EFFECT_SD * scale, labels=self.levels)]
        slope = Block(self.names[0], basis[:, :1], sd=_EFFECT_SD * scale / basis[:, 0].std())
        if not self.knots:
            return [slope]
        sd = _BEND_SCALE * scale
        return [slope, Block(self.names[1], basis[:, 1:], sd=sd, sd_prior=HalfStudentT(sd))]


@dataclass(frozen=True)
class Bias(Term):
    """The log of the effort, centred so that a prediction is one at about the average effort.

    Beside a survey it applies to the records alone, and also holds their level.
    """

    arguments: tuple[EffortColumn, ...] = ()
    has_survey: bool = False

    kind = "bias"
    role = "bias"
    records = (EffortColumn,)

    @classmethod
    def parse(cls, arguments: Sequence[Factor | float]) -> Self:
        factors = [one for one in arguments if isinstance(one, Factor)]
        if len(factors) < len(arguments):
            raise ValueError("bias() takes columns, as in bias(road_km, log(people))")
        return cls(tuple(map(EffortColumn, dict.fromkeys(factors))))

    @property
    def label(self) -> str:
        return self.kind

    @property
    def columns(self) -> tuple[str, ...]:
        names = tuple(dict.fromkeys(argument.factor.column for argument in self.arguments))
        return (*names, AREA_COLUMN) if self.has_survey else names

    def __str__(self) -> str:
        return self.spelt(())

    def spelt(self, categorical: Collection[str]) -> str:
        categorical = [*categorical, *(one.factor.column for one in self.arguments if one.levels)]
        return f"bias({', '.join(one.factor.spelt(categorical) for one in self.arguments)})"

    def learn(self, design: Variables, table: pd.DataFrame, x: np.ndarray) -> Self:
        has_survey = design.family.has_survey
        if has_survey:
            table = table[table[AREA_COLUMN].notna()]
        weights = _centring_weights(design, table)
        arguments = tuple(argument.learn(table, weights) for argument in self.arguments)
        return replace(self, arguments=arguments, has_survey=has_survey)

    def centred_on(self, design: Variables, table: pd.DataFrame) -> Self:
        """The same effort as a ratio to its average in another table, such as one species' own."""
        source, weights = TableSource(table), _centring_weights(design, table)
        return replace(self, arguments=tuple(a.centred_on(source, weights) for a in self.arguments))

    def encode(self, source: Source) -> dict[str, np.ndarray]:
        parts = [argument.basis(source) for argument in self.arguments]
        if not self.has_survey:
            return {self.label: np.hstack(parts)}
        is_survey = np.isnan(source.numbers(AREA_COLUMN))[:, None]
        return {self.label: np.where(is_survey, 0, np.hstack([*parts, np.ones(is_survey.shape)]))}

    def blocks(self, training: TrainingRows, scale: float) -> list[Block]:
        ends = np.cumsum([len(argument.centres) for argument in self.arguments], dtype=int)
        *parts, level = np.split(training.rows.inputs[self.label], ends, axis=1)
        blocks = [
            block
            for argument, basis in zip(self.arguments, parts, strict=True)
            for block in argument.blocks(basis, scale)
        ]
        return [*blocks, Block(_LEVEL, level, sd=_EFFECT_SD)] if self.has_survey else blocks

    def coefficients(self, fit: Draws) -> dict[str, np.ndarray]:
        found: dict[str, np.ndarray] = {}
        for argument in self.arguments:
            draws = fit.parameter(name := argument.names[0]).T
            if argument.levels:  # The records show only how levels differ from each other.
                labels = (f"{name}[{level}]" for level in argument.levels)
                found |= dict(zip(labels, draws - draws.mean(axis=0), strict=True))
            else:
                found[name] = draws[0]
        return found

    def effect(self, fit: Draws) -> Effect:
        names = [name for argument in self.arguments for name in argument.names]
        names += [_LEVEL] if self.has_survey else []
        return BiasEffect(self.label, np.hstack([fit.parameter(name) for name in names]).T)


@dataclass(frozen=True)
class BiasEffect(Effect):
    label: str
    coefficients: np.ndarray  # (coefficient, draw)

    def __call__(self, rows: Rows) -> np.ndarray:
        return rows.inputs[self.label] @ self.coefficients


def _centring_weights(design: Variables, table: pd.DataFrame) -> np.ndarray:
    """For a point process, half on the records and half on the region; otherwise equal.

    The mean of the log of the effort under these is close to the log of its mean over the region.
    """
    if not design.family.is_intensity:
        return np.ones(len(table))
    records = encode_labels(table[design.response], design.classes or ())
    areas = table[AREA_COLUMN].to_numpy()
    return records / records.sum() + areas / areas.sum()
