"""From a problem to device code and PTX, each made once."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from numba.core import sigutils
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.cudadrv.libs import open_libdevice

from .._annotations import Mode, Reverse
from .._compat.interrupts import safe_interrupts
from .._errors import IradError, definition_of, refusal
from .._functions.arguments import Selector, positions_of
from .._once import once
from ..passes.errors import Refusal
from ..passes.gpu.interface import DeviceCode, Geometry, Purpose
from ..passes.gpu.ptx import OLDEST, parse_for_device, write_ptx
from ..passes.gpu.target import compile_device_code
from ..passes.interface import Role
from ..passes.ir.printer import print_module
from ..passes.ir.tokens import ParseError
from ._numba.capture import DeviceCapture, capture
from ._numba.root import write_root
from ._problem import DeviceProblem

_NO_RULES = "Write it with operations that have derivatives, or keep its inputs Const."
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
    loaded: dict[object, Any] = field(default_factory=dict)
    """What each device has made of it."""

    @property
    def callees(self) -> list["CompiledKernel"]:
        """The derivatives of device functions that a plain kernel calls. Any other code has them inlined."""
        return [_functions[name] for name in self.code.module.declarations if name in _functions]

    @once
    def traceable(self) -> "CompiledKernel":
        return _compile(self.problem, traceable_as=self.code.request.root)

    def ptx(self, cc: tuple[int, int]) -> str:
        if cc < OLDEST:
            raise IradError(f"irad needs compute capability {OLDEST[0]}.{OLDEST[1]} or later, not {cc[0]}.{cc[1]}")
        assembly = {name: text for each in (self, *self.callees) for name, text in each.assembly.items()}
        libraries = [*(print_module(callee.code.module) for callee in self.callees), *assembly.values()]
        with global_compiler_lock, safe_interrupts():
            return write_ptx(self.code, cc, _libdevice(), libraries)


def compiled_for(problem: DeviceProblem) -> CompiledKernel:
    made: dict[DeviceProblem, CompiledKernel] = problem.function.__dict__.setdefault("_irad_device_code", {})
    if problem not in made:
        with global_compiler_lock, safe_interrupts():  # LLVM's context is shared with Numba
            made[problem] = _compile(problem)
    return made[problem]


def _compile(problem: DeviceProblem, traceable_as: str = "") -> CompiledKernel:
    problem.require_floats()
    is_kernel = problem.purpose is not Purpose.FUNCTION
    captured = capture(problem.function, problem.signature, is_kernel)
    if captured.library.use_cooperative:
        advice = "Split the kernel at each grid.sync(), and launch the parts through irad.cuda.Tape."
        raise problem.refusal("cooperative groups are not supported", advice)
    if captured.ruled_calls and problem.purpose is not Purpose.PLAIN:
        advice = "Call a device function that has no rule."
        raise refusal("this function has a custom rule, which kernels cannot use", advice, captured.ruled_calls[0])
    stem = re.sub(r"\W", "_", problem.function.__name__, flags=re.ASCII)
    name = traceable_as or f"irad_{next(_serial_numbers)}_{stem}"
    text, request = write_root(problem, captured.compiled, name)
    module, assembly = parse_for_device(text), dict(captured.assembly)
    for text in captured.texts:
        module.link_in(parse_for_device(text))
    called = [
        _functions[function.name]
        for function in module.functions
        if function.is_declaration and function.name in _functions
    ]
    for inner in (each.traceable for each in called if problem.purpose is not Purpose.PLAIN):
        module.link_in(parse_for_device(print_module(inner.code.module)))
        assembly |= inner.assembly
    try:
        code = compile_device_code(module, replace(request, traceable=bool(traceable_as)))
    except Refusal as error:
        raise _reworded(error, problem) from None
    except ParseError as error:
        advice = "Simplify the kernel until it is accepted, and please report this."
        raise problem.refusal(f"irad cannot read the code of this function ({error})", advice) from None
    compiled = CompiledKernel(problem, captured, code, assembly)
    if not is_kernel:
        _functions.setdefault(name, compiled)
    return compiled


def _reworded(error: Refusal, problem: DeviceProblem) -> IradError:
    location = error.location or definition_of(problem.function.py_func)
    return refusal(error.problem, _NO_RULES if "defvjp" in error.advice else error.advice, location)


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
