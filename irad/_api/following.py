"""The derivatives of plain Python functions, which pass each call on to that of the current variant."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numba import typeof
from numba.core import types

from .._capture.level import Level
from .._core.dispatchers.forwarding import model_with
from .._core.dispatchers.generated import Specialization
from .._core.dispatchers.transformed import Transformed
from .._core.options import SHARED, Options
from .._errors import definition_of, refusal
from .._functions.arguments import Selector, inputs_of, parameters_of, positions_of, with_tangent
from .._functions.captured import original_of, outside_names, readers, source_of
from .._functions.plain import Binding, Plain
from .._functions.variables import Reading, State, is_tree
from .._functions.variant import hidden_parameters
from .._functions.watch import Watch, note
from .._tree.leaves import CONTAINERS, Typed, group_like, holds, is_group, member_of, pack, with_default
from .._tree.native import to_native, tuple_like
from .._tree.tree_type import NativeTree

NO_WRT = None


def is_followed(function: Any) -> bool:
    """Whether this is the dispatcher of a plain function, or a derivative of one."""
    return isinstance(function, Plain | Following)


def by_name(function: Any, selector: Selector | None, option: str = "wrt") -> Any:
    """Names mean the same with hidden parameters ahead, and positions do not."""
    names = [parameter.name for parameter in parameters_of(function)]

    def name_of(item: Any) -> str:
        may_be_captured = option == "wrt" and isinstance(item, str) and item not in names
        if may_be_captured and any(item in outside_names(each) for each in readers(source_of(function))):
            return str(item)
        return names[positions_of(function, [item], option)[0]]

    if not isinstance(selector, tuple | list):
        return None if selector is None and option == "out" else name_of(selector)
    if not selector and option == "wrt":
        inputs_of(function, selector)  # which refuses
    return tuple(map(name_of, selector))


def wanted_by(function: Any, *selectors: Any) -> frozenset[str]:
    """The names that these selectors and those of any inner derivatives have."""
    groups = (each if isinstance(each, tuple | list) else [each] for each in selectors if each is not None)
    names = (name for group in groups for name in group)
    return frozenset({*names, *getattr(function, "wanted", ())})


def run_now(function: Any, wanted: frozenset[str], action: Callable[[Any, tuple[Any, ...]], Any]) -> Any:
    """Calls `action` with what stands for `function` now, and with the arguments that go ahead of its own."""
    if not is_followed(function):
        return action(function, ())
    return original_of(function).run(lambda bound: action(function.on(bound.variant), bound.hidden), wanted)


def follow(function: Any, transform: Callable[..., Any], wrt: Any, *, kind: type | None = None, **options: Any) -> Any:
    """The public `transform` of a function that `is_followed`. `wrt` is `NO_WRT` if the transform has none.

    `kind` is `Following` or a subclass if the transform gives a dispatcher, as by default, and `Rebinding` if not.
    """
    if "out" in options:
        options["out"] = by_name(function, options["out"], "out")
    if kind and issubclass(kind, Rebinding):
        return kind(function, transform, wrt, options)
    wrt = wrt if wrt is NO_WRT else by_name(function, wrt)
    made, key = vars(function).setdefault("_irad_gradients", {}), (transform, wrt, *options.items())
    if key not in made:
        made[key] = (kind or Following)(function, transform, wrt, options)
    return made[key]


def _fits(function: Any, args: Sequence[Any], keywords: dict[str, Any]) -> bool:
    """Numba takes any parameter by position or by name."""
    usual = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = inspect.signature(function).parameters.values()
    loose = [each if each.kind is each.VAR_POSITIONAL else each.replace(kind=usual) for each in parameters]
    try:
        inspect.Signature(loose).bind(*args, **keywords)
    except TypeError:
        return False
    except ValueError:  # keywords in an order that positions cannot have
        pass
    return True


class _Follower:
    def _follow(self, function: Any, transform: Callable[..., Any], wrt: Any, options: dict[str, Any]) -> None:
        self.differentiated, self._plain = function, original_of(function)
        names = None if wrt is NO_WRT else by_name(function, wrt)
        inputs = {} if wrt is NO_WRT else {"wrt": names}
        self._transform = partial(transform, **inputs, **options)
        self.wanted = wanted_by(function, names, options.get("out"))
        name = repr(function) if isinstance(function, Following) else function.__name__
        self._text = f"irad.{transform.__name__}({name}{f', wrt={wrt!r}' if inputs else ''})"
        self._latest: tuple[Any, Any] = None, None

    def __repr__(self) -> str:
        return self._text

    def on(self, variant: Any) -> Any:
        latest = self._latest
        if latest[0] is not variant:
            latest = self._latest = variant, self._transform(self.differentiated.on(variant))
        return latest[1]

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        bound = self._plain.bind(self.wanted)
        try:
            return self.on(bound.variant)(*bound.hidden, *args, **keywords)
        except Exception as error:
            failure = error
        call = partial(self._call, args=args, keywords=keywords)
        if isinstance(failure, TypeError) and not _fits(self, args, keywords):
            return call(Binding(self._plain.as_now()))  # for an error that counts no hidden parameters
        return self._plain.run_again(call, self.wanted, None, bound, failure)

    def _call(self, bound: Binding, args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        return self.on(bound.variant)(*bound.hidden, *args, **keywords)

    def _latest_signatures(self) -> dict[tuple[Any, ...], Any]:
        """From the types of the function's own arguments to those with the hidden ones."""
        variant, derivative = self._latest
        if variant is None:
            return {}
        return {each[len(hidden_parameters(variant.py_func)) :]: each for each in derivative.signatures}


