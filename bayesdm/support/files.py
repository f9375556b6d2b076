"""Writing a file so that it appears whole or not at all."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block ends without an error.

    What is written there may be a folder, which then replaces any folder at `path`.
    """
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with _scratch_folder(target.parent) as folder:
            scratch = folder / target.name
            yield scratch
            if scratch.is_dir():
                _replace_folder(scratch, target)
            else:
                _flush_to_disk(scratch)
                scratch.replace(target)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise OSError(
            error.errno,
            f"There is no room for {target} ({error.strerror}). Any earlier file is unchanged. "
            "Free some space, or write to another disk.",
        ) from error


@contextmanager
def _scratch_folder(parent: Path) -> Iterator[Path]:
    """`tempfile` makes private folders, and on Windows a file stays private when moved out."""
    folder = parent / f".partial-{uuid.uuid4().hex[:8]}"
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)  # must not hide the error that ended the write


def _flush_to_disk(path: Path) -> None:
    """A network disk may say only now that it is full, and a power cut must not empty the file."""
    with open(path, "r+b") as file:
        os.fsync(file.fileno())


def _replace_folder(new: Path, target: Path) -> None:
    """A folder cannot be renamed over another, so the old one waits aside in case that fails."""
    aside = new.with_name(f"{new.name}.replaced")
    try:
        if target.is_dir():
            target.rename(aside)
        new.rename(target)
    finally:
        if aside.exists() and not target.exists():
            aside.rename(target)
