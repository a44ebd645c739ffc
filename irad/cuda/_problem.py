"""All that decides which code is compiled for a kernel or device function."""

from dataclasses import dataclass
from typing import Any

from .._errors import IradError, definition_of, refusal
from .._functions.arguments import parameters_of
from .._once import once
from ..passes.gpu.interface import Geometry, Purpose
from ..passes.interface import Role
from ._parameters import KernelLeaf, leaves_of


@dataclass(frozen=True)
class DeviceProblem:
    function: Any
    signature: tuple[Any, ...]
    purpose: Purpose
    roles: tuple[Role, ...]
    """One for each argument."""
    geometry: Geometry = Geometry()  # noqa: RUF009 (it is frozen)
    aliases: tuple[tuple[int, int], ...] = ()
    """Leaves that share memory with an earlier leaf, by number, each with the first of those."""
    forward: bool = False
    follow_path: bool = False
    may_assume: bool = True
    """Whether the code may rest on premises about the shapes of a launch."""
    may_gather_sums: bool = True

    @once
    def leaves(self) -> list[KernelLeaf]:
        return leaves_of(self.function, self.signature, is_kernel=self.purpose is not Purpose.FUNCTION)

    def role(self, leaf: KernelLeaf) -> Role:
        return self.roles[leaf.path[0]] if leaf.has_floats else Role.CONSTANT

    def takes_tangent(self, leaf: KernelLeaf) -> bool:
        """Whether the root takes its tangent by value, where it would otherwise take a pointer to its shadow."""
        return self.forward and not leaf.is_array and self.role(leaf) is not Role.CONSTANT

    def memory(self, number: int) -> int:
        return dict(self.aliases).get(number, number)

    def refusal(self, problem: str, advice: str) -> IradError:
        return refusal(problem, advice, definition_of(self.function.py_func))

    def require_floats(self) -> None:
        for position in (position for position, role in enumerate(self.roles) if role is not Role.CONSTANT):
            leaves = [leaf for leaf in self.leaves if leaf.path[0] == position]
            name = parameters_of(self.function)[position].name
            if not any(leaf.has_floats for leaf in leaves):
                raise self.refusal(
                    f"`{name}` holds no floats, so it has no derivative", "Pass it as Const, or as floats."
                )
            if any(leaf.is_half and not leaf.is_half_array for leaf in leaves):
                problem = f"`{name}` holds 16-bit floats, which have a derivative only in an array of float16"
                raise self.refusal(problem, "Use float32.")
