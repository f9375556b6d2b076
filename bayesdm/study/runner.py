"""Running a study file: its species one by one, or as tasks on a Dask cluster."""

import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from bayesdm.posterior.species.effects import work_shared_by_species
from bayesdm.study.communities import Communities, fit_communities
from bayesdm.study.failures import Failure, failure_of, log_text, told_once
from bayesdm.study.folder import LOG, REPORT, SPECIES_TABLE, Folder
from bayesdm.study.names import file_names
from bayesdm.study.options import RunOptions
from bayesdm.study.outputs import write_summary
from bayesdm.study.plan import Digests, StudyPlan
from bayesdm.study.planning import plan_study
from bayesdm.study.report.page import write_report
from bayesdm.study.richness import map_richness
from bayesdm.study.species import SpeciesStudy
from bayesdm.study.steps import Outcome, Steps, collected_warnings
from bayesdm.support.parallel import dask_client, run_tasks

# Matplotlib's figures and Python's warning filters belong to a whole process.
_ONE_SPECIES_AT_A_TIME = threading.Lock()


class Result(NamedTuple):
    report: Path | None  # None if no model could be fitted
    warnings: list[str]
    failures: list[str]


class _SpeciesRows(NamedTuple):
    name: str
    folder: str
    rows: pd.DataFrame


def _say_nothing(text: str) -> None:
    """What a worker does with its progress, which no one sees."""


def run_study(
    path: Path,
    out: Path | None = None,
    *,
    overwrite: bool = False,
    cores: int | None = None,
    progressbar: bool = False,
    say: Callable[[str], None] | None = None,
) -> Result:
    """Do whatever is not finished of a study, and write its report."""
    notes: list[str] = []
    with collected_warnings(notes):
        plan, rows = plan_study(path)
        plan.settle_families(list(rows.values()))
    out = out or Path("results", file_names([plan.name])[plan.name])
    folder = Folder(out.absolute(), plan.sources.opened)
    with folder.claimed(plan.name, plan.path, overwrite):
        for summary in [REPORT] if "" in rows else [REPORT, SPECIES_TABLE]:
            folder.require_free(summary)
        with collected_warnings(notes):
            digests = plan.digests()
        shared = plan.study.ci_prob, plan.study.threshold, plan.study.random_seed
        options = RunOptions(*shared, cores, progressbar, plan.outlines)
        task = _Task(plan, folder, options, digests, say or _say_nothing)
        steps = task.steps(together := Outcome("", ""))
        task = replace(task, communities=fit_communities(plan, rows, steps, options, digests))
        outcomes = task.run_all([_SpeciesRows(n, plan.folders[n], own) for n, own in rows.items()])
        community = task.communities.saved.get(plan.main_model)
        map_richness(plan, outcomes, steps, options, digests, community)
        every = [*outcomes, together]
        # A species that is left out for now, or whose data could not be read, keeps its fits.
        done = {outcome.folder for outcome in outcomes if outcome.data}
        stems = [stem for outcome in every for stem in outcome.stems]
        folder.keep_only(stems, done if "" in rows else {*done, ""})
        warned, failures = _messages(every, notes)
        try:
            has_report = write_report(plan, outcomes, together, notes, folder)
        except Exception as error:
            has_report, failures["report"] = False, failure_of(error)
        if any(failure.traceback for failure in failures.values()):
            write_summary(folder, LOG, log_text(failures.values()).encode())
    return Result(out / REPORT if has_report else None, warned, told_once(failures, out / LOG))


@dataclass(frozen=True)
class _Task:
    plan: StudyPlan
    folder: Folder
    options: RunOptions
    digests: Digests
    say: Callable[[str], None]
    communities: Communities = field(default_factory=Communities)

    @work_shared_by_species()
    def run_all(self, species: list[_SpeciesRows]) -> list[Outcome]:
        if len(species) == 1 or not dask_client():
            return [self(one) for one in species]
        self.say(f"Sending {len(species):,} species to the cluster.")
        remote = replace(self, options=replace(self.options, progressbar=False), say=_say_nothing)
        return run_tasks(remote.on_worker, species, None, self.options.progressbar, "Species")

    def __call__(self, species: _SpeciesRows) -> Outcome:
        steps = self.steps(Outcome(species.name, species.folder))
        self.say(species.name or self.plan.study.title or self.plan.name)
        study = SpeciesStudy(self.plan, steps, self.options, self.digests, self.communities)
        study.run(species.rows)
        return steps.outcome

    def steps(self, outcome: Outcome) -> Steps:
        options = self.options
        return Steps(self.folder, outcome, options.random_seed, self.say, options.progressbar)

    def on_worker(self, species: _SpeciesRows) -> Outcome:
        if not self.folder.marker.exists():
            raise FileNotFoundError(
                f"A worker cannot see {self.folder.root}. Put the results, and the layers, on a "
                "disk that the cluster shares."
            )
        cores = self.options.cores or sys.modules["distributed"].get_worker().state.nthreads
        with _ONE_SPECIES_AT_A_TIME:
            return replace(self, options=replace(self.options, cores=cores))(species)


def _messages(outcomes: list[Outcome], notes: list[str]) -> tuple[list[str], dict[str, Failure]]:
    warned, failed = list(notes), dict[str, Failure]()
    for outcome in outcomes:
        start = f"{outcome.species}: " if outcome.species else ""
        warned += [start + message for message in outcome.all_warnings()]
        failed |= {start + title: failure for title, failure in outcome.failures.items()}
    return warned, failed
