"""Fuses `np.outer` into the one array expression that uses it, so that neither the matrix nor its shadow is made.

    t = np.outer(u, v)          =>          b = c + u[:, None] * v[None, :]
    b = c + t

Each entry is the same product, and so has the same bits. The vectors are copied at the call, since they may change
before the expression runs. Both factors get the whole shape of the matrix, with a stride of zero. The first takes its
name and the second comes last, so that a mismatch of shapes is worded as before.
"""

import operator
from typing import Any

import numpy as np
from numba.core import cgutils, ir, types

from .._compat.values import value_of
from .._tree.emitted.arrays import contiguous_copy, fields_of, shape_of
from .._tree.leaves import Typed
from .array_uses import ArrayUses


class OuterProducts:
    def __init__(self, lowerer: Any, uses: ArrayUses) -> None:
        self.lowerer = lowerer
        self.uses = uses
        self.factors: dict[str, list[Typed]] = {}
        """Of the products that wait for their expression."""

    def lower(self, type: Any, statement: Any, block: Any) -> Any:
        """The value of an assignment, or None if that is not its business."""
        source = statement.value
        if not isinstance(source, ir.Expr):
            return None
        if source.op == "call" and self._is_outer_product(source) and self._has_one_user(statement, block):
            self.factors[statement.target.name] = self._spread(source.args)
            return self.lowerer.context.get_constant_null(type)
        if source.op == "arrayexpr" and any(each.name in self.factors for each in source.list_vars()):
            return self._fuse(source)
        return None

    def _is_outer_product(self, call: Any) -> bool:
        """Of two real vectors of one precision."""
        function = getattr(self.lowerer.typeof(call.func.name), "typing_key", None)
        if function is not np.outer or len(call.args) != 2 or call.kws or call.vararg:
            return False
        a, b = (self.lowerer.typeof(each.name) for each in call.args)
        are_vectors = all(type(each) is types.Array and each.ndim == 1 for each in (a, b))
        return are_vectors and a.dtype == b.dtype and isinstance(a.dtype, types.Float)

    def _has_one_user(self, statement: Any, block: Any) -> bool:
        """An array expression further down the block. A generator could be suspended on the way there."""
        name = statement.target.name
        users = {id(user): user for user in self.uses.users[name] if not isinstance(user, ir.Del)}
        if len(self.uses.definitions[name]) != 1 or len(users) != 1 or self.lowerer.func_ir.is_generator:
            return False
        (user,), places = users.values(), [*map(id, block.body)]
        is_expression = isinstance(user, ir.Assign) and getattr(user.value, "op", "") == "arrayexpr"
        return is_expression and id(user) in places[places.index(id(statement)) :]

    def _spread(self, vectors: list[Any]) -> list[Typed]:
        lowerer, context, builder = self.lowerer, self.lowerer.context, self.lowerer.builder
        copies = [contiguous_copy(context, builder, (lowerer.typeof(v.name), lowerer.loadvar(v.name))) for v in vectors]
        shape = [length for copy in copies for length in shape_of(context, builder, copy)]
        type = types.Array(copies[0][0].dtype, 2, "A")
        size, zero = cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(type.dtype))), cgutils.intp_t(0)
        factors = []
        for copy, strides in zip(copies, ([size, zero], [zero, size]), strict=True):
            vector, view = fields_of(context, builder, copy), context.make_array(type)(context, builder)
            context.populate_array(
                view, data=vector.data, shape=shape, strides=strides, itemsize=size, meminfo=vector.meminfo
            )
            factors.append((type, value_of(view)))
        return factors

    def _fuse(self, expression: Any) -> Any:
        variables = {each.name: each for each in expression.list_vars()}
        operands: dict[str, Typed] = {}
        seconds: dict[str, Any] = {}
        for name in [name for name in variables if name in self.factors]:
            first = variables[name]
            second = ir.Var(first.scope, f"{max(variables)}_factor{len(seconds)}", first.loc)
            operands[first.name], operands[second.name] = self.factors.pop(name)
            seconds[name] = second
        tree = _with_products(expression.expr, seconds)
        fused = ir.Expr(op="arrayexpr", loc=expression.loc, expr=tree, ty=expression.ty)
        context = self.lowerer.context
        result = context.special_ops["arrayexpr"](_WithOperands(self.lowerer, operands), fused)
        for operand in operands.values():
            context.nrt.decref(self.lowerer.builder, *operand)
        return result


def _with_products(tree: Any, seconds: dict[str, Any]) -> Any:
    if isinstance(tree, tuple):
        function, operands = tree
        return function, [_with_products(each, seconds) for each in operands]
    is_product = isinstance(tree, ir.Var) and tree.name in seconds
    return (operator.mul, [tree, seconds[tree.name]]) if is_product else tree


class _WithOperands:
    """A lowerer that has other values for some variables."""

    def __init__(self, lowerer: Any, operands: dict[str, Typed]) -> None:
        self._lowerer = lowerer
        self._operands = operands

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lowerer, name)

    def typeof(self, name: str) -> Any:
        return self._operands[name][0] if name in self._operands else self._lowerer.typeof(name)

    def loadvar(self, name: str) -> Any:
        return self._operands[name][1] if name in self._operands else self._lowerer.loadvar(name)
