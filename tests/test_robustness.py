import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from interrupts import JOBS, interrupt

import bayesdm as bd


@pytest.mark.skipif(os.name != "posix", reason="sends a signal to a process group")
@pytest.mark.parametrize("job", ["fit, one core", "fit, two cores", "map to a file"])
def test_ctrl_c_ends_the_work_and_leaves_nothing(job, tmp_path):
    _, errors, survivors = interrupt(JOBS[job], tmp_path, after=2)
    assert errors.strip().splitlines()[-1] == "KeyboardInterrupt"
    assert not survivors
    assert not list(tmp_path.iterdir())


def test_kernels_run_where_no_cache_can_be_written(tmp_path):
    """Files stand where the cache folders would go, which stops even root."""
    package = tmp_path / "bayesdm"
    shutil.copytree(Path(bd.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for blocked in (package / "numeric" / "__pycache__", tmp_path / "home"):
        blocked.touch()
    code = (
        "import numpy; from bayesdm.numeric import special; "
        "print(special.__file__, special.normal_cdf(numpy.zeros(1))[0].round(4))"
    )
    env = {"HOME": str(tmp_path / "home"), "PATH": os.environ["PATH"]}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=env, text=True)
    assert output.split() == [str(package / "numeric" / "special.py"), "0.5"]


def test_a_cached_kernel_notices_a_change_in_what_it_calls(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    folder = tmp_path / "bayesdm" / "numeric"
    folder.mkdir(parents=True)
    (folder.parent / "__init__.py").touch()
    shutil.copy(Path(bd.__file__).parent / "numeric" / "jit.py", folder)
    header = "from bayesdm.numeric.jit import inner, kernel\n"
    caller = "from bayesdm.numeric.callee import value\nprint(kernel(lambda: value())())"
    (folder / "caller.py").write_text(header + caller)
    for number in ("1", "22"):
        (folder / "callee.py").write_text(f"{header}value = inner(lambda: {number})")
        command = [sys.executable, "-c", "import bayesdm.numeric.caller"]
        assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == number
    assert list(folder.glob("__pycache__/*.nbi"))


def test_a_specification_loads_nothing_heavy():
    code = (
        "import sys, bayesdm as bd; assert 'numpy' not in sys.modules; "
        "[getattr(bd, name)('y ~ a') for name in 'BART CART Logistic Linear BRT'.split()]; "
        "print(sorted({'pymc', 'pytensor', 'sklearn', 'matplotlib'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_every_public_name_is_documented():
    for module in (bd, bd.plot):
        assert [name for name in module.__all__ if not getattr(module, name).__doc__] == []
