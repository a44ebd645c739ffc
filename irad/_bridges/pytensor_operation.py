"""What `to_pytensor` returns, and the one `Op` behind it, which runs any `Flat` function."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numba import njit
from numba.core import types
from numba.core.extending import intrinsic
from pytensor.gradient import DisconnectedType, disconnected_grad
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch import numba_funcify
from pytensor.tensor.exceptions import NotScalarConstantError

from .._emit.ownership import EmittedFrame
from .._functions.overloads import resolve_overload
from .._tree.emitted.arrays import fields_of, shape_of
from .._tree.emitted.mapping import members_of
from .._tree.leaves import Typed, has_floats
from .arguments import NUMBERS, split
from .emitted import as_array, converted, emit_body
from .flat import Flat
from .operation import Operation

Step = tuple[Any, ...]
"""The name of a method of `Flat` that gives a derivative, and its arguments."""

_EXTENT = types.Array(types.int64, 0, "C")


class PyTensorOperation(Operation):
    transform = "to_pytensor"
    leaf_kinds = (Variable, *NUMBERS)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        given = self._positional(args, keywords)
        plan, inputs, shapes = self._as_now(PyTensorOperation._prepare, given)
        skeleton, leaves = split(given, self.leaf_kinds)
        stand_ins = skeleton.unflatten(_as_variable(leaf).type() for leaf in leaves)
        flat = plan.flat.witnessed
        op = FlatOp(flat, (self, stand_ins), (), has_shapes=shapes is not None)
        extents = [extent for shape in plan.flat.witnessed_shapes(shapes) or () for extent in shape]
        return plan.rebuild(op(*inputs, *extents, return_list=True))

    def _prepare(self, args: Sequence[Any]) -> tuple[Any, list[Variable], Any]:
        skeleton, leaves = self._split(args)
        inputs = list(map(_as_variable, leaves))
        plan = self._plan(skeleton, [(np.dtype(each.dtype), each.ndim) for each in inputs], np.dtype, args)
        return plan, inputs, self._shapes(plan, args, inputs)

    def _given_shapes(self, args: Sequence[Any]) -> Any:
        """A symbolic shape is a vector, which has to be told from an array that stands for its own shape."""

        def spelt_out(given: Any) -> Any:
            if isinstance(given, Variable):
                lengths = given if given.dtype.startswith(("int", "uint")) else given.shape
                return tuple(map(_SymbolicLength, lengths)) if lengths.ndim else _SymbolicLength(lengths)
            return tuple(map(spelt_out, given)) if isinstance(given, tuple | list) else given

        return spelt_out(super()._given_shapes(args))


class _SymbolicLength:
    """A symbolic length, which passes for an integer."""

    def __init__(self, variable: Variable) -> None:
        self.variable = variable

    def __index__(self) -> int:
        raise TypeError("this length is symbolic")


def _as_variable(leaf: Any) -> Variable:
    """PyTensor would give a Python number the narrowest type that holds it."""
    return pt.as_tensor_variable(leaf) if isinstance(leaf, Variable) else pt.constant(np.array(leaf))


class FlatOp(Op):
    """Takes the inputs of `flat`, then the extents of all outputs if it `has_shapes`.

    It pickles as the call that made it, on variables of the same types, and the derivatives that were taken since.
    """

    def __init__(self, flat: Flat, call: tuple[Any, Any], steps: tuple[Step, ...], has_shapes: bool) -> None:
        self.flat = flat
        self.has_shapes = has_shapes
        self._call = call
        self._steps = steps

    def __eq__(self, other: object) -> bool:
        """Two calls that draw random numbers must not be merged."""
        is_alike = isinstance(other, FlatOp) and (self.flat, self.has_shapes) == (other.flat, other.has_shapes)
        return self is other or (is_alike and not self.flat.hazards.draws_unseeded)

    def __hash__(self) -> int:
        return hash((FlatOp, self.has_shapes))

    def __str__(self) -> str:
        return f"irad{{{self.flat}}}"

    def __getstate__(self) -> dict[str, Any]:
        return {"has_shapes": self.has_shapes, "_call": self._call, "_steps": self._steps}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.has_shapes = state["has_shapes"]
        self._call = state["_call"]
        self._steps = state["_steps"]
        operation, stand_ins = self._call
        self.flat = operation._as_now(PyTensorOperation._prepare, stand_ins)[0].flat.witnessed
        for method, *args in self._steps:
            self.flat = getattr(self.flat, method)(*args)

    def make_node(self, *given: Any) -> Apply:
        inputs = list(map(pt.as_tensor_variable, given[: len(self.flat.inputs)]))
        extents = [pt.cast(getattr(each, "variable", each), "int64") for each in given[len(inputs) :]]
        pairs = zip(self.flat.dtypes, self._shapes_among([*inputs, *map(_if_constant, extents)]), strict=True)
        return Apply(self, [*inputs, *extents], [pt.tensor(dtype=dtype.name, shape=shape) for dtype, shape in pairs])

    def _shapes_among(self, inputs: Sequence[Any]) -> list[tuple[Any, ...]]:
        extents = iter(inputs[len(self.flat.inputs) :])
        return [tuple(next(extents, None) for _ in range(type.ndim)) for type in self.flat.outputs]

    def infer_shape(self, graph: Any, node: Apply, shapes: Any) -> list[tuple[Any, ...]]:
        if not self.has_shapes:
            raise NotImplementedError
        return self._shapes_among(node.inputs)

    def do_constant_folding(self, graph: Any, node: Apply) -> bool:
        return not (self.flat.hazards.has_effects or self.flat.hazards.arrays)

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        arrays = [np.require(each, None, ("C", "W", "A")) for each in inputs[: len(self.flat.inputs)]]
        results = self.flat.run(arrays, self._shapes_among(inputs) if self.has_shapes else None)
        for place, result in zip(outputs, results, strict=True):
            place[0] = result.copy()  # it may be a view of an input, or of another result

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        """An integer input counts as connected, with a zero gradient, as in PyTensor's own operations."""
        return [[n < len(self.flat.inputs)] * len(node.outputs) for n in range(len(node.inputs))]

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        flat, arrays = self.flat, inputs[: len(self.flat.inputs)]
        # PyTensor does not say which gradients it wants, but it never wants that of a constant.
        wrt = tuple(n for n, type in enumerate(flat.inputs) if has_floats(type) and not _is_constant(arrays[n]))
        seeded = tuple(n for n in flat.float_outputs if _is_connected(cotangents[n]))
        found = {}
        if wrt and seeded:
            seeds = [pt.cast(cotangents[n], outputs[n].dtype) for n in seeded]
            models = [arrays[n] for n in wrt]
            found = dict(
                zip(wrt, self._derive(("cotangent", wrt, seeded), arrays, outputs, seeds, models), strict=True)
            )
        gradients = [found[n] if n in found else _zeros_like(array) for n, array in enumerate(arrays)]
        return [*gradients, *(DisconnectedType()() for _ in inputs[len(arrays) :])]

    def pushforward(self, inputs: Sequence[Any], outputs: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
        flat, arrays = self.flat, inputs[: len(self.flat.inputs)]
        wrt = tuple(n for n, type in enumerate(flat.inputs) if has_floats(type) and _is_connected(tangents[n]))
        found = {}
        if wrt and flat.float_outputs:
            given = [pt.cast(tangents[n], arrays[n].dtype) for n in wrt]
            slopes = self._derive(("tangent", wrt), arrays, outputs, given, [outputs[n] for n in flat.float_outputs])
            found = dict(zip(flat.float_outputs, slopes, strict=True))
        return [found[n] if n in found else DisconnectedType()() for n in range(len(outputs))]

    L_op = pullback  # its name in PyTensor 2

    def R_op(self, inputs: Sequence[Any], tangents: Sequence[Any]) -> list[Any]:
        """PyTensor 2's `pushforward`, which has None for what is disconnected."""
        given = [DisconnectedType()() if each is None else each for each in tangents]
        found = self.pushforward(inputs, self(*inputs, return_list=True), given)
        return [each if _is_connected(each) else None for each in found]

    def _derive(
        self, step: Step, arrays: Sequence[Any], outputs: Sequence[Any], given: Sequence[Any], models: Sequence[Any]
    ) -> Any:
        """The outputs of a derivative, which have the shapes of `models`."""
        method, *args = step
        op = FlatOp(getattr(self.flat, method)(*args), self._call, (*self._steps, step), has_shapes=True)
        witnesses = [disconnected_grad(outputs[n]) for n in self.flat.witnesses]
        extents = [known or model.shape[n] for model in models for n, known in enumerate(model.type.shape)]
        return op(*arrays, *witnesses, *given, *extents, return_list=True)


def _if_constant(extent: Variable) -> int | None:
    try:
        return int(pt.get_scalar_constant_value(extent))
    except NotScalarConstantError:
        return None


def _is_connected(derivative: Variable) -> bool:
    return not isinstance(derivative.type, DisconnectedType)


def _is_constant(variable: Variable) -> bool:
    return isinstance(variable, pt.TensorConstant)


def _zeros_like(variable: Any) -> Any:
    return variable.zeros_like(dtype=variable.dtype if variable.dtype.startswith(("float", "complex")) else "float64")


@numba_funcify.register(FlatOp)
def _compile(op: FlatOp, node: Apply, **options: Any) -> Any:
    flat = op.flat
    if not flat.is_compiled:
        return numba_funcify.dispatch(object)(op, node, **options)  # which calls `perform`
    compiled = resolve_overload(flat.function, flat.inputs)  # now, or it would inherit PyTensor's fastmath

    def body(frame: EmittedFrame, given: list[Typed]) -> list[Typed]:
        context, builder = frame.context, frame.builder
        arrays = [as_array(frame, value, type) for value, type in zip(given, flat.inputs, strict=False)]
        results = members_of(context, builder, frame.call(compiled, arrays))
        found = [extent for result in results for extent in shape_of(context, builder, result)]
        for extent, declared in zip(found, given[len(arrays) :], strict=False):
            length = builder.load(fields_of(context, builder, as_array(frame, declared, _EXTENT)).data)
            frame.raise_if(builder.icmp_signed("!=", extent, length), flat.wrong_shape())
        return [converted(frame, result, result[0]) for result in results]

    def lower(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        return emit_body(body, context, builder, (sig.args[0], args[0]))

    call = intrinsic(lambda _, given: (types.BaseTuple.from_types(flat.outputs)(given), lower))
    return njit(lambda *given: call(given)[0]) if len(flat.outputs) == 1 else njit(lambda *given: call(given))
