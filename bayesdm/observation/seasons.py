"""The seasons of a survey, and the history of the predictors that each row of new data needs.

A history is a further column or layer for each season, such as "rain in season 2003". With those,
a row can be predicted without the other rows of its place.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.formula.columns import encode_numbers, require_columns, without_attrs
from bayesdm.geo.coordinates import coordinate_columns
from bayesdm.geo.dimensions import years_of
from bayesdm.observation.survey import require_constant_within, unit_positions
from bayesdm.support.labels import listing

# New data with this column or layer already have every history that they need.
HAS_HISTORY = "has its history"
_MOST_SEASONS = 1000
_IN_SEASON = re.compile(r"(.+) in season (-?\d+)")


def in_season(name: str, season: int) -> str:
    return f"{name} in season {season}"


def history_owners(columns: Iterable[Any], names: Collection[str] | None = None) -> dict[str, str]:
    """Each column that holds the history of these names or of any, by season, and whose it is."""
    found = (_IN_SEASON.fullmatch(str(column)) for column in columns)
    own = [hit for hit in found if hit and (names is None or hit[1] in names)]
    return {hit[0]: hit[1] for hit in sorted(own, key=lambda hit: int(hit[2]))}


def history_columns(columns: Iterable[Any], names: Collection[str] | None = None) -> list[str]:
    return list(history_owners(columns, names))


def _lacking_history(names: Iterable[str], columns: Iterable[Any]) -> list[str]:
    known = set(history_owners(columns).values())
    return [name for name in names if name not in known]


@dataclass(frozen=True)
class Seasons:
    """Evenly spaced whole numbers, such as years. A season's position counts from the first."""

    column: str
    first: int = 0
    spacing: int = 1
    last: int = 0
    site: tuple[str, ...] = ()
    # The columns that changed between the seasons of some training site.
    changing: tuple[str, ...] = ()

    @classmethod
    def learn(cls, visits: pd.DataFrame, column: str, site: tuple[str, ...]) -> Self:
        seasons = np.unique(cls(column).numbers(visits[column])).astype(int)
        if len(seasons) < 2:
            raise ValueError(
                f"{column!r} has one season, which shows no colonisation or extinction. Fit "
                "bayesdm.Occupancy."
            )
        spacing = int(np.gcd.reduce(np.diff(seasons)))
        return cls(column, int(seasons[0]), spacing, int(seasons[-1]), site)

    def at(self, position: Any) -> Any:
        return self.first + self.spacing * position

    @property
    def transitions(self) -> int:
        """Between the fitted seasons."""
        return (self.last - self.first) // self.spacing

    def numbers(self, seasons: pd.Series) -> np.ndarray:
        if isinstance(seasons.dtype, pd.CategoricalDtype):
            seasons = seasons.astype(object).infer_objects()
        # pandas would count periods and dates from 1970.
        if str(seasons.dtype).startswith("period[Y"):
            seasons = seasons.dt.year.where(seasons.notna())
        is_number = seasons.dtype.kind not in "mM" and not isinstance(seasons.dtype, pd.PeriodDtype)
        numbers = pd.to_numeric(seasons, errors="coerce").to_numpy(float, na_value=np.nan)
        if (is_odd := ~(np.isfinite(numbers) & (numbers == numbers.round()) & is_number)).any():
            raise ValueError(
                f"{self.column!r} is {listing(seasons[is_odd].unique(), 3)}, in rows "
                f"{listing(seasons.index[is_odd], 3)}. Give each row its season as a whole number, "
                "such as the year."
            )
        return numbers

    def positions(self, seasons: Any) -> np.ndarray:
        numbers = self.numbers(pd.Series(seasons))
        positions, remainders = np.divmod(numbers - self.first, self.spacing)
        if (is_odd := (positions < 0) | (positions > _MOST_SEASONS) | (remainders != 0)).any():
            raise ValueError(
                f"The seasons in {self.column!r} run {self.first}, {self.at(1)} and so on, for at "
                f"most {_MOST_SEASONS:,} steps, so {int(numbers[is_odd][0])} is none of them. "
                "Correct it, or leave it out."
            )
        return positions.astype(int)

    def table_with_history(
        self,
        table: pd.DataFrame,
        names: Sequence[str],
        labels: Collection[str] = (),
        *,
        places: Sequence[str] | None = None,
        within: Sequence[str] = (),
        forced: Sequence[str] = (),
        is_survey: bool = False,
    ) -> pd.DataFrame:
        """The table with the history of those columns that change.

        Parameters
        ----------
        labels
            The columns that cannot be interpolated.
        places
            The columns that name a row's place; by default the site, or the coordinates.
        within
            Further columns, such as a climate model, under each of which a place has one history.
        forced
            Columns that get a history even if they do not change.
        is_survey
            Whether every place needs every season, and not only those before its own rows.
        """
        require_columns(table, [self.column, *names])
        if HAS_HISTORY in table or table.empty:
            return table
        bare, positions = without_attrs(table), self.positions(table[self.column])
        names, forced = _lacking_history(names, table), _lacking_history(forced, table)
        keys = self._places(table, names) if places is None else list(places)
        if keys is None:
            place = np.arange(len(table))
        else:
            keys = [*keys, *within]
            for key in keys:
                unit_positions(bare, key)
            place = bare.groupby(keys or np.zeros(len(table)), observed=True).ngroup().to_numpy()
        history = _TableHistory(self, bare, keys, place, positions, is_survey)
        columns: dict[str, Any] = {HAS_HISTORY: True}
        for name in dict.fromkeys([*names, *forced]):
            changes = bare[name].groupby(place).nunique().gt(1).to_numpy()
            if name in self.changing or name in forced or changes.any():
                if name in names and name not in self.changing and changes.any():
                    starts = pd.Series(positions).groupby(place).min()
                    self._require_early_start(name, starts[changes].max())
                columns |= history.of(name, name in labels)
        added = pd.DataFrame(columns, pd.RangeIndex(len(table))).set_axis(table.index)
        whole = pd.concat([bare, added], axis=1)
        whole.attrs = table.attrs
        return whole

    def _places(self, table: pd.DataFrame, names: list[str]) -> list[str] | None:
        """None if each row may be taken as a place that never changes."""
        if all(name in table for name in self.site):
            return list(self.site)
        if coordinates := coordinate_columns(table):
            return list(coordinates)
        if not names:
            return None
        rows = pd.util.hash_pandas_object(table[names], index=False)
        if rows.groupby(table[self.column].to_numpy(), observed=True).sum().nunique() > 1:
            raise ValueError(
                "A season's occupancy depends on the earlier seasons at the same place, so name "
                f"each row's place in the column {listing(self.site)}."
            )
        return None

    def layers_with_history(
        self,
        layers: xr.Dataset,
        names: Sequence[str],
        labels: Collection[str] = (),
        forced: Sequence[str] = (),
    ) -> xr.Dataset:
        """As `table_with_history`, where a place is a cell."""
        if HAS_HISTORY in layers:
            return layers
        layers = self._with_season(layers)
        season = layers[self.column]
        given = self.positions(season.to_numpy().ravel())
        dim = season.dims[0] if np.ptp(given) else None
        if season.ndim > 1 or (dim and len(set(given)) < len(given)):
            raise ValueError(f"Give the layers one map for each season in {self.column!r}.")
        names = _lacking_history((name for name in names if name in layers.variables), layers)
        forced = _lacking_history(forced, layers)
        needed = max(given.max(), 1)
        lacking = np.setdiff1d(np.arange(min(needed, self.transitions)), given)
        if len(lacking) and (changing := [name for name in names if name in self.changing]):
            raise self.lacks(changing[0], f"The layers lack {listing(self.at(lacking))}")
        added: dict[str, Any] = {HAS_HISTORY: True}
        order = np.argsort(given)
        for name in dict.fromkeys([*names, *forced]):
            layer = layers[name].variable.to_base_variable()
            if dim not in layer.dims and name not in (*forced, *self.changing):
                continue
            is_late = name in names and given.min() > self.transitions + 1 and dim in layer.dims
            if is_late and (layer.max([dim]) > layer.min([dim])).any():
                self._require_early_start(name, given.min())
            for position in range(needed):
                between = np.interp(position, given[order], np.arange(len(given)))
                index, share = int(between), between % 1
                own = layer.isel({dim: order[index]}, missing_dims="ignore")
                if share and name not in labels and dim in layer.dims:
                    own = own + share * (layer.isel({dim: order[index + 1]}).astype(float) - own)
                added[in_season(name, self.at(position))] = own
        return layers.assign(added)

    def _with_season(self, layers: xr.Dataset) -> xr.Dataset:
        if self.column in layers.variables:
            return layers
        if "time" in layers.coords and layers["time"].dtype.kind not in "US":
            seasons = (years_of(layers["time"]) // 1).variable.to_base_variable()
            return layers.assign({self.column: seasons})
        raise ValueError(
            "Occupancy changes from season to season, and these layers have no time. If they hold "
            f"in every season, use layers.expand_dims(time=range({self.first}, {self.last + 1}, "
            f"{self.spacing})). For a chance of colonisation or extinction, pass component=."
        )

    def _require_early_start(self, name: str, position: int) -> None:
        """A change that began at an unknown time has had an unknown effect."""
        if position > self.transitions + 1:
            raise ValueError(
                f"{name!r} changes with time in the new data, which begin in {self.at(position)}, "
                f"and the surveys ended in {self.last}. Add its values for {self.last}, so that "
                "the range can follow it from there."
            )

    def lacks(self, name: str, gap: str) -> ValueError:
        return ValueError(
            f"{gap}. {name!r} changes between seasons, and occupancy depends on its value in every "
            f"earlier one from {self.first}. Add those; in a survey, as a row with an empty "
            "response for each season that a site missed."
        )


@dataclass(frozen=True)
class _TableHistory:
    seasons: Seasons
    table: pd.DataFrame
    keys: list[str] | None
    # (row,) each.
    place: np.ndarray
    positions: np.ndarray
    is_survey: bool

    def of(self, name: str, is_label: bool) -> dict[str, Any]:
        """By column. Between the seasons that are given, a number changes in a straight line."""
        column, row_of = self.table[name], self._rows(name)
        seasons = np.arange(row_of.shape[1])
        if name in self.seasons.changing:
            self._require_fitted_seasons(name, row_of)
        before = np.maximum.accumulate(np.where(row_of >= 0, seasons, -1), axis=1)
        after = np.where(row_of >= 0, seasons, len(seasons))[:, ::-1]
        after = np.minimum.accumulate(after, axis=1)[:, ::-1]
        before = np.where(before < 0, after, before)
        after = np.where(after == len(seasons), before, after)
        shares = (seasons - before) / np.maximum(after - before, 1) * (after > before)
        starts, ends = (np.take_along_axis(row_of, each, axis=1) for each in (before, after))
        columns = {}
        numbers = None if is_label else encode_numbers(column)
        for position in range(max(seasons[-1], 1)):
            start, end, share = (a[self.place, position] for a in (starts, ends, shares))
            own: Any = column.array.take(start)
            if numbers is not None:
                own = numbers[start] + share * (numbers[end] - numbers[start])
            columns[in_season(name, self.seasons.at(position))] = own
        return columns

    def _rows(self, name: str) -> np.ndarray:
        """(place, season): the row that gives the value, or -1."""
        column, is_known = self.table[name], self.table[name].notna().to_numpy()
        if self.keys is not None:
            remedy = (
                "but a site's state is the same throughout a season. Give it one value for each "
                "site and season, or move it to the detection part."
            )
            keys = [*self.keys, self.seasons.column]
            require_constant_within(self.table[is_known], keys, [name], remedy)
        row_of = np.full((self.place.max() + 1, self.positions.max() + 1), -1)
        for rows in (np.flatnonzero(~is_known), np.flatnonzero(is_known)):
            row_of[self.place[rows], self.positions[rows]] = rows
        # What all sites share, such as a year's climate index, is known for those that missed it.
        sites = (row_of >= 0).sum(axis=0)
        is_shared = column.groupby(self.positions).nunique().le(1).all() and not (sites == 1).any()
        if self.is_survey and is_shared:
            known = np.flatnonzero(is_known)
            seasons, firsts = np.unique(self.positions[known], return_index=True)
            row_of[:, seasons] = known[firsts]
        return row_of

    def _require_fitted_seasons(self, name: str, row_of: np.ndarray) -> None:
        last = self.positions.max() if self.is_survey else self.positions
        needed = np.clip(last, 1, self.seasons.transitions)
        first_gap = np.column_stack([row_of < 0, np.ones(len(row_of), bool)]).argmax(axis=1)
        if len(rows := np.flatnonzero(first_gap[self.place] < needed)):
            labels, season = self.table.index[rows], first_gap[self.place[rows[0]]]
            where = ", ".join(f"{key} {self.table[key].iloc[rows[0]]}" for key in self.keys or ())
            raise self.seasons.lacks(
                name,
                f"Rows {listing(labels, 3)} lack a season of their place, such as "
                f"{self.seasons.at(season)}{f' at {where}' if where else ''}",
            )
