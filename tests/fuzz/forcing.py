"""Makes tiny programs take the paths that are meant for large ones."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from parallel.launches import launches

from irad._core.problem import Problem
from irad.passes.checkpoint import choice, replay
from irad.passes.checkpoint.target import Budget


@contextmanager
def checkpoints():
    """Gives every reverse sweep a limit, with each iteration a segment. Lists the loops that are replayed."""
    loops, write = [], replay.SegmentWriter.write

    changes = [
        (Problem, "tape_limit", property(lambda self: 1 << 20, lambda self, value: None)),
        (Budget, "within", lambda limit: Budget(limit, segment_bytes=0, batch_bytes=0, patience=0)),
        (choice.Chooser, "_tape_rank", lambda *_: 99),  # also where it gains nothing
        (choice, "_STAGES", 0),
        (replay.SegmentWriter, "write", lambda self: (loops.append(self.loop), write(self))),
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
