"""A user's function, for one structure and one set of types of its arguments, as a `Flat` function."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from .._errors import IradError, definition_of, refusal
from .arguments import Skeleton
from .flat import Flat, Shape


@dataclass(frozen=True)
class CallKind:
    skeleton: Skeleton
    inputs: tuple[Any, ...]
    """An array type for each array and number."""
    outputs: tuple[int, ...]
    """The arguments that `out` names."""
    outputs_as_tuple: bool
    result_dtype: Callable[[Any], Any]
    """The dtype that the framework has in place of another."""


class CallPlan:
    flat: Flat
    result: Skeleton
    """That of a tuple of one, whose arrays are the outputs of `flat`."""

    def __init__(self, origin: Any, names: Sequence[str], kind: CallKind) -> None:
        self._origin = origin
        self._kind = kind
        owners = [path[0] for path in kind.skeleton.array_paths]
        self._buffers = [leaf for position in kind.outputs for leaf, owner in enumerate(owners) if owner == position]
        """The leaves of the input that come back as the last leaves of the result."""
        for position in set(kind.outputs) - set(owners):
            raise self._refusal(
                f"out names `{names[position]}`, which holds no array", "Name the arrays that it writes."
            )

    def rebuild(self, arrays: Iterable[Any]) -> Any:
        """The result. What follows its arrays is ignored."""
        if self.result.treedef.children[0].is_leaf:  # the common case, a few microseconds sooner
            return next(iter(arrays))
        return self.result.unflatten(arrays)[0]

    def _refusal(self, problem: str, advice: str) -> IradError:
        return refusal(problem, advice, definition_of(self._origin))

    def _arranged(self, parts: list[Any], pack: Callable[[list[Any]], Any]) -> Any:
        """`parts` are what the function returns, unless that is None, and the arguments that `out` names."""
        if not parts:
            raise self._refusal("this function returns nothing", "Name the arguments that it writes with out=.")
        return parts[0] if len(parts) == 1 and not self._kind.outputs_as_tuple else pack(parts)

    def shapes(self, leaves: Sequence[Any], given: Callable[[], Any] | None) -> tuple[Shape, ...] | None:
        """Those of the outputs, unless only a run would show them. `given` calls the user's `result_shapes`."""
        ranks = [type.ndim for type in self.flat.outputs[: len(self.flat.outputs) - len(self._buffers)]]
        if not any(ranks):
            returned: list[Shape] = [()] * len(ranks)
        elif given is None:
            return None
        else:
            returned = self._match(given(), ranks)
        return (*returned, *(tuple(getattr(leaves[leaf], "shape", ())) for leaf in self._buffers))

    def _match(self, given: Any, ranks: list[int]) -> list[Shape]:
        """Numbers and `out` arrays may be listed or left out."""
        wanted = [rank for rank in ranks if rank]
        shapes = [shape for shape in shapes_in(given) if shape]
        buffers = [rank for leaf in self._buffers if (rank := self.flat.inputs[leaf].ndim)]
        if list(map(len, shapes)) not in (wanted, wanted + buffers):
            raise self._refusal(
                f"result_shapes gives {given!r}, but this function returns arrays with {wanted} axes",
                "It has to give the shape of the one array, or a tuple with a shape for each.",
            )
        return [shapes.pop(0) if rank else () for rank in ranks]


def shapes_in(given: Any) -> list[Shape]:
    if hasattr(given, "shape") and given.shape != () and not isinstance(given, tuple):
        return [tuple(given.shape)]
    if not isinstance(given, tuple | list):
        return [] if given is None or hasattr(given, "shape") else [(given,)]
    if all(hasattr(item, "__index__") and getattr(item, "shape", ()) == () for item in given):
        return [tuple(given)]
    return [shape for item in given for shape in shapes_in(item)]
