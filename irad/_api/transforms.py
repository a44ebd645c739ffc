"""The transforms, and the decorator that attaches them to a function."""

from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, Unpack, cast, overload

import numba

from .._core.calls import parallel_ufuncs as _parallel_ufuncs  # noqa: F401 (registers its target)
from .._core.calls import prange as _prange  # noqa: F401 (registers its rewrite)
from .._core.directional import HvpDispatcher, JvpDispatcher
from .._core.dispatch import as_dispatcher
from .._core.front_ends import front_end_of
from .._core.options import SHARED, Keywords, Options
from .._errors import IradError
from .._functions.arguments import Selector
from .._functions.tree_dispatch import TreeDispatcher
from .._runtime.memory import Size
from .following import FollowingWithTangent, RebindingJacobian, follow, is_followed
from .gradient import GradientDispatcher
from .jacobians.callables import make_hessian, make_jacobian
from .jacobians.subjects import JacobianMode
from .recipes import front_end_for, made_once, remembered
from .vjp import PullbackFunction, vjp

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result", covariant=True)


class DerivedFunction(Protocol[Parameters]):
    """Has the parameters of the function that it differentiates. All but Jacobians and Hessians are dispatchers."""

    @property
    def signatures(self) -> list[Any]: ...

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Any: ...

    def inspect_llvm(self, signature: Any = None) -> Any: ...

    def inspect_asm(self, signature: Any = None) -> Any: ...


class Differentiable(DerivedFunction[Parameters], Protocol[Parameters, Result]):
    """A Numba dispatcher that carries its derivatives."""

    grad: DerivedFunction[Parameters]
    value_and_grad: DerivedFunction[Parameters]
    vjp: Callable[Parameters, tuple[Any, PullbackFunction]]
    jvp: DerivedFunction[...]
    hvp: DerivedFunction[...]
    jacobian: DerivedFunction[Parameters]
    hessian: DerivedFunction[Parameters]

    def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result: ...


@remembered
def grad(
    f: Callable[Parameters, Any],
    wrt: Selector = 0,
    *,
    has_aux: bool = False,
    tape_limit: Size | None = None,
    check_nan: bool = False,
    **keywords: Unpack[Keywords],
) -> DerivedFunction[Parameters]:
    """The gradient of a function with a real scalar result, callable from Python and from compiled code.

    `wrt` is a parameter's position or name; a tuple of them gives a tuple of gradients. With `has_aux`, `f` returns
    `(value, aux)`, and the derivative `(gradient, aux)`. `tape_limit`, in bytes or as text such as "256MB", bounds
    what is stored for the reverse sweep: irad checkpoints loops to keep it. With `check_nan`, a gradient that is NaN or
    infinite is an error, which shows where that began.

    Every transform also takes `cache=True`, which keeps the derivative on disk, and `follow_path=True`, which asks for
    the slope of the path that ran, where a solver's answer may have another.
    """
    options = Options.of(keywords, tape_limit, check_nan)
    if front_end := front_end_for(f, options):
        return cast(DerivedFunction[Parameters], front_end.grad(f, wrt, options, has_aux))
    return _gradient(f, wrt, options, with_value=False, has_aux=has_aux)


@remembered
def value_and_grad(
    f: Callable[Parameters, Any],
    wrt: Selector = 0,
    *,
    has_aux: bool = False,
    tape_limit: Size | None = None,
    check_nan: bool = False,
    **keywords: Unpack[Keywords],
) -> DerivedFunction[Parameters]:
    """As `grad`, but a call returns `(value, gradient)`, or `((value, aux), gradient)` with `has_aux`."""
    options = Options.of(keywords, tape_limit, check_nan)
    if front_end := front_end_for(f, options):
        return cast(DerivedFunction[Parameters], front_end.value_and_grad(f, wrt, options, has_aux))
    return _gradient(f, wrt, options, with_value=True, has_aux=has_aux)


def _gradient(
    f: Callable[Parameters, Any], wrt: Selector, options: Options, with_value: bool, has_aux: bool
) -> DerivedFunction[Parameters]:
    function = as_dispatcher(f)
    if is_followed(function):
        transform = value_and_grad if with_value else grad
        keywords = {
            "has_aux": has_aux,
            "tape_limit": options.tape_limit,
            "check_nan": options.check_nan,
            **options.keywords,
        }
        return cast(DerivedFunction[Parameters], follow(function, transform, wrt, **keywords))
    return cast(DerivedFunction[Parameters], made_once(GradientDispatcher, function, wrt, options, with_value, has_aux))


@remembered
def jvp(
    f: Callable[..., Any],
    wrt: Selector = 0,
    *,
    out: Selector | None = None,
    check_nan: bool = False,
    **keywords: Unpack[Keywords],
) -> DerivedFunction[...]:
    """The derivative of `f` in one direction, by forward mode. A call returns `(result, its tangent)`.

    It has the parameters of `f`, and `tangent` right after the last one that `wrt` names. `out` names the arguments
    that `f` writes: their final contents count as the result, after what `f` returns.
    """
    options = Options.of(keywords, check_nan=check_nan)
    if front_end := front_end_for(f, options):
        return cast(DerivedFunction[...], front_end.jvp(f, wrt, options, out))
    function = as_dispatcher(f)
    if is_followed(function):
        return cast(
            DerivedFunction[...],
            follow(
                function, jvp, wrt, kind=FollowingWithTangent, out=out, check_nan=options.check_nan, **options.keywords
            ),
        )
    return cast(DerivedFunction[...], made_once(JvpDispatcher, function, wrt, options, out))


