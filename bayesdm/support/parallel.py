"""Running independent pieces of work on an executor: of threads, or of a Dask cluster."""

import math
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from importlib.util import find_spec
from typing import Any

from bayesdm.support import cgroups

# In a worker thread: a flag for each enclosing `run_threads`, set once its results are unwanted.
_ABANDONED: ContextVar[tuple[threading.Event, ...]] = ContextVar("abandoned", default=())


def core_count(cores: int | None) -> int:
    """The cores asked for; by default all that this process may use."""
    if cores is None:
        affinity = getattr(os, "sched_getaffinity", None)
        usable = len(affinity(0)) if affinity else os.cpu_count() or 1
        return math.ceil(min(usable, cgroups.core_quota()))
    if cores < 1:
        raise ValueError(f"cores must be at least 1, not {cores!r}.")
    return cores


@contextmanager
def progress(description: str, total: int, shown: bool) -> Iterator[Callable[[], None]]:
    """Yield a function that advances a progress bar, which vanishes when the work is done."""
    if not shown or total < 2:
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    # In a notebook rich draws with ipywidgets, and warns if that is not installed.
    is_watched = bool(find_spec("ipywidgets")) if console.is_jupyter else console.is_terminal
    with Progress(console=console, transient=True, disable=not is_watched) as bar:
        task = bar.add_task(description, total=total)
        yield lambda: bar.advance(task)


def stop_if_abandoned() -> None:
    """Python sends Ctrl-C to the main thread alone, so long work calls this now and then."""
    if any(flag.is_set() for flag in _ABANDONED.get()):
        raise KeyboardInterrupt


def run_threads[T, R](
    work: Callable[[T], R],
    items: Sequence[T],
    cores: int | None = None,
    progressbar: bool = False,
    description: str = "Working",
    receive: Callable[[R], Any] = lambda result: result,
) -> list[R]:
    """`work` on each item, in order, in this process. An error or Ctrl-C abandons the rest.

    The calling thread passes each result through `receive` in turn, so large ones need not be kept.
    """
    workers = min(core_count(cores), len(items))
    if workers <= 1:
        return _gather(map(receive, map(work, items)), len(items), progressbar, description)
    abandoned, context = threading.Event(), copy_context()
    context.run(_ABANDONED.set, (*_ABANDONED.get(), abandoned))
    with ThreadPoolExecutor(workers) as pool:
        try:
            results = pool.map(lambda item: context.copy().run(work, item), items)
            return _gather(map(receive, results), len(items), progressbar, description)
        finally:
            abandoned.set()
            pool.shutdown(cancel_futures=True)


def run_tasks[T, R](
    work: Callable[[T], R],
    items: Sequence[T],
    cores: int | None = None,
    progressbar: bool = False,
    description: str = "Working",
) -> list[R]:
    """`run_threads`, for work that can be pickled: it goes to the Dask cluster if there is one."""
    client = dask_client()
    if client is None:
        return run_threads(work, items, cores, progressbar, description)
    # As a task of its own, `work` reaches each worker once, and outlives a lost worker.
    shared = client.submit(lambda: work, pure=False)
    pool = client.get_executor(pure=False)
    try:
        futures = [pool.submit(partial(_apply_to, item), shared) for item in items]
        return _gather(map(Future.result, futures), len(items), progressbar, description)
    finally:
        pool.shutdown(wait=False)


def _apply_to[T, R](item: T, work: Callable[[T], R]) -> R:
    return work(item)


def _gather[R](results: Iterable[R], total: int, progressbar: bool, description: str) -> list[R]:
    gathered = []
    with progress(description, total, progressbar) as advance:
        for result in results:
            gathered.append(result)
            advance()
            stop_if_abandoned()
    return gathered


def dask_client() -> Any:
    """The user's `dask.distributed` client, unless there is none or this is one of its tasks."""
    distributed = sys.modules.get("distributed")
    if distributed is None or hasattr(distributed.worker.thread_state, "key"):
        return None
    try:
        return distributed.default_client()
    except ValueError:
        return None
