"""Refusing work that cannot fit in memory, before it starts."""

import sys

import psutil

from bayesdm.support import cgroups


def free_memory() -> float:
    """The bytes that this process may still take, within its control group's and ulimit's caps."""
    free = min(psutil.virtual_memory().available, cgroups.memory_left())
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for resource, size in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                free = min(free, limit - size)
    return max(free, 0)


def require_free_memory(needed: int, what: str, remedy: str) -> None:
    """Raise unless this many bytes are free."""
    available = free_memory()
    if needed > available:
        raise MemoryError(
            f"{what} would take {needed / 1e9:,.1f} GB, and {available / 1e9:,.1f} GB is free. "
            f"{remedy}"
        )
