"""Keeps up with a plain Python function, whose variables and callees may be others at each call.

Numbers, arrays and trees of them are passed as hidden arguments. All else is compiled in, so it selects a variant. The
variants belong to the function's code, and so serve each closure that is made from it.
"""

import inspect
import os
import uuid
import weakref
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from types import CodeType, MethodType
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numba import typeof
from numba.core import errors, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher

from .._compat.compiled import BY_ADDRESS_ABOVE
from .._errors import IradError
from .._tree.byte_order import UnreadableData
from .._tree.native import to_native
from .captured import readers
from .pickling import make_portable
from .rule import Home, rule_of, set_rule
from .tree_dispatch import TreeDispatcher
from .variables import RECOMPILED, Kind, Reading, State, Variable, is_tree, watch_over
from .variant import SharedVariable, Variant, hidden_parameters, with_parameters
from .watch import OtherResultType, Watch, is_harmless, note

Result = TypeVar("Result")
Filter = Callable[[Any], bool]

_MOST_VARIANTS = 64
_MOST_SEARCHED = 8  # integers that are tried as constants one by one
_NUMBERS = (float, int, complex, np.number)


class Binding(NamedTuple):
    """Calling `variant` with `hidden` ahead of the arguments is calling the function now."""

    variant: Any
    hidden: tuple[Any, ...] = ()


class _Last(NamedTuple):
    wanted: frozenset[str]
    passes: Filter | None
    reading: Reading
    binding: Binding
    slots: dict[Variable, int]
    """Of the hidden arguments that any other object of the same class can replace."""


@dataclass
class _Family:
    constants: frozenset[Variable] = frozenset()
    """Those that have turned out not to work as arguments."""
    shared: frozenset[str] = frozenset()
    """The names of those that callees read too."""
    variants: OrderedDict[Hashable, tuple[Variant, State]] = field(default_factory=OrderedDict)


_families: weakref.WeakKeyDictionary[CodeType, dict[Hashable, _Family]] = weakref.WeakKeyDictionary()
_received: weakref.WeakValueDictionary[tuple[int, str], "Plain"] = weakref.WeakValueDictionary()


def home_of(function: Any, **options: Any) -> Any:
    """A plain function gets one dispatcher for good, which holds its rule and its derivatives."""
    home = vars(function).get("_irad_home", Home())
    if getattr(home.dispatcher, "py_func", None) is not function:
        dispatcher = make_portable(Plain(function, targetoptions={"nopython": True, **options}))
        if home.arrived:
            set_rule(dispatcher, home.arrived)
        home = vars(function)["_irad_home"] = Home(dispatcher)
    return home.dispatcher


