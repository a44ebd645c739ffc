"""A pullback: a tape that can be called, in Python and in compiled code, and differentiated through."""

import inspect
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.core.dispatcher import Dispatcher
from numba.core.extending import lower_builtin, register_model
from numba.core.typing import signature

from ..._capture.level import Level
from ..._functions.watch import Watch
from ..._tree.leaves import Typed, has_floats
from ..._tree.native import from_native
from ..._tree.values import in_order_of
from ..calls.flat_values import digest_of
from ..dispatch import NewRule
from ..dispatchers.forwarding import model_with
from ..dispatchers.generated import Specialization
from ..dispatchers.transformed import Transformed
from ..entries import ForwardEntry, pull
from ..modes import SplitMode
from ..problem import Problem
from ..seed_buffer import SeedBuffer, with_zeros
from ..selection import Selection, members
from .cotangents import OTHER_SHAPE
from .tape import BoxedTape, TapeModel, TapeType
from .taped import FailedTape

_call_natively = Dispatcher.__call__


@dataclass(frozen=True, kw_only=True)
class Recorded(Specialization):
    """That of a `vjp`, with what an outer derivative needs for the calls of its pullback."""

    forward: ForwardEntry
    chosen: Selection


class FlatSeeds(NamedTuple):
    numbers: Any


class PullDispatcher(Transformed):
    """What a call of a pullback compiles to, for one `vjp` and its argument types. It takes the tape and the cotangent.

    `parts` names the parts of the result, unless that is bare.
    """

    def __init__(self, vjp: Transformed, argument_types: tuple[Any, ...], parts: Sequence[str], is_bare: bool) -> None:
        self.vjp, self.argument_types, self.parts, self.is_bare = vjp, argument_types, parts, is_bare
        self.token = uuid.uuid4().hex[:16]
        self.problem = Problem(vjp.differentiated, (), (), SplitMode())
        usual = inspect.Parameter.POSITIONAL_OR_KEYWORD
        model = model_with([inspect.Parameter(name, usual) for name in ("tape", "cotangent")])
        model.__name__ = model.__qualname__ = "pullback"
        super().__init__(vjp.differentiated, model, (), ())

    def __repr__(self) -> str:
        return f"the pullback of {self.vjp!r}"

    def notice_rule(self, rule: NewRule) -> None:
        """Its code serves any tape."""

    def _guard(self, argument_types: tuple[Any, ...], watches: Sequence[Watch], name: str = "") -> None:
        return None

    def _cache_folder(self) -> None:
        return None

    def specialize(self, argument_types: tuple[Any, ...], outer: Level | None = None) -> Specialization:
        recorder, chosen = None, None
        if outer:
            recorded = self.vjp.specialize(self.argument_types, outer)
            assert isinstance(recorded, Recorded)
            recorder, chosen = recorded.forward.recorder(), recorded.chosen
        is_flat = getattr(argument_types[1], "instance_class", None) is FlatSeeds

        def emit(context: Any, builder: Any, operands: Typed) -> Any:
            tape, cotangent = members(builder, operands)
            cotangent = members(builder, cotangent)[0] if is_flat else cotangent
            return pull(self.problem, recorder, chosen, context, builder, tape, cotangent, is_flat)

        return Specialization(argument_types[0].gradients, emit)


class PullbackType(TapeType, types.Callable):
    def __init__(self, dispatcher: PullDispatcher, outcome: Any, gradients: Any) -> None:
        self.dispatcher, self.takes_as_is = dispatcher, _test_for(outcome)
        self.has_groups = not isinstance(gradients, types.Array | types.Number)
        super().__init__(outcome, gradients, f"Pullback_{dispatcher.token}")

    def box(self, handle: Any) -> "Pullback":
        return Pullback(self, handle)

    def get_call_type(self, context: Any, args: Sequence[Any], kws: Any) -> Any:
        if len(args) != 1 or kws:
            return None
        cotangent = types.unliteral(args[0])
        self.dispatcher.compile((self, cotangent))
        return signature(self.gradients, cotangent, recvr=self)

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, sig: Any) -> Any:
        return PullbackType


register_model(PullbackType)(TapeModel)


@lower_builtin(PullbackType, PullbackType, types.Any)
def _lower_call(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
    overload = sig.args[0].dispatcher.overloads[tuple(sig.args)]
    context.add_linking_libs([overload.library])
    return context.call_internal(builder, overload.fndesc, overload.signature, args)


def _test_for(type: Any) -> Callable[[Any], bool]:
    """Tells the cotangents that need no conversion, which spares them a walk in Python."""
    if isinstance(type, types.Float):
        return lambda value: isinstance(value, float | np.float32)
    if isinstance(type, types.Array) and isinstance(type.dtype, types.Float | types.Complex):
        dtype, rank = np.dtype(str(type.dtype)), type.ndim
        return lambda value: value.__class__ is np.ndarray and value.dtype == dtype and value.ndim == rank
    if isinstance(type, types.BaseAnonymousTuple):
        tests = list(map(_test_for, type))
        return lambda value: (
            value.__class__ is tuple
            and len(value) == len(tests)
            and all(test(member) for test, member in zip(tests, value, strict=True))
        )
    return lambda value: value is None and not has_floats(type)


class Pullback(BoxedTape):
    """Gives the derivatives for a cotangent with the structure of the result. A plain 0 stands for zeros."""

    _numba_type_: PullbackType
    result: Any = None
    """If it is known, a cotangent may have its dicts in another order."""
    model: Any = None
    """The inputs, if the gradients have to be lists and dicts like them."""
    _failure: Exception | None = None

    def __repr__(self) -> str:
        return f"<{self._numba_type_.dispatcher!r}>"

    def __call__(self, cotangent: Any) -> Any:
        type = self._numba_type_
        given = cotangent if type.takes_as_is(cotangent) else self._flattened(cotangent)
        try:
            gradients = _call_natively(type.dispatcher, self, given)
        except FailedTape as error:
            raise self._failure or error from None
        except Exception as error:
            self._failure = _without_frames(error)
            raise
        return from_native(gradients, self.model) if type.has_groups else gradients

    def _flattened(self, cotangent: Any) -> Any:
        outcome, dispatcher = self._numba_type_.outcome, self._numba_type_.dispatcher
        problem, count = dispatcher.problem, len(dispatcher.parts)
        if self.result is not None:
            cotangent = in_order_of(self.result, with_zeros(cotangent, self.result))
        elif isinstance(cotangent, int):
            return cotangent
        given, kinds = ([cotangent], [outcome]) if dispatcher.is_bare else (cotangent, outcome)
        if not isinstance(given, tuple | list) or len(given) != count:
            raise problem.refusal(f"the cotangent is not a tuple of {count}, as the result is", "Give one per part.")
        seeds = SeedBuffer(problem)
        for name, kind, part in zip(dispatcher.parts, kinds, given, strict=True):
            seeds.add(kind, part, name)
        numbers = seeds.array()
        if digest_of(map(int, numbers[seeds.lengths])) != self.digest:
            raise problem.refusal(*OTHER_SHAPE)
        return FlatSeeds(np.delete(numbers, seeds.lengths))


def _without_frames(error: Exception) -> Exception:
    """A traceback would lead back to the pullback, and keep its tape until the next collection of cycles."""
    copy = Exception.__new__(type(error))
    copy.args = error.args
    vars(copy).update(vars(error))
    return copy
