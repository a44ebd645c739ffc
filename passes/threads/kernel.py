"""A loop as a function of a job and a slot, which runs one block of its iterations."""

from dataclasses import dataclass

from ..ir.builder import Builder
from ..ir.ops import Op, Region, Var, definition
from ..ir.rewrite import clone, clone_region
from ..ir.types import I64, PTR
from ..ir.values import Value
from ..loops.bodies import free_variables, remap_index
from .job import Job, Slot, read, words_for

_ADDRESS_ARITHMETIC = ("add", "sub", "mul", "shl", "or", "xor", "offset")


@dataclass(frozen=True)
class Kernel:
    body: Region
    loop: Op

    @property
    def slot(self) -> Var:
        return self.body.params[1]

    def copy(self) -> tuple["Kernel", dict[Op, Op]]:
        """With the copy of each operation."""
        body = clone_region(self.body, {})
        twins = dict(zip(self.body.walk(), body.walk(), strict=True))
        return Kernel(body, twins[self.loop]), twins


def make_kernel(loop: Op, initial: list[Value]) -> tuple[Kernel, dict[Value, int], dict[Var, Var]]:
    """The loop's variables start from `initial`.

    Also gives the word of the job that holds each value from outside, and a variable, still to be defined, for the
    kernel's own copy of each `alloca`.
    """
    body = Region([Var(PTR), Var(PTR)])
    job, slot = body.params
    builder = Builder(body.ops, loop.location)
    inputs: dict[Value, int] = {}
    stack: dict[Var, Var] = {}
    copies: dict[Value, Value] = {}
    next_word = int(Job.INPUTS)

    def bring(value: Value) -> None:
        nonlocal next_word
        if not isinstance(value, Var) or value in copies:
            return
        if value.op in loop.parallel.calls.stack:
            copies[value] = stack[value] = Var(PTR)
        elif op := definition(value, *_ADDRESS_ARITHMETIC):  # repeated, so that neighbouring addresses still look it
            for arg in op.args:
                bring(arg)
            body.ops.append(clone(op, copies))
        else:
            inputs[value] = next_word
            copies[value] = read(builder, value.type, job, next_word)
            next_word += words_for(value.type)

    for value in free_variables(loop):
        bring(value)
    start, iterations = (read(builder, I64, slot, word) for word in (Slot.START, Slot.ITERATIONS))
    block = clone(loop, copies)
    block.args = [iterations, *initial]
    block.parallel = None
    remap_index(block, lambda top, index: top.add(start, index, "nuw nsw"))
    body.ops.append(block)
    return Kernel(body, block), inputs, stack
