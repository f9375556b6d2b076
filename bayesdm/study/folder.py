"""The folder of results: whose it is, which steps are finished, and which files may be replaced.

A study deletes or replaces only a file that one of its records lists, with the same digest.
"""

import dataclasses
import glob
import itertools
import json
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bayesdm.study import fingerprints
from bayesdm.support.files import atomic_path
from bayesdm.support.warning import warn

REPORT, SPECIES_TABLE, LOG = "report.html", "species.csv", "errors.log"
FORMAT = 5  # of the marker and the records
UNFINISHED = "unfinished"  # in place of a step's key, or of the digest of a file being written


@dataclass
class Record:
    """A finished step. The report is made from records alone, so it shows nothing else."""

    stem: str
    species_folder: str = ""
    key: str = UNFINISHED
    files: dict[str, str] = field(default_factory=dict)  # the digest of each, by path
    facts: dict[str, Any] = field(default_factory=dict)
    figures: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # panels, by suffix
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)  # of each call
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Folder:
    """`inputs` are the files that the study reads, which are safe whoever wrote them."""

    root: Path
    inputs: Collection[Path] = ()

    @property
    def marker(self) -> Path:
        return self.root / ".bayesdm" / "study.json"

    @property
    def _steps(self) -> Path:
        return self.marker.with_name("steps")

    @contextmanager
    def claimed(self, name: str, study_file: Path, overwrite: bool) -> Iterator[None]:
        """Hold the folder for one run, and remove its summaries, which are about to be outdated."""
        owner = {"name": name, "file": _relative(study_file.resolve(), self.root.resolve())}
        if not overwrite:
            self._refuse_other_results(owner)
        self.marker.parent.mkdir(parents=True, exist_ok=True)
        try:
            # The system frees the lock when its process ends, however that happens.
            lock = FileLock(self.marker.with_name("lock"), blocking=False).acquire()
        except Timeout:
            raise BlockingIOError(
                f"Another run is writing to {self.root}. Wait for it to end, or choose another "
                "folder with --out."
            ) from None
        with lock:
            former = read_json(self.marker)
            for summary in (REPORT, SPECIES_TABLE, LOG):
                if former and "format" not in former:  # whose summaries had no records
                    self._set_aside(summary)
                self.forget(summary)
            write_json(self.marker, owner | {"format": FORMAT})
            yield

    def _refuse_other_results(self, owner: dict[str, str]) -> None:
        former = read_json(self.marker)
        is_used = self.root.exists() and any(not p.match(".*") for p in self.root.iterdir())
        if is_used and not owner.items() <= former.items():
            holds = "files that no study wrote"
            if former:
                other = os.path.normpath(self.root / former["file"])
                holds = f"the results of another study ({former['name']!r}, from {other})"
            raise FileExistsError(
                f"{self.root} holds {holds}. Choose another folder with --out, or pass --overwrite."
            )

    def finished(self, stem: str, key: str) -> Record | None:
        """The record of a step that was done under this key, if its files are as it left them."""
        stored = read_json(self._record_path(stem))
        if not stored or stored["key"] != key:
            return None
        record = Record(**stored)
        is_whole = all(self._is_intact(name, digest) for name, digest in record.files.items())
        return record if is_whole else None

    def remember(self, record: Record) -> None:
        write_json(self._record_path(record.stem), dataclasses.asdict(record))

    @contextmanager
    def writing(self, record: Record, name: str) -> Iterator[Path]:
        """The path of a file that the block writes, and `record` then lists."""
        self.require_free(name)
        record.files[name] = UNFINISHED
        self.remember(record)  # first, or a run that is killed would leave a file of no owner
        try:
            yield self.root / name
            record.files[name] = fingerprints.of_file(self.root / name)
            sidecar = self.root / f"{name}.aux.xml"  # holds a CRS that TIFF cannot
            if name.endswith(".tif") and sidecar.is_file():
                record.files[f"{name}.aux.xml"] = fingerprints.of_file(sidecar)
        except Exception:
            del record.files[name]
            raise
        finally:
            self.remember(record)

    def require_free(self, name: str) -> None:
        path = self.root / name
        if os.path.lexists(path) and (self._is_input(name) or not self._is_recorded(path)):
            whose = "an input of the study" if self._is_input(name) else "not a file that it wrote"
            raise FileExistsError(
                f"The study would replace {path}, which is {whose}. Move that file, or choose "
                "another folder with --out."
            )

    def _is_recorded(self, path: Path) -> bool:
        """On a disk that ignores case, a renamed step meets the files of its former name."""
        return path.exists() and any(
            name.casefold() == path.relative_to(self.root).as_posix().casefold()
            and self._is_intact(name, digest)
            and path.samefile(self.root / name)
            for record_path in self._steps.glob("*.json")
            for name, digest in _files_of(record_path).items()
        )

    def forget(self, stem: str) -> None:
        """Make way for a step that is to be done again."""
        record_path = self._record_path(stem)
        for name, digest in _files_of(record_path).items():
            if not self._is_intact(name, digest) and (kept := self._set_aside(name)):
                warn(f"{name} was changed after the study wrote it, so it is kept as {kept.name}.")
        self._remove(record_path, {})

    def keep_only(self, stems: Collection[str], species_folders: Collection[str]) -> None:
        """Remove what earlier runs wrote for these species, in steps that they no longer have."""
        current = set(map(self._record_path, stems))
        others = set(self._steps.glob("*.json")) - current
        outdated = [p for p in others if read_json(p).get("species_folder") in species_folders]
        if outdated:
            kept = {name.casefold(): name for path in current for name in _files_of(path)}
            for path in outdated:
                self._remove(path, kept)

    def _remove(self, record_path: Path, kept: Mapping[str, str]) -> None:
        """Delete a record, and its files unless they are among `kept`, by lower-case name."""
        for name, digest in _files_of(record_path).items():
            path, twin = self.root / name, kept.get(name.casefold())
            if digest == UNFINISHED:  # by a run that was killed
                for scratch in list(path.parent.glob(f".partial-*/{glob.escape(path.name)}")):
                    shutil.rmtree(scratch.parent, ignore_errors=True)
            is_spared = self._is_input(name) or not self._is_intact(name, digest)
            if not is_spared and not (twin and path.samefile(self.root / twin)):
                path.unlink()
                with suppress(OSError):
                    os.removedirs(path.parent)  # stops at the root, which holds the marker
        record_path.unlink(missing_ok=True)

    def _set_aside(self, name: str) -> Path | None:
        path = self.root / name
        if self._is_input(name) or not self._is_inside(name):
            return None
        numbered = (path.with_stem(f"{path.stem}.kept-{number}") for number in itertools.count(1))
        return path.rename(next(other for other in numbered if not os.path.lexists(other)))

    def _is_intact(self, name: str, digest: str) -> bool:
        return self._is_inside(name) and (
            digest in (UNFINISHED, fingerprints.of_file(self.root / name))
        )

    def _is_inside(self, name: str) -> bool:
        path = self.root / name
        return path.is_file() and path.resolve().is_relative_to(self.root.resolve())

    def _is_input(self, name: str) -> bool:
        return (self.root / name).resolve() in self.inputs

    def _record_path(self, stem: str) -> Path:
        return self._steps / f"{fingerprints.of_settings(stem)[:24]}.json"


def _relative(path: Path, start: Path) -> str:
    """Relative where it can be, so that a project may be moved as a whole."""
    return (path.relative_to(start, walk_up=True) if path.drive == start.drive else path).as_posix()


def _files_of(record_path: Path) -> dict[str, str]:
    return read_json(record_path).get("files", {})


def read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_text("utf-8"))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return {}


def write_json(path: Path, data: dict[str, Any]) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(json.dumps(data, default=_plain), "utf-8")


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
