"""The shadows that a caller gives to `autodiff`: checks them, before anything runs, and updates them."""

import dataclasses
import numbers
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._annotations import Const, Duplicated
from .._tree.footprints import overlapping_pairs
from .._tree.leaves import Path
from .._tree.nodes import children_like, children_of, make_node, set_child
from .._tree.values import float_leaves
from .entries import Entry
from .problem import Problem


@dataclasses.dataclass(frozen=True)
class _Array:
    path: Path
    name: str
    value: Any
    shadow: Any
    in_tuples: bool


class ShadowBuffers:
    def __init__(self, problem: Problem, annotated: Sequence[Any]) -> None:
        self.problem, self.annotated, self.is_forward = problem, annotated, problem.is_forward
        self.arrays: list[_Array] = []
        indirect = []
        for position, arg in enumerate(annotated):
            shadow, is_duplicated = getattr(arg, "shadow", None), isinstance(arg, Duplicated)
            if not self._visit(arg.value, shadow, is_duplicated, (position,), problem.input_names[position], True):
                indirect.append(position)
        self.indirect = tuple(indirect)
        """Duplicated arguments that are more than arrays in tuples. They are seeded like results, then assigned."""
        self.twins = tuple(self._find_twins().items())

    def _visit(self, value: Any, shadow: Any, duplicated: bool, path: Path, name: str, in_tuples: bool) -> bool:
        """Returns whether the native code can use the shadow as it is."""
        duplicated = duplicated and bool(float_leaves(value))
        if isinstance(value, np.ndarray):
            if duplicated:
                self._check_array(name, value, shadow)
            self.arrays.append(_Array(path, name, value, shadow if duplicated else None, in_tuples))
            return True
        if (node := children_of(value)) is None or not (duplicated or isinstance(value, tuple | dict)):
            if duplicated and self.is_forward and not isinstance(shadow, numbers.Number):
                raise self.problem.refusal(f"the tangent of `{name}` is not a number", "Pass one, such as 1.0.")
            if duplicated and in_tuples and not self.is_forward:
                problem = f"`{name}` is a number, so reverse mode cannot update its shadow in place"
                raise self.problem.refusal(problem, "Annotate the argument as Active, and its derivative is returned.")
            return not duplicated
        try:
            parts = children_like(list(node), shadow) if duplicated else [None] * len(node)
        except ValueError:
            problem = f"the shadow of `{name}` has another structure"
            raise self.problem.refusal(problem, f"Use irad.make_zero({name}).") from None
        is_tuple, usable = isinstance(value, tuple), []
        for n, ((key, child), part) in enumerate(zip(node.items(), parts, strict=True)):
            usable.append(self._visit(child, part, duplicated, (*path, n), f"{name}[{key!r}]", in_tuples and is_tuple))
        return is_tuple and isinstance(shadow, tuple) and all(usable) if duplicated else True

    def _check_array(self, name: str, value: Any, shadow: Any) -> None:
        if not isinstance(shadow, np.ndarray):
            fault = f"is a {type(shadow).__name__}, not an array"
        elif shadow.shape != value.shape:
            fault = f"has shape {shadow.shape}, not {value.shape}"
        elif shadow.dtype == value.dtype.newbyteorder() != value.dtype:
            fault = f"has dtype {shadow.dtype}, whose byte order is not this machine's"
        elif shadow.dtype != value.dtype:
            fault = f"has dtype {shadow.dtype}, not {value.dtype}"
        else:
            return
        raise self._unfit(name, fault)

    def _unfit(self, name: str, fault: str) -> Exception:
        return self.problem.refusal(
            f"the shadow of `{name}` {fault}", f"Pass a fresh one, such as np.zeros_like({name})."
        )

    def _find_twins(self) -> dict[Path, Path]:
        first: dict[object, Path] = {}
        twins = {}
        for array in self.arrays:
            position = array.path[0]
            is_constant = isinstance(self.annotated[position], Const)
            if array.in_tuples and position not in self.indirect and (array.shadow is not None or is_constant):
                original = first.setdefault((_identity(array.value), _identity(array.shadow)), array.path)
                if original != array.path:
                    twins[array.path] = original
        return twins

    def check(self, entry: Entry) -> list[_Array]:
        """Refuses the overlaps that would spoil a derivative, and returns the shadows to be summed separately."""
        problem, twins = entry.problem, dict(self.twins)
        written = {problem.leaves[number].path for number, _ in entry.derivative.written}
        distinct = [array for array in self.arrays if array.shadow is not None and array.path not in twins]

        def is_written(array: _Array) -> bool:
            return any(array.path[:length] in written for length in range(1, len(array.path) + 1))

        def changes(array: _Array) -> bool:
            return is_written(array) or not self.is_forward

        for array in filter(changes, distinct):
            if not array.shadow.flags.writeable:
                raise self._unfit(array.name, "is read-only")
            if overlaps_itself(array.shadow):
                raise self._unfit(array.name, "has entries that share memory")

        owners, overlapping = [*distinct, *self.arrays], set()
        pairs = overlapping_pairs([*(array.shadow for array in distinct), *(array.value for array in self.arrays)])
        for first, second in sorted(pair for pair in pairs if pair[0] < len(distinct)):
            array, other = owners[first], owners[second]
            if second >= len(distinct):
                if changes(array) or is_written(other):
                    text = f"the shadow of `{array.name}` overlaps the argument `{other.name}`"
                    raise problem.refusal(text, f"Give it memory of its own, such as np.zeros_like({array.name}).")
                continue
            is_assigned = not self.is_forward and any(each.path[0] in self.indirect for each in (array, other))
            if is_assigned or is_written(array) or is_written(other):
                text = f"the shadows of `{array.name}` and `{other.name}` overlap, so one would overwrite the other"
                raise problem.refusal(text, "Give each a shadow of its own.")
            overlapping.add(second)
        return [distinct[position] for position in sorted(overlapping)]

    @contextmanager
    def separated(self, entry: Entry) -> Iterator[tuple[Any, ...]]:
        """The shadows for the native code, none of which overlap: of two that do, one is summed separately."""
        shadows = tuple(
            None if n in self.indirect else getattr(a, "shadow", None) for n, a in enumerate(self.annotated)
        )
        sums = []
        for array in self.check(entry):
            sums.append((array.shadow, part := np.zeros_like(array.shadow)))
            shadows = _replaced(shadows, array.path, part)
        yield shadows
        for total, part in sums:
            total += part


def assign(shadow: Any, values: Any) -> Any:
    """Writes a tree's floats into one like it, in place wherever that is possible, and returns what to keep."""
    if not float_leaves(values):
        return shadow
    if isinstance(shadow, np.ndarray):
        shadow[...] = values
        return shadow
    if (node := children_of(shadow)) is None:
        return values
    new = children_like(list(node), values)
    children = {key: assign(child, value) for (key, child), value in zip(node.items(), new, strict=True)}
    if isinstance(shadow, tuple):
        return make_node(type(shadow), list(children), list(children.values()))
    for key, child in children.items():
        if child is not node[key]:
            set_child(shadow, key, child)
    return shadow


def overlaps_itself(array: Any) -> bool:
    covered = array.itemsize
    for stride, length in sorted((abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1):
        if stride < covered:
            return bool(array.size)
        covered += stride * (length - 1)
    return False


def _identity(array: Any) -> object:
    return None if array is None else (array.ctypes.data, array.shape, array.strides, array.dtype)


def _replaced(tree: Any, path: Path, leaf: Any) -> Any:
    return (*tree[: path[0]], _replaced(tree[path[0]], path[1:], leaf), *tree[path[0] + 1 :]) if path else leaf
