import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest
from llvmlite import binding

import bayesdm
from bayesdm.numeric import jit

CALLEE = "from bayesdm.numeric.jit import inner\n@inner\ndef value():\n    return {}\n"
CALLER = """
from bayesdm.callee import value
from bayesdm.numeric.jit import kernel
@kernel
def call():
    return value()
"""
RUN = "from bayesdm.caller import call; print(call(), len(call.stats.cache_hits))"


def output_of(script, folder, **settings):
    env = {name: text for name, text in os.environ.items() if not name.startswith("NUMBA_")}
    env |= {"PYTHONPATH": str(folder), **settings}
    # -B, since Python's own cache misses an edit of equal length within the same second.
    command = [sys.executable, "-B", "-c", script]
    return subprocess.check_output(command, cwd=folder, env=env, text=True).split()


def test_a_cache_survives_copying_but_not_a_change_to_a_called_function(tmp_path):
    package = tmp_path / "first" / "bayesdm"
    (package / "numeric").mkdir(parents=True)
    shutil.copy(jit.__file__, package / "numeric")
    for name, text in {"__init__": "", "caller": CALLER, "callee": CALLEE.format(1)}.items():
        (package / f"{name}.py").write_text(text)
    assert output_of(RUN, package.parent) == ["1", "0"]

    copy = shutil.copytree(package.parent, tmp_path / "second", copy_function=shutil.copyfile)
    assert output_of(RUN, copy) == ["1", "1"]
    (copy / "bayesdm" / "callee.py").write_text(CALLEE.format(2))
    assert output_of(RUN, copy) == ["2", "0"]


@pytest.mark.parametrize("name", [binding.get_host_cpu_name(), "generic"])
def test_the_bit_layout_follows_the_features_that_numba_compiles_for(name):
    script = (
        "from numba.core.registry import cpu_target; from bayesdm.numeric.jit import FEATURES\n"
        "print(FEATURES == cpu_target.target_context.codegen().magic_tuple()[2])"
    )
    assert output_of(script, Path(bayesdm.__file__).parents[1], NUMBA_CPU_NAME=name) == ["True"]


def test_other_packages_keep_their_own_cache_locators(monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "UserWideCacheLocator")
    jit.kernel(lambda: 1)
    assert numba.config.CACHE_LOCATOR_CLASSES == "UserWideCacheLocator"
