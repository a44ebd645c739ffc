"""Refuses to hand differentiated data to another thread or process, where no hook runs."""

import threading
from typing import Any

from ..frames import GIVE_A_RULE, refused
from ..reach import Reach
from ..registry import handles
from ..run import Run


@handles(
    threading.Thread.start,
    "concurrent.futures.thread:ThreadPoolExecutor.submit",
    "concurrent.futures.process:ProcessPoolExecutor.submit",
    "multiprocessing.process:BaseProcess.start",
    "multiprocessing.queues:Queue.put SimpleQueue.put JoinableQueue.put",
    "multiprocessing.pool:Pool._map_async Pool.apply_async Pool.imap Pool.imap_unordered",
)
def _hand_over(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    _require_untracked(run, [args, keywords])
    return run.quietly(function, *args, **keywords)


@handles(threading.Condition.notify)
def _wake(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Queues, events and barriers all end here. A thread that is running already may share what has been written."""
    _require_untracked(run, [thread for thread in threading.enumerate() if thread is not threading.current_thread()])
    return run.quietly(function, *args, **keywords)


def _require_untracked(run: Run, roots: list[Any]) -> None:
    if run.quietly(Reach, run, roots, into_methods=True).is_tracked:
        problem = "differentiated data is handed to another thread or process here, where irad cannot follow it"
        raise run.fail(refused(problem, f"Do the work in this thread; a kernel may still use prange. {GIVE_A_RULE}"))
