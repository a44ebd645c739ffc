"""Every speed pass shows its rewrite, and has its tests in a `test_rewrites_*.py`. `test_speed_passes` has numbers."""

import importlib
import pkgutil
from pathlib import Path

from pass_cases import HOST, LINES, TESTED

from irad.passes import cpu
from irad.passes.checkpoint.target import Budget, limited
from irad.passes.traceable import traceable


def test_every_speed_pass_has_both_kinds_of_test():
    for path in Path(__file__).parent.glob("test_rewrites_*.py"):
        importlib.import_module(path.stem)
    pipelines = HOST, traceable(LINES), limited(Budget.within(1 << 20), False, 64, LINES)
    names = {each.name for pipeline in pipelines for each in pipeline.passes if each.is_optional}
    assert TESTED["fires"] == TESTED["must not fire"] == names


def test_every_speed_pass_shows_its_rewrite():
    helpers = ("host", "grids", "long_sums", "long_sums.marks", "reads", "vectors", "straight", "vector_math")
    helpers += ("outer_loops", "groups", "nests", "independence", "variance", "widen", "recurrences")
    modules = pkgutil.walk_packages(cpu.__path__, f"{cpu.__name__}.")
    names = [module.name for module in modules if not module.name.endswith(helpers)]
    assert [name for name in names if "=>" not in importlib.import_module(name).__doc__] == []
