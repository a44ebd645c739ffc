"""Calls the function that has a rule, as Numba compiled it. The passes see no more of it than what it writes."""

from collections.abc import Sequence
from typing import Any

from numba.core import cgutils, imputils, types

from ..._emit import markers
from ..._emit.imitations import running, some_function_of
from ..._errors import definition_of, refusal
from ..._functions.overloads import resolve_overload
from ..._runtime.link import REAL_PREFIX
from ..._tree.emitted.arrays import contiguous_copy
from ..._tree.leaves import Typed, holds, map_leaves, member_of, pack
from ...passes.analysis.points_to import HIDDEN_FOREIGN
from ...passes.interface import Imitation, ReplayPolicy
from ..purity import again_of
from . import contract
from .callee import Callee
from .references import POINTERS, written_pointers
from .state import draws_by_name


class RealCall:
    """With a reverse sweep ahead, the rule's `forward` runs in the function's place."""

    def __init__(self, callee: Callee) -> None:
        self.callee = callee
        self.forward = None if all(level.forward for level in callee.levels) else callee.rule.forward
        contract.require_no_captured_input(callee)
        contract.require_plain_outputs(callee)
        self.overload = self._resolve_forward() if self.forward else callee.compiled.result
        type = self.overload.signature.return_type
        self.returned_type = type[0] if self.forward else type
        contract.require_plain_result(callee, self.returned_type)
        self.replay = self._replay_policy()

    def _replay_policy(self) -> ReplayPolicy:
        if not self.callee.rule.is_pure:
            return again_of(self.overload)
        # One that seeds a generator from its arguments is pure too, but a replay must not leave that seeded.
        draws = not self.callee.is_trusted and draws_by_name(self.overload)
        return ReplayPolicy.DRAWS_UNSEEN if draws else ReplayPolicy.RUNS

    def _resolve_forward(self) -> Any:
        callee = self.callee
        location = definition_of(self.forward and self.forward.py_func)
        overload = resolve_overload(self.forward, tuple(type for type, _ in callee.args))
        type = overload.signature.return_type
        if not (isinstance(type, types.BaseTuple) and len(type) == 2):
            problem = f"the forward function of this rule returns {type}"
            raise refusal(problem, "It has to return (result, saved).", location)
        wanted = callee.compiled.result.signature.return_type
        if callee.context.typing_context.can_convert(type[0], wanted) is None:
            problem = f"the forward function of this rule returns {type[0]} as the result"
            raise refusal(problem, f"It has to return ({wanted}, saved).", location)
        return overload

    def run(self, builder: Any, values: Sequence[Any]) -> tuple[Any, Typed]:
        """Under another name for now, since the stand-in has taken over the real one's. `values` has no defaults."""
        context, args, sig = self.callee.context, self.callee.args, self.overload.signature
        symbol = REAL_PREFIX + self.overload.fndesc.llvm_func_name
        context.active_code_library.real_functions[symbol] = self.overload.library
        function_type = context.call_conv.get_function_type(sig.return_type, sig.args)
        function = cgutils.get_or_insert_function(builder.module, function_type, symbol)
        passed = dict(zip(self.callee.passed, values, strict=True))
        cast = [context.cast(builder, passed.get(n), args[n][0], type) for n, type in enumerate(sig.args)]
        status, value = context.call_conv.call_function(builder, function, sig.return_type, sig.args, cast)
        return status, (sig.return_type, imputils.fix_returning_optional(context, builder, sig, status, value))

    def call(self, writes: contract.UndeclaredWrites) -> tuple[Typed, list[Typed]]:
        """New references to the result, and to what `forward` has saved if there is one."""
        callee = self.callee
        context, builder = callee.context, callee.builder
        whole = self._call_unseen()
        returned = member_of(builder, whole, (0,)) if self.forward else whole
        saved = [member_of(builder, whole, (1,))] if self.forward else []
        contract.refuse_shared_outputs(callee)
        writes.refuse()
        self.returned_outputs = contract.returned_outputs(callee, returned)
        contract.refuse_shared_results(callee, returned, self.returned_outputs)
        result = map_leaves(context, builder, returned, self._in_known_memory)
        context.nrt.decref(builder, *returned)
        return result, saved

    def _call_unseen(self) -> Typed:
        callee, type = self.callee, self.overload.signature.return_type
        context, args, passed = callee.context, callee.args, callee.passed

        def emit(inner: Any, values: Sequence[Any]) -> Any:
            status, (_, value) = self.run(inner, values)
            with cgutils.if_unlikely(inner, status.is_error):
                context.call_conv.return_status_propagate(inner, status)
            return value

        unchecked = [n for n in passed if holds(args[n][0], types.IteratorType)]
        if self.replay is not ReplayPolicy.NEVER and any(holds(args[n][0], POINTERS) for n in passed):
            unchecked += written_pointers(context, self.overload)
        writes = [passed.index(position) for position in (*callee.rule.outputs, *unchecked)]
        values = [args[n][1] for n in passed]
        value = context.outline(callee.builder, type, values, emit, writes, self.replay, imitation=self._imitation())
        if self.replay is ReplayPolicy.NEVER and not callee.is_trusted:
            markers.call(callee.builder, HIDDEN_FOREIGN, [])
        return type, value

    @property
    def may_be_tried(self) -> bool:
        """At compile time. Only a library's function may, since the user's own must not run on made-up numbers."""
        dispatcher = self.forward or self.callee.compiled.dispatcher
        has_wrapper = not dispatcher.targetoptions.get("no_cpython_wrapper")
        return self.callee.is_trusted and self.callee.rule.is_pure and has_wrapper

    def _imitation(self) -> Imitation:
        if self.may_be_tried:
            return running(self.overload, [type if value is not None else None for type, value in self.callee.args])
        return some_function_of(self.overload.signature.return_type)

    def _in_known_memory(self, leaf: Typed) -> Typed:
        """The passes did not see the real function allocate its result, so it moves to memory that they know."""
        context, builder = self.callee.context, self.callee.builder
        if isinstance(leaf[0], types.Array):
            return leaf[0], contiguous_copy(context, builder, leaf)[1]
        context.nrt.incref(builder, *leaf)
        return leaf

    def with_outputs(self, returned: Typed) -> Typed:
        """What a rule knows as the result: `returned`, then the arguments in `out`."""
        callee = self.callee
        written = [callee.args[position] for position in callee.rule.outputs]
        parts = written if written and returned[0] == types.none else [returned, *written]
        if len(parts) == 1 and not callee.rule.outputs_as_tuple:
            return parts[0]
        return pack(callee.context, callee.builder, parts)

    def return_from(self, result: Typed) -> None:
        """Ends the stand-in, with the part of `with_outputs` that the function returns."""
        callee, rule = self.callee, self.callee.rule
        context, builder = callee.context, callee.builder
        if self.returned_type == types.none:
            value = context.get_dummy_value()
        elif rule.outputs or rule.outputs_as_tuple:
            value = builder.extract_value(result[1], 0)
        else:
            value = result[1]
        type = callee.compiled.result.signature.return_type
        value = context.cast(builder, value, self.returned_type, type)
        context.call_conv.return_value(builder, context.get_return_value(builder, type, value))