class Rebinding(_Follower):
    """For the derivatives that are no dispatchers."""

    def __init__(self, function: Any, transform: Callable[..., Any], wrt: Any, options: dict[str, Any]) -> None:
        self._follow(function, transform, wrt, options)
        self.__wrapped__ = model = function.py_func
        self.__name__, self.__qualname__, self.__doc__ = model.__name__, model.__qualname__, model.__doc__


class RebindingJacobian(Rebinding):
    @property
    def signatures(self) -> list[Any]:
        return list(self._latest_signatures())

    def inspect_llvm(self, signature: Any = None) -> Any:
        """The optimised LLVM IR of the sweep that ran last for one signature, or a dict of them all."""
        if signature is None:
            return {each: self.inspect_llvm(each) for each in self.signatures}
        return self._latest[1].inspect_llvm(self._latest_signatures()[tuple(signature)])

    def inspect_asm(self, signature: Any = None) -> Any:
        """Likewise, its assembly."""
        if signature is None:
            return {each: self.inspect_asm(each) for each in self.signatures}
        return self._latest[1].inspect_asm(self._latest_signatures()[tuple(signature)])


class Following(_Follower, Transformed):
    """Its own overloads serve compiled callers. They hold the hidden arguments as constants, under a guard."""

    def __init__(self, function: Any, transform: Callable[..., Any], wrt: Any, options: dict[str, Any]) -> None:
        self._follow(function, transform, wrt, options)
        self._key = transform.__name__, wrt, {name: value for name, value in options.items() if name != "cache"}
        shared = Options.of({name: options[name] for name in SHARED if name in options})
        super().__init__(function, model_with(self._parameters(function, wrt), function.py_func), (), (), shared)

    def _parameters(self, function: Any, wrt: Any) -> list[inspect.Parameter]:
        return parameters_of(function)

    @property
    def cache_key(self) -> object:
        return self._key

    @property
    def signatures(self) -> list[Any]:
        return list({**self._latest_signatures(), **self.overloads})

    def _library_of(self, signature: tuple[Any, ...]) -> Any:
        if whole := self._latest_signatures().get(signature):
            return self._latest[1]._library_of(whole)
        return super()._library_of(signature)

    def specialize(self, argument_types: tuple[Any, ...], outer: Level | None = None) -> Specialization:
        if outer and outer.captured:  # which it finds in the function's own scopes
            return self._specialize(Binding(self._plain.as_now()), argument_types, outer)
        return self._plain.run(lambda bound: self._specialize(bound, argument_types, outer), self.wanted)  # type: ignore[no-any-return]

    def _specialize(self, bound: Binding, argument_types: tuple[Any, ...], outer: Level | None) -> Specialization:
        derivative, hidden = self.on(bound.variant), _as_constant(bound.hidden)
        defaults = [parameter.default for parameter in parameters_of(derivative)[len(hidden) :]]
        own = [
            types.Omitted(default) if isinstance(type, types.Omitted) else type
            for type, default in zip(argument_types, defaults, strict=True)
        ]
        hidden_types = [_constant_type(typeof(value)) for value in hidden]
        for name, type in zip(hidden_parameters(bound.variant.py_func).values(), hidden_types, strict=True):
            if holds(type, (*CONTAINERS, types.NumPyRandomGeneratorType)):
                problem = f"compiled code calls the derivative of this function, and cannot hand it `{name}`, a {type}"
                raise refusal(problem, f"Pass `{name}` as an argument.", definition_of(self._plain.py_func))
        whole = (*hidden_types, *own)
        inner: Specialization = derivative.specialize(whole, outer) if outer else derivative.specialization(whole)
        note(self._watch_over(bound))

        def emit(context: Any, builder: Any, arguments: Typed) -> Any:
            pairs = zip(hidden_types, hidden, strict=True)
            given = [(type, _constant(context, builder, type, value)) for type, value in pairs]
            for position, type in enumerate(own):
                if isinstance(type, types.Omitted):  # the default may be another by now
                    given.append(with_default(context, builder, (type, None)))
                else:
                    given.append(member_of(builder, arguments, (position,)))
            return inner.emit(context, builder, pack(context, builder, given))

        return replace(inner, emit=emit, watches=())

    def _watch_over(self, bound: Binding) -> Watch:
        function, lifted = self._plain.py_func, hidden_parameters(bound.variant.py_func)

        def read() -> tuple[Hashable, State, State]:
            compiled_in, passed, values = State(), State(contents_above=0), Reading(function).values
            hidden = tuple(values.get(variable) for variable in lifted)
            passed.objects += filter(is_tree, _nodes(hidden))
            return (compiled_in.of_function(function, lifted), passed.of(_as_constant(hidden))), compiled_in, passed

        _, compiled_in, passed = kept = read()
        objects = [*Reading(function).holders(), *compiled_in.objects, *passed.objects]
        return Watch(lambda: read()[0] == kept[0], objects, compiled_in.arrays)


