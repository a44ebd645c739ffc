"""The same gradients from Enzyme and JAX, where the tool is installed and the workload has a version for it."""

import ctypes
import functools
import importlib.util
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .workload import Arguments, Array, Call

ENZYME = Path(__file__).resolve().parent / "enzyme"


@dataclass(frozen=True)
class Peer:
    variants: tuple[str, ...]
    gradients: Callable[[str, Arguments], dict[str, Call]]  # by variant


def installed() -> list[Peer]:
    peers = []
    prefix = Path(os.environ.get("ENZYME_PREFIX") or Path.home() / ".cache/enzyme-peer")
    if (prefix / "plugin/LLVMEnzyme-15.so").exists() and shutil.which("clang-15") and shutil.which("opt-15"):
        peers.append(Peer(("enzyme", "enzyme-fast"), _enzyme))
    else:
        print("Skipping Enzyme: not installed (bench/enzyme/setup installs it on Debian 12).")
    if importlib.util.find_spec("jax"):
        peers.append(Peer(("jax", "jax-remat"), _jax))
    else:
        print("Skipping JAX: not installed (pip install jax).")
    return peers


def _enzyme(name: str, arguments: Arguments) -> dict[str, Call]:
    source = ENZYME / f"{name}.c"
    if not source.exists():
        return {}
    return {
        "enzyme": _build(source, arguments),
        "enzyme-fast": _build(source, arguments, "-ffast-math", "-fveclib=libmvec"),
    }


def _build(source: Path, arguments: Arguments, *flags: str) -> Call:
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/{source.stem}.so"
        subprocess.run([ENZYME / "cc", source, path, *flags], check=True)
        library = ctypes.CDLL(path)
    x, c, n = arguments
    dx: Array = np.empty_like(x)
    pointers = [a.ctypes.data_as(ctypes.c_void_p) for a in (x, dx, c, np.array(n))]

    def gradient() -> Array:
        dx.fill(0)
        library.gradient(*pointers)
        return dx

    return gradient


def _jax(name: str, arguments: Arguments) -> dict[str, Call]:
    import jax

    from . import jax_versions

    if not hasattr(jax_versions, name):
        return {}
    x, c = jax.device_put(arguments[:2])

    def jitted(**options: object) -> Call:
        gradient = jax.jit(jax.grad(functools.partial(getattr(jax_versions, name), n=arguments[2], **options)))
        return lambda: gradient(x, c).block_until_ready()

    return {"jax": jitted()} | ({"jax-remat": jitted(wrap=jax.checkpoint)} if name in jax_versions.REMAT else {})
