"""Derivatives of a solver's answer: `defroot`'s implicit function theorem, and `spsolve`."""

from .._capture.rule_calls.providers import PROVIDERS
from .._runtime.memory import on_release
from .linear import forget_factors
from .root_call import write_root_call

PROVIDERS.write_root_call = write_root_call
on_release(forget_factors)