class Plain(TreeDispatcher):
    """Compiles nothing itself."""

    ignored: frozenset[Variable] = frozenset()
    """As a rule, it keeps the values of those variables that its function has frozen."""
    _last: _Last | None = None
    _frozen: tuple[Watch, Variant] | None = None
    _sent: tuple[Hashable, State, str] | None = None

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self.run(lambda bound: bound.variant(*bound.hidden, *args, **keywords))

    def get_call_template(self, args: Any, kws: Any) -> Any:
        return self.as_now().get_call_template(args, kws)

    def get_overload(self, sig: Any) -> Any:
        return self.as_now().compile(sig)

    def fold_argument_types(self, args: Any, kws: Any) -> Any:
        return self.as_now().fold_argument_types(args, kws)

    def on(self, variant: Variant) -> Any:
        return variant

    @global_compiler_lock
    def as_now(self) -> Variant:
        """With the function's own parameters and scopes, and all its variables compiled in."""
        if not (self._frozen and self._frozen[0].holds()):
            _notice_recompiles(Reading(self.py_func))
            self._frozen = watch_over(self.py_func, self.ignored), Variant(self.py_func, self.targetoptions)
        note(self._frozen[0])
        return self._frozen[1]

    def run(
        self, action: Callable[[Binding], Result], wanted: frozenset[str] = frozenset(), passes: Filter | None = None
    ) -> Result:
        """`wanted` has the names in `wrt`. `passes` tells which values the caller can pass, if not all."""
        bound = self.bind(wanted, passes)
        try:
            return action(bound)
        except Exception as error:
            failure = error
        return self.run_again(action, wanted, passes, bound, failure)

    def bind(self, wanted: frozenset[str], passes: Filter | None = None) -> Binding:
        last = self._last
        if not last or last.wanted != wanted or last.passes != passes or "_irad_rule" in self.__dict__:
            return self._bind(wanted, passes)
        if (rebound := last.reading.rebound()) == {}:
            return last.binding
        if rebound is None:
            return self._bind(wanted, passes)
        hidden = list(last.binding.hidden)
        for variable, value in rebound.items():
            if (slot := last.slots.get(variable)) is None or type(value) is not type(hidden[slot]):
                return self._bind(wanted, passes)
            hidden[slot] = value
        return Binding(last.binding.variant, tuple(hidden))

    def run_again(
        self,
        action: Callable[[Binding], Result],
        wanted: frozenset[str],
        passes: Filter | None,
        bound: Binding,
        failure: Exception,
    ) -> Result:
        """After `action` has failed on `bound`: tries other variants if one could help, and raises if not."""
        if not _has_not_run(failure):
            raise failure
        if isinstance(failure, OtherResultType):  # of a derivative that the function calls
            self._family().variants.clear()
            self._last = self._frozen = None
            return action(self._bind(wanted, passes))
        if not isinstance(failure, SharedVariable):
            return self._run_with_constants(action, wanted, passes, bound, failure)
        self._family().shared |= failure.args[0]
        self._last = None
        return self.run(action, wanted, passes)

    def _run_with_constants(
        self,
        action: Callable[[Binding], Result],
        wanted: frozenset[str],
        passes: Filter | None,
        first: Binding,
        failure: Exception,
    ) -> Result:
        """Numba needs some values as constants, such as an index into a mixed tuple, or one that prunes a branch."""
        lifted = zip(hidden_parameters(first.variant.py_func).items(), first.hidden, strict=True)
        values = {variable: value for (variable, name), value in lifted if name not in wanted}
        family = self._family()
        known, (searched, kinds) = family.constants, _trials(values)
        for constants in filter(None, dict.fromkeys([*searched, *kinds])):
            if isinstance(failure, IradError) and constants not in kinds[:2]:  # a refusal takes long to find
                continue
            family.constants, self._last = known | constants, None
            try:
                return action(self._bind(wanted, passes))
            except SharedVariable:
                return self.run(action, wanted, passes)
            except Exception as error:
                if not _has_not_run(error):
                    raise
                family.constants, self._last = known, None
                # Where arrays are constants, Numba has complaints that are not the user's problem.
                if isinstance(error, IradError) or (constants <= kinds[1] and not isinstance(failure, IradError)):
                    failure = error
        raise failure

    def _family(self) -> _Family:
        code = self.py_func.__code__
        key = code.co_filename, self.py_func.__qualname__, repr(self.targetoptions)
        return _families.setdefault(code, {}).setdefault(key, _Family())

    def _bind(self, wanted: frozenset[str], passes: Filter | None) -> Binding:
        if rule_of(self):  # which has the function's own parameters
            return Binding(self.as_now())
        reading, family, state = Reading(self.py_func), self._family(), State()
        constants = reading.fixed | family.constants | {Variable(Kind.DEFAULT, name) for name in wanted}
        lifted = [
            variable
            for variable, value in reading.values.items()
            if _can_be_argument(value) and variable not in constants and (passes is None or passes(value))
        ]
        if not _are_parameters(wanted, reading, lifted) or wanted & family.shared:
            return Binding(self.as_now())
        key: dict[Variable, Hashable] = dict.fromkeys(reading.values)
        key |= {each: state.of(value) for each, value in reading.values.items() if each not in lifted}
        key |= {each: ("passed", id(reading.values[each])) for each in reading.in_objmode.intersection(lifted)}
        if (known := family.variants.get(name := tuple(key.items()))) is None:
            _notice_recompiles(reading)
            variant = Variant(with_parameters(reading, lifted), self.targetoptions)
            known = family.variants.setdefault(name, (variant, state))
            if len(family.variants) > _MOST_VARIANTS:
                family.variants.popitem(last=False)
        bound = Binding(known[0], tuple(reading.values[variable] for variable in lifted))
        free = [] if passes else [each for each in lifted if each not in reading.in_objmode]
        slots = {each: lifted.index(each) for each in free if isinstance(reading.values[each], (*_NUMBERS, np.ndarray))}
        self._last = _Last(wanted, passes, reading, bound, slots) if state.is_shallow else None
        return bound

    def pickled_state(self) -> dict[str, Any]:
        """A worker keeps a dispatcher by its identifier, so that has to be another once the variables are."""
        state = State()
        key = state.of_function(self.py_func)
        has_unseen_state = any(map(_holds_unseen_state, Reading(self.py_func).values.values()))
        if has_unseen_state or not self._sent or self._sent[0] != key:
            self._sent = key, state, uuid.uuid4().hex
            _received[os.getpid(), self._sent[2]] = self
        return {"identifier": self._sent[2], "function": self.py_func, "options": self.targetoptions}

    @classmethod
    def from_pickled_state(cls, identifier: str, function: Any, options: dict[str, Any]) -> Any:
        if (known := _received.get((os.getpid(), identifier))) is None:
            known = _received[os.getpid(), identifier] = home_of(function, **options)
            cls.keep_alive(known)
        return known


