"""Random programs, with each round of a loop a segment of its own. For a long run: pytest --long --programs 1000"""

import functools
import itertools
from dataclasses import replace
from random import Random

import pytest
from fuzz.check import check, run_references
from fuzz.generator import generate
from fuzz.program import Unsuitable

from irad._numba import cached, sweep
from irad.passes.checkpoints import choice, replay
from irad.passes.checkpoints.target import Budget


@pytest.fixture
def replayed_loops(monkeypatch):
    """Gives every reverse sweep a limit, also that of `autodiff`, and lists the loops that are checkpointed."""
    loops, write = [], replay.Replay.write

    def compile_limited(original, problem, *args, **options):
        return original(replace(problem, tape_limit=1 << 20), *args, **options)

    for module in (cached, sweep):
        monkeypatch.setattr(module, "compile_adjoint", functools.partial(compile_limited, module.compile_adjoint))
    monkeypatch.setattr(Budget, "within", lambda limit: Budget(limit, segment_bytes=0, batch_bytes=0, patience=0))
    monkeypatch.setattr(choice.Chooser, "_tape_rank", lambda *_: 99)  # also where it gains nothing
    monkeypatch.setattr(choice, "_STAGES", 0)
    monkeypatch.setattr(replay.Replay, "write", lambda self: (loops.append(self.loop), write(self)))
    return loops


@pytest.mark.parametrize("share", [0.1, pytest.param(1, marks=pytest.mark.long)])
def test_checkpointed_gradients_match_the_oracle(share, replayed_loops, pytestconfig, tmp_path):
    count, stream = int(share * pytestconfig.getoption("programs")), f"{pytestconfig.getoption('program_seed')}/{share}"
    programs = (generate(Random(f"{stream}/{number}")) for number in itertools.count())
    with_loops = (p for p in programs if p.source.count("for ") > 1)
    for program in itertools.islice(with_loops, count):
        try:
            check(program, run_references(program, tmp_path))
        except Unsuitable:
            continue
        except Exception as error:
            raise AssertionError(f"The program:\n\n{program}") from error
    assert len(replayed_loops) >= count // 3
