"""Places where the C library or the system does something other than what one would expect."""

import math
import platform
import sys

import numpy as np
import pytest
from numba import njit, types
from support import refused

import irad
from irad._runtime.available import memory_bounds
from irad.passes.calculus.partials import function_of
from irad.passes.codegen.instructions import math_symbol
from irad.passes.ir.types import F32, F64


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other C libraries may have no `gamma`")
def test_the_gamma_of_c_is_not_that_of_python():
    gamma = types.ExternalFunction("gamma", types.float64(types.float64))

    @njit
    def logarithm(x):
        return gamma(x)

    assert logarithm(3.0) == pytest.approx(np.log(2))
    with refused(r"return gamma\(x\)", "defvjp"):
        irad.grad(logarithm)(3.0)


def test_names_that_the_c_library_leaves_to_its_users():
    assert not any(map(function_of, ("maximum", "minnumf", "fmuladd", "_exp", "stop")))
    assert [*map(function_of, ("llvm.maximum.f64", "_hypotf", "numba_gammaf"))] == ["maximum", "hypot", "tgamma"]


def test_names_that_windows_lacks(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert [math_symbol("hypot", type) for type in (F32, F64)] == ["_hypotf", "_hypot"]
    assert math_symbol("ldexp", F32).startswith("llvm.")


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_ldexp_down_to_the_least_subnormal(real):
    @njit
    def scaled(x, exponents):
        y = np.empty_like(x)
        for i in range(x.size):
            y[i] = math.ldexp(x[i], exponents[i])
        return y

    limits = np.finfo(real)
    exponents = np.linspace(limits.minexp - limits.nmant, limits.maxexp - 1, 70).astype(np.int32)
    ones = np.ones(70, real)
    assert (irad.jvp(scaled)(ones, ones, exponents)[1] == np.ldexp(ones, exponents)).all()


def test_mount_points_with_unusual_names(tmp_path):
    for folder in ("self", "a b"):
        (tmp_path / folder).mkdir()
    (limit := tmp_path / "a b/memory.max").write_text("1000\n")
    (tmp_path / "self/cgroup").write_text("0::/\n")
    mounts = ["1 0 0:1 / /form\ffeed rw - ext4 disk rw", rf"2 0 0:2 / {tmp_path}/a\040b rw - cgroup2 none rw", ""]
    (tmp_path / "self/mountinfo").write_text("\n".join(mounts))
    assert memory_bounds(tmp_path)[-1][0] == (limit, "", 1)