class FollowingWithTangent(Following):
    def _parameters(self, function: Any, wrt: Any) -> list[inspect.Parameter]:
        parameters, chosen = parameters_of(function), wanted_by(None, wrt)
        return with_tangent(parameters, [n for n, each in enumerate(parameters) if each.name in chosen])[0]


def _nodes(value: Any) -> list[Any]:
    if not (isinstance(value, tuple) or is_tree(value)):
        return [value]
    children = value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else ()
    return [value, *(node for child in children for node in _nodes(child))]


def _as_constant(value: Any) -> Any:
    """Numba has no constant lists."""
    value = to_native(value)
    if isinstance(value, NativeTree):
        return NativeTree(value.kind, value.fields, _as_constant(value.values))
    if isinstance(value, list):
        return tuple(map(_as_constant, value))
    return tuple_like(value, list(map(_as_constant, value))) if isinstance(value, tuple) else value


def _constant_type(type: Any) -> Any:
    if is_group(type):
        return group_like(type, list(map(_constant_type, type.types)))
    return type.copy(readonly=True) if isinstance(type, types.Array) else type


def _constant(context: Any, builder: Any, type: Any, value: Any) -> Any:
    """Arrays are read in place, as Numba does with strided ones, so a change of their contents needs no guard."""
    if is_group(type):
        members = zip(type.types, value.values if isinstance(value, NativeTree) else value, strict=True)
        return context.make_tuple(builder, type, [_constant(context, builder, *member) for member in members])
    if isinstance(value, np.ndarray):
        return context.make_constant_array(builder, type.copy(layout="A"), value)
    return context.get_constant_generic(builder, type, value)
