"""Refits of a community without each fold of its sites, which then serve all its species."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.formula.design import Design
from bayesdm.formula.preparation import Training
from bayesdm.models.community.specification import Community
from bayesdm.models.sampling import Sampling
from bayesdm.models.specification import Specification
from bayesdm.models.subtables import Subtables, subtables
from bayesdm.posterior.contents import RESPONSE
from bayesdm.posterior.fit import Fit, level_fits
from bayesdm.posterior.options import Options
from bayesdm.posterior.species.views import RESPONSES, SITES, VISITS
from bayesdm.posterior.training_table import group_table, labelled, stored_table
from bayesdm.records.meaning import AREA_COLUMN
from bayesdm.support.labels import Label, label_key
from bayesdm.support.parallel import run_tasks
from bayesdm.support.warning import held_warnings
from bayesdm.validate.folding import are_given, given_folds, planned_folds

_SPECIES = "species of the community"

# By fold, and then by species.
type FoldFits = Mapping[int, Mapping[Label, xr.DataTree]]


def fit_without_folds(
    model: Community,
    table: pd.DataFrame,
    levels: Mapping[str, Any],
    of_row: np.ndarray,
    sampling: Mapping[str, Any],
    options: Options,
) -> FoldFits:
    """`levels` are the `by` and `species` of `fit`, and `of_row` is each row's fold."""
    folds = np.unique(of_row).tolist()
    seeds = np.random.default_rng(options.random_seed).integers(2**63, size=len(folds)).tolist()
    run = Sampling(**sampling, cores=1, progressbar=False, bulk=True)
    work = partial(_fit_without, model, table, levels, of_row, run)
    tasks = list(zip(folds, seeds, strict=True))
    fits = run_tasks(work, tasks, options.cores, options.progressbar, "Refitting the community")
    return dict(zip(folds, map(level_fits, fits), strict=True))


def _fit_without(
    model: Community,
    table: pd.DataFrame,
    levels: Mapping[str, Any],
    of_row: np.ndarray,
    sampling: Sampling,
    task: tuple[int, int],
) -> xr.DataTree:
    fold, seed = task
    with held_warnings():  # A species that a fold loses is reported when it is scored.
        tables = subtables(
            table[of_row != fold], model.response, levels.get("by"), levels.get("species")
        )
        return model.fit_each(tables, sampling.replace(random_seed=seed))


@dataclass(frozen=True, repr=False)
class FittedSpecies(Specification):
    """Stands for a community where one species is validated, and looks up each fold's fit."""

    each: Community
    # By fold, unless the species did not vary in the other folds.
    fits: Mapping[int, xr.DataTree]
    # For each row of the species' table, whose labels are its positions.
    of_row: np.ndarray

    @classmethod
    def of(cls, each: Community, fits: FoldFits, name: Label, of_row: np.ndarray) -> Self:
        return cls(each, {fold: own[name] for fold, own in fits.items() if name in own}, of_row)

    def prepare(self, table: pd.DataFrame) -> Training:
        return self.each.prepare(table)

    def fit_with(self, table: pd.DataFrame, sampling: Sampling) -> xr.DataTree:
        raise TypeError("Its folds are fitted already.")

    def without(self, row: int) -> xr.DataTree:
        """The fit to all the folds but this row's."""
        if (fold := self.of_row[row]) not in self.fits:
            raise ValueError("The species does not vary in the training folds.")
        return self.fits[fold]


@dataclass(frozen=True)
class SiteFolds:
    """Folds that hold out whole sites, and each community's fits without them."""

    of_row: np.ndarray
    attrs: dict[str, str]
    communities: Mapping[str, Community]
    fits: Mapping[str, FoldFits]

    @classmethod
    def of(
        cls,
        communities: Mapping[str, Community],
        table: pd.DataFrame,
        tables: Subtables,
        given: Mapping[str, Any],
    ) -> Self:
        """`given` are keywords of `cross_validate`."""
        method, folds = given.get("method", "auto"), given.get("folds", 5)
        where, options = (given.get("column"), given.get("block_km")), Options.among(given)
        _, training, _, site_of_row = next(iter(communities.values())).read(tables)
        if are_given(folds, method, *where):
            plan = given_folds(folds, table, training.design, pd.RangeIndex(len(table)))
            of_row = plan.of_row
        else:
            rng = np.random.default_rng(options.random_seed)
            plan = planned_folds(training.table, training.design, method, folds, *where, rng)
            of_row = plan.of_row[site_of_row]
        sampling = {name: given.get(name) for name in ("draws", "tune", "chains", "thin")}
        fits = {
            name: fit_without_folds(model, table, given, of_row, sampling, options)
            for name, model in communities.items()
        }
        return cls(of_row, {"folds": plan.description}, communities, fits)

    def arguments(
        self, models: Mapping[str, Specification], species: Label, is_own: Any
    ) -> dict[str, Any]:
        """Those of `cross_validate` for one species, whose rows `is_own` marks."""
        folds = self.of_row[is_own]
        fitted = {
            name: FittedSpecies.of(self.communities[name], self.fits[name], species, folds)
            for name in models.keys() & self.fits.keys()
        }
        own = {"models": {**models, **fitted}, "folds": folds, "method": "auto"}
        # If only scoring is left, one thread lets the species share their factors' preparation.
        quiet = {"cores": 1, "progressbar": False} if len(fitted) == len(models) else {}
        return own | dict.fromkeys(["column", "block_km"]) | quiet


class StoredCommunity(NamedTuple):
    """The rows of all the species, from the fit of one."""

    # The sites, or for `Occupancy` the visits.
    rows: pd.DataFrame
    # (species, row), encoded, and for records each row's area.
    responses: np.ndarray
    areas: np.ndarray | None
    design: Design
    names: list[str]

    @classmethod
    def of(cls, fit: Fit) -> Self:
        design, groups, stored = fit.whole_design, fit.idata.children, fit.idata[RESPONSES]
        if VISITS in groups:
            rows, responses = group_table(groups[VISITS]), stored["detected"]
        else:
            x = groups[SITES]["predictors"].to_numpy().astype(float)
            rows, responses = stored_table(design, groups[SITES], x), stored[RESPONSE]
        areas = stored["area"].to_numpy() if "area" in stored else None
        names = list(map(label_key, responses[str(responses.dims[0])].to_numpy()))
        values = responses.to_numpy().astype(float)
        return cls(rows.reset_index(drop=True), values, areas, design, names)

    def for_fitting(self) -> tuple[pd.DataFrame, dict[str, Any], np.ndarray]:
        """A table, its keywords of `fit`, and which of `rows` each of its own is."""
        design, names = self.design, self.names
        species, rows = np.nonzero(~np.isnan(self.responses))
        found = pd.Series(labelled(design, self.responses[species, rows]))
        if self.areas is not None:
            own = {design.response: found.array, AREA_COLUMN: self.areas[species, rows]}
            long = self.rows.iloc[rows].assign(**own, **{_SPECIES: np.array(names)[species]})
            return long.reset_index(drop=True), {"by": _SPECIES}, rows
        columns = {
            name: found[species == j].set_axis(rows[species == j]) for j, name in enumerate(names)
        }
        wide = self.rows.drop(columns=design.response).join(pd.DataFrame(columns))
        wide.attrs = self.rows.attrs
        return wide, {"species": names}, np.arange(len(wide))
