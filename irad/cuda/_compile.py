"""From a problem to device code and PTX, each made once."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numba
from numba.core import sigutils
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.cudadrv.libs import open_libdevice

from .._annotations import Mode, Reverse
from .._compat.interrupts import safe_interrupts
from .._errors import IradError, definition_of, refusal
from .._functions.arguments import Selector, positions_of
from ..passes.errors import Refusal
from ..passes.gpu.inline_ptx import write_statement
from ..passes.gpu.interface import DeviceCode, Geometry, Purpose, RuledCall
from ..passes.gpu.ptx import MOST_PARAMETER_BYTES, OLDEST, parse_for_device, write_ptx
from ..passes.gpu.target import compile_device_code
from ..passes.interface import Role
from ..passes.ir.printer import print_module
from ..passes.ir.tokens import ParseError
from ._numba.capture import DeviceCapture, capture
from ._numba.root import write_root
from ._numba.rule_calls import MARKED
from ._problem import DeviceProblem

_GIVE_A_RULE = "Put it in a device function with a rule, from @irad.defvjp or @irad.defjvp, or keep its inputs Const."
_serial_numbers = itertools.count()
_functions: dict[str, "CompiledKernel"] = {}  # the derivatives of device functions, by symbol
_libdevice = cache(open_libdevice)


@dataclass(eq=False)
class CompiledKernel:
    problem: DeviceProblem
    capture: DeviceCapture
    code: DeviceCode
    assembly: dict[str, str]
    """As in `DeviceCapture`, with that of the derivatives inside it."""
    inlined: list["CompiledKernel"]
    """Those derivatives."""
    loaded: dict[object, Any] = field(default_factory=dict)
    """What each device has made of it."""
    _traceable: "CompiledKernel | None" = None

    @property
    def callees(self) -> list["CompiledKernel"]:
        """The parts of rules, and the derivatives of device functions that a plain kernel calls but others inline."""
        direct = [_functions[name] for name in self.code.module.declarations if name in _functions]
        return list(dict.fromkeys(each for callee in direct for each in (callee, *callee.callees)))

    @property
    def is_current(self) -> bool:
        """Whether no function in it has got a rule since."""
        return self.capture.is_current and all(each.is_current for each in self.inlined)

    @property
    def traceable(self) -> "CompiledKernel":
        if self.code.request.traceable and self.is_current:
            return self
        if self._traceable is None or not self._traceable.is_current:
            self._traceable = _compile(self.problem, traceable_as=self.code.request.root)
        return self._traceable

    def ptx(self, cc: tuple[int, int]) -> str:
        libraries = self._libraries(cc)
        with global_compiler_lock, safe_interrupts():
            return write_ptx(self.code, cc, _libdevice(), libraries)

    def statement(self, cc: tuple[int, int]) -> str | None:
        """That of a device function as inline PTX, if it can be."""
        libraries = self._libraries(cc)
        with global_compiler_lock, safe_interrupts():
            return write_statement(self.code, cc, _libdevice(), libraries)

    def _libraries(self, cc: tuple[int, int]) -> list[str]:
        if cc < OLDEST:
            raise IradError(f"irad needs compute capability {OLDEST[0]}.{OLDEST[1]} or later, not {cc[0]}.{cc[1]}")
        assembly = {name: text for each in (self, *self.callees) for name, text in each.assembly.items()}
        return [*(print_module(callee.code.module) for callee in self.callees), *assembly.values()]


def compiled_for(problem: DeviceProblem) -> CompiledKernel:
    made: dict[DeviceProblem, CompiledKernel] = problem.function.__dict__.setdefault("_irad_device_code", {})
    if problem not in made or not made[problem].is_current:
        with global_compiler_lock, safe_interrupts():  # LLVM's context is shared with Numba
            made[problem] = _compile(problem)
    return made[problem]


def _compile(problem: DeviceProblem, traceable_as: str = "") -> CompiledKernel:
    if numba.version_info.short < (0, 66):  # whose LLVM has other barriers and atomics
        raise problem.refusal("kernels need Numba 0.66 or later", "Run: pip install --upgrade 'numba<0.69'")
    problem.require_floats()
    # To numba-cuda, a tangent kernel is a device function.
    is_kernel = problem.purpose is not Purpose.FUNCTION and not problem.function.targetoptions.get("device")
    captured = capture(problem.function, problem.signature, is_kernel)
    if captured.library.use_cooperative:
        advice = "Split the kernel at each grid.sync(), and launch the parts through irad.cuda.Tape."
        raise problem.refusal("cooperative groups are not supported", advice)
    if captured.hidden_rules and problem.purpose is not Purpose.PLAIN:
        advice = "Leave out `inline=`, and call it from a kernel or a device function."
        raise refusal("this function's rule is lost where it is called", advice, captured.hidden_rules[0])
    stem = re.sub(r"\W", "_", problem.function.__name__, flags=re.ASCII)
    name = traceable_as or f"irad_{next(_serial_numbers)}_{stem}"
    text, request = write_root(problem, captured.compiled, name)
    module, assembly = parse_for_device(text), dict(captured.assembly)
    for text in captured.texts:
        module.link_in(parse_for_device(text))
    inlined = []
    while problem.purpose is not Purpose.PLAIN and (called := _first_called(module)):
        inlined.append(inner := called.traceable)
        module.link_in(parse_for_device(print_module(inner.code.module)))
        assembly |= inner.assembly
    ruled_calls = {
        function.name: RuledCall(call.arrays, call.writes_arguments, partial(call.parts, _compile_part))
        for function in module.functions
        if (call := MARKED.get(function.name))
    }
    try:
        traceable = bool(traceable_as) or problem.purpose is Purpose.THREAD
        request = replace(request, traceable=traceable, follow_path=problem.follow_path)
        code = compile_device_code(module, replace(request, ruled_calls=ruled_calls))
    except Refusal as error:
        raise _reworded(error, problem) from None
    except ParseError as error:
        advice = "Simplify the kernel until it is accepted, and please report this."
        raise problem.refusal(f"irad cannot read the code of this function ({error})", advice) from None
    if problem.purpose is Purpose.KERNEL and code.parameter_bytes > MOST_PARAMETER_BYTES:
        raise problem.refusal(
            f"the derivative of this kernel has {code.parameter_bytes:,} bytes of parameters, "
            f"but a launch can pass only {MOST_PARAMETER_BYTES:,}",
            "Stack arrays of one shape into a single array.",
        )
    compiled = CompiledKernel(problem, captured, code, assembly, inlined)
    if not problem.purpose.is_launched:
        _functions.setdefault(name, compiled)
    return compiled


def _first_called(module: Any) -> CompiledKernel | None:
    declared = (function.name for function in module.functions if function.is_declaration)
    return next((_functions[name] for name in declared if name in _functions), None)


def _compile_part(part: Any, signature: tuple[Any, ...]) -> CompiledKernel:
    """As the derivative in no direction, which an outer derivative can inline like any other."""
    roles = (Role.CONSTANT,) * len(signature)
    return compiled_for(DeviceProblem(part, signature, Purpose.FUNCTION, roles, forward=True))


def _reworded(error: Refusal, problem: DeviceProblem) -> IradError:
    location = error.location or definition_of(problem.function.py_func)
    return refusal(error.problem, _GIVE_A_RULE if "defvjp" in error.advice else error.advice, location)


def compile_ptx(
    kernel: Any,
    signature: Any,
    wrt: Selector = 0,
    cc: tuple[int, int] = (8, 0),
    block: int | Sequence[int] | None = None,
    mode: Mode = Reverse,
) -> str:
    """The PTX of the kernel that runs `kernel` and then its reverse sweep, or with `mode=Forward` its tangents.

    The arrays among `wrt` count as `Duplicated` and the numbers as `Active`, so name the outputs too. With `block`, the
    code is that for launches of this block shape. Without, it is for any launch along the axes that the kernel reads.
    It takes indices to stay within their axes where a launch could check that, and needs no GPU.
    """
    argument_types = tuple(sigutils.normalize_signature(signature)[0])
    chosen = positions_of(kernel, wrt)
    roles = tuple(Role.DUPLICATED if position in chosen else Role.CONSTANT for position in range(len(argument_types)))
    extents = None if block is None else (block,) if isinstance(block, int) else tuple(block)
    geometry = Geometry(len(extents), (*extents, 1, 1)[:3]) if extents else Geometry()
    problem = DeviceProblem(kernel, argument_types, Purpose.KERNEL, roles, geometry, forward=mode.forward)
    return compiled_for(problem).ptx((cc[0], cc[1]))
