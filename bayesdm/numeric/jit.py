"""How kernels are compiled."""

import hashlib
import re
import threading
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba import config
from numba.core import caching
from numba.extending import register_jitable

# Missing values are NaN, so the flags that assume finite numbers stay off.
FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}
# Widens a narrow field before arithmetic; within a kernel the result is an ordinary integer.
i64: Any = np.int64


def _target_features() -> str:
    """The instruction sets that numba compiles for, found by numba's own rule."""
    if config.CPU_FEATURES is not None:
        return config.CPU_FEATURES
    return binding.get_host_cpu_features().flatten() if config.ENABLE_AVX else ""


FEATURES = _target_features()


@cache
def _source_digest(module: str) -> str:
    """A hash of a module's text, and of every module of this package that it imports from."""
    spec = find_spec(module) if module.startswith("bayesdm.") else None
    text = Path(spec.origin).read_text(encoding="utf-8") if spec and spec.origin else ""
    imported = re.findall(r"^from (bayesdm\.[\w.]+) import", text, re.MULTILINE)
    return hashlib.sha256("".join([text, *map(_source_digest, imported)]).encode()).hexdigest()


class _KernelLocator:
    """Tells numba what a kernel's cache files are called, and when they are stale."""

    def __init__(self, function: Callable[..., Any], path: str) -> None:
        super().__init__(function, path)  # type: ignore[call-arg]
        self._module = function.__module__

    def get_source_stamp(self) -> tuple[bytes, str]:
        """numba hashes only a kernel's own file, and would keep stale copies of what it calls."""
        return super().get_source_stamp(), _source_digest(self._module)  # type: ignore[misc]

    def get_disambiguator(self) -> str:
        """Machines that share a disk but differ in processor must not share cache files."""
        target = hashlib.sha256(f"{config.CPU_NAME} {FEATURES}".encode()).hexdigest()
        return f"{super().get_disambiguator()}-{target[:8]}"  # type: ignore[misc]


class _UserProvided(_KernelLocator, caching.UserProvidedCacheLocator):
    """In NUMBA_CACHE_DIR, if that is set."""


class _InTree(_KernelLocator, caching.InTreeCacheLocator):
    """Beside the source, if that can be written to."""


class _UserWide(_KernelLocator, caching.UserWideCacheLocator):
    """In the user's cache folder."""


_LOCATORS = ",".join(f"{__name__}.{cls.__name__}" for cls in (_UserProvided, _InTree, _UserWide))
_SETTING_LOCK = threading.Lock()


def kernel(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """`numba.njit`, without the GIL, and cached on disk wherever a cache can be written."""

    def compile_lazily(source: Callable[..., Any]) -> Any:
        settings = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
        # numba reads this setting as it decorates. Other packages' functions keep their own.
        with _SETTING_LOCK:
            usual, config.CACHE_LOCATOR_CLASSES = config.CACHE_LOCATOR_CLASSES, _LOCATORS
            try:
                return numba.njit(source, cache=True, **settings)
            except RuntimeError:  # Both the install and the home folder are read-only.
                return numba.njit(source, **settings)
            finally:
                config.CACHE_LOCATOR_CLASSES = usual

    return compile_lazily if function is None else compile_lazily(function)


# For code that only kernels call and that allocates nothing: counting references to its arrays
# would cost more than its work. It is compiled into each caller, and is plain Python otherwise.
_WITHIN_KERNELS = {"_nrt": False, "error_model": "numpy"}
inner = register_jitable(forceinline=True, **_WITHIN_KERNELS)
subroutine = register_jitable(**_WITHIN_KERNELS)
reduction = register_jitable(fastmath=FAST_MATH, **_WITHIN_KERNELS)
# Fused multiply-adds, but no reordering, which would undo careful rounding.
elementwise = register_jitable(forceinline=True, fastmath={"contract", "nsz"}, **_WITHIN_KERNELS)
