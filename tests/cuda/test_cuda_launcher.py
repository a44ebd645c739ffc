"""The path to a real GPU. Without one, these tests and others run again on a mock of the driver."""

import gc
import math
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from kernel_cases import CASES
from numba import cuda, float32
from numpy.testing import assert_allclose, assert_array_equal

import irad
from irad import Active, Duplicated, IradError, Reverse, autodiff

HERE = Path(__file__).parent
needs_a_driver = pytest.mark.skipif(not cuda.is_available(), reason="needs a GPU or the mock driver")
ON_THE_MOCK = [
    "test_cuda_launcher.py",
    "test_cuda_hardware.py",
    "test_cuda_gathers.py::test_against_numpy_with_any_number_of_threads",
    "test_cuda_sums.py::test_an_energy_that_is_summed_with_atomics",
    "test_cuda_halves.py::test_both_modes",
    "test_cuda_interface.py",
    "test_cuda_tape.py",
    "test_cuda_drivers.py::test_streams",
    "test_cuda_drivers.py::test_ufuncs_with_broadcasting",
    "test_cuda_forward.py::test_tangents[complex_numbers]",
    "test_cuda_forward.py::test_tangents_that_are_only_read_may_be_any_array",
    "test_cuda_nesting.py::test_four_orders_in_mixed_modes",
    "test_cuda_nesting.py::test_jvp_of_a_mixed_result_and_a_tangent_of_the_wrong_form",
    *(
        f"test_cuda_adjoints.py::test_adjoint[{name}]"
        for name in ("complex_numbers", "tiled_product", "dynamic_shared_memory", "shadow_beyond_48_kilobytes")
    ),
    *(
        f"test_cuda_adjoints.py::test_adjoint[{name}]"
        for name in ("constant_scratch", "atomic_extremes", "math_library")
    ),
]


