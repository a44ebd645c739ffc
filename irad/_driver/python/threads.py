"""Refuses to hand differentiated data to another thread or process, where no hook runs."""

import sys
import threading
import time
from types import FunctionType
from typing import Any

from ..._capture.references import is_library, named_globals, package_of
from ..code.rewrite import hook, rewritten
from ..code.spins import Spin
from ..frames import GIVE_A_RULE, followed_frames, refused
from ..mappings import require_unshared
from ..neighbours import neighbours_of
from ..opaque import call_opaquely
from ..reach import Reach
from ..registry import handles
from ..run import Run, this_thread

_RECURSIVE = 0  # among the kinds of locks in `multiprocessing`


@handles("concurrent.futures.thread:ThreadPoolExecutor.submit")
def _hand_over(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    _require_untracked(run, [args, keywords])
    return run.quietly(function, *args, **keywords)


@handles(
    "concurrent.futures.process:ProcessPoolExecutor.submit",
    "multiprocessing.process:BaseProcess.start",
    "multiprocessing.queues:Queue.put SimpleQueue.put JoinableQueue.put",
    "multiprocessing.pool:Pool._map_async Pool.apply_async Pool.imap Pool.imap_unordered",
)
def _hand_to_process(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    run.quietly(require_unshared, run)
    return _hand_over(run, function, *args, **keywords)


@handles(
    "os:system fork waitpid read",
    "select:select",
    "socket:socket.recv socket.recv_into socket.recvfrom",
    "subprocess:Popen.__init__ Popen.wait Popen.poll Popen.communicate",
    "multiprocessing.process:BaseProcess.join",
    "multiprocessing.connection:_ConnectionBase.recv _ConnectionBase.recv_bytes _ConnectionBase.poll",
)
def _meet_process(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    run.quietly(require_unshared, run)
    twin = run.quietly(rewritten, function) if type(function) is FunctionType else None
    return twin(*args, **keywords) if twin else call_opaquely(run, function, *args, **keywords)


@handles("_multiprocessing:SemLock.acquire")
def _acquire(run: Run, function: Any, lock: Any, /, *args: Any, **keywords: Any) -> Any:
    """Events and queues are made of semaphores. A recursive lock, as a progress bar has, carries no signal."""
    return (call_opaquely if lock.kind == _RECURSIVE else _meet_process)(run, function, lock, *args, **keywords)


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
    if function is not threading.Thread.join:
        run.quietly(require_unshared, run)
    return run.quietly(function, *args, **keywords)


@hook("spin")
def _spin(spin: Spin) -> None:
    """A loop of the user's that calls something counts as a wait once a turn of it has computed nothing."""
    run = this_thread.run
    if run.tracer is None or not (run.memory.mapped or neighbours_of(run)) or is_library(sys._getframe(1).f_globals):
        return
    turns = neighbours_of(run).turns
    previous, turns[spin] = turns.get(spin), run.tape.recorded
    if spin.is_certain or previous == run.tape.recorded:
        run.quietly(_require_unwatched, run)
        run.quietly(require_unshared, run)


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
