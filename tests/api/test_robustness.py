"""Interruptions, threads, forks, limits, and memory over many calls."""

import ctypes
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from numba import njit
from support import close, product, refused

import irad
from irad import grad
from irad._core import derivative as adjoint
from irad._runtime.link import link
from irad.passes.importer import limits

X = np.array([2.0, 3.0, 5.0])


def fresh_product():
    return njit(product.py_func)


def run(script, **environment):
    return subprocess.check_output([sys.executable, "-c", script], env=os.environ | environment, text=True).strip()


@pytest.mark.parametrize("stage", ["lower_again", "lift", "plan_tape", "link", "_provide_shadows"])
def test_ctrl_c_during_compilation(stage):
    gradient, limit = grad(fresh_product()), sys.getrecursionlimit()

    def interrupt(frame, event, _):
        if event == "call" and frame.f_code.co_name == stage and "numba/core" not in frame.f_code.co_filename:
            raise KeyboardInterrupt

    sys.setprofile(interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            gradient(X)
    finally:
        sys.setprofile(None)
    assert sys.getrecursionlimit() == limit
    close(gradient(X), [15, 10, 6])


SIGNALLED = """
import gc, signal, sys, irad, numba, numpy as np
from llvmlite.binding import ffi
from numba.core import event

class Sender(event.Listener):
    '''Raises the signal as LLVM returns from its nth call of one function.'''
    def on_start(self, _): pass
    def on_end(self, _):
        frame = sys._getframe()
        while not isinstance(frame.f_locals.get("self"), ffi._lib_fn_wrapper):
            frame = frame.f_back
        self.left -= frame.f_locals["self"]._cfn.__name__ == self.name
        if self.left == 0:
            self.left = -1
            signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
f, x, sender = numba.njit(lambda x: x[0] * x.copy()[1]), np.array([2.0, 3.0]), Sender()
f(x)
for sender.name, sender.left in [("LLVMPY_LinkModules", 1), ("LLVMPY_AddModule", 1), ("LLVMPY_DisposeModule", 1)]:
    try:
        with event.install_listener("numba:llvm_lock", sender):
            irad.grad(f)(x)
    except KeyboardInterrupt:
        gc.collect()
        print("stopped")
print(irad.grad(f)(x), signal.getsignal(signal.SIGINT) is signal.default_int_handler, sys.getprofile())
"""


def test_ctrl_c_as_llvm_takes_over_an_object():
    assert run(SIGNALLED) == "stopped\n" * 3 + "[3. 2.] True None"


def test_threads_compile_and_call_at_once():
    functions = [fresh_product() for _ in range(2)]

    def work(number):
        f = functions[number % 2]
        return irad.vjp(f)(X)[1](1.0) if number % 4 < 2 else grad(f)(X)

    with ThreadPoolExecutor(8) as pool:
        close(list(pool.map(work, range(32))), [[15, 10, 6]] * 32)


FORK = """
import os, numpy as np, irad
f = lambda x: np.sin(x[0] * x[1])
before = irad.grad(f)(np.ones(2))
if not os.fork():
    os._exit(int((irad.grad(f)(np.ones(2)) != before).any() or irad.grad(lambda x: x * x)(3.0) != 6))
print(os.wait()[1], irad.grad(lambda x: x**3)(2.0))
"""


@pytest.mark.long
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork():
    assert run(FORK) == "0 12.0"


WITHOUT_JIT = """
import irad
f = irad.grad_jit(lambda x: x * x)
try:
    f.grad(1.0)
except irad.IradError as error:
    print(f(3.0), "NUMBA_DISABLE_JIT" in str(error))
"""


def test_without_jit():
    assert run(WITHOUT_JIT, NUMBA_DISABLE_JIT="1") == "9.0 True"


def test_an_internal_fault_is_a_refusal(monkeypatch):
    monkeypatch.setattr(adjoint, "capture", lambda *_: {}["gone"])
    with refused("internal KeyError", "support.py", "report"):
        grad(fresh_product())(X)
    monkeypatch.setattr(numba, "version_info", numba.version_info._replace(short=(0, 99)))
    with refused("cannot follow", "numba==0.68"):
        grad(fresh_product())(X)


def test_limits(monkeypatch):
    monkeypatch.setattr(limits, "MOST_LINES", 10)
    with refused("lines of LLVM IR", "support.py"):
        grad(fresh_product())(X)
    monkeypatch.undo()
    monkeypatch.setattr(limits, "DEEPEST", 0)
    with refused("nested more than 0 deep"):
        grad(fresh_product())(X)


@njit
def nested_sines(x, depth):
    return x if depth == 0 else math.sin(nested_sines(x, depth - 1))


def test_recursion_is_refused_before_it_overflows_the_stack():
    def attempt(derivative):
        with refused("recurses too deeply", "stack_size"):
            derivative(10**9)
        return derivative(2)

    derivatives = [
        lambda depth: grad(nested_sines)(0.5, depth),
        lambda depth: irad.jvp(nested_sines)(0.5, 1.0, depth)[1],
        lambda depth: irad.vjp(nested_sines)(0.5, depth)[1](1.0),
    ]
    with ThreadPoolExecutor(1) as pool:
        close(list(pool.map(attempt, derivatives)), [math.cos(math.sin(0.5)) * math.cos(0.5)] * 3)
    with refused("recurses too deeply"):
        irad.hvp(nested_sines)(0.5, 1.0, 10**9)


@pytest.mark.long
@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="reads /proc")
def test_no_growth_over_many_calls():
    @njit
    def checked(x):
        total = 0.0
        for value in x:
            total = math.sin(total * value + 1)
        if x[0] < 0:
            raise ValueError("negative")
        return total

    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    x, gradient, product_with_hessian, forward = np.ones(50), grad(checked), irad.hvp(checked), irad.vjp(checked)

    def calls(count):
        for number in range(count):
            gradient(x), product_with_hessian(x, x)
            with pytest.raises(ValueError, match="negative"):
                gradient(-x)
            if number % 10 == 0:
                forward(x)[1](1.0)

    calls(2000)
    before = resident()
    calls(100_000)
    assert resident() - before < 1_000_000


def test_private_functions_of_a_derivative_capture_no_later_calls():
    caller = "define i64 @{}() {{ %y = call i64 @namesake()  ret i64 %y }}"
    modules = {
        "namesake": "define i64 @namesake() { ret i64 1 }",
        "with_its_own": "define internal i64 @namesake() noinline optnone { ret i64 7 }"
        + caller.format("with_its_own"),
        "with_the_first": "declare i64 @namesake()" + caller.format("with_the_first"),
    }
    found = [
        ctypes.CFUNCTYPE(ctypes.c_int64)(link(*each).get_pointer_to_function(each[0]))() for each in modules.items()
    ]
    assert found == [1, 7, 1]
