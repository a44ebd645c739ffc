"""Python's builtins, and the parts of its standard library that are written in C."""

import contextvars
import functools
import itertools
import math
import operator
import sys
import types
import typing
import weakref
from collections import OrderedDict, defaultdict, deque
from typing import Any

import numpy as np
from numba.core.types import Complex, Float

from ..._functions.zeros import make_zero
from ..._tree.stop_gradient import stop_gradient
from ..._tree.values import tree_map
from ..arrays.equivalents import relabelled
from ..arrays.inert import note_rounding
from ..arrays.screening import NUMERIC_TYPES
from ..arrays.ufuncs import RULES
from ..calls import call_special, construct, follow, is_plain, written_in_python
from ..code.rewrite import HOOKS, rewritten, rewritten_code
from ..frames import followed_frames
from ..opaque import block_if_parsed, call_opaquely
from ..reach import reaches_tracked
from ..registry import handles, handles_instances, handles_methods, harmless
from ..run import Run
from ..tape.memory import FLOATS, fresh
from ..tape.steps import Dependence, LinearStep, same
from .attributes import get_attribute
from .iteration import iterable
from .operators import get_item

# These move references, or look at no more than a type. Some need their caller's frame.
handles(type, isinstance, issubclass, id, hash, callable, range, slice, int, super, object, delattr)(harmless)
handles(vars, locals, globals, dir, property, classmethod, staticmethod, breakpoint, sys._getframe)(harmless)
handles(types.SimpleNamespace, types.MethodType, types.MappingProxyType, functools.partial, weakref.ref)(harmless)
handles(itertools.repeat, operator.itemgetter, operator.attrgetter, operator.methodcaller, operator.index)(harmless)
handles(operator.is_, operator.is_not, operator.not_, operator.delitem, operator.length_hint, sys.getsizeof)(harmless)
handles("warnings:warn", "weakref:proxy", "sys:exc_info getrefcount", "typing:cast")(harmless)
handles("heapq:heappush heappop heapify heapreplace heappushpop", "bisect:bisect_left bisect_right insort")(harmless)
handles("functools:lru_cache cache cmp_to_key", "time:time perf_counter monotonic process_time")(harmless)
handles_methods([list, tuple, dict, set, frozenset, deque, OrderedDict, defaultdict, str, int, slice, range])(harmless)
handles_methods([object, type, BaseException, property, types.GeneratorType, types.CoroutineType])(harmless)
handles_methods([types.FunctionType, types.MappingProxyType, types.MemberDescriptorType, weakref.ref])(harmless)
handles_methods([contextvars.ContextVar])(harmless)
handles_methods(NUMERIC_TYPES, "__reduce__ __reduce_ex__")(call_opaquely)
handles_methods([type], "__call__")(lambda run, function, kind, /, *args, **named: construct(run, kind, *args, **named))


@handles(len, bool)
def _asked(run: Run, function: Any, *values: Any) -> Any:
    if not values:
        return function()
    if method := written_in_python(type(values[0]), f"__{function.__name__}__"):
        return call_special(method, *values)
    if function is bool:
        HOOKS["tested"](*values)
    return function(*values)


