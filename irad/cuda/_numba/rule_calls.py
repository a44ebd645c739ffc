"""Marks the calls of functions that have a rule, as `passes.gpu.rules` describes, and matches what a rule returns."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from llvmlite import ir
from numba import cuda
from numba.core import types
from numba.cuda.dispatcher import CUDADispatcher

from ..._emit import markers
from ..._errors import MissingRuleError, definition_of, refusal
from ..._functions.rule import Rule, functions_with_rules, rule_of
from ..._once import once
from ..._tree.leaves import extract, group_like, has_floats, has_memory, insert, is_group, with_default
from ...passes.gpu.interface import RULE, RulePart
from ...passes.ir import types as engine
from ...passes.ir.ops import Location
from .._parameters import DATA_SLOT

CompilePart = Callable[[Any, tuple[Any, ...]], Any]
"""From a device function and its signature to its `CompiledKernel`."""

MARKED: dict[str, "MarkedCall"] = {}
"""By the name of the marker."""
_serial_numbers = itertools.count()


def rule_behind(callee: Any) -> tuple[Any, Rule] | None:
    """From the type of a callee, its Python function and its rule."""
    function = callee.dispatcher if isinstance(callee, types.Dispatcher) else getattr(callee, "typing_key", None)
    if not isinstance(function, CUDADispatcher | FunctionType):
        return None
    source = getattr(function, "py_func", function)
    # numba-cuda calls a function that was compiled for the CPU through a dispatcher of its own.
    on_cpu = [
        each for each in functions_with_rules() if each.py_func is source and not isinstance(each, CUDADispatcher)
    ]
    rule = next(filter(None, map(rule_of, [function, *on_cpu])), None)
    return (source, rule) if rule else None


def lower_marked(ruled: tuple[Any, Rule], original: Any, context: Any, builder: Any, sig: Any, args: Any) -> Any:
    typed = [with_default(context, builder, each) for each in zip(sig.args, args, strict=True)]
    signature = tuple(types.unliteral(type) for type, _ in typed)
    slots = context.get_arg_packer(signature).as_arguments(builder, [value for _, value in typed])
    return mark(builder, MarkedCall(*ruled, signature, sig.return_type), slots, original(builder, args))


def mark(builder: Any, call: "MarkedCall", slots: Sequence[Any], result: Any) -> Any:
    """Returns the result, which now has the rule's derivative."""
    scalars = markers.scalars(result.type)
    floats = [(path, type) for path, type in scalars if isinstance(type, markers.FLOATS)]
    if not has_floats(call.result) and not call.writes_arguments:
        return result
    operands = [*slots, *(_as_operand(builder, extract(builder, result, path)) for path, _ in scalars)]
    for place, operand in enumerate(operands):
        if isinstance(operand.type, ir.PointerType):
            operands[place] = markers.raw(builder, operand) if place in call.arrays else markers.POINTER(None)
    MARKED[name := f"{RULE}{next(_serial_numbers)}"] = call
    returned = ir.LiteralStructType([type for _, type in floats]) if floats else markers.VOID
    marked = markers.call(builder, name, operands, returned)
    marked.callee.attributes.add("convergent")  # so that LLVM leaves each call beside the uses of its struct
    for place, (path, _) in enumerate(floats):
        result = insert(builder, result, builder.extract_value(marked, place), path)
    return result


def _as_operand(builder: Any, scalar: Any) -> Any:
    if isinstance(scalar.type, markers.FLOATS):
        return markers.math(builder, "stop", scalar)
    return builder.zext(scalar, ir.IntType(8)) if scalar.type == ir.IntType(1) else scalar


