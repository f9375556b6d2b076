"""The one pass over a region's cells, from which every index comes, draw by draw."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.formula.rows import Rows
from bayesdm.geo.coordinates import coordinate_columns
from bayesdm.posterior.blocks import row_blocks
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.new_data import (
    NewData,
    are_years,
    as_new_data,
    is_time,
    require_yearly_groups,
)
from bayesdm.posterior.observations import observed_kind
from bayesdm.posterior.profiles import Bands, mean_longitude, turns_towards
from bayesdm.posterior.region import AREA_REMEDY, NEGLIGIBLE_SHARE
from bayesdm.posterior.region_parts import AREA, EAST, NORTH, Piece, Region, divided, mostly_repeats
from bayesdm.posterior.tally import Tally
from bayesdm.support.labels import listing
from bayesdm.support.parallel import run_threads, stop_if_abandoned
from bayesdm.support.warning import warn

AXES = ("east", "north")
_COUNTS = ("given", "given_area", "cells", "area", "negative")

type By = str | Sequence[str] | None


@dataclass
class _Sums:
    """Over some cells. An amount is a cell's density times its area."""

    # (2, draw): of the amounts, and of the amounts times the densities.
    powers: np.ndarray
    # For each axis, (1 + band, draw): of the amounts times the coordinate, and in each band.
    along: list[np.ndarray]
    counts: Counter[str] = field(default_factory=Counter)

    def add(self, other: "_Sums") -> None:
        for own, more in zip([self.powers, *self.along], [other.powers, *other.along], strict=True):
            own += more
        self.counts.update(other.counts)


def summed(
    fit: Fit,
    new: NewData,
    area: float | str | None,
    by: By,
    *,
    with_places: bool = False,
    shares: Sequence[float] = (),
) -> xr.Dataset:
    """For each part of the region, its `area` and draws along `sample`.

    The draws are of the `total` and the `area_occupied`; and `with_places`, of the
    `center_of_gravity` and the `range_edges` at these `shares`. `negative` is above zero where any
    density was below. The attribute `time` names the dimension of times, if there is one.
    """
    _require_amounts(fit)
    names = [by] if isinstance(by, str) else list(by or ())
    region = divided(fit, as_new_data(new), area, names, with_places)
    if clash := {"chain", "draw", "sample", "axis", "quantile", "area"} & {*region.template.dims}:
        raise ValueError(f"The result has its own {clash.pop()!r}. Rename that column or layer.")
    times = [dim for dim in region.template.dims if is_time(fit.design, str(dim))]
    steps = (dim for dim in region.template.dims if dim not in names)
    times = times or [dim for dim in steps if are_years(str(dim), region.template[dim].values)]
    if fit.options.include_group and any(region.template.sizes[dim] > 1 for dim in times):
        require_yearly_groups(fit.design, region.cells)
    sums = _Pass(fit, region, np.asarray(shares, float)).run()
    _require_one_region(fit, region, sums, times)
    if skipped := int((sums["given"] - sums["cells"]).max()):
        warn(f"{skipped:,} cells lack some of what the model needs, and are not in the total.")
    if region.crs is not None:
        for name in ("center_of_gravity", "range_edges"):
            sums[name].attrs = {"units": region.crs.axis_info[0].unit_name, "crs": region.crs.srs}
    return sums.assign_attrs({"time": str(times[0])} if times else {})


def _require_amounts(fit: Fit) -> None:
    if fit.is_relative or fit.class_coords:
        raise ValueError(
            "Relative suitabilities and classes do not add up to a total. Fit a survey with "
            "absences or amounts, or measure a range with bayesdm.range_map."
        )
    if not fit.family.has_likelihood:
        raise ValueError(
            "This is one term of a model, on the link scale, so its values do not add up to a "
            "total. Compute the expected response from predict_draws, and sum that."
        )
    observed_kind(fit).require_total(fit)


