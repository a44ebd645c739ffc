"""Runs the Python code blocks of each page, in order, as one module. The blocks assert what they claim.

A block that cannot run here follows a line `<!-- not run -->`. A `text` block holds what the page's code prints.
"""

import importlib
import inspect
import re
import runpy
from pathlib import Path

import pytest

from irad._core.options import DEFAULTS, Keywords

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.M | re.S)
OUTPUT = re.compile(r"^```text\n(.*?)^```", re.M | re.S)
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
OPTIONAL = {"cuda": "numba_cuda", **{name: name for name in ("torch", "jax", "optax", "iminuit", "pytensor")}}


def text_of(page):
    return page.read_text(encoding="utf-8")


def source_of(page):
    text, source = text_of(page), ""
    for block in BLOCK.finditer(text):  # with the page's line numbers, for tracebacks
        source += "\n" * (text.count("\n", 0, block.start(1)) - source.count("\n")) + block[1]
    return source


@pytest.mark.parametrize(
    "page", [page for page in PAGES if source_of(page) and page.name != "mpi.md"], ids=lambda page: page.name
)
def test_code_blocks_run(page, tmp_path, capsys):
    """The page on MPI runs under mpiexec, with the other tests of that."""
    source = source_of(page)
    for word, module in OPTIONAL.items():
        if word in source:
            pytest.importorskip(module)
    (script := tmp_path / f"{page.stem}.py").write_text(source, encoding="utf-8")
    runpy.run_path(str(script))
    printed = capsys.readouterr().out
    for expected in OUTPUT.findall(text_of(page)):
        assert expected in printed


def prose_of(page):
    return re.sub(r"^```.*?^```", "", text_of(page), flags=re.M | re.S)


def links_of(page):
    """The file and the anchor of each link within the repository."""
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose_of(page)))
    parts = [target.partition("#") for target in targets if "://" not in target]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in parts]


def anchors_of(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_resolves():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links_of(page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]
    assert broken == []


def test_the_contents_list_every_page():
    contents = ROOT / "docs" / "README.md"
    assert set(ROOT.glob("docs/*.md")) - {file for file, _ in links_of(contents)} == {contents}


def spelled_out(function):
    """Its signature without annotations, and with the options that `**keywords` stands for."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name == "keywords":
            for name in Keywords.__annotations__:
                parameters.append(inspect.Parameter(name, parameter.KEYWORD_ONLY, default=getattr(DEFAULTS, name)))
        else:
            parameters.append(parameter.replace(annotation=parameter.empty))
    return str(inspect.Signature(parameters)).replace("'", '"')


@pytest.mark.parametrize("package", ["irad", "irad.cuda"])
def test_the_reference_has_every_public_name_with_its_parameters(package):
    if package == "irad.cuda":
        pytest.importorskip("numba_cuda")
    module, text = importlib.import_module(package), text_of(ROOT / "docs" / "api.md")
    for name in module.__all__:
        thing = getattr(module, name)
        is_error = inspect.isclass(thing) and issubclass(thing, Exception)
        parameters = spelled_out(thing) if callable(thing) and not is_error else ""
        assert f"`{name}{parameters}`" in text
        assert inspect.getdoc(thing)