@dataclass(frozen=True, eq=False)
class MarkedCall:
    function: Any
    rule: Rule
    signature: tuple[Any, ...]
    result: Any

    @property
    def writes_arguments(self) -> bool:
        return bool(self.rule.outputs) or has_memory(self.result)

    @once
    def places(self) -> list[range]:
        """Of each argument among the marker's operands."""
        ends = [0, *itertools.accumulate(len(_slots(type)) for type in self.signature)]
        return list(itertools.starmap(range, itertools.pairwise(ends)))

    @once
    def arrays(self) -> tuple[int, ...]:
        slots = [slot for type in self.signature for slot in _slots(type)]
        return tuple(place for place, slot in enumerate(slots) if slot is not None and has_memory(slot))

    def parts(
        self, compile_part: CompilePart, forward: bool, active: Collection[int], location: Location | None
    ) -> list[RulePart]:
        rule, name = self.rule, self.function.__name__
        if self.writes_arguments or rule.forward or rule.root:
            problem = f"in device code a rule is for a function that returns numbers, and that of {name} is not"
            advice = "Write it with defvjp or defjvp, without `out` and `forward`, or give the kernel a rule."
            raise refusal(problem, advice, location)
        varied = [n for n, places in enumerate(self.places) if n not in rule.constants and set(places) & set(active)]
        if not varied:
            return []
        if forward and any(place in active for n in varied for place in self.places[n] if place in self.arrays):
            problem = f"in device code, the rule for {name} cannot take the tangent of an array"
            raise refusal(problem, "Pass it the entries, as numbers or a tuple.", location)
        parts = rule.pushforwards if forward else rule.pullbacks
        wanted: Sequence[int | None] = [None] if None in parts else varied
        if any(position not in parts for position in wanted):
            problem = f"{name} has a rule, but not for this mode or for each differentiated argument"
            advice = f"Give it one with @irad.{'defjvp' if forward else 'defvjp'}."
            raise refusal(problem, advice, location, MissingRuleError)
        return [self._part(compile_part, parts[position], position, forward) for position in wanted]

    def _part(self, compile_part: CompilePart, part: Any, position: int | None, forward: bool) -> RulePart:
        positions = range(len(self.signature)) if position is None else [position]
        arguments = [(self.signature[n], self._float_places(n)) for n in positions]
        result = (self.result, itertools.count())
        given = arguments if forward else [result]
        seed_types = [_seed_type(type) for type, _ in given]
        seeds = [
            None if slot is None else next(places)
            for type, (_, places) in zip(seed_types, given, strict=True)
            for slot in _slots(type)
        ]
        compiled = compile_part(_on_device(part), (*self.signature, self.result, *seed_types))
        callee = compiled.capture.compiled
        returned = callee.signature.return_type
        if compiled.code.written:
            raise self._misfit(part, "writes an array", "In device code, it may only read them.")
        wanted, places = result if forward else arguments[0]
        is_wrapped = is_group(returned) and len(returned) == 1 and not is_group(wanted)
        if not forward and position is None and (len(arguments) > 1 or is_wrapped or _depth(returned) > _depth(wanted)):
            wanted, places = types.Tuple(self.signature), itertools.chain(*(each for _, each in arguments))
        layout = _engine_type(callee.fndesc.declare_function(ir.Module()).function_type.args[0].pointee)
        shadows = sum(leaf.has_shadow for leaf in compiled.problem.leaves)
        targets = tuple(self._targets(part, returned, wanted, places))
        return RulePart(compiled.code.request.root, tuple(seeds), shadows, layout, targets)

    def _float_places(self, position: int) -> Iterator[int]:
        slots = zip(self.places[position], _slots(self.signature[position]), strict=True)
        return (place for place, slot in slots if isinstance(slot, types.Float))

    def _targets(self, part: Any, returned: Any, wanted: Any, places: Iterator[int]) -> Iterator[int | None]:
        """One for each scalar that the part returns. It takes one of `places` for each float of `wanted`."""
        if is_group(returned) and is_group(wanted) and len(returned) == len(wanted):
            for member, wanted_member in zip(returned, wanted, strict=True):
                yield from self._targets(part, member, wanted_member, places)
            return
        own = [next(places) for slot in _slots(wanted) if isinstance(slot, types.Float)]
        is_zero = returned == types.none or getattr(returned, "literal_value", None) == 0
        if is_zero or (isinstance(returned, types.Number) and not has_floats(wanted)):
            yield from [None] * len(_slots(returned))
        elif isinstance(returned, types.Float) and isinstance(wanted, types.Float | types.Complex):
            yield own[0]
        elif isinstance(returned, types.Complex) and isinstance(wanted, types.Complex):
            yield from own
        else:
            advice = "Return floats in the same form, and None for an array or where there is no derivative."
            raise self._misfit(part, f"returns {returned} as the derivative of {wanted}", advice)

    def _misfit(self, part: Any, what: str, advice: str) -> Exception:
        return refusal(f"the rule for {self.function.__name__} {what}", advice, definition_of(part.py_func))


def _slots(type: Any) -> list[Any]:
    """For each parameter that a value is passed in: the type of a float or of an array's data, or else None."""
    if is_group(type):
        return [slot for member in type for slot in _slots(member)]
    if isinstance(type, types.Array):
        return [*[None] * DATA_SLOT, type, *[None] * (2 * type.ndim)]
    if isinstance(type, types.Complex):
        return [type.underlying_float] * 2
    return [type if isinstance(type, types.Float | types.Record) else None]


def _seed_type(type: Any) -> Any:
    if is_group(type):
        return group_like(type, [_seed_type(member) for member in type])
    return type if isinstance(type, types.Float | types.Complex) else types.none


def _depth(type: Any) -> int:
    return 1 + max(map(_depth, type), default=0) if is_group(type) else 0


def _on_device(part: Any) -> Any:
    if isinstance(part, CUDADispatcher):
        return part
    if "_irad_on_device" not in vars(part):
        part._irad_on_device = cuda.jit(device=True)(part.py_func)
    return part._irad_on_device


def _engine_type(type: Any) -> engine.Type:
    if isinstance(type, ir.Aggregate):
        return engine.struct(tuple(map(_engine_type, type.elements)), False)
    if isinstance(type, markers.FLOATS):
        return engine.F64 if isinstance(type, ir.DoubleType) else engine.F32
    return engine.integer(type.width) if isinstance(type, ir.IntType) else engine.PTR
