"""irad's own compiled code on disk: its runtime and its library's rules."""

import os
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest
from numba import njit, typeof

from irad._core.cache import library
from irad._rules.library.routes import jit, weigh
from irad._runtime import disk

SMALL = """
import irad
from irad._rules.library.routes import weigh
print(weigh(2.0, 3.0), irad.grad(lambda x: x * x)(3.0), sum(weigh.stats.cache_hits.values()))
"""
COPY = """
import numpy as np
from irad._rules.library.linalg.fortran import fortran_copy
print(*fortran_copy(np.arange(2.0)), sum(fortran_copy.stats.cache_hits.values()))
"""
SOLVE = """
import numpy as np, irad
from numba.core import event
solve = lambda a: np.linalg.solve(a, np.ones(2))[0]
with event.install_recorder("numba:compile") as compiled:
    slopes = irad.grad(solve)(2 * np.eye(2))
print(*slopes[0], any(each.data["dispatcher"].py_func.__name__ == "_solve_and_factor" for _, each in compiled.buffer))
"""


def printed(script, folder):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder)}
    return subprocess.check_output([sys.executable, "-W", "error", "-c", script], env=environment, text=True).split()


def test_it_is_loaded_by_the_next_process_unless_it_is_damaged(tmp_path):
    assert printed(SMALL, tmp_path) == ["6.0", "6.0", "0"]
    assert printed(SMALL, tmp_path) == ["6.0", "6.0", "1"]
    files = list(tmp_path.glob("*/irad-compiled-*/*"))
    assert {file.name.rpartition(".")[0] for file in files} >= {"weigh", "irad.runtime"}
    for file in files:
        content = file.read_bytes()
        file.write_bytes(content[:500] + bytes(each ^ 1 for each in content[500:508]) + content[508:])
    assert printed(SMALL, tmp_path) == ["6.0", "6.0", "0"]


def test_a_loaded_function_returns_arrays_to_python(tmp_path):
    assert printed(COPY, tmp_path) == ["0.0", "1.0", "0"]
    assert printed(COPY, tmp_path) == ["0.0", "1.0", "1"]


@pytest.mark.long
def test_a_rule_that_calls_lapack_compiles_once(tmp_path):
    assert printed(SOLVE, tmp_path) == ["-0.25", "-0.25", "True"]
    assert printed(SOLVE, tmp_path) == ["-0.25", "-0.25", "False"]


@pytest.fixture
def find_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    return disk._own_folder.__wrapped__


def test_the_code_of_other_sources_is_removed(find_folder, monkeypatch):
    old = find_folder()
    disk.write_pickle(old / "entry", b"")
    (old.parent / "unrelated").mkdir()
    monkeypatch.setattr(disk, "_source_digest", lambda: "edited")
    assert find_folder() != old
    assert [each.name for each in old.parent.iterdir()] == ["unrelated"]


def test_nothing_is_kept_if_the_sources_have_changed_since_the_import(find_folder, monkeypatch):
    monkeypatch.setattr(disk, "_IMPORTED_AT", 0)
    assert find_folder() is None


def test_a_folder_that_cannot_be_written_is_no_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(disk, "_own_folder", lambda: tmp_path / "file" / "folder")
    assert jit(weigh.py_func)(2.0, 4.0) == 8


def test_the_users_types_and_functions_are_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "_own_folder", lambda: tmp_path)
    double = njit(lambda x: 2 * x)
    assert jit(lambda x: double(x))(2.0) == 4
    assert not list(tmp_path.iterdir())
    assert library._is_builtin(typeof((np.ones(2), 1, None)))
    assert not library._is_builtin(typeof(namedtuple("Pair", "a b")(1.0, 2.0)))
    assert not library._is_builtin(typeof(np.zeros(2, [("a", float)])))
