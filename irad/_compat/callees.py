"""Finds the compiled functions that a statement of Numba's typed IR may call."""

import operator
from collections.abc import Iterator
from typing import Any

from numba.core import ir, types
from numba.core.registry import CPUDispatcher, cpu_target
from numba.np.ufunc.dufunc import DUFunc
from numba.stencils.stencil import StencilFunc

from .compiled import everything_compiled
from .functions import overload_of
from .ufuncs import compiled_kernels, ufunc_of

_OPERATORS = {ir.SetItem: operator.setitem, ir.StaticSetItem: operator.setitem, ir.DelItem: operator.delitem}


def overloads_behind(statement: Any, typemap: Any, calltypes: Any) -> Iterator[Any]:
    """Numba's records of them: for a call, an operator, an index, a property, a ufunc, or a step of a generator."""
    node = statement.value if isinstance(statement, ir.Assign) else statement
    kind = node.op if isinstance(node, ir.Expr) else None
    if isinstance(node, ir.SetAttr):
        yield from _all_of(_property(typemap[node.target.name], node.attr, "set"))
    elif kind == "getattr":
        yield from _all_of(_getters(typemap[node.value.name], node.attr))
    elif kind == "iternext" and isinstance(generator := typemap[node.value.name], types.Generator):
        yield from (each.result for each in everything_compiled() if each.result.signature.return_type == generator)
    elif kind == "call" and isinstance(callee := typemap[node.func.name], types.ClassType):
        yield from _all_of([callee.jit_methods["__init__"]])
    elif kind == "arrayexpr":
        yield from (kernel for ufunc in _ufuncs_in(node.expr) for kernel in compiled_kernels(ufunc))
    elif kind == "call" and (ufunc := ufunc_of(callee)):
        yield from compiled_kernels(ufunc)
    elif kind == "call":
        yield from _called(typemap[node.func.name], calltypes.get(node))
    elif kind or type(node) in _OPERATORS:
        for function in _operators(node):
            yield from _called(_type_of(function), calltypes.get(node))


def stencil_statements(callee: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Those of the kernel, if this is the type of a stencil, each with the types of the variables and of the calls."""
    if isinstance(stencil := getattr(callee, "typing_key", None), StencilFunc):
        for _, _, typemap, calltypes in stencil._type_cache.values():
            for block in stencil.kernel_ir.blocks.values():
                yield from ((statement, typemap, calltypes) for statement in block.body)


def _ufuncs_in(tree: Any) -> list[DUFunc]:
    """An array expression is a variable, a constant, or a function with a list of such operands."""
    function, operands = tree if isinstance(tree, tuple) else (None, [])
    inner = [ufunc for operand in operands for ufunc in _ufuncs_in(operand)]
    return [function, *inner] if isinstance(function, DUFunc) else inner


def _operators(node: Any) -> list[Any]:
    if not isinstance(node, ir.Expr):
        return [_OPERATORS[type(node)]]
    return [node._kws[name] for name in ("fn", "immutable_fn") if name in node._kws]


def _type_of(function: Any) -> Any:
    """None for an operator that Numba knows only in another form, as `@=`."""
    return cpu_target.typing_context._get_global_type(function)


def _all_of(dispatchers: list[Any]) -> list[Any]:
    return [overload for dispatcher in dispatchers for overload in dispatcher.overloads.values()]


def _called(callee: Any, sig: Any) -> list[Any]:
    keys = (tuple(sig.args), (sig.recvr, *sig.args)) if sig else ()
    return [each.overloads[key] for each in _dispatchers(callee) for key in keys if key in each.overloads]


def _dispatchers(callee: Any) -> list[Any]:
    """Those that a call of this type may go to: of a compiled function, a jitclass's method or an overload."""
    if isinstance(callee, types.Dispatcher):
        return [callee.dispatcher]
    if isinstance(callee, types.BoundFunction):
        if function := overload_of(callee.template):
            return _dispatchers(_type_of(function))
        if isinstance(instance := callee.this, types.ClassInstanceType):
            methods = instance.jit_methods | instance.jit_static_methods
            return [method for name, method in methods.items() if callee.typing_key == (types.ClassInstanceType, name)]
    caches = (template._impl_cache for template in getattr(callee, "templates", ()) if overload_of(template))
    return [dispatcher for cache in caches for dispatcher, _ in cache.values() if isinstance(dispatcher, CPUDispatcher)]


def _property(owner: Any, name: str, role: str) -> list[Any]:
    accessors = owner.jit_props.get(name, {}) if isinstance(owner, types.ClassInstanceType) else {}
    return [accessors[role]] if role in accessors else []


def _getters(owner: Any, name: str) -> list[Any]:
    owner = types.unliteral(owner.type if isinstance(owner, types.Optional) else owner)
    templates = [each for each in cpu_target.typing_context._get_attribute_templates(owner) if overload_of(each)]
    functions = [overload_of(each) for each in templates if each._attr == name and not each.is_method]
    return _property(owner, name, "get") + [each for function in functions for each in _dispatchers(_type_of(function))]
