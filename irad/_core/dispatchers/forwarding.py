"""Python functions with the parameters of a user's, for dispatchers to compile."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any


def model_with(parameters: Sequence[inspect.Parameter], original: Callable[..., Any] | None = None) -> Any:
    def model() -> None: ...

    if original:
        model.__name__, model.__qualname__, model.__doc__ = original.__name__, original.__qualname__, original.__doc__
    model.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return model


def forwarder(model: Callable[..., Any], target: Any) -> Callable[..., Any]:
    """`def f(<the model's parameters>): return target((<all of them>,))`.

    The source is made of placeholders, and the names go in afterwards, so that none of the user's text is run.
    """
    parameters = list(inspect.signature(model, follow_wrapped=False).parameters.values())
    names = [f"p{position}" for position in range(len(parameters))]
    header = ", ".join("*" * (p.kind is p.VAR_POSITIONAL) + name for p, name in zip(parameters, names, strict=True))
    namespace = {"irad_target": target, "__name__": "irad"}
    exec(f"def forward({header}): return irad_target(({''.join(name + ', ' for name in names)}))", namespace)
    function: Any = namespace["forward"]
    function.__code__ = function.__code__.replace(co_varnames=tuple(parameter.name for parameter in parameters))
    function.__defaults__ = tuple(p.default for p in parameters if p.default is not p.empty) or None
    function.__name__, function.__qualname__, function.__doc__ = model.__name__, model.__qualname__, model.__doc__
    return function  # type: ignore[no-any-return]
