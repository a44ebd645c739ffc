"""A plain Python function compiled for one state of its variables, some of which have become hidden parameters."""

import inspect
from collections.abc import Mapping
from types import CellType, FunctionType
from typing import Any

from numba.core import compiler, errors, ir, ir_utils, types, untyped_passes
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.dispatcher import Dispatcher

from .._compat.compiled import assignments
from .._compat.lowering import rebuild_definitions
from .._errors import refusal
from ..passes.ir.ops import Location
from .captured import outside_names
from .reach import functions_run_by
from .rule import rule_of
from .tree_dispatch import TreeDispatcher
from .variables import (
    UNDEFINED,
    Kind,
    Reading,
    Variable,
    is_users_module,
    jitable_options,
    read_after_assignment,
    reads_variables,
    watch_over,
)
from .watch import Watch, mark_harmless

_jitables: dict[Any, tuple[Watch, "Variant"]] = {}  # Numba holds on to these functions for good as well


class SharedVariable(Exception):
    """A callee may read a variable in `wrt`, and the derivative for a hidden parameter would leave that out."""


class Lifted:
    """Stands where a lifted variable was. Numba has no type for it, so a use that `_Lift` misses does not compile."""


def hidden_parameters(function: Any) -> Mapping[Variable, str]:
    """They lead the function's own."""
    return getattr(function, "_irad_hidden", {})


