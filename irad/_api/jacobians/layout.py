"""What the rows and the columns of a Jacobian stand for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numba.core import types

from ..._core.problem import Problem
from ..._functions.arguments import Selector, inputs_of, positions_of
from ..._functions.captured import Captured
from ..._tree.leaves import Typed, keeps_its_shape, member_of, pack


@dataclass(frozen=True)
class JacobianLayout:
    """The columns are the floats of the inputs, by position. The rows are those of the outputs, as `vjp` has them."""

    positions: tuple[int, ...]
    captured: tuple[Captured, ...]
    as_tuple: bool
    outputs: tuple[int, ...] = ()
    outputs_as_tuple: bool = False
    of_gradient: bool = False
    """Whether the result has the structure of what `wrt` names."""

    @classmethod
    def of(cls, function: Any, wrt: Selector, out: Selector | None = None) -> "JacobianLayout":
        outputs = () if out is None else tuple(positions_of(function, out, "out"))
        return cls(*inputs_of(function, wrt), isinstance(wrt, tuple | list), outputs, isinstance(out, tuple | list))

    def chosen(self, inputs: Sequence[Any], pack: Any = tuple) -> Any:
        """What `wrt` names, whether made of types, compiled values or Python's."""
        parts = [inputs[position] for position in self.positions]
        return pack(parts) if self.as_tuple else parts[0]

    def arranged(self, returned: Sequence[Any], inputs: Sequence[Any], pack: Any = tuple) -> Any:
        """The outputs. `returned` is empty if the function returns None."""
        parts = [*returned, *(inputs[position] for position in self.outputs)]
        return parts[0] if len(parts) == 1 and not self.outputs_as_tuple else pack(parts)

    def outputs_type(self, problem: Problem) -> Any:
        returned = [] if problem.result_type == types.none else [problem.result_type]
        return self.arranged(returned, problem.inputs_type, types.BaseTuple.from_types)

    def outputs_of(self, context: Any, builder: Any, result: Typed, inputs: Typed) -> Typed:
        """Borrowed. Where a gradient was left out, its inputs stand in for it."""
        members = [member_of(builder, inputs, (position,)) for position in range(len(inputs[0]))]

        def packed(parts: list[Typed]) -> Typed:
            return pack(context, builder, parts)

        if result[0] != types.none:
            return self.arranged([result], members, packed)  # type: ignore[no-any-return]
        return self.chosen(members, packed) if self.of_gradient else self.arranged([], members, packed)  # type: ignore[no-any-return]

    def has_one_row(self, problem: Problem) -> bool:
        return isinstance(problem.result_type, types.Float) and not self.outputs

    def inputs_keep_their_shape(self, problem: Problem) -> bool:
        return all(keeps_its_shape(problem.inputs_type[position]) for position in self.positions)
