"""Files of compiled code, and the folder for irad's own code, which compiles once for each installation.

A file is named by a digest of all that went into it, and led by a checksum. It appears by an atomic rename, so
processes may race to write it. One that fails its checksum is compiled again.
"""

import contextlib
import hashlib
import os
import pickle
import shutil
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target

from .. import passes

SOURCE_FOLDERS = Path(__file__).parents[1], Path(passes.__file__).parent
_NUMBA_SETTINGS = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "USING_SVML", "DEBUG_NRT", "JIT_COVERAGE")
_CHECKSUM_BYTES = 32
_OWN_PREFIX = "irad-compiled-"
_IMPORTED_AT = time.time_ns()


def read_pickle(path: Path) -> Any:
    """None unless the file is whole."""
    try:
        whole = path.read_bytes()
    except OSError:
        return None
    checksum, data = whole[:_CHECKSUM_BYTES], whole[_CHECKSUM_BYTES:]
    return unpickled(data) if _checksum(path, data) == checksum else None


def write_pickle(path: Path, pickled: bytes) -> None:
    """A full or read-only disk only costs the next process its time."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(path, pickled) + pickled)
            os.chmod(draft, 0o644)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)


def unpickled(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except Exception:  # it may name a class that the program no longer has, or has changed
        return None


def _checksum(path: Path, data: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + data).digest()


def environment() -> object:
    """What all compiled code depends on: the versions, the CPU, the settings, and irad's own files."""
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    settings = [os.environ.get("IRAD_DISABLE"), *(getattr(numba.config, name, None) for name in _NUMBA_SETTINGS)]
    return versions, cpu_target.target_context.codegen().magic_tuple(), settings, _source_digest()


def own_file(name: str, *key: object) -> Path | None:
    """Where to keep irad's own code, if anywhere. With the environment, the `repr` of `key` has to tell it all."""
    folder = _own_folder()
    return folder and folder / f"{name}.{_digest(environment(), key)}"


@cache
def _own_folder() -> Path | None:
    """It lies where Numba would cache a function of irad's. Those for irad's earlier files are removed."""
    changes = [max(status.st_mtime_ns, status.st_ctime_ns) for status in _sources().values()]
    if not changes or max(changes) > _IMPORTED_AT:  # the files do not tell which code this process runs
        return None
    try:
        folder = Path(FunctionCache(own_file).cache_path, _OWN_PREFIX + _source_digest())
        outdated = [each for each in folder.parent.glob(_OWN_PREFIX + "*") if each != folder]
    except (OSError, RuntimeError):  # no folder can be written
        return None
    for each in outdated:
        shutil.rmtree(each, ignore_errors=True)
    return folder


@cache
def _source_digest() -> str:
    return _digest([(os.path.basename(path), each.st_size, each.st_mtime_ns) for path, each in _sources().items()])


@cache
def _sources() -> dict[str, os.stat_result]:
    """irad's files, which change more often than its version."""
    paths = []
    for top in SOURCE_FOLDERS:
        for folder, subfolders, names in os.walk(top):
            subfolders[:] = [name for name in subfolders if name != "__pycache__"]
            paths += [os.path.join(folder, name) for name in names if name.endswith((".py", ".ll"))]
    return {path: os.stat(path) for path in sorted(paths) if os.path.exists(path)}


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
