"""`vjp`: the forward sweep now, and the reverse sweep as often as wanted."""

from collections.abc import Callable
from typing import Any, Unpack, cast

from .._core.dispatch import as_dispatcher
from .._core.options import Keywords, Options
from .._functions.arguments import Selector
from .._runtime.memory import Size
from .following import follow, is_followed
from .pullbacks import FollowingVjp, VjpDispatcher
from .recipes import front_end_for, made_once, remembered

PullbackFunction = Callable[[Any], Any]


@remembered
def vjp(
    f: Callable[..., Any],
    wrt: Selector = 0,
    *,
    out: Selector | None = None,
    tape_limit: Size | None = None,
    check_nan: bool = False,
    **keywords: Unpack[Keywords],
) -> Callable[..., tuple[Any, PullbackFunction]]:
    """A function with the parameters of `f` that returns `(result, pullback)`, in Python and in compiled code.

    `pullback(cotangent)` gives the derivatives for `wrt`. It may run many times, whatever has happened to the arguments
    since. `out` names the arguments that `f` writes: their final contents count as the result, after what `f` returns.
    With a `tape_limit` the pullback holds a copy of the arguments instead of a tape, and runs `f` again.
    """
    options = Options.of(keywords, tape_limit, check_nan)
    if front_end := front_end_for(f, options):
        made = front_end.vjp(f, wrt, options, out)
    elif is_followed(function := as_dispatcher(f)):
        made = follow(
            function,
            vjp,
            wrt,
            kind=FollowingVjp,
            out=out,
            tape_limit=options.tape_limit,
            check_nan=options.check_nan,
            **options.keywords,
        )
    else:
        made = made_once(VjpDispatcher, function, wrt, options, out)
    return cast(Callable[..., tuple[Any, PullbackFunction]], made)
