"""What each eval's module offers: `FUNCTIONS`, which turn a message's input into a task."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..workload import Array

Json = Any


@dataclass(frozen=True)
class Task:
    """Only `function(*args)` is timed. `report` gives its result the form that the eval expects."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    report: Callable[[Any], Json] = lambda result: np.asarray(result).tolist()


Functions = dict[str, Callable[[Json], Task]]


def floats(values: Json) -> Array:
    return np.array(values, np.float64)


def sharing(arguments: Callable[[Json], tuple[Any, ...]], **functions: Callable[..., Any]) -> Functions:
    """For functions that take the same arguments, and return numbers or arrays."""

    def prepare(function: Callable[..., Any]) -> Callable[[Json], Task]:
        return lambda given: Task(function, arguments(given))

    return {name: prepare(function) for name, function in functions.items()}
