"""The steps that join the species of a study: their richness, and its change in a projection."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr

import bayesdm as bd
from bayesdm.study.mapping import draw_maps, mapped
from bayesdm.study.names import file_names
from bayesdm.study.options import RunOptions
from bayesdm.study.outputs import Output
from bayesdm.study.periods import comparable, last_label
from bayesdm.study.plan import Digests, Plan
from bayesdm.study.steps import Outcome, Steps


@dataclass(frozen=True)
class _SavedFits(Mapping[str, xr.DataTree]):
    """Each is read when it is asked for, so that they are never all in memory."""

    files: dict[str, Path]

    def __getitem__(self, species: str) -> xr.DataTree:
        return bd.load(self.files[species])

    def __iter__(self) -> Iterator[str]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)


def map_richness(
    plan: Plan,
    outcomes: list[Outcome],
    steps: Steps,
    options: RunOptions,
    digests: Digests,
) -> None:
    """From the main model, if it tells presence from absence for several species."""
    records = {one.species: one.get(plan.main_model, "fit") for one in outcomes}
    fitted = {name: one.files for name, one in records.items() if one and one.facts["is_binary"]}
    if len(fitted) < 2 or plan.mapped is None or not plan.study.interpretation.richness:
        return
    files = {name: steps.folder.root / next(iter(own)) for name, own in fitted.items()}
    needs = [fitted, options.ci_prob, options.threshold, digests.layers]
    # Probabilities are summed as they are, but suitabilities must first be cut into ranges.
    is_relative = any(one.facts["is_relative"] for one in records.values() if one)
    settings = options.some("ci_prob", "random_seed")
    if is_relative:
        settings["threshold"] = options.threshold
    fits = _SavedFits(files)
    work = partial(
        _richness,
        analysis=partial(bd.richness, fits, **settings),
        layers=plan.mapped,
        options=options,
    )
    steps.run(("richness",), "richness", needs, work)
    for name, file in file_names(plan.projections).items():
        if plan.shares_cells(name):
            compared: dict[str, Any] = {"before": plan.mapped, "after": plan.projections[name]}
            change = partial(bd.richness_change, fits, **settings)
            work = partial(_change, analysis=change, options=options, **compared)
            both = [needs, digests.projections[name]]
            steps.run(("richness change", name), f"richness-change-{file}", both, work)


def _richness(
    out: Output, analysis: Callable[..., xr.Dataset], layers: xr.Dataset, options: RunOptions
) -> None:
    result, shown = mapped(out, out.noted(analysis), layers)
    _describe(out, result, shown, options)


def _change(
    out: Output,
    analysis: Callable[..., xr.Dataset],
    before: xr.Dataset,
    after: xr.Dataset,
    options: RunOptions,
) -> None:
    start, end = comparable(before, after)
    change = out.noted(analysis)
    result, shown = mapped(out, lambda new: change(start.sel(x=new["x"], y=new["y"]), new), end)
    _describe(out, result, shown, options)
    out.note(at=last_label(after))


def _describe(out: Output, result: xr.Dataset, shown: xr.Dataset, options: RunOptions) -> None:
    draw_maps(out, options, bd.plot.map, shown)
    mean = shown["mean"]
    out.note(average=float(mean.mean()), lowest=float(mean.min()), highest=float(mean.max()))
    out.note(rule=result.attrs["rule"])
