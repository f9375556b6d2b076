"""A model's map, its range, its parts and its fields, from one pass over the cells.

They all summarise the same draws, and computing those takes far longer than summarising them.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.field.term import Field
from bayesdm.formula.terms.term import Effect
from bayesdm.geo.chunks import dask_chunks
from bayesdm.geo.dimensions import extra_dims
from bayesdm.posterior.blocks import Output, map_rows
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.linear_predictor import LinearPredictor
from bayesdm.posterior.mapped import MappedEffect
from bayesdm.posterior.options import Options
from bayesdm.posterior.prediction import prediction_attrs
from bayesdm.posterior.region import cell_areas
from bayesdm.posterior.summary import STATISTICS, summarise
from bayesdm.study.options import RunOptions
from bayesdm.study.periods import last_period
from bayesdm.validate.ranges import RANGE_OUTPUTS, RangeCut

type Analysis = Callable[[xr.Dataset], xr.Dataset]

MAP, RANGE, WITHOUT_FIELD = "map", "range", "without field"
_AREA = "area of the cell"


def part_map(name: str) -> str:
    return f"part {name}"


def field_map(part: str = "") -> str:
    return f"field {part}"


@dataclass(frozen=True)
class OnePass:
    """The pass is made when a step first asks, so a study that is up to date makes none."""

    load: Callable[[], xr.DataTree]
    layers: xr.Dataset
    options: RunOptions
    has_range: bool = False
    has_parts: bool = False

    def serving(self, name: str, analysis: Analysis) -> Analysis:
        """In place of the library's `analysis` of the layers, its result from the pass."""
        # Maps that are too large to hold are each written as they are computed.
        if dask_chunks(self.layers) or name not in (*self._wanted, RANGE):
            return analysis
        return lambda layers: self._maps.get(name) or analysis(layers)

    @property
    def range_areas(self) -> np.ndarray:
        """In km², at the layers' last time: the range on the map, and then that of each draw."""
        return self._made[1] / 1e6

    @property
    def mean_in_range(self) -> float:
        """Of the map at the layers' last time. It is NaN for a range of no cells."""
        inside = self._maps[MAP]["mean"].where(self._maps[RANGE]["in_range"] == 1)
        return float(last_period(inside).to_series().mean())

    @cached_property
    def fit(self) -> Fit:
        return Fit(self.load(), Options(**self.options.some("random_seed")))

    @cached_property
    def _wanted(self) -> dict[str, "_Wanted"]:
        wanted = _maps_of(self.fit, with_fields=not extra_dims(self.layers))
        return wanted if self.has_parts else {MAP: wanted[MAP]}

    @property
    def _maps(self) -> dict[str, xr.Dataset]:
        return self._made[0]

    @cached_property
    def _made(self) -> tuple[dict[str, xr.Dataset], np.ndarray]:
        fit, layers, wanted, cut = self.fit, self.layers, self._wanted, None
        if self.has_range:
            with suppress(ValueError):  # The step of the range reports it, and the map is kept.
                cut = RangeCut.of(fit, self.options.threshold)
        has_areas = cut is not None and "spatial_ref" in layers.coords
        if has_areas:
            layers = layers.assign({_AREA: _square_metres(fit, layers)})
        block = _Block(wanted, fit.linear_predictor, self.options.ci_prob, cut)
        outputs = {name: dict.fromkeys(STATISTICS, Output(fit.class_coords)) for name in wanted}
        outputs |= {RANGE: RANGE_OUTPUTS} if cut else {}
        found = map_rows(
            block,
            fit.design,
            layers,
            {f"{name}/{key}": one for name, own in outputs.items() for key, one in own.items()},
            fit.options,
            values_per_row=fit.n_draws,
            extra=[_AREA] if has_areas else [],
            warn_beyond_range=True,
        )
        maps = {}
        for name, own in outputs.items():
            keys = {f"{name}/{key}": key for key in own}
            maps[name] = found[list(keys)].rename(keys)
        for name, one in wanted.items():
            maps[name].attrs = one.attrs(found.attrs) | {"ci_prob": self.options.ci_prob}
        return maps | ({RANGE: cut.labelled(maps[RANGE])} if cut else {}), block.areas.total


def _square_metres(fit: Fit, layers: xr.Dataset) -> xr.Variable:
    """Zero before the last time. Whole numbers add up to the same in any order of the blocks."""
    area = (1e6 * cell_areas(fit.design, layers)).round()
    for dim in extra_dims(layers):
        area = area * xr.Variable([dim], np.arange(layers.sizes[dim]) == layers.sizes[dim] - 1)
    return area


@dataclass(frozen=True)
class _Wanted:
    """One map: its draws at some rows, and its attributes, given the counts of the pass."""

    draws: Callable[[LinearPredictor, Rows], np.ndarray]
    attrs: Callable[[dict[Any, Any]], dict[str, Any]]


