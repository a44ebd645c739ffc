"""The private names of Numba and llvmlite stand in `irad/_compat`, and those of numba-cuda in `irad/cuda/_numba`."""

import ast
import inspect
import re
import sys
from pathlib import Path

import llvmlite
import numba

import irad  # noqa: F401 (its classes are inspected)

PACKAGE = Path(__file__).resolve().parents[2] / "irad"
FILES = [file for file in PACKAGE.rglob("*.py") if not {"_compat", "_numba"} & set(file.relative_to(PACKAGE).parts)]
NODES = [(file, node) for file in FILES for node in ast.walk(ast.parse(file.read_text()))]
PRIVATE = re.compile(r"_[a-zA-Z]")
PYTHONS_OWN = {"_fields", "_make", "_replace", "_asdict", "_getframe", "_objects"}


def defined_by(package):
    text = "\n".join(file.read_text("utf-8") for file in Path(package.__file__).parent.rglob("*.py"))
    return set(re.findall(r"(?:def |class |\.|^ *)(_\w+)(?:\(|:| =)", text, re.M)) - PYTHONS_OWN


def own_names():
    """Those that irad's classes give to their methods, their fields and their instances."""
    for _, node in NODES:
        if isinstance(node, ast.ClassDef):
            for inner in ast.walk(node):
                if isinstance(inner, ast.FunctionDef):
                    yield inner.name
                elif isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Store):
                    yield inner.id
                elif isinstance(inner, ast.Attribute) and isinstance(inner.ctx, ast.Store) and is_on_self(inner):
                    yield inner.attr


def is_on_self(attribute):
    return ast.unparse(attribute.value) in ("self", "cls", "super()")


def test_no_private_attribute_is_used_elsewhere():
    theirs = (defined_by(numba) | defined_by(llvmlite)) - set(own_names())
    found = []
    for file, node in NODES:
        if isinstance(node, ast.Attribute):
            name = node.attr
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr"):
            name = getattr(node.args[1], "value", None)
        else:
            continue
        if name in theirs and PRIVATE.match(name):
            found.append(f"{file.relative_to(PACKAGE)}:{node.lineno} {name}")
    assert not found, "\n".join(found)


def test_no_private_name_is_imported_elsewhere():
    imports = [(file, node) for file, node in NODES if isinstance(node, ast.ImportFrom) and not node.level]
    found = [
        f"{file.relative_to(PACKAGE)}:{node.lineno} {alias.name}"
        for file, node in imports
        for alias in node.names
        if node.module.startswith(("numba", "llvmlite")) and "._" in f"{node.module}.{alias.name}"
    ]
    assert not found, "\n".join(found)


def is_outside_compat(module):
    return module.startswith("irad.") and not re.search("_compat|_numba", module)


def test_no_private_method_is_replaced_elsewhere():
    modules = [module for name, module in sys.modules.items() if name.startswith("irad.")]
    kinds = {each for module in modules for each in vars(module).values() if inspect.isclass(each)}
    found = [
        f"{kind.__name__}.{name}"
        for kind in kinds
        if is_outside_compat(kind.__module__)
        for name, method in vars(kind).items()
        if PRIVATE.match(name) and inspect.isroutine(method)
        for base in kind.__mro__
        if base.__module__.startswith(("numba", "llvmlite")) and name in vars(base)
    ]
    assert not found, "\n".join(sorted(found))
