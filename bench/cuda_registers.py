"""Registers and spills as NVIDIA's ptxas reports them. The `cuda` extra installs it, and it needs no GPU."""

import importlib
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numba
from numba import cuda

import irad.cuda
from irad.cuda._numba.capture import _some_device

from .cuda_kernels import Workload


class Usage(NamedTuple):
    registers: int
    spilled_bytes: int


def assemble(ptx: str, cc: tuple[int, int]) -> Usage:
    ptxas = importlib.import_module("cuda.pathfinder").find_nvidia_binary_utility("ptxas")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [ptxas, "-v", f"-arch=sm_{cc[0]}{cc[1]}", "kernel.ptx", "-o", "kernel.cubin"]
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if run.returncode:
            raise RuntimeError(run.stderr)
    registers, spills = (re.findall(pattern, run.stderr) for pattern in (r"Used (\d+) registers", r"(\d+) bytes spill"))
    return Usage(int(registers[0]), sum(map(int, spills)))


def usage(workload: Workload, cc: tuple[int, int]) -> tuple[Usage, Usage, Usage]:
    """Of the kernel, irad's adjoint and the hand-written one."""
    signature = tuple(map(numba.typeof, workload.arguments(32)))
    adjoint = irad.cuda.compile_ptx(workload.kernel, signature, tuple(range(len(signature))), cc, workload.block)
    by_hand = _plain_ptx(workload.by_hand, (*signature, *signature[1:]), cc)
    return assemble(_plain_ptx(workload.kernel, signature, cc), cc), assemble(adjoint, cc), assemble(by_hand, cc)


def _plain_ptx(kernel: Any, signature: tuple[Any, ...], cc: tuple[int, int]) -> str:
    with _some_device():
        return str(cuda.compile_ptx(kernel.py_func, signature, cc=cc)[0])
