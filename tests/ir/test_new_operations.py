"""An operation that has been given no derivative is refused, and never counts as constant."""

import pytest
from support import refused

import irad
from irad.passes.calculus.partials import PARTIALS


@pytest.mark.parametrize("transform", [irad.grad, lambda f: lambda x: irad.jvp(f)(x, 1.0)], ids=["reverse", "forward"])
def test_an_operation_without_partials_is_refused(transform, monkeypatch):
    monkeypatch.delitem(PARTIALS, "fmul")
    with refused("no derivative is known"):
        transform(lambda x: x * x + x)(2.0)
