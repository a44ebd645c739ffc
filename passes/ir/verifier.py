"""Checks a tree's scopes and types, so that a faulty pass stops at once. LLVM verifies graphs."""

from collections.abc import Sequence

from .ops import FLOAT_ARITHMETIC, INT_ARITHMETIC, LOOPS, Function, Op, Region
from .types import BOOL, I64
from .values import Value, Var


class VerifyError(Exception):
    pass


def verify(function: Function) -> None:
    _verify_region(function.body, set(), set())


def _verify_region(region: Region, visible: set[Var], defined: set[Var]) -> None:
    def define(variables: Sequence[Var]) -> None:
        _require(defined.isdisjoint(variables), "a value is defined twice")
        defined.update(variables)
        visible.update(variables)

    def use(values: Sequence[Value], user: str) -> None:
        for value in values:
            if isinstance(value, Var) and value not in visible:
                raise VerifyError(f"{user} uses a {value.op.opcode if value.op else 'parameter'} that is not in scope")

    define(region.params)
    for op in region.ops:
        use(op.args, op.opcode)
        _require(_well_typed(op), f"{op.opcode} has operands of the wrong types")
        _require(all(result.op is op for result in op.results), f"a result of {op.opcode} names another operation")
        for inner in op.regions:
            _verify_region(inner, visible, defined)
        define(op.results)
    use(region.yields, "a yield")
    visible.difference_update(region.params, *(op.results for op in region.ops))


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise VerifyError(problem)


def _same_types(*groups: Sequence[Value]) -> bool:
    return len({tuple(value.type for value in group) for group in groups}) == 1


def _well_typed(op: Op) -> bool:
    opcode, args = op.opcode, op.args
    if opcode in FLOAT_ARITHMETIC or opcode in INT_ARITHMETIC:
        type = op.result.type
        return type.holds_floats == (opcode in FLOAT_ARITHMETIC) and all(arg.type is type for arg in args)
    if opcode in ("icmp", "fcmp"):
        return args[0].type is args[1].type
    if opcode == "select":
        return args[1].type is args[2].type is op.result.type
    if opcode == "offset":
        return args[0].type.is_pointer and args[1].type is I64
    if opcode in ("load", "store"):
        return args[-1].type.is_pointer
    if opcode == "if":
        return args[0].type is BOOL and _same_types(op.results, *(region.yields for region in op.regions))
    if opcode in LOOPS:
        body = op.body
        counters = args[0].type is body.params[0].type is op.result.type is I64 and body.yields[0].type is BOOL
        return counters and _same_types(args[1:], body.params[1:], body.yields[1:], op.results[1:])
    if opcode == "invoke":
        return _same_types(args, op.payload.body.params) and _same_types(op.results, op.payload.body.yields)
    return True
