"""Answers GradBench's messages, one JSON object a line."""

import importlib
import json
import time
import traceback
from collections.abc import Iterable
from typing import TextIO

from .task import Functions, Json

EVALS = ("hello", "lse", "llsq", "ode", "gmm", "det", "lstm", "ba", "ht", "kmeans", "particle", "saddle")


def serve(messages: Iterable[str], responses: TextIO) -> None:
    for line in messages:
        message = json.loads(line)
        print(json.dumps({"id": message["id"], **_answer(message)}), file=responses, flush=True)


def _answer(message: Json) -> Json:
    if message["kind"] == "start":
        return {"tool": "irad"}
    if message["kind"] not in ("define", "evaluate"):
        return {}
    try:
        functions = _functions_of(message["module"])
        outcome = _evaluate(functions, message["function"], message["input"]) if message["kind"] == "evaluate" else {}
    except Exception:
        return {"success": False, "error": traceback.format_exc()}
    return {"success": True, **outcome}


def _functions_of(module: str) -> Functions:
    if module not in EVALS:
        raise LookupError(f"there is no eval named {module!r}")
    functions: Functions = importlib.import_module(f".{module}", __package__).FUNCTIONS
    return functions


def _evaluate(functions: Functions, name: str, given: Json) -> Json:
    """A first call, which compiles, is reported apart."""
    task, wanted = functions[name](given), given if isinstance(given, dict) else {}
    runs, nanoseconds = max(1, wanted.get("min_runs", 1)), 1e9 * wanted.get("min_seconds", 0)
    timings: list[Json] = []
    while len(timings) <= runs or nanoseconds > 0:
        start = time.perf_counter_ns()
        result = task.function(*task.args)
        elapsed = time.perf_counter_ns() - start
        nanoseconds -= elapsed if timings else 0
        timings.append({"name": "evaluate" if timings else "warmup", "nanoseconds": elapsed})
    return {"output": task.report(result), "timings": timings}
