"""Lets a kind of function that is no CPU dispatcher supply its own transforms.

A package above this one subclasses `FrontEnd`, and registers it for its class of functions:

    front_end_of.register(Kernel, lambda kernel: KernelFrontEnd())
"""

from collections.abc import Sequence
from functools import singledispatch
from typing import Any

from .._annotations import Mode
from .._errors import IradError
from .._functions.arguments import Selector
from .options import Options


class FrontEnd:
    """Has a method for each public transform, which refuses unless it is replaced."""

    kind = "this kind of function"
    advice = ""

    def refusal(self, transform: str) -> IradError:
        return IradError(f"{transform} does not take {self.kind}. {self.advice}".strip())

    def grad(self, f: Any, wrt: Selector, options: Options, has_aux: bool) -> Any:
        raise self.refusal("grad")

    def value_and_grad(self, f: Any, wrt: Selector, options: Options, has_aux: bool) -> Any:
        raise self.refusal("value_and_grad")

    def vjp(self, f: Any, wrt: Selector, options: Options, out: Selector | None) -> Any:
        raise self.refusal("vjp")

    def jvp(self, f: Any, wrt: Selector, options: Options, out: Selector | None) -> Any:
        raise self.refusal("jvp")

    def hvp(self, f: Any, wrt: Selector, options: Options) -> Any:
        raise self.refusal("hvp")

    def jacobian(self, f: Any, wrt: Selector, options: Options, out: Selector | None, mode: str, sparse: bool) -> Any:
        raise self.refusal("jacobian")

    def hessian(self, f: Any, wrt: Selector, options: Options, sparse: bool) -> Any:
        raise self.refusal("hessian")

    def autodiff(self, mode: Mode, f: Any, args: Sequence[Any], options: Options, seed: Any) -> Any:
        raise self.refusal("autodiff")

    def check_grad(
        self, f: Any, args: Sequence[Any], wrt: Selector | None, options: Options, out: Selector | None
    ) -> None:
        raise self.refusal("check_grad")

    def explain(self, f: Any, args: Sequence[Any], wrt: Selector, options: Options) -> Any:
        raise self.refusal("explain")


@singledispatch
def front_end_of(function: object) -> FrontEnd | None:
    """None for what the CPU's front end takes."""
    return None
