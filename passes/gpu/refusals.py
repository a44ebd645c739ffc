"""Has a kernel report the decisions that `decisions` refuses, where a CPU function would leave with an error.

    exit if condition       =>      refused = -number if condition else refused
                                    ...
                                    gpu.strayed refused

A thread goes on to the end of its forward sweep, since others may wait for it at a barrier. From there it is treated
as one that has strayed out of bounds. A device function has nobody to tell, so it prints the refusal and traps.
"""

import os

from ..analysis.views import is_overrun
from ..errors import Refusal
from ..ir.builder import Builder
from ..ir.ops import Cell, Global, Location, Module, Op
from ..ir.types import I8, I32, array
from ..ir.values import NULL, Value, const, integer_of, quote, symbol, zero
from ..program import Program
from .emit import expand, when
from .externals import TRAP
from .interface import PRINT, Purpose

_WITHOUT_DEFROOT = "Put the solver in a device function, and give that a rule with @irad.defvjp or @irad.defjvp."


class DeviceRefusals:
    def __init__(self) -> None:
        self.made: list[Refusal] = []

    def error_at(self, module: Module, problem: str, advice: str, location: Location | None) -> Value:
        """Its number is negative, unlike that of an access."""
        if "defroot" in advice:
            advice = _WITHOUT_DEFROOT + advice.partition("defroot.")[2]
        self.made.append(Refusal(problem, advice, location))
        return const(I32, -len(self.made))

    def lower(self, program: Program, purpose: Purpose) -> None:
        if not any(map(is_overrun, program.walk())):
            self.made.clear()
        elif not purpose.is_launched:
            self._trap(program)
        else:
            self._report(program)

    def _report(self, program: Program) -> None:
        body, refused = program.root.body, Cell(zero(I32))

        def note(exit: Op, builder: Builder) -> None:
            builder.set(refused, builder.select(exit.condition, exit.rest[0], builder.get(refused)))

        end = Builder(body.ops)
        end.op("gpu.strayed", [end.get(refused)])
        expand(body, is_overrun, note)

    def _trap(self, program: Program) -> None:
        def stop(exit: Op, builder: Builder) -> None:
            number = -(integer_of(exit.rest[0]) or 0)
            text = _text(program.module, f"{program.request.root}.refusal.{number}", self.made[number - 1])
            with when(builder, exit.condition):
                builder.call(PRINT, [text, NULL], I32)
                builder.call(TRAP, [])

        expand(program.root.body, is_overrun, stop)


def _text(module: Module, name: str, refusal: Refusal) -> Value:
    """As a template for `vprintf`, which is to convert nothing."""
    place = f"{os.path.basename(refusal.location.file)}:{refusal.location.line}: " if refusal.location else ""
    content = os.fsencode(f"irad: {place}{refusal.problem}. {refusal.advice}\n\0".replace("%", ""))
    type, escaped = array(I8, len(content)), "".join(f"\\{byte:02X}" for byte in content)
    module.globals[name] = Global(f'@{quote(name)} = private constant {type} c"{escaped}"', type, constant=True)
    return symbol(name)
