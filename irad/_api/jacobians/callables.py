"""Makes what `jacobian` and `hessian` return for a dispatcher."""

from dataclasses import replace
from typing import Any

from ..._core.options import Options
from ..._functions.arguments import Selector
from .dense import DenseJacobian
from .layout import JacobianLayout
from .sparse import SparseJacobian
from .subjects import GradientSubject, JacobianMode, Subject


def make_jacobian(
    function: Any, wrt: Selector, out: Selector | None, mode: JacobianMode, sparse: bool, options: Options
) -> Any:
    subject, layout = Subject(function, mode), JacobianLayout.of(function, wrt, out)
    if sparse:
        return SparseJacobian(subject, layout, options, f"irad.jacobian({function.__name__}, wrt={wrt!r})")
    return _dense(subject, layout, options)


def make_hessian(function: Any, wrt: Selector, gradient: Any, sparse: bool, options: Options) -> Any:
    """Forward over reverse, or reverse over reverse or forward over forward where rules are missing."""
    subject = GradientSubject(function, gradient, make_jacobian(function, wrt, None, "forward", False, options))
    layout = replace(JacobianLayout.of(function, wrt), of_gradient=True)
    if sparse:
        return SparseJacobian(subject, layout, options, f"irad.hessian({function.__name__}, wrt={wrt!r})")
    return _dense(subject, layout, options)


def _dense(subject: Subject, layout: JacobianLayout, options: Options) -> DenseJacobian:
    made: dict[object, DenseJacobian] = vars(subject.function).setdefault("_irad_gradients", {})
    if (key := (layout, subject.mode, options)) not in made:
        made[key] = DenseJacobian(subject, layout, options)
    return made[key]