class _Pass:
    """Pieces are summed on threads, and added up in order, so that cores change no number."""

    def __init__(self, fit: Fit, region: Region, shares: np.ndarray) -> None:
        self.fit, self.region, self.shares = fit, region, shares
        self.predictor, self.bands = fit.linear_predictor, _bands(region)
        self.tally = Tally(fit.design, 0, isinstance(region.cells, xr.Dataset), slice(None))
        self.running = self._zeros()
        parts, draws = len(region.pieces), fit.n_draws
        self.counts = {name: np.zeros(parts) for name in _COUNTS}
        self.total, self.effective_area = np.full((2, parts, draws), np.nan)
        self.centre = np.full((parts, len(self.bands), draws), np.nan)
        self.edges = np.full((parts, len(self.bands), len(shares), draws), np.nan)

    def run(self) -> xr.Dataset:
        options, parts = self.fit.options, enumerate(self.region.pieces)
        tasks = [(part, piece) for part, pieces in parts for piece in pieces]
        run_threads(self._sum, tasks, options.cores, options.progressbar, "Summing", self._receive)
        self.tally.total = int(self.counts["given"].sum())
        self.tally.report_if_complete()
        if self.bands and self.bands[0].is_longitude:
            self._align_longitudes()
        found = {name: (values, ()) for name, values in self.counts.items()} | {
            "total": (self.total, ("sample",)),
            "area_occupied": (self.effective_area, ("sample",)),
            "center_of_gravity": (self.centre, ("axis", "sample")),
            "range_edges": (self.edges, ("axis", "quantile", "sample")),
        }
        template = self.region.template
        variables = {
            name: ((*template.dims, *dims), values.reshape(template.shape + values.shape[1:]))
            for name, (values, dims) in found.items()
        }
        labels = {"axis": list(AXES[: len(self.bands)]), "quantile": self.shares}
        return xr.Dataset(variables, template.coords).assign_coords(labels)

    def _zeros(self) -> _Sums:
        draws = self.fit.n_draws
        return _Sums(np.zeros((2, draws)), [np.zeros((1 + len(b), draws)) for b in self.bands])

    def _sum(self, task: tuple[int, Piece]) -> tuple[int, Piece, _Sums]:
        (rows, unseen), sums = task[1](), self._zeros()
        self.tally.add(rows, unseen)
        area, usable = rows.extra[AREA], self.fit.design.usable(rows)
        if (area < 0).any():
            raise ValueError(
                "An area is negative. Correct it, or set it to NaN to leave the cell out."
            )
        given: Any = {"given": len(rows), "given_area": area.sum()}
        sums.counts.update(given | {"cells": usable.sum(), "area": area[usable].sum()})
        cells = np.flatnonzero(usable)
        for span in row_blocks(len(cells), self.fit.n_draws):
            self._add_block(sums, rows[cells[span]])
            stop_if_abandoned()
        return *task, sums

    def _add_block(self, sums: _Sums, rows: Rows) -> None:
        from scipy.sparse import csr_array

        area, cells = rows.extra[AREA], np.arange(len(rows))
        density = self.predictor(rows, "response").astype(float, copy=False)
        sums.powers[0] += area @ density
        sums.powers[1] += area @ np.square(density)
        sums.counts["negative"] += bool(density.min() < 0)
        for bands, name, along in zip(self.bands, (EAST, NORTH), sums.along, strict=False):
            coordinate, band = bands.locate(rows.extra[name])
            reached, place = np.unique(band, return_inverse=True)
            along[0] += (area * coordinate) @ density
            along[1 + reached] += csr_array((area, (place, cells))) @ density

    def _receive(self, result: tuple[int, Piece, _Sums]) -> None:
        part, piece, sums = result
        self.running.add(sums)
        if piece is self.region.pieces[part][-1]:
            self._finish(part, self.running)
            self.running = self._zeros()

    def _finish(self, part: int, sums: _Sums) -> None:
        for name, values in self.counts.items():
            values[part] = sums.counts[name]
        if not sums.counts["area"]:
            return
        self.total[part] = sums.powers[0]
        with np.errstate(invalid="ignore", divide="ignore"):  # a draw with none has no centre
            self.effective_area[part] = sums.powers[0] ** 2 / sums.powers[1]
            for axis, (bands, along) in enumerate(zip(self.bands, sums.along, strict=True)):
                self.centre[part, axis] = bands.centre(along[1:], along[0])
                if len(self.shares) and not sums.counts["negative"]:
                    self.edges[part, axis] = bands.quantiles(along[1:], self.shares)

    def _align_longitudes(self) -> None:
        """Count all parts the same way round, so that a move across 180° is no jump of 360°."""
        means = self.centre[:, 0].mean(axis=-1)
        middle, counts_to_360 = mean_longitude(means), self.region.coordinates[0].max() > 180
        turns = turns_towards(means, middle % 360 if counts_to_360 else middle)
        self.centre[:, 0] += turns[:, None]
        self.edges[:, 0] += turns[:, None, None]


def _bands(region: Region) -> list[Bands]:
    if not region.coordinates:
        return []
    x, y = region.coordinates
    is_near_antimeridian = (abs(abs(x) - 160) <= 20).all() and (abs(y) <= 90).all()
    if region.crs is None and is_near_antimeridian and x.min() < 0 < x.max():
        raise ValueError(
            "The cells seem to be in degrees on both sides of 180°, but have no CRS. Call their "
            "coordinates lon and lat, or give them their CRS, as in attrs['crs']."
        )
    return [Bands.of(x, region.crs is not None and region.crs.is_geographic), Bands.of(y, False)]


def _require_one_region(fit: Fit, region: Region, sums: xr.Dataset, times: list[Any]) -> None:
    """Refuse totals of one place whose cells or gaps differ, which would pass for a change."""
    given, is_table = sums["given_area"], isinstance(region.cells, pd.DataFrame)
    least, most = given.min(times), given.max(times)
    if (uneven := most - least > NEGLIGIBLE_SHARE * most).any() and _repeats_a_grid(region.cells):
        low, high = (a.to_numpy()[uneven.to_numpy()][0] for a in (least, most))
        raise ValueError(
            f"The table's cells have an area of {low:,.6g} at one time and {high:,.6g} at "
            "another, which would read as a change. Give every time the same cells, or if the "
            "region did change, take each time's total on its own."
        )
    along = [dim for dim in given.dims if dim not in region.strata]
    if is_table:  # Its parts are taken to be the same cells only if they have the same area.
        along = [dim for dim in along if np.allclose(given.min([dim]), given.max([dim]))]
    shares = sums["area"].where(sums["area"] > 0) / given
    least, most = shares.fillna(1).min(along), shares.fillna(0).max(along)
    if not (uneven := most - least > NEGLIGIBLE_SHARE).any():
        return
    low, high = (a.to_numpy()[uneven.to_numpy()][0] for a in (least, most))
    names = [name for name in fit.design.needed_columns if name in region.cells]
    gappy = [name for name in names if region.cells[name].isnull().any()] or names
    remedy = "drop their cells from all" if is_table else AREA_REMEDY
    raise ValueError(
        f"Gaps or unknown categories in {listing(gappy)} leave {low:.1%} of the area in one total "
        f"and {high:.1%} in another, which would read as a change. Fill the gaps, or {remedy}."
    )


def _repeats_a_grid(new: NewData) -> bool:
    """Whether it is a table in which most places have several rows, as for several years."""
    if not isinstance(new, pd.DataFrame) or not (names := coordinate_columns(new)):
        return False
    return mostly_repeats(new, names)
