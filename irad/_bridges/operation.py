"""What the operations of both frameworks share: the function's parameters, and a plan for each kind of call."""

import functools
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numba import from_dtype
from numba.core import errors

from .._api.following import by_name, is_followed, wanted_by
from .._compat.compiled import BY_ADDRESS_ABOVE
from .._core.dispatch import as_dispatcher
from .._core.front_ends import front_end_of
from .._functions.arguments import Selector, positions_of
from .._functions.captured import original_of
from .._functions.pickling import reduce_to_call
from .._functions.plain import Binding
from .._tree.byte_order import require_native_order
from .._tree.values import copy_tree
from .arguments import NUMBERS, Skeleton, split
from .call_plan import CallKind, CallPlan
from .compiled_plan import CompiledPlan
from .flat import Shape, array_type
from .host_call import HostFunction
from .host_plan import HostPlan


class Wrapper:
    """Stands for a function, under its name and with its parameters."""

    transform = ""

    def __init__(self, f: Any, dispatcher: Any, out: Selector | None, *options: Any) -> None:
        functools.update_wrapper(self, dispatcher.py_func, updated=())
        self._dispatcher, self._out, self._recipe = dispatcher, out, (f, out, *options)
        self._outputs = () if out is None else tuple(positions_of(dispatcher, out, "out"))
        self._outputs_as_tuple = isinstance(out, tuple | list)
        self._signature = inspect.signature(dispatcher.py_func, follow_wrapped=False)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        raise NotImplementedError

    def __repr__(self) -> str:
        return (
            f"irad.{self.transform}({self._dispatcher.__name__}{'' if self._out is None else f', out={self._out!r}'})"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        f, *options = self._recipe
        bridge = getattr(sys.modules[__package__], self.transform)
        return reduce_to_call(bridge, f, **dict(zip(("out", "result_shapes"), options, strict=False)))

    @classmethod
    def _rebuild(cls, recipe: tuple[Any, ...]) -> "Wrapper":
        """Pickles of version 0.1 call this."""
        return cls(*recipe)

    def _positional(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> Sequence[Any]:
        if not keywords and len(args) == len(self._signature.parameters):
            return args
        bound = self._signature.bind(*args, **keywords)
        bound.apply_defaults()
        return (*bound.args, *bound.kwargs.values())


class Operation(Wrapper):
    leaf_kinds: tuple[type, ...] = ()

    def __init__(self, f: Any, out: Selector | None, result_shapes: Callable[..., Any] | None) -> None:
        function = HostFunction(f) if front_end_of(f) else as_dispatcher(f)
        super().__init__(f if front_end_of(f) else function, function, out, result_shapes)
        self._result_shapes = result_shapes
        self._plans: dict[object, CallPlan] = {}
        self._operations: dict[Any, Self] = {}

    def _as_now(self, method: Callable[[Self, Sequence[Any]], Any], args: Sequence[Any]) -> Any:
        """Calls `method`, for a plain function on the operation of its variant, whose leaves include the variables.

        So a derivative that runs the function again has the values of the call that it belongs to.
        """
        if not is_followed(self._dispatcher):
            return method(self, args)

        def call(bound: Binding) -> Any:
            return method(self._operation_of(bound), (*self._hidden(bound), *args))

        return original_of(self._dispatcher).run(call, wanted_by(self._dispatcher), self._passes)

    def _bind(self) -> Binding:
        bound: Binding = original_of(self._dispatcher).bind(wanted_by(self._dispatcher), self._passes)
        return bound

    def _hidden(self, bound: Binding) -> Sequence[Any]:
        """Copies, since a framework may keep an array for the backward pass."""
        return [copy_tree(value) for value in bound.hidden]

    def _operation_of(self, bound: Binding) -> Self:
        function, given, count = self._dispatcher.on(bound.variant), self._result_shapes, len(bound.hidden)
        if function not in self._operations:
            out = by_name(self._dispatcher, self._out, "out")
            self._operations[function] = type(self)(function, out, given and (lambda *args: given(*args[count:])))
        return self._operations[function]

    def _passes(self, value: Any) -> bool:
        """Whether a variable can be a leaf. A large array is better read in place than copied into each call."""
        skeleton, leaves = split((value,), NUMBERS)
        if skeleton.treedef.children[0].is_leaf and not leaves:
            return False
        require_native_order(leaves, "a variable of this function")
        arrays = list(map(np.asarray, leaves))
        if not all(array.dtype.kind in "biufc" for array in arrays):
            return False
        is_exact = all(self._keeps(array.dtype) for array in arrays)
        is_small = all(array.nbytes <= BY_ADDRESS_ABOVE for array in arrays)
        return (is_exact and is_small) or not isinstance(value, (*NUMBERS, tuple))  # Numba compiles in no others

    def _keeps(self, dtype: Any) -> bool:
        """Whether the framework leaves data of this type as it is."""
        return True

    def _split(self, args: Sequence[Any]) -> tuple[Skeleton, list[Any]]:
        skeleton, leaves = split(args, self.leaf_kinds)
        require_native_order(leaves)
        return skeleton, leaves

    def _plan(
        self, skeleton: Skeleton, kinds: list[tuple[Any, int]], result_dtype: Callable[[Any], Any], args: Sequence[Any]
    ) -> CallPlan:
        """`kinds` has the NumPy dtype and the rank of each leaf."""
        key = skeleton, *kinds, result_dtype
        try:
            plan = self._plans.get(key)
        except TypeError as error:
            raise TypeError(
                f"{self!r} takes tensors, arrays and numbers; tuples, lists, dicts and dataclasses of them; and "
                f"constants such as None, strings and jitted functions. It was given an {error}."
            ) from None
        if plan is None:
            kind = self._call_kind(skeleton, kinds, result_dtype)
            if isinstance(self._dispatcher, HostFunction):
                plan = HostPlan(self._dispatcher, kind, self._result_shapes and self._given_shapes(args))
            else:
                plan = CompiledPlan(self._dispatcher, kind)
            self._plans[key] = plan
        return plan

    def _call_kind(
        self, skeleton: Skeleton, kinds: list[tuple[Any, int]], result_dtype: Callable[[Any], Any]
    ) -> CallKind:
        inputs = tuple(array_type(self._numba_dtype(dtype), rank) for dtype, rank in kinds)
        return CallKind(skeleton, inputs, self._outputs, self._outputs_as_tuple, result_dtype)

    def _numba_dtype(self, dtype: Any) -> Any:
        try:
            if dtype.kind in "biufc" and dtype.name != "float16":
                return from_dtype(dtype)
        except errors.NumbaNotImplementedError:
            pass
        raise self._unsupported(dtype)

    def _unsupported(self, dtype: object) -> TypeError:
        return TypeError(
            f"{self!r} was given an array of {dtype}, which Numba lacks. Convert it to float32 or float64."
        )

    def _shapes(self, plan: CallPlan, args: Sequence[Any], leaves: Sequence[Any]) -> tuple[Shape, ...] | None:
        return plan.shapes(leaves, self._result_shapes and functools.partial(self._given_shapes, args))

    def _given_shapes(self, args: Sequence[Any]) -> Any:
        assert self._result_shapes
        return self._result_shapes(*args)
