"""Refuses to hand differentiated data to another thread or process, where no hook runs."""

import threading
import time
from typing import Any

from ..._capture.references import is_library, named_globals, package_of
from ..frames import GIVE_A_RULE, followed_frames, refused
from ..neighbours import neighbours_of
from ..reach import Reach
from ..registry import handles
from ..run import Run


@handles(
    "concurrent.futures.thread:ThreadPoolExecutor.submit",
    "concurrent.futures.process:ProcessPoolExecutor.submit",
    "multiprocessing.process:BaseProcess.start",
    "multiprocessing.queues:Queue.put SimpleQueue.put JoinableQueue.put",
    "multiprocessing.pool:Pool._map_async Pool.apply_async Pool.imap Pool.imap_unordered",
)
def _hand_over(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    _require_untracked(run, [args, keywords])
    return run.quietly(function, *args, **keywords)


@handles(threading.Thread.start)
def _start(run: Run, function: Any, thread: Any) -> Any:
    neighbours_of(run).add(thread)
    return _hand_over(run, function, thread)


@handles(time.sleep, threading.Thread.join, threading.Condition.wait)
def _wait(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    """A thread that polls needs no signal, but the driver has to wait for its answer.

    Only threads of the packages that wait count. Those of a notebook or a progress bar can reach almost anything.
    """
    run.quietly(_require_unwatched, run)
    return run.quietly(function, *args, **keywords)


def _require_unwatched(run: Run) -> None:
    packages = {package_of(frame.f_globals) for frame in followed_frames() if not is_library(frame.f_globals)}
    frames = neighbours_of(run).frames(packages)
    variables = [[*frame.f_locals.values(), *named_globals(frame.f_code, frame.f_globals)] for frame in frames]
    _require_untracked(run, [variables, neighbours_of(run).started(packages)])


@handles(threading.Condition.notify)
def _wake(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Queues, events and barriers all end here. A thread that is running already may share what has been written."""
    _require_untracked(run, [thread for thread in threading.enumerate() if thread is not threading.current_thread()])
    return run.quietly(function, *args, **keywords)


def _require_untracked(run: Run, roots: list[Any]) -> None:
    if run.quietly(Reach, run, roots, into_methods=True).is_tracked:
        problem = "differentiated data is handed to another thread or process here, where irad cannot follow it"
        raise run.fail(refused(problem, f"Do the work in this thread; a kernel may still use prange. {GIVE_A_RULE}"))
