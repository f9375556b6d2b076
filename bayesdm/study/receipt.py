"""Knowing that a study has nothing to do, without importing what opens its data.

A run that ends well notes the content of every file that it read or wrote. If in doubt there is no
receipt, and the next run compares the cells and rows themselves.
"""

import glob
import math
import time
import tomllib
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from bayesdm.study import fingerprints
from bayesdm.study.folder import FORMAT, REPORT, Folder, read_json, write_json
from bayesdm.study.names import file_names

# Beyond this, reading the part of the files that the study uses may well be quicker.
_MOST_BYTES = 2**29
# All else that such a file needs shares its name. A VRT, say, may point anywhere.
_SELF_CONTAINED = {
    *(".csv", ".tsv", ".txt", ".xlsx", ".zip", ".gz", ".gpkg", ".shp", ".json", ".geojson"),
    *(".tif", ".tiff", ".asc", ".grd", ".bil", ".img", ".nc"),
}


class Result(NamedTuple):
    report: Path | None  # None if no model could be fitted
    warnings: list[str]
    failures: list[str]


def default_folder(name: str) -> Path:
    return Path("results", file_names([name])[name])


def inputs_digest(
    study: Path, opened: Collection[Path], patterns: Collection[str], read_from: float = math.inf
) -> str | None:
    """Of a study file and all that it reads; None if that cannot be had quickly and surely.

    A file that was saved after the time `read_from` may no longer be what the run has read.
    """
    matches = [sorted(glob.glob(pattern, recursive=True)) for pattern in sorted(patterns)]
    is_known = all(path.suffix.lower() in _SELF_CONTAINED for path in opened if path.is_file())
    if not (is_known and all(matches)):
        return None
    files, size = {study.absolute()}, 0
    for file in _with_companions(opened):
        size += 0 if file in files else file.stat().st_size
        files.add(file)
        if size > _MOST_BYTES:
            return None
    digests = {str(file): fingerprints.of_file(file) for file in sorted(files)}
    if any(read_from <= file.stat().st_mtime <= time.time() for file in files):
        return None
    return fingerprints.of_settings(version("bayesdm"), FORMAT, matches, digests)


def _with_companions(paths: Collection[Path]) -> Iterator[Path]:
    """Files with those beside them, such as a .prj, and all that is within folders."""
    for path in paths:
        if path.is_dir():
            yield from filter(Path.is_file, path.rglob("*"))
        else:
            start = glob.escape(path.name.partition(".")[0])
            yield from filter(Path.is_file, path.parent.glob(f"{start}.*", case_sensitive=False))


def write_receipt(
    folder: Folder,
    digest: str,
    patterns: Collection[str],
    progress: list[str],
    warnings: list[str],
) -> None:
    receipt = {"digest": digest, "opened": list(folder.inputs), "patterns": list(patterns)}
    write_json(folder.receipt, receipt | {"progress": progress, "warnings": warnings})


def finished_run(study: Path, out: Path | None, say: Callable[[str], None] | None) -> Result | None:
    """What the last run gave, if nothing that it read or wrote has changed."""
    with suppress(OSError, ValueError, TypeError):  # A whole run says what is wrong.
        name = tomllib.loads(study.read_text("utf-8-sig")).get("name") or study.stem
        out = out or default_folder(name)
        folder = Folder(out)
        if not (receipt := read_json(folder.receipt)):
            return None
        digest = inputs_digest(study, list(map(Path, receipt["opened"])), receipt["patterns"])
        if digest == receipt["digest"] and (out / REPORT).is_file() and folder.is_as_written():
            if say:
                say("\n".join(receipt["progress"]))
            return Result(out / REPORT, receipt["warnings"], [])
    return None
