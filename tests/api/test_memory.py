"""A tape that would outgrow the memory available, on made-up machines and containers."""

import ctypes
import math
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from numba import njit
from support import leaks, resident

import irad
from irad._runtime.available import memory_bounds, native_table
from irad._runtime.link import runtime_address, runtime_counter

MB = 1 << 20


@pytest.fixture
def machine(tmp_path):
    """Takes the files of a system, and has irad read those. Returns the bytes that it finds available."""
    if sys.platform != "linux":
        pytest.skip("only on Linux does irad read its bounds from files")
    terms = runtime_counter("irad_memory_terms")
    real = terms.value

    def install(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text.format(root=tmp_path))
        terms.value = native_table(memory_bounds(tmp_path / "proc"))
        irad.release_tapes()
        return ctypes.CFUNCTYPE(ctypes.c_int64)(runtime_address("irad_least_bound"))()

    yield install
    terms.value = real


def meminfo(available):
    return {"proc/meminfo": f"MemTotal: 99999999 kB\nMemFree: 1 kB\nMemAvailable:   {available // 1024} kB\n"}


def test_the_tightest_of_the_machine_and_the_groups_around_the_process_counts(machine):
    assert machine({}) > 1 << 50
    assert machine(meminfo(900 * MB)) == 900 * MB
    unified = {
        "proc/self/cgroup": "0::/jobs/one\n",
        "proc/self/mountinfo": "1 0 0:1 / / rw - ext4 disk rw\n2 1 0:2 / {root}/v2 rw shared:4 - cgroup2 none rw\n",
        "v2/jobs/one/memory.max": "max\n",
        "v2/jobs/one/memory.current": "5\n",
        "v2/jobs/memory.max": f"{500 * MB}\n",
        "v2/jobs/memory.current": f"{300 * MB}\n",
        "v2/jobs/memory.stat": f"anon 7\ninactive_file {20 * MB}\nactive_file {3 * MB}\n",
    }
    assert machine(unified) == 223 * MB
    assert machine(meminfo(100 * MB)) == 100 * MB
    legacy = {
        "proc/self/cgroup": "5:cpu:/elsewhere\n4:memory:/box\n",
        "proc/self/mountinfo": "2 1 0:2 /box {root}/v1 rw - cgroup cgroup rw,memory\n",
        "v1/memory.limit_in_bytes": f"{80 * MB}\n",
        "v1/memory.usage_in_bytes": f"{30 * MB}\n",
        "v1/memory.stat": f"cache 1\ninactive_file 1\ntotal_inactive_file {2 * MB}\n",
    }
    assert machine(legacy) == 52 * MB
    limits = f"Max data size   unlimited   unlimited   bytes\nMax address space   {40 * MB}   unlimited   bytes\n"
    assert machine({"proc/self/limits": limits, "proc/self/status": "VmSize:\t 1024 kB\nVmData:\t 9 kB\n"}) == 39 * MB


@njit
def three_loops(u, counted, open_ended, kept):
    x = u[0]
    for _ in range(counted):
        x = math.sin(x)
    while open_ended > 0.5:
        x, open_ended = math.sin(x), open_ended - 1
    for _ in range(kept):
        u = u * u[0]
    return x + u[0]


def test_a_tape_that_cannot_fit_names_its_loop_and_the_next_call_works(machine):
    gradient, u = irad.grad(three_loops), np.ones(50_000)
    machine(meminfo(50 * MB))

    def fails(line, *lengths):
        with pytest.raises(
            MemoryError, match=rf"(?s)test_memory.py:\d+, in three_loops\s+{line}.*tape_limit"
        ) as caught:
            gradient(u, *lengths)
        return caught.value

    error = fails(r"for _ in range\(counted\)", 10**11, 0.0, 0)
    assert isinstance(error, irad.IradError) and str(pickle.loads(pickle.dumps(error))) == str(error)
    fails("while open_ended", 0, 1e7, 0)
    assert leaks(lambda: fails(r"for _ in range\(kept\)", 0, 0.0, 200)) <= 2  # as on any error, the arrays in hand
    assert gradient(u, 1, 0.0, 1)[0] == pytest.approx(math.cos(1) + 2)


def test_a_tape_larger_than_this_machine_is_refused():
    with pytest.raises(MemoryError, match="tape_limit"):
        irad.grad(three_loops)(np.ones(1), 10**13, 0.0, 0)


@pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="needs Linux's count of resident memory")
@pytest.mark.parametrize("lengths", [(0, 4e7, 0), (0, 0.0, 2000), (12 * 10**6, 3e7, 0)])
def test_the_process_stays_within_its_bound(machine, tmp_path, lengths):
    gradient, u, status = irad.grad(three_loops), np.ones(50_000), Path("/proc/self/status")

    gradient(u, 1, 1.0, 1)
    irad.release_tapes()
    machine({"bound": str(bound := resident("VmRSS:") + 200 * MB)})
    runtime_counter("irad_memory_terms").value = native_table(
        [[(tmp_path / "bound", "", 1), (status, "VmRSS:", -1024)]]
    )
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    with pytest.raises(MemoryError, match="tape_limit"):
        gradient(u, *lengths)
    assert bound - 120 * MB < resident("VmHWM:") < bound