def _are_parameters(wanted: frozenset[str], reading: Reading, lifted: list[Variable]) -> bool:
    """Whether all that `wrt` names would be parameters under those names: own or hidden ones, or tangents."""
    code = reading.code
    count = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & inspect.CO_VARARGS)
    names = {name for name in wanted if name not in code.co_varnames[:count]}
    if not names:
        return True
    tangents = {name for name in names if name.rstrip("_") == "tangent"}
    hidden = {name for kind, name, attributes in lifted if kind is not Kind.DEFAULT and not attributes}
    others = [each for each in reading.values if each.attributes or each.name in tangents]
    mentioned = {(each.name, *each.attributes)[-1] for each in others}
    return names - tangents <= hidden and names.isdisjoint({*mentioned, *code.co_varnames, *code.co_cellvars})


def _holds_unseen_state(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_holds_unseen_state, value))
    if isinstance(value, np.ndarray):
        return value.nbytes > BY_ADDRESS_ABOVE or not value.flags.forc
    return hasattr(value, "differentiated") or (not isinstance(value, _NUMBERS) and _can_be_argument(value))


def _has_not_run(error: Exception) -> bool:
    return is_harmless(error) or isinstance(error, errors.NumbaError | SharedVariable)


def _can_be_argument(value: Any) -> bool:
    """Flags stay constants, since they have two values only and prune branches."""
    if isinstance(value, _NUMBERS):
        return not isinstance(value, bool) and (type(value) is not int or -(2**63) <= value < 2**63) and _is_bare(value)
    if isinstance(value, np.ndarray):
        return not (value.dtype.hasobject or isinstance(value, np.ma.MaskedArray))
    if isinstance(value, tuple):
        return any(map(_can_be_argument, value)) and not any(map(callable, value)) and _has_type(value)
    if is_tree(value) or isinstance(value, np.void | np.datetime64 | np.random.Generator):
        return _has_type(value)
    return isinstance(getattr(value, "_numba_type_", None), _OBJECTS)


_OBJECTS = (types.ListType, types.DictType, types.ClassInstanceType, types.StructRef)


def _is_bare(number: Any) -> bool:
    """Unlike the member of an IntEnum."""
    return type(number) in (int, float, complex) or isinstance(number, np.number)


def _has_type(value: Any) -> bool:
    try:
        return typeof(to_native(value)) is not None
    except UnreadableData:
        return True  # so that the call reports it
    except (IradError, ValueError, TypeError, RecursionError, errors.NumbaError):
        return False


def _is_made_of(value: Any, kinds: Any) -> bool:
    """Tuples may have strings and the like besides."""
    if isinstance(value, tuple):
        return all(_is_made_of(member, kinds) or not _can_be_argument(member) for member in value)
    return isinstance(value, kinds)


def _trials(values: dict[Variable, Any]) -> tuple[list[frozenset[Variable]], list[frozenset[Variable]]]:
    """Sets of variables to compile in: some of the integers; then all integers, all numbers, and all that can be."""
    kinds = [
        frozenset(variable for variable, value in values.items() if _is_made_of(value, each))
        for each in ((int, np.integer), _NUMBERS, (*_NUMBERS, np.ndarray, np.generic))
    ]
    integers = [variable for variable in values if variable in kinds[0]][:_MOST_SEARCHED]
    return [*(frozenset({each}) for each in integers), *(kinds[0] - {each} for each in integers)], kinds


def _notice_recompiles(reading: Reading) -> None:
    for value in reading.values.values():
        for each in value if isinstance(value, tuple) else [value]:
            if isinstance(each, Dispatcher):
                notice_recompiles(each)


def notice_recompiles(dispatcher: Any) -> None:
    vars(dispatcher).setdefault("recompile", MethodType(_recompile, dispatcher))


@global_compiler_lock
def _recompile(dispatcher: Any) -> None:
    """Recompile all signatures afresh, and the function's derivatives on their next call."""
    type(dispatcher).recompile(dispatcher)
    RECOMPILED["count"] = dispatcher._irad_recompiled = RECOMPILED["count"] + 1
    vars(dispatcher).pop("_irad_captured", None)
    for part in _plain_parts(dispatcher):
        part._frozen = None
    for gradient in vars(dispatcher).get("_irad_gradients", {}).values():
        gradient._forget()


def _plain_parts(dispatcher: Any) -> Collection[Plain]:
    rule = rule_of(dispatcher)
    parts = rule.parts if rule else []
    return [part for part in parts if isinstance(part, Plain)]


def freeze_with(dispatcher: Any) -> None:
    """A rule follows its variables, but has to agree with a dispatcher on those that both read."""
    parts = () if isinstance(dispatcher, Plain) else _plain_parts(dispatcher)
    readings = list(map(Reading, readers(dispatcher.py_func))) if parts else []
    frozen = {_place(reading, variable) for reading in readings for variable in reading.homes}
    for part in parts:
        own = Reading(part.py_func)
        part.ignored |= {variable for variable in own.homes if _place(own, variable) in frozen}


def _place(reading: Reading, variable: Variable) -> tuple[int, str]:
    return id(reading.homes[variable]), (variable.name, *variable.attributes)[-1]
