"""Running the steps of one species: each is kept if it is finished, and may fail alone."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from bayesdm.study import fingerprints
from bayesdm.study.failures import Failure, failure_of
from bayesdm.study.folder import FORMAT, Folder, Record
from bayesdm.study.outputs import StepOutput
from bayesdm.study.projecting import BEYOND_RANGE_WARNING

type Place = tuple[str, ...]


@dataclass
class Outcome:
    """What became of one species. A step's place is such as ("bart", "map")."""

    species: str
    folder: str
    records: dict[Place, Record] = field(default_factory=dict)
    stems: list[str] = field(default_factory=list)
    failures: dict[str, Failure] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def get(self, *place: str) -> Record | None:
        return self.records.get(place)

    def within(self, *start: str) -> dict[str, Record]:
        """The steps whose places are `start` and one more name, by that name."""
        return {place[-1]: found for place, found in self.records.items() if place[:-1] == start}

    def all_warnings(self) -> list[str]:
        """Each message once, with the first step that gave it."""
        first = dict.fromkeys(self.warnings, "")
        for place, record in self.records.items():
            for message in record.warnings:
                first.setdefault(message, f"{', '.join(place)}: ")
        return [start + message for message, start in first.items()]


@contextmanager
def collected_warnings(messages: list[str]) -> Iterator[None]:
    """Add to `messages` what the block warns its user of."""
    with warnings.catch_warnings(record=True, action="ignore") as caught:
        warnings.simplefilter("always", UserWarning)
        warnings.filterwarnings("ignore", BEYOND_RANGE_WARNING)
        try:
            yield
        finally:
            said = (str(warning.message) for warning in caught or ())
            messages[:] = dict.fromkeys([*messages, *said])


@dataclass(frozen=True)
class Steps:
    folder: Folder
    outcome: Outcome
    settings: Any  # those that every step depends on
    say: Callable[[str], None]
    progressbar: bool

    @contextmanager
    def attempt(self, title: str) -> Iterator[None]:
        """Note an error of the block as a failure, and go on after the block."""
        try:
            yield
        except Exception as error:
            self._fail(title, failure_of(error))

    def _fail(self, title: str, failure: Failure) -> None:
        self.outcome.failures[title] = failure
        self.say(f"  {title}: failed")

    def run(
        self, place: Place, name: str, needs: Any, work: Callable[[StepOutput], None]
    ) -> Record | None:
        """Do `work`, unless it was done for the same `needs`. Its files start with `name`."""
        stem, title = f"{self.outcome.folder}{name}", ", ".join(place)
        key = fingerprints.of_settings(version("bayesdm"), FORMAT, self.settings, place, needs)
        with self.attempt(title):
            if record := self.folder.finished(stem, key):
                self.say(f"  {title}: unchanged")
                self.outcome.stems.append(stem)
            else:
                started = time.monotonic()
                record = self._redo(title, stem, key, work)
                self.say(f"  {title}: {time.monotonic() - started:.1f} s")
            self.outcome.records[place] = record
        return self.outcome.get(*place)

    def _redo(self, title: str, stem: str, key: str, work: Callable[[StepOutput], None]) -> Record:
        self.folder.forget(stem)
        record = Record(stem, self.outcome.folder)
        out = StepOutput(self.folder, record, self.progressbar)
        self.outcome.stems.append(stem)  # so that what it wrote is kept, even if it then fails
        with collected_warnings(record.warnings):
            work(out)
        if out.failed_pictures:  # Its results stand, and the next run tries again.
            self._fail(f"{title} (picture)", out.failed_pictures[0])
        else:
            record.key = key
        self.folder.remember(record)
        return record
