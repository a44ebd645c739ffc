"""`linear_operator`: a Jacobian that is never formed, for SciPy's iterative solvers."""

import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Unpack

import numpy as np

from .._api.following import Rebinding, follow, is_followed
from .._api.jacobians.layout import JacobianLayout
from .._api.jacobians.probes import Probes
from .._api.jacobians.rewinder import disagree, silence
from .._api.recipes import remembered
from .._api.transforms import jvp
from .._api.vjp import vjp
from .._core.call import Call
from .._core.dispatch import as_dispatcher
from .._core.front_ends import front_end_of
from .._core.global_arrays import as_words
from .._core.options import Keywords, Options
from .._errors import IradError, MissingRuleError, definition_of, refusal
from .._functions.arguments import Selector, positions_of
from .._runtime.random_state import drawing_from, random_states
from .._tree.flat import count_floats, from_flat, to_flat
from .._tree.values import copy_tree
from .host_call import HostFunction
from .repeats import OTHER_GLOBALS, OTHER_RESULTS, RepeatHazards


@remembered
def linear_operator(
    f: Callable[..., Any], wrt: Selector = 0, *, out: Selector | None = None, **keywords: Unpack[Keywords]
) -> Callable[..., Any]:
    """A function with the parameters of `f` that returns its Jacobian as a `scipy.sparse.linalg.LinearOperator`.

    The operator is over the flattened axes, as a sparse Jacobian is, and stays at that point whatever happens to the
    arguments. The call runs `f` once, and its tape serves every transposed product. Each plain product is a forward
    sweep on a copy of the arguments. A tuple in `wrt` gives a tuple of operators.
    """
    options = Options.of(keywords)
    point_at: Callable[[Sequence[Any], dict[str, Any]], _Point]
    if front_end_of(f):
        model = HostFunction(f).py_func
        point_at = functools.partial(_HostPoint, f, wrt, out, options)
    elif is_followed(function := as_dispatcher(f)):
        return follow(function, linear_operator, wrt, kind=Rebinding, out=out, **keywords)  # type: ignore[no-any-return]
    else:
        model = function.py_func
        point_at = functools.partial(_CompiledPoint, function, JacobianLayout.of(function, wrt, out), options)

    @functools.wraps(model, updated=())
    def at(*args: Any, **named: Any) -> Any:
        point = point_at(args, named)
        operators = tuple(_operator(point, columns) for columns in point.columns)
        return operators if isinstance(wrt, tuple | list) else operators[0]

    return at


class _Point(Protocol):
    """The Jacobian for all inputs together, between flat vectors."""

    shape: tuple[int, int]
    columns: list[slice]
    """Those of each input that `wrt` names."""

    def times(self, vector: Any) -> Any: ...

    def transposed_times(self, vector: Any) -> Any: ...


def _operator(point: _Point, columns: slice) -> Any:
    try:
        from scipy.sparse.linalg import LinearOperator
    except ImportError:
        raise IradError("linear_operator returns an operator of SciPy. Install it: pip install scipy") from None

    def times(vector: Any) -> Any:
        whole = np.zeros(point.shape[1])
        whole[columns] = vector
        return point.times(whole)

    def transposed_times(vector: Any) -> Any:
        return point.transposed_times(np.array(vector, float))[columns]

    shape = point.shape[0], columns.stop - columns.start
    return LinearOperator(shape, _on_any_vector(times), _on_any_vector(transposed_times), dtype=float)


def _on_any_vector(product: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """SciPy may pass a column, and its eigensolvers a complex one."""

    def apply(given: Any) -> Any:
        vector = np.asarray(given).ravel()
        return product(vector.real) + 1j * product(vector.imag) if np.iscomplexobj(vector) else product(vector)

    return apply


class _CompiledPoint:
    def __init__(
        self, function: Any, layout: JacobianLayout, options: Options, args: Sequence[Any], named: dict[str, Any]
    ) -> None:
        wanted = *layout.positions, *layout.outputs
        now = Probes(function, layout, options, Call(function, args, named, wanted))
        copied_args, copied_named = copy_tree((args, named), {})
        self._later = Probes(function, layout, options, Call(function, copied_args, copied_named, wanted))
        self._random_states = random_states()
        self._lock = threading.Lock()
        self._transposed: Callable[[Any], Any]
        try:
            self._transposed = transposed = now.pullback(lanes=1)
            rows = transposed.rows
        except MissingRuleError as missing:
            self._transposed = functools.partial(_raise, missing)
            rows = len(now.push(np.zeros((now.size, 1)), is_last=True))
        self._later.latest, self._later.outcome = now.latest, now.outcome
        arrays = RepeatHazards.arrays_of(now.problem, now.latest)
        self._globals = [(words, words.copy()) for words in map(as_words, arrays)]
        self.shape = rows, now.size
        self.columns = [now.columns[position] for position in layout.positions]

    def times(self, vector: Any) -> Any:
        if not all(np.array_equal(*pair) for pair in self._globals):
            raise self._later.problem.refusal(f"this function {OTHER_GLOBALS[0]}", OTHER_GLOBALS[1])
        with self._lock, drawing_from(self._random_states):
            return self._later.push(vector[:, None]).ravel()

    def transposed_times(self, vector: Any) -> Any:
        return self._transposed(vector).ravel()


def _raise(error: Exception, _: Any) -> None:
    raise type(error)(*error.args)


class _HostPoint:
    """For a function that has `vjp` and `jvp` of its own, as a driver does."""

    def __init__(
        self, f: Any, wrt: Selector, out: Selector | None, options: Options, args: Sequence[Any], named: dict[str, Any]
    ) -> None:
        self._function = HostFunction(f)
        bound = inspect.signature(f).bind(*args, **named)
        bound.apply_defaults()
        named_positions = positions_of(self._function, wrt)
        self._positions = tuple(sorted(set(named_positions)))
        self._args, self._named = copy_tree((bound.args, bound.kwargs), {})
        self._inputs = tuple(self._args[position] for position in self._positions)
        self._jvp = jvp(f, self._positions, out=out, **options.keywords)
        result, self._pullback = vjp(f, self._positions, out=out, **options.keywords)(*args, **named)
        self._result = copy_tree(result)
        ends = np.cumsum([0, *map(count_floats, self._inputs)]).tolist()
        self.columns = [slice(*ends[self._positions.index(position) :][:2]) for position in named_positions]
        self.shape = count_floats(result), ends[-1]

    def times(self, vector: Any) -> Any:
        args, named = copy_tree((self._args, self._named), {})
        place = self._positions[-1] + 1
        with silence():
            result, tangent = self._jvp(*args[:place], from_flat(self._inputs, vector), *args[place:], **named)
        if disagree(to_flat(self._result, self._result), to_flat(result, result), float(np.finfo(np.float32).eps) ** 2):
            problem, advice = OTHER_RESULTS
            raise refusal(f"{self._function.__name__} {problem}", advice, definition_of(self._function.py_func))
        return to_flat(result, tangent)

    def transposed_times(self, vector: Any) -> Any:
        return to_flat(self._inputs, self._pullback(from_flat(self._result, vector)))
