"""Chooses how a compiled function is called, once for each combination of types and differentiated arguments."""

import contextlib
from collections.abc import Hashable, Sequence
from types import MethodType
from typing import Any

import numpy as np
from numba import typeof
from numba.core import types
from numba.core.dispatcher import Dispatcher
from numba.core.errors import NumbaError

from ..._core.call import Call
from ..._errors import IradError, refusal
from ..._functions.arguments import parameters_of
from ..._functions.overloads import resolve_overload
from ..._tree.leaves import has_floats
from ..calls import follow
from ..frames import here
from ..native_objects import leaves_with_slots
from ..opaque import call_unfollowed, is_identical
from ..reach import reaches_tracked
from ..registry import handles, handles_instances, harmless
from ..run import Run, call_untraced, is_float, this_thread
from ..tape.memory import FLOATS
from .frozen_variables import frozen_variables
from .planning import KernelPlan
from .signatures import Concern, concern_of, describe, is_described_fully, sharing_of
from .stopping import Caller


class Kernel:
    """What one run knows of a dispatcher."""

    def __init__(self, run: Run, dispatcher: Any) -> None:
        self.dispatcher, self._memory = dispatcher, run.memory
        self.arrays: list[Any] = []
        """Its frozen variables that may yet be given differentiated data."""
        self._callers: dict[Hashable, Caller] = {}

    def call(self, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        run = this_thread.run
        if run.memory is not self._memory:  # a follower has outlived its run
            return follow(self.dispatcher)(*args, **keywords)
        run.pauses += 1
        try:
            if keywords:
                args = _positional(self.dispatcher, args, keywords)
            key, regions = describe(run, args)
            caller = self._callers.get(self._full_key(run, key) if self.arrays else key)
            if caller is None:
                caller = _choose(run, self, key, args, regions)
                self._callers[self._full_key(run, key) if self.arrays else key] = caller
            return caller(run, args, regions)
        finally:
            run.pauses -= 1

    def _full_key(self, run: Run, key: Hashable) -> Hashable:
        return key, *(reaches_tracked(run, value) for value in self.arrays)


handles(call_untraced)(harmless)


@handles_instances(Dispatcher)
def _call_first(run: Run, dispatcher: Any, /, *args: Any, **keywords: Any) -> Any:
    """From then on, a shorter way leads to the kernel."""
    if dispatcher.targetoptions.get("forceobj"):
        return follow(dispatcher.py_func)(*args, **keywords)
    if id(dispatcher) not in run.kernels:
        run.kernels[id(dispatcher)] = MethodType(call_untraced, Kernel(run, dispatcher).call)
        run.followers[id(dispatcher)] = dispatcher, run.kernels[id(dispatcher)]
    return run.kernels[id(dispatcher)](*args, **keywords)


def _positional(dispatcher: Any, args: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, ...]:
    given = Call(dispatcher, args, keywords).originals
    last = max(n for n, parameter in enumerate(parameters_of(dispatcher)) if parameter.name in keywords)
    return tuple(given[: last + 1])


def _choose(run: Run, kernel: Kernel, key: Hashable, args: Sequence[Any], regions: Sequence[Any]) -> Caller:
    dispatcher = kernel.dispatcher
    plans: dict[Hashable, KernelPlan] = vars(dispatcher).setdefault("_irad_plans", {})  # of earlier runs too
    key = key, run.options, run.tape.is_forward
    if key in plans and not plans[key].linearization.is_current():
        plans.pop(key, None)
    if (plan := plans.get(key)) is None:
        with contextlib.suppress(IradError, NumbaError, TypeError, ValueError):  # the plain call will raise it again
            resolve_overload(dispatcher, tuple(Call(dispatcher, args, {}).types))
    variables = frozen_variables(dispatcher)
    kernel.arrays = [value for _, value in variables if not isinstance(value, FLOATS)]
    names = [name for name, value in variables if reaches_tracked(run, value)]
    if plan and not names:
        return plan.caller(run)
    concern = concern_of(run, args)
    if (concern is Concern.NONE and not names) or _only_moves_arrays(dispatcher, args):
        return lambda run, args, regions: dispatcher(*args)
    if concern is Concern.GUARDED and not names:
        return lambda run, args, regions: call_unfollowed(run, dispatcher, args, {})
    if None in names:
        problem = "this kernel reads differentiated data as an attribute of a module, which Numba freezes"
        return _Refused(dispatcher, refusal(problem, "Pass it as an argument.", None))
    try:
        plan = KernelPlan(run, dispatcher, args, sharing_of(regions), [name for name in names if name])
        caller = plan.caller(run)
    except (IradError, NumbaError, TypeError, ValueError) as error:
        # If the function itself does not compile, its plain call raises that.
        return _Refused(dispatcher, error if isinstance(error, IradError) else IradError(str(error)))
    if not names and is_described_fully(args):
        plans[key] = plan
    return caller


def _only_moves_arrays(dispatcher: Any, args: Sequence[Any]) -> bool:
    """The methods of typed lists and dicts, where these hold no numbers of their own."""
    is_method = str(dispatcher.py_func.__module__).startswith("numba.typed.")
    return is_method and not any(_holds_numbers(typeof(value)) for value in args)


def _holds_numbers(kind: Any) -> bool:
    if isinstance(kind, types.ListType):
        return _holds_numbers(kind.item_type)
    if isinstance(kind, types.DictType):
        return _holds_numbers(kind.keyvalue_type)
    if isinstance(kind, types.BaseTuple):
        return any(map(_holds_numbers, kind))
    return has_floats(kind) and not isinstance(kind, types.Array | types.ClassInstanceType | types.StructRef)


class _Refused:
    """A kernel without a derivative runs plainly. That is a reason to refuse only if its outputs are used."""

    def __init__(self, dispatcher: Any, error: IradError) -> None:
        self._dispatcher, self._error = dispatcher, error

    def __call__(self, run: Run, args: Sequence[Any], regions: Sequence[Any]) -> Any:
        def call(*args: Any) -> Any:
            run.exposures += 1  # its variables may be all that is differentiated
            return dispatcher(*args)

        dispatcher = self._dispatcher
        error = refusal(f"{self._error}\n\nThe driver calls {dispatcher.__name__} here:", "", here(), type(self._error))
        arrays = [leaf for leaf, _, _ in leaves_with_slots(args) if isinstance(leaf, np.ndarray) and is_float(leaf)]
        copies = list(map(np.array, arrays))
        result = call_unfollowed(run, call, args, {}, error)
        if result is None and all(map(is_identical, arrays, copies)):  # it has written the numbers that were there
            run.tape.block(list(map(run.memory.track, arrays)), error)
        return result
