"""A user's function, for one structure and one set of types of its arguments, as a `Flat` function."""

from collections.abc import Callable, Sequence
from typing import Any

from numba import from_dtype
from numba.core import types
from numba.np.numpy_support import as_dtype

from .._core.derivative import compile_derivative
from .._core.problem import Problem
from .._errors import IradError, definition_of, refusal
from .._functions.arguments import parameters_of
from .._tree.leaves import Leaf
from ..passes.interface import Role
from .flat import Flat, Shape, array_type
from .repeats import Hazards
from .source import jitted, listed, numbered
from .structure import count_leaves, expression, flattened, present_leaves, rebuilder


class Plan:
    def __init__(
        self,
        function: Any,
        structures: Sequence[Any],
        inputs: Sequence[Any],
        outputs: Sequence[int],
        outputs_as_tuple: bool,
        result_dtype: Callable[[Any], Any],
    ) -> None:
        """`structures` has an entry per argument, and `inputs` a type per leaf. `outputs` are what `out` names."""
        self._function = function
        owners = [position for position, structure in enumerate(structures) for _ in range(count_leaves(structure))]
        self._buffers = [leaf for position in outputs for leaf, owner in enumerate(owners) if owner == position]
        """The leaves of the input that come back as the last leaves of the result."""
        for position in set(outputs) - set(owners):
            name = parameters_of(function)[position].name
            raise self._refusal(f"out names `{name}`, which holds no array", "Name the arrays that it writes.")
        structured = self._structured(structures, inputs, outputs)
        problem = Problem(structured, tuple(inputs), (Role.CONSTANT,) * len(inputs), seeded=())
        returned, *written = problem.result_type
        parts = written if returned == types.none else [returned, *written]
        result = parts[0] if len(parts) == 1 and not outputs_as_tuple else types.BaseTuple.from_types(parts)
        self.rebuild = rebuilder(result)
        if not (leaves := present_leaves(result)):
            raise self._refusal("this function returns nothing", "Name the arguments that it writes with out=.")
        self.flat = self._purified(problem, leaves, [self._output_type(leaf, result_dtype) for leaf in leaves])
        self._ranks = [type.ndim for type in self.flat.outputs[: len(leaves) - len(self._buffers)]]

    def _refusal(self, problem: str, advice: str) -> IradError:
        return refusal(problem, advice, definition_of(self._function.py_func))

    def _structured(self, structures: Sequence[Any], inputs: Sequence[Any], outputs: Sequence[int]) -> Any:
        """Calls the function on arrays, of which those without axes stand for numbers unless they are written."""
        arrays, arguments = numbered("x", len(inputs)), numbered("argument", len(structures))
        leaves = (x if inputs[n].ndim or n in self._buffers else f"{x}[()]" for n, x in enumerate(arrays))
        names = {"function": self._function}
        body = [f"{name} = {expression(each, leaves, names)}" for name, each in zip(arguments, structures, strict=True)]
        body.append(f"return {listed([f'function{listed(arguments)}', *(arguments[n] for n in outputs)])}")
        return jitted(self._function.__name__, arrays, body, **names)

    def _output_type(self, leaf: Leaf, result_dtype: Callable[[Any], Any]) -> Any:
        dtype = types.unliteral(leaf.type.dtype if leaf.is_array else leaf.type)
        if not isinstance(dtype, types.Number | types.Boolean):
            problem = f"{leaf.name} has type {leaf.type}, which is no tensor"
            raise self._refusal(problem, "Return numbers, arrays of numbers, and tuples of them.")
        return array_type(from_dtype(result_dtype(as_dtype(dtype))), leaf.type.ndim if leaf.is_array else 0)

    def _purified(self, problem: Problem, leaves: list[Leaf], outputs: list[Any]) -> Flat:
        """Copies the arrays that the function may write, which a derivative with no inputs shows, and only those."""
        inert = compile_derivative(problem)
        written = {problem.leaves[number].path[0] for number, _ in inert.written}
        arrays = numbered("x", len(problem.argument_types))
        call = listed(f"{x}.copy()" if n in written else x for n, x in enumerate(arrays))
        results = []
        for n, (leaf, type) in enumerate(zip(leaves, outputs, strict=True)):
            if not leaf.is_array:
                results.append(f"np.full((), y[{n}], dtype{n})")
            else:
                contiguous = f"y[{n}]" if leaf.type.layout == "C" else f"y[{n}].copy()"
                results.append(f"y[{n}]" if leaf.type == type else f"{contiguous}.astype(dtype{n})")
        names = {f"dtype{n}": type.dtype for n, type in enumerate(outputs)}
        body = [f"y = flattened(structured{call})", f"return {listed(results)}"]
        pure = jitted(
            self._function.__name__, arrays, body, flattened=flattened, structured=problem.dispatcher, **names
        )
        return Flat(lambda: pure, problem.argument_types, outputs, self._function.py_func, Hazards.of(problem, inert))

    def shapes(self, leaves: Sequence[Any], given: Callable[[], Any] | None) -> tuple[Shape, ...] | None:
        """Those of the outputs, unless only a run would show them. `given` calls the user's `result_shapes`."""
        if not any(self._ranks):
            returned: list[Shape] = [()] * len(self._ranks)
        elif given is None:
            return None
        else:
            returned = self._match(given())
        return (*returned, *(tuple(getattr(leaves[leaf], "shape", ())) for leaf in self._buffers))

    def _match(self, given: Any) -> list[Shape]:
        """Numbers and `out` arrays may be listed or left out."""
        wanted = [rank for rank in self._ranks if rank]
        shapes = [shape for shape in _shapes_in(given) if shape]
        buffers = [rank for leaf in self._buffers if (rank := self.flat.inputs[leaf].ndim)]
        if list(map(len, shapes)) not in (wanted, wanted + buffers):
            raise self._refusal(
                f"result_shapes gives {given!r}, but this function returns arrays with {wanted} axes",
                "It has to give the shape of the one array, or a tuple with a shape for each.",
            )
        return [shapes.pop(0) if rank else () for rank in self._ranks]


def _shapes_in(given: Any) -> list[Shape]:
    if hasattr(given, "shape") and given.shape != () and not isinstance(given, tuple):
        return [tuple(given.shape)]
    if not isinstance(given, tuple | list):
        return [] if given is None or hasattr(given, "shape") else [(given,)]
    if all(hasattr(item, "__index__") and getattr(item, "shape", ()) == () for item in given):
        return [tuple(given)]
    return [shape for item in given for shape in _shapes_in(item)]
