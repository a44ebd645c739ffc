"""Holds docs/numpy.md to the tests in this folder, and both to what Numba registers."""

import ast
import re
import weakref
from pathlib import Path

import numpy as np
from numba import njit
from numba.core.registry import cpu_target
from numba.np import ufunc_db

from irad._rules.library.special.partials import PARTIALS

from . import test_arrays, test_linalg, test_python, test_sampling, test_scalar_functions

PAGE = (Path(__file__).parents[2] / "docs/numpy.md").read_text()
MODULES = {"np", "numpy", "linalg", "random", "math", "cmath", "heapq", "operator", "polynomial", "functools"}


def documented(heading):
    """The names in code font, in the table of a section."""
    section = PAGE.split(f"## {heading}\n")[1].split("\n## ")[0]
    return set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", " ".join(re.findall(r"^\|.*", section, re.M))))))


def names_in_tests():
    """The names in the expressions whose derivatives are checked."""
    tables = [test_arrays.FEATURES, test_linalg.RULES, test_python.EXPRESSIONS, test_sampling.LEGACY]
    tables += [test_scalar_functions.REAL, test_scalar_functions.COMPLEX]
    statements = test_arrays.STATEMENTS | test_python.STATEMENTS
    sources = [source for table in (*tables, statements) for group in table.values() for source in group]
    sources += [*statements, *" ".join(test_scalar_functions.HOLOMORPHIC).split()]
    nodes = ast.walk(ast.parse("\n".join(sources)))
    names = {getattr(node, "attr", None) or getattr(node, "id", None) for node in nodes}
    return names | {getattr(np, name).__name__ for name in names if isinstance(getattr(np, str(name), 0), np.ufunc)}


def test_what_is_documented_is_tested():
    assert documented("Differentiated") - MODULES - names_in_tests() == set()
    assert documented("Special functions") == set(PARTIALS)


def test_what_numba_registers_is_documented():
    """Fails when a new release of Numba adds a function."""
    njit(lambda x: x.sum())(np.ones(1))  # loads the registries
    keys = [key() if isinstance(key, weakref.ref) else key for key in list(cpu_target.typing_context._globals)]
    libraries = ("numpy", "math", "cmath", "random", "heapq", "_heapq")
    listed = {key.__name__ for key in keys if (getattr(key, "__module__", None) or "").split(".")[0] in libraries}
    listed |= {ufunc.__name__ for ufunc in ufunc_db.get_ufuncs()}
    transforms = {name + form for name in documented("Fourier transforms") for form in ("", "2", "n")}
    known = documented("Differentiated") | documented("Without floats") | transforms
    assert listed - known <= {"intc", "uintc"}  # types of their own on Windows
