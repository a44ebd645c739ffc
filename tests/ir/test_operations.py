"""The table of operations, what the verifier makes of it, and the rewriter."""

import pytest

from irad.passes.ir.builder import Builder
from irad.passes.ir.operations import OPERATIONS, READS, WRITES, define
from irad.passes.ir.ops import Function, Op, Region, Var
from irad.passes.ir.parser import parse_module
from irad.passes.ir.printer import print_function
from irad.passes.ir.rewrite import Rewriter, erase_all
from irad.passes.ir.types import F64, PTR
from irad.passes.ir.values import TRUE, i64
from irad.passes.ir.verifier import VerifyError, verify
from irad.passes.scalar.simplify import simplify


def start():
    body = Region([x := Var(F64), p := Var(PTR)])
    return body, Builder(body.ops), x, p


def opcodes(code):
    return [op.opcode for op in code.walk()]


def test_an_operand_has_its_name_wherever_it_stands():
    _, builder, x, p = start()
    store, load = builder.store(x, p), builder.load(F64, p).op
    assert (store.value, store.address, load.address) == (x, p, p)
    store.address = other = Var(PTR)
    assert store.args == [x, other]
    with pytest.raises(AttributeError, match="load has no operand `value`"):
        _ = load.value


def test_the_table_names_only_what_an_operation_can_have():
    for opcode, operation in OPERATIONS.items():
        assert all(name in Op.__annotations__ or hasattr(Op, name) for name in operation.attributes), opcode
        assert set(operation.linear_in) <= set(operation.operands), opcode
        assert "address" in operation.operands or opcode not in READS | WRITES, opcode


def test_an_opcode_has_one_meaning():
    with pytest.raises(ValueError, match="twice"):
        define("load", "value address")


@pytest.mark.parametrize(
    "write, complaint",
    [
        (lambda b, x, p: b.op("frobnicate", [x]), "unknown operation"),
        (lambda b, x, p: b.op("store", [p]), "has 1 operands"),
        (lambda b, x, p: b.op("fneg", [x, x], [F64]), "has 2 operands"),
        (lambda b, x, p: b.op("store", [p, x]), "wrong types"),
        (lambda b, x, p: b.op("if", [TRUE]), "has 0 regions"),
        (lambda b, x, p: b.load(F64, p, stride=8), "takes no attribute `stride`"),
        (lambda b, x, p: b.value("offset", [p, i64(1)]), "lacks its attribute `stride`"),
    ],
)
def test_the_verifier_knows_the_table(write, complaint):
    body, *rest = start()
    write(*rest)
    with pytest.raises(VerifyError, match=complaint):
        verify(Function("f", body))


def test_a_copy_has_attributes_of_its_own():
    _, builder, x, p = start()
    store = builder.store(x, p, alignment=8)
    copy = store.copy(store.args)
    store.alignment = 1
    assert copy.alignment == 8


def test_only_operations_with_equal_attributes_are_shared():
    body, builder, x, _ = start()
    body.yields = [builder.value("math", [x], function=name) for name in ("sin", "cos", "sin")]
    simplify(body)
    assert [op.function for op in body.ops] == ["sin", "cos"]
    assert "[function=cos]" in print_function(Function("f", body))


def test_a_replacement_reaches_every_use():
    body, builder, x, p = start()
    difference = builder.value("fsub", [x, x])
    twice = builder.value("fsub", [difference, x])
    with builder.inside(builder.branch(TRUE).body):
        store = builder.store(twice, p)
    body.yields = [twice]
    with Rewriter(body) as rewriter:
        for op in body.walk():
            if op.opcode == "fsub":
                before = rewriter.before(op)
                rewriter.replace(op, before.value("fadd", [op.left, before.value("fneg", [op.right])]))
        assert opcodes(body) == ["fsub", "fsub", "if", "store"]
    verify(Function("f", body))
    assert opcodes(body) == ["fneg", "fadd", "fneg", "fadd", "if", "store"]
    assert store.value is body.yields[0] is body.ops[3].result


def test_a_chain_of_replacements_is_followed():
    body, builder, x, _ = start()
    body.yields = [builder.value("freeze", [builder.value("freeze", [x])])]
    with Rewriter(body) as rewriter:
        for op in body.walk():
            rewriter.replace(op, op.value)
    assert (body.ops, body.yields) == ([], [x])


def test_new_operations_can_be_edited_and_outlast_their_anchor():
    body, builder, x, p = start()
    store = builder.store(x, p)
    with Rewriter(body) as rewriter:
        load = rewriter.after(store).load(F64, p)
        rewriter.after(load.op).value("fneg", [load])
        rewriter.before(store).op("tape.forget")
        rewriter.at_start(body).value("freeze", [x])
        rewriter.erase(store)
    assert opcodes(body) == ["freeze", "tape.forget", "load", "fneg"]


def test_a_graph_is_edited_as_a_tree_is():
    (graph,) = parse_module("define i64 @f(i64 %x) {\nfence release\n%y = freeze i64 %x\nret i64 %y\n}").graphs.values()
    erase_all(graph, lambda op: op.opcode == "fence")
    freeze, end = graph.walk()
    with Rewriter(graph) as rewriter:
        rewriter.replace(freeze, freeze.value)
    assert (graph.walk(), end.args) == ([end], graph.params)
