"""Refuses to hand differentiated data to another thread or process, where no hook runs."""

import queue
import threading
from typing import Any

from ..code.rewrite import rewritten
from ..frames import GIVE_A_RULE, refused
from ..reach import reaches_tracked
from ..registry import handles
from ..run import Run


@handles(
    threading.Thread.start,
    queue.Queue.put,
    "concurrent.futures.thread:ThreadPoolExecutor.submit",
    "concurrent.futures.process:ProcessPoolExecutor.submit",
    "multiprocessing.process:BaseProcess.start",
    "multiprocessing.queues:Queue.put SimpleQueue.put JoinableQueue.put",
    "multiprocessing.pool:Pool._map_async Pool.apply_async Pool.imap Pool.imap_unordered",
)
def _hand_over(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    if not run.quietly(reaches_tracked, run, args, keywords):
        return run.quietly(function, *args, **keywords)
    if function is queue.Queue.put and threading.active_count() == 1:
        return rewritten(function)(*args, **keywords)
    problem = "differentiated data is handed to another thread or process here, where irad cannot follow it"
    raise run.fail(refused(problem, f"Do the work in this thread; a kernel may still use prange. {GIVE_A_RULE}"))
