import math
import sys

import psutil
import pytest

from bayesdm.support import cgroups
from bayesdm.support.memory import free_memory, require_free_memory
from bayesdm.support.parallel import core_count

# In each, a job has 900 bytes, uses 700 of which 50 are cached files, and has half a core.
VERSION_2 = {
    "self": "0::/job/step\n",
    "job/memory.max": "900\n",
    "job/memory.current": "700\n",
    "job/memory.stat": "anon 650\nactive_file 20\ninactive_file 30\n",
    "job/cpu.max": "50000 100000\n",
    "job/step/memory.max": "max\n",
    "job/step/cpu.max": "max 100000\n",
}
# A container sees its own group at the mount, although the path is still the host's.
VERSION_1 = {
    "self": "4:memory:/docker/a1\n2:cpu,cpuacct:/docker/a1\n1:name=systemd:/\n",
    "memory/memory.limit_in_bytes": "900\n",
    "memory/memory.usage_in_bytes": "700\n",
    "memory/memory.stat": "inactive_file 1\ntotal_active_file 20\ntotal_inactive_file 30\n",
    "cpu,cpuacct/cpu.cfs_quota_us": "50000\n",
    "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
}
NO_QUOTA = {"self": "1:cpu:/\n", "cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100\n"}


@pytest.fixture
def groups(request, tmp_path, monkeypatch):
    for name, text in request.param.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "self")
    monkeypatch.setattr(cgroups, "MOUNT", tmp_path)


@pytest.mark.parametrize("groups", [VERSION_1, VERSION_2], indirect=True)
def test_a_control_group_caps_memory_and_cores(groups):
    require_free_memory(250, "This", "Ask for less.")
    with pytest.raises(MemoryError, match="Ask for less"):
        require_free_memory(251, "This", "Ask for less.")
    assert (cgroups.core_quota(), core_count(None), core_count(3)) == (0.5, 1, 3)


@pytest.mark.parametrize("groups", [{}, NO_QUOTA], indirect=True)
def test_without_limits_nothing_is_capped(groups):
    assert cgroups.memory_left() == cgroups.core_quota() == math.inf


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces these limits.")
@pytest.mark.parametrize(("name", "used"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_ulimit_caps_memory(name, used):
    process, resource = psutil.Process(), getattr(psutil, name)
    before = process.rlimit(resource)
    process.rlimit(resource, (getattr(process.memory_info(), used) + 10**8, before[1]))
    try:
        free = free_memory()
    finally:
        process.rlimit(resource, before)
    assert free == pytest.approx(1e8, rel=0.1)
