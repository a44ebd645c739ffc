"""The transforms of a driver."""

import inspect
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._core.front_ends import FrontEnd
from ..._core.options import Options
from ..._errors import IradError
from ..._functions.arguments import Selector, with_tangent
from ..._tree.treedef import flatten
from ..._tree.values import is_float_leaf, zeros_like
from ..recording import filled
from .checking import check_grad
from .explanation import explain
from .jacobians import jacobian
from .posed import Posed


class DriverFrontEnd(FrontEnd):
    kind = "a Python driver"
    advice = "Drivers take grad, value_and_grad, vjp, jvp, dense jacobian, check_grad, explain and the adapters."

    def grad(self, f: Any, wrt: Selector, options: Options, has_aux: bool) -> Any:
        both = self.value_and_grad(f, wrt, options, has_aux)

        def gradient(*args: Any, **keywords: Any) -> Any:
            result, derivatives = both(*args, **keywords)
            return (derivatives, result[1]) if has_aux else derivatives

        return Posed(f, wrt, options).named(gradient)

    def value_and_grad(self, f: Any, wrt: Selector, options: Options, has_aux: bool) -> Any:
        posed = Posed(f, wrt, options)

        def value_and_gradient(*args: Any, **keywords: Any) -> Any:
            recording, result = posed.record(posed.bind(args, keywords))
            if has_aux and not (isinstance(result, tuple) and len(result) == 2):
                raise posed.refusal("with has_aux, the driver has to return a pair", "Return (value, aux).")
            value = result[0] if has_aux else result
            if not (is_float_leaf(value) and np.ndim(value) == 0 and np.isrealobj(value)):
                found = (
                    f"an array of shape {value.shape}" if isinstance(value, np.ndarray) else f"a {type(value).__name__}"
                )
                advice = "Return one float, pass has_aux=True for (value, aux), or use irad.vjp or irad.jacobian."
                raise posed.refusal(f"a gradient needs a real number as the result, and this is {found}", advice)
            recording.finish(f.function, value)
            return recording.with_originals(result), posed.per_input(recording.as_trees(recording.pull([1.0])))

        return posed.named(value_and_gradient)

    def vjp(self, f: Any, wrt: Selector, options: Options, out: Selector | None) -> Any:
        posed = Posed(f, wrt, options, out)

        def forward(*args: Any, **keywords: Any) -> Any:
            recording, outcome = posed.record(posed.bind(args, keywords))
            recording.finish(f.function, outcome, is_kept=True)
            posed.require_floats(outcome)
            leaves, treedef = flatten(outcome)
            model, lock = treedef.unflatten([_shape_of(leaf) for leaf in leaves]), threading.Lock()

            def pullback(cotangent: Any) -> Any:
                """The derivatives for a cotangent with the structure of the result. A plain 0 stands for zeros."""
                with lock:
                    derivatives = recording.pull(posed.leaves_like(model, cotangent, "cotangent"))
                return posed.per_input(recording.as_trees(derivatives))

            return recording.with_originals(outcome), pullback

        return posed.named(forward)

    def jvp(self, f: Any, wrt: Selector, options: Options, out: Selector | None) -> Any:
        posed = Posed(f, wrt, options, out)
        names = list(posed.signature.parameters)
        parameters, place = with_tangent(
            list(posed.signature.parameters.values()), list(map(names.index, posed.inputs))
        )
        signature = inspect.Signature(parameters)

        def directional(*args: Any, **keywords: Any) -> Any:
            given = signature.bind(*args, **keywords).arguments
            tangent = given.pop(parameters[place].name, None)
            if tangent is None:
                raise TypeError(f"missing a required argument: {parameters[place].name!r}")
            call = inspect.BoundArguments(posed.signature, given)
            bound = posed.bind(call.args, call.kwargs)
            tangents = posed.leaves_like(posed.per_input(posed.values(bound)), tangent, "tangent")
            recording, outcome = posed.record(bound, tangents)
            recording.finish(f.function, outcome)
            posed.require_floats(outcome)
            return recording.with_originals(outcome), filled(zeros_like(outcome), recording.pushed())

        return posed.named(directional, signature)

    def check_grad(self, f: Any, args: Sequence[Any], wrt: Any, options: Options, out: Selector | None) -> None:
        check_grad(f, args, wrt, options, out)

    def explain(self, f: Any, args: Sequence[Any], wrt: Selector, options: Options) -> Any:
        return explain(Posed(f, wrt, options), args)

    def jacobian(self, f: Any, wrt: Selector, options: Options, out: Selector | None, mode: str, sparse: bool) -> Any:
        if sparse:
            raise IradError("a driver has only a dense Jacobian. Leave out sparse=True, or use irad.linear_operator.")
        posed = Posed(f, wrt, options, out)
        return posed.named(lambda *args, **keywords: jacobian(posed, posed.bind(args, keywords), mode == "forward"))


def _shape_of(leaf: Any) -> Any:
    """Stays as it is, whatever happens to the result."""
    return leaf.view() if isinstance(leaf, np.ndarray) else leaf
