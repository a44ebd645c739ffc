"""The public transforms."""

from .._capture.rule_calls.providers import PROVIDERS
from .._core.options import Options
from .gradient import GradientDispatcher

PROVIDERS.grad = lambda function: GradientDispatcher(function, 0, Options(follow_path=True), False, False)
