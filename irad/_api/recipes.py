"""Has a transform's results remember how they were made, so that they pickle and describe themselves."""

import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar, cast

from .._core.dispatch import as_dispatcher, inputs_named
from .._core.front_ends import FrontEnd, front_end_of
from .._core.options import Options
from .._errors import IradError
from .._functions.arguments import Selector
from .._functions.in_compiled_code import python_only
from .._functions.pickling import Recipe, make_portable

Transform = TypeVar("Transform", bound=Callable[..., Any])
Made = TypeVar("Made")
_USES = {"jvp": "x, tangent", "hvp": "x, tangent"}


def remembered(transform: Transform) -> Transform:
    """Decorates a public transform, whose first parameter is the function `f`."""

    @functools.wraps(transform)
    def make(f: Any, *args: Any, **options: Any) -> Any:
        try:
            bound = inspect.signature(transform).bind(f, *args, **options)
            Options.of(bound.arguments.get("keywords", {}))
        except TypeError as error:
            choose = "Choose the inputs with wrt=, a name or a position, and give the arguments to what it returns"
            usage = f"irad.{transform.__name__}(f, wrt='x')({_USES.get(transform.__name__, 'x')})"
            raise TypeError(f"{transform.__name__}: {error}. {choose}: {usage}") from None
        derivative = transform(f, *args, **options)
        if isinstance(derivative, FunctionType):
            derivative = functools.update_wrapper(_Derivative(derivative), derivative, updated=())
        function = as_dispatcher(f) if isinstance(f, FunctionType) else f
        return make_portable(derivative, Recipe(make, function, args, options))

    python_only(make, f"Make it outside the function, as in g = irad.{transform.__name__}(f), and call g inside.")
    return cast(Transform, make)


def front_end_for(f: Any, options: Options) -> FrontEnd | None:
    """No other front end can tell where a NaN began."""
    front_end = front_end_of(f)
    if front_end and options.check_nan:
        raise IradError(
            f"check_nan does not take {front_end.kind}. Use it on the compiled CPU functions that it calls."
        )
    return front_end


def made_once(kind: Callable[..., Made], function: Any, wrt: Selector, *details: Any) -> Made:
    """`kind(function, wrt, *details)`, or the dispatcher that this has given before. Equal inputs share one."""
    named = (tuple(each) if isinstance(each, list) else each for each in details)
    key = kind, *inputs_named(function, wrt), *named
    made: dict[object, Made] = vars(function).setdefault("_irad_gradients", {})
    if key not in made:
        made[key] = kind(function, wrt, *details)
    return made[key]


class _Derivative(functools.partial[Any]):
    """In place of a plain function, which could be pickled only by its name."""

    _irad_recipe: Recipe

    def __repr__(self) -> str:
        recipe = self._irad_recipe
        options = (f"{name}={value!r}" for name, value in recipe.options.items() if value is not None)
        arguments = ", ".join([recipe.function.__name__, *map(repr, recipe.args), *options])
        return f"irad.{recipe.transform.__name__}({arguments})"
