"""Checks a tree against the table of operations, and its scopes and types, so that a faulty pass stops at once.

LLVM verifies graphs.
"""

from collections.abc import Sequence

from .operations import FLOAT_ARITHMETIC, INT_ARITHMETIC, LOOPS, OPERATIONS, READS, WRITES
from .ops import Function, Op, Region, Var
from .types import BOOL, I64
from .values import Value


class VerifyError(Exception):
    pass


def verify(function: Function, is_complete: bool = True) -> None:
    """Until a reverse sweep has its tape, it uses values out of scope, and callees lack their final signatures."""
    for op in function.body.walk():
        _verify_shape(op)
        if (is_complete or op.opcode != "invoke") and not _well_typed(op):
            raise VerifyError(f"{op.opcode} has operands of the wrong types")
        if any(result.op is not op for result in op.results):
            raise VerifyError(f"a result of {op.opcode} names another operation")
    if is_complete:
        _verify_scopes(function.body, set(), set())


def _verify_scopes(region: Region, visible: set[Var], defined: set[Var]) -> None:
    def define(variables: Sequence[Var]) -> None:
        if not defined.isdisjoint(variables):
            raise VerifyError("a value is defined twice")
        defined.update(variables)
        visible.update(variables)

    def use(values: Sequence[Value], user: str) -> None:
        for value in values:
            if isinstance(value, Var) and value not in visible:
                raise VerifyError(f"{user} uses a {value.op.opcode if value.op else 'parameter'} that is not in scope")

    define(region.params)
    for op in region.ops:
        use(op.args, op.opcode)
        for inner in op.regions:
            _verify_scopes(inner, visible, defined)
        define(op.results)
    use(region.yields, "a yield")
    visible.difference_update(region.params, *(op.results for op in region.ops))


def _verify_shape(op: Op) -> None:
    if (operation := OPERATIONS.get(op.opcode)) is None:
        raise VerifyError(f"unknown operation {op.opcode!r}")
    has_too_many = len(op.args) > len(operation.operands) and not operation.is_variadic
    if has_too_many or len(op.args) < operation.required:
        raise VerifyError(f"{op.opcode} has {len(op.args)} operands, and takes ({', '.join(operation.operands)})")
    if len(op.regions) != operation.regions:
        raise VerifyError(f"{op.opcode} has {len(op.regions)} regions, and takes {operation.regions}")
    for name, value in vars(op).items():
        if value and name not in operation.attributes:
            raise VerifyError(f"{op.opcode} takes no attribute `{name}`")
    for name in operation.attributes:
        if not hasattr(op, name):
            raise VerifyError(f"{op.opcode} lacks its attribute `{name}`")


def _same_types(*groups: Sequence[Value]) -> bool:
    return len({tuple(value.type for value in group) for group in groups}) == 1


def _well_typed(op: Op) -> bool:
    opcode = op.opcode
    args = op.args
    if opcode in FLOAT_ARITHMETIC or opcode in INT_ARITHMETIC:
        type = op.result.type
        return type.holds_floats == (opcode in FLOAT_ARITHMETIC) and all(arg.type is type for arg in args)
    if opcode in ("icmp", "fcmp"):
        return op.left.type is op.right.type
    if opcode == "select":
        return op.chosen.type is op.otherwise.type is op.result.type
    if opcode == "offset":
        return op.base.type.is_pointer and op.index.type is I64
    if opcode in READS or opcode in WRITES:
        return op.address.type.is_pointer
    if opcode == "exit":
        return op.condition.type is BOOL
    if opcode == "if":
        return op.condition.type is BOOL and _same_types(op.results, *(region.yields for region in op.regions))
    if opcode in LOOPS:
        again, *following = op.body.yields
        has_counters = op.count.type is op.loop_index.type is op.result.type is I64 and again.type is BOOL
        return has_counters and _same_types(op.rest, op.body.params[1:], following, op.results[1:])
    if opcode == "invoke":
        callee = op.invoked.body
        return _same_types(args, callee.params) and _same_types(op.results, callee.yields)
    return True