@handles(round, math.floor, math.ceil, math.trunc)
def _rounded(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    if method := args and written_in_python(type(args[0]), f"__{function.__name__}__"):
        return call_special(method, *args, *keywords.values())
    result = function(*args, **keywords)
    if len(given := (*args, *keywords.values())) == 2 and isinstance(given[1], int):
        run.quietly(note_rounding, run, given[0], result, given[1])
    return result


@handles(float.__new__)
def _new_float(run: Run, function: Any, kind: type, value: Any = 0.0) -> Any:
    """For a subclass, such as a number with a unit."""
    value = follow(float)(value)
    number = function(kind, value)
    if number is not value and (source := run.memory.place(value)):
        run.tape.record(LinearStep(run.memory.track(number), [Dependence(source, same, same)], "copy"))
    return number


@handles("typing:_BaseGenericAlias.__call__")
def _construct_generic(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    """`Model[float](...)`, whose constructor is the user's."""
    return run.quietly(rewritten, function)(*args, **keywords)


@handles_instances(typing.NewType)
def _as_new_type(run: Run, kind: Any, value: Any) -> Any:
    return value


@handles("builtins:__build_class__")
def _build_class(run: Run, function: Any, body: Any, /, *args: Any, **keywords: Any) -> Any:
    return function(run.quietly(rewritten, body) or body, *args, **keywords)


@handles(np.fromiter)
def _from_iterator(run: Run, function: Any, iter: Any, dtype: Any, count: int = -1) -> Any:
    values = list(itertools.islice(iterable(iter), None if count < 0 else count))
    return function(values, dtype, count) if is_plain(run, values) else follow(np.array)(values, dtype)


@handles(pow)
def _power(run: Run, function: Any, base: Any, exp: Any, mod: Any = None) -> Any:
    return HOOKS["**"](base, exp) if mod is None else function(base, exp, mod)


@handles(sum, math.prod, math.fsum)
def _folded(run: Run, function: Any, values: Any, /, *args: Any, **keywords: Any) -> Any:
    """The value is that of the real function, whose sum may be compensated."""
    values = list(iterable(values))
    start, combine = (1, HOOKS["*"]) if function is math.prod else (0, HOOKS["+"])
    start = args[0] if args else keywords.get("start", start)
    if not all(isinstance(value, (*FLOATS, int, np.integer)) for value in (start, *values)):
        return functools.reduce(combine, values, start)
    result = function(values, *args, **keywords)
    if not any(id(value) in run.cells for value in (start, *values)):
        return result
    return run.quietly(relabelled, run, function, result, functools.reduce(combine, values, start))


@handles(itertools.accumulate)
def _accumulated(run: Run, function: Any, values: Any, func: Any = None, **keywords: Any) -> Any:
    return function(iterable(values), follow(func or operator.add), **keywords)


@handles(itertools.count)
def _counted(run: Run, function: Any, start: Any = 0, step: Any = 1) -> Any:
    if is_plain(run, [start, step]):
        return function(start, step)
    return itertools.accumulate(itertools.repeat(step), HOOKS["+"], initial=start)


@handles(max, min)
def _extremum(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    """The result is one of the objects, and so needs a step only at a tie of two."""
    values = list(iterable(args[0])) if len(args) == 1 else args
    if keywords.get("key"):
        return function(values, **{**keywords, "key": follow(keywords["key"])})
    result = function(values, **keywords)
    is_pair = len(values) == 2 and all(isinstance(value, (*FLOATS, int)) for value in values)
    if is_pair and values[0] == values[1] and any(id(value) in run.cells for value in values):
        number = result if isinstance(result, FLOATS) else float(result)
        return run.quietly(RULES[np.maximum], run, number, *values)
    return result


@handles(eval, exec)
def _evaluated(run: Run, function: Any, source: Any, *namespaces: Any) -> Any:
    if not namespaces or namespaces[0] is None:
        frame = next(followed_frames())
        namespaces = frame.f_globals, namespaces[1] if len(namespaces) > 1 else frame.f_locals
    if isinstance(source, types.CodeType):
        return function(rewritten_code(source) or source, *namespaces)
    text = source.lstrip(" \t") if function is eval and isinstance(source, str) else source
    code = compile(text, "<string>", function.__name__, dont_inherit=True)
    if run.printed.texts:
        run.quietly(block_if_parsed, run, function, [source], code.co_consts)
    return function(run.quietly(rewritten_code, code) or code, *namespaces)


@handles_instances(functools.partial)
def _call_partial(run: Run, partial: Any, /, *args: Any, **keywords: Any) -> Any:
    if method := written_in_python(type(partial), "__call__"):
        return call_special(method, partial, *args, **keywords)
    return follow(partial.func)(*partial.args, *args, **{**partial.keywords, **keywords})


@handles_instances(Float, Complex)
def _cast(run: Run, kind: Any, /, *args: Any) -> Any:
    """Such as `numba.float64(x)`, in a function that is also compiled."""
    if len(args) == 1 and isinstance(args[0], (*FLOATS, np.ndarray)):
        return follow(getattr(np, kind.name))(*args)
    return run.quietly(kind, *args)


@handles_instances(staticmethod)
def _call_static(run: Run, method: Any, /, *args: Any, **keywords: Any) -> Any:
    return follow(method.__func__)(*args, **keywords)


@handles_instances(weakref.ref)
def _dereference(run: Run, reference: Any) -> Any:
    return reference()


@handles_instances(type(functools.cache(len)))
def _call_cached(run: Run, cached: Any, /, *args: Any, **keywords: Any) -> Any:
    """An entry of the cache would have the value, but not the derivative."""
    if run.quietly(reaches_tracked, run, cached.__wrapped__, args, keywords):
        return follow(cached.__wrapped__)(*args, **keywords)
    return cached(*args, **keywords)


@handles_instances(operator.itemgetter, operator.attrgetter)
def _call_getter(run: Run, getter: Any, value: Any) -> Any:
    keys = getter.__reduce__()[1]
    if isinstance(getter, operator.itemgetter):
        found = [get_item(value, key) for key in keys]
    else:
        found = [functools.reduce(get_attribute, key.split("."), value) for key in keys]
    return found[0] if len(found) == 1 else tuple(found)


@handles_instances(operator.methodcaller)
def _call_method(run: Run, caller: Any, value: Any) -> Any:
    maker, args = caller.__reduce__()
    made = functools.partial(maker, *args)  # with keywords, the maker is itself a partial, and the two are merged
    return follow(get_attribute(value, made.args[0]))(*made.args[1:], **made.keywords)


@handles(make_zero)
def _make_zero(run: Run, function: Any, /, *args: Any, **keywords: Any) -> Any:
    return run.quietly(function, *args, **keywords)


@handles(stop_gradient)
def _stop(run: Run, function: Any, x: Any) -> Any:
    copy = run.quietly(function, x)
    return run.quietly(tree_map, lambda leaf: fresh(leaf) if id(leaf) in run.cells else leaf, copy)
