"""The limits that a container or a job scheduler sets through Linux control groups."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

MEMBERSHIP, MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For versions 2 and 1: the limit's file, the usage's file, and the prefix in memory.stat.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def memory_left() -> float:
    """The bytes left under the tightest limit, or infinity if there is none."""
    left = math.inf
    for group in _groups("memory"):
        for limit_file, usage_file, prefix in _MEMORY_FILES:
            if limit := _numbers(group / limit_file):
                words = _text(group / "memory.stat").split()
                stat = dict(zip(words[::2], map(int, words[1::2]), strict=True))
                # Usage includes cached files, which the kernel drops when memory is needed.
                cached = sum(stat.get(f"{prefix}{kind}_file", 0) for kind in ("active", "inactive"))
                left = min(left, limit[0] - sum(_numbers(group / usage_file)) + cached)
    return left


def core_quota() -> float:
    """The cores' worth of time that the tightest quota allows, or infinity if there is none."""
    cores = math.inf
    for group in _groups("cpu"):
        files = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"  # Version 2, then version 1.
        match [number for name in files for number in _numbers(group / name)]:
            case [quota, period]:
                cores = min(cores, quota / period)
    return cores


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and its ancestors, since all their limits apply."""
    for line in _text(MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # Version 2 names none.
            own = PurePosixPath(path.lstrip("/"))
            yield from (MOUNT / controllers / group for group in (own, *own.parents))


def _numbers(path: Path) -> list[int]:
    """Leaves out "max" and -1, which mean no limit."""
    return [int(word) for word in _text(path).split() if word.isdigit()]


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(encoding="utf-8")
    return ""
