"""Finds the views and temporary arrays in a function's typed IR whose uses let capture write them in its own way."""

import operator
from collections import defaultdict
from itertools import takewhile
from typing import Any

import numpy as np
from numba.core import ir, types

from .._emit.slices import is_simple_slicing, parts_of

_BASIC_INDICES = (types.Integer, types.SliceType, types.EllipsisType, types.NoneType)
_SWEEPS = (np.where, np.sum, np.mean, np.max, np.min)
_NOT_ELEMENTWISE = (operator.matmul, operator.imatmul, operator.is_, operator.is_not)
_SIZES = ("shape", "size", "ndim")
_STORES = (ir.SetItem, ir.StaticSetItem)


def index_of(access: Any) -> Any:
    """The variable of a `getitem` or a `setitem`. A constant index may have none."""
    is_static = isinstance(access, ir.StaticSetItem) or getattr(access, "op", "") == "static_getitem"
    return access.index_var if is_static else access.index


def _expression(statement: Any, *kinds: str) -> Any:
    source = statement.value if isinstance(statement, ir.Assign) else None
    return source if isinstance(source, ir.Expr) and source.op in kinds else None


class ArrayUses:
    def __init__(self, function: Any, typemap: Any) -> None:
        self.typemap = typemap
        self.users: dict[str, list[Any]] = defaultdict(list)
        self.definitions: dict[str, list[Any]] = defaultdict(list)
        for statement in (each for block in function.blocks.values() for each in block.body):
            variables = statement.list_vars()
            if isinstance(statement, ir.Assign):
                self.definitions[statement.target.name].append(statement)
                variables.remove(statement.target)
            for variable in variables:
                self.users[variable.name].append(statement)

    def makes_view_for_loops(self, statement: Any) -> bool:
        """Whether it takes a simple slice, of which the function only ever asks the shape, or walks all entries."""
        read = _expression(statement, "getitem", "static_getitem")
        return bool(read) and self._is_simple(read.value, index_of(read)) and self._is_walked(statement.target, set())

    def stores_temporary(self, statement: Any) -> bool:
        """Whether it assigns an array expression, which nothing else holds, to a simple slice with as many axes."""
        if not isinstance(statement, _STORES) or not self._is_simple(statement.target, index_of(statement)):
            return False
        name, parts = statement.value.name, parts_of(self._type(index_of(statement)))
        axes = self._type(statement.target).ndim - sum(isinstance(part, types.Integer) for part in parts)
        made = self.definitions[name][0]
        is_new = bool(_expression(made, "arrayexpr")) and self._only_user(made) is statement
        return is_new and self._is_array(statement.value) and self._type(statement.value).ndim == axes

    def stores_view_onto_itself(self, statement: Any, block: Any) -> bool:
        """Whether it is the last step of `y[i] += z` on a row. That changes nothing, by way of a temporary copy."""
        if not isinstance(statement, _STORES) or not self._is_array(statement.value) or not index_of(statement):
            return False
        ahead = takewhile(lambda each: each is not statement, block.body)
        earlier = [each for each in ahead if isinstance(each, ir.Assign)]
        places = {each.target.name: place for place, each in enumerate(earlier)}
        updated = places.get(statement.value.name)
        update = None if updated is None else _expression(earlier[updated], "inplace_binop")
        if updated is None or not update or not self._is_array(update.lhs) or not self._is_elementwise(update):
            return False
        sliced = places.get(update.lhs.name, updated)
        read = _expression(earlier[sliced], "getitem", "static_getitem")
        if sliced >= updated or not read or not index_of(read) or not self._is_array(statement.target):
            return False
        names = statement.target.name, index_of(statement).name
        is_same = (read.value.name, index_of(read).name) == names and all(places.get(n, -1) < sliced for n in names)
        return is_same and all(isinstance(part, _BASIC_INDICES) for part in parts_of(self._type(index_of(statement))))

    def sum_of(self, statement: Any, block: Any) -> Any:
        """For an array expression of floats that is only summed, in C order, the statement on its line that does so."""
        expression = _expression(statement, "arrayexpr")
        if not expression or not self._is_elementwise(expression) or not self._is_array(statement.target):
            return None
        kinds = [self._type(each) for each in (statement.target, *expression.list_vars())]
        if not isinstance(kinds[0].dtype, types.Float) or any(getattr(kind, "layout", "") == "F" for kind in kinds):
            return None
        user = self._only_user(statement)
        method = _expression(user, "getattr")
        user = self._only_user(user) if method and method.attr == "sum" else user
        call = _expression(user, "call")
        if not call or call.kws or call.vararg or user.loc.line != statement.loc.line:
            return None
        if method:
            is_sum = not call.args
        else:
            is_sum = len(call.args) == 1 and getattr(self._type(call.func), "typing_key", None) is np.sum
        return user if is_sum and any(each is user for each in block.body) else None

    def _only_user(self, definition: Any) -> Any:
        name = definition.target.name
        users = [user for user in self.users[name] if not isinstance(user, ir.Del)]
        return users[0] if len(users) == len(self.definitions[name]) == 1 else None

    def _type(self, variable: Any) -> Any:
        return self.typemap[variable.name]

    def _is_array(self, variable: Any) -> bool:
        own = self._type(variable)
        return type(own) is types.Array and isinstance(own.dtype, types.Number)

    def _is_simple(self, array: Any, index: Any) -> bool:
        return index is not None and is_simple_slicing(self._type(array), self._type(index))

    def _is_elementwise(self, operation: Any) -> bool:
        """With other operands, an operator may be the user's own."""
        if operation.op != "arrayexpr" and operation.fn in _NOT_ELEMENTWISE:
            return False
        kinds = [self._type(each) for each in operation.list_vars()]
        return all(type(kind) is types.Array or isinstance(kind, types.Number | types.Boolean) for kind in kinds)

    def _is_walked(self, view: Any, seen: set[str]) -> bool:
        if view.name in seen:
            return True
        seen.add(view.name)
        return self._is_array(view) and all(self._walks(user, view, seen) for user in self.users[view.name])

    def _walks(self, user: Any, view: Any, seen: set[str]) -> bool:
        if isinstance(user, _STORES):
            return user.target.name != view.name and type(self._type(user.target)) is types.Array
        if isinstance(user, ir.Assign) and isinstance(user.value, ir.Var):
            return self._is_walked(user.target, seen)
        if operation := _expression(user, "inplace_binop"):
            # Numba does not check the shape of the right side, and would read an entry of an empty one.
            is_left = operation.rhs.name != view.name
            return is_left and self._is_elementwise(operation) and self._is_walked(user.target, seen)
        if operation := _expression(user, "binop", "unary"):
            return self._is_elementwise(operation)
        if attribute := _expression(user, "getattr"):
            return attribute.attr in _SIZES
        if call := _expression(user, "call"):
            function = getattr(self._type(call.func), "typing_key", None)
            has_no_out = isinstance(function, np.ufunc) and len(call.args) == function.nin and not function.signature
            return not call.kws and not call.vararg and (has_no_out or any(function is each for each in _SWEEPS))
        return isinstance(user, ir.Del) or bool(_expression(user, "arrayexpr"))
