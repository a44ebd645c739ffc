"""Takes the tests of strong zeros off the critical path of a recurrence, by a branch that the processor predicts.

    for i in range(n):                                      for i in range(n):
        d = d * s[i] if d != 0 and s[i] != 0 else 0   =>        p = d * s[i]
                                                                if isnan(p): p = p if d != 0 and s[i] != 0 else 0
                                                                d = p

A product with a zero factor is a zero or a NaN, so the selection can only change a NaN, or the sign of a zero. The
branch would keep a loop scalar, so this is left to those in which each iteration waits for an earlier one.

It pays where a selection goes through mask registers, which are slow to fill. Elsewhere the selection is faster.
"""

from ...analysis.addresses import sources
from ...analysis.reductions import Reductions
from ...ir.builder import Builder
from ...ir.ops import Op, Region, definition
from ...ir.values import FALSE, Value, number_of
from ...loops.inner_loops import InnerLoop, for_each_inner_loop

_MOST_PRODUCTS = 64  # a longer iteration does not wait much, and its branches would take long to compile


def branch_on_nans(body: Region) -> None:
    def rewrite(loop: InnerLoop) -> None:
        products = list(filter(_is_strong_product, loop.inside))
        if 0 < len(products) <= _MOST_PRODUCTS and _is_recurrence(loop):
            for select in products:
                _branch(loop, select)

    for_each_inner_loop(body, rewrite)


def _is_strong_product(op: Op) -> bool:
    if op.opcode != "select" or not op.result.type.is_float or number_of(op.otherwise) != 0:
        return False
    product = definition(op.chosen, "fmul", "fneg")
    if product is None or "nsz" not in product.flags:  # the function's own zeros keep their signs
        return False
    tested = _tested_for_zero(op.condition)
    return tested is not None and tested <= set(sources(op.chosen, through=("fmul", "fneg")))


def _tested_for_zero(condition: Value) -> set[Value] | None:
    """Values of which one is zero wherever the condition fails."""
    if (test := definition(condition, "fcmp")) and test.predicate == "une" and number_of(test.right) == 0:
        return {test.left}
    if (both := definition(condition, "select")) and both.otherwise is FALSE:
        first, second = _tested_for_zero(both.condition), _tested_for_zero(both.chosen)
        return first | second if first and second else None
    return None


def _is_recurrence(loop: InnerLoop) -> bool:
    reductions = Reductions(loop.op)
    others = (each for each in loop.op.carried() if each.param.type.is_float and not reductions.additions(each.param))
    return any(each.param in sources(each.following, within=loop.varying) for each in others)


def _branch(loop: InnerLoop, select: Op) -> None:
    builder = loop.rewriter.before(select)
    product = builder.value("freeze", [select.chosen])  # a branch on poison would be undefined
    branch = builder.branch(builder.compare("uno", product, product))
    branch.is_cold = True
    is_nan, is_number = branch.regions
    with builder.inside(is_nan):
        is_nan.yields.append(builder.select(_copy_test(builder, select.condition), product, select.otherwise))
    is_number.yields.append(product)
    loop.rewriter.replace(select, branch.add_result(product.type))


def _copy_test(builder: Builder, condition: Value) -> Value:
    """LLVM would leave it ahead of the branch if other products share a part of it."""
    if (op := definition(condition, "fcmp", "select")) is None:
        return condition
    args = op.args if op.opcode == "fcmp" else [_copy_test(builder, arg) for arg in op.args]
    builder.ops.append(copy := op.copy(args))
    return copy.result