@pytest.mark.skipif(cuda.is_available() or not shutil.which("gcc"), reason="needs gcc, and no GPU")
def test_on_a_mock_driver(tmp_path):
    library = tmp_path / "libcuda.so.1"
    subprocess.run(
        ["gcc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}", HERE / "mock_driver.c", "-o", library], check=True
    )
    environment = {**os.environ, "NUMBA_CUDA_DRIVER": str(library), "PYTHONPATH": str(HERE)}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "mock_driver", "-p", "no:cacheprovider", *ON_THE_MOCK]
    run = subprocess.run(command, cwd=HERE, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert " 1 skipped" in run.stdout  # this test alone


class Foreign:
    """As an array of CuPy or PyTorch looks to others."""

    def __init__(self, host):
        self.array = cuda.to_device(host)
        self.__cuda_array_interface__ = self.array.__cuda_array_interface__


@needs_a_driver
def test_foreign_arrays_on_a_stream():
    x, stream = np.linspace(0, 1, 40), cuda.stream()
    y, dy, on_device, dx = map(Foreign, (np.zeros(40), np.ones(40), x, np.zeros(40)))
    kernel = CASES["elementwise"].kernel[2, 32, stream]
    _, _, da = autodiff(Reverse, kernel, Duplicated(y, dy), Duplicated(on_device, dx), Active(2.0))
    assert_allclose(da, np.exp(x).sum())
    assert_allclose(dx.array.copy_to_host(), 2 * np.exp(x))
    if mock := sys.modules.get("mock_driver"):
        assert mock.driver.launches[-1][1] == int(stream.handle)


@needs_a_driver
def test_scalars_of_every_width():
    @cuda.jit
    def weigh(y, flag, tiny, short, large, single, pair):
        y[0] = (flag + tiny + short + large) * single * pair.imag

    scalars = True, np.int8(-3), np.uint16(40000), np.uint64(2**40), Active(np.float32(0.5)), Active(np.complex64(2j))
    *_, single, pair = autodiff(Reverse, weigh[1, 1], y := Duplicated(np.zeros(1), np.ones(1)), *scalars)
    total = 2**40 + 39998
    assert_allclose([y.value[0], single, pair], [total, 2 * total, 0.5j * total], rtol=1e-6)


@needs_a_driver
def test_a_declared_signature():
    @irad.cuda.grad_jit((float32[:], float32))
    def scale(x, a):
        x[cuda.grid(1)] *= a

    x = Duplicated(np.array([1, 2], np.float32), np.ones(2, np.float32))
    assert scale.grad[1, 2](x, Active(3.0))[1] == 3
    assert_array_equal(x.shadow, [3, 3])


@needs_a_driver
def test_a_tape_follows_only_device_arrays():
    with pytest.raises(IradError, match="not a device array"):
        irad.cuda.Tape().fill(np.zeros(2), 0.0)


@pytest.mark.skipif("mock_driver" not in sys.modules, reason="needs a device with little memory")
def test_a_tape_too_large_for_the_device_changes_nothing():
    @cuda.jit
    def settle(x, rounds):
        for _ in range(rounds if cuda.grid(1) == 0 else 0):
            x[0] = math.cos(x[0])

    x, dx = cuda.to_device(np.ones(1)), cuda.to_device(np.ones(1))
    with pytest.raises(IradError, match="bytes for each of 1,024 threads"):
        autodiff(Reverse, settle[4, 256], Duplicated(x, dx), 50_000)
    assert (x[0], dx[0]) == (1, 1)


@pytest.mark.skipif("mock_driver" not in sys.modules, reason="reads the mock's log")
def test_warm_taped_launches_neither_allocate_nor_wait():
    @cuda.jit
    def settle(x, steps):
        i = cuda.grid(1)
        for _ in range(steps):
            x[i] = math.cos(x[i])

    x, dx = cuda.to_device(np.ones(32)), cuda.to_device(np.ones(32))
    for _ in range(2):
        autodiff(Reverse, settle[1, 32], Duplicated(x, dx), 3)
    (calls := sys.modules["mock_driver"].driver.calls).clear()
    for _ in range(20):
        autodiff(Reverse, settle[1, 32], Duplicated(x, dx), 3)
    assert calls.count("cuLaunchKernelEx") == 20
    assert {"cuMemAlloc", "cuMemFree", "cuMemcpyDtoH", "cuStreamSynchronize", "cuCtxSynchronize"}.isdisjoint(calls)


@pytest.mark.skipif("mock_driver" not in sys.modules, reason="reads the mock's log")
def test_a_drivers_waits_and_allocations_do_not_grow_with_its_launches():
    @cuda.jit
    def mix(new, old, order, a):
        i = cuda.grid(1)
        new[i] = a * math.sin(old[order[i]])

    def program(x, steps):
        old, new, order = cuda.to_device(x), cuda.device_array(4), cuda.to_device([1, 2, 3, 0])
        for turn in range(steps):
            mix[1, 4](new, old, order, x[0] + turn)
            old, new = new, old
        return old[0]

    def slow_calls(steps):
        (calls := sys.modules["mock_driver"].driver.calls).clear()
        gradient(np.ones(4), steps)
        tangent(np.ones(4), np.ones(4), steps)
        return [calls.count(name) for name in ("cuMemAlloc", "cuMemcpyDtoH", "cuStreamSynchronize", "cuCtxSynchronize")]

    gradient, tangent = irad.grad(irad.driver(program)), irad.jvp(irad.driver(program))
    slow_calls(12)
    gc.collect()  # Numba's compiler leaves its callers' frames, and so their arrays, in cycles
    assert slow_calls(12) == slow_calls(4)


@needs_a_driver
def test_a_kernel_from_the_disk_cache(tmp_path):
    path = tmp_path / "cached_kernel.py"
    path.write_text("from numba import cuda\n@cuda.jit(cache=True)\ndef scale(x):\n    x[0] *= GAIN\n")

    def slope(gain):
        kernel = runpy.run_path(str(path), {"GAIN": gain}, __name__)["scale"]
        autodiff(Reverse, kernel[1, 1], x := Duplicated(np.ones(1), np.ones(1)))
        return x.shadow[0], len(kernel.stats.cache_hits)

    assert [slope(2.0), slope(2.0)] == [(2, 0), (2, 1)]
    with pytest.raises(IradError, match="disk cache"):
        slope(3.0)
