"""Lets a package that builds on this one, as that for MPI does, take part in every derivative."""

from collections.abc import Iterable
from typing import Any, Protocol

from .problem import Problem


class Extension(Protocol):
    def before_return(self, context: Any, builder: Any) -> None:
        """Adds to the end of a root function."""

    def refuse_checkpoints(self, problem: Problem, externals: Iterable[str]) -> None:
        """Raises if the problem has a tape limit, and a call among `externals` rules that out."""

    def refuse_local_sweeps(self, dispatcher: Any, transform: str) -> None:
        """Raises if other processes take part in the compiled function, and so could not follow a choice made here."""


EXTENSIONS: list[Extension] = []


def refuse_local_sweeps(dispatcher: Any, transform: str) -> None:
    for extension in EXTENSIONS:
        extension.refuse_local_sweeps(dispatcher, transform)
