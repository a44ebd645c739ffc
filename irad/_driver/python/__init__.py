"""The hooks of rewritten code, and the handlers of Python's own functions. They repeat the data model where a Python
method would otherwise start unfollowed."""

from . import attributes, builtin_functions, iteration, operators, text, threads

__all__ = ["attributes", "builtin_functions", "iteration", "operators", "text", "threads"]