@remembered
def hvp(f: Callable[..., Any], wrt: Selector = 0, **keywords: Unpack[Keywords]) -> DerivedFunction[...]:
    """The Hessian of `f` times `tangent`, a parameter right after the last one that `wrt` names."""
    options = Options.of(keywords)
    if front_end := front_end_of(f):
        return cast(DerivedFunction[...], front_end.hvp(f, wrt, options))
    if is_followed(function := as_dispatcher(f)):
        return cast(DerivedFunction[...], follow(function, hvp, wrt, kind=FollowingWithTangent, **options.keywords))
    return cast(DerivedFunction[...], made_once(HvpDispatcher, grad(f, wrt, **keywords), wrt, options))


@remembered
def jacobian(
    f: Callable[Parameters, Any],
    wrt: Selector = 0,
    *,
    out: Selector | None = None,
    mode: JacobianMode = "auto",
    sparse: bool = False,
    **keywords: Unpack[Keywords],
) -> DerivedFunction[Parameters]:
    """A function with the parameters of `f` that returns its Jacobian: the result's axes, then the input's.

    `out` names the arguments that `f` writes, as for `vjp`. `mode="auto"` chooses between columns by forward mode and
    rows by reverse mode. With `sparse`, the pattern is found and reused, and the result is a `scipy.sparse.csr_array`
    over the flattened axes.
    """
    if mode not in ("auto", "forward", "reverse"):
        raise IradError(f"mode={mode!r} is not known. Use 'auto', 'forward' or 'reverse'.")
    options = Options.of(keywords)
    if front_end := front_end_of(f):
        return cast(DerivedFunction[Parameters], front_end.jacobian(f, wrt, options, out, mode, sparse))
    if is_followed(function := as_dispatcher(f)):
        kind = RebindingJacobian if sparse else None
        followed = follow(function, jacobian, wrt, kind=kind, out=out, mode=mode, sparse=sparse, **keywords)
        return cast(DerivedFunction[Parameters], followed)
    return cast(DerivedFunction[Parameters], make_jacobian(function, wrt, out, mode, sparse, options))


@remembered
def hessian(
    f: Callable[Parameters, Any], wrt: Selector = 0, *, sparse: bool = False, **keywords: Unpack[Keywords]
) -> DerivedFunction[Parameters]:
    """A function with the parameters of `f` that returns the Jacobian of its gradient."""
    options = Options.of(keywords)
    if front_end := front_end_of(f):
        return cast(DerivedFunction[Parameters], front_end.hessian(f, wrt, options, sparse))
    if is_followed(function := as_dispatcher(f)):
        kind = RebindingJacobian if sparse else None
        return cast(DerivedFunction[Parameters], follow(function, hessian, wrt, kind=kind, sparse=sparse, **keywords))
    return cast(
        DerivedFunction[Parameters], make_hessian(function, wrt, grad(function, wrt, **keywords), sparse, options)
    )


@overload
def grad_jit(function: Callable[Parameters, Result], /, **options: Any) -> Differentiable[Parameters, Result]: ...


@overload
def grad_jit(
    signature: Any = None,
    /,
    *,
    wrt: Selector = 0,
    out: Selector | None = None,
    has_aux: bool = False,
    tape_limit: Size | None = None,
    check_nan: bool = False,
    **options: Any,
) -> Callable[[Callable[Parameters, Result]], Differentiable[Parameters, Result]]: ...


def grad_jit(
    target: Any = None,
    /,
    *,
    wrt: Selector = 0,
    out: Selector | None = None,
    has_aux: bool = False,
    tape_limit: Size | None = None,
    check_nan: bool = False,
    **options: Any,
) -> Any:
    """`numba.njit`, with its signatures and options, plus every transform as an attribute, such as `.grad`.

    `wrt`, `out`, `has_aux`, `tape_limit`, `check_nan` and `follow_path` apply to those attributes only. Each compiles
    on its first call.
    """
    is_function = callable(target) and hasattr(target, "__code__")
    if "argnums" in options:
        raise TypeError(f"grad_jit takes wrt={options['argnums']!r} in place of argnums")
    if isinstance(target, int) or (isinstance(target, str) and target.isidentifier()):
        raise TypeError(f"grad_jit's first argument is a Numba signature. To choose an input, write wrt={target!r}.")

    keywords = {name: options.pop(name) for name in SHARED if name in options and name != "cache"}  # that is Numba's
    checked = {**keywords, "check_nan": True} if check_nan else keywords

    def decorate(function: Any) -> Any:
        if not numba.extending.is_jitted(function):
            function = numba.njit(None if is_function else target, **options)(function)
            if not numba.config.DISABLE_JIT:
                function.__class__ = TreeDispatcher
        elif options or not (is_function or target is None):
            raise TypeError("this function is already jitted; give the options to @grad_jit in place of @njit")
        function.grad = grad(function, wrt, has_aux=has_aux, tape_limit=tape_limit, **checked)
        function.value_and_grad = value_and_grad(function, wrt, has_aux=has_aux, tape_limit=tape_limit, **checked)
        function.vjp = vjp(function, wrt, out=out, tape_limit=tape_limit, **checked)
        function.jvp = jvp(function, wrt, out=out, **checked)
        function.hvp = hvp(function, wrt, **keywords)
        function.jacobian = jacobian(function, wrt, out=out, **keywords)
        function.hessian = hessian(function, wrt, **keywords)
        return function

    return decorate(target) if is_function else decorate
