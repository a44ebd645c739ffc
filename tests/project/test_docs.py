"""Runs the Python code blocks of each page, in order, as one module. The blocks assert what they claim.

A block that cannot run here, for want of a GPU, follows a line `<!-- not run -->`.
"""

import inspect
import re
import runpy
from pathlib import Path

import pytest

import irad

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.M | re.S)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())]


def source_of(page):
    text, source = page.read_text(), ""
    for block in BLOCK.finditer(text):  # with the page's line numbers, for tracebacks
        source += "\n" * (text.count("\n", 0, block.start(1)) - source.count("\n")) + block[1]
    return source


@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "mpi.md"], ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path):
    """The page on MPI runs under mpiexec, with the other tests of that."""
    source = source_of(page)
    for word, module in {"cuda": "numba_cuda", "torch": "torch", "jax": "jax", "optax": "optax"}.items():
        if word in source:
            pytest.importorskip(module)
    (script := tmp_path / f"{page.stem}.py").write_text(source)
    runpy.run_path(str(script))


def test_the_reference_has_every_public_name_with_its_parameters():
    text = (ROOT / "docs" / "api.md").read_text()
    for name in irad.__all__:
        thing = getattr(irad, name)
        assert f"`{name}" in text and inspect.getdoc(thing)
        if inspect.isfunction(thing) and name != "grad_jit":
            parameters = [p.replace(annotation=p.empty) for p in inspect.signature(thing).parameters.values()]
            assert f"`{name}{inspect.Signature(parameters)}`".replace("'", '"') in text
