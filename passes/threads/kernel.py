"""A loop as a function of a job and a slot, which runs one block of its rounds."""

from dataclasses import dataclass

from ..ir.builder import Builder
from ..ir.ops import Op, Region, Var, definition
from ..ir.rewrite import clone, clone_region, substitute, uses
from ..ir.types import I64, PTR
from ..ir.values import Value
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


def defined_in(loop: Op) -> set[Value]:
    regions = loop.body.regions()
    params = [param for region in regions for param in region.params]
    return {*params, *(result for region in regions for op in region.ops for result in op.results)}


def make_kernel(loop: Op, initial: list[Value]) -> tuple[Kernel, dict[Value, int], dict[Var, Var]]:
    """The loop's variables start from `initial`.

    Also gives the word of the job that holds each value from outside, and a variable, still to be defined, for the
    kernel's own copy of each `alloca`.
    """
    body = Region([Var(PTR), Var(PTR)])
    builder, (job, slot) = Builder(body.ops, loop.location), body.params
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
            inputs[value], copies[value] = next_word, read(builder, value.type, job, next_word)
            next_word += words_for(value.type)

    own = defined_in(loop)
    for value in uses(loop)[len(loop.args) :]:
        if value not in own:
            bring(value)
    start, rounds = (read(builder, I64, slot, word) for word in (Slot.START, Slot.ROUNDS))
    block = clone(loop, copies)
    block.args, block.parallel = [rounds, *initial], None
    top, index = Builder([], loop.location), Var(I64)
    substitute(block.body, {block.body.params[0]: top.add(start, index, "nuw nsw")})
    block.body.params[0], block.body.ops[:0] = index, top.ops
    body.ops.append(block)
    return Kernel(body, block), inputs, stack