def with_parameters(reading: Reading, lifted: list[Variable]) -> Any:
    """A copy of the function that has nothing in common with the scopes that it came from.

    Numba takes parameters from the signature and matches them by name, so the bytecode stays as it is.
    """
    function, code = reading.function, reading.code

    def value_of(kind: Kind, name: str) -> Any:
        variable = Variable(kind, name)
        return Lifted() if variable in lifted and variable not in reading.in_objmode else reading.values.get(variable)

    names = [name for kind, name, attributes in reading.values if kind is Kind.GLOBAL and not attributes]
    scope = {name: value for name in names if (value := value_of(Kind.GLOBAL, name)) is not UNDEFINED}
    scope |= {name: function.__globals__[name] for name in ("__name__", "__builtins__") if name in function.__globals__}
    values = [value_of(Kind.CELL, name) for name in code.co_freevars]
    cells = tuple(CellType() if value is UNDEFINED else CellType(value) for value in values)
    copy: Any = FunctionType(code.replace(), scope, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__ and dict(function.__kwdefaults__)
    copy.__qualname__, copy.__doc__ = function.__qualname__, function.__doc__
    copy._irad_hidden = _names_for(lifted, {*code.co_varnames, *code.co_cellvars})
    usual = inspect.Parameter.POSITIONAL_OR_KEYWORD
    own = list(inspect.signature(copy).parameters.values())
    own = [each.replace(kind=usual) if each.kind is each.POSITIONAL_ONLY else each for each in own]
    copy.__signature__ = inspect.Signature([*(inspect.Parameter(n, usual) for n in copy._irad_hidden.values()), *own])
    return copy


def _names_for(lifted: list[Variable], taken: set[str]) -> dict[Variable, str]:
    """A variable keeps its name where it can, for `wrt` and for messages."""
    names = {}
    for variable in sorted(lifted, key=lambda each: (len(each.attributes), each.kind is Kind.DEFAULT)):
        name = (variable.name, *variable.attributes)[-1]
        while name in taken or name.rstrip("_") == "tangent":
            name = f"_{name}"
        taken.add(name)
        names[variable] = name
    return {variable: names[variable] for variable in lifted}


class Variant(TreeDispatcher):
    def __init__(self, function: Any, options: Mapping[str, Any]) -> None:
        super().__init__(function, targetoptions=dict(options), pipeline_class=_Pipeline)
        self._read_elsewhere: tuple[int, set[str]] = 0, set()

    def require_unshared(self, names: set[str]) -> None:
        """As far as its overloads show."""
        if self._read_elsewhere[0] != len(self.overloads):
            callees = functions_run_by(self)[1:]
            found = {name for each in callees for name in (*outside_names(each), *each.__code__.co_names)}
            for result in self.overloads.values():  # for what was inlined
                sources = (each.value for each in assignments(result.type_annotation.blocks))
                found |= {source.name for source in sources if isinstance(source, ir.Global | ir.FreeVar)}
            self._read_elsewhere = len(self.overloads), found
        if shared := names & self._read_elsewhere[1]:
            raise SharedVariable(shared)

    def compile(self, sig: Any) -> Any:
        code = self.py_func.__code__
        if assigned := read_after_assignment(code):
            name, line = assigned
            problem = f"this assigns to the nonlocal `{name}`, and Numba would go on with the old value"
            advice = "Use a local variable, and return it. Or keep the value in an array."
            raise refusal(problem, advice, Location(code.co_filename, line, code.co_name))
        try:
            return super().compile(sig)
        except errors.ForceLiteralArg as request:
            if min(request.requested_args) >= len(hidden_parameters(self.py_func)):
                raise
            raise errors.TypingError("a captured variable has to be a constant here", request.loc) from None
        except Exception as error:
            mark_harmless(error)
            raise


class _Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.add_pass_after(_Lift, untyped_passes.InlineClosureLikes)  # ahead of all that looks for constants
        manager.finalize()
        return [manager]


@register_pass(mutates_CFG=False, analysis_only=False)
class _Lift(FunctionPass):
    """Reads lifted variables from their parameters, and calls jitable functions as they are now."""

    _name = "irad_lift"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        function, hidden = state.func_ir, hidden_parameters(state.func_id.func)
        statements = [each for block in function.blocks.values() for each in block.find_insts(ir.Assign)]
        rebuild_definitions(function)
        reads = [(each, read) for each in statements if (read := _read_by(state, each.value))]
        for statement, (variable, value) in reads:
            if variable in hidden:
                name = hidden[variable]
                statement.value = ir.Arg(name, function.arg_names.index(name), statement.loc)
            elif (options := jitable_options(value)) and (reads_variables(value) or rule_of(value)):
                statement.value = ir.Global(value.__name__, _jitable_now(value, options), statement.loc)
            elif _is_inlined(value) and not _makes_functions(statements):  # which may compile only where inlined
                _keep_as_call(function, statement)
        _read_arguments_once(function, statements, set(hidden.values()))
        rebuild_definitions(function)
        return True


def _read_by(state: Any, source: Any) -> tuple[Variable, Any] | None:
    if isinstance(source, ir.Global | ir.FreeVar):
        return Variable(Kind.GLOBAL if isinstance(source, ir.Global) else Kind.CELL, source.name), source.value
    if isinstance(source, ir.Arg) and isinstance(state.args[source.index], types.Omitted):
        return Variable(Kind.DEFAULT, source.name), None
    if isinstance(source, ir.Expr) and source.op == "getattr":
        owner = _read_by(state, ir_utils.guard(ir_utils.get_definition, state.func_ir, source.value))
        if owner and is_users_module(owner[1]):
            return owner[0]._replace(attributes=(*owner[0].attributes, source.attr)), vars(owner[1]).get(source.attr)
    return None


def _is_inlined(value: Any) -> bool:
    """Inlined, it would get today's variables, while Python calls it with those that it has frozen."""
    is_inlined = isinstance(value, Dispatcher) and value.targetoptions.get("inline", "never") != "never"
    return is_inlined and reads_variables(value.py_func)


def _makes_functions(statements: list[Any]) -> bool:
    return any(getattr(statement.value, "op", None) == "make_function" for statement in statements)


def _keep_as_call(function: Any, statement: Any) -> None:
    """Numba does not look for a callee behind a cast."""
    block = next(block for block in function.blocks.values() if any(each is statement for each in block.body))
    callee = block.scope.redefine("callee.hidden", statement.loc)
    position = next(n for n, each in enumerate(block.body) if each is statement)
    block.body.insert(position, ir.Assign(statement.value, callee, statement.loc))
    statement.value = ir.Expr.cast(callee, statement.loc)


def _read_arguments_once(function: Any, statements: list[Any], names: set[str]) -> None:
    """Numba expects each `ir.Arg` once, at the entry. Inlining closures has removed those that nothing used."""
    entry = function.blocks[min(function.blocks)]
    arguments = {}
    for statement in statements:
        source = statement.value
        if not (isinstance(source, ir.Arg) and source.name in names):
            continue
        if source.name not in arguments:
            arguments[source.name] = entry.scope.redefine(f"{source.name}.hidden", entry.loc)
            entry.prepend(ir.Assign(source, arguments[source.name], entry.loc))
        statement.value = arguments[source.name]


def _jitable_now(function: Any, options: dict[str, Any]) -> Variant:
    """Numba's own compilation of it would keep the values that it first saw."""
    if function not in _jitables or not _jitables[function][0].holds():
        _jitables[function] = watch_over(function), Variant(function, options)
    return _jitables[function][1]
