"""The steps of a `Community`, which is fitted once, before the study of each of its species."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial, wraps
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

import bayesdm as bd
from bayesdm.geo.dimensions import extra_dims
from bayesdm.models.subtables import LongTable
from bayesdm.posterior.diagnostics import examine_community
from bayesdm.posterior.levels import failed_levels
from bayesdm.posterior.species.views import NOISE
from bayesdm.records.meaning import with_bookkeeping
from bayesdm.study import fingerprints
from bayesdm.study.calls import Calls
from bayesdm.study.folder import Record
from bayesdm.study.mapping import draw_maps, mapped
from bayesdm.study.names import file_names
from bayesdm.study.options import RunOptions
from bayesdm.study.outputs import StepOutput
from bayesdm.study.periods import last_period
from bayesdm.study.plan import Digests, StudyPlan
from bayesdm.study.sources import legends
from bayesdm.study.steps import Steps
from bayesdm.study.training import training_table
from bayesdm.support.warning import held_warnings
from bayesdm.validate.communities import SiteFolds

_SPECIES, _ROW = "species", "row of the table"
_STRONGEST = 10


@dataclass(frozen=True)
class SavedCommunity:
    """It is read when a step first needs it."""

    model: bd.Community
    file: Path
    digests: dict[str, str]

    @cached_property
    def whole(self) -> xr.DataTree:
        return bd.load(self.file)

    @cached_property
    def _fits(self) -> dict[Any, xr.DataTree]:
        return bd.level_fits(self.whole)

    def fit_of(self, species: str) -> xr.DataTree:
        if species not in self._fits:
            cause = failed_levels(self.whole).get(species, "")
            raise ValueError(f"The species is left out of the community. {cause}")
        return self._fits[species]


@dataclass
class Communities:
    """By the name of each `Community` of a study, its fit, or None if that failed."""

    saved: dict[str, SavedCommunity | None] = field(default_factory=dict)
    # The rows of all the species.
    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    _folds: SiteFolds | None = None

    def cross_validation(self, species: str) -> Callable[..., pd.DataFrame]:
        """`cross_validate` for one species, on the folds of sites that all the species share."""
        models = {name: one.model for name, one in self.saved.items() if one}

        @wraps(bd.cross_validate)
        def validate(rivals: Mapping[str, Any], table: pd.DataFrame, **given: Any) -> pd.DataFrame:
            if self._folds is None:
                tables = LongTable.of(self.table, _SPECIES, next(iter(models.values())).response)
                self._folds = SiteFolds.of(models, self.table, tables, given | {"by": _SPECIES})
            own = self._folds.arguments(rivals, species, self.table[_SPECIES] == species)
            result = bd.cross_validate(table=table, **given | own)
            result.attrs |= self._folds.attrs
            return result

        return validate if models else bd.cross_validate


def fit_communities(
    plan: StudyPlan,
    rows: Mapping[str, pd.DataFrame],
    steps: Steps,
    options: RunOptions,
    digests: Digests,
) -> Communities:
    models = {name: model for name, model in plan.models.items() if isinstance(model, bd.Community)}
    found = Communities(dict.fromkeys(models))
    if not models:
        return found
    with steps.attempt("community"), held_warnings():  # Each species gives its own.
        found.table = _long_table(plan, rows)
    for name, model in models.items() if len(found.table) else ():
        stem = f"community-{file_names(plan.models)[name]}"
        sampling, reading = plan.study.models[name].sampling.given(), layer_reading(plan)
        needs = [fingerprints.of_table(found.table), model.to_dict(), sampling, reading]
        work = partial(_fit, model, found.table, sampling | options.some("random_seed"), reading)
        if record := steps.run((name, "community"), stem, needs, work):
            [file] = record.files
            settled = model.alike_for(found.table[model.response].dropna())
            saved = found.saved[name] = SavedCommunity(
                settled, steps.folder.root / file, record.files
            )
            if name == plan.main_model:
                _interpret(plan, saved, record, steps, options, digests)
    return found


def layer_reading(plan: StudyPlan) -> dict[str, Any]:
    """What a fit keeps, so that `bayesdm predict` reads new layers as the study read its own."""
    if plan.layers is None or not plan.study.layers:
        return {}
    return {"legends": legends(plan.layers), "nodata": plan.study.layers.nodata}


def _long_table(plan: StudyPlan, rows: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    section: Any = plan.study.table or plan.study.occurrences
    tables = [training_table(plan, name, own, Calls()) for name, own in rows.items()]
    named = (
        table.assign(**{_SPECIES: name} | ({_ROW: table.index} if section.species_columns else {}))
        for name, table in zip(rows, tables, strict=True)
    )
    long = pd.concat(named, ignore_index=True)
    long.attrs = dict(tables[0].attrs)
    return with_bookkeeping(long, [_ROW])


def _fit(
    model: bd.Community,
    table: pd.DataFrame,
    sampling: dict[str, Any],
    reading: dict[str, Any],
    out: StepOutput,
) -> None:
    idata = model.fit(table, by=_SPECIES, **sampling)
    idata.attrs |= {name: json.dumps(value) for name, value in reading.items()}
    out.fit(idata)
    out.note(**examine_community(idata), factors=float(idata["posterior"]["factors"].mean()))
    out.note(most_factors=idata["factors"].sizes["factor"], has_associations=NOISE in idata)


def _interpret(
    plan: StudyPlan,
    saved: SavedCommunity,
    record: Record,
    steps: Steps,
    options: RunOptions,
    digests: Digests,
) -> None:
    def run(step: str, work: Callable[..., None], *arguments: Any, needs: Any = None) -> None:
        steps.run(
            (plan.main_model, step),
            f"{record.stem}.{step.replace(' ', '-')}",
            [record.files, options.ci_prob, needs],
            lambda out: work(out, saved.whole, options, *arguments),
        )

    if record.facts["has_associations"]:
        run("associations", _associations)
    run("ordination", _ordination)
    if plan.mapped is not None:
        run("ordination map", _ordination_map, plan.mapped, needs=digests.layers)
    if saved.model.traits:
        run("traits", _traits)


def _associations(out: StepOutput, idata: xr.DataTree, options: RunOptions) -> None:
    result = bd.associations(idata, options.ci_prob)
    pairs = result.to_dataframe().reset_index()
    pairs = pairs[pairs[_SPECIES] < pairs["partner"]]
    out.table(pairs)
    clear = pairs[pairs["sign"] != 0].sort_values("mean", key=abs, ascending=False)
    out.note(pairs=len(pairs), strongest=clear[:_STRONGEST].to_dict("records"))
    out.note(positive=int((clear["sign"] > 0).sum()), negative=int((clear["sign"] < 0).sum()))
    out.figure(partial(bd.plot.associations, result))


def _ordination(out: StepOutput, idata: xr.DataTree, options: RunOptions) -> None:
    result = bd.ordination(idata, ci_prob=options.ci_prob)
    out.table(result.drop_dims("obs").to_dataframe().reset_index(), "-species")
    out.table(result.drop_dims(_SPECIES).to_dataframe().reset_index(), "-sites")
    out.note(share=float(result["share"].sum()))
    out.figure(partial(bd.plot.ordination, result))


def _ordination_map(
    out: StepOutput, idata: xr.DataTree, options: RunOptions, layers: xr.Dataset
) -> None:
    analysis = partial(bd.ordination, idata, **options.some("ci_prob", "random_seed"))
    _, shown = mapped(out, analysis, last_period(layers).drop_vars(extra_dims(layers)))
    draw_maps(out, options, bd.plot.map, shown["mean"].assign_attrs(long_name="score", is_signed=1))


def _traits(out: StepOutput, idata: xr.DataTree, options: RunOptions) -> None:
    result = bd.trait_effects(idata, options.ci_prob)
    out.table(result.to_dataframe().reset_index())
    out.figure(partial(bd.plot.trait_effects, result))
