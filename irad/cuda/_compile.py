"""From a problem to device code and PTX, each made once."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from numba.core import sigutils
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.cudadrv.libs import open_libdevice

from .._arguments import Selector, positions_of
from .._errors import IradError, definition_of, refusal
from ..passes.errors import Refusal
from ..passes.gpu.interface import DeviceCode, Geometry, Purpose
from ..passes.gpu.ptx import OLDEST, parse_for_device, write_ptx
from ..passes.gpu.target import compile_device_code
from ..passes.interface import Role
from ..passes.ir.printer import print_module
from ..passes.ir.tokens import ParseError
from ._numba.capture import Capture, capture
from ._numba.root import write_root
from ._problem import Problem

_GRADIENT = "irad_gradient_"
_NO_RULES = "Write it with operations that have derivatives, or keep its inputs Const."
_serial_numbers = itertools.count()
_gradients: dict[str, "Compiled"] = {}
_libdevice = cache(open_libdevice)


@dataclass(eq=False)
class Compiled:
    problem: Problem
    capture: Capture
    code: DeviceCode
    loaded: dict[object, Any] = field(default_factory=dict)
    """What each device has made of it."""

    @property
    def gradients(self) -> list["Compiled"]:
        """The gradients of device functions that it calls, at any depth."""
        direct = [_gradients[name] for name in self.code.module.declarations if name in _gradients]
        return list(dict.fromkeys(each for gradient in direct for each in (gradient, *gradient.gradients)))

    def ptx(self, cc: tuple[int, int]) -> str:
        if cc < OLDEST:
            raise IradError(f"irad needs compute capability {OLDEST[0]}.{OLDEST[1]} or later, not {cc[0]}.{cc[1]}")
        assembly = {name: text for each in (self, *self.gradients) for name, text in each.capture.assembly.items()}
        libraries = [*(print_module(gradient.code.module) for gradient in self.gradients), *assembly.values()]
        with global_compiler_lock:
            return write_ptx(self.code, cc, _libdevice(), libraries)


def compiled_for(problem: Problem) -> Compiled:
    made: dict[Problem, Compiled] = problem.function.__dict__.setdefault("_irad_device_code", {})
    if problem not in made:
        with global_compiler_lock:  # LLVM's context is shared with Numba
            made[problem] = _compile(problem)
    return made[problem]


def _compile(problem: Problem) -> Compiled:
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
    name = f"{'irad_' if is_kernel else _GRADIENT}{next(_serial_numbers)}_{stem}"
    text, request = write_root(problem, captured.compiled, name)
    module = parse_for_device(text)
    for text in captured.texts:
        module.link_in(parse_for_device(text))
    try:
        compiled = Compiled(problem, captured, compile_device_code(module, request))
    except Refusal as error:
        raise _reworded(error, problem) from None
    except ParseError as error:
        advice = "Simplify the kernel until it is accepted, and please report this."
        raise problem.refusal(f"irad cannot read the code of this function ({error})", advice) from None
    if not is_kernel:
        _gradients[name] = compiled
    return compiled


def _reworded(error: Refusal, problem: Problem) -> IradError:
    location = error.location or definition_of(problem.function.py_func)
    if (error.symbol or "").startswith(_GRADIENT):
        advice = "Write this gradient out as a device function, or keep its inputs Const."
        return refusal("the gradient of a device function cannot be differentiated again", advice, location)
    return refusal(error.problem, _NO_RULES if "defvjp" in error.advice else error.advice, location)


def compile_ptx(
    kernel: Any,
    signature: Any,
    wrt: Selector = 0,
    cc: tuple[int, int] = (8, 0),
    block: int | Sequence[int] | None = None,
) -> str:
    """The PTX of the kernel that runs `kernel` and then its reverse sweep. It needs no GPU.

    The arrays among `wrt` count as `Duplicated` and the numbers as `Active`, so name the outputs too. With `block`, the
    code is that for launches of this block shape. Without, it is for any launch along the axes that the kernel reads.
    """
    argument_types = tuple(sigutils.normalize_signature(signature)[0])
    chosen = positions_of(kernel, wrt)
    roles = tuple(Role.DUPLICATED if position in chosen else Role.CONSTANT for position in range(len(argument_types)))
    extents = None if block is None else (block,) if isinstance(block, int) else tuple(block)
    geometry = Geometry(len(extents), (*extents, 1, 1)[:3]) if extents else Geometry()
    return compiled_for(Problem(kernel, argument_types, Purpose.ADJOINT, roles, geometry)).ptx((cc[0], cc[1]))
