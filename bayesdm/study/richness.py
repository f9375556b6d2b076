"""The steps that join the species of a study: their richness, and its change in a projection."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

import bayesdm as bd
from bayesdm.forecasting.pairing import on_cells_of
from bayesdm.models.levels import constant_species
from bayesdm.posterior.region import maps_among
from bayesdm.study.communities import SavedCommunity
from bayesdm.study.mapping import draw_maps, mapped
from bayesdm.study.names import file_names
from bayesdm.study.options import RunOptions
from bayesdm.study.outputs import StepOutput
from bayesdm.study.periods import (
    each_period,
    file_suffixes,
    final_labels,
    last_label,
    last_period,
    period_labels,
)
from bayesdm.study.places import where_highest
from bayesdm.study.plan import Digests, StudyPlan
from bayesdm.study.steps import Outcome, Steps


@dataclass(frozen=True)
class _SavedFits(Mapping[str, xr.DataTree | bool]):
    """Each is read when it is asked for, so that they are never all in memory."""

    # In place of a file: whether a species that never varied was found everywhere.
    files: dict[str, Path | bool]

    def __getitem__(self, species: str) -> xr.DataTree | bool:
        file = self.files[species]
        return file if isinstance(file, bool) else bd.load(file)

    def __iter__(self) -> Iterator[str]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)


def map_richness(
    plan: StudyPlan,
    outcomes: list[Outcome],
    steps: Steps,
    options: RunOptions,
    digests: Digests,
    community: SavedCommunity | None,
) -> None:
    """From the main model, if it is a community or tells several species' presence from absence."""
    records = {one.species: one.get(plan.main_model, "fit") for one in outcomes}
    fitted = {name: one.files for name, one in records.items() if one and one.facts["is_binary"]}
    if community:
        fitted = {name: community.digests for name, one in records.items() if one}
    if not fitted or plan.mapped is None or not plan.study.interpretation.richness:
        return
    found = {one.species: (one.data.get("constant"), one.data.get("rows", 0)) for one in outcomes}
    constants = {name: it for name, it in constant_species(found).items() if name not in fitted}
    if len(fitted) + len(constants) < 2:
        return
    files = {name: steps.folder.root / next(iter(own)) for name, own in fitted.items()}
    needs = [fitted, constants, options.ci_prob, options.threshold, digests.layers]
    # Probabilities are summed as they are, but suitabilities must first be cut into ranges.
    is_relative = any(one.facts["is_relative"] for one in records.values() if one)
    settings = options.some("ci_prob", "random_seed")
    if is_relative:
        settings["threshold"] = options.threshold
    fits = community.whole if community else _SavedFits({**files, **constants})
    work = partial(
        _richness,
        analysis=partial(bd.richness, fits, **settings),
        layers=plan.mapped,
        predictors=plan.predictors[plan.main_model],
        options=options,
    )
    steps.run(("richness",), "richness", needs, work)
    for name, file in file_names(plan.projections).items():
        if plan.shares_cells(name):
            earlier = _earlier_steps(plan, name, outcomes)
            compared: dict[str, Any] = {"before": plan.mapped, "after": plan.projections[name]}
            change = partial(bd.richness_change, fits, **settings)
            work = partial(_change, analysis=change, earlier=earlier, options=options, **compared)
            both = [needs, digests.projections[name], earlier]
            steps.run(("richness change", name), f"richness-change-{file}", both, work)


def _earlier_steps(plan: StudyPlan, projection: str, outcomes: list[Outcome]) -> list[str]:
    """The labels of those before the last, unless a species' map is blank then."""
    maps = (one.get(plan.main_model, "projection", projection, "map") for one in outcomes)
    drawn = [one.facts.get("beyond_by_step", ()) for one in maps if one]
    labels = period_labels(plan.projections[projection])[:-1]
    return [label for label in labels if all(label in steps for steps in drawn)]


def _richness(
    out: StepOutput,
    analysis: Callable[..., xr.Dataset],
    layers: xr.Dataset,
    predictors: list[str],
    options: RunOptions,
) -> None:
    result, shown = mapped(out, out.noted(analysis), layers)
    _describe(out, result, shown, options)
    conditions = xr.Dataset(maps_among(last_period(layers), predictors))
    out.note(richest=where_highest(shown["mean"], conditions))


def _change(
    out: StepOutput,
    analysis: Callable[..., xr.Dataset],
    before: xr.Dataset,
    after: xr.Dataset,
    earlier: list[str],
    options: RunOptions,
) -> None:
    """To the last period of a projection, and to the `earlier` ones that have these labels."""
    change, periods, averages = out.noted(analysis), each_period(after), []
    start, medians = last_period(before), {}

    def since_start(new: xr.Dataset) -> xr.Dataset:
        return change(start.sel(x=new["x"], y=new["y"]), new)

    for label, suffix in file_suffixes(earlier, after).items():
        end = on_cells_of(start, periods[label])
        result, shown = mapped(out, since_start, end, suffix=suffix)
        lost, gained, net = (float(shown[name].mean()) for name in ("lost", "gained", "mean"))
        averages.append({"step": label, "lost": lost, "gained": gained, "net": net})
        medians[label] = _ranked_cells(shown)["median"]
    _describe(out, result, shown, options)
    finals = [medians[label] | {"at": label} for label in final_labels(after) if label in medians]
    out.note(at=last_label(after), finals=sorted(finals, key=lambda row: row["mean"]))
    if earlier:
        out.note(by_step=out.table(pd.DataFrame(averages), "-steps"), median_by_step=medians)


def _describe(out: StepOutput, result: xr.Dataset, shown: xr.Dataset, options: RunOptions) -> None:
    draw_maps(out, options, bd.plot.map, shown)
    out.note(rule=result.attrs["rule"], **_ranked_cells(shown))


def _ranked_cells(shown: xr.Dataset) -> dict[str, Any]:
    """The mean and the interval of the lowest, the median and the highest cell."""
    names = ["mean", "lower", "upper"]
    cells = shown[names].to_dataframe()[names].dropna(subset="mean").sort_values("mean")
    if cells.empty:
        raise ValueError("No cell has a prediction for every species. Check the layers' gaps.")
    ranks = {"lowest": 0, "median": len(cells) // 2, "highest": -1}
    return {name: cells.iloc[rank].to_dict() for name, rank in ranks.items()}
