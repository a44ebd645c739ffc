"""Makes tiny programs take the paths that are meant for large ones."""

import functools
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest.mock import patch

from parallel.launches import launches

from irad._core import cached, sweep
from irad.passes.checkpoint import choice, replay
from irad.passes.checkpoint.target import Budget


@contextmanager
def checkpoints():
    """Gives every reverse sweep a limit, with each round a segment of its own. Lists the loops that are replayed."""
    loops, write = [], replay.Replay.write

    def compile_limited(original, problem, *args, **options):
        return original(replace(problem, tape_limit=1 << 20), *args, **options)

    changes = [
        *(
            (module, "compile_derivative", functools.partial(compile_limited, module.compile_derivative))
            for module in (cached, sweep)
        ),
        (Budget, "within", lambda limit: Budget(limit, segment_bytes=0, batch_bytes=0, patience=0)),
        (choice.Chooser, "_tape_rank", lambda *_: 99),  # also where it gains nothing
        (choice, "_STAGES", 0),
        (replay.Replay, "write", lambda self: (loops.append(self.loop), write(self))),
    ]
    with ExitStack() as stack:
        for change in changes:
            stack.enter_context(patch.object(*change))
        yield loops


@contextmanager
def as_if_large(program):
    """Gives the list of replayed loops."""
    with ExitStack() as stack:
        if "prange" in program.source:
            stack.enter_context(launches())
        yield stack.enter_context(checkpoints()) if program.checkpointed else []