def _maps_of(fit: Fit, with_fields: bool) -> dict[str, _Wanted]:
    """Any other map, such as that of an ensemble's member, is left to the library."""

    def described(one: Fit) -> Callable[[dict[Any, Any]], dict[str, Any]]:
        return lambda counts: counts | prediction_attrs(one, "response", counts)

    signed = {"long_name": "spatial field", "scale": "link", "is_signed": 1}
    whole = fit.linear_predictor
    wanted = {MAP: _Wanted(partial(_response, ""), described(fit))}
    for name in ("", *_parts(whole)):
        own = _parts(whole)[name].predictor if name else whole
        if name:
            wanted[part_map(name)] = _Wanted(
                partial(_response, name), described(fit.component(name))
            )
        if with_fields and _level_fields(own):
            wanted[field_map(name)] = _Wanted(partial(_field, name), lambda _: signed)
        if own.design.terms_of(Field):
            without = described(fit.with_options(include_field=False))
            wanted[WITHOUT_FIELD] = _Wanted(_without_field, without)
    return wanted


def _parts(whole: LinearPredictor) -> Any:
    """Those of a model that maps several, as a hurdle does."""
    return next((one.parts for one in whole.effects.values() if isinstance(one, MappedEffect)), {})


def _part(name: str, whole: LinearPredictor, rows: Rows) -> tuple[LinearPredictor, Rows]:
    held = _parts(whole).get(name)
    return (held.predictor, held.own_rows(rows)) if held else (whole, rows)


def _level_fields(predictor: LinearPredictor) -> list[str]:
    return [term.label for term in predictor.design.terms_of(Field) if term.slope is None]


def _response(part: str, whole: LinearPredictor, rows: Rows) -> np.ndarray:
    predictor, rows = _part(part, whole, rows)
    return predictor(rows, "response")


def _field(part: str, whole: LinearPredictor, rows: Rows) -> np.ndarray:
    predictor, rows = _part(part, whole, rows)
    return predictor.only(_level_fields(predictor))(rows)


def _without_field(whole: LinearPredictor, rows: Rows) -> np.ndarray:
    def without(one: LinearPredictor) -> LinearPredictor:
        return one.split(one.design.terms_of(Field))[1]

    return _with_each_part(whole, without)(rows, "response")


def _with_each_part(
    whole: LinearPredictor, change: Callable[[LinearPredictor], LinearPredictor]
) -> LinearPredictor:
    """With `change` made to each of its parts, or to itself if it has none."""
    if not (parts := _parts(whole)):
        return change(whole)
    parts = {name: replace(one, predictor=change(one.predictor)) for name, one in parts.items()}
    effects = {
        label: replace(effect, parts=parts) if isinstance(effect, MappedEffect) else effect
        for label, effect in whole.effects.items()
    }
    return replace(whole, effects=effects)


@dataclass
class _Remembered(Effect):
    """A term at one block of rows, which is evaluated once however many maps need it."""

    effect: Effect
    values: np.ndarray | None = None

    def __call__(self, rows: Rows) -> np.ndarray:
        if self.values is None:
            self.values = self.effect(rows)
        return self.values.copy()  # Sums are made in place.

    def averaged_variance(self, rows: Rows) -> np.ndarray | None:
        return self.effect.averaged_variance(rows)

    def parameters(self, rows: Rows) -> np.ndarray | None:
        return self.effect.parameters(rows)


def _remembering(one: LinearPredictor) -> LinearPredictor:
    return replace(one, effects={label: _Remembered(own) for label, own in one.effects.items()})


class _Sum:
    def __init__(self) -> None:
        self.total, self._lock = np.zeros(1), threading.Lock()

    def add(self, values: np.ndarray) -> None:
        with self._lock:
            self.total = self.total + values


@dataclass(frozen=True)
class _Block:
    wanted: dict[str, _Wanted]
    predictor: LinearPredictor
    ci_prob: float
    cut: RangeCut | None
    areas: _Sum = field(default_factory=_Sum)

    def __call__(self, rows: Rows) -> dict[str, np.ndarray]:
        predictor, found = _with_each_part(self.predictor, _remembering), {}
        for name, one in self.wanted.items():
            draws = one.draws(predictor, rows)
            found[name] = summarise(draws, self.ci_prob)
            if name == MAP and self.cut:
                found[RANGE] = self.cut(draws)
                if _AREA in rows.extra and self.cut.of_draws is not None:
                    inside = np.column_stack([found[RANGE]["in_range"], draws >= self.cut.of_draws])
                    self.areas.add(np.nan_to_num(rows.extra[_AREA]) @ inside)
        return {f"{name}/{key}": one for name, own in found.items() for key, one in own.items()}
