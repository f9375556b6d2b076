"""The climate models, scenarios and periods of the future, and how far a species moves in each."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from bayesdm.geo.dimensions import extra_dims, years_of
from bayesdm.geo.geometry import to_cartesian_km
from bayesdm.geo.grid import Grid
from bayesdm.support.labels import listing, require_names

DISPERSAL = "dispersal_km"
_PERIOD_NAMES = ("time", "period", "year")
_YEAR = re.compile(r"(?<!\d)\d{4}(?!\d)")


def period_dim(layers: xr.Dataset) -> Hashable | None:
    return next((name for name in _PERIOD_NAMES if name in layers.dims), None)


def middle_years(periods: xr.DataArray) -> np.ndarray:
    """Of years, dates, or labels such as "2041-2060". NaN for a label that names no year."""
    values = periods.to_numpy().ravel()
    if not any(isinstance(value, str) for value in values):
        return years_of(periods).to_numpy().ravel().astype(float)
    return np.array([np.mean([*map(int, _YEAR.findall(str(v)))] or np.nan) for v in values])


def period_order(layers: xr.Dataset) -> np.ndarray:
    """The positions of the periods, from the earliest. Those that name no year stay as listed."""
    period = period_dim(layers)
    return np.argsort(middle_years(layers[period]), kind="stable") if period else np.zeros(1, int)


@dataclass(frozen=True)
class Futures:
    """The further dimensions of the layers. A run is one series of periods."""

    sizes: dict[Hashable, int]
    coords: dict[Hashable, xr.Variable]
    pooled: list[Hashable]
    period: Hashable | None
    order: np.ndarray

    @classmethod
    def of(cls, layers: xr.Dataset, pool: str | Sequence[str] | None) -> Self:
        sizes = {dim: layers.sizes[dim] for dim in extra_dims(layers)}
        pooled: list[Hashable] = [pool] if isinstance(pool, str) else [*dict.fromkeys(pool or ())]
        require_names(map(str, pooled), sizes, "dimension of the future layers called")
        if taken := sizes.keys() & {"change", "draw", "source", "word", DISPERSAL}:
            raise ValueError(f"The result has its own {listing(taken)}. Rename that dimension.")
        coords = {dim: layers[dim].variable for dim in sizes}
        return cls(sizes, coords, pooled, period_dim(layers), period_order(layers))

    @property
    def kept(self) -> list[Hashable]:
        return [dim for dim in self.sizes if dim not in self.pooled]

    @property
    def series(self) -> list[Hashable]:
        """The dimensions that are kept, but for the period."""
        return [dim for dim in self.kept if dim != self.period]

    @property
    def members(self) -> int:
        return int(np.prod([self.sizes[dim] for dim in self.pooled]))

    def runs(self) -> list[list[dict[Hashable, int]]]:
        """Each future as its position along every dimension, with a run's periods in order."""
        others = [dim for dim in self.sizes if dim != self.period]
        starts = np.ndindex(*(self.sizes[dim] for dim in others))
        periods = [{self.period: int(i)} for i in self.order] if self.period else [{}]
        return [[dict(zip(others, at, strict=True)) | p for p in periods] for at in starts]

    def name(self, future: dict[Hashable, int]) -> str:
        labels = ", ".join(str(self.coords[dim].values[future[dim]]) for dim in self.sizes)
        return f"after ({labels})" if labels else "after"


@dataclass(frozen=True)
class Dispersal:
    """How far a species moves: in all from its present range, or from each period to the next."""

    km: float = np.inf
    # (period, 2): the furthest from the range of the period before, and from the present range.
    steps_km: np.ndarray | None = None

    @property
    def is_local(self) -> bool:
        """Whether a cell's fate depends on that cell alone, if there are no barriers."""
        return self.steps_km is None and self.km in (0, np.inf)


def dispersal_name(km: float | str) -> str:
    if isinstance(km, str):
        return km
    return {0: "no dispersal", np.inf: "unlimited dispersal"}.get(km, f"dispersal of {km:g} km")


def total_distances(km: float | Sequence[float] | None) -> list[Dispersal]:
    distances = np.atleast_1d(np.asarray(np.inf if km is None else km))
    if distances.dtype.kind not in "iuf" or not (distances.size and (distances >= 0).all()):
        raise ValueError(
            "dispersal_km must be a distance, 0 for no dispersal, None or inf for no limit, or a "
            f"list of distances; got {km!r}."
        )
    return [Dispersal(float(distance)) for distance in distances]


def at_a_rate(
    km_per_year: float, km: Any, start: float | None, before: xr.Dataset, after: xr.Dataset
) -> Dispersal:
    """Up to a cell's width is carried from one period to the next, so slow species still move.

    The limit on the whole distance keeps that from being spent twice.
    """
    if km is not None:
        raise ValueError("Give dispersal_km or dispersal_km_per_year, but not both.")
    if not 0 <= km_per_year < np.inf:
        raise ValueError(f"dispersal_km_per_year must be 0 or more; got {km_per_year!r}.")
    years = _years(after)
    start = _years(before).max() if start is None else start
    if np.isnan(start):
        raise ValueError(
            "A rate of dispersal needs the year of the present range. Give it as start_year."
        )
    if not (years >= start).all():
        raise ValueError(
            f"A rate of dispersal needs futures that are dated {start:g} or later. Give them a "
            "coordinate 'period' or 'time' with values such as 2050 or '2041-2060'."
        )
    travelled = km_per_year * (np.sort(years) - start)
    earlier = np.append(0, travelled[:-1])
    steps = travelled - earlier + np.minimum(earlier, longest_side_km(Grid.of(before)))
    return Dispersal(steps_km=np.column_stack([steps, travelled]))


def longest_side_km(grid: Grid) -> float:
    """Of any cell in a sample, since cells in degrees differ with latitude."""
    x, y = np.meshgrid(*(axis[:: len(axis) // 50 + 1] for axis in (grid.x, grid.y)))
    sides = [(grid.width / 2, 0), (0, grid.height / 2)]
    ends = [[to_cartesian_km(x + s * a, y + s * b, grid.crs) for s in (1, -1)] for a, b in sides]
    return float(np.nanmax([np.linalg.norm(one - other, axis=-1) for one, other in ends]))


def _years(layers: xr.Dataset) -> np.ndarray:
    name = period_dim(layers) or next((n for n in _PERIOD_NAMES if n in layers.coords), None)
    return middle_years(layers[name]) if name else np.array([np.nan])
