"""Imports run one way. This reads the source, so those inside functions and those only for annotations count too."""

import ast
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = {"irad": ROOT / "irad", "irad.passes": ROOT / "passes"}

# From the bottom up. A file or folder may import from its own line and from earlier ones.
LAYERS = [
    "passes passes.ir passes.runtime",
    "passes.errors passes.interface passes.program",
    "passes.calculus",
    "passes.analysis",
    "passes.scalar",
    "passes.loops",
    "passes.codegen",
    "passes.importer",
    "passes.ad",
    "passes.bounds",
    "passes.decisions",
    "passes.pipeline",
    "passes.threads",
    "passes.cpu",
    "passes.checkpoint passes.traceable",
    "passes.gpu",
    "_annotations _checkout _errors _once",
    "_compat",
    "_emit",
    "_runtime",
    "_tree",
    "_functions",
    "_capture",
    "_core",
    "_rules",
    "_api _mpi",
    "_solvers",
    "_driver",
    "cuda",
    "_bridges _stored",
    "irad",
]
HEIGHTS = {unit: height for height, line in enumerate(LAYERS) for unit in line.split()}


def find_modules():
    for package, folder in FOLDERS.items():
        for path in folder.rglob("*.py"):
            yield ".".join([package, *path.relative_to(folder).with_suffix("").parts]).removesuffix(".__init__"), path


MODULES = dict(find_modules())


def imports_of(module):
    package = module.split(".")[: None if MODULES[module].name == "__init__.py" else -1]
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) + 1 - node.level] if node.level else []
            source = ".".join(filter(None, [*start, node.module]))
            yield from (name if (name := f"{source}.{alias.name}") in MODULES else source for alias in node.names)


IMPORTS = {module: set(imports_of(module)) for module in MODULES}


def unit_of(module):
    parts = module.split(".")[1:] or ["irad"]
    return ".".join(parts[: 2 if parts[0] == "passes" else 1])


def test_every_file_and_folder_has_a_layer():
    assert set(map(unit_of, MODULES)) <= set(HEIGHTS)


def test_nothing_imports_from_a_higher_layer():
    edges = [(module, name) for module, names in IMPORTS.items() for name in names if name in MODULES]
    assert [edge for edge in edges if HEIGHTS[unit_of(edge[0])] < HEIGHTS[unit_of(edge[1])]] == []


def test_no_modules_import_each_other():
    TopologicalSorter(IMPORTS).prepare()


def test_the_compiler_does_not_know_numba():
    imported = {name for module, names in IMPORTS.items() if module.startswith("irad.passes") for name in names}
    assert [name for name in imported if name.startswith(("numba", "numpy"))] == []


def test_the_wheel_has_every_package_and_every_file_of_ir():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    packages = {module: path.parent for module, path in MODULES.items() if path.name == "__init__.py"}
    assert set(settings["packages"]) == set(packages)
    patterns = [(packages[name], each) for name, listed in settings["package-data"].items() for each in listed]
    shipped = {file for folder, pattern in patterns for file in folder.glob(pattern)}
    assert {file for folder in FOLDERS.values() for file in folder.rglob("*.ll")} <= shipped
