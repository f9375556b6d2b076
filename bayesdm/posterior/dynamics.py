"""Occupancy in any season, from the chain of colonisations and extinctions that leads to it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.families.links import Link
from bayesdm.formula.columns import Predictor, level_positions
from bayesdm.formula.design import Design
from bayesdm.formula.rows import Rows, history_label
from bayesdm.formula.sources import Source, TableSource
from bayesdm.formula.terms.term import Effect
from bayesdm.observation.seasons import (
    HAS_HISTORY,
    Seasons,
    history_columns,
    history_owners,
    in_season,
)
from bayesdm.observation.values import ComponentValues, Values
from bayesdm.posterior.combined import HeldPredictor, joint_predictors
from bayesdm.posterior.mapped import Mapped
from bayesdm.support.labels import Label, listing
from bayesdm.support.nodata import without_nodata_codes

_POSITION = "position of the season"
# Stands for a gap in a history. NaN would also blank the rows that come before the gap.
_GAP = 1e300
_LEAST_CHANCE = 1e-15
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(7)


@dataclass(frozen=True)
class Dynamics(Mapped):
    """Its inputs are a row's season, and the earlier values of whatever changes between seasons.

    The season is no predictor of the whole model, even if a component has a trend in it.
    """

    seasons: Seasons

    kind = "dynamics"
    records = (Seasons,)

    @cached_property
    def joint(self) -> tuple[Predictor, ...]:
        """The transitions come first, since they have seen the categories of later seasons."""
        found = joint_predictors([*self.designs[1:], self.designs[0]])
        return tuple(predictor for predictor in found if predictor.name != self.seasons.column)

    @property
    def predictors(self) -> tuple[str, ...]:
        return tuple(predictor.name for predictor in self.joint)

    @property
    def columns(self) -> tuple[str, ...]:
        seasons = self.seasons
        fitted = map(seasons.at, range(seasons.transitions))
        history = (in_season(name, season) for season in fitted for name in seasons.changing)
        return (*super().columns, seasons.column, *history)

    @property
    def needed_columns(self) -> tuple[str, ...]:
        return (*super().needed_columns, self.seasons.column)

    def with_history(self, new: Any, forced: Sequence[str] = (), **options: Any) -> Any:
        """A table or layers, with the history that each row or cell needs."""
        seasons = self.seasons
        groups = [name for design in self.designs for name in design.group_columns]
        read = dict.fromkeys([*self.needed_columns, *(name for name in groups if name in new)])
        names = [name for name in read if name != seasons.column]
        labels = [*groups, *(p.name for p in self.joint if p.levels is not None)]
        if not isinstance(new, pd.DataFrame):
            return seasons.layers_with_history(new, names, labels, forced)
        ranges = {p.name: (p.low, p.high) for p in self.joint if p.levels is None and p.name in new}
        new = without_nodata_codes(new, ranges, ranges)
        return seasons.table_with_history(new, names, labels, forced=forced, **options)

    def encode(self, source: Source) -> dict[str, np.ndarray]:
        if isinstance(source, TableSource):
            source = TableSource(self.with_history(source.table))
        elif HAS_HISTORY not in source:
            raise ValueError("This analysis cannot follow layers through seasons. Give it a table.")
        positions = self.seasons.positions(source.numbers(self.seasons.column))
        needed = positions.clip(1)
        sources = [self._in(source, position) for position in range(needed.max(initial=1))]
        inputs = {_POSITION: positions.astype(float)}
        for index, predictor in enumerate(self.joint):
            if sources[0].has_history(predictor.name):
                history = np.column_stack([each.encoded(predictor) for each in sources])
                is_gap = np.isnan(history)
                if not predictor.may_be_missing:
                    lacks = is_gap.any(axis=1) & (is_gap.argmax(axis=1) < needed)
                    inputs[_POSITION][lacks] = np.nan
                history = np.where(is_gap, _GAP, history)
                inputs[history_label(index)] = (
                    history
                    if predictor.levels is None
                    else (np.where(is_gap, -1, history).astype(int))
                )
        for part, design in enumerate(self.designs):
            for term in design.terms:
                changes = any(map(sources[0].changes, term.columns))
                for position, own in enumerate(sources if changes and part else sources[:1]):
                    prefix = f"{position}:" if changes and part else ""
                    inputs |= {f"{prefix}{part}/{k}": v for k, v in term.encode(own).items()}
        return inputs

    def _in(self, source: Source, position: int) -> "_InSeason":
        own = _InSeason(source, self.seasons, self.seasons.at(position))
        first = replace(own, season=self.seasons.first)
        for name in self.needed_columns:
            if (name in self.seasons.changing or first.has_history(name)) and not own.has_history(
                name
            ):
                raise self.seasons.lacks(name, f"These rows have no history for {own.season}")
        return own

    def in_new_groups(self, rows: Rows) -> list[np.ndarray]:
        needed = np.nan_to_num(rows.inputs[_POSITION]).clip(1)
        return [
            flags & (position < needed)
            for position in range(int(needed.max(initial=1)))
            for flags in Mapped.in_new_groups(self, _rows_in(rows, position))
        ]

    def effect(self, fit: Any) -> "DynamicsEffect":  # type: ignore[override]
        parts = {name: self.part(i, fit, fit.component(name)) for i, name in enumerate(self.names)}
        return DynamicsEffect(self.seasons, fit.design.family.link, parts)


def dynamics_of(design: Design) -> Dynamics | None:
    """Of the model, or the one that stands for all the species within it."""
    found = [term for term in design.all_terms if isinstance(term, Dynamics)]
    if len({(term.seasons, frozenset(term.needed_columns)) for term in found}) > 1:
        raise ValueError(
            "These fits differ in their seasons or predictors, so they cannot share one history. "
            "Predict each, and add up the results."
        )
    return next(iter(found), None)


def history_layers(layers: xr.Dataset, names: Sequence[str]) -> list[str]:
    """The further layers that must be read with these, if `with_history` has added any."""
    return [HAS_HISTORY, *history_columns(layers, names)] if HAS_HISTORY in layers else []


def season_dims(design: Design, layers: xr.Dataset) -> tuple[Hashable, ...]:
    dynamics = dynamics_of(design)
    return () if dynamics is None else layers[dynamics.seasons.column].dims


def in_last_season(design: Design, layers: xr.Dataset) -> xr.Dataset:
    """Of layers that have their history."""
    if not (dynamics := dynamics_of(design)):
        return layers
    seasons = layers[dynamics.seasons.column]
    return layers.isel({dim: int(np.argmax(seasons.to_numpy())) for dim in seasons.dims})


def with_history[D](design: Design, new: D, **options: Any) -> D:
    """New data with the earlier seasons that a row needs, if the model has seasons."""
    dynamics = dynamics_of(design)
    return new if dynamics is None else dynamics.with_history(new, **options)


def with_values(design: Design, table: pd.DataFrame, values: Mapping[str, Any]) -> pd.DataFrame:
    """The table with one value in each of these columns, and throughout their histories."""
    table = with_history(design, table)
    earlier = {column: values[name] for column, name in history_owners(table, values).items()}
    return table.assign(**values, **earlier)


@dataclass(frozen=True)
class _InSeason:
    """The rows of a source as they were in one season."""

    source: Source
    seasons: Seasons
    season: int

    @property
    def crs(self) -> str | None:
        return self.source.crs

    def __len__(self) -> int:
        return len(self.source)

    def __contains__(self, name: str) -> bool:
        return name in self.source

    def has_history(self, name: str) -> bool:
        return in_season(name, self.season) in self.source

    def changes(self, name: str) -> bool:
        return name == self.seasons.column or self.has_history(name)

    def _column(self, name: str) -> str:
        return in_season(name, self.season) if self.has_history(name) else name

    def numbers(self, name: str) -> np.ndarray:
        if name == self.seasons.column:
            return np.full(len(self), float(self.season))
        return self.source.numbers(self._column(name))

    def labels(self, name: str, known: Sequence[Label]) -> tuple[np.ndarray, list[Any]]:
        if name == self.seasons.column:
            return np.zeros(len(self), int), [self.season]
        return self.source.labels(self._column(name), known)

    def coordinates(self, columns: Sequence[str]) -> tuple[np.ndarray, np.ndarray, Any]:
        return self.source.coordinates(columns)

    def encoded(self, predictor: Predictor) -> np.ndarray:
        if predictor.levels is None:
            return self.numbers(predictor.name)
        codes, labels = self.labels(predictor.name, predictor.levels)
        return np.append(level_positions(labels, predictor.levels), np.nan)[codes]


def _rows_in(rows: Rows, position: int) -> Rows:
    """The rows as they were in the season at this position."""
    x, prefix = rows.x.copy(), f"{position}:"
    for index, values in enumerate(x):
        if (history := rows.inputs.get(history_label(index))) is not None:
            own = history[:, position]
            values[:] = np.where(
                own < 0 if own.dtype.kind == "i" else own > _GAP / 1e6, np.nan, own
            )
    return Rows(x, {label.removeprefix(prefix): values for label, values in rows.inputs.items()})


@dataclass(frozen=True)
class DynamicsEffect(Effect):
    seasons: Seasons
    link: Link
    parts: Mapping[str, HeldPredictor]

    def __call__(self, rows: Rows) -> np.ndarray:
        """Rows with one history are the seasons of one place, and share one run of the chain."""
        positions = np.nan_to_num(rows.inputs[_POSITION]).astype(int)
        firsts, place = _distinct_histories(rows)
        places, steady = rows[firsts], dict[str, tuple[Rows, np.ndarray]]()

        def chance(name: str, position: int) -> np.ndarray:
            own = self._own_rows(name, places, position)
            if name not in steady or not _are_alike(own, steady[name][0]):
                steady[name] = own, _at_nodes(self.parts[name].predictor.values(own))
            return steady[name][1]

        initial = self.parts["initial"].predictor.values(self._own_rows("initial", places, 0)).mean
        # (node of colonisation, node of extinction, place, draw).
        state, occupancy = initial.astype(float)[None, None], initial[place].astype(float)
        for position in range(positions.max(initial=0)):
            arrives, leaves = chance("colonisation", position), chance("extinction", position)
            state = arrives[:, None] + state * (1 - leaves - arrives[:, None])
            if (is_due := positions == position + 1).any():
                occupancy[is_due] = _over_nodes(_over_nodes(state[:, :, place[is_due]]))
        return self.link(occupancy.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE))

    def values(self, rows: Rows) -> Values:
        """As the observation model reads them, for rows that are each a site in the last season."""
        count = int(np.nan_to_num(rows.inputs[_POSITION]).max(initial=1))
        found = {}
        for name, part in self.parts.items():
            seasons = range(1 if name == "initial" else count)
            etas = [part.predictor(self._own_rows(name, rows, position)) for position in seasons]
            found[name] = ComponentValues(
                part.predictor.design.family, np.vstack(etas, dtype=float)
            )
        return found

    def _own_rows(self, name: str, rows: Rows, position: int) -> Rows:
        part, column, season = self.parts[name], self.seasons.column, self.seasons.at(position)
        for own in part.predictor.design.predictors:
            is_category = own.name == column and own.levels is not None
            if is_category and np.isnan(level_positions([season], own.levels or ())).any():
                raise ValueError(
                    f"The {name} part has a level for each of {listing(own.levels or ())}, and so "
                    f"knows nothing of what follows {season}. To forecast, refit it with "
                    f"(1|{column}) in place of C({column})."
                )
        then = _rows_in(rows, position)
        joint = (*part.joint, Predictor(column, 0, 0, (season,)))
        x = np.vstack([then.x, np.zeros(len(rows))])
        return replace(part, joint=joint).own_rows(Rows(x, then.inputs))


def _distinct_histories(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The first row that has each, and which each row has."""
    steady = [x for index, x in enumerate(rows.x) if history_label(index) not in rows.inputs]
    others = [values for label, values in rows.inputs.items() if label != _POSITION]
    if not len(rows):
        return np.zeros(0, int), np.zeros(0, int)
    arrays = (np.ascontiguousarray(a).reshape(len(rows), -1) for a in (*steady, *others))
    keys = np.hstack([np.zeros((len(rows), 1), np.uint8), *(a.view(np.uint8) for a in arrays)])
    whole = keys.view((np.void, keys.shape[1])).ravel()
    _, firsts, place = np.unique(whole, return_index=True, return_inverse=True)
    return firsts, place


def _are_alike(rows: Rows, others: Rows) -> bool:
    pairs = [(rows.x, others.x), *((v, others.inputs[k]) for k, v in rows.inputs.items())]
    return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)


def _at_nodes(values: ComponentValues) -> np.ndarray:
    """(node, row, draw). Where a row stands for many sites, each keeps its own effect for good."""
    inverse = values.family.link.exact_inverse
    if values.spread is None:
        return inverse(values.eta)[None]
    return inverse(values.eta + _NODES[:, None, None] * values.spread)


def _over_nodes(values: np.ndarray) -> np.ndarray:
    return values[0] if len(values) == 1 else np.average(values, axis=0, weights=_WEIGHTS)
