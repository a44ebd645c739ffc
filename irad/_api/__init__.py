"""The public transforms."""

from functools import partial

from .._capture.rule_calls.providers import PROVIDERS
from .transforms import grad

PROVIDERS.grad = partial(grad, follow_path=True)
