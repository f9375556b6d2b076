"""What the three kinds of curve share: the predictors asked for, the rows, grids and labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.formula.design import Design
from bayesdm.interpret.averaging import Averager, check_table
from bayesdm.interpret.grids import Axis, GridChoice, dimension_name, make_axis, rug_rows
from bayesdm.interpret.labelling import with_draws
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import all_fits, map_levels
from bayesdm.posterior.options import Options
from bayesdm.posterior.prediction import class_coords_of, quantity_name
from bayesdm.posterior.summary import check_probability, summarise
from bayesdm.support.labels import listing, require_names

CURVE_POINTS = 41
SURFACE_POINTS = 21

type Predictors = str | tuple[str, str] | Sequence[str | tuple[str, str]] | None
type Compute = Callable[[Curves, tuple[str, ...]], xr.Dataset]


@dataclass(frozen=True)
class CurveRequest:
    predictor: Predictors
    grid: GridChoice
    scale: str
    ci_prob: float
    options: Options
    takes_pairs: bool = False

    def run(self, compute: Compute, idata: xr.DataTree, table: pd.DataFrame | None) -> Any:
        """One Dataset for a name or a pair, and a DataTree of them for a list."""
        check_probability(self.ci_prob)
        if table is not None:
            check_table(table)
        designs = [fit.design for fit in all_fits(idata, self.options)]
        return map_levels(partial(self._of_one_fit, compute, designs), idata, table)

    def _of_one_fit(
        self, compute: Compute, designs: list[Design], idata: xr.DataTree, table: Any
    ) -> xr.Dataset | xr.DataTree:
        fit = Fit(idata, self.options)
        requests = self._names(fit)
        labels = fit.table.index if table is None else table.index.to_flat_index()
        averager = Averager.of(fit, table, self.scale)
        curves = Curves(self, fit, averager, labels, designs)
        results = {":".join(map(dimension_name, each)): compute(curves, each) for each in requests}
        return results.popitem()[1] if self._is_single else xr.DataTree.from_dict(results)

    @property
    def _is_single(self) -> bool:
        return isinstance(self.predictor, (str, tuple) if self.takes_pairs else str)

    def _names(self, fit: Fit) -> list[tuple[str, ...]]:
        entries: Any = fit.predictor_names if self.predictor is None else self.predictor
        requests = [
            tuple(entry) if isinstance(entry, tuple | list) else (entry,)
            for entry in ([entries] if self._is_single else entries)
        ]
        if not requests:
            raise ValueError("There is no predictor to show. Name at least one that the model has.")
        for names in requests:
            is_pair = len(set(map(fit.position, names))) == len(names) == 2
            if len(names) != 1 and not (self.takes_pairs and is_pair):
                raise ValueError(
                    f"Cannot move {listing(names)} together. Only partial_dependence takes a "
                    "tuple, of two different predictors. For one curve each, pass a list of names."
                )
        if isinstance(self.grid, Mapping):
            require_names(self.grid, fit.design.names, "predictor")
        return requests


@dataclass(frozen=True)
class Curves:
    """A request, as it applies to one fit."""

    request: CurveRequest
    fit: Fit
    averager: Averager
    row_labels: pd.Index
    # Of all the levels of a fit by level, whose curves share a grid.
    designs: list[Design]

    def axes(self, names: tuple[str, ...]) -> list[Axis]:
        return [
            self._axis(name, CURVE_POINTS if len(names) == 1 else SURFACE_POINTS) for name in names
        ]

    def _axis(self, name: str, points: int) -> Axis:
        position, grid = self.fit.position(name), self.request.grid
        alike = [p for design in self.designs for p in design.predictors if p.name == name]
        span = min(p.low for p in alike), max(p.high for p in alike)
        choice = grid.get(name) if isinstance(grid, Mapping) else grid
        predictor, training = self.fit.design.predictors[position], self.fit.rows.x[position]
        return make_axis(position, predictor, training, choice, points, span)

    def labelled(
        self,
        statistics: Mapping[str, np.ndarray],
        axes: Sequence[Axis],
        analysis: str,
        leading: Mapping[str, Any] | None = None,
        is_change: bool = False,
    ) -> xr.Dataset:
        x = self.averager.rows.x
        marked = rug_rows(x[axes[0].position])
        grids = {axis.dim: axis.coordinate(x[axis.position], marked) for axis in axes}
        coords = {**(leading or {}), **grids, **class_coords_of(self.fit, self.request.scale)}
        quantity = quantity_name(self.fit, self.request.scale)
        attrs = {
            "analysis": analysis,
            "long_name": f"change in {quantity}" if is_change else quantity,
            "scale": self.request.scale,
            "ci_prob": self.request.ci_prob,
        }
        result = xr.Dataset({k: (list(coords), v) for k, v in statistics.items()}, coords, attrs)
        if len(self.designs) == 1:
            return result
        beyond = (xr.Variable(axis.dim, axis.is_beyond_range) for axis in axes)
        return result.assign(beyond_range=sum(beyond) > 0)

    def summary(
        self,
        draws: np.ndarray,
        axes: Sequence[Axis],
        analysis: str,
        keep_draws: bool,
        is_change: bool = False,
    ) -> xr.Dataset:
        statistics = summarise(draws, self.request.ci_prob)
        result = self.labelled(statistics, axes, analysis, is_change=is_change)
        return with_draws(result, draws, self.fit.sample_coords) if keep_draws else result
