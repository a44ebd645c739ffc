"""Runs the Python code blocks of each page, in order, as one module. The blocks assert what they claim.

A block that cannot run here, for want of a GPU, follows a line `<!-- not run -->`.
"""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.M | re.S)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path):
    text, source = page.read_text(), ""
    for block in BLOCK.finditer(text):  # with the page's line numbers, for tracebacks
        source += "\n" * (text.count("\n", 0, block.start(1)) - source.count("\n")) + block[1]
    if "cuda" in source:
        pytest.importorskip("numba_cuda")
    (script := tmp_path / f"{page.stem}.py").write_text(source)
    runpy.run_path(str(script))
